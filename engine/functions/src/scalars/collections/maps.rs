//! Making maps and reading them.

use arrow::array::{Array, ArrayRef};
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Field, Result, settings};
use fulmen_plan::kernels::normalize_floats;
use fulmen_plan::kernels::text::value_text;
use fulmen_plan::scalar::{self, map_array, struct_array};
use fulmen_plan::{EvalMode, Expr, Value};

use super::edits::concatenate;
use super::higher_order::{Body, apply};
use super::keys::{Keys, Seen, with_keys};
use super::lists::{Lists, NULL, Picks, gather};
use super::searches::{find, require_typed};
use super::{array_of, contains_null, element_type};
use crate::call::Behaviour::{HandlesNulls, Partial, Total};
use crate::call::{Call, int, string};
use crate::coercion::{ARRAY, MAP, Param, STRING, contains, wider_of_two};
use crate::errors::{mismatch, quoted};
use crate::kernel::Invocation;
use crate::registry::{MANY, Registry};
use crate::scalars::nested::{interleaved, require_pairs};

const DUPLICATED_MAP_KEY: Condition = Condition::new("DUPLICATED_MAP_KEY", "23505", Runtime);
const NULL_MAP_KEY: Condition = Condition::new("NULL_MAP_KEY", "2200E", Runtime);
const UNEQUAL_LENGTHS: Condition = Condition::new("_LEGACY_ERROR_TEMP_2128", "22000", Runtime);

pub fn register(registry: &mut Registry) {
    constructors(registry);

    registry.rule("map_keys map_values map_entries", 1..=1, |call| {
        let (name, call) = (call.name, call.expecting(&[MAP])?);
        let (key, value) = entry_fields(call.data_type(0));
        let result = match name {
            "map_keys" => array_of(key.data_type, true),
            "map_values" => array_of(value.data_type, true),
            _ => array_of(T::Struct([key, value].into()), false),
        };
        Ok(call.finish(name, result, Total))
    });
    for (name, field) in [("map_keys", Some(0)), ("map_values", Some(1)), ("map_entries", None)] {
        registry.kernel(name, move |call| {
            let maps = Lists::of(call.arg(0)?)?;
            let entries = || vec![maps.field(0).clone(), maps.field(1).clone()];
            let elements = match field {
                Some(field) => maps.field(field).clone(),
                None => struct_array(element_type(call.result), entries(), None, maps.values.len())?,
            };
            maps.all(call.rows)?.arrays_from(&elements, call.result)
        });
    }

    registry.rule("map_contains_key", 2..=2, |call| {
        require_typed(&call)?;
        let T::Map { key, .. } = call.data_type(0) else { return Err(call.unexpected(0, MAP)) };
        if wider_of_two(call.typer, key, call.data_type(1), false).is_none() {
            return Err(unsuitable_key(&call));
        }
        let mut call = call;
        let [map, key] = call.take()?;
        call.typer.call("array_contains", vec![call.typer.call("map_keys", vec![map])?, key])
    });
    registry.kernel("map_value", |call| {
        let maps = Lists::of(call.arg(0)?)?;
        gather(maps.field(1), &find(call, &maps, maps.field(0))?)
    });
}

