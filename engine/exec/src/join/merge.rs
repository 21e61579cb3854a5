//! Joins sorted sides a stretch of keys at a time. A stretch ends with the last key of a batch of the build side.

use std::sync::Arc;

use arrow::array::RecordBatch;
use fulmen_common::Result;
use parking_lot::Mutex;

use super::spilled::{Builder, Built, join_in_passes, join_whole};
use super::table::{Alone, Joiner};
use crate::sink::{BatchIter, Sink, or_error, produce};
use crate::sort::Cursor;
use crate::spill::Spool;

pub(super) fn merge_join(joiner: Arc<Joiner>, mut build: Cursor, probe: Cursor) -> BatchIter {
    let (probe, mut is_done) = (Arc::new(Mutex::new(probe)), false);
    let mut stretch = move || -> Result<Option<BatchIter>> {
        let bound = build.head()?.map(|head| head.last_key().data().to_vec());
        let keeps_probe_rows = matches!(joiner.probe_alone, Alone::Unmatched | Alone::All);
        if bound.is_none() && (std::mem::replace(&mut is_done, true) || !keeps_probe_rows) {
            return Ok(None);
        }
        let mut builder = Builder::new(&joiner, 1);
        while let Some(batch) = take_through(&mut build, bound.as_deref())? {
            builder.push(batch)?;
        }
        let probe = probe.clone();
        let rows = produce(move || take_through(&mut probe.lock(), bound.as_deref()));
        Ok(Some(match builder.finish()? {
            Built::Table(table) => join_whole(table, rows),
            Built::Parts(mut parts) => {
                let rows = Spool::on_disk(&joiner.scope, &joiner.scope.spill_file()?).consume(rows)?;
                join_in_passes(&joiner, parts.swap_remove(0), rows)
            }
        }))
    };
    Box::new(std::iter::from_fn(move || stretch().transpose()).flat_map(or_error))
}

/// The next rows whose keys are at most `bound`, if there is one.
fn take_through(cursor: &mut Cursor, bound: Option<&[u8]>) -> Result<Option<RecordBatch>> {
    let Some(head) = cursor.head()? else { return Ok(None) };
    let batch = head.take_until(head.end_of(|key| bound.is_none_or(|bound| key <= bound)));
    Ok((batch.num_rows() > 0).then_some(batch))
}
