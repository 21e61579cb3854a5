//! Keeps planning off the async threads, and a panic within its query.

use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;

use fulmen_common::{Error, Result};
use futures::FutureExt;
use tokio::runtime::{Builder, Handle, Runtime};

/// Room for code that recurses over the deepest plan. Only the pages that it touches take memory.
const STACK_BYTES: usize = 256 << 20;

/// Used only for its pool of blocking threads.
static PLANNERS: LazyLock<std::io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_current_thread().thread_name("planner").thread_stack_size(STACK_BYTES).build());

/// Runs `work` on a thread with a large stack. Tasks that it spawns go to the caller's runtime.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let caller = Handle::current();
    let task = PLANNERS.as_ref().map_err(Error::internal)?.spawn_blocking(move || {
        let _entered = caller.enter();
        work()
    });
    task.await
        .map_err(|error| error.try_into_panic().map_or_else(Error::internal, |panic| Error::from_panic(&*panic)))?
}

pub async fn catch_panics<T>(work: impl Future<Output = Result<T>>) -> Result<T> {
    AssertUnwindSafe(work).catch_unwind().await.unwrap_or_else(|panic| Err(Error::from_panic(&*panic)))
}

#[cfg(test)]
mod tests {
    use fulmen_common::conditions::INTERNAL_ERROR;

    use super::*;

    #[tokio::test]
    async fn a_panic_becomes_an_error_and_later_work_runs() {
        let planning = off_thread::<()>(|| panic!("in planning")).await.unwrap_err();
        assert_eq!(*planning.condition(), INTERNAL_ERROR);
        assert!(planning.message().ends_with("in planning"));
        let running = catch_panics::<()>(async { panic!("in an operator") }).await.unwrap_err();
        assert!(running.message().ends_with("in an operator"));
        assert_eq!(off_thread(|| Ok(1)).await, Ok(1));
    }
}
