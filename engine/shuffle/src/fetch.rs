//! Gets a block's segments, from this process's store or over Flight.

use std::collections::HashMap;
use std::fmt::Display;
use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_flight::Ticket;
use arrow_flight::flight_service_client::FlightServiceClient;
use bytes::Bytes;
use fulmen_common::{Error, Result};
use fulmen_net::{MAX_MESSAGE_BYTES, Peers, root_cause};
use fulmen_plan::block::is_intact;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::runtime::Handle;
use tonic::transport::Channel;

use crate::file::unpack;
use crate::{Block, FETCH_FAILED, OutputId, Store};

/// A channel that has not been used for this long may lead to an executor that has left.
const IDLE_LIMIT: Duration = Duration::from_secs(600);

/// Where a task's output is.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Location {
    pub executor: Arc<str>,
    /// `host:port`
    pub address: Arc<str>,
    pub output: OutputId,
    pub rows: u64,
}

impl Location {
    fn unreadable(&self, cause: impl Display) -> Error {
        let Self { executor, address, .. } = self;
        FETCH_FAILED.error(format!("Cannot read a shuffle block of executor {executor} at {address}: {cause}."))
    }
}

#[derive(Debug)]
pub struct Fetcher {
    /// This process's own address and store.
    local: Option<(String, Arc<Store>)>,
    /// Each with when it was last used.
    channels: Mutex<HashMap<Arc<str>, (Channel, Instant)>>,
    /// Drives the connections, so that tasks which hog their own threads do not look like a dead peer.
    network: Handle,
    peers: Peers,
}

impl Fetcher {
    pub fn new(local: Option<(String, Arc<Store>)>, network: Handle, peers: Peers) -> Self {
        Self { local, channels: Mutex::default(), network, peers }
    }

    /// Every error, of the call or of the stream, is a [`FETCH_FAILED`].
    pub(crate) async fn fetch(
        self: Arc<Self>,
        job: Arc<str>,
        location: Location,
        partitions: Range<u32>,
    ) -> Result<BoxStream<'static, Result<Bytes>>> {
        let block = Block { job, output: location.output, partitions };
        let parcels = match &self.local {
            Some((address, store)) if **address == *location.address => read_local(store, &block),
            _ => self.read_remote(&location.address, &block).await,
        };
        let parcels = parcels.map_err(|cause| {
            // The peer may be gone for good.
            self.channels.lock().remove(&location.address);
            location.unreadable(cause)
        })?;
        let segments = parcels.map_ok(|parcel| stream::iter(unpack(parcel)).map(Ok::<_, String>)).try_flatten();
        let verified = segments.map(move |segment| match segment {
            Ok(segment) if is_intact(&segment) => Ok(segment),
            Ok(_) => Err(location.unreadable("its checksum does not match")),
            Err(cause) => Err(location.unreadable(cause)),
        });
        Ok(verified.boxed())
    }

    async fn read_remote(&self, address: &Arc<str>, block: &Block) -> Result<Parcels, String> {
        let ticket = Ticket::new(postcard::to_extend(block, Vec::new()).map_err(|error| error.to_string())?);
        let mut client = FlightServiceClient::new(self.channel(address)?).max_decoding_message_size(MAX_MESSAGE_BYTES);
        let data = client.do_get(ticket).await.map_err(|status| root_cause(&status))?.into_inner();
        Ok(data.map_ok(|data| data.data_body).map_err(|status| root_cause(&status)).boxed())
    }

    fn channel(&self, address: &Arc<str>) -> Result<Channel, String> {
        let mut channels = self.channels.lock();
        if let Some((channel, used)) = channels.get_mut(address) {
            *used = Instant::now();
            return Ok(channel.clone());
        }
        channels.retain(|_, (_, used)| used.elapsed() < IDLE_LIMIT);
        let _network = self.network.enter();
        let channel = self.peers.endpoint(address).map_err(|error| error.message().to_owned())?.connect_lazy();
        channels.insert(address.clone(), (channel.clone(), Instant::now()));
        Ok(channel)
    }
}

type Parcels = BoxStream<'static, Result<Bytes, String>>;

fn read_local(store: &Store, block: &Block) -> Result<Parcels, String> {
    let mut segments = store.open(block).map_err(|error| error.to_string())?;
    let parcels = std::iter::from_fn(move || segments.next_parcel().map_err(|error| error.to_string()).transpose());
    Ok(stream::iter(parcels).boxed())
}
