//! Shows a job's or batch's output as it grows, until its end.

use std::io::Write;
use std::pin::pin;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Result;
use fulmen_dataproc::files::Location;
use fulmen_dataproc::files::files_client::FilesClient;
use tokio::time::{sleep, timeout};

use super::client::{Client, is_passing, refusal};

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// How long the output of what has ended may be silent. One whose host died has no end.
const SILENCE: Duration = Duration::from_secs(3);

/// A job or a batch.
pub trait Run {
    /// Empty until it has output.
    fn output_uri(&self) -> &str;
    fn has_ended(&self) -> bool;
}

/// Asks ever less often, until the answer is good enough.
pub async fn poll<R, Reply>(get: impl Fn() -> Reply, is_enough: impl Fn(&R) -> bool) -> Result<R>
where
    Reply: Future<Output = Result<R>>,
{
    let mut pause = FIRST_PAUSE;
    loop {
        let answer = get().await?;
        if is_enough(&answer) {
            return Ok(answer);
        }
        sleep(pause).await;
        pause = LONGEST_PAUSE.min(pause * 3 / 2);
    }
}

/// Returns the run as it ended.
pub async fn follow<R: Run, Reply>(client: &Client, get: impl Fn() -> Reply) -> Result<R>
where
    Reply: Future<Output = Result<R>>,
{
    let run = poll(&get, |run: &R| run.has_ended() || !run.output_uri().is_empty()).await?;
    if run.output_uri().is_empty() {
        return Ok(run);
    }
    let shown = AtomicUsize::new(0);
    let mut output = pin!(show(client, run.output_uri().to_owned(), &shown));
    let ended = tokio::select! {
        outcome = &mut output => {
            outcome?;
            return poll(&get, R::has_ended).await;
        }
        ended = poll(&get, R::has_ended) => ended?,
    };
    loop {
        let before = shown.load(Relaxed);
        match timeout(SILENCE, &mut output).await {
            Ok(outcome) => return outcome.map(|()| ended),
            Err(_) if shown.load(Relaxed) == before => return Ok(ended),
            Err(_) => {}
        }
    }
}

/// A new connection gets the output from its start again, so what was `shown` is skipped.
async fn show(client: &Client, uri: String, shown: &AtomicUsize) -> Result<()> {
    loop {
        let mut chunks = call!(client, FilesClient.follow_output, Location { uri: uri.clone() }).await?;
        let mut received = 0;
        loop {
            let data = match chunks.message().await {
                Ok(Some(chunk)) => chunk.data,
                Ok(None) => return Ok(()),
                Err(status) if is_passing(&status) => break,
                Err(status) => return Err(refusal(status.code(), status.message())),
            };
            let news = data.get(shown.load(Relaxed) - received..).unwrap_or_default();
            // With --format, standard output is for the resource.
            let mut target: Box<dyn Write> =
                if client.format.is_some() { Box::new(std::io::stderr()) } else { Box::new(std::io::stdout()) };
            target.write_all(news).and_then(|()| target.flush())?;
            received += data.len();
            shown.fetch_max(received, Relaxed);
        }
        sleep(LONGEST_PAUSE).await;
    }
}
