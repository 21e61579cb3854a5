//! Finds the scans whose rows are of no use unless they match the keys of some join's build side.
//!
//! A join's keys apply down its probe side, and from there across equal keys to the other inputs of the joins on the
//! way. Upwards, the join's output is known to have only those keys, so they also apply to whatever is later joined
//! to them.

use foldhash::HashMap;
use fulmen_common::Result;
use fulmen_plan::{Aggregate, ColumnId, CteId, Expand, Expr, FilterId, Join, JoinKind, Node, NodeId, Plan, Side};
use itertools::Itertools;

use crate::expressions::{definition_of, is_null_literal};
use crate::plans::{drops_unmatched, is_deterministic_node};
use crate::statistics::{ColumnEstimate, Estimate, Estimator, Overlap};

/// One key of one join's build side.
pub struct Source {
    pub id: FilterId,
    pub join: NodeId,
    pub key: usize,
    pub values: ColumnEstimate,
    pub rows: f64,
    pub reads: Reads,
}

/// The scans and shared definitions that a plan reads directly.
#[derive(Default)]
pub struct Reads {
    pub scans: Vec<NodeId>,
    pub definitions: Vec<CteId>,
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
pub struct Candidate {
    pub source: usize,
    pub scan: NodeId,
    pub column: ColumnId,
}

/// The columns of a node's output whose values are all null or among a source's.
type Confined = Vec<(ColumnId, usize)>;

#[derive(Default)]
pub struct Finder {
    pub sources: Vec<Source>,
    pub candidates: Vec<Candidate>,
    superseded: Vec<Candidate>,
    /// Like `candidates`, for the references to shared definitions, which take no runtime filters.
    pub references: Vec<Candidate>,
    pub scans: HashMap<NodeId, Estimate>,
    pub definitions: HashMap<CteId, Reads>,
    /// An entry for each visited node whose parent is yet to come.
    confined: Vec<Confined>,
}

/// The column that an expression only widens, if at all.
fn key_column(expr: &Expr) -> Option<ColumnId> {
    let narrow = crate::expressions::unwidened(expr);
    narrow.as_column().filter(|_| narrow.data_type == expr.data_type || expr.data_type.is_integral())
}

impl Finder {
    /// Numbers the plan's nodes, by which the result refers to them.
    pub fn search(plan: &mut Plan, estimator: &Estimator) -> Result<Self> {
        plan.number(&mut 1);
        let mut finder = Self::default();
        estimator.rewrite(plan, &mut |plan, inputs| {
            finder.visit(plan, &inputs);
            let estimate = estimator.derive(plan, inputs)?;
            match &plan.node {
                Node::Scan(_) | Node::CteRef { .. } => drop(finder.scans.insert(plan.id, estimate.clone())),
                Node::With { id, definition, .. } => drop(finder.definitions.insert(*id, Reads::of(definition))),
                _ => {}
            }
            Ok(estimate)
        })?;
        Ok(finder)
    }

    /// The fraction of the scan's values that is expected to match.
    pub fn passing(&self, candidate: &Candidate) -> f64 {
        let values = ColumnEstimate { nulls: 0.0, ..self.scans[&candidate.scan].column(candidate.column) };
        Overlap::of(&[(values, self.sources[candidate.source].values)]).left
    }

    /// Whether a filter on an output column of a part of the searched plan would apply to most of its rows.
    pub fn reaches_largest_scan(&self, plan: &Plan, column: ColumnId) -> bool {
        let mut trial = Self::default();
        trial.trace(plan, column, 0, false);
        let largest =
            Reads::of(plan).scans.into_iter().max_by(|a, b| self.scans[a].rows.total_cmp(&self.scans[b].rows));
        trial.candidates.iter().any(|candidate| Some(candidate.scan) == largest)
    }

