//! Lets the keys of each join's build side filter every scan whose rows must match them. Where two filters would wait
//! for each other, the one that drops more rows is kept.

pub mod finder;

use foldhash::{HashMap, HashSet};
use fulmen_common::Result;
use fulmen_plan::{Node, NodeId, Plan, RuntimeFilter};

use self::finder::{Candidate, Finder};
use crate::Optimizer;
use crate::plans::rewrite_nodes;

/// A filter that is expected to pass more than this fraction of a scan is not worth testing.
const MAX_PASSING: f64 = 0.97;
/// Any other is credited with dropping at least this fraction. Estimates take a build side's rows to be a random
/// choice, and it has far fewer keys if equal ones are chosen together.
const MIN_DROPPED: f64 = 0.3;
/// A filter is not worth making if it drops fewer rows than this for each build row.
const MIN_DROPPED_PER_KEY: f64 = 0.25;

pub fn run(plan: &mut Plan, optimizer: &Optimizer) -> Result<()> {
    let finder = Finder::search(plan, &optimizer.estimator)?;
    let chosen = finder.choose();
    rewrite_nodes(plan, |plan| {
        for candidate in &chosen {
            let source = &finder.sources[candidate.source];
            match &mut plan.node {
                Node::Join(join) if source.join == plan.id => join.keys[source.key].filter = Some(source.id),
                Node::Scan(scan) if candidate.scan == plan.id => {
                    scan.runtime_filters.push(RuntimeFilter { id: source.id, column: candidate.column });
                }
                _ => {}
            }
        }
    })
}

impl Finder {
    /// Takes the most useful candidate until none is left. A filter on a build side makes that side's own filters
    /// more selective than its estimate shows.
    fn choose(&self) -> Vec<Candidate> {
        let mut open: Vec<_> = self
            .candidates
            .iter()
            .filter(|candidate| !self.is_superseded(candidate))
            .map(|candidate| (*candidate, self.passing(candidate)))
            .collect();
        let mut thinned = vec![1.0_f64; self.sources.len()];
        let mut remaining = HashMap::<NodeId, f64>::default();
        let mut chosen = Vec::new();
        loop {
            let dropped = |(candidate, passing): &(Candidate, f64)| {
                let (source, thinned) = (&self.sources[candidate.source], thinned[candidate.source]);
                let dropped = self.scans[&candidate.scan].rows * (1.0 - passing * thinned).max(MIN_DROPPED);
                (passing * thinned <= MAX_PASSING && dropped >= MIN_DROPPED_PER_KEY * source.rows * thinned)
                    .then(|| dropped * remaining.get(&candidate.scan).unwrap_or(&1.0))
            };
            let useful = open.iter().enumerate().filter_map(|(position, entry)| Some((position, dropped(entry)?)));
            let Some((position, _)) = useful.max_by(|left, right| left.1.total_cmp(&right.1)) else { return chosen };
            let (candidate, passing) = open.remove(position);
            if self.waits_for(candidate, &chosen) {
                continue;
            }
            chosen.push(candidate);
            let origin = &self.sources[candidate.source];
            let passing = passing * thinned[candidate.source];
            *remaining.entry(candidate.scan).or_insert(1.0) *= passing;
            for (source, thinned) in self.sources.iter().zip(&mut thinned) {
                let has = |scan: &NodeId| source.reads.scans.contains(scan);
                if has(&candidate.scan) && !origin.reads.scans.iter().any(has) {
                    *thinned = thinned.min(passing);
                }
            }
        }
    }

    /// Whether the candidate's build side cannot be finished before its scan is.
    fn waits_for(&self, candidate: Candidate, chosen: &[Candidate]) -> bool {
        let mut pending = vec![&self.sources[candidate.source].reads];
        let (mut scans, mut definitions) = (HashSet::default(), HashSet::default());
        while let Some(reads) = pending.pop() {
            for scan in reads.scans.iter().filter(|scan| scans.insert(**scan)) {
                pending.extend(
                    chosen
                        .iter()
                        .filter(|filter| filter.scan == *scan)
                        .map(|filter| &self.sources[filter.source].reads),
                );
            }
            pending.extend(
                reads
                    .definitions
                    .iter()
                    .filter(|id| definitions.insert(**id))
                    .filter_map(|id| self.definitions.get(id)),
            );
        }
        scans.contains(&candidate.scan)
    }
}
