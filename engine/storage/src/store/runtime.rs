//! Runs requests on threads of their own, so that any thread can wait for one, even a worker of another runtime.

use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{LazyLock, OnceLock};

use fulmen_common::{Error, Result};
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};
use tokio::task::AbortHandle;

pub(crate) fn runtime() -> Result<&'static Runtime> {
    static RUNTIME: LazyLock<std::io::Result<Runtime>> =
        LazyLock::new(|| Builder::new_multi_thread().thread_name("storage").enable_all().build());
    RUNTIME.as_ref().map_err(Error::internal)
}

/// Work that is under way. Dropping it stops the work.
pub(crate) struct Pending<T> {
    receiver: Mutex<Receiver<Result<T>>>,
    outcome: OnceLock<Result<T>>,
    task: AbortHandle,
}

impl<T: Send + 'static> Pending<T> {
    pub fn start(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<Self> {
        let (sender, receiver) = sync_channel(1);
        let task = runtime()?.spawn(async move { sender.send(work.await).is_ok() }).abort_handle();
        Ok(Self { receiver: Mutex::new(receiver), outcome: OnceLock::new(), task })
    }

    fn receive(&self) -> Result<T> {
        self.receiver.lock().recv().map_err(|_| Error::internal("A request to a store panicked."))?
    }

    pub fn get(&self) -> Result<&T> {
        self.outcome.get_or_init(|| self.receive()).as_ref().map_err(Error::clone)
    }

    pub fn wait(mut self) -> Result<T> {
        self.outcome.take().unwrap_or_else(|| self.receive())
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.task.abort();
    }
}

pub(crate) fn wait<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> Result<T> {
    Pending::start(work)?.wait()
}
