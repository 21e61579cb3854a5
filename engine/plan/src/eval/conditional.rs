//! The expressions that evaluate an operand only for the rows that earlier operands left undecided.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, BooleanArray};
use arrow::buffer::{BooleanBuffer, NullBuffer};
use arrow::compute::interleave;
use fulmen_common::{Error, Result};

use super::{Evaluator, Rows, booleans};
use crate::OrFulmen;

fn filled(value: bool, rows: usize) -> BooleanBuffer {
    if value { BooleanBuffer::new_set(rows) } else { BooleanBuffer::new_unset(rows) }
}

/// The rows in which a condition has the given value, which null is not.
fn rows_with(condition: &ArrayRef, value: bool, rows: usize) -> Result<BooleanBuffer> {
    let condition = booleans(condition)?;
    let bits = if value { condition.values().clone() } else { !condition.values() };
    let bits = condition.nulls().map(|nulls| nulls.inner() & &bits).unwrap_or(bits);
    Ok(if bits.len() == rows { bits } else { filled(bits.value(0), rows) })
}

pub(super) fn junction(operands: &[Evaluator], decisive: bool, rows: &Rows) -> Result<ArrayRef> {
    let mut decided = filled(false, rows.count);
    // The rows in which every operand so far had the other value.
    let mut unanimous = filled(true, rows.count);
    for operand in operands {
        let open = rows.count - decided.count_set_bits();
        if open == 0 {
            break;
        }
        // Gathering the open rows pays only when they are few.
        let (deciding, other) = if open == rows.count || (operand.harmless && open * 8 > rows.count) {
            let result = operand.run(rows)?;
            (rows_with(&result, decisive, rows.count)?, rows_with(&result, !decisive, rows.count)?)
        } else {
            let positions: Vec<u32> = (!&decided).set_indices_u32().collect();
            let result = operand.run(&rows.at(&positions))?;
            let spread = |value| rows_with(&result, value, open).map(|bits| scatter(&bits, &positions, rows.count));
            (spread(decisive)?, spread(!decisive)?)
        };
        decided = &decided | &deciding;
        unanimous = &unanimous & &other;
    }
    let nulls = Some(NullBuffer::new(&decided | &unanimous)).filter(|nulls| nulls.null_count() > 0);
    Ok(Arc::new(BooleanArray::new(if decisive { decided } else { unanimous }, nulls)))
}

fn scatter(bits: &BooleanBuffer, positions: &[u32], rows: usize) -> BooleanBuffer {
    let mut words = vec![0_u64; rows.div_ceil(64)];
    for position in bits.set_indices().map(|index| positions[index] as usize) {
        words[position / 64] |= 1 << (position % 64);
    }
    BooleanBuffer::new(words.into(), 0, rows)
}

/// The operands are each condition and its value, then the value for the remaining rows.
pub(super) fn case(operands: &[Evaluator], rows: &Rows) -> Result<ArrayRef> {
    let mut result = Assembly::new(rows.count);
    for branch in operands.chunks(2) {
        let open = rows.at(&result.open);
        let (chosen, value) = match branch {
            [when, then] => (rows_with(&when.run(&open)?, true, open.count)?, then),
            _ => (filled(true, open.count), &branch[0]),
        };
        let positions: Vec<u32> = chosen.set_indices_u32().collect();
        if !positions.is_empty() {
            result.fill(&chosen, value.run(&open.at(&positions))?, 0..positions.len());
        }
        if result.open.is_empty() {
            break;
        }
    }
    result.finish()
}

pub(super) fn coalesce(operands: &[Evaluator], rows: &Rows) -> Result<ArrayRef> {
    let mut result = Assembly::new(rows.count);
    for (index, operand) in operands.iter().enumerate() {
        let open = rows.at(&result.open);
        let values = operand.run(&open)?;
        let chosen = match values.logical_nulls().filter(|_| index + 1 < operands.len()) {
            Some(nulls) if nulls.len() == open.count => nulls.into_inner(),
            nulls => filled(nulls.is_none_or(|nulls| nulls.null_count() == 0), open.count),
        };
        if chosen.count_set_bits() > 0 {
            result.fill(&chosen, values, chosen.set_indices());
        }
        if result.open.is_empty() {
            break;
        }
    }
    result.finish()
}

/// A result whose rows come from several arrays.
struct Assembly {
    parts: Vec<ArrayRef>,
    /// For each row, its part and its position there.
    sources: Vec<(usize, usize)>,
    /// The rows that have no value yet.
    open: Vec<u32>,
}

impl Assembly {
    fn new(rows: usize) -> Self {
        Self { parts: Vec::new(), sources: vec![(0, 0); rows], open: (0..rows as u32).collect() }
    }

    /// Gives the `chosen` ones of the open rows the values at `positions`.
    fn fill(&mut self, chosen: &BooleanBuffer, values: ArrayRef, positions: impl Iterator<Item = usize>) {
        for (index, position) in chosen.set_indices().zip(positions) {
            self.sources[self.open[index] as usize] = (self.parts.len(), position.min(values.len() - 1));
        }
        self.open = (!chosen).set_indices().map(|index| self.open[index]).collect();
        self.parts.push(values);
    }

    fn finish(self) -> Result<ArrayRef> {
        match &*self.parts {
            [] => Err(Error::internal("A conditional expression has no operands")),
            [only] => Ok(only.clone()),
            parts => {
                interleave(&parts.iter().map(|part| &**part).collect::<Vec<&dyn Array>>(), &self.sources).or_fulmen()
            }
        }
    }
}
