//! Functions of whole arrays and maps. Their kernels choose positions among the flat elements, and take those at once.

mod edits;
pub mod generators;
pub mod higher_order;
pub mod keys;
pub mod lists;
pub mod maps;
mod searches;
mod sequence;
mod sets;
pub mod vectors;

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringViewBuilder};
use fulmen_common::{DataType as T, Result};
use fulmen_plan::{Expr, ExprKind, Value};

pub use self::edits::concat;
use self::lists::Lists;
use crate::call::Behaviour::Total;
use crate::call::{Call, int};
use crate::coercion::{ARRAY, Param, STRING, family};
use crate::kernel::Invocation;
use crate::registry::Registry;

/// An array whose elements [`convert_elements`] can make strings.
pub const STRINGS: Param =
    family("an array of strings", |given| matches!(given, T::Array { element, .. } if !element.is_nested()), None);
const SIZED: Param =
    family("an array or a map", |given| matches!(given, T::Array { .. } | T::Map { .. } | T::Null), None);

pub fn register(registry: &mut Registry) {
    let families = [
        edits::register,
        generators::register,
        higher_order::register,
        maps::register,
        searches::register,
        sequence::register,
        sets::register,
        vectors::register,
    ];
    families.into_iter().for_each(|register| register(registry));

    registry.rule("size cardinality", 1..=1, |call| {
        let is_legacy = !call.typer.ansi && call.typer.settings.flag(&fulmen_common::settings::SIZE_OF_NULL);
        let size = size(call.expecting(&[SIZED])?);
        Ok(if is_legacy { Expr::new(ExprKind::Coalesce(vec![size, int(-1)]), T::Int, false) } else { size })
    });
    registry.rule("array_size", 1..=1, |call| match call.data_type(0) {
        T::Null => Ok(size(call)),
        _ => Ok(size(call.expecting(&[ARRAY])?)),
    });
    registry.kernel("size", |call| {
        let lists = Lists::of(call.arg(0)?)?;
        call.generate(|row| Ok(lists.range(row).map(|range| range.len() as i32)))
    });

    registry.rule("array_join", 2..=3, |call| {
        let mut call = call.expecting(&[STRINGS, STRING])?;
        convert_elements(&mut call, 0, &T::String);
        Ok(call.finish("array_join", T::String, Total))
    });
    registry.kernel("array_join", join);
}

fn size(call: Call) -> Expr {
    if *call.data_type(0) == T::Null { Expr::null(T::Int) } else { call.finish("size", T::Int, Total) }
}

fn join(call: &Invocation) -> Result<ArrayRef> {
    let (lists, texts) = (Lists::of(call.arg(0)?)?, call.readers::<&str>(1)?);
    let (elements, nulls) = (lists.values.as_string_view(), call.nulls());
    let (mut results, mut joined) = (StringViewBuilder::with_capacity(call.rows), String::new());
    for row in 0..call.rows {
        let range = lists.range(row).filter(|_| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row)));
        let (Some(range), Some(separator)) = (range, texts[0].get(row)) else {
            results.append_null();
            continue;
        };
        let for_null = texts.get(1).and_then(|text| text.get(row));
        let present = |index| arrow::array::Array::is_valid(elements, index).then(|| elements.value(index));
        joined.clear();
        for (count, element) in range.filter_map(|index| present(index).or(for_null)).enumerate() {
            if count > 0 {
                call.reserve(separator.len())?;
                joined.push_str(separator);
            }
            joined.push_str(element);
        }
        results.append_value(&joined);
    }
    Ok(Arc::new(results.finish()))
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

pub fn element_type(array: &T) -> &T {
    if let T::Array { element, .. } = array { element } else { &T::Null }
}

pub fn contains_null(array: &T) -> bool {
    matches!(array, T::Array { contains_null: true, .. })
}

/// The expression, declared nullable if `nullable` holds.
pub fn nullable_if(nullable: bool, expr: Expr) -> Expr {
    Expr { nullable: expr.nullable || nullable, ..expr }
}

pub fn elements(list: &Value) -> &[Value] {
    if let Value::List(elements) = list { elements } else { &[] }
}

pub fn as_str(value: &Value) -> Option<&str> {
    if let Value::String(text) = value { Some(text) } else { None }
}
