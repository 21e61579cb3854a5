//! `sum(CASE WHEN p THEN x END)` becomes `sum(x) FILTER (WHERE p)`, so that `x` can be summed before `p` is known.

use fulmen_common::Result;
use fulmen_plan::{AggregateFunction, Expr, ExprKind, Node, Plan};

use crate::Optimizer;
use crate::expressions::is_null_literal;
use crate::plans::rewrite_nodes;

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    use AggregateFunction::{Count, Max, Min, Sum};
    rewrite_nodes(plan, |plan| {
        let Node::Aggregate(aggregate) = &mut plan.node else { return };
        for call in aggregate.calls.iter_mut().filter(|call| matches!(call.function, Count | Sum(_) | Min | Max)) {
            if let [argument] = call.args.as_mut_slice()
                && argument.is_deterministic()
                && let argument = without_casts(argument)
                && let ExprKind::Case { branches, otherwise } = &mut argument.kind
                && branches.len() == 1
                && is_null_literal(otherwise)
                && let Some((when, then)) = branches.pop()
            {
                *argument = then;
                call.filter = Some(Expr::and(call.filter.take().into_iter().chain([when])));
            }
        }
    })
}

fn without_casts(mut expr: &mut Expr) -> &mut Expr {
    while matches!(expr.kind, ExprKind::Cast { .. }) {
        expr = expr.children_mut().remove(0);
    }
    expr
}
