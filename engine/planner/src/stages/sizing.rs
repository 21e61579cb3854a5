//! Estimates of size, and the numbers of tasks and partitions that follow from them.

use std::ops::RangeInclusive;

use fulmen_common::settings::{
    ADAPTIVE, ADAPTIVE_BROADCAST_THRESHOLD, ADVISORY_PARTITION_BYTES, BROADCAST_THRESHOLD, INITIAL_PARTITIONS,
    MAX_PARTITION_BYTES, MIN_PARTITION_BYTES, PARALLELISM_FIRST, SHUFFLE_PARTITIONS, SKEW_BYTES, SKEW_FACTOR,
    SKEW_JOIN, Setting,
};
use fulmen_common::{DataType, Mode, Settings};
use fulmen_plan::partitions::MAX_PARTITIONS;
use fulmen_plan::{Column, DataFile, Scan};

/// The most tasks in a stage, whatever the settings ask for.
const MAX_TASKS: usize = 100_000;
/// A task gets less than a full share only to keep cores busy, and never less than this part of one.
const SMALLEST_SHARE: f64 = 1.0 / 128.0;
/// Splits finer than this hold no row group.
const MIN_SPLIT_BYTES: u64 = 1024;
/// Low for Parquet, so that a table's rows are overestimated rather than broadcast by mistake.
const STORED_BYTES_PER_VALUE: f64 = 3.0;
/// A shuffle has at least this many partitions, since its estimate may be far too low.
const MIN_PARTITIONS: usize = 8;
/// What an executor is taken to have until one has said.
const ASSUMED_MEMORY: f64 = (1 << 30) as f64;
/// The part of an executor's memory that it may take to build the table of a side which is beyond the threshold.
const BROADCAST_SHARE: f64 = 1.0 / 4.0;
const MAX_BROADCAST_BYTES: f64 = (2u64 << 30) as f64;
/// What that takes for each row, besides two copies of it.
const TABLE_BYTES_PER_ROW: f64 = 56.0;
/// The memory that an executor must have for each key of a runtime filter, of which it uses up to a third.
const MEMORY_PER_FILTER_KEY: f64 = 128.0;
/// Keys are enough to shuffle by if they have this many values, and so many for each core.
const MANY_KEYS: (usize, usize) = (10_000, 200);

pub(super) struct Sizing {
    /// Whether real sizes replace estimates.
    pub adapts: bool,
    pub coalesces: bool,
    pub is_native: bool,
    cores: usize,
    /// Of files.
    task_bytes: f64,
    /// The bounds of a task's share of a shuffle.
    reader_bytes: RangeInclusive<f64>,
    parallelism_first: bool,
    max_partitions: usize,
    /// Whether the user has chosen `max_partitions`, which every shuffle by hash then has.
    has_given_partitions: bool,
    /// Negative when nothing is broadcast by choice.
    broadcast_bytes: f64,
    /// Whether a larger side is broadcast too, if that is cheaper.
    weighs_broadcasts: bool,
    /// The factor and the bytes that a skewed partition exceeds.
    skew: Option<(f64, f64)>,
    /// Of the smallest executor.
    memory: Option<f64>,
}

impl Sizing {
    pub fn new(cores: usize, settings: &Settings) -> Self {
        let (adapts, coalesces) = (settings.flag(&ADAPTIVE), settings.merges_small_partitions());
        let task_bytes = settings.number(&MAX_PARTITION_BYTES).max(1) as f64;
        let given_or_at_most = |setting: &Setting, most: f64| {
            settings.given(setting).map_or(most.min(settings.number(setting) as f64), |bytes| bytes as f64).max(1.0)
        };
        let advisory = given_or_at_most(&ADVISORY_PARTITION_BYTES, task_bytes / 2.0);
        let least = given_or_at_most(&MIN_PARTITION_BYTES, advisory * 2.0 * SMALLEST_SHARE);
        let partitions =
            settings.given(&INITIAL_PARTITIONS).filter(|_| coalesces).or(settings.given(&SHUFFLE_PARTITIONS));
        let automatic = (settings.number(&SHUFFLE_PARTITIONS) as usize).max(2 * cores);
        let threshold =
            settings.given(&ADAPTIVE_BROADCAST_THRESHOLD).filter(|_| adapts).or(settings.given(&BROADCAST_THRESHOLD));
        let skew = (settings.factor(&SKEW_FACTOR), settings.number(&SKEW_BYTES) as f64);
        Self {
            adapts,
            coalesces,
            cores: cores.max(1),
            task_bytes,
            reader_bytes: least..=advisory,
            parallelism_first: settings.flag(&PARALLELISM_FIRST),
            max_partitions: partitions.map_or(automatic, |count| count as usize).clamp(1, MAX_PARTITIONS as usize),
            has_given_partitions: partitions.is_some(),
            broadcast_bytes: threshold.unwrap_or(settings.number(&BROADCAST_THRESHOLD)) as f64,
            // The standard mode hashes no side that is beyond the threshold.
            weighs_broadcasts: adapts && threshold.is_none() && settings.mode() != Mode::Standard,
            is_native: settings.mode() == Mode::Native,
            skew: (adapts && settings.flag(&SKEW_JOIN)).then_some(skew),
            memory: None,
        }
    }

