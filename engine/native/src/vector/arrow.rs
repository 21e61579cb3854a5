//! Conversion at a region's edges, and around library functions.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, BinaryViewArray, BooleanArray, ByteView, GenericByteViewArray, MAX_INLINE_VIEW_LEN,
    NullArray, PrimitiveArray, RecordBatch, StringViewArray, UInt32Array,
};
use arrow::buffer::{Buffer, NullBuffer};
use arrow::compute::take;
use arrow::datatypes::{
    ArrowPrimitiveType, ByteViewType, DataType as Arrow, Date32Type, Decimal128Type, DurationMicrosecondType,
    Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, IntervalUnit, IntervalYearMonthType,
    SchemaRef, Time64NanosecondType, TimeUnit, TimestampMicrosecondType,
};
use bytes::Bytes;
use fulmen_common::{Error, Result};
use fulmen_plan::kernels::{Repeats, view_of};
use fulmen_plan::{OrFulmen, new_batch};
use simdutf8::basic::from_utf8;

use super::{BATCH_ROWS, Batch, Flat, Span, Text, Values, Vector, ranges};
use crate::simd::collect;

/// Fewer rows would hardly pay for a dictionary, which is kept without being counted if it is tiny.
const FEWEST_CODED_ROWS: usize = BATCH_ROWS / 4;

/// Calls `$action::<T>(..)` for the Arrow types that are held as 64-bit integers.
macro_rules! match_integers {
    ($data_type:expr, $action:ident $args:tt, $($pattern:pat => $other:expr,)*) => {
        match $data_type {
            Arrow::Int8 => $action::<Int8Type> $args,
            Arrow::Int16 => $action::<Int16Type> $args,
            Arrow::Int32 => $action::<Int32Type> $args,
            Arrow::Int64 => $action::<Int64Type> $args,
            Arrow::Date32 => $action::<Date32Type> $args,
            Arrow::Timestamp(TimeUnit::Microsecond, _) => $action::<TimestampMicrosecondType> $args,
            Arrow::Time64(TimeUnit::Nanosecond) => $action::<Time64NanosecondType> $args,
            Arrow::Duration(TimeUnit::Microsecond) => $action::<DurationMicrosecondType> $args,
            Arrow::Interval(IntervalUnit::YearMonth) => $action::<IntervalYearMonthType> $args,
            $($pattern => $other,)*
        }
    };
}

/// An integer that an `i64` of its own Spark type always fits.
trait Narrow: Into<i64> + Copy {
    fn narrow(value: i64) -> Self;
}

macro_rules! narrow {
    ($($integer:ty),*) => {
        $(impl Narrow for $integer {
            fn narrow(value: i64) -> Self {
                value as Self
            }
        })*
    };
}
narrow!(i8, i16, i32, i64);

fn widen<T: ArrowPrimitiveType<Native: Narrow>>(array: &dyn Array) -> Values {
    Values::Int(collect(array.as_primitive::<T>().values().iter().map(|&value| value.into())))
}

fn narrow<T: ArrowPrimitiveType<Native: Narrow>>(flat: &Flat, data_type: &Arrow) -> Result<ArrayRef> {
    Ok(primitive::<T>(collect(flat.ints()?.iter().map(|&value| Narrow::narrow(value))), flat, data_type))
}

fn primitive<T: ArrowPrimitiveType>(values: Vec<T::Native>, flat: &Flat, data_type: &Arrow) -> ArrayRef {
    Arc::new(PrimitiveArray::<T>::new(values.into(), nulls(flat)).with_data_type(data_type.clone()))
}

fn nulls(flat: &Flat) -> Option<NullBuffer> {
    flat.valid.as_deref().map(NullBuffer::from)
}

fn copy_text<T: ByteViewType>(array: &GenericByteViewArray<T>) -> Values {
    let used = array.lengths().map(|length| length as usize).sum();
    Values::Text(copy_stretch(array, used).unwrap_or_else(|| {
        let mut bytes = Vec::with_capacity(used);
        let spans = array.bytes_iter().map(|value| Span::append(&mut bytes, value)).collect();
        Text { spans, bytes: Arc::new(bytes) }
    }))
}

