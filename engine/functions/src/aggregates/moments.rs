//! Variance, correlation and their kin, from running central moments that round as Spark's do.

use std::ops::Range;

use arrow::array::ArrayRef;
use bytemuck::{Pod, Zeroable};
use fulmen_common::{DataType as T, Result, settings};
use fulmen_plan::kernels::Batch;
use fulmen_plan::{AggregateFunction, Expr, Value};
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Rows, slid};
use super::{Calls, average};
use crate::call::{Call, choose};
use crate::coercion::{DOUBLE, INT, NUMERIC};
use crate::registry::Registry;

/// pandas takes smaller sums for rounding errors.
const NEGLIGIBLE: f64 = 1e-14;

pub fn register(registry: &mut Registry) {
    registry.aggregate("stddev_samp stddev std", 1..=1, |call, calls| statistic("stddev", 1, call, calls));
    registry.aggregate("stddev_pop", 1..=1, |call, calls| statistic("stddev", 0, call, calls));
    registry.aggregate("var_samp variance", 1..=1, |call, calls| statistic("variance", 1, call, calls));
    registry.aggregate("var_pop", 1..=1, |call, calls| statistic("variance", 0, call, calls));
    registry.aggregate("skewness kurtosis pandas_skew pandas_kurt", 1..=1, |call, calls| {
        statistic(call.name, 0, call, calls)
    });
    registry.aggregate("covar_samp", 2..=2, |call, calls| statistic("covariance", 1, call, calls));
    registry.aggregate("covar_pop", 2..=2, |call, calls| statistic("covariance", 0, call, calls));
    registry.aggregate("corr regr_slope regr_intercept regr_r2 regr_sxx regr_syy regr_sxy", 2..=2, |call, calls| {
        statistic(call.name, 0, call, calls)
    });
    registry.aggregate("pandas_stddev", 2..=2, |call, calls| with_freedom("stddev", call, calls));
    registry.aggregate("pandas_var", 2..=2, |call, calls| with_freedom("variance", call, calls));
    registry.aggregate("pandas_covar", 3..=3, |call, calls| with_freedom("covariance", call, calls));
    registry.aggregate("regr_count", 2..=2, |call, calls| {
        Ok(calls.add(AggregateFunction::Count, call.expecting(&[NUMERIC])?.args, T::Long))
    });
    registry.aggregate("regr_avgx regr_avgy", 2..=2, |call, calls| {
        let mut call = call.expecting(&[NUMERIC])?;
        let [y, x] = call.take()?;
        let (value, other) = if call.name == "regr_avgx" { (x, y) } else { (y, x) };
        let absent = Expr::null(value.data_type.clone());
        average(call.with([choose(other.is_not_null(), value, absent)]), calls)
    });

    registry.accumulator("stddev variance", |setup| setup.fold(Univariate::<false>(Formula::of(setup)?)));
    registry.accumulator("skewness kurtosis pandas_skew pandas_kurt", |setup| {
        setup.fold(Univariate::<true>(Formula::of(setup)?))
    });
    registry
        .accumulator("covariance corr regr_r2 regr_sxy", |setup| setup.fold(Bivariate::<false>(Formula::of(setup)?)));
    registry.accumulator("regr_slope regr_intercept regr_sxx regr_syy", |setup| {
        setup.fold(Bivariate::<true>(Formula::of(setup)?))
    });
}

/// `lost` is the number of degrees of freedom that the divisor loses.
fn statistic(name: &str, lost: i64, call: Call, calls: &mut Calls) -> Result<Expr> {
    let constants = [Value::Integer(lost), Value::Boolean(call.typer.settings.flag(&settings::LEGACY_STATISTICS))];
    Ok(calls.library(name, call.expecting(&[DOUBLE])?.args, constants, T::Double))
}

/// The last argument gives the degrees of freedom lost.
fn with_freedom(name: &str, mut call: Call, calls: &mut Calls) -> Result<Expr> {
    let last = call.args.len() - 1;
    let Value::Integer(lost) = call.constant(last)? else { return Err(call.unexpected(last, INT)) };
    call.args.truncate(last);
    statistic(name, lost, call, calls)
}

struct Formula {
    name: String,
    lost: f64,
    /// The result of a division by zero.
    undefined: Option<f64>,
}

impl Formula {
    fn of(setup: &super::accumulator::Setup) -> Result<Self> {
        Ok(Self {
            name: setup.name.to_owned(),
            lost: setup.integer(0)? as f64,
            undefined: setup.flag(1).then_some(f64::NAN),
        })
    }

