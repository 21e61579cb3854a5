//! One thread's groups, which it hands over as parts to be merged.

use std::mem::take;

use fulmen_common::Result;

use super::Grouping;
use super::accumulator::{Accumulator, Groups};
use super::groups::GroupTable;
use crate::pipeline::Reservation;
use crate::simd::{collect, gather};
use crate::vector::{Batch, Codes, Vector};

/// A hash table with this many groups is handed over rather than grown far beyond the processor's caches.
const MOST_HASHED_GROUPS: usize = 3 << 20;
/// At this many groups, a table in which hardly any row has met an earlier one is given up.
const TRIAL_GROUPS: usize = 1 << 16;
/// After that, this many rows are passed on ungrouped before the next trial.
const UNGROUPED_ROWS: usize = 32 * TRIAL_GROUPS;
/// Fewer groups than this are not worth handing over early.
const FEW_GROUPS: usize = 1 << 10;

/// Keys, then each call's state.
pub struct Part {
    pub batch: Batch,
    /// Which morsel first saw the groups from each row on.
    pub morsels: Vec<(u64, usize)>,
    /// No key occurs twice.
    pub is_grouped: bool,
}

/// What one call takes from a batch.
pub enum CallInput {
    Nothing,
    All(Vec<Vector>),
    /// The arguments for these rows only.
    Rows(Codes, Vec<Vector>),
}

pub struct Partial {
    table: GroupTable,
    accumulators: Vec<Box<dyn Accumulator>>,
    morsels: Vec<(u64, usize)>,
    rows: usize,
    on_trial: bool,
    ungrouped_rows_left: usize,
    memory: Reservation,
    reserved: usize,
}

impl Partial {
    pub fn new(grouping: &Grouping) -> Result<Self> {
        Ok(Self {
            table: GroupTable::new(&grouping.layouts, 0),
            accumulators: grouping.accumulators()?,
            morsels: Vec::new(),
            rows: 0,
            on_trial: true,
            ungrouped_rows_left: 0,
            memory: grouping.memory.sibling(),
            reserved: 0,
        })
    }

    fn groups(&self) -> usize {
        if self.table.columns.is_empty() { usize::from(self.rows > 0) } else { self.table.len() }
    }

    pub fn update(&mut self, grouping: &Grouping, keys: Batch, inputs: &[CallInput], sequence: u64) -> Result<()> {
        if self.ungrouped_rows_left > 0 {
            self.ungrouped_rows_left = self.ungrouped_rows_left.saturating_sub(keys.rows);
            self.accumulate(Some(&collect(0..keys.rows as u32)), keys.rows, keys.rows, inputs)?;
            return self.hand_over(grouping, keys.compacted(), vec![(sequence, 0)], false);
        }
        if self.morsels.last().is_none_or(|&(last, _)| last != sequence) {
            self.morsels.push((sequence, self.groups()));
            self.table.columns.iter_mut().for_each(|column| column.start_run());
        }
        let ids = (!keys.columns.is_empty()).then(|| self.table.assign(&keys.columns, keys.rows)).transpose()?;
        self.rows += keys.rows;
        let groups = self.groups();
        self.accumulate(ids.as_deref(), keys.rows, groups, inputs)?;
        let size = self.table.size() + self.accumulators.iter().map(|accumulator| accumulator.size()).sum::<usize>();
        if size > self.reserved {
            self.reserved = size + size / 4;
            self.memory.resize(self.reserved)?;
        }
        let is_judged = groups >= TRIAL_GROUPS && take(&mut self.on_trial);
        if self.table.is_hashed() && (groups >= MOST_HASHED_GROUPS || (is_judged && groups * 100 > self.rows * 99)) {
            let is_futile = groups * 10 > self.rows * 7 && !self.is_rising();
            self.ungrouped_rows_left = if is_futile { UNGROUPED_ROWS } else { 0 };
            self.flush(grouping)?;
        }
        Ok(())
    }

    fn accumulate(&mut self, ids: Option<&[u32]>, rows: usize, total: usize, inputs: &[CallInput]) -> Result<()> {
        self.accumulators.iter_mut().zip(inputs).try_for_each(|(accumulator, input)| match input {
            CallInput::Nothing => accumulator.grow(total),
            CallInput::All(args) => accumulator.update(Groups { ids, rows, total, covers_new: true }, args),
            CallInput::Rows(chosen, args) => {
                let ids = ids.map(|ids| gather(ids, chosen));
                accumulator.update(Groups { ids: ids.as_deref(), rows: chosen.len(), total, covers_new: false }, args)
            }
        })
    }

    fn is_rising(&self) -> bool {
        self.table.columns.iter().any(|column| column.is_rising())
    }

    /// Input that is clustered by a key is handed over morsel by morsel: the table stays small, and the parts
    /// hardly overlap.
    pub fn end_morsel(&mut self, grouping: &Grouping) -> Result<()> {
        if grouping.is_order_sensitive || (self.groups() >= FEW_GROUPS && self.is_rising()) {
            self.flush(grouping)?;
        }
        Ok(())
    }

    pub fn flush(&mut self, grouping: &Grouping) -> Result<()> {
        let groups = self.groups();
        if groups == 0 {
            return Ok(());
        }
        (self.rows, self.on_trial) = (0, true);
        let (keys, morsels) = (Batch::new(self.table.take()?, groups), take(&mut self.morsels));
        self.hand_over(grouping, keys, morsels, true)
    }

    fn hand_over(
        &mut self,
        to: &Grouping,
        mut batch: Batch,
        morsels: Vec<(u64, usize)>,
        is_grouped: bool,
    ) -> Result<()> {
        let states = self.accumulators.iter_mut().map(|accumulator| accumulator.state()).collect::<Result<Vec<_>>>()?;
        to.state_widths.get_or_init(|| states.iter().map(Vec::len).collect());
        batch.columns.extend(states.into_iter().flatten());
        let strings: usize = batch
            .columns
            .iter()
            .filter(|column| is_grouped && column.codes.is_some())
            .map(|column| column.base.size())
            .sum();
        to.memory.grow(batch.size() + strings)?;
        to.parts.lock().push(Part { batch, morsels, is_grouped });
        Ok(())
    }
}
