//! Exact percentiles, and what all percentiles share. Values of every type are ranked as doubles, as in Spark.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, Float64Array};
use arrow::buffer::NullBuffer;
use arrow::datatypes::ArrowNativeType;
use fulmen_common::ErrorKind::IllegalArgument;
use fulmen_common::{Condition, DataType as T, DayTimeField, Result, YearMonthField, settings};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::kernels::{decimal, primitive_array, primitive_values};
use fulmen_plan::{Expr, Value};

use super::gather::{Gathered, Summary};
use super::parked::{Parked, from_key, to_key};
use super::{Calls, SUMMABLE, out_of_range, within_group};
use crate::call::Call;
use crate::coercion::{ANY, DOUBLE, INTEGRAL};
use crate::errors::mismatch;
use crate::registry::Registry;
use crate::scalars::collections::lists::Picks;
use crate::scalars::collections::{array_of, contains_null, element_type, elements};

const NEGATIVE_FREQUENCY: Condition =
    Condition::new("NEGATIVE_VALUES_IN_FREQUENCY_EXPRESSION", "22003", IllegalArgument);

pub fn register(registry: &mut Registry) {
    registry.aggregate("median", 1..=1, |mut call, calls| {
        call.args.push(Expr::literal(Value::float(0.5), T::Double));
        percentile(call, calls, Method::Continuous, false)
    });
    registry.aggregate("percentile", 2..=3, |call, calls| percentile(call, calls, Method::Continuous, false));
    registry.aggregate("percentile_cont percentile_disc", 1..=1, |mut call, calls| {
        let key = match &std::mem::take(&mut calls.modifiers.order_by)[..] {
            [] => return Err(within_group("WITHIN_GROUP_MISSING", format!("`{}` needs WITHIN GROUP.", call.name))),
            _ if calls.modifiers.distinct => {
                return Err(within_group("DISTINCT_UNSUPPORTED", format!("`{}` cannot be DISTINCT.", call.name)));
            }
            [key] => key.clone(),
            _ => return Err(within_group("WRONG_NUM_ORDERINGS", format!("`{}` takes one sort key.", call.name))),
        };
        let method = match call.name {
            "percentile_cont" => Method::Continuous,
            _ if call.typer.settings.flag(&settings::LEGACY_PERCENTILE_DISC) => Method::Lower,
            _ => Method::Discrete,
        };
        call.args.insert(0, key.expr);
        percentile(call, calls, method, key.descending)
    });
    registry.accumulator("percentile", |setup| {
        let method = [Method::Continuous, Method::Discrete, Method::Lower][setup.integer(1)? as usize];
        let (data_type, fractions) = (setup.types[0].clone(), fractions(setup.constant(0)));
        setup.gather(Percentile { data_type, fractions, method, descending: setup.flag(2) })
    });
}

fn percentile(call: Call, calls: &mut Calls, method: Method, descending: bool) -> Result<Expr> {
    let value = if matches!(call.data_type(0), T::Time(_)) { ANY } else { SUMMABLE };
    let mut call = call.expecting(&[value, ANY, INTEGRAL])?;
    let element = match call.data_type(0) {
        T::YearMonthInterval(..) => T::YearMonthInterval(YearMonthField::Year, YearMonthField::Month),
        T::DayTimeInterval(..) => T::DayTimeInterval(DayTimeField::Day, DayTimeField::Second),
        time @ T::Time(_) => time.clone(),
        _ => T::Double,
    };
    let (fractions, result) = take_fractions(&mut call, element)?;
    if call.args.get(1).is_some_and(|frequency| frequency.as_literal() != Some(&Value::Integer(1))) {
        call.convert(1, &T::Long);
    } else {
        call.args.truncate(1);
    }
    Ok(calls.library(
        "percentile",
        call.args,
        [fractions, Value::Integer(method as i64), Value::Boolean(descending)],
        result,
    ))
}

