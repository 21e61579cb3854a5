//! The Parquet scan.
//!
//! ```text
//! row groups ─ statistics ─► morsels ─► windows of rows ─► filter ► filter ► the other columns ─► batch
//!                                                            ▲ each reads only the rows that are still in play
//! ```
//! Pages are decoded here. A column with anything unusual goes through the general reader instead.

mod bytes;
mod chunk;
mod codec;
mod column;
mod filters;
mod general;
mod header;
mod hybrid;
mod page;
mod plain;
mod presence;
mod snappy;
mod unpack;

use std::fs::File;
use std::ops::Range;
use std::sync::Arc;

use fulmen_common::Result;
use fulmen_plan::{ColumnId, DataFile, Scan, ScanColumn, Value};
use fulmen_storage::parquet::{RowGroupRef, read_row_group, row_groups};
use fulmen_storage::{open_file, read_error};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;

use self::chunk::{SCRATCH, Scratch};
use self::column::ColumnReader;
use self::filters::Filters;
use self::general::GeneralColumn;
use crate::expr::Library;
use crate::join::KeyFilter;
use crate::pipeline::{Emit, Flow, Sink, Workers};
use crate::vector::{BATCH_ROWS, Flat, Vector, ranges};

/// Where filters keep few rows, windows grow up to this, so that batches are not tiny.
const LARGEST_WINDOW: usize = 5 * BATCH_ROWS;
/// A row group is not shared between threads in smaller parts than this, as each part decodes its dictionaries.
const SMALLEST_PART: usize = 1 << 17;

pub struct TableScan<'a> {
    scan: &'a Scan,
    runtime: Vec<(ColumnId, Arc<KeyFilter>)>,
    output: &'a [ColumnId],
    library: Library,
    groups: Vec<RowGroupRef>,
}

/// Some rows of a row group.
pub struct Morsel {
    group: usize,
    rows: Range<usize>,
}

enum Source<'a> {
    Pages(Box<ColumnReader<'a>>),
    General(GeneralColumn),
    /// A partition value.
    Constant(Arc<Flat>),
}

impl<'a> TableScan<'a> {
    pub fn new(
        scan: &'a Scan,
        runtime: Vec<(ColumnId, Arc<KeyFilter>)>,
        output: &'a [ColumnId],
        library: Library,
    ) -> Result<Self> {
        let mut this = Self { scan, runtime, output, library, groups: Vec::new() };
        this.groups = row_groups(scan, library)?.into_iter().filter(|group| this.may_match(group)).collect();
        Ok(this)
    }

