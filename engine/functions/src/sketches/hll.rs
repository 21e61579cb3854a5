//! HyperLogLog sketches.

use datasketches::hash::value::raw_bytes;
use datasketches::hll::{HllSketch, HllType, HllUnion};
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::{Expr, Value};

use super::{Family, Live, Parts, SKETCH, Sketching, each_key, prepare_key, reading};
use crate::aggregates::fold::Rows;
use crate::call::int;
use crate::coercion::{Param, family};
use crate::fold;
use crate::registry::Registry;

const DIFFERENT_SIZES: Condition = Condition::new("HLL_UNION_DIFFERENT_LG_K", "22000", Runtime);
const INVALID: Condition = Condition::new("HLL_INVALID_INPUT_SKETCH_BUFFER", "22546", Runtime);
const INVALID_SIZE: Condition = Condition::new("HLL_INVALID_LG_K", "22546", Runtime);
const SIZE_NOT_CONSTANT: Condition = Condition::new("HLL_K_MUST_BE_CONSTANT", "42K0E", Runtime);

const DEFAULT_LOG_SIZE: u8 = 12;
const KEY: Param = family(
    "an integer, a long, a string or binary",
    |given| matches!(given, T::Int | T::Long | T::Binary) || given.is_string(),
    Some(T::Int),
);

pub fn register(registry: &mut Registry) {
    registry.aggregate("hll_sketch_agg", 1..=2, |call, calls| {
        let mut call = call.expecting(&[KEY, Param::Optional(int(DEFAULT_LOG_SIZE.into()))])?;
        let size = match fold(&call.args.remove(1))? {
            Some(size @ Value::Integer(4..=21)) => size,
            Some(_) => return Err(INVALID_SIZE.error("The logarithm of an HLL sketch's size must be from 4 to 21.")),
            None => return Err(SIZE_NOT_CONSTANT.error("The size of an HLL sketch must be constant.")),
        };
        prepare_key(&mut call)?;
        Ok(calls.never_null("hll_sketch_agg", call.args, [size], T::Binary))
    });
    registry.aggregate("hll_union_agg", 1..=2, |call, calls| {
        let mut call = call.expecting(&[SKETCH, Param::Optional(Expr::boolean(false))])?;
        let constants = [Value::Integer(DEFAULT_LOG_SIZE.into()), call.constant(1)?];
        call.args.truncate(1);
        Ok(calls.never_null("hll_union_agg", call.args, constants, T::Binary))
    });
    registry.accumulator("hll_sketch_agg hll_union_agg", |setup| {
        let family = Hll { log_size: setup.integer(0)? as u8, mixes_sizes: setup.flag(1), key: setup.types[0].clone() };
        setup.fold(Sketching { family, of_sketches: setup.name == "hll_union_agg" })
    });

    registry.rule("hll_sketch_estimate", 1..=1, |call| {
        Ok(reading(call.expecting(&[SKETCH])?, "hll_sketch_estimate", T::Long))
    });
    registry.kernel("hll_sketch_estimate", |call| {
        call.try_map(|image: &[u8]| Ok(Some(read(image)?.estimate().round() as i64)))
    });

    registry.rule("hll_union", 2..=3, |call| {
        Ok(reading(call.expecting(&[SKETCH, SKETCH, Param::Optional(Expr::boolean(false))])?, "hll_union", T::Binary))
    });
    registry.kernel("hll_union", |call| {
        call.try_map(|(left, right, mixes_sizes): (&[u8], &[u8], bool)| {
            Hll { log_size: DEFAULT_LOG_SIZE, mixes_sizes, key: T::Null }.combine(&[left, right]).map(Some)
        })
    });
}

fn read(image: &[u8]) -> Result<HllSketch> {
    HllSketch::deserialize(image)
        .map_err(|error| INVALID.error(format!("The value is no HLL sketch: {}.", error.message())))
}

impl Live for HllSketch {
    fn image(&self) -> Vec<u8> {
        self.serialize()
    }

    fn heap_bytes(&self) -> usize {
        self.estimated_size()
    }
}

struct Hll {
    /// Of a new sketch. A union has the least size of its inputs.
    log_size: u8,
    mixes_sizes: bool,
    key: T,
}

impl Family for Hll {
    type Live = HllSketch;

    fn insert(&self, rows: Rows<Parts<HllSketch>>) -> Result<()> {
        let new = || HllSketch::new(self.log_size, HllType::Hll8).map_err(Error::internal);
        each_key(rows.batch.arg(0)?, &self.key, |row, key| {
            rows.states[rows.groups[row]].live(new).map(|sketch| sketch.update(raw_bytes::from_slice(key)))
        })
    }

    fn combine(&self, images: &[&[u8]]) -> Result<Vec<u8>> {
        let sketches = images.iter().map(|image| read(image)).collect::<Result<Vec<_>>>()?;
        let least = sketches.iter().map(HllSketch::lg_config_k).min().unwrap_or(self.log_size);
        if !self.mixes_sizes && sketches.iter().any(|sketch| sketch.lg_config_k() != least) {
            return Err(
                DIFFERENT_SIZES.error("The sketches differ in size. Pass `true` as the last argument to allow that.")
            );
        }
        let mut union = HllUnion::new(least).map_err(Error::internal)?;
        sketches.iter().for_each(|sketch| union.update(sketch));
        Ok(union.serialize(HllType::Hll8))
    }
}
