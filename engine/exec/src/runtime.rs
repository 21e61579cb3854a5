//! Lowers plan nodes to operators, and runs them.

use std::collections::HashMap;
use std::panic::AssertUnwindSafe;
use std::sync::{Arc, LazyLock};

use datafusion::execution::SendableRecordBatchStream;
use fulmen_common::{Error, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::{Apply, Column, CteId, Expr, Node, Operation, Plan};
use futures::{StreamExt, stream};
use tokio::runtime::{Builder, Runtime};

use crate::operator::{Exec, concatenate, gather, partitions, read, read_ahead, to_stream};
use crate::relation::Relation;
use crate::runtime_filter::RuntimeFilters;
use crate::watch::{Account, watch};
use crate::{QueryContext, aggregate, cte, join, scan, sort, sources, unnest, window};

/// A join can compute for a long time without yielding, so operators do not run on the threads that serve requests.
/// There are more workers than cores, so that one such query does not hold up all others.
static WORKERS: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    Builder::new_multi_thread().worker_threads(2 * cores).thread_name("operator").enable_all().build()
});

/// Builds the operators of one plan, a node at a time, so that the caller may give some nodes to another runtime.
/// They can be run once.
pub struct DefaultRuntime {
    context: Arc<QueryContext>,
    ctes: HashMap<CteId, Relation>,
    runtime_filters: RuntimeFilters,
}

impl DefaultRuntime {
    pub fn new(context: Arc<QueryContext>) -> Self {
        Self { context, ctes: HashMap::new(), runtime_filters: RuntimeFilters::default() }
    }

    /// Makes the definition of a `With` known. This comes before any node of its body is lowered.
    pub fn define(&mut self, id: CteId, definition: &Plan, exec: Exec) {
        let relation =
            Relation { exec, columns: definition.output(), node: definition.id, context: self.context.clone() };
        self.ctes.insert(id, cte::materialize(relation));
    }

    /// `inputs` are the operators of the node's children. A `With` takes only its body's, and an `Input` takes its
    /// source.
    pub fn lower(&mut self, plan: &Plan, inputs: Vec<Exec>) -> Result<Exec> {
        let output = plan.output();
        let exec = match &plan.node {
            Node::Scan(node) => scan::scan(node, &mut self.runtime_filters, &self.context)?,
            Node::Values { columns, rows } => sources::values(columns, rows)?,
            Node::Stored(node) => crate::partitions::stored(node, &output, self.context.threads),
            Node::Range { column, start, end, step } => {
                sources::range(column, *start, *end, *step, self.context.threads)?
            }
            Node::Input { .. } | Node::With { .. } | Node::Union { .. } => self.concatenate(&output, inputs),
            Node::CteRef { id, columns } => {
                let definition = self.ctes.get(id).ok_or_else(|| Error::internal("A CTE is read outside its scope"))?;
                let exprs = columns.iter().map(|(column, source)| Column { id: *source, ..column.clone() }.expr());
                definition.clone().project(&exprs.collect::<Vec<Expr>>(), output.clone())?.exec
            }
            _ => self.transform(plan, &output, inputs)?.exec,
        };
        Ok(watch(exec, to_schema(&output), Account::Output(plan.id), &self.context))
    }

    /// Lowers a recursive CTE, whose step the caller lowers anew for each level.
    pub fn recurse(&self, plan: &Plan, anchor: Exec, next: crate::NextLevel) -> Result<Exec> {
        let Node::Apply(Apply { input, operation: Operation::Recurse(recursion), args, columns }) = &plan.node else {
            return Err(Error::internal("The node is no recursion"));
        };
        let anchor = Relation { exec: anchor, columns: input.output(), node: plan.id, context: self.context.clone() };
        let exec = crate::recursion::recurse(anchor, args, recursion, next, columns.clone())?;
        Ok(watch(exec, to_schema(columns), Account::Output(plan.id), &self.context))
    }

    /// Inputs of one partition each stay one, so that small queries run in one task and keep their order.
    fn concatenate(&self, output: &[Column], inputs: Vec<Exec>) -> Exec {
        let is_serial = self.context.threads == 1 || inputs.iter().all(|input| partitions(input) <= 1);
        let all = concatenate(to_schema(output), inputs);
        if is_serial { gather(all, 1) } else { all }
    }

    fn transform(&mut self, plan: &Plan, output: &[Column], inputs: Vec<Exec>) -> Result<Relation> {
        let context = &self.context;
        let relation = |(child, exec): (&Plan, Exec)| Relation {
            exec,
            columns: child.output(),
            node: plan.id,
            context: context.clone(),
        };
        let mut inputs = plan.children().into_iter().zip(inputs).map(relation);
        let mut input = || inputs.next().ok_or_else(|| Error::internal("A plan node lacks an input"));
        match &plan.node {
            Node::Filter { predicate, .. } => input()?.filter(predicate),
            Node::Project { exprs, .. } => input()?.project(exprs.iter().map(|named| &named.expr), output.to_vec()),
            Node::Join(node) => join::join(node, input()?, input()?, &mut self.runtime_filters),
            Node::Aggregate(node) => aggregate::aggregate(input()?, &node.keys, &node.calls),
            Node::Expand(node) => input()?.expand(&node.projections, output.to_vec()),
            Node::Window(node) => window::window(input()?, node, output.to_vec()),
            Node::Apply(node) => apply(input()?, node, output.to_vec()),
            Node::Sort { keys, limit, .. } => sort::sort(input()?, keys, *limit),
            Node::Limit { offset, limit, .. } => Ok(input()?.limit(*offset, *limit)),
            _ => Err(Error::internal("A source was lowered as a transformation")),
        }
    }
}

fn apply(input: Relation, node: &Apply, output: Vec<Column>) -> Result<Relation> {
    match &node.operation {
        Operation::Arrange(_) => Ok(input),
        Operation::Recurse(_) => Err(Error::internal("A recursion was lowered without its step")),
        Operation::Write { target, task } => crate::write::write(input, target, *task, &node.args, output),
        Operation::Discard => crate::write::discard(input, &node.args),
        Operation::Partitionwise(step) => crate::partitions::step(input, step, &node.args, output),
        Operation::Python(call) => crate::python::python(input, call, node, output),
        Operation::Unnest { position, outer } => unnest::unnest(input, &node.args[0], *position, *outer, output),
    }
}

/// The rows of all partitions, in order. The stream ends with its first error, and turns a panic or the query's
/// cancellation into one. Dropping it stops the work.
pub fn execute(exec: Exec, context: &Arc<QueryContext>) -> Result<SendableRecordBatchStream> {
    let schema = exec.schema();
    let mut batches = read(&gather(exec.clone(), context.threads), 0, &context.task_context()?);
    // A lone native region has threads of its own, and a query on one thread stays on its caller's.
    if context.threads > 1 && !exec.children().is_empty() {
        batches = read_ahead(batches, 1, WORKERS.as_ref().map_err(Error::internal)?.handle());
    }
    // Shared state, such as a hash table's memory, lives as long as the operators.
    let state = Some((AssertUnwindSafe(batches).catch_unwind(), exec, context.clone()));
    let results = stream::unfold(state, |state| async {
        let (mut batches, exec, context) = state?;
        let batch = match context.cancel.run_until_cancelled(batches.next()).await {
            Some(next) => next?.unwrap_or_else(|panic| Err(Error::from_panic(&*panic))),
            None => Err(context.check_cancelled().err()?),
        };
        let state = batch.is_ok().then_some((batches, exec, context));
        Some((batch, state))
    });
    Ok(to_stream(schema, results.fuse().boxed()))
}
