//! Single values. The type that gives a value its meaning stands beside it.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

/// Equality is structural, not SQL's: null equals null, and -0.0 differs from 0.0.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Value {
    Null,
    Boolean(bool),
    /// Every integral type; days of a date; microseconds of a timestamp or day-time interval; months of a
    /// year-month interval.
    Integer(i64),
    /// A float or a double.
    Float(Float),
    /// The unscaled digits.
    Decimal(i128),
    String(Arc<str>),
    Binary(Arc<[u8]>),
    CalendarInterval {
        months: i32,
        days: i32,
        micros: i64,
    },
    /// The elements of an array or the fields of a struct.
    List(Arc<[Value]>),
    Map(Arc<[(Value, Value)]>),
}

impl Value {
    pub fn float(value: f64) -> Self {
        Self::Float(Float(value.to_bits()))
    }

    pub fn is_null(&self) -> bool {
        matches!(self, Self::Null)
    }
}

/// A double, compared by its bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Float(u64);

impl Float {
    pub fn get(self) -> f64 {
        f64::from_bits(self.0)
    }
}