/// Takes the long values in one copy, if they lie close together in one buffer. Those that share their bytes still do.
fn copy_stretch<T: ByteViewType>(array: &GenericByteViewArray<T>, used: usize) -> Option<Text> {
    let [buffer] = array.data_buffers() else { return None };
    let place = |&view: &u128| {
        let ByteView { length, offset, .. } = view.into();
        (length > MAX_INLINE_VIEW_LEN)
            .then_some(Span { start: offset as usize, end: offset as usize + length as usize })
    };
    let extent = |(start, end): (usize, usize), span: Span| (start.min(span.start), end.max(span.end));
    let (start, end) = array.views().iter().filter_map(place).fold((usize::MAX, 0), extent);
    let stretch = buffer.get(start..end).filter(|stretch| stretch.len() <= used)?;
    let short: usize =
        array.lengths().filter(|&length| length <= MAX_INLINE_VIEW_LEN).map(|length| length as usize).sum();
    let mut bytes = Vec::with_capacity(stretch.len() + short);
    bytes.extend_from_slice(stretch);
    let spans = collect(array.views().iter().map(|view| match place(view) {
        Some(span) => Span { start: span.start - start, end: span.end - start },
        None => Span::append(&mut bytes, &view.to_le_bytes()[size_of::<u32>()..][..*view as u32 as usize]),
    }));
    Some(Text { spans, bytes: Arc::new(bytes) })
}

/// Whether the values lie close together in UTF-8 text, and cut none of its characters. One check of all that text is
/// far quicker than one of each value.
fn is_one_utf8_text(text: &Text) -> bool {
    let (start, end) =
        text.spans.iter().fold((usize::MAX, 0), |(start, end), span| (start.min(span.start), end.max(span.end)));
    let is_cut_well = |all: &str| {
        text.spans.iter().all(|span| all.is_char_boundary(span.start - start) && all.is_char_boundary(span.end - start))
    };
    start <= end && end - start <= 4 * text.used_bytes() && from_utf8(&text.bytes[start..end]).is_ok_and(is_cut_well)
}

struct SharedBytes(Arc<Vec<u8>>);

impl AsRef<[u8]> for SharedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl Flat {
    /// An array of `text`, which holds this vector's values, that points into its bytes.
    fn views(&self, text: &Text, data_type: &Arrow) -> Result<ArrayRef> {
        if text.bytes.len() > i32::MAX as usize {
            return Err(Error::unsupported("over 2 GiB of strings in one batch"));
        }
        let view = |span: &Span| view_of(&text.bytes, span.start as u32, span.len() as u32);
        let mut views = collect(text.spans.iter().map(view));
        if let Some(valid) = &self.valid {
            views.iter_mut().zip(valid).for_each(|(view, &valid)| *view *= u128::from(valid));
        }
        let is_inline = text.spans.iter().all(|span| span.len() <= 12);
        let buffers: Vec<Buffer> =
            (!is_inline).then(|| Bytes::from_owner(SharedBytes(text.bytes.clone())).into()).into_iter().collect();
        if *data_type == Arrow::BinaryView {
            // SAFETY: each view was made from its own span of the one buffer.
            return Ok(Arc::new(unsafe { BinaryViewArray::new_unchecked(views.into(), buffers, nulls(self)) }));
        }
        let is_utf8 =
            |(row, value): (usize, &[u8])| value.is_ascii() || !self.is_valid(row) || from_utf8(value).is_ok();
        if !is_one_utf8_text(text) && !text.iter().enumerate().all(is_utf8) {
            return Err(Error::unsupported("strings that are not UTF-8"));
        }
        // SAFETY: as above, and each value is UTF-8.
        Ok(Arc::new(unsafe { StringViewArray::new_unchecked(views.into(), buffers, nulls(self)) }))
    }

