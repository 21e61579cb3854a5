//! Serves a store's blocks over Arrow Flight. `DoGet` is the only call.

use std::sync::Arc;

use arrow_flight::flight_service_server::{FlightService, FlightServiceServer};
use arrow_flight::{
    Action, ActionType, Criteria, Empty, FlightData, FlightDescriptor, FlightInfo, HandshakeRequest, HandshakeResponse,
    PollInfo, PutResult, SchemaResult, Ticket,
};
use fulmen_net::MAX_MESSAGE_BYTES;
use futures::StreamExt;
use futures::stream::{self, BoxStream};
use tonic::{Request, Response, Status, Streaming};

use crate::{Block, Store};

pub fn flight_service(store: Arc<Store>) -> FlightServiceServer<impl FlightService> {
    FlightServiceServer::new(BlockServer { store }).max_encoding_message_size(MAX_MESSAGE_BYTES)
}

struct BlockServer {
    store: Arc<Store>,
}

type Reply<T> = Result<Response<T>, Status>;
type Replies<T> = BoxStream<'static, Result<T, Status>>;

fn refused<T>() -> Reply<T> {
    Err(Status::unimplemented("an executor serves only DoGet"))
}

#[tonic::async_trait]
impl FlightService for BlockServer {
    type DoGetStream = Replies<FlightData>;
    type HandshakeStream = Replies<HandshakeResponse>;
    type ListFlightsStream = Replies<FlightInfo>;
    type DoPutStream = Replies<PutResult>;
    type DoExchangeStream = Replies<FlightData>;
    type DoActionStream = Replies<arrow_flight::Result>;
    type ListActionsStream = Replies<ActionType>;

    async fn do_get(&self, request: Request<Ticket>) -> Reply<Self::DoGetStream> {
        let Ok((block, [])) = postcard::take_from_bytes::<Block>(&request.get_ref().ticket) else {
            return Err(Status::invalid_argument("the ticket does not name a shuffle block"));
        };
        let segments = self.store.open(&block)?;
        let data = stream::try_unfold(segments, |mut segments| async {
            // A slow disk must not hold up the threads that answer pings.
            let message = |data_body| FlightData { data_body, ..FlightData::default() };
            let read = move || segments.next_parcel().map(|next| next.map(|parcel| (message(parcel), segments)));
            Ok(tokio::task::spawn_blocking(read).await.map_err(|error| Status::internal(error.to_string()))??)
        });
        Ok(Response::new(data.boxed()))
    }

    async fn handshake(&self, _: Request<Streaming<HandshakeRequest>>) -> Reply<Self::HandshakeStream> {
        refused()
    }

    async fn list_flights(&self, _: Request<Criteria>) -> Reply<Self::ListFlightsStream> {
        refused()
    }

    async fn get_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<FlightInfo> {
        refused()
    }

    async fn poll_flight_info(&self, _: Request<FlightDescriptor>) -> Reply<PollInfo> {
        refused()
    }

    async fn get_schema(&self, _: Request<FlightDescriptor>) -> Reply<SchemaResult> {
        refused()
    }

    async fn do_put(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoPutStream> {
        refused()
    }

    async fn do_exchange(&self, _: Request<Streaming<FlightData>>) -> Reply<Self::DoExchangeStream> {
        refused()
    }

    async fn do_action(&self, _: Request<Action>) -> Reply<Self::DoActionStream> {
        refused()
    }

    async fn list_actions(&self, _: Request<Empty>) -> Reply<Self::ListActionsStream> {
        refused()
    }
}
