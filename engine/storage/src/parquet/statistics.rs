//! The statistics of a column chunk that can be trusted.

use std::cmp::Ordering;

use fulmen_common::{DataType, Field};
use fulmen_plan::{ROW_INDEX, Value};
use parquet::basic::ColumnOrder;
use parquet::file::statistics::{Statistics, ValueStatistics};

use super::Footer;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct ColumnStatistics {
    /// Every value lies between these, except that a float or double may also be NaN. A string's bounds need not
    /// occur in the column.
    pub bounds: Option<(Value, Value)>,
    pub nulls: Option<u64>,
}

impl ColumnStatistics {
    pub(crate) fn of_constant(value: &Value, rows: u64) -> Self {
        match value {
            Value::Null => Self { bounds: None, nulls: Some(rows) },
            value => Self { bounds: Some((value.clone(), value.clone())), nulls: Some(0) },
        }
    }
}

impl Footer {
    /// What is known of a data field in one row group.
    pub fn statistics(&self, row_group: usize, field: &Field, case_sensitive: bool) -> ColumnStatistics {
        match self.flat_column(field, case_sensitive) {
            Some(leaf) => self.leaf_statistics(row_group, leaf, &field.data_type),
            None if self.has_column(field, case_sensitive) || &*field.name == ROW_INDEX => ColumnStatistics::default(),
            None if fulmen_plan::absent::value(field).is_some() => ColumnStatistics::default(),
            None => {
                ColumnStatistics { bounds: None, nulls: Some(self.metadata.row_group(row_group).num_rows() as u64) }
            }
        }
    }

    /// What is known of a leaf column in one row group, when it is read as `data_type`.
    pub fn leaf_statistics(&self, row_group: usize, leaf: usize, data_type: &DataType) -> ColumnStatistics {
        let chunk = self.metadata.row_group(row_group).column(leaf);
        let statistics = chunk.statistics();
        let nulls = if chunk.column_descr().max_def_level() == 0 {
            Some(0)
        } else {
            statistics.and_then(Statistics::null_count_opt)
        };
        let bounds = statistics
            .filter(|_| self.is_verbatim(leaf, data_type))
            .and_then(|statistics| self.bounds(statistics, leaf, data_type))
            .filter(|(min, max)| compare_values(min, max).is_some_and(Ordering::is_le));
        ColumnStatistics { bounds, nulls }
    }

    fn bounds(&self, statistics: &Statistics, leaf: usize, data_type: &DataType) -> Option<(Value, Value)> {
        fn both<T>(statistics: &ValueStatistics<T>, value: impl Fn(&T) -> Option<Value>) -> Option<(Value, Value)> {
            value(statistics.min_opt()?).zip(value(statistics.max_opt()?))
        }
        let integer = |value: i64| {
            Some(if data_type.is_decimal() { Value::Decimal(value.into()) } else { Value::Integer(value) })
        };
        let float = |value: f64| (!value.is_nan()).then(|| Value::float(value));
        let file = self.metadata.file_metadata();
        // Old writers compared bytes as signed numbers.
        let orders_bytes = !statistics.is_min_max_deprecated()
            && matches!(
                file.column_orders().and_then(|orders| orders.get(leaf)),
                Some(ColumnOrder::TYPE_DEFINED_ORDER(_))
            );
        // Before it took Arrow's version numbers, the C++ writer misordered decimals.
        let orders_decimals =
            orders_bytes && !file.created_by().is_some_and(|writer| writer.starts_with("parquet-cpp version"));
        match (statistics, data_type) {
            (Statistics::Boolean(values), _) => both(values, |&value| Some(Value::Boolean(value))),
            (Statistics::Int32(values), _) => both(values, |&value| integer(value.into())),
            (Statistics::Int64(values), _) => both(values, |&value| integer(value)),
            (Statistics::Float(values), _) => both(values, |&value| float(value.into())),
            (Statistics::Double(values), _) => both(values, |&value| float(value)),
            (Statistics::ByteArray(values), DataType::String) if orders_bytes => {
                both(values, |value| Some(Value::String(value.as_utf8().ok()?.into())))
            }
            (Statistics::ByteArray(values), DataType::Binary) if orders_bytes => {
                both(values, |value| Some(Value::Binary(value.data().into())))
            }
            (Statistics::FixedLenByteArray(values), DataType::Decimal(..)) if orders_decimals => {
                let width = file.schema_descr().column(leaf).type_length() as usize;
                both(values, |value| {
                    (value.len() == width).then(|| big_endian(value.data())).flatten().map(Value::Decimal)
                })
            }
            _ => None,
        }
    }
}

fn big_endian(bytes: &[u8]) -> Option<i128> {
    let mut wide = [if *bytes.first()? >= 0x80 { 0xff } else { 0 }; 16];
    wide[16usize.checked_sub(bytes.len())?..].copy_from_slice(bytes);
    Some(i128::from_be_bytes(wide))
}

/// Spark's order of two values of one flat type, neither null.
pub fn compare_values(left: &Value, right: &Value) -> Option<Ordering> {
    Some(match (left, right) {
        (Value::Boolean(left), Value::Boolean(right)) => left.cmp(right),
        (Value::Integer(left), Value::Integer(right)) => left.cmp(right),
        (Value::Decimal(left), Value::Decimal(right)) => left.cmp(right),
        (Value::String(left), Value::String(right)) => left.cmp(right),
        (Value::Binary(left), Value::Binary(right)) => left.cmp(right),
        (Value::Float(left), Value::Float(right)) => {
            let (left, right) = (left.get(), right.get());
            left.partial_cmp(&right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
        }
        _ => return None,
    })
}
