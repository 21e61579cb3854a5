//! The keys of a join's build side, which scans use once all are known. No scan waits for them.

use std::collections::HashMap;
use std::sync::{Arc, OnceLock};

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, Int64Array, RecordBatch};
use arrow::buffer::BooleanBuffer;
use arrow::compute::{cast, max, min};
use arrow::datatypes::{DataType as Arrow, Int64Type};
use datafusion::execution::memory_pool::{MemoryConsumer, MemoryReservation};
use fulmen_common::Result;
use fulmen_plan::{Column, FilterId, OrFulmen, Value};
use fulmen_storage::parquet::ColumnStatistics;
use futures::{StreamExt, future, stream};
use parking_lot::Mutex;

use crate::keys::{KeyForm, hashes};
use crate::operator::pipe;
use crate::relation::Relation;

/// A filter for more keys would not stay in the processor's cache.
const MAX_KEYS: usize = 8 << 20;
const KEYS_PER_WORD: usize = 4;

pub(crate) type FilterSlot = Arc<OnceLock<KeySet>>;

#[derive(Default)]
pub(crate) struct RuntimeFilters(HashMap<FilterId, FilterSlot>);

impl RuntimeFilters {
    pub fn slot(&mut self, id: FilterId) -> FilterSlot {
        self.0.entry(id).or_default().clone()
    }
}

/// A Bloom filter that sets three bits of one word for each key, and the bounds of integer keys.
pub(crate) struct KeySet {
    words: Vec<u64>,
    bounds: Option<(i64, i64)>,
    is_empty: bool,
    _memory: MemoryReservation,
}

impl KeySet {
    fn probe(&self, hash: u64) -> (usize, u64) {
        let word = ((hash >> 32) * self.words.len() as u64) >> 32;
        (word as usize, 1 << (hash & 63) | 1 << (hash >> 6 & 63) | 1 << (hash >> 12 & 63))
    }

    pub fn excludes(&self, statistics: &ColumnStatistics) -> bool {
        match (self.bounds, &statistics.bounds) {
            (Some((least, greatest)), Some((Value::Integer(min), Value::Integer(max)))) => {
                *max < least || *min > greatest
            }
            _ => self.is_empty,
        }
    }

    pub fn may_contain(&self, keys: &ArrayRef) -> Result<BooleanArray> {
        let (hashes, _) = hash_keys(keys)?;
        let found = BooleanBuffer::collect_bool(hashes.len(), |row| {
            let (word, bits) = self.probe(hashes[row]);
            self.words[word] & bits == bits
        });
        Ok(BooleanArray::new(found, keys.logical_nulls()))
    }
}

/// Also returns the keys as longs, if they are integers of any width.
fn hash_keys(keys: &ArrayRef) -> Result<(Vec<u64>, Option<Int64Array>)> {
    let is_integer = keys.data_type().is_integer() || matches!(keys.data_type(), Arrow::Date32 | Arrow::Timestamp(..));
    let keys = match is_integer {
        true => cast(keys, &Arrow::Int64).or_fulmen()?,
        false => KeyForm::Normalized.apply(keys.clone())?,
    };
    Ok((hashes(std::slice::from_ref(&keys), keys.len())?, keys.as_primitive_opt::<Int64Type>().cloned()))
}

struct Collector {
    hashes: Vec<u64>,
    bounds: Option<(i64, i64)>,
    running: usize,
    memory: MemoryReservation,
}

impl Collector {
    /// Returns whether the filter is still worth making.
    fn add(&mut self, keys: &ArrayRef) -> Result<bool> {
        if self.hashes.len() + keys.len() > MAX_KEYS || self.memory.try_grow(keys.len() * size_of::<u64>()).is_err() {
            return Ok(false);
        }
        let (hashes, integers) = hash_keys(keys)?;
        let nulls = keys.logical_nulls();
        let valid =
            hashes.iter().enumerate().filter(|(row, _)| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(*row)));
        self.hashes.extend(valid.map(|(_, hash)| hash));
        if let Some((min, max)) = integers.and_then(|integers| min(&integers).zip(max(&integers))) {
            self.bounds = Some(self.bounds.map_or((min, max), |(least, greatest)| (least.min(min), greatest.max(max))));
        }
        Ok(true)
    }

    fn finish(self) -> KeySet {
        let words = vec![0; self.hashes.len() / KEYS_PER_WORD + 1];
        self.memory.resize(size_of_val(&words[..]));
        let mut set = KeySet { words, bounds: self.bounds, is_empty: self.hashes.is_empty(), _memory: self.memory };
        for hash in self.hashes {
            let (word, bits) = set.probe(hash);
            set.words[word] |= bits;
        }
        set
    }
}

/// The filter of a stream of one column, as scans take it from [`crate::shared::Shared`], and its size. There is none
/// of too many keys.
pub async fn filter_of_keys(
    mut keys: datafusion::execution::SendableRecordBatchStream,
    context: &crate::QueryContext,
) -> Result<Option<(crate::shared::Made, usize)>> {
    let memory = MemoryConsumer::new("runtime filter").with_can_spill(true).register(&context.memory);
    let mut collector = Collector { hashes: Vec::new(), bounds: None, running: 1, memory };
    while let Some(batch) = keys.next().await {
        if !collector.add(batch.or_fulmen()?.column(0))? {
            return Ok(None);
        }
    }
    let set = collector.finish();
    let bytes = set._memory.free();
    Ok(Some((Arc::new(OnceLock::from(set)), bytes)))
}

/// Passes `build` through, and fills `slot` with the values of `key` when all its partitions have ended.
pub(crate) fn publish(build: Relation, key: &Column, slot: FilterSlot) -> Result<Relation> {
    let position = build.index_of(key.id)?;
    let memory = MemoryConsumer::new("runtime filter").with_can_spill(true).register(&build.context.memory);
    let collector =
        Arc::new(Mutex::new(Some(Collector { hashes: Vec::new(), bounds: None, running: build.partitions(), memory })));
    let exec = pipe("PublishKeys", build.exec.schema(), build.exec, move |batches, _| {
        let (collector, slot) = (collector.clone(), slot.clone());
        let observe = move |batch: Option<Result<RecordBatch>>| {
            let mut collector = collector.lock();
            match (&batch, &mut *collector) {
                (_, None) => {}
                (Some(batch), Some(active)) => {
                    if !batch.as_ref().is_ok_and(|batch| active.add(batch.column(position)) == Ok(true)) {
                        *collector = None;
                    }
                }
                (None, Some(active)) => {
                    active.running -= 1;
                    if let Some(complete) = collector.take_if(|active| active.running == 0) {
                        slot.get_or_init(|| complete.finish());
                    }
                }
            }
            future::ready(batch)
        };
        batches.map(Some).chain(stream::iter([None])).filter_map(observe).boxed()
    });
    Ok(Relation { exec, ..build })
}
