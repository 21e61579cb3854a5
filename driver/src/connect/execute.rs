//! The `ExecutePlan` RPC: runs a relation or a command, and feeds its responses to the operation.
//!
//! PySpark answers every response with an RPC that releases it, so a small result takes as few as the protocol allows.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use bytes::Bytes;
use fulmen_common::settings::{PROGRESS_INTERVAL, TIME_ZONE};
use fulmen_common::{Error, Field, Result};
use fulmen_exec::{Progress, StageProgress};
use fulmen_session::{Batches, ResultSize, catch_panics, off_thread};
use futures::TryStreamExt;
use tokio::time::{Instant, timeout_at};

use super::batches::{Encoder, split};
use super::commands::{self, Answer};
use super::operation::{Operation, cancelled};
use super::proto::execute_plan_response::execution_progress::StageInfo;
use super::proto::execute_plan_response::{
    ArrowBatch, ExecutionProgress, ResponseType, ResultComplete, SqlCommandResult,
};
use super::proto::plan::OpType;
use super::recording::Recording;
use super::sessions::Client;
use super::types::schema_to_proto;
use super::{MAX_MESSAGE_BYTES, proto};

/// Small batches are joined and large ones cut to about this size.
const TARGET_BATCH_BYTES: usize = 2 << 20;

/// How long rows wait for others to fill their message.
const MAX_DELAY: Duration = Duration::from_millis(200);

/// For clients that can put a batch together from several messages.
const CHUNK_BYTES: usize = 16 << 20;

pub struct Execution {
    pub client: Arc<Client>,
    pub operation: Arc<Operation>,
    pub recording: Arc<Recording>,
    pub chunked: bool,
    /// Whether the client keeps the query that it had checked. Others need it sent back.
    pub keeps_queries: bool,
}

impl Execution {
    pub async fn run(self, plan: OpType) {
        let progress = Arc::new(Progress::default());
        let work = self.operation.cancel.run_until_cancelled(async {
            tokio::select! {
                outcome = catch_panics(self.respond(plan, progress.clone())) => outcome,
                never = self.report(&progress) => match never {},
            }
        });
        let outcome = work.await.unwrap_or_else(|| Err(cancelled()));
        self.operation.finish(outcome.clone());
        self.recording.end(&outcome);
    }

    /// Feeds the client's progress bar.
    async fn report(&self, progress: &Progress) -> Infallible {
        let interval = self.client.session.settings().duration(&PROGRESS_INTERVAL);
        while !interval.is_zero() {
            tokio::time::sleep(interval).await;
            let stage = |(stage, stage_id): (Arc<StageProgress>, i64)| {
                let (num_tasks, num_completed_tasks) = (stage.tasks as i64, stage.completed() as i64);
                let done = num_completed_tasks == num_tasks;
                StageInfo { stage_id, num_tasks, num_completed_tasks, input_bytes_read: 0, done }
            };
            let stages: Vec<_> =
                progress.stages().into_iter().filter(|stage| stage.tasks > 0).zip(0..).map(stage).collect();
            if !stages.is_empty() {
                let num_inflight_tasks = stages.iter().filter(|stage| !stage.done).count() as i64;
                self.send(ResponseType::ExecutionProgress(ExecutionProgress { stages, num_inflight_tasks }), None)
                    .await;
            }
        }
        std::future::pending().await
    }

    async fn respond(&self, plan: OpType, progress: Arc<Progress>) -> Result<()> {
        let (client, cancel, recording) = (self.client.clone(), self.operation.cancel.clone(), self.recording.clone());
        let start = move || {
            let context = client.context(&cancel);
            let context = if commands::is_action(&plan) { context.observing() } else { context };
            Ok((progress.of(|| recording.of(|| commands::start(&context, plan)))?, context.into_metrics()))
        };
        let (answer, observed_metrics) = off_thread(start).await?;
        match answer {
            Answer::Nothing => {}
            Answer::Checked(_) if self.keeps_queries => {}
            Answer::Checked(relation) => {
                self.send(ResponseType::SqlCommandResult(SqlCommandResult { relation: Some(*relation) }), None).await;
            }
            Answer::Response(response) => self.send(*response, None).await,
            Answer::Rows(fields, batches) => self.send_rows(&fields, batches).await?,
        }
        if !observed_metrics.is_empty() {
            self.operation.push(proto::ExecutePlanResponse { observed_metrics, ..self.response() }).await;
        }
        if self.operation.reattachable {
            self.send(ResponseType::ResultComplete(ResultComplete {}), None).await;
        }
        Ok(())
    }