    fn divide(&self, dividend: f64, divisor: f64) -> Option<f64> {
        if divisor == 0.0 { self.undefined } else { Some(dividend / divisor) }
    }
}

/// The count, the mean, and the sums of the second, third and fourth powers of the distances from it.
#[derive(Clone, Copy, Default, Serialize, Deserialize, Pod, Zeroable)]
#[repr(C)]
struct Moments {
    n: f64,
    mean: f64,
    m2: f64,
    m3: f64,
    m4: f64,
}

/// `HIGHER` is whether the third and fourth moments are needed.
struct Univariate<const HIGHER: bool>(Formula);

impl<const HIGHER: bool> Univariate<HIGHER> {
    #[inline(always)]
    fn add(state: &mut Moments, value: f64) {
        state.n += 1.0;
        let delta = value - state.mean;
        let step = delta / state.n;
        state.mean += step;
        state.m2 += delta * (delta - step);
        if HIGHER {
            let (delta2, step2) = (delta * delta, step * step);
            state.m3 = state.m3 - 3.0 * step * state.m2 + delta * (delta2 - step2);
            state.m4 =
                state.m4 - 4.0 * step * state.m3 - 6.0 * step2 * state.m2 + delta * (delta * delta2 - step * step2);
        }
    }
}

impl<const HIGHER: bool> Fold for Univariate<HIGHER> {
    type State = Moments;

    fn plain_bytes(states: &[Moments]) -> Option<&[u8]> {
        Some(bytemuck::cast_slice(states))
    }

    fn decode(bytes: &[u8]) -> Result<Moments> {
        bytemuck::try_pod_read_unaligned(bytes).map_err(fulmen_common::Error::internal)
    }

    fn update(&self, rows: Rows<Moments>) -> Result<()> {
        rows.each(|state, value: f64| {
            Self::add(state, value);
            Ok(())
        })
    }

    fn merge(&self, state: &mut Moments, b: Moments) -> Result<()> {
        let a = *state;
        if a.n == 0.0 || b.n == 0.0 {
            *state = if a.n == 0.0 { b } else { a };
            return Ok(());
        }
        // A single row is added as a row, so that a running window rounds as Spark's does.
        if b.n == 1.0 {
            Self::add(state, b.mean);
            return Ok(());
        }
        let (n, delta) = (a.n + b.n, b.mean - a.mean);
        let step = delta / n;
        *state = Moments {
            n,
            mean: a.mean + step * b.n,
            m2: a.m2 + b.m2 + delta * step * a.n * b.n,
            m3: a.m3 + b.m3 + step * step * delta * a.n * b.n * (a.n - b.n) + 3.0 * step * (a.n * b.m2 - b.n * a.m2),
            m4: a.m4
                + b.m4
                + step * step * step * delta * a.n * b.n * (a.n * a.n - a.n * b.n + b.n * b.n)
                + 6.0 * step * step * (a.n * a.n * b.m2 + b.n * b.n * a.m2)
                + 4.0 * step * (a.n * b.m3 - b.n * a.m3),
        };
        Ok(())
    }

    fn over_frames(&self, states: &[Self::State], frames: &[Range<usize>]) -> Option<Vec<Self::State>> {
        Some(slid(self, states, frames))
    }

    fn finish(&self, states: &[Moments], output: Batch) -> Result<ArrayRef> {
        let result: fn(&Formula, Moments) -> Option<f64> = match self.0.name.as_str() {
            "variance" => |formula, Moments { n, m2, .. }| formula.divide(m2, n - formula.lost),
            "stddev" => |formula, Moments { n, m2, .. }| formula.divide(m2, n - formula.lost).map(f64::sqrt),
            "skewness" => |formula, Moments { n, m2, m3, .. }| formula.divide(n.sqrt() * m3, (m2 * m2 * m2).sqrt()),
            "kurtosis" => |formula, Moments { n, m2, m4, .. }| formula.divide(n * m4, m2 * m2).map(|ratio| ratio - 3.0),
            "pandas_skew" => |_, Moments { n, m2, m3, .. }| {
                let is_flat = m2.abs() < NEGLIGIBLE || m3.abs() < NEGLIGIBLE;
                (n >= 3.0).then(|| {
                    if is_flat { 0.0 } else { (n - 1.0).sqrt() * (n / (n - 2.0)) * m3 / (m2 * m2 * m2).sqrt() }
                })
            },
            _ => |_, Moments { n, m2, m4, .. }| {
                let (above, below) = (n * (n + 1.0) * (n - 1.0) * m4, (n - 2.0) * (n - 3.0) * m2 * m2);
                let normal = (n - 1.0) / (n - 2.0) * ((n - 1.0) / (n - 3.0)) * 3.0;
                (n >= 4.0).then(|| if below.abs() < NEGLIGIBLE { 0.0 } else { above / below - normal })
            },
        };
        output.generate(|group| {
            Ok(Some(states[group]).filter(|state| state.n > 0.0).and_then(|state| result(&self.0, state)))
        })
    }
}

