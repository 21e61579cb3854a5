//! Sends what a process prints to the control plane, as it comes.

use std::time::Duration;

use fulmen_dataproc::files::AppendOutputRequest;
use fulmen_dataproc::files::files_client::FilesClient;
use fulmen_dataproc::nodes::Role;
use fulmen_net::{Bearer, Token};
use tokio::io::{AsyncRead, AsyncReadExt};
use tokio::time::{sleep, timeout};
use tokio_util::sync::CancellationToken;
use tonic::service::interceptor::InterceptedService;
use tonic::transport::Channel;
use tonic::{Code, Status};

use super::process::Task;
use crate::nodes::log_uri;

/// A process waits when this much has not been sent.
const BUFFER_BYTES: usize = 16 << 20;
const PIECE_BYTES: usize = 1 << 20;
/// Lets lines gather, since each piece is a write to the store.
const PAUSE: Duration = Duration::from_millis(100);
const PATIENCE: Duration = Duration::from_secs(600);
const LAST_WORDS_BYTES: usize = 1500;

impl Task {
    /// Returns the last lines, once everything has been sent.
    pub async fn forward_output(&self, mut output: impl AsyncRead + Unpin) -> String {
        let uri = match (self.process.role(), &self.setup.program) {
            (Role::Job, Some(program)) => program.output_uri.clone(),
            _ => log_uri(self.workload(), &self.process.name),
        };
        let ((mut writer, mut reader), ended) = (tokio::io::duplex(BUFFER_BYTES), CancellationToken::new());
        let read = async {
            let _ = tokio::io::copy(&mut output, &mut writer).await;
            drop(writer);
            ended.cancel();
        };
        let send = async {
            let (mut tail, mut is_accepted) = (Vec::new(), true);
            loop {
                let mut piece = Vec::new();
                // An idle process holds no buffer.
                let Ok(first) = reader.read_u8().await else { return tail };
                piece.reserve_exact(PIECE_BYTES);
                piece.push(first);
                let _ = timeout(Duration::ZERO, reader.read_buf(&mut piece)).await;
                tail.extend_from_slice(&piece[piece.len().saturating_sub(LAST_WORDS_BYTES)..]);
                tail.drain(..tail.len().saturating_sub(LAST_WORDS_BYTES));
                let is_full = piece.len() >= PIECE_BYTES;
                if is_accepted && let Err(status) = self.append(&uri, piece).await {
                    tracing::warn!("The rest of {uri} is dropped: {}", status.message());
                    is_accepted = false;
                }
                if !is_full {
                    ended.run_until_cancelled(sleep(PAUSE)).await;
                }
            }
        };
        let ((), tail) = tokio::join!(read, send);
        let text = String::from_utf8_lossy(&tail);
        let whole_lines = text.split_once('\n').filter(|(_, rest)| tail.len() == LAST_WORDS_BYTES && !rest.is_empty());
        whole_lines.map_or(&*text, |(_, rest)| rest).trim().to_owned()
    }

    async fn append(&self, uri: &str, data: Vec<u8>) -> Result<(), Status> {
        let request = AppendOutputRequest { uri: uri.to_owned(), data, ..Default::default() };
        self.patiently(|| async { self.files().await.append_output(request.clone()).await.map(drop) }).await
    }

    pub async fn files(&self) -> FilesClient<InterceptedService<Channel, Bearer>> {
        let channel = self.agent.config.channels[self.agent.registered().await].clone();
        FilesClient::with_interceptor(channel, Bearer::new(Token::new(&self.setup.storage_token).ok().as_ref()))
    }

    /// Repeats a call for as long as it fails because a replica, or its store, is away.
    pub async fn patiently<F: Future<Output = Result<(), Status>>>(&self, call: impl Fn() -> F) -> Result<(), Status> {
        let is_passing = |code| matches!(code, Code::Unavailable | Code::Unknown | Code::Cancelled | Code::Aborted);
        let repeated = async {
            loop {
                match call().await {
                    Err(status) if is_passing(status.code()) => sleep(PAUSE).await,
                    outcome => return outcome,
                }
            }
        };
        timeout(PATIENCE, repeated).await.map_err(|_| Status::unavailable("the control plane is out of reach"))?
    }
}
