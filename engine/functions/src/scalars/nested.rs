//! Making arrays and structs, and reaching into them and into maps.

use arrow::array::{Array, ArrayRef, AsArray, new_empty_array};
use fulmen_common::ErrorKind::{Analysis, IndexOutOfBounds, Runtime};
use fulmen_common::{Condition, DataType as T, Field, Result};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::kernels::broadcast;
use fulmen_plan::nested::struct_field;
use fulmen_plan::scalar::{list_array, struct_array};
use fulmen_plan::{EvalMode, Expr, ExprKind, Value};
use itertools::Itertools;

use super::collections::lists::{Lists, NULL, Picks, at, chain, gather};
use super::collections::{array_of, contains_null, element_type, maps, nullable_if};
use crate::call::Behaviour::{self, Checked, HandlesNulls, Total};
use crate::call::{Call, int};
use crate::coercion::{ANY, ARRAY, INT, INTEGRAL, Param, tightest};
use crate::errors::{WRONG_NUM_ARGS, mismatch, quoted};
use crate::kernel::Invocation;
use crate::registry::{MANY, Registry};
use crate::{Typer, fold};

const AMBIGUOUS_FIELD: Condition = Condition::new("AMBIGUOUS_REFERENCE_TO_FIELDS", "42000", Analysis);
const FIELD_NOT_FOUND: Condition = Condition::new("FIELD_NOT_FOUND", "42704", Analysis);
const INVALID_BASE: Condition = Condition::new("INVALID_EXTRACT_BASE_FIELD_TYPE", "42000", Analysis);
const INVALID_FIELD_NAME: Condition = Condition::new("INVALID_EXTRACT_FIELD_TYPE", "42000", Analysis);
const INVALID_INDEX: Condition = Condition::new("INVALID_ARRAY_INDEX", "22003", IndexOutOfBounds);
const INVALID_POSITION: Condition = Condition::new("INVALID_ARRAY_INDEX_IN_ELEMENT_AT", "22003", IndexOutOfBounds);
pub const ZERO_INDEX: Condition = Condition::new("INVALID_INDEX_OF_ZERO", "22003", Runtime);

const NEVER_NULL: Behaviour = HandlesNulls { nullable: false, fallible: false };

pub fn register(registry: &mut Registry) {
    constructors(registry);
    accessors(registry);
}

fn constructors(registry: &mut Registry) {
    registry.rule("array", 0..=MANY, |mut call| {
        let element = call.unify(0..call.args.len(), true)?;
        let result = array_of(element, call.args.iter().any(|arg| arg.nullable));
        Ok(call.finish("array", result, NEVER_NULL))
    });
    registry.kernel("array", |call| {
        let (shape, elements) = interleaved(&call.args.iter().collect_vec(), call.rows, element_type(call.result))?;
        shape.arrays(elements, call.result)
    });

    registry.rule("struct", 0..=MANY, |call| {
        let name = |(index, arg): (usize, &Expr)| match &arg.kind {
            ExprKind::Column(_, label) => label.0.clone(),
            _ => format!("col{}", index + 1).into(),
        };
        Ok(make_struct(call.args.iter().enumerate().map(name).collect(), call))
    });
    registry.rule("named_struct", 0..=MANY, |mut call| {
        require_pairs(&call)?;
        let (names, values): (Vec<_>, Vec<_>) = std::mem::take(&mut call.args).into_iter().tuples::<(_, _)>().unzip();
        let names = names.iter().map(|name| match fold(name)? {
            Some(Value::String(name)) => Ok(name),
            _ => Err(mismatch(
                "CREATE_NAMED_STRUCT_WITHOUT_FOLDABLE_STRING",
                "A field's name must be a constant string.",
            )),
        });
        Ok(make_struct(names.collect::<Result<_>>()?, call.with(values)))
    });
    registry.kernel("struct", |call| struct_array(call.result, call.columns()?, None, call.rows));
}

