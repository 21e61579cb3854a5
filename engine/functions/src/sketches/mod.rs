//! Apache DataSketches: summaries that travel as binary values, which Spark and other engines read too.

mod frequent;
mod hll;
mod kll;
mod theta;
mod top_k;
mod tuple;

use arrow::array::{Array, ArrayRef};
use fulmen_common::{DataType as T, Result};
use fulmen_plan::kernels::{Batch, normalize_f64, primitive_values};
use fulmen_plan::{Expr, Value};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::aggregates::fold::{Fold, Rows};
use crate::call::Behaviour::HandlesNulls;
use crate::call::{Call, choose, string};
use crate::coercion::{Param, family};
use crate::collation;
use crate::registry::Registry;
use crate::scalars::collections::element_type;
use crate::scalars::collections::lists::Lists;

const SKETCH: Param = family("\"BINARY\"", |given| *given == T::Binary, Some(T::Binary));
/// A group's images are combined when there are this many.
const MAX_IMAGES: usize = 16;

pub fn register(registry: &mut Registry) {
    let families = [hll::register, kll::register, theta::register, top_k::register, tuple::register];
    families.into_iter().for_each(|register| register(registry));
}

/// The optional arguments that Spark shows even when they were left out.
pub fn shown_defaults(name: &str, given: usize) -> &'static [&'static str] {
    let (required, defaults): (_, &[_]) = match name.trim_end_matches("_double").trim_end_matches("_integer") {
        "approx_top_k" => (1, &["5", "10000"]),
        "approx_top_k_accumulate" => (1, &["10000"]),
        "approx_top_k_combine" => (1, &["-1"]),
        "approx_top_k_estimate" => (1, &["5"]),
        "hll_sketch_agg" | "theta_sketch_agg" | "theta_union_agg" => (1, &["12"]),
        "hll_union" => (2, &["false"]),
        "hll_union_agg" => (1, &["false"]),
        "theta_union" => (2, &["12"]),
        "tuple_intersection" | "tuple_intersection_theta" => (2, &["sum"]),
        "tuple_intersection_agg" | "tuple_sketch_summary" => (1, &["sum"]),
        "tuple_sketch_agg" | "tuple_union" | "tuple_union_theta" => (2, &["12", "sum"]),
        "tuple_union_agg" => (1, &["12", "sum"]),
        _ => (0, &[]),
    };
    defaults.get(given.saturating_sub(required)..).unwrap_or_default()
}

/// The call of a kernel that fails on what is no sketch.
fn reading(call: Call, kernel: &str, result: T) -> Expr {
    let nullable = call.args.iter().any(|arg| arg.nullable);
    call.finish(kernel, result, HandlesNulls { nullable, fallible: true })
}

/// A sketch that takes updates.
trait Live: Send + Sync + 'static {
    /// Its binary form.
    fn image(&self) -> Vec<u8>;

    fn heap_bytes(&self) -> usize;
}

/// A kind of sketch with its parameters, and a way to combine such sketches.
trait Family: Send + Sync + 'static {
    type Live: Live;

    /// Adds values to each group's sketch.
    fn insert(&self, rows: Rows<Parts<Self::Live>>) -> Result<()>;

    /// Gives an empty sketch for no images.
    fn combine(&self, images: &[&[u8]]) -> Result<Vec<u8>>;
}

/// A group's state. It is sent on as its images alone.
struct Parts<L> {
    images: Vec<Vec<u8>>,
    live: Option<L>,
}

impl<L> Default for Parts<L> {
    fn default() -> Self {
        Self { images: Vec::new(), live: None }
    }
}

impl<L: Live> Parts<L> {
    fn live(&mut self, new: impl FnOnce() -> Result<L>) -> Result<&mut L> {
        Ok(match &mut self.live {
            Some(live) => live,
            empty => empty.insert(new()?),
        })
    }

    fn all_images(&self) -> Vec<Vec<u8>> {
        self.images.iter().cloned().chain(self.live.as_ref().map(L::image)).collect()
    }
}

impl<L: Live> Serialize for Parts<L> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.all_images().serialize(serializer)
    }
}

