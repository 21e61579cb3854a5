//! Joins batches of probe rows with build rows that are in memory.

use std::iter::{empty, from_fn};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, RecordBatch, UInt32Array, UInt32Builder, new_empty_array, new_null_array,
};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::kernels::cmp::not_distinct;
use arrow::compute::{cast, concat, take};
use arrow::datatypes::{Int64Type, SchemaRef};
use fulmen_common::Result;
use fulmen_plan::compact::{batch_bytes, compact, has_many_buffers, shown_bytes};
use fulmen_plan::eval::Evaluator;
use fulmen_plan::{OrFulmen, new_batch};
use fulmen_storage::parquet::BATCH_ROWS;

use super::index::{BYTES_PER_ROW, Index};
use crate::batch::{OUTPUT_BYTES, as_booleans, columns_at, keep_rows};
use crate::keys::hashes;
use crate::shared::Maker;
use crate::sink::{BatchIter, or_error, produce};
use crate::spill::{Budget, Scope, rows_within};

/// Where a column comes from.
#[derive(Clone, Copy)]
pub(super) enum Source {
    Build(usize),
    Probe(usize),
    Mark,
}

/// Which of a side's rows are output by themselves.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Alone {
    None,
    Unmatched,
    Matched,
    /// Each with its mark.
    All,
}

/// All that is known about a join before it runs.
#[derive(Clone)]
pub(super) struct Joiner {
    pub build_schema: SchemaRef,
    pub build_keys: Vec<usize>,
    pub probe_keys: Vec<usize>,
    /// For each key, whether null equals null.
    pub null_safe: Vec<bool>,
    /// Whether the keys are one integer or none, so that rows with equal words have equal keys.
    pub is_exact: bool,
    pub condition: Option<Arc<(Evaluator, Vec<Source>)>>,
    pub outputs_pairs: bool,
    pub build_alone: Alone,
    pub probe_alone: Alone,
    pub output: Vec<Source>,
    pub schema: SchemaRef,
    pub scope: Scope,
}

impl Joiner {
    /// A word for each row's keys, and which rows can match at all.
    fn words(&self, batch: &RecordBatch, keys: &[usize]) -> Result<(Vec<u64>, Option<NullBuffer>)> {
        let keys = columns_at(batch, keys);
        let strict = keys.iter().zip(&self.null_safe).filter(|(_, null_safe)| !**null_safe);
        let valid =
            strict.fold(None, |valid, (key, _)| NullBuffer::union(valid.as_ref(), key.logical_nulls().as_ref()));
        let words = match &keys[..] {
            [key] if self.is_exact => {
                let longs = cast(key, &arrow::datatypes::DataType::Int64).or_fulmen()?;
                longs.as_primitive::<Int64Type>().values().iter().map(|&long| long as u64).collect()
            }
            _ => hashes(&keys, batch.num_rows())?,
        };
        Ok((words, valid))
    }

    /// The output for rows of one side by themselves.
    pub fn alone(&self, batch: &RecordBatch, is_build: bool, matched: BooleanBuffer) -> Result<RecordBatch> {
        let (rows, marks) = (batch.num_rows(), BooleanArray::new(matched, None));
        let kept = match if is_build { self.build_alone } else { self.probe_alone } {
            Alone::None => return Ok(RecordBatch::new_empty(self.schema.clone())),
            Alone::Unmatched => BooleanArray::new(!marks.values(), None),
            Alone::Matched => marks.clone(),
            Alone::All => BooleanArray::new(BooleanBuffer::new_set(rows), None),
        };
        let kept = keep_rows(batch.clone(), &kept)?;
        let column = |(source, field): (&Source, &arrow::datatypes::FieldRef)| match (*source, is_build) {
            (Source::Build(index), true) | (Source::Probe(index), false) => kept.column(index).clone(),
            (Source::Mark, _) => Arc::new(marks.clone()) as ArrayRef,
            _ => new_null_array(field.data_type(), kept.num_rows()),
        };
        new_batch(&self.schema, self.output.iter().zip(self.schema.fields()).map(column).collect(), kept.num_rows())
    }
}

