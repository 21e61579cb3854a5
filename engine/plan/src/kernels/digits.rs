//! The decimal digits of a number, for writing and rounding it as Java does.

use std::cmp::Ordering;

/// A magnitude: `0.digits` times ten to the power of `point`. The digits neither start nor end with a zero.
#[derive(Clone, Copy, Debug)]
pub struct Digits {
    digits: [u8; 40],
    count: usize,
    /// Zero for zero.
    pub point: i32,
}

impl Digits {
    const ZERO: Self = Self { digits: [b'0'; 40], count: 0, point: 0 };

    /// Of `value` divided by ten to the power of `scale`.
    #[inline]
    pub fn of_integer(value: u128, scale: i32) -> Self {
        let mut buffer = itoa::Buffer::new();
        let text = match u64::try_from(value) {
            Ok(narrow) => buffer.format(narrow),
            Err(_) => buffer.format(value),
        };
        let mut number = Self { count: text.len(), point: text.len() as i32 - scale, ..Self::ZERO };
        number.digits[..text.len()].copy_from_slice(text.as_bytes());
        number.drop_zeros();
        number
    }

    /// The digits that Java writes for a double; none unless it is finite.
    pub fn of_double(value: f64) -> Self {
        Self::of_longer(value, f64::MANTISSA_DIGITS, value.is_normal()).unwrap_or_else(|| Self::of_shortest(value))
    }

    pub fn of_float(value: f32) -> Self {
        Self::of_longer(value.into(), f32::MANTISSA_DIGITS, value.is_normal())
            .unwrap_or_else(|| Self::of_shortest(value))
    }

    /// The numbers for which Java 17 may write more than the shortest digits.
    fn of_longer(value: f64, precision: u32, is_normal: bool) -> Option<Self> {
        match value.to_bits() << 12 == 0 && is_normal && !(1e-3..1e50).contains(&value.abs()) {
            true => Self::of_power_of_two(value, precision),
            false => Self::of_whole(value, precision),
        }
    }

    /// The number below a power of two is nearer than the one above, and Java 17 keeps that margin on both sides.
    #[cold]
    fn of_power_of_two(value: f64, precision: u32) -> Option<Self> {
        let exact = Self::of_text(format!("{value:.35e}").as_bytes());
        let whole = exact.significand().0 * 10_u128.pow(36 - exact.count as u32);
        let margin = whole >> (precision + 1);
        (0..35).rev().find_map(|dropped| {
            let unit = 10_u128.pow(dropped);
            let (digits, rest) = (whole / unit, whole % unit);
            let (is_low, is_high) = (rest < margin, rest + margin > unit);
            let goes_up = is_high && (!is_low || rest * 2 + digits % 2 > unit);
            (is_low || is_high)
                .then(|| Self::of_integer(digits + u128::from(goes_up), 36 - dropped as i32 - exact.point))
        })
    }

    /// Java 17 writes a whole number below 2^63 in full, but for the last digits that its precision cannot tell.
    fn of_whole(value: f64, precision: u32) -> Option<Self> {
        let whole = value.abs() as u64;
        if whole >> 63 != 0 {
            return (value.abs() < 1e50).then(|| Self::of_large(value.abs(), precision as i32));
        }
        if whole as f64 != value.abs() {
            return None;
        }
        let dropped = (1_u64 << whole.checked_ilog2().unwrap_or(0).saturating_sub(precision + 1)).ilog10();
        let unit = 10_u64.pow(dropped);
        Some(Self::of_integer(((whole + unit / 2) / unit).into(), -(dropped as i32)))
    }

