//! Groups whose keys are encoded alike, and their spilling.
//!
//! All threads start in one epoch. When memory runs short it is closed: each thread hands over its groups and goes on
//! in an epoch of its own, and the last to leave decodes the keys and writes the groups to disk. An aggregate that
//! has spilled merges its result from there, a partition at a time.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use fulmen_common::Result;
use itertools::Itertools;
use parking_lot::Mutex;

use super::Grouping;
use super::accumulator::Groups;
use super::groups::GroupTable;
use super::key_codec::KeyCodec;
use super::partial::Part;
use crate::interner::Translations;
use crate::pipeline::{Emit, Flow, Footprint, Sink, Workers};
use crate::radix::{BLOCK_ROWS, Block};
use crate::spill::{Fitted, Partition, Partitions, read_all, read_joined};
use crate::vector::{Batch, Flat, Layout, Vector};

/// A hash table's slot at its emptiest, and the group's number.
const FOOTPRINT: Footprint = Footprint { per_row: 48 };

/// More than this do not stay in the processor's caches.
const MANY_STRINGS: usize = 1 << 17;

pub struct Epoch {
    /// Of two epochs with groups from one morsel, the one with the lower number has the earlier rows.
    pub number: u64,
    pub keys: Vec<KeyCodec>,
    /// Counted only if a key is a string.
    pub encoded_rows: AtomicUsize,
    pub parts: Mutex<Vec<Part>>,
    pub blocks: Mutex<Vec<Block>>,
    /// The keys with too many strings to number them all at once, and the blocks that hold those keys as they came.
    pub raw_keys: OnceLock<Vec<bool>>,
    pub raw_blocks: Mutex<Vec<Block>>,
    pub is_closed: AtomicBool,
    pub reserved_for_groups: AtomicUsize,
    pub reserved_for_strings: AtomicUsize,
}

impl Epoch {
    pub fn new(number: u64, keys: Vec<KeyCodec>) -> Self {
        let (parts, blocks, is_closed, reserved_for_groups, reserved_for_strings) = Default::default();
        let (encoded_rows, raw_keys, raw_blocks) = Default::default();
        Self {
            number,
            keys,
            encoded_rows,
            parts,
            blocks,
            raw_keys,
            raw_blocks,
            is_closed,
            reserved_for_groups,
            reserved_for_strings,
        }
    }

    /// Whether no thread has handed over any groups.
    pub fn is_empty(&self) -> bool {
        self.parts.lock().is_empty() && self.blocks.lock().is_empty() && self.raw_blocks.lock().is_empty()
    }

    /// Whether a key has `many` strings, or repeats them so seldom that it will.
    fn expects(&self, codec: &KeyCodec, many: usize) -> bool {
        let (strings, rows) = (codec.interner.strings(), self.encoded_rows.load(Ordering::Relaxed));
        let will_have = || strings > MANY_STRINGS / 32 && all_values(strings, rows) > (2 * MANY_STRINGS) as f64;
        codec.layout == Layout::Text && (strings > many || will_have())
    }

    pub fn has_many_strings(&self) -> bool {
        self.raw_keys.get().is_some() || self.keys.iter().any(|codec| self.expects(codec, MANY_STRINGS))
    }

    pub fn choose_raw_keys(&self) {
        self.raw_keys.get_or_init(|| self.keys.iter().map(|codec| self.expects(codec, MANY_STRINGS / 4)).collect());
    }

    pub fn reserved(&self) -> usize {
        self.reserved_for_groups.load(Ordering::Relaxed) + self.reserved_for_strings.load(Ordering::Relaxed)
    }
}

/// How many values there are in all, if `rows` had `distinct` ones: the birthday problem, backwards.
pub fn all_values(distinct: usize, rows: usize) -> f64 {
    let (distinct, rows) = (distinct as f64, rows as f64);
    if rows > 2.0 * distinct { distinct } else { rows * rows / (2.0 * (rows - distinct).max(1.0)) }
}

