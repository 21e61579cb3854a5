//! One thread's groups, which it hands over as parts to be merged.

use std::mem::{replace, take};
use std::sync::Arc;
use std::sync::atomic::Ordering;

use fulmen_common::Result;

use super::Grouping;
use super::accumulator::{Accumulator, Groups};
use super::epoch::{Epoch, all_values};
use super::groups::GroupTable;
use super::lookup::IndexedPart;
use crate::interner::Translations;
use crate::radix::{BLOCK_ROWS, Block};
use crate::simd::{collect, gather};
use crate::vector::{Batch, Codes, Layout, Vector};

/// A hash table is not grown beyond this many groups, since it would be far beyond the processor's caches.
const MOST_HASHED_GROUPS: f64 = 3e6;
/// At this many groups, and each time they double, a hash table must show that it is worth keeping.
const TRIAL_GROUPS: usize = 1 << 15;
/// Keys may come round again after this many, so it takes an estimate to give up so soon.
const EARLY_TRIAL_GROUPS: usize = 7 << 10;
/// If it hardly reduced its rows, this many are passed on ungrouped before the next try.
const UNGROUPED_ROWS: usize = 64 * TRIAL_GROUPS;
/// Fewer groups than this are not worth handing over early.
const FEW_GROUPS: usize = 1 << 10;

/// Distinct encoded keys, then each call's state.
pub struct Part {
    pub batch: Batch,
    /// Which morsel first saw the groups from each row on.
    pub morsels: Vec<(u64, usize)>,
}

/// What one call takes from a batch.
pub enum CallInput {
    Nothing,
    All(Vec<Vector>),
    /// The arguments for these rows only.
    Rows(Codes, Vec<Vector>),
}

pub struct Partial {
    epoch: Arc<Epoch>,
    translations: Vec<Translations>,
    table: GroupTable,
    accumulators: Vec<Box<dyn Accumulator>>,
    morsels: Vec<(u64, usize)>,
    /// The rows since the last hand-over.
    rows: usize,
    next_trial: usize,
    /// The keys of rows that are each a group of their own.
    ungrouped: Vec<Batch>,
    ungrouped_rows_left: usize,
    /// Whether those have the epoch's raw keys.
    is_raw: bool,
    /// For the table and the accumulators.
    reserved: usize,
    /// Since it last asked whether to spill.
    has_grown: bool,
}

impl Partial {
    pub fn new(grouping: &Grouping) -> Result<Self> {
        let shared = grouping.shared.lock().clone();
        Ok(Self {
            epoch: shared.unwrap_or_else(|| grouping.new_epoch(1)),
            translations: grouping.keys.iter().map(|_| Translations::default()).collect(),
            table: GroupTable::new(grouping.keys.len(), 0, grouping.memory.allowance() / grouping.threads),
            accumulators: grouping.accumulators()?,
            morsels: Vec::new(),
            rows: 0,
            next_trial: if grouping.seems_futile && !grouping.is_order_sensitive {
                EARLY_TRIAL_GROUPS
            } else {
                TRIAL_GROUPS
            },
            ungrouped: Vec::new(),
            ungrouped_rows_left: 0,
            is_raw: false,
            reserved: 0,
            has_grown: false,
        })
    }

    pub fn groups(&self) -> usize {
        match self.ungrouped_rows_left {
            0 if self.table.columns.is_empty() => usize::from(self.rows > 0),
            0 => self.table.len(),
            _ => self.rows,
        }
    }

