//! A join key's build values, as scans use them.

use std::sync::Arc;

use fulmen_common::Result;

use super::index::{candidates, present};
use super::key_set::KeySet;
use super::keys::KeyEncoding;
use crate::vector::{Batch, Vector};

pub struct KeyFilter {
    pub(super) encoding: KeyEncoding,
    pub(super) set: Arc<KeySet>,
}

impl KeyFilter {
    pub(super) fn new(encoding: KeyEncoding, values: &Vector) -> Result<Self> {
        let keys = encoding.encode(std::slice::from_ref(values), values.len())?;
        Ok(Self { set: Arc::new(KeySet::new(&present(&keys)?.0)), encoding })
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
