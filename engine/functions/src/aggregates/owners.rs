//! The group of each row that an aggregate keeps, and the order that brings each group's rows together.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, MutableArrayData, make_array};
use arrow::buffer::OffsetBuffer;
use fulmen_common::Result;
use fulmen_plan::OrFulmen;

use crate::scalars::collections::lists::{chain, gather};

/// Runs that are this long on average are copied whole.
const LONG_RUN: usize = 32;

/// Runs of rows, none of which spans two chunks.
#[derive(Default)]
pub struct Owners {
    groups: Vec<u32>,
    /// Of the first runs. The others have one row each.
    lengths: Vec<u32>,
    rows: usize,
}

pub enum Order {
    Kept,
    Rows(Vec<u32>),
    Runs(Vec<Range<usize>>),
}

impl Owners {
    pub fn rows(&self) -> usize {
        self.rows
    }

    pub fn size(&self) -> usize {
        (self.groups.capacity() + self.lengths.capacity()) * size_of::<u32>()
    }

    pub fn push_each(&mut self, groups: &[u32]) {
        self.groups.extend_from_slice(groups);
        self.rows += groups.len();
    }

    pub fn push_run(&mut self, group: usize, rows: usize) {
        if rows > 1 {
            self.lengths.resize(self.groups.len(), 1);
            self.lengths.push(rows as u32);
        }
        self.groups.extend((rows > 0).then_some(group as u32));
        self.rows += rows;
    }

    #[inline(always)]
    fn for_each_run(&self, mut visit: impl FnMut(usize, Range<usize>)) {
        let ((long, single), mut end) = (self.groups.split_at(self.lengths.len()), 0);
        for (&group, &length) in long.iter().zip(&self.lengths) {
            end += length as usize;
            visit(group as usize, end - length as usize..end);
        }
        single.iter().zip(end..).for_each(|(&group, row)| visit(group as usize, row..row + 1));
    }

    /// Where the rows of each of `total` groups lie in the order, which keeps that of the input within a group.
    pub fn sort(&self, total: usize) -> (OffsetBuffer<i32>, Order) {
        let mut counts = vec![0; total];
        match total {
            1 => counts[0] = self.rows,
            _ => self.for_each_run(|group, rows| counts[group] += rows.len()),
        }
        let offsets = OffsetBuffer::<i32>::from_lengths(counts);
        if self.groups.is_sorted() {
            return (offsets, Order::Kept);
        }
        if self.rows >= self.groups.len() * LONG_RUN {
            let mut runs = Vec::with_capacity(self.groups.len());
            self.for_each_run(|group, rows| runs.push((group, rows)));
            runs.sort_by_key(|(group, _)| *group);
            return (offsets, Order::Runs(runs.into_iter().map(|(_, rows)| rows).collect()));
        }
        let (mut next, mut positions) = (offsets.to_vec(), vec![0; self.rows]);
        self.for_each_run(|group, rows| {
            for row in rows {
                positions[next[group] as usize] = row as u32;
                next[group] += 1;
            }
        });
        (offsets, Order::Rows(positions))
    }
}

impl Order {
    /// One array of a column's chunks.
    pub fn apply(&self, chunks: &[&ArrayRef]) -> Result<ArrayRef> {
        let filled: Vec<_> = chunks.iter().copied().filter(|chunk| !chunk.is_empty()).collect();
        let whole = || chain(if filled.is_empty() { chunks } else { &filled }.iter().copied()).map(|(all, _)| all);
        let runs = match self {
            Self::Kept => return whole(),
            Self::Rows(positions) => return gather(&whole()?, positions),
            Self::Runs(runs) => runs,
        };
        let data: Vec<_> = filled.iter().map(|chunk| chunk.to_data()).collect();
        let starts = OffsetBuffer::<i64>::from_lengths(filled.iter().map(|chunk| chunk.len()));
        let mut ordered = MutableArrayData::new(data.iter().collect(), false, starts[filled.len()] as usize);
        for run in runs {
            let chunk = starts.partition_point(|&start| start as usize <= run.start) - 1;
            let start = starts[chunk] as usize;
            ordered.try_extend(chunk, run.start - start, run.end - start).or_fulmen()?;
        }
        Ok(make_array(ordered.freeze()))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use arrow::array::{AsArray, Int64Array};
    use arrow::datatypes::Int64Type;
    use rand::prelude::*;

    use super::*;

    #[test]
    fn rows_and_runs_of_any_length_sort_stably_by_group() {
        let mut random = StdRng::seed_from_u64(4);
        for longest in [1, 3, 500] {
            let (mut owners, mut groups, mut chunks) = (Owners::default(), Vec::new(), Vec::<ArrayRef>::new());
            for _ in 0..20 {
                let start = groups.len() as i64;
                for _ in 0..random.random_range(0..9) {
                    let (group, rows) = (random.random_range(0..7), random.random_range(0..=longest));
                    if rows == 1 {
                        owners.push_each(&[group as u32])
                    } else {
                        owners.push_run(group, rows)
                    }
                    groups.extend(vec![group; rows]);
                }
                chunks.push(Arc::new(Int64Array::from_iter_values(start..groups.len() as i64)));
            }
            let (offsets, order) = owners.sort(7);
            let sorted = order.apply(&chunks.iter().collect::<Vec<_>>()).unwrap();
            for group in 0..7 {
                let expected: Vec<_> = (0..groups.len() as i64).filter(|&row| groups[row as usize] == group).collect();
                let range = offsets[group] as usize..offsets[group + 1] as usize;
                assert_eq!(sorted.as_primitive::<Int64Type>().values()[range], expected);
            }
        }
    }
}
