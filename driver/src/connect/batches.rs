//! The sizes of batches on the wire.

use arrow::array::{Array, ArrayRef, AsArray, RecordBatch, UInt64Array};
use arrow::datatypes::DataType as Arrow;
use fulmen_common::Result;
use fulmen_plan::OrFulmen;
pub use fulmen_plan::wire::{Encoder, decode};

/// Cuts a batch into pieces that take about `target_bytes` on the wire, and gives each with its size.
pub(super) fn split(batch: RecordBatch, target_bytes: usize) -> Result<Vec<(RecordBatch, usize)>> {
    let (rows, bytes) = (batch.num_rows(), batch.columns().iter().map(wire_bytes).sum::<usize>());
    if rows <= 1 || bytes <= target_bytes {
        return Ok(vec![(batch, bytes)]);
    }
    let step = rows.div_ceil(bytes.div_ceil(target_bytes));
    let piece = |start: usize| {
        // A slice would keep all the elements of its nested columns, which are then converted for every piece.
        let indices = UInt64Array::from_iter_values(start as u64..rows.min(start + step) as u64);
        let piece = arrow::compute::take_record_batch(&batch, &indices).or_fulmen()?;
        let bytes = piece.columns().iter().map(wire_bytes).sum();
        Ok((piece, bytes))
    };
    (0..rows).step_by(step).map(piece).collect()
}

/// Views may share bytes, or point into far larger buffers, so an array's memory says little about this.
fn wire_bytes(array: &ArrayRef) -> usize {
    let total = |lengths: &mut dyn Iterator<Item = u32>| lengths.map(|length| length as usize + 4).sum();
    match array.data_type() {
        Arrow::Utf8View => total(&mut array.as_string_view().lengths()),
        Arrow::BinaryView => total(&mut array.as_binary_view().lengths()),
        Arrow::List(_) => 4 * array.len() + wire_bytes(array.as_list::<i32>().values()),
        Arrow::Map(..) => 4 * array.len() + wire_bytes(array.as_map().keys()) + wire_bytes(array.as_map().values()),
        Arrow::Struct(_) => array.len() + array.as_struct().columns().iter().map(wire_bytes).sum::<usize>(),
        other => array.len() * other.primitive_width().unwrap_or(1),
    }
}
