//! Stops reading and computing columns that nothing uses.

use foldhash::HashMap;
use fulmen_common::Result;
use fulmen_plan::{Apply, Column, ColumnSet, CteId, Join, JoinKind, NamedExpr, Node, Operation, Plan};

use crate::Optimizer;
use crate::expressions::columns_of;
use crate::plans::{is_cross, is_single_row, restore_output};

/// Also removes the projections that only choose columns, which would hide one join from the next.
pub fn run(plan: &mut Plan, _: &Optimizer) -> Result<()> {
    prune(plan, false);
    Ok(())
}

/// With `narrows`, a projection follows each node after which a column is dead.
pub fn prune(plan: &mut Plan, narrows: bool) {
    Pruner { narrows, read: HashMap::default() }.prune_to(plan, &plan.output());
}

struct Pruner {
    narrows: bool,
    /// The columns that the references to each definition read.
    read: HashMap<CteId, ColumnSet>,
}

impl Pruner {
    fn prune_to(&mut self, plan: &mut Plan, columns: &[Column]) {
        self.prune(plan, &columns.iter().map(|column| column.id).collect());
        restore_output(plan, columns);
    }

    /// Prunes the input of a node that would carry any extra columns along.
    fn prune_carried(&mut self, plan: &mut Plan, needed: &ColumnSet) {
        self.prune(plan, needed);
        if self.narrows {
            let live: Vec<_> = plan.output().into_iter().filter(|column| needed.contains(&column.id)).collect();
            restore_output(plan, &live);
        }
    }

    /// Leaves at least those of the output columns that are `needed`.
    #[recursive::recursive]
    fn prune(&mut self, plan: &mut Plan, needed: &ColumnSet) {
        if let Some(input) = prune_own(plan, needed) {
            *plan = input;
            return self.prune(plan, needed);
        }
        let mut read = columns_of(plan.expressions());
        match &mut plan.node {
            Node::Scan(scan) => {
                read.extend(scan.runtime_filters.iter().map(|filter| filter.column));
                scan.columns.retain(|scanned| needed.contains(&scanned.column.id) || read.contains(&scanned.column.id));
            }
            Node::CteRef { id, columns } => {
                columns.retain(|(column, _)| needed.contains(&column.id));
                self.read.entry(*id).or_default().extend(columns.iter().map(|(_, read)| *read));
            }
            Node::With { id, definition, body } => {
                self.prune(body, needed);
                match self.read.remove(id) {
                    Some(read) => self.prune_carried(definition, &read),
                    None => *plan = body.take(),
                }
            }
            Node::Union { inputs, columns } => {
                let kept = kept_positions(columns, needed);
                *columns = select(columns, &kept);
                inputs.iter_mut().for_each(|input| self.prune_to(input, &select(&input.output(), &kept)));
            }
            Node::Project { input, .. } => self.prune(input, &read),
            Node::Aggregate(aggregate) => self.prune_carried(&mut aggregate.input, &read),
            Node::Expand(expand) => self.prune_carried(&mut expand.input, &read),
            Node::Apply(apply) if !apply.operation.keeps_input() => self.prune_carried(&mut apply.input, &read),
            _ => {
                read.extend(needed);
                plan.children_mut().into_iter().for_each(|child| self.prune_carried(child, &read));
            }
        }
    }
}

/// Drops what the node computes in vain. Returns its input if that leaves it nothing to do.
fn prune_own(plan: &mut Plan, needed: &ColumnSet) -> Option<Plan> {
    let is_unread = |plan: &Plan| needed.is_disjoint(&plan.output_ids());
    match &mut plan.node {
        Node::Project { input, exprs } => {
            exprs.retain(|named| needed.contains(&named.column.id));
            return exprs.iter().all(NamedExpr::is_pass_through).then(|| input.take());
        }
        Node::Window(window) => {
            window.calls.retain(|call| needed.contains(&call.column.id));
            return window.calls.is_empty().then(|| window.input.take());
        }
        Node::Aggregate(aggregate) => {
            aggregate.calls.retain(|call| needed.contains(&call.column.id));
            return (aggregate.calls.is_empty() && aggregate.keys.is_empty()).then(Plan::one_row);
        }
        Node::Apply(Apply { input, operation: Operation::Python(call), columns, .. })
            if call.is_one_to_one() && !needed.contains(&columns[0].id) =>
        {
            return Some(input.take());
        }
        Node::Join(Join { kind: JoinKind::Mark(mark), left, .. }) if !needed.contains(&mark.id) => {
            return Some(left.take());
        }
        Node::Join(join) if is_cross(join) => {
            if is_single_row(&join.right) && is_unread(&join.right) {
                return Some(join.left.take());
            }
            return (is_single_row(&join.left) && is_unread(&join.left)).then(|| join.right.take());
        }
        Node::Expand(expand) => {
            let kept = kept_positions(&expand.columns, needed);
            expand.columns = select(&expand.columns, &kept);
            expand.projections.iter_mut().for_each(|projection| *projection = select(projection, &kept));
        }
        Node::Stored(stored) => stored.columns.retain(|stored| needed.contains(&stored.column.id)),
        Node::Values { columns, rows } if columns.iter().any(|column| !needed.contains(&column.id)) => {
            let kept = kept_positions(columns, needed);
            *columns = select(columns, &kept);
            *rows = rows.iter().map(|row| select(row, &kept)).collect();
        }
        _ => {}
    }
    None
}

fn kept_positions(columns: &[Column], needed: &ColumnSet) -> Vec<usize> {
    (0..columns.len()).filter(|position| needed.contains(&columns[*position].id)).collect()
}

fn select<T: Clone>(items: &[T], positions: &[usize]) -> Vec<T> {
    positions.iter().map(|position| items[*position].clone()).collect()
}
