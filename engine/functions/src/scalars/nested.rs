//! Making arrays, structs and maps, and reaching into them.

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, UInt32Array, new_empty_array};
use arrow::buffer::OffsetBuffer;
use arrow::compute::{interleave, nullif, take};
use fulmen_common::ErrorKind::{Analysis, IndexOutOfBounds, Runtime};
use fulmen_common::{Condition, DataType as T, Field, Result};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::kernels::text::value_text;
use fulmen_plan::kernels::{broadcast, compare_values};
use fulmen_plan::scalar::{list_array, struct_array};
use fulmen_plan::{EvalMode, Expr, ExprKind, OrFulmen, Value};
use itertools::Itertools;

use super::collections::{array_of, entries};
use super::string_search::INVALID_INDEX_OF_ZERO;
use crate::call::Behaviour::{self, Checked, HandlesNulls, Partial, Total};
use crate::call::{Call, int, nullable};
use crate::coercion::{ANY, ARRAY, INT, INTEGRAL, Param, has_maps, tightest};
use crate::errors::{WRONG_NUM_ARGS, mismatch, quoted};
use crate::kernel::Invocation;
use crate::registry::{MANY, Registry};
use crate::{Typer, fold};

const AMBIGUOUS_FIELD: Condition = Condition::new("AMBIGUOUS_REFERENCE_TO_FIELDS", "42000", Analysis);
const DUPLICATED_MAP_KEY: Condition = Condition::new("DUPLICATED_MAP_KEY", "23505", Runtime);
const FIELD_NOT_FOUND: Condition = Condition::new("FIELD_NOT_FOUND", "42704", Analysis);
const INVALID_BASE: Condition = Condition::new("INVALID_EXTRACT_BASE_FIELD_TYPE", "42000", Analysis);
const INVALID_FIELD_NAME: Condition = Condition::new("INVALID_EXTRACT_FIELD_TYPE", "42000", Analysis);
const INVALID_INDEX: Condition = Condition::new("INVALID_ARRAY_INDEX", "22003", IndexOutOfBounds);
const INVALID_POSITION: Condition = Condition::new("INVALID_ARRAY_INDEX_IN_ELEMENT_AT", "22003", IndexOutOfBounds);
const NULL_MAP_KEY: Condition = Condition::new("NULL_MAP_KEY", "2200E", Runtime);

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
        let offsets = OffsetBuffer::from_lengths(std::iter::repeat_n(call.args.len(), call.rows));
        let sources = (0..call.rows).cartesian_product(call.args.iter().enumerate());
        let sources: Vec<_> = sources.map(|(row, (index, arg))| (index, row.min(arg.len() - 1))).collect();
        let elements = match call.args {
            [] => new_empty_array(&to_arrow(&T::Null)),
            args => interleave(&args.iter().map(|arg| &**arg).collect::<Vec<_>>(), &sources).or_fulmen()?,
        };
        list_array(call.result, offsets, elements, None)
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

    registry.rule("map", 0..=MANY, |mut call| {
        require_pairs(&call)?;
        let count = call.args.len();
        let (key, value) = (call.unify((0..count).step_by(2), true)?, call.unify((1..count).step_by(2), true)?);
        let result = map_of(key, value, call.args.iter().skip(1).step_by(2).any(|value| value.nullable))?;
        Ok(call.finish("map", result, HandlesNulls { nullable: false, fallible: true }))
    });
    registry.kernel("map", |call| {
        let args = call.readers::<Value>(0)?;
        call.generate(|row| {
            make_map(args.iter().map(|arg| arg.get(row).unwrap_or(Value::Null)).tuples().collect(), call.result)
                .map(Some)
        })
    });
}

