//! Nodes of one input: windows, sorts, limits and whatever runs where its rows are.

use fulmen_plan::{Apply, ColumnSet, CompareOp, Expr, Node, Operation, Plan, SortKey, Value, Window, WindowCall};
use fulmen_shuffle::Partitioning;

use super::Read;
use super::cut::{Cutter, with_inputs};
use super::fragment::{Fragment, Placement};
use super::partitions::runs_in_place;

impl Cutter {
    /// Moves the input's rows to where the node needs them.
    pub(super) fn move_rows(&mut self, plan: &mut Plan, mut input: Fragment, reads: &ColumnSet) -> Fragment {
        match &plan.node {
            _ if runs_in_place(plan, &input) => input,
            Node::Aggregate(_) => self.group(plan, input),
            Node::Apply(Apply { operation: Operation::Python(call), args, .. }) if let Some(keys) = call.group_keys => {
                self.cluster(input, &args[..keys], &[], reads)
            }
            Node::Apply(Apply { operation: Operation::Python(call), .. }) if call.keeps_input() => input,
            Node::Apply(apply) if !apply.operation.is_row_wise() => self.gather(input, reads),
            Node::Window(window) => {
                if !input.is_clustered_by(&window.partition_by) {
                    input = self.keep_best_ranks(input, window);
                }
                let enough = self.shared_keys.get(&plan.id).cloned().unwrap_or_default();
                self.cluster(input, &window.partition_by, &enough, reads)
            }
            Node::Sort { keys, limit: None, .. } => self.range(input, keys, reads),
            &Node::Sort { ref keys, limit: Some(limit), .. } => self
                .keep_first(input, limit, reads, |input| Node::Sort { input, keys: keys.clone(), limit: Some(limit) }),
            Node::Limit { offset, limit: Some(limit), .. } => {
                let limit = limit.saturating_add(*offset);
                self.keep_first(input, limit, reads, |input| Node::Limit { input, offset: 0, limit: Some(limit) })
            }
            Node::Limit { .. } => self.gather(input, reads),
            _ => input,
        }
    }

    /// Gives each task a range of the keys, the first task the lowest. The rows are stored first, to sample them.
    fn range(&mut self, input: Fragment, keys: &[SortKey], reads: &ColumnSet) -> Fragment {
        if input.tasks == 1 || keys.is_empty() {
            return self.gather(input, reads);
        }
        let partitions = self.sizing.sort_partitions(self.bytes(&input, reads));
        let stored = self.stored(&input).map(|(index, sizes)| (self.partitioning_of(index), sizes));
        let ranges = match stored {
            Some((Partitioning::Range { .. }, _)) => return input,
            Some(_) if partitions == 1 => None,
            Some((sampled @ Partitioning::Sampled { .. }, sizes)) => sizes.ranges(sampled, partitions),
            _ => return self.store_as(input, Partitioning::Sampled { keys: keys.to_vec() }, reads),
        };
        let Some(ranges) = ranges else { return self.gather(input, reads) };
        let (rows, tasks) = (input.rows, ranges.partitions() as usize);
        let draft = self.write(input, ranges, reads);
        Fragment { plan: self.read(draft, Read::Partition, rows), tasks, rows, placement: Placement::default() }
    }

    /// Gathers only the `limit` rows of each task that could be among the first of all.
    fn keep_first(
        &mut self,
        input: Fragment,
        limit: u64,
        reads: &ColumnSet,
        node: impl FnOnce(Box<Plan>) -> Node,
    ) -> Fragment {
        if input.tasks == 1 {
            return input;
        }
        let rows = input.rows.min(limit as f64 * input.tasks as f64);
        let first = Fragment { rows, ..input.map(|input| self.node(node(input.into()), rows)) };
        self.gather(first, reads)
    }

    /// A row's rank among those of its task is at most its rank among all, so each task can apply the rank limit.
    fn keep_best_ranks(&mut self, input: Fragment, window: &Window) -> Fragment {
        let (Some(limit), [call]) = (window.rank_limit, &window.calls[..]) else { return input };
        let (Ok(limit), rank, rows) = (i32::try_from(limit), call.column.renewed(), input.rows) else { return input };
        let limit = Expr::literal(Value::Integer(limit.into()), rank.data_type.clone());
        let predicate = Expr::compare(CompareOp::LtEq, rank.expr(), limit);
        input.map(|input| {
            let calls = vec![WindowCall { column: rank, ..call.clone() }];
            let ranked = self.node(Node::Window(Window { input: input.into(), calls, ..window.clone() }), rows);
            self.node(Node::Filter { input: ranked.into(), predicate }, rows)
        })
    }
}

/// Puts the node on an input whose rows are where it needs them.
pub(super) fn on_top(plan: Plan, mut input: Fragment, estimate: Option<f64>) -> Fragment {
    let rows = match &plan.node {
        Node::Expand(expand) => estimate.unwrap_or(input.rows * expand.projections.len() as f64),
        Node::Sort { limit, .. } | Node::Limit { limit, .. } => input.rows.min(limit.unwrap_or(u64::MAX) as f64),
        Node::Aggregate(aggregate) if aggregate.keys.is_empty() => 1.0,
        Node::Aggregate(_) => input.rows.min(estimate.unwrap_or(f64::INFINITY)),
        _ => estimate.unwrap_or(input.rows),
    };
    match &plan.node {
        _ if runs_in_place(&plan, &input) => {}
        Node::Project { exprs, .. } => input.placement.define(exprs),
        Node::Aggregate(aggregate) => input.placement.define(&aggregate.keys),
        Node::Apply(Apply { operation: Operation::Python(call), .. }) if call.group_keys.is_some() => {
            input.placement = Placement::default();
        }
        _ => {}
    }
    Fragment { rows, ..input.map(|input| with_inputs(plan, [input])) }
}
