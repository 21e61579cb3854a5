//! `approx_top_k`, whole and in its three steps.

use std::sync::Arc;

use arrow::array::{Array, ArrayData, ArrayRef, AsArray, BooleanArray, Int64Array, StringViewArray, make_array};
use arrow::buffer::MutableBuffer;
use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, DataType as T, Error, Field, Result};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::kernels::Batch;
use fulmen_plan::scalar::struct_array;
use fulmen_plan::{Expr, OrFulmen, Value};
use itertools::Itertools;

use super::frequent::{Frequent, slots_for};
use super::reading;
use crate::aggregates::Calls;
use crate::aggregates::fold::{Fold, Rows};
use crate::call::{Call, choose, int, string};
use crate::coercion::{ANY, Param, is_datetime};
use crate::errors::{mismatch, quoted};
use crate::kernel::Invocation;
use crate::registry::Registry;
use crate::scalars::collections::lists::Picks;
use crate::scalars::collections::{array_of, element_type};
use crate::scalars::nested::field_at;

const NOT_POSITIVE: Condition = Condition::new("APPROX_TOP_K_NON_POSITIVE_ARG", "22023", Runtime);
const NULL_ARGUMENT: Condition = Condition::new("APPROX_TOP_K_NULL_ARG", "22004", Runtime);
const SIZES_DIFFER: Condition = Condition::new("APPROX_TOP_K_SKETCH_SIZE_NOT_MATCH", "42846", Runtime);
const TOO_FEW_TRACKED: Condition = Condition::new("APPROX_TOP_K_MAX_ITEMS_TRACKED_LESS_THAN_K", "22023", Runtime);
const TOO_MANY_TRACKED: Condition = Condition::new("APPROX_TOP_K_MAX_ITEMS_TRACKED_EXCEEDS_LIMIT", "22023", Runtime);
const TYPES_DIFFER: Condition = Condition::new("APPROX_TOP_K_SKETCH_TYPE_NOT_MATCH", "42846", Runtime);

const DEFAULT_COUNT: i32 = 5;
const DEFAULT_TRACKED: i32 = 10_000;
const MAX_TRACKED: i64 = 1_000_000;
/// Stands for the size of the sketches that are combined.
const INHERITED: i32 = -1;

pub fn register(registry: &mut Registry) {
    registry.aggregate("approx_top_k", 1..=3, |call, calls| {
        let mut call =
            call.expecting(&[ANY, Param::Optional(int(DEFAULT_COUNT)), Param::Optional(int(DEFAULT_TRACKED))])?;
        if positive(&call, 1)? > tracked(&call, 2)? {
            return Err(too_few_tracked());
        }
        let [item, count, tracked] = call.take()?;
        call.typer.call("approx_top_k_estimate", vec![accumulate(call.with([item, tracked]), calls)?, count])
    });
    registry.aggregate("approx_top_k_accumulate", 1..=2, accumulate);
    registry.aggregate("approx_top_k_combine", 1..=2, combine);
    registry.accumulator("approx_top_k_accumulate approx_top_k_combine", |setup| {
        let (item, of_sketches) = (setup.types[setup.types.len() - 1].clone(), setup.name == "approx_top_k_combine");
        let tracking = Tracking { item, slots: setup.integer(0).ok().map(slots_for), of_sketches };
        Ok(setup.fold(tracking)?.with_nulls_in(setup.types.len() - 1..setup.types.len()))
    });

    registry.rule("approx_top_k_estimate", 1..=2, |call| {
        let call = call.expecting(&[ANY, Param::Optional(int(DEFAULT_COUNT))])?;
        let ([sketch, tracked, item], count) = (parts(&call)?, int(positive(&call, 1)? as i32));
        let entry = T::Struct([Field::new("item", item.data_type, true), Field::new("count", T::Long, false)].into());
        Ok(reading(call.with([sketch, tracked, count]), "approx_top_k_estimate", array_of(entry, false)))
    });
    registry.kernel("approx_top_k_estimate", estimate);
}

fn too_few_tracked() -> Error {
    TOO_FEW_TRACKED.error("A sketch must track at least as many items as are asked for.")
}

