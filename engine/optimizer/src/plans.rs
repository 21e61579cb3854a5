//! Questions about plans, and changes to them, that several rules share.

use foldhash::HashMap;
use fulmen_common::Result;
use fulmen_plan::{
    Aggregate, AggregateCall, AggregateFunction, Column, ColumnId, CteId, Expr, ExprKind, Join, JoinKind, NamedExpr,
    Node, Plan, Value,
};

use crate::expressions::{conjuncts, definition_of};

/// The columns that stand for others.
pub type Renames = HashMap<ColumnId, Column>;

/// Applies `rewriter` to every part of every expression, operands first.
pub fn rewrite_expressions(plan: &mut Plan, rewriter: &mut dyn FnMut(&mut Expr)) -> Result<()> {
    plan.rewrite(&mut |plan| {
        plan.expressions_mut().into_iter().try_for_each(|expr| {
            expr.rewrite(&mut |part| {
                rewriter(part);
                Ok(())
            })
        })
    })
}

/// Applies `rewriter` to every node, inputs first.
pub fn rewrite_nodes(plan: &mut Plan, mut rewriter: impl FnMut(&mut Plan)) -> Result<()> {
    plan.rewrite(&mut |plan| {
        rewriter(plan);
        Ok(())
    })
}

pub fn count_nodes(plan: &Plan, predicate: impl Fn(&Plan) -> bool) -> usize {
    let mut count = 0;
    plan.visit(&mut |plan| count += usize::from(predicate(plan)));
    count
}

pub fn count_references(plan: &Plan, cte: CteId) -> usize {
    count_nodes(plan, |plan| matches!(plan.node, Node::CteRef { id, .. } if id == cte))
}

/// Whether this node's own expressions are deterministic.
pub fn is_deterministic_node(plan: &Plan) -> bool {
    let varies = |call: &AggregateCall| matches!(&call.function, AggregateFunction::Library(f) if !f.deterministic);
    plan.expressions().into_iter().all(Expr::is_deterministic)
        && !matches!(&plan.node, Node::Aggregate(aggregate) if aggregate.calls.iter().any(varies))
}

pub fn is_deterministic(plan: &Plan) -> bool {
    count_nodes(plan, |plan| !is_deterministic_node(plan)) == 0
}

pub fn is_empty(plan: &Plan) -> bool {
    matches!(&plan.node, Node::Values { rows, .. } if rows.is_empty())
}

/// Whether the plan always outputs exactly one row.
#[recursive::recursive]
pub fn is_single_row(plan: &Plan) -> bool {
    match &plan.node {
        Node::Aggregate(aggregate) => aggregate.keys.is_empty(),
        Node::Values { rows, .. } => rows.len() == 1,
        Node::Project { input, .. } | Node::With { body: input, .. } => is_single_row(input),
        Node::Join(join) => is_cross(join) && is_single_row(&join.left) && is_single_row(&join.right),
        _ => false,
    }
}

pub fn is_cross(join: &Join) -> bool {
    join.kind == JoinKind::Inner && join.keys.is_empty() && join.condition.is_none()
}

pub fn join_conjuncts(join: &Join) -> &[Expr] {
    join.condition.as_ref().map_or(&[], conjuncts)
}

/// Whether the left and the right rows that have no match are irrelevant to the join's output.
pub fn drops_unmatched(kind: &JoinKind) -> (bool, bool) {
    match kind {
        JoinKind::Inner | JoinKind::Semi => (true, true),
        JoinKind::Left | JoinKind::Anti | JoinKind::Mark(_) => (false, true),
        JoinKind::Right => (true, false),
        JoinKind::Full => (false, false),
    }
}

/// Whether the left and the right columns are null in the rows that stand for no match.
pub fn pads(kind: &JoinKind) -> (bool, bool) {
    (matches!(kind, JoinKind::Right | JoinKind::Full), matches!(kind, JoinKind::Left | JoinKind::Full))
}

pub fn filtered(plan: Plan, predicates: Vec<Expr>) -> Plan {
    plan.filter(Expr::and(predicates))
}

pub fn pass_through(columns: &[Column]) -> Vec<NamedExpr> {
    columns.iter().map(NamedExpr::pass_through).collect()
}

/// Adds computed columns to the output.
pub fn extended(plan: Plan, exprs: impl IntoIterator<Item = NamedExpr>) -> Plan {
    let mut all = pass_through(&plan.output());
    all.extend(exprs);
    plan.project(all)
}

/// Adds columns that hold one value.
pub fn with_constants(plan: Plan, columns: Vec<Column>, value: Value) -> Plan {
    let constant = |column: Column| NamedExpr { expr: Expr::literal(value.clone(), column.data_type.clone()), column };
    extended(plan, columns.into_iter().map(constant))
}

/// Makes the plan output exactly `columns`, which it must have.
pub fn restore_output(plan: &mut Plan, columns: &[Column]) {
    if plan.output() == columns {
        return;
    }
    if let Node::Project { exprs, .. } = &mut plan.node {
        let named = |column: &Column| {
            let expr = definition_of(column.id, exprs).cloned().unwrap_or_else(|| column.expr());
            NamedExpr { column: column.clone(), expr }
        };
        *exprs = columns.iter().map(named).collect();
    } else {
        *plan = plan.take().project(pass_through(columns));
    }
}

