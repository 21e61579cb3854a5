//! Draws a report as SVG: a row for each run, and a panel of bars for each measure.

use indicatif::HumanCount;

use super::WRITERS;
use super::report::{Outcome, Report, Run, duration, size};

const LABEL_WIDTH: usize = 250;
const PANEL_WIDTH: usize = 240;
/// The rest of a panel is for the bar's number.
const LONGEST_BAR: f64 = 150.0;
const TOP: usize = 64;
const ROW_HEIGHT: usize = 24;
/// In the order of the writers.
const COLOURS: [&str; 3] = ["#0072b2", "#009e73", "#e69f00"];
const INK: &str = "#222";
const FAILURE: &str = "#c1272d";

struct Panel {
    title: &'static str,
    value: fn(&Run) -> Option<f64>,
    label: fn(f64) -> String,
}

fn bytes(value: f64) -> String {
    size(Some(value as u64))
}

const PANELS: [Panel; 3] = [
    Panel { title: "Time", value: |run| Some(run.seconds), label: duration },
    Panel { title: "Peak memory", value: |run| Some(run.peak_memory_bytes? as f64), label: bytes },
    Panel { title: "Spilled", value: |run| Some(run.spilled_bytes? as f64), label: bytes },
];

/// No text comes from the user or the server, so none needs escaping.
pub fn svg(report: &Report) -> String {
    let (width, height) = (LABEL_WIDTH + PANELS.len() * PANEL_WIDTH, TOP + (report.runs.len() + 1) * ROW_HEIGHT);
    let title = format!("Shuffling {} rows", HumanCount(report.rows));
    let mut parts = vec![
        format!(
            r#"<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}" font-family="sans-serif" font-size="12">"#
        ),
        format!(r#"<title>{title}</title><rect width="100%" height="100%" fill="white"/>"#),
        format!(r#"<text x="12" y="26" font-size="16" font-weight="bold" fill="{INK}">{title}</text>"#),
    ];
    let rows = || report.runs.iter().zip((TOP..).step_by(ROW_HEIGHT));
    let succeeded = || rows().filter(|(run, _)| run.outcome == Outcome::Succeeded);
    for (run, top) in rows() {
        parts.push(text(12, top, INK, &run.setup.to_string()));
        parts.extend((run.outcome != Outcome::Succeeded).then(|| text(LABEL_WIDTH, top, FAILURE, run.outcome.label())));
    }
    for (panel, left) in PANELS.iter().zip((LABEL_WIDTH..).step_by(PANEL_WIDTH)) {
        parts.push(format!(r#"<g font-weight="bold">{}</g>"#, text(left, TOP - ROW_HEIGHT, INK, panel.title)));
        let bars = || succeeded().filter_map(|(run, top)| Some((run, top, (panel.value)(run)?)));
        let largest = bars().map(|(.., value)| value).fold(f64::MIN_POSITIVE, f64::max);
        for (run, top, value) in bars() {
            let colour = COLOURS[WRITERS.iter().position(|writer| *writer == run.setup.writer).unwrap_or(0)];
            let length = (value / largest * LONGEST_BAR).round().max(1.0) as usize;
            parts.push(format!(r#"<rect x="{left}" y="{top}" width="{length}" height="16" fill="{colour}"/>"#));
            parts.push(text(left + length + 6, top, INK, &(panel.label)(value)));
        }
    }
    parts.join("\n") + "\n</svg>"
}

fn text(left: usize, top: usize, colour: &str, content: &str) -> String {
    format!(r#"<text x="{left}" y="{}" fill="{colour}">{content}</text>"#, top + 12)
}
