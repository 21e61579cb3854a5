//! Dates and timestamps in the hybrid Julian and Gregorian calendar of Spark 2.

use arrow::array::{Date32Array, TimestampMicrosecondArray};
use arrow::compute::min;
use fulmen_common::{Condition, Error, ErrorKind, Result, settings};
use fulmen_plan::kernels::{Zone, rebase};

use crate::format::Options;

const READ_ANCIENT: Condition =
    Condition::new("INCONSISTENT_BEHAVIOR_CROSS_VERSION.READ_ANCIENT_DATETIME", "42K0B", ErrorKind::Runtime);
const WRITE_ANCIENT: Condition =
    Condition::new("INCONSISTENT_BEHAVIOR_CROSS_VERSION.WRITE_ANCIENT_DATETIME", "42K0B", ErrorKind::Runtime);

const VERSION_KEY: &str = "org.apache.spark.version";
const LEGACY_KEY: &str = "org.apache.spark.legacyDateTime";
const LEGACY_INT96_KEY: &str = "org.apache.spark.legacyINT96";
const ZONE_KEY: &str = "org.apache.spark.timeZone";
/// The version of Spark whose files ours are like, which tells readers their calendar.
pub(crate) const SPARK_VERSION: (&str, &str) = (VERSION_KEY, "4.3.0");

/// Settings that would change what is read if they were true.
const FIXED_SETTINGS: [&str; 2] =
    ["spark.sql.parquet.fieldId.read.enabled", "spark.sql.parquet.int96TimestampConversion"];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rebase {
    Corrected,
    Legacy,
    /// Values that the two calendars disagree on are an error.
    Exception,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Direction {
    Read,
    Write,
}

/// Each is `None` where a file does not say.
#[derive(Clone, Copy, Debug)]
pub(super) struct Calendars {
    /// For dates and 64-bit timestamps.
    pub datetime: Option<Rebase>,
    int96: Option<Rebase>,
    /// The writer's.
    zone: Option<Zone>,
}

impl Calendars {
    pub fn of<'a>(key_value: impl Fn(&str) -> Option<&'a str>) -> Self {
        let mode = |first_modern: &str, marker: &str| {
            let is_legacy = key_value(VERSION_KEY)? < first_modern || key_value(marker).is_some();
            Some(if is_legacy { Rebase::Legacy } else { Rebase::Corrected })
        };
        let zone = key_value(ZONE_KEY).and_then(Zone::parse);
        Self { datetime: mode("3.0.0", LEGACY_KEY), int96: mode("3.1.0", LEGACY_INT96_KEY), zone }
    }

    pub fn for_reading(options: &Options) -> Result<Self> {
        for setting in FIXED_SETTINGS {
            if options.flag("", setting, false)? {
                return Err(Error::unsupported(format_args!("reading Parquet with {setting}=true")));
            }
        }
        Ok(Self {
            datetime: mode(options, "datetimeRebaseMode", "spark.sql.parquet.datetimeRebaseModeInRead")?,
            int96: mode(options, "int96RebaseMode", "spark.sql.parquet.int96RebaseModeInRead")?,
            zone: None,
        })
    }

    pub fn for_writing(options: &Options) -> Result<Self> {
        Ok(Self {
            datetime: mode(options, "", "spark.sql.parquet.datetimeRebaseModeInWrite")?,
            int96: mode(options, "", "spark.sql.parquet.int96RebaseModeInWrite")?,
            zone: Some(Zone::named(options.settings.text(&settings::TIME_ZONE))?),
        })
    }

    pub fn or(self, defaults: Self) -> Self {
        Self { datetime: self.datetime.or(defaults.datetime), int96: self.int96.or(defaults.int96), ..self }
    }

    /// What a file in these calendars says about them. `zone` is the session's.
    pub fn key_values(self, zone: &str) -> Vec<(&str, &str)> {
        let markers = [(self.datetime, LEGACY_KEY), (self.int96, LEGACY_INT96_KEY)].into_iter();
        let mut entries: Vec<_> =
            markers.filter(|(mode, _)| *mode == Some(Rebase::Legacy)).map(|(_, key)| (key, "")).collect();
        entries.extend((!entries.is_empty()).then_some((ZONE_KEY, zone)));
        entries.push(SPARK_VERSION);
        entries
    }

    pub fn days(self, days: &Date32Array, direction: Direction) -> Result<Date32Array> {
        let is_ancient = || min(days).is_some_and(|least| least < rebase::FIRST_GREGORIAN_DAY);
        Ok(match (self.datetime, direction) {
            (Some(Rebase::Legacy), Direction::Read) => days.unary(rebase::julian_to_gregorian_days),
            (Some(Rebase::Legacy), Direction::Write) => days.unary(rebase::gregorian_to_julian_days),
            (Some(Rebase::Exception), _) if is_ancient() => return Err(ancient(false, direction)),
            _ => days.clone(),
        })
    }

    pub fn micros(
        self,
        micros: &TimestampMicrosecondArray,
        is_int96: bool,
        direction: Direction,
    ) -> Result<TimestampMicrosecondArray> {
        let is_ancient = || min(micros).is_some_and(|least| least < rebase::FIRST_UNAMBIGUOUS_MICROS);
        let zone = self.zone.unwrap_or(Zone::UTC);
        Ok(match (if is_int96 { self.int96 } else { self.datetime }, direction) {
            (Some(Rebase::Legacy), Direction::Read) => micros.unary(|at| rebase::julian_to_gregorian_micros(at, zone)),
            (Some(Rebase::Legacy), Direction::Write) => micros.unary(|at| rebase::gregorian_to_julian_micros(at, zone)),
            (Some(Rebase::Exception), _) if is_ancient() => return Err(ancient(is_int96, direction)),
            _ => micros.clone(),
        })
    }
}

fn mode(options: &Options, key: &str, setting: &str) -> Result<Option<Rebase>> {
    let old_name = setting.replace("spark.sql.", "spark.sql.legacy.");
    let value = options.get_or_setting(key, setting).or(options.settings.get(&old_name)).unwrap_or("CORRECTED");
    Ok(Some(match value.trim().to_uppercase().as_str() {
        "CORRECTED" => Rebase::Corrected,
        "LEGACY" => Rebase::Legacy,
        "EXCEPTION" => Rebase::Exception,
        _ => return Err(options.invalid(key, setting, "CORRECTED, LEGACY or EXCEPTION")),
    }))
}

fn ancient(is_int96: bool, direction: Direction) -> Error {
    let (condition, when) =
        if direction == Direction::Read { (READ_ANCIENT, "Read") } else { (WRITE_ANCIENT, "Write") };
    condition.error(format!(
        "In Parquet, dates before 1582-10-15 and timestamps before 1900 depend on the calendar. Set \
         spark.sql.parquet.{}RebaseModeIn{when} to LEGACY for that of Spark 2, or to CORRECTED for today's.",
        if is_int96 { "int96" } else { "datetime" }
    ))
}
