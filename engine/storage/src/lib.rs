//! File formats, listings and footers.
