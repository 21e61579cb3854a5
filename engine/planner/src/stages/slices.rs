//! Shares a shuffle's partitions out among the tasks that read it: small ones together, skewed ones in pieces.

use std::ops::Range;
use std::sync::Arc;

use fulmen_shuffle::Partitioning;
use itertools::Itertools;

use super::Read;
use super::cut::Cutter;
use super::fragment::{Fragment, Placement};
use super::sizes::Sizes;

/// The most tasks that share one skewed partition.
const MAX_PIECES: usize = 1024;

/// What one task reads of a shuffle.
#[derive(Clone, Debug, PartialEq)]
pub struct Slice {
    pub partitions: Range<u32>,
    /// The tasks whose outputs it reads.
    pub maps: Range<usize>,
    /// An estimate.
    pub rows: f64,
}

/// A side of a join that only reads a shuffle.
pub(super) struct Shuffled<'a> {
    pub fragment: &'a mut Fragment,
    pub input: usize,
    pub sizes: Arc<Sizes>,
    /// Whether each of its rows may meet all of the other side's in a task of its own.
    pub may_split: bool,
}

impl Cutter {
    /// If the fragment only reads a shuffle by hash, its tasks can still be chosen.
    pub(super) fn hashed_input(&self, fragment: &Fragment) -> Option<(usize, Arc<Sizes>)> {
        self.stored(fragment).filter(|(index, _)| {
            matches!(self.partitioning_of(*index), Partitioning::Hash { .. }) && fragment.placement.partitions() > 0
        })
    }

    pub(super) fn coalesce(&mut self, fragment: &mut Fragment, input: usize, sizes: &Sizes) {
        let groups = self.groups(&sizes.buckets, &vec![false; sizes.buckets.len()]);
        self.read_ranges(fragment, input, sizes, self.partition_ranges(sizes, &groups));
    }

    /// Has each task read one of the `ranges` of partitions.
    pub(super) fn read_ranges(
        &mut self,
        fragment: &mut Fragment,
        input: usize,
        sizes: &Sizes,
        ranges: Arc<[Range<u32>]>,
    ) {
        let slice = |partitions: &Range<u32>| {
            let rows = sizes.rows * partitions.len() as f64 / f64::from(sizes.partitions);
            Slice { partitions: partitions.clone(), maps: 0..sizes.maps, rows }
        };
        self.inputs[input].read = Read::Slices(ranges.iter().map(slice).collect());
        (fragment.tasks, fragment.placement.ranges) = (ranges.len(), ranges);
    }

    /// Gives both sides of a join the same tasks. Where one side of a partition is split, each piece meets all of the
    /// other side, or each of its pieces.
    pub(super) fn slice_alike(&mut self, sides: [Shuffled; 2]) {
        let [first, second] = &sides;
        let skewed = [first, second].map(|side| self.skewed(&side.sizes, side.may_split));
        let alone: Vec<_> = skewed[0].iter().zip(&skewed[1]).map(|(first, second)| *first || *second).collect();
        let bytes: Vec<_> = first.sizes.buckets.iter().zip(&second.sizes.buckets).map(|(a, b)| a + b).collect();
        let groups = self.groups(&bytes, &alone);
        if !alone.contains(&true) {
            let ranges = self.partition_ranges(&first.sizes, &groups);
            return sides
                .into_iter()
                .for_each(|side| self.read_ranges(side.fragment, side.input, &side.sizes, ranges.clone()));
        }
        let mut slices = [Vec::new(), Vec::new()];
        for group in groups {
            let splits = [0, 1].map(|side| skewed[side][group.start]);
            let most = if splits == [true, true] { MAX_PIECES.isqrt() } else { MAX_PIECES };
            let [first, second] =
                [0, 1].map(|side| self.pieces(&sides[side].sizes, &group, if splits[side] { most } else { 1 }));
            for (first, second) in first.into_iter().cartesian_product(second) {
                slices[0].push(first);
                slices[1].push(second);
            }
        }
        for (side, slices) in sides.into_iter().zip(slices) {
            (side.fragment.tasks, side.fragment.placement) = (slices.len(), Placement::default());
            self.inputs[side.input].read = Read::Slices(slices.into());
        }
    }

