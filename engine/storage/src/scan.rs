//! Cuts a scan of any format into pieces, and reads them.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt32Array};
use arrow::compute::take;
use arrow::datatypes::{Field as ArrowField, Schema};
use fulmen_common::{Error, Mode, Result, Settings};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::scalar::to_array;
use fulmen_plan::{DataFile, FileFormat, FunctionLibrary, OrFulmen, Scan, Table, new_batch};
use parking_lot::Mutex;

use crate::format::{Batches, InputFile, Options, Reader, implementation};
use crate::parquet::{ColumnStatistics, RowGroupRef, read_row_group, row_groups};
use crate::store::{PARALLEL_REQUESTS, Store, is_local};

/// Files that can be split are cut into pieces between these sizes, as it takes to give each thread several.
const PIECE_BYTES: Range<u64> = 1 << 20..16 << 20;
/// How much of an object store is fetched ahead of each reader.
const LOOK_AHEAD_BYTES: u64 = 32 << 20;
/// The last record of a piece usually ends this soon after it.
const OVERRUN_BYTES: u64 = 32 << 10;

/// A part of a file that one thread reads.
#[derive(Clone, Debug)]
pub enum Piece {
    RowGroup(RowGroupRef),
    /// Of the table's file with this index.
    Bytes(usize, Range<u64>),
}

impl Piece {
    /// An index into the table's files.
    pub fn file(&self) -> usize {
        match self {
            Self::RowGroup(group) => group.file,
            Self::Bytes(file, _) => *file,
        }
    }

    /// Its rows, or a guess at them. Never zero.
    pub fn weight(&self) -> usize {
        const BYTES_PER_ROW: u64 = 64;
        match self {
            Self::RowGroup(group) => group.rows,
            Self::Bytes(_, range) => ((range.end - range.start) / BYTES_PER_ROW + 1) as usize,
        }
    }

    /// The bounds of one of the table's fields, as far as they are known without reading rows.
    pub fn statistics(&self, table: &Table, field: usize) -> ColumnStatistics {
        match (self, field.checked_sub(table.data_fields)) {
            (Self::RowGroup(group), _) => group.statistics(table, field),
            (Self::Bytes(file, _), Some(partition)) => {
                let known = ColumnStatistics::of_constant(&table.files[*file].partition_values[partition], 0);
                ColumnStatistics { nulls: None, ..known }
            }
            (Self::Bytes(..), None) => ColumnStatistics::default(),
        }
    }
}

pub struct FileScan {
    table: Arc<Table>,
    /// The scan's columns, as indices into the table's fields.
    fields: Vec<usize>,
    /// The data fields among them, in order and once each.
    stored: Vec<usize>,
    options: Options,
    store: Store,
    /// For every format but Parquet.
    reader: Option<Box<dyn Reader>>,
    pieces: Vec<Piece>,
    looks_ahead: bool,
    /// The pieces whose bytes have been asked for, and hold their file until they are opened.
    fetched: Mutex<HashMap<usize, Option<InputFile>>>,
}

impl FileScan {
    /// Leaves out what the scan's filters rule out by partition values or statistics.
    pub fn new(scan: &Scan, settings: &Settings, library: &dyn FunctionLibrary) -> Result<Self> {
        let (table, options) = (&scan.table, Options::new(&scan.table.options, settings));
        let fields: Vec<_> = scan.columns.iter().map(|scanned| scanned.field).collect();
        let mut stored: Vec<_> = fields.iter().copied().filter(|&field| field < table.data_fields).collect();
        stored.sort_unstable();
        stored.dedup();
        let (store, files) = (Store::new(&options), files_to_read(scan, library)?);
        let (reader, pieces) = match table.format {
            FileFormat::Parquet => {
                (None, row_groups(scan, &files, &store, &options)?.into_iter().map(Piece::RowGroup).collect())
            }
            format => {
                let reader = implementation(format)?.reader(&table.fields[..table.data_fields], &stored, &options)?;
                let pieces = split(table, &files, &*reader, &store, settings.threads())?;
                (Some(reader), pieces)
            }
        };
        let looks_ahead = settings.mode() != Mode::Standard;
        Ok(Self {
            table: table.clone(),
            fields,
            stored,
            options,
            store,
            reader,
            pieces,
            looks_ahead,
            fetched: Mutex::default(),
        })
    }

