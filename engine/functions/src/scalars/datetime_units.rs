//! Functions that take a unit of time: they truncate to it, add it or count it.

use fulmen_common::ErrorKind::IllegalArgument;
use fulmen_common::{Condition, DataType as T, Result};
use fulmen_plan::kernels::Zone;
use fulmen_plan::kernels::calendar::{
    Civil, MICROS_PER_DAY, MICROS_PER_HOUR, MICROS_PER_MINUTE, MICROS_PER_SECOND, days_in_month, weekday,
};
use fulmen_plan::kernels::errors::datetime_overflow;
use fulmen_plan::kernels::pattern::DAY_NAMES;

use super::span::Span;
use crate::call::Behaviour::{Checked, Failing, Partial, Total};
use crate::call::nullable;
use crate::coercion::{ANY_TIMESTAMP, DATE, LONG, STRING, TIMESTAMP};
use crate::registry::Registry;

const INVALID_UNIT: Condition = Condition::new("INVALID_PARAMETER_VALUE.DATETIME_UNIT", "22023", IllegalArgument);
const ILLEGAL_DAY_OF_WEEK: Condition = Condition::new("ILLEGAL_DAY_OF_WEEK", "22009", IllegalArgument);

#[derive(Clone, Copy)]
pub enum Unit {
    Months(i64),
    Days(i64),
    Micros(i64),
}

impl Unit {
    pub fn named(name: &str) -> Option<Self> {
        Some(match name.to_ascii_lowercase().as_str() {
            "year" => Self::Months(12),
            "quarter" => Self::Months(3),
            "month" => Self::Months(1),
            "week" => Self::Days(7),
            "day" => Self::Days(1),
            "hour" => Self::Micros(MICROS_PER_HOUR),
            "minute" => Self::Micros(MICROS_PER_MINUTE),
            "second" => Self::Micros(MICROS_PER_SECOND),
            "millisecond" => Self::Micros(1000),
            "microsecond" => Self::Micros(1),
            _ => return None,
        })
    }

    fn required(name: &str) -> Result<Self> {
        Self::named(name).ok_or_else(|| INVALID_UNIT.error(format!("'{name}' is not a unit from MICROSECOND to YEAR.")))
    }

    fn to_truncate_to(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "yyyy" | "yy" => Some(Self::Months(12)),
            "mon" | "mm" => Some(Self::Months(1)),
            "dd" => Some(Self::Days(1)),
            name => Self::named(name),
        }
    }

    /// The first day of the unit that holds the day.
    #[inline]
    fn first_day(self, days: i64) -> i64 {
        match self {
            Self::Months(1) => days - Civil::from_days(days).day + 1,
            Self::Months(months) => {
                let date = Civil::from_days(days);
                Civil { month: if months == 3 { date.month - (date.month - 1) % 3 } else { 1 }, day: 1, ..date }.days()
            }
            Self::Days(7) => days - weekday(days),
            _ => days,
        }
    }
}

pub fn register(registry: &mut Registry) {
    registry.function("last_day", (&[DATE], T::Date), Total, |call| {
        call.map(|days: i32| {
            let date = Civil::from_days(days);
            days.wrapping_add((days_in_month(date.year, date.month) - date.day) as i32)
        })
    });
    registry.rule("next_day", 2..=2, |call| {
        Ok(nullable(call.expecting(&[DATE, STRING])?.finish("next_day", T::Date, Checked)))
    });
    registry.kernel("next_day", |call| {
        let mut weekdays = call.prepared(1);
        call.try_map(|(days, name): (i32, &str)| {
            let spells = |day: &&str| [&day[..2], &day[..3], day].iter().any(|form| form.eq_ignore_ascii_case(name));
            let wanted = *weekdays.get(name, || Ok(DAY_NAMES.iter().position(spells)))?;
            let next =
                wanted.map(|wanted| days.wrapping_add(1 + (wanted as i64 + 6 - weekday(days.into())) as i32 % 7));
            call.mode.require(next, || ILLEGAL_DAY_OF_WEEK.error(format!("'{name}' is not a day of the week.")))
        })
    });
    registry.function("trunc", (&[DATE, STRING], T::Date), Partial, |call| {
        let mut units = call.prepared(1);
        call.try_map(|(days, name): (i32, &str)| {
            let unit = || Ok(Unit::to_truncate_to(name).filter(|unit| matches!(unit, Unit::Months(_) | Unit::Days(7))));
            Ok(units.get(name, unit)?.map(|unit| unit.first_day(days.into()) as i32))
        })
    });
    registry.function("date_trunc", (&[STRING, TIMESTAMP], T::Timestamp), Partial, |call| {
        let mut units = call.prepared(0);
        call.try_map(|(name, micros): (&str, i64)| {
            let (days, time) = call.zone.split(micros);
            Ok(units.get(name, || Ok(Unit::to_truncate_to(name)))?.and_then(|unit| match unit {
                Unit::Micros(length) => call.zone.moved_to(micros, days, time - time % length),
                Unit::Days(1) => call.zone.moved_to(micros, days, 0),
                _ => call.zone.instant(unit.first_day(days), 0),
            }))
        })
    });

    registry.rule("timestampadd", 3..=3, |call| {
        let call = call.expecting(&[STRING, LONG, ANY_TIMESTAMP])?;
        let result = call.data_type(2).clone();
        Ok(call.finish("timestampadd", result, Failing))
    });
    registry.kernel("timestampadd", |call| {
        let mut units = call.prepared(0);
        call.try_map(|(name, count, micros): (&str, i64, i64)| {
            let unit = *units
                .get(name, || Unit::required(if name.eq_ignore_ascii_case("dayofyear") { "day" } else { name }))?;
            call.mode.require(add(call.zone, micros, count, unit), datetime_overflow)
        })
    });
    registry.function("timestampdiff", (&[STRING, TIMESTAMP, TIMESTAMP], T::Long), Failing, |call| {
        let mut units = call.prepared(0);
        call.try_map(|(name, start, end): (&str, i64, i64)| {
            let unit = *units.get(name, || Unit::required(name))?;
            call.mode.require(count_between(call.zone.split(start), call.zone.split(end), unit), datetime_overflow)
        })
    });
}

fn add(zone: Zone, micros: i64, count: i64, unit: Unit) -> Option<i64> {
    let times = |size: i64| i32::try_from(count.checked_mul(size)?).ok().map(i64::from);
    match unit {
        Unit::Months(size) => Span { months: times(size)?, ..Span::ZERO }.after(micros, zone),
        Unit::Days(size) => Span { days: times(size)?, ..Span::ZERO }.after(micros, zone),
        Unit::Micros(size) => micros.checked_add(count.checked_mul(size)?),
    }
}

/// The whole units between two local days and times.
fn count_between((start, start_time): (i64, i64), (end, end_time): (i64, i64), unit: Unit) -> Option<i64> {
    let last_whole_day =
        end - i64::from(end > start && end_time < start_time) + i64::from(end < start && end_time > start_time);
    Some(match unit {
        Unit::Micros(size) => (end - start).checked_mul(MICROS_PER_DAY)?.checked_add(end_time - start_time)? / size,
        Unit::Days(size) => (last_whole_day - start) / size,
        Unit::Months(size) => {
            let packed = |date: Civil| (date.year * 12 + date.month) * 32 + date.day;
            (packed(Civil::from_days(last_whole_day)) - packed(Civil::from_days(start))) / 32 / size
        }
    })
}