    async fn send(&self, content: ResponseType, schema: Option<proto::DataType>) {
        self.operation
            .push(proto::ExecutePlanResponse { response_type: Some(content), schema, ..self.response() })
            .await;
    }

    fn response(&self) -> proto::ExecutePlanResponse {
        let (session_id, server_side_session_id) = (self.client.id.clone(), self.client.server_id.clone());
        proto::ExecutePlanResponse { session_id, server_side_session_id, ..Default::default() }
    }

    async fn send_rows(&self, fields: &[Field], mut batches: Batches) -> Result<()> {
        let mut sender = RowSender {
            execution: self,
            encoder: Encoder::new(fields, self.client.session.settings().text(&TIME_ZONE)),
            unsent_schema: Some(schema_to_proto(fields)),
            sent_rows: 0,
            size: ResultSize::new(&self.client.session.settings()),
            waiting: Vec::new(),
            waiting_bytes: 0,
            due: None,
        };
        loop {
            let next = match sender.due {
                Some(due) => timeout_at(due, batches.try_next()).await,
                None => Ok(batches.try_next().await),
            };
            match next {
                Ok(Ok(Some(batch))) => sender.add(batch).await?,
                Ok(Ok(None)) => return sender.flush().await,
                Ok(Err(error)) => return Err(error),
                Err(_overdue) => sender.flush().await?,
            }
        }
    }
}

struct RowSender<'a> {
    execution: &'a Execution,
    encoder: Encoder,
    /// Goes with the first batch, which is sent even if it is empty.
    unsent_schema: Option<proto::DataType>,
    sent_rows: i64,
    size: ResultSize,
    waiting: Vec<RecordBatch>,
    waiting_bytes: usize,
    due: Option<Instant>,
}

impl RowSender<'_> {
    async fn add(&mut self, batch: RecordBatch) -> Result<()> {
        for (piece, bytes) in split(batch, TARGET_BATCH_BYTES)?.into_iter().filter(|(piece, _)| piece.num_rows() > 0) {
            self.waiting_bytes += bytes;
            self.waiting.push(piece);
            self.due.get_or_insert_with(|| Instant::now() + MAX_DELAY);
            if self.waiting_bytes >= TARGET_BATCH_BYTES {
                self.flush().await?;
            }
        }
        Ok(())
    }

    async fn flush(&mut self) -> Result<()> {
        if self.waiting.is_empty() && self.unsent_schema.is_none() {
            return Ok(());
        }
        let batches = std::mem::take(&mut self.waiting);
        (self.waiting_bytes, self.due) = (0, None);
        let row_count = batches.iter().map(RecordBatch::num_rows).sum::<usize>() as i64;
        let data = Bytes::from(self.encoder.encode(&batches)?);
        self.size.add(data.len())?;
        let chunk_bytes = if self.execution.chunked { CHUNK_BYTES } else { MAX_MESSAGE_BYTES - (1 << 20) };
        let chunks = data.len().div_ceil(chunk_bytes);
        if chunks > 1 && !self.execution.chunked {
            return Err(Error::unsupported("sending rows this large to a client that takes no chunked batches"));
        }
        for (index, chunk) in data.chunks(chunk_bytes).enumerate() {
            let batch = ArrowBatch {
                row_count,
                data: data.slice_ref(chunk),
                start_offset: Some(self.sent_rows),
                chunk_index: Some(index as i64),
                num_chunks_in_batch: Some(chunks as i64),
            };
            self.execution.send(ResponseType::ArrowBatch(batch), self.unsent_schema.take()).await;
        }
        self.sent_rows += row_count;
        Ok(())
    }
}