/// The table of a broadcast side, as one task leaves it to others.
pub(super) struct SharedTable {
    rows: RecordBatch,
    row_bytes: usize,
    index: Arc<Index>,
}

pub(super) struct Table {
    joiner: Arc<Joiner>,
    rows: RecordBatch,
    row_bytes: usize,
    index: Arc<Index>,
    /// Empty unless build rows are output by themselves.
    matched: Vec<AtomicBool>,
    budget: Budget,
}

impl Table {
    /// The most memory that making a table of such rows takes.
    pub fn bytes_for(rows: usize, bytes: usize) -> usize {
        if rows > i32::MAX as usize { usize::MAX } else { bytes + bytes / 2 + rows * BYTES_PER_ROW }
    }

    pub fn new(joiner: &Arc<Joiner>, batches: Vec<RecordBatch>, budget: Budget) -> Result<Arc<Self>> {
        let (count, fields) = (batches.iter().map(RecordBatch::num_rows).sum::<usize>(), joiner.build_schema.fields());
        let spare = batches.iter().map(batch_bytes).sum::<usize>() / 2;
        // Each column's pieces are freed as soon as they are joined.
        let mut columns: Vec<_> = fields.iter().map(|field| vec![new_empty_array(field.data_type())]).collect();
        for batch in batches {
            columns.iter_mut().zip(batch.into_parts().1).for_each(|(pieces, piece)| pieces.push(piece));
        }
        let joined = |pieces: Vec<ArrayRef>| {
            let column = concat(&pieces.iter().map(AsRef::as_ref).collect::<Vec<_>>()).or_fulmen()?;
            drop(pieces);
            let is_copied = has_many_buffers(&column) && shown_bytes(&column) <= spare;
            if is_copied { compact(column).or_fulmen() } else { Ok(column) }
        };
        let rows = new_batch(&joiner.build_schema, columns.into_iter().map(joined).collect::<Result<_>>()?, count)?;
        let (words, valid) = joiner.words(&rows, &joiner.build_keys)?;
        let (index, bytes) = (Index::new(&words, valid.as_ref()), batch_bytes(&rows));
        let marks = if joiner.build_alone == Alone::None { 0 } else { count };
        budget.hold(budget.size().min(bytes + index.bytes() + marks));
        let matched = (0..marks).map(|_| AtomicBool::new(false)).collect();
        Ok(Arc::new(Self {
            joiner: joiner.clone(),
            rows,
            row_bytes: bytes / count.max(1),
            index: Arc::new(index),
            matched,
            budget,
        }))
    }

    pub fn share(&self, maker: Maker) {
        let bytes = self.budget.size();
        self.budget.hold(0);
        let shared = SharedTable { rows: self.rows.clone(), row_bytes: self.row_bytes, index: self.index.clone() };
        if !maker.keep(Arc::new(shared), bytes) {
            self.budget.hold(bytes);
        }
    }

    /// A broadcast side's rows are never output by themselves, so they need no marks.
    pub fn of_shared(joiner: Arc<Joiner>, SharedTable { rows, row_bytes, index }: &SharedTable) -> Arc<Self> {
        let (rows, index, budget) = (rows.clone(), index.clone(), joiner.scope.budget("join"));
        Arc::new(Self { joiner, rows, row_bytes: *row_bytes, index, matched: Vec::new(), budget })
    }

    /// Whether the join outputs nothing, whatever the probe side holds.
    pub fn is_fruitless(&self) -> bool {
        self.rows.num_rows() == 0 && matches!(self.joiner.probe_alone, Alone::None | Alone::Matched)
    }

    /// All the output for a batch, in its order, given that this table has all the build rows that might match.
    pub fn probe(self: Arc<Self>, batch: Result<RecordBatch>) -> BatchIter {
        or_error(batch.and_then(|batch| {
            let matched = vec![false; batch.num_rows()];
            let mut probe = Probe::new(self, batch, matched, true)?;
            Ok(produce(move || probe.next()))
        }))
    }

