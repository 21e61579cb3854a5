//! Puts the entries of maps in the order of their keys, so that equal maps compare and hash alike.

use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, MapArray, UInt32Array, make_array, make_comparator};
use arrow::compute::{SortOptions, take};
use arrow::datatypes::DataType as Arrow;
use fulmen_common::Result;
use fulmen_plan::{Expr, OrFulmen};

use crate::Typer;
use crate::call::{Behaviour, Call};
use crate::coercion::has_maps;
use crate::registry::Registry;

const NAME: &str = "mapsort";

pub fn register(registry: &mut Registry) {
    registry.kernel(NAME, |call| sort_maps(&call.columns()?[0]));
}

impl Typer {
    /// The same value in the one form that it has as a grouping key.
    pub fn with_sorted_maps(&self, input: Expr) -> Expr {
        if !has_maps(&input.data_type) {
            return input;
        }
        let data_type = input.data_type.clone();
        Call::new(self, NAME, vec![input]).finish(NAME, data_type, Behaviour::Total)
    }
}

pub(crate) fn sort_maps(array: &ArrayRef) -> Result<ArrayRef> {
    if !array.data_type().is_nested() {
        return Ok(array.clone());
    }
    let data = array.to_data();
    let children = data.child_data().iter().map(|child| Ok(sort_maps(&make_array(child.clone()))?.to_data()));
    let children = children.collect::<Result<_>>()?;
    let array = make_array(data.into_builder().child_data(children).build().or_fulmen()?);
    let (Some(maps), Arrow::Map(field, ordered)) = (array.as_map_opt(), array.data_type()) else { return Ok(array) };
    let compare = make_comparator(maps.keys(), maps.keys(), SortOptions::default()).or_fulmen()?;
    let mut order: Vec<_> = (0..maps.keys().len() as u32).collect();
    for bounds in maps.offsets().windows(2) {
        order[bounds[0] as usize..bounds[1] as usize].sort_by(|a, b| compare(*a as usize, *b as usize));
    }
    let entries = take(maps.entries(), &UInt32Array::from(order), None).or_fulmen()?.as_struct().clone();
    let sorted = MapArray::try_new(field.clone(), maps.offsets().clone(), entries, maps.nulls().cloned(), *ordered);
    Ok(Arc::new(sorted.or_fulmen()?))
}
