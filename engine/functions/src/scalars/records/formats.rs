//! `from_`, `to_` and `schema_of_` JSON, CSV and XML.

use std::sync::Arc;

use arrow::array::{ArrayRef, NullBufferBuilder, StringViewBuilder};
use arrow::compute::nullif;
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::kernels::broadcast;
use fulmen_plan::kernels::cursor::{Cell, Cursor};
use fulmen_plan::scalar::struct_array;
use fulmen_plan::{Expr, OrFulmen, Value};
use fulmen_records::{Mode, Options, RowParser, check_fields, csv, json, xml};

use super::arguments::{TEXT, options, options_literal, passed_options, schema};
use crate::call::Behaviour::{Failing, Partial};
use crate::call::{Call, nullable, string};
use crate::coercion::contains;
use crate::errors::{mismatch, quoted};
use crate::kernel::Invocation;
use crate::registry::Registry;

const SCHEMA_NOT_STRUCT: Condition = Condition::new("INVALID_SCHEMA.NON_STRUCT_TYPE", "42K07", Analysis);

type MakeParser = fn(&T, &Options) -> Result<Box<dyn RowParser>>;
type SchemaOf = fn(&str, &Options) -> Result<String>;

pub fn register(registry: &mut Registry) {
    let parsers: [(_, MakeParser); _] = [
        ("from_json", |schema, options| Ok(Box::new(json::Parser::of_type(schema, options)?))),
        ("from_xml", |schema, options| Ok(Box::new(xml::Parser::of_type(schema, options)?))),
        ("from_csv", |schema, options| {
            let T::Struct(fields) = schema else {
                return Err(SCHEMA_NOT_STRUCT.error(format!("`from_csv` needs a struct, not {}.", quoted([schema]))));
            };
            let all: Vec<_> = (0..fields.len()).collect();
            Ok(Box::new(csv::Parser::new(fields, &all, csv::Layout::Single, false, options)?))
        }),
    ];
    for (name, make) in parsers {
        registry.rule(name, 2..=3, move |call| from_text(call, make));
        registry.kernel(name, move |call| parse(call, make(call.result, &passed_options(call)?)?));
    }

    let inferences: [(_, SchemaOf); _] =
        [("schema_of_json", json::schema_of), ("schema_of_csv", csv::schema_of), ("schema_of_xml", xml::schema_of)];
    for (name, schema_of) in inferences {
        registry.rule(name, 1..=2, move |call| match (options(&call, 1)?, call.constant(0)?) {
            (options, Value::String(text)) => schema_of(&text, &options).map(|schema| string(&schema)),
            (_, Value::Null) => Err(mismatch("UNEXPECTED_NULL", format!("`{name}` cannot find the schema of NULL."))),
            _ => Err(call.unexpected(0, TEXT)),
        });
    }

    registry.rule("to_json to_csv to_xml", 1..=2, to_text);
    registry.kernel("to_json", |call| {
        let writer = json::Writer::new(&passed_options(call)?)?;
        write(call, |out, cursor, row| writer.write(out, cursor, row))
    });
    registry.kernel("to_xml", |call| {
        let writer = xml::Writer::new(&passed_options(call)?)?;
        write(call, |out, cursor, row| writer.write(out, cursor, row, false))
    });
    registry.kernel("to_csv", |call| {
        let writer = csv::Writer::new(&passed_options(call)?)?;
        write(call, |out, cursor, row| match cursor.get(row) {
            Cell::Struct(_, columns) => writer.write(out, columns, row),
            _ => Err(Error::internal("`to_csv` was given no struct")),
        })
    });
}

