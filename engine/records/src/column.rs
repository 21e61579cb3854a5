//! Builds an array of any type. Unlike Arrow's builders it can take values back, when a record turns out malformed.

use std::mem::take;
use std::sync::Arc;

use arrow::array::{ArrayRef, BinaryViewArray, BooleanArray, BooleanBufferBuilder, NullArray, make_view};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer, OffsetBuffer};
use arrow::datatypes::IntervalMonthDayNano;
use fulmen_common::{DataType as T, Error, Field, Result};
use fulmen_plan::kernels::primitive_array;
use fulmen_plan::kernels::variant::Variant;
use fulmen_plan::scalar::{list_array, map_array, struct_array, to_array};
use fulmen_plan::{OrFulmen, Value, absent};

/// A view holds strings up to this length itself.
const INLINE_BYTES: usize = 12;
/// A view's offset has 32 bits, so a new block begins after this many bytes.
const BLOCK_BYTES: usize = 1 << 30;

pub struct Column {
    pub data_type: T,
    /// The elements of a list, the keys and values of a map, the fields of a struct or the two parts of a variant.
    pub children: Vec<Column>,
    /// The rows that are null, ascending.
    nulls: Vec<usize>,
    /// Values of up to 64 bits; the ends of lists and maps; a zero for each struct.
    words: Vec<i64>,
    /// Decimals, timestamps with nanoseconds and calendar intervals.
    wide: Vec<i128>,
    views: Vec<u128>,
    blocks: Vec<Buffer>,
    bytes: Vec<u8>,
    /// Whether some value was not added as text.
    has_binary: bool,
    /// A table's default for records that lack the column, and those of the null rows that get it.
    default: Option<Value>,
    absent: Vec<usize>,
}

impl Column {
    #[recursive::recursive]
    pub fn new(data_type: &T) -> Self {
        let children = match data_type {
            T::Array { element, .. } => vec![Self::new(element)],
            T::Map { key, value, .. } => vec![Self::new(key), Self::new(value)],
            T::Struct(fields) => fields.iter().map(Self::of).collect(),
            T::Variant => vec![Self::new(&T::Binary), Self::new(&T::Binary)],
            _ => Vec::new(),
        };
        let (nulls, words, wide, views, blocks, bytes, default, absent) = Default::default();
        Self {
            data_type: data_type.clone(),
            children,
            nulls,
            words,
            wide,
            views,
            blocks,
            bytes,
            has_binary: false,
            default,
            absent,
        }
    }

    pub fn of(field: &Field) -> Self {
        Self { default: absent::value(field), ..Self::new(&field.data_type) }
    }

    #[inline]
    pub fn len(&self) -> usize {
        self.words.len() + self.wide.len() + self.views.len()
    }

    /// Makes room for more rows of a type that is not nested.
    pub fn reserve(&mut self, rows: usize) {
        match self.data_type {
            T::Decimal(..) => self.wide.reserve(rows),
            _ if self.data_type.is_string() => self.views.reserve(rows),
            _ => self.words.reserve(rows),
        }
    }

    /// A boolean, an integer, a date, a time or an interval.
    #[inline]
    pub fn push_word(&mut self, value: i64) {
        self.words.push(value);
    }

    #[inline]
    pub fn push_float(&mut self, value: f64) {
        self.words.push(value.to_bits() as i64);
    }

    #[inline]
    pub fn push_decimal(&mut self, unscaled: i128) {
        self.wide.push(unscaled);
    }

    pub fn push_interval(&mut self, months: i32, days: i32, micros: i64) {
        self.wide.push(i128::from(micros) << 64 | i128::from(days as u32) << 32 | i128::from(months as u32));
    }

    #[inline]
    pub fn push_str(&mut self, text: &str) {
        self.push_view(text.as_bytes());
    }

    pub fn push_bytes(&mut self, bytes: &[u8]) {
        self.has_binary = true;
        self.push_view(bytes);
    }

    #[inline]
    fn push_view(&mut self, bytes: &[u8]) {
        if self.bytes.len() > BLOCK_BYTES {
            self.blocks.push(take(&mut self.bytes).into());
        }
        self.views.push(make_view(bytes, self.blocks.len() as u32, self.bytes.len() as u32));
        if bytes.len() > INLINE_BYTES {
            self.bytes.extend_from_slice(bytes);
        }
    }

    /// Repeats an earlier row of strings, sharing its bytes.
    pub fn repeat(&mut self, row: usize) {
        self.views.push(self.views[row]);
    }

    pub fn push_variant(&mut self, variant: Variant) {
        self.children[0].push_bytes(variant.value);
        self.children[1].push_bytes(variant.metadata);
        self.words.push(0);
    }

    /// Makes a list or a map of the entries that were added since the last.
    #[inline]
    pub fn close_list(&mut self) {
        self.words.push(self.children[0].len() as i64);
    }

    pub fn has_open_entries(&self) -> bool {
        self.children[0].len() > self.entries()
    }

    fn entries(&self) -> usize {
        self.words.last().map_or(0, |&end| end as usize)
    }

    /// Makes a struct of the fields that were added since the last, and nulls for the others.
    #[inline]
    pub fn close_struct(&mut self) {
        let row = self.words.len();
        self.children.iter_mut().filter(|child| child.len() == row).for_each(Self::push_absent);
        self.words.push(0);
    }

