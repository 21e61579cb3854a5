//! Theta sketches, which estimate the sizes of unions, intersections and differences.

use datasketches::hash::value::raw_bytes;
use datasketches::theta::{
    CompactThetaSketch, ThetaANotB, ThetaIntersection, ThetaSketch, ThetaSketchBuilder, ThetaUnionBuilder,
};
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::{Expr, Value};

use super::{Family, Live, Parts, SKETCH, Sketching, each_key, prepare_key, reading};
use crate::aggregates::fold::Rows;
use crate::call::int;
use crate::coercion::{Param, family};
use crate::fold;
use crate::registry::Registry;

const INVALID: Condition = Condition::new("THETA_INVALID_INPUT_SKETCH_BUFFER", "22000", Runtime);
const INVALID_SIZE: Condition = Condition::new("SKETCH_INVALID_LG_NOM_ENTRIES", "22003", Runtime);
const SIZE_NOT_CONSTANT: Condition = Condition::new("THETA_LG_NOM_ENTRIES_MUST_BE_CONSTANT", "42K0E", Runtime);

pub const DEFAULT_LOG_SIZE: i32 = 12;
pub const KEY: Param = family(
    "a string, binary, an integer, a long, a float, a double, or an array of integers or longs",
    |given| match given {
        T::Array { element, .. } => matches!(**element, T::Int | T::Long),
        _ => matches!(given, T::Int | T::Long | T::Float | T::Double | T::Binary) || given.is_string(),
    },
    Some(T::Int),
);

pub fn register(registry: &mut Registry) {
    registry.aggregate("theta_sketch_agg theta_union_agg", 1..=2, |call, calls| {
        let input = if call.name == "theta_sketch_agg" { KEY } else { SKETCH };
        let mut call = call.expecting(&[input, Param::Optional(int(DEFAULT_LOG_SIZE))])?;
        let size = constant_size(&call.args.remove(1))?;
        prepare_key(&mut call)?;
        Ok(calls.never_null(call.name, call.args, [size], T::Binary))
    });
    registry.aggregate("theta_intersection_agg", 1..=1, |call, calls| {
        Ok(calls.never_null(call.name, call.expecting(&[SKETCH])?.args, [], T::Binary))
    });
    registry.accumulator("theta_sketch_agg theta_union_agg theta_intersection_agg", |setup| {
        let family = Theta { union_size: setup.integer(0).ok().map(|size| size as u8), key: setup.types[0].clone() };
        setup.fold(Sketching { family, of_sketches: setup.name != "theta_sketch_agg" })
    });

    registry.rule("theta_sketch_estimate", 1..=1, |call| {
        Ok(reading(call.expecting(&[SKETCH])?, "theta_sketch_estimate", T::Long))
    });
    registry.kernel("theta_sketch_estimate", |call| {
        call.try_map(|image: &[u8]| Ok(Some(read(image)?.estimate().round() as i64)))
    });

    registry.rule("theta_union", 2..=3, |call| {
        Ok(reading(
            call.expecting(&[SKETCH, SKETCH, Param::Optional(int(DEFAULT_LOG_SIZE))])?,
            "theta_union",
            T::Binary,
        ))
    });
    registry.kernel("theta_union", |call| {
        call.try_map(|(left, right, size): (&[u8], &[u8], i32)| {
            Theta { union_size: Some(checked_size(size.into())?), key: T::Null }.combine(&[left, right]).map(Some)
        })
    });
    registry.rule("theta_intersection theta_difference", 2..=2, |call| {
        let name = call.name;
        Ok(reading(call.expecting(&[SKETCH])?, name, T::Binary))
    });
    registry.kernel("theta_intersection", |call| {
        call.try_map(|(left, right): (&[u8], &[u8])| {
            Theta { union_size: None, key: T::Null }.combine(&[left, right]).map(Some)
        })
    });
    registry.kernel("theta_difference", |call| {
        call.try_map(|(left, right): (&[u8], &[u8])| {
            Ok(Some(write(&ThetaANotB::new().compute(&read(left)?, &read(right)?, true).map_err(invalid)?)))
        })
    });
}

pub fn checked_size(log_size: i64) -> Result<u8> {
    match log_size {
        4..=26 => Ok(log_size as u8),
        _ => Err(INVALID_SIZE.error(format!("The logarithm of a sketch's size must be from 4 to 26, not {log_size}."))),
    }
}

pub fn constant_size(arg: &Expr) -> Result<Value> {
    match fold(arg)? {
        Some(Value::Integer(size)) => checked_size(size).map(|_| Value::Integer(size)),
        Some(_) => Err(INVALID_SIZE.error("The size of a sketch cannot be null.")),
        None => Err(SIZE_NOT_CONSTANT.error("The size of a sketch must be constant.")),
    }
}

fn invalid(error: datasketches::error::Error) -> Error {
    INVALID.error(format!("The value is no theta sketch: {}.", error.message()))
}

pub fn read(image: &[u8]) -> Result<CompactThetaSketch> {
    CompactThetaSketch::deserialize(image).map_err(invalid)
}

fn write(sketch: &CompactThetaSketch) -> Vec<u8> {
    const SINGLE_ITEM_FLAG: u8 = 0x20;
    let mut image = sketch.serialize_compressed();
    if sketch.num_retained() == 1 && !sketch.is_estimation_mode() {
        image[5] |= SINGLE_ITEM_FLAG;
    }
    image
}

impl Live for ThetaSketch {
    fn image(&self) -> Vec<u8> {
        self.compact(false).serialize()
    }

    fn heap_bytes(&self) -> usize {
        self.estimated_size()
    }
}

struct Theta {
    /// The logarithm of a union's size; `None` intersects.
    union_size: Option<u8>,
    key: T,
}

impl Theta {
    fn log_size(&self) -> u8 {
        self.union_size.unwrap_or(DEFAULT_LOG_SIZE as u8)
    }
}

impl Family for Theta {
    type Live = ThetaSketch;

    fn insert(&self, rows: Rows<Parts<ThetaSketch>>) -> Result<()> {
        let new = || ThetaSketchBuilder::default().lg_k(self.log_size()).build().map_err(Error::unsupported);
        each_key(rows.batch.arg(0)?, &self.key, |row, key| {
            rows.states[rows.groups[row]].live(new).map(|sketch| sketch.update(raw_bytes::from_slice(key)))
        })
    }

    fn combine(&self, images: &[&[u8]]) -> Result<Vec<u8>> {
        let mut union = ThetaUnionBuilder::default().lg_k(self.log_size()).build().map_err(Error::unsupported)?;
        let mut intersection = ThetaIntersection::new();
        for image in images {
            let sketch = read(image)?;
            if self.union_size.is_some() { union.update(&sketch) } else { intersection.update(&sketch) }
                .map_err(invalid)?;
        }
        Ok(write(&intersection.to_sketch(true).unwrap_or_else(|| union.to_sketch(true))))
    }
}
