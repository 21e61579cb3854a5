//! Time zones, with the names that Java accepts.

use chrono_tz::Tz;
use fulmen_common::Result;

use super::calendar::{MICROS_PER_DAY, MICROS_PER_SECOND, SECONDS_PER_DAY};
use super::errors::INVALID_TIMEZONE;
use super::zone_rules::Rules;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Zone {
    /// Seconds east of UTC, and the name that the offset follows, if any.
    Fixed(i64, &'static str),
    Region(&'static Rules),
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

impl Zone {
    pub const UTC: Self = Self::Fixed(0, "UTC");

    /// Seconds east of UTC.
    pub fn offset(seconds: i64) -> Self {
        Self::Fixed(seconds, "")
    }

    pub(super) fn region(region: Tz) -> Self {
        Self::Region(Rules::of(region))
    }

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
        let prefix = ["UTC", "GMT", "UT", "Etc/UTC"].into_iter().find(|prefix| name.starts_with(prefix)).unwrap_or("");
        match &name[prefix.len()..] {
            "" if !prefix.is_empty() => Some(Self::Fixed(0, prefix)),
            "Z" if prefix.is_empty() => Some(Self::offset(0)),
            rest => {
                let fixed = parse_offset(rest).filter(|_| prefix.len() <= 3).map(|offset| Self::Fixed(offset, prefix));
                fixed.or_else(|| name.parse().ok().map(Self::region))
            }
        }
    }

    /// Seconds east of UTC at an instant.
    #[inline(always)]
    pub fn offset_at(self, seconds: i64) -> i64 {
        match self {
            Self::Fixed(offset, _) => offset,
            Self::Region(rules) => rules.offset_at(seconds),
        }
    }

    /// The present offset outside daylight saving.
    pub(super) fn standard_offset(self) -> i64 {
        match self {
            Self::Fixed(offset, _) => offset,
            Self::Region(rules) => rules.standard_offset(),
        }
    }

    /// The local day of an instant, and the microseconds since that day's 00:00 on the clock.
    #[inline(always)]
    pub fn split(self, micros: i64) -> (i64, i64) {
        let offset = self.offset_at(micros.div_euclid(MICROS_PER_SECOND));
        if let Some(local) = micros.checked_add(offset * MICROS_PER_SECOND) {
            return (local.div_euclid(MICROS_PER_DAY), local.rem_euclid(MICROS_PER_DAY));
        }
        let time = micros.rem_euclid(MICROS_PER_DAY) + offset * MICROS_PER_SECOND;
        (micros.div_euclid(MICROS_PER_DAY) + time.div_euclid(MICROS_PER_DAY), time.rem_euclid(MICROS_PER_DAY))
    }

    /// The instant of a local day and time; `None` on overflow. As in Java, a repeated time is the earlier one,
    /// and a skipped time moves forward by the gap.
    #[inline(always)]
    pub fn instant(self, days: i64, time: i64) -> Option<i64> {
        let shifted =
            |offset: i64| days.checked_mul(MICROS_PER_DAY)?.checked_add(time.checked_sub(offset * MICROS_PER_SECOND)?);
        match self {
            Self::Fixed(offset, _) if let Some(micros) = shifted(offset) => Some(micros),
            _ => self.instant_by_rules(days, time),
        }
    }

    fn instant_by_rules(self, days: i64, time: i64) -> Option<i64> {
        let local = days.checked_mul(SECONDS_PER_DAY)?.checked_add(time.div_euclid(MICROS_PER_SECOND))?;
        let (before, after) = (self.offset_at(local - SECONDS_PER_DAY), self.offset_at(local + SECONDS_PER_DAY));
        let holds = |offset: i64| self.offset_at(local - offset) == offset;
        let offset = if before == after || holds(before) || !holds(after) { before } else { after };
        let micros = i128::from(local - offset) * i128::from(MICROS_PER_SECOND);
        i64::try_from(micros + i128::from(time.rem_euclid(MICROS_PER_SECOND))).ok()
    }

    /// As [`Self::instant`], but a repeated time has the offset of the instant `from` if it can.
    #[inline]
    pub fn moved_to(self, from: i64, days: i64, time: i64) -> Option<i64> {
        let offset = self.offset_at(from.div_euclid(MICROS_PER_SECOND));
        let kept =
            days.checked_mul(MICROS_PER_DAY).and_then(|micros| micros.checked_add(time - offset * MICROS_PER_SECOND));
        kept.filter(|kept| self.offset_at(kept.div_euclid(MICROS_PER_SECOND)) == offset)
            .or_else(|| self.instant(days, time))
    }

    /// The time on this zone's clocks when those of `from` show `micros`.
    #[inline]
    pub fn convert_from(self, from: Self, micros: i64) -> Option<i64> {
        let (days, time) = Self::UTC.split(micros);
        let (days, time) = self.split(from.instant(days, time)?);
        Self::UTC.instant(days, time)
    }
}

/// `+h`, `+hh`, `+hhmm`, `+hhmmss`, or fields of one or two digits between colons.
fn parse_offset(text: &str) -> Option<i64> {
    let (sign, digits) =
        text.strip_prefix('+').map(|rest| (1, rest)).or(text.strip_prefix('-').map(|rest| (-1, rest)))?;
    let packed = matches!(digits.len(), 4 | 6) && !digits.contains(':');
    let fields = digits.as_bytes().split(|&byte| byte == b':');
    let mut fields = fields.flat_map(|field| field.chunks(if packed { 2 } else { usize::MAX }));
    let number = |field: &[u8]| {
        let valid = matches!(field.len(), 1 | 2) && field.iter().all(u8::is_ascii_digit);
        valid.then(|| field.iter().fold(0, |number, digit| number * 10 + i64::from(digit - b'0'))).filter(|&n| n < 60)
    };
    let parts = [3600, 60, 1].into_iter().zip(&mut fields).map(|(unit, field)| Some(number(field)? * unit));
    let seconds: i64 = parts.sum::<Option<_>>()?;
    let complete = digits.split(':').all(|field| !field.is_empty()) && fields.next().is_none();
    (complete && seconds <= 18 * 3600).then_some(sign * seconds)
}
