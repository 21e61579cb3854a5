//! Radix partitioning, which cuts large aggregates and windows into pieces that fit the processor's cache.

use std::cmp::Reverse;
use std::ops::Range;

use fulmen_common::Result;

use crate::pipeline::{Emit, Flow, Sink, Workers};
use crate::simd::collect;
use crate::vector::{Batch, Flat, Values, Vector, hash_rows, ranges};

pub const PARTITIONS: usize = 256;
/// How many times rows can be partitioned, each time by other bits of their hash.
pub const LEVELS: u32 = 3;
/// The rows that are worked on at a time, so that their tables stay in cache.
pub const PARTITION_ROWS: usize = 1 << 14;
/// The rows that are partitioned at a time, so that their columns stay in cache meanwhile.
pub const BLOCK_ROWS: usize = 1 << 15;

pub struct Block {
    /// Of the morsel that its first row came from.
    pub sequence: u64,
    pub batch: Batch,
    starts: Vec<usize>,
}

impl Block {
    /// `keys` are columns of the batch. Rows of one partition keep their order.
    pub fn new(batch: &Batch, keys: Range<usize>, sequence: u64) -> Result<Self> {
        Self::at_level(batch, keys, sequence, 0)
    }

    pub fn at_level(batch: &Batch, keys: Range<usize>, sequence: u64, level: u32) -> Result<Self> {
        // Hash tables use a hash's top bits.
        let hashes = hash_rows(&batch.columns[keys], batch.rows)?;
        Self::of_partitions(batch, &collect(hashes.iter().map(|hash| (hash >> (16 + 8 * level)) as u8)), sequence)
    }

    /// `partitions` has one for each row.
    pub fn of_partitions(batch: &Batch, partitions: &[u8], sequence: u64) -> Result<Self> {
        let mut next = [0u32; PARTITIONS];
        partitions.iter().for_each(|&partition| next[usize::from(partition)] += 1);
        let mut starts = vec![0];
        for (partition, count) in next.iter_mut().enumerate() {
            starts.push(starts[partition] + *count as usize);
            *count = starts[partition] as u32;
        }
        let mut order = vec![0; batch.rows];
        for (row, &partition) in partitions.iter().enumerate() {
            let place = &mut next[usize::from(partition)];
            order[*place as usize] = row as u32;
            *place += 1;
        }
        let ordered = batch.take(order);
        let column = |column: usize| Ok(ordered.columns[column].in_order());
        Ok(Self { sequence, batch: Batch::of_originals(&Batch::originals([batch]), batch.rows, column)?, starts })
    }

    /// Runs a pipeline whose source gives `process` the rows of a few partitions at a time.
    pub fn run(
        blocks: &[Self],
        process: impl Fn(Batch) -> Flow<Batch> + Sync,
        workers: &Workers,
        sink: &dyn Sink,
    ) -> Flow {
        let rows_in = |of: &Range<usize>| blocks.iter().map(|block| block.rows(of).len()).sum::<usize>();
        let rows = rows_in(&(0..PARTITIONS));
        let step = Self::partitions_per_morsel(rows, workers);
        // Partitions that a common key has swollen come first, so that other threads have work meanwhile.
        let mut morsels: Vec<_> = ranges(PARTITIONS, step).collect();
        morsels.sort_by_cached_key(|morsel| Reverse(rows_in(morsel) / (2 * rows * step / PARTITIONS).max(1)));
        let read = |partitions: Range<usize>, emit: Emit| match Self::gather(blocks, partitions)? {
            Batch { rows: 0, .. } => Ok(()),
            rows => process(rows)?.pieces().try_for_each(emit),
        };
        workers.run(morsels.into_iter(), || Ok(&read), sink)
    }

    pub fn partitions_per_morsel(rows: usize, workers: &Workers) -> usize {
        PARTITIONS.div_ceil((rows / PARTITION_ROWS).max(4 * workers.threads()))
    }

    fn rows(&self, partitions: &Range<usize>) -> Range<usize> {
        self.starts[partitions.start]..self.starts[partitions.end]
    }

    pub fn has(&self, partition: usize) -> bool {
        self.starts[partition] < self.starts[partition + 1]
    }

    /// The rows of some partitions, block after block.
    pub fn gather(blocks: &[Self], partitions: Range<usize>) -> Result<Batch> {
        let rows = blocks.iter().map(|block| block.rows(&partitions).len()).sum();
        let column = |column: usize| {
            let pieces = || blocks.iter().map(|block| (&block.batch.columns[column], block.rows(&partitions)));
            if pieces().any(|(all, _)| all.codes.is_some() || !matches!(all.base.values, Values::Int(_))) {
                let slices: Vec<_> = pieces().map(|(all, rows)| all.slice(rows)).collect();
                return Vector::concat(&slices.iter().collect::<Vec<_>>());
            }
            let (mut values, mut valid) = (Vec::with_capacity(rows), None);
            for (all, range) in pieces() {
                if let Some(own) = &all.base.valid {
                    valid.get_or_insert_with(|| vec![true; rows])[values.len()..][..range.len()]
                        .copy_from_slice(&own[range.clone()]);
                }
                values.extend_from_slice(&all.base.ints()?[range]);
            }
            Ok(Flat::new(Values::Int(values), valid).into())
        };
        Batch::of_originals(&Batch::originals(blocks.iter().map(|block| &block.batch)), rows, column)
    }
}
