//! Merges a projection into the projection or aggregate above it, unless that would compute something twice.

use foldhash::HashMap;
use fulmen_common::Result;
use fulmen_plan::{Aggregate, ColumnId, Expr, NamedExpr, Node, Plan};

use crate::Optimizer;
use crate::expressions::{MAX_INLINED_SIZE, is_trivial, size};
use crate::plans::rewrite_nodes;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    rewrite_nodes(plan, |plan| while merge(plan) {})
}

fn merge(plan: &mut Plan) -> bool {
    let (Node::Project { input, .. } | Node::Aggregate(Aggregate { input, .. })) = &plan.node else { return false };
    if !matches!(&input.node, Node::Project { exprs, .. } if can_inline(exprs, plan)) {
        return false;
    }
    let Some(slot) = plan.children_mut().pop() else { return false };
    let Node::Project { input, exprs } = slot.take().node else { return false };
    *slot = *input;
    let definitions: HashMap<ColumnId, Expr> = exprs.into_iter().map(|named| (named.column.id, named.expr)).collect();
    plan.expressions_mut().into_iter().for_each(|expr| expr.substitute(&|id| definitions.get(&id).cloned()));
    true
}

fn can_inline(definitions: &[NamedExpr], reader: &Plan) -> bool {
    let mut uses: HashMap<ColumnId, usize> = HashMap::default();
    for expr in reader.expressions() {
        expr.visit(&mut |part| part.as_column().into_iter().for_each(|id| *uses.entry(id).or_default() += 1));
    }
    definitions.iter().filter(|named| !is_trivial(&named.expr)).all(|named| match uses.get(&named.column.id) {
        None => true,
        Some(1) => named.expr.is_deterministic() && size(&named.expr) <= MAX_INLINED_SIZE,
        Some(_) => false,
    })
}
