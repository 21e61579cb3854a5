//! The random number generators that Spark uses, bit for bit.

use fulmen_plan::hash::hash_bytes;

/// Numbers from a source of bits, made as Java makes them.
pub trait Bits {
    fn next(&mut self, bits: u32) -> i32;

    fn below(&mut self, bound: i32) -> i32 {
        if bound.count_ones() == 1 {
            return ((i64::from(bound) * i64::from(self.next(31))) >> 31) as i32;
        }
        loop {
            let bits = self.next(31);
            if (bits - bits % bound).checked_add(bound - 1).is_some() {
                return bits % bound;
            }
        }
    }
}

/// Spark's `XORShiftRandom`.
#[derive(Debug)]
pub struct XorShift {
    state: u64,
    spare_gaussian: Option<f64>,
}

impl XorShift {
    pub fn new(seed: i64) -> Self {
        const SCALA_ARRAY_SEED: i32 = 0x3c07_4a61;
        let low = hash_bytes(&seed.to_be_bytes(), SCALA_ARRAY_SEED);
        let high = hash_bytes(&seed.to_be_bytes(), low);
        Self { state: u64::from(high as u32) << 32 | u64::from(low as u32), spare_gaussian: None }
    }

    pub fn double(&mut self) -> f64 {
        ((i64::from(self.next(26)) << 27) + i64::from(self.next(27))) as f64 / (1_u64 << 53) as f64
    }

    pub fn gaussian(&mut self) -> f64 {
        if let Some(spare) = self.spare_gaussian.take() {
            return spare;
        }
        loop {
            let (x, y) = (2.0 * self.double() - 1.0, 2.0 * self.double() - 1.0);
            let square = x * x + y * y;
            if square < 1.0 && square != 0.0 {
                let factor = (-2.0 * super::strict_math::log(square) / square).sqrt();
                self.spare_gaussian = Some(y * factor);
                return x * factor;
            }
        }
    }
}

impl Bits for XorShift {
    #[inline]
    fn next(&mut self, bits: u32) -> i32 {
        self.state ^= self.state << 21;
        self.state ^= self.state >> 35;
        self.state ^= self.state << 4;
        (self.state & ((1 << bits) - 1)) as i32
    }
}

/// The long at `index` among those that `java.util.Random` gives for `seed`.
pub fn java_long(seed: i64, index: usize) -> i64 {
    const MULTIPLIER: i64 = 0x5_DEEC_E66D;
    let mut state = seed ^ MULTIPLIER;
    let mut next = || {
        state = state.wrapping_mul(MULTIPLIER).wrapping_add(11) & ((1 << 48) - 1);
        i64::from((state >> 16) as i32)
    };
    (0..=index).fold(0, |_, _| (next() << 32).wrapping_add(next()))
}

const WORDS: usize = 624;

/// MT19937, seeded with the two halves of a long.
#[derive(Debug)]
pub struct MersenneTwister {
    words: Box<[u32; WORDS]>,
    used: usize,
}

impl MersenneTwister {
    pub fn new(seed: i64) -> Self {
        let spread = |word: u32, factor: u32| (word ^ (word >> 30)).wrapping_mul(factor);
        let mut words = Box::new([19_650_218; WORDS]);
        for at in 1..WORDS {
            words[at] = spread(words[at - 1], 1_812_433_253).wrapping_add(at as u32);
        }
        let (key, mut at) = ([(seed >> 32) as u32, seed as u32], 1);
        for round in 0..2 * WORDS - 1 {
            words[at] = if round < WORDS {
                let part = round % key.len();
                (words[at] ^ spread(words[at - 1], 1_664_525)).wrapping_add(key[part]).wrapping_add(part as u32)
            } else {
                (words[at] ^ spread(words[at - 1], 1_566_083_941)).wrapping_sub(at as u32)
            };
            at += 1;
            if at == WORDS {
                (words[0], at) = (words[WORDS - 1], 1);
            }
        }
        words[0] = 1 << 31;
        Self { words, used: WORDS }
    }

    pub fn long(&mut self) -> u64 {
        u64::from(self.next(32) as u32) << 32 | u64::from(self.next(32) as u32)
    }
}

impl Bits for MersenneTwister {
    fn next(&mut self, bits: u32) -> i32 {
        if self.used == WORDS {
            for at in 0..WORDS {
                let joined = (self.words[at] & 1 << 31) | (self.words[(at + 1) % WORDS] & !(1 << 31));
                self.words[at] = self.words[(at + 397) % WORDS] ^ (joined >> 1) ^ ((joined & 1) * 0x9908_b0df);
            }
            self.used = 0;
        }
        let mut word = self.words[self.used];
        self.used += 1;
        word ^= word >> 11;
        word ^= (word << 7) & 0x9d2c_5680;
        word ^= (word << 15) & 0xefc6_0000;
        ((word ^ (word >> 18)) >> (32 - bits)) as i32
    }
}

/// WELL19937c, from which Spark draws the copies of a row in a sample with replacement.
#[derive(Debug)]
pub struct Well {
    words: Box<[u32; WORDS]>,
    at: usize,
}

impl Well {
    pub fn new(seed: i64) -> Self {
        let mut words = Box::new([0; WORDS]);
        (words[0], words[1]) = ((seed >> 32) as u32, seed as u32);
        for at in 2..WORDS {
            let earlier = i64::from(words[at - 2] as i32);
            words[at] = 1_812_433_253_i64.wrapping_mul(earlier ^ (earlier >> 30)).wrapping_add(at as i64) as u32;
        }
        Self { words, at: 0 }
    }

    fn double(&mut self) -> f64 {
        (i64::from(self.next(26)) << 26 | i64::from(self.next(26))) as f64 / (1_u64 << 52) as f64
    }

    /// A Poisson variate, given `e` to the power of minus its mean.
    pub fn poisson(&mut self, threshold: f64) -> usize {
        let mut product = 1.0;
        let goes_on = |_: &usize| {
            product *= self.double();
            product >= threshold
        };
        (0..).take_while(goes_on).count()
    }
}

impl Bits for Well {
    fn next(&mut self, bits: u32) -> i32 {
        let word = |offset: usize| self.words[(self.at + offset) % WORDS];
        let z0 = (word(WORDS - 1) & 1 << 31) ^ (word(WORDS - 2) & !(1 << 31));
        let z1 = (word(0) ^ (word(0) << 25)) ^ (word(70) ^ (word(70) >> 27));
        let z2 = (word(179) >> 9) ^ (word(449) ^ (word(449) >> 1));
        let z3 = z1 ^ z2;
        let mut z4 = z0 ^ (z1 ^ (z1 << 9)) ^ (z2 ^ (z2 << 21)) ^ (z3 ^ (z3 >> 21));
        self.words[self.at] = z3;
        self.words[(self.at + WORDS - 2) % WORDS] &= 1 << 31;
        self.at = (self.at + WORDS - 1) % WORDS;
        self.words[self.at] = z4;
        z4 ^= (z4 << 7) & 0xe46e_1700;
        z4 ^= (z4 << 15) & 0x9b86_8000;
        (z4 >> (32 - bits)) as i32
    }
}
