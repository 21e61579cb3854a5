//! A join key's build values, as scans use them.

use std::sync::Arc;

use datafusion::execution::SendableRecordBatchStream;
use fulmen_common::{DataType, Result};
use fulmen_exec::shared::Made;
use fulmen_plan::OrFulmen;
use futures::StreamExt;

use super::index::{candidates, present};
use super::key_set::KeySet;
use super::keys::KeyEncoding;
use crate::pipeline::{Flow, Workers};
use crate::vector::{Batch, Vector};

pub struct KeyFilter {
    pub(super) encoding: KeyEncoding,
    pub(super) set: Arc<KeySet>,
}

/// The filter of a stream of one column, as scans take it from [`fulmen_exec::shared::Shared`], and its size.
pub async fn filter_of_keys(mut batches: SendableRecordBatchStream, data_type: &DataType) -> Result<(Made, usize)> {
    let (encoding, mut keys) = (KeyEncoding::for_filter(data_type), Vec::new());
    while let Some(batch) = batches.next().await {
        for piece in Batch::pieces_of(&batch.or_fulmen()?) {
            keys.extend_from_slice(&present(&*encoding.encode(&piece.columns, piece.rows)?)?.0);
        }
    }
    let set = Arc::new(KeySet::new(&keys));
    let bytes = set.size();
    Ok((Arc::new(KeyFilter { encoding, set }), bytes))
}

impl KeyFilter {
    pub(super) fn new(encoding: KeyEncoding, values: &Vector, workers: &Workers) -> Flow<Self> {
        let keys = encoding.encode(std::slice::from_ref(values), values.len())?;
        Ok(Self { set: Arc::new(KeySet::in_shares(&present(&keys)?.0, workers)?), encoding })
    }

    /// For each row of a batch of one column, whether it may have a match.
    pub fn test(&self, batch: &Batch) -> Result<Vec<bool>> {
        candidates(&self.set, &*self.encoding.encode(&batch.columns, batch.rows)?)
    }

    /// False only if no integer in `low..=high` has a match.
    pub fn overlaps(&self, low: i64, high: i64) -> bool {
        !self.encoding.is_exact() || self.set.overlaps(low, high)
    }
}
