//! Physical planning, choice of runtime and stages.
