//! The cached rows that this executor keeps, and the fetching of those that it lacks.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;

use fulmen_common::ErrorKind::Execution;
use fulmen_common::{Condition, Error, Result};
use fulmen_exec::{Batches, Exec, operator};
use fulmen_net::{MAX_MESSAGE_BYTES, root_cause};
use fulmen_plan::block::is_intact;
use fulmen_plan::replica::{Gap, Replica, Stretch};
use fulmen_proto::cluster::RowsRequest;
use fulmen_proto::cluster::stored_rows_client::StoredRowsClient;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use tonic::transport::Channel;

use crate::telemetry::count_fetched;

/// The driver still has the rows, so another attempt may succeed.
pub(crate) const CACHE_FETCH_FAILED: Condition = Condition::new("CACHE_FETCH_FAILED", "58030", Execution);

/// Those of one membership, since another driver has other rows under the same identities.
pub(crate) struct Replicas {
    driver: Channel,
    kept: Mutex<HashMap<u64, Arc<Replica>>>,
}

impl Replicas {
    pub fn new(driver: Channel) -> Self {
        Self { driver, kept: Mutex::default() }
    }

    pub fn remove(&self, store: u64) -> Option<Arc<Replica>> {
        self.kept.lock().remove(&store)
    }

    /// A plan of one partition.
    pub fn reader(&self, stretch: Stretch) -> Exec {
        let pool = stretch.may_use_memory.then(fulmen_exec::memory::pool);
        let replica =
            self.kept.lock().entry(stretch.store).or_insert_with(|| Replica::new(pool.as_ref()).into()).clone();
        let driver = self.driver.clone();
        operator("Replica", stretch.schema(), 1, Vec::new(), move |_, _, _| {
            read(replica.clone(), &stretch, driver.clone())
        })
    }
}

fn read(replica: Arc<Replica>, stretch: &Stretch, driver: Channel) -> Batches {
    let (gap, fields, schema) = (replica.gap(stretch), stretch.fields(), stretch.schema());
    let fetched = fetch(driver, stretch.store, &gap);
    let lacking = gap.chunks.clone();
    let blocks = stream::try_unfold((stretch.chunks.clone(), fetched), move |(mut chunks, mut fetched)| {
        let next = chunks.next().map(|chunk| (chunk, lacking.binary_search(&chunk).is_ok()));
        async move {
            let Some((chunk, is_lacking)) = next else { return Ok::<_, Error>(None) };
            let block = match is_lacking {
                true => Some(fetched.try_next().await?.ok_or_else(|| failed("its reply ended early"))?),
                false => None,
            };
            Ok(Some(((chunk, block), (chunks, fetched))))
        }
    });
    let batch = move |next: Result<(usize, Option<Vec<u8>>)>| {
        let (chunk, block) = next?;
        replica.read(chunk, &fields, &schema, block.as_deref().map(|block| (&gap, block)))
    };
    blocks.map(batch).boxed()
}

/// Calls the driver only once it is polled.
fn fetch(driver: Channel, store: u64, gap: &Gap) -> BoxStream<'static, Result<Vec<u8>>> {
    let numbers = |places: &[usize]| places.iter().map(|place| *place as u64).collect();
    let request = RowsRequest { store, chunks: numbers(&gap.chunks), fields: numbers(&gap.fields) };
    let mut client = StoredRowsClient::new(driver).max_decoding_message_size(MAX_MESSAGE_BYTES);
    let replies = stream::once(async move { client.fetch(request).await.map(tonic::Response::into_inner) });
    let blocks = replies.try_flatten().map(|reply| {
        let block = reply.map_err(|status| failed(root_cause(&status)))?.block;
        count_fetched(block.len());
        if is_intact(&block) { Ok(block) } else { Err(failed("a checksum does not match")) }
    });
    blocks.boxed()
}

fn failed(cause: impl Display) -> Error {
    CACHE_FETCH_FAILED.error(format!("An executor cannot read cached rows from the driver: {cause}."))
}
