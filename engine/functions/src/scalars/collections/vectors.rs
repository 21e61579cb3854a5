//! Arrays of floats as vectors. Sums are taken in doubles, and a vector with a null element gives null.

use arrow::array::{Array, ArrayRef};
use arrow::buffer::ScalarBuffer;
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::kernels::primitive_values;
use fulmen_plan::{Expr, Value};

use super::array_of;
use super::lists::{Lists, Picks};
use crate::call::Behaviour::HandlesNulls;
use crate::coercion::{Param, family};
use crate::kernel::Invocation;
use crate::registry::Registry;

const DIMENSION_MISMATCH: Condition = Condition::new("VECTOR_DIMENSION_MISMATCH", "22000", Runtime);
const INVALID_DEGREE: Condition = Condition::new("INVALID_VECTOR_NORM_DEGREE", "22023", Runtime);

pub const VECTOR: Param =
    family("an array of floats", |given| matches!(given, T::Array { element, .. } if **element == T::Float), None);
const DEGREE: Param = family("a float", |given| *given == T::Float, Some(T::Float));

pub fn register(registry: &mut Registry) {
    let behaviour = HandlesNulls { nullable: true, fallible: true };
    registry.rule("vector_inner_product vector_l2_distance vector_cosine_similarity", 2..=2, move |call| {
        let name = call.name;
        Ok(call.expecting(&[VECTOR])?.finish(name, T::Float, behaviour))
    });
    registry.kernel("vector_inner_product", |call| pairs(call, |left, right| Some(dot(left, right))));
    registry.kernel("vector_l2_distance", |call| {
        pairs(call, |left, right| Some(sum(left, right, |left, right| (left - right) * (left - right)).sqrt()))
    });
    registry.kernel("vector_cosine_similarity", |call| {
        pairs(call, |left, right| {
            let lengths = (dot(left, left) * dot(right, right)).sqrt();
            (lengths != 0.0).then(|| dot(left, right) / lengths)
        })
    });

    registry.rule("vector_norm vector_normalize", 1..=2, move |mut call| {
        call.args.resize(2, Expr::literal(Value::float(2.0), T::Float));
        let (name, result) = (call.name, if call.name == "vector_norm" { T::Float } else { array_of(T::Float, true) });
        Ok(call.expecting(&[VECTOR, DEGREE])?.finish(name, result, behaviour))
    });
    registry.kernel("vector_norm", |call| {
        let (vectors, degrees) = (Vectors::of(call.arg(0)?)?, call.reader::<f32>(1)?);
        call.generate(|row| {
            vectors.get(row).zip(degrees.get(row)).map(|(vector, degree)| Ok(norm(vector, degree)? as f32)).transpose()
        })
    });
    registry.kernel("vector_normalize", |call| {
        let (vectors, degrees) = (Vectors::of(call.arg(0)?)?, call.reader::<f32>(1)?);
        let picks = Picks::of(call.rows, |row, values| {
            let (Some(vector), Some(degree)) = (vectors.get(row), degrees.get(row)) else { return Ok(None) };
            let norm = norm(vector, degree)?;
            values.extend(vector.iter().map(|&value| (f64::from(value) / norm) as f32));
            Ok((norm != 0.0 || vector.is_empty()).then_some(()))
        })?;
        picks.into_arrays(call.result)
    });
}

pub struct Vectors {
    lists: Lists,
    values: ScalarBuffer<f32>,
}

impl Vectors {
    pub fn of(array: &ArrayRef) -> Result<Self> {
        let lists = Lists::of(array)?;
        Ok(Self { values: primitive_values(&lists.values)?, lists })
    }

    /// `None` if the vector or any of its elements is null.
    pub fn get(&self, row: usize) -> Option<&[f32]> {
        let (range, nulls) = (self.lists.range(row)?, self.lists.values.nulls().filter(|nulls| nulls.null_count() > 0));
        nulls.is_none_or(|nulls| range.clone().all(|index| nulls.is_valid(index))).then(|| &self.values[range])
    }
}

pub fn dimension_mismatch(left: usize, right: usize) -> Error {
    DIMENSION_MISMATCH.error(format!("One vector has {left} elements and another has {right}."))
}

fn pairs(call: &Invocation, measure: impl Fn(&[f32], &[f32]) -> Option<f64>) -> Result<ArrayRef> {
    let (left, right) = (Vectors::of(call.arg(0)?)?, Vectors::of(call.arg(1)?)?);
    call.generate(|row| match left.lists.range(row).zip(right.lists.range(row)) {
        Some((left, right)) if left.len() != right.len() => Err(dimension_mismatch(left.len(), right.len())),
        _ => Ok(left.get(row).zip(right.get(row)).and_then(|(left, right)| measure(left, right)).map(|sum| sum as f32)),
    })
}

/// Adds up a term for each pair, in lanes that the compiler can vectorise.
fn sum(left: &[f32], right: &[f32], term: impl Fn(f64, f64) -> f64) -> f64 {
    let ((left, left_rest), (right, right_rest)) = (left.as_chunks::<8>(), right.as_chunks::<8>());
    let mut lanes = [0.0; 8];
    for (left, right) in left.iter().zip(right) {
        (0..8).for_each(|lane| lanes[lane] += term(left[lane].into(), right[lane].into()));
    }
    let rest = left_rest.iter().zip(right_rest).map(|(&left, &right)| term(left.into(), right.into()));
    lanes.into_iter().chain(rest).fold(0.0, |sum, term| sum + term)
}

fn dot(left: &[f32], right: &[f32]) -> f64 {
    sum(left, right, |left, right| left * right)
}

fn norm(vector: &[f32], degree: f32) -> Result<f64> {
    match degree {
        1.0 => Ok(sum(vector, vector, |value, _| value.abs())),
        2.0 => Ok(dot(vector, vector).sqrt()),
        f32::INFINITY => Ok(vector.iter().fold(0.0, |most: f32, value| most.max(value.abs())).into()),
        _ => Err(INVALID_DEGREE.error(format!("A norm's degree is 1, 2 or infinity, not {degree}."))),
    }
}
