//! The `AddArtifacts` RPC: files that arrive whole, or in chunks over several messages.

use fulmen_common::Result;
use fulmen_session::{Session, Upload};

use super::conditions::{invalid_plan, required};
use super::proto::add_artifacts_request::{ArtifactChunk, Payload};
use super::proto::add_artifacts_response::ArtifactSummary;

#[derive(Default)]
pub struct Receiver {
    arriving: Option<Arriving>,
    summaries: Vec<ArtifactSummary>,
}

struct Arriving {
    upload: Upload,
    summary: ArtifactSummary,
    chunks_left: i64,
    bytes_left: i64,
}

impl Receiver {
    pub fn receive(&mut self, session: &Session, payload: Option<Payload>) -> Result<()> {
        match required(payload, "artifact")? {
            Payload::Batch(batch) => batch.artifacts.into_iter().try_for_each(|artifact| {
                let chunk = required(artifact.data, "artifact's data")?;
                self.begin(session, artifact.name, 1, chunk.data.len() as i64)?;
                self.add(session, &chunk)
            }),
            Payload::BeginChunk(first) => {
                self.begin(session, first.name, first.num_chunks, first.total_bytes)?;
                self.add(session, &required(first.initial_chunk, "artifact's data")?)
            }
            Payload::Chunk(chunk) => self.add(session, &chunk),
        }
    }

    pub fn finish(self) -> Result<Vec<ArtifactSummary>> {
        self.require_complete()?;
        Ok(self.summaries)
    }

    fn require_complete(&self) -> Result<()> {
        match &self.arriving {
            Some(arriving) => Err(invalid_plan(format_args!("the artifact '{}' lacks chunks", arriving.summary.name))),
            None => Ok(()),
        }
    }

    fn begin(&mut self, session: &Session, name: String, chunks_left: i64, bytes_left: i64) -> Result<()> {
        self.require_complete()?;
        let (upload, summary) =
            (session.begin_upload(name.clone())?, ArtifactSummary { name, is_crc_successful: true });
        self.arriving =
            Some(Arriving { upload, summary, chunks_left: chunks_left.max(1), bytes_left: bytes_left.max(0) });
        Ok(())
    }

    /// A file with a damaged chunk is reported, and not kept.
    fn add(&mut self, session: &Session, chunk: &ArtifactChunk) -> Result<()> {
        let mut arriving = self.arriving.take().ok_or_else(|| invalid_plan("a chunk belongs to no artifact"))?;
        arriving.summary.is_crc_successful &= i64::from(crc32fast::hash(&chunk.data)) == chunk.crc;
        arriving.chunks_left -= 1;
        arriving.bytes_left -= chunk.data.len() as i64;
        if arriving.bytes_left < 0 || (arriving.chunks_left == 0 && arriving.bytes_left > 0) {
            return Err(invalid_plan(format_args!(
                "the artifact '{}' is not of its stated size",
                arriving.summary.name
            )));
        }
        arriving.upload.write(&chunk.data)?;
        if arriving.chunks_left > 0 {
            self.arriving = Some(arriving);
            return Ok(());
        }
        if arriving.summary.is_crc_successful {
            session.finish_upload(arriving.upload)?;
        }
        self.summaries.push(arriving.summary);
        Ok(())
    }
}
