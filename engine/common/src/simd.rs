//! Run-time choice of vector instructions.
//!
//! A loop is written once, in portable code, and compiled for each instruction set by [`vectorized!`](crate::vectorized).
//! Only the native runtime's threads choose anything but the portable one.

use std::cell::Cell;

use crate::Settings;
use crate::settings::INSTRUCTION_SET;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    Portable,
    Avx2,
    Avx512,
}

thread_local! {
    /// Never above what the processor has.
    static LEVEL: Cell<Level> = const { Cell::new(Level::Portable) };
}

impl Level {
    pub const ALL: [Self; 3] = [Self::Portable, Self::Avx2, Self::Avx512];

    pub fn allowed_by(settings: &Settings) -> Self {
        if settings.is(&INSTRUCTION_SET, "portable") {
            Self::Portable
        } else if settings.is(&INSTRUCTION_SET, "avx2") {
            Self::Avx2
        } else {
            Self::Avx512
        }
    }

    fn detected() -> Self {
        #[cfg(target_arch = "x86_64")]
        {
            use std::arch::is_x86_feature_detected as has;
            if has!("avx2") && has!("bmi1") && has!("bmi2") && has!("lzcnt") && has!("popcnt") {
                let wide = has!("avx512f") && has!("avx512bw") && has!("avx512dq") && has!("avx512vl");
                return if wide { Self::Avx512 } else { Self::Avx2 };
            }
        }
        Self::Portable
    }

    /// Makes this thread's kernels use at most this level.
    pub fn apply(self) {
        LEVEL.set(self.min(Self::detected()));
    }

    #[inline]
    pub fn current() -> Self {
        LEVEL.get()
    }
}

/// Runs a block compiled for this thread's instruction set. Only what is inlined into the block gains, and a loop's
/// closure should be `move`, so that what it captures stays in registers.
/// The variants are declared where the macro is used, so that profiles name them after their caller.
#[macro_export]
macro_rules! vectorized {
    ($body:expr) => {{
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt"))]
        unsafe fn avx2<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx2,bmi1,bmi2,lzcnt,popcnt"))]
        #[cfg_attr(target_arch = "x86_64", target_feature(enable = "avx512f,avx512bw,avx512dq,avx512vl"))]
        unsafe fn avx512<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        let body = $crate::simd::once(
            #[inline(always)]
            || $body,
        );
        match $crate::simd::Level::current() {
            // SAFETY: the level is never above what was detected.
            $crate::simd::Level::Avx512 => unsafe { avx512(body) },
            // SAFETY: as above.
            $crate::simd::Level::Avx2 => unsafe { avx2(body) },
            $crate::simd::Level::Portable => $crate::simd::portable(body),
        }
    }};
}

#[inline(always)]
pub fn once<R, F: FnOnce() -> R>(body: F) -> F {
    body
}

#[inline(never)]
pub fn portable<R>(body: impl FnOnce() -> R) -> R {
    body()
}
