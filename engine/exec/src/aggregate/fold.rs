//! Aggregates that combine a state of fixed size: sums, and the least or greatest float.

use std::marker::PhantomData;
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, ArrowPrimitiveType, AsArray, BooleanArray, PrimitiveArray};
use arrow::datatypes::{
    DataType as Arrow, Decimal128Type, Decimal256Type, DurationMicrosecondType, Float32Type, Float64Type, Int64Type,
    IntervalYearMonthType, i256,
};
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::kernels::{slide, sum_overflow};
use fulmen_plan::{EvalMode, to_datafusion};

use super::function::row_states;

/// A fold whose types are hidden.
pub(crate) trait Folding: Send + Sync {
    fn state_type(&self) -> Arrow;

    fn accumulator(&self) -> Box<dyn GroupsAccumulator>;

    /// The result for each window frame.
    fn over_frames(&self, values: &ArrayRef, frames: &[Range<usize>]) -> Result<ArrayRef>;

    /// As [`Self::over_frames`], with one more row before the row `gap`. That stands for many, by their `state`.
    fn over_frames_with_gap(
        &self,
        values: &ArrayRef,
        gap: usize,
        state: &ArrayRef,
        frames: &[Range<usize>],
    ) -> Result<ArrayRef>;
}

/// Totals are exact, so only the final one can overflow.
pub(crate) fn sum(result: &DataType, mode: EvalMode) -> Result<Arc<dyn Folding>> {
    let data_type = result.clone();
    let overflow = move || if mode == EvalMode::Ansi { Err(sum_overflow(&data_type)) } else { Ok(()) };
    let wraps = mode == EvalMode::Legacy;
    Ok(match *result {
        DataType::Long => integer_sum::<Int64Type>(result, wraps.then_some(|total| total as i64), overflow),
        DataType::DayTimeInterval(..) => {
            integer_sum::<DurationMicrosecondType>(result, wraps.then_some(|total| total as i64), overflow)
        }
        DataType::YearMonthInterval(..) => {
            integer_sum::<IntervalYearMonthType>(result, wraps.then_some(|total| total as i32), overflow)
        }
        // Spark starts from zero, so the sum of -0.0 is 0.0.
        DataType::Double => fold::<Float64Type, Float64Type>(
            result,
            |value| value + 0.0,
            |left, right| left + right,
            |total| Ok(Some(total)),
        ),
        DataType::Decimal(precision, _) => {
            let bound = 10u128.pow(precision.into());
            fold::<Decimal128Type, Decimal256Type>(result, i256::from_i128, i256::wrapping_add, move |total| {
                let total = total.to_i128().filter(|total| total.unsigned_abs() < bound);
                if total.is_none() {
                    overflow()?;
                }
                Ok(total)
            })
        }
        _ => return Err(Error::internal(format_args!("There is no sum of {result}"))),
    })
}

fn integer_sum<T: ArrowPrimitiveType<Native: Into<i128> + TryFrom<i128>>>(
    result: &DataType,
    wrap: Option<fn(i128) -> T::Native>,
    overflow: impl Fn() -> Result<()> + Clone + Send + Sync + 'static,
) -> Arc<dyn Folding> {
    fold::<T, Decimal128Type>(result, Into::into, i128::wrapping_add, move |total| match (total.try_into(), wrap) {
        (Ok(total), _) => Ok(Some(total)),
        (_, Some(wrap)) => Ok(Some(wrap(total))),
        _ => overflow().map(|()| None),
    })
}

/// NaN is the greatest value, and of 0.0 and -0.0 the first stays.
pub(super) fn extreme_float(result: &DataType, is_max: bool) -> Arc<dyn Folding> {
    let is_less = |left: f64, right: f64| left < right || (right.is_nan() && !left.is_nan());
    let combine = move |held: f64, new: f64| {
        if if is_max { is_less(held, new) } else { is_less(new, held) } { new } else { held }
    };
    match result {
        DataType::Float => fold::<Float32Type, Float64Type>(result, f64::from, combine, |value| Ok(Some(value as f32))),
        _ => fold::<Float64Type, Float64Type>(result, |value| value, combine, |value| Ok(Some(value))),
    }
}

/// Folds values of `T` through states of `S`.
fn fold<T: ArrowPrimitiveType, S: ArrowPrimitiveType>(
    result: &DataType,
    lift: impl Fn(T::Native) -> S::Native + Clone + Send + Sync + 'static,
    combine: impl Fn(S::Native, S::Native) -> S::Native + Clone + Send + Sync + 'static,
    finish: impl Fn(S::Native) -> Result<Option<T::Native>> + Clone + Send + Sync + 'static,
) -> Arc<dyn Folding> {
    let result = to_arrow(result);
    Arc::new(Fold::<T, S, _, _, _> {
        lift,
        combine,
        finish,
        result,
        states: Vec::new(),
        seen: Vec::new(),
        input: PhantomData,
    })
}

struct Fold<T, S: ArrowPrimitiveType, Lift, Combine, Finish> {
    lift: Lift,
    combine: Combine,
    finish: Finish,
    result: Arrow,
    states: Vec<S::Native>,
    /// Whether each group has had a value.
    seen: Vec<bool>,
    input: PhantomData<fn(T)>,
}

