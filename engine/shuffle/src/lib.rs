//! Partitioning, shuffle files and their transfer.
