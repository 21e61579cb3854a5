//! Lets a column that is only renamed keep its id, so that other rules see one column and not two.

use fulmen_common::Result;
use fulmen_plan::{Aggregate, Column, ColumnSet, ExprKind, NamedExpr, Node, Plan};

use crate::Optimizer;
use crate::plans::{Renames, rename_inputs, renamed, rewrite_nodes};

pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    let output = plan.output();
    let mut renames = Renames::default();
    rewrite_nodes(plan, |plan| {
        rename_inputs(plan, &renames);
        if let Node::Project { exprs, .. } | Node::Aggregate(Aggregate { keys: exprs, .. }) = &mut plan.node {
            remove(exprs, &mut renames);
        }
    })?;
    if output.iter().any(|column| renames.contains_key(&column.id)) {
        let alias = |column: Column| NamedExpr { expr: renamed(&column.expr(), &renames), column };
        *plan = plan.take().project(output.into_iter().map(alias).collect());
    }
    Ok(())
}

fn remove(exprs: &mut [NamedExpr], renames: &mut Renames) {
    let mut passed: ColumnSet =
        exprs.iter().filter(|named| named.is_pass_through()).map(|named| named.column.id).collect();
    for named in exprs {
        if let ExprKind::Column(id, label) = &named.expr.kind
            && named.column.data_type == named.expr.data_type
            && passed.insert(*id)
        {
            let original = Column { id: *id, name: label.0.clone(), ..named.column.clone() };
            renames.insert(std::mem::replace(&mut named.column, original.clone()).id, original);
        }
    }
}
