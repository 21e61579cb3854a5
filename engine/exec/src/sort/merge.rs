//! Merges sorted runs. Of rows that tie, those of an earlier run come first.

use std::sync::Arc;

use arrow::array::RecordBatch;
use arrow::row::{Row, Rows};
use fulmen_common::Result;
use fulmen_plan::compact::batch_bytes;

use super::SortKeys;
use super::entries::{self, Entry};
use crate::batch::OUTPUT_BYTES;
use crate::sink::{BatchIter, Sink, or_error};
use crate::spill::{Budget, Scope, SpillFile, Spool, rows_within};

const MAX_MERGED_RUNS: usize = 512;

pub(super) struct Run {
    pub batches: BatchIter,
    /// The most memory that reading a batch takes.
    pub piece_bytes: usize,
}

impl Run {
    pub fn write(batches: BatchIter, scope: &Scope, file: &Arc<SpillFile>) -> Result<Self> {
        let (mut spool, wanted, mut piece_bytes) = (Spool::on_disk(scope, file), scope.piece_bytes(), 0);
        for batch in batches {
            // Sorting may have brought the widest rows together.
            let mut waiting = vec![batch?];
            while let Some(batch) = waiting.pop() {
                let (rows, bytes) = (batch.num_rows(), batch_bytes(&batch));
                if rows > 1 && bytes > 2 * wanted {
                    waiting.extend([batch.slice(rows / 2, rows - rows / 2), batch.slice(0, rows / 2)]);
                } else {
                    piece_bytes = bytes.max(piece_bytes);
                    spool.push(batch)?;
                }
            }
        }
        Ok(Self { batches: spool.drain(), piece_bytes })
    }

    /// Its batch, that batch's keys, and the one before, which the output may still show.
    fn merging_bytes(&self) -> usize {
        3 * self.piece_bytes
    }
}

/// Merges neighbours into longer runs until memory holds a batch of each.
pub(super) fn merge(mut runs: Vec<Run>, keys: &Arc<SortKeys>, scope: &Scope) -> Result<BatchIter> {
    loop {
        let (available, mut groups, mut bytes) = (scope.working_bytes(), vec![Vec::new()], 0);
        for run in runs {
            bytes += run.merging_bytes();
            match groups.last_mut() {
                Some(group) if group.len() < 2 || (bytes <= available && group.len() < MAX_MERGED_RUNS) => {
                    group.push(run)
                }
                _ => {
                    bytes = run.merging_bytes();
                    groups.push(vec![run]);
                }
            }
        }
        if groups.len() == 1 {
            return Ok(merge_at_once(groups.swap_remove(0), keys, scope));
        }
        let file = scope.spill_file()?;
        let longer = groups.into_iter().map(|group| Run::write(merge_at_once(group, keys, scope), scope, &file));
        runs = longer.collect::<Result<_>>()?;
    }
}

fn merge_at_once(mut runs: Vec<Run>, keys: &Arc<SortKeys>, scope: &Scope) -> BatchIter {
    if runs.len() == 1 {
        return runs.swap_remove(0).batches;
    }
    let budget = scope.budget("merge of sorted runs");
    budget.hold(runs.iter().map(Run::merging_bytes).sum());
    let cursors = runs.into_iter().map(|run| Cursor::new(run.batches, keys.clone())).collect();
    let mut merge = Merge { cursors, _budget: budget };
    Box::new(std::iter::from_fn(move || merge.step().transpose()).flat_map(or_error))
}

/// A place in sorted batches.
pub(crate) struct Cursor {
    source: BatchIter,
    keys: Arc<SortKeys>,
    head: Option<Head>,
}

/// A batch, of which the rows from `at` on have not been taken.
pub(crate) struct Head {
    batch: RecordBatch,
    keys: Rows,
    row_bytes: usize,
    at: usize,
}

impl Cursor {
    pub fn new(source: BatchIter, keys: Arc<SortKeys>) -> Self {
        Self { source: Box::new(source.fuse()), keys, head: None }
    }

    /// `None` at the end.
    pub fn head(&mut self) -> Result<Option<&mut Head>> {
        while self.head.as_ref().is_none_or(|head| head.at == head.batch.num_rows()) {
            self.head = None;
            let Some(batch) = self.source.next().transpose()? else { break };
            let row_bytes = batch_bytes(&batch) / batch.num_rows().max(1);
            self.head = Some(Head { keys: self.keys.of(&batch)?, batch, row_bytes, at: 0 });
        }
        Ok(self.head.as_mut())
    }
}

impl Head {
    pub fn last_key(&self) -> Row<'_> {
        self.keys.row(self.batch.num_rows() - 1)
    }

    /// The end of the rows for whose keys `is_taken` holds.
    pub fn end_of(&self, is_taken: impl Fn(&[u8]) -> bool) -> usize {
        let (mut low, mut high) = (self.at, self.batch.num_rows());
        while low < high {
            let middle = low.midpoint(high);
            (low, high) = if is_taken(self.keys.row(middle).data()) { (middle + 1, high) } else { (low, middle) };
        }
        low
    }

    pub fn take_until(&mut self, end: usize) -> RecordBatch {
        let start = std::mem::replace(&mut self.at, end);
        self.batch.slice(start, end - start)
    }
}

struct Merge {
    cursors: Vec<Cursor>,
    _budget: Budget,
}

impl Merge {
    /// Takes every row up to the end of the batch that ends first, as no later batch can have an earlier one.
    fn step(&mut self) -> Result<Option<BatchIter>> {
        let heads =
            self.cursors.iter_mut().filter_map(|cursor| cursor.head().transpose()).collect::<Result<Vec<_>>>()?;
        let Some(first) = (0..heads.len()).min_by_key(|&index| heads[index].last_key()) else { return Ok(None) };
        let (bound, mut taken) = (heads[first].last_key().data().to_vec(), Vec::new());
        for (index, head) in heads.into_iter().enumerate() {
            let end = head.end_of(|key| if index <= first { *key <= *bound } else { *key < *bound });
            taken.extend((end > head.at).then_some((head, end)));
        }
        if let [(only, end)] = &mut taken[..] {
            return Ok(Some(Box::new(std::iter::once(Ok(only.take_until(*end))))));
        }
        let (mut entries, mut has_long_keys, mut bytes) = (Vec::new(), false, 0);
        for (index, (head, end)) in taken.iter_mut().enumerate() {
            has_long_keys |= entries::extend(&mut entries, &head.keys, index, head.at..*end);
            bytes += head.row_bytes * (*end - head.at);
            head.at = *end;
        }
        // The stable sort merges the runs that it finds, which beats the other only if they are few.
        if taken.len() <= 4 {
            entries.sort_by(Entry::order)
        } else {
            entries.sort_unstable_by(Entry::order)
        }
        if has_long_keys {
            entries::break_ties(&mut entries, &taken.iter().map(|(head, _)| Some(&head.keys)).collect::<Vec<_>>());
        }
        let step = rows_within(OUTPUT_BYTES, entries.len(), bytes);
        Ok(Some(entries::gather(taken.iter().map(|(head, _)| head.batch.clone()).collect(), entries, step)))
    }
}
