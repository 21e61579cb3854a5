//! The one error type that crosses crates, processes and the wire to clients.

use std::any::Any;
use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use crate::conditions::INTERNAL_ERROR;

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// The family of exception that Spark raises, from which clients pick their exception class.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum ErrorKind {
    Analysis,
    Parse,
    Arithmetic,
    NumberFormat,
    DateTime,
    IndexOutOfBounds,
    IllegalArgument,
    NoSuchElement,
    Unsupported,
    OutOfMemory,
    /// `SparkUpgradeException`.
    Upgrade,
    /// An exception in a Python function.
    Python,
    /// `SparkRuntimeException`.
    Runtime,
    /// Plain `SparkException`.
    Execution,
}

/// One of Spark's named error conditions. Crates declare theirs as constants.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Condition {
    pub name: Cow<'static, str>,
    pub sqlstate: Cow<'static, str>,
    pub kind: ErrorKind,
}

impl Condition {
    pub const fn new(name: &'static str, sqlstate: &'static str, kind: ErrorKind) -> Self {
        Self { name: Cow::Borrowed(name), sqlstate: Cow::Borrowed(sqlstate), kind }
    }

    pub fn error(self, message: impl Into<String>) -> Error {
        Error(Box::new(Details { condition: self, message: message.into(), context: None }))
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
struct Details {
    condition: Condition,
    message: String,
    context: Option<String>,
}

impl Error {
    /// A fault in Fulmen itself.
    pub fn internal(message: impl fmt::Display) -> Self {
        INTERNAL_ERROR.error(message.to_string())
    }

    /// Something valid in Spark that Fulmen cannot do. `what` names it.
    pub fn unsupported(what: impl fmt::Display) -> Self {
        crate::conditions::UNSUPPORTED_FEATURE.error(format!("Fulmen does not support {what}."))
    }

    /// Turns the payload of a caught panic into an internal error.
    pub fn from_panic(payload: &(dyn Any + Send)) -> Self {
        let text =
            payload.downcast_ref::<&str>().copied().or_else(|| payload.downcast_ref::<String>().map(String::as_str));
        Self::internal(format_args!("The query panicked: {}", text.unwrap_or("no message")))
    }

    /// Adds lines that follow the message, such as the SQL text with a caret. The first context stays.
    pub fn with_context(mut self, context: impl Into<String>) -> Self {
        self.0.context.get_or_insert_with(|| context.into());
        self
    }

    pub fn condition(&self) -> &Condition {
        &self.0.condition
    }

    pub fn message(&self) -> &str {
        &self.0.message
    }

    /// Finds an `Error` that another library has wrapped.
    pub fn find_in<'a>(error: &'a (dyn std::error::Error + 'static)) -> Option<&'a Self> {
        std::iter::successors(Some(error), |error| error.source()).find_map(|error| error.downcast_ref())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { condition, message, context } = &*self.0;
        write!(f, "[{}] {message} SQLSTATE: {}", condition.name, condition.sqlstate)?;
        context.iter().try_for_each(|context| write!(f, "\n{context}"))
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