    /// For each bucket, whether it is to be split.
    pub(super) fn skewed(&self, sizes: &Sizes, may_split: bool) -> Vec<bool> {
        let median = sizes.buckets.iter().copied().sorted_by(f64::total_cmp).nth((sizes.buckets.len() - 1) / 2);
        let limit = self.sizing.skew_limit(median.unwrap_or(0.0));
        let has_pieces = |bucket: usize| sizes.tasks.iter().filter(|task| task.bucket(bucket) > 0.0).nth(1).is_some();
        let is_skewed =
            |(bucket, bytes): (usize, &f64)| may_split && sizes.is_real && *bytes > limit && has_pieces(bucket);
        sizes.buckets.iter().enumerate().map(is_skewed).collect()
    }

    /// A group of buckets, cut between the tasks that wrote it into at `most` pieces.
    fn pieces(&self, sizes: &Sizes, group: &Range<usize>, most: usize) -> Vec<Slice> {
        let partitions = sizes.start_of(group.start)..sizes.start_of(group.end);
        let bytes: f64 = sizes.buckets[group.clone()].iter().sum();
        let maps = if most > 1 {
            let written: Vec<_> = sizes.tasks.iter().map(|task| task.bucket(group.start)).collect();
            even_runs(&written, &vec![false; written.len()], self.sizing.readers(bytes).clamp(2, most))
        } else {
            std::iter::once(0..sizes.maps).collect()
        };
        let rows = sizes.rows * bytes / sizes.buckets.iter().sum::<f64>().max(1.0) / maps.len() as f64;
        maps.into_iter().map(|maps| Slice { partitions: partitions.clone(), maps, rows }).collect()
    }

    /// The runs of buckets that share a task.
    fn groups(&self, bytes: &[f64], alone: &[bool]) -> Vec<Range<usize>> {
        if !self.sizing.coalesces {
            return (0..bytes.len()).map(|bucket| bucket..bucket + 1).collect();
        }
        let shared = bytes.iter().zip(alone).filter(|(_, alone)| !**alone).map(|(bytes, _)| bytes).sum();
        even_runs(bytes, alone, self.sizing.readers(shared))
    }

    fn partition_ranges(&self, sizes: &Sizes, groups: &[Range<usize>]) -> Arc<[Range<u32>]> {
        match self.sizing.coalesces {
            true => groups.iter().map(|group| sizes.start_of(group.start)..sizes.start_of(group.end)).collect(),
            false => (0..sizes.partitions).map(|partition| partition..partition + 1).collect(),
        }
    }
}

/// Cuts `weights` into about `count` runs of equal weight, besides a run for each that stands `alone`.
fn even_runs(weights: &[f64], alone: &[bool], count: usize) -> Vec<Range<usize>> {
    let total: f64 = weights.iter().zip(alone).filter(|(_, alone)| !**alone).map(|(weight, _)| weight).sum();
    let (mut runs, mut before, mut current) = (Vec::<Range<usize>>::new(), 0.0, None);
    for (index, weight) in weights.iter().enumerate() {
        let mut is_first = alone[index] || (index > 0 && alone[index - 1]);
        if is_first {
            current = None;
        }
        if !alone[index] && *weight > 0.0 {
            let share = (((before + weight / 2.0) / total * count as f64) as usize).min(count - 1);
            is_first |= current.replace(share).is_some_and(|current| current != share);
            before += weight;
        }
        match runs.last_mut() {
            Some(run) if !is_first => run.end += 1,
            _ => runs.push(index..index + 1),
        }
    }
    runs
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn runs_are_even_and_cover_everything() {
        assert_eq!(even_runs(&[1.0; 8], &[false; 8], 2), [0..4, 4..8]);
        assert_eq!(even_runs(&[0.0, 9.0, 0.0, 1.0, 1.0, 0.0], &[false; 6], 2), [0..3, 3..6]);
        assert_eq!(even_runs(&[1.0, 1.0, 50.0, 1.0], &[false, false, true, false], 1), [0..2, 2..3, 3..4]);
        assert_eq!(even_runs(&[0.0; 3], &[false; 3], 4).len(), 1);
    }
}
