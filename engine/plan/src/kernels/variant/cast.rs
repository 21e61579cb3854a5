//! Casts from and to variants.

use std::borrow::Cow;

use arrow::array::{Array, ArrayRef, new_null_array};
use arrow::buffer::{NullBuffer, OffsetBuffer};
use arrow::compute::interleave;
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Error, MAX_DECIMAL_PRECISION, Result};
use itertools::Itertools;

use super::{Builder, Item, Variant, Variants, generate};
use crate::arrow_types::to_arrow;
use crate::kernels::calendar::MICROS_PER_SECOND;
use crate::kernels::cursor::{Cell, Cursor};
use crate::kernels::{self, Batch, Output, Zone, decimal};
use crate::scalar::{list_array, map_array, struct_array};
use crate::{EvalMode, OrFulmen};

const INVALID_CAST: Condition = Condition::new("INVALID_VARIANT_CAST", "22023", Runtime);

/// Whether a variant can be cast to this type.
pub fn can_cast_to(to: &T) -> bool {
    is_representable(to, true) && *to != T::Null
}

/// Whether this type can become a variant. Only `to_variant_object` takes structs and maps.
pub fn can_cast_from(from: &T, with_objects: bool) -> bool {
    is_representable(from, with_objects)
}

#[recursive::recursive]
fn is_representable(data_type: &T, with_objects: bool) -> bool {
    match data_type {
        T::YearMonthInterval(..) | T::DayTimeInterval(..) | T::CalendarInterval => false,
        T::Array { element, .. } => is_representable(element, with_objects),
        T::Map { key, value, .. } => with_objects && key.is_string() && is_representable(value, true),
        T::Struct(fields) => with_objects && fields.iter().all(|field| is_representable(&field.data_type, true)),
        _ => true,
    }
}

/// One of the types is `Variant`.
pub fn cast(array: &ArrayRef, from: &T, to: &T, mode: EvalMode, zone: Zone) -> Result<ArrayRef> {
    if *from == T::Variant {
        let variants = Variants::new(array);
        return cast_values(&(0..array.len()).map(|row| variants.get(row)).collect_vec(), to, mode, zone);
    }
    let cursor = Cursor::new(array, from)?;
    generate(array.len(), |row, builder| Ok(!cursor.is_null(row) && push(builder, &cursor, row).map(|()| true)?))
}

fn push(builder: &mut Builder, cursor: &Cursor, row: usize) -> Result<()> {
    builder.push(match cursor.get(row) {
        Cell::Null => Item::Null,
        Cell::Boolean(value) => Item::Boolean(value),
        Cell::Integer(value) => Item::Long(value),
        Cell::Float(value) => Item::Float(value),
        Cell::Double(value) => Item::Double(value),
        Cell::Decimal(value, scale) => Item::Decimal(value, scale),
        Cell::String(text) => Item::String(text),
        Cell::Binary(bytes) => Item::Binary(bytes),
        Cell::Date(days) => Item::Date(days),
        Cell::Timestamp(micros) => Item::Timestamp(micros),
        Cell::TimestampNtz(micros) => Item::TimestampNtz(micros),
        Cell::Variant(variant) => variant.item()?,
        container => return push_container(builder, container, row),
    })
}

#[recursive::recursive]
fn push_container(builder: &mut Builder, container: Cell, row: usize) -> Result<()> {
    let open = builder.open();
    match container {
        Cell::List(rows, elements) => {
            for row in rows {
                builder.element();
                push(builder, elements, row)?;
            }
            return builder.close_array(open);
        }
        Cell::Map(rows, [keys, values]) => {
            for row in rows {
                if let Cell::String(key) = keys.get(row) {
                    builder.key(key);
                    push(builder, values, row)?;
                }
            }
        }
        Cell::Struct(fields, cursors) => {
            for (field, cursor) in fields.iter().zip(cursors) {
                builder.key(&field.name);
                push(builder, cursor, row)?;
            }
        }
        _ => return Err(Error::unsupported("intervals in variants")),
    }
    builder.close_object(open, false)
}

/// Casts variants. Unless the mode is `Try`, one that cannot be cast raises an error, also with ANSI mode off.
#[recursive::recursive]
pub fn cast_values(values: &[Option<Variant>], to: &T, mode: EvalMode, zone: Zone) -> Result<ArrayRef> {
    if *to == T::Variant {
        return generate(values.len(), |row, builder| match values[row] {
            Some(value) => builder.push(value.item()?).map(|()| true),
            None => Ok(false),
        });
    }
    let items: Vec<Item> =
        values.iter().map(|value| value.map_or(Ok(Item::Null), Variant::normal_item)).try_collect()?;
    let result = if to.is_nested() { containers(&items, to, mode, zone)? } else { scalars(values, &items, to, zone)? };
    if mode != EvalMode::Try
        && let Some(nulls) = result.logical_nulls()
        && let Some(row) = (0..items.len()).find(|&row| nulls.is_null(row) && !matches!(items[row], Item::Null))
        && let Some(value) = values[row]
    {
        let (value, to) = (value.to_json(zone)?, to.sql());
        return Err(INVALID_CAST.error(format!(
            "The variant {value} cannot be cast to \"{to}\". Use `try_variant_get` to get NULL instead."
        )));
    }
    Ok(result)
}

