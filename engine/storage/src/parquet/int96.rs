//! Encodes a column of INT96 timestamps, which the `parquet` crate does not do from Arrow.

use arrow::array::{Array, ArrayRef, AsArray};
use arrow::datatypes::{DataType as Arrow, TimestampMicrosecondType};
use bytes::Bytes;
use parquet::column::writer::{ColumnCloseResult, get_column_writer, get_typed_column_writer};
use parquet::data_type::{Int96, Int96Type};
use parquet::errors::Result;
use parquet::file::properties::WriterPropertiesPtr;
use parquet::file::writer::{SerializedPageWriter, TrackedWrite};
use parquet::schema::types::ColumnDescPtr;

const MICROS_PER_DAY: i64 = 86_400_000_000;
const JULIAN_DAY_OF_EPOCH: i64 = 2_440_588;

/// The chunk of one leaf. `arrays` are the top-level column that holds it, of which it is the leaf `ordinal`.
pub(super) fn encode<'a>(
    arrays: impl Iterator<Item = &'a ArrayRef>,
    ordinal: usize,
    column: ColumnDescPtr,
    properties: WriterPropertiesPtr,
) -> Result<(Bytes, ColumnCloseResult)> {
    let mut sink = TrackedWrite::new(Vec::new());
    let is_repeated = column.max_rep_level() > 0;
    let writer = get_column_writer(column, properties, Box::new(SerializedPageWriter::new(&mut sink)));
    let mut writer = get_typed_column_writer::<Int96Type>(writer);
    for array in arrays {
        let rows = (0..array.len()).map(|row| Slot { index: Some(row), definition: 0, repetition: 0 }).collect();
        let (slots, leaf) = descend(array, true, ordinal, rows, 0);
        let micros = leaf.as_primitive::<TimestampMicrosecondType>();
        let values: Vec<_> = slots.iter().filter_map(|slot| Some(to_int96(micros.value(slot.index?)))).collect();
        let definitions: Vec<_> = slots.iter().map(|slot| slot.definition).collect();
        let repetitions = is_repeated.then(|| slots.iter().map(|slot| slot.repetition).collect::<Vec<_>>());
        writer.write_batch(&values, Some(&definitions), repetitions.as_deref())?;
    }
    let closed = writer.close()?;
    Ok((sink.into_inner()?.into(), closed))
}

fn to_int96(micros: i64) -> Int96 {
    let (day, nanos) = (micros.div_euclid(MICROS_PER_DAY), micros.rem_euclid(MICROS_PER_DAY) * 1000);
    let mut value = Int96::new();
    value.set_data(nanos as u32, (nanos >> 32) as u32, (day + JULIAN_DAY_OF_EPOCH) as u32);
    value
}

/// A place in the column, with its levels.
#[derive(Clone, Copy)]
struct Slot {
    /// Into the current array. None once a null or an empty list has ended the path.
    index: Option<usize>,
    definition: i16,
    repetition: i16,
}

/// Follows `slots` down to a leaf. `depth` counts the lists around `array`.
#[recursive::recursive]
fn descend(
    array: &dyn Array,
    is_optional: bool,
    mut ordinal: usize,
    mut slots: Vec<Slot>,
    depth: i16,
) -> (Vec<Slot>, &dyn Array) {
    for slot in slots.iter_mut().filter(|_| is_optional) {
        slot.index = slot.index.filter(|&index| array.is_valid(index));
        slot.definition += i16::from(slot.index.is_some());
    }
    let (offsets, values, are_optional): (_, &dyn Array, _) = match array.data_type() {
        Arrow::List(_) => (array.as_list::<i32>().value_offsets(), array.as_list::<i32>().values(), true),
        Arrow::Map(..) => (array.as_map().value_offsets(), array.as_map().entries(), false),
        Arrow::Struct(fields) => {
            for (field, child) in fields.iter().zip(array.as_struct().columns()) {
                match ordinal.checked_sub(count_leaves(field.data_type())) {
                    Some(rest) => ordinal = rest,
                    None => return descend(child, field.is_nullable(), ordinal, slots, depth),
                }
            }
            return (slots, array);
        }
        _ => return (slots, array),
    };
    let mut elements = Vec::with_capacity(slots.len());
    for slot in slots {
        let range = slot.index.map_or(0..0, |index| offsets[index] as usize..offsets[index + 1] as usize);
        elements.extend(range.is_empty().then_some(Slot { index: None, ..slot }));
        elements.extend(range.enumerate().map(|(position, index)| Slot {
            index: Some(index),
            definition: slot.definition + 1,
            repetition: if position == 0 { slot.repetition } else { depth + 1 },
        }));
    }
    descend(values, are_optional, ordinal, elements, depth + 1)
}

#[recursive::recursive]
fn count_leaves(data_type: &Arrow) -> usize {
    match data_type {
        Arrow::List(field) | Arrow::Map(field, _) => count_leaves(field.data_type()),
        Arrow::Struct(fields) => fields.iter().map(|field| count_leaves(field.data_type())).sum(),
        _ => 1,
    }
}