    /// Java 17 divides digits off until what is left lies within half a step of the next number. Its ties, and its
    /// sums that wrap in 64 bits, can leave more digits than the shortest: 2e23 is 1.9999999999999998E23.
    fn of_large(value: f64, precision: i32) -> Self {
        let (exponent, fraction) = ((value.to_bits() >> 52) as i32 - 1023, value.to_bits() & ((1 << 52) - 1) | 1 << 52);
        let (odd, bits) = (fraction >> fraction.trailing_zeros(), 53 - fraction.trailing_zeros() as i32);
        let slope = (fraction as f64 / (1_u64 << 52) as f64 - 1.5) * 0.289529654 + 0.176091259;
        let power = (slope + f64::from(exponent) * std::f64::consts::LOG10_2) as i32;
        // The powers of two in the number, in the unit of its first digit and in half a step.
        let twos = [exponent + 1 - bits, power, exponent - precision - i32::from(bits == 1)];
        let [own_twos, unit_twos, margin_twos] = twos.map(|each| each - twos[1].min(twos[2]));
        let unit = 5_i128.pow(power as u32) << unit_twos;
        let (mut rest, mut margin) = (i128::from(odd) << own_twos, 1_i128 << margin_twos);
        let is_narrow = bits + own_twos < 64 && unit * 10 < 1 << 63;
        let wrapped = |wide: i128| if is_narrow { i128::from(wide as i64) } else { wide };
        let (mut digits, mut count) = (0, 0);
        loop {
            (digits, count) = (digits * 10 + rest / unit, count + 1);
            (rest, margin) = (rest % unit * 10, wrapped(margin * 10));
            let is_low = margin <= 0 || rest < margin;
            let is_high = margin <= 0 || wrapped(rest + margin) >= unit * 10 + i128::from(is_narrow);
            if count > 1 && (is_low || is_high) {
                let goes_up = is_high && (!is_low || rest * 2 + digits % 2 > unit * 10);
                return Self::of_integer((digits + i128::from(goes_up)) as u128, count - 1 - power);
            }
        }
    }

    fn of_shortest(value: impl lexical_core::ToLexical + Into<f64> + std::fmt::LowerExp) -> Self {
        if !value.into().is_finite() {
            return Self::ZERO;
        }
        let shortest = Self::of_text(lexical_core::write(value, &mut [0; lexical_core::BUFFER_SIZE]));
        // Java takes the closest two digits rather than one, which differ only for the smallest numbers.
        if shortest.count == 1 && shortest.point < -37 {
            Self::of_text(format!("{value:.1e}").as_bytes())
        } else {
            shortest
        }
    }

    /// Such as `-0.015` or `1.5e-7`.
    fn of_text(text: &[u8]) -> Self {
        let (mut number, mut is_fraction) = (Self::ZERO, false);
        for (index, &byte) in text.iter().enumerate() {
            match byte {
                b'.' => is_fraction = true,
                b'0' if number.count == 0 => number.point -= i32::from(is_fraction),
                b'0'..=b'9' if number.count < number.digits.len() => {
                    number.digits[number.count] = byte;
                    number.count += 1;
                    number.point += i32::from(!is_fraction);
                }
                b'e' => {
                    number.point += lexical_core::parse::<i32>(&text[index + 1..]).unwrap_or(0);
                    break;
                }
                _ => {}
            }
        }
        number.drop_zeros();
        number
    }

    #[inline]
    fn drop_zeros(&mut self) {
        self.count = self.digits[..self.count].iter().rposition(|&digit| digit != b'0').map_or(0, |last| last + 1);
        if self.count == 0 {
            self.point = 0;
        }
    }

    #[inline]
    pub fn count(&self) -> i32 {
        self.count as i32
    }

    /// The digit at an index from the first, which is `0` outside them.
    #[inline]
    pub fn at(&self, index: i32) -> u8 {
        self.digits[..self.count].get(index as usize).copied().unwrap_or(b'0')
    }

    /// The digits as a whole number, and the power of ten by which it is multiplied.
    pub fn significand(&self) -> (u128, i32) {
        let digits = self.digits[..self.count].iter();
        (digits.fold(0, |value, digit| value * 10 + u128::from(digit - b'0')), self.point - self.count())
    }

    /// Keeps this many of the first digits.
    pub fn round_half_up(&mut self, kept: i32) {
        self.round(kept, self.at(kept) >= b'5');
    }

    /// If the digits are those of a double, its exact value decides an apparent tie.
    pub fn round_half_even(&mut self, kept: i32, double: Option<f64>) {
        if self.at(kept) != b'5' || kept + 1 != self.count() {
            return self.round_half_up(kept);
        }
        let exact = double.map_or(*self, |value| Self::of_text(format!("{value:.39e}").as_bytes()));
        let goes_up = match (exact.point, &exact.digits[..exact.count]).cmp(&(self.point, &self.digits[..self.count])) {
            Ordering::Equal => self.at(kept - 1) % 2 == 1,
            order => order.is_gt(),
        };
        self.round(kept, goes_up);
    }

    fn round(&mut self, kept: i32, goes_up: bool) {
        self.count = kept.clamp(0, self.count()) as usize;
        if goes_up {
            match self.digits[..self.count].iter().rposition(|&digit| digit != b'9') {
                Some(last) => (self.digits[last], self.count) = (self.digits[last] + 1, last + 1),
                None => (self.digits[0], self.count, self.point) = (b'1', 1, self.point + 1),
            }
        }
        self.drop_zeros();
    }
}
