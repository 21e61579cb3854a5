//! Serves the rows that the driver stores to the executors that keep replicas of them.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use fulmen_common::Result;
use fulmen_plan::block;
use fulmen_plan::stored::RowStore;
use fulmen_proto::cluster::driver_message::Kind as Reply;
use fulmen_proto::cluster::stored_rows_server::{StoredRows, StoredRowsServer};
use fulmen_proto::cluster::{RowsBlock, RowsRequest};
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use parking_lot::Mutex;
use tonic::{Request, Response, Status};

use super::ledger::Ledger;

/// How long a replica may outlive its store.
const SWEEP_PERIOD: Duration = Duration::from_millis(500);
/// How many blocks of one call are encoded ahead.
const BLOCKS_AHEAD: usize = 2;

/// The stores that tasks have named, by identity. Sessions and queries keep them alive.
#[derive(Default)]
pub(super) struct Stores(Mutex<HashMap<u64, Weak<RowStore>>>);

impl Stores {
    pub fn offer(&self, stores: &[Arc<RowStore>]) {
        self.0.lock().extend(stores.iter().map(|store| (store.identity, Arc::downgrade(store))));
    }

    fn take_dropped(&self) -> Vec<u64> {
        self.0.lock().extract_if(|_, store| store.strong_count() == 0).map(|(identity, _)| identity).collect()
    }
}

/// Has executors drop the replicas of stores that are gone, for as long as it is polled.
pub(super) async fn sweep(ledger: Arc<Ledger>) {
    loop {
        tokio::time::sleep(SWEEP_PERIOD).await;
        for identity in ledger.stores.take_dropped() {
            ledger.tell_all(&Reply::StoreDropped(identity));
        }
    }
}

pub(super) fn service(ledger: Arc<Ledger>) -> StoredRowsServer<impl StoredRows> {
    StoredRowsServer::new(Service(ledger))
}

struct Service(Arc<Ledger>);

#[tonic::async_trait]
impl StoredRows for Service {
    type FetchStream = BoxStream<'static, Result<RowsBlock, Status>>;

    async fn fetch(&self, request: Request<RowsRequest>) -> Result<Response<Self::FetchStream>, Status> {
        let RowsRequest { store, chunks, fields } = request.into_inner();
        let store = self.0.stores.0.lock().get(&store).and_then(Weak::upgrade);
        let store = store.ok_or_else(|| Status::not_found("the driver no longer has these rows"))?;
        let chunks = places(chunks, store.chunks())?;
        let fields: Arc<[usize]> = places(fields, store.width())?.into();
        let blocks = stream::iter(chunks).map(move |chunk| {
            let (store, fields) = (store.clone(), fields.clone());
            // A slow disk must not hold up the threads that answer pings.
            let encoding = tokio::task::spawn_blocking(move || encode(&store, chunk, &fields));
            async move {
                let block = encoding.await.map_err(|error| Status::internal(error.to_string()))?;
                block.map_err(|error| Status::internal(error.message()))
            }
        });
        Ok(Response::new(blocks.buffered(BLOCKS_AHEAD).boxed()))
    }
}

fn places(asked: Vec<u64>, count: usize) -> Result<Vec<usize>, Status> {
    if !asked.is_sorted_by(|earlier, later| earlier < later) || asked.last().is_some_and(|last| *last >= count as u64) {
        return Err(Status::invalid_argument("chunks and fields must ascend, and lie within the store"));
    }
    Ok(asked.into_iter().map(|place| place as usize).collect())
}

fn encode(store: &RowStore, chunk: usize, fields: &[usize]) -> Result<RowsBlock> {
    let mut block = Vec::new();
    block::encode(&store.read(chunk, fields)?, true, &mut block)?;
    Ok(RowsBlock { block })
}
