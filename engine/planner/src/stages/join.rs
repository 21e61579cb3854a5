//! Joins: in one task, against a broadcast side, or between sides that are partitioned alike.
//!
//! A side is stored before it is broadcast, so the choice rests on its real size.

use datafusion::execution::memory_pool::human_readable_size;
use fulmen_common::{Error, Result};
use fulmen_plan::{ColumnSet, Expr, Join, JoinKind, Node, Plan, Side};
use fulmen_shuffle::Partitioning;

use super::Read;
use super::cut::{Cutter, is_deterministic, pick};
use super::fragment::{Fragment, Placement};
use super::slices::Shuffled;
use crate::partitions::can_broadcast;

/// The build side and the probe side.
type Sides = (Fragment, Fragment);

/// The other side takes over as the build side if it has turned out this many times smaller.
const SWAP_RATIO: f64 = 2.0;

impl Cutter {
    /// Stores the build side while the probe side's stages run, or for them to have its keys.
    pub(super) fn store_build_early(
        &mut self,
        join: &Join,
        build: Fragment,
        probe_bytes: f64,
        is_hinted: bool,
        reads: &ColumnSet,
    ) -> Fragment {
        let may_share_a_task = build.tasks == 1 && self.sizing.tasks(probe_bytes) == 1;
        if may_share_a_task && !self.filters.await_keys_of(join) {
            return build;
        }
        self.store_build(join, build, (probe_bytes, &Placement::default()), is_hinted, reads)
    }

    /// Stores the build side in the way that its estimate calls for, unless it can stay where it is, as it does if the
    /// other side is broadcast.
    fn store_build(
        &mut self,
        join: &Join,
        mut build: Fragment,
        (probe_bytes, probe): (f64, &Placement),
        is_hinted: bool,
        reads: &ColumnSet,
    ) -> Fragment {
        if !matches!(build.plan.node, Node::Input { .. }) {
            let ((build_keys, probe_keys), bytes) = (keys(join), build.bytes(reads));
            let is_in_place = build.placement.among(&build_keys).is_some();
            // A side that is in place waits to see whether the other one is too.
            let saved = if is_in_place { 0.0 } else { bytes_to_shuffle(probe, &probe_keys, probe_bytes) };
            let fits = can_broadcast(&join.kind, join.build) && self.sizing.may_broadcast(build.rows, bytes, saved);
            let is_probe_small =
                can_broadcast(&join.kind, opposite(join.build)) && self.sizing.is_within_threshold(probe_bytes);
            let may_stay = is_in_place || is_probe_small;
            if fits || is_hinted || join.keys.is_empty() || (may_stay && self.filters.await_keys_of(join)) {
                build = self.store(build, reads);
            } else if !may_stay {
                let (keys, partitions) = match probe.among(&probe_keys) {
                    Some(places) => (pick(&build_keys, &places), probe.partitions()),
                    None => (build_keys, self.sizing.shuffle_partitions(bytes + probe_bytes)),
                };
                build = if partitions == 1 {
                    self.store(build, reads)
                } else {
                    self.shuffle(build, keys, partitions, reads)
                };
            }
        }
        self.publish_filters(join, &build);
        build
    }

    /// Moves the rows of the left and right sides, so that those which match are in one task. It may exchange the
    /// join's build side.
    pub(super) fn bring_together(
        &mut self,
        plan: &mut Plan,
        (left, right): (Fragment, Fragment),
        is_hinted: bool,
        reads: &ColumnSet,
    ) -> Result<(Fragment, Fragment)> {
        let deterministic = is_deterministic(plan);
        let Node::Join(join) = &mut plan.node else { return Err(Error::internal("Not a join.")) };
        let (mut build, mut probe) = by_role(join.build, left, right);
        let (first, in_one_task) = (self.drafts.len(), !deterministic || (build.tasks == 1 && probe.tasks == 1));
        if in_one_task || are_alike(join, &build, &probe) {
            if self.filters.await_keys_of(join) {
                build = self.store(build, reads);
            }
            self.publish_filters(join, &build);
        } else {
            build = self.store_build(join, build, (self.bytes(&probe, reads), &probe.placement), is_hinted, reads);
        }
        if self.drafts.len() == first {
            (build, probe) = match in_one_task {
                true => (self.gather(build, reads), self.gather(probe, reads)),
                false => self.spread(join, (build, probe), is_hinted, reads),
            };
        }
        if self.drafts.len() == first && !is_hinted {
            (build, probe) = self.build_on_smaller(join, (build, probe), reads);
        }
        Ok(by_role(join.build, build, probe))
    }

