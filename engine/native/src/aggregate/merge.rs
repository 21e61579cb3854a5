//! Merges the threads' parts into the result.
//!
//! Groups that only one part can hold are output as they are. The rest are cut by hash into partitions that fit the
//! processor's cache. Rows are merged in the order of the input, so `first` and the order of groups do not depend on
//! which thread saw what.

use std::ops::{Range, RangeInclusive};

use fulmen_common::Result;
use parking_lot::Mutex;

use super::Grouping;
use super::accumulator::Groups;
use super::groups::GroupTable;
use super::partial::Part;
use crate::pipeline::{Emit, Flow, Sink, Workers};
use crate::simd::{collect, min_max, positions, positions_of};
use crate::vector::{BATCH_ROWS, Batch, Layout, Vector, complement, hash_rows, ranges};

const PARTITION_ROWS: usize = 1 << 15;
const MOST_PARTITIONS: usize = 256;
/// The rows that are partitioned at a time.
const BLOCK_ROWS: usize = 1 << 17;

/// Rows of a part that one morsel saw first.
#[derive(Clone)]
struct Run {
    sequence: u64,
    batch: Batch,
    rows: Range<usize>,
}

impl Part {
    fn runs(&self) -> impl Iterator<Item = Run> {
        let ends = self.morsels.iter().skip(1).map(|&(_, start)| start).chain([self.batch.rows]);
        self.morsels.iter().zip(ends).flat_map(move |(&(sequence, start), end)| {
            ranges(end - start, BLOCK_ROWS).map(move |rows| Run {
                sequence,
                batch: self.batch.clone(),
                rows: start + rows.start..start + rows.end,
            })
        })
    }
}

