//! The value of a column in a file or a record that lacks it: null, or the default that the column was added with.
//!
//! It travels to the readers as the field's metadata.

use arrow::array::{ArrayRef, UInt32Array, new_null_array};
use arrow::compute::take;
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use fulmen_common::{Error, Field, Metadata, Result};

use crate::arrow_types::to_arrow;
use crate::scalar::to_array;
use crate::{OrFulmen, Value};

const PREFIX: &str = r#"{"__FULMEN_ABSENT":""#;

/// Replaces the field's metadata.
pub fn declare(field: &mut Field, value: &Value) -> Result<()> {
    let encoded = STANDARD.encode(postcard::to_extend(value, Vec::new()).map_err(Error::internal)?);
    field.metadata = Metadata(Some(format!("{PREFIX}{encoded}\"}}").into()));
    Ok(())
}

/// `None` stands for null.
pub fn value(field: &Field) -> Option<Value> {
    let encoded = field.metadata.0.as_deref()?.strip_prefix(PREFIX)?.strip_suffix("\"}")?;
    postcard::from_bytes(&STANDARD.decode(encoded).ok()?).ok()
}

pub fn array(field: &Field, rows: usize) -> Result<ArrayRef> {
    match value(field) {
        Some(value) => {
            take(&to_array(&[value], &field.data_type)?, &UInt32Array::from_value(0, rows), None).or_fulmen()
        }
        None => Ok(new_null_array(&to_arrow(&field.data_type), rows)),
    }
}
