//! Columns of a giant partition on disk, and readers that hold one chunk of them.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::compute::concat;
use fulmen_common::Result;
use fulmen_plan::compact::compact;
use fulmen_plan::{OrFulmen, WindowFunction};

use crate::sink::Sink;
use crate::spill::{Scope, SpillFile, Spool};
use crate::window::calls::{Candidates, skipped_rows, take_rows};

pub(super) struct Lane {
    /// Empty if there are no columns.
    spool: Spool,
    /// How many rows come before each chunk, and before the end.
    starts: Vec<usize>,
    /// As `starts`, without the rows that its function skips.
    counted: Vec<usize>,
}

impl Lane {
    pub fn new(scope: &Scope, file: &Arc<SpillFile>) -> Self {
        Self { spool: Spool::on_disk(scope, file), starts: vec![0], counted: vec![0] }
    }

    pub fn push(&mut self, columns: Vec<ArrayRef>, rows: usize, skipped: usize) -> Result<()> {
        self.counted.push(self.counted[self.chunks()] + rows - skipped);
        self.starts.push(self.total() + rows);
        if columns.is_empty() {
            return Ok(());
        }
        let columns = columns.into_iter().map(|column| ("", column, true));
        self.spool.push(RecordBatch::try_from_iter_with_nullable(columns).or_fulmen()?)
    }

    pub fn chunks(&self) -> usize {
        self.starts.len() - 1
    }

    pub fn total(&self) -> usize {
        self.starts[self.chunks()]
    }

    pub fn rows(&self, chunk: usize) -> Range<usize> {
        self.starts[chunk]..self.starts[chunk + 1]
    }

    /// The last chunk, for the row after the last.
    pub fn chunk_of(&self, row: usize) -> usize {
        (self.starts.partition_point(|&start| start <= row) - 1).min(self.chunks() - 1)
    }
}

#[derive(Clone)]
pub(super) struct Reader {
    pub lane: Arc<Lane>,
    loaded: Option<(usize, Vec<ArrayRef>)>,
}

impl Reader {
    pub fn new(lane: Arc<Lane>) -> Self {
        Self { lane, loaded: None }
    }

    pub fn chunk(&mut self, chunk: usize) -> Result<Vec<ArrayRef>> {
        match &self.loaded {
            _ if self.lane.spool.len() == 0 => Ok(Vec::new()),
            Some((loaded, columns)) if *loaded == chunk => Ok(columns.clone()),
            _ => Ok(self.loaded.insert((chunk, self.lane.spool.read(chunk)?.into_parts().1)).1.clone()),
        }
    }

    /// Those of `rows` that are in the chunk.
    pub fn slice(&mut self, chunk: usize, rows: Range<usize>) -> Result<Vec<ArrayRef>> {
        let all = self.lane.rows(chunk);
        let [start, end] = [rows.start, rows.end].map(|row| row.clamp(all.start, all.end) - all.start);
        Ok(self.chunk(chunk)?.iter().map(|column| column.slice(start, end - start)).collect())
    }
}

pub(super) fn joined(pieces: &[ArrayRef]) -> Result<ArrayRef> {
    concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>()).or_fulmen()
}

/// The columns of several lists of columns, one list after another.
pub(super) fn joined_columns(pieces: &[Vec<ArrayRef>]) -> Result<Vec<ArrayRef>> {
    let column = |index: usize| joined(&pieces.iter().map(|piece| piece[index].clone()).collect::<Vec<_>>());
    (0..pieces[0].len()).map(column).collect()
}

/// Numbers the rows that a function does not skip, and finds their values.
pub(super) struct Chooser {
    reader: Reader,
    function: WindowFunction,
    chunk: usize,
    /// Of that chunk, if it skips rows and they were needed.
    candidates: Option<Candidates>,
}

impl Chooser {
    pub fn new(reader: Reader, function: WindowFunction) -> Self {
        Self { reader, function, chunk: 0, candidates: None }
    }

    /// `None` if the chunk skips no row.
    fn enter(&mut self, chunk: usize) -> Result<Option<&Candidates>> {
        if std::mem::replace(&mut self.chunk, chunk) != chunk {
            self.candidates = None;
        }
        let (lane, rows) = (&self.reader.lane, self.reader.lane.rows(chunk).len());
        if self.candidates.is_none() && lane.counted[chunk + 1] - lane.counted[chunk] < rows {
            self.candidates = Some(Candidates::new(skipped_rows(&self.function, &self.reader.chunk(chunk)?), rows));
        }
        Ok(self.candidates.as_ref())
    }

    /// How many such rows come before `row`.
    pub fn before(&mut self, row: usize) -> Result<usize> {
        let lane = &self.reader.lane;
        if lane.counted[lane.chunks()] == lane.total() {
            return Ok(row);
        }
        let held = lane.rows(self.chunk);
        let chunk = if held.start <= row && row <= held.end { self.chunk } else { lane.chunk_of(row) };
        let (earlier, within) = (lane.counted[chunk], row - lane.starts[chunk]);
        Ok(earlier + self.enter(chunk)?.map_or(within, |candidates| candidates.before[within]))
    }

    /// The first argument of the rows with these numbers, which ascend.
    pub fn values(&mut self, mut numbers: &[Option<usize>]) -> Result<ArrayRef> {
        let (lane, mut pieces) = (self.reader.lane.clone(), Vec::new());
        while !numbers.is_empty() {
            let chunk_of = |number: &usize| lane.counted.partition_point(|counted| counted <= number) - 1;
            let chunk = numbers.iter().flatten().next().map_or(self.chunk, chunk_of);
            let held = lane.counted[chunk]..lane.counted[chunk + 1];
            let count = numbers.iter().take_while(|number| number.is_none_or(|number| held.contains(&number))).count();
            let values = self.reader.chunk(chunk)?.swap_remove(0);
            let candidates = self.enter(chunk)?;
            let row = |number: usize| {
                candidates.map_or(number - held.start, |candidates| candidates.rows[number - held.start])
            };
            let piece = take_rows(&values, numbers[..count].iter().map(|number| number.map(row)))?;
            pieces.push(compact(piece).or_fulmen()?);
            numbers = &numbers[count..];
        }
        joined(&pieces)
    }
}
