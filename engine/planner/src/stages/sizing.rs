//! Estimates of size, and the numbers of tasks and partitions that follow from them.

use fulmen_common::settings::{BROADCAST_THRESHOLD, MAX_PARTITION_BYTES, SHUFFLE_PARTITIONS};
use fulmen_common::{DataType, Settings};
use fulmen_plan::{Column, DataFile, Scan};

/// The most tasks in a stage, whatever the settings ask for.
const MAX_TASKS: usize = 100_000;
/// A task gets less than a full share only to keep cores busy, and never less than this part of one.
const SMALLEST_SHARE: f64 = 1.0 / 128.0;
/// Splits finer than this hold no row group.
const MIN_SPLIT_BYTES: u64 = 1024;
/// Low for Parquet, so that a table's rows are overestimated rather than broadcast by mistake.
const STORED_BYTES_PER_VALUE: f64 = 3.0;

pub(super) struct Sizing {
    cores: usize,
    task_bytes: f64,
    max_partitions: usize,
    /// Negative when nothing is broadcast by choice.
    broadcast_bytes: f64,
}

impl Sizing {
    pub fn new(cores: usize, settings: &Settings) -> Self {
        Self {
            cores: cores.max(1),
            task_bytes: settings.number(&MAX_PARTITION_BYTES).max(1) as f64,
            max_partitions: settings.number(&SHUFFLE_PARTITIONS).max(1) as usize,
            broadcast_bytes: settings.number(&BROADCAST_THRESHOLD) as f64,
        }
    }

    /// Enough tasks that none is too large, in whole waves of the cluster's cores.
    pub fn tasks(&self, bytes: f64) -> usize {
        let shares = bytes / self.task_bytes;
        let waves = (shares / self.cores as f64).ceil().max(1.0);
        ((waves * self.cores as f64).min(shares / SMALLEST_SHARE) as usize).clamp(1, MAX_TASKS)
    }

    pub fn scan_tasks(&self, scan: &Scan) -> usize {
        let stored = stored_bytes(scan);
        let read = scan.columns.len().max(1) as f64 / scan.table.fields.len().max(1) as f64;
        self.tasks(stored as f64 * read.min(1.0)).min((stored / MIN_SPLIT_BYTES).max(1) as usize)
    }

    pub fn partitions(&self, bytes: f64) -> usize {
        self.tasks(bytes).min(self.max_partitions)
    }

    pub fn may_broadcast(&self, bytes: f64) -> bool {
        bytes <= self.broadcast_bytes
    }
}

/// The part of a file that a scan covers.
pub(crate) fn extent(file: &DataFile) -> std::ops::Range<u64> {
    file.range.clone().map_or(0..file.size, |range| range.start.min(file.size)..range.end.min(file.size))
}

pub(crate) fn stored_bytes(scan: &Scan) -> u64 {
    scan.table.files.iter().map(extent).map(|range| range.end.saturating_sub(range.start)).sum()
}

/// For a scan that the optimizer has not estimated.
pub(super) fn scan_rows(scan: &Scan) -> f64 {
    stored_bytes(scan) as f64 / (scan.table.data_fields.max(1) as f64 * STORED_BYTES_PER_VALUE)
}

pub(super) fn row_bytes<'a>(columns: impl IntoIterator<Item = &'a Column>) -> f64 {
    columns.into_iter().map(|column| value_bytes(&column.data_type)).sum::<f64>().max(1.0)
}

pub(super) fn value_bytes(data_type: &DataType) -> f64 {
    match data_type {
        DataType::Null | DataType::Boolean | DataType::Byte => 1.0,
        DataType::Short | DataType::Int | DataType::Float | DataType::Date => 4.0,
        DataType::Decimal(19.., _) | DataType::CalendarInterval => 16.0,
        DataType::String | DataType::Binary => 24.0,
        DataType::Array { .. } | DataType::Map { .. } | DataType::Struct(_) => 64.0,
        _ => 8.0,
    }
}

/// How many longs a `Range` node gives.
pub(crate) fn range_rows(start: i64, end: i64, step: i64) -> u128 {
    let distance = (i128::from(end) - i128::from(start)) * i128::from(step.signum());
    (distance.max(0) as u128).div_ceil(u128::from(step.unsigned_abs()).max(1))
}
