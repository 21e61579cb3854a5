//! Which rows of a page are not null. A page stores values only for those.

use std::ops::Range;

use super::bytes::{Decoded, varint, word_at};
use super::hybrid::Hybrid;
use crate::simd::{collect, vectorized};

pub struct Presence {
    /// A bit per row, and a word to spare.
    words: Vec<u64>,
    /// For each word, the values before it.
    ranks: Vec<u32>,
}

impl Presence {
    /// Decodes one-bit definition levels from `levels` of the padded `bytes`. `None` if no row is null.
    pub fn decode(bytes: &[u8], levels: Range<usize>, rows: usize) -> Decoded<Option<Self>> {
        const SHORT: &str = "a page has fewer definition levels than rows";
        /// The most bits that are placed at once, so that they fit a word at any bit offset.
        const STEP: usize = 56;
        let runs = bytes.get(..levels.end).ok_or(SHORT)?;
        let mut position = levels.start;
        let first = varint(runs, &mut position).ok_or(SHORT)?;
        if first & 1 == 0 && first >> 1 >= rows as u64 && runs.get(position) == Some(&1) {
            return Ok(None);
        }
        // Nulls are marked, so that the common long runs of values cost nothing.
        let mut words = vec![0u64; rows / 64 + 2];
        let mut mark = |row: usize, nulls: u64| {
            words[row / 64] |= nulls << (row % 64);
            words[row / 64 + 1] |= nulls >> 1 >> (63 - row % 64);
        };
        let (mut position, mut row) = (levels.start, 0);
        while row < rows {
            // Mostly a short run without nulls is followed by a few packed bytes, and both fit one word.
            let word = word_at(bytes, position);
            let (first, len) = (row + usize::from(word as u8 >> 1), usize::from((word >> 16) as u8 >> 1));
            if word & 0x01_FF81 == 0x01_0100 && len <= 5 && first + len * 8 <= rows && position + 3 + len <= levels.end
            {
                mark(first, !word >> 24 & !(u64::MAX << (len * 8)));
                (position, row) = (position + 3 + len, first + len * 8);
                continue;
            }
            let header = varint(runs, &mut position).ok_or(SHORT)? as u32 as usize;
            let is_packed = header & 1 == 1;
            let (count, len) = if is_packed { (header >> 1 << 3, header >> 1) } else { (header >> 1, 1) };
            let end = rows.min(row + count);
            if position + (if is_packed { (end - row).div_ceil(8) } else { 1 }) > runs.len() {
                return Err(SHORT.into());
            }
            if is_packed || runs[position] == 0 {
                for (step, at) in (row..end).step_by(STEP).enumerate() {
                    let levels = if is_packed { word_at(bytes, position + step * STEP / 8) } else { 0 };
                    mark(at, !levels & !(u64::MAX << (end - at).min(STEP)));
                }
            }
            (position, row) = (position + len, end);
        }
        Ok(Self::of_nulls(words))
    }

    /// As `decode`, for a field of structs, whose values have the level `defined`.
    pub fn decode_nested(bytes: &[u8], levels: Range<usize>, rows: usize, defined: u32) -> Decoded<Option<Self>> {
        let levels = Hybrid::new(defined.ilog2() as usize + 1, levels)?.read(bytes, 0..rows, rows)?;
        if vectorized!(levels.iter().fold(true, |all, &level| all & (level == defined))) {
            return Ok(None);
        }
        let nulls = |levels: &[u32]| levels.iter().rfold(0, |word, &level| word << 1 | u64::from(level != defined));
        let mut words = collect(levels.chunks(64).map(nulls));
        words.resize(rows / 64 + 2, 0);
        Ok(Self::of_nulls(words))
    }

    fn of_nulls(mut words: Vec<u64>) -> Option<Self> {
        if words.iter().all(|&nulls| nulls == 0) {
            return None;
        }
        let mut values = 0;
        let ranks = vectorized!(collect(words.iter_mut().map(|word| {
            *word = !*word;
            values += word.count_ones();
            values - word.count_ones()
        })));
        Some(Self { words, ranks })
    }

    /// The values before `row`.
    #[inline(always)]
    pub fn rank(&self, row: usize) -> usize {
        (self.ranks[row / 64] + (self.words[row / 64] & !(u64::MAX << (row % 64))).count_ones()) as usize
    }

    #[inline(always)]
    pub fn has(&self, row: usize) -> bool {
        self.words[row / 64] >> (row % 64) & 1 == 1
    }

    /// Spreads the codes of the values in `rows` over those rows, with `null` for the others.
    pub fn expand(&self, mut codes: Vec<u32>, rows: Range<usize>, null: u32) -> Vec<u32> {
        let padded = rows.len().next_multiple_of(64);
        codes.resize(padded, null);
        let (mut output, spreader) = (Vec::<u32>::with_capacity(padded), Spreader::new());
        let (words, shift) = (&self.words[rows.start / 64..][..=padded / 64], rows.start % 64);
        let (source, target) = (codes.as_ptr(), output.as_mut_ptr().cast::<[u32; 8]>());
        vectorized!({
            let (mut source, mut target) = (source, target);
            for pair in words.windows(2) {
                for byte in (pair[0] >> shift | pair[1] << 1 << (63 - shift)).to_le_bytes() {
                    // SAFETY: each step reads and writes eight codes, moves on by at most that, and both buffers have
                    // eight for each step.
                    unsafe {
                        target.write(spreader.spread(&*source.cast(), byte, null));
                        (source, target) = (source.add(byte.count_ones() as usize), target.add(1));
                    }
                }
            }
        });
        // SAFETY: at least this many codes were written.
        unsafe { output.set_len(rows.len()) };
        output
    }
}

/// For each byte and bit, how many set bits are below it; -1 where it is clear.
static SOURCES: [[i8; 8]; 256] = {
    let mut table = [[-1; 8]; 256];
    let mut index = 0;
    while index < 256 * 8 {
        let (byte, bit) = (index / 8, index % 8);
        if byte >> bit & 1 == 1 {
            table[byte][bit] = (byte & ((1 << bit) - 1)).count_ones() as i8;
        }
        index += 1;
    }
    table
};

struct Spreader {
    #[cfg(target_arch = "x86_64")]
    has_avx2: bool,
}

impl Spreader {
    fn new() -> Self {
        Self {
            #[cfg(target_arch = "x86_64")]
            has_avx2: crate::simd::Level::current() >= crate::simd::Level::Avx2,
        }
    }

    /// Puts the leading `codes` at the set bits of `mask`.
    #[inline(always)]
    fn spread(&self, codes: &[u32; 8], mask: u8, null: u32) -> [u32; 8] {
        let sources = SOURCES[usize::from(mask)];
        #[cfg(target_arch = "x86_64")]
        if self.has_avx2 {
            use std::arch::x86_64::{
                _mm_cvtsi64_si128, _mm256_blendv_epi8, _mm256_cvtepi8_epi32, _mm256_permutevar8x32_epi32,
                _mm256_set1_epi32,
            };
            // SAFETY: the processor has AVX2, and no memory is touched.
            return bytemuck::cast(unsafe {
                let sources = _mm256_cvtepi8_epi32(_mm_cvtsi64_si128(bytemuck::cast(sources)));
                let spread = _mm256_permutevar8x32_epi32(bytemuck::cast(*codes), sources);
                _mm256_blendv_epi8(spread, _mm256_set1_epi32(null as i32), sources)
            });
        }
        sources.map(|source| std::hint::select_unpredictable(source < 0, null, codes[source as usize % 8]))
    }
}
