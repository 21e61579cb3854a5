//! Functions that make rows. Each becomes an array or a map, whose elements a plan's `Unnest` then turns into rows.

use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType as T, Error, Field, Result};
use fulmen_plan::{Column, Expr, NamedExpr, Operation, Plan, Value};

use super::maps::entry_fields;
use super::{contains_null, element_type};
use crate::call::{Call, string};
use crate::coercion::INT;
use crate::errors::{mismatch, quoted};
use crate::registry::{self, MANY, Registry};
use crate::scalars::nested::field_at;
use crate::{Typer, fold};

const NESTED: Condition = Condition::new("UNSUPPORTED_GENERATOR.NESTED_IN_EXPRESSIONS", "42K0E", Analysis);

const OF_ONE_ARGUMENT: &str =
    "explode explode_outer posexplode posexplode_outer inline inline_outer variant_explode variant_explode_outer";
const OF_MANY_ARGUMENTS: &str = "json_tuple stack";
/// Each row of `stack` is an expression of its own.
const MAX_STACKED_VALUES: usize = 1 << 20;

pub fn register(registry: &mut Registry) {
    let nested = |call: Call| Err(NESTED.error(format!("`{}` cannot stand inside an expression.", call.name)));
    registry.rule(OF_ONE_ARGUMENT, 1..=1, nested);
    registry.rule(OF_MANY_ARGUMENTS, 2..=MANY, nested);
    registry.parameters("explode explode_outer posexplode posexplode_outer", &[("collection", None)]);
    registry.parameters("inline inline_outer variant_explode variant_explode_outer", &[("input", None)]);
}

pub fn is_generator(name: &str) -> bool {
    OF_ONE_ARGUMENT.split(' ').chain(OF_MANY_ARGUMENTS.split(' ')).any(|known| known.eq_ignore_ascii_case(name))
}

/// A typed call of a generator.
pub struct Generator {
    /// The array or map to unnest.
    pub collection: Expr,
    position: bool,
    /// Whether an input row that gives nothing is kept.
    pub outer: bool,
    /// Whether the elements are structs whose fields are the output.
    inline: bool,
}

impl Typer {
    pub fn generator(&self, name: &str, args: Vec<Expr>) -> Result<Generator> {
        let (_, mut call) = registry::lookup(self, name, args)?;
        let name = call.name.trim_end_matches("_outer");
        let outer = name != call.name;
        let collection = match (name, call.data_type(0)) {
            ("explode" | "posexplode", T::Array { .. } | T::Map { .. }) => call.args.remove(0),
            ("explode" | "posexplode", _) => return Err(call.unexpected(0, "an array or a map")),
            ("inline", given) if matches!(element_type(given), T::Struct(_)) => call.args.remove(0),
            ("inline", _) => return Err(call.unexpected(0, "an array of structs")),
            ("variant_explode", _) => self.call("variant_entries", call.args)?,
            ("json_tuple", _) if !call.types().all(T::is_string) => {
                return Err(mismatch("NON_STRING_TYPE", "All arguments of `json_tuple` must be strings."));
            }
            ("json_tuple", _) => self.call("array", vec![self.call("json_tuple_fields", call.args)?])?,
            _ => stack(call)?,
        };
        Ok(Generator {
            collection,
            position: name == "posexplode",
            outer,
            inline: !name.ends_with("explode") || name == "variant_explode",
        })
    }
}

impl Generator {
    /// Adds the generated columns, which are also returned, to those of `input`.
    pub fn apply(self, typer: &Typer, input: Plan) -> (Plan, Vec<Column>) {
        let Self { collection, position, outer, inline } = self;
        let element =
            || Field::new("col", element_type(&collection.data_type).clone(), contains_null(&collection.data_type));
        let fields = match &collection.data_type {
            map @ T::Map { .. } => <[_; 2]>::from(entry_fields(map)).to_vec(),
            _ => vec![element()],
        };
        let fields = position.then(|| Field::new("pos", T::Int, false)).into_iter().chain(fields);
        let columns: Vec<_> =
            fields.map(|field| Column::new(field.name, field.data_type, field.nullable || outer)).collect();
        let kept = input.output();
        let plan = input.apply(Operation::Unnest { position, outer }, vec![collection], columns.clone());
        let (true, [row @ Column { data_type: T::Struct(fields), .. }]) = (inline, &columns[..]) else {
            return (plan, columns);
        };
        let field = |(index, field): (usize, &Field)| {
            NamedExpr::new(field.name.clone(), field_at(typer, row.expr(), index, field))
        };
        let made: Vec<_> = fields.iter().enumerate().map(field).collect();
        let columns = made.iter().map(|named| named.column.clone()).collect();
        (plan.project(kept.iter().map(NamedExpr::pass_through).chain(made).collect()), columns)
    }
}

fn stack(call: Call) -> Result<Expr> {
    let rows = match (call.data_type(0), fold(&call.args[0])?) {
        (T::Int, Some(Value::Integer(rows @ 1..))) => rows as usize,
        (T::Int, Some(_)) => return Err(mismatch("VALUE_OUT_OF_RANGE", "`stack` needs a positive number of rows.")),
        (T::Int, None) => return Err(mismatch("NON_FOLDABLE_INPUT", "`stack` needs a constant number of rows.")),
        _ => return Err(call.unexpected(0, INT)),
    };
    let (typer, values) = (call.typer, &call.args[1..]);
    let width = values.len().div_ceil(rows);
    if rows * width > MAX_STACKED_VALUES {
        return Err(Error::unsupported(format_args!("`stack` of over {MAX_STACKED_VALUES} values")));
    }
    let column_type = |column: usize| {
        let types = || values.iter().skip(column).step_by(width).map(|value| &value.data_type);
        let known = || types().filter(|given| **given != T::Null);
        match typer.wider_type(types()) {
            Some(common) if known().all(|given| given.to_string() == common.to_string()) => Ok(common),
            _ => Err(mismatch(
                "STACK_COLUMN_DIFF_TYPES",
                format!("Column {column} of `stack` needs values of one type, but got {}.", quoted(known())),
            )),
        }
    };
    let types = (0..width).map(column_type).collect::<Result<Vec<_>>>()?;
    let row = |row: usize| {
        let pair = |(column, data_type): (usize, &T)| {
            let value = values.get(row * width + column).cloned().unwrap_or_else(|| Expr::null(T::Null));
            [string(&format!("col{column}")), Expr { nullable: true, ..typer.coerce(value, data_type) }]
        };
        typer.call("named_struct", types.iter().enumerate().flat_map(pair).collect())
    };
    typer.call("array", (0..rows).map(row).collect::<Result<_>>()?)
}
