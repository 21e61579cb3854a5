//! Moves each conjunct of a filter or join condition as far down as it goes, which is as far as Spark moves it.
//! Conjuncts keep their order, so a guard stays before what it guards.

use fulmen_common::Result;
use fulmen_plan::{Column, ColumnSet, Expand, Expr, ExprKind, Join, JoinKind, NamedExpr, Node, Plan};

use crate::Optimizer;
use crate::expressions::{
    MAX_INLINED_SIZE, conjunction, extend_new, implied_on, inlined, is_null_literal, is_untrue_when, reads_any,
    reads_only, size, take,
};
use crate::plans::{drops_unmatched, filtered, is_deterministic_node, pads};

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    push(plan, Vec::new());
    Ok(())
}

/// Applies deterministic `predicates` to the plan's output.
#[recursive::recursive]
pub fn push(plan: &mut Plan, mut predicates: Vec<Expr>) {
    let is_barrier = !is_deterministic_node(plan);
    match &mut plan.node {
        Node::Filter { input, predicate } if is_barrier => {
            let mut conjuncts = take(predicate).into_conjuncts();
            let leading = conjuncts.iter().take_while(|conjunct| conjunct.is_deterministic()).count();
            *predicate = Expr::and(conjuncts.split_off(leading));
            push(input, conjuncts);
        }
        Node::Filter { input, predicate } => {
            let mut all = take(predicate).into_conjuncts();
            extend_new(&mut all, predicates);
            *plan = input.take();
            return push(plan, all);
        }
        _ if is_barrier => plan.children_mut().into_iter().for_each(|child| push(child, Vec::new())),
        Node::Scan(scan) => {
            scan.filters = std::mem::take(&mut scan.filters).into_iter().flat_map(Expr::into_conjuncts).collect();
            extend_new(&mut scan.filters, predicates.drain(..).flat_map(Expr::into_conjuncts));
        }
        Node::Project { input, exprs } => push(input, take_inlined(&mut predicates, exprs)),
        Node::Aggregate(aggregate) if !aggregate.keys.is_empty() => {
            push(&mut aggregate.input, take_inlined(&mut predicates, &aggregate.keys));
        }
        Node::Window(window) => {
            let keys = window.partition_by.iter().filter_map(Expr::as_column).collect();
            push(&mut window.input, take_local(&mut predicates, &keys));
        }
        Node::Expand(expand) => {
            drop_rejected_projections(expand, &predicates);
            let constant = common_definitions(expand);
            push(&mut expand.input, take_inlined(&mut predicates, &constant));
        }
        Node::Apply(apply) if apply.operation.is_row_wise() && apply.operation.keeps_input() => {
            let kept = apply.input.output_ids();
            push(&mut apply.input, take_local(&mut predicates, &kept));
        }
        Node::Sort { input, limit: None, .. } => push(input, std::mem::take(&mut predicates)),
        Node::Union { inputs, columns } => {
            for input in inputs {
                let alias = |(column, own): (&Column, Column)| NamedExpr { column: column.clone(), expr: own.expr() };
                let aliases: Vec<_> = columns.iter().zip(input.output()).map(alias).collect();
                push(input, predicates.iter().map(|predicate| inlined(predicate, &aliases)).collect());
            }
            predicates.clear();
        }
        Node::With { definition, body, .. } => {
            push(definition, Vec::new());
            push(body, std::mem::take(&mut predicates));
        }
        Node::Join(join) => push_into_join(join, &mut predicates),
        _ => plan.children_mut().into_iter().for_each(|child| push(child, Vec::new())),
    }
    if !predicates.is_empty() {
        *plan = filtered(plan.take(), predicates);
    }
}

/// Removes the predicates that read only `columns`, and returns them with what the others imply for those columns.
fn take_local(predicates: &mut Vec<Expr>, columns: &ColumnSet) -> Vec<Expr> {
    let mut local: Vec<_> = predicates.extract_if(.., |predicate| reads_only(predicate, columns)).collect();
    let disjunctions = predicates.iter().filter(|predicate| matches!(predicate.kind, ExprKind::Or(_)));
    let implied = disjunctions.filter_map(|predicate| implied_on(predicate, columns));
    extend_new(&mut local, implied.filter(|implied| reads_any(implied, columns)).flat_map(Expr::into_conjuncts));
    local
}

/// Removes the predicates that `definitions` can express, and returns them in those terms.
fn take_inlined(predicates: &mut Vec<Expr>, definitions: &[NamedExpr]) -> Vec<Expr> {
    if predicates.is_empty() {
        return Vec::new();
    }
    let defined = definitions.iter().map(|named| named.column.id).collect();
    let mut pushed = Vec::new();
    for predicate in take_local(predicates, &defined) {
        let below = inlined(&predicate, definitions);
        if size(&below) <= size(&predicate).max(MAX_INLINED_SIZE) {
            pushed.extend(below.into_conjuncts());
        } else {
            extend_new(predicates, [predicate]);
        }
    }
    pushed
}

/// The columns that every projection computes alike.
pub fn common_definitions(expand: &Expand) -> Vec<NamedExpr> {
    let Some((first, others)) = expand.projections.split_first() else { return Vec::new() };
    let is_common = |index: &usize| others.iter().all(|other| other[*index] == first[*index]);
    let named = |index: usize| NamedExpr { column: expand.columns[index].clone(), expr: first[index].clone() };
    (0..first.len()).filter(is_common).map(named).collect()
}

/// Drops the projections whose nulls fail a predicate. One always stays.
fn drop_rejected_projections(expand: &mut Expand, predicates: &[Expr]) {
    let columns = &expand.columns;
    let passes = |projection: &Vec<Expr>| {
        let is_null =
            |id| columns.iter().zip(projection).any(|(column, expr)| column.id == id && is_null_literal(expr));
        !predicates.iter().any(|predicate| is_untrue_when(predicate, &is_null))
    };
    if expand.projections.iter().any(passes) {
        expand.projections.retain(passes);
    }
}

fn push_into_join(join: &mut Join, above: &mut Vec<Expr>) {
    let (left, right) = (join.left.output_ids(), join.right.output_ids());
    let mut condition = join.condition.take().map_or_else(Vec::new, Expr::into_conjuncts);
    if join.kind == JoinKind::Inner {
        extend_new(&mut condition, above.drain(..));
    }
    let (drops, pads) = (drops_unmatched(&join.kind), pads(&join.kind));
    let mut local = |columns: &ColumnSet, drops: bool, is_padded: bool| {
        let mut local = if drops { take_local(&mut condition, columns) } else { Vec::new() };
        if !is_padded {
            local.extend(take_local(above, columns));
        }
        local
    };
    push(&mut join.left, local(&left, drops.0, pads.0));
    // Only outer joins output a right side that is not padded; the others have taken or cannot read it.
    push(&mut join.right, local(&right, drops.1, join.kind != JoinKind::Right));
    join.condition = conjunction(condition);
}
