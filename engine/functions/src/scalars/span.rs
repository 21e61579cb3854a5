//! Intervals of all three types, as kernels read and write them.

use arrow::array::{Array, ArrayRef};
use arrow::datatypes::{DataType as Arrow, IntervalMonthDayNano, IntervalUnit};
use fulmen_common::{DataType as T, Error, Result};
use fulmen_plan::kernels::calendar::{Civil, MICROS_PER_DAY};
use fulmen_plan::kernels::{Batch, Input, Output, Zone};

/// An interval of any type. A day-time interval has its whole days apart.
#[derive(Clone, Copy)]
pub struct Span {
    pub months: i64,
    pub days: i64,
    pub micros: i64,
}

impl Span {
    pub const ZERO: Self = Self { months: 0, days: 0, micros: 0 };

    #[inline]
    pub fn of_micros(micros: i64) -> Self {
        Self { months: 0, days: micros / MICROS_PER_DAY, micros: micros % MICROS_PER_DAY }
    }

    /// `None` if the type cannot hold it.
    #[inline]
    pub fn fitting([months, days, micros]: [i128; 3], data_type: &T) -> Option<Self> {
        let narrow = |count: i128| i32::try_from(count).ok().map(i64::from);
        match data_type {
            T::DayTimeInterval(..) => (days * i128::from(MICROS_PER_DAY) + micros).try_into().ok().map(Self::of_micros),
            _ => Some(Self { months: narrow(months)?, days: narrow(days)?, micros: micros.try_into().ok()? }),
        }
    }

    /// The months or the microseconds of a year-month or a day-time interval.
    #[inline]
    pub fn count(self) -> i64 {
        self.months + self.days * MICROS_PER_DAY + self.micros
    }

    /// Adds months and days on the zone's calendar, and then elapsed time.
    #[inline]
    pub fn after(self, micros: i64, zone: Zone) -> Option<i64> {
        if self.months == 0 && (self.days == 0 || matches!(zone, Zone::Fixed(..))) {
            return micros.checked_add(self.days.checked_mul(MICROS_PER_DAY)?)?.checked_add(self.micros);
        }
        let (day, time) = zone.split(micros);
        let day = if self.months == 0 { day } else { Civil::from_days(day).plus_months(self.months).days() };
        zone.moved_to(micros, day + self.days, time)?.checked_add(self.micros)
    }
}

pub enum Spans<'a> {
    YearMonth(<i32 as Input<'a>>::Source),
    DayTime(<i64 as Input<'a>>::Source),
    Calendar(<IntervalMonthDayNano as Input<'a>>::Source),
}

impl<'a> Input<'a> for Span {
    type Source = Spans<'a>;

    fn open(array: &'a dyn Array) -> Result<Self::Source> {
        match array.data_type() {
            Arrow::Interval(IntervalUnit::YearMonth) => i32::open(array).map(Spans::YearMonth),
            Arrow::Interval(_) => IntervalMonthDayNano::open(array).map(Spans::Calendar),
            _ => i64::open(array).map(Spans::DayTime),
        }
    }

    #[inline]
    fn read(source: &Self::Source, row: usize) -> Self {
        match source {
            Spans::YearMonth(months) => Self { months: months[row].into(), ..Self::ZERO },
            Spans::DayTime(micros) => Self::of_micros(micros[row]),
            Spans::Calendar(intervals) => {
                let IntervalMonthDayNano { months, days, nanoseconds } = intervals[row];
                Self { months: months.into(), days: days.into(), micros: nanoseconds / 1000 }
            }
        }
    }
}

impl Output for Span {
    type Builder = Vec<Option<Self>>;

    fn builder(rows: usize) -> Self::Builder {
        Vec::with_capacity(rows)
    }

    #[inline]
    fn push(builder: &mut Self::Builder, value: Option<Self>) {
        builder.push(value);
    }

    fn finish(spans: Self::Builder, result: &T) -> Result<ArrayRef> {
        let batch = Batch { args: &[], rows: spans.len(), result };
        match result {
            T::YearMonthInterval(..) => batch.generate(|row| Ok(spans[row].map(|span| span.months as i32))),
            T::DayTimeInterval(..) => batch.generate(|row| Ok(spans[row].map(Self::count))),
            _ => batch.generate(|row| {
                let Some(Self { months, days, micros }) = spans[row] else { return Ok(None) };
                let nanos =
                    micros.checked_mul(1000).ok_or_else(|| Error::unsupported("intervals of over 2,562,047 hours"))?;
                Ok(Some(IntervalMonthDayNano::new(months as i32, days as i32, nanos)))
            }),
        }
    }
}
