//! Unpacks eight bit-packed values at a time.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::{
    __m256i, _mm256_and_si256, _mm256_loadu2_m128i, _mm256_set1_epi32, _mm256_shuffle_epi8, _mm256_srlv_epi32,
    _mm256_storeu_si256,
};

pub struct Unpacker {
    width: usize,
    /// For each value, the four bytes of its half that hold it, and its shift within them.
    #[cfg(target_arch = "x86_64")]
    lanes: Option<(__m256i, __m256i)>,
}

impl Unpacker {
    pub fn new(width: usize) -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use crate::simd::Level;
            let bits: [u32; 8] = std::array::from_fn(|value| (value * width - value / 4 * (width / 2 * 8)) as u32);
            let bytes = bits.map(|bit| bit / 8 * 0x0101_0101 + 0x0302_0100);
            let lanes = (bytemuck::cast(bytes), bytemuck::cast(bits.map(|bit| bit % 8)));
            Self { width, lanes: (Level::current() >= Level::Avx2 && width <= 25).then_some(lanes) }
        }
        #[cfg(not(target_arch = "x86_64"))]
        Self { width }
    }

    /// # Safety
    /// 40 bytes must be readable at `source`, and eight values writable at `target`.
    #[inline(always)]
    pub unsafe fn group(&self, source: *const u8, target: *mut u32) {
        let mask = (1u64 << self.width) - 1;
        #[cfg(target_arch = "x86_64")]
        if let Some((bytes, shifts)) = self.lanes {
            // SAFETY: there are lanes only where the processor has AVX2, and the halves end within 28 bytes.
            return unsafe {
                let halves = _mm256_loadu2_m128i(source.add(self.width / 2).cast(), source.cast());
                let values = _mm256_srlv_epi32(_mm256_shuffle_epi8(halves, bytes), shifts);
                _mm256_storeu_si256(target.cast(), _mm256_and_si256(values, _mm256_set1_epi32(mask as i32)));
            };
        }
        for value in 0..8 {
            let bit = value * self.width;
            // SAFETY: the last word starts within 28 bytes.
            unsafe {
                let word = u64::from_le(source.add(bit / 8).cast::<u64>().read_unaligned());
                target.add(value).write((word >> (bit % 8) & mask) as u32);
            }
        }
    }
}
