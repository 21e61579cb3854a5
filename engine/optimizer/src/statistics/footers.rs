//! A table's statistics, summed over its Parquet footers or guessed from its size, and kept while its files are unchanged.

use std::collections::VecDeque;
use std::sync::{Arc, OnceLock};

use fulmen_common::{DataType, Field, Result, Settings};
use fulmen_plan::{ColumnId, FileFormat, Table};
use fulmen_storage::format::Options;
use fulmen_storage::parquet::{Footer, footers};
use fulmen_storage::store::Store;
use itertools::Itertools;
use parking_lot::Mutex;
use parquet::basic::{Encoding, Type};
use parquet::file::metadata::ColumnChunkMetaData;

use super::ColumnEstimate;
use super::column::position;

/// Of a table with more files, this many stand for all.
const MAX_FOOTERS: usize = 64;
const MAX_CACHED_TABLES: usize = 128;

/// A column chunk with this many rows per value is taken to have all the values of its range.
const SATURATION: f64 = 20.0;

pub(super) struct TableStatistics {
    table: Arc<Table>,
    footers: Vec<Arc<Footer>>,
    /// The whole table's size over that of the files in `footers`.
    scale: f64,
    pub rows: f64,
    /// Each field's values and [spread](Self::spread).
    columns: Vec<OnceLock<(ColumnEstimate, f64)>>,
}

/// One column chunk, or the partition value of a file.
struct Chunk {
    rows: f64,
    nulls: f64,
    distinct: f64,
    range: Option<(f64, f64)>,
}

impl TableStatistics {
    pub fn of(table: &Arc<Table>) -> Result<Arc<Self>> {
        static CACHE: Mutex<VecDeque<Arc<TableStatistics>>> = Mutex::new(VecDeque::new());
        // Equal tables have files of equal sizes and modification times.
        if let Some(cached) = CACHE.lock().iter().find(|cached| cached.table == *table) {
            return Ok(cached.clone());
        }
        let statistics = Arc::new(Self::read(table)?);
        let mut cache = CACHE.lock();
        cache.truncate(MAX_CACHED_TABLES - 1);
        cache.push_front(statistics.clone());
        Ok(statistics)
    }

    fn read(table: &Arc<Table>) -> Result<Self> {
        // Partition filters may spare a query an unreadable file, so only the scan reports one.
        let files: Vec<_> = table.files.iter().step_by(table.files.len().div_ceil(MAX_FOOTERS).max(1)).collect();
        let options = Options::new(&table.options, &Settings::default());
        let footers = match table.format {
            FileFormat::Parquet => footers(&files, &Store::new(&options), &options).unwrap_or_default(),
            _ => Vec::new(),
        };
        let footers: Vec<_> = footers.into_iter().flatten().collect();
        let bytes = table.files.iter().map(|file| file.size as f64).sum::<f64>();
        let scale = (bytes / files.iter().map(|file| file.size as f64).sum::<f64>()).max(1.0);
        let values = table.data_fields.max(1) as f64;
        let rows = match table.format {
            FileFormat::Parquet => {
                footers.iter().map(|footer| footer.metadata.file_metadata().num_rows() as f64).sum::<f64>() * scale
            }
            FileFormat::BinaryFile => table.files.len() as f64,
            FileFormat::Orc => bytes / (values * 2.0),
            FileFormat::Csv => bytes / (values * 8.0),
            FileFormat::Json | FileFormat::Xml => bytes / (values * 20.0),
            FileFormat::Text => bytes / 60.0,
        };
        let columns = table.fields.iter().map(|_| OnceLock::new()).collect();
        Ok(Self { table: table.clone(), footers, scale, rows: rows.max(1.0), columns })
    }

    pub fn column(&self, field: usize) -> ColumnEstimate {
        self.field(field).0
    }

    /// The fraction of the field's range that a typical row group spans, which is small if the table is ordered by it.
    pub fn spread(&self, field: usize) -> f64 {
        self.field(field).1
    }

    fn field(&self, field: usize) -> (ColumnEstimate, f64) {
        *self.columns[field].get_or_init(|| match field.checked_sub(self.table.data_fields) {
            Some(partition) => (self.partition_column(partition, &self.table.fields[field].data_type), 0.0),
            None => self.data_column(&self.table.fields[field]),
        })
    }

    fn partition_column(&self, partition: usize, data_type: &DataType) -> ColumnEstimate {
        let values = || self.table.files.iter().map(|file| &file.partition_values[partition]);
        let distinct = values().unique().count().max(1) as f64;
        let range = values().filter_map(|value| position(value, data_type)).minmax().into_option();
        ColumnEstimate { distinct, domain: distinct, range, ..ColumnEstimate::unknown(ColumnId(0), self.rows) }
    }

