//! The rows that each row's frame holds, and folds over them.

use std::cmp::Ordering;
use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, Int64Array};
use arrow::compute::cast;
use arrow::datatypes::{DataType as Arrow, Decimal128Type, Float64Type, Int64Type, IntervalYearMonthType};
use fulmen_common::{Error, Result};
use fulmen_plan::kernels::Zone;
use fulmen_plan::kernels::calendar::Civil;
use fulmen_plan::kernels::errors::{ARITHMETIC_OVERFLOW, datetime_overflow};
use fulmen_plan::{Frame, FrameBound, FrameUnits, OrFulmen, Value};

/// The structure of a batch of whole, sorted window partitions.
pub struct Layout {
    pub partitions: Vec<Range<usize>>,
    /// The runs of rows that tie within a partition.
    pub peers: Vec<Range<usize>>,
    pub order_key: Option<ArrayRef>,
    pub descending: bool,
}

/// Where one row stands.
pub(super) struct Place<'a> {
    pub row: usize,
    pub partition: &'a Range<usize>,
    pub peers: &'a Range<usize>,
    pub dense_rank: usize,
}

impl Layout {
    pub(super) fn places(&self) -> impl Iterator<Item = Place<'_>> {
        let (mut partition, mut dense_rank) = (0, 0);
        self.peers.iter().flat_map(move |peers| {
            if peers.start >= self.partitions[partition].end {
                (partition, dense_rank) = (partition + 1, 0);
            }
            dense_rank += 1;
            let partition = &self.partitions[partition];
            peers.clone().map(move |row| Place { row, partition, peers, dense_rank })
        })
    }

    /// A frame for each row. Neither end ever moves back.
    pub(super) fn frames(&self, frame: &Frame) -> Result<Vec<Range<usize>>> {
        let starts = self.edges(frame.units, &frame.start, false)?;
        let ends = self.edges(frame.units, &frame.end, true)?;
        Ok(starts.into_iter().zip(ends).map(|(start, end)| start..end.max(start)).collect())
    }

    /// For each row, the first row of its frame or the one after the last.
    fn edges(&self, units: FrameUnits, bound: &FrameBound, is_end: bool) -> Result<Vec<usize>> {
        let edge = |rows: &Range<usize>| if is_end { rows.end } else { rows.start };
        let by_rows = |offset: i128| {
            let edge = |place: Place| {
                (place.row as i128 + offset + i128::from(is_end))
                    .clamp(place.partition.start as i128, place.partition.end as i128) as usize
            };
            self.places().map(edge).collect()
        };
        Ok(match (units, bound) {
            (_, FrameBound::Unbounded) => self.places().map(|place| edge(place.partition)).collect(),
            (FrameUnits::Range, FrameBound::CurrentRow) => self.places().map(|place| edge(place.peers)).collect(),
            (FrameUnits::Range, _) => self.search(bound, is_end)?,
            (FrameUnits::Rows, _) => by_rows(row_offset(bound)?),
        })
    }

    fn search(&self, bound: &FrameBound, is_end: bool) -> Result<Vec<usize>> {
        let key = self.order_key.as_ref().ok_or_else(|| Error::internal("A range frame has no sort key"))?;
        let (compare, mut edge) = (against_bound(key, bound, self.descending)?, 0);
        let find = |place: Place| {
            if key.is_null(place.row) {
                return if is_end { place.peers.end } else { place.peers.start };
            }
            let is_before = |other: usize| match key.is_null(other) {
                true => other < place.row,
                false if is_end => compare(other, place.row).is_le(),
                false => compare(other, place.row).is_lt(),
            };
            edge = place.partition.start.max(edge);
            while edge < place.partition.end && is_before(edge) {
                edge += 1;
            }
            edge
        };
        Ok(self.places().map(find).collect())
    }
}

/// Says where one row stands against the bound of another row's frame.
type Comparison = Box<dyn Fn(usize, usize) -> Ordering>;

