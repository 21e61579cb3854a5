//! Aggregates: in place, in two phases around a shuffle, or after a shuffle of their input.

use fulmen_common::DataType;
use fulmen_plan::{
    Aggregate, AggregateCall, AggregateFunction, Apply, Column, ColumnSet, CompareOp, Expr, ExprKind, NamedExpr, Node,
    NodeId, Operation, Plan, Value,
};
use fulmen_shuffle::Partitioning;

use super::cut::Cutter;
use super::fragment::Fragment;
use super::sizes::Sizes;
use super::walk::columns_read;
use super::{Read, Role};

/// A first phase that keeps nearly all its input only costs. The bar is high, because estimates of groups take keys
/// to be independent and so tend to be too large.
const MAX_GROUPS_PER_ROW: f64 = 0.9;
/// Where they say so, each task groups a share of its rows as a trial, if that is at least half the fewest.
const TRIAL_SHARE: f64 = 1.0 / 32.0;
const FEWEST_TRIAL_ROWS: u64 = 1 << 13;
const MOST_TRIAL_ROWS: u64 = 1 << 18;
const MAX_GROUPS_PER_TRIAL_ROW: f64 = 0.6;
/// For all the rows, as far as the trial lets one predict that.
const MAX_PREDICTED_GROUPS_PER_ROW: f64 = 0.3;
/// A trial counts the groups of one row, of two, and of more, each in a partition.
const GROUP_SIZES: u32 = 3;

impl Cutter {
    /// Brings each group's rows, or what a first phase has made of them, into one task.
    pub(super) fn group(&mut self, plan: &mut Plan, mut input: Fragment) -> Fragment {
        let (id, estimate) = (plan.id, plan.estimated_rows);
        let Node::Aggregate(aggregate) = &mut plan.node else { return input };
        let (keyless, splits) = (aggregate.keys.is_empty(), split_calls(aggregate));
        // Keys with few values would leave a few tasks all the rows, unless a first phase has thinned them.
        let enough = self.shared_keys.get(&id).filter(|_| splits.is_some()).cloned().unwrap_or_default();
        if !input.is_clustered_by(&key_exprs(aggregate)) {
            let groups = if keyless { Some(1.0) } else { estimate };
            let reduces = keyless || groups.is_none_or(|groups| groups <= input.rows * MAX_GROUPS_PER_ROW);
            let splits = match splits {
                Some(splits) if !reduces => match self.try_first_phase(id, aggregate, &input) {
                    Some(pays) => pays.then_some(splits),
                    None => return input,
                },
                splits => splits,
            };
            if let Some((calls, merging)) = splits {
                let keys = split_keys(&mut aggregate.keys);
                aggregate.calls = merging;
                let rows = groups.map_or(input.rows, |groups| input.rows.min(groups * input.tasks as f64));
                let by_build_row = std::mem::take(&mut aggregate.by_build_row);
                let partial =
                    |input: Plan| Node::Aggregate(Aggregate { input: input.into(), keys, calls, by_build_row });
                input = Fragment { rows, ..input.map(|input| self.node(partial(input), rows)) };
            } else if let mut exprs = split_fields(&mut aggregate.calls, &input.plan.output())
                && (!exprs.is_empty() || aggregate.keys.iter().any(|key| key.expr.as_column().is_none()))
            {
                // Keys and fields are computed once, and travel instead of what they are computed from.
                let mut arguments = ColumnSet::new();
                let read = aggregate.calls.iter().flat_map(AggregateCall::expressions);
                read.for_each(|expr| expr.add_columns_to(&mut arguments));
                exprs.extend(split_keys(&mut aggregate.keys));
                exprs.extend(input.columns(&arguments).iter().map(NamedExpr::pass_through));
                let rows = input.rows;
                input = input.map(|input| self.node(Node::Project { input: input.into(), exprs }, rows));
            }
        }
        let keys = key_exprs(aggregate);
        self.cluster(input, &keys, &enough, &columns_read(plan, &ColumnSet::new()))
    }

