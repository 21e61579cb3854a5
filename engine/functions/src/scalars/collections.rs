//! Functions of whole arrays and maps.

use arrow::array::{Array, AsArray};
use fulmen_common::{DataType as T, Result};
use fulmen_plan::kernels::compare_values;
use fulmen_plan::scalar::list_array;
use fulmen_plan::{Expr, ExprKind, Value};
use itertools::Itertools;

use crate::call::Behaviour::{Partial, Total};
use crate::call::{Call, int};
use crate::coercion::{ANY, ARRAY, BOOLEAN, MAP, Param, STRING, family, wider_of_two};
use crate::errors::{mismatch, quoted};
use crate::registry::Registry;

/// An array whose elements [`convert_elements`] can make strings.
pub const STRINGS: Param =
    family("an array of strings", |given| matches!(given, T::Array { element, .. } if !element.is_nested()), None);
const SIZED: Param =
    family("an array or a map", |given| matches!(given, T::Array { .. } | T::Map { .. } | T::Null), None);

pub fn register(registry: &mut Registry) {
    registry.rule("size cardinality", 1..=1, |call| {
        let ansi = call.typer.ansi;
        let size = call.expecting(&[SIZED])?.finish("size", T::Int, Total);
        Ok(if ansi { size } else { Expr::new(ExprKind::Coalesce(vec![size, int(-1)]), T::Int, false) })
    });
    registry.rule("array_size", 1..=1, |call| match call.data_type(0) {
        T::Null => Ok(Expr::null(T::Int)),
        _ => Ok(call.expecting(&[ARRAY])?.finish("size", T::Int, Total)),
    });
    registry.kernel("size", |call| {
        let input = call.arg(0)?;
        let offsets =
            input.as_list_opt::<i32>().map(|list| list.offsets()).or(input.as_map_opt().map(|map| map.offsets()));
        call.generate(|row| {
            let row = row.min(input.len() - 1);
            Ok(offsets.filter(|_| input.is_valid(row)).map(|offsets| offsets[row + 1] - offsets[row]))
        })
    });

    registry.rule("map_keys map_values", 1..=1, |call| {
        let (name, call) = (call.name, call.expecting(&[MAP])?);
        let T::Map { key, value, .. } = call.data_type(0) else { return Err(call.unexpected(0, MAP)) };
        let result = array_of(if name == "map_keys" { (**key).clone() } else { (**value).clone() }, true);
        Ok(call.finish(name, result, Total))
    });
    for (name, column) in [("map_keys", 0), ("map_values", 1)] {
        registry.kernel(name, move |call| {
            let maps = call.columns()?.remove(0);
            let maps = maps.as_map();
            list_array(
                call.result,
                maps.offsets().clone(),
                maps.entries().column(column).clone(),
                maps.nulls().cloned(),
            )
        });
    }

    registry
        .rule("array_contains", 2..=2, |call| Ok(with_element(call)?.finish("array_contains", T::Boolean, Partial)));
    registry.kernel("array_contains", |call| {
        call.try_map(|(list, wanted): (Value, Value)| {
            let found = elements(&list).iter().any(|element| compare_values(element, &wanted).is_eq());
            Ok((found || !elements(&list).iter().any(Value::is_null)).then_some(found))
        })
    });

    registry.rule("array_min array_max", 1..=1, |call| {
        let call = call.expecting(&[ARRAY])?;
        call.require_order(0)?;
        let (name, result) = (call.name, element_type(call.data_type(0)).clone());
        Ok(call.finish(name, result, Partial))
    });
    for (name, smallest) in [("array_min", true), ("array_max", false)] {
        registry.kernel(name, move |call| {
            call.try_map(|list: Value| {
                let present = elements(&list).iter().filter(|element| !element.is_null());
                Ok(present.min_by(|a, b| if smallest { compare_values(a, b) } else { compare_values(b, a) }).cloned())
            })
        });
    }

    registry.rule("sort_array", 1..=2, |call| {
        if *call.data_type(1) == T::String {
            return Err(call.unexpected(1, BOOLEAN));
        }
        let call = call.expecting(&[ARRAY, Param::Optional(Expr::boolean(true))])?;
        call.require_order(0)?;
        let result = call.data_type(0).clone();
        Ok(call.finish("sort_array", result, Total))
    });
    registry.kernel("sort_array", |call| {
        call.map(|(list, ascending): (Value, bool)| {
            let order = |a: &Value, b: &Value| if ascending { compare_values(a, b) } else { compare_values(b, a) };
            Value::List(elements(&list).iter().cloned().sorted_by(order).collect())
        })
    });

    registry.rule("array_join", 2..=3, |call| {
        let mut call = call.expecting(&[STRINGS, STRING])?;
        convert_elements(&mut call, 0, &T::String);
        Ok(call.finish("array_join", T::String, Total))
    });
    registry.kernel("array_join", |call| {
        let join = |list: &Value, separator: &str, for_null: Option<&str>| {
            elements(list).iter().filter_map(|element| as_str(element).or(for_null)).join(separator)
        };
        match call.args.len() {
            2 => call.map(|(list, separator): (Value, &str)| join(&list, separator, None)),
            _ => call.map(|(list, separator, for_null): (Value, &str, &str)| join(&list, separator, Some(for_null))),
        }
    });

    registry.kernel("concat_arrays", |call| {
        let lists = call.readers::<Value>(0)?;
        call.generate(|row| {
            let lists = lists.iter().map(|list| list.get(row)).collect::<Option<Vec<_>>>();
            Ok(lists.map(|lists| Value::List(lists.iter().flat_map(elements).cloned().collect())))
        })
    });
}

pub fn concat(mut call: Call) -> Result<Expr> {
    let result = call.unify(0..call.args.len(), true)?;
    Ok(call.finish("concat_arrays", result, Total))
}

/// Casts an array's elements and the second argument to one type.
fn with_element(call: Call) -> Result<Call> {
    if call.types().any(|given| *given == T::Null) {
        return Err(mismatch("NULL_TYPE", format!("`{}` does not take an untyped null.", call.name)));
    }
    let mut call = call.expecting(&[ARRAY, ANY])?;
    let Some(wider) = wider_of_two(call.typer, element_type(call.data_type(0)), call.data_type(1), false) else {
        let message = format!("The value of `{}` does not suit the array: {}.", call.name, quoted(call.types()));
        return Err(mismatch("ARRAY_FUNCTION_DIFF_TYPES", message));
    };
    convert_elements(&mut call, 0, &wider);
    call.convert(1, &wider);
    call.require_order(1)?;
    Ok(call)
}

/// Casts the elements of an argument, if it is an array.
pub fn convert_elements(call: &mut Call, index: usize, to: &T) {
    if let T::Array { contains_null, .. } = *call.data_type(index) {
        call.convert(index, &array_of(to.clone(), contains_null));
    }
}

pub fn array_of(element: T, contains_null: bool) -> T {
    T::Array { element: element.into(), contains_null }
}

fn element_type(array: &T) -> &T {
    if let T::Array { element, .. } = array { element } else { &T::Null }
}

pub fn elements(list: &Value) -> &[Value] {
    if let Value::List(elements) = list { elements } else { &[] }
}

pub fn entries(map: &Value) -> &[(Value, Value)] {
    if let Value::Map(entries) = map { entries } else { &[] }
}

pub fn as_str(value: &Value) -> Option<&str> {
    if let Value::String(text) = value { Some(text) } else { None }
}