/// Removes the second argument, a fraction or an array of them. Returns its value, and the type of the result.
pub fn take_fractions(call: &mut Call, element: T) -> Result<(Value, T)> {
    let is_array = matches!(call.data_type(1), T::Array { .. });
    let given = if is_array { element_type(call.data_type(1)) } else { call.data_type(1) };
    if DOUBLE.target(call.typer, given).is_none() || contains_null(call.data_type(1)) {
        return Err(call.unexpected(1, "a double or an array of doubles"));
    }
    call.convert(1, &if is_array { array_of(T::Double, false) } else { T::Double });
    let value = call.constant(1)?;
    if value.is_null() {
        return Err(mismatch("UNEXPECTED_NULL", format!("The percentage of `{}` cannot be null.", call.name)));
    }
    if fractions(&value).iter().any(|fraction| !(0.0..=1.0).contains(fraction)) {
        return Err(out_of_range(call, 1, "between 0 and 1"));
    }
    call.args.remove(1);
    Ok((value, if is_array { array_of(element, false) } else { element }))
}

pub fn fractions(value: &Value) -> Vec<f64> {
    let all = if matches!(value, Value::List(_)) { elements(value) } else { std::slice::from_ref(value) };
    all.iter().map(|value| if let Value::Float(fraction) = value { fraction.get() } else { f64::NAN }).collect()
}

/// Numbers, times or intervals as doubles.
pub fn to_doubles(array: &ArrayRef, data_type: &T) -> Result<Vec<f64>> {
    fn each<V: ArrowNativeType>(array: &ArrayRef, convert: impl Fn(V) -> f64) -> Result<Vec<f64>> {
        Ok(primitive_values::<V>(array)?.iter().map(|&value| convert(value)).collect())
    }
    match (data_type, array.data_type().primitive_width()) {
        (T::Double, _) => each(array, |value: f64| value),
        (T::Float, _) => each(array, |value: f32| value.into()),
        (T::Decimal(_, scale), _) => each(array, |value| decimal::to_f64(value, *scale)),
        (_, Some(1)) => each(array, |value: i8| value.into()),
        (_, Some(2)) => each(array, |value: i16| value.into()),
        (_, Some(4)) => each(array, |value: i32| value.into()),
        _ => each(array, |value: i64| value as f64),
    }
}

/// The inverse of [`to_doubles`], which drops any fraction that the type cannot hold.
pub fn from_doubles(values: &[f64], nulls: Option<NullBuffer>, data_type: &T) -> Result<ArrayRef> {
    macro_rules! each {
        ($convert:expr) => {
            primitive_array(values.iter().copied().map($convert).collect(), nulls, data_type)
        };
    }
    match (data_type, to_arrow(data_type).primitive_width()) {
        (T::Double, _) => each!(|value| value),
        (T::Float, _) => each!(|value| value as f32),
        (T::Decimal(precision, scale), _) => {
            // The nearest double to the largest decimal may lie beyond it.
            let most = decimal::pow10(*precision) - 1;
            each!(|value| decimal::from_f64(value, *scale).unwrap_or(most * value.signum() as i128).clamp(-most, most))
        }
        (_, Some(1)) => each!(|value| value as i8),
        (_, Some(2)) => each!(|value| value as i16),
        (_, Some(4)) => each!(|value| value as i32),
        _ => each!(|value| value as i64),
    }
}

/// `add` adds a group's percentiles, or none for null. They become an array unless the result is a single value.
pub fn percentile_results(groups: usize, result: &T, mut add: impl FnMut(usize, &mut Vec<f64>)) -> Result<ArrayRef> {
    let picks = Picks::of(groups, |group, values| {
        let first = values.len();
        add(group, values);
        Ok((values.len() > first).then_some(()))
    })?;
    if let T::Array { element, .. } = result {
        return picks.arrays(from_doubles(&picks.positions, None, element)?, result);
    }
    let single = |group| picks.range(group).map_or(0.0, |range| picks.positions[range.start]);
    from_doubles(&(0..groups).map(single).collect::<Vec<_>>(), picks.nulls.clone(), result)
}

/// Java's order of doubles, in which all NaNs come last.
pub fn by_value(left: &f64, right: &f64) -> std::cmp::Ordering {
    left.partial_cmp(right).unwrap_or_else(|| left.is_nan().cmp(&right.is_nan()))
}

