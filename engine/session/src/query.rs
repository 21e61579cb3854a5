//! From an analyzed plan to its rows: optimise, then run here or on executors.

use std::fmt::Write;
use std::sync::Arc;
use std::time::Instant;

use arrow::array::RecordBatch;
use fulmen_ast::ExplainMode;
use fulmen_common::settings::EXECUTION;
use fulmen_common::{Condition, Error, ErrorKind, Field, Result, Settings};
use fulmen_exec::QueryContext;
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::compact::batch_bytes;
use fulmen_plan::scalar::{read, to_array};
use fulmen_plan::{Column, Node, Plan, Value, from_datafusion, new_batch};
use fulmen_planner::record::{self, Recorder, Run, Subject};
use fulmen_planner::stages::{self, StageRunner, StagedPlan};
use futures::stream::BoxStream;
use futures::{StreamExt, TryStreamExt};
use itertools::Itertools;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

use crate::ResultSize;
use crate::cache::CacheView;
use crate::checked::EarlyPlan;
use crate::threads::drive;

const NO_EXECUTORS: Condition = Condition::new("NO_EXECUTORS", "57P03", ErrorKind::Execution);

/// Columns have the types that `fulmen_plan::arrow_types` gives. Dropping the stream stops the query.
pub type Batches = BoxStream<'static, Result<RecordBatch>>;

/// An analyzed plan, with the settings that held when it was analyzed.
pub struct Query {
    pub(crate) plan: Plan,
    pub(crate) settings: Settings,
    pub(crate) stages: Option<Arc<dyn StageRunner>>,
    /// The count of changes to settings and views before it was analyzed.
    pub(crate) changes: u64,
    pub(crate) cache: CacheView,
    /// Whatever changes `plan` must drop this.
    pub(crate) early: Option<EarlyPlan>,
}

/// An optimised plan, and where it runs.
enum Planned {
    Local(Arc<Plan>),
    Staged(Arc<StagedPlan>, Arc<dyn StageRunner>),
}

/// A plan of literal rows.
pub fn values(fields: &[Field], rows: Vec<Vec<Value>>) -> Plan {
    Node::Values { columns: fields.iter().map(Column::of).collect(), rows: rows.into() }.into()
}

impl Query {
    pub fn constant(fields: &[Field], rows: Vec<Vec<Value>>) -> Self {
        Self {
            plan: values(fields, rows),
            settings: Settings::default(),
            stages: None,
            changes: 0,
            cache: CacheView::default(),
            early: None,
        }
    }

    /// Another plan, to run as this one would.
    pub(crate) fn with_plan(&self, plan: Plan) -> Self {
        let (settings, stages, cache) = (self.settings.clone(), self.stages.clone(), self.cache.clone());
        Self { plan, settings, stages, changes: self.changes, cache, early: None }
    }

    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn fields(&self) -> Vec<Field> {
        self.plan.output().iter().map(Column::field).collect()
    }

    /// Keeps only the first `rows`.
    pub fn limit(mut self, rows: u64) -> Self {
        self.early = None;
        self.plan = match self.plan.node {
            Node::Values { columns, rows: all } => {
                Node::Values { columns, rows: all.iter().take(rows as usize).cloned().collect() }.into()
            }
            Node::Stored(ref stored) if stored.store.rows() as u64 <= rows => self.plan,
            _ => Node::Limit { input: self.plan.into(), offset: 0, limit: Some(rows) }.into(),
        };
        self
    }

    /// Plans the query, which then runs as fast as the stream is read.
    pub fn start(mut self, cancel: &CancellationToken) -> Result<Batches> {
        // These need no engine, so a command's result can be read whatever the settings are.
        if let Node::Values { columns, rows } = &self.plan.node {
            return Ok(futures::stream::iter([constant_batch(columns, rows)]).boxed());
        }
        self.read_caches(Some(cancel))?;
        if let Node::Stored(stored) = &self.plan.node {
            let (store, fields) = (stored.store.clone(), stored.fields());
            let batches = (0..store.chunks()).map(move |chunk| store.read(chunk, &fields));
            return drive(futures::stream::iter(batches), cancel.child_token());
        }
        let (context, began) = (self.context(cancel, Recorder::is_on()), record::now());
        self.optimize(&context)?.start(&context, began)
    }

    /// Runs the query to its end, blocking the thread.
    pub fn collect(self, cancel: &CancellationToken) -> Result<Vec<RecordBatch>> {
        let mut size = ResultSize::new(&self.settings);
        let batches =
            self.start(cancel)?.map(|batch| batch.and_then(|batch| size.add(batch_bytes(&batch)).map(|()| batch)));
        Handle::current().block_on(batches.try_collect())
    }