fn positive(call: &Call, index: usize) -> Result<i64> {
    match call.constant(index)? {
        Value::Integer(count @ 1..) => Ok(count),
        Value::Null => Err(NULL_ARGUMENT.error(format!("Argument {} of `{}` cannot be null.", index + 1, call.name))),
        _ => Err(NOT_POSITIVE.error(format!("Argument {} of `{}` must be positive.", index + 1, call.name))),
    }
}

fn tracked(call: &Call, index: usize) -> Result<i64> {
    match positive(call, index)? {
        count @ ..=MAX_TRACKED => Ok(count),
        _ => Err(TOO_MANY_TRACKED.error(format!("A sketch tracks {MAX_TRACKED} items at most."))),
    }
}

fn check_item(item: &T) -> Result<()> {
    match item {
        T::Collated(_) => Err(Error::unsupported("`approx_top_k` of strings with a collation")),
        T::Boolean | T::String | T::Time(_) => Ok(()),
        _ if item.is_numeric() || is_datetime(item) => Ok(()),
        _ => Err(mismatch(
            "TYPE_CHECK_FAILURE_WITH_HINT",
            format!("A sketch cannot count values of {}.", quoted([item])),
        )),
    }
}

fn description(item: &T) -> Expr {
    string(&format!("item {} NOT NULL", item.sql()))
}

/// The struct in which a sketch travels.
fn state(call: &Call, sketch: Expr, tracked: Expr, item: &T) -> Result<Expr> {
    let names = ["sketch", "maxItemsTracked", "itemDataType", "itemDataTypeDDL"].map(string);
    let values = [sketch, Expr { nullable: false, ..tracked }, Expr::null(item.clone()), description(item)];
    call.typer.call("named_struct", names.into_iter().interleave(values).collect())
}

/// The first three fields of such a struct. Reading the sketch fails if it was made for another type.
fn parts(call: &Call) -> Result<[Expr; 3]> {
    let fields = if let T::Struct(fields) = call.data_type(0) { &fields[..] } else { &[] };
    let [T::Binary, T::Int, item, T::String] = fields.iter().map(|field| &field.data_type).collect_vec()[..] else {
        return Err(call.unexpected(0, "the result of `approx_top_k_accumulate`"));
    };
    check_item(item)?;
    let field = |index| Ok::<_, Error>(field_at(call.typer, call.repeat(0)?, index, &fields[index]));
    let differs = call.typer.call("!=", vec![field(3)?, description(item)])?;
    let error = call.typer.raise(TYPES_DIFFER, "The sketches count items of different types.", T::Binary);
    Ok([
        Expr { nullable: call.args[0].nullable, ..choose(differs, error, field(0)?) },
        field(1)?,
        Expr::null(item.clone()),
    ])
}

fn accumulate(call: Call, calls: &mut Calls) -> Result<Expr> {
    let mut call = call.expecting(&[ANY, Param::Optional(int(DEFAULT_TRACKED))])?;
    let (item, tracked) = (call.data_type(0).clone(), tracked(&call, 1)?);
    check_item(&item)?;
    let sketch = calls.never_null(
        "approx_top_k_accumulate",
        vec![call.args.swap_remove(0)],
        [Value::Integer(tracked)],
        T::Binary,
    );
    state(&call, sketch, int(tracked as i32), &item)
}

fn combine(call: Call, calls: &mut Calls) -> Result<Expr> {
    let call = call.expecting(&[ANY, Param::Optional(int(INHERITED))])?;
    let ([sketch, size, item], typer) = (parts(&call)?, call.typer);
    let (given, tracked) = if call.constant(1)? == Value::Integer(INHERITED.into()) {
        let [least, most] = [fulmen_plan::AggregateFunction::Min, fulmen_plan::AggregateFunction::Max]
            .map(|function| calls.add(function, vec![size.clone()], T::Int));
        let error =
            typer.raise(SIZES_DIFFER, "The sketches track different numbers of items. Give the number.", T::Int);
        let tracked = choose(typer.call("!=", vec![least, most.clone()])?, error, most);
        (Value::Null, typer.call("coalesce", vec![tracked, int(DEFAULT_TRACKED)])?)
    } else {
        tracked(&call, 1).map(|tracked| (Value::Integer(tracked), int(tracked as i32)))?
    };
    let data_type = item.data_type.clone();
    state(&call, calls.never_null("approx_top_k_combine", vec![sketch, item], [given], T::Binary), tracked, &data_type)
}