    fn file(&self, group: &RowGroupRef) -> &'a DataFile {
        &self.scan.table.files[group.file]
    }

    /// The column's chunk, if its values can be used as they are stored.
    fn chunk<'g>(&self, group: &'g RowGroupRef, scanned: &ScanColumn) -> Option<&'g ColumnChunkMetaData> {
        let table = &self.scan.table;
        let field = table.fields[..table.data_fields].get(scanned.field)?;
        let leaf = group.footer.flat_column(field, table.case_sensitive)?;
        let chunks = group.footer.metadata.row_group(group.index).columns();
        chunks.get(leaf).filter(|_| group.footer.is_verbatim(leaf, &field.data_type))
    }

    fn may_match(&self, group: &RowGroupRef) -> bool {
        let bounds = |scanned: &ScanColumn| match self.scan.table.data_fields {
            data_fields if scanned.field >= data_fields => {
                match self.file(group).partition_values[scanned.field - data_fields] {
                    Value::Integer(value) => Some((value, value)),
                    _ => None,
                }
            }
            _ => match self.chunk(group, scanned)?.statistics()? {
                Statistics::Int32(values) => Some((i64::from(*values.min_opt()?), i64::from(*values.max_opt()?))),
                Statistics::Int64(values) => Some((*values.min_opt()?, *values.max_opt()?)),
                _ => None,
            },
        };
        self.runtime.iter().all(|(column, filter)| {
            let scanned = self.scan.columns.iter().find(|scanned| scanned.column.id == *column);
            scanned.and_then(bounds).is_none_or(|(low, high)| low > high || filter.overlaps(low, high))
        })
    }

    /// Parts of all row groups, enough to keep `threads` busy.
    pub fn morsels(&self, threads: usize) -> Vec<Morsel> {
        let rows: usize = self.groups.iter().map(|group| group.rows).sum();
        let part = if threads == 1 { usize::MAX } else { (rows / (threads * 4)).max(SMALLEST_PART) };
        let parts = |(group, row_group): (usize, &RowGroupRef)| {
            let step = row_group.rows.div_ceil((row_group.rows / part).max(1)).max(1);
            ranges(row_group.rows, step).map(move |rows| Morsel { group, rows })
        };
        self.groups.iter().enumerate().flat_map(parts).collect()
    }

    /// About `rows` rows from a few row groups that are spread over the table, or all if there are no more; and how
    /// many rows of the table they stand for, which includes their share of those that statistics ruled out.
    pub fn sample(&self, rows: usize) -> Result<(Vec<Morsel>, u64)> {
        const FEWEST_GROUPS: usize = 2;
        let count_rows = |morsels: &[Morsel]| morsels.iter().map(|morsel| morsel.rows.len() as u128).sum::<u128>();
        let unfiltered = row_groups(&Scan { filters: Vec::new(), ..self.scan.clone() }, self.library)?;
        let (all, table_rows) = (self.morsels(1), unfiltered.iter().map(|group| group.rows as u128).sum::<u128>());
        let candidates = count_rows(&all);
        if candidates <= rows as u128 {
            return Ok((all, table_rows as u64));
        }
        let count = all.len().min(FEWEST_GROUPS.max(rows / all[0].rows.len()));
        let part = |index: usize| {
            let Morsel { group, rows: all } = &all[(2 * index + 1) * all.len() / (2 * count)];
            Morsel { group: *group, rows: 0..all.len().min(rows.div_ceil(count)) }
        };
        let parts: Vec<_> = (0..count).map(part).collect();
        let examined = count_rows(&parts) * table_rows / candidates;
        Ok((parts, examined as u64))
    }

    pub fn run(&self, morsels: Vec<Morsel>, workers: &Workers, sink: &dyn Sink) -> Flow {
        let costs: Vec<f64> = self.scan.columns.iter().map(|scanned| self.cost(scanned)).collect();
        let make_reader = || {
            let mut filters = Filters::new(self.scan, &self.runtime, self.output, &costs, self.library)?;
            Ok(move |morsel: Morsel, emit: Emit| {
                let mut scratch = SCRATCH.take();
                let outcome = self.read(&morsel, &mut filters, &mut scratch, emit);
                SCRATCH.set(scratch);
                outcome
            })
        };
        workers.run(morsels.into_iter(), make_reader, sink)
    }

    /// How dear a column is to read, relative to the others.
    fn cost(&self, scanned: &ScanColumn) -> f64 {
        let bytes_per_row = |group: &RowGroupRef| {
            Some(self.chunk(group, scanned)?.uncompressed_size() as f64 / group.rows.max(1) as f64)
        };
        2.0 + self.groups.first().and_then(bytes_per_row).unwrap_or(0.0).max(0.0)
    }

    fn source<'f>(&self, group: &RowGroupRef, file: &'f File, scanned: &ScanColumn) -> Result<Source<'f>> {
        let (table, data_file, data_type) = (&self.scan.table, self.file(group), &scanned.column.data_type);
        if let Some(partition) = scanned.field.checked_sub(table.data_fields) {
            return Flat::constant(&data_file.partition_values[partition], data_type).map(Source::Constant);
        }
        let chunk = self.chunk(group, scanned);
        Ok(match chunk.and_then(|chunk| ColumnReader::new(file, data_file.size, chunk, data_type, group.rows)) {
            Some(reader) => Source::Pages(Box::new(reader)),
            None => Source::General(GeneralColumn::new(read_row_group(table, group, &[scanned.field])?)),
        })
    }

    fn read(&self, morsel: &Morsel, filters: &mut Filters, scratch: &mut Scratch, emit: Emit) -> Flow {
        let group = &self.groups[morsel.group];
        let data_file = self.file(group);
        let corrupt = |cause: bytes::Corrupt| read_error(data_file, cause.0);
        let file = open_file(data_file)?;
        let sources = self.scan.columns.iter().map(|scanned| self.source(group, &file, scanned));
        let mut sources = sources.collect::<Result<Vec<_>>>()?;
        let (mut start, mut window) = (morsel.rows.start, BATCH_ROWS);
        while start < morsel.rows.end {
            let mut end = morsel.rows.end;
            if let Some(Source::Pages(leader)) = filters.leading_column().map(|column| &mut sources[column]) {
                // Writers often end all columns' pages at the same rows, and a window within one page is cheapest.
                let page_end = leader.seek(start, scratch).map_err(corrupt)?;
                end = if page_end - start < BATCH_ROWS / 8 { end } else { end.min(page_end) };
            }
            end = start + (end - start).div_ceil((end - start).div_ceil(window));
            let batch = filters.apply(end - start, &mut |column, chosen| match &mut sources[column] {
                Source::Constant(value) => Ok(Vector::repeated(value.clone(), chosen.map_or(end - start, <[_]>::len))),
                Source::General(reader) => reader.read(start..end, chosen),
                Source::Pages(reader) => {
                    let pieces = reader.read(start..end, chosen, scratch).map_err(corrupt)?;
                    Vector::concat(&pieces.iter().collect::<Vec<_>>())
                }
            })?;
            window = (BATCH_ROWS * (end - start) / (batch.rows + 1)).clamp(BATCH_ROWS, LARGEST_WINDOW);
            start = end;
            emit(batch)?;
        }
        for source in sources {
            if let Source::Pages(reader) = source {
                reader.recycle(scratch);
            }
        }
        Ok(())
    }
}