    #[inline]
    pub fn push_absent(&mut self) {
        if self.default.is_some() {
            self.absent.push(self.len());
        }
        self.push_null();
    }

    #[inline]
    pub fn push_null(&mut self) {
        self.nulls.push(self.len());
        match self.data_type {
            T::Decimal(..) | T::NanoTimestamp { .. } | T::CalendarInterval => self.wide.push(0),
            T::Array { .. } | T::Map { .. } => self.close_list(),
            T::Struct(_) | T::Variant => self.close_null_struct(),
            _ if self.data_type.is_string() || self.data_type == T::Binary => self.views.push(0),
            _ => self.words.push(0),
        }
    }

    #[recursive::recursive]
    fn close_null_struct(&mut self) {
        self.close_struct();
    }

    /// Keeps the first rows, and nothing of a value that was begun.
    #[recursive::recursive]
    pub fn truncate(&mut self, rows: usize) {
        self.nulls.truncate(self.nulls.partition_point(|&row| row < rows));
        self.absent.truncate(self.absent.partition_point(|&row| row < rows));
        self.words.truncate(rows);
        self.wide.truncate(rows);
        self.views.truncate(rows);
        let entries = if matches!(self.data_type, T::Array { .. } | T::Map { .. }) { self.entries() } else { rows };
        self.children.iter_mut().for_each(|child| child.truncate(entries));
    }

    /// Takes the rows, and leaves the column empty.
    pub fn finish(&mut self) -> Result<ArrayRef> {
        let present = self.finish_present()?;
        let Some(default) = self.default.clone().filter(|_| !self.absent.is_empty()) else { return Ok(present) };
        let mut sources: Vec<_> = (0..present.len()).map(|row| (0, row)).collect();
        self.absent.drain(..).for_each(|row| sources[row] = (1, 0));
        arrow::compute::interleave(&[&*present, &*to_array(&[default], &self.data_type)?], &sources).or_fulmen()
    }

    #[recursive::recursive]
    fn finish_present(&mut self) -> Result<ArrayRef> {
        let (rows, words) = (self.len(), take(&mut self.words));
        let nulls = (!self.nulls.is_empty()).then(|| {
            let mut valid = BooleanBufferBuilder::new(rows);
            valid.append_n(rows, true);
            self.nulls.drain(..).for_each(|row| valid.set_bit(row, false));
            NullBuffer::new(valid.finish())
        });
        let mut children = self.children.iter_mut().map(Self::finish).collect::<Result<Vec<_>>>()?;
        let to = &self.data_type;
        macro_rules! narrowed {
            ($convert:expr) => {
                primitive_array(words.iter().map($convert).collect(), nulls, to)
            };
        }
        match to {
            T::Null => Ok(Arc::new(NullArray::new(rows))),
            T::Boolean => {
                Ok(Arc::new(BooleanArray::new(BooleanBuffer::collect_bool(rows, |row| words[row] != 0), nulls)))
            }
            T::Byte => narrowed!(|&word| word as i8),
            T::Short => narrowed!(|&word| word as i16),
            T::Int | T::Date | T::YearMonthInterval(..) => narrowed!(|&word| word as i32),
            T::Float => narrowed!(|&word| f64::from_bits(word as u64) as f32),
            T::Decimal(..) | T::NanoTimestamp { .. } => primitive_array(take(&mut self.wide), nulls, to),
            T::CalendarInterval => {
                let interval = |bits: i128| {
                    IntervalMonthDayNano::new(
                        bits as i32,
                        (bits >> 32) as i32,
                        ((bits >> 64) as i64).saturating_mul(1000),
                    )
                };
                primitive_array(self.wide.drain(..).map(interval).collect(), nulls, to)
            }
            T::Array { .. } => list_array(to, offsets(&words)?, children.remove(0), nulls),
            T::Map { .. } => map_array(to, offsets(&words)?, children.remove(0), children.remove(0), nulls),
            T::Struct(_) | T::Variant => struct_array(to, children, nulls, rows),
            _ if to.is_string() || *to == T::Binary => self.finish_views(nulls),
            _ => primitive_array(words, nulls, to),
        }
    }

    fn finish_views(&mut self, nulls: Option<NullBuffer>) -> Result<ArrayRef> {
        let capacity = self.bytes.len();
        self.blocks.push(std::mem::replace(&mut self.bytes, Vec::with_capacity(capacity + capacity / 8)).into());
        // SAFETY: `push_view` made every view from the place to which it copied the bytes.
        let array =
            unsafe { BinaryViewArray::new_unchecked(take(&mut self.views).into(), take(&mut self.blocks), nulls) };
        Ok(match (&self.data_type, self.has_binary) {
            (T::Binary, _) => Arc::new(array),
            (_, true) => Arc::new(array.to_string_view().or_fulmen()?),
            // SAFETY: every value was added as a `str`.
            (_, false) => Arc::new(unsafe { array.to_string_view_unchecked() }),
        })
    }
}

fn offsets(ends: &[i64]) -> Result<OffsetBuffer<i32>> {
    if ends.last().is_some_and(|&end| end > i32::MAX.into()) {
        return Err(Error::unsupported("batches of over 2^31 elements"));
    }
    Ok(OffsetBuffer::new([0].iter().chain(ends).map(|&end| end as i32).collect()))
}
