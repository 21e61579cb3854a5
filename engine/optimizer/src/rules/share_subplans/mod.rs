//! Computes subplans of one shape once, where that costs less. They may differ in filters, columns and aggregate
//! calls, so this covers the references to a common table expression as well as subqueries over the same tables.

pub mod fuse;

use std::hash::BuildHasher;

use foldhash::fast::FixedState;
use foldhash::{HashMap, HashSet};
use fulmen_common::Result;
use fulmen_plan::{Column, CteId, Expr, NamedExpr, Node, NodeId, Plan};
use itertools::Itertools;

use self::fuse::{Fused, fuse};
use crate::Optimizer;
use crate::cost::{self, Rows, row_width, work};
use crate::expressions::columns_of;
use crate::plans::{count_nodes, filtered, is_deterministic_node, reference_to, renamed, renew, rewrite_nodes};
use crate::statistics::Estimator;

/// Sharing fixes part of the join order, so it must save more than it seems to need.
const MAX_RELATIVE_COST: f64 = 0.85;
/// The part of a separate subplan's work after its scans that runtime filters from outside are expected to leave.
const UNFILTERED: f64 = 0.6;
const MAX_MEMBERS: usize = 64;
/// Each shared subplan takes one more search of the plan.
const MAX_SHARED: usize = 32;

pub fn run(plan: &mut Plan, optimizer: &Optimizer) -> Result<()> {
    optimizer.needs_tidying.set(false);
    // Most of the scans that are sized here will not be run, so they are not sampled.
    let (estimator, mut refused) = (Estimator::new(None), HashSet::default());
    for _ in 0..MAX_SHARED {
        plan.number(&mut 1);
        let Some((members, fused)) = find(plan, &mut refused, &estimator)? else { break };
        share(plan, &members, fused)?;
        optimizer.needs_tidying.set(true);
    }
    Ok(())
}

/// The largest subplans that are worth sharing. `refused` remembers the shapes that are not.
fn find(plan: &Plan, refused: &mut HashSet<Shape>, estimator: &Estimator) -> Result<Option<(Vec<NodeId>, Fused)>> {
    let mut by_shape = HashMap::default();
    shape(plan, &mut by_shape);
    let repeated = by_shape.into_iter().filter(|(_, plans)| plans.len() > 1);
    for (shape, mut plans) in
        repeated.sorted_by_key(|(shape, plans)| (std::cmp::Reverse((shape.nodes, shape.is_filtered)), plans[0].id))
    {
        plans.truncate(MAX_MEMBERS);
        while plans.len() > 1 && !refused.contains(&shape) {
            let Some((members, fused)) = take_compatible(&mut plans) else { continue };
            if is_cheaper(plan, &members, &fused.plan, estimator)? {
                return Ok(Some((members.iter().map(|member| member.id).collect(), fused)));
            }
        }
        refused.insert(shape);
    }
    Ok(None)
}

/// Equal for subplans that might fuse.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Shape {
    hash: u64,
    nodes: usize,
    is_filtered: bool,
}

#[recursive::recursive]
fn shape<'p>(plan: &'p Plan, by_shape: &mut HashMap<Shape, Vec<&'p Plan>>) -> Option<Shape> {
    let inputs: Vec<_> = plan.children().into_iter().map(|child| shape(child, by_shape)).collect();
    let inputs: Vec<Shape> = inputs.into_iter().collect::<Option<_>>().filter(|_| is_deterministic_node(plan))?;
    let hasher = FixedState::default();
    let detail = match &plan.node {
        Node::Project { .. } => return inputs.first().copied(),
        Node::Filter { .. } => {
            // Filtered subplans are tried first, since less of them has to be kept.
            let input = *inputs.first()?;
            let filtered = by_shape.entry(Shape { is_filtered: true, ..input }).or_default();
            // No member may lie within another.
            filtered.pop_if(|last| count_nodes(plan, |below| below.id == last.id) > 0);
            filtered.push(plan);
            return Some(input);
        }
        Node::Scan(scan) => {
            return Some(Shape { hash: hasher.hash_one(scan.table.files.first()), nodes: 1, is_filtered: false });
        }
        Node::Aggregate(aggregate) => aggregate.keys.len(),
        Node::Join(_) | Node::Window(_) | Node::Union { .. } => 0,
        _ => return None,
    };
    let hash = hasher.hash_one((std::mem::discriminant(&plan.node), detail, &inputs));
    let shape = Shape { hash, nodes: 1 + inputs.iter().map(|input| input.nodes).sum::<usize>(), is_filtered: false };
    by_shape.entry(shape).or_default().push(plan);
    Some(shape)
}

/// Removes the first plan and those that fuse with it.
fn take_compatible<'p>(plans: &mut Vec<&'p Plan>) -> Option<(Vec<&'p Plan>, Fused)> {
    if let Some(fused) = fuse(plans) {
        return Some((std::mem::take(plans), fused));
    }
    let mut members = vec![plans.remove(0)];
    let first = members[0];
    members.extend(plans.extract_if(.., |other| fuse(&[first, other]).is_some()));
    let fused = (members.len() > 1).then(|| fuse(&members))??;
    Some((members, fused))
}

fn is_cheaper(whole: &Plan, members: &[&Plan], fused: &Plan, estimator: &Estimator) -> Result<bool> {
    let mut separate = 0.0;
    for member in members {
        let work = work(member, false, estimator)?.0;
        separate += work.scanning + UNFILTERED * work.rest;
    }
    let (shared, estimate) = work(fused, false, estimator)?;
    let width = members.iter().map(|member| row_width(&used_columns(whole, member))).fold(1.0, f64::max);
    let copies = cost::copy(Rows { count: estimate.rows, width }) * (members.len() + 2) as f64;
    Ok(shared.total() + copies < MAX_RELATIVE_COST * separate)
}

/// The member's columns, less those that only it reads.
fn used_columns(whole: &Plan, member: &Plan) -> Vec<Column> {
    let readers = |plan: &Plan| {
        let mut read = Vec::new();
        plan.visit(&mut |node| read.extend(columns_of(node.expressions())));
        read.into_iter().counts()
    };
    let (anywhere, within) = (readers(whole), readers(member));
    let is_used = |column: &Column| within.get(&column.id).is_none_or(|count| anywhere[&column.id] > *count);
    member.output().into_iter().filter(is_used).collect()
}

/// Replaces the members with references to the fused plan.
pub fn share(
    plan: &mut Plan,
    members: &[NodeId],
    Fused { plan: mut definition, members: views, .. }: Fused,
) -> Result<()> {
    let id = CteId::fresh();
    let defined = renew(&mut definition);
    rewrite_nodes(plan, |member| {
        let Some(view) = members.iter().position(|id| *id == member.id).map(|position| &views[position]) else {
            return;
        };
        let (reference, own) = reference_to(id, &definition);
        let read = |expr: &Expr| renamed(&renamed(expr, &defined), &own);
        let rows = filtered(reference, view.mask.iter().map(read).collect());
        let alias = |column: Column| NamedExpr { expr: read(&renamed(&column.expr(), &view.renames)), column };
        *member = rows.project(member.output().into_iter().map(alias).collect());
    })?;
    *plan = Node::With { id, definition: definition.into(), body: plan.take().into() }.into();
    Ok(())
}
