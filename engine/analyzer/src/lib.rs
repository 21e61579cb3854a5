//! Resolves and types the unresolved plan.