/// Runs a rewrite that may reorder the plan's output or add to it, where positions matter.
pub fn keeping_output<T>(plan: &mut Plan, rewrite: impl FnOnce(&mut Plan) -> Result<T>) -> Result<T> {
    let output = plan.output();
    let result = rewrite(plan)?;
    restore_output(plan, &output);
    Ok(result)
}

/// The columns that a `Node` holds, by shared or mutable reference.
macro_rules! held_columns {
    ($node:expr, $iter:ident $(, $mutable:tt)?) => {
        match $node {
            Node::Scan(scan) => scan.columns.$iter().map(|scanned| & $($mutable)? scanned.column).collect(),
            Node::Values { columns, .. } | Node::Input { columns, .. } | Node::Union { columns, .. } => {
                columns.$iter().collect()
            }
            Node::Stored(stored) => stored.columns.$iter().map(|stored| & $($mutable)? stored.column).collect(),
            Node::Expand(expand) => expand.columns.$iter().collect(),
            Node::Range { column, .. } | Node::Join(Join { kind: JoinKind::Mark(column), .. }) => vec![column],
            Node::Project { exprs, .. } => {
                let computed = exprs.$iter().filter(|named| !named.is_pass_through());
                computed.map(|named| & $($mutable)? named.column).collect()
            }
            Node::Aggregate(Aggregate { keys, calls, .. }) => keys
                .$iter()
                .filter(|key| !key.is_pass_through())
                .map(|key| & $($mutable)? key.column)
                .chain(calls.$iter().map(|call| & $($mutable)? call.column))
                .collect(),
            Node::Apply(apply) => apply.columns.$iter().collect(),
            Node::Window(window) => window.calls.$iter().map(|call| & $($mutable)? call.column).collect(),
            Node::CteRef { columns, .. } => columns.$iter().map(|(column, _)| column).collect(),
            Node::Filter { .. } | Node::Join(_) | Node::Sort { .. } | Node::Limit { .. } | Node::With { .. } => {
                Vec::new()
            }
        }
    };
}

/// The columns that this node defines.
pub fn defined_columns(plan: &Plan) -> Vec<&Column> {
    held_columns!(&plan.node, iter)
}

fn defined_columns_mut(plan: &mut Plan) -> Vec<&mut Column> {
    held_columns!(&mut plan.node, iter_mut, mut)
}

#[recursive::recursive]
pub fn rename_in(expr: &mut Expr, renames: &Renames) {
    match expr.as_column().and_then(|id| renames.get(&id)) {
        Some(column) => expr.kind = ExprKind::Column(column.id, column.name.clone().into()),
        None => expr.children_mut().into_iter().for_each(|child| rename_in(child, renames)),
    }
}

pub fn renamed(expr: &Expr, renames: &Renames) -> Expr {
    let mut expr = expr.clone();
    rename_in(&mut expr, renames);
    expr
}

/// Makes this node read the new columns in place of the old.
pub fn rename_inputs(plan: &mut Plan, renames: &Renames) {
    match &mut plan.node {
        Node::Project { exprs, .. } | Node::Aggregate(Aggregate { keys: exprs, .. }) => {
            for named in exprs.iter_mut().filter(|named| named.is_pass_through()) {
                if let Some(column) = renames.get(&named.column.id) {
                    named.column = Column { nullable: named.column.nullable, ..column.clone() };
                }
            }
        }
        Node::CteRef { columns, .. } => {
            columns.iter_mut().for_each(|(_, read)| *read = renames.get(read).map_or(*read, |column| column.id));
        }
        _ => {}
    }
    plan.expressions_mut().into_iter().for_each(|expr| rename_in(expr, renames));
}

/// Gives everything that the plan defines a fresh id.
pub fn renew(plan: &mut Plan) -> Renames {
    #[recursive::recursive]
    fn walk(plan: &mut Plan, renames: &mut Renames, ctes: &mut HashMap<CteId, CteId>) {
        match &mut plan.node {
            Node::With { id, .. } => *id = *ctes.entry(*id).or_insert_with(CteId::fresh),
            Node::CteRef { id, .. } => *id = ctes.get(id).copied().unwrap_or(*id),
            _ => {}
        }
        plan.children_mut().into_iter().for_each(|child| walk(child, renames, ctes));
        for column in defined_columns_mut(plan) {
            let fresh = column.renewed();
            renames.insert(std::mem::replace(column, fresh.clone()).id, fresh);
        }
        rename_inputs(plan, renames);
    }
    let mut renames = Renames::default();
    walk(plan, &mut renames, &mut HashMap::default());
    renames
}

/// A reference to all of a shared definition, and the column under which it reads each of the definition's.
pub fn reference_to(id: CteId, definition: &Plan) -> (Plan, Renames) {
    let columns: Vec<_> = definition.output().iter().map(|column| (column.renewed(), column.id)).collect();
    let renames = columns.iter().map(|(own, read)| (*read, own.clone())).collect();
    (Node::CteRef { id, columns }.into(), renames)
}