fn from_text(call: Call, make: MakeParser) -> Result<Expr> {
    let (name, schema, options) = (call.name, schema(&call, 1)?, options(&call, 2)?);
    let mut call = call.with([call.args[0].clone()]).expecting(&[TEXT])?;
    let format = name.trim_start_matches("from_").to_uppercase();
    let is_allowed = matches!(schema, T::Struct(_) | T::Variant) || (schema.is_nested() && name == "from_json");
    if name != "from_csv" && !is_allowed {
        let message = format!("`{name}` cannot give {}.", quoted([&schema]));
        return Err(mismatch(&format!("INVALID_{format}_SCHEMA"), message));
    }
    if name != "from_csv" && contains(&schema, &|part| matches!(part, T::Map { key, .. } if !key.is_string())) {
        let message = format!("The maps in {} must have strings as keys.", quoted([&schema]));
        return Err(mismatch(&format!("INVALID_{format}_MAP_KEY_TYPE"), message));
    }
    options.check_mode_of(name)?;
    if let T::Struct(fields) = &schema {
        check_fields(fields, &options)?;
    }
    make(&schema, &options)?;
    call.args.push(options_literal(&options));
    Ok(nullable(call.finish(name, schema, if options.mode() == Mode::FailFast { Failing } else { Partial })))
}

fn parse(call: &Invocation, mut parser: Box<dyn RowParser>) -> Result<ArrayRef> {
    let (texts, mut nulls) = (call.reader::<&str>(0)?, NullBufferBuilder::new(call.rows));
    for row in 0..call.rows {
        let has_row = texts.get(row).map_or(Ok(0), |text| parser.push(text))? > 0;
        nulls.append(has_row);
        if !has_row {
            parser.push_null();
        }
    }
    let (mut columns, nulls) = (parser.finish()?.columns, nulls.finish());
    match (call.result, nulls) {
        (T::Struct(_), Some(nulls)) => {
            // A row of CSV without fields still makes a variant.
            let is_null = arrow::array::BooleanArray::new(!nulls.inner(), None);
            for column in columns.iter_mut().filter(|column| column.data_type().is_nested()) {
                *column = nullif(column, &is_null).or_fulmen()?;
            }
            struct_array(call.result, columns, Some(nulls), call.rows)
        }
        (T::Struct(_), None) => struct_array(call.result, columns, None, call.rows),
        _ => columns.pop().ok_or_else(|| Error::internal("A parser gave no column")),
    }
}

fn to_text(call: Call) -> Result<Expr> {
    let (name, input, options) = (call.name, call.data_type(0), options(&call, 1)?);
    let is_struct = matches!(input, T::Struct(_));
    match name {
        "to_json" if !input.is_nested() && !matches!(input, T::Variant | T::Null) => {
            let message = format!("`to_json` takes a struct, an array, a map or a variant, not {}.", quoted([input]));
            return Err(mismatch("INVALID_JSON_SCHEMA", message));
        }
        "to_csv" if *input != T::Null && (!is_struct || contains(input, &|part| *part == T::Variant)) => {
            let message = format!("`to_csv` takes a struct without variants, not {}.", quoted([input]));
            return Err(mismatch("UNSUPPORTED_INPUT_TYPE", message));
        }
        "to_xml" if !is_struct && !matches!(input, T::Variant | T::Null) => {
            return Err(call.unexpected(0, "a struct or a variant"));
        }
        _ => {}
    }
    // XML cannot hold every name or character.
    let behaviour = if name == "to_xml" { Failing } else { Partial };
    Ok(nullable(call.with([call.args[0].clone(), options_literal(&options)]).finish(name, T::String, behaviour)))
}

/// A row without any text is null.
fn write(call: &Invocation, write: impl Fn(&mut String, &Cursor, usize) -> Result<()>) -> Result<ArrayRef> {
    let input = broadcast(call.arg(0)?, call.rows)?;
    let cursor = Cursor::new(&input, &call.types[0])?;
    let (mut texts, mut text) = (StringViewBuilder::with_capacity(call.rows), String::new());
    for row in 0..call.rows {
        text.clear();
        if !cursor.is_null(row) {
            write(&mut text, &cursor, row)?;
        }
        texts.append_option(Some(&text).filter(|text| !text.is_empty()));
    }
    Ok(Arc::new(texts.finish()))
}
