//! Snappy decompression, tuned for pages, whose elements are mostly a few bytes long.
//!
//! A plain decoder must finish reading one tag before it can find the next, and mispredicts which kind it is. This one
//! first works out, with vector instructions, how far an element would reach from every byte of a block, so that finding
//! the next takes one load. A 64-bit value is nearly always a short literal and a copy of its high bytes, and such
//! pairs are decoded in one step.

use std::hint::select_unpredictable;
use std::ops::Range;

use super::bytes::varint;
use crate::simd::vectorized;

/// The input bytes that are surveyed at a time.
const BLOCK: usize = 512;
/// What is copied for every short element.
const CHUNK: usize = 16;
const LONGEST_COPY: usize = 64;
/// The input that must follow a block, for elements that start within it.
const MARGIN: usize = CHUNK + 8;
/// The most output that a block's short elements make.
const BLOCK_OUTPUT: usize = BLOCK * CHUNK / 2 + 2 * CHUNK;
/// The most that its words make, each of which takes at least four bytes.
const WORDS_OUTPUT: usize = BLOCK * 2 + 2 * CHUNK;
/// How often the faster methods are tried again.
const BLOCKS_PER_TRIAL: usize = 32;

type Block = [u8; BLOCK + MARGIN];

/// Returns the bytes written; `None` if `input` is malformed or does not fit.
pub fn decompress(input: &[u8], output: &mut [u8]) -> Option<usize> {
    let mut read = 0;
    let len = usize::try_from(varint(input, &mut read)?).ok()?;
    let output = output.get_mut(..len)?;
    let mut survey =
        Survey { steps: [0; BLOCK + MARGIN], offsets: [0; BLOCK], lens: [0; BLOCK], strides: [0; BLOCK + MARGIN] };
    let (mut written, mut method, mut blocks) = (0, Method::OneByOne, 0usize);
    while read < input.len() {
        // `singles` counts the elements that are decoded without a survey.
        let (start, mut singles) = (read, 0);
        let room = if method == Method::Words { WORDS_OUTPUT } else { BLOCK_OUTPUT };
        let is_roomy = |written: usize| written >= 256 && written + room <= len;
        match input[read..].first_chunk().filter(|_| method != Method::OneByOne && is_roomy(written)) {
            None => {
                let end = input.len().min(start + BLOCK);
                while read < end {
                    let count;
                    (read, written, count) = vectorized!(usual_elements(input, read..end, output, written));
                    singles += count;
                    if read < end {
                        (read, written) = any_element(input, read, output, written)?;
                        singles += 1;
                    }
                }
            }
            Some(block) => {
                let (are_words, reach) = (method == Method::Words, (written / 256 - 1).try_into().unwrap_or(u8::MAX));
                vectorized!(if are_words {
                    survey.find_words(block, reach)
                } else {
                    survey.find_elements(block, reach)
                });
                while read < start + BLOCK && is_roomy(written) && singles < BLOCK / 16 {
                    let at;
                    let decode = crate::simd::once(
                        #[inline(always)]
                        || match are_words {
                            // SAFETY: the survey is of this block and kind, and no offset in `reach` is above `written`.
                            true => unsafe { survey.words(block, read - start, output, written) },
                            // SAFETY: as above.
                            false => unsafe { survey.elements(block, read - start, output, written) },
                        },
                    );
                    (at, written) = vectorized!(decode());
                    read = start + at;
                    if at < BLOCK {
                        (read, written) = any_element(input, read, output, written)?;
                        singles += 1;
                    }
                }
            }
        }
        blocks += 1;
        method = match method {
            Method::OneByOne if singles >= BLOCK / 8 && blocks % BLOCKS_PER_TRIAL == 1 => Method::Words,
            Method::OneByOne => Method::OneByOne,
            Method::Words if singles < BLOCK / 16 => Method::Words,
            Method::Elements if singles >= BLOCK / 32 => Method::OneByOne,
            Method::Elements if blocks.is_multiple_of(BLOCKS_PER_TRIAL) => Method::Words,
            _ => Method::Elements,
        };
    }
    (written == len).then_some(len)
}

/// How the next block is decoded, which depends on how the last one went.
#[derive(Clone, Copy, PartialEq)]
enum Method {
    /// Without a survey, which does not pay for few or long elements.
    OneByOne,
    Elements,
    Words,
}

