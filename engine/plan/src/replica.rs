//! An executor's copy of rows that its driver stores. It grows by the chunks and columns that tasks read.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{ArrayRef, RecordBatch};
use arrow::datatypes::{FieldRef, Schema, SchemaRef};
use datafusion::execution::memory_pool::MemoryPool;
use fulmen_common::{Error, Result};
use itertools::Itertools;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::arrow_types::to_schema;
use crate::stored::{Chunk, Keeper, Stored};
use crate::{ScanColumn, block, new_batch};

/// What one task reads of a store.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stretch {
    /// The store's identity in the driver.
    pub store: u64,
    pub chunks: Range<usize>,
    pub may_use_memory: bool,
    /// At least one.
    columns: Vec<ScanColumn>,
}

impl Stretch {
    pub fn of(stored: &Stored, chunks: Range<usize>) -> Self {
        let Stored { store, columns, .. } = stored;
        Self { store: store.identity, chunks, may_use_memory: store.may_use_memory(), columns: columns.clone() }
    }

    pub fn schema(&self) -> SchemaRef {
        to_schema(&self.columns.iter().map(|stored| stored.column.clone()).collect_vec())
    }

    pub fn fields(&self) -> Vec<usize> {
        self.columns.iter().map(|stored| stored.field).collect()
    }
}

/// What a replica lacks of a stretch: some of these fields in each of these chunks. Both lists ascend.
#[derive(Debug, PartialEq)]
pub struct Gap {
    pub chunks: Vec<usize>,
    pub fields: Vec<usize>,
}

pub struct Replica(Mutex<Kept>);

struct Kept {
    keeper: Keeper,
    /// One column each, by its chunk and field in the store.
    columns: HashMap<(usize, usize), Arc<Chunk>>,
}

impl Replica {
    /// Without a pool, all rows go to disk.
    pub fn new(pool: Option<&Arc<dyn MemoryPool>>) -> Self {
        Self(Mutex::new(Kept { keeper: Keeper::new(pool), columns: HashMap::new() }))
    }

    pub fn gap(&self, stretch: &Stretch) -> Gap {
        let (kept, fields) = (self.0.lock(), stretch.fields());
        let lacks = |chunk: usize, field: usize| !kept.columns.contains_key(&(chunk, field));
        let chunks = stretch.chunks.clone().filter(|chunk| fields.iter().any(|field| lacks(*chunk, *field)));
        let chunks = chunks.collect_vec();
        let is_lacking = |field: &usize| chunks.iter().any(|chunk| lacks(*chunk, *field));
        let fields = fields.iter().copied().filter(is_lacking).sorted().dedup().collect();
        Gap { chunks, fields }
    }

    /// One chunk's `fields`, as a batch of `schema`. A chunk of the gap comes with a block of the gap's fields.
    pub fn read(
        &self,
        chunk: usize,
        fields: &[usize],
        schema: &SchemaRef,
        fetched: Option<(&Gap, &[u8])>,
    ) -> Result<RecordBatch> {
        let fetched = fetched.map(|(gap, bytes)| block::Columns::of(bytes).map(|block| (gap, block))).transpose()?;
        let column = |(&field, declared): (&usize, &FieldRef)| {
            let kept = self.0.lock().columns.get(&(chunk, field)).cloned();
            if let Some(kept) = kept {
                return Ok(kept.read(&[0])?.column(0).clone());
            }
            let found = fetched.as_ref().and_then(|(gap, block)| Some((gap.fields.binary_search(&field).ok()?, block)));
            let (place, block) = found.ok_or_else(|| Error::internal("A cached column was not fetched."))?;
            let column = block.column(place, declared.data_type())?;
            // If the disk is full, the next task fetches the column again.
            let _ = self.keep((chunk, field), declared, &column);
            Ok(column)
        };
        let columns = fields.iter().zip(schema.fields()).map(column).collect::<Result<Vec<ArrayRef>>>()?;
        let rows = columns.first().map_or(0, |column| column.len());
        new_batch(schema, columns, rows)
    }

    fn keep(&self, key: (usize, usize), declared: &FieldRef, column: &ArrayRef) -> Result<()> {
        let batch = new_batch(&Schema::new([declared.clone()]).into(), vec![column.clone()], column.len())?;
        let Kept { keeper, columns } = &mut *self.0.lock();
        if let Entry::Vacant(entry) = columns.entry(key) {
            entry.insert(keeper.keep(&batch)?.into());
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use arrow::array::Int64Array;
    use datafusion::execution::memory_pool::GreedyMemoryPool;
    use fulmen_common::DataType;
    use rand::rngs::StdRng;
    use rand::{Rng, SeedableRng};

    use super::*;
    use crate::Column;
    use crate::stored::{RowStoreWriter, StoredOrigin};

    #[test]
    fn any_stretch_reads_as_in_the_store_and_is_fetched_once() {
        let mut random = StdRng::seed_from_u64(1);
        let columns = ["a", "b", "c"].map(|name| Column::new(name, DataType::Long, true));
        let mut writer = RowStoreWriter::new(to_schema(&columns), None);
        for rows in 100..120 {
            let column = |_| Arc::new((0..rows).map(|_| random.random::<i64>()).collect::<Int64Array>()) as ArrayRef;
            writer.push(&new_batch(&to_schema(&columns), (0..3).map(column).collect(), rows).unwrap()).unwrap();
        }
        let store = Arc::new(writer.finish());
        let pool: Arc<dyn MemoryPool> = Arc::new(GreedyMemoryPool::new(20_000));
        let replica = Replica::new(Some(&pool));
        for _ in 0..50 {
            let fields = (0..random.random_range(1..4)).map(|_| random.random_range(0..3)).collect_vec();
            let read = fields.iter().map(|&field: &usize| ScanColumn { column: columns[field].clone(), field });
            let stored = Stored { store: store.clone(), columns: read.collect(), origin: StoredOrigin::Local };
            let start = random.random_range(0..16);
            let stretch = Stretch::of(&stored, start..start + random.random_range(0..5));
            let gap = replica.gap(&stretch);
            for chunk in stretch.chunks.clone() {
                let mut bytes = Vec::new();
                block::encode(&store.read(chunk, &gap.fields).unwrap(), true, &mut bytes).unwrap();
                let fetched = gap.chunks.contains(&chunk).then_some((&gap, &bytes[..]));
                let batch = replica.read(chunk, &fields, &stretch.schema(), fetched).unwrap();
                assert_eq!(batch.columns(), store.read(chunk, &fields).unwrap().columns());
            }
            assert_eq!(replica.gap(&stretch), Gap { chunks: Vec::new(), fields: Vec::new() });
        }
        assert!(pool.reserved() > 10_000);
        drop(replica);
        assert_eq!(pool.reserved(), 0);
    }
}
