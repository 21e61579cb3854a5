//! Statistics and plan rewrites.
