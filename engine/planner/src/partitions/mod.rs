//! Gives rows the number of their Spark partition where something depends on it; see [`fulmen_plan::partitions`].
//!
//! The result of a join, an aggregate, a window, a sort or a limit is one partition, as small ones are in Spark.

mod arrange;
mod dealing;
mod files;
mod functions;
mod hints;
mod shuffles;

use std::collections::HashMap;

use fulmen_common::{DataType, Result, Settings};
use fulmen_plan::partitions::{Arrangement, Step, call, int};
use fulmen_plan::stored::StoredOrigin;
use fulmen_plan::{
    AggregateFunction, Apply, ArithmeticOp, Column, CteId, EvalMode, Expr, ExprKind, Join, JoinKind, NamedExpr, Node,
    Operation, Plan, ScanColumn, SortKey,
};

pub(crate) use self::dealing::sort_before_dealing;
use self::functions::{evaluate_stateful, observes, resolve_partition_ids};
pub(crate) use self::hints::{can_broadcast, honour_hints, is_hinted, take_hint};
pub(crate) use self::shuffles::shuffle_as_spark;
use crate::stages::range_rows;

/// Leaves a plan that does not mention partitions as it is.
pub(crate) fn resolve(mut plan: Plan, settings: &Settings) -> Result<Plan> {
    let (mut observed, mut arranged, mut has_outer_join, mut is_limited) = (false, false, false, false);
    plan.visit(&mut |plan| {
        observed |= plan.expressions().into_iter().any(observes);
        arranged |= arrangement(plan).is_some();
        is_limited |= matches!(plan.node, Node::Limit { .. });
        has_outer_join |= matches!(plan.node, Node::Join(Join { kind: JoinKind::Left | JoinKind::Right, .. }));
    });
    let is_small = has_outer_join && is_small(&plan);
    if observed || arranged || is_small {
        let output = plan.output();
        Resolver { is_small, is_limited, ..Resolver::new(settings, observed) }
            .walk(&mut plan, Need { numbers: false, order: true })?;
        plan = select(plan, &output);
    }
    Ok(plan)
}

fn is_small(plan: &Plan) -> bool {
    const MAX_ROWS: usize = 1000;
    let mut is_small = true;
    plan.visit(&mut |plan| {
        is_small &= match &plan.node {
            Node::Stored(stored) => stored.origin == StoredOrigin::Local && stored.store.rows() <= MAX_ROWS,
            _ => !plan.children().is_empty(),
        };
    });
    is_small
}

/// The plan, and how many partitions it has. If there are several, a last column is added that numbers them.
pub fn with_partition_numbers(mut plan: Plan, settings: &Settings) -> Result<(Plan, u32)> {
    let mut exprs: Vec<_> = plan.output().iter().map(NamedExpr::pass_through).collect();
    let numbers = Resolver::new(settings, true).distributed(&mut plan, Need::ALL)?;
    exprs.extend(numbers.column.as_ref().map(NamedExpr::pass_through));
    Ok((plan.project(exprs), numbers.partitions))
}

/// What the operators above a plan can tell about it.
#[derive(Clone, Copy)]
struct Need {
    numbers: bool,
    order: bool,
}

impl Need {
    const ALL: Self = Self { numbers: true, order: true };
    const NOTHING: Self = Self { numbers: false, order: false };
}

/// The partitions of a plan's rows. It means nothing unless their numbers were needed.
#[derive(Clone)]
struct Numbers {
    /// There is none for one partition.
    column: Option<Column>,
    partitions: u32,
    /// Whether each stream of rows holds whole partitions.
    aligned: bool,
    /// For local data, which is one partition until it is distributed: how many it then has.
    slices: Option<u32>,
}

impl Numbers {
    const SINGLE: Self = Self { column: None, partitions: 1, aligned: false, slices: None };

    fn of(column: Column, partitions: u32) -> Self {
        Self { column: Some(column), partitions, ..Self::SINGLE }
    }

    /// Adds a column with the value `number` to the plan.
    fn computed(plan: &mut Plan, number: Expr, partitions: u32) -> Self {
        if partitions == 1 {
            return Self::SINGLE;
        }
        let column = number_column();
        let mut exprs: Vec<_> = plan.output().iter().map(NamedExpr::pass_through).collect();
        exprs.push(NamedExpr { column: column.clone(), expr: number });
        *plan = plan.take().project(exprs);
        Self::of(column, partitions)
    }

    fn expr(&self) -> Expr {
        self.column.as_ref().map_or_else(|| int(0), Column::expr)
    }

    fn align(&mut self, plan: &mut Plan) {
        if !std::mem::replace(&mut self.aligned, true) {
            add_step(plan, Step::Align { partitions: self.partitions }, vec![self.expr()], Vec::new());
        }
    }

