//! The part of a stage that has been planned so far, and what is known about where its rows are.

use std::ops::Range;
use std::sync::Arc;

use fulmen_plan::{Column, ColumnId, ColumnSet, Expr, NamedExpr, Plan};

use super::sizing::row_bytes;

/// A shuffle is done again if it should have had this many times more partitions.
const TOO_COARSE: u32 = 16;

pub(super) struct Fragment {
    pub plan: Plan,
    pub tasks: usize,
    /// An estimate for all tasks together.
    pub rows: f64,
    pub placement: Placement,
}

impl Fragment {
    /// The output columns that are in `needed`.
    pub fn columns(&self, needed: &ColumnSet) -> Vec<Column> {
        self.plan.output().into_iter().filter(|column| needed.contains(&column.id)).collect()
    }

    pub fn bytes(&self, needed: &ColumnSet) -> f64 {
        self.rows * row_bytes(&self.columns(needed))
    }

    /// Whether rows that are equal in all `keys` are in one task.
    pub fn is_clustered_by(&self, keys: &[Expr]) -> bool {
        self.tasks == 1 || self.placement.among(keys).is_some()
    }

    /// Puts a node on top that leaves every row in its task.
    pub fn map(self, node: impl FnOnce(Plan) -> Plan) -> Self {
        Self { plan: node(self.plan), ..self }
    }
}

/// The keys whose hash chose each row's task, each as the expressions known to equal it. Empty if rows lie anywhere.
///
/// An expression whose columns are no longer output may stay, because column ids are never reused.
#[derive(Clone, Debug, Default)]
pub(super) struct Placement {
    keys: Vec<Vec<Expr>>,
    /// The partitions of that hash which each task has.
    pub ranges: Arc<[Range<u32>]>,
    /// A column of which each task has an adjacent stretch of values, the first task the lowest.
    stretches: Option<ColumnId>,
}

impl Placement {
    /// The `ranges` are chosen when the sizes of the partitions are known.
    pub fn hashed_by(keys: &[Expr], partitions: u32) -> Self {
        let keys = keys.iter().map(|key| vec![key.clone()]).collect();
        Self { keys, ranges: std::iter::once(0..partitions).collect(), stretches: None }
    }

    /// None unless the rows are hashed.
    pub fn partitions(&self) -> u32 {
        self.ranges.last().map_or(0, |range| range.end)
    }

    pub fn is_fine_enough_for(&self, partitions: u32) -> bool {
        self.partitions().saturating_mul(TOO_COARSE) > partitions
    }

    pub fn in_stretches_of(column: Option<ColumnId>) -> Self {
        Self { stretches: column, ..Self::default() }
    }

    pub fn is_in_stretches_of(&self, expr: &Expr) -> bool {
        self.stretches.is_some() && self.stretches == expr.as_column()
    }

    /// The place in `keys` of each key of the hash, if they are all there.
    pub fn among(&self, keys: &[Expr]) -> Option<Vec<usize>> {
        let places = self.keys.iter().map(|equals| keys.iter().position(|key| equals.contains(key)));
        places.collect::<Option<Vec<_>>>().filter(|places| !places.is_empty())
    }

    /// Whether this hash and the `other` are of equal values, in rows where `keys` equal `other_keys`.
    pub fn matches(&self, keys: &[Expr], other: &Self, other_keys: &[Expr]) -> bool {
        let are_paired = |(ours, theirs): (&Vec<Expr>, &Vec<Expr>)| {
            keys.iter().zip(other_keys).any(|(key, other_key)| ours.contains(key) && theirs.contains(other_key))
        };
        !self.keys.is_empty()
            && self.keys.len() == other.keys.len()
            && self.keys.iter().zip(&other.keys).all(are_paired)
    }

    /// Notes that `a` equals `b` in every row.
    pub fn equate(&mut self, a: &Expr, b: &Expr) {
        for equals in &mut self.keys {
            match (equals.contains(a), equals.contains(b)) {
                (true, false) => equals.push(b.clone()),
                (false, true) => equals.push(a.clone()),
                _ => {}
            }
        }
    }

    pub fn define(&mut self, exprs: &[NamedExpr]) {
        exprs.iter().for_each(|named| self.equate(&named.expr, &named.column.expr()));
    }

    /// The placement as seen through columns of other ids, which share nothing with the original ones.
    pub fn renamed(&self, names: &[(Column, ColumnId)]) -> Self {
        let renamed = |equals: &Vec<Expr>| {
            let is_key = |id| equals.iter().any(|key| key.as_column() == Some(id));
            names.iter().filter(|(_, id)| is_key(*id)).map(|(column, _)| column.expr()).collect()
        };
        Self { keys: self.keys.iter().map(renamed).collect(), ranges: self.ranges.clone(), stretches: None }
    }
}
