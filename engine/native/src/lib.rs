//! The SIMD runtime.
