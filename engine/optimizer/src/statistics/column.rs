//! What is known of one column's values. They are taken to be spread evenly.

use fulmen_common::DataType;
use fulmen_plan::{ColumnId, Expr, Value};

#[derive(Clone, Copy, Debug)]
pub struct ColumnEstimate {
    /// How many values other than null occur.
    pub distinct: f64,
    /// How many values within `range` occurred before rows were dropped for reasons of other columns.
    pub domain: f64,
    pub range: Option<(f64, f64)>,
    /// The fraction of rows that are null.
    pub nulls: f64,
    /// Whether the values derive from the greatest of many, which few others come near.
    pub is_maximum: bool,
    pub source: Source,
}

/// The scan, or other maker of rows, that a column comes from.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub id: u64,
    /// Its rows before any filter.
    pub rows: f64,
    /// How many of those are still represented.
    pub remaining: f64,
}

/// A numeric or temporal literal on the number line.
pub fn number(expr: &Expr) -> Option<f64> {
    position(expr.as_literal()?, &expr.data_type)
}

pub fn position(value: &Value, data_type: &DataType) -> Option<f64> {
    match (value, data_type) {
        (Value::Integer(value), _) => Some(*value as f64),
        (Value::Decimal(value), DataType::Decimal(_, scale)) => Some(*value as f64 / 10_f64.powi(i32::from(*scale))),
        (Value::Float(value), _) => Some(value.get()).filter(|value| value.is_finite()),
        _ => None,
    }
}

/// The least range that holds both, if both are known.
pub fn hull(left: Option<(f64, f64)>, right: Option<(f64, f64)>) -> Option<(f64, f64)> {
    Some((left?.0.min(right?.0), left?.1.max(right?.1)))
}

/// How many of `values`, spread evenly over `rows`, occur in a random `fraction` of them.
fn surviving(values: f64, rows: f64, fraction: f64) -> f64 {
    (values * (1.0 - (1.0 - fraction).powf((rows / values).max(1.0)))).max(1.0)
}

impl ColumnEstimate {
    /// A column that may be a key.
    pub fn unknown(id: ColumnId, rows: f64) -> Self {
        let rows = rows.max(1.0);
        Self {
            distinct: rows,
            domain: rows,
            range: None,
            nulls: 0.0,
            is_maximum: false,
            source: Source { id: id.0, rows, remaining: rows },
        }
    }

    pub(super) fn constant(value: Option<f64>, is_null: bool) -> Self {
        Self { range: value.map(|value| (value, value)), nulls: f64::from(is_null), ..Self::unknown(ColumnId(0), 1.0) }
    }

    /// The rows of several columns, each given with its row count. The parts are taken to share their values.
    pub(super) fn union(id: ColumnId, parts: impl Iterator<Item = (f64, Self)>) -> Self {
        let parts: Vec<_> = parts.collect();
        let rows: f64 = parts.iter().map(|(rows, _)| rows).sum();
        let constants = parts.iter().filter(|(_, part)| part.domain <= 1.0).count() as f64;
        let largest = |measure: fn(&Self) -> f64| parts.iter().map(|(_, part)| measure(part)).fold(constants, f64::max);

        Self {
            distinct: largest(|part| part.distinct),
            domain: largest(|part| part.domain),
            range: parts.iter().map(|(_, part)| part.range).reduce(hull).flatten(),
            nulls: parts.iter().map(|(part_rows, part)| part.nulls * part_rows / rows).sum(),
            ..Self::unknown(id, rows)
        }
    }

    /// A function of two columns.
    pub(super) fn combined(self, other: Self, rows: f64) -> Self {
        let larger = if self.domain >= other.domain { self } else { other };
        let distinct = (self.distinct * other.distinct).min(rows.max(1.0));
        Self {
            distinct,
            domain: larger.domain.max(distinct),
            is_maximum: self.is_maximum || other.is_maximum,
            ..larger
        }
    }

    pub(super) fn at_most(mut self, rows: f64) -> Self {
        self.distinct = self.distinct.min(rows.max(1.0));
        self.source.remaining = self.source.remaining.min(rows.max(1.0));
        self
    }

    /// Keeps a random `fraction` of the `rows`.
    pub(super) fn thin(&mut self, rows: f64, fraction: f64) {
        self.distinct = surviving(self.distinct, rows, fraction);
        self.source.remaining = surviving(self.source.remaining, rows, fraction);
    }

    /// The distance between neighbouring values.
    pub(super) fn step(&self) -> f64 {
        self.range.map_or(0.0, |(min, max)| (max - min) / (self.domain - 1.0).max(1.0))
    }

    /// The part of the column within `bounds`, and its fraction of the values. That is at least one value's.
    pub(super) fn within(self, bounds: Option<(f64, f64)>) -> (Self, f64) {
        let Some(((min, max), (low, high))) = self.range.zip(bounds).filter(|((min, max), _)| min < max) else {
            return (self, 1.0);
        };
        let (low, high) = (low.clamp(min, max), high.clamp(min, max));
        let fraction = (((high - low).max(0.0) + self.step()) / (max - min + self.step())).min(1.0);
        (Self { range: Some((low, high.max(low))), ..self.scaled(fraction) }, fraction)
    }

    /// Keeps a `fraction` of the values, with all their rows.
    pub(super) fn scaled(mut self, fraction: f64) -> Self {
        self.distinct = (self.distinct * fraction).max(1.0);
        self.domain = (self.domain * fraction).max(1.0);
        self.source.remaining = (self.source.remaining * fraction).max(1.0);
        self
    }
}
