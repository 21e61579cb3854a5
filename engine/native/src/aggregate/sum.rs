//! `count` and `sum`.

use std::mem::take;

use fulmen_common::{DataType, Result};
use fulmen_plan::EvalMode;
use fulmen_plan::kernels::sum_overflow;

use super::accumulator::{Accumulator, Groups};
use crate::simd::{collect, magnitude_bits, vectorized};
use crate::vector::{Flat, Values, Vector, both_valid};

/// A wide total that has overflowed. No decimal reaches it.
const OVERFLOWED: i128 = i128::MAX;

/// Adds each value to its group's total. The totals must not overflow.
fn add(totals: &mut [i64], groups: Groups, values: &[i64]) {
    /// With few groups, neighbouring rows would wait for each other's additions, so they take turns among copies.
    const LANES: usize = 4;
    const FEW: usize = 64;
    let Some(mut ids) = groups.ids else { return totals[0] += vectorized!(values.iter().sum::<i64>()) };
    let mut values = values;
    if totals.len() <= FEW && ids.len() > FEW * LANES {
        let (id_rounds, value_rounds, mut lanes);
        ((id_rounds, ids), (value_rounds, values), lanes) =
            (ids.as_chunks::<LANES>(), values.as_chunks::<LANES>(), [[0; 256]; LANES]);
        for (ids, values) in id_rounds.iter().zip(value_rounds) {
            (0..LANES).for_each(|lane| lanes[lane][usize::from(ids[lane] as u8)] += values[lane]);
        }
        lanes.iter().for_each(|lane| totals.iter_mut().zip(lane).for_each(|(total, part)| *total += part));
    }
    ids.iter().zip(values).for_each(|(&id, value)| totals[id as usize] += value);
}

fn carry<T: Copy>(totals: &mut [T], starts_run: &[bool], add: impl Fn(T, T) -> T) {
    (1..totals.len())
        .filter(|&group| !starts_run[group])
        .for_each(|group| totals[group] = add(totals[group - 1], totals[group]));
}

#[derive(Default)]
pub struct Count(Vec<i64>);

impl Accumulator for Count {
    fn grow(&mut self, total: usize) -> Result<()> {
        self.0.resize(total, 0);
        Ok(())
    }

    fn update(&mut self, groups: Groups, args: &[Vector]) -> Result<()> {
        self.grow(groups.total)?;
        match args.iter().fold(None, |all, arg| both_valid(all.as_deref(), arg.valid().as_deref())) {
            Some(valid) => add(&mut self.0, groups, &collect(valid.iter().map(|&valid| valid.into()))),
            None if groups.ids.is_none() => self.0[0] += groups.rows as i64,
            None => add(&mut self.0, groups, &vec![1; groups.rows]),
        }
        Ok(())
    }

    fn merge(&mut self, groups: Groups, state: &[Vector]) -> Result<()> {
        self.grow(groups.total)?;
        add(&mut self.0, groups, state[0].flat().ints()?);
        Ok(())
    }

    fn state(&mut self) -> Result<Vec<Vector>> {
        Ok(vec![self.finish()?])
    }

    fn finish(&mut self) -> Result<Vector> {
        Ok(Flat::from_ints(take(&mut self.0)).into())
    }

    fn carry(&mut self, starts_run: &[bool]) -> Result<()> {
        carry(&mut self.0, starts_run, |before, own| before + own);
        Ok(())
    }

    fn size(&self) -> usize {
        size_of_val(&self.0[..])
    }
}

pub struct Sum {
    result: DataType,
    mode: EvalMode,
    totals: Totals,
    /// Which groups have a value; `None` while all do.
    seen: Option<Vec<bool>>,
}

enum Totals {
    /// No total's magnitude can be above `bound`, so no addition needs a check.
    Narrow {
        totals: Vec<i64>,
        bound: u128,
    },
    Wide(Vec<i128>),
    Float(Vec<f64>),
}

fn add_wide(total: i128, value: i128) -> i128 {
    total.checked_add(value).filter(|_| total != OVERFLOWED && value != OVERFLOWED).unwrap_or(OVERFLOWED)
}

impl Sum {
    pub fn new(result: &DataType, mode: EvalMode) -> Self {
        let narrow = Totals::Narrow { totals: Vec::new(), bound: 0 };
        let totals = if result.is_floating() { Totals::Float(Vec::new()) } else { narrow };
        Self { result: result.clone(), mode, totals, seen: None }
    }

    /// Returns the earlier count of groups.
    fn resize(&mut self, total: usize) -> usize {
        fn resize<T: Clone + Default>(totals: &mut Vec<T>, total: usize) -> usize {
            let before = totals.len();
            totals.resize(total, T::default());
            before
        }
        match &mut self.totals {
            Totals::Narrow { totals, .. } => resize(totals, total),
            Totals::Wide(totals) => resize(totals, total),
            Totals::Float(totals) => resize(totals, total),
        }
    }

