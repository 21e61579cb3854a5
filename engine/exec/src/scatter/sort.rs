//! One buffer for all partitions, which is sorted whenever it is full.

use arrow::array::{Array, ArrayRef, RecordBatch, UInt32Array};
use arrow::compute::{concat, take};
use arrow::datatypes::SchemaRef;
use datafusion::common::utils::memory::RecordBatchMemoryCounter;
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use fulmen_common::Result;
use fulmen_plan::{OrFulmen, new_batch};

use super::{Sink, Stretch};
use crate::QueryContext;

/// More would only be sorted outside the processor's cache.
const MAX_BYTES: usize = 16 << 20;
/// Held even if the pool refuses it.
const MIN_BYTES: usize = 256 << 10;
/// Only as many rows wait as give each partition about this many.
const STRETCH_ROWS: usize = 4096;

pub(super) struct SortBuffer {
    schema: SchemaRef,
    partitions: u32,
    /// The parts of each column.
    columns: Vec<Vec<ArrayRef>>,
    numbers: Vec<u32>,
    rows: usize,
    bytes: usize,
    /// Batches may share buffers, which must count once.
    counter: RecordBatchMemoryCounter,
    reservation: MemoryReservation,
}

impl SortBuffer {
    pub fn new(schema: SchemaRef, partitions: u32, context: &QueryContext) -> Self {
        Self {
            columns: vec![Vec::new(); schema.fields().len()],
            schema,
            partitions,
            numbers: Vec::new(),
            rows: 0,
            bytes: 0,
            counter: RecordBatchMemoryCounter::new(),
            reservation: MemoryConsumer::new("sort shuffle writer").with_can_spill(true).register(&context.memory),
        }
    }

    pub fn push(&mut self, batch: RecordBatch, numbers: &[u32], sink: Sink) -> Result<()> {
        let bytes = self.counter.count_batch(&batch) + 2 * size_of_val(numbers);
        let (_, arrays, rows) = batch.into_parts();
        self.columns.iter_mut().zip(arrays).for_each(|(parts, array)| parts.push(array));
        self.numbers.extend(numbers);
        (self.rows, self.bytes) = (self.rows + rows, self.bytes + bytes);
        let is_full =
            self.rows + STRETCH_ROWS / 2 >= self.partitions as usize * STRETCH_ROWS || self.bytes >= MAX_BYTES;
        // A column is held twice while it is sorted.
        if is_full || (self.reservation.try_resize(2 * self.bytes).is_err() && self.bytes >= MIN_BYTES) {
            self.flush(sink)?;
        }
        Ok(())
    }

    pub fn flush(&mut self, sink: Sink) -> Result<()> {
        let rows = std::mem::take(&mut self.rows);
        if rows == 0 {
            return Ok(());
        }
        let (order, stretches) = match self.partitions {
            1 => (Vec::new(), vec![Stretch { partition: 0, rows }]),
            partitions => stable_order(&self.numbers, partitions),
        };
        let order = UInt32Array::from(order);
        let sorted = |parts: &mut Vec<ArrayRef>| {
            let whole = concat(&parts.iter().map(AsRef::as_ref).collect::<Vec<&dyn Array>>())?;
            parts.clear();
            if stretches.len() == 1 { Ok(whole) } else { take(&whole, &order, None) }
        };
        let columns = self.columns.iter_mut().map(sorted).collect::<Result<_, _>>().or_fulmen()?;
        sink(new_batch(&self.schema, columns, rows)?, &stretches)?;
        self.numbers.clear();
        (self.bytes, self.counter) = (0, RecordBatchMemoryCounter::new());
        self.reservation.free();
        Ok(())
    }
}

/// The rows in the order of their `numbers`, which are below `partitions`, and the stretches that this makes.
pub(crate) fn stable_order(numbers: &[u32], partitions: u32) -> (Vec<u32>, Vec<Stretch>) {
    // A count for each partition would cost more than the rows.
    if partitions as usize > 8 * numbers.len() {
        let number = |row: &u32| numbers[*row as usize];
        let mut order: Vec<u32> = (0..numbers.len() as u32).collect();
        order.sort_by_key(number);
        let stretch = |rows: &[u32]| Stretch { partition: number(&rows[0]), rows: rows.len() };
        let stretches = order.chunk_by(|a, b| number(a) == number(b)).map(stretch).collect();
        return (order, stretches);
    }
    let mut places = vec![0_u32; partitions as usize];
    numbers.iter().for_each(|&number| places[number as usize] += 1);
    let (mut stretches, mut end) = (Vec::new(), 0);
    for (place, partition) in places.iter_mut().zip(0..).filter(|(rows, _)| **rows > 0) {
        stretches.push(Stretch { partition, rows: *place as usize });
        end += std::mem::replace(place, end);
    }
    let mut order = vec![0; numbers.len()];
    for (row, &number) in numbers.iter().enumerate() {
        let place = &mut places[number as usize];
        order[*place as usize] = row as u32;
        *place += 1;
    }
    (order, stretches)
}
