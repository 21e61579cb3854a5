//! The schemas of variants.

use std::fmt;

use fulmen_common::{DataType as T, Field, Result};
use fulmen_plan::kernels::decimal;
use fulmen_plan::kernels::variant::{Item, Variant};
use serde::{Deserialize, Serialize};

use crate::shape::{Rules, Shape, ddl};

/// The type that holds all the variants which were added.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(from = "T", into = "T")]
pub struct Schema(Shape);

impl From<Schema> for T {
    fn from(schema: Schema) -> Self {
        schema.to_type()
    }
}

impl From<T> for Schema {
    #[recursive::recursive]
    fn from(data_type: T) -> Self {
        let field =
            |field: &Field| ((*field.name).into(), ((*field.name).into(), Self::from(field.data_type.clone()).0));
        Self(match data_type {
            T::Null => Shape::Unknown,
            T::Array { element, .. } => Shape::Array(Self::from((*element).clone()).0.into()),
            T::Struct(fields) => Shape::Struct(fields.iter().map(field).collect()),
            atom => Shape::Atom(atom),
        })
    }
}

impl Schema {
    pub fn add(&mut self, variant: Variant) -> Result<()> {
        shape(variant).map(|shape| self.merge(Self(shape)))
    }

    fn to_type(&self) -> T {
        self.0.to_type(Some(&T::Null)).unwrap_or(T::Null)
    }

    pub fn merge(&mut self, other: Self) {
        self.0.merge(other.0, Rules::Variant);
    }
}

impl fmt::Display for Schema {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&ddl(&self.to_type(), "OBJECT"))
    }
}

#[recursive::recursive]
fn shape(variant: Variant) -> Result<Shape> {
    Ok(Shape::Atom(match variant.normal_item()? {
        Item::Null => return Ok(Shape::Unknown),
        Item::Array(elements) => {
            let mut schema = Schema::default();
            (0..elements.count).try_for_each(|index| schema.add(elements.value(index)?))?;
            return Ok(Shape::Array(schema.0.into()));
        }
        Item::Object(fields) => {
            let field =
                |index| Ok((fields.key(index)?.into(), (fields.key(index)?.into(), shape(fields.value(index)?)?)));
            return (0..fields.count).map(field).collect::<Result<_>>().map(Shape::Struct);
        }
        Item::Boolean(_) => T::Boolean,
        Item::Long(_) => T::Long,
        Item::Float(_) => T::Float,
        Item::Double(_) => T::Double,
        Item::Decimal(unscaled, scale) => T::Decimal(decimal::digits(unscaled).max(scale).max(1), scale),
        Item::Date(_) => T::Date,
        Item::Timestamp(_) => T::Timestamp,
        Item::TimestampNtz(_) => T::TimestampNtz,
        Item::String(_) | Item::Uuid(_) => T::String,
        Item::Binary(_) => T::Binary,
    }))
}
