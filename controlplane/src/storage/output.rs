//! A job's output as gcloud reads it: the objects `PREFIX.000000000`, `PREFIX.000000001` and so on, of which the last
//! may grow and an empty one is the end.

use bytes::Bytes;
use futures::StreamExt;
use prost::Message;

use super::{Chunks, Location, Objects};
use crate::Result;
use crate::store::Transaction;

/// So many segments are kept in the store. They are small, because each append writes one anew.
const REPLICATED_SEGMENTS: u32 = 32;
const MAX_SEGMENTS: u32 = 1024;
const CUT_NOTICE: &str = "\n[The output is over 1 GB. The rest is left out.]\n";

fn capacity(index: u32) -> usize {
    if index < REPLICATED_SEGMENTS { 16 << 10 } else { 1 << 20 }
}

fn segment(prefix: &Location, index: u32) -> Location {
    Location { bucket: prefix.bucket.clone(), name: format!("{}.{index:09}", prefix.name) }
}

impl Objects {
    /// Does nothing to an output that has ended. An output has one writer at a time.
    pub async fn append_output(&self, uri: &str, bytes: impl AsRef<[u8]> + Send, is_last: bool) -> Result<()> {
        let (prefix, mut rest) = (Location::parse(uri)?, bytes.as_ref());
        // Only a hint of where to look, so that an append need not list the segments.
        let cursor = format!("outputs/{}/{}", prefix.bucket, prefix.name);
        let first = self.state.read::<u32>(&cursor).await?.0.unwrap_or_default();
        let mut index = first;
        while !rest.is_empty() || is_last {
            let location = segment(&prefix, index);
            let old = self.open(&location).await;
            let held = match old {
                Ok(Some(object)) if object.record.size == 0 => return Ok(()),
                Ok(Some(object)) => object.bytes().await?,
                Ok(None) => Bytes::new(),
                // A former leader has the segment.
                Err(error) if error.code() == tonic::Code::FailedPrecondition => {
                    index += 1;
                    continue;
                }
                Err(error) => return Err(error),
            };
            if held.is_empty() && rest.is_empty() {
                self.put_bytes(&location, held, true).await?;
                return self.state.commit(Transaction::default().delete(&cursor)).await.map(drop);
            }
            if index >= MAX_SEGMENTS && !rest.is_empty() {
                if held.is_empty() {
                    self.put_bytes(&location, CUT_NOTICE.into(), true).await?;
                }
                rest = &[];
                continue;
            }
            let has_ended = !held.is_empty() && self.stat(&segment(&prefix, index + 1)).await?.is_some();
            let room = if has_ended { 0 } else { capacity(index).saturating_sub(held.len()) };
            let added;
            (added, rest) = rest.split_at(room.min(rest.len()));
            if !added.is_empty() {
                self.put_bytes(&location, [&held[..], added].concat().into(), index < REPLICATED_SEGMENTS).await?;
            }
            index += u32::from(!rest.is_empty() || is_last);
        }
        if index != first {
            self.state.commit(Transaction::default().put(&cursor, index.encode_to_vec())).await?;
        }
        Ok(())
    }

    /// The output from its start, as it grows, until its end.
    pub fn follow_output(&self, prefix: Location) -> Chunks {
        let watch = self.state.store.watch(&prefix.key());
        let start = (self.clone(), prefix, watch, 0, 0);
        let chunks =
            futures::stream::try_unfold(start, |(objects, prefix, mut watch, mut index, mut sent)| async move {
                loop {
                    // Asked first, since a segment no longer grows once the next is there.
                    let is_complete = objects.stat(&segment(&prefix, index + 1)).await?.is_some();
                    match objects.open(&segment(&prefix, index)).await? {
                        Some(object) if object.record.size == 0 => return Ok(None),
                        Some(object) if object.record.size > sent => {
                            let size = object.record.size;
                            let news = object.bytes().await?.slice(sent as usize..);
                            return Ok(Some((news, (objects, prefix, watch, index, size))));
                        }
                        None if index > 0 || sent > 0 => return Ok(None),
                        _ if is_complete => (index, sent) = (index + 1, 0),
                        _ => drop(watch.changed().await),
                    }
                }
            });
        chunks.boxed()
    }
}
