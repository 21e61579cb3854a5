//! KLL sketches of quantiles.

use std::fmt::Write;
use std::marker::PhantomData;

use arrow::array::ArrayRef;
use arrow::datatypes::ArrowNativeType;
use datasketches::codec::Value as Encoded;
use datasketches::common::NonNanFloat;
use datasketches::common::SearchCriteria::Inclusive;
use datasketches::kll::KllSketch;
use fulmen_common::ErrorKind::{Analysis, Runtime};
use fulmen_common::{Condition, DataType as T, Error, Result};
use fulmen_plan::kernels::text::value_text;
use fulmen_plan::kernels::{Input, primitive_array, primitive_values};
use fulmen_plan::{Expr, Value};

use super::{Family, Live, Parts, SKETCH, Sketching, reading};
use crate::aggregates::Calls;
use crate::aggregates::accumulator::{Recipe, Setup};
use crate::aggregates::fold::Rows;
use crate::call::Call;
use crate::coercion::{ANY, INT, Param};
use crate::errors::mismatch;
use crate::fold;
use crate::kernel::Invocation;
use crate::registry::Registry;
use crate::scalars::collections::lists::{Lists, Picks};
use crate::scalars::collections::{array_of, element_type};

const INVALID: Condition = Condition::new("KLL_INVALID_INPUT_SKETCH_BUFFER", "22000", Runtime);
const INVALID_RANK: Condition = Condition::new("KLL_SKETCH_INVALID_QUANTILE_RANGE", "22003", Runtime);
const SIZE_NOT_CONSTANT: Condition = Condition::new("KLL_SKETCH_K_MUST_BE_CONSTANT", "42K0E", Analysis);

const DEFAULT_SIZE: u16 = 200;

macro_rules! functions {
    ($registry:ident, $number:ty, $suffix:literal) => {{
        macro_rules! name {
            ($stem:literal) => {
                concat!("kll_", $stem, $suffix)
            };
        }
        for name in [name!("sketch_agg"), name!("merge_agg")] {
            $registry.aggregate(name, 1..=2, aggregate::<$number>);
            $registry.accumulator(name, Kll::<$number>::recipe);
        }
        let scalars = [
            (name!("sketch_get_n"), 1),
            (name!("sketch_to_string"), 1),
            (name!("sketch_merge"), 2),
            (name!("sketch_get_quantile"), 2),
            (name!("sketch_get_rank"), 2),
        ];
        for (name, arity) in scalars {
            $registry.rule(name, arity..=arity, scalar::<$number>);
            $registry.kernel(name, kernel::<$number>);
        }
    }};
}

pub fn register(registry: &mut Registry) {
    functions!(registry, i64, "_bigint");
    functions!(registry, f32, "_float");
    functions!(registry, f64, "_double");
}

/// The name without its prefix and its type.
fn stem(name: &str) -> &str {
    name.trim_start_matches("kll_").rsplit_once('_').map_or(name, |(stem, _)| stem)
}

trait Number: ArrowNativeType + for<'a> Input<'a> {
    type Item: Clone + Ord + Encoded + Send + Sync + 'static;
    const TYPE: T;
    /// As in the name of Java's class.
    const PLURAL: &str;

    /// `None` for NaN, which sketches skip.
    fn item(self) -> Option<Self::Item>;

    fn of(item: Self::Item) -> Self;

    /// The text of a least or greatest item.
    fn text(extreme: Option<Self>) -> String;
}

impl Number for i64 {
    type Item = Self;
    const TYPE: T = T::Long;
    const PLURAL: &str = "Longs";

    fn item(self) -> Option<Self> {
        Some(self)
    }

    fn of(item: Self) -> Self {
        item
    }

    fn text(extreme: Option<Self>) -> String {
        extreme.map_or_else(|| "NaN".to_owned(), |extreme| extreme.to_string())
    }
}

macro_rules! floats {
    ($($float:ty: $data_type:ident, $plural:literal;)*) => {$(
        impl Number for $float {
            type Item = NonNanFloat<Self>;
            const TYPE: T = T::$data_type;
            const PLURAL: &str = $plural;

            fn item(self) -> Option<Self::Item> {
                (!self.is_nan()).then(|| NonNanFloat::<Self>::new(self).ok()).flatten()
            }

            fn of(item: Self::Item) -> Self {
                item.into_inner()
            }

            fn text(extreme: Option<Self>) -> String {
                value_text(&Value::float(extreme.unwrap_or(Self::NAN).into()), &Self::TYPE, "UTC")
            }
        }
    )*};
}

floats! {
    f32: Float, "Floats";
    f64: Double, "Doubles";
}

