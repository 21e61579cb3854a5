//! What becomes of malformed records: the parse mode and the corrupt-record column.

use std::fmt::Display;

use arrow::array::{ArrayRef, BooleanArray};
use arrow::compute::filter;
use fulmen_common::ErrorKind::{Analysis, Execution};
use fulmen_common::{Condition, DataType, Error, Field, Result};
use fulmen_plan::OrFulmen;
use itertools::Itertools;

use crate::column::Column;
use crate::{Mode, Options};

pub const MALFORMED_RECORD: Condition =
    Condition::new("MALFORMED_RECORD_IN_PARSING.WITHOUT_SUGGESTION", "22023", Execution);
const CORRUPT_COLUMN_TYPE: Condition = Condition::new("INVALID_CORRUPT_RECORD_TYPE", "42804", Analysis);
const VARIANT_COLUMN: Condition = Condition::new("INVALID_SINGLE_VARIANT_COLUMN", "42613", Analysis);
/// How much of a record a message quotes.
const QUOTED_CHARACTERS: usize = 200;

pub struct Rows {
    pub columns: Vec<ArrayRef>,
    pub count: usize,
}

/// Refuses a schema that the options cannot fill.
pub fn check_fields(fields: &[Field], options: &Options) -> Result<()> {
    let (corrupt, data): (Vec<_>, Vec<_>) = fields.iter().partition(|field| *field.name == *options.corrupt_column());
    if let Some(Field { name, data_type, .. }) = corrupt.iter().find(|field| !field.data_type.is_string()) {
        let message = format!("The column `{name}` holds corrupt records, so it cannot be \"{}\".", data_type.sql());
        return Err(CORRUPT_COLUMN_TYPE.error(message));
    }
    match (options.variant_column(), data.as_slice()) {
        (Some(name), [only]) if *only.name == *name && only.data_type == DataType::Variant => Ok(()),
        (Some(name), _) => Err(VARIANT_COLUMN.error(format!(
            "With singleVariantColumn, a schema has only the variant `{name}` and perhaps the corrupt-record column."
        ))),
        (None, _) => Ok(()),
    }
}

pub fn excerpt(record: &str) -> String {
    match record.char_indices().nth(QUOTED_CHARACTERS) {
        Some((end, _)) => format!("{}...", &record[..end]),
        None => record.to_owned(),
    }
}

pub fn malformed(condition: Condition, record: &str, cause: impl Display) -> Error {
    condition.error(format!(
        "The record `{}` is malformed: {cause}. In the mode PERMISSIVE, such records give nulls.",
        excerpt(record)
    ))
}

pub struct Faults {
    mode: Mode,
    /// The place and the values of the corrupt-record column.
    corrupt: Option<(usize, Column)>,
    dropped: Vec<usize>,
}

impl Faults {
    /// Also gives the fields that records fill: all but the corrupt-record column.
    pub fn new(fields: &[Field], options: &Options) -> (Self, Vec<Field>) {
        let mut fields = fields.to_vec();
        let place = fields.iter().position(|field| *field.name == *options.corrupt_column());
        let corrupt = place.map(|place| (place, Column::new(&fields.remove(place).data_type)));
        (Self { mode: options.mode(), corrupt, dropped: Vec::new() }, fields)
    }

    /// Reports rows, after any reported before, that came from one malformed record.
    pub fn mark(&mut self, rows: std::ops::Range<usize>, record: &str, error: impl FnOnce() -> Error) -> Result<()> {
        match (self.mode, &mut self.corrupt) {
            (Mode::FailFast, _) => return Err(error()),
            (Mode::DropMalformed, _) => self.dropped.extend(rows),
            (Mode::Permissive, Some((_, texts))) if !rows.is_empty() => {
                (texts.len()..rows.start).for_each(|_| texts.push_null());
                texts.push_str(record);
                (1..rows.len()).for_each(|_| texts.repeat(rows.start));
            }
            (Mode::Permissive, _) => {}
        }
        Ok(())
    }

    /// Reports a row that came from the same text as the earlier row `first`.
    pub fn mark_again(&mut self, row: usize, first: usize) {
        match (self.mode, &mut self.corrupt) {
            (Mode::DropMalformed, _) => self.dropped.push(row),
            (_, Some((_, texts))) => {
                (texts.len()..row).for_each(|_| texts.push_null());
                texts.repeat(first);
            }
            _ => {}
        }
    }

    pub fn finish(&mut self, mut columns: Vec<ArrayRef>, count: usize) -> Result<Rows> {
        if let Some((place, texts)) = &mut self.corrupt {
            (texts.len()..count).for_each(|_| texts.push_null());
            columns.insert(*place, texts.finish()?);
        }
        if self.dropped.is_empty() {
            return Ok(Rows { columns, count });
        }
        let mut kept = vec![true; count];
        self.dropped.drain(..).for_each(|row| kept[row] = false);
        let kept = BooleanArray::from(kept);
        let columns = columns.iter().map(|column| filter(column, &kept).or_fulmen()).try_collect()?;
        Ok(Rows { columns, count: kept.true_count() })
    }
}

/// The rows of a format whose records are trees: the fields of one struct, or one column of whole records.
pub struct Table {
    pub root: Column,
    pub faults: Faults,
}

impl Table {
    pub fn of_fields(fields: &[Field], options: &Options) -> Self {
        let (faults, fields) = Faults::new(fields, options);
        let is_variant = options.variant_column().is_some() && !fields.is_empty();
        Self {
            root: Column::new(&if is_variant { DataType::Variant } else { DataType::Struct(fields.into()) }),
            faults,
        }
    }

    /// For a function's result. Only a struct has fields.
    pub fn of_type(data_type: &DataType, options: &Options) -> Self {
        match data_type {
            DataType::Struct(fields) => Self::of_fields(fields, options),
            _ => Self { root: Column::new(data_type), faults: Faults::new(&[], options).0 },
        }
    }

    pub fn finish(&mut self) -> Result<Rows> {
        let (count, root) = (self.root.len(), self.root.finish()?);
        let columns = match self.root.data_type {
            DataType::Struct(_) => arrow::array::AsArray::as_struct(&root).columns().to_vec(),
            _ => vec![root],
        };
        self.faults.finish(columns, count)
    }
}
