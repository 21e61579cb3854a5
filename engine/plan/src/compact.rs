//! Drops the bytes that arrays keep alive but no longer show, which IPC would write out and operators would hold.

use std::ops::Range;
use std::sync::Arc;

use arrow::array::{
    Array, ArrayRef, AsArray, GenericByteViewArray, ListArray, MapArray, MutableArrayData, RecordBatch,
    RecordBatchOptions, StructArray, make_array,
};
use arrow::buffer::OffsetBuffer;
use arrow::datatypes::{ByteViewType, DataType};
use arrow::error::ArrowError;
use datafusion::common::utils::memory::get_record_batch_memory_size;

/// About what an array takes besides its buffers.
const ARRAY_OVERHEAD: usize = 200;
/// Arrow copies the list of a view array's buffers into each selection of its rows, and strings such lists together
/// when it joins arrays. Unless they are cut short, they multiply from one join to the next.
const MOST_BUFFERS: usize = 16;

/// Copies only views whose buffers are many, or hold over an eighth more than they show.
pub fn compact(array: ArrayRef) -> Result<ArrayRef, ArrowError> {
    Ok(match array.data_type() {
        DataType::Utf8View if is_sparse(array.as_string_view()) => Arc::new(array.as_string_view().gc()),
        DataType::BinaryView if is_sparse(array.as_binary_view()) => Arc::new(array.as_binary_view().gc()),
        DataType::List(field) => {
            let (offsets, values) = elements(array.as_list::<i32>().offsets(), array.as_list::<i32>().values())?;
            Arc::new(ListArray::try_new(field.clone(), offsets, values, array.nulls().cloned())?)
        }
        DataType::Map(field, sorted) => {
            let (offsets, entries) = elements(array.as_map().offsets(), array.as_map().entries())?;
            let entries = entries.as_struct().clone();
            Arc::new(MapArray::try_new(field.clone(), offsets, entries, array.nulls().cloned(), *sorted)?)
        }
        DataType::Struct(fields) => {
            let columns = array.as_struct().columns().iter().cloned().map(compact).collect::<Result<_, _>>()?;
            Arc::new(StructArray::try_new_with_length(fields.clone(), columns, array.nulls().cloned(), array.len())?)
        }
        _ => array,
    })
}

pub fn compact_batch(batch: &RecordBatch) -> Result<RecordBatch, ArrowError> {
    map_columns(batch, compact)
}

/// The batch, with a copy of each column that would keep much more memory alive than it shows, and the bytes that it
/// then holds.
pub fn detach(batch: &RecordBatch) -> Result<(RecordBatch, usize), ArrowError> {
    let is_tight = |held: usize, shown: usize| held <= shown * 5 / 4 + 256;
    let overhead = batch.num_columns() * ARRAY_OVERHEAD;
    let held = get_record_batch_memory_size(batch);
    if is_tight(held, batch_bytes(batch)) && !batch.columns().iter().any(|column| has_many_buffers(column)) {
        return Ok((batch.clone(), held + overhead));
    }
    let batch = map_columns(batch, |column| {
        let is_tight = |column: &ArrayRef| is_tight(column.get_buffer_memory_size(), shown_bytes(column));
        let column: ArrayRef = match column.data_type() {
            _ if is_tight(&column) && !has_many_buffers(&column) => return Ok(column),
            DataType::Utf8View => Arc::new(column.as_string_view().gc()),
            DataType::BinaryView => Arc::new(column.as_binary_view().gc()),
            _ => compact(column)?,
        };
        if is_tight(&column) { Ok(column) } else { copy(&column) }
    })?;
    let bytes = get_record_batch_memory_size(&batch) + overhead;
    Ok((batch, bytes))
}

/// The bytes that a fresh copy of the batch would take.
pub fn batch_bytes(batch: &RecordBatch) -> usize {
    batch.columns().iter().map(|column| shown_bytes(column)).sum()
}