fn aggregate<N: Number>(call: Call, calls: &mut Calls) -> Result<Expr> {
    let is_merge = stem(call.name) == "merge_agg";
    let mut call = call.expecting(&[if is_merge { SKETCH } else { ANY }, INT])?;
    match (call.data_type(0), N::TYPE) {
        _ if is_merge => {}
        (T::Byte | T::Short | T::Int | T::Long, T::Long)
        | (T::Float, T::Float | T::Double)
        | (T::Double, T::Double)
        | (T::Null, _) => {
            call.convert(0, &N::TYPE);
        }
        _ => return Err(call.unexpected(0, Param::Is(N::TYPE))),
    }
    let size = match call.args.get(1).map(fold).transpose()? {
        None if is_merge => Value::Null,
        None => Value::Integer(DEFAULT_SIZE.into()),
        Some(Some(size @ Value::Integer(8..=65535))) => size,
        Some(Some(_)) => {
            return Err(mismatch("TYPE_CHECK_FAILURE_WITH_HINT", "The size of a KLL sketch must be from 8 to 65535."));
        }
        Some(None) => return Err(SIZE_NOT_CONSTANT.error("The size of a KLL sketch must be constant.")),
    };
    call.args.truncate(1);
    Ok(calls.never_null(call.name, call.args, [size], T::Binary))
}

fn scalar<N: Number>(call: Call) -> Result<Expr> {
    let name = call.name;
    let (asked, answer) = match stem(name) {
        "sketch_get_quantile" => (T::Double, N::TYPE),
        "sketch_get_rank" => (N::TYPE, T::Double),
        "sketch_get_n" => return Ok(reading(call.expecting(&[SKETCH])?, name, T::Long)),
        "sketch_to_string" => return Ok(reading(call.expecting(&[SKETCH])?, name, T::String)),
        _ => return Ok(reading(call.expecting(&[SKETCH])?, name, T::Binary)),
    };
    call.constant(1)?;
    if !matches!(call.data_type(1), T::Array { .. }) {
        return Ok(reading(call.expecting(&[SKETCH, Param::Is(asked)])?, name, answer));
    }
    let mut call = call.expecting(&[SKETCH, ANY])?;
    if !element_type(call.data_type(1)).is_numeric() {
        return Err(call.unexpected(1, "a number or an array of numbers"));
    }
    crate::scalars::collections::convert_elements(&mut call, 1, &asked);
    Ok(reading(call, name, array_of(answer, false)))
}

fn kernel<N: Number>(call: &Invocation) -> Result<ArrayRef> {
    let empty = || INVALID.error("An empty KLL sketch has no quantiles or ranks.");
    match stem(call.name) {
        "sketch_get_n" => call.try_map(|image: &[u8]| Ok(Some(read::<N>(image)?.total_weight() as i64))),
        "sketch_to_string" => call.try_map(|image: &[u8]| Ok(Some(summary::<N>(&read::<N>(image)?)))),
        "sketch_merge" => call.try_map(|(left, right): (&[u8], &[u8])| {
            Kll::<N> { size: None, number: PhantomData }.combine(&[left, right]).map(Some)
        }),
        "sketch_get_quantile" => answers::<N, f64, N>(call, |sketch, rank| {
            let invalid = |_| INVALID_RANK.error(format!("A rank lies between 0 and 1, unlike {rank}."));
            sketch.quantile(rank, Inclusive).map_err(invalid)?.map(N::of).ok_or_else(empty)
        }),
        _ => answers::<N, N, f64>(call, |sketch, value| match value.item() {
            Some(item) => sketch.rank(&item, Inclusive).ok_or_else(empty),
            None => Err(INVALID.error("NaN has no rank.")),
        }),
    }
}

/// Answers the second argument, a question or an array of them, from each sketch.
fn answers<N: Number, Q: ArrowNativeType, A: ArrowNativeType>(
    call: &Invocation,
    answer: impl Fn(&KllSketch<N::Item>, Q) -> Result<A>,
) -> Result<ArrayRef> {
    let lists = matches!(call.result, T::Array { .. }).then(|| Lists::of(call.arg(1)?)).transpose()?;
    let questions = primitive_values::<Q>(lists.as_ref().map_or(call.arg(1)?, |lists| &lists.values))?;
    let (images, nulls) = (call.reader::<&[u8]>(0)?, call.nulls());
    let picks = Picks::of(call.rows, |row, answers| {
        let Some(image) = images.get(row).filter(|_| nulls.as_ref().is_none_or(|nulls| nulls.is_valid(row))) else {
            return Ok(None);
        };
        let (sketch, asked) = (read::<N>(image)?, lists.as_ref().and_then(|lists| lists.range(row)).unwrap_or(0..1));
        questions[asked]
            .iter()
            .try_for_each(|&question| answer(&sketch, question).map(|answer| answers.push(answer)))
            .map(Some)
    })?;
    if lists.is_some() {
        return picks.into_arrays(call.result);
    }
    let single = |row| picks.range(row).map_or_else(A::default, |range| picks.positions[range.start]);
    primitive_array((0..call.rows).map(single).collect(), nulls, call.result)
}