    /// The build rows that are output by themselves, once all probing is done.
    pub fn rest(self: Arc<Self>) -> BatchIter {
        if self.matched.is_empty() {
            return Box::new(empty());
        }
        let (mut start, step) = (0, rows_within(OUTPUT_BYTES, 1, self.row_bytes));
        Box::new(from_fn(move || {
            let marks = &self.matched[start..self.matched.len().min(start + step)];
            let (rows, matched) =
                (self.rows.slice(start, marks.len()), marks.iter().map(|mark| mark.load(Ordering::Relaxed)));
            start += marks.len();
            (!marks.is_empty()).then(|| self.joiner.alone(&rows, true, matched.collect()))
        }))
    }
}

/// One batch on its way through a table.
pub(super) struct Probe {
    table: Arc<Table>,
    batch: RecordBatch,
    words: Vec<u64>,
    /// For each row, the entries that it has not been tested against.
    untested: Vec<(u32, u32)>,
    pub matched: Vec<bool>,
    /// The next row to test. Those before `reported` have had all their output.
    row: usize,
    reported: usize,
    /// Whether rows are output by themselves too, because no other table can have a match for them.
    is_last: bool,
    max_pairs: usize,
    /// If one match decides, each row is tested against only so many entries in a round.
    stride: Option<u32>,
    has_untested: bool,
}

impl Probe {
    pub fn new(table: Arc<Table>, batch: RecordBatch, matched: Vec<bool>, is_last: bool) -> Result<Self> {
        let joiner = &table.joiner;
        let (words, valid) = joiner.words(&batch, &joiner.probe_keys)?;
        let mut untested: Vec<_> = words.iter().map(|&word| table.index.candidates(word)).collect();
        valid.iter().for_each(|valid| (!valid.inner()).set_indices().for_each(|row| untested[row] = (0, 0)));
        let nested = batch.columns().iter().any(|column| column.data_type().is_nested());
        let row_bytes = table.row_bytes + if nested { batch_bytes(&batch) / batch.num_rows().max(1) } else { 0 };
        let (max_pairs, stride) = (
            rows_within(OUTPUT_BYTES, 1, row_bytes),
            (!joiner.outputs_pairs && joiner.build_alone == Alone::None).then_some(1),
        );
        Ok(Self {
            table,
            batch,
            words,
            untested,
            matched,
            row: 0,
            reported: 0,
            is_last,
            max_pairs,
            stride,
            has_untested: false,
        })
    }

    pub fn next(&mut self) -> Result<Option<RecordBatch>> {
        let (table, rows) = (self.table.clone(), self.batch.num_rows());
        let joiner = &table.joiner;
        while self.row < rows {
            joiner.scope.context.check_cancelled()?;
            let (mut build_rows, mut probe_rows) = self.candidates();
            self.verify(&mut build_rows, &mut probe_rows)?;
            if joiner.probe_alone != Alone::None {
                probe_rows.iter().for_each(|&row| self.matched[row as usize] = true);
            }
            if joiner.build_alone != Alone::None {
                build_rows.iter().for_each(|&row| table.matched[row as usize].store(true, Ordering::Relaxed));
            }
            if joiner.outputs_pairs {
                let (build_rows, probe_rows) = match self.is_last && joiner.probe_alone == Alone::Unmatched {
                    true => self.with_unmatched(&build_rows, &probe_rows),
                    false => (build_rows.into(), probe_rows.into()),
                };
                if !probe_rows.is_empty() {
                    let columns = self.columns(&joiner.output, &build_rows, &probe_rows)?;
                    return new_batch(&joiner.schema, columns, probe_rows.len()).map(Some);
                }
            } else if self.row == rows && std::mem::take(&mut self.has_untested) {
                (self.row, self.stride) = (0, self.stride.map(|stride| (4 * stride).min(self.max_pairs as u32)));
            }
        }
        if !self.is_last || joiner.outputs_pairs || std::mem::replace(&mut self.reported, rows) == rows {
            return Ok(None);
        }
        joiner.alone(&self.batch, false, self.matched[..].into()).map(Some)
    }