    pub fn note_memory(&mut self, bytes: u64) {
        self.memory = Some(self.memory.unwrap_or(f64::INFINITY).min(bytes as f64));
    }

    /// Enough tasks that none is too large, in whole waves of the cluster's cores.
    pub fn tasks(&self, bytes: f64) -> usize {
        self.waves(bytes, self.task_bytes * SMALLEST_SHARE..=self.task_bytes, self.cores)
    }

    /// As [`Self::tasks`], for those that read a shuffle.
    pub fn readers(&self, bytes: f64) -> usize {
        self.waves(bytes, self.reader_bytes.clone(), if self.parallelism_first { self.cores } else { 1 })
    }

    fn waves(&self, bytes: f64, share: RangeInclusive<f64>, cores: usize) -> usize {
        let waves = (bytes / share.end() / cores as f64).ceil().max(1.0);
        ((waves * cores as f64).min(bytes / share.start()) as usize).clamp(1, MAX_TASKS)
    }

    /// Whether stored rows are so few that one task should read them all.
    pub fn is_tiny(&self, bytes: f64) -> bool {
        self.coalesces && bytes < *self.reader_bytes.start()
    }

    /// Whether keeping to `tasks` is better than a shuffle that would allow more.
    pub fn has_enough_tasks(&self, tasks: usize, bytes: f64) -> bool {
        let wanted = self.readers(bytes);
        tasks * 4 >= wanted && tasks * 2 > wanted.min(self.cores)
    }

    pub fn scan_tasks(&self, scan: &Scan) -> usize {
        let stored = stored_bytes(scan);
        let read = scan.columns.len().max(1) as f64 / scan.table.fields.len().max(1) as f64;
        self.tasks(stored as f64 * read.min(1.0)).min((stored / MIN_SPLIT_BYTES).max(1) as usize)
    }

    /// For a shuffle that has a task for each partition.
    pub fn partitions(&self, bytes: f64) -> usize {
        self.tasks(bytes).min(self.max_partitions)
    }

    /// For a shuffle by hash. It has several partitions for each task, so that tasks can get equal shares.
    pub fn shuffle_partitions(&self, bytes: f64) -> u32 {
        let readers = self.readers(bytes);
        let wanted = match (self.has_given_partitions, self.coalesces) {
            (true, true) => self.max_partitions,
            (true, false) => MAX_TASKS,
            (false, true) => (2 * readers).max(4 * readers.min(self.cores)).max(MIN_PARTITIONS),
            (false, false) => readers,
        };
        wanted.min(self.max_partitions) as u32
    }

    /// Ranges cost another pass over the rows, so one task sorts up to a quarter of a full share.
    pub fn sort_partitions(&self, bytes: f64) -> usize {
        if bytes <= self.reader_bytes.end() / 4.0 { 1 } else { self.readers(bytes).min(self.max_partitions) }
    }

    /// Whether to broadcast a side of `bytes`. Every core waits for its table, and would share the work of a shuffle.
    pub fn may_broadcast(&self, rows: f64, bytes: f64, other_bytes: f64) -> bool {
        let room = (self.memory.unwrap_or(ASSUMED_MEMORY) * BROADCAST_SHARE).min(MAX_BROADCAST_BYTES);
        let fits = 2.0 * bytes + rows * TABLE_BYTES_PER_ROW <= room;
        let is_cheaper = fits && bytes * self.cores.max(2) as f64 <= bytes + other_bytes;
        self.is_within_threshold(bytes) || (self.weighs_broadcasts && is_cheaper)
    }

    pub fn is_within_threshold(&self, bytes: f64) -> bool {
        bytes <= self.broadcast_bytes
    }

    /// Whether to make a runtime filter of `keys` for a scan of `rows`. Dropping a row saves more than a key costs.
    pub fn filter_pays(&self, keys: f64, rows: f64, tasks: usize) -> bool {
        let fits = keys * MEMORY_PER_FILTER_KEY <= self.memory.unwrap_or(ASSUMED_MEMORY);
        fits && keys * tasks.min(self.cores) as f64 <= 2.0 * rows
    }

    /// The bytes beyond which a partition is skewed.
    pub fn skew_limit(&self, median: f64) -> f64 {
        self.skew.map_or(f64::INFINITY, |(factor, bytes)| (median * factor).max(bytes))
    }

    pub fn many_keys(&self) -> f64 {
        MANY_KEYS.0.max(MANY_KEYS.1 * self.cores) as f64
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