impl Grouping<'_> {
    pub(super) fn merge(&self, mut parts: Vec<Part>, workers: &Workers, sink: &dyn Sink) -> Flow {
        parts.sort_by_key(|part| part.morsels[0].0);
        if let [Part { batch, is_grouped: true, .. }] = &parts[..] {
            return workers.run_rows(batch.rows, |rows| self.finish_groups(batch.slice(rows)), sink);
        }
        let mut runs = match self.sole_ranges(&parts, workers)? {
            Some((column, ranges)) => self.output_sole(parts, column, ranges, workers, sink)?,
            None => parts.into_iter().flat_map(|part| part.runs().collect::<Vec<_>>()).collect(),
        };
        runs.sort_by_key(|run| run.sequence);
        let rows: usize = runs.iter().map(|run| run.rows.len()).sum();
        if rows == 0 && !self.layouts.is_empty() {
            return Ok(());
        }
        if rows <= PARTITION_ROWS || self.layouts.is_empty() {
            let merged = self.merge_batches(runs.iter().map(|run| run.batch.slice(run.rows.clone())).collect())?;
            return workers.run_rows(merged.rows, |rows| Ok(merged.slice(rows)), sink);
        }
        let count = (rows / PARTITION_ROWS).clamp(2 * workers.threads().min(MOST_PARTITIONS / 2), MOST_PARTITIONS);
        let block_rows = BLOCK_ROWS.min(rows / (2 * workers.threads()));
        let (mut blocks, mut filled) = (Vec::<Vec<Run>>::new(), usize::MAX);
        for run in runs {
            if filled >= block_rows {
                filled = 0;
                blocks.push(Vec::new());
            }
            filled += run.rows.len();
            blocks.last_mut().into_iter().for_each(|block| block.push(run.clone()));
        }
        let mut partitions = vec![Vec::new(); count];
        for pieces in workers.map(blocks, rows, |block| self.partition(&block, count))? {
            partitions.iter_mut().zip(pieces).for_each(|(partition, piece)| partition.push(piece));
        }
        let read = |pieces: Vec<Batch>, emit: Emit| self.merge_batches(pieces)?.pieces().try_for_each(emit);
        workers.run(partitions.into_iter(), || Ok(&read), sink)
    }

    /// A key column, and for each part the values of it that no other part has, if those cover most rows.
    fn sole_ranges(&self, parts: &[Part], workers: &Workers) -> Flow<Option<(usize, Vec<RangeInclusive<i64>>)>> {
        let rows: usize = parts.iter().map(|part| part.batch.rows).sum();
        if rows <= PARTITION_ROWS || parts.iter().any(|part| !part.is_grouped) {
            return Ok(None);
        }
        for column in (0..self.layouts.len()).filter(|&column| self.layouts[column] == Layout::Int) {
            let bounds = workers.map(parts, rows, |part| {
                let keys = part.batch.columns[column].flat();
                Ok(min_max(keys.ints()?, keys.valid.as_deref()).unwrap_or((i64::MAX, i64::MIN)))
            })?;
            let mut order: Vec<usize> = (0..parts.len()).collect();
            order.sort_by_key(|&part| bounds[part]);
            let (mut ranges, mut taken, mut sole_rows) = (vec![RangeInclusive::new(1, 0); parts.len()], i128::MIN, 0.0);
            for (place, &part) in order.iter().enumerate() {
                let (low, high) = (i128::from(bounds[part].0), i128::from(bounds[part].1));
                let next = order.get(place + 1).map_or(i128::MAX, |&next| bounds[next].0.into());
                let (from, to) = (low.max(taken + 1), high.min(next - 1));
                if from <= to {
                    ranges[part] = from as i64..=to as i64;
                    sole_rows += parts[part].batch.rows as f64 * (to - from + 1) as f64 / (high - low + 1) as f64;
                }
                taken = taken.max(high);
            }
            if sole_rows * 2.0 > rows as f64 {
                return Ok(Some((column, ranges)));
            }
        }
        Ok(None)
    }

    /// Outputs the groups whose key is in their part's range, and returns the others.
    fn output_sole(
        &self,
        parts: Vec<Part>,
        column: usize,
        sole: Vec<RangeInclusive<i64>>,
        workers: &Workers,
        sink: &dyn Sink,
    ) -> Flow<Vec<Run>> {
        let rest = Mutex::new(Vec::new());
        let read = |(part, sole): (Part, RangeInclusive<i64>), emit: Emit| {
            for run in part.runs() {
                for rows in ranges(run.rows.len(), BATCH_ROWS) {
                    let batch = run.batch.slice(run.rows.start + rows.start..run.rows.start + rows.end);
                    let (keys, low, high) = (batch.columns[column].flat(), *sole.start(), *sole.end());
                    let flags = collect(keys.ints()?.iter().map(|&key| (key >= low) & (key <= high)));
                    let own = match &keys.valid {
                        Some(valid) => positions(flags.iter().zip(valid).map(|(flag, valid)| flag & valid)),
                        None => positions_of(&flags),
                    };
                    if own.len() < batch.rows {
                        let shared = batch.take(complement(&own, batch.rows)).compacted();
                        rest.lock().push(Run { sequence: run.sequence, rows: 0..shared.rows, batch: shared });
                    }
                    if !own.is_empty() {
                        emit(self.finish_groups(batch.select(own))?)?;
                    }
                }
            }
            Ok(())
        };
        workers.run(parts.into_iter().zip(sole), || Ok(&read), sink)?;
        Ok(rest.into_inner())
    }

    fn partition(&self, block: &[Run], count: usize) -> Result<Vec<Batch>> {
        let batch = Batch::concat(&block.iter().map(|run| run.batch.slice(run.rows.clone())).collect::<Vec<_>>())?;
        let mut rows = vec![Vec::new(); count];
        rows.iter_mut().for_each(|rows| rows.reserve(batch.rows / count * 5 / 4));
        for (row, hash) in hash_rows(&batch.columns[..self.layouts.len()], batch.rows)?.into_iter().enumerate() {
            // Tables use a hash's top bits.
            rows[((hash >> 8 & 0xFF_FFFF) as usize * count) >> 24].push(row as u32);
        }
        let mut pieces: Vec<_> = rows.iter().map(|rows| Batch::new(Vec::new(), rows.len())).collect();
        let rows: Vec<_> = rows.into_iter().map(Into::into).collect();
        for column in &batch.columns {
            pieces.iter_mut().zip(&rows).for_each(|(piece, rows)| piece.columns.push(column.take(rows).compacted()));
        }
        Ok(pieces)
    }

    fn merge_batches(&self, batches: Vec<Batch>) -> Result<Batch> {
        let all = Batch::concat(&batches)?;
        drop(batches);
        let is_keyless = self.layouts.is_empty();
        let mut table = GroupTable::new(&self.layouts, all.rows);
        let ids = (!is_keyless && all.rows > 0).then(|| table.assign(&all.columns, all.rows)).transpose()?;
        let total = if is_keyless { 1 } else { table.len() };
        let results = self.results(&all, Groups { ids: ids.as_deref(), rows: all.rows, total, covers_new: true })?;
        Ok(Batch::new([table.take()?, results].concat(), total))
    }

    /// The result for rows that are whole groups.
    fn finish_groups(&self, mut batch: Batch) -> Result<Batch> {
        let (ids, rows) = (collect(0..batch.rows as u32), batch.rows);
        let results = self.results(&batch, Groups { ids: Some(&ids), rows, total: rows, covers_new: true })?;
        batch.columns.splice(self.layouts.len().., results);
        Ok(batch)
    }

    fn results(&self, batch: &Batch, groups: Groups) -> Result<Vec<Vector>> {
        let (mut start, widths) = (self.layouts.len(), self.state_widths.get());
        let result = |(call, mut accumulator): (usize, Box<dyn super::Accumulator>)| {
            match widths.filter(|_| batch.rows > 0) {
                Some(widths) => {
                    accumulator.merge(groups, &batch.columns[start..start + widths[call]])?;
                    start += widths[call];
                }
                None => accumulator.grow(groups.total)?,
            }
            accumulator.finish()
        };
        self.accumulators()?.into_iter().enumerate().map(result).collect()
    }
}
