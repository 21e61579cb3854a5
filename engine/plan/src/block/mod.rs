//! One encoded batch: the unit that is spilled, shuffled and sent.
//!
//! ```text
//! │ rows │ columns │ length column │ length column │ … │ CRC-32 │
//! ```
//!
//! A general compressor costs more time than a local disk or a fast network saves, so each kind of column is shrunk in
//! a way that runs near the speed of a copy. A block lives no longer than the processes of one version, and its
//! schema is kept elsewhere.

mod bytes;
mod integers;
mod strings;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, RecordBatch, make_array};
use arrow::buffer::{BooleanBuffer, Buffer, NullBuffer};
use arrow::datatypes::{DataType, IntervalUnit, SchemaRef};
use arrow::ipc::reader::StreamReader;
use arrow::ipc::writer::StreamWriter;
use fulmen_common::Result;

use self::bytes::{Input, malformed, put_compressible, put_length, put_sized};
use crate::compact::compact;
use crate::kernels::primitive_values;
use crate::{OrFulmen, new_batch};

pub(crate) const CHECKSUM_BYTES: usize = 4;

/// Appends a block to `out`. It holds only what the batch shows, whatever its slices and views keep alive.
pub fn encode(batch: &RecordBatch, compress: bool, out: &mut Vec<u8>) -> Result<()> {
    encode_columns(batch.columns(), batch.num_rows(), compress, out)
}

pub fn encode_columns(columns: &[ArrayRef], rows: usize, compress: bool, out: &mut Vec<u8>) -> Result<()> {
    let start = out.len();
    put_length(rows, out)?;
    put_length(columns.len(), out)?;
    columns.iter().try_for_each(|column| put_sized(out, |out| encode_column(column, compress, out)))?;
    out.extend(checksum(&out[start..]));
    Ok(())
}

pub(crate) fn checksum(bytes: &[u8]) -> [u8; CHECKSUM_BYTES] {
    crc32fast::hash(bytes).to_le_bytes()
}

pub fn is_intact(block: &[u8]) -> bool {
    block.split_last_chunk().is_some_and(|(body, sum)| checksum(body) == *sum)
}

/// A block whose columns are decoded only when they are asked for.
pub struct Columns<'a> {
    pub rows: usize,
    columns: Vec<&'a [u8]>,
}

impl<'a> Columns<'a> {
    /// Does not look at the checksum; see [`is_intact`].
    pub fn of(block: &'a [u8]) -> Result<Self> {
        let mut input = Input(block);
        let (rows, count) = (input.length()?, input.length()?);
        Ok(Self { rows, columns: (0..count).map(|_| input.sized()).collect::<Result<_>>()? })
    }

    pub fn count(&self) -> usize {
        self.columns.len()
    }

    pub fn column(&self, place: usize, data_type: &DataType) -> Result<ArrayRef> {
        decode_column(&mut Input(self.columns.get(place).ok_or_else(malformed)?), self.rows, data_type)
    }

    /// `places` has the stored column of each field of `schema`.
    pub fn batch(&self, schema: &SchemaRef, places: impl IntoIterator<Item = usize>) -> Result<RecordBatch> {
        let columns = places.into_iter().zip(schema.fields()).map(|(at, field)| self.column(at, field.data_type()));
        new_batch(schema, columns.collect::<Result<_>>()?, self.rows)
    }
}

/// All the columns of a block.
pub fn decode(block: &[u8], schema: &SchemaRef) -> Result<RecordBatch> {
    Columns::of(block)?.batch(schema, 0..)
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Bits,
    /// Any fixed-width value of so many bytes, taken as an integer.
    Integers(usize),
    Decimals,
    Views,
    /// Arrow's own stream format.
    Ipc,
}

impl Form {
    fn of(data_type: &DataType) -> Self {
        match (data_type, data_type.primitive_width()) {
            (DataType::Boolean, _) => Self::Bits,
            (DataType::Decimal128(..), _) => Self::Decimals,
            (DataType::Utf8View | DataType::BinaryView, _) => Self::Views,
            (DataType::Interval(IntervalUnit::DayTime), _) => Self::Ipc,
            (_, Some(width @ ..=8)) => Self::Integers(width),
            _ => Self::Ipc,
        }
    }
}

fn encode_column(column: &ArrayRef, compress: bool, out: &mut Vec<u8>) -> Result<()> {
    let form = Form::of(column.data_type());
    let nulls = column.nulls().filter(|nulls| nulls.null_count() > 0 && form != Form::Ipc);
    out.push(nulls.is_some().into());
    if let Some(nulls) = nulls {
        put_bits(nulls.inner(), out);
    }
    match form {
        Form::Bits => put_bits(column.as_boolean().values(), out),
        Form::Integers(1) => integers::put_all(&primitive_values::<i8>(column)?, out),
        Form::Integers(2) => integers::put_all(&primitive_values::<i16>(column)?, out),
        Form::Integers(4) => integers::put_all(&primitive_values::<i32>(column)?, out),
        Form::Integers(_) => integers::put_all(&primitive_values::<i64>(column)?, out),
        Form::Decimals => integers::put_decimals(&primitive_values::<i128>(column)?, out),
        Form::Views => strings::put(column, compress, out)?,
        Form::Ipc => put_compressible(compress, out, |out| {
            let batch = RecordBatch::try_from_iter([("", compact(column.clone()).or_fulmen()?)]).or_fulmen()?;
            StreamWriter::try_new(out, batch.schema_ref()).and_then(|mut writer| writer.write(&batch)).or_fulmen()
        })?,
    }
    Ok(())
}

fn decode_column(input: &mut Input, rows: usize, data_type: &DataType) -> Result<ArrayRef> {
    let nulls = input.flag()?.then(|| bits(input, rows)).transpose()?.map(NullBuffer::new);
    let values = match Form::of(data_type) {
        Form::Bits => return Ok(Arc::new(BooleanArray::new(bits(input, rows)?, nulls))),
        Form::Integers(1) => Buffer::from_vec(integers::get(input, rows, |value| value as i8)?),
        Form::Integers(2) => Buffer::from_vec(integers::get(input, rows, |value| value as i16)?),
        Form::Integers(4) => Buffer::from_vec(integers::get(input, rows, |value| value as i32)?),
        Form::Integers(_) => Buffer::from_vec(integers::get(input, rows, |value| value)?),
        Form::Decimals => Buffer::from_vec(integers::get_decimals(input, rows)?),
        Form::Views => return strings::get(input, rows, nulls, data_type),
        Form::Ipc => {
            let stream = input.compressible()?;
            let batch = StreamReader::try_new(&stream[..], None).or_fulmen()?.next().ok_or_else(malformed)?;
            return batch.or_fulmen()?.columns().first().cloned().ok_or_else(malformed);
        }
    };
    Ok(make_array(ArrayData::builder(data_type.clone()).len(rows).add_buffer(values).nulls(nulls).build().or_fulmen()?))
}

fn put_bits(bits: &BooleanBuffer, out: &mut Vec<u8>) {
    out.extend_from_slice(&bits.sliced()[..bits.len().div_ceil(8)]);
}

fn bits(input: &mut Input, rows: usize) -> Result<BooleanBuffer> {
    Ok(BooleanBuffer::new(Buffer::from(input.take(rows.div_ceil(8))?), 0, rows))
}