    /// As [`Self::align`], but into several streams, at the cost of holding all rows. That pays before Python.
    fn spread(&mut self, plan: &mut Plan) {
        let is_spread =
            matches!(plan.node, Node::Apply(Apply { operation: Operation::Partitionwise(Step::Regroup { .. }), .. }));
        if self.column.is_some() && !is_spread {
            add_step(plan, Step::Regroup { partitions: self.partitions }, vec![self.expr()], Vec::new());
            self.aligned = true;
        }
    }
}

struct Resolver<'a> {
    settings: &'a Settings,
    /// Whether anything in the plan reads partitions' numbers.
    observed: bool,
    /// Whether the plan reads only a little local data. Spark then broadcasts the padded side of an outer join, and so
    /// keeps the order of the other, as people who look at a few rows expect.
    is_small: bool,
    /// Whether the plan may need only its first rows.
    is_limited: bool,
    ctes: HashMap<CteId, Numbers>,
}

impl<'a> Resolver<'a> {
    fn new(settings: &'a Settings, observed: bool) -> Self {
        Self { settings, observed, is_small: false, is_limited: false, ctes: HashMap::new() }
    }

    /// The plan may gain output columns.
    #[recursive::recursive]
    fn walk(&mut self, plan: &mut Plan, need: Need) -> Result<Numbers> {
        if arrangement(plan).is_some() {
            return self.arrange(plan, need);
        }
        let parallelism = self.settings.default_parallelism();
        let local =
            |rows: usize| Numbers { slices: Some(rows.clamp(1, parallelism as usize) as u32), ..Numbers::SINGLE };
        Ok(match &mut plan.node {
            Node::Union { .. } => self.union(plan, need)?,
            Node::With { id, definition, body } => {
                let numbers = self.distributed(definition, Need { numbers: self.observed, order: true })?;
                self.ctes.insert(*id, numbers);
                self.walk(body, need)?
            }
            Node::Join(_) => self.join(plan, need)?,
            Node::Scan(scan) if need.numbers => files::number(scan, self.settings),
            Node::Range { .. } if need.numbers => slice_range(plan, parallelism),
            Node::Values { rows, .. } => local(rows.len()),
            Node::Stored(stored) => match stored.origin {
                StoredOrigin::Local => local(stored.store.rows()),
                StoredOrigin::Computed { partitions: partitions @ 2.. } if need.numbers => {
                    let column = number_column();
                    stored.columns.push(ScanColumn { column: column.clone(), field: stored.store.width() - 1 });
                    Numbers::of(column, partitions)
                }
                StoredOrigin::Computed { .. } => Numbers::SINGLE,
            },
            Node::CteRef { id, columns } => match self.ctes.get(id).filter(|_| need.numbers) {
                Some(Numbers { column: Some(defined), partitions, .. }) => {
                    let column = defined.renewed();
                    columns.push((column.clone(), defined.id));
                    Numbers::of(column, *partitions)
                }
                _ => Numbers::SINGLE,
            },
            _ => self.unary(plan, need)?,
        })
    }

    /// As [`Self::walk`], for a reader that gets local data in several partitions.
    fn distributed(&mut self, plan: &mut Plan, need: Need) -> Result<Numbers> {
        let numbers = self.walk(plan, need)?;
        Ok(match numbers.slices {
            Some(partitions @ 2..) if need.numbers => {
                let column = number_column();
                add_step(plan, Step::Slice { partitions }, Vec::new(), vec![column.clone()]);
                Numbers { aligned: true, ..Numbers::of(column, partitions) }
            }
            _ => Numbers { slices: None, ..numbers },
        })
    }

    fn unary(&mut self, plan: &mut Plan, need: Need) -> Result<Numbers> {
        let observer = plan.expressions().into_iter().any(observes);
        let (keeps_partitions, shows_order) = match &plan.node {
            Node::Project { .. } | Node::Filter { .. } => (true, need.order),
            Node::Apply(apply) if apply.operation.is_row_wise() => (apply.operation.keeps_input(), need.order),
            Node::Apply(apply) => (observer && apply.operation.keeps_input(), true),
            Node::Aggregate(aggregate) => {
                let follows_order = |function: &AggregateFunction| {
                    matches!(function, AggregateFunction::First { .. } | AggregateFunction::Library(_))
                };
                (false, aggregate.calls.iter().any(|call| follows_order(&call.function)))
            }
            Node::Sort { .. } => (false, false),
            _ => (false, true),
        };
        let wanted = Need { numbers: observer || (keeps_partitions && need.numbers), order: observer || shows_order };
        let stays_local = matches!(plan.node, Node::Project { .. } | Node::Filter { .. } | Node::Limit { .. });
        let Some(input) = plan.children_mut().pop() else { return Ok(Numbers::SINGLE) };
        let mut numbers = if stays_local { self.walk(input, wanted)? } else { self.distributed(input, wanted)? };
        if let Node::Apply(Apply { operation: Operation::Python(_), input, .. }) = &mut plan.node
            && observer
            && !self.is_limited
        {
            numbers.spread(input);
        }
        if observer {
            evaluate_stateful(plan, &mut numbers)?;
        }
        if let (Node::Project { exprs, .. }, Some(column), true) = (&mut plan.node, &numbers.column, need.numbers) {
            exprs.push(NamedExpr::pass_through(column));
        }
        Ok(if keeps_partitions { numbers } else { Numbers { slices: numbers.slices, ..Numbers::SINGLE } })
    }

