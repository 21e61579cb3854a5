//! Reads a table once for several scans that all need only the rows with one join's keys, as a correlated subquery
//! over the outer query's own table does. That join's build side and the matching rows both become shared.

use fulmen_common::Result;
use fulmen_plan::{CteId, Join, JoinKey, JoinKind, Node, NodeId, Plan, Scan, Side};
use itertools::Itertools;

use super::add_runtime_filters::finder::{Candidate, Finder};
use super::share_subplans::fuse::{Fused, fuse};
use super::share_subplans::share;
use crate::Optimizer;
use crate::cost::{self, Rows, row_width};
use crate::expressions::widened;
use crate::plans::{count_nodes, reference_to, renamed, renew, rewrite_nodes};
use crate::statistics::Estimator;

/// The rows that are kept may be many more than expected, while the saving is certain.
const MIN_SAVED_PER_SPENT: f64 = 3.0;
const MAX_SHARED: usize = 8;

pub fn run(plan: &mut Plan, optimizer: &Optimizer) -> Result<()> {
    optimizer.needs_tidying.set(false);
    for _ in 0..MAX_SHARED {
        let mut tables = Vec::new();
        plan.visit(&mut |plan| tables.extend(as_scan(plan).map(|scan| scan.table.files.first())));
        if tables.into_iter().all_unique() {
            break;
        }
        let finder = Finder::search(plan, &optimizer.estimator)?;
        let Some(sharing) = best(plan, &finder, &optimizer.estimator)? else { break };
        apply(plan, sharing)?;
        optimizer.needs_tidying.set(true);
    }
    Ok(())
}

struct Sharing {
    gain: f64,
    join: NodeId,
    /// From the fused scan, on the left, to the join's build side.
    key: JoinKey,
    scans: Vec<NodeId>,
    fused: Fused,
}

fn as_scan(plan: &Plan) -> Option<&Scan> {
    if let Node::Scan(scan) = &plan.node { Some(scan) } else { None }
}

fn best(plan: &Plan, finder: &Finder, estimator: &Estimator) -> Result<Option<Sharing>> {
    let mut nodes = foldhash::HashMap::default();
    plan.visit(&mut |plan| nodes.extend([(plan.id, plan)]));
    let target = |candidate: &&Candidate| {
        let scan = as_scan(nodes[&candidate.scan])?;
        let scanned = scan.columns.iter().find(|scanned| scanned.column.id == candidate.column)?;
        Some((candidate.source, &scan.table.files.first()?.path, scanned.field))
    };
    let outside = finder.candidates.iter().filter(|it| !finder.sources[it.source].reads.scans.contains(&it.scan));
    let mut best: Option<Sharing> = None;
    for group in outside.sorted_by_key(target).collect_vec().chunk_by(|a, b| target(a) == target(b)) {
        let source = &finder.sources[group[0].source];
        let Node::Join(join) = &nodes[&source.join].node else { continue };
        let (build, build_key) = (join.sides().0, join.keys[source.key].sides(join.build).0);
        if group.len() < 2 || count_nodes(build, |plan| matches!(plan.node, Node::CteRef { .. })) > 0 {
            continue;
        }
        let Some(fused) = fuse(&group.iter().map(|candidate| nodes[&candidate.scan]).collect_vec()) else { continue };
        let Some(column) = fused.members[0].renames.get(&group[0].column).cloned() else { continue };
        let reading = |plan: &Plan, keys: &[_]| {
            let count = as_scan(plan).map_or(Ok(0.0), |scan| estimator.rows_read(scan, keys))?;
            Ok(cost::scan(Rows { count, width: row_width(&plan.output()) }))
        };
        let alone = |member: &&Candidate| -> Result<f64> {
            let own = finder.candidates.iter().filter(|candidate| candidate.scan == member.scan);
            reading(nodes[&member.scan], &own.map(|own| (own.column, finder.sources[own.source].values)).collect_vec())
        };
        let saved =
            group.iter().map(alone).sum::<Result<f64>>()? - reading(&fused.plan, &[(column.id, source.values)])?;
        let count = estimator.estimate(&fused.plan)?.rows * finder.passing(group[0]);
        let spent = cost::copy(Rows { count, width: row_width(&fused.plan.output()) }) * (group.len() + 1) as f64
            + cost::copy(Rows { count: source.rows, width: row_width(&build.output()) }) * 3.0;
        let gain = saved - MIN_SAVED_PER_SPENT * spent;
        if gain > best.as_ref().map_or(0.0, |best| best.gain) {
            let (left, right) = (widened(column.expr(), &build_key.data_type), build_key.clone());
            let key = JoinKey { left, right, null_safe: false, filter: None };
            let scans = group.iter().map(|candidate| candidate.scan).collect();
            let is_exact = column.data_type == key.left.data_type
                || crate::expressions::widens(&column.data_type, &key.left.data_type);
            best = is_exact.then_some(Sharing { gain, join: source.join, key, scans, fused }).or(best);
        }
    }
    Ok(best)
}

fn apply(plan: &mut Plan, Sharing { join, mut key, scans, mut fused, .. }: Sharing) -> Result<()> {
    let id = CteId::fresh();
    let mut definition = Plan::one_row();
    let mut defined = Default::default();
    rewrite_nodes(plan, |plan| {
        let Node::Join(found) = &mut plan.node else { return };
        if plan.id == join {
            let build = if found.build == Side::Left { &mut found.left } else { &mut found.right };
            let output = build.output();
            definition = build.take();
            defined = renew(&mut definition);
            let columns = output.into_iter().zip(definition.output()).map(|(own, read)| (own, read.id)).collect();
            **build = Node::CteRef { id, columns }.into();
        }
    })?;
    let (keys, own) = reference_to(id, &definition);
    key.right = renamed(&renamed(&key.right, &defined), &own);
    let (left, right) = (fused.plan.take().into(), keys.into());
    let matching = Join { kind: JoinKind::Semi, left, right, keys: vec![key], condition: None, build: Side::Right };
    fused.plan = Node::Join(matching).into();
    share(plan, &scans, fused)?;
    *plan = Node::With { id, definition: definition.into(), body: plan.take().into() }.into();
    Ok(())
}
