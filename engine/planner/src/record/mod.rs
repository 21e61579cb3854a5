//! What is remembered of a plan's run: its operators, what each did, and when its tasks ran.
//!
//! While a plan runs, the record only points at it. It is put into words when somebody looks, or else after its last
//! row has been handed on, so a client never waits for that.

mod outline;
mod timeline;

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use std::time::{SystemTime, UNIX_EPOCH};

use fulmen_exec::QueryContext;
use fulmen_exec::memory::Usage;
use fulmen_plan::{Plan, Profile};
use parking_lot::Mutex;
use serde::Serialize;
use tracing::Span;

use self::outline::Outline;
pub use self::outline::shortened;
use self::timeline::Timeline;
pub use self::timeline::{Attempt, TaskEnd, TaskWork};
use crate::stages::StagedPlan;

/// A request that loops can run any number of plans. Later ones are only counted.
const MAX_RUNS: usize = 20;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Recorder>>> = const { RefCell::new(None) };
}

/// Microseconds since 1970.
pub fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |time| time.as_micros() as u64)
}

/// The runs of one request.
#[derive(Debug, Default)]
pub struct Recorder {
    runs: Mutex<Vec<Arc<Run>>>,
    count: AtomicUsize,
}

impl Recorder {
    /// The plans that `work` starts on this thread are recorded here.
    pub fn of<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        /// Threads are reused, also after a panic.
        struct Restore(Option<Arc<Recorder>>);
        impl Drop for Restore {
            fn drop(&mut self) {
                CURRENT.set(self.0.take());
            }
        }
        let _restore = Restore(CURRENT.replace(Some(self.clone())));
        work()
    }

    /// Whether a plan that this thread starts is recorded, and so needs a profile.
    pub fn is_on() -> bool {
        CURRENT.with_borrow(Option::is_some)
    }

    pub fn runs(&self) -> Vec<Arc<Run>> {
        self.runs.lock().clone()
    }

    /// With those that are not kept.
    pub fn count(&self) -> usize {
        self.count.load(Ordering::Relaxed)
    }

    /// About how much memory this holds.
    pub fn bytes(&self) -> usize {
        self.runs.lock().iter().map(|run| run.bytes.load(Ordering::Relaxed)).sum()
    }
}

#[derive(Clone, Debug)]
pub enum Subject {
    Local(Arc<Plan>),
    Staged(Arc<StagedPlan>),
}

#[derive(Debug)]
pub struct Run {
    began: u64,
    planned: u64,
    ended: AtomicU64,
    rows: AtomicU64,
    bytes: AtomicUsize,
    usage: Arc<Usage>,
    profile: Option<Arc<Profile>>,
    drawing: Mutex<Drawing>,
    timeline: Mutex<Timeline>,
}

#[derive(Debug)]
struct Drawing {
    /// Only while it runs, since a plan holds on to cached rows and lists of files.
    source: Option<(Subject, Arc<QueryContext>)>,
    outline: Option<Arc<Outline>>,
}

/// The run ends when this is dropped.
pub struct Running {
    pub run: Arc<Run>,
    is_kept: bool,
}

/// The figures of one run, or of several.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Totals {
    pub operators: usize,
    pub native_operators: usize,
    pub stages: usize,
    /// The most that the driver, or any one task, had reserved.
    pub peak_memory_bytes: u64,
    pub spilled_bytes: u64,
    pub shuffle_bytes: u64,
}

impl Totals {
    pub fn plus(self, other: Self) -> Self {
        Self {
            operators: self.operators + other.operators,
            native_operators: self.native_operators + other.native_operators,
            stages: self.stages + other.stages,
            peak_memory_bytes: self.peak_memory_bytes.max(other.peak_memory_bytes),
            spilled_bytes: self.spilled_bytes + other.spilled_bytes,
            shuffle_bytes: self.shuffle_bytes + other.shuffle_bytes,
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct RunView {
    began: u64,
    planned: u64,
    ended: Option<u64>,
    rows: u64,
    #[serde(flatten)]
    outline: Outline,
    #[serde(flatten)]
    timeline: timeline::View,
}

impl Run {
    /// `began` is when the optimizer did.
    pub fn start(subject: Subject, context: &Arc<QueryContext>, began: u64) -> Running {
        let staged = matches!(subject, Subject::Staged(_));
        let run = Arc::new(Self {
            began,
            planned: now(),
            ended: AtomicU64::new(0),
            rows: AtomicU64::new(0),
            bytes: AtomicUsize::new(0),
            usage: context.usage.clone(),
            profile: context.profile.clone(),
            drawing: Mutex::new(Drawing { source: Some((subject, context.clone())), outline: None }),
            timeline: Mutex::new(Timeline::new(tracing::info_span!("execute", staged, rows = tracing::field::Empty))),
        });
        let is_kept = CURRENT.with_borrow(|recorder| {
            let recorder = recorder.as_ref().filter(|it| it.count.fetch_add(1, Ordering::Relaxed) < MAX_RUNS);
            recorder.map(|recorder| recorder.runs.lock().push(run.clone())).is_some()
        });
        Running { run, is_kept }
    }

    /// The stages have been adapted to real sizes.
    pub fn replan(&self, plan: Arc<StagedPlan>) {
        let Drawing { source, outline } = &mut *self.drawing.lock();
        if let Some((subject, _)) = source {
            (*subject, *outline) = (Subject::Staged(plan), None);
        }
    }

    fn outline(&self) -> Arc<Outline> {
        let Drawing { source, outline } = &mut *self.drawing.lock();
        let draw = || source.as_ref().map(|(subject, context)| Outline::of(subject, context)).unwrap_or_default();
        outline.get_or_insert_with(|| Arc::new(draw())).clone()
    }

    pub fn totals(&self) -> Totals {
        let (outline, tasks) = (self.outline(), self.timeline.lock().work());
        Totals {
            operators: outline.operator_count,
            native_operators: outline.native_count,
            stages: outline.stage_count,
            peak_memory_bytes: self.usage.peak_bytes().max(tasks.peak_memory_bytes),
            spilled_bytes: self.usage.spilled_bytes().max(tasks.spilled_bytes),
            shuffle_bytes: tasks.bytes,
        }
    }

    pub fn view(&self) -> RunView {
        let mut outline = Outline::clone(&self.outline());
        self.profile.iter().for_each(|profile| outline.measure(profile));
        RunView {
            began: self.began,
            planned: self.planned,
            ended: Some(self.ended.load(Ordering::Relaxed)).filter(|ended| *ended > 0),
            rows: self.rows.load(Ordering::Relaxed),
            outline,
            timeline: self.timeline.lock().view(),
        }
    }
}

impl Running {
    pub fn count(&self, rows: usize) {
        self.run.rows.fetch_add(rows as u64, Ordering::Relaxed);
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        let run = &self.run;
        run.ended.store(now(), Ordering::Relaxed);
        let span: Span = run.timeline.lock().close();
        span.record("rows", run.rows.load(Ordering::Relaxed) as i64);
        if self.is_kept && !std::thread::panicking() {
            let bytes = run.outline().bytes() + run.timeline.lock().bytes();
            run.bytes.store(bytes, Ordering::Relaxed);
        }
        let source = run.drawing.lock().source.take();
        drop(source);
    }
}