fn constructors(registry: &mut Registry) {
    registry.rule("map", 0..=MANY, |mut call| {
        require_pairs(&call)?;
        let count = call.args.len();
        let differ = |subclass, what| move |_| mismatch(subclass, format!("A map's {what} must have one type."));
        let key = call.unify((0..count).step_by(2), true).map_err(differ("CREATE_MAP_KEY_DIFF_TYPES", "keys"))?;
        let value = call.unify((1..count).step_by(2), true).map_err(differ("CREATE_MAP_VALUE_DIFF_TYPES", "values"))?;
        let result = map_of(key, value, call.args.iter().skip(1).step_by(2).any(|value| value.nullable))?;
        Ok(checking_keys(call).finish("map", result, HandlesNulls { nullable: false, fallible: true }))
    });
    registry.kernel("map", |call| {
        let (key, value) = entry_fields(call.result);
        let side = |first, data_type| {
            interleaved(&call.args.iter().skip(first).step_by(2).collect::<Vec<_>>(), call.rows, data_type)
        };
        let ((shape, keys), (_, values)) = (side(0, &key.data_type)?, side(1, &value.data_type)?);
        keyed_map(call, &shape, &keys, &values)
    });

    registry.rule("map_from_arrays", 2..=2, |call| {
        let call = call.expecting(&[ARRAY])?;
        let (keys, values) = (call.data_type(0), call.data_type(1));
        let result = map_of(element_type(keys).clone(), element_type(values).clone(), contains_null(values))?;
        Ok(making_map(call, "map_from_arrays", result, false))
    });
    registry.kernel("map_from_arrays", |call| {
        let (keys, values) = (Lists::of(call.arg(0)?)?, Lists::of(call.arg(1)?)?);
        let mut lengths = (0..call.rows).filter_map(|row| keys.range(row).zip(values.range(row)));
        if lengths.any(|(keys, values)| keys.len() != values.len()) {
            return Err(UNEQUAL_LENGTHS.error("A map needs as many keys as values."));
        }
        let (shape, columns) = super::edits::align(&[keys, values], call.rows)?;
        keyed_map(call, &shape, &columns[0], &columns[1])
    });

    registry.rule("map_from_entries", 1..=1, |call| match element_type(call.data_type(0)).clone() {
        T::Struct(ref fields) if let [key, value] = &**fields => {
            let result = map_of(key.data_type.clone(), value.data_type.clone(), value.nullable)?;
            let has_null = contains_null(call.data_type(0));
            Ok(making_map(call, "map_from_entries", result, has_null))
        }
        _ => Err(call.unexpected(0, "an array of structs of two fields")),
    });
    registry.kernel("map_from_entries", |call| {
        let lists = Lists::of(call.arg(0)?)?;
        let picks = Picks::of(call.rows, |row, picks| {
            let mut add = |index| lists.values.is_valid(index).then(|| picks.push(index as u32));
            Ok(lists.range(row).and_then(|mut range| range.try_for_each(&mut add)))
        })?;
        from_entries(call, &picks, &lists.values)
    });

    registry.rule("map_concat", 0..=MANY, |mut call| {
        if call.args.is_empty() {
            return Ok(Expr::literal(Value::Map([].into()), map_of(T::String, T::String, true)?));
        }
        if call.types().any(|given| !matches!(given, T::Map { .. })) {
            let message = format!("`map_concat` takes maps, but got {}.", quoted(call.types()));
            return Err(mismatch("MAP_CONCAT_DIFF_TYPES", message));
        }
        let result = call.unify(0..call.args.len(), true)?;
        Ok(making_map(call, "map_concat", result, false))
    });
    registry.kernel("map_concat", |call| {
        let (picks, entries) = concatenate(call)?;
        from_entries(call, &picks, &entries)
    });

    registry.rule("str_to_map", 1..=3, |call| {
        let mut call = call.expecting(&[STRING, Param::Optional(string(",")), Param::Optional(string(":"))])?;
        let ([text, between_pairs, within_pair], typer) = (call.take()?, call.typer);
        let halves = Body::new(1, move |pair| typer.call("split", vec![pair[0].expr(), within_pair.clone(), int(2)]));
        let pairs = apply(typer, "transform", vec![typer.call("split", vec![text, between_pairs])?], &[halves])?;
        Ok(making_map(call.with([pairs]), "map_from_halves", map_of(T::String, T::String, true)?, false))
    });
    registry.kernel("map_from_halves", |call| {
        let lists = Lists::of(call.arg(0)?)?;
        let halves = Lists::of(&lists.values)?;
        let picks = Picks::of(call.rows, |row, picks| {
            let mut add = |index| halves.range(index).map(|pair| picks.push(pair));
            Ok(lists.range(row).and_then(|mut range| range.try_for_each(&mut add)))
        })?;
        let half = |side| {
            let position = |pair: &std::ops::Range<usize>| pair.clone().nth(side).map_or(NULL, |index| index as u32);
            gather(&halves.values, &picks.positions.iter().map(position).collect::<Vec<_>>())
        };
        keyed_map(call, &picks, &half(0)?, &half(1)?)
    });
}

