//! Spreads distinct aggregates of few groups over all tasks, which a shuffle by their keys would not.
//!
//! ```text
//! count(DISTINCT a), count(DISTINCT b), sum(c)
//!   expand to (a, null, c) and (null, b) ─► group by a, b: sum(c) ─► count(a), count(b), sum of the sums
//! ```

use fulmen_common::{DataType, Result};
use fulmen_plan::{
    Aggregate, AggregateCall, AggregateFunction, Column, ColumnSet, Expand, Expr, ExprKind, NamedExpr, Node, Plan,
};
use itertools::Itertools;

use super::aggregate::split_keys;
use super::cut::is_deterministic;

pub(super) fn spread_distinct_calls(plan: &mut Plan, cores: usize) -> Result<()> {
    plan.rewrite(&mut |plan| {
        if let Node::Aggregate(aggregate) = &plan.node
            && let Some(groups) = if aggregate.keys.is_empty() { Some(1.0) } else { plan.estimated_rows }
            && let sets @ 1.. = argument_sets(aggregate)
            // Each set repeats the rows, so idle cores must make up for that.
            && groups.max(1.0) * sets.max(2) as f64 <= cores as f64
            && aggregate.calls.iter().all(can_take_two_steps)
            && is_deterministic(plan)
            && let Node::Aggregate(aggregate) = plan.take().node
        {
            *plan = in_two_steps(aggregate, groups);
        }
        Ok(())
    })
}

fn argument_sets(aggregate: &Aggregate) -> usize {
    aggregate.calls.iter().filter(|call| call.distinct).map(|call| (&call.args, &call.filter)).unique().count()
}

/// These functions ignore nulls, and the order of their rows.
fn can_take_two_steps(call: &AggregateCall) -> bool {
    use AggregateFunction::{Count, Max, Min, Sum};
    matches!(call.function, Count | Sum(_) | Min | Max) && (call.distinct || call.split().is_some())
}

fn in_two_steps(Aggregate { input, mut keys, calls, .. }: Aggregate, groups: f64) -> Plan {
    let mut output: Vec<_> = keys.iter().map(|key| NamedExpr::pass_through(&key.column)).collect();
    let shared_keys = split_keys(&mut keys);
    let (mut sets, mut first_calls, mut second_calls) = (Vec::<Vec<NamedExpr>>::new(), Vec::new(), Vec::new());
    for call in calls {
        let mut result = NamedExpr::pass_through(&call.column);
        if let Some((partial, mut merging)) = call.split().filter(|_| !call.distinct) {
            // Without keys and rows, there is no count to add up.
            if call.function == AggregateFunction::Count {
                merging.column = Column { nullable: true, ..call.column.renewed() };
                result.expr.kind = ExprKind::Coalesce(vec![merging.column.expr(), Expr::long(0)]);
            }
            first_calls.push(partial);
            second_calls.push(merging);
        } else {
            let args: Vec<_> = call.args.into_iter().map(|arg| null_unless(call.filter.clone(), arg)).collect();
            let known = sets.iter().position(|set| set.iter().map(|arg| &arg.expr).eq(&args));
            let set = known.unwrap_or(sets.len());
            sets.extend(known.is_none().then(|| args.into_iter().map(|arg| NamedExpr::new("value", arg)).collect()));
            let args = sets[set].iter().map(|arg| arg.column.expr()).collect();
            second_calls.push(AggregateCall::new(call.column, call.function, args));
        }
        output.push(result);
    }
    let rows = input.estimated_rows.map(|rows| rows * sets.len() as f64);
    let (input, first_keys) = match &sets[..] {
        [set] => (*input, [&shared_keys[..], set].concat()),
        _ => expanded(*input, shared_keys, &sets, &mut first_calls),
    };
    // Taking every value to be distinct leaves it to a trial whether grouping before the shuffle pays.
    let first =
        Plan { estimated_rows: rows, ..Plan { estimated_rows: rows, ..input }.aggregate(first_keys, first_calls) };
    let second = Plan { estimated_rows: Some(groups), ..first.aggregate(keys, second_calls) };
    Plan { estimated_rows: Some(groups), ..second.project(output) }
}

fn null_unless(condition: Option<Expr>, value: Expr) -> Expr {
    let (data_type, null) = (value.data_type.clone(), Expr::null(value.data_type.clone()));
    let kind = match condition {
        Some(condition) => ExprKind::Case { branches: vec![(condition, value)], otherwise: null.into() },
        None => value.kind,
    };
    Expr::new(kind, data_type, true)
}

/// Repeats each row for every set of arguments, with nulls for the other sets, and gives the keys to group that by.
/// The `calls` then see only each row's first copy.
fn expanded(
    input: Plan,
    keys: Vec<NamedExpr>,
    sets: &[Vec<NamedExpr>],
    calls: &mut [AggregateCall],
) -> (Plan, Vec<NamedExpr>) {
    let read: ColumnSet = calls.iter().flat_map(AggregateCall::expressions).flat_map(Expr::columns).collect();
    let copy = |column: Column| NamedExpr { column: column.renewed(), expr: column.expr() };
    let copies = input.output().into_iter().filter(|column| read.contains(&column.id)).map(copy).collect_vec();
    let is_first = Column::new("is_first", DataType::Boolean, false);
    for call in calls {
        let copy_of = |id| copies.iter().find(|copy| copy.expr.as_column() == Some(id)).map(|copy| copy.column.expr());
        call.expressions_mut().for_each(|expr| expr.substitute(&copy_of));
        call.filter = Some(Expr::and([is_first.expr()].into_iter().chain(call.filter.take())));
    }
    let projection = |own: usize| {
        let args = sets.iter().enumerate().flat_map(|(set, args)| args.iter().map(move |arg| (set, &arg.expr)));
        let args = args.map(|(set, arg)| if set == own { arg.clone() } else { Expr::null(arg.data_type.clone()) });
        let exprs = |named: &[NamedExpr]| named.iter().map(|named| named.expr.clone()).collect_vec();
        exprs(&keys).into_iter().chain(args).chain(exprs(&copies)).chain([Expr::boolean(own == 0)]).collect()
    };
    let grouped = keys.iter().chain(sets.iter().flatten());
    let columns = grouped.clone().chain(&copies).map(|named| named.column.clone()).chain([is_first]).collect();
    let expand = Expand { input: input.into(), projections: (0..sets.len()).map(projection).collect(), columns };
    (Node::Expand(expand).into(), grouped.map(|named| NamedExpr::pass_through(&named.column)).collect())
}