    /// The next pairs of rows with equal words.
    fn candidates(&mut self) -> (Vec<u32>, Vec<u32>) {
        let (mut build_rows, mut probe_rows) = (Vec::with_capacity(BATCH_ROWS), Vec::with_capacity(BATCH_ROWS));
        while self.row < self.words.len() && build_rows.len() < self.max_pairs {
            let ((start, end), word) = (self.untested[self.row], self.words[self.row]);
            if start == end || (self.stride.is_some() && self.matched[self.row]) {
                self.row += 1;
                continue;
            }
            let stop = end.min(start + self.stride.unwrap_or((self.max_pairs - build_rows.len()) as u32));
            for entry in
                self.table.index.entries[start as usize..stop as usize].iter().filter(|entry| entry.word == word)
            {
                build_rows.push(entry.row);
                probe_rows.push(self.row as u32);
            }
            self.untested[self.row].0 = stop;
            self.has_untested |= self.stride.is_some() && stop < end;
            self.row += usize::from(self.stride.is_some() || stop == end);
        }
        (build_rows, probe_rows)
    }

    /// Keeps the pairs that match. The condition sees only those whose keys are equal.
    fn verify(&self, build_rows: &mut Vec<u32>, probe_rows: &mut Vec<u32>) -> Result<()> {
        let joiner = &self.table.joiner;
        let mut keep_if = |sources: &[Source], test: &dyn Fn(&[ArrayRef], usize) -> Result<BooleanArray>| {
            if build_rows.is_empty() {
                return Ok(());
            }
            let columns = self.columns(sources, &build_rows.clone().into(), &probe_rows.clone().into())?;
            let passes = test(&columns, build_rows.len())?;
            if passes.true_count() < passes.len() {
                let passes =
                    passes.nulls().map_or_else(|| passes.values().clone(), |nulls| nulls.inner() & passes.values());
                (*build_rows, *probe_rows) =
                    passes.set_indices().map(|pair| (build_rows[pair], probe_rows[pair])).unzip();
            }
            Result::<()>::Ok(())
        };
        for (&build, &probe) in joiner.build_keys.iter().zip(&joiner.probe_keys).filter(|_| !joiner.is_exact) {
            keep_if(&[Source::Build(build), Source::Probe(probe)], &|keys, _| {
                not_distinct(&keys[0], &keys[1]).or_fulmen()
            })?;
        }
        if let Some((condition, sources)) = joiner.condition.as_deref() {
            keep_if(sources, &|columns, rows| as_booleans(&condition.evaluate(columns, rows)?).cloned())?;
        }
        Ok(())
    }

    /// The pairs, and in its place a pair without a build row for each row that is done and has no match.
    fn with_unmatched(&mut self, build_rows: &[u32], probe_rows: &[u32]) -> (UInt32Array, UInt32Array) {
        let (mut build, mut probe, mut next) = (UInt32Builder::new(), Vec::new(), 0);
        for row in self.reported..self.words.len().min(self.row + 1) {
            while probe_rows.get(next) == Some(&(row as u32)) {
                build.append_value(build_rows[next]);
                probe.push(row as u32);
                next += 1;
            }
            if row < self.row && !self.matched[row] {
                build.append_null();
                probe.push(row as u32);
            }
        }
        self.reported = self.row;
        (build.finish(), probe.into())
    }

    fn columns(&self, sources: &[Source], build_rows: &UInt32Array, probe_rows: &UInt32Array) -> Result<Vec<ArrayRef>> {
        let is_whole = probe_rows.values().iter().copied().eq(0..self.batch.num_rows() as u32);
        let column = |source: &Source| match *source {
            Source::Build(index) if build_rows.null_count() == build_rows.len() => {
                Ok(new_null_array(self.table.rows.column(index).data_type(), build_rows.len()))
            }
            Source::Build(index) => take(self.table.rows.column(index), build_rows, None).or_fulmen(),
            Source::Probe(index) if is_whole => Ok(self.batch.column(index).clone()),
            Source::Probe(index) => take(self.batch.column(index), probe_rows, None).or_fulmen(),
            Source::Mark => Err(fulmen_common::Error::internal("A pair of rows has no mark")),
        };
        sources.iter().map(column).collect()
    }
}
