//! The buckets over gRPC, for the `fulmen` command and for node agents.

use fulmen_dataproc::files::files_server::Files;
use fulmen_dataproc::files::{self, AppendOutputRequest, Chunk, UploadRequest};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use tonic::{Request, Streaming};

use super::{Api, Reply, open, reply};
use crate::Result;
use crate::rules::required;
use crate::storage::{Chunks, Location};

type Messages = BoxStream<'static, Result<Chunk>>;

fn messages(chunks: Chunks) -> Reply<Messages> {
    reply(chunks.map_ok(|bytes| Chunk { data: bytes.into() }).boxed())
}

impl Api {
    async fn to_read(&self, request: Request<files::Location>) -> Result<Location> {
        let (caller, request) = open(request);
        let location = Location::parse(&request.uri)?;
        self.0.objects.readable(&caller, &location.bucket).await.map(|_| location)
    }
}

#[tonic::async_trait]
impl Files for Api {
    type DownloadStream = Messages;
    type FollowOutputStream = Messages;

    async fn upload(&self, request: Request<Streaming<UploadRequest>>) -> Reply<()> {
        let (caller, mut pieces) = open(request);
        caller.require_token()?;
        let first = required("message", pieces.message().await?)?;
        let location = Location::parse(&first.uri)?;
        self.0.objects.writable(&caller, &location.bucket, Some(&first.project)).await?;
        let mut upload = self.0.objects.begin_upload().await?;
        upload.write(&first.data).await?;
        upload.write_all(pieces.map_ok(|piece| piece.data.into())).await?;
        upload.finish(&location, true, None).await?;
        reply(())
    }

    async fn download(&self, request: Request<files::Location>) -> Reply<Messages> {
        let location = self.to_read(request).await?;
        messages(self.0.objects.open(&location).await?.ok_or_else(|| location.missing())?.chunks().await?)
    }

    async fn append_output(&self, request: Request<AppendOutputRequest>) -> Reply<()> {
        let (caller, request) = open(request);
        self.0.objects.writable(&caller, &Location::parse(&request.uri)?.bucket, None).await?;
        reply(self.0.objects.append_output(&request.uri, request.data, request.last).await?)
    }

    async fn follow_output(&self, request: Request<files::Location>) -> Reply<Messages> {
        messages(self.0.objects.follow_output(self.to_read(request).await?))
    }
}
