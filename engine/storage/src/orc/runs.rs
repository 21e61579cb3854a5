//! ORC's run-length encodings, for writing.

use arrow::buffer::BooleanBuffer;

/// The bit widths that are quick to pack, each with its code.
const WIDTHS: [(u32, u8); 11] =
    [(1, 0), (2, 1), (4, 3), (8, 7), (16, 15), (24, 23), (32, 27), (40, 28), (48, 29), (56, 30), (64, 31)];
const LONGEST_RUN: usize = 512;
/// A shorter progression is not worth interrupting packed values for.
const SHORTEST_PROGRESSION: usize = 16;

pub fn varint(mut value: u128, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn zigzag(value: i64) -> u64 {
    (value << 1 ^ value >> 63) as u64
}

/// Version 2 of the encoding of integers.
pub fn integers(mut values: &[i64], is_signed: bool) -> Vec<u8> {
    const DIRECT: u8 = 0x40;
    const DELTA: u8 = 0xc0;
    let encoded = |value: i64| if is_signed { zigzag(value) } else { value as u64 };
    let mut out = Vec::new();
    while !values.is_empty() {
        let block = &values[..values.len().min(LONGEST_RUN)];
        // Readers of narrower columns add in their own width, so steps stay small.
        let step =
            block.get(1).and_then(|second| second.checked_sub(block[0])).filter(|step| step.unsigned_abs() < 1 << 14);
        let steady =
            1 + block.windows(2).take_while(|pair| step.is_some() && pair[1].checked_sub(pair[0]) == step).count();
        let header =
            |kind: u8, code: u8, length: usize| [kind | code << 1 | ((length - 1) >> 8) as u8, (length - 1) as u8];
        if let Some(step) = step.filter(|_| steady >= SHORTEST_PROGRESSION) {
            out.extend(header(DELTA, 0, steady));
            varint(encoded(block[0]).into(), &mut out);
            varint(zigzag(step).into(), &mut out);
            values = &values[steady..];
            continue;
        }
        let bits = u64::BITS - block.iter().fold(0, |all, &value| all | encoded(value)).leading_zeros();
        let (width, code) = WIDTHS[WIDTHS.partition_point(|(width, _)| *width < bits)];
        out.extend(header(DIRECT, code, block.len()));
        if width < 8 {
            let pack = |group: &[i64]| {
                group
                    .iter()
                    .zip(1..)
                    .fold(0, |byte, (&value, place)| byte | (encoded(value) as u8) << (8 - place * width))
            };
            out.extend(block.chunks(8 / width as usize).map(pack));
        } else {
            for &value in block {
                out.extend_from_slice(&(encoded(value) << (64 - width)).to_be_bytes());
                out.truncate(out.len() - 8 + width as usize / 8);
            }
        }
        values = &values[block.len()..];
    }
    out
}

pub fn bytes(mut values: &[u8]) -> Vec<u8> {
    const SHORTEST_REPEAT: usize = 3;
    let mut out = Vec::new();
    while let Some(&first) = values.first() {
        let mut length = values.iter().take(127 + SHORTEST_REPEAT).take_while(|&&value| value == first).count();
        if length >= SHORTEST_REPEAT {
            out.extend([(length - SHORTEST_REPEAT) as u8, first]);
        } else {
            let block = &values[..values.len().min(128)];
            length = block
                .windows(SHORTEST_REPEAT)
                .position(|run| run[0] == run[1] && run[1] == run[2])
                .unwrap_or(block.len());
            out.push((length as u8).wrapping_neg());
            out.extend(&block[..length]);
        }
        values = &values[length..];
    }
    out
}

pub fn booleans(values: &BooleanBuffer) -> Vec<u8> {
    bytes(&values.sliced()[..values.len().div_ceil(8)].iter().map(|byte| byte.reverse_bits()).collect::<Vec<_>>())
}
