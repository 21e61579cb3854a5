//! When a run's stages and tasks ran, and where.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;
use tracing::Span;

use super::{Run, now};

/// Later attempts count only towards their stage's totals.
const MAX_TASKS: usize = 2000;

#[derive(Debug)]
pub(super) struct Timeline {
    span: Span,
    /// Of the stages that are running.
    stage_spans: BTreeMap<usize, Span>,
    stages: BTreeMap<usize, StageTimes>,
    tasks: Vec<TaskTimes>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct View {
    stage_times: BTreeMap<usize, StageTimes>,
    tasks: Vec<TaskTimes>,
}

/// What a task wrote and held, or all of a stage's.
#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskWork {
    pub rows: u64,
    pub bytes: u64,
    pub peak_memory_bytes: u64,
    pub spilled_bytes: u64,
}

impl TaskWork {
    pub fn plus(self, other: Self) -> Self {
        Self {
            rows: self.rows + other.rows,
            bytes: self.bytes + other.bytes,
            peak_memory_bytes: self.peak_memory_bytes.max(other.peak_memory_bytes),
            spilled_bytes: self.spilled_bytes + other.spilled_bytes,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
pub enum TaskEnd {
    Succeeded,
    Failed,
    /// Its query ended, or its executor was lost.
    Cancelled,
}

#[derive(Clone, Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct StageTimes {
    began: u64,
    /// When a task last did.
    ended: u64,
    running: usize,
    succeeded: usize,
    failed: usize,
    task_micros: u64,
    #[serde(flatten)]
    work: TaskWork,
}

#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
struct TaskTimes {
    stage: usize,
    index: usize,
    executor: Box<str>,
    began: u64,
    ended: Option<u64>,
    state: Option<TaskEnd>,
    rows: u64,
}

impl Timeline {
    pub fn new(span: Span) -> Self {
        Self { span, stage_spans: BTreeMap::new(), stages: BTreeMap::new(), tasks: Vec::new() }
    }

    /// Lets go of the spans, which ends them, and returns the run's.
    pub fn close(&mut self) -> Span {
        self.stage_spans.clear();
        std::mem::replace(&mut self.span, Span::none())
    }

    pub fn work(&self) -> TaskWork {
        self.stages.values().map(|stage| stage.work).fold(TaskWork::default(), TaskWork::plus)
    }

    pub fn view(&self) -> View {
        View { stage_times: self.stages.clone(), tasks: self.tasks.clone() }
    }

    pub fn bytes(&self) -> usize {
        self.tasks.capacity() * size_of::<TaskTimes>() + self.stages.len() * size_of::<StageTimes>()
    }
}

/// One attempt at a task. It ends when this is dropped.
#[derive(Debug)]
pub struct Attempt {
    run: Arc<Run>,
    stage: usize,
    stage_tasks: usize,
    place: usize,
    pub began: u64,
    /// The stage's.
    pub span: Span,
    pub end: TaskEnd,
    pub work: TaskWork,
}

impl Attempt {
    pub fn begin(run: &Arc<Run>, stage: usize, stage_tasks: usize, index: usize, executor: &str) -> Self {
        let (began, timeline) = (now(), &mut *run.timeline.lock());
        timeline.stages.entry(stage).or_insert_with(|| StageTimes { began, ..Default::default() }).running += 1;
        let place = timeline.tasks.len();
        if place < MAX_TASKS {
            let executor = executor.into();
            timeline.tasks.push(TaskTimes { stage, index, executor, began, ended: None, state: None, rows: 0 });
        }
        let open =
            || tracing::info_span!(parent: &timeline.span, "stage", stage = stage as i64, tasks = stage_tasks as i64);
        let span = match timeline.span.is_disabled() {
            true => Span::none(),
            false => timeline.stage_spans.entry(stage).or_insert_with(open).clone(),
        };
        let (end, work) = (TaskEnd::Cancelled, TaskWork::default());
        Self { run: run.clone(), stage, stage_tasks, place, began, span, end, work }
    }
}

impl Drop for Attempt {
    fn drop(&mut self) {
        let (ended, timeline) = (now(), &mut *self.run.timeline.lock());
        if let Some(task) = timeline.tasks.get_mut(self.place) {
            (task.ended, task.state, task.rows) = (Some(ended), Some(self.end), self.work.rows);
        }
        let Some(stage) = timeline.stages.get_mut(&self.stage) else { return };
        stage.ended = ended;
        stage.running -= 1;
        stage.succeeded += usize::from(self.end == TaskEnd::Succeeded);
        stage.failed += usize::from(self.end == TaskEnd::Failed);
        stage.task_micros += ended.saturating_sub(self.began);
        stage.work = stage.work.plus(self.work);
        if stage.running == 0 && stage.succeeded >= self.stage_tasks {
            timeline.stage_spans.remove(&self.stage);
        }
    }
}
