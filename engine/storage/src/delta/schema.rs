//! Fits a query's columns to a table's.

use fulmen_common::{Condition, DataType, Error, ErrorKind, Field, Result};
use fulmen_plan::{Column, EvalMode, Expr, ExprKind, NamedExpr};

use crate::names_match;
use crate::types::{any_type, nullable_field};

const MISMATCH: Condition = Condition::new("DELTA_METADATA_MISMATCH", "42KDG", ErrorKind::Analysis);
const CANNOT_MERGE: Condition = Condition::new("DELTA_FAILED_TO_MERGE_FIELDS", "22005", ErrorKind::Analysis);

pub(super) fn mismatch(what: impl std::fmt::Display) -> Error {
    MISMATCH.error(format!("{what}. To replace the table's schema, overwrite it with the option overwriteSchema."))
}

/// The table's fields after `given` ones have been written to it. Only `merge` lets it gain any.
pub(super) fn evolve(table: &[Field], given: &[Field], merge: bool) -> Result<Vec<Field>> {
    let mut fields = table.to_vec();
    for field in given.iter().filter(|field| !table.iter().any(|own| names_match(&own.name, &field.name, false))) {
        if !merge {
            return Err(mismatch(format_args!(
                "The Delta table has no column `{}`, and mergeSchema is off",
                field.name
            )));
        }
        let is_foreign = |inner: &DataType| {
            use DataType::{
                CalendarInterval, Collated, DayTimeInterval, NanoTimestamp, Null, Spatial, Time, YearMonthInterval,
            };
            matches!(
                inner,
                Null | CalendarInterval
                    | Collated(_)
                    | DayTimeInterval(..)
                    | NanoTimestamp { .. }
                    | Spatial(_)
                    | Time(_)
                    | YearMonthInterval(..)
            )
        };
        if any_type(&field.data_type, &is_foreign) {
            return Err(Error::unsupported(format_args!("the type {} in a Delta table", field.data_type.sql())));
        }
        fields.push(nullable_field(field));
    }
    Ok(fields)
}

/// A value for each of the table's fields, from the `columns` that have the `given` names.
pub(super) fn fit(table: &[Field], given: &[Field], columns: &[Column]) -> Result<Vec<NamedExpr>> {
    let value = |field: &Field| {
        let wanted = nullable_field(field).data_type;
        let Some(at) = given.iter().position(|own| names_match(&own.name, &field.name, false)) else {
            return Ok(Expr::null(wanted));
        };
        let (column, own) = (&columns[at], nullable_field(&given[at]).data_type);
        if !keeps_constraints(&column.data_type, &field.data_type) {
            return Err(Error::unsupported(format_args!("checking NOT NULL inside the Delta column `{}`", field.name)));
        }
        use DataType::{Byte, Int, Long, Null, Short};
        match (&own, &wanted) {
            _ if own == wanted => Ok(column.expr()),
            (Null, _) | (Byte, Short) | (Byte | Short, Int) | (Byte | Short | Int, Long) => Ok(Expr::new(
                ExprKind::Cast { input: column.expr().into(), mode: EvalMode::Ansi, time_zone: None },
                wanted,
                true,
            )),
            _ => {
                Err(CANNOT_MERGE
                    .error(format!("The Delta column `{}` holds {wanted}, and cannot take {own}.", field.name)))
            }
        }
    };
    table.iter().map(|field| Ok(NamedExpr::new(field.name.clone(), value(field)?))).collect()
}

/// Whether `given` can hold no null where `wanted` forbids one.
#[recursive::recursive]
fn keeps_constraints(given: &DataType, wanted: &DataType) -> bool {
    use DataType::{Array, Map, Struct};
    match (given, wanted) {
        (Array { element: given, contains_null: has }, Array { element: wanted, contains_null: may })
        | (Map { value: given, value_contains_null: has, .. }, Map { value: wanted, value_contains_null: may, .. }) => {
            (*may || !has) && keeps_constraints(given, wanted)
        }
        (Struct(given), Struct(wanted)) => given.iter().zip(wanted.iter()).all(|(given, wanted)| {
            (wanted.nullable || !given.nullable) && keeps_constraints(&given.data_type, &wanted.data_type)
        }),
        _ => true,
    }
}
