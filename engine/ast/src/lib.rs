//! The unresolved Spark plan.
