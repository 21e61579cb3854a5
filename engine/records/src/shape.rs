//! The types that schema inference finds, and how those of two values merge.

use std::mem::take;

use fulmen_common::{DataType as T, Field, MAX_DECIMAL_PRECISION};
use indexmap::IndexMap;
use indexmap::map::Entry;
use itertools::Itertools;

/// By the name that fields are matched on, each with the spelling that came first.
pub type Fields = IndexMap<Box<str>, (Box<str>, Shape), foldhash::fast::RandomState>;

#[derive(Clone, Debug, Default)]
pub enum Shape {
    /// Only nulls were seen.
    #[default]
    Unknown,
    Atom(T),
    Array(Box<Shape>),
    Struct(Fields),
}

/// Where formats differ in merging.
#[derive(Clone, Copy)]
pub enum Rules<'a> {
    Json,
    Variant,
    /// An element may be repeated in only some records, and have attributes in only some. Holds the value tag's key.
    Xml(&'a str),
}

impl Shape {
    #[recursive::recursive]
    pub(crate) fn merge(&mut self, other: Self, rules: Rules) {
        match (&mut *self, other, rules) {
            (_, Self::Unknown, _) => {}
            (Self::Unknown, other, _) => *self = other,
            (Self::Atom(left), Self::Atom(right), _) if let Some(wider) = wider(left, &right) => *left = wider,
            (Self::Array(left), Self::Array(right), _) => left.merge(*right, rules),
            (Self::Struct(left), Self::Struct(right), _) => {
                for (key, field) in right {
                    match left.entry(key) {
                        Entry::Occupied(known) => known.into_mut().1.merge(field.1, rules),
                        Entry::Vacant(new) => _ = new.insert(field),
                    }
                }
            }
            (Self::Array(left), right, Rules::Xml(_)) => left.merge(right, rules),
            (_, right @ Self::Array(_), Rules::Xml(_)) => {
                *self = Self::Array(take(self).into());
                self.merge(right, rules);
            }
            (Self::Struct(fields), atom, Rules::Xml(tag)) if fields.contains_key(tag) => {
                fields[tag].1.merge(atom, rules)
            }
            (Self::Atom(_), Self::Struct(mut fields), Rules::Xml(tag)) if fields.contains_key(tag) => {
                fields[tag].1.merge(take(self), rules);
                *self = Self::Struct(fields);
            }
            (_, _, Rules::Variant) => *self = Self::Atom(T::Variant),
            _ => *self = Self::Atom(T::String),
        }
    }

    /// The type, with fields sorted. Empty structs are left out, and so is what is unknown unless `unknown` is given.
    #[recursive::recursive]
    pub(crate) fn to_type(&self, unknown: Option<&T>) -> Option<T> {
        let keeps_all = unknown == Some(&T::Null);
        match self {
            Self::Unknown => unknown.cloned(),
            Self::Atom(data_type) => Some(data_type.clone()),
            Self::Array(element) => Some(T::Array { element: element.to_type(unknown)?.into(), contains_null: true }),
            Self::Struct(fields) => {
                let named = fields.values().filter(|(name, _)| keeps_all || !name.is_empty());
                let sorted = named.sorted_by(|left, right| left.0.encode_utf16().cmp(right.0.encode_utf16()));
                let typed = sorted.filter_map(|(name, shape)| Some(Field::new(&**name, shape.to_type(unknown)?, true)));
                Some(typed.collect_vec())
                    .filter(|fields| keeps_all || !fields.is_empty())
                    .map(|it| T::Struct(it.into()))
            }
        }
    }

    pub(crate) fn to_fields(&self, unknown: Option<&T>) -> Vec<Field> {
        if let Some(T::Struct(fields)) = self.to_type(unknown) { fields.to_vec() } else { Vec::new() }
    }

    /// A struct of one string.
    pub(crate) fn corrupt(column: &str) -> Self {
        Self::Struct([(column.into(), (column.into(), Self::Atom(T::String)))].into_iter().collect())
    }
}

/// The narrowest type that holds the values of two others.
pub fn wider(left: &T, right: &T) -> Option<T> {
    let digits = |number: &T| match *number {
        T::Int => Some((10, 0)),
        T::Long => Some((20, 0)),
        T::Decimal(precision, scale) => Some((precision - scale, scale)),
        _ => None,
    };
    let rank = |datetime: &T| [T::Date, T::TimestampNtz, T::Timestamp].iter().position(|known| known == datetime);
    match (left, right) {
        _ if left == right => Some(left.clone()),
        (T::Int, T::Long) | (T::Long, T::Int) => Some(T::Long),
        (T::Long, T::Float) | (T::Float, T::Long) => Some(T::Float),
        _ if left.is_numeric() && right.is_numeric() => Some(match digits(left).zip(digits(right)) {
            Some(((a, b), (c, d))) if a.max(c) + b.max(d) <= MAX_DECIMAL_PRECISION => {
                T::Decimal(a.max(c) + b.max(d), b.max(d))
            }
            _ => T::Double,
        }),
        _ => Some(if rank(left)? > rank(right)? { left } else { right }.clone()),
    }
}

/// A type as the `schema_of` functions print it. `record` is the word for a struct.
#[recursive::recursive]
pub fn ddl(data_type: &T, record: &str) -> String {
    let field = |Field { name, data_type, .. }: &Field| {
        let is_word = name.starts_with(|first: char| !first.is_ascii_digit())
            && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_');
        let name = if is_word { name.to_string() } else { format!("`{}`", name.replace('`', "``")) };
        format!("{name}: {}", ddl(data_type, record))
    };
    match data_type {
        T::Array { element, .. } => format!("ARRAY<{}>", ddl(element, record)),
        T::Struct(fields) => format!("{record}<{}>", fields.iter().map(field).join(", ")),
        _ => data_type.sql(),
    }
}

/// Picks an even share of records, beginning with the first.
#[derive(Clone)]
pub struct Sampler {
    ratio: f64,
    credit: f64,
}

impl Sampler {
    pub fn new(ratio: f64) -> Self {
        Self { ratio: if ratio > 0.99 { 1.0 } else { ratio }, credit: 1.0 }
    }

    pub fn takes_next(&mut self) -> bool {
        let takes = self.credit >= 1.0;
        self.credit += self.ratio - f64::from(takes);
        takes
    }
}

/// Everything that is read from text or files may be null, at any depth.
pub fn nullable_field(field: &Field) -> Field {
    Field { data_type: nullable_type(&field.data_type), nullable: true, ..field.clone() }
}

#[recursive::recursive]
pub fn nullable_type(data_type: &T) -> T {
    match data_type {
        T::Array { element, .. } => T::Array { element: nullable_type(element).into(), contains_null: true },
        T::Map { key, value, .. } => {
            T::Map { key: nullable_type(key).into(), value: nullable_type(value).into(), value_contains_null: true }
        }
        T::Struct(fields) => T::Struct(fields.iter().map(nullable_field).collect()),
        T::Char(_) | T::Varchar(_) => T::String,
        flat => flat.clone(),
    }
}
