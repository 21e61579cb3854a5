//! A field inside a Parquet table's struct, as a data field of its own, so that a scan reads nothing else of the struct.
//!
//! The path travels to the reader as the field's name.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::compute::nullif;
use fulmen_common::{DataType, Field, Result};

use crate::OrFulmen;

const PREFIX: &str = "\0nested\0";
const SEPARATOR: &str = "\0";

/// The field at `path`, which starts with a column's name. It is null where any struct around it is.
pub fn field(path: &[&str], data_type: DataType) -> Option<Field> {
    let name = format!("{PREFIX}{}", path.join(SEPARATOR));
    (!path.iter().any(|name| name.contains(SEPARATOR))).then(|| Field::new(name, data_type, true))
}

/// Of any other field, this is its name alone.
pub fn path(field: &Field) -> Vec<&str> {
    field.name.strip_prefix(PREFIX).map_or_else(|| vec![&*field.name], |path| path.split(SEPARATOR).collect())
}

/// The column that holds the field, with only the structs that lead to it.
pub fn column(field: &Field) -> Field {
    let mut names = path(field).into_iter().rev();
    let innermost = Field { name: names.next().unwrap_or_default().into(), ..field.clone() };
    names.fold(innermost, |inner, name| Field::new(name, DataType::Struct([inner].into()), true))
}

/// The values of one field, which are null where their struct is.
pub fn struct_field(structs: &ArrayRef, index: usize) -> Result<ArrayRef> {
    let column = structs.as_struct().column(index);
    match structs.nulls().filter(|_| !column.data_type().is_null()) {
        Some(nulls) => nullif(column, &BooleanArray::new(!nulls.inner(), None)).or_fulmen(),
        None => Ok(column.clone()),
    }
}
