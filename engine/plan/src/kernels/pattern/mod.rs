//! Java's date and time patterns, as Spark restricts them. A pattern is compiled once; using it allocates nothing.

mod compile;
mod format;
mod legacy;
mod parse;
#[cfg(test)]
mod tests;
mod zone_names;

use fulmen_common::ErrorKind::{DateTime, Upgrade};
use fulmen_common::{Condition, Error, Result, Settings, settings};
use serde::{Deserialize, Serialize};

use self::compile::Item;
use self::format::Moment;
pub use self::format::push_digits;
use self::legacy::LegacyPattern;
use super::Zone;
use super::errors::datetime_overflow;

const CANNOT_PARSE_TIMESTAMP: Condition = Condition::new("CANNOT_PARSE_TIMESTAMP", "22007", DateTime);
const PARSED_ONLY_BY_OLD_PARSER: Condition =
    Condition::new("INCONSISTENT_BEHAVIOR_CROSS_VERSION.PARSE_DATETIME_BY_NEW_PARSER", "42K0B", Upgrade);
const KNOWN_ONLY_TO_OLD_PARSER: Condition =
    Condition::new("INCONSISTENT_BEHAVIOR_CROSS_VERSION.DATETIME_PATTERN_RECOGNITION", "42K0B", Upgrade);
const POLICY_ADVICE: &str =
    "Set \"spark.sql.legacy.timeParserPolicy\" to \"LEGACY\" for the behaviour before Spark 3.0.";

#[rustfmt::skip]
pub const MONTH_NAMES: [&str; 12] = [
    "January", "February", "March", "April", "May", "June", "July", "August", "September", "October", "November",
    "December",
];
pub const DAY_NAMES: [&str; 7] = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"];

/// `spark.sql.legacy.timeParserPolicy`
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Policy {
    /// Patterns are those of `DateTimeFormatter`.
    #[default]
    Corrected,
    /// Patterns are those of `SimpleDateFormat`.
    Legacy,
    /// As `Corrected`, but text that only `Legacy` can parse is an error.
    Exception,
}

impl Policy {
    pub fn of(settings: &Settings) -> Self {
        Self::named(settings.text(&settings::TIME_PARSER_POLICY))
    }

    pub fn named(name: &str) -> Self {
        [Self::Legacy, Self::Exception]
            .into_iter()
            .find(|policy| policy.name().eq_ignore_ascii_case(name))
            .unwrap_or_default()
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Corrected => "CORRECTED",
            Self::Legacy => "LEGACY",
            Self::Exception => "EXCEPTION",
        }
    }
}

/// A compiled pattern.
///
/// The `format_` methods append to `out`, and fail if the pattern needs a field that the value lacks. The `parse_`
/// methods give `None` for text that does not match, and fail only under [`Policy::Exception`].
#[derive(Clone, Debug)]
pub struct Pattern {
    text: Box<str>,
    policy: Policy,
    /// Empty under [`Policy::Legacy`].
    items: Vec<Item>,
    legacy: Option<LegacyPattern>,
}

/// The fields that parsing found, with Spark's defaults for the others.
#[derive(Clone, Copy)]
struct Parsed {
    days: i64,
    nanos: i64,
    zone: Option<Zone>,
}

impl Pattern {
    pub fn for_formatting(text: &str, policy: Policy) -> Result<Self> {
        Self::new(text, policy, false)
    }

    pub fn for_parsing(text: &str, policy: Policy) -> Result<Self> {
        Self::new(text, policy, true)
    }

    fn new(text: &str, policy: Policy, parsing: bool) -> Result<Self> {
        let legacy = LegacyPattern::compile(text);
        let items = match (policy, &legacy) {
            (Policy::Legacy, None) => return Err(compile::invalid(text)),
            (Policy::Legacy, Some(legacy)) if parsing => legacy.check_parsable().map(|()| Vec::new())?,
            (Policy::Legacy, Some(_)) => Vec::new(),
            (_, None) => compile::items(text, parsing)?,
            (_, Some(_)) => compile::items(text, parsing)
                .map_err(|error| KNOWN_ONLY_TO_OLD_PARSER.error(format!("{} {POLICY_ADVICE}", error.message())))?,
        };
        Ok(Self { text: text.into(), policy, items, legacy: legacy.filter(|_| policy != Policy::Corrected) })
    }

    /// The pattern as CSV, JSON and XML use it. Their legacy parser carries excess days and hours over, and takes
    /// `S` for the digits of a fraction instead of a count of milliseconds.
    pub fn for_records(self) -> Self {
        Self { legacy: self.legacy.map(LegacyPattern::lenient), ..self }
    }

