//! Hashes for tables and partitions inside one process. Values that Spark groups together hash alike.

use std::hash::{BuildHasher, Hasher};

use fulmen_common::{Error, Result};

use super::{Values, Vector, float_order};

/// Spreads a word over all 64 bits.
#[inline(always)]
pub fn mix(word: u64) -> u64 {
    let product = u128::from(word ^ 0x2D35_8DCC_AA6C_78A5) * 0x9E37_79B9_7F4A_7C15;
    (product as u64 ^ (product >> 64) as u64).wrapping_mul(0xD6E8_FEB8_6659_FD93)
}

#[inline(always)]
pub fn hash_bytes(bytes: &[u8]) -> u64 {
    let mut hasher = foldhash::fast::FixedState::default().build_hasher();
    hasher.write(bytes);
    hasher.finish()
}

pub fn hash_rows(columns: &[Vector], rows: usize) -> Result<Vec<u64>> {
    #[inline(always)]
    fn combine(hashes: &mut [u64], words: impl Iterator<Item = u64>, valid: Option<&[bool]>) {
        for (row, (hash, word)) in hashes.iter_mut().zip(words).enumerate() {
            *hash = mix(hash.rotate_left(23) ^ if valid.is_none_or(|valid| valid[row]) { word } else { 0x5BD1_E995 });
        }
    }
    let mut hashes = vec![0; rows];
    for column in columns {
        if let (Values::Text(text), Some(codes), true) = (&column.base.values, &column.codes, column.base.shared)
            && (text.spans.len() <= rows * 64 || column.base.hashes.get().is_some())
        {
            let known = column.base.hashes.get_or_init(|| text.iter().map(hash_bytes).collect());
            combine(&mut hashes, codes.iter().map(|&code| known[code as usize]), column.valid().as_deref());
            continue;
        }
        let flat = column.flat();
        let valid = flat.valid.as_deref();
        match &flat.values {
            Values::Int(values) => combine(&mut hashes, values.iter().map(|&value| value as u64), valid),
            Values::Wide(values) => {
                // Equal to the narrow form wherever there is one.
                let fold = |&value: &i128| value as u64 ^ ((value >> 64) as i64 ^ (value as i64 >> 63)) as u64;
                combine(&mut hashes, values.iter().map(fold), valid);
            }
            Values::Float(values) => combine(&mut hashes, values.iter().map(|&value| float_order(value) as u64), valid),
            Values::Text(text) => combine(&mut hashes, text.iter().map(hash_bytes), valid),
            Values::Opaque(array) => return Err(Error::internal(format_args!("Cannot hash {}.", array.data_type()))),
        }
    }
    Ok(hashes)
}
