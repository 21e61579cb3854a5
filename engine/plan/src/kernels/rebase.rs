//! Moves days and instants between the proleptic Gregorian calendar and the hybrid Julian and Gregorian one of
//! Spark 2, Hive and ORC, so that they keep their local year, month, day and time.

use super::Zone;
use super::calendar::{Civil, MICROS_PER_SECOND};

/// 1582-10-15, from which the calendars give dates the same day number.
pub const FIRST_GREGORIAN_DAY: i32 = -141_427;
/// 1900-01-01 UTC. Before it, the old calendar also takes each zone's present standard offset for its local mean time.
pub const FIRST_UNAMBIGUOUS_MICROS: i64 = -2_208_988_800_000_000;

/// Years start on 1 March here, so a leap day is the last day of its year.
const JULIAN_MARCH_OF_YEAR_0: i64 = -719_470;

fn drift(year: i64) -> i64 {
    2 - year.div_euclid(100) + year.div_euclid(400)
}

fn to_gregorian_days(days: i64) -> i64 {
    if days >= FIRST_GREGORIAN_DAY.into() {
        return days;
    }
    days + drift((4 * (days - JULIAN_MARCH_OF_YEAR_0) + 3).div_euclid(1461))
}

/// The ten days that the hybrid calendar skips become its first Gregorian day.
pub(super) fn to_julian_days(days: i64) -> i64 {
    if days >= FIRST_GREGORIAN_DAY.into() {
        return days;
    }
    let date = Civil::from_days(days);
    (days - drift(date.year - i64::from(date.month <= 2))).min(FIRST_GREGORIAN_DAY.into())
}

/// The offset that the old calendar gives a zone.
pub(super) fn legacy_offset(micros: i64, zone: Zone) -> i64 {
    if micros < FIRST_UNAMBIGUOUS_MICROS {
        zone.standard_offset()
    } else {
        zone.offset_at(micros.div_euclid(MICROS_PER_SECOND))
    }
}

pub fn julian_to_gregorian_days(days: i32) -> i32 {
    to_gregorian_days(days.into()) as i32
}

pub fn gregorian_to_julian_days(days: i32) -> i32 {
    to_julian_days(days.into()) as i32
}

/// `zone` is the writer's. Results beyond the range of timestamps stop at its start.
pub fn julian_to_gregorian_micros(micros: i64, zone: Zone) -> i64 {
    if micros >= FIRST_UNAMBIGUOUS_MICROS {
        return micros;
    }
    let (days, time) = Zone::offset(zone.standard_offset()).split(micros);
    zone.instant(to_gregorian_days(days), time).unwrap_or(i64::MIN)
}

pub fn gregorian_to_julian_micros(micros: i64, zone: Zone) -> i64 {
    if micros >= FIRST_UNAMBIGUOUS_MICROS {
        return micros;
    }
    let (days, time) = zone.split(micros);
    Zone::offset(zone.standard_offset()).instant(to_julian_days(days), time).unwrap_or(i64::MIN)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn days_keep_their_names() {
        assert_eq!(gregorian_to_julian_days(-719_162), -719_164);
        assert_eq!(gregorian_to_julian_days(FIRST_GREGORIAN_DAY - 5), FIRST_GREGORIAN_DAY);
        for days in (-900_000..FIRST_GREGORIAN_DAY - 10).step_by(7) {
            assert_eq!(julian_to_gregorian_days(gregorian_to_julian_days(days)), days);
        }
    }

    #[test]
    fn old_instants_lose_local_mean_time() {
        let zone = Zone::named("America/Los_Angeles").unwrap();
        let micros = zone.instant(Civil { year: 1800, month: 1, day: 1 }.days(), 0).unwrap();
        assert_eq!(gregorian_to_julian_micros(micros, zone) - micros, 422 * MICROS_PER_SECOND);
        assert_eq!(julian_to_gregorian_micros(micros + 422 * MICROS_PER_SECOND, zone), micros);
    }
}
