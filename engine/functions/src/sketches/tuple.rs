//! Tuple sketches: theta sketches that keep a number for each key.

use std::marker::PhantomData;

use datasketches::codec::{BytesReader, BytesWriter, Value as Encoded};
use datasketches::error::{Error as SketchError, ErrorKind};
use datasketches::hash::value::raw_bytes;
use datasketches::tuple::{
    CompactTupleSketch, TupleANotB, TupleIntersection, TupleSketch, TupleSketchBuilder, TupleUnionBuilder,
};
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::kernels::{Input, Output};
use fulmen_plan::{Expr, Value};

use super::theta::{self, DEFAULT_LOG_SIZE, KEY, checked_size, constant_size};
use super::{Family, Live, Parts, SKETCH, Sketching, each_key, prepare_key, reading};
use crate::aggregates::Calls;
use crate::aggregates::accumulator::{Recipe, Setup};
use crate::aggregates::fold::Rows;
use crate::call::{Call, int, string};
use crate::coercion::Param;
use crate::errors::mismatch;
use crate::kernel::Invocation;
use crate::registry::{Arity, Registry};
use crate::scalars::collections::as_str;

const INVALID: Condition = Condition::new("TUPLE_INVALID_INPUT_SKETCH_BUFFER", "22000", Runtime);
const INVALID_MODE: Condition = Condition::new("TUPLE_INVALID_SKETCH_MODE", "22023", Runtime);

/// An empty sketch, with the hash of the default seed that Java's reader checks.
const EMPTY: [u8; 8] = [1, 3, 9, 1, 0, 0x0e, 0xcc, 0x93];

macro_rules! functions {
    ($registry:ident, $number:ty, $suffix:literal) => {{
        macro_rules! name {
            ($stem:literal) => {
                concat!("tuple_", $stem, $suffix)
            };
        }
        let (size, mode) = (("lgNomEntries", Some(int(DEFAULT_LOG_SIZE))), ("mode", Some(string("sum"))));
        let unions = [("first", None), ("second", None), size.clone(), mode.clone()];
        $registry.parameters(name!("union"), &unions);
        $registry.parameters(name!("union_theta"), &unions);
        $registry.parameters(name!("sketch_agg"), &[("key", None), ("summary", None), size.clone(), mode.clone()]);
        $registry.parameters(name!("union_agg"), &[("child", None), size, mode]);
        let aggregates =
            [(name!("sketch_agg"), 2..=4), (name!("union_agg"), 1..=3), (name!("intersection_agg"), 1..=2)];
        for (name, arity) in aggregates {
            $registry.aggregate(name, arity, aggregate::<$number>);
            $registry.accumulator(name, Tuple::<$number>::recipe);
        }
        let scalars: [(_, Arity); _] = [
            (name!("sketch_estimate"), 1..=1),
            (name!("sketch_theta"), 1..=1),
            (name!("sketch_summary"), 1..=2),
            (name!("union"), 2..=4),
            (name!("union_theta"), 2..=4),
            (name!("intersection"), 2..=3),
            (name!("intersection_theta"), 2..=3),
            (name!("difference"), 2..=2),
            (name!("difference_theta"), 2..=2),
        ];
        for (name, arity) in scalars {
            $registry.rule(name, arity, scalar::<$number>);
            $registry.kernel(name, kernel::<$number>);
        }
    }};
}

pub fn register(registry: &mut Registry) {
    functions!(registry, f64, "_double");
    functions!(registry, i32, "_integer");
}

/// The name without its prefix and its type.
fn stem(name: &str) -> &str {
    name.trim_start_matches("tuple_").trim_end_matches("_double").trim_end_matches("_integer")
}

fn aggregate<N: Number>(call: Call, calls: &mut Calls) -> Result<Expr> {
    let (size, mode) = (Param::Optional(int(DEFAULT_LOG_SIZE)), Param::Optional(string("sum")));
    let stem = stem(call.name);
    let mut call = call.expecting(&match stem {
        "sketch_agg" => vec![KEY, Param::Is(N::TYPE), size, mode],
        "union_agg" => vec![SKETCH, size, mode],
        _ => vec![SKETCH, mode],
    })?;
    let mode = call.constant(call.args.len() - 1)?;
    Mode::named(as_str(&mode).unwrap_or_default())
        .map_err(|error| mismatch("TYPE_CHECK_FAILURE_WITH_HINT", error.message()))?;
    call.args.pop();
    let size =
        if stem == "intersection_agg" { Value::Null } else { constant_size(&call.args.remove(call.args.len() - 1))? };
    prepare_key(&mut call)?;
    Ok(calls.never_null(call.name, call.args, [size, mode], T::Binary))
}