    fn take_totals(&mut self) -> (Values, Option<Vec<bool>>) {
        let Self { totals, seen, .. } = std::mem::replace(self, Self::new(&self.result, self.mode));
        let values = match totals {
            Totals::Narrow { totals, .. } => Values::Int(totals),
            Totals::Wide(totals) => Values::decimals(totals.into()),
            Totals::Float(totals) => Values::Float(totals),
        };
        (values, seen)
    }
}

impl Accumulator for Sum {
    fn grow(&mut self, total: usize) -> Result<()> {
        let before = self.resize(total);
        if before < total {
            self.seen.get_or_insert_with(|| vec![true; before]).resize(total, false);
        }
        Ok(())
    }

    fn update(&mut self, groups: Groups, args: &[Vector]) -> Result<()> {
        let input = args[0].flat();
        let valid = input.valid.as_deref();
        if self.seen.is_none() && valid.is_none() && groups.covers_new {
            self.resize(groups.total);
        } else {
            self.grow(groups.total)?;
        }
        if let Some(seen) = &mut self.seen
            && (seen.len() > groups.rows || seen.contains(&false))
        {
            match (groups.ids, valid) {
                (Some(ids), Some(valid)) => ids.iter().zip(valid).for_each(|(&id, valid)| seen[id as usize] |= valid),
                _ => groups.for_each(valid, |_, group| seen[group] = true),
            }
        }
        if let Totals::Narrow { totals, bound } = &mut self.totals {
            if let Values::Int(values) = &input.values {
                let bits = magnitude_bits(values);
                *bound += (groups.rows as u128) << bits;
                // Looking at the totals tightens the bound, which pays if it then lasts for as many rows as there are totals.
                if *bound > i64::MAX as u128 && (totals.len() as u128) << bits < 1 << 62 {
                    *bound = (1 << magnitude_bits(totals)) + ((groups.rows as u128) << bits);
                }
                if *bound <= i64::MAX as u128 {
                    match valid {
                        None => add(totals, groups, values),
                        Some(valid) => add(
                            totals,
                            groups,
                            &vectorized!(collect(values.iter().zip(valid).map(|(v, &valid)| v & -i64::from(valid)))),
                        ),
                    }
                    return Ok(());
                }
            }
            self.totals = Totals::Wide(collect(totals.iter().map(|&total| total.into())));
        }
        match &mut self.totals {
            Totals::Wide(totals) => {
                let values = input.wides()?;
                groups.for_each(valid, |row, group| totals[group] = add_wide(totals[group], values[row]));
            }
            Totals::Float(totals) => {
                let values = input.floats()?;
                groups.for_each(valid, |row, group| totals[group] += values[row]);
            }
            Totals::Narrow { .. } => {}
        }
        Ok(())
    }

    fn merge(&mut self, groups: Groups, state: &[Vector]) -> Result<()> {
        self.update(groups, state)
    }

    fn state(&mut self) -> Result<Vec<Vector>> {
        let (values, seen) = self.take_totals();
        Ok(vec![Flat::new(values, seen).into()])
    }

    fn finish(&mut self) -> Result<Vector> {
        let (values, seen) = self.take_totals();
        let totals = Flat::new(values, seen);
        let range = match self.result {
            DataType::Decimal(precision, _) => 1 - 10i128.pow(precision.into())..=10i128.pow(precision.into()) - 1,
            DataType::YearMonthInterval(..) => i32::MIN.into()..=i32::MAX.into(),
            _ => i64::MIN.into()..=i64::MAX.into(),
        };
        match &totals.values {
            Values::Int(values) if !range.contains(&(1 << magnitude_bits(values))) => {}
            Values::Wide(_) => {}
            _ => return Ok(totals.into()),
        }
        let mut values = totals.wides()?.into_owned();
        let fits = collect(values.iter().map(|total| range.contains(total)));
        if self.mode == EvalMode::Ansi && fits.contains(&false) {
            return Err(sum_overflow(&self.result));
        }
        let wraps = self.mode == EvalMode::Legacy && self.result == DataType::Long;
        for (total, _) in values.iter_mut().zip(&fits).filter(|(_, fits)| !**fits) {
            *total = if wraps { (*total as i64).into() } else { 0 };
        }
        Ok(Flat::new(Values::decimals(values.into()), both_valid(totals.valid.as_deref(), (!wraps).then_some(&fits)))
            .into())
    }

    fn carry(&mut self, starts_run: &[bool]) -> Result<()> {
        self.seen.iter_mut().for_each(|seen| carry(seen, starts_run, |before, own| before | own));
        match &mut self.totals {
            Totals::Narrow { totals, .. } => carry(totals, starts_run, |before, own| before + own),
            Totals::Wide(totals) => carry(totals, starts_run, add_wide),
            Totals::Float(totals) => carry(totals, starts_run, |before, own| before + own),
        }
        Ok(())
    }

    fn size(&self) -> usize {
        match &self.totals {
            Totals::Narrow { totals, .. } => size_of_val(&totals[..]),
            Totals::Wide(totals) => size_of_val(&totals[..]),
            Totals::Float(totals) => size_of_val(&totals[..]),
        }
    }
}