impl<T, S, Lift, Combine, Finish> Fold<T, S, Lift, Combine, Finish>
where
    T: ArrowPrimitiveType,
    S: ArrowPrimitiveType,
    Lift: Fn(T::Native) -> S::Native + Clone,
    Combine: Fn(S::Native, S::Native) -> S::Native + Clone,
    Finish: Fn(S::Native) -> Result<Option<T::Native>> + Clone,
{
    fn fresh(&self) -> Self {
        let (lift, combine, finish) = (self.lift.clone(), self.combine.clone(), self.finish.clone());
        Self {
            lift,
            combine,
            finish,
            result: self.result.clone(),
            states: Vec::new(),
            seen: Vec::new(),
            input: PhantomData,
        }
    }

    fn add(&mut self, groups: &[usize], total_groups: usize, state_of_row: impl Fn(usize) -> Option<S::Native>) {
        self.states.resize(total_groups, S::Native::default());
        self.seen.resize(total_groups, false);
        for (row, &group) in groups.iter().enumerate() {
            if let Some(state) = state_of_row(row) {
                let seen = std::mem::replace(&mut self.seen[group], true);
                self.states[group] = if seen { (self.combine)(self.states[group], state) } else { state };
            }
        }
    }

    fn take(&mut self, emit: EmitTo) -> PrimitiveArray<S> {
        PrimitiveArray::new(emit.take_needed(&mut self.states).into(), Some(emit.take_needed(&mut self.seen).into()))
    }

    fn results(&self, states: impl IntoIterator<Item = Option<S::Native>>) -> Result<ArrayRef> {
        let results =
            states.into_iter().map(|state| state.map_or(Ok(None), &self.finish)).collect::<Result<Vec<_>>>()?;
        Ok(Arc::new(results.into_iter().collect::<PrimitiveArray<T>>().with_data_type(self.result.clone())))
    }
}

impl<T, S, Lift, Combine, Finish> Folding for Fold<T, S, Lift, Combine, Finish>
where
    T: ArrowPrimitiveType,
    S: ArrowPrimitiveType,
    Lift: Fn(T::Native) -> S::Native + Clone + Send + Sync + 'static,
    Combine: Fn(S::Native, S::Native) -> S::Native + Clone + Send + Sync + 'static,
    Finish: Fn(S::Native) -> Result<Option<T::Native>> + Clone + Send + Sync + 'static,
{
    fn state_type(&self) -> Arrow {
        S::DATA_TYPE
    }

    fn accumulator(&self) -> Box<dyn GroupsAccumulator> {
        Box::new(self.fresh())
    }

    fn over_frames(&self, values: &ArrayRef, frames: &[Range<usize>]) -> Result<ArrayRef> {
        let values = values.as_primitive::<T>();
        self.results(slide(frames, |row| values.is_valid(row).then(|| (self.lift)(values.value(row))), &self.combine))
    }

    fn over_frames_with_gap(
        &self,
        values: &ArrayRef,
        gap: usize,
        state: &ArrayRef,
        frames: &[Range<usize>],
    ) -> Result<ArrayRef> {
        let (values, state) = (values.as_primitive::<T>(), state.as_primitive::<S>().iter().next().flatten());
        let of_value = |row: usize| values.is_valid(row).then(|| (self.lift)(values.value(row)));
        self.results(slide(
            frames,
            |row| if row == gap { state } else { of_value(row - usize::from(row > gap)) },
            &self.combine,
        ))
    }
}

impl<T, S, Lift, Combine, Finish> GroupsAccumulator for Fold<T, S, Lift, Combine, Finish>
where
    T: ArrowPrimitiveType,
    S: ArrowPrimitiveType,
    Lift: Fn(T::Native) -> S::Native + Clone + Send + 'static,
    Combine: Fn(S::Native, S::Native) -> S::Native + Clone + Send + 'static,
    Finish: Fn(S::Native) -> Result<Option<T::Native>> + Clone + Send + 'static,
{
    fn update_batch(
        &mut self,
        values: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total_groups: usize,
    ) -> DataFusionResult<()> {
        let (values, lift) = (values[0].as_primitive::<T>(), self.lift.clone());
        let passes = |row| filter.is_none_or(|filter| filter.is_valid(row) && filter.value(row));
        self.add(groups, total_groups, |row| (values.is_valid(row) && passes(row)).then(|| lift(values.value(row))));
        Ok(())
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total_groups: usize) -> DataFusionResult<()> {
        let states = states[0].as_primitive::<S>();
        self.add(groups, total_groups, |row| states.is_valid(row).then(|| states.value(row)));
        Ok(())
    }

    fn evaluate(&mut self, emit: EmitTo) -> DataFusionResult<ArrayRef> {
        let states = self.take(emit);
        self.results(&states).map_err(to_datafusion)
    }

    fn state(&mut self, emit: EmitTo) -> DataFusionResult<Vec<ArrayRef>> {
        Ok(vec![Arc::new(self.take(emit))])
    }

    fn convert_to_state(&self, values: &[ArrayRef], filter: Option<&BooleanArray>) -> DataFusionResult<Vec<ArrayRef>> {
        row_states(self.fresh(), values, filter)
    }

    fn size(&self) -> usize {
        self.states.capacity() * size_of::<S::Native>() + self.seen.capacity()
    }
}
