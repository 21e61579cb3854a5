//! Finds the repeats among strings without comparing bytes. Long values are found equal only if they share their
//! bytes, as those that come from a file's dictionary, a block or a join's table do.

use arrow::array::{Array, AsArray, ByteView, MAX_INLINE_VIEW_LEN};
use arrow::buffer::Buffer;

const MOST_ENTRIES: usize = 2048;
/// Repeats are worth noting only with at least this many rows to an entry.
const ROWS_PER_ENTRY: usize = 4;
/// The search is given up if none of this many first values is a repeat.
const TRIAL_ROWS: usize = 256;
/// No view has this length.
const NULL: u128 = u128::MAX;

pub struct Repeats {
    /// The first row of each entry. Null is an entry too.
    pub firsts: Vec<u32>,
    /// The entry of each row.
    pub codes: Vec<u32>,
}

/// The views and buffers of an array of strings or binary values.
pub fn views_of(column: &dyn Array) -> Option<(&[u128], &[Buffer])> {
    let strings = column.as_string_view_opt().map(|strings| (&strings.views()[..], strings.data_buffers()));
    strings.or_else(|| column.as_binary_view_opt().map(|values| (&values.views()[..], values.data_buffers())))
}

impl Repeats {
    /// Nothing unless the column has strings or binary values, and few of them.
    pub fn of(column: &dyn Array) -> Option<Self> {
        let ((views, buffers), nulls) = (views_of(column)?, column.nulls());
        // Batches that were joined list one buffer under many indices.
        let identity = |(row, &view): (usize, &u128)| match ByteView::from(view) {
            _ if nulls.is_some_and(|nulls| nulls.is_null(row)) => NULL,
            ByteView { length: ..=MAX_INLINE_VIEW_LEN, .. } => view,
            ByteView { length, buffer_index, offset, .. } => {
                ((buffers[buffer_index as usize].as_ptr().addr() + offset as usize) as u128) << 64 | u128::from(length)
            }
        };
        let most = (views.len() / ROWS_PER_ENTRY).min(MOST_ENTRIES);
        // Each has one more than an entry's code.
        let mut slots = vec![0_u16; (8 * most + 2).next_power_of_two()];
        let (shift, mask) = (u64::BITS - slots.len().ilog2(), slots.len() - 1);
        let (mut firsts, mut identities, mut codes) = (Vec::new(), Vec::new(), vec![0; views.len()]);
        for (row, (own, code)) in views.iter().enumerate().map(identity).zip(&mut codes).enumerate() {
            let mixed = (own as u64 ^ ((own >> 64) as u64).rotate_left(9)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            let mut slot = (mixed >> shift) as usize;
            while slots[slot] != 0 && identities[usize::from(slots[slot]) - 1] != own {
                slot = (slot + 1) & mask;
            }
            if slots[slot] == 0 {
                if firsts.len() == most || (firsts.len() == TRIAL_ROWS && row == TRIAL_ROWS) {
                    return None;
                }
                firsts.push(row as u32);
                identities.push(own);
                slots[slot] = firsts.len() as u16;
            }
            *code = u32::from(slots[slot]) - 1;
        }
        Some(Self { firsts, codes })
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewArray;

    use super::*;

    #[test]
    fn null_is_not_the_empty_string() {
        let column: StringViewArray = [Some(""), None, Some("a")].into_iter().cycle().take(12).collect();
        let Repeats { firsts, codes } = Repeats::of(&column).unwrap();
        assert_eq!((firsts, codes), (vec![0, 1, 2], [0, 1, 2].repeat(4)));
        assert!(Repeats::of(&column.slice(0, 11)).is_none());
    }
}
