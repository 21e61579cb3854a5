//! Rows on disk by the hash of their keys, to be worked on a few partitions at a time.

use std::mem::take;
use std::ops::Range;

use fulmen_common::Result;
use parking_lot::Mutex;

use super::{Disk, Piece, read_all, stretches};
use crate::pipeline::{Flow, Footprint, Reservation, Workers};
use crate::radix::{BLOCK_ROWS, Block, LEVELS, PARTITION_ROWS, PARTITIONS};
use crate::vector::Batch;

/// Splitting fewer rows than this would not pay.
const FEW_ROWS: usize = 64;

pub struct Partitions<'a> {
    disk: Disk<'a>,
    keys: Range<usize>,
    /// Which bits of the hash choose the partition.
    level: u32,
    written: Mutex<Vec<(u64, usize, Piece)>>,
}

#[derive(Default)]
pub struct Partition {
    pub pieces: Vec<Piece>,
}

impl Partition {
    pub fn rows(&self) -> usize {
        self.pieces.iter().map(|piece| piece.rows).sum()
    }

    pub fn needs(&self, footprint: Footprint) -> usize {
        self.pieces.iter().map(|piece| piece.needs(footprint)).sum()
    }
}

/// The rows of `N` inputs in groups, such that equal keys are in one group.
pub struct Fitted<const N: usize> {
    pub groups: Vec<[Partition; N]>,
    /// What the first input's part of a group needs at most, unless a few keys have most of its rows.
    pub budget: usize,
}

impl<'a> Partitions<'a> {
    pub fn new(disk: Disk<'a>, keys: Range<usize>) -> Self {
        Self { disk, keys, level: 0, written: Mutex::default() }
    }

    /// A partition's pieces are ordered by `rank`, and then by when they were written.
    pub fn write(&self, rank: u64, batches: impl Iterator<Item = Result<Batch>>) -> Result<()> {
        let (mut blocks, mut pending, mut rows) = (Vec::new(), Vec::new(), 0);
        let mut batches = batches.peekable();
        while let Some(batch) = batches.next().transpose()? {
            rows += batch.rows;
            pending.push(batch);
            if rows >= BLOCK_ROWS || batches.peek().is_none() {
                blocks.push(Block::at_level(&Batch::concat(&take(&mut pending))?, self.keys.clone(), 0, self.level)?);
                rows = 0;
            }
        }
        let mut written = Vec::new();
        for partition in (0..PARTITIONS).filter(|&partition| blocks.iter().any(|block| block.has(partition))) {
            written.push((rank, partition, self.disk.write(&Block::gather(&blocks, partition..partition + 1)?)?));
        }
        self.written.lock().extend(written);
        Ok(())
    }

    fn take(&self) -> Vec<Partition> {
        let mut written = take(&mut *self.written.lock());
        written.sort_by_key(|(rank, ..)| *rank);
        let mut partitions: Vec<Partition> = (0..PARTITIONS).map(|_| Partition::default()).collect();
        written.into_iter().for_each(|(_, partition, piece)| partitions[partition].pieces.push(piece));
        partitions
    }

    fn split(&self, partition: &Partition, budget: usize) -> Result<Self> {
        let parts = Self { level: self.level + 1, ..Self::new(self.disk.sibling(), self.keys.clone()) };
        for pieces in stretches(&partition.pieces, budget / 2, |piece| piece.bytes) {
            parts.write(0, read_all(pieces)?.into_iter().map(Ok))?;
        }
        Ok(parts)
    }

    /// Takes all that was written to `inputs`, and sizes `memory` for each thread to work on one group.
    pub fn fit<const N: usize>(
        inputs: [&Self; N],
        footprint: Footprint,
        memory: &Reservation,
        workers: &Workers,
    ) -> Flow<Fitted<N>> {
        // The rest of the allowance is for whatever consumes the output.
        let budget = memory.allowance() / 2 / workers.threads();
        memory.resize(budget * workers.threads());
        let mut groups: Vec<[Partition; N]> = Vec::new();
        for next in Self::leaves(inputs, footprint, budget, workers)? {
            match groups.last_mut() {
                Some(last)
                    if last.iter().chain(&next).map(Partition::rows).sum::<usize>() <= PARTITION_ROWS
                        && last[0].needs(footprint) + next[0].needs(footprint) <= budget =>
                {
                    last.iter_mut().zip(next).for_each(|(last, next)| last.pieces.extend(next.pieces));
                }
                _ => groups.push(next),
            }
        }
        let largest = groups.iter().map(|group| group[0].needs(footprint)).max().unwrap_or(0);
        memory.resize(largest.min(budget) * workers.threads());
        Ok(Fitted { groups, budget })
    }

    fn leaves<const N: usize>(
        inputs: [&Self; N],
        footprint: Footprint,
        budget: usize,
        workers: &Workers,
    ) -> Flow<Vec<[Partition; N]>> {
        let mut taken = inputs.map(Self::take);
        let all: usize = taken[0].iter().map(|partition| partition.needs(footprint)).sum();
        let groups = (0..PARTITIONS).map(|index| taken.each_mut().map(|input| take(&mut input[index])));
        let groups = groups.filter(|group| group.iter().any(|partition| !partition.pieces.is_empty()));
        let leaves = workers.map(groups, usize::MAX, |group| {
            let needs = group[0].needs(footprint);
            // A partition that kept nearly all of its parent's rows is mostly one key.
            let can_split = inputs[0].level + 1 < LEVELS && group[0].rows() > FEW_ROWS && needs < all / 10 * 9;
            if needs <= budget || !can_split {
                return Ok(vec![group]);
            }
            let parts = inputs.iter().zip(group).map(|(input, partition)| input.split(&partition, budget));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            Self::leaves(std::array::from_fn(|input| &parts[input]), footprint, budget, &workers.alone())
                .map_err(crate::pipeline::Halt::into_error)
        })?;
        Ok(leaves.into_iter().flatten().collect())
    }
}
