//! Runtime filters across stages.
//!
//! A join's filter reaches only the scans of its own task, and is valid only if the task holds the whole build side.
//! Any other scan that names it gets a semi join of its own, with a second reader of the stage that stored the build
//! side, if those keys are few enough to broadcast.

use std::collections::BTreeSet;

use fulmen_common::{DataType, Result};
use fulmen_plan::{
    Column, ColumnId, EvalMode, Expr, ExprKind, FilterId, Join, JoinKey, JoinKind, Node, Plan, Scan, Side,
};

use super::Read;
use super::cut::Cutter;
use super::fragment::Fragment;
use super::sizing::{scan_rows, value_bytes};

/// Every task of the scan builds its own table of the keys, which pays only if it then reads this many rows per key.
const MIN_ROWS_PER_KEY: f64 = 2.0;

/// Where the keys of a runtime filter are stored.
#[derive(Clone)]
pub(super) struct Publisher {
    stage: usize,
    key: Expr,
    /// The columns that `key` reads, each with the stage's column that holds it.
    columns: Vec<(Column, ColumnId)>,
    rows: f64,
}

impl Cutter {
    /// Notes the filters of scans that will be in stages of their own, because they have several tasks.
    pub(super) fn await_filters_of_large_scans(&mut self, plan: &Plan) {
        plan.visit(&mut |plan| match &plan.node {
            Node::Scan(scan) if self.sizing.scan_tasks(scan) > 1 => self.await_filters(scan),
            _ => {}
        });
    }

    pub(super) fn await_filters(&mut self, scan: &Scan) {
        self.awaited_filters.extend(scan.runtime_filters.iter().map(|filter| filter.id));
    }

    /// Whether the build side is worth storing, so that scans of other stages can read its keys.
    pub(super) fn awaits_keys_of(&self, join: &Join, build: &Fragment) -> bool {
        self.portable_filters(join, build).iter().any(|(id, _)| self.awaited_filters.contains(id))
    }

    /// The filters whose keys can be broadcast, each with the build side's expression.
    fn portable_filters<'a>(&self, join: &'a Join, build: &Fragment) -> Vec<(FilterId, &'a Expr)> {
        let filters = join.keys.iter().filter_map(|key| Some((key.filter?, key.sides(join.build).0)));
        let is_small = |key: &Expr| self.sizing.may_broadcast(build.rows * value_bytes(&key.data_type));
        filters.filter(|(_, key)| key.is_deterministic() && is_small(key)).collect()
    }

    pub(super) fn publish_filters(&mut self, join: &Join, build: &Fragment) {
        let Node::Input { index, columns } = &build.plan.node else { return };
        let input = &self.inputs[*index];
        let stored = input.projection.iter().map(|place| self.stages[input.stage].columns[*place].id);
        for (id, key) in self.portable_filters(join, build) {
            let reads = key.columns();
            let columns = columns.iter().cloned().zip(stored.clone());
            let columns = columns.filter(|(column, _)| reads.contains(&column.id)).collect();
            self.publishers.insert(id, Publisher { stage: input.stage, key: key.clone(), columns, rows: build.rows });
        }
    }

    /// Leaves each scan only filters that a join of its own stage publishes.
    pub(super) fn carry_filters(&mut self) -> Result<()> {
        for stage in 0..self.stages.len() {
            let (mut published, mut named) = (BTreeSet::new(), BTreeSet::new());
            self.stages[stage].plan.visit(&mut |plan| match &plan.node {
                Node::Join(join) => published.extend(join.keys.iter().filter_map(|key| key.filter)),
                Node::Scan(scan) => named.extend(scan.runtime_filters.iter().map(|filter| filter.id)),
                _ => {}
            });
            // A stage cannot wait for one that waits for it.
            let is_ready = |id: &&FilterId| {
                self.publishers.get(id).is_some_and(|publisher| !self.upstream(publisher.stage).contains(&stage))
            };
            let carried: BTreeSet<_> = named.difference(&published).filter(is_ready).copied().collect();
            let (mut plan, tasks) = (self.stages[stage].plan.take(), self.stages[stage].tasks);
            plan.rewrite(&mut |plan| {
                self.filter_scan(plan, tasks, &published, &carried);
                Ok(())
            })?;
            self.stages[stage].plan = plan;
        }
        Ok(())
    }

    fn filter_scan(&mut self, plan: &mut Plan, tasks: usize, local: &BTreeSet<FilterId>, carried: &BTreeSet<FilterId>) {
        let Node::Scan(scan) = &mut plan.node else { return };
        let rows = scan_rows(scan);
        let mut joins = Vec::new();
        scan.runtime_filters.retain_mut(|filter| {
            let column = scan.columns.iter().find(|scanned| scanned.column.id == filter.column);
            match (self.publishers.get(&filter.id), column) {
                (Some(publisher), Some(scanned))
                    if carried.contains(&filter.id) && publisher.rows * MIN_ROWS_PER_KEY * tasks as f64 <= rows =>
                {
                    filter.id = FilterId::fresh();
                    joins.push((filter.id, scanned.column.expr(), publisher.clone()));
                    true
                }
                _ => local.contains(&filter.id),
            }
        });
        let rows = plan.estimated_rows.unwrap_or(rows);
        for (id, column, publisher) in joins {
            let join = self.semi_join(plan.take(), id, column, publisher);
            *plan = self.node(Node::Join(join), rows);
        }
    }

    fn semi_join(&mut self, input: Plan, id: FilterId, mut left: Expr, publisher: Publisher) -> Join {
        let Publisher { stage, key: mut right, columns, rows } = publisher;
        let renewed: Vec<_> = columns.iter().map(|(column, stored)| (column.renewed(), *stored)).collect();
        right.substitute(&|id| columns.iter().position(|(old, _)| old.id == id).map(|place| renewed[place].0.expr()));
        if left.data_type != right.data_type {
            (left, right) = (as_long(left), as_long(right));
        }
        Join {
            kind: JoinKind::Semi,
            left: input.into(),
            right: self.read_as(stage, Read::All, renewed, rows).into(),
            keys: vec![JoinKey { left, right, null_safe: false, filter: Some(id) }],
            condition: None,
            build: Side::Right,
        }
    }
}

fn as_long(integral: Expr) -> Expr {
    if integral.data_type == DataType::Long {
        return integral;
    }
    let nullable = integral.nullable;
    Expr::new(
        ExprKind::Cast { input: integral.into(), mode: EvalMode::Legacy, time_zone: None },
        DataType::Long,
        nullable,
    )
}
