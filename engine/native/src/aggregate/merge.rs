//! Merges the threads' parts into the result.
//!
//! Groups that only one part can hold are output as they are. The rest are cut by hash into partitions that fit the
//! processor's cache. Rows are merged in the order of the input, so `first` and the order of groups do not depend on
//! which thread saw what.

use std::mem::{replace, take};
use std::ops::{Range, RangeInclusive};

use fulmen_common::Result;
use itertools::Itertools;
use parking_lot::Mutex;

use super::Grouping;
use super::accumulator::Groups;
use super::epoch::{Epoch, decode_keys};
use super::groups::GroupTable;
use super::key_codec::{KeyCodec, first_equal_rows};
use super::partial::Part;

use crate::pipeline::{Emit, Flow, Sink, Workers};
use crate::radix::{BLOCK_ROWS, Block, PARTITION_ROWS};
use crate::simd::{collect, gather, min_max, positions, positions_of, vectorized};
use crate::vector::{BATCH_ROWS, Batch, Codes, Flat, Layout, Vector, complement, ranges};

/// Parts that are no larger together, and have few groups, are merged by one thread.
const LIGHT_BYTES: usize = 4 << 20;

/// Rows of a part that one morsel saw first.
#[derive(Clone)]
pub struct Run {
    pub sequence: u64,
    pub batch: Batch,
    pub rows: Range<usize>,
}

impl Run {
    fn concat(runs: &[Self]) -> Result<Batch> {
        Batch::concat(&runs.iter().map(|run| run.batch.slice(run.rows.clone())).collect::<Vec<_>>())
    }
}

impl Part {
    /// Each has at most `step` rows.
    pub fn runs(&self, step: usize) -> impl Iterator<Item = Run> {
        let ends = self.morsels.iter().skip(1).map(|&(_, start)| start).chain([self.batch.rows]);
        self.morsels.iter().zip(ends).flat_map(move |(&(sequence, start), end)| {
            ranges(end - start, step).map(move |rows| Run {
                sequence,
                batch: self.batch.clone(),
                rows: start + rows.start..start + rows.end,
            })
        })
    }

    /// How many of its groups it had seen before the morsel `sequence`.
    pub fn rows_before(&self, sequence: u64) -> usize {
        let later = self.morsels.get(self.morsels.partition_point(|&(own, _)| own < sequence));
        later.map_or(self.batch.rows, |&(_, start)| start)
    }
}

pub(super) struct Merger<'a> {
    pub grouping: &'a Grouping<'a>,
    pub epoch: &'a Epoch,
    /// For each key, whether more of it is read than whether it is null.
    pub is_read: &'a [bool],
}

