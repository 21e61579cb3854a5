//! Presents our grouped accumulators to DataFusion as aggregate functions.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use arrow::array::{ArrayRef, BooleanArray, new_empty_array};
use arrow::datatypes::{DataType as Arrow, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use fulmen_common::DataType;
use fulmen_plan::arrow_types::to_arrow;
use parking_lot::Mutex;

use super::fold::Folding;
use super::pick::{Pick, Rule};

pub(super) enum Function {
    Fold(Arc<dyn Folding>),
    Pick(Rule),
}

impl Function {
    pub fn into_udf(self, result: &DataType) -> Arc<AggregateUDF> {
        let signature = Signature::any(1, Volatility::Immutable);
        Arc::new(AggregateUDF::new_from_impl(Udf { function: self, result: to_arrow(result), signature }))
    }
}

/// The state of a group for each row, as `fresh` computes it.
pub(super) fn row_states(
    mut fresh: impl GroupsAccumulator,
    values: &[ArrayRef],
    filter: Option<&BooleanArray>,
) -> Result<Vec<ArrayRef>> {
    let groups: Vec<_> = (0..values[0].len()).collect();
    fresh.update_batch(values, &groups, filter, groups.len())?;
    fresh.state(EmitTo::All)
}

struct Udf {
    function: Function,
    result: Arrow,
    signature: Signature,
}

impl AggregateUDFImpl for Udf {
    fn name(&self) -> &str {
        "aggregate"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[Arrow]) -> Result<Arrow> {
        Ok(self.result.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> Result<Vec<FieldRef>> {
        let types = match &self.function {
            Function::Fold(folding) => vec![folding.state_type()],
            Function::Pick(_) => vec![self.result.clone(), Arrow::Boolean],
        };
        let field = |(index, data_type)| Arc::new(Field::new(format!("{} state {index}", args.name), data_type, true));
        Ok(types.into_iter().enumerate().map(field).collect())
    }

    fn accumulator(&self, args: AccumulatorArgs) -> Result<Box<dyn Accumulator>> {
        let mut groups = self.create_groups_accumulator(args)?;
        // The group exists even if no row arrives.
        groups.update_batch(&[new_empty_array(&self.result)], &[], None, 1)?;
        Ok(Box::new(OneGroup { groups: Mutex::new(groups), zeros: Vec::new() }))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> Result<Box<dyn GroupsAccumulator>> {
        Ok(match &self.function {
            Function::Fold(folding) => folding.accumulator(),
            Function::Pick(rule) => Box::new(Pick::new(*rule, &self.result)),
        })
    }
}

impl fmt::Debug for Udf {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl PartialEq for Udf {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other)
    }
}

impl Eq for Udf {}

impl Hash for Udf {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::ptr::hash(self, state);
    }
}

/// Aggregates without keys. The mutex only makes it `Sync`.
struct OneGroup {
    groups: Mutex<Box<dyn GroupsAccumulator>>,
    zeros: Vec<usize>,
}

impl Accumulator for OneGroup {
    fn update_batch(&mut self, values: &[ArrayRef]) -> Result<()> {
        self.zeros.resize(values[0].len(), 0);
        self.groups.get_mut().update_batch(values, &self.zeros, None, 1)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> Result<()> {
        self.zeros.resize(states[0].len(), 0);
        self.groups.get_mut().merge_batch(states, &self.zeros, 1)
    }

    fn evaluate(&mut self) -> Result<ScalarValue> {
        ScalarValue::try_from_array(&self.groups.get_mut().evaluate(EmitTo::All)?, 0)
    }

    fn state(&mut self) -> Result<Vec<ScalarValue>> {
        self.groups.get_mut().state(EmitTo::All)?.iter().map(|state| ScalarValue::try_from_array(state, 0)).collect()
    }

    fn size(&self) -> usize {
        self.groups.lock().size() + size_of_val(&self.zeros[..])
    }
}

impl fmt::Debug for OneGroup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("OneGroup")
    }
}
