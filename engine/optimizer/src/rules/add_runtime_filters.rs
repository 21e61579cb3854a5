//! Lets the keys of each join's build side filter every scan whose rows must match them.
//!
//! A filter goes down the probe side, and from there across equal keys into the other inputs of the joins that it
//! passes. Upwards, a join's output is known to have only those keys, so the filter also goes to whatever is later
//! joined to them. Where two filters would wait for each other, the one that drops more rows is kept.

use foldhash::{HashMap, HashSet};
use fulmen_common::Result;
use fulmen_plan::{
    Aggregate, ColumnId, CteId, Expr, FilterId, Join, JoinKind, Node, NodeId, Plan, RuntimeFilter, Side,
};

use crate::Optimizer;
use crate::expressions::{definition_of, is_null_literal};
use crate::plans::{drops_unmatched, is_deterministic_node, rewrite_nodes};
use crate::statistics::{ColumnEstimate, Estimate, Overlap};

/// A filter that is expected to pass more than this fraction of a scan is not worth testing.
const MAX_PASSING: f64 = 0.9;
/// Nor is one worth making that drops fewer rows than this for each build row.
const MIN_DROPPED_PER_KEY: f64 = 0.25;

pub fn run(plan: &mut Plan, optimizer: &Optimizer) -> Result<()> {
    plan.number(&mut 0);
    let mut finder = Finder::default();
    optimizer.estimator.rewrite(plan, &mut |plan, inputs| {
        finder.visit(plan, &inputs);
        let estimate = optimizer.estimator.derive(plan, inputs)?;
        if matches!(plan.node, Node::Scan(_)) {
            finder.scans.insert(plan.id, estimate.clone());
        }
        Ok(estimate)
    })?;
    plan.visit(&mut |plan| {
        if let Node::With { id, definition, .. } = &plan.node {
            finder.definitions.insert(*id, Reads::of(definition));
        }
    });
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

/// One key of one join's build side.
struct Source {
    id: FilterId,
    join: NodeId,
    key: usize,
    values: ColumnEstimate,
    rows: f64,
    reads: Reads,
}

/// The scans and shared definitions that a plan reads directly.
#[derive(Default)]
struct Reads {
    scans: Vec<NodeId>,
    definitions: Vec<CteId>,
}

impl Reads {
    fn of(plan: &Plan) -> Self {
        let mut reads = Self::default();
        plan.visit(&mut |plan| match plan.node {
            Node::Scan(_) => reads.scans.push(plan.id),
            Node::CteRef { id, .. } => reads.definitions.push(id),
            _ => {}
        });
        reads
    }
}

#[derive(Clone, Copy, PartialEq)]
struct Candidate {
    source: usize,
    scan: NodeId,
    column: ColumnId,
}

/// The columns of a node's output whose values are all among a source's.
type Confined = Vec<(ColumnId, usize)>;

#[derive(Default)]
struct Finder {
    sources: Vec<Source>,
    candidates: Vec<Candidate>,
    scans: HashMap<NodeId, Estimate>,
    definitions: HashMap<CteId, Reads>,
    /// An entry for each visited node whose parent is yet to come.
    confined: Vec<Confined>,
}

/// The column that an expression only widens, if at all.
fn key_column(expr: &Expr) -> Option<ColumnId> {
    let narrow = crate::expressions::unwidened(expr);
    narrow.as_column().filter(|_| narrow.data_type == expr.data_type || expr.data_type.is_integral())
}

impl Finder {
    /// Visits a node after its inputs.
    fn visit(&mut self, plan: &Plan, estimates: &[Estimate]) {
        let mut inputs = self.confined.split_off(self.confined.len() - estimates.len());
        let last = inputs.pop().unwrap_or_default();
        let confined = match &plan.node {
            Node::Join(join) => self.visit_join(plan.id, join, estimates, [inputs.pop().unwrap_or_default(), last]),
            Node::Project { exprs, .. } | Node::Aggregate(Aggregate { keys: exprs, .. }) => {
                let carriers = |(column, source): (ColumnId, usize)| {
                    let carries = exprs.iter().filter(move |named| key_column(&named.expr) == Some(column));
                    carries.map(move |named| (named.column.id, source))
                };
                last.into_iter().flat_map(carriers).collect()
            }
            Node::Union { .. } | Node::Expand(_) => Vec::new(),
            _ => last,
        };
        self.confined.push(confined);
    }

    fn visit_join(&mut self, id: NodeId, join: &Join, estimates: &[Estimate], inputs: [Confined; 2]) -> Confined {
        let (build, probe) = if join.build == Side::Left { (0, 1) } else { (1, 0) };
        let drops: [bool; 2] = drops_unmatched(&join.kind).into();
        let (build_plan, probe_plan) = join.sides();
        let mut confined = Confined::new();
        for (position, key) in join.keys.iter().enumerate() {
            let (build_key, probe_key) = key.sides(join.build);
            if build_key.data_type.is_floating() || build_key.data_type.is_nested() {
                continue;
            }
            let columns = [key_column(&key.left), key_column(&key.right)];
            let on_key = |side: usize| {
                inputs[side].iter().filter(move |known| Some(known.0) == columns[side]).map(|known| known.1)
            };
            let mut sources: Vec<_> = on_key(probe).collect();
            if let Some(column) = columns[build].filter(|_| drops[build]) {
                sources.iter().for_each(|source| self.trace(build_plan, column, *source, false));
            }
            if !key.null_safe {
                let (values, rows) = (estimates[build].of(build_key), estimates[build].rows);
                let reads = Reads::of(build_plan);
                self.sources.push(Source { id: FilterId::fresh(), join: id, key: position, values, rows, reads });
                sources.push(self.sources.len() - 1);
                if let Some(column) = key_column(probe_key).filter(|_| drops[probe]) {
                    self.trace(probe_plan, column, self.sources.len() - 1, false);
                }
            }
            if drops == [true, true] {
                confined.extend(
                    columns.iter().flatten().flat_map(|column| sources.iter().map(|source| (*column, *source))),
                );
            }
        }
        let [left, right] = inputs;
        let kept = match join.kind {
            JoinKind::Inner => [left, right].concat(),
            JoinKind::Right => right,
            JoinKind::Full => Vec::new(),
            _ => left,
        };
        confined.extend(kept.into_iter().filter(|known| !confined.contains(known)).collect::<Vec<_>>());
        confined
    }

    /// Finds the scans below `plan`, whose rows are of no use unless `column` is among the source's keys.
    /// `is_guard` says that a fallible expression lies between here and the join that would discard such rows.
    #[recursive::recursive]
    fn trace(&mut self, plan: &Plan, column: ColumnId, source: usize, is_guard: bool) {
        if !is_deterministic_node(plan) {
            return;
        }
        let is_guard = is_guard || plan.expressions().into_iter().any(Expr::is_fallible);
        let mut follow = |input: &Plan, column: Option<ColumnId>| {
            column.into_iter().for_each(|column| self.trace(input, column, source, is_guard));
        };
        match &plan.node {
            Node::Scan(_) => {
                let candidate = Candidate { source, scan: plan.id, column };
                if !self.candidates.contains(&candidate) {
                    self.candidates.push(candidate);
                }
            }
            Node::Filter { input, .. } | Node::Sort { input, limit: None, .. } | Node::With { body: input, .. } => {
                follow(input, Some(column));
            }
            Node::Project { input, exprs } | Node::Aggregate(Aggregate { input, keys: exprs, .. }) => {
                follow(input, definition_of(column, exprs).and_then(key_column));
            }
            Node::Window(window) => {
                follow(
                    &window.input,
                    window.partition_by.iter().filter_map(Expr::as_column).find(|key| *key == column),
                );
            }
            Node::Expand(expand) => {
                let Some(position) = expand.columns.iter().position(|own| own.id == column) else { return };
                let mut exprs = expand
                    .projections
                    .iter()
                    .map(|projection| &projection[position])
                    .filter(|expr| !is_null_literal(expr));
                let first = exprs.next();
                follow(&expand.input, first.filter(|first| exprs.all(|expr| expr == *first)).and_then(key_column));
            }
            Node::Union { inputs, columns } => {
                let Some(position) = columns.iter().position(|own| own.id == column) else { return };
                inputs.iter().for_each(|input| follow(input, Some(input.output()[position].id)));
            }
            Node::Join(join) => {
                // Dropping rows on one side makes unmatched rows of the other, which only a later join discards.
                let (drops_left, drops_right) = drops_unmatched(&join.kind);
                let mut enter = |side: Side, column: Option<ColumnId>| match side {
                    Side::Left if drops_right || !is_guard => follow(&join.left, column),
                    Side::Right if drops_left || !is_guard => follow(&join.right, column),
                    _ => {}
                };
                let has = |side: &Plan| side.output().iter().any(|own| own.id == column);
                let (own, other) = match (has(&join.left), has(&join.right)) {
                    (true, _) => (Side::Left, Side::Right),
                    (_, true) => (Side::Right, Side::Left),
                    _ => return,
                };
                enter(own, Some(column));
                for (key, equal) in join.keys.iter().map(|key| key.sides(own)) {
                    enter(other, key_column(equal).filter(|_| key_column(key) == Some(column)));
                }
            }
            _ => {}
        }
    }

    /// Takes the most useful candidate until none is left. A filter on a build side makes that side's own filters
    /// more selective than its estimate shows.
    fn choose(&self) -> Vec<Candidate> {
        let passing = |candidate: &Candidate| {
            Overlap::of(&[(
                self.scans[&candidate.scan].column(candidate.column),
                self.sources[candidate.source].values,
            )])
            .left
        };
        let mut open: Vec<_> = self.candidates.iter().map(|candidate| (*candidate, passing(candidate))).collect();
        let mut thinned = vec![1.0_f64; self.sources.len()];
        let mut chosen = Vec::new();
        loop {
            let dropped = |(candidate, passing): &(Candidate, f64)| {
                let (source, thinned) = (&self.sources[candidate.source], thinned[candidate.source]);
                let dropped = self.scans[&candidate.scan].rows * (1.0 - passing * thinned);
                (passing * thinned <= MAX_PASSING && dropped >= MIN_DROPPED_PER_KEY * source.rows * thinned)
                    .then_some(dropped)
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
