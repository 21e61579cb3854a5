//! The `ExecutePlan` RPC: runs a relation or a command, and feeds its responses to the operation.
//!
//! PySpark answers every response with an RPC that releases it, so a small result takes as few as the protocol allows.

use std::sync::Arc;
use std::time::Duration;

use arrow::array::RecordBatch;
use bytes::Bytes;
use fulmen_common::settings::TIME_ZONE;
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::Value;
use fulmen_session::show::Layout;
use fulmen_session::{Batches, Outcome, Query, Session, catch_panics, off_thread};
use futures::TryStreamExt;
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;

use super::batches::{Encoder, split};
use super::conditions::{required, unsupported_variant};
use super::operation::Operation;
use super::proto::command::CommandType;
use super::proto::execute_plan_response::{ArrowBatch, ResponseType, ResultComplete, SqlCommandResult};
use super::proto::plan::OpType;
use super::proto::relation::RelType;
use super::sessions::Client;
use super::types::schema_to_proto;
use super::{MAX_MESSAGE_BYTES, catalog, lower, proto};

/// Small batches are joined and large ones cut to about this size.
const TARGET_BATCH_BYTES: usize = 2 << 20;

/// How long rows wait for others to fill their message.
const MAX_DELAY: Duration = Duration::from_millis(200);

/// For clients that can put a batch together from several messages.
const CHUNK_BYTES: usize = 16 << 20;

pub struct Execution {
    pub client: Arc<Client>,
    pub operation: Arc<Operation>,
    pub chunked: bool,
    /// Whether the client keeps the query that it had checked. Others need it sent back.
    pub keeps_queries: bool,
}

enum Answer {
    Nothing,
    /// A SQL query that is free of errors, as it came.
    Checked(Box<proto::Relation>),
    /// The rows of a SQL command, as local data.
    CommandResult(Box<proto::Relation>),
    Rows(Vec<Field>, Batches),
}

impl Execution {
    pub async fn run(self, plan: OpType) {
        let work = self.operation.cancel.run_until_cancelled(catch_panics(self.respond(plan)));
        if let Some(outcome) = work.await {
            if let Err(error) = &outcome {
                tracing::debug!(operation = self.operation.id, %error, "failed");
            }
            self.operation.finish(outcome);
        }
    }

    async fn respond(&self, plan: OpType) -> Result<()> {
        let (session, cancel) = (self.client.session.clone(), self.operation.cancel.clone());
        match off_thread(move || start(&session, plan, &cancel)).await? {
            Answer::Nothing => {}
            Answer::Checked(_) if self.keeps_queries => {}
            Answer::Checked(relation) | Answer::CommandResult(relation) => {
                self.send(ResponseType::SqlCommandResult(SqlCommandResult { relation: Some(*relation) }), None).await;
            }
            Answer::Rows(fields, batches) => self.send_rows(&fields, batches).await?,
        }
        if self.operation.reattachable {
            self.send(ResponseType::ResultComplete(ResultComplete {}), None).await;
        }
        Ok(())
    }

    async fn send(&self, content: ResponseType, schema: Option<proto::DataType>) {
        let response = proto::ExecutePlanResponse {
            session_id: self.client.id.clone(),
            server_side_session_id: self.client.server_id.clone(),
            response_type: Some(content),
            schema,
            ..Default::default()
        };
        self.operation.push(response).await;
    }

    async fn send_rows(&self, fields: &[Field], mut batches: Batches) -> Result<()> {
        let mut sender = RowSender {
            execution: self,
            encoder: Encoder::new(fields, self.client.session.settings().text(&TIME_ZONE)),
            unsent_schema: Some(schema_to_proto(fields)),
            sent_rows: 0,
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

fn start(session: &Session, plan: OpType, cancel: &CancellationToken) -> Result<Answer> {
    match plan {
        OpType::Root(relation) => {
            let query = root_query(session, &relation, cancel)?;
            Ok(Answer::Rows(query.fields(), query.start(cancel)?))
        }
        OpType::Command(command) => match required(command.command_type, "command")? {
            CommandType::SqlCommand(command) => sql_command(session, command, cancel),
            CommandType::CreateDataframeView(view) => {
                let relation = lower::relation(required(view.input.as_ref(), "input")?, &session.settings())?;
                session.create_view(&lower::view_name(&view.name)?, &relation, view.is_global, view.replace)?;
                Ok(Answer::Nothing)
            }
            other => Err(unsupported_variant("command", &other)),
        },
        OpType::CompressedOperation(_) => Err(Error::unsupported("compressed plans")),
    }
}

/// The relations that act when they are run can only be the whole plan.
fn root_query(session: &Session, relation: &proto::Relation, cancel: &CancellationToken) -> Result<Query> {
    match &relation.rel_type {
        Some(RelType::Sql(sql)) => {
            let text = lower::sql_text(sql)?;
            session.take_checked(text).map_or_else(|| session.sql(text, cancel).map(Outcome::into_query), Ok)
        }
        Some(RelType::ShowString(show)) => {
            let (max_rows, truncate) = (show.num_rows.max(0) as usize, show.truncate.max(0) as usize);
            let input = root_query(session, required(show.input.as_deref(), "input")?, cancel)?;
            let text = input.show(Layout { max_rows, truncate, vertical: show.vertical }, cancel)?;
            let field = Field::new("show_string", DataType::String, false);
            Ok(Query::constant(&[field], vec![vec![Value::String(text.into())]]))
        }
        Some(RelType::Catalog(request)) => catalog::answer(session, request),
        _ => session.analyze(&lower::relation(relation, &session.settings())?),
    }
}

fn sql_command(session: &Session, mut command: proto::SqlCommand, cancel: &CancellationToken) -> Result<Answer> {
    let input = command.input.take().unwrap_or_else(|| {
        #[expect(deprecated, reason = "Spark 3.5 clients send the statement this way")]
        let proto::SqlCommand { sql: query, args, pos_args, named_arguments, pos_arguments, .. } = command;
        #[expect(deprecated)]
        relation_of(RelType::Sql(proto::Sql { query, args, pos_args, named_arguments, pos_arguments }))
    });
    let Some(RelType::Sql(sql)) = &input.rel_type else {
        session.analyze(&lower::relation(&input, &session.settings())?)?;
        return Ok(Answer::Checked(input.into()));
    };
    match session.sql(lower::sql_text(sql)?, cancel)? {
        Outcome::Query(query) => {
            session.keep_checked(sql.query.clone(), query);
            Ok(Answer::Checked(input.into()))
        }
        Outcome::Command(result) => {
            let data = Encoder::new(&result.fields(), "UTC").encode(&result.collect(cancel)?)?;
            let local = proto::LocalRelation { data: Some(data.into()), schema: None };
            Ok(Answer::CommandResult(relation_of(RelType::LocalRelation(local)).into()))
        }
    }
}

fn relation_of(kind: RelType) -> proto::Relation {
    proto::Relation { common: None, rel_type: Some(kind) }
}
