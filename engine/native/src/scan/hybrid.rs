//! Dictionary codes and booleans: runs of one repeated value alternating with bit-packed runs.

use std::ops::Range;

use super::bytes::{Decoded, PADDING, varint, word_at};
use super::unpack::Unpacker;
use crate::simd::vectorized;

/// Slots that may be written past the wanted values, which lets short runs be written without a loop.
const SLACK: usize = 24;

/// Reads forwards only.
#[derive(Clone)]
pub struct Hybrid {
    width: usize,
    /// The runs that are yet to be parsed.
    unread: Range<usize>,
    /// The values of the current run.
    values: Range<usize>,
    run: Run,
}

#[derive(Clone, Copy)]
enum Run {
    Repeated(u32),
    /// Where its bytes start.
    Packed(usize),
}

impl Hybrid {
    pub fn new(width: usize, bytes: Range<usize>) -> Decoded<Self> {
        if width > 32 {
            return Err("dictionary codes are over 32 bits wide".into());
        }
        Ok(Self { width, unread: bytes, values: 0..0, run: Run::Repeated(0) })
    }

    /// Plain booleans are one packed run without a header.
    pub fn packed_bits(bytes: Range<usize>) -> Self {
        Self { width: 1, unread: bytes.end..bytes.end, values: 0..bytes.len() * 8, run: Run::Packed(bytes.start) }
    }

    #[inline(always)]
    fn mask(&self) -> u64 {
        (1 << self.width) - 1
    }

    /// Moves to the run that holds `value`.
    #[inline(always)]
    fn seek(&mut self, bytes: &[u8], value: usize) -> Decoded<()> {
        while value >= self.values.end {
            let header = varint(&bytes[..self.unread.end], &mut self.unread.start);
            let header = header.ok_or("a page has fewer values than its header says")? as u32 as usize;
            let (start, left) = (self.unread.start, self.unread.len());
            let count = if header & 1 == 0 {
                self.run = Run::Repeated((word_at(bytes, start) & self.mask()) as u32);
                self.unread.start += self.width.div_ceil(8);
                if self.width > left * 8 { 0 } else { header >> 1 }
            } else {
                let len = (header >> 1) * self.width;
                self.run = Run::Packed(start);
                self.unread.start += len;
                // Some writers leave out the padding of the last group.
                if len > left { left * 8 / self.width } else { (header >> 1) * 8 }
            };
            self.values = self.values.end..self.values.end + count;
        }
        Ok(())
    }

    #[inline(always)]
    fn packed_value(&self, bytes: &[u8], start: usize, value: usize) -> u32 {
        let bit = (value - self.values.start) * self.width;
        (word_at(bytes, start + bit / 8) >> (bit % 8) & self.mask()) as u32
    }

    /// `bytes` must go on for [`PADDING`] after the runs.
    pub fn read(&mut self, bytes: &[u8], values: Range<usize>, capacity: usize) -> Decoded<Vec<u32>> {
        assert!(self.unread.end + PADDING <= bytes.len() && self.values.start <= values.start);
        let mut output = Vec::<u32>::with_capacity(values.len().max(capacity) + SLACK);
        let (target, unpacker) = (output.as_mut_ptr(), Unpacker::new(self.width));
        *self = vectorized!({
            // A copy stays in registers.
            let (mut this, mut next) = (self.clone(), values.start);
            while next < values.end {
                this.seek(bytes, next)?;
                let end = values.end.min(this.values.end);
                let slot = |value: usize| target.wrapping_add(value - values.start);
                match this.run {
                    Run::Repeated(value) => loop {
                        // SAFETY: `next` is a wanted value, and `SLACK` slots follow the last of those.
                        unsafe { slot(next).cast::<[u32; SLACK]>().write([value; SLACK]) };
                        next += SLACK;
                        if next >= end {
                            break;
                        }
                    },
                    Run::Packed(start) => {
                        while next < end && !(next - this.values.start).is_multiple_of(8) {
                            // SAFETY: `next` is a wanted value.
                            unsafe { slot(next).write(this.packed_value(bytes, start, next)) };
                            next += 1;
                        }
                        let mut group = start + (next - this.values.start) / 8 * this.width;
                        while next < end {
                            // SAFETY: `seek` counts only values that start within the runs, and `PADDING` follows
                            // those. The output is as above.
                            unsafe { unpacker.group(bytes.as_ptr().add(group), slot(next)) };
                            (group, next) = (group + this.width, next + 8);
                        }
                    }
                }
                next = end;
            }
            Decoded::Ok(this)
        })?;
        // SAFETY: the runs covered every wanted value.
        unsafe { output.set_len(values.len()) };
        Ok(output)
    }

    /// Replaces each of the ascending `values` with its code.
    pub fn pick(&mut self, bytes: &[u8], values: &mut [u32]) -> Decoded<()> {
        *self = vectorized!({
            let mut this = self.clone();
            for value in values {
                this.seek(bytes, *value as usize)?;
                *value = match this.run {
                    Run::Repeated(code) => code,
                    Run::Packed(start) => this.packed_value(bytes, start, *value as usize),
                };
            }
            Decoded::Ok(this)
        })?;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;
    use crate::simd::Level;

    fn encode(random: &mut StdRng, width: usize) -> (Vec<u8>, Vec<u32>) {
        let (mut bytes, mut values) = (Vec::new(), Vec::new());
        for _ in 0..30 {
            let (count, repeats) = (random.random_range(1..60), random.random::<bool>());
            let mut value = || (random.random::<u64>() & ((1 << width) - 1)) as u32;
            bytes.push((count << 1 | usize::from(!repeats)) as u8);
            if repeats {
                let value = value();
                bytes.extend(&value.to_le_bytes()[..width.div_ceil(8)]);
                values.extend(vec![value; count]);
            } else {
                let run: Vec<u32> = (0..count * 8).map(|_| value()).collect();
                let bit = |bit: usize| (run[bit / width] >> (bit % width) & 1) as u8;
                bytes.extend((0..count * width).map(|byte| (0..8).map(|at| bit(byte * 8 + at) << at).sum::<u8>()));
                values.extend(run);
            }
        }
        (bytes, values)
    }

    #[test]
    fn reads_and_picks_every_width_at_every_level() {
        let mut random = StdRng::seed_from_u64(4);
        for (level, width) in itertools::iproduct!(Level::ALL, 0..=32) {
            level.apply();
            let (mut bytes, values) = encode(&mut random, width);
            let mut decoder = Hybrid::new(width, 0..bytes.len()).unwrap();
            bytes.extend([0xFF; PADDING]);
            let mut next = 0;
            while next + 200 < values.len() {
                let range = next + random.random_range(0..20)..next + random.random_range(20..190);
                assert_eq!(decoder.read(&bytes, range.clone(), 0).unwrap(), values[range.clone()]);
                let mut picked = [range.end as u32, range.end as u32 + 5];
                decoder.pick(&bytes, &mut picked).unwrap();
                assert_eq!(picked, [values[range.end], values[range.end + 5]]);
                next = range.end + 6;
            }
            assert!(decoder.read(&bytes, next..values.len() + 1, 0).is_err());
        }
    }
}