/// Whether `input` is nothing but one literal of `len` bytes, which is how what does not compress is stored.
pub fn is_one_literal(input: &[u8], len: usize) -> bool {
    let mut read = 0;
    varint(input, &mut read) == Some(len as u64)
        && matches!(input[read..], [0xF4, low, high, ref rest @ ..] if rest.len() == len && usize::from(u16::from_le_bytes([low, high])) + 1 == len)
}

/// What would be decoded from each byte of a block, if a tag were there.
struct Survey {
    /// The input that it takes; zero where [`any_element`] is needed, and beyond the block.
    steps: [u8; BLOCK + MARGIN],
    /// Zero for a literal.
    offsets: [u16; BLOCK],
    lens: [u8; BLOCK],
    /// The input that two words take; zero where two do not follow.
    strides: [u8; BLOCK + MARGIN],
}

#[inline(always)]
fn all_if(condition: bool) -> u8 {
    0u8.wrapping_sub(condition.into())
}

#[inline(always)]
fn blend(mask: u8, then: u8, otherwise: u8) -> u8 {
    then & mask | otherwise & !mask
}

/// The high byte of a copy's offset, from its tag and the second byte after that.
#[inline(always)]
fn offset_high(tag: u8, second: u8) -> u8 {
    blend(all_if(tag & 1 == 1), tag >> 5, second)
}

// These loops keep to bytes and masks, which is what the compiler vectorises.
impl Survey {
    /// Finds the elements of up to [`CHUNK`] bytes whose source is apart from them, and whose offset's high byte is
    /// at most `reach`.
    #[inline(always)]
    fn find_elements(&mut self, block: &Block, reach: u8) {
        let (mut lows, mut highs) = ([0; BLOCK], [0; BLOCK]);
        for at in 0..BLOCK {
            let (tag, kind, is_literal) = (block[at], block[at] & 3, all_if(block[at] & 3 == 0));
            let len = blend(all_if(kind == 1), (tag >> 2 & 7) + 4, (tag >> 2) + 1);
            let (low, high) = (block[at + 1], offset_high(tag, block[at + 2]));
            let is_plain = all_if(kind != 3) & (all_if(high != 0) | all_if(low >= len)) & all_if(high <= reach);
            self.steps[at] = (is_literal | is_plain) & all_if(len <= CHUNK as u8) & (1 + (len & is_literal | kind));
            (lows[at], highs[at], self.lens[at]) = (low & !is_literal, high & !is_literal, len);
        }
        self.set_offsets(&lows, &highs);
    }

    /// Finds the literals that make eight bytes with the copy after them, whose offset is at least 8 and in `reach`.
    #[inline(always)]
    fn find_words(&mut self, block: &Block, reach: u8) {
        let (mut lows, mut highs) = ([0; BLOCK], [0; BLOCK]);
        for at in 0..BLOCK {
            let tag = block[at];
            let after = |len: u8, skip: usize| all_if(tag == (len - 1) << 2) & block[at + usize::from(len) + skip];
            let byte = |skip: usize| after(1, skip) | after(2, skip) | after(3, skip);
            let (copy, low, high) = (byte(1), byte(2), offset_high(byte(1), byte(3)));
            let is_near = all_if((copy & 0x1F).wrapping_add(tag) == 3 << 2 | 1);
            let is_far = all_if(copy.wrapping_add(tag) == 6 << 2 | 2);
            let is_plain = (all_if(high != 0) | all_if(low >= 8)) & all_if(high <= reach);
            self.steps[at] = (is_near | is_far) & is_plain & ((tag >> 2) + 3 + (copy & 3));
            (lows[at], highs[at]) = (low, high);
        }
        for at in 0..BLOCK {
            let after = |step: u8| all_if(self.steps[at] == step) & self.steps[at + usize::from(step)];
            let next = after(4) | after(5) | after(6) | after(7);
            self.strides[at] = all_if(next != 0) & (self.steps[at] + next);
        }
        self.set_offsets(&lows, &highs);
    }

    #[inline(always)]
    fn set_offsets(&mut self, lows: &[u8; BLOCK], highs: &[u8; BLOCK]) {
        (0..BLOCK).for_each(|at| self.offsets[at] = u16::from_le_bytes([lows[at], highs[at]]));
    }