fn read<N: Number>(image: &[u8]) -> Result<KllSketch<N::Item>> {
    let invalid =
        |error: datasketches::error::Error| INVALID.error(format!("The value is no KLL sketch: {}.", error.message()));
    // A fixed seed lets a task that is run again give the same sketch.
    KllSketch::deserialize(image).map(|sketch| sketch.with_random_seed(0)).map_err(invalid)
}

/// The text that Java's sketches give.
fn summary<N: Number>(sketch: &KllSketch<N::Item>) -> String {
    let (image, retained) = (sketch.serialize(), sketch.num_retained());
    let (levels, free) = match image.get(18..24) {
        Some(&[levels, _, a, b, c, d]) if sketch.total_weight() > 1 => {
            (usize::from(levels), u32::from_le_bytes([a, b, c, d]) as usize)
        }
        _ => (1, usize::from(sketch.k()) - retained),
    };
    let lines = [
        ("K", sketch.k().to_string()),
        ("Dynamic min K", sketch.min_k().to_string()),
        ("M", "8".to_owned()),
        ("N", sketch.total_weight().to_string()),
        ("Epsilon", format!("{:.3}%", 100.0 * sketch.normalized_rank_error())),
        ("Epsilon PMF", format!("{:.3}%", 100.0 * sketch.normalized_pmf_error())),
        ("Empty", sketch.is_empty().to_string()),
        ("Estimation Mode", sketch.is_estimation_mode().to_string()),
        ("Levels", levels.to_string()),
        ("Level 0 Sorted", (image[3] & 2 != 0).to_string()),
        ("Capacity Items", (retained + free).to_string()),
        ("Retained Items", retained.to_string()),
        ("Free Space", free.to_string()),
        ("ReadOnly", "false".to_owned()),
        ("Updatable Storage Bytes", (24 + 4 * levels + (retained + free + 2) * size_of::<N>()).to_string()),
        ("Compact Storage Bytes", image.len().to_string()),
        ("Min Item", N::text(sketch.min_item().cloned().map(N::of))),
        ("Max Item", N::text(sketch.max_item().cloned().map(N::of))),
    ];
    let mut text = format!("\n### KllKll{}Sketch Summary:\n", N::PLURAL);
    for (label, value) in lines {
        let _ = writeln!(text, "   {label:<23}: {value}");
    }
    text + "### End sketch summary\n"
}

impl<I: Clone + Ord + Encoded + Send + Sync + 'static> Live for KllSketch<I> {
    fn image(&self) -> Vec<u8> {
        self.serialize()
    }

    fn heap_bytes(&self) -> usize {
        self.estimated_size()
    }
}

struct Kll<N> {
    /// `None` takes that of the first sketch.
    size: Option<u16>,
    number: PhantomData<N>,
}

impl<N: Number> Kll<N> {
    fn recipe(setup: &Setup) -> Result<Recipe> {
        let family = Self { size: setup.integer(0).ok().map(|size| size as u16), number: PhantomData };
        setup.fold(Sketching { family, of_sketches: stem(setup.name) == "merge_agg" })
    }

    fn new_sketch(&self) -> Result<KllSketch<N::Item>> {
        Ok(KllSketch::new(self.size.unwrap_or(DEFAULT_SIZE)).map_err(Error::internal)?.with_random_seed(0))
    }
}

impl<N: Number> Family for Kll<N> {
    type Live = KllSketch<N::Item>;

    fn insert(&self, rows: Rows<Parts<Self::Live>>) -> Result<()> {
        rows.each(|parts, value: N| match value.item() {
            Some(item) => parts.live(|| self.new_sketch()).map(|sketch| sketch.update(item)),
            None => Ok(()),
        })
    }

    fn combine(&self, images: &[&[u8]]) -> Result<Vec<u8>> {
        let mut sketches = images.iter().map(|image| read::<N>(image)).peekable();
        let suits = |first: &Result<Self::Live>| {
            first.as_ref().is_ok_and(|first| self.size.is_none_or(|size| size == first.k()))
        };
        let mut merged = sketches.next_if(suits).unwrap_or_else(|| self.new_sketch())?;
        sketches.try_for_each(|sketch| sketch.map(|sketch| merged.merge(&sketch)))?;
        Ok(merged.serialize())
    }
}