/// The bytes that a fresh copy of the array would take.
pub fn shown_bytes(array: &dyn Array) -> usize {
    let rows = array.len();
    let lists = |offsets: &OffsetBuffer<i32>, values: &dyn Array| {
        4 * rows + shown_bytes(&values.slice(span(offsets).start, span(offsets).len()))
    };
    rows / 8
        + match array.data_type() {
            DataType::Utf8View => 16 * rows + array.as_string_view().total_buffer_bytes_used(),
            DataType::BinaryView => 16 * rows + array.as_binary_view().total_buffer_bytes_used(),
            DataType::List(_) => lists(array.as_list::<i32>().offsets(), array.as_list::<i32>().values()),
            DataType::Map(..) => lists(array.as_map().offsets(), array.as_map().entries()),
            DataType::Struct(_) => array.as_struct().columns().iter().map(|column| shown_bytes(column)).sum(),
            other => match other.primitive_width() {
                Some(width) => width * rows,
                None => array.to_data().get_slice_memory_size().unwrap_or_else(|_| array.get_buffer_memory_size()),
            },
        }
}

fn copy(array: &ArrayRef) -> Result<ArrayRef, ArrowError> {
    let data = array.to_data();
    let mut copy = MutableArrayData::new(vec![&data], false, data.len());
    copy.try_extend(0, 0, data.len())?;
    let mut copy = make_array(copy.freeze());
    copy.shrink_to_fit();
    Ok(copy)
}

fn map_columns(
    batch: &RecordBatch,
    map: impl Fn(ArrayRef) -> Result<ArrayRef, ArrowError>,
) -> Result<RecordBatch, ArrowError> {
    let columns = batch.columns().iter().cloned().map(map).collect::<Result<_, _>>()?;
    let options = RecordBatchOptions::new().with_row_count(Some(batch.num_rows()));
    RecordBatch::try_new_with_options(batch.schema(), columns, &options)
}

fn is_sparse<T: ByteViewType>(views: &GenericByteViewArray<T>) -> bool {
    let held: usize = views.data_buffers().iter().map(|buffer| buffer.len()).sum();
    has_many_buffers(views) || (held > 0 && held > views.total_buffer_bytes_used() * 9 / 8)
}

pub fn has_many_buffers(array: &dyn Array) -> bool {
    match array.data_type() {
        DataType::Utf8View => array.as_string_view().data_buffers().len() > MOST_BUFFERS,
        DataType::BinaryView => array.as_binary_view().data_buffers().len() > MOST_BUFFERS,
        DataType::List(_) => has_many_buffers(array.as_list::<i32>().values()),
        DataType::Map(..) => has_many_buffers(array.as_map().entries()),
        DataType::Struct(_) => array.as_struct().columns().iter().any(|column| has_many_buffers(column)),
        _ => false,
    }
}

fn span(offsets: &OffsetBuffer<i32>) -> Range<usize> {
    offsets[0] as usize..offsets[offsets.len() - 1] as usize
}

/// The offsets and the elements of only the lists that are shown.
fn elements(offsets: &OffsetBuffer<i32>, values: &dyn Array) -> Result<(OffsetBuffer<i32>, ArrayRef), ArrowError> {
    let span = span(offsets);
    let offsets = if span.start == 0 { offsets.clone() } else { OffsetBuffer::from_lengths(offsets.lengths()) };
    Ok((offsets, compact(values.slice(span.start, span.len()))?))
}

#[cfg(test)]
mod tests {
    use arrow::array::StringViewArray;
    use arrow::compute::concat;
    use arrow::datatypes::Field;

    use super::*;

    #[test]
    fn held_strings_do_not_list_a_buffer_again_and_again() {
        let mut piece = StringViewArray::from_iter_values(["longer than twelve bytes"]).gc();
        piece.shrink_to_fit();
        let strings = concat(&[&piece as &dyn Array; 1000]).unwrap();
        let nested = StructArray::from(vec![(Arc::new(Field::new("s", DataType::Utf8View, true)), strings.clone())]);
        for column in [strings, Arc::new(nested)] {
            assert!(has_many_buffers(&column));
            let batch = RecordBatch::try_from_iter([("c", column)]).unwrap();
            let (held, _) = detach(&batch).unwrap();
            assert_eq!(held, batch);
            assert!(!has_many_buffers(held.column(0)));
        }
    }
}