    /// In the table's order.
    pub fn pieces(&self) -> &[Piece] {
        &self.pieces
    }

    /// Drops pieces before any is opened.
    pub fn retain(&mut self, keep: impl FnMut(&Piece) -> bool) {
        self.pieces.retain(keep);
    }

    /// For a reader that takes only a few of the pieces.
    pub fn stop_looking_ahead(&mut self) {
        self.looks_ahead = false;
    }

    /// Whether the options pass over some failures, which only [`Self::read`] knows how to do.
    pub fn is_tolerant(&self) -> Result<bool> {
        Ok(self.options.ignores_corrupt_files()? || self.options.ignores_missing_files()?)
    }

    fn file(&self, index: usize) -> &DataFile {
        &self.table.files[self.pieces[index].file()]
    }

    /// The bytes that a piece is sure to read.
    fn byte_ranges(&self, index: usize) -> Vec<Range<u64>> {
        match &self.pieces[index] {
            Piece::RowGroup(group) => group.byte_ranges(&self.table, &self.stored),
            Piece::Bytes(_, range) => {
                let end = range.end.min(range.start + LOOK_AHEAD_BYTES) + OVERRUN_BYTES;
                let is_columnar = self.table.format == FileFormat::Orc && self.file(index).size > PIECE_BYTES.start;
                let is_unread = self.table.format == FileFormat::BinaryFile;
                (!is_columnar && !is_unread)
                    .then_some(range.start.saturating_sub(OVERRUN_BYTES)..end)
                    .into_iter()
                    .collect()
            }
        }
    }

    fn fetch(&self, index: usize, ranges: Vec<Range<u64>>) -> Result<InputFile> {
        match &self.pieces[index] {
            Piece::RowGroup(RowGroupRef { footer, .. }) if let Some(content) = &footer.content => {
                Ok(InputFile::whole(self.file(index), content.clone()))
            }
            _ => self.store.input(self.file(index))?.fetching(ranges, self.options.settings.mode() != Mode::Standard),
        }
    }

    /// The file of a piece. If it is remote, the bytes of that piece and of the next few are then on their way.
    pub fn open(&self, index: usize) -> Result<InputFile> {
        if is_local(&self.file(index).path) {
            return self.store.input(self.file(index))?.opened();
        }
        let mut fetched = self.fetched.lock();
        let input = match fetched.insert(index, None).flatten() {
            Some(input) => input,
            None => self.fetch(index, self.byte_ranges(index))?,
        };
        let mut bytes = 0;
        for next in (index + 1..self.pieces.len()).take(if self.looks_ahead { PARALLEL_REQUESTS } else { 0 }) {
            let ranges = self.byte_ranges(next);
            let size = self.file(next).size;
            bytes += ranges.iter().map(|range| range.end.min(size).saturating_sub(range.start)).sum::<u64>();
            if let Entry::Vacant(entry) = fetched.entry(next) {
                entry.insert(Some(self.fetch(next, ranges)?));
            }
            if bytes >= LOOK_AHEAD_BYTES {
                break;
            }
        }
        Ok(input)
    }

    /// Frees what was fetched for a piece that will not be read.
    pub fn skip(&self, index: usize) {
        self.fetched.lock().insert(index, None);
    }

    /// The scan's columns, before its filters.
    pub fn read(&self, index: usize) -> Result<Batches> {
        let begin = || match (&self.pieces[index], &self.reader) {
            (Piece::RowGroup(group), _) => read_row_group(&self.table, group, &self.open(index)?, &self.stored),
            (Piece::Bytes(_, range), Some(reader)) => reader.read(&self.open(index)?, range.clone()),
            (Piece::Bytes(..), None) => Err(Error::internal("A file has no reader")),
        };
        let (options, mut batches) = (self.options.clone(), self.options.tolerate(begin())?);
        let mut columns = Columns::new(&self.table, self.file(index), &self.fields, &self.stored)?;
        Ok(Box::new(std::iter::from_fn(move || {
            let next = batches.as_mut()?.next()?;
            if next.is_err() {
                batches = None;
            }
            Some(options.tolerate(next).transpose()?.and_then(|batch| columns.arrange(&batch)))
        })))
    }
}