    fn spread(&mut self, join: &mut Join, (build, probe): Sides, is_hinted: bool, reads: &ColumnSet) -> Sides {
        let (build_bytes, probe_bytes) = (self.bytes(&build, reads), self.bytes(&probe, reads));
        let may = [join.build, opposite(join.build)].map(|side| can_broadcast(&join.kind, side));
        let (build_keys, probe_keys) = keys(join);
        let saved = [
            bytes_to_shuffle(&probe.placement, &probe_keys, probe_bytes),
            bytes_to_shuffle(&build.placement, &build_keys, build_bytes),
        ];
        let mut fit = [
            may[0] && (is_hinted || self.sizing.may_broadcast(build.rows, build_bytes, saved[0])),
            may[1] && self.sizing.may_broadcast(probe.rows, probe_bytes, saved[1]),
        ];
        if join.keys.is_empty() && fit == [false, false] {
            // There is nothing to partition by, so size is no objection.
            fit = may;
        } else if are_alike(join, &build, &probe) && self.hashed_input(&probe).is_none() {
            fit = [false, false];
        }
        match fit {
            [true, _] => (self.broadcast_side(build, reads), probe),
            [_, true] if self.stored(&probe).is_none() => (build, self.store(probe, reads)),
            [_, true] => {
                self.exchange_sides(join);
                (self.broadcast_side(probe, reads), build)
            }
            _ if join.keys.is_empty() => (self.gather(build, reads), self.gather(probe, reads)),
            _ => self.partition_alike(join, (build, probe), reads),
        }
    }

    fn broadcast_side(&mut self, side: Fragment, reads: &ColumnSet) -> Fragment {
        if let Some((index, sizes)) = self.hashed_input(&side).filter(|(_, sizes)| sizes.is_real) {
            let size = human_readable_size(sizes.bytes() as usize);
            self.inputs[index].adapted.push(format!("switched to broadcast at {size}"));
        }
        self.broadcast(side, reads)
    }

    fn exchange_sides(&mut self, join: &mut Join) {
        self.filters.close(join);
        join.build = opposite(join.build);
        join.keys.iter_mut().for_each(|key| key.filter = None);
    }

    /// For sides that are both stored, and of which every task has an equal part.
    fn build_on_smaller(&mut self, join: &mut Join, (build, probe): Sides, reads: &ColumnSet) -> Sides {
        if let (Some(_), Some((index, sizes))) = (self.stored(&build), self.stored(&probe))
            && sizes.is_real
            && build.tasks == probe.tasks
            && self.bytes(&probe, reads) * SWAP_RATIO < self.bytes(&build, reads)
            && !self.sizing.is_tiny(self.bytes(&build, reads))
        {
            self.exchange_sides(join);
            self.inputs[index].adapted.push("became the build side".to_owned());
            return (probe, build);
        }
        (build, probe)
    }

    /// Shuffles what is not in place, and then chooses the tasks.
    fn partition_alike(&mut self, join: &Join, (mut build, mut probe): Sides, reads: &ColumnSet) -> Sides {
        let (build_keys, probe_keys) = keys(join);
        let (build_bytes, probe_bytes) = (self.bytes(&build, reads), self.bytes(&probe, reads));
        let (bytes, inputs) = (build_bytes + probe_bytes, [self.hashed_input(&build), self.hashed_input(&probe)]);
        let may_split = [opposite(join.build), join.build].map(|other| can_broadcast(&join.kind, other));
        let is_skewed = |side: usize| {
            inputs[side].as_ref().is_some_and(|(_, sizes)| self.skewed(sizes, may_split[side]).contains(&true))
        };
        // A side can keep its partitioning if that gives enough tasks, and does not keep the other from being split.
        let kept = |side: usize, fragment: &Fragment, keys: &[Expr]| {
            fragment.placement.among(keys).filter(|_| match inputs[side] {
                Some(_) => fragment.placement.is_fine_enough_for(self.sizing.shuffle_partitions(bytes)),
                None => self.sizing.has_enough_tasks(fragment.tasks, bytes) && !is_skewed(1 - side),
            })
        };
        let kept = (kept(0, &build, &build_keys), kept(1, &probe, &probe_keys));
        if matches!(kept, (Some(_), Some(_))) && are_hashed_alike(join, &build, &probe) {
            match inputs.clone() {
                [Some((first, first_sizes)), Some((second, second_sizes))] => self.slice_alike([
                    Shuffled { fragment: &mut build, input: first, sizes: first_sizes, may_split: may_split[0] },
                    Shuffled { fragment: &mut probe, input: second, sizes: second_sizes, may_split: may_split[1] },
                ]),
                [Some((input, sizes)), None] => {
                    self.read_ranges(&mut build, input, &sizes, probe.placement.ranges.clone())
                }
                [None, Some((input, sizes))] => {
                    self.read_ranges(&mut probe, input, &sizes, build.placement.ranges.clone())
                }
                [None, None] => {}
            }
            if inputs.iter().any(Option::is_some) || are_alike(join, &build, &probe) {
                return (build, probe);
            }
        }
        [&build, &probe].into_iter().for_each(|side| self.note_if_too_large(side));
        match kept {
            (Some(places), other) if other.is_none() || build_bytes > probe_bytes => {
                let probe = self.shuffle(probe, pick(&probe_keys, &places), build.placement.partitions(), reads);
                (build, probe)
            }
            (_, Some(places)) => {
                (self.shuffle(build, pick(&build_keys, &places), probe.placement.partitions(), reads), probe)
            }
            _ => {
                let partitions = self.sizing.shuffle_partitions(bytes);
                (self.shuffle(build, build_keys, partitions, reads), self.shuffle(probe, probe_keys, partitions, reads))
            }
        }
    }