    /// Whether the scan can also get a subset of the candidate's keys, from a join that they reach first.
    pub fn is_superseded(&self, candidate: &Candidate) -> bool {
        self.superseded.contains(candidate)
    }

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
            if key.null_safe || build_key.data_type.is_floating() || build_key.data_type.is_nested() {
                continue;
            }
            let columns = [key_column(&key.left), key_column(&key.right)];
            let on_key = |side: usize| {
                inputs[side].iter().filter(move |known| Some(known.0) == columns[side]).map(|known| known.1)
            };
            let mut sources: Vec<_> = on_key(probe).collect();
            if let Some(column) = columns[build].filter(|_| drops[build]) {
                sources.iter().for_each(|source| drop(self.trace(build_plan, column, *source, false)));
            }
            let (values, rows) = (estimates[build].of(build_key), estimates[build].rows);
            let (own, reads) = (self.sources.len(), Reads::of(build_plan));
            self.sources.push(Source { id: FilterId::fresh(), join: id, key: position, values, rows, reads });
            if let Some(column) = key_column(probe_key).filter(|_| drops[probe]) {
                self.trace(probe_plan, column, own, false);
                let known = self.candidates.len();
                on_key(build).for_each(|source| drop(self.trace(probe_plan, column, source, false)));
                self.superseded.extend_from_slice(&self.candidates[known..]);
            }
            if drops == [true, true] {
                sources.extend(on_key(build).chain([own]));
                confined.extend(columns.into_iter().flatten().cartesian_product(sources).unique());
            } else if drops[probe] {
                confined.extend(columns[build].map(|column| (column, own)));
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

    /// Finds the scans below `plan`, whose rows are of no use unless `column` is among the source's keys, and returns
    /// the columns that equal it. `is_guard` says that a fallible expression lies between here and the join that would
    /// discard such rows.
    #[recursive::recursive]
    fn trace(&mut self, plan: &Plan, column: ColumnId, source: usize, is_guard: bool) -> Vec<ColumnId> {
        let mut equal = vec![column];
        if !is_deterministic_node(plan) {
            return equal;
        }
        let is_guard = is_guard || plan.expressions().into_iter().any(Expr::is_fallible);
        let mut follow = |input: &Plan, column: Option<ColumnId>| {
            column.map_or_else(Vec::new, |column| self.trace(input, column, source, is_guard))
        };
        match &plan.node {
            Node::Scan(_) => {
                let candidate = Candidate { source, scan: plan.id, column };
                if !self.candidates.contains(&candidate) {
                    self.candidates.push(candidate);
                }
            }
            Node::CteRef { .. } => self.references.push(Candidate { source, scan: plan.id, column }),
            Node::Filter { input, .. } | Node::Sort { input, limit: None, .. } | Node::With { body: input, .. } => {
                return follow(input, Some(column));
            }
            Node::Project { input, exprs } | Node::Aggregate(Aggregate { input, keys: exprs, .. }) => {
                equal.extend(follow(input, definition_of(column, exprs).and_then(key_column)));
            }
            Node::Window(window) => {
                follow(
                    &window.input,
                    window.partition_by.iter().filter_map(Expr::as_column).find(|key| *key == column),
                );
            }
            Node::Expand(expand) => drop(follow(&expand.input, expanded_from(expand, column))),
            Node::Union { inputs, columns } => {
                let position = columns.iter().position(|own| own.id == column);
                inputs.iter().for_each(|input| drop(follow(input, position.map(|at| input.output()[at].id))));
            }
            Node::Join(join) => {
                // Dropping rows on one side makes unmatched rows of the other, which only a later join discards.
                let (drops_left, drops_right) = drops_unmatched(&join.kind);
                let mut enter = |side: Side, column: Option<ColumnId>| match side {
                    Side::Left if drops_right || !is_guard => follow(&join.left, column),
                    Side::Right if drops_left || !is_guard => follow(&join.right, column),
                    _ => Vec::new(),
                };
                let has = |side: &Plan| side.output().iter().any(|own| own.id == column);
                let (own, other) = match (has(&join.left), has(&join.right)) {
                    (true, _) => (Side::Left, Side::Right),
                    (_, true) => (Side::Right, Side::Left),
                    _ => return equal,
                };
                equal.extend(enter(own, Some(column)));
                for (key, other_key) in join.keys.iter().map(|key| key.sides(own)) {
                    let is_traced = key_column(key).is_some_and(|key| equal.contains(&key));
                    let found = enter(other, key_column(other_key).filter(|_| is_traced));
                    equal.extend(found.into_iter().filter(|_| join.kind == JoinKind::Inner));
                }
            }
            _ => {}
        }
        equal
    }
}

/// The input column that an output column holds in every projection in which it is not null.
fn expanded_from(expand: &Expand, column: ColumnId) -> Option<ColumnId> {
    let position = expand.columns.iter().position(|own| own.id == column)?;
    let values = expand.projections.iter().map(|projection| &projection[position]);
    key_column(values.filter(|value| !is_null_literal(value)).all_equal_value().ok()?)
}
