//! Merges a few threads' tables by looking each one's groups up in the others, which copies and hashes far less than
//! partitioning them.
//!
//! A group is output by the table that saw it first. So groups come in the order of the input, as from one thread.

use std::ops::Range;

use fulmen_common::Result;
use itertools::Itertools;

use super::groups::GroupTable;
use super::merge::{Merger, Run};
use super::partial::Part;
use crate::pipeline::{Emit, Flow, Sink, Workers};
use crate::radix::BLOCK_ROWS;
use crate::simd::{gather, positions, vectorized};
use crate::vector::{BATCH_ROWS, Batch, ranges};
use crate::word_table::ABSENT;

/// Each group is looked up in all the other tables, so more are partitioned instead.
pub const MOST_TABLES: usize = 4;

/// All of one thread's groups, and the table that finds their rows.
pub struct IndexedPart {
    pub part: Part,
    pub table: GroupTable,
}

impl Merger<'_> {
    pub fn merge_by_lookup(&self, parts: &[IndexedPart], workers: &Workers, sink: &dyn Sink) -> Flow {
        let rows = parts.iter().map(|indexed| indexed.part.batch.rows).sum();
        self.take_strings(rows, workers)?;
        let step = (rows / (8 * workers.threads())).clamp(BATCH_ROWS, BLOCK_ROWS);
        let runs =
            parts.iter().enumerate().flat_map(|(own, indexed)| indexed.part.runs(step).map(move |run| (own, run)));
        let read = |(own, run): (usize, Run), emit: Emit| {
            ranges(run.rows.len(), BATCH_ROWS).try_for_each(|rows| {
                let rows = run.rows.start + rows.start..run.rows.start + rows.end;
                emit(self.merge_groups(parts, own, run.sequence, rows)?)
            })
        };
        workers.run(runs.sorted_by_key(|(_, run)| run.sequence), || Ok(&read), sink)
    }

    /// The result for those of one part's `rows` that no other part saw before the morsel `sequence`.
    fn merge_groups(&self, parts: &[IndexedPart], own: usize, sequence: u64, rows: Range<usize>) -> Result<Batch> {
        let (mut groups, mut partners) = (parts[own].part.batch.slice(rows), Vec::<(&Part, Vec<u32>)>::new());
        for IndexedPart { part, table } in parts[..own].iter().chain(&parts[own + 1..]) {
            let (found, earlier) = (table.find(&groups.columns, groups.rows)?, part.rows_before(sequence) as u32);
            let kept = vectorized!(positions(found.iter().map(|&row| row >= earlier)));
            if kept.is_empty() {
                return Ok(Batch::default());
            }
            partners.push((part, found));
            partners.iter_mut().for_each(|(_, found)| *found = gather(found, &kept));
            groups = groups.select(kept);
        }
        let later = partners.iter().map(|(part, found)| {
            let ids = vectorized!(positions(found.iter().map(|&row| row != ABSENT)));
            (part.batch.take(gather(found, &ids)), ids)
        });
        self.finish_groups(groups, &later.collect_vec())
    }
}
