//! Puts variants together again that a writer has shredded into typed columns.

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, StructArray};
use arrow::datatypes::{
    DataType as Arrow, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type,
    TimeUnit, TimestampMicrosecondType,
};
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::kernels::variant::{Builder, Item, Variant, generate};
use fulmen_plan::scalar::struct_array;

pub(super) fn rebuild(group: &StructArray) -> Result<ArrayRef> {
    let metadata = binaries(group, "metadata").ok_or_else(malformed)?;
    if group.column_by_name("typed_value").is_none() {
        let value = binaries(group, "value").ok_or_else(malformed)?;
        let parts = [value, metadata].map(|part| Array::slice(part, 0, group.len())).to_vec();
        return struct_array(&DataType::Variant, parts, group.nulls().cloned(), group.len());
    }
    let shredded = Shredded::new(group)?;
    generate(group.len(), |row, builder| {
        if group.is_valid(row) {
            shredded.push(row, metadata.value(row), builder)?;
        }
        Ok(group.is_valid(row))
    })
}

fn malformed() -> Error {
    Error::unsupported("this layout of a variant")
}

fn binaries<'a>(group: &'a StructArray, name: &str) -> Option<&'a BinaryViewArray> {
    group.column_by_name(name)?.as_binary_view_opt()
}

/// Each row is in the typed column if it fits, and otherwise encoded. An object may have fields in both.
struct Shredded<'a> {
    encoded: Option<&'a BinaryViewArray>,
    typed: Option<(&'a dyn Array, Typed<'a>)>,
}

enum Typed<'a> {
    Scalar(Box<dyn Fn(usize) -> Item<'a> + 'a>),
    Array(&'a [i32], Box<Shredded<'a>>),
    Object(Vec<(&'a str, Shredded<'a>)>),
}

impl<'a> Shredded<'a> {
    #[recursive::recursive]
    fn new(group: &'a dyn Array) -> Result<Self> {
        let group = group.as_struct_opt().ok_or_else(malformed)?;
        let typed = group.column_by_name("typed_value").map(|array| Ok::<_, Error>((&**array, Typed::new(array)?)));
        Ok(Self { encoded: binaries(group, "value"), typed: typed.transpose()? })
    }

    fn is_present(&self, row: usize) -> bool {
        self.encoded.is_some_and(|values| values.is_valid(row))
            || self.typed.as_ref().is_some_and(|(values, _)| values.is_valid(row))
    }

    #[recursive::recursive]
    fn push(&self, row: usize, metadata: &[u8], builder: &mut Builder) -> Result<()> {
        let encoded = self.encoded.filter(|values| values.is_valid(row));
        let encoded = encoded.map(|values| Variant { value: values.value(row), metadata }.item()).transpose()?;
        let open = builder.open();
        match self.typed.as_ref().filter(|(values, _)| values.is_valid(row)).map(|(_, typed)| typed) {
            None => builder.push(encoded.unwrap_or(Item::Null)),
            Some(Typed::Scalar(item)) => builder.push(item(row)),
            Some(Typed::Array(offsets, elements)) => {
                for index in offsets[row]..offsets[row + 1] {
                    builder.element();
                    elements.push(index as usize, metadata, builder)?;
                }
                builder.close_array(open)
            }
            Some(Typed::Object(fields)) => {
                for (name, field) in fields.iter().filter(|(_, field)| field.is_present(row)) {
                    builder.key(name);
                    field.push(row, metadata, builder)?;
                }
                if let Some(Item::Object(others)) = encoded {
                    for index in 0..others.count {
                        builder.key(others.key(index)?);
                        builder.push(others.value(index)?.item()?)?;
                    }
                }
                builder.close_object(open, false)
            }
        }
    }
}

impl<'a> Typed<'a> {
    fn new(array: &'a dyn Array) -> Result<Self> {
        macro_rules! scalar {
            ($values:expr, $item:expr) => {{
                let values = $values;
                Self::Scalar(Box::new(move |row| $item(values.value(row))))
            }};
        }
        fn long<'a>(value: impl Into<i64>) -> Item<'a> {
            Item::Long(value.into())
        }
        Ok(match array.data_type() {
            Arrow::Boolean => scalar!(array.as_boolean(), Item::Boolean),
            Arrow::Int8 => scalar!(array.as_primitive::<Int8Type>(), long),
            Arrow::Int16 => scalar!(array.as_primitive::<Int16Type>(), long),
            Arrow::Int32 => scalar!(array.as_primitive::<Int32Type>(), long),
            Arrow::Int64 => scalar!(array.as_primitive::<Int64Type>(), long),
            Arrow::Float32 => scalar!(array.as_primitive::<Float32Type>(), Item::Float),
            Arrow::Float64 => scalar!(array.as_primitive::<Float64Type>(), Item::Double),
            &Arrow::Decimal128(_, scale) => {
                let decimal = move |digits| Item::Decimal(digits, scale as u8);
                scalar!(array.as_primitive::<Decimal128Type>(), decimal)
            }
            Arrow::Date32 => scalar!(array.as_primitive::<Date32Type>(), Item::Date),
            Arrow::Timestamp(TimeUnit::Microsecond, zone) => {
                let item = if zone.is_some() { Item::Timestamp } else { Item::TimestampNtz };
                scalar!(array.as_primitive::<TimestampMicrosecondType>(), item)
            }
            Arrow::Utf8View => scalar!(array.as_string_view(), Item::String),
            Arrow::BinaryView => scalar!(array.as_binary_view(), Item::Binary),
            Arrow::FixedSizeBinary(16) => {
                let uuid = |bytes: &[u8]| Item::Uuid(bytes.try_into().map_or(0, u128::from_be_bytes));
                scalar!(array.as_fixed_size_binary(), uuid)
            }
            Arrow::List(_) => {
                let list = array.as_list::<i32>();
                Self::Array(list.value_offsets(), Shredded::new(list.values())?.into())
            }
            Arrow::Struct(fields) => {
                let columns = fields.iter().zip(array.as_struct().columns());
                let shredded = columns.map(|(field, column)| Ok((field.name().as_str(), Shredded::new(column)?)));
                Self::Object(shredded.collect::<Result<_>>()?)
            }
            _ => return Err(malformed()),
        })
    }
}
