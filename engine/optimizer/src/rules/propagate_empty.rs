//! Removes filters that are always true, and the parts of a plan that can have no rows.

use fulmen_common::Result;
use fulmen_plan::{Column, Expr, Join, JoinKind, NamedExpr, Node, Operation, Plan, Value};

use crate::Optimizer;
use crate::expressions::{is_boolean, is_untrue_when};
use crate::plans::{drops_unmatched, is_empty, rewrite_nodes, with_constants};

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_nodes(plan, |plan| {
        if has_no_rows(plan) {
            *plan = Plan::empty(plan.output());
        } else if let Some(simpler) = simplify(plan) {
            *plan = simpler;
        }
    })
}

fn is_never_true(predicate: &Expr) -> bool {
    is_untrue_when(predicate, &|_| false)
}

fn never_matches(join: &Join) -> bool {
    is_empty(&join.left) || is_empty(&join.right) || join.condition.as_ref().is_some_and(is_never_true)
}

fn has_no_rows(plan: &Plan) -> bool {
    match &plan.node {
        Node::Scan(scan) => scan.filters.iter().any(is_never_true),
        Node::Filter { input, predicate } => is_empty(input) || is_never_true(predicate),
        Node::Limit { limit: Some(0), .. } | Node::Sort { limit: Some(0), .. } => true,
        Node::Aggregate(aggregate) if aggregate.keys.is_empty() => false,
        // A write of no rows still makes a file, which keeps the schema.
        Node::Apply(apply) if matches!(apply.operation, Operation::Write { .. }) => false,
        Node::With { body, .. } => is_empty(body),
        Node::Join(join) => {
            let (drops_left, drops_right) = drops_unmatched(&join.kind);
            never_matches(join) && (drops_left || is_empty(&join.left)) && (drops_right || is_empty(&join.right))
        }
        _ => plan.children().into_iter().map(is_empty).reduce(|all, empty| all && empty).unwrap_or(false),
    }
}

fn simplify(plan: &mut Plan) -> Option<Plan> {
    match &mut plan.node {
        Node::Scan(scan) => scan.filters.retain(|filter| !is_boolean(filter, true)),
        Node::Filter { input, predicate } if is_boolean(predicate, true) => return Some(input.take()),
        Node::Join(join) if never_matches(join) => return without_matches(join),
        Node::Join(join) => drop(join.condition.take_if(|condition| is_boolean(condition, true))),
        Node::Union { inputs, columns } => {
            inputs.retain(|input| !is_empty(input));
            if let [only] = inputs.as_mut_slice() {
                let alias = |(column, own): (&Column, Column)| NamedExpr { column: column.clone(), expr: own.expr() };
                let aliases = columns.iter().zip(only.output()).map(alias).collect();
                return Some(only.take().project(aliases));
            }
        }
        _ => {}
    }
    None
}

fn without_matches(join: &mut Join) -> Option<Plan> {
    let output = join.output();
    let mut rows = match &join.kind {
        JoinKind::Anti => join.left.take(),
        JoinKind::Mark(mark) => with_constants(join.left.take(), vec![mark.clone()], Value::Boolean(false)),
        kind if *kind == JoinKind::Left || is_empty(&join.right) => {
            with_constants(join.left.take(), join.right.output(), Value::Null)
        }
        kind if *kind == JoinKind::Right || is_empty(&join.left) => {
            with_constants(join.right.take(), join.left.output(), Value::Null)
        }
        _ => return None,
    };
    crate::plans::restore_output(&mut rows, &output);
    Some(rows)
}
