//! Files that Spark wrote in the hybrid Julian and Gregorian calendar.

/// 1582-10-15, from which the calendars give dates the same day number.
const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// 1900-01-01 UTC. Earlier timestamps also depend on the writer's time zone rules.
pub(super) const FIRST_UNAMBIGUOUS_MICROS: i64 = -2_208_988_800_000_000;

#[derive(Clone, Copy, Debug)]
pub(super) struct Calendars {
    /// For dates and 64-bit timestamps.
    pub legacy: bool,
    pub legacy_int96: bool,
}

impl Calendars {
    pub fn of<'a>(key_value: impl Fn(&str) -> Option<&'a str>) -> Self {
        let is_legacy = |first_modern: &str, marker: &str| {
            key_value("org.apache.spark.version")
                .is_some_and(|version| version < first_modern || key_value(marker).is_some())
        };
        Self {
            legacy: is_legacy("3.0.0", "org.apache.spark.legacyDateTime"),
            legacy_int96: is_legacy("3.1.0", "org.apache.spark.legacyINT96"),
        }
    }
}

/// The proleptic Gregorian day that has the same year, month and day as the hybrid calendar's `day`.
pub(super) fn rebase_day(day: i32) -> i32 {
    if day >= FIRST_GREGORIAN_DAY {
        return day;
    }
    // Years start on 1 March here, so a leap day is the last day of its year.
    const JULIAN_MARCH_OF_YEAR_0: i64 = -719_470;
    let year = (4 * (i64::from(day) - JULIAN_MARCH_OF_YEAR_0) + 3).div_euclid(1461);
    (i64::from(day) + 2 - year.div_euclid(100) + year.div_euclid(400)) as i32
}
