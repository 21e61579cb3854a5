//! Snappy decompression for pages of numbers, which are mostly elements of a few bytes.
//!
//! General decoders branch on each element's kind and mispredict often on such data. This one looks the kind up.

use super::bytes::varint;

/// What the fast loop copies for every element.
const CHUNK: usize = 16;

/// Returns the bytes written; `None` if `input` is malformed or does not fit.
pub fn decompress(input: &[u8], output: &mut [u8]) -> Option<usize> {
    let mut read = 0;
    let len = usize::try_from(varint(input, &mut read)?).ok()?;
    let output = output.get_mut(..len)?;
    let mut written = 0;
    while read < input.len() {
        (read, written) = short_elements(input, read, output, written);
        if read < input.len() {
            (read, written) = any_element(input, read, output, written)?;
        }
    }
    (written == len).then_some(len)
}

/// For each tag: the element's length in the low byte, or 255 if the fast loop cannot copy it; and above that, the
/// part of a copy's offset that is in the tag.
static ELEMENTS: [u32; 256] = {
    let mut table = [0; 256];
    let mut tag = 0;
    while tag < 256 {
        let (len, offset) = match tag & 3 {
            0 | 2 => ((tag >> 2) + 1, 0),
            1 => ((tag >> 2 & 7) + 4, tag >> 5 << 8),
            _ => (255, 0),
        };
        table[tag] = (if len > CHUNK { 255 } else { len } | offset << 8) as u32;
        tag += 1;
    }
    table
};

/// Decodes while elements are short, do not overlap their source, and are far from both buffers' ends.
#[inline(always)]
fn short_elements(input: &[u8], mut read: usize, output: &mut [u8], mut written: usize) -> (usize, usize) {
    let (source, target) = (input.as_ptr(), output.as_mut_ptr());
    let (read_limit, write_limit) = (input.len().saturating_sub(CHUNK + 4), output.len().saturating_sub(CHUNK));
    while read < read_limit && written < write_limit {
        // SAFETY: over `CHUNK + 4` bytes of input remain.
        let word = u32::from_le(unsafe { source.add(read).cast::<u32>().read_unaligned() }) as usize;
        let (kind, entry) = (word & 3, ELEMENTS[word & 0xFF] as usize);
        let (len, is_literal) = (entry & 0xFF, kind == 0);
        let offset = (word >> 8 & !(usize::MAX << (8 * kind))) | entry >> 8;
        if (len > CHUNK) | (!is_literal & ((offset < len) | (offset > written))) {
            break;
        }
        let from = std::hint::select_unpredictable(
            is_literal,
            source.wrapping_add(read + 1),
            target.wrapping_add(written).wrapping_sub(offset).cast_const(),
        );
        // SAFETY: a literal has `CHUNK` bytes of input after its tag, a copy starts inside the output at or before
        // `written`, and `CHUNK` bytes of output follow `written`. The chunk is read whole before it is written.
        unsafe { target.add(written).cast::<[u8; CHUNK]>().write(from.cast::<[u8; CHUNK]>().read()) };
        written += len;
        read += 1 + std::hint::select_unpredictable(is_literal, (word >> 2 & 63) + 1, kind);
    }
    (read, written)
}

fn any_element(input: &[u8], read: usize, output: &mut [u8], written: usize) -> Option<(usize, usize)> {
    let tag = usize::from(input[read]);
    let number = |bytes: usize| {
        Some(input.get(read + 1..read + 1 + bytes)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    let (extra, len, offset) = match tag & 3 {
        0 => {
            let extra = (tag >> 2).saturating_sub(59);
            let (start, len) = (read + 1 + extra, 1 + if extra == 0 { tag >> 2 } else { number(extra)? });
            output.get_mut(written..written + len)?.copy_from_slice(input.get(start..start + len)?);
            return Some((start + len, written + len));
        }
        1 => (1, (tag >> 2 & 7) + 4, tag >> 5 << 8 | number(1)?),
        2 => (2, (tag >> 2) + 1, number(2)?),
        _ => (4, (tag >> 2) + 1, number(4)?),
    };
    let start = written.checked_sub(offset).filter(|_| offset > 0 && written + len <= output.len())?;
    let mut copied = 0;
    while copied < len {
        // What repeats doubles with each round.
        let count = (len - copied).min(offset + copied);
        output.copy_within(start..start + count, written + copied);
        copied += count;
    }
    Some((read + 1 + extra, written + len))
}

#[cfg(test)]
mod tests {
    use rand::prelude::*;

    use super::*;

    fn sample(random: &mut StdRng) -> Vec<u8> {
        let (limit, width) = (1u64 << random.random_range(0..40), random.random_range(1..=8));
        let count = 1 << random.random_range(0..14);
        (0..count).flat_map(|_| random.random_range(0..limit).to_le_bytes().into_iter().take(width)).collect()
    }

    #[test]
    fn agrees_with_the_general_decoder_on_whole_and_damaged_input() {
        let mut random = StdRng::seed_from_u64(3);
        for round in 0..1500 {
            let original = sample(&mut random);
            let mut compressed = snap::raw::Encoder::new().compress_vec(&original).unwrap();
            for _ in 0..round % 3 {
                *compressed.choose_mut(&mut random).unwrap() = random.random();
            }
            let (mut ours, mut theirs) = (vec![0; original.len()], vec![0; original.len()]);
            let expected = snap::raw::Decoder::new().decompress(&compressed, &mut theirs).ok();
            assert_eq!(decompress(&compressed, &mut ours), expected);
            assert_eq!(expected.map(|len| &ours[..len]), expected.map(|len| &theirs[..len]));
        }
    }
}
