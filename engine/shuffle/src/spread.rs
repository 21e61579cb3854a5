//! The hash that spreads rows over the partitions of a shuffle. Those that users can see are a column by then.

use fulmen_plan::hash::{Algorithm, hash_int, hash_long};

const ODD: [u64; 2] = [0x9E37_79B9_7F4A_7C15, 0xD6E8_FEB8_6659_FD93];

/// Murmur3 is slow on strings, and faster hashers do not promise that all executors' builds agree.
pub(crate) struct Spread;

impl Algorithm for Spread {
    type Hash = i32;

    #[inline]
    fn int(value: i32, seed: i32) -> i32 {
        hash_int(value, seed)
    }

    #[inline]
    fn long(value: i64, seed: i32) -> i32 {
        hash_long(value, seed)
    }

    #[inline]
    fn bytes(bytes: &[u8], seed: i32) -> i32 {
        let state = u64::from(seed as u32) << 32 | bytes.len() as u64;
        let word = |word: &[u8; 8]| u64::from_le_bytes(*word);
        let pair = |state: u64, pair: &[u8; 16]| {
            let pair = u128::from_le_bytes(*pair);
            fold(state, pair as u64, (pair >> 64) as u64)
        };
        let state = match (bytes.last_chunk(), bytes.first_chunk().zip(bytes.last_chunk())) {
            (Some(last), _) => pair(bytes[..bytes.len() - 1].as_chunks().0.iter().fold(state, pair), last),
            (_, Some((first, last))) => fold(state, word(first), word(last)),
            _ => fold(state, 0, bytes.iter().fold(0, |word, &byte| word << 8 | u64::from(byte))),
        };
        (state.wrapping_mul(ODD[0]) >> 32) as i32
    }
}

#[inline]
fn fold(state: u64, first: u64, second: u64) -> u64 {
    let product = u128::from(first ^ ODD[0]) * u128::from(second ^ ODD[1] ^ state);
    product as u64 ^ (product >> 64) as u64
}

#[cfg(test)]
mod tests {
    use fulmen_plan::hash::{SEED, partition};

    use super::*;

    #[test]
    fn strings_that_differ_anywhere_are_spread_evenly() {
        let shapes = [(0, 8), (0, 10), (1, 8), (9, 10), (20, 8)];
        for (before, (after, partitions)) in (0..36).flat_map(|before| shapes.map(|shape| (before, shape))) {
            let mut counts = vec![0; partitions];
            for number in 0..4000 {
                let key = format!("{}{number:04}{}", "a".repeat(before), "z".repeat(after));
                counts[partition(Spread::bytes(key.as_bytes(), SEED), partitions)] += partitions;
            }
            assert!(counts.iter().all(|count| (3000..5000).contains(count)), "{before}, {after}: {counts:?}");
        }
    }
}
