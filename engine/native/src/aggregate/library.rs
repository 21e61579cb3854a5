//! Aggregates of the function library, called on Arrow arrays.

use arrow::array::{ArrayRef, new_empty_array};
use arrow::datatypes::DataType as Arrow;
use datafusion::logical_expr::{EmitTo, GroupsAccumulator};
use datafusion::physical_expr::GroupsAccumulatorAdapter;
use fulmen_common::{DataType, Error, Result};
use fulmen_exec::bind_to_arrays;
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::{Expr, Function, OrFulmen};

use super::accumulator::{Accumulator, Groups};
use crate::expr::Library;
use crate::vector::{Flat, Values, Vector};

pub struct LibraryAccumulator {
    inner: Box<dyn GroupsAccumulator>,
    arg_types: Vec<Arrow>,
}

impl LibraryAccumulator {
    pub fn new(function: &Function, args: &[Expr], result: &DataType, library: Library) -> Result<Self> {
        let call = bind_to_arrays(function, args, result, library)?;
        let inner = match call.groups_accumulator_supported() {
            true => call.create_groups_accumulator().or_fulmen()?,
            false => Box::new(GroupsAccumulatorAdapter::new(move || call.create_accumulator())),
        };
        Ok(Self { inner, arg_types: args.iter().map(|arg| to_arrow(&arg.data_type)).collect() })
    }
}

fn indices(groups: Groups) -> Vec<usize> {
    groups.ids.map_or_else(|| vec![0; groups.rows], |ids| ids.iter().map(|&id| id as usize).collect())
}

impl Accumulator for LibraryAccumulator {
    fn grow(&mut self, total: usize) -> Result<()> {
        let nothing: Vec<ArrayRef> = self.arg_types.iter().map(new_empty_array).collect();
        self.inner.update_batch(&nothing, &[], None, total).or_fulmen()
    }

    fn update(&mut self, groups: Groups, args: &[Vector]) -> Result<()> {
        let arrays = args.iter().zip(&self.arg_types).map(|(arg, data_type)| arg.to_arrow(data_type));
        self.inner.update_batch(&arrays.collect::<Result<Vec<_>>>()?, &indices(groups), None, groups.total).or_fulmen()
    }

    fn merge(&mut self, groups: Groups, state: &[Vector]) -> Result<()> {
        let arrays = state.iter().map(|part| part.to_arrow(&Arrow::Null)).collect::<Result<Vec<_>>>()?;
        self.inner.merge_batch(&arrays, &indices(groups), groups.total).or_fulmen()
    }

    fn state(&mut self) -> Result<Vec<Vector>> {
        let parts = self.inner.state(EmitTo::All).or_fulmen()?;
        Ok(parts.into_iter().map(|part| Flat::new(Values::Opaque(part), None).into()).collect())
    }

    fn finish(&mut self) -> Result<Vector> {
        Ok(Flat::from_arrow(&self.inner.evaluate(EmitTo::All).or_fulmen()?).into())
    }

    fn carry(&mut self, _: &[bool]) -> Result<()> {
        Err(Error::internal("A library aggregate has no running form."))
    }

    fn size(&self) -> usize {
        self.inner.size()
    }
}