    pub fn update(&mut self, grouping: &Grouping, mut keys: Batch, inputs: &[CallInput], sequence: u64) -> Result<()> {
        if self.epoch.is_closed.load(Ordering::Relaxed) || (take(&mut self.has_grown) && self.must_spill(grouping)) {
            self.close_epoch(grouping)?;
        }
        if self.ungrouped_rows_left > 0 && self.rows == 0 && self.epoch.has_many_strings() {
            self.epoch.choose_raw_keys();
            self.is_raw = true;
        }
        if !self.is_raw && grouping.keys.contains(&Layout::Text) {
            self.epoch.encoded_rows.fetch_add(keys.rows, Ordering::Relaxed);
        }
        let raw = self.epoch.raw_keys.get().filter(|_| self.is_raw);
        for (key, (column, translations)) in keys.columns.iter_mut().zip(&mut self.translations).enumerate() {
            let is_raw = raw.is_some_and(|raw| raw[key]);
            *column = if is_raw { column.flat().into() } else { self.epoch.keys[key].encode(column, translations)? };
        }
        if self.morsels.last().is_none_or(|&(last, _)| last != sequence) {
            self.morsels.push((sequence, self.groups()));
            let columns = self.table.columns.iter_mut().zip(&grouping.keys);
            columns.for_each(|(column, &layout)| column.start_run(layout == Layout::Int));
        }
        let ids = match self.ungrouped_rows_left {
            0 if keys.columns.is_empty() => None,
            0 => Some(self.table.assign(&keys.columns, keys.rows)?),
            _ => Some(collect(self.rows as u32..(self.rows + keys.rows) as u32)),
        };
        self.rows += keys.rows;
        self.accumulate(ids.as_deref(), keys.rows, inputs)?;
        self.reserve(grouping)?;
        if self.ungrouped_rows_left > 0 {
            self.ungrouped.push(keys);
            return if self.rows >= BLOCK_ROWS { self.flush(grouping) } else { Ok(()) };
        }
        match self.groups() >= self.next_trial {
            true if grouping.is_order_sensitive => self.judge_morsel(grouping),
            true if self.table.is_hashed() || self.epoch.has_many_strings() => self.judge(grouping),
            _ => Ok(()),
        }
    }

    fn accumulate(&mut self, ids: Option<&[u32]>, rows: usize, inputs: &[CallInput]) -> Result<()> {
        let total = self.groups();
        self.accumulators.iter_mut().zip(inputs).try_for_each(|(accumulator, input)| match input {
            CallInput::Nothing => accumulator.grow(total),
            CallInput::All(args) => accumulator.update(Groups { ids, rows, total, covers_new: true }, args),
            CallInput::Rows(chosen, args) => {
                let ids = ids.map(|ids| gather(ids, chosen));
                accumulator.update(Groups { ids: ids.as_deref(), rows: chosen.len(), total, covers_new: false }, args)
            }
        })
    }

    fn reserve(&mut self, grouping: &Grouping) -> Result<()> {
        let states = self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>();
        let size = self.table.size() + states;
        // Both double as they grow, and decoding copies the strings.
        let own = if size * 3 / 2 > self.reserved { 2 * size - replace(&mut self.reserved, 2 * size) } else { 0 };
        let strings = 2 * self.epoch.keys.iter().map(|codec| codec.interner.size()).sum::<usize>();
        let is_counted = strings <= self.epoch.reserved_for_strings.load(Ordering::Relaxed);
        let counted =
            if is_counted { strings } else { self.epoch.reserved_for_strings.fetch_max(strings, Ordering::Relaxed) };
        let more = own + strings.saturating_sub(counted);
        self.has_grown |= more > 0;
        if more > 0 { grouping.reserve(more) } else { Ok(()) }
    }

    fn must_spill(&self, grouping: &Grouping) -> bool {
        !grouping.keys.is_empty() && grouping.memory.calls_for_spilling(self.reserved + self.epoch.reserved())
    }

    fn close_epoch(&mut self, grouping: &Grouping) -> Result<()> {
        self.epoch.is_closed.store(true, Ordering::Relaxed);
        if grouping.shared.lock().take().is_some() {
            take(&mut *grouping.idle.lock()).iter_mut().try_for_each(|idle| idle.leave_epoch(grouping))?;
        }
        self.leave_epoch(grouping)
    }

    /// Hands over all groups and starts afresh. An epoch that nothing else refers to is spilled.
    pub fn leave_epoch(&mut self, grouping: &Grouping) -> Result<()> {
        self.flush(grouping)?;
        grouping.memory.shrink(take(&mut self.reserved));
        self.translations.fill_with(Translations::default);
        self.table.forget_size();
        Arc::into_inner(replace(&mut self.epoch, grouping.new_epoch(1))).map_or(Ok(()), |epoch| grouping.spill(epoch))
    }

