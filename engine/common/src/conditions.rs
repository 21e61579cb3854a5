//! Error conditions that several crates raise. A crate keeps those that only it raises.

use crate::error::Condition;
use crate::error::ErrorKind::{Analysis, Execution, IllegalArgument, OutOfMemory, Unsupported};

pub const FAILED_READ_FILE: Condition = Condition::new("FAILED_READ_FILE.NO_HINT", "KD001", Execution);
pub const FILE_NOT_EXIST: Condition = Condition::new("FAILED_READ_FILE.FILE_NOT_EXIST", "KD001", Execution);
pub const INTERNAL_ERROR: Condition = Condition::new("INTERNAL_ERROR", "XX000", Execution);
pub const INVALID_CONF_VALUE: Condition = Condition::new("INVALID_CONF_VALUE.TYPE_MISMATCH", "22022", IllegalArgument);
pub const OPERATION_CANCELED: Condition = Condition::new("OPERATION_CANCELED", "HY008", Execution);
pub const OUT_OF_MEMORY: Condition = Condition::new("UNABLE_TO_ACQUIRE_MEMORY", "53200", OutOfMemory);
pub const TABLE_OR_VIEW_NOT_FOUND: Condition = Condition::new("TABLE_OR_VIEW_NOT_FOUND", "42P01", Analysis);
pub const UNSUPPORTED_FEATURE: Condition = Condition::new("UNSUPPORTED_FEATURE", "0A000", Unsupported);