/// For a bound that is measured by the sort key, and rows whose keys are not null.
pub(super) fn against_bound(key: &ArrayRef, bound: &FrameBound, descending: bool) -> Result<Comparison> {
    let ascending = match bound {
        FrameBound::Preceding(distance) => by_value(key, distance, !descending)?,
        FrameBound::Following(distance) => by_value(key, distance, descending)?,
        FrameBound::Calendar { months, days, micros, time_zone } => {
            by_calendar(key, (i64::from(*months), *days, *micros), Zone::of(time_zone.as_deref())?)?
        }
        _ => return Err(Error::internal("A frame's bound has no distance")),
    };
    Ok(if descending { Box::new(move |other, row| ascending(other, row).reverse()) } else { ascending })
}

fn by_value(key: &ArrayRef, distance: &Value, subtract: bool) -> Result<Comparison> {
    if let Value::Float(distance) = distance {
        let offset = if subtract { -distance.get() } else { distance.get() };
        let is_single = *key.data_type() == Arrow::Float32;
        let values = cast(key, &Arrow::Float64).or_fulmen()?.as_primitive::<Float64Type>().values().clone();
        return Ok(Box::new(move |other, row| {
            let bound = if is_single { f64::from(values[row] as f32 + offset as f32) } else { values[row] + offset };
            values[other].partial_cmp(&bound).unwrap_or_else(|| values[other].is_nan().cmp(&bound.is_nan()))
        }));
    }
    let offset = if subtract { -whole_number(distance)? } else { whole_number(distance)? };
    let values: Vec<i128> = match key.data_type() {
        Arrow::Decimal128(..) => key.as_primitive::<Decimal128Type>().values().to_vec(),
        Arrow::Interval(_) => {
            key.as_primitive::<IntervalYearMonthType>().values().iter().map(|&months| months.into()).collect()
        }
        _ => longs(key)?.values().iter().map(|&value| value.into()).collect(),
    };
    if let Some(bytes) = key.data_type().primitive_width().filter(|_| key.data_type().is_integer()) {
        let limit = 1 << (8 * bytes - 1);
        if (0..values.len()).any(|row| key.is_valid(row) && !(-limit..limit).contains(&(values[row] + offset))) {
            return Err(ARITHMETIC_OVERFLOW.error("The bound of a RANGE frame overflows the type of its sort key."));
        }
    }
    Ok(Box::new(move |other, row| values[other].cmp(&values[row].saturating_add(offset))))
}

fn by_calendar(key: &ArrayRef, (months, days, micros): (i64, i64, i64), zone: Zone) -> Result<Comparison> {
    let moved_day = |day: i64| days + if months == 0 { day } else { Civil::from_days(day).plus_months(months).days() };
    let moved = |value: i64| {
        if *key.data_type() == Arrow::Date32 {
            return Some(moved_day(value));
        }
        let (day, time) = zone.split(value);
        zone.moved_to(value, moved_day(day), time)?.checked_add(micros)
    };
    let longs = longs(key)?;
    let bounds = longs.iter().map(|value| value.map_or(Some(0), moved)).collect::<Option<Vec<_>>>();
    let bounds = bounds.ok_or_else(datetime_overflow)?;
    Ok(Box::new(move |other, row| longs.value(other).cmp(&bounds[row])))
}

fn longs(key: &ArrayRef) -> Result<Int64Array> {
    Ok(cast(key, &Arrow::Int64).or_fulmen()?.as_primitive::<Int64Type>().clone())
}

/// How many rows after its own a bound of a `ROWS` frame lies.
pub(super) fn row_offset(bound: &FrameBound) -> Result<i128> {
    match bound {
        FrameBound::CurrentRow => Ok(0),
        FrameBound::Preceding(distance) => Ok(-whole_number(distance)?),
        FrameBound::Following(distance) => whole_number(distance),
        _ => Err(Error::internal("A frame's bound counts no rows")),
    }
}

fn whole_number(distance: &Value) -> Result<i128> {
    match *distance {
        Value::Integer(value) => Ok(value.into()),
        Value::Decimal(value) => Ok(value),
        _ => Err(Error::unsupported(format_args!("the window frame bound {distance:?}"))),
    }
}
