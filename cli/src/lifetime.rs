//! What the servers share from start to end: their announcements, their lifeline and their housekeeping.

use std::io::Write;
use std::path::PathBuf;
use std::time::Duration;

use clap::Args;
use fulmen_common::folder::remove_abandoned;

const SWEEP_PERIOD: Duration = Duration::from_secs(60);

#[derive(Args)]
pub struct Lifeline {
    /// Stop when standard input closes, as it does when the process that holds it dies
    #[arg(long)]
    exit_with_stdin: bool,
}

impl Lifeline {
    /// Never ends without the option.
    pub async fn cut(&self) {
        if !self.exit_with_stdin {
            return std::future::pending().await;
        }
        // An error ends the input just as its end does.
        let _ = tokio::io::copy(&mut tokio::io::stdin(), &mut tokio::io::sink()).await;
    }
}

/// A server goes on when nobody reads its output.
pub fn announce(line: std::fmt::Arguments) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

/// Keeps deleting what killed processes have left in the temporary folder, and in `work_dir`.
pub fn sweep_leftovers(work_dir: Option<PathBuf>) {
    let folders: Vec<_> = work_dir.into_iter().chain([std::env::temp_dir()]).collect();
    std::thread::spawn(move || {
        loop {
            folders.iter().for_each(|folder| remove_abandoned(folder));
            std::thread::sleep(SWEEP_PERIOD);
        }
    });
}