fn scalar<N: Number>(call: Call) -> Result<Expr> {
    let (name, size, mode) = (call.name, Param::Optional(int(DEFAULT_LOG_SIZE)), Param::Optional(string("sum")));
    let (params, result) = match stem(name) {
        "sketch_estimate" | "sketch_theta" => (vec![SKETCH], T::Double),
        "sketch_summary" => (vec![SKETCH, mode], N::TOTAL_TYPE),
        "union" | "union_theta" => (vec![SKETCH, SKETCH, size, mode], T::Binary),
        "intersection" | "intersection_theta" => (vec![SKETCH, SKETCH, mode], T::Binary),
        _ => (vec![SKETCH], T::Binary),
    };
    Ok(reading(call.expecting(&params)?, name, result))
}

fn kernel<N: Number>(call: &Invocation) -> Result<arrow::array::ArrayRef> {
    let stem = stem(call.name);
    let operands = |left: &[u8], right: &[u8], mode| {
        Ok::<_, Error>([
            read::<N>(left)?,
            if stem.ends_with("_theta") { from_theta(right, mode)? } else { read(right)? },
        ])
    };
    match stem {
        "sketch_estimate" => call.try_map(|image: &[u8]| Ok(Some(read::<N>(image)?.estimate()))),
        "sketch_theta" => call.try_map(|image: &[u8]| Ok(Some(read::<N>(image)?.theta()))),
        "sketch_summary" => call.try_map(|(image, mode): (&[u8], &str)| {
            let (sketch, mode) = (read::<N>(image)?, Mode::named(mode)?);
            let values = sketch.iter().map(|entry| entry.summary().value);
            Ok(Some(match mode {
                Mode::Sum => values.map(N::widened).sum(),
                Mode::AlwaysOne => values.map(|_| N::ONE.widened()).sum(),
                _ => values.reduce(|held, new| mode.apply(held, new)).unwrap_or_default().widened(),
            }))
        }),
        "union" | "union_theta" => call.try_map(|(left, right, size, mode): (&[u8], &[u8], i32, &str)| {
            let (size, mode) = (checked_size(size.into())?, Mode::named(mode)?);
            combine(operands(left, right, mode)?.map(Ok), Some(size), mode).map(Some)
        }),
        "intersection" | "intersection_theta" => call.try_map(|(left, right, mode): (&[u8], &[u8], &str)| {
            let mode = Mode::named(mode)?;
            combine(operands(left, right, mode)?.map(Ok), None, mode).map(Some)
        }),
        _ => call.try_map(|(left, right): (&[u8], &[u8])| {
            let [left, right] = operands(left, right, Mode::Sum)?;
            Ok(Some(write(&TupleANotB::new().compute(&left, &right, true).map_err(invalid)?)))
        }),
    }
}

trait Number: Copy + Default + PartialOrd + Encoded + for<'a> Input<'a> + Send + Sync + 'static {
    type Total: Output + std::iter::Sum;
    const TYPE: T;
    const TOTAL_TYPE: T;
    const ONE: Self;
    /// The least and the greatest value.
    const EXTREMES: [Self; 2];

    fn plus(self, other: Self) -> Self;

    fn widened(self) -> Self::Total;
}

impl Number for f64 {
    type Total = f64;
    const TYPE: T = T::Double;
    const TOTAL_TYPE: T = T::Double;
    const ONE: Self = 1.0;
    const EXTREMES: [Self; 2] = [Self::NEG_INFINITY, Self::INFINITY];

    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn widened(self) -> f64 {
        self
    }
}

impl Number for i32 {
    type Total = i64;
    const TYPE: T = T::Int;
    const TOTAL_TYPE: T = T::Long;
    const ONE: Self = 1;
    const EXTREMES: [Self; 2] = [Self::MIN, Self::MAX];

    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn widened(self) -> i64 {
        self.into()
    }
}

/// How two numbers of one key become one, in the order of Java's codes.
#[derive(Clone, Copy)]
enum Mode {
    Sum,
    Min,
    Max,
    AlwaysOne,
}

impl Mode {
    const ALL: [(&str, Self); 4] =
        [("sum", Self::Sum), ("min", Self::Min), ("max", Self::Max), ("alwaysone", Self::AlwaysOne)];

    fn named(name: &str) -> Result<Self> {
        let found = Self::ALL.into_iter().find(|(known, _)| known.eq_ignore_ascii_case(name));
        found
            .map(|(_, mode)| mode)
            .ok_or_else(|| INVALID_MODE.error(format!("'{name}' is none of sum, min, max and alwaysone.")))
    }

    fn start<N: Number>(self) -> Summary<N> {
        Summary { value: [N::default(), N::EXTREMES[1], N::EXTREMES[0], N::ONE][self as usize], mode: self }
    }

    fn apply<N: Number>(self, held: N, new: N) -> N {
        match self {
            Self::Sum => held.plus(new),
            Self::Min if new < held => new,
            Self::Max if new > held => new,
            Self::Min | Self::Max => held,
            Self::AlwaysOne => N::ONE,
        }
    }
}

#[derive(Clone, Copy)]
struct Summary<N> {
    value: N,
    mode: Mode,
}

impl<N: Number> Encoded for Summary<N> {
    fn encode(&self, writer: &mut BytesWriter) {
        self.value.encode(writer);
        writer.write_u8(self.mode as u8);
    }

