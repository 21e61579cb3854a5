//! The generator that `java.util.Random` specifies.

use serde::{Deserialize, Serialize};

const MULTIPLIER: i64 = 0x5_deec_e66d;
const MASK: i64 = (1 << 48) - 1;

#[derive(Serialize, Deserialize)]
pub struct JavaRandom(i64);

impl JavaRandom {
    pub fn new(seed: i64) -> Self {
        Self((seed ^ MULTIPLIER) & MASK)
    }

    pub fn next_bits(&mut self, bits: u32) -> i64 {
        self.0 = self.0.wrapping_mul(MULTIPLIER).wrapping_add(11) & MASK;
        self.0 >> (48 - bits)
    }

    pub fn next_double(&mut self) -> f64 {
        ((self.next_bits(26) << 27) + self.next_bits(27)) as f64 / (1_u64 << 53) as f64
    }
}
