//! Values on their way into and out of a table's columns: store assignment, and `CHAR` and `VARCHAR`.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringViewBuilder, StructArray};
use arrow::compute::take;
use arrow::datatypes::DataType as Arrow;
use fulmen_common::ErrorKind::{Analysis, Arithmetic, Runtime};
use fulmen_common::{Condition, DataType as T, Error, Field, Result};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::{EvalMode, Expr, ExprKind, OrFulmen};

use crate::Typer;
use crate::call::{Behaviour, Call, choose, string};
use crate::coercion::{as_decimal, cast_in, contains, explicit_cast, is_datetime};
use crate::kernel::Invocation;
use crate::registry::Registry;

const CANNOT_CAST: Condition = Condition::new("INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_SAFELY_CAST", "KD000", Analysis);
const EXTRA_FIELDS: Condition = Condition::new("INCOMPATIBLE_DATA_FOR_TABLE.EXTRA_STRUCT_FIELDS", "KD000", Analysis);
const MISSING_FIELDS: Condition =
    Condition::new("INCOMPATIBLE_DATA_FOR_TABLE.STRUCT_MISSING_FIELDS", "KD000", Analysis);
const NO_DATA: Condition = Condition::new("INCOMPATIBLE_DATA_FOR_TABLE.CANNOT_FIND_DATA", "KD000", Analysis);
const OVERFLOW: Condition = Condition::new("CAST_OVERFLOW_IN_TABLE_INSERT", "22003", Arithmetic);
const TOO_LONG: Condition = Condition::new("EXCEED_LIMIT_LENGTH", "54006", Runtime);

/// The casts that may be made without being asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum StorePolicy {
    /// Within numbers, within times, and to strings. A value that does not fit is an error.
    Ansi,
    /// Any, as with ANSI mode off.
    Legacy,
    /// Those that lose nothing.
    Strict,
}

pub fn register(registry: &mut Registry) {
    registry.rule("current_catalog", 0..=0, |_| Ok(string("spark_catalog")));
    crate::occasion::register(registry);
    registry.kernel("order_fields", |call| order_fields(&call.columns()?[0], &call.types[0], call.result));
    registry.kernel("pad_chars", |call| fit_strings(call, false));
    registry.kernel("fit_chars", |call| fit_strings(call, true));
}

/// The type of the values in a column that was declared with this type.
pub fn without_lengths(declared: &T) -> T {
    declared.with_leaves(&|leaf| if has_length(leaf) { T::String } else { leaf.clone() })
}

fn has_length(data_type: &T) -> bool {
    matches!(data_type, T::Char(_) | T::Varchar(_))
}

impl StorePolicy {
    #[recursive::recursive]
    pub fn allows(self, from: &T, to: &T) -> bool {
        match (from, to) {
            _ if from == to || self == Self::Legacy => true,
            (T::Array { element: from, .. }, T::Array { element: to, .. }) => self.allows(from, to),
            (T::Map { key: a, value: b, .. }, T::Map { key: c, value: d, .. }) => {
                self.allows(a, c) && self.allows(b, d)
            }
            (T::Struct(from), T::Struct(to)) => {
                from.len() == to.len() && from.iter().zip(&**to).all(|(a, b)| self.allows(&a.data_type, &b.data_type))
            }
            (T::Null, _) => true,
            (T::YearMonthInterval(..), T::YearMonthInterval(..)) | (T::DayTimeInterval(..), T::DayTimeInterval(..)) => {
                self == Self::Strict
            }
            (T::Time(from), T::Time(to)) => self == Self::Ansi || from <= to,
            (T::Timestamp, T::Long) | (T::Long, T::Timestamp) => self == Self::Strict,
            _ if to.is_string() => !from.is_nested(),
            _ if is_datetime(from) && is_datetime(to) => self == Self::Ansi || *to != T::Date,
            _ => from.is_numeric() && to.is_numeric() && (self == Self::Ansi || is_wider_number(from, to)),
        }
    }
}

fn is_wider_number(from: &T, to: &T) -> bool {
    let rank =
        |number: &T| [T::Byte, T::Short, T::Int, T::Long, T::Float, T::Double].iter().position(|of| of == number);
    match (rank(from).zip(rank(to)), as_decimal(from).zip(as_decimal(to))) {
        (Some((from, to)), _) => from <= to,
        _ if from.is_floating() || to.is_floating() => false,
        (_, Some(((p1, s1), (p2, s2)))) => s1 <= s2 && p1 - s1 + u8::from(to.is_integral()) <= p2 - s2,
        _ => false,
    }
}

