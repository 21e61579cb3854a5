//! Joins: in one task, against a broadcast side, or between sides that are partitioned alike.

use fulmen_common::{Error, Result};
use fulmen_plan::{ColumnSet, Expr, Join, JoinKind, Node, Plan, Side};

use super::cut::{Cutter, is_deterministic};
use super::fragment::{Fragment, Placement};
use crate::partitions::{can_broadcast, take_hint};

impl Cutter {
    pub(super) fn join(&mut self, mut plan: Plan, reads: &ColumnSet) -> Result<Fragment> {
        let deterministic = is_deterministic(&plan);
        let Node::Join(join) = &mut plan.node else { return Err(Error::internal("Not a join.")) };
        let hinted = take_hint(&mut join.left) | take_hint(&mut join.right);
        let left = self.fragment(join.left.take(), reads)?;
        let right = self.fragment(join.right.take(), reads)?;
        let rows = match join.kind {
            JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => left.rows,
            _ if join.keys.is_empty() => left.rows.max(1.0) * right.rows.max(1.0),
            _ => left.rows.max(right.rows),
        };
        let (mut build, mut probe) = by_role(join.build, left, right);
        let whole_build;
        if (build.tasks == 1 && probe.tasks == 1) || !deterministic {
            let awaited = self.awaits_keys_of(join, &build);
            build = if awaited { self.broadcast(build, reads) } else { self.gather(build, reads) };
            probe = self.gather(probe, reads);
            whole_build = true;
        } else if let Some(side) =
            hinted.then_some(join.build).or_else(|| self.side_to_broadcast(join, &build, &probe, reads))
        {
            if side != join.build {
                join.build = side;
                std::mem::swap(&mut build, &mut probe);
                join.keys.iter_mut().for_each(|key| key.filter = None);
            }
            build = self.broadcast(build, reads);
            whole_build = true;
        } else {
            (build, probe) = self.partition_alike(join, build, probe, reads);
            whole_build = probe.tasks == 1;
            if !matches!(build.plan.node, Node::Input { .. }) && self.awaits_keys_of(join, &build) {
                build = self.store(build, reads);
            }
        }
        self.publish_filters(join, &build);
        if !whole_build {
            join.keys.iter_mut().for_each(|key| key.filter = None);
        }
        let tasks = probe.tasks;
        let (left, right) = by_role(join.build, build, probe);
        let placement = placement(join, left.placement, right.placement);
        (*join.left, *join.right) = (left.plan, right.plan);
        Ok(Fragment { plan, tasks, rows, placement })
    }

    fn side_to_broadcast(&self, join: &Join, build: &Fragment, probe: &Fragment, reads: &ColumnSet) -> Option<Side> {
        let allowed = |side: Side, fragment: &Fragment| {
            // Without keys there is nothing to partition by, so size is no objection.
            can_broadcast(&join.kind, side)
                && (join.keys.is_empty() || self.sizing.may_broadcast(fragment.bytes(reads)))
        };
        if allowed(join.build, build) {
            return (!are_alike(join, build, probe)).then_some(join.build);
        }
        // Exchanging the sides would lose the filters, which may be what makes the probe side small.
        let publishes = join.keys.iter().any(|key| key.filter.is_some());
        let other = if join.build == Side::Left { Side::Right } else { Side::Left };
        (!publishes && allowed(other, probe) && !are_alike(join, build, probe)).then_some(other)
    }

    /// Shuffles what is not in place. The larger side has the first claim to keep its partitioning.
    fn partition_alike(
        &mut self,
        join: &Join,
        build: Fragment,
        probe: Fragment,
        reads: &ColumnSet,
    ) -> (Fragment, Fragment) {
        if are_alike(join, &build, &probe) {
            return (build, probe);
        }
        let (build_keys, probe_keys) = keys(join);
        let (build_bytes, probe_bytes) = (build.bytes(reads), probe.bytes(reads));
        let wanted = if join.keys.is_empty() { 1 } else { self.sizing.partitions(build_bytes + probe_bytes) };
        let reusable = |side: &Fragment, keys: &[Expr]| side.placement.among(keys).filter(|_| side.tasks * 2 >= wanted);
        match (reusable(&build, &build_keys), reusable(&probe, &probe_keys)) {
            (Some(places), other) if other.is_none() || build_bytes > probe_bytes => {
                let probe = self.shuffle(probe, &pick(&probe_keys, &places), build.tasks, reads);
                (build, probe)
            }
            (_, Some(places)) => (self.shuffle(build, &pick(&build_keys, &places), probe.tasks, reads), probe),
            _ if wanted == 1 => (self.broadcast(build, reads), self.gather(probe, reads)),
            _ => (self.shuffle(build, &build_keys, wanted, reads), self.shuffle(probe, &probe_keys, wanted, reads)),
        }
    }
}

/// Turns (left, right) into (build, probe), and back.
fn by_role<T>(build: Side, first: T, second: T) -> (T, T) {
    if build == Side::Left { (first, second) } else { (second, first) }
}

/// The build side's keys and the probe side's.
fn keys(join: &Join) -> (Vec<Expr>, Vec<Expr>) {
    join.keys.iter().map(|key| key.sides(join.build)).map(|(build, probe)| (build.clone(), probe.clone())).unzip()
}

fn pick(keys: &[Expr], places: &[usize]) -> Vec<Expr> {
    places.iter().map(|place| keys[*place].clone()).collect()
}

/// Whether rows that can match are in the same task already.
fn are_alike(join: &Join, build: &Fragment, probe: &Fragment) -> bool {
    let (build_keys, probe_keys) = keys(join);
    build.tasks == probe.tasks
        && probe.placement.among(&probe_keys).is_some_and(|places| build.placement.is(&pick(&build_keys, &places)))
}

/// A side that is padded with nulls says nothing about where the padded rows are.
fn placement(join: &Join, left: Placement, right: Placement) -> Placement {
    match join.kind {
        JoinKind::Full => Placement::default(),
        JoinKind::Right => right,
        JoinKind::Inner => {
            let (_, mut placement) = by_role(join.build, left, right);
            join.keys.iter().for_each(|key| placement.equate(&key.left, &key.right));
            placement
        }
        JoinKind::Left | JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => left,
    }
}
