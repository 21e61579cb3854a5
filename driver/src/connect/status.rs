//! Errors as gRPC statuses, from which clients rebuild Spark's exceptions.

use std::collections::HashMap;

use fulmen_common::{Error, ErrorKind};
use tonic::{Code, Status};
use tonic_types::{ErrorDetails, StatusExt};

use super::proto::fetch_error_details_response::{Error as FullError, SparkThrowable};

/// A status travels in HTTP headers, twice and escaped, and clients refuse more than 8 KB of those.
const MAX_MESSAGE_BYTES: usize = 1400;

/// The key under which a status names the error for `FetchErrorDetails`.
pub const ERROR_ID: &str = "errorId";

/// If the message must be cut short, `keep` stores the error and returns the id by which the client can fetch it.
pub(super) fn to_status(error: &Error, keep: impl FnOnce() -> Option<String>) -> Status {
    let condition = error.condition();
    let classes = exception_classes(condition.kind);
    let mut metadata = HashMap::from([
        ("classes".to_owned(), serde_json::Value::from(classes).to_string()),
        ("errorClass".to_owned(), condition.name.to_string()),
        ("sqlState".to_owned(), condition.sqlstate.to_string()),
    ]);
    let mut message = error.to_string();
    if message.len() > MAX_MESSAGE_BYTES {
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        message.push_str("...");
        metadata.extend(keep().map(|id| (ERROR_ID.to_owned(), id)));
    }
    let details = ErrorDetails::with_error_info(classes[0], "org.apache.spark", metadata);
    Status::with_error_details(Code::Internal, message, details)
}

pub(super) fn to_details(error: &Error) -> FullError {
    let condition = error.condition();
    FullError {
        error_type_hierarchy: exception_classes(condition.kind).iter().map(|&class| class.to_owned()).collect(),
        message: error.to_string(),
        spark_throwable: Some(SparkThrowable {
            error_class: Some(condition.name.to_string()),
            sql_state: Some(condition.sqlstate.to_string()),
            ..Default::default()
        }),
        ..Default::default()
    }
}

/// The Java class that Spark throws, then those of its ancestors that clients know.
fn exception_classes(kind: ErrorKind) -> &'static [&'static str] {
    const ANALYSIS: &str = "org.apache.spark.sql.AnalysisException";
    const ILLEGAL_ARGUMENT: &str = "java.lang.IllegalArgumentException";
    const SPARK: &str = "org.apache.spark.SparkException";
    match kind {
        ErrorKind::Python => &["org.apache.spark.api.python.PythonException"],
        ErrorKind::Analysis => &[ANALYSIS],
        ErrorKind::Parse => &["org.apache.spark.sql.catalyst.parser.ParseException", ANALYSIS],
        ErrorKind::Arithmetic => &["org.apache.spark.SparkArithmeticException", "java.lang.ArithmeticException"],
        ErrorKind::NumberFormat => {
            &["org.apache.spark.SparkNumberFormatException", "java.lang.NumberFormatException", ILLEGAL_ARGUMENT]
        }
        ErrorKind::DateTime => &["org.apache.spark.SparkDateTimeException", "java.time.DateTimeException"],
        ErrorKind::IndexOutOfBounds => {
            &["org.apache.spark.SparkArrayIndexOutOfBoundsException", "java.lang.ArrayIndexOutOfBoundsException"]
        }
        ErrorKind::IllegalArgument => &["org.apache.spark.SparkIllegalArgumentException", ILLEGAL_ARGUMENT],
        ErrorKind::Upgrade => &["org.apache.spark.SparkUpgradeException"],
        ErrorKind::NoSuchElement => &["org.apache.spark.SparkNoSuchElementException"],
        ErrorKind::Unsupported => {
            &["org.apache.spark.SparkUnsupportedOperationException", "java.lang.UnsupportedOperationException"]
        }
        ErrorKind::Runtime => &["org.apache.spark.SparkRuntimeException"],
        ErrorKind::OutOfMemory | ErrorKind::Execution => &[SPARK],
    }
}
