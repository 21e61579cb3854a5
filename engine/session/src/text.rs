//! Values as the text that Spark shows for them.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch};
use fulmen_common::settings::TIME_ZONE;
use fulmen_common::{DataType, Field, Result, Settings};
use fulmen_plan::eval::Evaluator;
use fulmen_plan::kernels::Zone;
use fulmen_plan::kernels::variant::Variants;
use fulmen_plan::{Column, EvalMode, Expr, ExprKind};
use fulmen_records::{BinaryStyle, Options};
use itertools::Itertools;

pub const NULL: &str = "NULL";

/// The text of each value, or `None` for a null.
pub type Cells = Vec<Option<String>>;

/// The cells of each row.
pub fn rows(batch: &RecordBatch, fields: &[Field], settings: &Settings) -> Result<Vec<Cells>> {
    let mut rows = vec![Vec::with_capacity(fields.len()); batch.num_rows()];
    for (array, field) in batch.columns().iter().zip(fields) {
        rows.iter_mut().zip(column(array, &field.data_type, settings)?).for_each(|(row, cell)| row.push(cell));
    }
    Ok(rows)
}

/// This differs from a cast to string in the spelling of binary values, variants and nested nulls.
pub fn column(array: &ArrayRef, data_type: &DataType, settings: &Settings) -> Result<Cells> {
    let inner = |array: &ArrayRef, data_type: &DataType| -> Result<Vec<String>> {
        Ok(column(array, data_type, settings)?.into_iter().map(|cell| cell.unwrap_or_else(|| NULL.into())).collect())
    };
    let each =
        |text: &dyn Fn(usize) -> String| (0..array.len()).map(|row| array.is_valid(row).then(|| text(row))).collect();
    let span = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    Ok(match data_type {
        DataType::Null => vec![None; array.len()],
        DataType::String => each(&|row| array.as_string_view().value(row).to_owned()),
        DataType::Binary => {
            let style = BinaryStyle::of(&Options::default().in_session(settings));
            each(&|row| style.format(array.as_binary_view().value(row)))
        }
        DataType::Variant => {
            let variants = Variants::new(array);
            (0..array.len()).map(|row| variants.get(row).map(|it| it.to_json(Zone::UTC)).transpose()).try_collect()?
        }
        DataType::Array { element, .. } => {
            let lists = array.as_list::<i32>();
            let elements = inner(lists.values(), element)?;
            each(&|row| format!("[{}]", elements[span(lists.offsets(), row)].join(", ")))
        }
        DataType::Map { key, value, .. } => {
            let maps = array.as_map();
            let (keys, values) = (inner(maps.keys(), key)?, inner(maps.values(), value)?);
            let entry = |entry: usize| format!("{} -> {}", keys[entry], values[entry]);
            each(&|row| format!("{{{}}}", span(maps.offsets(), row).map(entry).format(", ")))
        }
        DataType::Struct(fields) => {
            let members = array.as_struct().columns().iter().zip(fields.iter());
            let members: Vec<_> = members.map(|(array, field)| inner(array, &field.data_type)).try_collect()?;
            each(&|row| format!("{{{}}}", members.iter().map(|member| &member[row]).format(", ")))
        }
        _ => column(&cast_to_string(array, data_type, settings)?, &DataType::String, settings)?,
    })
}

fn cast_to_string(array: &ArrayRef, data_type: &DataType, settings: &Settings) -> Result<ArrayRef> {
    let input = Column::new("value", data_type.clone(), true);
    let time_zone = (*data_type == DataType::Timestamp).then(|| Arc::from(settings.text(&TIME_ZONE)));
    // Only the ANSI cast never gives a decimal an exponent.
    let cast = ExprKind::Cast { input: input.expr().into(), mode: EvalMode::Ansi, time_zone };
    Evaluator::new(&Expr::new(cast, DataType::String, true), &[input.id], fulmen_functions::library())?
        .evaluate(std::slice::from_ref(array), array.len())
}