fn containers(items: &[Item], to: &T, mode: EvalMode, zone: Zone) -> Result<ArrayRef> {
    let rows = items.iter().map(|item| match (item, to) {
        (Item::Array(members), T::Array { .. }) | (Item::Object(members), T::Map { .. } | T::Struct(_)) => {
            Some(members)
        }
        _ => None,
    });
    let nulls: Option<NullBuffer> = Some(rows.clone().map(|row| row.is_some()).collect());
    let offsets = || OffsetBuffer::from_lengths(rows.clone().map(|row| row.map_or(0, |members| members.count)));
    let members = || rows.clone().flatten().flat_map(|members| (0..members.count).map(move |index| (members, index)));
    let cast_members = |to: &T| {
        let values: Vec<_> = members().map(|(members, index)| members.value(index).map(Some)).try_collect()?;
        cast_values(&values, to, mode, zone)
    };
    match to {
        T::Array { element, .. } => list_array(to, offsets(), cast_members(element)?, nulls),
        T::Map { key, value, .. } => {
            let keys: Vec<_> = members().map(|(members, index)| members.key(index)).try_collect()?;
            let keys = Batch { args: &[], rows: keys.len(), result: key }.generate(|row| Ok(Some(keys[row])))?;
            map_array(to, offsets(), keys, cast_members(value)?, nulls)
        }
        T::Struct(fields) => {
            let columns = fields.iter().map(|field| {
                let values = rows.clone().map(|row| row.map_or(Ok(None), |members| members.field(&field.name)));
                cast_values(&values.collect::<Result<Vec<_>>>()?, &field.data_type, mode, zone)
            });
            struct_array(to, columns.try_collect()?, nulls, items.len())
        }
        _ => Err(Error::internal(format_args!("{to} is not a nested type"))),
    }
}

/// The type as which an item is cast to `to`, if ANSI mode allows that cast.
fn source_type(item: &Item, to: &T) -> Option<T> {
    let seconds_fit =
        |seconds: i128| *to != T::Timestamp || i64::try_from(seconds.saturating_mul(MICROS_PER_SECOND.into())).is_ok();
    let from_number = to.is_numeric() || matches!(to, T::Boolean | T::Timestamp);
    let from_datetime = matches!(to, T::Date | T::Timestamp | T::TimestampNtz);
    let (source, is_allowed) = match *item {
        Item::Null => return None,
        Item::Boolean(_) => (T::Boolean, to.is_numeric() || *to == T::Boolean),
        Item::Long(value) => (T::Long, from_number && seconds_fit(value.into())),
        Item::Float(_) => (T::Float, from_number),
        Item::Double(_) => (T::Double, from_number),
        Item::Decimal(value, scale) => (
            T::Decimal(MAX_DECIMAL_PRECISION, scale),
            from_number && (*to != T::Timestamp || seconds_fit(value / decimal::pow10(scale))),
        ),
        Item::Date(_) => (T::Date, from_datetime),
        Item::Timestamp(_) => (T::Timestamp, from_datetime || to.is_numeric()),
        Item::TimestampNtz(_) => (T::TimestampNtz, from_datetime),
        Item::String(_) => (T::String, true),
        Item::Binary(_) => (T::Binary, *to == T::Binary),
        Item::Uuid(_) | Item::Array(_) | Item::Object(_) => (T::String, false),
    };
    (is_allowed || to.is_string()).then_some(source)
}

/// Casts the items of each type together. Those that fail become null.
fn scalars(values: &[Option<Variant>], items: &[Item], to: &T, zone: Zone) -> Result<ArrayRef> {
    let mut groups: Vec<(T, Vec<usize>)> = Vec::new();
    let mut places = Vec::with_capacity(items.len());
    for (row, item) in items.iter().enumerate() {
        let Some(source) = source_type(item, to) else {
            places.push((0, 0));
            continue;
        };
        let group = groups.iter().position(|(known, _)| *known == source).unwrap_or(groups.len());
        if group == groups.len() {
            groups.push((source, Vec::new()));
        }
        places.push((group + 1, groups[group].1.len()));
        groups[group].1.push(row);
    }
    let mut arrays = vec![new_null_array(&to_arrow(to), 1)];
    for (source, rows) in &groups {
        let to = if to.is_string() { &T::String } else { to };
        arrays.push(kernels::cast(&gather(values, items, rows, source, zone)?, source, to, EvalMode::Try, zone)?);
    }
    match arrays.as_slice() {
        [_, only] if only.len() == items.len() => Ok(only.clone()),
        _ => interleave(&arrays.iter().map(|array| &**array).collect_vec(), &places).or_fulmen(),
    }
}

/// The items in `rows`, all of which have the source type `result`.
fn gather(values: &[Option<Variant>], items: &[Item], rows: &[usize], result: &T, zone: Zone) -> Result<ArrayRef> {
    fn array<O: Output>(batch: Batch, mut value: impl FnMut(usize) -> Option<O>) -> Result<ArrayRef> {
        batch.generate(|row| Ok(value(row)))
    }
    let batch = Batch { args: &[], rows: rows.len(), result };
    macro_rules! of {
        ($pattern:pat => $value:expr) => {
            array(batch, |index| if let $pattern = items[rows[index]] { Some($value) } else { None })
        };
    }
    match result {
        T::Boolean => of!(Item::Boolean(value) => value),
        T::Float => of!(Item::Float(value) => value),
        T::Double => of!(Item::Double(value) => value),
        T::Decimal(..) => of!(Item::Decimal(value, _) => value),
        T::Date => of!(Item::Date(days) => days),
        T::Binary => of!(Item::Binary(bytes) => bytes),
        T::String => batch.generate(|index| {
            let mut text = String::new();
            match (items[rows[index]], values[rows[index]]) {
                (Item::String(text), _) => return Ok(Some(Cow::Borrowed(text))),
                (Item::Array(_) | Item::Object(_), Some(value)) => value.write_json(&mut text, zone)?,
                (item, _) => item.write_scalar(&mut text, zone).map_err(Error::internal)?,
            }
            Ok(Some(Cow::Owned(text)))
        }),
        _ => of!(Item::Long(value) | Item::Timestamp(value) | Item::TimestampNtz(value) => value),
    }
}
