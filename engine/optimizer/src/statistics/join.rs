//! The rows that match in a join.

use fulmen_plan::{ColumnId, ColumnSet, Expr, Join, JoinKind};

use super::{ColumnEstimate, Estimate};
use crate::expressions::{columns_of, unwidened};
use crate::plans::join_conjuncts;
use crate::rules::extract_join_keys::as_key;

/// An anti join is never expected to keep less than this, since estimates of matches are rough.
const MIN_UNMATCHED: f64 = 0.1;

/// How the values of some pairs of keys coincide.
#[derive(Clone, Copy, Debug)]
pub struct Overlap {
    /// The fraction of all pairs of rows in which the keys are equal.
    pub selectivity: f64,
    /// Upper bounds on the fraction of each side's rows whose keys occur on the other.
    pub left: f64,
    pub right: f64,
}

impl Overlap {
    pub fn of(keys: &[(ColumnEstimate, ColumnEstimate)]) -> Self {
        let mut overlap = Self { selectivity: composite_correction(keys), left: 1.0, right: 1.0 };
        for (left, right) in keys {
            let ((left, left_part), (right, right_part)) = (left.meeting(*right), right.meeting(*left));
            let (left_part, right_part) = (left_part * (1.0 - left.nulls), right_part * (1.0 - right.nulls));
            let domain = left.domain.max(right.domain);
            overlap.selectivity *= left_part * right_part / domain;
            overlap.left = overlap.left.min(left_part * right.distinct / domain);
            overlap.right = overlap.right.min(right_part * left.distinct / domain);
        }
        overlap.selectivity = overlap.selectivity.min(1.0);
        overlap
    }
}

/// Several keys between two tables have no more combinations than the rows of the table that holds them all. That
/// is the smaller, unless it has about one row per value of a single key and so holds only a selection.
fn composite_correction(keys: &[(ColumnEstimate, ColumnEstimate)]) -> f64 {
    let tables = |(left, right): &(ColumnEstimate, ColumnEstimate)| (left.source.id, right.source.id);
    let mut correction = 1.0;
    for (position, first) in keys.iter().enumerate() {
        let group = || keys.iter().filter(|key| tables(key) == tables(first));
        if group().count() < 2 || keys[..position].iter().any(|key| tables(key) == tables(first)) {
            continue;
        }
        let domains = || group().map(|(left, right)| left.domain.max(right.domain));
        let widest = domains().fold(1.0, f64::max);
        let (left, right) = (first.0.source.rows, first.1.source.rows);
        let held = if left.min(right) >= 2.0 * widest { left.min(right) } else { left.max(right) };
        correction *= (domains().product::<f64>() / held.max(widest)).max(1.0);
    }
    correction
}

impl ColumnEstimate {
    /// The part of this column within the other's range, and its fraction. If only a few of this column's values were
    /// picked, they were presumably picked to match.
    fn meeting(self, other: Self) -> (Self, f64) {
        let (part, fraction) = self.within(other.range);
        if self.distinct < part.domain.min(other.domain)
            && self.distinct < self.domain / 2.0
            && fraction < 0.25
            && other.distinct > other.domain / 2.0
        {
            return (Self { distinct: self.distinct, source: self.source, ..part }, 1.0);
        }
        (part, fraction)
    }

    /// The values that this column shares with `other`.
    pub fn shared_with(self, other: Self) -> Self {
        let (this, other) = (self.meeting(other).0, other.meeting(self).0);
        let distinct = (this.distinct * other.distinct / this.domain.max(other.domain)).max(1.0);
        Self { distinct, domain: this.domain.min(other.domain), nulls: 0.0, ..this }
    }
}

pub struct JoinEstimate {
    /// The fraction of all pairs of rows that match.
    pub selectivity: f64,
    /// The fraction of all pairs whose keys are equal; none without keys.
    pub key_selectivity: Option<f64>,
    /// The fraction of each side's rows that has a match.
    left_matched: f64,
    right_matched: f64,
    /// The key columns of each pair, with the values that they share.
    shared: Vec<(Option<ColumnId>, Option<ColumnId>, ColumnEstimate)>,
}

