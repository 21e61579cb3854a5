//! The order in which `repartition` deals rows. Spark sorts them by the hash of their bytes in its `UnsafeRow` format.

use std::ops::Range;

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::buffer::NullBuffer;
use arrow::datatypes::{ArrowNativeType, DataType as Arrow};
use fulmen_common::{Error, Result};
use fulmen_plan::hash::{SEED, hash_bytes};
use fulmen_plan::kernels::primitive_values;

const WORD: usize = 8;
const WIDE_DECIMAL_BYTES: usize = 16;

/// Spark's hash of each row, above a second one that breaks ties.
pub(super) fn row_order(columns: &[ArrayRef], rows: usize) -> Result<Vec<i64>> {
    let (fields, mut bytes) = (encoders(columns)?, Vec::new());
    let key = |row| {
        bytes.clear();
        put_row(&fields, row, &mut bytes);
        i64::from(hash_bytes(&bytes, SEED)) << 32 | i64::from(hash_bytes(&bytes, !SEED) as u32)
    };
    Ok((0..rows).map(key).collect())
}

struct Encoder<'a> {
    nulls: Option<NullBuffer>,
    form: Form<'a>,
}

type Append<'a> = Box<dyn Fn(usize, &mut Vec<u8>) + 'a>;

enum Form<'a> {
    /// So many bytes in the value's own slot.
    Fixed(usize, Box<dyn Fn(usize) -> i64 + 'a>),
    /// Bytes after the slots. A row keeps so many for them even if the value is null.
    Variable(usize, Append<'a>),
}

fn encoders(columns: &[ArrayRef]) -> Result<Vec<Encoder<'_>>> {
    columns.iter().map(|column| Encoder::new(column)).collect()
}

fn fixed<T: ArrowNativeType>(column: &dyn Array, widen: fn(T) -> i64) -> Result<Form<'static>> {
    let values = primitive_values::<T>(column)?;
    Ok(Form::Fixed(size_of::<T>().min(WORD), Box::new(move |row| widen(values[row]))))
}

fn variable<'a>(kept: usize, append: impl Fn(usize, &mut Vec<u8>) + 'a) -> Form<'a> {
    Form::Variable(kept, Box::new(append))
}

impl<'a> Encoder<'a> {
    #[recursive::recursive]
    fn new(column: &'a dyn Array) -> Result<Self> {
        let span = |offsets: &[i32], row: usize| offsets[row] as usize..offsets[row + 1] as usize;
        let form = match (column.data_type(), column.data_type().primitive_width()) {
            (Arrow::Null, _) => Form::Fixed(WORD, Box::new(|_| 0)),
            (Arrow::Boolean, _) => Form::Fixed(1, Box::new(|row| column.as_boolean().value(row).into())),
            (Arrow::Decimal128(..=18, _), _) => fixed(column, |value: i128| value as i64)?,
            (Arrow::Decimal128(..), _) => {
                let values = primitive_values::<i128>(column)?;
                variable(WIDE_DECIMAL_BYTES, move |row, out| {
                    let sign_bits = (values[row] ^ values[row] >> 127).leading_zeros() as usize;
                    out.extend(&values[row].to_be_bytes()[(sign_bits - 1) / 8..]);
                })
            }
            (Arrow::Interval(_), Some(16)) => {
                let values = primitive_values::<arrow::datatypes::IntervalMonthDayNano>(column)?;
                variable(2 * WORD, move |row, out| {
                    out.extend([values[row].months, values[row].days].map(i32::to_le_bytes).as_flattened());
                    out.extend((values[row].nanoseconds / 1000).to_le_bytes());
                })
            }
            (_, Some(1)) => fixed::<i8>(column, i64::from)?,
            (_, Some(2)) => fixed::<i16>(column, i64::from)?,
            (_, Some(4)) => fixed::<i32>(column, i64::from)?,
            (_, Some(8)) => fixed::<i64>(column, i64::from)?,
            (Arrow::Utf8View, _) => {
                let strings = column.as_string_view();
                variable(0, |row, out| out.extend(strings.value(row).as_bytes()))
            }
            (Arrow::BinaryView, _) => {
                let binaries = column.as_binary_view();
                variable(0, |row, out| out.extend(binaries.value(row)))
            }
            (Arrow::Struct(_), _) => {
                let fields = encoders(column.as_struct().columns())?;
                variable(0, move |row, out| put_row(&fields, row, out))
            }
            (Arrow::List(_), _) => {
                let lists = column.as_list::<i32>();
                let elements = Self::new(lists.values())?;
                variable(0, move |row, out| put_array(&elements, span(lists.offsets(), row), out))
            }
            (Arrow::Map(..), _) => {
                let maps = column.as_map();
                let (keys, values) = (Self::new(maps.keys())?, Self::new(maps.values())?);
                variable(0, move |row, out| {
                    let start = reserve(out, WORD);
                    put_array(&keys, span(maps.offsets(), row), out);
                    let key_bytes = (out.len() - start - WORD) as u64;
                    out[start..start + WORD].copy_from_slice(&key_bytes.to_le_bytes());
                    put_array(&values, span(maps.offsets(), row), out);
                })
            }
            (other, _) => return Err(Error::internal(format_args!("Cannot hash an array of type {other}"))),
        };
        Ok(Self { nulls: column.logical_nulls(), form })
    }