#[derive(Clone, Copy)]
enum Method {
    /// Interpolates between the two nearest values.
    Continuous,
    /// The first value whose cumulative share reaches the fraction.
    Discrete,
    /// The lower of the two nearest values.
    Lower,
}

/// The columns are the values and, if given, their frequencies.
struct Percentile {
    data_type: T,
    fractions: Vec<f64>,
    method: Method,
    descending: bool,
}

impl Percentile {
    /// `nth` gives the value with so many smaller ones before it.
    fn add(&self, count: u64, results: &mut Vec<f64>, mut nth: impl FnMut(u64) -> f64) {
        let mut at = |rank: f64| {
            let rank = (rank as u64).min(count - 1);
            nth(if self.descending { count - 1 - rank } else { rank })
        };
        results.extend(self.fractions.iter().filter(|_| count > 0).map(|fraction| {
            let position = (count - 1) as f64 * fraction;
            let (below, above) = (position.floor(), position.ceil());
            match self.method {
                Method::Discrete => at((count as f64 * fraction).ceil() - 1.0),
                Method::Continuous if below != above => match (at(below), at(above)) {
                    (low, high) if low == high => low,
                    (low, high) => low + (position - below) * (high - low),
                },
                _ => at(below),
            }
        }));
    }
}

impl Summary for Percentile {
    fn parks(&self) -> bool {
        true
    }

    fn finish_parked(&self, rows: &Parked, result: &T) -> Result<ArrayRef> {
        let (mut count, mut ranks) = (0_u64, Vec::new());
        rows.for_each(|_, frequency| count = count.saturating_add(frequency))?;
        self.add(count, &mut Vec::new(), |rank| {
            ranks.push(rank);
            0.0
        });
        let found = rows.select(ranks)?;
        percentile_results(1, result, |_, results| self.add(count, results, |rank| found[&rank]))
    }

    fn admit(&self, args: &[ArrayRef], _: &mut Vec<u32>) -> Result<Vec<ArrayRef>> {
        if let Some(frequencies) = args.get(1)
            && let Some(negative) = primitive_values::<i64>(frequencies)?.iter().find(|&&frequency| frequency < 0)
        {
            return Err(NEGATIVE_FREQUENCY.error(format!("A frequency cannot be {negative}.")));
        }
        let values: ArrayRef = Arc::new(Float64Array::from(to_doubles(&args[0], &self.data_type)?));
        Ok([values].into_iter().chain(args.get(1).cloned()).collect())
    }

    fn finish(&self, rows: &Gathered, result: &T) -> Result<ArrayRef> {
        let values = primitive_values::<f64>(&rows.columns[0])?;
        let Some(frequencies) = rows.columns.get(1).map(|column| primitive_values::<i64>(column)).transpose()? else {
            let mut ranked = Vec::new();
            return percentile_results(rows.groups(), result, |group, results| {
                ranked.clear();
                ranked.extend(values[rows.range(group)].iter().map(|&value| to_key(value)));
                // The values before `settled` are no greater than the others, so a later rank needs only the others.
                let mut settled = 0;
                self.add(ranked.len() as u64, results, |rank| {
                    let rank = rank as usize;
                    let part = if rank >= settled { settled..ranked.len() } else { 0..settled };
                    let key = *ranked[part.clone()].select_nth_unstable(rank - part.start).1;
                    settled = rank + 1;
                    from_key(key)
                });
            });
        };
        percentile_results(rows.groups(), result, |group, results| {
            let mut weighted: Vec<_> = rows.range(group).map(|row| (values[row], frequencies[row] as u64)).collect();
            weighted.sort_unstable_by(|left, right| by_value(&left.0, &right.0));
            let mut count = 0_u64;
            for (_, frequency) in &mut weighted {
                count = count.saturating_add(*frequency);
                *frequency = count;
            }
            self.add(count, results, |rank| weighted[weighted.partition_point(|&(_, end)| end <= rank)].0);
        })
    }
}
