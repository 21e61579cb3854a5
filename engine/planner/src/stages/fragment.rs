//! The part of a stage that has been planned so far, and what is known about where its rows are.

use fulmen_plan::{Column, ColumnId, ColumnSet, Expr, NamedExpr, Plan};

use super::sizing::row_bytes;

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
    /// A column of which each task has an adjacent stretch of values, the first task the lowest.
    stretches: Option<ColumnId>,
}

impl Placement {
    pub fn hashed_by(keys: &[Expr]) -> Self {
        Self { keys: keys.iter().map(|key| vec![key.clone()]).collect(), stretches: None }
    }

    pub fn in_stretches_of(column: Option<ColumnId>) -> Self {
        Self { keys: Vec::new(), stretches: column }
    }

    pub fn is_in_stretches_of(&self, expr: &Expr) -> bool {
        self.stretches.is_some() && self.stretches == expr.as_column()
    }

    /// The place in `keys` of each key of the hash, if they are all there.
    pub fn among(&self, keys: &[Expr]) -> Option<Vec<usize>> {
        let places = self.keys.iter().map(|equals| keys.iter().position(|key| equals.contains(key)));
        places.collect::<Option<Vec<_>>>().filter(|places| !places.is_empty())
    }

    /// Whether the hash is of exactly `keys`, in their order.
    pub fn is(&self, keys: &[Expr]) -> bool {
        self.keys.len() == keys.len() && self.keys.iter().zip(keys).all(|(equals, key)| equals.contains(key))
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
        Self { keys: self.keys.iter().map(renamed).collect(), stretches: None }
    }
}
