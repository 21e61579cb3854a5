//! The ways in which a Python function fails.

use fulmen_common::Condition;
use fulmen_common::ErrorKind::{Execution, Python};

pub const EXCEPTION: Condition = Condition::new("PYTHON_EXCEPTION", "38000", Python);
pub const WORKER_FAILED: Condition = Condition::new("PYTHON_WORKER_FAILED", "38000", Execution);
