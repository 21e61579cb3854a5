//! Runtime filters across stages.
//!
//! A join's own filter reaches only the scans of its task, and is valid only if the task holds the whole build side.
//! Any other scan's stage waits until the build side is stored. Each executor then makes a bitmap or Bloom filter of
//! its keys, once, and hands that to the scan in each task.

use std::collections::{BTreeMap, BTreeSet};

use fulmen_common::Result;
use fulmen_plan::{Column, ColumnId, Expr, FilterId, Join, NamedExpr, Node, Plan, Scan};

use super::cut::Cutter;
use super::fragment::Fragment;
use super::sizing::{Sizing, scan_rows};
use super::{Read, Stage};

pub(super) struct Filters {
    /// Those whose joins may yet store their build sides.
    undecided: BTreeSet<FilterId>,
    /// Those that scans of other stages name.
    awaited: BTreeSet<FilterId>,
    publishers: BTreeMap<FilterId, Publisher>,
}

/// Where the keys of a runtime filter are stored.
#[derive(Clone)]
struct Publisher {
    draft: usize,
    key: Expr,
    /// The columns that `key` reads, each with the draft's column that holds it.
    columns: Vec<(Column, ColumnId)>,
}

impl Filters {
    pub fn new(plan: &Plan, sizing: &Sizing) -> Self {
        let mut filters = Self { undecided: published(plan), awaited: BTreeSet::new(), publishers: BTreeMap::new() };
        plan.visit(&mut |plan| match &plan.node {
            Node::Scan(scan) if sizing.scan_tasks(scan) > 1 => filters.expect(scan),
            _ => {}
        });
        filters
    }

    /// Notes that the scan is not in one task with all else.
    pub fn expect(&mut self, scan: &Scan) {
        self.awaited.extend(scan.runtime_filters.iter().map(|filter| filter.id));
    }

    /// Whether the build side is worth storing, so that scans of other stages can have its keys.
    pub fn await_keys_of(&self, join: &Join) -> bool {
        portable(join).any(|(id, _)| self.awaited.contains(&id))
    }

    /// Notes that the join will publish nothing more.
    pub fn close(&mut self, join: &Join) {
        join.keys.iter().filter_map(|key| key.filter).for_each(|id| _ = self.undecided.remove(&id));
    }
}

/// The filters that another task can make, each with the build side's expression.
fn portable(join: &Join) -> impl Iterator<Item = (FilterId, &Expr)> {
    let filters =
        join.keys.iter().filter(|key| !key.null_safe).filter_map(|key| Some((key.filter?, key.sides(join.build).0)));
    filters.filter(|(_, key)| key.is_deterministic() && !key.data_type.is_nested())
}

fn published(plan: &Plan) -> BTreeSet<FilterId> {
    let mut ids = BTreeSet::new();
    plan.visit(&mut |plan| {
        if let Node::Join(join) = &plan.node {
            ids.extend(join.keys.iter().filter_map(|key| key.filter));
        }
    });
    ids
}

/// The filters that the plan's scans name, each with the rows of those scans.
pub(super) fn named(plan: &Plan) -> BTreeMap<FilterId, f64> {
    let mut rows = BTreeMap::new();
    plan.visit(&mut |plan| {
        if let Node::Scan(scan) = &plan.node {
            let scanned = plan.estimated_rows.unwrap_or_else(|| scan_rows(scan));
            scan.runtime_filters.iter().for_each(|filter| *rows.entry(filter.id).or_default() += scanned);
        }
    });
    rows
}

impl Cutter {
    /// Offers the keys of a build side that is stored.
    pub(super) fn publish_filters(&mut self, join: &Join, build: &Fragment) {
        let Node::Input { index, columns } = &build.plan.node else { return };
        let input = &self.inputs[*index];
        let stored = input.projection.iter().map(|place| self.drafts[input.stage].stage.columns[*place].id);
        for (id, key) in portable(join) {
            let reads = key.columns();
            let columns = columns.iter().cloned().zip(stored.clone());
            let columns = columns.filter(|(column, _)| reads.contains(&column.id)).collect();
            self.filters.publishers.entry(id).or_insert(Publisher { draft: input.stage, key: key.clone(), columns });
        }
        self.filters.close(join);
    }

    pub(super) fn waits_for_filters(&self, plan: &Plan) -> bool {
        let Filters { undecided, publishers, .. } = &self.filters;
        let is_coming = |publisher: &Publisher| self.drafts[publisher.draft].sizes.is_none();
        named(plan).keys().any(|id| undecided.contains(id) || publishers.get(id).is_some_and(is_coming))
    }

    /// Gives the stage the filters of other stages that are worth making, and drops those with one end only.
    pub(super) fn hand_over_filters(&mut self, stage: &mut Stage) -> Result<()> {
        let (own, named, mut handed) = (published(&stage.plan), named(&stage.plan), BTreeSet::new());
        for (id, scanned) in &named {
            // Only the native runtime can make a filter from a table that another task has built.
            if !(own.contains(id) && (self.sizing.is_native || stage.tasks == 1))
                && let Some(Publisher { draft, key, columns }) = self.filters.publishers.get(id).cloned()
                && let Some(keys) = self.drafts[draft].sizes.as_ref().map(|sizes| sizes.rows)
                && self.sizing.filter_pays(keys, *scanned, stage.tasks)
            {
                let input = self.read_as(draft, Read::All, columns, keys).into();
                let plan = self.node(Node::Project { input, exprs: vec![NamedExpr::new("key", key)] }, keys);
                stage.filters.push((*id, plan));
                handed.insert(*id);
            }
        }
        stage.plan.rewrite(&mut |plan| {
            match &mut plan.node {
                Node::Scan(scan) => {
                    scan.runtime_filters.retain(|filter| own.contains(&filter.id) || handed.contains(&filter.id))
                }
                Node::Join(join) => {
                    let is_used = |id: &FilterId| named.contains_key(id) && !handed.contains(id);
                    join.keys.iter_mut().for_each(|key| key.filter = key.filter.filter(is_used));
                }
                _ => {}
            }
            Ok(())
        })
    }
}