    /// Gives up a hash table whose groups will not be met often enough to pay for merging them afterwards.
    fn judge(&mut self, grouping: &Grouping) -> Result<()> {
        let (groups, rows) = (self.groups() as f64, self.rows as f64);
        let all_groups = all_values(self.groups(), self.rows);
        let rows_per_thread =
            grouping.estimated_rows.map_or(f64::MAX, |all| (all / grouping.threads as f64).max(4.0 * rows));
        self.next_trial *= 2;
        if all_groups < MOST_HASHED_GROUPS.min(rows_per_thread / 3.0) {
            return Ok(());
        }
        let is_futile = groups > 0.7 * rows && !self.is_rising() && !grouping.has_first;
        self.flush(grouping)?;
        self.ungrouped_rows_left = if is_futile { UNGROUPED_ROWS } else { 0 };
        Ok(())
    }

    /// The table of calls that depend on order ends with its morsel anyway, and their states are dear to hand over. So
    /// it is given up only if it merges next to nothing. Only the morsel's own rows count, so that runs agree.
    fn judge_morsel(&mut self, grouping: &Grouping) -> Result<()> {
        self.next_trial = usize::MAX;
        if self.groups() * 20 > self.rows * 19 && !self.is_rising() && !grouping.has_first {
            self.flush(grouping)?;
            self.ungrouped_rows_left = usize::MAX;
        }
        Ok(())
    }

    fn is_rising(&self) -> bool {
        self.table.columns.iter().any(|column| column.is_rising())
    }

    /// Input that is clustered by a key is handed over morsel by morsel: the table stays small, and the parts
    /// hardly overlap.
    pub fn end_morsel(&mut self, grouping: &Grouping) -> Result<()> {
        let is_clustered = self.groups() >= FEW_GROUPS && self.is_rising();
        if grouping.is_order_sensitive || is_clustered || self.ungrouped_rows_left > 0 {
            self.flush(grouping)?;
        }
        if grouping.is_order_sensitive {
            self.ungrouped_rows_left = 0;
        }
        Ok(())
    }

    pub fn is_grouping(&self) -> bool {
        self.ungrouped_rows_left == 0
    }

    pub fn into_indexed(mut self, grouping: &Grouping) -> Result<IndexedPart> {
        let (groups, keys) = (self.groups(), self.table.take_keys());
        let batch = self.take_states(keys, groups, grouping)?;
        Ok(IndexedPart { part: Part { batch, morsels: self.morsels }, table: self.table })
    }

    /// The `keys`, followed by each call's state.
    fn take_states(&mut self, keys: Vec<Vector>, groups: usize, grouping: &Grouping) -> Result<Batch> {
        let states = self.accumulators.iter_mut().map(|accumulator| accumulator.state()).collect::<Result<Vec<_>>>()?;
        grouping.state_widths.get_or_init(|| states.iter().map(Vec::len).collect());
        Ok(Batch::new(keys.into_iter().chain(states.into_iter().flatten()).collect(), groups))
    }

    fn flush(&mut self, grouping: &Grouping) -> Result<()> {
        let groups = self.groups();
        if groups == 0 {
            return Ok(());
        }
        let is_grouped = self.is_grouping();
        let keys = if is_grouped { self.table.take() } else { Batch::concat(&take(&mut self.ungrouped))?.columns };
        let batch = self.take_states(keys, groups, grouping)?;
        // Merging or spilling copies it.
        let bytes = 2 * batch.size();
        grouping.reserve(bytes)?;
        self.epoch.reserved_for_groups.fetch_add(bytes, Ordering::Relaxed);
        self.has_grown = true;
        let morsels = take(&mut self.morsels);
        if is_grouped {
            self.epoch.parts.lock().push(Part { batch, morsels });
        } else {
            let block = Block::new(&batch, 0..grouping.keys.len(), morsels[0].0)?;
            if take(&mut self.is_raw) { &self.epoch.raw_blocks } else { &self.epoch.blocks }.lock().push(block);
        }
        self.ungrouped_rows_left = self.ungrouped_rows_left.saturating_sub(self.rows);
        (self.rows, self.next_trial) = (0, TRIAL_GROUPS);
        Ok(())
    }
}
