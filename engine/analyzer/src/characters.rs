//! `CHAR` columns, which are strings whose metadata remembers the declared type. Comparisons pad the shorter side.

use fulmen_common::{DataType, Field, Result};
use fulmen_functions::{Typer, fold, without_lengths};
use fulmen_plan::{Column, Expr, Value};

/// Spark's key in a field's metadata.
pub const DECLARED_TYPE: &str = "__CHAR_VARCHAR_TYPE_STRING";

/// The type with `CHAR` or `VARCHAR` in it that a column was declared with.
pub fn declared_type(field: &Field) -> Option<DataType> {
    let metadata = field.metadata.0.as_deref().filter(|text| text.contains(DECLARED_TYPE))?;
    let metadata: serde_json::Value = serde_json::from_str(metadata).ok()?;
    let declared = fulmen_parser::parse_data_type(metadata[DECLARED_TYPE].as_str()?).ok()?;
    (without_lengths(&declared).to_string() == field.data_type.to_string()).then_some(declared)
}

pub(crate) fn is_comparison(name: &str) -> bool {
    matches!(name, "=" | "==" | "!=" | "<>" | "<=>" | "<" | "<=" | ">" | ">=" | "in")
}

/// `columns` are the operands that are plain columns. As in Spark, nothing is padded unless all are declared columns,
/// or one is and the others are constant strings.
pub(crate) fn pad_operands(
    typer: &Typer,
    name: &str,
    operands: Vec<Expr>,
    columns: &[Option<&Column>],
) -> Result<Vec<Expr>> {
    let declared: Vec<_> =
        columns.iter().map(|column| declared_type(&column.filter(|it| it.metadata.0.is_some())?.field())).collect();
    let Some(first) = declared.iter().flatten().next() else { return Ok(operands) };
    let widest = if declared.iter().all(Option::is_some) {
        declared.iter().flatten().fold(first.clone(), |widest, other| wider(&widest, other))
    } else if let (&DataType::Char(mut length), true) = (first, name != "in" || declared[0].is_some()) {
        let subject = declared.iter().position(Option::is_some);
        for (_, operand) in operands.iter().enumerate().filter(|(position, _)| Some(*position) != subject) {
            match fold(operand)?.filter(|_| operand.data_type == DataType::String) {
                Some(Value::String(text)) => length = length.max(text.chars().count() as u32),
                Some(_) => {}
                None => return Ok(operands),
            }
        }
        DataType::Char(length)
    } else {
        return Ok(operands);
    };
    let padded = |(operand, declared): (Expr, &Option<DataType>)| match declared {
        Some(declared) if *declared == widest => operand,
        _ => typer.pad_stored(operand, &widest),
    };
    Ok(operands.into_iter().zip(&declared).map(padded).collect())
}

/// A type with the greater length wherever both have a `CHAR`, and with no other `CHAR`.
#[recursive::recursive]
fn wider(left: &DataType, right: &DataType) -> DataType {
    match (left, right) {
        (DataType::Char(left), DataType::Char(right)) => DataType::Char(*left.max(right)),
        (DataType::Array { element: left, contains_null }, DataType::Array { element: right, .. }) => {
            DataType::Array { element: wider(left, right).into(), contains_null: *contains_null }
        }
        (DataType::Struct(left), DataType::Struct(right)) if left.len() == right.len() => {
            let field = |(left, right): (&Field, &Field)| Field {
                data_type: wider(&left.data_type, &right.data_type),
                ..left.clone()
            };
            DataType::Struct(left.iter().zip(right.iter()).map(field).collect())
        }
        _ => without_lengths(left),
    }
}
