//! Aggregates: in place, in two phases around a shuffle, or after a shuffle of their input.

use fulmen_common::{Error, Result};
use fulmen_plan::{Aggregate, AggregateCall, AggregateFunction, ColumnSet, Expr, NamedExpr, Node, Plan};

use super::cut::{Cutter, with_inputs};
use super::fragment::Fragment;

/// A first phase that keeps nearly all its input only costs. The bar is high, because estimates of groups take keys
/// to be independent and so tend to be too large.
const MAX_GROUPS_PER_ROW: f64 = 0.9;

impl Cutter {
    pub(super) fn aggregate(&mut self, mut plan: Plan, reads: &ColumnSet) -> Result<Fragment> {
        let mut input = self.input_of(&mut plan, reads)?;
        let Node::Aggregate(aggregate) = &mut plan.node else { return Err(Error::internal("Not an aggregate.")) };
        let keyless = aggregate.keys.is_empty();
        let groups = if keyless { Some(1.0) } else { plan.estimated_rows };
        let reduces = keyless || groups.is_none_or(|groups| groups <= input.rows * MAX_GROUPS_PER_ROW);
        let mut reads = reads.clone();
        if !input.is_clustered_by(&key_exprs(aggregate)) {
            if reduces && let Some(calls) = split_calls(aggregate) {
                let keys = split_keys(aggregate);
                let rows = groups.map_or(input.rows, |groups| input.rows.min(groups * input.tasks as f64));
                let by_build_row = std::mem::take(&mut aggregate.by_build_row);
                let partial =
                    |input: Plan| Node::Aggregate(Aggregate { input: input.into(), keys, calls, by_build_row });
                input = Fragment { rows, ..input.map(|input| self.node(partial(input), rows)) };
                reads = input.plan.output_ids();
            } else if aggregate.keys.iter().any(|key| key.expr.as_column().is_none()) {
                // The keys are computed once, and travel instead of what they are computed from.
                let mut arguments = ColumnSet::new();
                let exprs = aggregate.calls.iter().flat_map(AggregateCall::expressions);
                exprs.for_each(|expr| expr.add_columns_to(&mut arguments));
                let mut exprs = split_keys(aggregate);
                exprs.extend(input.columns(&arguments).iter().map(NamedExpr::pass_through));
                let rows = input.rows;
                input = input.map(|input| self.node(Node::Project { input: input.into(), exprs }, rows));
                reads = input.plan.output_ids();
            }
        }
        let mut input = self.cluster(input, &key_exprs(aggregate), &reads);
        input.placement.define(&aggregate.keys);
        input.rows = groups.unwrap_or(input.rows);
        Ok(input.map(|input| with_inputs(plan, [input])))
    }
}

fn key_exprs(aggregate: &Aggregate) -> Vec<Expr> {
    aggregate.keys.iter().map(|key| key.expr.clone()).collect()
}

/// Leaves `aggregate` the calls of the second phase, and returns those of the first.
///
/// Without keys every task outputs one row, even from no input. So a merged count is never null, but a merged
/// `first` could take an empty task's null for a value.
fn split_calls(aggregate: &mut Aggregate) -> Option<Vec<AggregateCall>> {
    let keeps_null = |call: &AggregateCall| call.function == AggregateFunction::First { ignore_nulls: false };
    if aggregate.keys.is_empty() && aggregate.calls.iter().any(keeps_null) {
        return None;
    }
    let (partial, merged) =
        aggregate.calls.iter().map(AggregateCall::split_into_phases).collect::<Option<(Vec<_>, Vec<_>)>>()?;
    aggregate.calls = merged;
    Some(partial)
}

/// Has `aggregate` group by new columns, and returns their definitions.
fn split_keys(aggregate: &mut Aggregate) -> Vec<NamedExpr> {
    let keys = aggregate.keys.iter_mut().map(|key| {
        let column = key.column.renewed();
        NamedExpr { expr: std::mem::replace(&mut key.expr, column.expr()), column }
    });
    keys.collect()
}
