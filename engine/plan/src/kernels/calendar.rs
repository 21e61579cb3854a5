//! The proleptic Gregorian calendar, over Spark's whole range of dates, which is wider than `chrono`'s.

use fulmen_common::{DayTimeField, YearMonthField};

pub const NANOS_PER_SECOND: i64 = 1_000_000_000;
pub const MICROS_PER_SECOND: i64 = 1_000_000;
pub const MICROS_PER_MINUTE: i64 = 60 * MICROS_PER_SECOND;
pub const MICROS_PER_HOUR: i64 = 60 * MICROS_PER_MINUTE;
pub const MICROS_PER_DAY: i64 = 24 * MICROS_PER_HOUR;
pub const SECONDS_PER_DAY: i64 = 86_400;

const DAYS_PER_ERA: i64 = 146_097;
/// From 0000-03-01 to 1970-01-01. Years that start in March have their leap day last.
const EPOCH_SHIFT: i64 = 719_468;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Civil {
    pub year: i64,
    pub month: i64,
    pub day: i64,
}

impl Civil {
    /// `None` unless the date exists.
    #[inline]
    pub fn new(year: i64, month: i64, day: i64) -> Option<Self> {
        ((1..=12).contains(&month) && (1..=days_in_month(year, month)).contains(&day)).then_some(Self {
            year,
            month,
            day,
        })
    }

    /// From days since 1970-01-01.
    #[inline]
    pub fn from_days(days: impl Into<i64>) -> Self {
        // Neri and Schneider's method, which needs no signed division, from a start before any date.
        const ERAS: i64 = 1 << 30;
        let quarters = 4 * (days.into() + EPOCH_SHIFT + ERAS * DAYS_PER_ERA) as u64 + 3;
        let (century, of_century) = (quarters / DAYS_PER_ERA as u64, (quarters % DAYS_PER_ERA as u64) | 3);
        let years = 2_939_745 * of_century;
        let day_of_year = years as u32 / (2_939_745 * 4);
        let (months, next_year) = (2141 * day_of_year + 197_913, i64::from(day_of_year >= 306));
        Self {
            year: (100 * century + (years >> 32)) as i64 - 400 * ERAS + next_year,
            month: i64::from(months >> 16) - 12 * next_year,
            day: i64::from((months & 0xffff) / 2141 + 1),
        }
    }

    /// Days since 1970-01-01.
    #[inline]
    pub fn days(self) -> i64 {
        let year = self.year - i64::from(self.month <= 2);
        let (era, year_of_era) = (year.div_euclid(400), year.rem_euclid(400));
        let day_of_year = (153 * ((self.month + 9) % 12) + 2) / 5 + self.day - 1;
        era * DAYS_PER_ERA + year_of_era * 365 + year_of_era / 4 - year_of_era / 100 + day_of_year - EPOCH_SHIFT
    }

    /// Keeps the day of the month where that exists, and else takes the month's last.
    #[inline]
    pub fn plus_months(self, months: i64) -> Self {
        let total = self.year * 12 + self.month - 1 + months;
        let (year, month) = (total.div_euclid(12), total.rem_euclid(12) + 1);
        Self { year, month, day: self.day.min(days_in_month(year, month)) }
    }

    pub fn start_of_year(self) -> Self {
        Self { month: 1, day: 1, ..self }
    }
}

#[inline]
pub fn is_leap(year: i64) -> bool {
    year % 4 == 0 && (year % 100 != 0 || year % 400 == 0)
}

#[inline]
pub fn days_in_month(year: i64, month: i64) -> i64 {
    match month {
        2 => 28 + i64::from(is_leap(year)),
        4 | 6 | 9 | 11 => 30,
        _ => 31,
    }
}

/// Monday is 0.
#[inline]
pub fn weekday(days: i64) -> i64 {
    (days + 3).rem_euclid(7)
}

/// Keeps this many digits of the fraction of a time's second.
pub fn truncate_time(nanos: i64, precision: u8) -> i64 {
    nanos - nanos % 10_i64.pow(9_u32.saturating_sub(precision.into()))
}

pub fn micros_in(field: DayTimeField) -> i64 {
    match field {
        DayTimeField::Day => MICROS_PER_DAY,
        DayTimeField::Hour => MICROS_PER_HOUR,
        DayTimeField::Minute => MICROS_PER_MINUTE,
        DayTimeField::Second => MICROS_PER_SECOND,
    }
}

pub fn months_in(field: YearMonthField) -> i64 {
    match field {
        YearMonthField::Year => 12,
        YearMonthField::Month => 1,
    }
}

/// The fields of a day-time interval type, largest first.
pub fn day_time_fields(start: DayTimeField, end: DayTimeField) -> impl Iterator<Item = DayTimeField> {
    use DayTimeField::{Day, Hour, Minute, Second};
    [Day, Hour, Minute, Second].into_iter().filter(move |field| (start..=end).contains(field))
}