/// For each row, a value of each argument in turn.
pub fn interleaved(args: &[&ArrayRef], rows: usize, data_type: &T) -> Result<(Picks, ArrayRef)> {
    let (values, starts) = match args {
        [] => (new_empty_array(&to_arrow(data_type)), Vec::new()),
        _ => chain(args.iter().copied())?,
    };
    let sources = starts.into_iter().zip(args.iter().map(|arg| arg.len())).collect_vec();
    let picks = Picks::of(rows, |row, picks| {
        picks.extend(sources.iter().map(|&(start, length)| (start + at(length, row)) as u32));
        Ok(Some(()))
    })?;
    let elements = gather(&values, &picks.positions)?;
    Ok((picks, elements))
}

fn accessors(registry: &mut Registry) {
    registry.kernel("field", |call| {
        let index = call.reader::<i32>(1)?.get(0).unwrap_or(0) as usize;
        let base = broadcast(call.arg(0)?, call.rows)?;
        match base.as_list_opt::<i32>() {
            Some(list) => list_array(
                call.result,
                list.offsets().clone(),
                struct_field(list.values(), index)?,
                list.nulls().cloned(),
            ),
            None => struct_field(&base, index),
        }
    });

    registry.rule("get", 2..=2, |call| {
        let call = Call { mode: EvalMode::Try, ..call.expecting(&[ARRAY, INT])? };
        extract(call)
    });
    registry.kernel("array_element", |call| {
        element(call, |index, length| {
            let error =
                || INVALID_INDEX.error(format!("An array of {length} has no index {index}. `get` gives NULL instead."));
            call.mode.require((0..length).contains(&index).then_some(index), error)
        })
    });

    registry.rule("element_at try_element_at", 2..=2, |call| match call.data_type(0).clone() {
        T::Array { element, .. } => {
            if !matches!(call.data_type(1), T::Null | T::Byte | T::Short | T::Int) {
                return Err(call.unexpected(1, INT));
            }
            let nullable =
                may_miss(&call, |position, length| if position < 0 { length + position } else { position - 1 });
            let behaviour = HandlesNulls { nullable, fallible: true };
            Ok(call.expecting(&[ANY, INT])?.finish("element_at", (*element).clone(), behaviour))
        }
        T::Map { .. } => map_value(call),
        _ => Err(call.unexpected(0, "an array or a map")),
    });
    registry.kernel("element_at", |call| {
        element(call, |position, length| {
            if position == 0 {
                return Err(ZERO_INDEX.error("Elements are counted from 1, or backwards from -1."));
            }
            let index = if position > 0 { position - 1 } else { length + position };
            let error = || INVALID_POSITION.error(format!("An array of {length} has no element {position}."));
            call.mode.require((0..length).contains(&index).then_some(index), error)
        })
    });
}

pub fn require_pairs(call: &Call) -> Result<()> {
    if call.args.len().is_multiple_of(2) {
        return Ok(());
    }
    Err(WRONG_NUM_ARGS.error(format!(
        "`{}` takes an even number of arguments, but got {}.",
        call.name,
        call.args.len()
    )))
}

fn make_struct(names: Vec<std::sync::Arc<str>>, call: Call) -> Expr {
    let fields =
        names.into_iter().zip(&call.args).map(|(name, arg)| Field::new(name, arg.data_type.clone(), arg.nullable));
    let result = T::Struct(fields.collect());
    call.finish("struct", result, NEVER_NULL)
}

/// The field of a struct at a known position.
pub fn field_at(typer: &Typer, base: Expr, index: usize, field: &Field) -> Expr {
    let call = Call::new(typer, "[]", vec![base, int(index as i32)]);
    nullable_if(field.nullable, call.finish("field", field.data_type.clone(), Total))
}

/// Whether Spark takes an element to be nullable. `index` says which one a constant second argument stands for.
fn may_miss(call: &Call, index: impl Fn(i64, i64) -> i64) -> bool {
    let constant = match (call.args[1].as_literal(), &call.args[0].kind) {
        (Some(Value::Integer(wanted)), ExprKind::Call { function, args }) if &*function.name == "array" => {
            usize::try_from(index(*wanted, args.len() as i64)).ok().and_then(|index| args.get(index))
        }
        (Some(_), _) => None,
        (None, _) if call.mode != EvalMode::Ansi || contains_null(call.data_type(0)) => None,
        (None, _) => return call.args.iter().any(|arg| arg.nullable),
    };
    constant.is_none_or(|element| element.nullable)
}