    fn decode(reader: &mut BytesReader<'_>) -> Result<Self, SketchError> {
        let (value, mode) = (N::decode(reader)?, Mode::ALL.get(usize::from(reader.read_u8()?)).copied());
        mode.map(|(_, mode)| Self { value, mode })
            .ok_or_else(|| SketchError::new(ErrorKind::InvalidData, "unknown mode"))
    }
}

type Compact<N> = CompactTupleSketch<Summary<N>>;

fn invalid(error: SketchError) -> Error {
    INVALID.error(format!("The value is no tuple sketch of this type: {}.", error.message()))
}

fn read<N: Number>(image: &[u8]) -> Result<Compact<N>> {
    Compact::deserialize(image).map_err(invalid)
}

fn write<N: Number>(sketch: &Compact<N>) -> Vec<u8> {
    // Java does not mark its sketches as ordered.
    const ORDERED_FLAG: u8 = 0x10;
    let mut image = if sketch.is_empty() { EMPTY.to_vec() } else { sketch.serialize() };
    image[5] &= !ORDERED_FLAG;
    image
}

/// A theta sketch's keys, each with the number that `mode` starts from.
fn from_theta<N: Number>(image: &[u8], mode: Mode) -> Result<Compact<N>> {
    let keys = theta::read(image)?;
    if keys.is_empty() {
        return read(&EMPTY);
    }
    let mut image = BytesWriter::from(vec![3, 3, 9, 1, 0, 0x0a]);
    image.write_u16_le(keys.seed_hash());
    image.write_u64_le(keys.num_retained() as u64);
    image.write_u64_le(keys.theta64());
    for entry in keys.iter() {
        image.write_u64_le(entry.hash());
        mode.start::<N>().encode(&mut image);
    }
    read(image.as_slice())
}

/// `union_size` is the logarithm of a union's size; `None` intersects.
fn combine<N: Number>(
    sketches: impl IntoIterator<Item = Result<Compact<N>>>,
    union_size: Option<u8>,
    mode: Mode,
) -> Result<Vec<u8>> {
    let merge =
        |held: &mut Summary<N>, new: &Summary<N>| *held = Summary { value: mode.apply(held.value, new.value), mode };
    let builder = TupleUnionBuilder::default().lg_k(union_size.unwrap_or(DEFAULT_LOG_SIZE as u8));
    let (mut union, mut intersection) =
        (builder.build_with(merge).map_err(Error::unsupported)?, TupleIntersection::new(merge));
    for sketch in sketches {
        if union_size.is_some() { union.update(&sketch?) } else { intersection.update(&sketch?) }.map_err(invalid)?;
    }
    Ok(write(&intersection.to_sketch(true).unwrap_or_else(|| union.to_sketch(true))))
}

type Updatable<N> = TupleSketch<Summary<N>, Box<dyn Fn() -> Summary<N> + Send + Sync>, fn(&mut Summary<N>, N)>;

impl<N: Number> Live for Updatable<N> {
    fn image(&self) -> Vec<u8> {
        write(&self.compact(false))
    }

    fn heap_bytes(&self) -> usize {
        self.estimated_size()
    }
}

struct Tuple<N> {
    union_size: Option<u8>,
    mode: Mode,
    key: T,
    number: PhantomData<N>,
}

impl<N: Number> Tuple<N> {
    fn recipe(setup: &Setup) -> Result<Recipe> {
        let (union_size, key) = (setup.integer(0).ok().map(|size| size as u8), setup.types[0].clone());
        let mode = Mode::named(as_str(setup.constant(1)).unwrap_or_default())?;
        let family = Self { union_size, mode, key, number: PhantomData };
        setup.fold(Sketching { family, of_sketches: stem(setup.name) != "sketch_agg" })
    }

    fn new_sketch(&self) -> Result<Updatable<N>> {
        let mode = self.mode;
        let start: Box<dyn Fn() -> Summary<N> + Send + Sync> = Box::new(move || mode.start());
        let update: fn(&mut Summary<N>, N) = |held, new| held.value = held.mode.apply(held.value, new);
        let builder = TupleSketchBuilder::default().lg_k(self.union_size.unwrap_or(DEFAULT_LOG_SIZE as u8));
        builder.build_with(start, update).map_err(Error::unsupported)
    }
}

impl<N: Number> Family for Tuple<N> {
    type Live = Updatable<N>;

    fn insert(&self, rows: Rows<Parts<Self::Live>>) -> Result<()> {
        let numbers = rows.batch.reader::<N>(1)?;
        each_key(rows.batch.arg(0)?, &self.key, |row, key| {
            let sketch = rows.states[rows.groups[row]].live(|| self.new_sketch())?;
            sketch.update(raw_bytes::from_slice(key), numbers.get(row).unwrap_or_default());
            Ok(())
        })
    }

    fn combine(&self, images: &[&[u8]]) -> Result<Vec<u8>> {
        combine(images.iter().map(|image| read::<N>(image)), self.union_size, self.mode)
    }
}
