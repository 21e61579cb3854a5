//! The two files, laid out as those of Google's qualification tool, and the summary.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use itertools::Itertools;

use super::application::{Application, Tally, Verdict};
use crate::table::printable;

/// What Google's tool expects to save on supported work. It is kept so that the two reports can be compared.
const REDUCTION: f64 = 0.3;

/// The most lines of one kind that the summary has for an application.
const MAX_LINES: usize = 10;

const APPLICATION_COLUMNS: &str = "applicationId\tapplicationName\trddPercentage\tunsupportedSqlPercentage\t\
    totalTaskTime\tsupportedTaskTime\tsupportedSqlPercentage\trecommendedForBoost\texpectedRuntimeReduction";
const OPERATOR_COLUMNS: &str = "unsupportedOperator\tcumulativeCpuMs\tcount";

pub fn write_files(applications: &[Application], folder: &Path) -> Result<[PathBuf; 2]> {
    let mut totals = BTreeMap::<_, Tally>::new();
    for (verdict, tally) in applications.iter().flat_map(|application| &application.findings) {
        let total = totals.entry(verdict).or_default();
        *total = Tally { cpu_millis: total.cpu_millis + tally.cpu_millis, count: total.count + tally.count };
    }
    let operators = by_cost(totals).map(|(verdict, tally)| {
        let name = match verdict {
            Verdict::Unsupported(name) => name.clone(),
            _ => format!("{} (runs on the default runtime)", name_of(verdict)),
        };
        format!("{}\t{:.0}\t{}", cell(&name), tally.cpu_millis, tally.count)
    });
    let write = |stem: &str, header: &str, rows: Vec<String>| {
        let text = format!("{header}\n{}", rows.iter().map(|row| format!("{row}\n")).join(""));
        create(folder, stem, &text).with_context(|| format!("cannot write {stem}.tsv in {}", folder.display()))
    };
    Ok([
        write("AppsRecommendedForBoost", APPLICATION_COLUMNS, applications.iter().map(row).collect())?,
        write("UnsupportedOperators", OPERATOR_COLUMNS, operators.collect())?,
    ])
}

fn row(application: &Application) -> String {
    let (work, native) = (&application.work, application.share(application.work.native));
    [
        cell(&application.id),
        cell(&application.name),
        percentage(application.share(work.rdd)),
        percentage(application.share(work.default_runtime + work.unsupported)),
        application.task_millis.to_string(),
        format!("{:.0}", native * application.task_millis as f64),
        percentage(native),
        application.is_recommended().to_string().to_uppercase(),
        percentage(native * REDUCTION),
    ]
    .join("\t")
}

/// An earlier report is kept, and the new one numbered.
fn create(folder: &Path, stem: &str, text: &str) -> std::io::Result<PathBuf> {
    std::fs::create_dir_all(folder)?;
    let (mut path, mut number) = (folder.join(format!("{stem}.tsv")), 0);
    loop {
        match File::create_new(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => return created?.write_all(text.as_bytes()).map(|()| path),
        }
        path = folder.join(format!("{stem}-{number}.tsv"));
    }
}

pub fn summary(applications: &[Application]) -> String {
    let unchanged = applications.iter().filter(|application| application.runs_unchanged()).count();
    let each = applications.iter().map(describe).join("\n");
    format!("{each}\nApplications that run unchanged: {unchanged} of {}\n", applications.len())
}

fn describe(application: &Application) -> String {
    let Application { id, name, work, .. } = application;
    let verdict = if application.runs_unchanged() { "runs unchanged" } else { "needs changes" };
    let size = match application.statements {
        Some(count) => format!("statements: {count}"),
        None => format!("task time: {:.1} s", application.task_millis as f64 / 1e3),
    };
    let shares = [work.native, work.default_runtime, work.unsupported + work.rdd];
    let [native, default_runtime, unsupported] = shares.map(|work| percentage(application.share(work)));
    let mut lines = vec![
        format!("{name} ({id}): {verdict}"),
        format!("  {size}; native {native}, default runtime {default_runtime}, cannot run {unsupported}"),
    ];
    let findings = by_cost(&application.findings).map(|(verdict, tally)| {
        let kind = if verdict.is_unsupported() { "cannot run" } else { "default runtime" };
        let cost = application.statements.is_none().then(|| format!(", {:.1} s of CPU", tally.cpu_millis / 1e3));
        format!("  {kind}: {} ({}x{})", name_of(verdict), tally.count, cost.unwrap_or_default())
    });
    for kind in [findings.collect_vec(), application.notes.iter().map(|note| format!("  note: {note}")).collect()] {
        let more = kind.len().checked_sub(MAX_LINES).filter(|more| *more > 0);
        lines.extend(kind.into_iter().take(MAX_LINES).chain(more.map(|more| format!("  and {more} more"))));
    }
    lines.iter().map(|line| printable(line) + "\n").collect()
}

/// What cannot run comes first.
fn by_cost<'a, T: std::borrow::Borrow<Tally>>(
    findings: impl IntoIterator<Item = (&'a Verdict, T)>,
) -> impl Iterator<Item = (&'a Verdict, Tally)> {
    let findings = findings.into_iter().map(|(verdict, tally)| (verdict, *tally.borrow()));
    findings.sorted_by_key(|(verdict, tally)| (!verdict.is_unsupported(), std::cmp::Reverse(tally.cpu_millis as u64)))
}

fn name_of(verdict: &Verdict) -> &str {
    match verdict {
        Verdict::Unsupported(name) | Verdict::DefaultRuntime(name) => name,
        Verdict::Native => "",
    }
}

fn percentage(share: f64) -> String {
    format!("{:.2}%", share * 100.0)
}

/// A spreadsheet takes a cell that begins with one of these for a formula, or for the start of a quotation.
fn cell(text: &str) -> String {
    let text = printable(text);
    if text.trim_start().starts_with(['=', '+', '-', '@', '"']) { format!("'{text}") } else { text }
}