fn accessors(registry: &mut Registry) {
    registry.kernel("field", |call| {
        let index = call.reader::<i32>(1)?.get(0).unwrap_or(0) as usize;
        let base = broadcast(call.arg(0)?, call.rows)?;
        match base.as_list_opt::<i32>() {
            Some(list) => {
                list_array(call.result, list.offsets().clone(), field(list.values(), index)?, list.nulls().cloned())
            }
            None => field(&base, index),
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
            let behaviour = HandlesNulls { nullable: true, fallible: true };
            Ok(call.expecting(&[ANY, INT])?.finish("element_at", (*element).clone(), behaviour))
        }
        T::Map { .. } => map_value(call),
        _ => Err(call.unexpected(0, "an array or a map")),
    });
    registry.kernel("element_at", |call| {
        element(call, |position, length| {
            if position == 0 {
                return Err(INVALID_INDEX_OF_ZERO.error("Elements are counted from 1, or backwards from -1."));
            }
            let index = if position > 0 { position - 1 } else { length + position };
            let error = || INVALID_POSITION.error(format!("An array of {length} has no element {position}."));
            call.mode.require((0..length).contains(&index).then_some(index), error)
        })
    });
    registry.kernel("map_value", |call| {
        call.try_map(|(map, key): (Value, Value)| {
            Ok(entries(&map).iter().find(|entry| compare_values(&entry.0, &key).is_eq()).map(|entry| entry.1.clone()))
        })
    });
}

fn require_pairs(call: &Call) -> Result<()> {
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

pub fn map_of(key: T, value: T, value_contains_null: bool) -> Result<T> {
    if has_maps(&key) {
        return Err(mismatch("INVALID_MAP_KEY_TYPE", format!("A map's key cannot be {}.", quoted([&key]))));
    }
    Ok(T::Map { key: key.into(), value: value.into(), value_contains_null })
}

/// A map of the given type, whose keys must be distinct and not null.
pub fn make_map(entries: Vec<(Value, Value)>, data_type: &T) -> Result<Value> {
    let keys = entries.iter().map(|(key, _)| key).sorted_by(|a, b| compare_values(a, b)).collect_vec();
    if keys.first().is_some_and(|key| key.is_null()) {
        return Err(NULL_MAP_KEY.error("A map's key cannot be null."));
    }
    if let (Some(pair), T::Map { key, .. }) =
        (keys.windows(2).find(|pair| compare_values(pair[0], pair[1]).is_eq()), data_type)
    {
        return Err(
            DUPLICATED_MAP_KEY.error(format!("The key {} occurs twice in a map.", value_text(pair[0], key, "UTC")))
        );
    }
    Ok(Value::Map(entries.into()))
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
            let expr = call.finish("field", field.data_type, Total);
            Ok(if field.nullable { nullable(expr) } else { expr })
        }
        (T::Struct(_), None) => Err(INVALID_FIELD_NAME.error("A field's name must be a string literal.")),
        (T::Array { ref element, contains_null }, Some(name)) if let T::Struct(fields) = &**element => {
            let field = select_field(&mut call, fields, &name)?;
            Ok(call.finish("field", array_of(field.data_type, contains_null || field.nullable), Total))
        }
        (T::Array { element, .. }, _) => {
            let mut call = call.expecting(&[ANY, INTEGRAL])?;
            call.convert(1, &T::Int);
            Ok(nullable(call.finish("array_element", (*element).clone(), Checked)))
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
        None => {
            let message = format!("The key of `{}` does not suit the map: {}.", call.name, quoted(call.types()));
            return Err(mismatch("MAP_FUNCTION_DIFF_TYPES", message));
        }
    }
    Ok(call.finish("map_value", (*value).clone(), Partial))
}

/// A field's values, which are null wherever the struct is.
fn field(structs: &ArrayRef, index: usize) -> Result<ArrayRef> {
    let column = structs.as_struct().column(index);
    match structs.nulls().filter(|_| !column.data_type().is_null()) {
        Some(nulls) => nullif(column, &BooleanArray::new(!nulls.inner(), None)).or_fulmen(),
        None => Ok(column.clone()),
    }
}

/// Takes an element of each array. `locate` turns the second argument and an array's length into an index.
fn element(call: &Invocation, locate: impl Fn(i32, i32) -> Result<Option<i32>>) -> Result<ArrayRef> {
    let (lists, wanted) = (call.arg(0)?.as_list::<i32>(), call.reader::<i32>(1)?);
    let indices = (0..call.rows).map(|row| {
        let list = row.min(lists.len() - 1);
        let Some(wanted) = wanted.get(row).filter(|_| lists.is_valid(list)) else { return Ok(None) };
        Ok(locate(wanted, lists.value_length(list))?.map(|index| (lists.offsets()[list] + index) as u32))
    });
    let indices = indices.collect::<Result<UInt32Array>>()?;
    if lists.values().is_empty() {
        return Ok(arrow::array::new_null_array(&to_arrow(call.result), call.rows));
    }
    take(lists.values(), &indices, None).or_fulmen()
}
