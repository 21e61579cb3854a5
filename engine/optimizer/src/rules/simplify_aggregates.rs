//! Computes equal calls and keys once, and does not group by constants.

use fulmen_common::Result;
use fulmen_plan::{Aggregate, AggregateCall, AggregateFunction, NamedExpr, Node, Plan};

use crate::Optimizer;
use crate::expressions::{is_boolean, is_null_literal};
use crate::plans::{extended, is_deterministic_node, restore_output, rewrite_nodes};

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_nodes(plan, |plan| {
        if !matches!(plan.node, Node::Aggregate(_)) || !is_deterministic_node(plan) {
            return;
        }
        let output = plan.output();
        let Node::Aggregate(aggregate) = &mut plan.node else { return };
        let removed = [remove_keys(aggregate), remove_calls(aggregate)].concat();
        if !removed.is_empty() {
            *plan = extended(plan.take(), removed);
            restore_output(plan, &output);
        }
    })
}

/// Returns the definitions of the removed columns.
fn remove_keys(aggregate: &mut Aggregate) -> Vec<NamedExpr> {
    // Without any key an empty input would give a row.
    let mut needs_constant = aggregate.keys.iter().all(|key| key.expr.as_literal().is_some());
    let mut removed = Vec::new();
    let mut keys = std::mem::take(&mut aggregate.keys);
    // Of equal keys, one that passes its column through must be the one that stays.
    let passed: Vec<_> = keys.iter().filter(|key| key.is_pass_through()).cloned().collect();
    for key in keys.drain(..) {
        let twin = passed.iter().chain(&aggregate.keys).find(|kept| kept.expr == key.expr && kept.column != key.column);
        match twin {
            Some(twin) if !key.is_pass_through() => removed.push(NamedExpr { expr: twin.column.expr(), ..key }),
            _ if key.expr.as_literal().is_some() && !std::mem::take(&mut needs_constant) => removed.push(key),
            _ => aggregate.keys.push(key),
        }
    }
    removed
}

fn remove_calls(aggregate: &mut Aggregate) -> Vec<NamedExpr> {
    let mut removed = Vec::new();
    for mut call in std::mem::take(&mut aggregate.calls) {
        call.filter.take_if(|filter| is_boolean(filter, true));
        match call.function {
            AggregateFunction::Min | AggregateFunction::Max => call.distinct = false,
            AggregateFunction::Count if !call.distinct => {
                call.args.retain(|arg| arg.as_literal().is_none() || is_null_literal(arg));
            }
            _ => {}
        }
        match aggregate.calls.iter().find(|kept| is_same_call(kept, &call)) {
            Some(kept) => removed.push(NamedExpr { column: call.column, expr: kept.column.expr() }),
            None => aggregate.calls.push(call),
        }
    }
    removed
}

pub fn is_same_call(left: &AggregateCall, right: &AggregateCall) -> bool {
    (&left.function, &left.args, left.distinct, &left.filter, &left.column.data_type)
        == (&right.function, &right.args, right.distinct, &right.filter, &right.column.data_type)
}
