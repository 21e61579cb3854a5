//! Encodes the columns of one stripe.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, RecordBatch, UInt32Array};
use arrow::compute::{cast, concat, filter, take};
use arrow::datatypes::{
    DataType as Arrow, Date32Type, Decimal128Type, Float32Type, Float64Type, Int8Type, Int64Type,
    IntervalYearMonthType, TimestampMicrosecondType,
};
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::OrFulmen;
use fulmen_plan::kernels::calendar::MICROS_PER_DAY;
use fulmen_plan::kernels::{Zone, rebase};
use indexmap::IndexSet;
use prost::Message;

use super::proto::{Codec, ColumnEncoding, Encoding, Statistics, Stream, StreamKind, StripeFooter};
use super::runs;

const FIRST_GREGORIAN: i64 = rebase::FIRST_GREGORIAN_DAY as i64 * MICROS_PER_DAY;
/// 5 to 14 October 1582, which lie between the Julian and the Gregorian calendar.
const CALENDAR_GAP: Range<i64> = FIRST_GREGORIAN - 10 * MICROS_PER_DAY..FIRST_GREGORIAN;
/// 2015-01-01, from which timestamps count their seconds.
const EPOCH_SECONDS: i64 = 1_420_070_400;
/// Strings that are mostly different among this many get no dictionary.
const DICTIONARY_TRIAL: usize = 10_000;

#[derive(Default)]
pub struct Stripe {
    /// The streams, then the footer.
    pub bytes: Vec<u8>,
    pub data_length: usize,
    pub rows: usize,
    pub statistics: Vec<Statistics>,
}

pub fn encode(batches: &[RecordBatch], fields: &[Field], codec: Codec) -> Result<Stripe> {
    let rows = batches.iter().map(RecordBatch::num_rows).sum();
    if rows == 0 {
        return Ok(Stripe::default());
    }
    let footer = StripeFooter { time_zone: Some("UTC".into()), ..StripeFooter::default() };
    let mut encoder = Encoder { codec, footer, stripe: Stripe { rows, ..Stripe::default() } };
    encoder.begin_column(Encoding::Direct, rows, false);
    for (index, field) in fields.iter().enumerate() {
        let arrays: Vec<_> = batches.iter().map(|batch| batch.column(index).as_ref()).collect();
        encoder.column(concat(&arrays).or_fulmen()?, &field.data_type)?;
    }
    let Encoder { footer, mut stripe, .. } = encoder;
    stripe.data_length = stripe.bytes.len();
    codec.compress(&footer.encode_to_vec(), &mut stripe.bytes).map_err(Error::internal)?;
    Ok(stripe)
}

struct Encoder {
    codec: Codec,
    footer: StripeFooter,
    stripe: Stripe,
}

impl Encoder {
    fn begin_column(&mut self, encoding: Encoding, values: usize, has_null: bool) {
        self.footer.columns.push(ColumnEncoding { kind: encoding.into(), dictionary_size: None });
        self.stripe.statistics.push(Statistics { values: values as u64, has_null });
    }

    /// Adds a stream of the latest column.
    fn stream(&mut self, kind: StreamKind, plain: &[u8]) -> Result<()> {
        let (start, column) = (self.stripe.bytes.len(), self.footer.columns.len() as u32 - 1);
        self.codec.compress(plain, &mut self.stripe.bytes).map_err(Error::internal)?;
        self.footer.streams.push(Stream {
            kind: kind.into(),
            column,
            length: (self.stripe.bytes.len() - start) as u64,
        });
        Ok(())
    }

    fn integers(&mut self, kind: StreamKind, values: impl Iterator<Item = i64>, is_signed: bool) -> Result<()> {
        self.stream(kind, &runs::integers(&values.collect::<Vec<_>>(), is_signed))
    }

