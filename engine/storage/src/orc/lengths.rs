//! Sums the lengths of a column's lists. `orc-rust` allocates whatever they say, so a corrupt file could end the process.

use crate::parquet::thrift::varint;

/// None if the stream is malformed or holds a negative length.
pub fn total(stream: &[u8], is_version_2: bool) -> Option<u64> {
    let (mut input, mut total) = (Input { bytes: stream, position: 0 }, 0_u64);
    while input.position < stream.len() {
        let run = if is_version_2 { input.run_v2() } else { input.run_v1() }?;
        total = run.into_iter().try_fold(total, |total, length| total.checked_add(length.try_into().ok()?))?;
    }
    Some(total)
}

struct Input<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Input<'_> {
    fn byte(&mut self) -> Option<usize> {
        self.position += 1;
        self.bytes.get(self.position - 1).map(|&byte| byte.into())
    }

    fn varint(&mut self) -> Option<i64> {
        varint(self.bytes, &mut self.position).map(|value| value as i64)
    }

    fn unpack(&mut self, count: usize, width: usize) -> Option<Vec<i64>> {
        let packed = self.bytes.get(self.position..)?.get(..(count * width).div_ceil(8))?;
        self.position += packed.len();
        let bit = |at: usize| i64::from(packed[at / 8] >> (7 - at % 8) & 1);
        Some(
            (0..count)
                .map(|index| (index * width..(index + 1) * width).fold(0, |value, at| value << 1 | bit(at)))
                .collect(),
        )
    }

    fn run_v1(&mut self) -> Option<Vec<i64>> {
        match self.byte()? {
            literals @ 128.. => (literals..256).map(|_| self.varint()).collect(),
            repeats => {
                let (step, first) = (i64::from(self.byte()? as i8), self.varint()?);
                (0..repeats as i64 + 3).map(|index| first.checked_add(index * step)).collect()
            }
        }
    }

    fn run_v2(&mut self) -> Option<Vec<i64>> {
        let header = self.byte()?;
        if header >> 6 == 0 {
            return Some(self.unpack(1, 8 * ((header >> 3) + 1))?.repeat((header & 7) + 3));
        }
        let (code, count) = (header >> 1 & 31, ((header & 1) << 8 | self.byte()?) + 1);
        match header >> 6 {
            1 => self.unpack(count, width(code)),
            2 => self.patched(count, width(code)),
            _ => {
                let (mut values, step) = (vec![self.varint()?], self.varint()?);
                let step = (step as u64 >> 1) as i64 ^ -(step & 1);
                let later = if code == 0 {
                    vec![step.checked_abs()?; count.saturating_sub(2)]
                } else {
                    self.unpack(count.checked_sub(2)?, width(code))?
                };
                for distance in [step.checked_abs()?].into_iter().chain(later).take(count - 1) {
                    let last = values[values.len() - 1];
                    values.push(if step < 0 { last.checked_sub(distance) } else { last.checked_add(distance) }?);
                }
                Some(values)
            }
        }
    }

    /// Values above a base, a few of which get their high bits from a list of patches.
    fn patched(&mut self, count: usize, low_width: usize) -> Option<Vec<i64>> {
        let (third, fourth) = (self.byte()?, self.byte()?);
        let (base_width, patch_width) = (8 * ((third >> 5) + 1), width(third & 31));
        let base = Some(self.unpack(1, base_width)?[0]).filter(|base| base >> (base_width - 1) == 0)?;
        let (mut values, mut index) = (self.unpack(count, low_width)?, 0);
        let entry_width = (0..32).map(width).find(|&fitting| fitting > patch_width + (fourth >> 5))?;
        for entry in self.unpack(fourth & 31, entry_width)? {
            index += (entry as u64 >> patch_width) as usize;
            let high = i128::from(entry as u64 & ((1 << patch_width) - 1)) << low_width;
            *values.get_mut(index)? |= i64::try_from(high).ok()?;
        }
        values.into_iter().map(|value| value.checked_add(base)).collect()
    }
}

fn width(code: usize) -> usize {
    code.checked_sub(24).map_or(code + 1, |wide| [26, 28, 30, 32, 40, 48, 56, 64][wide])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_kind_of_run_is_summed() {
        let lengths: Vec<_> = (0..700).chain([3; 40]).chain((0..600).map(|index| index * index % 11)).collect();
        assert_eq!(
            total(&super::super::runs::integers(&lengths, false), true),
            Some(lengths.iter().sum::<i64>() as u64)
        );
        // Four times 7; then 10, 8, 7, 4; then 100 and 101 with 256 patched into the second.
        assert_eq!(total(&[0x01, 7], true), Some(28));
        assert_eq!(total(&[0xc2, 3, 10, 3, 0b0111_0000], true), Some(29));
        assert_eq!(total(&[0x8e, 1, 0x00, 0x01, 100, 0, 1, 0b1100_0000], true), Some(457));
        assert_eq!(total(&[0x01, 0xff, 9, 0xfe, 1, 2], false), Some(33));
        assert_eq!(total(&[0x7e, 0, 0xff, 0, 0, 0, 0, 0, 0, 0], true), None);
    }
}
