//! Spark's function library.
