//! Aggregates that pick one of a group's values, of any type.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt64Array, new_null_array};
use arrow::compute::{interleave, take};
use arrow::datatypes::DataType as Arrow;
use datafusion::error::Result;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use fulmen_plan::to_datafusion;

use super::function::row_states;
use crate::batch::compact;
use crate::keys::comparable_rows;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Rule {
    First { ignore_nulls: bool },
    Least,
    Greatest,
}

/// The place of the null that a group without a value gives.
const UNSET: (usize, usize) = (0, 0);

pub(crate) struct Pick {
    rule: Rule,
    /// The values that were picked from each batch, after one null.
    chunks: Vec<ArrayRef>,
    /// The chunk and row of each group's value.
    picks: Vec<(usize, usize)>,
    /// Each group's value in a form that compares as bytes, if the rule compares.
    keys: Vec<Box<[u8]>>,
    held_bytes: usize,
}

impl Pick {
    pub fn new(rule: Rule, data_type: &Arrow) -> Self {
        Self { rule, chunks: vec![new_null_array(data_type, 1)], picks: Vec::new(), keys: Vec::new(), held_bytes: 0 }
    }
}

impl GroupsAccumulator for Pick {
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total_groups: usize,
    ) -> Result<()> {
        let values = &values[0];
        self.picks.resize(total_groups, UNSET);
        let skipped = if self.rule == (Rule::First { ignore_nulls: false }) { None } else { values.logical_nulls() };
        let keys = match self.rule {
            Rule::First { .. } => None,
            Rule::Least | Rule::Greatest => {
                self.keys.resize_with(total_groups, Box::default);
                Some(comparable_rows(values.clone()).map_err(to_datafusion)?)
            }
        };
        let (chunk, mut picked) = (self.chunks.len(), Vec::new());
        for (row, &group) in groups.iter().enumerate() {
            if skipped.as_ref().is_some_and(|nulls| nulls.is_null(row))
                || filter.is_some_and(|filter| filter.is_null(row) || !filter.value(row))
            {
                continue;
            }
            let key = keys.as_ref().map(|keys| keys.row(row).data());
            let beats_held =
                |key: &[u8]| if self.rule == Rule::Least { *key < *self.keys[group] } else { *key > *self.keys[group] };
            if self.picks[group] != UNSET && !key.is_some_and(beats_held) {
                continue;
            }
            if let Some(key) = key {
                self.held_bytes = self.held_bytes + key.len() - self.keys[group].len();
                self.keys[group] = key.into();
            }
            match self.picks[group] {
                (held_chunk, slot) if held_chunk == chunk => picked[slot] = row as u64,
                _ => {
                    self.picks[group] = (chunk, picked.len());
                    picked.push(row as u64);
                }
            }
        }
        if !picked.is_empty() {
            let picked = compact(&take(values, &UInt64Array::from(picked), None)?);
            self.held_bytes += picked.get_array_memory_size();
            self.chunks.push(picked);
        }
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total_groups: usize) -> Result<()> {
        self.update_batch(states, groups, Some(states[1].as_boolean()), total_groups)
    }

    fn evaluate(&mut self, emit: EmitTo) -> Result<ArrayRef> {
        Ok(self.state(emit)?.swap_remove(0))
    }

    fn state(&mut self, emit: EmitTo) -> Result<Vec<ArrayRef>> {
        let picks = emit.take_needed(&mut self.picks);
        self.keys.drain(..picks.len().min(self.keys.len()));
        let values = interleave(&self.chunks.iter().map(AsRef::as_ref).collect::<Vec<_>>(), &picks)?;
        if self.picks.is_empty() {
            *self = Self::new(self.rule, values.data_type());
        }
        Ok(vec![values, Arc::new(picks.iter().map(|&pick| Some(pick != UNSET)).collect::<BooleanArray>())])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Vec<ArrayRef>> {
        row_states(Self::new(self.rule, values[0].data_type()), values, filter)
    }

    fn size(&self) -> usize {
        self.held_bytes + self.picks.capacity() * size_of_val(&UNSET) + self.keys.capacity() * size_of::<Box<[u8]>>()
    }
}