    /// Stores a value as the one at `place` of a row or an array.
    #[recursive::recursive]
    fn put(&self, row: usize, place: usize, parent: &Layout, out: &mut Vec<u8>) {
        let is_null = self.nulls.as_ref().is_some_and(|nulls| nulls.is_null(row));
        out[parent.null_bits + place / 8] |= u8::from(is_null) << (place % 8);
        let (width, value) = match &self.form {
            Form::Fixed(..) if is_null => return,
            Form::Fixed(width, value) => (*width, value(row)),
            Form::Variable(kept, append) => {
                let (start, kept) = (out.len(), if parent.is_row { *kept } else { 0 });
                if !is_null {
                    append(row, out);
                } else if kept == 0 {
                    return;
                }
                let length = out.len() - start;
                out.resize(start + length.next_multiple_of(WORD).max(kept), 0);
                (WORD, ((start - parent.start) as i64) << 32 | length as i64)
            }
        };
        out[parent.slots + place * parent.slot_bytes..][..width].copy_from_slice(&value.to_le_bytes()[..width]);
    }
}

/// Where the parts of a row or an array begin.
struct Layout {
    start: usize,
    null_bits: usize,
    slots: usize,
    slot_bytes: usize,
    is_row: bool,
}

/// Appends zeros for at least `bytes`, in whole words, and says where they begin.
fn reserve(out: &mut Vec<u8>, bytes: usize) -> usize {
    let start = out.len();
    out.resize(start + bytes.next_multiple_of(WORD), 0);
    start
}

fn put_row(fields: &[Encoder], row: usize, out: &mut Vec<u8>) {
    let start = reserve(out, fields.len().div_ceil(8));
    let slots = reserve(out, fields.len() * WORD);
    let layout = Layout { start, null_bits: start, slots, slot_bytes: WORD, is_row: true };
    fields.iter().enumerate().for_each(|(place, field)| field.put(row, place, &layout, out));
}

fn put_array(elements: &Encoder, rows: Range<usize>, out: &mut Vec<u8>) {
    let (start, slot_bytes) = (out.len(), if let Form::Fixed(width, _) = elements.form { width } else { WORD });
    out.extend((rows.len() as u64).to_le_bytes());
    let null_bits = reserve(out, rows.len().div_ceil(8));
    let layout = Layout { start, null_bits, slots: reserve(out, rows.len() * slot_bytes), slot_bytes, is_row: false };
    rows.enumerate().for_each(|(place, row)| elements.put(row, place, &layout, out));
}
