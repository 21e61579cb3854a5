//! Runs a recursive CTE level by level.

use std::sync::Arc;

use arrow::datatypes::SchemaRef;
use datafusion::execution::TaskContext;
use fulmen_common::{Condition, ErrorKind, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::{Column, Expr, Recursion, RowBound};
use futures::{StreamExt, TryStreamExt, stream};

use crate::batch::relabel;
use crate::operator::{Batches, Exec, gather, operator, read};
use crate::relation::Relation;
use crate::sink::fill;
use crate::spill::{Scope, Spool};

const LEVEL_LIMIT: Condition = Condition::new("RECURSION_LEVEL_LIMIT_EXCEEDED", "42836", ErrorKind::Execution);
const ROW_LIMIT: Condition = Condition::new("RECURSION_ROW_LIMIT_EXCEEDED", "42836", ErrorKind::Execution);

/// Makes the operators that compute a level from an operator that gives the one before, any number of times.
pub type NextLevel = Arc<dyn Fn(Exec) -> Result<Exec> + Send + Sync>;

#[derive(Clone)]
struct Levels {
    first: Exec,
    next: NextLevel,
    previous: Option<Arc<Spool>>,
    count: u64,
    rows: u64,
    max_levels: Option<u64>,
    row_bound: RowBound,
    schema: SchemaRef,
    scope: Scope,
}

pub(crate) fn recurse(
    anchor: Relation,
    args: &[Expr],
    recursion: &Recursion,
    next: NextLevel,
    output: Vec<Column>,
) -> Result<Exec> {
    let schema = to_schema(&output);
    // A level is held while the next is computed.
    let scope = Scope { peers: 4, ..anchor.scope() };
    let first = anchor.project(args, output)?.exec;
    let (max_levels, row_bound) = (recursion.max_levels, recursion.rows);
    let inputs = vec![first.clone()];
    let levels =
        Levels { first, next, previous: None, count: 0, rows: 0, max_levels, row_bound, schema: schema.clone(), scope };
    Ok(operator("Recurse", schema, 1, inputs, move |_, _, task| {
        let task = task.clone();
        stream::try_unfold(levels.clone(), move |levels| levels.advance(task.clone())).try_flatten().boxed()
    }))
}

fn replay(level: Arc<Spool>) -> Batches {
    stream::iter(level.replay()).boxed()
}

impl Levels {
    async fn advance(mut self, task: Arc<TaskContext>) -> Result<Option<(Batches, Self)>> {
        if matches!(self.row_bound, RowBound::StopAt(rows) if self.rows >= rows) {
            return Ok(None);
        }
        self.scope.context.check_cancelled()?;
        // Small levels never wait for anything, and would otherwise keep the thread to themselves.
        tokio::task::coop::consume_budget().await;
        let exec = match self.previous.take() {
            Some(previous) => (self.next)(operator("Level", self.schema.clone(), 1, Vec::new(), move |_, _, _| {
                replay(previous.clone())
            }))?,
            None => self.first.clone(),
        };
        let schema = self.schema.clone();
        let batches =
            read(&gather(exec, self.scope.context.threads), 0, &task).map(move |batch| relabel(&schema, batch?));
        let level = Arc::new(fill(batches.boxed(), Spool::new(&self.scope, "recursive CTE")).await?);
        if level.rows == 0 {
            return Ok(None);
        }
        self.count += 1;
        self.rows += level.rows as u64;
        self.check_limits()?;
        self.previous = Some(level.clone());
        Ok(Some((replay(level), self)))
    }

    fn check_limits(&self) -> Result<()> {
        match (self.max_levels, self.row_bound) {
            (Some(levels), _) if self.count > levels => Err(LEVEL_LIMIT.error(format!(
                "A recursive CTE has more than {levels} levels. Allow more with MAX RECURSION LEVEL or \
                 spark.sql.cteRecursionLevelLimit."
            ))),
            (_, RowBound::FailAt(rows)) if self.rows >= rows => Err(ROW_LIMIT.error(format!(
                "A recursive CTE has reached {rows} rows. Allow more with LIMIT, LIMIT ALL or \
                 spark.sql.cteRecursionRowLimit."
            ))),
            _ => Ok(()),
        }
    }
}