    /// Decodes from `at` until the block ends or another element comes, and returns where.
    ///
    /// # Safety
    /// `find_elements` surveyed `block` last, with no offset above `written` in its reach.
    #[inline(always)]
    unsafe fn elements(&self, block: &Block, mut at: usize, output: &mut [u8], written: usize) -> (usize, usize) {
        assert!(at < BLOCK && written + BLOCK_OUTPUT <= output.len());
        let start = output.as_mut_ptr();
        // SAFETY: a step is shorter than `MARGIN`, and is not zero only within the block. A copy starts within the
        // output, which has room for a chunk for every two bytes of the block. A chunk is read before it is written.
        unsafe {
            let mut target = start.add(written);
            while let step @ 1.. = *self.steps.get_unchecked(at) {
                let offset = usize::from(*self.offsets.get_unchecked(at));
                let from =
                    select_unpredictable(offset == 0, block.as_ptr().add(at + 1), target.sub(offset).cast_const());
                target.cast::<[u8; CHUNK]>().write(from.cast::<[u8; CHUNK]>().read());
                (at, target) = (at + usize::from(step), target.add(usize::from(*self.lens.get_unchecked(at))));
            }
            (at, target.offset_from_unsigned(start))
        }
    }

    /// Like `elements`.
    ///
    /// # Safety
    /// `find_words` surveyed `block` last, with no offset above `written` in its reach.
    #[inline(always)]
    unsafe fn words(&self, block: &Block, mut at: usize, output: &mut [u8], written: usize) -> (usize, usize) {
        assert!(at < BLOCK && written >= 8 && written + WORDS_OUTPUT <= output.len());
        let start = output.as_mut_ptr();
        // SAFETY: as in `elements`, with room for a word for every four bytes of the block.
        unsafe {
            let mut target = start.add(written);
            let earlier =
                |target: *mut u8, offset: u16| u64::from_le(target.sub(offset.into()).cast::<u64>().read_unaligned());
            let mut last = earlier(target, 8);
            let mut word = |at: usize| {
                let literal = u64::from_le(block.as_ptr().add(at + 1).cast::<u64>().read_unaligned());
                let (offset, mask) =
                    (*self.offsets.get_unchecked(at), LITERAL_MASKS[usize::from(*block.get_unchecked(at))]);
                // Sorted values copy from the one before, which need not wait for memory.
                last = (if offset == 8 { last } else { earlier(target, offset) }) & !mask | literal & mask;
                target.cast::<u64>().write_unaligned(last.to_le());
                target = target.add(8);
                at + usize::from(*self.steps.get_unchecked(at))
            };
            while let stride @ 1.. = *self.strides.get_unchecked(at) {
                let second = word(at);
                word(second);
                at += usize::from(stride);
            }
            if *self.steps.get_unchecked(at) != 0 {
                at = word(at);
            }
            (at, target.offset_from_unsigned(start))
        }
    }
}

/// By its tag, the bytes of a word that a literal gives.
static LITERAL_MASKS: [u64; 256] = {
    let mut masks = [0; 256];
    (masks[0], masks[1 << 2], masks[2 << 2]) = (0xFF, 0xFFFF, 0xFF_FFFF);
    masks
};

/// Decodes the elements that start in `tags` without branching on their kinds or lengths, as suits text. It stops
/// at one that [`any_element`] must decode, and returns where, and how many came before it.
#[inline(always)]
fn usual_elements(input: &[u8], tags: Range<usize>, output: &mut [u8], mut written: usize) -> (usize, usize, usize) {
    let (mut read, mut count) = (tags.start, 0);
    while read < tags.end
        && let Some([tag, rest @ ..]) = input[read..].first_chunk::<{ 1 + LONGEST_COPY }>()
        && written + LONGEST_COPY <= output.len()
    {
        let Tag { step, len, offset_mask, offset_high } = TAGS[usize::from(*tag)];
        let offset = usize::from(u16::from_le_bytes([rest[0], rest[1]]) & offset_mask | offset_high);
        let is_literal = offset_mask == 0;
        if (step == 0) | (offset > written) | (!is_literal & (offset < len.into())) {
            break;
        }
        let Some(earlier) = output[written - offset..].first_chunk() else { break };
        let bytes = *select_unpredictable(is_literal, rest, earlier);
        output[written..][..LONGEST_COPY].copy_from_slice(&bytes);
        (read, written, count) = (read + usize::from(step), written + usize::from(len), count + 1);
    }
    (read, written, count)
}