    pub fn from_arrow(array: &ArrayRef) -> Self {
        let values = match_integers!(
            array.data_type(),
            widen(array),
            Arrow::Null => Values::Int(vec![0; array.len()]),
            Arrow::Boolean => Values::Int(array.as_boolean().values().iter().map(i64::from).collect()),
            Arrow::Float32 => {
                Values::Float(collect(array.as_primitive::<Float32Type>().values().iter().map(|&value| value.into())))
            },
            Arrow::Float64 => Values::Float(array.as_primitive::<Float64Type>().values().to_vec()),
            Arrow::Decimal128(..) => {
                let decimals = array.as_primitive::<Decimal128Type>();
                // A null's slot must not make the vector wide.
                Values::decimals(match decimals.null_count() {
                    0 => decimals.values()[..].into(),
                    _ => decimals.iter().map(Option::unwrap_or_default).collect(),
                })
            },
            Arrow::Utf8View => copy_text(array.as_string_view()),
            Arrow::BinaryView => copy_text(array.as_binary_view()),
            _ => Values::Opaque(array.clone()),
        );
        Self::new(values, array.logical_nulls().map(|nulls| nulls.iter().collect()))
    }

    pub fn to_arrow(&self, data_type: &Arrow) -> Result<ArrayRef> {
        if let Values::Opaque(array) = &self.values {
            return Ok(array.clone());
        }
        match_integers!(
            data_type,
            narrow(self, data_type),
            Arrow::Boolean => {
                Ok(Arc::new(BooleanArray::new(self.ints()?.iter().map(|&value| value != 0).collect(), nulls(self))))
            },
            Arrow::Float32 => {
                Ok(primitive::<Float32Type>(collect(self.floats()?.iter().map(|&value| value as f32)), self, data_type))
            },
            Arrow::Float64 => Ok(primitive::<Float64Type>(self.floats()?.to_vec(), self, data_type)),
            Arrow::Decimal128(..) => Ok(primitive::<Decimal128Type>(self.wides()?.into_owned(), self, data_type)),
            Arrow::Utf8View | Arrow::BinaryView => match self.text()? {
                text if text.is_sparse() => self.views(&text.packed(), data_type),
                text => self.views(text, data_type),
            },
            _ => Ok(Arc::new(NullArray::new(self.len()))),
        )
    }
}

impl Vector {
    /// Strings that repeat become codes, so that operators work on each of them once.
    pub fn from_arrow(array: &ArrayRef) -> Self {
        let coded = |Repeats { firsts, codes }| {
            let entries = take(array, &UInt32Array::from(firsts), None).ok()?;
            Some(Self::coded(Flat::from_arrow(&entries).into_shared(), codes))
        };
        let repeats = (array.len() >= FEWEST_CODED_ROWS).then(|| Repeats::of(array)).flatten();
        repeats.and_then(coded).unwrap_or_else(|| Flat::from_arrow(array).into())
    }

    pub fn to_arrow(&self, data_type: &Arrow) -> Result<ArrayRef> {
        // An entry that is not UTF-8 matters only if a row has it.
        if let (Some(dictionary), Some(codes)) = (self.dictionary(), &self.codes)
            && dictionary.len() * 2 <= codes.len()
            && let Ok(entries) = dictionary.to_arrow(data_type)
        {
            return take(&entries, &UInt32Array::from(codes.to_vec()), None).or_fulmen();
        }
        self.flat().to_arrow(data_type)
    }

    /// As `to_arrow`, for an array that is soon dropped: its strings keep a whole page or dictionary alive.
    pub fn lend(&self, data_type: &Arrow) -> Result<ArrayRef> {
        let flat = self.flat();
        match &flat.values {
            Values::Text(text) if text.bytes.len() <= i32::MAX as usize => flat.views(text, data_type),
            _ => flat.to_arrow(data_type),
        }
    }
}

impl Batch {
    pub fn from_arrow<'a>(arrays: impl IntoIterator<Item = &'a ArrayRef>, rows: usize) -> Self {
        Self::new(arrays.into_iter().map(Vector::from_arrow).collect(), rows)
    }

    /// Consecutive slices of at most [`BATCH_ROWS`].
    pub fn pieces_of(batch: &RecordBatch) -> impl Iterator<Item = Self> {
        let piece = |rows: Range<usize>| Self::from_arrow(batch.slice(rows.start, rows.len()).columns(), rows.len());
        ranges(batch.num_rows(), BATCH_ROWS).map(piece)
    }

    pub fn to_arrow(&self, schema: &SchemaRef) -> Result<RecordBatch> {
        let arrays = self.columns.iter().zip(schema.fields()).map(|(column, field)| column.to_arrow(field.data_type()));
        new_batch(schema, arrays.collect::<Result<_>>()?, self.rows)
    }
}
