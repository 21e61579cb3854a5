//! Replaces each reference to a common table expression with a copy of its definition, which is then optimized for
//! that reference alone. A non-deterministic definition with several references stays shared.

use fulmen_common::Result;
use fulmen_plan::{Column, ColumnId, CteId, NamedExpr, Node, Plan};

use crate::Optimizer;
use crate::plans::{count_nodes, count_references, is_deterministic, renew, rewrite_nodes};

/// Definitions that each read the one before twice would otherwise double the plan at every step.
const MAX_COPIED_NODES: usize = 2000;

#[recursive::recursive]
pub fn run(plan: &mut Plan, _optimizer: &Optimizer) -> Result<()> {
    while let Node::With { id, definition, body } = &mut plan.node {
        run(definition, _optimizer)?;
        let references = count_references(body, *id);
        let copied = references * count_nodes(definition, |_| true);
        if references > 1 && (copied > MAX_COPIED_NODES || !is_deterministic(definition)) {
            return run(body, _optimizer);
        }
        inline(*id, definition, body)?;
        *plan = body.take();
    }
    plan.children_mut().into_iter().try_for_each(|child| run(child, _optimizer))
}

pub fn inline(id: CteId, definition: &Plan, body: &mut Plan) -> Result<()> {
    rewrite_nodes(body, |reference| {
        if let Node::CteRef { id: read, columns } = &reference.node
            && *read == id
        {
            *reference = copy(definition, columns);
        }
    })
}

fn copy(definition: &Plan, columns: &[(Column, ColumnId)]) -> Plan {
    let mut copy = definition.clone();
    let renames = renew(&mut copy);
    let alias = |(own, read): &(Column, ColumnId)| {
        Some(NamedExpr {
            column: own.clone(),
            expr: Column { nullable: own.nullable, ..renames.get(read)?.clone() }.expr(),
        })
    };
    copy.project(columns.iter().filter_map(alias).collect())
}
