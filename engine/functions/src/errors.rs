//! The errors of typing. A family keeps the conditions that only its kernels raise.

use fulmen_common::ErrorKind::{Analysis, IllegalArgument};
use fulmen_common::{Condition, DataType, Error};
use itertools::Itertools;

pub const UNRESOLVED_ROUTINE: Condition = Condition::new("UNRESOLVED_ROUTINE", "42883", Analysis);
pub const WRONG_NUM_ARGS: Condition = Condition::new("WRONG_NUM_ARGS.WITHOUT_SUGGESTION", "42605", Analysis);
pub const NON_FOLDABLE_ARGUMENT: Condition = Condition::new("NON_FOLDABLE_ARGUMENT", "42K08", Analysis);
/// For what Java's libraries refuse, which has no condition in Spark.
pub const ILLEGAL_ARGUMENT: Condition = Condition::new("INVALID_PARAMETER_VALUE", "22023", IllegalArgument);
pub const UNSUPPORTED_CLAUSE: Condition =
    Condition::new("INVALID_SQL_SYNTAX.FUNCTION_WITH_UNSUPPORTED_SYNTAX", "42000", Analysis);

/// A `DATATYPE_MISMATCH` of the given subclass.
pub fn mismatch(subclass: &str, message: impl Into<String>) -> Error {
    Condition { name: format!("DATATYPE_MISMATCH.{subclass}").into(), sqlstate: "42K09".into(), kind: Analysis }
        .error(message)
}

pub fn quoted<'a>(types: impl IntoIterator<Item = &'a DataType>) -> String {
    types.into_iter().map(|data_type| format!("\"{}\"", data_type.sql())).join(", ")
}
