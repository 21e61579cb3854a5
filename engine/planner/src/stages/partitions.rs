//! Keeps each of Spark's partitions within one task, and the tasks in the order of their partitions.

use fulmen_plan::partitions::Step;
use fulmen_plan::{Apply, ColumnSet, Expr, Node, Operation, Plan};
use fulmen_shuffle::Partitioning;

use super::Read;
use super::cut::{Cutter, with_inputs};
use super::fragment::{Fragment, Placement};

impl Cutter {
    /// Plans a step that brings together the rows of each of `partitions`.
    pub(super) fn align(&mut self, plan: Plan, input: Fragment, partitions: u32, reads: &ColumnSet) -> Fragment {
        let tasks = self.sizing.partitions(self.bytes(&input, reads)).min(partitions as usize);
        let input = match plan.expressions().first() {
            Some(&key) if tasks > 1 => {
                let stretches = Partitioning::Stretches { key: key.clone(), of: partitions, partitions: tasks as u32 };
                let rows = input.rows;
                let stage = self.write(input, stretches, reads);
                let placement = Placement::in_stretches_of(key.as_column());
                Fragment { plan: self.read(stage, Read::Partition, rows), tasks, rows, placement }
            }
            _ => self.gather(input, reads),
        };
        input.map(|input| with_inputs(plan, [input]))
    }
}

/// Whether a node needs only the rows of one of Spark's partitions at a time, and each task of `input` has whole ones.
pub(super) fn runs_in_place(plan: &Plan, input: &Fragment) -> bool {
    let is_partition = |expr: &Expr| input.placement.is_in_stretches_of(expr);
    match &plan.node {
        Node::Sort { keys, limit: None, .. } => {
            keys.first().is_some_and(|key| !key.descending && is_partition(&key.expr))
        }
        Node::Apply(Apply { operation: Operation::Partitionwise(step), args, .. }) => {
            matches!(step, Step::Evaluate) && args.first().is_some_and(is_partition)
        }
        Node::Apply(Apply { operation: Operation::Write { target, .. }, args, .. })
            if args.len() == target.fields.len() =>
        {
            true
        }
        Node::Apply(apply) => apply.args.last().is_some_and(is_partition),
        _ => false,
    }
}