    fn data_column(&self, field: &Field) -> (ColumnEstimate, f64) {
        let unknown = ColumnEstimate::unknown(ColumnId(0), self.rows);
        let chunks: Vec<_> = self.footers.iter().flat_map(|footer| self.chunks(footer, field)).collect();
        if chunks.is_empty() {
            return (unknown, 1.0);
        }
        let total = |measure: fn(&Chunk) -> f64| chunks.iter().map(measure).sum::<f64>();
        let range = chunks.iter().filter_map(|chunk| chunk.range).reduce(|a, b| (a.0.min(b.0), a.1.max(b.1)));
        let span = |range: Option<(f64, f64)>| range.map_or(1.0, |(min, max)| max - min + unit(&field.data_type));
        let mut distinct = total(|chunk| chunk.distinct) * self.scale;
        if total(|chunk| chunk.distinct) * SATURATION < total(|chunk| chunk.rows) {
            let richest = chunks.iter().max_by(|a, b| a.distinct.total_cmp(&b.distinct));
            distinct =
                distinct.min(richest.map_or(1.0, |chunk| chunk.distinct * (span(range) / span(chunk.range)).max(1.0)));
        }
        if range.is_some() && !field.data_type.is_floating() {
            distinct = distinct.min(span(range) / unit(&field.data_type));
        }
        let nulls = (total(|chunk| chunk.nulls) / total(|chunk| chunk.rows)).clamp(0.0, 1.0);
        let distinct = distinct.min(self.rows * (1.0 - nulls)).max(1.0);
        let spread = chunks.iter().map(|chunk| span(chunk.range) / span(range)).sum::<f64>() / chunks.len() as f64;
        (ColumnEstimate { distinct, domain: distinct, range, nulls, ..unknown }, spread)
    }

    fn chunks(&self, footer: &Footer, field: &Field) -> Vec<Chunk> {
        let Some(leaf) = footer.flat_column(field, self.table.case_sensitive) else { return Vec::new() };
        let groups = footer.metadata.row_groups().iter().enumerate().filter(|(_, group)| group.num_rows() > 0);
        let chunk = |(index, group): (usize, &parquet::file::metadata::RowGroupMetaData)| {
            let statistics = footer.leaf_statistics(index, leaf, &field.data_type);
            let (rows, nulls) = (group.num_rows() as f64, statistics.nulls.unwrap_or(0) as f64);
            let range = statistics
                .bounds
                .and_then(|(min, max)| position(&min, &field.data_type).zip(position(&max, &field.data_type)));
            Chunk { rows, nulls, distinct: distinct_values(group.column(leaf), rows - nulls).min(rows).max(1.0), range }
        };
        groups.map(chunk).collect()
    }
}

/// The least distance between two values.
fn unit(data_type: &DataType) -> f64 {
    match data_type {
        DataType::Decimal(_, scale) => 10_f64.powi(-i32::from(*scale)),
        _ => 1.0,
    }
}

/// The recorded count, or else the entries that the dictionary page has room for.
fn distinct_values(chunk: &ColumnChunkMetaData, values: f64) -> f64 {
    const PAGE_HEADER_BYTES: f64 = 16.0;
    const LENGTH_BYTES: f64 = 4.0;
    let statistics = chunk.statistics();
    if let Some(recorded) = statistics.and_then(|statistics| statistics.distinct_count_opt()) {
        return recorded as f64;
    }
    let (width, best_compression) = match chunk.column_type() {
        Type::BOOLEAN => return 2.0,
        Type::INT32 | Type::FLOAT => (4.0, 2.0),
        Type::INT64 | Type::DOUBLE => (8.0, 4.0),
        Type::INT96 => (12.0, 4.0),
        Type::FIXED_LEN_BYTE_ARRAY => (f64::from(chunk.column_descr().type_length()), 4.0),
        Type::BYTE_ARRAY => {
            let of_bounds =
                statistics.and_then(|s| Some((s.min_bytes_opt()?.len() + s.max_bytes_opt()?.len()) as f64 / 2.0));
            let length =
                chunk.unencoded_byte_array_data_bytes().map(|bytes| bytes as f64 / values.max(1.0)).or(of_bounds);
            let width = LENGTH_BYTES + length.unwrap_or(12.0);
            (width, (width / 4.0).min(6.0))
        }
    };
    let overflowed = chunk.page_encoding_stats_mask().is_some_and(|encodings| encodings.is_set(Encoding::PLAIN));
    let Some(start) = chunk.dictionary_page_offset().filter(|start| *start > 0 && !overflowed) else { return values };
    let compressed = chunk.data_page_offset() as f64 - start as f64 - PAGE_HEADER_BYTES;
    // Packed codes hardly compress, so most of what compression saved was saved on the dictionary.
    let saved = (chunk.uncompressed_size() as f64 - chunk.compressed_size() as f64).max(0.0);
    // A few strings do not compress either.
    let is_tiny = chunk.column_type() == Type::BYTE_ARRAY && compressed < 64.0;
    let bytes = if is_tiny { compressed } else { (compressed + saved).min(compressed * best_compression) };
    (bytes / width).round()
}