/// Of the first argument, `y`, and the second, `x`: the count, the means, and the sums of products of the distances.
#[derive(Clone, Copy, Default, Serialize, Deserialize, Pod, Zeroable)]
#[repr(C)]
struct Comoments {
    n: f64,
    y: f64,
    x: f64,
    yy: f64,
    xx: f64,
    yx: f64,
}

/// `AS_VARIANCE` is whether the sums round and overflow as those of a variance and a covariance with `x` first do.
struct Bivariate<const AS_VARIANCE: bool>(Formula);

impl<const AS_VARIANCE: bool> Bivariate<AS_VARIANCE> {
    #[inline(always)]
    fn add(state: &mut Comoments, y: f64, x: f64) {
        state.n += 1.0;
        let (dy, dx) = (y - state.y, x - state.x);
        let (y_step, x_step) = (dy / state.n, dx / state.n);
        state.y += y_step;
        state.x += x_step;
        state.yy += dy * if AS_VARIANCE { dy - y_step } else { y - state.y };
        state.xx += dx * if AS_VARIANCE { dx - x_step } else { x - state.x };
        state.yx += if AS_VARIANCE { dx * (y - state.y) } else { dy * (x - state.x) };
    }
}

impl<const AS_VARIANCE: bool> Fold for Bivariate<AS_VARIANCE> {
    type State = Comoments;

    fn plain_bytes(states: &[Comoments]) -> Option<&[u8]> {
        Some(bytemuck::cast_slice(states))
    }

    fn decode(bytes: &[u8]) -> Result<Comoments> {
        bytemuck::try_pod_read_unaligned(bytes).map_err(fulmen_common::Error::internal)
    }

    fn update(&self, rows: Rows<Comoments>) -> Result<()> {
        rows.each(|state, (y, x): (f64, f64)| {
            Self::add(state, y, x);
            Ok(())
        })
    }

    fn merge(&self, state: &mut Comoments, b: Comoments) -> Result<()> {
        let a = *state;
        if a.n == 0.0 || b.n == 0.0 {
            *state = if a.n == 0.0 { b } else { a };
            return Ok(());
        }
        if b.n == 1.0 {
            Self::add(state, b.y, b.x);
            return Ok(());
        }
        let (n, dy, dx) = (a.n + b.n, b.y - a.y, b.x - a.x);
        let (y_step, x_step) = (dy / n, dx / n);
        *state = Comoments {
            n,
            y: a.y + y_step * b.n,
            x: a.x + x_step * b.n,
            yy: a.yy + b.yy + dy * y_step * a.n * b.n,
            xx: a.xx + b.xx + dx * x_step * a.n * b.n,
            yx: a.yx + b.yx + dy * x_step * a.n * b.n,
        };
        Ok(())
    }

    fn over_frames(&self, states: &[Self::State], frames: &[Range<usize>]) -> Option<Vec<Self::State>> {
        Some(slid(self, states, frames))
    }

    fn finish(&self, states: &[Comoments], output: Batch) -> Result<ArrayRef> {
        let result: fn(&Formula, Comoments) -> Option<f64> = match self.0.name.as_str() {
            "covariance" => |formula, Comoments { n, yx, .. }| formula.divide(yx, n - formula.lost),
            "corr" => |formula, Comoments { n, yy, xx, yx, .. }| match (yy * xx).sqrt() {
                _ if n == 1.0 => formula.undefined,
                0.0 => None,
                spread => Some(yx / spread),
            },
            "regr_slope" => |_, Comoments { xx, yx, .. }| (xx != 0.0).then(|| yx / xx),
            "regr_intercept" => |_, Comoments { y, x, xx, yx, .. }| (xx != 0.0).then(|| y - yx / xx * x),
            "regr_r2" => |_, Comoments { yy, xx, yx, .. }| {
                (xx != 0.0).then(|| if yy == 0.0 { 1.0 } else { (yx / (yy * xx).sqrt()).powi(2) })
            },
            "regr_sxx" => |_, state| Some(state.xx),
            "regr_syy" => |_, state| Some(state.yy),
            _ => |_, state| Some(state.yx),
        };
        output.generate(|group| {
            Ok(Some(states[group]).filter(|state| state.n > 0.0).and_then(|state| result(&self.0, state)))
        })
    }
}
