//! How far the queries of one request have come.

use std::cell::RefCell;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

/// A request that loops can have any number of stages. Later ones are not reported.
const MAX_STAGES: usize = 1000;

thread_local! {
    static CURRENT: RefCell<Option<Arc<Progress>>> = const { RefCell::new(None) };
}

#[derive(Debug, Default)]
pub struct Progress(Mutex<Vec<Arc<StageProgress>>>);

/// A stage on executors, or a pass over some source in the driver.
#[derive(Debug, Default)]
pub struct StageProgress {
    pub tasks: usize,
    completed: AtomicUsize,
}

impl Progress {
    /// The queries that `work` starts on this thread report here.
    pub fn of<T>(self: &Arc<Self>, work: impl FnOnce() -> T) -> T {
        let outer = CURRENT.replace(Some(self.clone()));
        let result = work();
        CURRENT.set(outer);
        result
    }

    pub(crate) fn current() -> Arc<Self> {
        CURRENT.with_borrow(Clone::clone).unwrap_or_default()
    }

    pub fn begin(&self, tasks: usize) -> Arc<StageProgress> {
        let (stage, mut stages) = (Arc::new(StageProgress { tasks, ..Default::default() }), self.0.lock());
        if stages.len() < MAX_STAGES {
            stages.push(stage.clone());
        }
        stage
    }

    pub fn stages(&self) -> Vec<Arc<StageProgress>> {
        self.0.lock().clone()
    }
}

impl StageProgress {
    pub fn completed(&self) -> usize {
        self.completed.load(Ordering::Relaxed).min(self.tasks)
    }

    pub fn complete_one(&self) {
        self.completed.fetch_add(1, Ordering::Relaxed);
    }

    pub fn set_completed(&self, tasks: usize) {
        self.completed.store(tasks, Ordering::Relaxed);
    }
}
