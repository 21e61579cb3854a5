//! Spark's data types.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub const MAX_DECIMAL_PRECISION: u8 = 38;

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum DataType {
    Null,
    Boolean,
    Byte,
    Short,
    Int,
    Long,
    Float,
    Double,
    /// Precision and scale.
    Decimal(u8, u8),
    /// With the default collation, which compares bytes.
    String,
    /// A string with any other collation, by its normal name, such as `UTF8_LCASE`. Runtimes see only its bytes, so
    /// the analyzer makes them compare, group and sort collation keys instead.
    Collated(Arc<str>),
    /// Like `Varchar`, it occurs only in declared schemas: expressions over it are strings.
    Char(u32),
    Varchar(u32),
    Binary,
    Date,
    Timestamp,
    TimestampNtz,
    /// A `Timestamp` or a `TimestampNtz` with 7 to 9 digits of a second, held as a decimal count of nanoseconds.
    NanoTimestamp {
        zoned: bool,
        precision: u8,
    },
    /// A time of day, in nanoseconds, with this many digits of the second's fraction.
    Time(u8),
    /// Start and end field.
    YearMonthInterval(YearMonthField, YearMonthField),
    /// Start and end field.
    DayTimeInterval(DayTimeField, DayTimeField),
    CalendarInterval,
    Array {
        element: Arc<DataType>,
        contains_null: bool,
    },
    Map {
        key: Arc<DataType>,
        value: Arc<DataType>,
        value_contains_null: bool,
    },
    Struct(Arc<[Field]>),
    /// Held as a struct of two binaries, `value` and `metadata`, in the Parquet variant encoding.
    Variant,
    Spatial(crate::Spatial),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum YearMonthField {
    Year,
    Month,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum DayTimeField {
    Day,
    Hour,
    Minute,
    Second,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Field {
    pub name: Arc<str>,
    pub data_type: DataType,
    pub nullable: bool,
    pub metadata: Metadata,
}

/// A JSON object of facts about a field, such as its comment. It takes no part in comparing or hashing.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Metadata(pub Option<Arc<str>>);

impl PartialEq for Metadata {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl Eq for Metadata {}

impl Hash for Metadata {
    fn hash<H: Hasher>(&self, _: &mut H) {}
}

impl Field {
    pub fn new(name: impl Into<Arc<str>>, data_type: DataType, nullable: bool) -> Self {
        Self { name: name.into(), data_type, nullable, metadata: Metadata::default() }
    }
}

impl DataType {
    pub fn is_integral(&self) -> bool {
        matches!(self, Self::Byte | Self::Short | Self::Int | Self::Long)
    }

    pub fn is_floating(&self) -> bool {
        matches!(self, Self::Float | Self::Double)
    }

    pub fn is_decimal(&self) -> bool {
        matches!(self, Self::Decimal(..))
    }

    pub fn is_numeric(&self) -> bool {
        self.is_integral() || self.is_floating() || self.is_decimal()
    }

    /// Whether it is a string of any collation or length.
    pub fn is_string(&self) -> bool {
        matches!(self, Self::String | Self::Collated(_) | Self::Char(_) | Self::Varchar(_))
    }

    /// The type, without any nanoseconds that it has as a timestamp.
    pub fn in_micros(&self) -> Self {
        match self {
            Self::NanoTimestamp { zoned: true, .. } => Self::Timestamp,
            Self::NanoTimestamp { zoned: false, .. } => Self::TimestampNtz,
            other => other.clone(),
        }
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Array { .. } | Self::Map { .. } | Self::Struct(_))
    }

    /// The same nesting, with `leaf`'s result in place of each type that is not nested.
    pub fn with_leaves(&self, leaf: &dyn Fn(&Self) -> Self) -> Self {
        let part = |part: &Self| Arc::new(part.with_leaves(leaf));
        match *self {
            Self::Array { ref element, contains_null } => Self::Array { element: part(element), contains_null },
            Self::Map { ref key, ref value, value_contains_null } => {
                Self::Map { key: part(key), value: part(value), value_contains_null }
            }
            Self::Struct(ref fields) => {
                let field = |field: &Field| Field { data_type: field.data_type.with_leaves(leaf), ..field.clone() };
                Self::Struct(fields.iter().map(field).collect())
            }
            _ => leaf(self),
        }
    }

    /// The spelling in Spark's error messages, such as `DECIMAL(10,2)`.
    pub fn sql(&self) -> String {
        match self {
            Self::Array { element, .. } => format!("ARRAY<{}>", element.sql()),
            Self::Map { key, value, .. } => format!("MAP<{}, {}>", key.sql(), value.sql()),
            Self::Struct(fields) => {
                let field = |field: &Field| {
                    let constraint = if field.nullable { "" } else { " NOT NULL" };
                    format!("{}: {}{constraint}", field.name, field.data_type.sql())
                };
                format!("STRUCT<{}>", fields.iter().map(field).collect::<Vec<_>>().join(", "))
            }
            _ => self.to_string().to_uppercase(),
        }
    }
}

/// Spark's `simpleString`, such as `decimal(10,2)`.
impl fmt::Display for DataType {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fn interval<F: fmt::Debug + PartialEq>(f: &mut fmt::Formatter<'_>, start: F, end: F) -> fmt::Result {
            let fields = if start == end { format!("{start:?}") } else { format!("{start:?} to {end:?}") };
            write!(f, "interval {}", fields.to_lowercase())
        }
        f.write_str(match self {
            Self::Null => "void",
            Self::Boolean => "boolean",
            Self::Byte => "tinyint",
            Self::Short => "smallint",
            Self::Int => "int",
            Self::Long => "bigint",
            Self::Float => "float",
            Self::Double => "double",
            Self::String => "string",
            Self::Binary => "binary",
            Self::Date => "date",
            Self::Timestamp => "timestamp",
            Self::TimestampNtz => "timestamp_ntz",
            Self::CalendarInterval => "interval",
            Self::Variant => "variant",
            Self::Spatial(spatial) => return spatial.fmt(f),
            Self::Collated(collation) => return write!(f, "string collate {collation}"),
            Self::NanoTimestamp { zoned, precision } => {
                return write!(f, "timestamp_{}({precision})", if *zoned { "ltz" } else { "ntz" });
            }
            Self::Time(precision) => return write!(f, "time({precision})"),
            Self::Char(length) => return write!(f, "char({length})"),
            Self::Varchar(length) => return write!(f, "varchar({length})"),
            Self::Decimal(precision, scale) => return write!(f, "decimal({precision},{scale})"),
            Self::YearMonthInterval(start, end) => return interval(f, start, end),
            Self::DayTimeInterval(start, end) => return interval(f, start, end),
            Self::Array { element, .. } => return write!(f, "array<{element}>"),
            Self::Map { key, value, .. } => return write!(f, "map<{key},{value}>"),
            Self::Struct(fields) => {
                let fields: Vec<_> = fields.iter().map(|field| format!("{}:{}", field.name, field.data_type)).collect();
                return write!(f, "struct<{}>", fields.join(","));
            }
        })
    }
}
