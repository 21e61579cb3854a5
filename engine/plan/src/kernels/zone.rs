//! Time zones, with the names that Java accepts.

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::Tz;
use fulmen_common::Result;

use super::calendar::{Civil, MICROS_PER_DAY, MICROS_PER_SECOND, SECONDS_PER_DAY, is_leap, weekday};
use super::errors::INVALID_TIMEZONE;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    /// Seconds east of UTC.
    Fixed(i64),
    Region(Tz),
}

/// Java's `ZoneId.SHORT_IDS`.
#[rustfmt::skip]
const SHORT_NAMES: &[(&str, &str)] = &[
    ("ACT", "Australia/Darwin"), ("AET", "Australia/Sydney"), ("AGT", "America/Argentina/Buenos_Aires"),
    ("ART", "Africa/Cairo"), ("AST", "America/Anchorage"), ("BET", "America/Sao_Paulo"), ("BST", "Asia/Dhaka"),
    ("CAT", "Africa/Harare"), ("CNT", "America/St_Johns"), ("CST", "America/Chicago"), ("CTT", "Asia/Shanghai"),
    ("EAT", "Africa/Addis_Ababa"), ("ECT", "Europe/Paris"), ("EST", "-05:00"), ("HST", "-10:00"),
    ("IET", "America/Indiana/Indianapolis"), ("IST", "Asia/Kolkata"), ("JST", "Asia/Tokyo"), ("MIT", "Pacific/Apia"),
    ("MST", "-07:00"), ("NET", "Asia/Yerevan"), ("NST", "Pacific/Auckland"), ("PLT", "Asia/Karachi"),
    ("PNT", "America/Phoenix"), ("PRT", "America/Puerto_Rico"), ("PST", "America/Los_Angeles"),
    ("SST", "Pacific/Guadalcanal"), ("VST", "Asia/Ho_Chi_Minh"),
];

/// 2099-01-01, near the end of `chrono_tz`'s tables.
const LAST_TABULATED_SECOND: i64 = 4_070_908_800;
/// 0001-01-01, long before any zone's first rule.
const FIRST_TABULATED_SECOND: i64 = -62_135_596_800;

impl Zone {
    pub const UTC: Self = Self::Fixed(0);

    pub fn named(name: &str) -> Result<Self> {
        Self::parse(name).ok_or_else(|| {
            INVALID_TIMEZONE
                .error(format!("'{name}' is neither a region such as Europe/Paris nor an offset such as +01:00."))
        })
    }

    /// The zone of a cast or a call; UTC where it has none.
    pub fn of(name: Option<&str>) -> Result<Self> {
        name.map_or(Ok(Self::UTC), Self::named)
    }

    pub fn parse(name: &str) -> Option<Self> {
        let name = SHORT_NAMES.iter().find(|(short, _)| *short == name).map_or(name, |(_, full)| full);
        if matches!(name, "Z" | "UTC" | "GMT" | "UT" | "Etc/UTC") {
            return Some(Self::UTC);
        }
        let offset = ["UTC", "GMT", "UT"].iter().find_map(|prefix| name.strip_prefix(prefix)).unwrap_or(name);
        parse_offset(offset).map(Self::Fixed).or_else(|| name.parse().ok().map(Self::Region))
    }

    /// Seconds east of UTC at an instant.
    pub fn offset_at(self, seconds: i64) -> i64 {
        match self {
            Self::Fixed(offset) => offset,
            Self::Region(region) => DateTime::from_timestamp(tabulated(seconds), 0).map_or(0, |instant| {
                region.offset_from_utc_datetime(&instant.naive_utc()).fix().local_minus_utc().into()
            }),
        }
    }

    /// The local day of an instant, and the microseconds since that day's 00:00 on the clock.
    #[inline]
    pub fn split(self, micros: i64) -> (i64, i64) {
        let offset = self.offset_at(micros.div_euclid(MICROS_PER_SECOND));
        let time = micros.rem_euclid(MICROS_PER_DAY) + offset * MICROS_PER_SECOND;
        (micros.div_euclid(MICROS_PER_DAY) + time.div_euclid(MICROS_PER_DAY), time.rem_euclid(MICROS_PER_DAY))
    }

    /// The instant of a local day and time; `None` on overflow. As in Java, a repeated time is the earlier one,
    /// and a skipped time moves forward by the gap.
    pub fn instant(self, days: i64, time: i64) -> Option<i64> {
        let local = days.checked_mul(SECONDS_PER_DAY)?.checked_add(time.div_euclid(MICROS_PER_SECOND))?;
        let (before, after) = (self.offset_at(local - SECONDS_PER_DAY), self.offset_at(local + SECONDS_PER_DAY));
        let holds = |offset: i64| self.offset_at(local - offset) == offset;
        let offset = if before == after || holds(before) || !holds(after) { before } else { after };
        let micros = i128::from(local - offset) * i128::from(MICROS_PER_SECOND);
        i64::try_from(micros + i128::from(time.rem_euclid(MICROS_PER_SECOND))).ok()
    }

    /// The time on this zone's clocks when those of `from` show `micros`.
    pub fn convert_from(self, from: Self, micros: i64) -> Option<i64> {
        let (days, time) = Self::UTC.split(micros);
        let (days, time) = self.split(from.instant(days, time)?);
        Self::UTC.instant(days, time)
    }
}

/// An instant within the tables that has the same offset: later years repeat a year with the same calendar.
fn tabulated(seconds: i64) -> i64 {
    if seconds < LAST_TABULATED_SECOND {
        return seconds.max(FIRST_TABULATED_SECOND);
    }
    let start = Civil::from_days(seconds / SECONDS_PER_DAY).start_of_year();
    let shape = |start: Civil| (is_leap(start.year), weekday(start.days()));
    let twin = (2071..2099).map(|year| Civil { year, ..start }).find(|&twin| shape(twin) == shape(start));
    seconds - twin.map_or(0, |twin| (start.days() - twin.days()) * SECONDS_PER_DAY)
}

/// `+h`, `+hh`, `+hhmm`, `+hhmmss`, or fields of one or two digits between colons.
fn parse_offset(text: &str) -> Option<i64> {
    let (sign, digits) =
        text.strip_prefix('+').map(|rest| (1, rest)).or(text.strip_prefix('-').map(|rest| (-1, rest)))?;
    let fields: Vec<&[u8]> = match digits.len() {
        4 | 6 if !digits.contains(':') => digits.as_bytes().chunks(2).collect(),
        _ => digits.split(':').map(str::as_bytes).collect(),
    };
    let number = |field: &[u8]| {
        let valid = matches!(field.len(), 1 | 2) && field.iter().all(u8::is_ascii_digit);
        valid.then(|| field.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0'))).filter(|&n| n < 60)
    };
    let seconds: i64 =
        fields.iter().zip([3600, 60, 1]).map(|(field, unit)| Some(number(field)? * unit)).sum::<Option<_>>()?;
    (fields.len() <= 3 && seconds <= 18 * 3600).then_some(sign * seconds)
}