/// Decodes the keys at the places that are `chosen`.
pub fn decode_keys(codecs: &[KeyCodec], columns: &mut [Vector], chosen: impl Fn(usize) -> bool) -> Result<()> {
    let mut keys = columns.iter_mut().zip(codecs).enumerate().filter(|(key, _)| chosen(*key));
    keys.try_for_each(|(_, (column, codec))| codec.decode(column).map(|keys| *column = keys))
}

impl Grouping<'_> {
    /// Groups must then be merged in the order of their morsels, which a last column holds on disk.
    fn is_ordered(&self) -> bool {
        self.is_order_sensitive || self.has_first
    }

    pub(super) fn spill(&self, epoch: Epoch) -> Result<()> {
        let reserved = epoch.reserved();
        let runs = epoch.parts.into_inner().into_iter().flat_map(|part| part.runs(BLOCK_ROWS).collect_vec());
        let grouped = runs.map(|run| (run.sequence, run.batch.slice(run.rows), None));
        let blocks = [(epoch.blocks, None), (epoch.raw_blocks, epoch.raw_keys.get())];
        let ungrouped = blocks.into_iter().flat_map(|(blocks, raw)| {
            blocks.into_inner().into_iter().map(move |block| (block.sequence, block.batch, raw))
        });
        let batches = grouped.chain(ungrouped).map(|(sequence, mut batch, raw)| {
            decode_keys(&epoch.keys, &mut batch.columns, |key| raw.is_none_or(|raw| !raw[key]))?;
            batch.columns.extend(self.is_ordered().then(|| Flat::from_ints(vec![sequence as i64; batch.rows]).into()));
            Ok(batch)
        });
        self.spilled.write(epoch.number, batches)?;
        self.memory.shrink(reserved);
        Ok(())
    }

    pub(super) fn merge_spilled(&self, workers: &Workers, sink: &dyn Sink) -> Flow {
        let Fitted { groups, budget } = Partitions::fit([&self.spilled], FOOTPRINT, &self.memory, workers)?;
        let read = |[partition]: [Partition; 1], emit: Emit| {
            let excess = workers.reserve("aggregate");
            let merged = if self.is_ordered() {
                // Only a group that collects its values can be too large, and it must be whole in the end.
                excess.require(partition.needs(FOOTPRINT).saturating_sub(budget))?;
                self.merge_states(in_input_order(&partition)?.pieces().map(Ok), partition.rows(), budget)
            } else {
                self.merge_states(read_joined(&partition.pieces), partition.rows(), budget)
            };
            merged?.pieces().try_for_each(emit)
        };
        workers.run(groups.into_iter(), || Ok(&read), sink)
    }

    fn merge_states(&self, batches: impl Iterator<Item = Result<Batch>>, rows: usize, budget: usize) -> Result<Batch> {
        let (codecs, mut accumulators) = (self.codecs(1), self.accumulators()?);
        let mut translations: Vec<_> = codecs.iter().map(|_| Translations::default()).collect();
        let mut table = GroupTable::new(codecs.len(), rows.min(budget / FOOTPRINT.per_row).min(8 * BLOCK_ROWS), budget);
        for batch in batches {
            let batch = batch?;
            let keys = codecs.iter().zip(&batch.columns).zip(&mut translations);
            let keys: Vec<_> = keys.map(|((codec, keys), known)| codec.encode(keys, known)).try_collect()?;
            let ids = table.assign(&keys, batch.rows)?;
            let groups = Groups { ids: Some(&ids), rows: batch.rows, total: table.len(), covers_new: true };
            self.absorb(&mut accumulators, &batch, groups)?;
        }
        let (groups, mut columns) = (table.len(), table.take());
        decode_keys(&codecs, &mut columns, |_| true)?;
        accumulators.iter_mut().try_for_each(|accumulator| accumulator.finish().map(|all| columns.push(all)))?;
        Ok(Batch::new(columns, groups))
    }
}

fn in_input_order(partition: &Partition) -> Result<Batch> {
    let mut all = Batch::concat(&read_all(&partition.pieces)?)?;
    let Some(sequences) = all.columns.pop().map(|column| column.flat()) else { return Ok(all) };
    let sequences = sequences.ints()?;
    Ok(all.take((0..all.rows as u32).sorted_by_key(|&row| sequences[row as usize]).collect_vec()))
}