#[derive(Clone, Copy)]
#[repr(align(8))]
struct Tag {
    /// The input that its element takes; zero for long literals and four-byte offsets.
    step: u8,
    len: u8,
    /// What the next two bytes give of a copy's offset, and what the tag gives.
    offset_mask: u16,
    offset_high: u16,
}

static TAGS: [Tag; 256] = {
    let (mut tags, mut at) = ([Tag { step: 0, len: 0, offset_mask: 0, offset_high: 0 }; 256], 0);
    while at < 256 {
        let size = at as u8 >> 2;
        tags[at] = match at & 3 {
            0 if size < 60 => Tag { step: size + 2, len: size + 1, offset_mask: 0, offset_high: 0 },
            1 => Tag { step: 2, len: (size & 7) + 4, offset_mask: 0xFF, offset_high: at as u16 >> 5 << 8 },
            2 => Tag { step: 3, len: size + 1, offset_mask: 0xFFFF, offset_high: 0 },
            _ => tags[at],
        };
        at += 1;
    }
    tags
};

/// Copies `len` bytes, and where there is room some more, which is faster than a call for exactly those.
#[inline(always)]
fn copy_literal(from: &[u8], to: &mut [u8], len: usize) -> Option<()> {
    match (from.first_chunk::<64>(), to.first_chunk_mut()) {
        (Some(from), Some(to)) if len <= 64 => *to = *from,
        _ => to.get_mut(..len)?.copy_from_slice(from.get(..len)?),
    }
    Some(())
}

#[inline(always)]
fn any_element(input: &[u8], read: usize, output: &mut [u8], written: usize) -> Option<(usize, usize)> {
    let tag = usize::from(input[read]);
    let number = |bytes: usize| {
        Some(input.get(read + 1..read + 1 + bytes)?.iter().rfold(0, |number, &byte| number << 8 | usize::from(byte)))
    };
    let (extra, len, offset) = match tag & 3 {
        0 => {
            let extra = (tag >> 2).saturating_sub(59);
            let (start, len) = (read + 1 + extra, 1 + if extra == 0 { tag >> 2 } else { number(extra)? });
            copy_literal(input.get(start..)?, &mut output[written..], len)?;
            return Some((start + len, written + len));
        }
        1 => (1, (tag >> 2 & 7) + 4, tag >> 5 << 8 | number(1)?),
        2 => (2, (tag >> 2) + 1, number(2)?),
        _ => (4, (tag >> 2) + 1, number(4)?),
    };
    let start = written.checked_sub(offset).filter(|_| offset > 0 && written + len <= output.len())?;
    if len <= CHUNK && offset >= len && written + CHUNK <= output.len() {
        output.copy_within(start..start + CHUNK, written);
        return Some((read + 1 + extra, written + len));
    }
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

    /// Phrases of all lengths that recur, some of them runs of one letter.
    fn text(random: &mut StdRng) -> Vec<u8> {
        let longest = 1 << random.random_range(2..8);
        let mut phrase = |_| {
            let letters = b'a'..=random.random_range(b'a'..=b'z');
            (0..random.random_range(1..=longest)).map(|_| random.random_range(letters.clone())).collect()
        };
        let phrases: Vec<Vec<u8>> = (0..100).map(&mut phrase).collect();
        (0..1 << random.random_range(0..13)).flat_map(|_| phrases.choose(random).unwrap()).copied().collect()
    }

    fn numbers(random: &mut StdRng) -> Vec<u8> {
        let (limit, width) = (1u64 << random.random_range(0..40), random.random_range(1..=8));
        let count = 1 << random.random_range(0..14);
        (0..count).flat_map(|_| random.random_range(0..limit).to_le_bytes().into_iter().take(width)).collect()
    }

    #[test]
    fn agrees_with_the_general_decoder_on_whole_and_damaged_input() {
        let mut random = StdRng::seed_from_u64(3);
        for round in 0..3000 {
            let original = if round % 2 == 0 { numbers(&mut random) } else { text(&mut random) };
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