pub fn map_of(key: T, value: T, value_contains_null: bool) -> Result<T> {
    if contains(&key, &|part| matches!(part, T::Map { .. } | T::Variant)) {
        return Err(mismatch("INVALID_MAP_KEY_TYPE", format!("A map's key cannot be {}.", quoted([&key]))));
    }
    Ok(T::Map { key: key.into(), value: value.into(), value_contains_null })
}

pub fn entry_fields(map: &T) -> (Field, Field) {
    let (key, value, nullable) = match map {
        T::Map { key, value, value_contains_null } => ((**key).clone(), (**value).clone(), *value_contains_null),
        _ => (T::Null, T::Null, true),
    };
    (Field::new("key", key, false), Field::new("value", value, nullable))
}

/// The value for a key that has the type of the map's keys.
pub fn lookup(call: Call) -> Result<Expr> {
    call.require_order(1)?;
    let result = entry_fields(call.data_type(0)).1.data_type;
    Ok(call.finish("map_value", result, Partial))
}

pub fn unsuitable_key(call: &Call) -> fulmen_common::Error {
    let message = format!("The key of `{}` does not suit the map: {}.", call.name, quoted(call.types()));
    mismatch("MAP_FUNCTION_DIFF_TYPES", message)
}

/// Sets the mode by which [`keyed_map`] treats a repeated key.
pub fn checking_keys(call: Call) -> Call {
    let last_wins = call.typer.settings.is(&settings::MAP_KEY_POLICY, "LAST_WIN");
    Call { mode: if last_wins { EvalMode::Legacy } else { EvalMode::Ansi }, ..call }
}

fn making_map(call: Call, kernel: &str, result: T, may_be_null: bool) -> Expr {
    let nullable = may_be_null || call.args.iter().any(|arg| arg.nullable);
    checking_keys(call).finish(kernel, result, HandlesNulls { nullable, fallible: true })
}

fn from_entries(call: &Invocation, picks: &Picks, entries: &ArrayRef) -> Result<ArrayRef> {
    let side = |index| gather(arrow::array::AsArray::as_struct(entries).column(index), &picks.positions);
    keyed_map(call, picks, &side(0)?, &side(1)?)
}

/// Maps with a key and a value for each position of `shape`. A null key is an error, and in ANSI mode so is a repeated
/// one. Otherwise the key keeps its first place and gets its last value.
pub fn keyed_map<P>(call: &Invocation, shape: &Picks<P>, keys: &ArrayRef, values: &ArrayRef) -> Result<ArrayRef> {
    if keys.logical_null_count() > 0 {
        return Err(NULL_MAP_KEY.error("A map's key cannot be null."));
    }
    let (keys, key_type) = (normalize_floats(keys)?, entry_fields(call.result).0.data_type);
    let (compared, mut value_positions) = (Keys::of(&keys, &key_type)?, Vec::with_capacity(keys.len()));
    let picks = with_keys!(compared => {
        let mut seen = Seen::default();
        Picks::of(shape.rows(), |row, picks| {
            let (Some(range), first) = (shape.range(row), picks.len()) else { return Ok(None) };
            seen.clear();
            for index in range {
                match seen.insert(compared[index]) {
                    None => {
                        picks.push(index as u32);
                        value_positions.push(index as u32);
                    }
                    Some(_) if call.mode == EvalMode::Ansi => return Err(repeated_key(&keys, index, &key_type)?),
                    Some(number) => value_positions[first + number] = index as u32,
                }
            }
            Ok(Some(()))
        })
    })?;
    let (keys, values) = (gather(&keys, &picks.positions)?, gather(values, &value_positions)?);
    map_array(call.result, picks.offsets, keys, values, picks.nulls)
}

fn repeated_key(keys: &ArrayRef, index: usize, key_type: &T) -> Result<fulmen_common::Error> {
    Ok(DUPLICATED_MAP_KEY.error(format!(
        "The key {} occurs twice in a map. With \"{}\" set to \"LAST_WIN\" its last value is kept.",
        value_text(&scalar::read(keys, index)?, key_type, "UTC"),
        settings::MAP_KEY_POLICY.key
    )))
}