impl Merger<'_> {
    pub fn merge(&self, workers: &Workers, sink: &dyn Sink) -> Flow {
        let (mut parts, mut blocks) = (take(&mut *self.epoch.parts.lock()), take(&mut *self.epoch.blocks.lock()));
        parts.sort_by_key(|part| part.morsels[0].0);
        // Few groups may hold many values, such as those to take a percentile of.
        let is_heavy = parts.iter().map(|part| part.batch.size()).sum::<usize>() > LIGHT_BYTES;
        let rows = parts.iter().map(|part| &part.batch).chain(blocks.iter().map(|block| &block.batch));
        self.take_strings(rows.map(|batch| batch.rows).sum(), workers)?;
        // Blocks from before the keys were left raw must be partitioned again.
        let has_raw_keys = self.epoch.raw_keys.get().is_some();
        let outdated =
            if has_raw_keys { replace(&mut blocks, take(&mut *self.epoch.raw_blocks.lock())) } else { vec![] };
        if let ([Part { batch, .. }], []) = (&parts[..], &blocks[..]) {
            return workers.run_rows(batch.rows, |rows| self.finish_groups(batch.slice(rows), &[]), sink);
        }
        let sole = if blocks.is_empty() { self.sole_ranges(&parts, workers)? } else { None };
        let mut runs = match sole {
            Some((column, ranges)) => self.output_sole(parts, column, ranges, workers, sink)?,
            None => parts.into_iter().flat_map(|part| part.runs(BLOCK_ROWS).collect::<Vec<_>>()).collect(),
        };
        runs.extend(outdated.into_iter().map(|block| Run {
            sequence: block.sequence,
            rows: 0..block.batch.rows,
            batch: block.batch,
        }));
        runs.sort_by_key(|run| run.sequence);
        let rows: usize = runs.iter().map(|run| run.rows.len()).sum();
        if rows == 0 && blocks.is_empty() && !self.epoch.keys.is_empty() {
            return Ok(());
        }
        if (rows <= 2 * PARTITION_ROWS && blocks.is_empty() && !is_heavy) || self.epoch.keys.is_empty() {
            let merged = self.merge_rows(&Run::concat(&runs)?)?;
            return workers.run_rows(merged.rows, |rows| Ok(merged.slice(rows)), sink);
        }
        // Small runs share a block, unless a block that was made earlier lies between them.
        blocks.sort_by_key(|block| block.sequence);
        let share_rows = if is_heavy { rows.div_ceil(4 * workers.threads()).min(BLOCK_ROWS) } else { BLOCK_ROWS };
        let (mut shares, mut filled, mut passed) = (Vec::<Vec<Run>>::new(), BLOCK_ROWS, 0);
        for run in runs {
            let before = replace(&mut passed, blocks.partition_point(|block| block.sequence < run.sequence));
            if filled + run.rows.len() > share_rows || passed > before || shares.is_empty() {
                filled = 0;
                shares.push(Vec::new());
            }
            filled += run.rows.len();
            shares.last_mut().into_iter().for_each(|share| share.push(run.clone()));
        }
        let mut all = workers.map(shares, if is_heavy { usize::MAX } else { rows }, |runs| {
            let mut batch = Run::concat(&runs)?;
            decode_keys(&self.epoch.keys, &mut batch.columns, |key| self.is_raw(key))?;
            Block::new(&batch, 0..self.epoch.keys.len(), runs[0].sequence)
        })?;
        all.extend(blocks);
        all.sort_by_key(|block| block.sequence);
        Block::run(&all, |rows| Ok(self.merge_partition(rows)?), workers, sink)
    }

    /// Gathers the strings of the keys side by side, before decoding would wait for them one by one.
    pub(super) fn take_strings(&self, groups: usize, workers: &Workers) -> Flow {
        let read = self.epoch.keys.iter().zip(self.is_read).filter_map(|(codec, &is_read)| is_read.then_some(codec));
        let interned = read.filter(|codec| codec.interner.strings() > 0);
        workers.map(interned, groups, |codec| Ok(codec.values())).map(drop)
    }

    fn is_raw(&self, key: usize) -> bool {
        self.epoch.raw_keys.get().is_some_and(|raw| raw[key])
    }

    fn merge_partition(&self, rows: Batch) -> Result<Batch> {
        let Some(raw) = (0..self.epoch.keys.len()).find(|&key| self.is_raw(key)) else { return self.merge_rows(&rows) };
        let mut firsts = first_equal_rows(&rows.columns[raw].flat())?;
        if self.epoch.keys.len() > 1 {
            self.split_by_other_keys(&rows, raw, &mut firsts)?;
        }
        let leaders = vectorized!(positions(firsts.iter().zip(0..rows.rows as u32).map(|(&first, row)| first == row)));
        let mut numbers = vec![0; rows.rows];
        leaders.iter().zip(0..).for_each(|(&row, number)| numbers[row as usize] = number);
        let (ids, groups) = (gather(&numbers, &firsts), rows.take(leaders));
        self.output(|key| self.is_raw(key), &groups.columns, groups.rows, [(&rows, Some(&ids[..]))])
    }

    /// Turns the first row with each row's value of the key `known` into the first with all its keys. A raw key hardly
    /// repeats, and only the rows in which it does are looked at.
    fn split_by_other_keys(&self, rows: &Batch, known: usize, firsts: &mut [u32]) -> Result<()> {
        let mut repeats = collect(firsts.iter().zip(0..rows.rows as u32).map(|(&first, row)| first != row));
        gather(firsts, &positions_of(&repeats)).into_iter().for_each(|first| repeats[first as usize] = true);
        let chosen: Codes = positions_of(&repeats).into();
        if chosen.is_empty() {
            return Ok(());
        }
        let numbers = |rows: Vec<u32>| Flat::from_ints(collect(rows.iter().map(|&row| row.into()))).into();
        let encode = |key: usize| match rows.columns[key].take(&chosen) {
            _ if key == known => Ok(numbers(gather(firsts, &chosen))),
            strings if self.is_raw(key) => first_equal_rows(&strings.flat()).map(numbers),
            encoded => Ok(encoded),
        };
        let keys: Vec<_> = (0..self.epoch.keys.len()).map(encode).try_collect()?;
        let ids = GroupTable::new(keys.len(), chosen.len(), usize::MAX).assign(&keys, chosen.len())?;
        let mut leaders = vec![0; chosen.len()];
        ids.iter().zip(chosen.iter()).rev().for_each(|(&id, &row)| leaders[id as usize] = row);
        ids.iter().zip(chosen.iter()).for_each(|(&id, &row)| firsts[row as usize] = leaders[id as usize]);
        Ok(())
    }

    /// A key column, and for each part the values of it that no other part has, if those cover most rows.
    fn sole_ranges(&self, parts: &[Part], workers: &Workers) -> Flow<Option<(usize, Vec<RangeInclusive<i64>>)>> {
        let rows: usize = parts.iter().map(|part| part.batch.rows).sum();
        if rows <= PARTITION_ROWS {
            return Ok(None);
        }
        for column in (0..self.epoch.keys.len()).filter(|&column| self.epoch.keys[column].layout == Layout::Int) {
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
        let read = |(index, (part, sole)): (usize, (Part, RangeInclusive<i64>)), emit: Emit| {
            for run in part.runs(BLOCK_ROWS) {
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
                        rest.lock().push((index, Run { sequence: run.sequence, rows: 0..shared.rows, batch: shared }));
                    }
                    if !own.is_empty() {
                        emit(self.finish_groups(batch.select(own), &[])?)?;
                    }
                }
            }
            Ok(())
        };
        workers.run(parts.into_iter().zip(sole).enumerate(), || Ok(&read), sink)?;
        Ok(rest.into_inner().into_iter().sorted_by_key(|(part, _)| *part).map(|(_, run)| run).collect())
    }

    fn merge_rows(&self, all: &Batch) -> Result<Batch> {
        let is_keyless = self.epoch.keys.is_empty();
        let mut table = GroupTable::new(self.epoch.keys.len(), all.rows, usize::MAX);
        let ids = (!is_keyless && all.rows > 0).then(|| table.assign(&all.columns, all.rows)).transpose()?;
        let total = if is_keyless { 1 } else { table.len() };
        self.output(|_| false, &table.take(), total, [(all, ids.as_deref())])
    }

    /// The result for rows that are each another group. `later` has further states, each with its group.
    pub(super) fn finish_groups(&self, batch: Batch, later: &[(Batch, Vec<u32>)]) -> Result<Batch> {
        let ids = collect(0..batch.rows as u32);
        let later = later.iter().map(|(states, ids)| (states, Some(&ids[..])));
        self.output(|_| false, &batch.columns, batch.rows, [(&batch, Some(&ids[..]))].into_iter().chain(later))
    }

    /// The first of the `states` have a row for every group.
    fn output<'s>(
        &self,
        is_raw: impl Fn(usize) -> bool,
        keys: &[Vector],
        total: usize,
        states: impl IntoIterator<Item = (&'s Batch, Option<&'s [u32]>)>,
    ) -> Result<Batch> {
        let decode = |(key, (codec, encoded)): (usize, (&KeyCodec, &Vector))| match self.is_read[key] {
            _ if is_raw(key) => Ok(encoded.clone()),
            true => codec.decode(encoded),
            false => codec.stand_ins(encoded),
        };
        let mut columns = self.epoch.keys.iter().zip(keys).enumerate().map(decode).collect::<Result<Vec<_>>>()?;
        let mut accumulators = self.grouping.accumulators()?;
        for (states, ids) in states {
            self.grouping.absorb(
                &mut accumulators,
                states,
                Groups { ids, rows: states.rows, total, covers_new: true },
            )?;
        }
        accumulators.iter_mut().try_for_each(|accumulator| accumulator.finish().map(|all| columns.push(all)))?;
        Ok(Batch::new(columns, total))
    }
}