fn read(image: &[u8], item: &T) -> Result<Frequent> {
    let invalid = |error: datasketches::error::Error| {
        format!("The value is no sketch of {}: {}.", quoted([item]), error.message())
    };
    Frequent::read(image, item).map_err(|error| TYPES_DIFFER.error(invalid(error)))
}

struct Tracking {
    item: T,
    /// `None` takes the size of the first sketch.
    slots: Option<usize>,
    of_sketches: bool,
}

impl Fold for Tracking {
    type State = Frequent;

    fn update(&self, rows: Rows<Frequent>) -> Result<()> {
        if self.of_sketches {
            return rows.each(|sketch, image: &[u8]| self.merge(sketch, read(image, &self.item)?));
        }
        let items = rows.batch.arg(0)?;
        let (data, width) = (items.to_data(), items.data_type().primitive_width().unwrap_or(0));
        for (row, &group) in rows.groups.iter().enumerate() {
            let sketch = &mut rows.states[group];
            sketch.max_slots = self.slots.unwrap_or_default();
            match self.item {
                _ if items.is_null(row) => sketch.nulls += 1,
                T::Boolean => sketch.add(&[items.as_boolean().value(row).into()], 1, &self.item),
                T::String => sketch.add(items.as_string_view().value(row).as_bytes(), 1, &self.item),
                _ => sketch.add(&data.buffers()[0][(data.offset() + row) * width..][..width], 1, &self.item),
            }
        }
        Ok(())
    }

    fn merge(&self, sketch: &mut Frequent, later: Frequent) -> Result<()> {
        if sketch.max_slots == 0 {
            sketch.max_slots = self.slots.unwrap_or(later.max_slots);
        }
        sketch.merge(&later, &self.item);
        Ok(())
    }

    fn finish(&self, states: &[Frequent], output: Batch) -> Result<ArrayRef> {
        output.generate(|group| {
            let mut sketch = states[group].clone();
            if sketch.max_slots == 0 {
                sketch.max_slots = self.slots.unwrap_or(slots_for(DEFAULT_TRACKED.into()));
            }
            Ok(Some(sketch.image(&self.item)))
        })
    }

    fn heap_bytes(sketch: &Frequent) -> usize {
        sketch.heap_bytes()
    }
}

fn estimate(call: &Invocation) -> Result<ArrayRef> {
    let entry = element_type(call.result);
    let T::Struct(fields) = entry else { return Err(Error::internal("A ranking has no structs")) };
    let item = &fields[0].data_type;
    let (images, numbers) = (call.reader::<&[u8]>(0)?, call.readers::<i32>(1)?);
    let picks = Picks::of(call.rows, |row, entries| {
        let (Some(image), Some(tracked), Some(count)) = (images.get(row), numbers[0].get(row), numbers[1].get(row))
        else {
            return Ok(None);
        };
        if count > tracked {
            return Err(too_few_tracked());
        }
        let sketch = read(image, item)?;
        entries.extend(
            sketch.ranking().into_iter().take(count as usize).map(|(item, count)| (item.map(<[u8]>::to_vec), count)),
        );
        Ok(Some(()))
    })?;
    let items = picks.positions.iter().map(|(item, _)| item.as_deref());
    let items: ArrayRef = match (item, to_arrow(item).primitive_width()) {
        (_, Some(width)) => {
            let mut bytes = MutableBuffer::new(width * picks.positions.len());
            items.clone().for_each(|item| bytes.extend_from_slice(item.unwrap_or(&[0; 16][..width])));
            let data = ArrayData::builder(to_arrow(item)).len(picks.positions.len()).add_buffer(bytes.into());
            make_array(data.nulls(Some(items.map(|item| item.is_some()).collect())).build().or_fulmen()?)
        }
        (T::Boolean, _) => Arc::new(items.map(|item| Some(item? == [1])).collect::<BooleanArray>()),
        _ => Arc::new(items.map(|item| item.map(String::from_utf8_lossy)).collect::<StringViewArray>()),
    };
    let counts = Arc::new(Int64Array::from_iter_values(picks.positions.iter().map(|(_, count)| *count)));
    picks.arrays(struct_array(entry, vec![items, counts], None, picks.positions.len())?, call.result)
}