    /// `array` has a value for each row in which its parents are not null.
    #[recursive::recursive]
    fn column(&mut self, mut array: ArrayRef, data_type: &DataType) -> Result<()> {
        use DataType::{Boolean, Byte, Double, Float, Struct};
        use StreamKind::{Data, Present, Secondary};
        let has_no_integers = matches!(data_type, Boolean | Byte | Float | Double | Struct(_));
        let encoding = if has_no_integers { Encoding::Direct } else { Encoding::DirectV2 };
        self.begin_column(encoding, array.len() - array.null_count(), array.null_count() > 0);
        if let Some(nulls) = array.nulls().filter(|nulls| nulls.null_count() > 0).cloned() {
            self.stream(Present, &runs::booleans(nulls.inner()))?;
            array = filter(&array, &BooleanArray::new(nulls.into_inner(), None)).or_fulmen()?;
        }
        match data_type {
            Boolean => self.stream(Data, &runs::booleans(array.as_boolean().values())),
            Byte => self.stream(Data, &runs::bytes(array.as_primitive::<Int8Type>().values().inner())),
            Float => self.stream(Data, array.as_primitive::<Float32Type>().values().inner()),
            Double => self.stream(Data, array.as_primitive::<Float64Type>().values().inner()),
            DataType::Date => {
                let days = array.as_primitive::<Date32Type>().values().iter();
                self.integers(Data, days.map(|&day| rebase::gregorian_to_julian_days(day).into()), true)
            }
            DataType::YearMonthInterval(..) => {
                let months = array.as_primitive::<IntervalYearMonthType>().values().iter();
                self.integers(Data, months.map(|&months| months.into()), true)
            }
            DataType::Timestamp => {
                let micros = array.as_primitive::<TimestampMicrosecondType>().values().iter();
                self.timestamps(micros.map(|&micros| (micros, 0)), data_type)
            }
            DataType::NanoTimestamp { .. } => {
                let nanos = array.as_primitive::<Decimal128Type>().values().iter();
                self.timestamps(nanos.map(|at| (at.div_euclid(1000) as i64, at.rem_euclid(1000) as i64)), data_type)
            }
            DataType::Decimal(_, scale) => {
                let mut digits = Vec::new();
                for value in array.as_primitive::<Decimal128Type>().values() {
                    runs::varint((value << 1 ^ value >> 127) as u128, &mut digits);
                }
                self.stream(Data, &digits)?;
                self.integers(Secondary, std::iter::repeat_n(i64::from(*scale), array.len()), true)
            }
            DataType::Binary => self.strings(array.as_binary_view().iter().flatten(), Data),
            string if string.is_string() => self.text(&array.as_string_view().clone().to_binary_view()),
            DataType::Array { element, .. } => {
                let list = array.as_list::<i32>();
                let indices = self.lengths(list.value_offsets())?;
                self.column(take(list.values(), &indices, None).or_fulmen()?, element)
            }
            DataType::Map { key, value, .. } => {
                let indices = self.lengths(array.as_map().value_offsets())?;
                self.column(take(array.as_map().keys(), &indices, None).or_fulmen()?, key)?;
                self.column(take(array.as_map().values(), &indices, None).or_fulmen()?, value)
            }
            Struct(fields) => {
                let mut children = array.as_struct().columns().iter().zip(fields.iter());
                children.try_for_each(|(child, field)| self.column(child.clone(), &field.data_type))
            }
            _ => {
                let longs = cast(&array, &Arrow::Int64).or_fulmen()?;
                self.stream(Data, &runs::integers(longs.as_primitive::<Int64Type>().values(), true))
            }
        }
    }

    /// Each is microseconds and further nanoseconds.
    fn timestamps(&mut self, values: impl Iterator<Item = (i64, i64)>, data_type: &DataType) -> Result<()> {
        let is_hybrid = super::types::is_rebased(data_type);
        let stored = |micros| match is_hybrid {
            // With nanoseconds, Spark takes these for Julian dates. Without, it moves them to the day after the gap.
            true if *data_type != DataType::Timestamp && CALENDAR_GAP.contains(&micros) => {
                micros + (CALENDAR_GAP.end - CALENDAR_GAP.start)
            }
            true => rebase::gregorian_to_julian_micros(micros, Zone::UTC),
            false => micros,
        };
        let (seconds, nanos): (Vec<_>, Vec<_>) =
            values.map(|(micros, nanos)| split_timestamp(stored(micros), nanos)).unzip();
        self.stream(StreamKind::Data, &runs::integers(&seconds, true))?;
        self.stream(StreamKind::Secondary, &runs::integers(&nanos, false))
    }

    /// Writes the lengths of lists, and returns the indices of their elements.
    fn lengths(&mut self, offsets: &[i32]) -> Result<UInt32Array> {
        self.integers(StreamKind::Length, offsets.windows(2).map(|pair| i64::from(pair[1] - pair[0])), false)?;
        Ok(UInt32Array::from_iter_values(offsets[0] as u32..offsets[offsets.len() - 1] as u32))
    }

    fn strings<'a>(&mut self, values: impl Iterator<Item = &'a [u8]>, kind: StreamKind) -> Result<()> {
        let mut bytes = Vec::new();
        let lengths = values.inspect(|value| bytes.extend_from_slice(value)).map(|value| value.len() as i64);
        self.integers(StreamKind::Length, lengths, false)?;
        self.stream(kind, &bytes)
    }

    fn text(&mut self, values: &BinaryViewArray) -> Result<()> {
        let (mut dictionary, mut codes) = (IndexSet::<_, foldhash::fast::RandomState>::default(), Vec::new());
        for value in values.iter().flatten() {
            codes.push(dictionary.insert_full(value).0 as i64);
            if codes.len() >= DICTIONARY_TRIAL.min(values.len()) && dictionary.len() * 2 > codes.len() {
                return self.strings(values.iter().flatten(), StreamKind::Data);
            }
        }
        let encoding =
            ColumnEncoding { kind: Encoding::DictionaryV2.into(), dictionary_size: Some(dictionary.len() as u32) };
        self.footer.columns.pop();
        self.footer.columns.push(encoding);
        self.stream(StreamKind::Data, &runs::integers(&codes, false))?;
        self.strings(dictionary.into_iter(), StreamKind::Dictionary)
    }
}

/// The seconds, and the nanoseconds without their final zeros, whose count is in the low three bits.
fn split_timestamp(micros: i64, nanos: i64) -> (i64, i64) {
    let (seconds, fraction) = (micros.div_euclid(1_000_000), micros.rem_euclid(1_000_000));
    // Readers expect Java's division of milliseconds, which rounds towards zero.
    let seconds = seconds + i64::from(seconds < 0 && fraction >= 1000) - EPOCH_SECONDS;
    let nanos = fraction * 1000 + nanos;
    if nanos == 0 || nanos % 100 != 0 {
        return (seconds, nanos << 3);
    }
    let (mut digits, mut zeros) = (nanos / 100, 2);
    while digits % 10 == 0 {
        (digits, zeros) = (digits / 10, zeros + 1);
    }
    (seconds, digits << 3 | (zeros - 1))
}
