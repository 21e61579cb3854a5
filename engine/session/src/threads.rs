//! Keeps queries off the caller's async threads, and a panic within its query.
//!
//! An operator may compute for minutes without yielding. On the runtime that serves clients, that would stall every
//! session, and the very request that interrupts it.

use std::panic::AssertUnwindSafe;
use std::sync::LazyLock;

use fulmen_common::conditions::OPERATION_CANCELED;
use fulmen_common::{Error, Result};
use futures::stream::BoxStream;
use futures::{FutureExt, Stream, StreamExt, TryStreamExt};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tokio_util::sync::CancellationToken;

use crate::crowd::counted;

/// Room for code that recurses over the deepest plan. Only the pages that it touches take memory.
const STACK_BYTES: usize = 256 << 20;

/// A query holds a thread until its last rows are read. Further queries wait for one.
const MAX_QUERY_THREADS: usize = 2048;

fn engine() -> Result<&'static Runtime> {
    static ENGINE: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
        let mut builder = Builder::new_multi_thread();
        builder.thread_name("query").thread_stack_size(STACK_BYTES).max_blocking_threads(MAX_QUERY_THREADS);
        builder.enable_all().build()
    });
    ENGINE.as_ref().map_err(Error::internal)
}

/// Runs `work` on a thread with a large stack. Tasks that it spawns go to the runtime that all queries share.
pub async fn off_thread<T: Send + 'static>(work: impl FnOnce() -> Result<T> + Send + 'static) -> Result<T> {
    let outcome = in_background(work)?.await;
    outcome.map_err(|error| error.try_into_panic().map_or_else(Error::internal, |panic| Error::from_panic(&*panic)))?
}

pub(crate) fn in_background<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<JoinHandle<T>> {
    Ok(engine()?.spawn_blocking(|| counted(work)))
}

/// Polls `source` on a thread of its own, one item ahead of the result. That ends with an error at a panic or at
/// `cancel`, and dropping it cancels `cancel`.
pub(crate) fn drive<T: Send + 'static>(
    mut source: impl Stream<Item = Result<T>> + Send + Unpin + 'static,
    cancel: CancellationToken,
) -> Result<BoxStream<'static, Result<T>>> {
    let (engine, (sender, receiver)) = (engine()?, mpsc::channel(1));
    let forward = async move {
        while let Ok(slot) = sender.reserve().await {
            let next = catch_panics(source.try_next()).await;
            let is_last = !matches!(next, Ok(Some(_)));
            slot.send(next);
            if is_last {
                break;
            }
        }
    };
    let forward = cancel.clone().run_until_cancelled_owned(forward);
    engine.spawn_blocking(|| counted(|| engine.handle().block_on(forward)));

    let state = (receiver, cancel.clone(), cancel.drop_guard());
    let items = futures::stream::try_unfold(state, |(mut receiver, cancel, guard)| async move {
        let next = cancel.run_until_cancelled(receiver.recv()).await.flatten();
        let item = next.ok_or_else(|| OPERATION_CANCELED.error("The query was cancelled."))??;
        Ok(item.map(|item| (item, (receiver, cancel, guard))))
    });
    Ok(items.boxed())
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
        let source = futures::stream::iter([0]).map(|_| -> Result<()> { panic!("in an operator") });
        let running = drive(source, CancellationToken::new()).unwrap().try_next().await.unwrap_err();
        assert!(running.message().ends_with("in an operator"));
        assert_eq!(off_thread(|| Ok(1)).await, Ok(1));
    }
}