impl<'de, L> Deserialize<'de> for Parts<L> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Self { images: Vec::deserialize(deserializer)?, live: None })
    }
}

/// The aggregate that builds a sketch from values or, if `of_sketches` holds, combines sketches.
struct Sketching<F> {
    family: F,
    of_sketches: bool,
}

impl<F: Family> Sketching<F> {
    fn combine(&self, images: &[Vec<u8>]) -> Result<Vec<u8>> {
        self.family.combine(&images.iter().map(Vec::as_slice).collect::<Vec<_>>())
    }

    fn add(&self, parts: &mut Parts<F::Live>, image: Vec<u8>) -> Result<()> {
        parts.images.push(image);
        if parts.images.len() >= MAX_IMAGES {
            parts.images = vec![self.combine(&parts.images)?];
        }
        Ok(())
    }
}

impl<F: Family> Fold for Sketching<F> {
    type State = Parts<F::Live>;

    fn update(&self, rows: Rows<Self::State>) -> Result<()> {
        if self.of_sketches {
            rows.each(|parts, image: &[u8]| self.add(parts, image.to_vec()))
        } else {
            self.family.insert(rows)
        }
    }

    fn merge(&self, parts: &mut Self::State, later: Self::State) -> Result<()> {
        later.images.into_iter().try_for_each(|image| self.add(parts, image))
    }

    fn finish(&self, states: &[Self::State], output: Batch) -> Result<ArrayRef> {
        output.generate(|group| self.combine(&states[group].all_images()).map(Some))
    }

    fn heap_bytes(parts: &Self::State) -> usize {
        parts.images.iter().map(Vec::len).sum::<usize>() + parts.live.as_ref().map_or(0, Live::heap_bytes)
    }
}

/// Converts the first argument to what [`each_key`] reads. Strings that a collation equates become one key.
fn prepare_key(call: &mut Call) -> Result<()> {
    match call.data_type(0).clone() {
        T::Int => call.convert(0, &T::Long),
        T::Float => call.convert(0, &T::Double),
        collated @ T::Collated(_) => {
            let is_empty = call.typer.call("=", vec![call.repeat(0)?, call.typer.coerce(string(""), &collated)])?;
            let key = collation::key(call.repeat(0)?)?;
            call.args[0] = choose(is_empty, Expr::literal(Value::Null, key.data_type.clone()), key);
        }
        _ => {}
    }
    Ok(())
}

/// Visits the bytes that Java's sketches hash for each value. They skip empty ones.
fn each_key(keys: &ArrayRef, data_type: &T, mut visit: impl FnMut(usize, &[u8]) -> Result<()>) -> Result<()> {
    let mut visit = |(row, key): (usize, &[u8])| if key.is_empty() { Ok(()) } else { visit(row, key) };
    match data_type {
        T::Long => primitive_values::<i64>(keys)?.inner().chunks(8).enumerate().try_for_each(visit),
        T::Double => {
            let doubles = primitive_values::<f64>(keys)?;
            doubles.iter().enumerate().try_for_each(|(row, &key)| visit((row, &normalize_f64(key).to_le_bytes())))
        }
        T::Array { .. } => {
            let lists = Lists::of(keys)?;
            let (width, mut bytes) = match element_type(data_type) {
                T::Int => (4, primitive_values::<i32>(&lists.values)?.inner().to_vec()),
                _ => (8, primitive_values::<i64>(&lists.values)?.inner().to_vec()),
            };
            (0..lists.values.len())
                .filter(|&at| lists.values.is_null(at))
                .for_each(|at| bytes[at * width..][..width].fill(0));
            let ranges = (0..keys.len()).filter_map(|row| Some((row, lists.range(row)?)));
            ranges.map(|(row, range)| (row, &bytes[range.start * width..range.end * width])).try_for_each(visit)
        }
        _ => {
            let values =
                Batch { args: std::slice::from_ref(keys), rows: keys.len(), result: data_type }.reader::<&[u8]>(0)?;
            (0..keys.len()).filter_map(|row| Some((row, values.get(row)?))).try_for_each(visit)
        }
    }
}
