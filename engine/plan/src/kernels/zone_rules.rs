//! A region's offsets, in a table that finds one in constant time.

use std::fmt;
use std::sync::{LazyLock, OnceLock};

use chrono::{DateTime, Offset, TimeZone};
use chrono_tz::{OffsetComponents, TZ_VARIANTS, Tz, TzOffset};

use super::calendar::{Civil, SECONDS_PER_DAY, is_leap, weekday};

/// 1840-01-01, before any zone's first rule.
const FIRST_SECOND: i64 = -4_102_444_800;
/// 2099-01-01, near the end of `chrono_tz`'s tables.
const END_SECOND: i64 = 4_070_908_800;
/// The 15th of January and of July 2035, which show a region's present rules.
const PRESENT: [i64; 2] = [2_052_432_000, 2_068_070_400];
/// Slots of 48 days hold at most a few changes.
const SLOT_BITS: u32 = 22;

pub struct Rules {
    pub(super) region: Tz,
    /// Each offset, after the second at which it ends.
    spans: Vec<(i64, i64)>,
    /// The span at the start of each slot of time.
    slots: Vec<u16>,
}

fn look_up(region: Tz, seconds: i64) -> TzOffset {
    region.offset_from_utc_datetime(&DateTime::from_timestamp(seconds, 0).unwrap_or_default().naive_utc())
}

impl Rules {
    pub(super) fn of(region: Tz) -> &'static Self {
        static ALL: LazyLock<Vec<OnceLock<Rules>>> =
            LazyLock::new(|| TZ_VARIANTS.iter().map(|_| OnceLock::new()).collect());
        ALL[region as usize].get_or_init(|| Self::tabulate(region))
    }

    /// `chrono_tz` keeps its tables private, so this finds each day with a change, and bisects it.
    fn tabulate(region: Tz) -> Self {
        let offset = |seconds| i64::from(look_up(region, seconds).fix().local_minus_utc());
        let (mut spans, mut current) = (Vec::new(), offset(FIRST_SECOND));
        for day_end in (FIRST_SECOND..=END_SECOND).step_by(SECONDS_PER_DAY as usize) {
            let (mut low, mut high) = (day_end - SECONDS_PER_DAY, day_end);
            while offset(day_end) != current {
                while high - low > 1 {
                    let middle = low.midpoint(high);
                    *(if offset(middle) == current { &mut low } else { &mut high }) = middle;
                }
                spans.push((high, std::mem::replace(&mut current, offset(high))));
                (low, high) = (high, day_end);
            }
        }
        spans.push((i64::MAX, current));
        let starts = (FIRST_SECOND..END_SECOND).step_by(1 << SLOT_BITS);
        let slots = starts.map(|start| spans.partition_point(|&(end, _)| end <= start) as u16).collect();
        Self { region, spans, slots }
    }

    #[inline]
    pub(super) fn offset_at(&self, seconds: i64) -> i64 {
        let seconds = tabulated(seconds);
        let mut span = usize::from(self.slots[((seconds - FIRST_SECOND) >> SLOT_BITS) as usize]);
        while self.spans[span].0 <= seconds {
            span += 1;
        }
        self.spans[span].1
    }

    pub(super) fn standard_offset(&self) -> i64 {
        self.offset_at(PRESENT[0]).min(self.offset_at(PRESENT[1]))
    }

    /// The seconds that daylight saving adds. Where the database takes an hour off in winter, as for Dublin, Java
    /// has it added in summer.
    pub(super) fn daylight_saving(&self, seconds: i64) -> i64 {
        let (seconds, saving) = (tabulated(seconds), |at| look_up(self.region, at).dst_offset().num_seconds());
        let span = self.spans.partition_point(|&(end, _)| end <= seconds);
        match self.spans.get(span.saturating_sub(1)..span + 2) {
            Some(&[(start, before), (end, own), (_, after)])
                if before.max(after) < own && saving(start - 1).max(saving(end)) < 0 =>
            {
                own - before
            }
            _ => saving(seconds).max(0),
        }
    }

    pub(super) fn present_saving(&self) -> i64 {
        self.daylight_saving(PRESENT[0]).max(self.daylight_saving(PRESENT[1]))
    }
}

/// An instant within the tables that has the same offset: later years repeat a year with the same calendar.
#[inline]
fn tabulated(seconds: i64) -> i64 {
    if seconds < END_SECOND {
        return seconds.max(FIRST_SECOND);
    }
    let start = Civil::from_days(seconds / SECONDS_PER_DAY).start_of_year();
    let shape = |start: Civil| (is_leap(start.year), weekday(start.days()));
    let twin = (2071..2099).rev().map(|year| Civil { year, ..start }).find(|&twin| shape(twin) == shape(start));
    twin.map_or(END_SECOND - 1, |twin| seconds - (start.days() - twin.days()) * SECONDS_PER_DAY)
}

impl PartialEq for Rules {
    fn eq(&self, other: &Self) -> bool {
        self.region == other.region
    }
}

impl Eq for Rules {}

impl fmt::Debug for Rules {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.region.name())
    }
}
