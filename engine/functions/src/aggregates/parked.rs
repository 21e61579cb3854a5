//! The rows of a group that has outgrown memory, and the values at given ranks among them.

use std::collections::HashMap;

use arrow::array::{Array, ArrayRef, RecordBatch};
use fulmen_common::Result;
use fulmen_plan::OrFulmen;
use fulmen_plan::kernels::primitive_values;
use fulmen_plan::scratch::{Block, ScratchFile};

const BLOCK_ROWS: usize = 1 << 16;
/// Each pass over the rows finds so many bits of a value.
const DIGIT_BITS: u32 = 16;
/// Each needs a count for every digit.
const RANKS_AT_ONCE: usize = 32;

pub struct Parked {
    file: ScratchFile,
    blocks: Vec<Block>,
}

impl Parked {
    pub fn new() -> Result<Self> {
        Ok(Self { file: ScratchFile::create(false)?, blocks: Vec::new() })
    }

    pub fn push(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let rows = columns[0].len();
        for start in (0..rows).step_by(BLOCK_ROWS) {
            let piece = columns.iter().map(|column| ("", column.slice(start, BLOCK_ROWS.min(rows - start)), true));
            self.blocks.push(self.file.write(&RecordBatch::try_from_iter_with_nullable(piece).or_fulmen()?)?);
        }
        Ok(())
    }

    pub fn chunks(&self) -> impl Iterator<Item = Result<Vec<ArrayRef>>> {
        self.blocks.iter().map(|block| Ok(self.file.read(block)?.into_parts().1))
    }

    /// Visits each double of the first column, with its frequency if a second column has that.
    pub fn for_each(&self, mut visit: impl FnMut(f64, u64)) -> Result<()> {
        for chunk in self.chunks() {
            let chunk = chunk?;
            let values = primitive_values::<f64>(&chunk[0])?;
            match chunk.get(1).map(|column| primitive_values::<i64>(column)).transpose()? {
                Some(counts) => values.iter().zip(&counts[..]).for_each(|(&value, &count)| visit(value, count as u64)),
                None => values.iter().for_each(|&value| visit(value, 1)),
            }
        }
        Ok(())
    }

    /// The value with so many smaller ones before it, for each of `ranks`.
    pub fn select(&self, mut ranks: Vec<u64>) -> Result<HashMap<u64, f64>> {
        ranks.sort_unstable();
        ranks.dedup();
        let mut found = HashMap::new();
        for ranks in ranks.chunks(RANKS_AT_ONCE) {
            // The digits that are known of each value, and its rank among the values that start with those.
            let mut sought: Vec<(u64, u64)> = ranks.iter().map(|&rank| (0, rank)).collect();
            for shift in (0..u64::BITS / DIGIT_BITS).rev().map(|digit| digit * DIGIT_BITS) {
                self.find_digit(&mut sought, shift)?;
            }
            found.extend(ranks.iter().copied().zip(sought.iter().map(|&(key, _)| from_key(key))));
        }
        Ok(found)
    }

    fn find_digit(&self, sought: &mut [(u64, u64)], shift: u32) -> Result<()> {
        let mut prefixes: Vec<_> = sought.iter().map(|&(prefix, _)| prefix).collect();
        prefixes.dedup();
        let mut counts = vec![vec![0_u64; 1 << DIGIT_BITS]; prefixes.len()];
        self.for_each(|value, frequency| {
            let digits = to_key(value) >> shift;
            if let Ok(index) = prefixes.binary_search(&(digits >> DIGIT_BITS)) {
                let count = &mut counts[index][digits as usize % (1 << DIGIT_BITS)];
                *count = count.saturating_add(frequency);
            }
        })?;
        for (prefix, rank) in sought {
            let counts = &counts[prefixes.partition_point(|other| other < prefix)];
            let mut digit = 0;
            while digit + 1 < counts.len() && counts[digit] <= *rank {
                *rank -= counts[digit];
                digit += 1;
            }
            *prefix = *prefix << DIGIT_BITS | digit as u64;
        }
        Ok(())
    }
}

const SIGN: u64 = 1 << 63;

/// Keys ascend as the values do, with NaN last.
pub fn to_key(value: f64) -> u64 {
    let bits = if value.is_nan() { f64::NAN.to_bits() & !SIGN } else { value.to_bits() };
    if bits & SIGN == 0 { bits | SIGN } else { !bits }
}

pub fn from_key(key: u64) -> f64 {
    f64::from_bits(if key & SIGN == 0 { !key } else { key ^ SIGN })
}