    /// For a side that was stored to be broadcast.
    fn note_if_too_large(&mut self, side: &Fragment) {
        if let Some((index, sizes)) = self.stored(side)
            && sizes.is_real
            && *self.partitioning_of(index) == Partitioning::Single
            && side.placement.partitions() == 0
            && !self.ctes.values().any(|(draft, _)| *draft == self.inputs[index].stage)
        {
            let size = human_readable_size(sizes.bytes() as usize);
            self.inputs[index].adapted = vec![format!("too large to broadcast at {size}")];
        }
    }

    /// Puts the join on sides that have been brought together.
    pub(super) fn join(
        &mut self,
        mut plan: Plan,
        left: Fragment,
        right: Fragment,
        estimate: Option<f64>,
    ) -> Result<Fragment> {
        let Node::Join(join) = &mut plan.node else { return Err(Error::internal("Not a join.")) };
        let rows = estimate.unwrap_or(match join.kind {
            JoinKind::Semi | JoinKind::Anti | JoinKind::Mark(_) => left.rows,
            _ if join.keys.is_empty() => left.rows.max(1.0) * right.rows.max(1.0),
            _ => left.rows.max(right.rows),
        });
        self.filters.close(join);
        let (build, probe) = by_role(join.build, &left, &right);
        let tasks = probe.tasks;
        let is_broadcast = self.stored(build).is_some_and(|(index, _)| matches!(self.inputs[index].read, Read::All));
        if tasks > 1 && !is_broadcast {
            join.keys.iter_mut().for_each(|key| key.filter = None);
        }
        let placement = placement(join, left.placement, right.placement);
        (*join.left, *join.right) = (left.plan, right.plan);
        Ok(Fragment { plan, tasks, rows, placement })
    }
}

/// What a broadcast of the other side would save.
fn bytes_to_shuffle(side: &Placement, keys: &[Expr], bytes: f64) -> f64 {
    if side.among(keys).is_some() { 0.0 } else { bytes }
}

fn opposite(side: Side) -> Side {
    if side == Side::Left { Side::Right } else { Side::Left }
}

/// Turns (left, right) into (build, probe), and back.
pub(super) fn by_role<T>(build: Side, first: T, second: T) -> (T, T) {
    if build == Side::Left { (first, second) } else { (second, first) }
}

/// The build side's keys and the probe side's.
fn keys(join: &Join) -> (Vec<Expr>, Vec<Expr>) {
    join.keys.iter().map(|key| key.sides(join.build)).map(|(build, probe)| (build.clone(), probe.clone())).unzip()
}

/// Whether rows that can match are in the same partition.
fn are_hashed_alike(join: &Join, build: &Fragment, probe: &Fragment) -> bool {
    let (build_keys, probe_keys) = keys(join);
    build.placement.partitions() == probe.placement.partitions()
        && build.placement.matches(&build_keys, &probe.placement, &probe_keys)
}

/// Whether they are in the same task too.
fn are_alike(join: &Join, build: &Fragment, probe: &Fragment) -> bool {
    build.placement.ranges == probe.placement.ranges && are_hashed_alike(join, build, probe)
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