    fn only_legacy(&self) -> Option<&LegacyPattern> {
        self.legacy.as_ref().filter(|_| self.policy == Policy::Legacy)
    }

    pub fn format_timestamp(&self, out: &mut String, micros: i64, zone: Zone) -> Result<()> {
        match self.only_legacy() {
            Some(legacy) => legacy.format(out, micros, zone),
            None => format::write(out, &self.items, &Moment::instant(micros, zone)),
        }
    }

    pub fn format_timestamp_ntz(&self, out: &mut String, micros: i64) -> Result<()> {
        match self.only_legacy() {
            Some(legacy) => legacy.format(out, micros, Zone::UTC),
            None => format::write(out, &self.items, &Moment { zone: None, ..Moment::instant(micros, Zone::UTC) }),
        }
    }

    /// Without a `zone`, the timestamp is a local one.
    pub fn format_nano_timestamp(&self, out: &mut String, nanos: i128, zone: Option<Zone>) -> Result<()> {
        self.refuse_legacy_nanos()?;
        let coarse = Moment::instant(nanos.div_euclid(1000) as i64, zone.unwrap_or(Zone::UTC));
        let nanos = coarse.nanos.map(|time| time + nanos.rem_euclid(1000) as i64);
        format::write(out, &self.items, &Moment { nanos, zone: zone.and(coarse.zone), ..coarse })
    }

    /// What the microseconds of a timestamp leave out.
    pub fn nanos_past_micros(&self, text: &str) -> Result<Option<i64>> {
        self.refuse_legacy_nanos()?;
        Ok(self.parse_time(text).map(|nanos| nanos % 1000))
    }

    fn refuse_legacy_nanos(&self) -> Result<()> {
        match self.only_legacy() {
            Some(_) => Err(Error::unsupported("timestamps with nanoseconds in legacy patterns")),
            None => Ok(()),
        }
    }

    pub fn format_date(&self, out: &mut String, days: i32) -> Result<()> {
        match self.only_legacy() {
            Some(legacy) => {
                legacy.format(out, Zone::UTC.instant(days.into(), 0).ok_or_else(datetime_overflow)?, Zone::UTC)
            }
            None => format::write(out, &self.items, &Moment::date(days.into())),
        }
    }

    /// Times have no legacy patterns: compile theirs with [`Policy::Corrected`].
    pub fn format_time(&self, out: &mut String, nanos: i64) -> Result<()> {
        format::write(out, &self.items, &Moment { date: None, nanos: Some(nanos), zone: None })
    }

    /// `zone` applies unless the text names one.
    pub fn parse_timestamp(&self, text: &str, zone: Zone) -> Result<Option<i64>> {
        let parsed = self.parse(text, zone)?;
        Ok(parsed.and_then(|parsed| parsed.zone.unwrap_or(zone).instant(parsed.days, parsed.nanos / 1000)))
    }

    /// The local time, and whether the text also names a zone.
    pub fn parse_timestamp_ntz(&self, text: &str) -> Result<Option<(i64, bool)>> {
        let parsed = self.parse(text, Zone::UTC)?;
        Ok(parsed
            .and_then(|parsed| Some((Zone::UTC.instant(parsed.days, parsed.nanos / 1000)?, parsed.zone.is_some()))))
    }

    pub fn parse_date(&self, text: &str) -> Result<Option<i32>> {
        Ok(self.parse(text, Zone::UTC)?.and_then(|parsed| parsed.days.try_into().ok()))
    }

    /// Nanoseconds since midnight.
    pub fn parse_time(&self, text: &str) -> Option<i64> {
        parse::read(&self.items, text).map(|parsed| parsed.nanos)
    }

    /// The error that ANSI mode raises for text that does not match.
    pub fn mismatch(&self, text: &str) -> Error {
        CANNOT_PARSE_TIMESTAMP.error(format!(
            "'{text}' does not match the pattern '{}'. Use `try_to_timestamp` or `try_to_date` to get NULL instead.",
            self.text
        ))
    }

    #[inline]
    fn parse(&self, text: &str, zone: Zone) -> Result<Option<Parsed>> {
        if let Some(legacy) = self.only_legacy() {
            return Ok(legacy.parse(text, zone));
        }
        let parsed = parse::read(&self.items, text);
        if parsed.is_none() && self.legacy.as_ref().is_some_and(|legacy| legacy.parse(text, zone).is_some()) {
            let message =
                format!("'{text}' matches the pattern '{}' only by the old rules. {POLICY_ADVICE}", self.text);
            return Err(PARSED_ONLY_BY_OLD_PARSER.error(message));
        }
        Ok(parsed)
    }
}
