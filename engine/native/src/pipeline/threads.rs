//! Threads that are kept between pipelines and queries, with their allocator heaps and page buffers.

use std::sync::LazyLock;
use std::sync::mpsc::channel;
use std::time::Duration;

use fulmen_common::{Error, Result};
use tokio::runtime::{Builder, Runtime};

/// Dropping a deep chain or expression recurses, and cannot grow the stack as it goes.
const STACK_BYTES: usize = 32 << 20;

/// Only its blocking pool is used. That starts a thread whenever none is idle, so a pipeline that waits for its
/// reader holds up no other.
static POOL: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    Builder::new_current_thread()
        .thread_name("native")
        .thread_stack_size(STACK_BYTES)
        .thread_keep_alive(Duration::from_secs(60))
        .max_blocking_threads(1 << 16)
        .build()
});

pub fn spawn(work: impl FnOnce() + Send + 'static) -> Result<()> {
    drop(POOL.as_ref().map_err(Error::internal)?.spawn_blocking(|| {
        work();
        crate::Allocator::tidy_thread();
    }));
    Ok(())
}

/// Runs `work` on this thread and on `others` more, and waits for all.
pub fn broadcast(others: usize, work: &(dyn Fn() + Sync)) {
    struct WaitForAll(std::sync::mpsc::Receiver<()>);
    impl Drop for WaitForAll {
        fn drop(&mut self) {
            self.0.iter().for_each(drop);
        }
    }
    // SAFETY: each use of the reference holds a sender, and even if it unwinds, this function does not end before
    // all senders are dropped.
    let work = unsafe { std::mem::transmute::<&(dyn Fn() + Sync), &'static (dyn Fn() + Sync)>(work) };
    let (sender, receiver) = channel();
    let _wait = WaitForAll(receiver);
    for running in vec![sender; others] {
        // Without another thread the work is only slower.
        let _ = spawn(move || {
            work();
            drop(running);
        });
    }
    work();
}