impl Typer {
    /// What a column of a declared type stores for `value`. Nested fields match by name or by position.
    pub fn store(&self, mut value: Expr, column: &Field, policy: StorePolicy, by_name: bool) -> Result<Expr> {
        let to = without_lengths(&column.data_type);
        let ordered = self.matching_type(&value.data_type, &to, by_name, &column.name)?;
        if ordered != value.data_type {
            value = Call::new(self, "order_fields", vec![value]).finish("order_fields", ordered, Behaviour::Total);
        }
        if !policy.allows(&value.data_type, &to) {
            let (name, from, to) = (&column.name, value.data_type.sql(), to.sql());
            return Err(CANNOT_CAST.error(format!("The {to} column `{name}` cannot take a {from} without a CAST.")));
        }
        let may_overflow = (to.is_integral() || to.is_decimal()) && !StorePolicy::Strict.allows(&value.data_type, &to);
        let stored = match policy {
            StorePolicy::Legacy => explicit_cast(self, value, &to, EvalMode::Legacy)?,
            _ if may_overflow => {
                let (name, from) = (&column.name, value.data_type.sql());
                let message = format!("A {from} value does not fit the {} column `{name}`.", to.sql());
                let raise = self.raise(OVERFLOW, &message, to.clone());
                // NaN and the infinities become a null decimal without an error.
                let gives_null = match value.data_type.is_floating() && to.is_decimal() {
                    true => self.call("isnan", vec![self.call("-", vec![value.clone(), value.clone()])?])?,
                    false => Expr::boolean(false),
                };
                let unfit = choose(Expr::or([value.clone().is_null(), gives_null]), Expr::null(to.clone()), raise);
                Expr::new(ExprKind::Coalesce(vec![cast_in(self, value, &to, EvalMode::Try), unfit]), to, true)
            }
            _ => cast_in(self, value, &to, EvalMode::Ansi),
        };
        Ok(match contains(&column.data_type, &has_length) {
            true => self.with_lengths("fit_chars", stored, &column.data_type, Behaviour::Failing),
            false => stored,
        })
    }

    /// Pads the `CHAR`s of a value that was read, in case another program wrote them short.
    pub fn pad_stored(&self, value: Expr, declared: &T) -> Expr {
        match contains(declared, &|part| matches!(part, T::Char(_))) {
            true => self.with_lengths("pad_chars", value, declared, Behaviour::Total),
            false => value,
        }
    }

    /// The second argument only carries the declared type.
    fn with_lengths(&self, kernel: &'static str, value: Expr, declared: &T, behaviour: Behaviour) -> Expr {
        let (result, nullable) = (value.data_type.clone(), value.nullable);
        let behaviour = Behaviour::HandlesNulls { nullable, fallible: behaviour == Behaviour::Failing };
        Call::new(self, kernel, vec![value, Expr::null(declared.clone())]).finish(kernel, result, behaviour)
    }

    /// `from`, with its structs' fields in the order of those in `to`.
    #[recursive::recursive]
    fn matching_type(&self, from: &T, to: &T, by_name: bool, path: &str) -> Result<T> {
        let part = |from: &T, to: &T| self.matching_type(from, to, by_name, path).map(Arc::new);
        Ok(match (from, to) {
            (T::Array { element, contains_null }, T::Array { element: to, .. }) => {
                T::Array { element: part(element, to)?, contains_null: *contains_null }
            }
            (T::Map { key, value, value_contains_null }, T::Map { key: to_key, value: to_value, .. }) => T::Map {
                key: part(key, to_key)?,
                value: part(value, to_value)?,
                value_contains_null: *value_contains_null,
            },
            (T::Struct(given), T::Struct(wanted)) => {
                let field = |(position, wanted): (usize, &Field)| {
                    let path = format!("{path}.{}", wanted.name);
                    let (found, missing) = match by_name {
                        true => (given.iter().find(|given| self.same_name(&given.name, &wanted.name)), NO_DATA),
                        false => (given.get(position), MISSING_FIELDS),
                    };
                    let found = found.ok_or_else(|| missing.error(format!("There is no value for `{path}`.")))?;
                    let data_type = self.matching_type(&found.data_type, &wanted.data_type, by_name, &path)?;
                    Ok(Field { data_type, ..found.clone() })
                };
                let fields = wanted.iter().enumerate().map(field).collect::<Result<_>>()?;
                if given.len() > wanted.len() {
                    return Err(EXTRA_FIELDS.error(format!("The value for `{path}` has fields that the column lacks.")));
                }
                T::Struct(fields)
            }
            _ => from.clone(),
        })
    }
}

