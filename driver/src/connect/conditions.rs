//! The error conditions of the protocol itself.

use std::fmt::Display;

use fulmen_ast::MAX_DEPTH;
use fulmen_common::ErrorKind::{Analysis, Execution, IllegalArgument};
use fulmen_common::{Condition, Error, Result};

pub const CURSOR_DISCONNECTED: Condition = Condition::new("INVALID_CURSOR.DISCONNECTED", "HY109", Execution);
pub const INVALID_FORMAT: Condition = Condition::new("INVALID_HANDLE.FORMAT", "HY000", Execution);
pub const NOT_REATTACHABLE: Condition = Condition::new("INVALID_CURSOR.NOT_REATTACHABLE", "HY109", Execution);
pub const OPERATION_EXISTS: Condition = Condition::new("INVALID_HANDLE.OPERATION_ALREADY_EXISTS", "HY000", Execution);
pub const OPERATION_NOT_FOUND: Condition = Condition::new("INVALID_HANDLE.OPERATION_NOT_FOUND", "HY000", Execution);
pub const POSITION_GONE: Condition = Condition::new("INVALID_CURSOR.POSITION_NOT_AVAILABLE", "HY109", Execution);
pub const POSITION_NOT_FOUND: Condition = Condition::new("INVALID_CURSOR.POSITION_NOT_FOUND", "HY109", Execution);
pub const SESSION_CHANGED: Condition = Condition::new("INVALID_HANDLE.SESSION_CHANGED", "HY000", Execution);
pub const SESSION_CLOSED: Condition = Condition::new("INVALID_HANDLE.SESSION_CLOSED", "HY000", Execution);
pub const SESSION_NOT_FOUND: Condition = Condition::new("INVALID_HANDLE.SESSION_NOT_FOUND", "HY000", Execution);
pub const CLONE_TARGET_EXISTS: Condition =
    Condition::new("INVALID_CLONE_SESSION_REQUEST.TARGET_SESSION_ID_ALREADY_EXISTS", "42K04", Execution);
const TOO_COMPLEX: Condition = Condition::new("FAILED_TO_PARSE_TOO_COMPLEX", "54001", Analysis);
const INVALID_PLAN: Condition = Condition::new("CONNECT_INVALID_PLAN", "56K00", IllegalArgument);

pub fn invalid_plan(problem: impl Display) -> Error {
    INVALID_PLAN.error(format!("The request is invalid: {problem}."))
}

pub fn too_deep() -> Error {
    TOO_COMPLEX.error(format!(
        "A plan may nest {MAX_DEPTH} relations and expressions deep. Cut a longer chain with localCheckpoint()."
    ))
}

pub fn no_streaming() -> Error {
    Error::unsupported("Structured Streaming; read with spark.read, and run the job on a schedule")
}

pub fn no_mllib() -> Error {
    Error::unsupported("MLlib; train with a Python library on toPandas() or in applyInPandas()")
}

pub fn no_jvm_functions() -> Error {
    Error::unsupported("Scala and Java functions, because it has no JVM; write the function in Python or SQL")
}

/// A field that protobuf lets a client leave out, but that the protocol needs.
pub fn required<T>(field: Option<T>, name: &str) -> Result<T> {
    field.ok_or_else(|| invalid_plan(format_args!("its {name} is missing or of an unknown kind")))
}

/// Refuses a variant of a protobuf `oneof` by its name, as in "the Spark Connect relation Sample".
pub fn unsupported_variant(what: &str, variant: &impl std::fmt::Debug) -> Error {
    /// Stops the formatter at the end of the name, before it prints what may be a huge message.
    struct FirstWord(String);
    impl std::fmt::Write for FirstWord {
        fn write_str(&mut self, text: &str) -> std::fmt::Result {
            self.0 = text.to_owned();
            Err(std::fmt::Error)
        }
    }
    let mut name = FirstWord(String::new());
    let _ = std::fmt::write(&mut name, format_args!("{variant:?}"));
    Error::unsupported(format_args!("the Spark Connect {what} {}", name.0))
}
