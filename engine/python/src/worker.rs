//! One Python process, and the messages that it exchanges: a tag, a length and a payload.

use std::os::fd::OwnedFd;
use std::path::Path;
use std::time::Duration;

use bytes::Bytes;
use fulmen_common::{Error, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufStream};
use tokio::net::UnixStream;
use tokio::process::{Child, Command};

use crate::errors::WORKER_FAILED;

/// How long a worker whose socket has closed may take to exit, before its end is reported without a status.
const EXIT_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Launch {
    pub program: String,
    pub variables: Vec<(String, String)>,
    pub memory_limit: i64,
}

/// Dropping it kills the process.
pub struct Worker {
    process: Child,
    socket: BufStream<UnixStream>,
}

impl Worker {
    pub fn start(Launch { program, variables, memory_limit }: &Launch, folder: &Path) -> Result<Self> {
        let start = || {
            let (ours, theirs) = std::os::unix::net::UnixStream::pair()?;
            ours.set_nonblocking(true)?;
            let process = Command::new(program)
                .arg(folder.join("code/fulmen_worker"))
                .arg(folder)
                .arg(memory_limit.to_string())
                .envs(variables.iter().cloned())
                .stdin(OwnedFd::from(theirs))
                // What a function prints must not end up among a command's results.
                .stdout(std::io::stderr())
                // Ctrl-C at a terminal is for the server, which then ends its workers.
                .process_group(0)
                .kill_on_drop(true)
                .spawn()?;
            std::io::Result::Ok(Self { process, socket: BufStream::new(UnixStream::from_std(ours)?) })
        };
        start().map_err(|cause| {
            WORKER_FAILED.error(format!(
                "`{program}` cannot be started: {cause}. Python functions need a Python with pyspark and pyarrow; \
                 name it in spark.pyspark.python or PYSPARK_PYTHON."
            ))
        })
    }

    pub fn is_alive(&mut self) -> bool {
        matches!(self.process.try_wait(), Ok(None))
    }

    pub async fn send(&mut self, tag: u8, payload: &[u8]) -> Result<()> {
        let sent = async {
            self.socket.write_u8(tag).await?;
            self.socket.write_u64(payload.len() as u64).await?;
            self.socket.write_all(payload).await?;
            self.socket.flush().await
        };
        match sent.await {
            Ok(()) => Ok(()),
            Err(_) => Err(self.ended().await),
        }
    }

    pub async fn receive(&mut self) -> Result<(u8, Bytes)> {
        let received = async {
            let (tag, length) = (self.socket.read_u8().await?, self.socket.read_u64().await?);
            let mut payload = Vec::new();
            payload.try_reserve_exact(length as usize)?;
            (&mut self.socket).take(length).read_to_end(&mut payload).await?;
            std::io::Result::Ok((payload.len() as u64 == length).then(|| (tag, payload.into())))
        };
        match received.await {
            Ok(Some(message)) => Ok(message),
            _ => Err(self.ended().await),
        }
    }

    async fn ended(&mut self) -> Error {
        let status = tokio::time::timeout(EXIT_WAIT, self.process.wait()).await.ok().and_then(Result::ok);
        let how = status.map_or_else(|| "closed its socket".to_owned(), |status| format!("ended ({status})"));
        WORKER_FAILED.error(format!(
            "The Python worker {how}. The function may have crashed it, or the system may have killed it for its memory."
        ))
    }
}
