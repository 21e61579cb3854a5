//! The operations that evaluate an operand only for some rows.

use fulmen_common::{DataType, Result};

use super::Expression;
use crate::simd::{collect, keep, positions, positions_of, vectorized};
use crate::vector::{Batch, Codes, Flat, Layout, Values, Vector};

/// `AND` or `OR`.
pub struct Junction {
    operands: Vec<Expression>,
    /// The value with which one operand decides the result.
    decisive: bool,
}

impl Junction {
    pub fn new(operands: Vec<Expression>, decisive: bool) -> Self {
        Self { operands, decisive }
    }

    pub fn test(&mut self, batch: &Batch, wanted: bool) -> Result<Vec<bool>> {
        let needs_all = wanted != self.decisive;
        let mut open = vec![true; batch.rows];
        for operand in &mut self.operands {
            let remaining = vectorized!(open.iter().map(|&open| u32::from(open)).sum::<u32>()) as usize;
            if remaining == 0 {
                break;
            }
            if remaining == batch.rows || (operand.is_cheap && remaining * 4 > batch.rows) {
                let flags = operand.test(batch, wanted)?;
                vectorized!(open.iter_mut().zip(&flags).for_each(move |(open, &flag)| *open &= flag == needs_all));
            } else {
                let rows: Codes = positions_of(&open).into();
                let flags = operand.test_rows(batch, &rows, wanted)?;
                rows.iter().zip(flags).for_each(|(&row, flag)| open[row as usize] = flag == needs_all);
            }
        }
        Ok(super::settle(open, None, needs_all))
    }

    pub fn evaluate(&mut self, batch: &Batch) -> Result<Vector> {
        let (mut open, mut valid) = (vec![true; batch.rows], vec![true; batch.rows]);
        for operand in &mut self.operands {
            let rows: Codes = positions_of(&open).into();
            if rows.is_empty() {
                break;
            }
            let values = operand.evaluate_rows(batch, &rows)?.flat();
            for (index, (&row, &value)) in rows.iter().zip(values.ints()?).enumerate() {
                let decides = values.is_valid(index) && (value != 0) == self.decisive;
                open[row as usize] = !decides;
                valid[row as usize] = decides || (valid[row as usize] && values.is_valid(index));
            }
        }
        Ok(Flat::from_flags(&super::settle(open, None, !self.decisive), Some(valid)).into())
    }
}

pub struct Case {
    branches: Vec<(Expression, Expression)>,
    otherwise: Box<Expression>,
    /// Everything can be evaluated for every row, and the results mixed.
    blends: bool,
}

impl Case {
    pub fn new(branches: Vec<(Expression, Expression)>, otherwise: Expression, data_type: &DataType) -> Self {
        let blends = matches!(&branches[..], [(_, then)] if then.is_cheap && otherwise.is_cheap)
            && Layout::of(data_type) == Layout::Int;
        Self { branches, otherwise: otherwise.into(), blends }
    }

    pub fn evaluate(&mut self, batch: &Batch) -> Result<Vector> {
        if let (true, [(when, then)]) = (self.blends, &mut self.branches[..]) {
            let chosen = when.test(batch, true)?;
            return blend(&chosen, &then.evaluate(batch)?.flat(), &self.otherwise.evaluate(batch)?.flat());
        }
        let mut pieces = Pieces::new(batch.rows);
        for (when, then) in &mut self.branches {
            if pieces.is_complete() {
                break;
            }
            let chosen = when.test_rows(batch, &pieces.open, true)?;
            let rows = pieces.close(&chosen);
            if !rows.is_empty() {
                pieces.add(&rows, then.evaluate_rows(batch, &rows)?);
            }
        }
        pieces.finish(batch, &mut self.otherwise)
    }
}

fn blend(chosen: &[bool], then: &Flat, otherwise: &Flat) -> Result<Vector> {
    #[inline(always)]
    fn mix<T: Copy>(chosen: &[bool], then: &[T], otherwise: &[T]) -> Vec<T> {
        collect(chosen.iter().zip(then).zip(otherwise).map(|((&chosen, &a), &b)| if chosen { a } else { b }))
    }
    let valid = (then.valid.is_some() || otherwise.valid.is_some()).then(|| {
        let all = vec![true; chosen.len()];
        vectorized!(mix(chosen, then.valid.as_ref().unwrap_or(&all), otherwise.valid.as_ref().unwrap_or(&all)))
    });
    let (then, otherwise) = (then.ints()?, otherwise.ints()?);
    Ok(Flat::new(Values::Int(vectorized!(mix(chosen, then, otherwise))), valid).into())
}

pub struct Coalesce(pub Vec<Expression>);

impl Coalesce {
    pub fn evaluate(&mut self, batch: &Batch) -> Result<Vector> {
        let Some((last, operands)) = self.0.split_last_mut() else { return Vector::nulls(&DataType::Null, batch.rows) };
        let mut pieces = Pieces::new(batch.rows);
        for operand in operands {
            if pieces.is_complete() {
                break;
            }
            let values = operand.evaluate_rows(batch, &pieces.open)?;
            let valid = values.valid().unwrap_or_else(|| vec![true; values.len()]);
            let rows = pieces.close(&valid);
            pieces.add(&rows, values.take(&positions(valid.into_iter()).into()));
        }
        pieces.finish(batch, last)
    }
}

/// A result that is put together from the values of several operands.
struct Pieces {
    /// The rows that have no value yet.
    open: Codes,
    values: Vec<Vector>,
    /// For each row, its place in the concatenated values.
    places: Vec<u32>,
    placed: u32,
}

impl Pieces {
    fn new(rows: usize) -> Self {
        Self { open: collect(0..rows as u32).into(), values: Vec::new(), places: vec![0; rows], placed: 0 }
    }

    fn is_complete(&self) -> bool {
        self.open.is_empty()
    }

    /// Removes and returns the open rows that are `chosen`.
    fn close(&mut self, chosen: &[bool]) -> Codes {
        let closed = keep(self.open.iter().copied().zip(chosen.iter().copied()));
        self.open = keep(self.open.iter().copied().zip(chosen.iter().map(|chosen| !chosen))).into();
        closed.into()
    }

    fn add(&mut self, rows: &[u32], values: Vector) {
        rows.iter().zip(self.placed..).for_each(|(&row, place)| self.places[row as usize] = place);
        self.placed += rows.len() as u32;
        self.values.push(values);
    }

    fn finish(mut self, batch: &Batch, rest: &mut Expression) -> Result<Vector> {
        if !self.is_complete() || self.values.is_empty() {
            let open = self.open.clone();
            self.add(&open, rest.evaluate_rows(batch, &open)?);
        }
        let all = Vector::concat(&self.values.iter().collect::<Vec<_>>())?;
        Ok(if self.values.len() == 1 { all } else { all.take(&self.places.into()) })
    }
}
