//! `fulmen datagen`: writes a benchmark's tables as Parquet, one file to a task.

mod tpcds;
mod tpch;

use std::cmp::Reverse;
use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use anyhow::{Context, Result, anyhow, ensure};
use arrow::array::RecordBatchReader;
use clap::{Args, ValueEnum};
use fulmen_common::Settings;
use indicatif::{HumanCount, ProgressBar, ProgressStyle};
use parquet::arrow::ArrowWriter;
use parquet::arrow::arrow_writer::ArrowWriterOptions;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use tokio_util::sync::CancellationToken;

use crate::interrupt::Interrupted;

/// The files depend on the scale alone, so that every host writes the same ones.
const ROWS_PER_FILE: u64 = 1 << 20;
const ROWS_PER_ROW_GROUP: usize = 1 << 18;

#[derive(Args)]
pub struct Datagen {
    benchmark: Benchmark,
    /// The scale factor: about the gigabytes that the data would take as text
    #[arg(long, value_name = "S", default_value_t = 1.0, value_parser = parse_scale)]
    scale: f64,
    /// The folder in which to make a folder for each table
    #[arg(long, value_name = "DIR")]
    out: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum Benchmark {
    Tpch,
    Tpcds,
}

type Batches = Box<dyn RecordBatchReader>;

/// One file of a table.
struct Part {
    table: &'static str,
    number: u64,
    estimated_rows: u64,
    generate: Box<dyn Fn() -> Batches + Sync>,
}

fn parse_scale(text: &str) -> Result<f64, &'static str> {
    let scale = text.parse().ok().filter(|scale| (0.001..=100_000.0).contains(scale));
    scale.ok_or("expected a number from 0.001 to 100000")
}

fn files_for(rows: u64) -> u64 {
    rows.div_ceil(ROWS_PER_FILE).max(1)
}

impl Datagen {
    pub async fn run(self) -> Result<()> {
        let cancel = CancellationToken::new();
        let stop = cancel.clone();
        let interrupted = tokio::spawn(async move { tokio::signal::ctrl_c().await.map(|()| stop.cancel()) });
        let outcome = tokio::task::spawn_blocking(move || self.generate(&cancel)).await;
        interrupted.abort();
        outcome?
    }

    fn generate(self, cancel: &CancellationToken) -> Result<()> {
        let mut parts = match self.benchmark {
            Benchmark::Tpch => tpch::parts(self.scale),
            Benchmark::Tpcds => tpcds::parts(self.scale)?,
        };
        let tables: Vec<_> = parts.iter().filter(|part| part.number == 0).map(|part| part.table).collect();
        for folder in tables.iter().map(|table| self.out.join(table)) {
            ensure!(!folder.exists(), "{} already exists; remove it or choose another --out", folder.display());
        }

        // Tables get their names only when all are whole, so an interrupted run leaves none that looks finished.
        let staging = fs::create_dir_all(&self.out)
            .and_then(|()| tempfile::Builder::new().prefix(".datagen").tempdir_in(&self.out))
            .with_context(|| format!("cannot write to {}", self.out.display()))?;
        parts.sort_by_key(|part| Reverse(part.estimated_rows));
        let rows = write_all(&parts, staging.path(), cancel)?;
        for table in &tables {
            fs::rename(staging.path().join(table), self.out.join(table))
                .with_context(|| format!("cannot move {table} into {}", self.out.display()))?;
        }
        eprintln!("Wrote {} rows in {} tables to {}", HumanCount(rows), tables.len(), self.out.display());
        Ok(())
    }
}

/// Returns the number of rows written.
fn write_all(parts: &[Part], folder: &Path, cancel: &CancellationToken) -> Result<u64> {
    let progress = ProgressBar::new(parts.iter().map(|part| part.estimated_rows).sum())
        .with_style(ProgressStyle::with_template("{msg:22} {wide_bar} {percent:>3}% {eta:>4} left")?);
    let (next, rows) = (AtomicUsize::new(0), AtomicU64::new(0));
    let work = || {
        while let Some(part) = parts.get(next.fetch_add(1, Ordering::Relaxed)) {
            ensure!(!cancel.is_cancelled(), Interrupted);
            let path = folder.join(part.table).join(format!("part-{:05}.parquet", part.number));
            let written = write_part(part, &path, &progress)
                .with_context(|| format!("cannot write {}", path.display()))
                .inspect_err(|_| next.store(parts.len(), Ordering::Relaxed))?;
            rows.fetch_add(written, Ordering::Relaxed);
        }
        anyhow::Ok(())
    };
    let outcome = std::thread::scope(|scope| {
        let workers: Vec<_> = (0..Settings::default().threads()).map(|_| scope.spawn(work)).collect();
        let outcomes: Vec<_> = workers.into_iter().map(|worker| worker.join()).collect();
        outcomes.into_iter().try_for_each(|outcome| outcome.map_err(|_| anyhow!("the generator panicked"))?)
    });
    progress.finish_and_clear();
    outcome.map(|()| rows.into_inner())
}

fn write_part(part: &Part, path: &Path, progress: &ProgressBar) -> Result<u64> {
    progress.set_message(part.table);
    path.parent().map(fs::create_dir_all).transpose()?;
    let properties = WriterProperties::builder()
        .set_compression(Compression::SNAPPY)
        .set_max_row_group_row_count(Some(ROWS_PER_ROW_GROUP))
        .build();
    // The Arrow schema would tell readers to use string views, which not all of them have.
    let options = ArrowWriterOptions::new().with_properties(properties).with_skip_arrow_metadata(true);
    let batches = (part.generate)();
    let mut writer = ArrowWriter::try_new_with_options(File::create(path)?, batches.schema(), options)?;
    let mut rows = 0;
    for batch in batches {
        let batch = batch?;
        writer.write(&batch)?;
        progress.inc((batch.num_rows() as u64).min(part.estimated_rows.saturating_sub(rows)));
        rows += batch.num_rows() as u64;
    }
    writer.close()?;
    progress.inc(part.estimated_rows.saturating_sub(rows));
    Ok(rows)
}
