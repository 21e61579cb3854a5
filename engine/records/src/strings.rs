//! Reads a column of strings as a table, as `spark.read.json(dataframe)` does.

use fulmen_common::{DataType, Field, Result};

use crate::{Options, RowParser, Rows, check_fields, csv, json, nullable_field, xml};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Format {
    Csv,
    Json,
    Xml,
}

/// Each string is a record, and a null is a row of nulls, except in CSV. Without `fields`, they are inferred.
pub fn parse_strings(
    format: Format,
    mut rows: Vec<Option<&str>>,
    fields: Option<Vec<Field>>,
    options: &Options,
) -> Result<(Vec<Field>, Rows)> {
    if format == Format::Csv {
        let probe = csv::Parser::new(&[], &[], csv::Layout::Lines, false, options)?;
        rows.retain(|row| row.is_some_and(|record| !probe.ignores(record)));
    }
    let header = rows.first().copied().filter(|_| format == Format::Csv);
    if let Some(header) = header.filter(|_| matches!(options.flag("header", false), Ok(true))) {
        let mut is_first = true;
        rows.retain(|row| std::mem::take(&mut is_first) || *row != header);
    }
    let fields = match (fields, options.variant_column()) {
        (Some(fields), _) => fields.iter().map(nullable_field).collect(),
        (None, Some(name)) => vec![Field::new(name, DataType::Variant, true)],
        (None, None) => infer(format, &rows.iter().flatten().copied().collect::<Vec<_>>(), options)?,
    };
    check_fields(&fields, options)?;
    let mut parser: Box<dyn RowParser> = match format {
        Format::Csv => {
            let all: Vec<_> = (0..fields.len()).collect();
            Box::new(csv::Parser::new(&fields, &all, csv::Layout::MultiLine, true, options)?)
        }
        Format::Json => Box::new(json::Parser::of_fields(&fields, json::Source::Strings, options)?),
        Format::Xml => Box::new(xml::Parser::of_fields(&fields, options)?),
    };
    for row in rows {
        match row {
            Some(record) => _ = parser.push(record)?,
            None => parser.push_null(),
        }
    }
    Ok((fields, parser.finish()?))
}

fn infer(format: Format, records: &[&str], options: &Options) -> Result<Vec<Field>> {
    match format {
        Format::Csv => {
            let mut inference = csv::Inference::new(csv::Layout::MultiLine, options)?;
            match (options.flag("inferSchema", false)?, records.first()) {
                (false, Some(first)) => _ = inference.find_columns(first, true)?,
                _ => records.iter().try_for_each(|record| inference.push(record, true).map(drop))?,
            }
            Ok(inference.fields())
        }
        Format::Json => {
            let mut inference = json::Inference::new(options)?;
            records.iter().try_for_each(|record| inference.push(record)).map(|()| inference.fields())
        }
        Format::Xml => {
            let mut inference = xml::Inference::new(options)?;
            records.iter().try_for_each(|record| inference.push(record)).map(|()| inference.fields())
        }
    }
}
