//! Threads that are kept between pipelines and queries, with their allocator heaps and page buffers.
//!
//! A thread is started whenever none is idle, so a pipeline that waits for its reader holds up no other.

use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::thread::{self, ThreadId};
use std::time::Duration;

use fulmen_common::{Error, Result};
use parking_lot::{Mutex, RwLock};

use super::cores::{Cores, Task};

/// Dropping a deep chain or expression recurses, and cannot grow the stack as it goes.
const STACK_BYTES: usize = 32 << 20;
const KEEP_ALIVE: Duration = Duration::from_secs(60);

type Job = Box<dyn FnOnce() + Send>;

/// Whoever removes one from [`IDLE`] must send it a job, unless that is the thread itself.
#[derive(Clone)]
struct Idle {
    id: ThreadId,
    task: Task,
    jobs: Sender<Job>,
}

/// The last has worked last, so its buffers are the likeliest to be in a cache.
static IDLE: Mutex<Vec<Idle>> = Mutex::new(Vec::new());

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    let idle = IDLE.lock().pop();
    start(idle, Box::new(work))
}

fn start(idle: Option<Idle>, job: Job) -> Result<()> {
    if let Some(idle) = idle {
        return idle.jobs.send(job).map_err(Error::internal);
    }
    let builder = thread::Builder::new().name("native".into()).stack_size(STACK_BYTES);
    builder.spawn(|| serve(job)).map(drop).map_err(Error::internal)
}

fn serve(first: Job) {
    let (jobs, received) = channel();
    let own = Idle { id: thread::current().id(), task: Task::current(), jobs };
    for job in [first].into_iter().chain(std::iter::from_fn(|| next_job(&own, &received))) {
        job();
        crate::Allocator::tidy_thread();
    }
}

fn next_job(own: &Idle, received: &Receiver<Job>) -> Option<Job> {
    IDLE.lock().push(own.clone());
    received.recv_timeout(KEEP_ALIVE).ok().or_else(|| {
        let is_unwanted = IDLE.lock().extract_if(.., |idle| idle.id == own.id).count() > 0;
        if is_unwanted { None } else { received.recv().ok() }
    })
}

/// Runs `work` on this thread, and on those of `others` more that start before it is done here. Waits for all.
pub fn broadcast(others: usize, work: &(dyn Fn() + Sync)) {
    struct Offer(Arc<RwLock<Option<&'static (dyn Fn() + Sync)>>>);
    impl Drop for Offer {
        fn drop(&mut self) {
            *self.0.write() = None;
        }
    }
    if others == 0 {
        return work();
    }
    // SAFETY: the reference is used only under the read lock. Even if it unwinds, this function does not end before it
    // has withdrawn the reference under the write lock.
    let work = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(work) };
    let (offer, cores) = (Offer(Arc::new(RwLock::new(Some(work)))), Cores::allowed());
    for _ in 0..others {
        let (offered, idle) = (offer.0.clone(), IDLE.lock().pop());
        idle.iter().for_each(|idle| idle.task.wake_elsewhere(&cores));
        let help = move || {
            Task::current().run_on(&cores);
            offered.read().iter().for_each(|work| work());
        };
        // Without another thread the work is only slower.
        let _ = start(idle, Box::new(help));
    }
    work();
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;
    use std::sync::atomic::{AtomicUsize, Ordering};

    use super::*;

    #[test]
    fn all_threads_take_part_and_are_free_to_run_on_any_core() {
        let (barrier, free, cores) = (Barrier::new(4), AtomicUsize::new(0), thread::available_parallelism().unwrap());
        for round in 1..=50 {
            broadcast(3, &|| {
                barrier.wait();
                free.fetch_add(usize::from(thread::available_parallelism().unwrap() == cores), Ordering::Relaxed);
            });
            assert_eq!(free.load(Ordering::Relaxed), 4 * round);
        }
    }
}