    fn join(&mut self, plan: &mut Plan, need: Need) -> Result<Numbers> {
        resolve_partition_ids(plan, &int(0))?;
        let Node::Join(join) = &mut plan.node else { return Ok(Numbers::SINGLE) };
        let (kept, other) = match join.kind {
            JoinKind::Right => (&mut join.right, &mut join.left),
            _ => (&mut join.left, &mut join.right),
        };
        let order = self.is_small && need.order && matches!(join.kind, JoinKind::Left | JoinKind::Right);
        self.walk(other, Need::NOTHING)?;
        self.walk(kept, Need { numbers: false, order })?;
        if order {
            let row = Column::new("row", DataType::Long, false);
            let count = call("monotonically_increasing_id", vec![int(0)], DataType::Long);
            Numbers::SINGLE.clone().align(kept);
            add_step(kept, Step::Evaluate, vec![int(0), count], vec![row.clone()]);
            let keys = vec![SortKey { expr: row.expr(), descending: false, nulls_first: true }];
            *plan = Node::Sort { input: plan.take().into(), keys, limit: None }.into();
        }
        Ok(Numbers::SINGLE)
    }

    fn union(&mut self, plan: &mut Plan, need: Need) -> Result<Numbers> {
        let Node::Union { inputs, columns } = &mut plan.node else { return Ok(Numbers::SINGLE) };
        let mut before = 0_u32;
        for input in inputs {
            let output = input.output();
            let numbers = self.distributed(input, need)?;
            if need.numbers {
                let number = NamedExpr {
                    column: number_column(),
                    expr: arithmetic(ArithmeticOp::Add, numbers.expr(), int(before)),
                };
                *input = input.take().project(output.iter().map(NamedExpr::pass_through).chain([number]).collect());
                before = before.saturating_add(numbers.partitions);
            } else {
                *input = select(input.take(), &output);
            }
        }
        if !need.numbers {
            return Ok(Numbers::SINGLE);
        }
        let column = number_column();
        columns.push(column.clone());
        Ok(Numbers::of(column, before))
    }
}

fn arrangement(plan: &Plan) -> Option<&Arrangement> {
    match &plan.node {
        Node::Apply(Apply { operation: Operation::Arrange(arrangement), .. }) => Some(arrangement),
        _ => None,
    }
}

fn arithmetic(op: ArithmeticOp, left: Expr, right: Expr) -> Expr {
    let (left, right) = (left.into(), right.into());
    Expr::new(ExprKind::Arithmetic { op, left, right, mode: EvalMode::Legacy }, DataType::Int, false)
}

fn number_column() -> Column {
    Column::new("partition", DataType::Int, false)
}

fn add_step(plan: &mut Plan, step: Step, args: Vec<Expr>, columns: Vec<Column>) {
    *plan = plan.take().apply(Operation::Partitionwise(step), args, columns);
}

fn select(plan: Plan, columns: &[Column]) -> Plan {
    if plan.output() == columns { plan } else { plan.project(columns.iter().map(NamedExpr::pass_through).collect()) }
}

/// Which of `parts` equal runs holds `value`, among `count` values that go from `start` by `step`.
fn slice_of(value: Expr, (start, step, count): (i64, i64, u64), parts: u32) -> Expr {
    let args = vec![value, Expr::long(start), Expr::long(step), Expr::long(count as i64), int(parts)];
    call("slice_of", args, DataType::Int)
}

fn slice_range(plan: &mut Plan, partitions: u32) -> Numbers {
    let Node::Range { column, start, end, step } = &plan.node else { return Numbers::SINGLE };
    let number = slice_of(column.expr(), (*start, *step, range_rows(*start, *end, *step) as u64), partitions);
    Numbers::computed(plan, number, partitions)
}