/// A nested array of the type `to`, with the parts that `part` makes from its parts and their positions.
fn rebuilt(array: &ArrayRef, to: Arrow, part: &dyn Fn(&[ArrayRef], usize) -> Result<ArrayRef>) -> Result<ArrayRef> {
    let nulls = array.nulls().cloned();
    Ok(match to {
        Arrow::List(field) => {
            let lists = array.as_list::<i32>();
            let values = part(std::slice::from_ref(lists.values()), 0)?;
            Arc::new(ListArray::try_new(field, lists.offsets().clone(), values, nulls).or_fulmen()?)
        }
        Arrow::Map(field, sorted) => {
            let maps = array.as_map();
            let entries = rebuilt(&(Arc::new(maps.entries().clone()) as ArrayRef), field.data_type().clone(), part)?;
            let entries = entries.as_struct().clone();
            Arc::new(MapArray::try_new(field, maps.offsets().clone(), entries, nulls, sorted).or_fulmen()?)
        }
        Arrow::Struct(fields) => {
            let parts =
                (0..fields.len()).map(|index| part(array.as_struct().columns(), index)).collect::<Result<_>>()?;
            Arc::new(StructArray::try_new_with_length(fields, parts, nulls, array.len()).or_fulmen()?)
        }
        other => return Err(Error::internal(format_args!("{other} has no parts"))),
    })
}

fn part_type(nested: &T, index: usize) -> &T {
    match nested {
        T::Array { element, .. } => element,
        T::Map { key, value, .. } => [key, value][index],
        T::Struct(fields) => &fields[index].data_type,
        _ => nested,
    }
}

#[recursive::recursive]
fn order_fields(array: &ArrayRef, from: &T, to: &T) -> Result<ArrayRef> {
    if from == to {
        return Ok(array.clone());
    }
    rebuilt(array, to_arrow(to), &|parts, index| {
        let source = match (from, to) {
            (T::Struct(from), T::Struct(to)) => from.iter().position(|field| field.name == to[index].name),
            _ => None,
        };
        let source = source.unwrap_or(index);
        order_fields(&parts[source], part_type(from, source), part_type(to, index))
    })
}

fn fit_strings(call: &Invocation, checks: bool) -> Result<ArrayRef> {
    let mut values = fulmen_plan::kernels::broadcast(&call.args[0], call.rows)?;
    if checks && call.types[1].is_nested() {
        // Leaves out the elements that belong to no row, whose lengths do not count.
        let rows = (0..values.len() as u32).map(|row| values.is_valid(row as usize).then_some(row));
        values = take(&values, &arrow::array::UInt32Array::from_iter(rows), None).or_fulmen()?;
    }
    fit(call, &values, &call.types[1], checks)
}

#[recursive::recursive]
fn fit(call: &Invocation, array: &ArrayRef, declared: &T, checks: bool) -> Result<ArrayRef> {
    let (limit, pads) = match *declared {
        T::Char(length) => (length as usize, true),
        T::Varchar(length) if checks => (length as usize, false),
        _ if declared.is_nested() && contains(declared, &has_length) => {
            let part = |parts: &[ArrayRef], index: usize| fit(call, &parts[index], part_type(declared, index), checks);
            return rebuilt(array, to_arrow(declared), &part);
        }
        _ => return Ok(array.clone()),
    };
    let strings = array.as_string_view();
    let fits = |text: &str| !pads && text.len() <= limit || text.len() >= limit && text.chars().count() == limit;
    if strings.iter().flatten().all(fits) {
        return Ok(array.clone());
    }
    let (mut fitted, mut padded) = (StringViewBuilder::with_capacity(strings.len()), String::new());
    for text in strings {
        let Some(text) = text else {
            fitted.append_null();
            continue;
        };
        match text.char_indices().nth(limit) {
            Some((end, _)) if checks && text[end..].bytes().all(|byte| byte == b' ') => {
                fitted.append_value(&text[..end])
            }
            Some(_) if checks => return Err(TOO_LONG.error(format!("A value is too long for {}.", declared.sql()))),
            None if pads => {
                let missing = limit - text.chars().count();
                call.reserve(missing)?;
                text.clone_into(&mut padded);
                padded.extend(std::iter::repeat_n(' ', missing));
                fitted.append_value(&padded);
            }
            _ => fitted.append_value(text),
        }
    }
    Ok(Arc::new(fitted.finish()))
}