    /// As [`Self::collect`], for a few rows.
    pub fn rows(self, cancel: &CancellationToken) -> Result<Vec<Vec<Value>>> {
        let row = |batch: &RecordBatch, row| batch.columns().iter().map(|column| read(column, row)).collect();
        self.collect(cancel)?.iter().flat_map(|batch| (0..batch.num_rows()).map(|index| row(batch, index))).collect()
    }

    pub fn explain(mut self, mode: ExplainMode, cancel: &CancellationToken) -> Result<String> {
        let context = self.context(cancel, mode == ExplainMode::Analyze);
        let mut text = String::new();
        if mode == ExplainMode::Extended {
            let fields = self.fields().iter().map(|field| format!("{}: {}", field.name, field.data_type)).join(", ");
            let plan = fulmen_planner::explain_logical(&self.plan);
            text = format!("== Analyzed Logical Plan ==\n{fields}\n{plan}\n");
        }
        self.read_caches((mode == ExplainMode::Analyze).then_some(cancel))?;
        let (began, since) = (Instant::now(), record::now());
        let planned = self.optimize(&context)?;
        let planning = began.elapsed();
        if mode != ExplainMode::Analyze {
            return Ok(text + &planned.explain(&context)?);
        }
        let count = planned.start(&context, since)?.try_fold(0, async |rows, batch| Ok(rows + batch.num_rows()));
        let rows = Handle::current().block_on(count)?;
        let running = began.elapsed() - planning;
        text = planned.explain(&context)?;
        writeln!(text, "\nRows: {rows}, planning: {planning:.1?}, execution: {running:.1?}")
            .map_err(Error::internal)?;
        Ok(text)
    }

    pub(crate) fn context(&self, cancel: &CancellationToken, profiled: bool) -> Arc<QueryContext> {
        Arc::new(QueryContext {
            profile: profiled.then(Arc::default),
            cancel: cancel.child_token(),
            ..QueryContext::new(self.settings.clone(), fulmen_functions::library())
        })
    }

    fn optimize(self, context: &Arc<QueryContext>) -> Result<Planned> {
        if self.stages.is_none() && self.settings.is(&EXECUTION, "staged") {
            return Err(NO_EXECUTORS.error(format!(
                "\"{}\" is staged, but this driver takes no executors. Set it to auto or local, or start a driver with \
                 `fulmen serve --executors N`.",
                EXECUTION.key
            )));
        }
        let plan = match self.early.and_then(|early| early.wait(&context.cancel)) {
            Some(plan) => plan,
            None => fulmen_planner::optimize(self.plan, context)?,
        };
        if let Some(runner) = self.stages
            && let Some(staged) = stages::choose(&plan, &*runner, &self.settings)?
        {
            return Ok(Planned::Staged(staged, runner));
        }
        Ok(Planned::Local(plan.into()))
    }
}

impl Planned {
    /// `began` is when the optimizer did.
    fn start(&self, context: &Arc<QueryContext>, began: u64) -> Result<Batches> {
        let subject = match self {
            Self::Local(plan) => Subject::Local(plan.clone()),
            Self::Staged(plan, _) => Subject::Staged(plan.clone()),
        };
        let running = Run::start(subject, context, began);
        let stream = match self {
            Self::Local(plan) => fulmen_planner::execute(fulmen_planner::lower(plan, &[], context)?, context)?,
            Self::Staged(plan, runner) => runner.run(plan.clone(), context, &running.run)?,
        };
        let stream = stream.inspect_ok(move |batch| running.count(batch.num_rows()));
        drive(stream.map_err(from_datafusion), context.cancel.clone())
    }

    fn explain(&self, context: &Arc<QueryContext>) -> Result<String> {
        let plan = match self {
            Self::Local(plan) => fulmen_planner::explain(plan, context),
            Self::Staged(plan, _) => stages::explain(plan, context)?,
        };
        Ok(format!("== Physical Plan ==\n{plan}"))
    }
}

fn constant_batch(columns: &[Column], rows: &[Vec<Value>]) -> Result<RecordBatch> {
    let array = |(index, column): (usize, &Column)| {
        to_array(&rows.iter().map(|row| row[index].clone()).collect_vec(), &column.data_type)
    };
    let arrays = columns.iter().enumerate().map(array).try_collect()?;
    new_batch(&to_schema(columns), arrays, rows.len())
}
