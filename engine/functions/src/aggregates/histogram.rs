//! `histogram_numeric`: Ben-Haim and Tom-Tov's streaming histogram, which joins its two closest bins when it is full.

use arrow::array::ArrayRef;
use fulmen_common::{DataType as T, Field, Result};
use fulmen_plan::Value;
use fulmen_plan::kernels::Batch;
use fulmen_plan::scalar::struct_array;
use serde::{Deserialize, Serialize};

use super::fold::{Fold, Rows};
use super::java_random::JavaRandom;
use super::out_of_range;
use super::percentiles::{by_value, from_doubles, to_doubles};
use super::quantiles::MEASURABLE;
use crate::coercion::INT;
use crate::registry::Registry;
use crate::scalars::collections::lists::Picks;
use crate::scalars::collections::{array_of, element_type};

/// The seed with which Spark breaks ties.
const SEED: i64 = 31183;

pub fn register(registry: &mut Registry) {
    registry.aggregate("histogram_numeric", 2..=2, |call, calls| {
        let mut call = call.expecting(&[MEASURABLE, INT])?;
        let bins @ Value::Integer(2..) = call.constant(1)? else { return Err(out_of_range(&call, 1, "at least 2")) };
        call.args.truncate(1);
        let bin =
            T::Struct([Field::new("x", call.data_type(0).clone(), true), Field::new("y", T::Double, true)].into());
        Ok(calls.library("histogram_numeric", call.args, [bins], array_of(bin, true)))
    });
    registry.accumulator("histogram_numeric", |setup| {
        setup.fold(Binning { data_type: setup.types[0].clone(), bins: setup.integer(0)? as usize })
    });
}

#[derive(Default, Serialize, Deserialize)]
struct Histogram {
    /// Each bin's centre and height, in order.
    bins: Vec<(f64, f64)>,
    random: Option<JavaRandom>,
}

impl Histogram {
    fn trim(&mut self, most: usize) {
        while self.bins.len() > most {
            let random = self.random.get_or_insert_with(|| JavaRandom::new(SEED));
            let (mut closest, mut least, mut ties) = (0, self.bins[1].0 - self.bins[0].0, 1.0);
            for (index, pair) in self.bins.windows(2).enumerate().skip(1) {
                let distance = pair[1].0 - pair[0].0;
                if distance < least {
                    (closest, least, ties) = (index, distance, 1.0);
                } else if distance == least {
                    ties += 1.0;
                    if random.next_double() <= 1.0 / ties {
                        closest = index;
                    }
                }
            }
            let (right, left) = (self.bins.remove(closest + 1), &mut self.bins[closest]);
            let height = left.1 + right.1;
            *left = (left.0 * (left.1 / height) + right.0 / height * right.1, height);
        }
    }
}

struct Binning {
    data_type: T,
    bins: usize,
}

impl Fold for Binning {
    type State = Histogram;

    fn update(&self, rows: Rows<Histogram>) -> Result<()> {
        for (value, &group) in to_doubles(rows.batch.arg(0)?, &self.data_type)?.into_iter().zip(rows.groups) {
            let histogram = &mut rows.states[group];
            match histogram.bins.binary_search_by(|bin| by_value(&bin.0, &value)) {
                Ok(index) => histogram.bins[index].1 += 1.0,
                Err(index) => histogram.bins.insert(index, (value, 1.0)),
            }
            histogram.trim(self.bins);
        }
        Ok(())
    }

    fn merge(&self, histogram: &mut Histogram, later: Histogram) -> Result<()> {
        for (centre, height) in later.bins {
            match histogram.bins.binary_search_by(|bin| by_value(&bin.0, &centre)) {
                Ok(index) => histogram.bins[index].1 += height,
                Err(index) => histogram.bins.insert(index, (centre, height)),
            }
        }
        histogram.trim(self.bins);
        Ok(())
    }

    fn finish(&self, states: &[Histogram], output: Batch) -> Result<ArrayRef> {
        let picks = Picks::of(states.len(), |group, bins| {
            bins.extend_from_slice(&states[group].bins);
            Ok((!states[group].bins.is_empty()).then_some(()))
        })?;
        let (centres, heights): (Vec<_>, Vec<_>) = picks.positions.iter().copied().unzip();
        let columns = vec![from_doubles(&centres, None, &self.data_type)?, from_doubles(&heights, None, &T::Double)?];
        picks.arrays(struct_array(element_type(output.result), columns, None, centres.len())?, output.result)
    }

    fn heap_bytes(histogram: &Histogram) -> usize {
        histogram.bins.capacity() * size_of::<(f64, f64)>()
    }
}
