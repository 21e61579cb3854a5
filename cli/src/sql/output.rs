//! The formats in which rows are printed.

use std::io::Write;

use anyhow::Result;
use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, StructArray};
use clap::ValueEnum;
use fulmen_common::{DataType, Field, Settings};
use fulmen_session::show::Layout;
use fulmen_session::text::{self, Cells};
use futures::TryStreamExt;
use itertools::Itertools;

use super::Rows;

#[derive(Clone, Copy, ValueEnum)]
pub enum Format {
    /// A grid, as Spark shows it, with whole cells and all rows
    Table,
    /// A header, then the rows. A null is an empty field and an empty string is ""
    Csv,
    /// An object on each line
    Json,
}

impl Format {
    pub(super) async fn print(self, Rows { fields, mut batches, settings }: Rows) -> Result<()> {
        let mut grid = Vec::new();
        // The header waits for the first rows, so that a query that fails at once prints nothing.
        let mut text = match self {
            Self::Csv => csv_line(fields.iter().map(|field| Some(field.name.to_string())).collect()),
            Self::Table | Self::Json => String::new(),
        };
        while let Some(batch) = batches.try_next().await? {
            match self {
                Self::Table => grid.extend(text::rows(&batch, &fields, &settings)?),
                Self::Csv => text.extend(text::rows(&batch, &fields, &settings)?.into_iter().map(csv_line)),
                Self::Json => text.extend(json_rows(batch, &fields, &settings)?.into_iter().map(|row| row + "\n")),
            }
            if !fields.is_empty() {
                std::io::stdout().write_all(std::mem::take(&mut text).as_bytes())?;
            }
            // Lets Ctrl-C through when batches are always ready.
            tokio::task::yield_now().await;
        }
        if let Self::Table = self {
            text = table(&fields, grid);
        }
        if !fields.is_empty() {
            std::io::stdout().write_all(text.as_bytes())?;
        }
        Ok(())
    }
}

fn table(fields: &[Field], rows: Vec<Cells>) -> String {
    // The result of EXPLAIN is a page of text, which a grid would put on one line.
    if let ([field], [row]) = (fields, &rows[..])
        && let Some(plan) = row[0].as_ref().filter(|plan| &*field.name == "plan" && plan.starts_with("== "))
    {
        return format!("{}\n", plan.trim_end());
    }
    Layout { max_rows: usize::MAX, truncate: 0, vertical: false }.render(fields, rows)
}

fn csv_line(cells: Cells) -> String {
    let field = |cell: Option<String>| match cell {
        Some(text) if text.is_empty() || text.contains([',', '"', '\n', '\r']) => {
            format!("\"{}\"", text.replace('"', "\"\""))
        }
        plain => plain.unwrap_or_default(),
    };
    cells.into_iter().map(field).join(",") + "\n"
}

fn json_rows(batch: RecordBatch, fields: &[Field], settings: &Settings) -> Result<Vec<String>> {
    json_values(
        &(std::sync::Arc::new(StructArray::from(batch)) as ArrayRef),
        &DataType::Struct(fields.into()),
        settings,
    )
}

/// Numbers keep all their digits. What JSON has no form for, NaN included, is the string that a table would show.
fn json_values(array: &ArrayRef, data_type: &DataType, settings: &Settings) -> Result<Vec<String>> {
    let quote = |text: &str| serde_json::Value::from(text).to_string();
    let each = |json: &dyn Fn(usize) -> String| {
        (0..array.len()).map(|row| if array.is_valid(row) { json(row) } else { "null".into() }).collect()
    };
    let span = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
    Ok(match data_type {
        DataType::Array { element, .. } => {
            let lists = array.as_list::<i32>();
            let elements = json_values(lists.values(), element, settings)?;
            each(&|row| format!("[{}]", elements[span(lists.offsets(), row)].join(",")))
        }
        DataType::Map { key, value, .. } => {
            let maps = array.as_map();
            let (keys, values) =
                (text::column(maps.keys(), key, settings)?, json_values(maps.values(), value, settings)?);
            let entry = |entry: usize| format!("{}:{}", quote(keys[entry].as_deref().unwrap_or("")), values[entry]);
            each(&|row| format!("{{{}}}", span(maps.offsets(), row).map(entry).format(",")))
        }
        DataType::Struct(fields) => {
            let member = |(array, field): (&ArrayRef, &Field)| {
                json_values(array, &field.data_type, settings).map(|values| (quote(&field.name), values))
            };
            let members: Vec<_> = array.as_struct().columns().iter().zip(fields.iter()).map(member).try_collect()?;
            each(&|row| {
                format!("{{{}}}", members.iter().map(|(name, values)| format!("{name}:{}", values[row])).join(","))
            })
        }
        _ => {
            let is_bare = |text: &str| {
                *data_type == DataType::Boolean
                    || (data_type.is_numeric() && text.ends_with(|c: char| c.is_ascii_digit()))
            };
            let json = |cell: Option<String>| match cell {
                None => "null".into(),
                Some(text) if is_bare(&text) => text,
                Some(text) => quote(&text),
            };
            text::column(array, data_type, settings)?.into_iter().map(json).collect()
        }
    })
}