impl JoinEstimate {
    pub fn new(join: &Join, left: &Estimate, right: &Estimate) -> Self {
        let keys = join.keys.iter().map(|key| (key.left.clone(), key.right.clone())).collect();
        Self::with_keys(keys, join_conjuncts(join), left, right)
    }

    pub fn of_condition(conjuncts: &[Expr], left: &Estimate, right: &Estimate) -> Self {
        Self::with_keys(Vec::new(), conjuncts, left, right)
    }

    fn with_keys(mut keys: Vec<(Expr, Expr)>, conjuncts: &[Expr], left: &Estimate, right: &Estimate) -> Self {
        let (right_ids, left_ids): (ColumnSet, ColumnSet) =
            columns_of(conjuncts).into_iter().partition(|id| right.columns.contains_key(id));
        let mut residual = Vec::new();
        for conjunct in conjuncts {
            match as_key(conjunct, &left_ids, &right_ids) {
                Some(key) => keys.push((key.left, key.right)),
                None => residual.push(conjunct),
            }
        }
        let columns = left_ids
            .iter()
            .map(|id| (*id, left.column(*id)))
            .chain(right_ids.iter().map(|id| (*id, right.column(*id))));
        let pairs = Estimate { rows: left.rows * right.rows, columns: columns.collect() };
        let passing: f64 = residual.into_iter().map(|conjunct| pairs.selectivity(conjunct)).product();
        let values: Vec<_> = keys.iter().map(|key| (left.of(&key.0), right.of(&key.1))).collect();
        let overlap = Overlap::of(&values);
        let selectivity = overlap.selectivity * passing;
        let shared = |(key, values): (&(Expr, Expr), &(ColumnEstimate, ColumnEstimate))| {
            (unwidened(&key.0).as_column(), unwidened(&key.1).as_column(), values.0.shared_with(values.1))
        };
        Self {
            selectivity,
            key_selectivity: (!keys.is_empty()).then_some(overlap.selectivity),
            left_matched: overlap.left.min(selectivity * right.rows),
            right_matched: overlap.right.min(selectivity * left.rows),
            shared: keys.iter().zip(&values).map(shared).collect(),
        }
    }

    pub fn rows(&self, kind: &JoinKind, left: f64, right: f64) -> f64 {
        let matches = self.selectivity * left * right;
        let (left_alone, right_alone) = (left * (1.0 - self.left_matched), right * (1.0 - self.right_matched));
        match kind {
            JoinKind::Inner => matches,
            JoinKind::Left => matches + left_alone,
            JoinKind::Right => matches + right_alone,
            JoinKind::Full => matches + left_alone + right_alone,
            JoinKind::Semi => left * self.left_matched,
            JoinKind::Anti => left_alone.max(left * MIN_UNMATCHED),
            JoinKind::Mark(_) => left,
        }
    }

    pub(super) fn output(&self, kind: &JoinKind, mut left: Estimate, mut right: Estimate) -> Estimate {
        let rows = self.rows(kind, left.rows, right.rows);
        let padded = (1.0 - self.selectivity * left.rows * right.rows / rows).clamp(0.0, 1.0);
        let (drops_left, drops_right) = crate::plans::drops_unmatched(kind);
        let (pads_left, pads_right) = crate::plans::pads(kind);
        let adjust = |side: &mut Estimate, matched: f64, drops: bool, pads: bool| {
            if drops {
                side.keep(matched, None);
                for (of_left, of_right, shared) in &self.shared {
                    for id in of_left.iter().chain(of_right) {
                        side.columns
                            .entry(*id)
                            .and_modify(|key| *key = ColumnEstimate { source: key.source, ..*shared });
                    }
                }
            }
            if pads {
                side.columns.values_mut().for_each(|column| column.nulls = column.nulls.max(padded));
            }
        };
        adjust(&mut left, self.left_matched, drops_left, pads_left);
        match kind {
            JoinKind::Semi | JoinKind::Anti => {}
            JoinKind::Mark(mark) => drop(left.columns.insert(mark.id, ColumnEstimate::unknown(mark.id, 2.0))),
            _ => {
                adjust(&mut right, self.right_matched, drops_right, pads_right);
                left.columns.extend(right.columns);
            }
        }
        left.columns.values_mut().for_each(|column| *column = column.at_most(rows));
        Estimate { rows, columns: left.columns }
    }
}
