//! The loops that kernels are made of.

pub use fulmen_common::simd::{Level, once};
pub(crate) use fulmen_common::vectorized;

/// Like `Iterator::collect`, but certain to be inlined, and so vectorised with its caller.
#[inline(always)]
pub fn collect<T>(items: impl ExactSizeIterator<Item = T>) -> Vec<T> {
    let mut output = Vec::with_capacity(items.len());
    append(&mut output, items);
    output
}

#[inline(always)]
pub fn extend<T>(output: &mut Vec<T>, items: impl ExactSizeIterator<Item = T>) {
    output.reserve(items.len());
    append(output, items);
}

/// Appends as many `items` as there is capacity for.
#[inline(always)]
fn append<T>(output: &mut Vec<T>, items: impl Iterator<Item = T>) {
    let mut len = output.len();
    for (slot, item) in output.spare_capacity_mut().iter_mut().zip(items) {
        slot.write(item);
        len += 1;
    }
    // SAFETY: every slot up to `len` was written.
    unsafe { output.set_len(len) };
}

/// The items whose flag is set, chosen without branches.
#[inline(always)]
pub fn keep<T: Copy>(items: impl ExactSizeIterator<Item = (T, bool)>) -> Vec<T> {
    let capacity = items.len();
    let mut output = Vec::<T>::with_capacity(capacity);
    let mut len = 0;
    for (_, (item, kept)) in (0..capacity).zip(items) {
        // SAFETY: `len` is at most the number of earlier items, which is below the capacity.
        unsafe { output.as_mut_ptr().add(len).write(item) };
        len += usize::from(kept);
    }
    // SAFETY: every slot up to `len` was written.
    unsafe { output.set_len(len) };
    output
}

/// The positions of the set flags.
#[inline(always)]
pub fn positions(flags: impl ExactSizeIterator<Item = bool>) -> Vec<u32> {
    positions_of(&collect(flags))
}

/// The positions of the set flags.
pub fn positions_of(flags: &[bool]) -> Vec<u32> {
    /// For each byte, the positions of its set bits.
    static SET_BITS: [[u8; 8]; 256] = {
        let mut table = [[0; 8]; 256];
        let mut index = 0;
        while index < 256 * 8 {
            let (byte, bit) = (index / 8, index % 8);
            if byte >> bit & 1 == 1 {
                table[byte][(byte & ((1 << bit) - 1)).count_ones() as usize] = bit as u8;
            }
            index += 1;
        }
        table
    };
    vectorized!({
        let (groups, rest) = bytemuck::cast_slice::<bool, u8>(flags).as_chunks::<8>();
        let mut output = Vec::<u32>::with_capacity(flags.len());
        let (mut len, mut first) = (0, 0u32);
        for group in groups {
            // The product moves the low bit of each byte into the top byte.
            let mask = (u64::from_le_bytes(*group).wrapping_mul(0x0102_0408_1020_4080) >> 56) as u8;
            let found = SET_BITS[usize::from(mask)].map(|bit| first + u32::from(bit));
            // SAFETY: `len` is at most `first`, and the capacity is at least `first + 8`.
            unsafe { output.as_mut_ptr().add(len).cast::<[u32; 8]>().write(found) };
            len += mask.count_ones() as usize;
            first += 8;
        }
        // SAFETY: every slot up to `len` was written.
        unsafe { output.set_len(len) };
        output.extend((first..).zip(rest).filter(|(_, flag)| **flag != 0).map(|(position, _)| position));
        output
    })
}

/// `values[index]` for each index.
#[inline]
pub fn gather<T: Copy>(values: &[T], indices: &[u32]) -> Vec<T> {
    let largest = max_index(indices);
    assert!(indices.is_empty() || largest < values.len(), "index {largest} is beyond {} values", values.len());
    // SAFETY: no index is above `largest`, which is in bounds.
    collect(indices.iter().map(|&index| unsafe { *values.get_unchecked(index as usize) }))
}

pub fn max_index(indices: &[u32]) -> usize {
    vectorized!(indices.iter().fold(0, |largest, &index| index.max(largest))) as usize
}

/// The smallest and the largest value that is not null.
pub fn min_max(values: &[i64], valid: Option<&[bool]>) -> Option<(i64, i64)> {
    let (min, max) = match valid {
        None => vectorized!(values.iter().fold((i64::MAX, i64::MIN), |(min, max), &v| (v.min(min), v.max(max)))),
        Some(valid) => vectorized!(values.iter().zip(valid).fold((i64::MAX, i64::MIN), |(min, max), (&v, &valid)| {
            (min.min(if valid { v } else { i64::MAX }), max.max(if valid { v } else { i64::MIN }))
        })),
    };
    (min <= max).then_some((min, max))
}

/// A number of bits such that every value lies in `-2^bits..2^bits`.
pub fn magnitude_bits(values: &[i64]) -> u32 {
    i64::BITS - vectorized!(values.iter().fold(0, |bits, &value| bits | (value ^ (value >> 63)))).leading_zeros()
}

/// Hints that `item` will soon be read.
#[inline(always)]
pub fn prefetch<T>(item: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, whatever the address.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T0 }>(item.cast());
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = item;
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    #[test]
    fn every_level_finds_the_same_positions() {
        let mut random = StdRng::seed_from_u64(1);
        for (level, len) in itertools::iproduct!(Level::ALL, 0..100) {
            level.apply();
            let density = random.random();
            let flags: Vec<bool> = (0..len).map(|_| random.random_bool(density)).collect();
            let expected: Vec<u32> = (0..len).filter(|&row| flags[row as usize]).collect();
            assert_eq!(positions_of(&flags), expected);
        }
    }

    #[test]
    fn magnitude_covers_the_extremes() {
        assert_eq!(magnitude_bits(&[0, -1]), 0);
        assert_eq!(magnitude_bits(&[7, -8]), 3);
        assert_eq!(magnitude_bits(&[i64::MIN]), 63);
    }
}
