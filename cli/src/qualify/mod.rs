//! `fulmen qualify`: how much of an application's work Fulmen runs, judged from its event log or its SQL.

mod application;
mod calls;
mod codecs;
mod event_log;
mod events;
mod operators;
mod report;
mod script;
mod sources;
mod spark_plan;
mod support;

use std::io::Write;
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Result, ensure};
use clap::{Args, ValueHint};
use fulmen_session::{Session, off_thread};
use futures::StreamExt;

use self::sources::{Files, Source};
use self::support::Support;
use crate::options::Conf;
use crate::table::printable;

#[derive(Args)]
pub struct Qualify {
    /// Event logs, .sql files, or folders to search for them; local, gs:// or s3a://
    #[arg(value_name = "PATH", required = true, value_hint = ValueHint::AnyPath)]
    paths: Vec<String>,
    /// The folder for the two TSV files
    #[arg(short, long, value_name = "DIR", default_value = ".")]
    output: PathBuf,
    /// How many applications to read at once, instead of one for each core
    #[arg(short, long, value_name = "N")]
    threads: Option<NonZeroUsize>,
    #[command(flatten)]
    conf: Conf,
}

impl Qualify {
    pub async fn run(self) -> Result<()> {
        let settings = self.conf.settings()?;
        let threads = self.threads.map_or(settings.threads(), usize::from);
        let files = Files::new(&settings);
        let support = Arc::new(Support::new(Session::new(settings, None)?));
        let (finder, paths) = (files.clone(), self.paths);
        let sources = off_thread(move || Ok(finder.find(&paths))).await??;
        let judge = move |source: Source| {
            let (files, support, path) = (files.clone(), support.clone(), source.path().to_owned());
            let judged = off_thread(move || {
                Ok(match source {
                    Source::Script(file) => script::judge(&file, &files, &support),
                    Source::EventLog(parts) => event_log::judge(&parts, &files, &support),
                })
            });
            async move { (path, judged.await.unwrap_or_else(|error| Err(error.into()))) }
        };
        let outcomes: Vec<_> = futures::stream::iter(sources).map(judge).buffer_unordered(threads).collect().await;
        let mut applications = Vec::new();
        for (path, outcome) in outcomes {
            match outcome {
                Ok(application) => applications.push(application),
                Err(error) => eprintln!("warning: {}", printable(&format!("{path} is left out: {error:#}"))),
            }
        }
        ensure!(!applications.is_empty(), "found no Spark event log and no .sql file");
        applications.sort_by(|a, b| (b.task_millis, &a.id, &a.name).cmp(&(a.task_millis, &b.id, &b.name)));
        let [first, second] = report::write_files(&applications, &self.output)?;
        let summary = report::summary(&applications);
        Ok(writeln!(std::io::stdout(), "{summary}Wrote {} and {}", first.display(), second.display())?)
    }
}
