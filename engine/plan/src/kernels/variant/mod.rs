//! Variant values, in Parquet's variant encoding: reading, building, JSON text and casts.

mod build;
mod cast;
mod read;
mod text;

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BinaryViewBuilder, NullBufferBuilder};
use arrow::buffer::NullBuffer;
use fulmen_common::{DataType, Result};

pub use build::{Builder, DUPLICATE_KEY, Open};
pub use cast::{can_cast_from, can_cast_to, cast, cast_values};
pub use read::{Container, Item, Variant};
pub use text::{is_escaped_in_json, write_json_string};

use crate::scalar::struct_array;

/// The most bytes in a variant's value, and in its metadata.
const MAX_BYTES: usize = 128 << 20;

/// The low two bits of a value's first byte.
mod basic {
    pub const PRIMITIVE: u8 = 0;
    pub const SHORT_STRING: u8 = 1;
    pub const OBJECT: u8 = 2;
    pub const ARRAY: u8 = 3;
}

/// The high six bits of a primitive's first byte.
mod primitive {
    pub const NULL: u8 = 0;
    pub const TRUE: u8 = 1;
    pub const FALSE: u8 = 2;
    pub const INT8: u8 = 3;
    pub const INT64: u8 = 6;
    pub const DOUBLE: u8 = 7;
    pub const DECIMAL4: u8 = 8;
    pub const DECIMAL16: u8 = 10;
    pub const DATE: u8 = 11;
    pub const TIMESTAMP: u8 = 12;
    pub const TIMESTAMP_NTZ: u8 = 13;
    pub const FLOAT: u8 = 14;
    pub const BINARY: u8 = 15;
    pub const STRING: u8 = 16;
    pub const UUID: u8 = 20;
}

/// Reads an array of variants. An array of one value gives it for every row.
#[derive(Clone, Copy)]
pub struct Variants<'a> {
    nulls: Option<&'a NullBuffer>,
    values: &'a BinaryViewArray,
    metadata: &'a BinaryViewArray,
}

impl<'a> Variants<'a> {
    pub fn new(array: &'a dyn Array) -> Self {
        let part = |index| array.as_struct().column(index).as_binary_view();
        Self { nulls: array.nulls(), values: part(0), metadata: part(1) }
    }

    #[inline]
    pub fn get(&self, row: usize) -> Option<Variant<'a>> {
        let row = if self.values.len() == 1 { 0 } else { row };
        let is_valid = self.nulls.is_none_or(|nulls| nulls.is_valid(row));
        is_valid.then(|| Variant { value: self.values.value(row), metadata: self.metadata.value(row) })
    }
}

/// An array of the variants that `write` builds. It returns false for a row that is null.
pub fn generate(rows: usize, mut write: impl FnMut(usize, &mut Builder) -> Result<bool>) -> Result<ArrayRef> {
    let (mut builder, mut nulls) = (Builder::default(), NullBufferBuilder::new(rows));
    let [mut values, mut metadata] = [rows; 2].map(BinaryViewBuilder::with_capacity);
    for row in 0..rows {
        builder.clear();
        let is_valid = write(row, &mut builder)?;
        let variant = if is_valid { builder.finish()? } else { Variant { value: &[], metadata: &[] } };
        nulls.append(is_valid);
        values.append_value(variant.value);
        metadata.append_value(variant.metadata);
    }
    let parts: Vec<ArrayRef> = vec![Arc::new(values.finish()), Arc::new(metadata.finish())];
    struct_array(&DataType::Variant, parts, nulls.finish(), rows)
}
