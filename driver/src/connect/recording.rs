//! Enters each request to execute in the driver's history and in its client's trace.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use fulmen_common::Result;
use fulmen_common::settings::RETAINED_QUERIES;
use fulmen_console::client::JOB_HEADER;
use fulmen_console::redact;
use fulmen_planner::record::shortened;
use fulmen_telemetry::trace;
use tonic::metadata::MetadataMap;
use tracing::Span;
use tracing::field::Empty;

use super::commands::Answer;
use super::operation::Operation;
use super::proto::command::CommandType;
use super::proto::plan::OpType;
use super::proto::relation::RelType;
use super::proto::{self, Relation};
use super::sessions::Client;
use crate::console::history::{Query, Request};

const MAX_SQL_BYTES: usize = 32 << 10;
const MAX_NAME_BYTES: usize = 128;
const MAX_TAGS: usize = 8;
const MAX_STEPS: usize = 24;

pub struct Recording {
    query: Arc<Query>,
    span: Span,
    retained: usize,
    is_check: AtomicBool,
}

impl Recording {
    pub fn begin(client: &Client, operation: &Arc<Operation>, plan: &OpType, metadata: &MetadataMap) -> Arc<Self> {
        let header = |name: &str| metadata.get(name).and_then(|value| value.to_str().ok());
        let (sql, steps) = describe(plan);
        let sql = sql.map(|sql| shortened(sql.trim(), MAX_SQL_BYTES));
        let span = tracing::info_span!("query", operation = operation.id, db.query.text = Empty, otel.name = Empty);
        let span = trace::child_of(span, header(trace::HEADER));
        if let Some(sql) = sql.as_ref().filter(|_| !span.is_disabled()) {
            span.record("db.query.text", redact::text(sql));
        }
        let (settings, running) = (client.session.settings(), Arc::downgrade(operation));
        let query = Query::new(Request {
            operation_id: operation.id.clone(),
            session_id: client.id.clone(),
            job: header(JOB_HEADER).map(|job| shortened(job, MAX_NAME_BYTES)),
            tags: operation.tags.iter().take(MAX_TAGS).map(|tag| shortened(tag, MAX_NAME_BYTES)).collect(),
            sql,
            steps,
            mode: settings.mode(),
            trace_id: trace::id_of(&span),
            cancel: Box::new(move || running.upgrade().is_some_and(|operation| operation.interrupt())),
        });
        let retained = settings.number(&RETAINED_QUERIES) as usize;
        if retained > 0 {
            query.remember();
        }
        Arc::new(Self { query, span, retained, is_check: AtomicBool::new(false) })
    }

    /// Records the plans that `start` runs on this thread.
    pub fn of(&self, start: impl FnOnce() -> Result<Answer>) -> Result<Answer> {
        let _entered = self.span.enter();
        let answer = if self.retained > 0 { self.query.recorder.of(start) } else { start() };
        self.is_check.store(matches!(answer, Ok(Answer::Checked(_))), Ordering::Relaxed);
        answer
    }

    /// Leaves out what a user would not call a query: a check of SQL, a new view, or the fetch of a command's result.
    pub fn end(&self, outcome: &Result<()>) {
        let (request, is_check) = (&self.query.request, self.is_check.load(Ordering::Relaxed));
        let is_bookkeeping = is_check || (request.sql.is_none() && matches!(request.steps[..], [] | [LOCAL_DATA]));
        if let Err(error) = outcome {
            trace::fail(&self.span, redact::text(&shortened(&error.to_string(), MAX_SQL_BYTES)));
        } else if is_bookkeeping && self.query.recorder.count() == 0 {
            self.span.record("otel.name", "analyze");
            return self.query.forget();
        }
        self.query.finish(outcome, self.retained);
    }
}

const LOCAL_DATA: &str = "createDataFrame";

/// The SQL from which a request starts, and the DataFrame calls along its first inputs.
fn describe(plan: &OpType) -> (Option<&str>, Vec<&'static str>) {
    let (action, mut next) = match plan {
        OpType::Root(relation) => (None, Some(relation)),
        OpType::Command(proto::Command { command_type: Some(command) }) => match command {
            #[expect(deprecated, reason = "Spark 3.5 clients send the statement this way")]
            CommandType::SqlCommand(proto::SqlCommand { input: None, sql, .. }) => return (Some(sql), Vec::new()),
            CommandType::SqlCommand(command) => (None, command.input.as_ref()),
            CommandType::WriteOperation(write) => (Some("write"), write.input.as_ref()),
            CommandType::WriteOperationV2(write) => (Some("writeTo"), write.input.as_ref()),
            CommandType::CheckpointCommand(checkpoint) => (Some("checkpoint"), checkpoint.relation.as_ref()),
            _ => (None, None),
        },
        _ => (None, None),
    };
    let (mut sql, mut steps) = (None, Vec::from_iter(action));
    while let Some(kind) = next.take().and_then(|relation| relation.rel_type.as_ref()) {
        match kind {
            RelType::Sql(text) => sql = Some(text.query.as_str()),
            RelType::WithRelations(with) => next = with.root.as_deref(),
            _ if steps.len() == MAX_STEPS => steps.push("…"),
            _ => {
                let (name, input) = step(kind);
                steps.push(name);
                next = input;
            }
        }
    }
    steps.reverse();
    (sql, steps)
}

fn step(kind: &RelType) -> (&'static str, Option<&Relation>) {
    macro_rules! steps {
        ($($variant:ident.$input:ident $name:literal,)*) => {
            match kind {
                $(RelType::$variant(call) => ($name, call.$input.as_deref()),)*
                RelType::Read(_) => ("read", None),
                RelType::Range(_) => ("range", None),
                RelType::Catalog(_) => ("catalog", None),
                RelType::LocalRelation(_)
                | RelType::CachedLocalRelation(_)
                | RelType::ChunkedCachedLocalRelation(_) => (LOCAL_DATA, None),
                _ => ("DataFrame", None),
            }
        };
    }
    steps! {
        Aggregate.input "agg", CoGroupMap.input "cogroup", CollectMetrics.input "observe", Deduplicate.input "distinct",
        Describe.input "describe", Drop.input "drop", DropNa.input "dropna", FillNa.input "fillna",
        Filter.input "filter", GroupMap.input "applyInPandas", Hint.input "hint", HtmlString.input "show",
        Join.left "join", LateralJoin.left "lateralJoin", Limit.input "limit", MapPartitions.input "mapInPandas",
        Offset.input "offset", Project.input "select", Repartition.input "repartition",
        RepartitionByExpression.input "repartition", Replace.input "replace", Sample.input "sample",
        SetOp.left_input "set operation", ShowString.input "show", Sort.input "sort", SubqueryAlias.input "alias",
        Summary.input "summary", Tail.input "tail", ToDf.input "toDF", ToSchema.input "to", Unpivot.input "unpivot",
        WithColumns.input "withColumn", WithColumnsRenamed.input "withColumnRenamed",
    }
}