pub fn extract_value(typer: &Typer, base: Expr, key: Expr) -> Result<Expr> {
    extract(Call::new(typer, "[]", vec![base, key]))
}

fn extract(mut call: Call) -> Result<Expr> {
    let name = match call.args[1].as_literal() {
        Some(Value::String(name)) => Some(name.clone()),
        _ => None,
    };
    match (call.data_type(0).clone(), name) {
        (T::Struct(fields), Some(name)) => {
            let field = select_field(&mut call, &fields, &name)?;
            Ok(nullable_if(field.nullable, call.finish("field", field.data_type, Total)))
        }
        (T::Struct(_), None) => Err(INVALID_FIELD_NAME.error("A field's name must be a string literal.")),
        (T::Array { ref element, contains_null }, Some(name)) if let T::Struct(fields) = &**element => {
            let field = select_field(&mut call, fields, &name)?;
            Ok(call.finish("field", array_of(field.data_type, contains_null || field.nullable), Total))
        }
        (T::Array { element, .. }, _) => {
            let mut call = call.expecting(&[ANY, INTEGRAL])?;
            call.convert(1, &T::Int);
            let nullable = may_miss(&call, |index, _| index);
            Ok(Expr { nullable, ..call.finish("array_element", (*element).clone(), Checked) })
        }
        (T::Map { .. }, _) => map_value(call),
        (T::Null, _) => Ok(Expr::null(T::Null)),
        (other, _) => {
            Err(INVALID_BASE.error(format!("Only a struct, an array or a map has parts, not {}.", quoted([&other]))))
        }
    }
}

/// Replaces the second argument by the position of the field with that name.
fn select_field(call: &mut Call, fields: &[Field], name: &str) -> Result<Field> {
    let found: Vec<_> = fields.iter().positions(|field| call.typer.same_name(&field.name, name)).collect();
    match *found {
        [index] => {
            call.args[1] = int(index as i32);
            Ok(fields[index].clone())
        }
        [] => {
            let known = fields.iter().map(|field| format!("`{}`", field.name)).join(", ");
            Err(FIELD_NOT_FOUND.error(format!("There is no field `{name}` among {known}.")))
        }
        _ => Err(AMBIGUOUS_FIELD.error(format!("{} fields are named `{name}`.", found.len()))),
    }
}

fn map_value(mut call: Call) -> Result<Expr> {
    let T::Map { key, value, value_contains_null } = call.data_type(0).clone() else {
        return Err(call.unexpected(0, "a map"));
    };
    let wider = tightest(call.typer, &key, call.data_type(1)).filter(|_| call.name != "[]" || key.is_nested());
    match wider {
        Some(wider) => {
            call.convert(0, &T::Map { key: wider.clone().into(), value: value.clone(), value_contains_null });
            call.convert(1, &wider);
        }
        None if call.name == "[]" => call = call.expecting(&[ANY, Param::Is((*key).clone())])?,
        None => return Err(maps::unsuitable_key(&call)),
    }
    maps::lookup(call)
}

/// Takes an element of each array. `locate` turns the second argument and an array's length into an index.
fn element(call: &Invocation, locate: impl Fn(i32, i32) -> Result<Option<i32>>) -> Result<ArrayRef> {
    let (lists, wanted) = (Lists::of(call.arg(0)?)?, call.reader::<i32>(1)?);
    let mut positions = Vec::with_capacity(call.rows);
    for row in 0..call.rows {
        positions.push(match (lists.range(row), wanted.get(row)) {
            (Some(range), Some(wanted)) => {
                locate(wanted, range.len() as i32)?.map_or(NULL, |index| range.start as u32 + index as u32)
            }
            _ => NULL,
        });
    }
    gather(&lists.values, &positions)
}
