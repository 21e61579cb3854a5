//! `fulmen loadtest`.

mod chart;
mod report;
mod server;
mod workload;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use clap::{Args, Subcommand, value_parser};
use fulmen_common::Settings;
use fulmen_common::settings::{DRIVER_MEMORY, EXECUTION, EXECUTOR_MEMORY, QUERY_MEMORY, SHUFFLE_WRITER};
use fulmen_plan::partitions::MAX_PARTITIONS;
use indicatif::{ProgressBar, ProgressStyle};
use itertools::iproduct;

use self::report::{Outcome, Report, Run, Setup};
use self::server::Server;
use crate::interrupt::until_ctrl_c;
use crate::lifetime::announce;
use crate::options::{Conf, SessionOptions};

const WRITERS: [&str; 3] = ["auto", "sort", "hash"];
/// For a server that the test starts.
const DEFAULT_MEMORY: u64 = 512 << 20;
/// The sum of more rows' numbers would overflow.
const MAX_ROWS: u64 = 4_000_000_000;

#[derive(Subcommand)]
pub enum Loadtest {
    /// Shuffle generated rows with each count of partitions, writer and memory limit, and check the answers
    #[command(after_help = "\
Examples:
  fulmen loadtest shuffle --partitions 200,2000,20000,100000
  fulmen loadtest shuffle --writer sort,hash --memory 512m,2g --executors 2
  fulmen loadtest shuffle --rows 100000000 --remote sc://localhost:15002")]
    Shuffle(Shuffle),
}

#[derive(Args)]
pub struct Shuffle {
    /// The counts of partitions, separated by commas
    #[arg(long, value_name = "COUNTS", value_delimiter = ',', default_value = "200,2000,20000,100000")]
    #[arg(value_parser = value_parser!(u32).range(1..=i64::from(MAX_PARTITIONS)))]
    partitions: Vec<u32>,
    /// The shuffle writers, separated by commas
    #[arg(long, value_name = "WRITERS", value_delimiter = ',', default_value = "auto", value_parser = WRITERS)]
    writer: Vec<String>,
    /// The memory limits of each process, separated by commas; 512m unless given. With --remote they limit the query
    #[arg(long, value_name = "SIZES", value_delimiter = ',', value_parser = parse_memory)]
    memory: Vec<u64>,
    /// How many rows to shuffle
    #[arg(long, value_name = "N", default_value_t = 10_000_000, value_parser = value_parser!(u64).range(1..=MAX_ROWS))]
    rows: u64,
    /// Run on a Spark Connect server, such as sc://localhost:15002, instead of on a new server for each setting
    #[arg(long, value_name = "URL")]
    remote: Option<String>,
    /// Give each new server so many executors, and shuffle between them
    #[arg(long, value_name = "N", default_value_t = 0, conflicts_with = "remote")]
    #[arg(value_parser = value_parser!(u16).range(..=256))]
    executors: u16,
    /// Where to write the results
    #[arg(long, value_name = "FILE", default_value = "loadtest-shuffle.json")]
    json: PathBuf,
    /// Where to write the chart, as SVG
    #[arg(long, value_name = "FILE", default_value = "loadtest-shuffle.svg")]
    chart: PathBuf,
    #[command(flatten)]
    conf: Conf,
}

fn parse_memory(text: &str) -> Result<u64, &'static str> {
    let mut settings = Settings::default();
    let bytes = settings.set(DRIVER_MEMORY.key, text).map_or(0, |()| settings.number(&DRIVER_MEMORY));
    (bytes >= 1 << 20).then_some(bytes as u64).ok_or("expected a size of at least 1m, such as 512m or 2g")
}

impl Loadtest {
    pub async fn run(self) -> Result<()> {
        let Self::Shuffle(shuffle) = self;
        until_ctrl_c(shuffle.sweep()).await
    }
}

impl Shuffle {
    /// Running out of memory is a finding. Any other failure fails the command, once all settings have been tried.
    async fn sweep(&self) -> Result<()> {
        self.conf.settings()?;
        let (setups, mut report) = (self.setups(), Report::new(self.rows));
        // A path that cannot be written should not cost a run.
        self.save(&report)?;
        let style = ProgressStyle::with_template("{msg:40} {wide_bar} {pos}/{len} {elapsed:>4}")?;
        let progress = ProgressBar::new(setups.len() as u64).with_style(style);
        announce(format_args!("{}", report::header()));
        progress.enable_steady_tick(Duration::from_millis(250));
        for setup in setups {
            progress.set_message(setup.to_string());
            let run = self.measure(setup).await?;
            progress.suspend(|| announce(format_args!("{run}")));
            report.runs.push(run);
            self.save(&report)?;
            progress.inc(1);
        }
        progress.finish_and_clear();
        for run in &report.runs {
            run.error.iter().for_each(|error| announce(format_args!("\n{}: {error}", run.setup)));
        }
        announce(format_args!("\nWrote {} and {}", self.json.display(), self.chart.display()));
        let failed = report.runs.iter().filter(|run| matches!(run.outcome, Outcome::WrongAnswer | Outcome::Failed));
        let failed = failed.count();
        ensure!(failed == 0, "{failed} of {} settings failed", report.runs.len());
        Ok(())
    }

    fn setups(&self) -> Vec<Setup> {
        let limits = match &self.memory[..] {
            [] => vec![self.remote.is_none().then_some(DEFAULT_MEMORY)],
            given => given.iter().copied().map(Some).collect(),
        };
        let setup = |(memory_limit_bytes, writer, &partitions): (_, &String, _)| Setup {
            partitions,
            writer: writer.clone(),
            memory_limit_bytes,
        };
        iproduct!(limits, &self.writer, &self.partitions).map(setup).collect()
    }

    async fn measure(&self, setup: Setup) -> Result<Run> {
        let limit = setup.memory_limit_bytes;
        let limited = |key: &str| limit.map(|bytes| (key.to_owned(), format!("{bytes}b")));
        let session = |pairs| SessionOptions { conf: Conf { pairs }, tables: Vec::new() };
        let (mut given, writer) = (self.conf.pairs.clone(), (SHUFFLE_WRITER.key.to_owned(), setup.writer.clone()));
        if let Some(url) = &self.remote {
            given.extend(limited(QUERY_MEMORY.key).into_iter().chain([writer]));
            return workload::run(url, &session(given), setup, self.rows).await;
        }
        given.extend([DRIVER_MEMORY.key, EXECUTOR_MEMORY.key].into_iter().filter_map(limited));
        given.extend((self.executors > 0).then(|| (EXECUTION.key.to_owned(), "staged".to_owned())));
        let server = Server::start(self.executors, &given).await?;
        let run = workload::run(&server.url, &session(vec![writer]), setup, self.rows).await;
        let peak_resident_bytes = server.peak_resident_bytes();
        server.stop().await?;
        Ok(Run { peak_resident_bytes, ..run? })
    }

    fn save(&self, report: &Report) -> Result<()> {
        for (path, text) in [(&self.json, serde_json::to_string_pretty(report)?), (&self.chart, chart::svg(report))] {
            std::fs::write(path, text + "\n").with_context(|| format!("cannot write {}", path.display()))?;
        }
        Ok(())
    }
}
