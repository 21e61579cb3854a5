//! The scan of files.
//!
//! ```text
//! row groups ─ statistics ─► morsels ─► windows of rows ─► filter ► filter ► the other columns ─► batch
//!                                                            ▲ each reads only the rows that are still in play
//! ```
//! Parquet pages are decoded here. A column with anything unusual goes through the general reader instead, and so
//! do other formats.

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

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use fulmen_common::Result;
use fulmen_exec::QueryContext;
use fulmen_plan::{ColumnId, DataFile, Scan, ScanColumn, Value};
use fulmen_storage::parquet::{RowGroupRef, read_row_group};
use fulmen_storage::scan::{FileScan, Piece};
use fulmen_storage::store::{InputFile, is_local};
use parquet::file::metadata::ColumnChunkMetaData;
use parquet::file::statistics::Statistics;

use self::chunk::{SCRATCH, Scratch};
use self::column::ColumnReader;
use self::filters::Filters;
use self::general::GeneralColumn;
use crate::join::KeyFilter;
use crate::pipeline::{Emit, Flow, Sink, Workers};
use crate::vector::{BATCH_ROWS, Flat, Vector, ranges};

/// Where filters keep few rows, windows grow up to this, so that batches are not tiny.
const LARGEST_WINDOW: usize = 5 * BATCH_ROWS;
/// A row group is not shared between threads in smaller parts than this, as each part decodes its dictionaries.
const SMALLEST_PART: usize = 1 << 17;
/// Or than this, for threads that would otherwise be idle.
const SMALLEST_LAST_PART: usize = 1 << 14;

/// Frees the page buffers that this thread keeps.
pub fn drop_buffers() {
    drop(SCRATCH.take());
}

pub struct TableScan<'a> {
    scan: &'a Scan,
    runtime: Vec<(ColumnId, Arc<KeyFilter>)>,
    output: &'a [ColumnId],
    context: &'a QueryContext,
    files: FileScan,
    /// Only the general reader can skip the rest of a corrupt file.
    is_tolerant: bool,
    rows_read: AtomicUsize,
}