    /// Whether a first phase pays although the estimates say not, as it does when equal keys lie side by side. Gives
    /// nothing while a trial finds out.
    fn try_first_phase(&mut self, id: NodeId, aggregate: &Aggregate, input: &Fragment) -> Option<bool> {
        let share = (input.rows / input.tasks as f64 * TRIAL_SHARE) as u64;
        let each = share.clamp(FEWEST_TRIAL_ROWS, MOST_TRIAL_ROWS);
        let tried = (each * input.tasks as u64) as f64;
        if let Some(trial) = self.trials.get(&id) {
            let sizes = self.drafts[*trial].sizes.as_ref()?;
            let is_bounded =
                || predicted_groups(sizes, input.rows / tried) <= input.rows * MAX_PREDICTED_GROUPS_PER_ROW;
            return Some(sizes.rows <= tried * MAX_GROUPS_PER_TRIAL_ROW || (sizes.is_real && is_bounded()));
        }
        if !self.sizing.adapts || share < FEWEST_TRIAL_ROWS / 2 || !self.streams(&input.plan) {
            return Some(false);
        }
        let first = self.node(Node::Limit { input: input.plan.clone().into(), offset: 0, limit: Some(each) }, tried);
        // It has the calls too, so that the tables that it builds are those that the real stage needs.
        let (size, mut groups) = (AggregateCall::count_rows(), aggregate.clone());
        let class = NamedExpr::new("size", size_class(&size.column));
        (*groups.input, groups.by_build_row) = (first, false);
        groups.calls.push(size);
        let by_size = Partitioning::Stretches { key: class.column.expr(), of: GROUP_SIZES, partitions: GROUP_SIZES };
        let classes = Node::Project { input: self.node(Node::Aggregate(groups), tried).into(), exprs: vec![class] };
        let classes = Fragment {
            plan: self.node(classes, tried),
            tasks: input.tasks,
            rows: tried,
            placement: Default::default(),
        };
        let trial = self.seal(classes, by_size, Role::Trial);
        self.trials.insert(id, trial);
        None
    }

    /// Whether a plan gives its first rows without much work.
    fn streams(&self, mut plan: &Plan) -> bool {
        let is_broadcast = |side: &Plan| matches!(side.node, Node::Input { index, .. } if matches!(self.inputs[index].read, Read::All));
        loop {
            plan = match &plan.node {
                Node::Filter { input, .. } | Node::Project { input, .. } => input,
                Node::Apply(Apply { input, operation: Operation::Unnest { .. }, .. }) => input,
                Node::Expand(expand) => &expand.input,
                Node::Join(join) if is_broadcast(join.sides().0) => join.sides().1,
                node => return matches!(node, Node::Scan(_) | Node::Range { .. } | Node::Input { .. }),
            };
        }
    }
}

/// The partition of a trial's group of `size` rows.
fn size_class(size: &Column) -> Expr {
    let class = |class: u32| Expr::literal(Value::Integer(class.into()), DataType::Int);
    let branch = |rows: u32| (Expr::compare(CompareOp::Eq, size.expr(), Expr::long(rows.into())), class(rows - 1));
    let kind =
        ExprKind::Case { branches: (1..GROUP_SIZES).map(branch).collect(), otherwise: class(GROUP_SIZES - 1).into() };
    Expr::new(kind, DataType::Int, false)
}

/// The groups in `scale` times a trial's rows. Chao's estimate tells from the groups that were met once and twice how
/// many were missed, so a few very common keys do not mislead it.
fn predicted_groups(trial: &Sizes, scale: f64) -> f64 {
    let groups = |class: usize| (trial.rows * trial.buckets[class] / trial.buckets.iter().sum::<f64>()).max(1.0);
    let (once, twice) = (groups(0), groups(1));
    let missed = once * once / (2.0 * twice);
    trial.rows - missed * f64::exp_m1((1.0 - scale) * once / missed)
}

fn key_exprs(aggregate: &Aggregate) -> Vec<Expr> {
    aggregate.keys.iter().map(|key| key.expr.clone()).collect()
}

/// The calls of the first phase and of the second.
///
/// Without keys every task outputs one row, even from no input. So a merged count is never null, but a merged
/// `first` could take an empty task's null for a value.
fn split_calls(aggregate: &Aggregate) -> Option<(Vec<AggregateCall>, Vec<AggregateCall>)> {
    let keeps_null = |call: &AggregateCall| call.function == AggregateFunction::First { ignore_nulls: false };
    if aggregate.keys.is_empty() && aggregate.calls.iter().any(keeps_null) {
        return None;
    }
    aggregate.calls.iter().map(AggregateCall::split_into_phases).collect()
}

/// Has an aggregate's `keys` read new columns, and returns their definitions.
pub(super) fn split_keys(keys: &mut [NamedExpr]) -> Vec<NamedExpr> {
    let keys = keys.iter_mut().map(|key| {
        let column = key.column.renewed();
        NamedExpr { expr: std::mem::replace(&mut key.expr, column.expr()), column }
    });
    keys.collect()
}

/// Has the calls read new columns for the fields that they take of the `input`'s structs, and returns their definitions.
fn split_fields(calls: &mut [AggregateCall], input: &[Column]) -> Vec<NamedExpr> {
    #[recursive::recursive]
    fn split(expr: &mut Expr, input: &[Column], fields: &mut Vec<NamedExpr>) {
        if expr.as_field().is_none_or(|(id, _)| input.iter().all(|column| column.id != id)) {
            return expr.children_mut().into_iter().for_each(|child| split(child, input, fields));
        }
        let place = fields.iter().position(|field| field.expr == *expr).unwrap_or(fields.len());
        fields.extend((place == fields.len()).then(|| NamedExpr::new("field", expr.clone())));
        *expr = fields[place].column.expr();
    }
    let mut fields = Vec::new();
    calls.iter_mut().flat_map(AggregateCall::expressions_mut).for_each(|expr| split(expr, input, &mut fields));
    fields
}
