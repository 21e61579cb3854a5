//! Aggregates that PySpark's pandas API sends under names of its own.

use std::ops::Range;

use arrow::array::ArrayRef;
use fulmen_common::{DataType as T, Result};
use fulmen_plan::kernels::Batch;
use fulmen_plan::{AggregateFunction, Expr, Value};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Rows, slid};
use crate::call::{choose, number};
use crate::coercion::{ANY, BOOLEAN, DOUBLE, NUMERIC};
use crate::registry::Registry;
use crate::scalars::collections::array_of;

pub fn register(registry: &mut Registry) {
    registry.aggregate("pandas_product", 2..=2, |call, calls| {
        let mut call = call.expecting(&[NUMERIC, BOOLEAN])?;
        let result = if call.data_type(0).is_integral() { T::Long } else { T::Double };
        call.convert(0, &result);
        let product = calls.library("product", vec![call.repeat(0)?], [], result.clone());
        let product = call.typer.call("coalesce", vec![product, number(1, &result)])?;
        if call.constant(1)? == Value::Boolean(true) {
            return Ok(product);
        }
        let has_null = calls.add(AggregateFunction::Max, vec![call.repeat(0)?.is_null()], T::Boolean);
        Ok(choose(has_null, Expr::null(result), product))
    });

    registry.aggregate("pandas_mode", 2..=2, |call, calls| {
        let mut call = call.expecting(&[ANY, BOOLEAN])?;
        let constants = [Value::Null, Value::Boolean(call.constant(1)? != Value::Boolean(true))];
        call.args.truncate(1);
        let result = array_of(call.data_type(0).clone(), true);
        Ok(calls.never_null("modes", call.args, constants, result))
    });

    registry.aggregate("ewm", 3..=3, |call, calls| {
        let mut call = call.expecting(&[DOUBLE, DOUBLE, BOOLEAN])?;
        let constants = [call.constant(1)?, call.constant(2)?];
        call.args.truncate(1);
        Ok(calls.library("ewm", call.args, constants, T::Double))
    });
    registry.accumulator("ewm", |setup| {
        let alpha = if let Value::Float(alpha) = setup.constant(0) { alpha.get() } else { f64::NAN };
        Ok(setup.fold(WeightedMean { decay: 1.0 - alpha })?.with_nulls_in(0..usize::from(!setup.flag(1))))
    });

    registry.aggregate("null_index", 1..=1, |mut call, calls| {
        call.take().map(|[value]| calls.library("null_index", vec![value.is_null()], [], T::Int))
    });
    registry.accumulator("null_index", |setup| setup.fold(TrailingNulls));
}

/// The mean in which each row weighs `decay` times as much as the next.
struct WeightedMean {
    decay: f64,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct Weights {
    rows: i32,
    weighted_sum: f64,
    weight: f64,
}

impl Fold for WeightedMean {
    type State = Weights;

    fn update(&self, rows: Rows<Weights>) -> Result<()> {
        let values = rows.batch.reader::<f64>(0)?;
        rows.groups.iter().enumerate().try_for_each(|(row, &group)| {
            let (weighted_sum, weight) = values.get(row).map_or((0.0, 0.0), |value| (value, 1.0));
            self.merge(&mut rows.states[group], Weights { rows: 1, weighted_sum, weight })
        })
    }

    fn merge(&self, state: &mut Weights, later: Weights) -> Result<()> {
        let decay = self.decay.powi(later.rows);
        state.rows = state.rows.saturating_add(later.rows);
        state.weighted_sum = state.weighted_sum * decay + later.weighted_sum;
        state.weight = state.weight * decay + later.weight;
        Ok(())
    }

    fn over_frames(&self, states: &[Self::State], frames: &[Range<usize>]) -> Option<Vec<Self::State>> {
        Some(slid(self, states, frames))
    }

    fn finish(&self, states: &[Weights], output: Batch) -> Result<ArrayRef> {
        output.generate(|group| {
            Ok((states[group].weight != 0.0).then(|| states[group].weighted_sum / states[group].weight))
        })
    }
}

/// Counts the nulls since the last value.
struct TrailingNulls;

impl Fold for TrailingNulls {
    /// Whether there was a value, and the count.
    type State = (bool, i32);

    fn update(&self, rows: Rows<Self::State>) -> Result<()> {
        rows.each(|state, is_null: bool| self.merge(state, (!is_null, is_null.into())))
    }

    fn merge(&self, state: &mut Self::State, later: Self::State) -> Result<()> {
        *state = if later.0 { later } else { (state.0, state.1.saturating_add(later.1)) };
        Ok(())
    }

    fn over_frames(&self, states: &[Self::State], frames: &[Range<usize>]) -> Option<Vec<Self::State>> {
        Some(slid(self, states, frames))
    }

    fn finish(&self, states: &[Self::State], output: Batch) -> Result<ArrayRef> {
        output.generate(|group| Ok(Some(states[group].1)))
    }
}