/// Puts a file's columns and its partition values in the scan's order.
struct Columns {
    schema: Arc<Schema>,
    sources: Vec<Source>,
}

enum Source {
    Stored(usize),
    /// Repeated for the longest batch so far.
    Constant(ArrayRef),
}

impl Columns {
    fn new(table: &Table, file: &DataFile, fields: &[usize], stored: &[usize]) -> Result<Self> {
        let source = |&field: &usize| match field.checked_sub(table.data_fields) {
            Some(at) => to_array(&file.partition_values[at..=at], &table.fields[field].data_type).map(Source::Constant),
            None => Ok(Source::Stored(stored.partition_point(|&other| other < field))),
        };
        let field = |&at: &usize| ArrowField::new(&*table.fields[at].name, to_arrow(&table.fields[at].data_type), true);
        let schema = Arc::new(Schema::new(fields.iter().map(field).collect::<Vec<_>>()));
        Ok(Self { schema, sources: fields.iter().map(source).collect::<Result<_>>()? })
    }

    fn arrange(&mut self, batch: &RecordBatch) -> Result<RecordBatch> {
        let rows = batch.num_rows();
        let column = |source: &mut Source| match source {
            Source::Stored(position) => Ok(batch.column(*position).clone()),
            Source::Constant(array) => {
                if array.len() < rows {
                    *array = take(array, &UInt32Array::from_value(0, rows), None).or_fulmen()?;
                }
                Ok(array.slice(0, rows))
            }
        };
        let columns = self.sources.iter_mut().map(column).collect::<Result<_>>()?;
        new_batch(&self.schema, columns, rows)
    }
}

/// A file that cannot be split belongs to the range that has its first byte.
fn split(table: &Table, files: &[usize], reader: &dyn Reader, store: &Store, threads: usize) -> Result<Vec<Piece>> {
    let total: u64 = files.iter().map(|&file| table.files[file].size).sum();
    let longest = (total / (4 * threads as u64)).clamp(PIECE_BYTES.start, PIECE_BYTES.end);
    let mut pieces = Vec::new();
    for &index in files {
        let file = &table.files[index];
        let Range { start, end } = file.range.clone().unwrap_or(0..file.size);
        if start < end && reader.is_splittable(&store.input(file)?) {
            let step = (end - start).div_ceil((end - start).div_ceil(longest));
            pieces.extend(
                (start..end).step_by(step as usize).map(|from| Piece::Bytes(index, from..end.min(from + step))),
            );
        } else if start == 0 {
            pieces.push(Piece::Bytes(index, 0..file.size));
        }
    }
    Ok(pieces)
}

/// Applies the filters that read only partition columns, so that other files are never opened.
fn files_to_read(scan: &Scan, library: &dyn FunctionLibrary) -> Result<Vec<usize>> {
    let table = &scan.table;
    let mut files: Vec<_> = (0..table.files.len()).collect();
    let columns: Vec<_> = scan.columns.iter().filter(|scanned| scanned.field >= table.data_fields).collect();
    if columns.is_empty() {
        return Ok(files);
    }
    let ids: Vec<_> = columns.iter().map(|scanned| scanned.column.id).collect();
    for filter in &scan.filters {
        if !filter.is_deterministic() || !filter.columns().iter().all(|id| ids.contains(id)) {
            continue;
        }
        let mut arrays = Vec::new();
        for scanned in &columns {
            let value = |&file: &usize| table.files[file].partition_values[scanned.field - table.data_fields].clone();
            arrays.push(to_array(&files.iter().map(value).collect::<Vec<_>>(), &scanned.column.data_type)?);
        }
        // An error is left to the scan, which raises it only if a row reaches this filter.
        let Ok(passes) = Evaluator::new(filter, &ids, library)?.evaluate(&arrays, files.len()) else { continue };
        if let Some(passes) = passes.as_boolean_opt() {
            let kept = files.iter().enumerate().filter(|&(row, _)| passes.is_valid(row) && passes.value(row));
            files = kept.map(|(_, &file)| file).collect();
        }
    }
    Ok(files)
}