/// Some rows of a piece. If the general reader takes it, they start at its first, and there may be fewer.
pub struct Morsel {
    piece: usize,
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
        context: &'a QueryContext,
    ) -> Result<Self> {
        let files = FileScan::new(scan, &context.settings, context.library)?;
        let mut this =
            Self { scan, runtime, output, context, is_tolerant: files.is_tolerant()?, files, rows_read: 0.into() };
        let mut kept = this.files.pieces().iter().map(|piece| this.may_match(piece)).collect::<Vec<_>>().into_iter();
        this.files.retain(|_| kept.next() == Some(true));
        Ok(this)
    }

    fn file(&self, piece: &Piece) -> &'a DataFile {
        &self.scan.table.files[piece.file()]
    }

    /// The piece as a row group whose pages can be decoded here.
    fn paged<'p>(&self, piece: &'p Piece) -> Option<&'p RowGroupRef> {
        match piece {
            Piece::RowGroup(group) if !self.is_tolerant => Some(group),
            _ => None,
        }
    }

    /// The column's chunk, if its values can be used as they are stored.
    fn chunk<'g>(&self, group: &'g RowGroupRef, scanned: &ScanColumn) -> Option<&'g ColumnChunkMetaData> {
        let table = &self.scan.table;
        let field = table.fields[..table.data_fields].get(scanned.field)?;
        let leaf = group.footer.flat_column(field, table.case_sensitive)?;
        let chunks = group.footer.metadata.row_group(group.index).columns();
        chunks
            .get(leaf)
            .filter(|_| group.footer.is_verbatim(leaf, &field.data_type) && !group.is_rebased(&field.data_type))
    }

    fn may_match(&self, piece: &Piece) -> bool {
        let bounds = |scanned: &ScanColumn| match self.scan.table.data_fields {
            data_fields if scanned.field >= data_fields => {
                match self.file(piece).partition_values[scanned.field - data_fields] {
                    Value::Integer(value) => Some((value, value)),
                    _ => None,
                }
            }
            _ => match self.chunk(self.paged(piece)?, scanned)?.statistics()? {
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

    /// Parts of all pieces, enough to keep `threads` busy.
    pub fn morsels(&self, threads: usize) -> Vec<Morsel> {
        let rows: usize = self.files.pieces().iter().map(Piece::weight).sum();
        let part = if threads == 1 { usize::MAX } else { (rows / (threads * 4)).max(SMALLEST_PART) };
        let whole = self.files.pieces().iter().enumerate().map(|(index, piece)| Morsel {
            piece: index,
            rows: 0..self.paged(piece).map_or(usize::MAX, |group| group.rows),
        });
        let mut morsels: Vec<_> = whole.flat_map(|morsel| self.cut(morsel, usize::MAX, part)).collect();
        let last_round = morsels.split_off(morsels.len() - morsels.len() % threads);
        let parts = threads / last_round.len().max(1);
        morsels.extend(last_round.into_iter().flat_map(|morsel| self.cut(morsel, parts, SMALLEST_LAST_PART)));
        morsels
    }

    /// Up to `most` equal parts of at least `smallest` rows.
    fn cut(&self, Morsel { piece: index, rows }: Morsel, most: usize, smallest: usize) -> Vec<Morsel> {
        let piece = &self.files.pieces()[index];
        // Each part of a remote row group would fetch all of it.
        if self.paged(piece).is_none() || !is_local(&self.file(piece).path) {
            return vec![Morsel { piece: index, rows }];
        }
        let step = rows.len().div_ceil((rows.len() / smallest).clamp(1, most)).max(1);
        let part = |part: Range<usize>| Morsel { piece: index, rows: rows.start + part.start..rows.start + part.end };
        ranges(rows.len(), step).map(part).collect()
    }

    /// About `rows` rows from a few pieces that are spread over the table, or all if there are no more; and the size
    /// of the table and of the part that statistics did not rule out.
    pub fn sample(&mut self, rows: usize) -> Result<(Vec<Morsel>, (u128, u128))> {
        const FEWEST_PIECES: usize = 2;
        let weight = |files: &FileScan| files.pieces().iter().map(|piece| piece.weight() as u128).sum::<u128>();
        let unfiltered = Scan { filters: Vec::new(), ..self.scan.clone() };
        let table = weight(&FileScan::new(&unfiltered, &self.context.settings, self.context.library)?);
        let (all, candidates) = (self.morsels(1), weight(&self.files));
        if candidates <= rows as u128 {
            return Ok((all, (table, candidates)));
        }
        self.files.stop_looking_ahead();
        let count = all.len().min(FEWEST_PIECES.max(rows / self.files.pieces()[0].weight()));
        let part = |index: usize| {
            let Morsel { piece, rows: all } = &all[(2 * index + 1) * all.len() / (2 * count)];
            Morsel { piece: *piece, rows: 0..all.len().min(rows.div_ceil(count)) }
        };
        Ok(((0..count).map(part).collect(), (table, candidates)))
    }

    /// How many rows of the table a sample that has been run stands for, which includes its share of those that
    /// statistics ruled out.
    pub fn examined(&self, (table, candidates): (u128, u128)) -> u64 {
        (self.rows_read.load(Ordering::Relaxed) as u128 * table).checked_div(candidates).unwrap_or(table) as u64
    }

    pub fn run(&self, morsels: Vec<Morsel>, workers: &Workers, sink: &dyn Sink) -> Flow {
        let costs: Vec<f64> = self.scan.columns.iter().map(|scanned| self.cost(scanned)).collect();
        let make_reader = || {
            let mut filters = Filters::new(self.scan, &self.runtime, self.output, &costs, self.context.library)?;
            Ok(move |morsel: Morsel, emit: Emit| {
                let Some(group) = self.paged(&self.files.pieces()[morsel.piece]) else {
                    return self.read_batches(&morsel, &mut filters, emit);
                };
                let mut scratch = SCRATCH.take();
                let outcome = self.read(&morsel, group, &mut filters, &mut scratch, emit);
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
        2.0 + self.files.pieces().first().and_then(|piece| bytes_per_row(self.paged(piece)?)).unwrap_or(0.0).max(0.0)
    }

    fn source<'f>(&self, group: &RowGroupRef, file: &'f InputFile, scanned: &ScanColumn) -> Result<Source<'f>> {
        let (table, data_file, data_type) = (&self.scan.table, file.file(), &scanned.column.data_type);
        if let Some(partition) = scanned.field.checked_sub(table.data_fields) {
            return Flat::constant(&data_file.partition_values[partition], data_type).map(Source::Constant);
        }
        let chunk = self.chunk(group, scanned);
        Ok(match chunk.and_then(|chunk| ColumnReader::new(file, data_file.size, chunk, data_type, group.rows)) {
            Some(reader) => Source::Pages(Box::new(reader)),
            None => Source::General(GeneralColumn::new(read_row_group(table, group, file, &[scanned.field])?)),
        })
    }

    fn read_batches(&self, morsel: &Morsel, filters: &mut Filters, emit: Emit) -> Flow {
        let (mut batches, mut wanted) = (self.files.read(morsel.piece)?, morsel.rows.len());
        while wanted > 0
            && let Some(batch) = batches.next().transpose()?
        {
            let length = batch.num_rows().min(wanted);
            wanted -= length;
            self.rows_read.fetch_add(length, Ordering::Relaxed);
            for rows in ranges(length, BATCH_ROWS) {
                emit(filters.apply(rows.len(), &mut |column, chosen| {
                    let all = batch.column(column).slice(rows.start, rows.len());
                    Ok(chosen.map_or_else(
                        || Vector::from_arrow(&all),
                        |chosen| Flat::from_arrow(&all).gather(chosen).into(),
                    ))
                })?)?;
            }
        }
        Ok(())
    }

    fn read(
        &self,
        morsel: &Morsel,
        group: &RowGroupRef,
        filters: &mut Filters,
        scratch: &mut Scratch,
        emit: Emit,
    ) -> Flow {
        let file = self.files.open(morsel.piece)?;
        let corrupt = |cause: bytes::Corrupt| file.blame(cause.0);
        self.rows_read.fetch_add(morsel.rows.len(), Ordering::Relaxed);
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
