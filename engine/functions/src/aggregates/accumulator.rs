//! How the library's aggregates are run, and how DataFusion and the native runtime see them.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray};
use arrow::buffer::NullBuffer;
use arrow::compute::FilterBuilder;
use arrow::datatypes::{DataType as Arrow, Field, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result as DataFusionResult;
use datafusion::logical_expr::function::{AccumulatorArgs, StateFieldsArgs};
use datafusion::logical_expr::{
    Accumulator, AggregateUDF, AggregateUDFImpl, EmitTo, GroupsAccumulator, Signature, Volatility,
};
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::arrow_types::to_arrow;
use fulmen_plan::{Expr, Form, FrameKernel, Function, OrFulmen, Value, to_datafusion};

/// What the plan says about one call.
pub struct Setup<'a> {
    pub name: &'a str,
    pub types: Vec<DataType>,
    pub result: &'a DataType,
    function: &'a Function,
}

impl<'a> Setup<'a> {
    pub fn new(function: &'a Function, args: &[Expr], result: &'a DataType) -> Self {
        let name = function.name.split(' ').next().unwrap_or_default();
        let [before, after] = [Form::Merging, Form::Filtered].map(|form| usize::from(form.holds_for(function)));
        let args = &args[before..args.len() - after];
        Self { name, types: args.iter().map(|arg| arg.data_type.clone()).collect(), result, function }
    }

    /// One of the constants that the typing rule passed on.
    pub fn constant(&self, index: usize) -> &Value {
        self.function.lambdas.get(index).and_then(|lambda| lambda.body.as_literal()).unwrap_or(&Value::Null)
    }

    pub fn flag(&self, index: usize) -> bool {
        *self.constant(index) == Value::Boolean(true)
    }

    pub fn integer(&self, index: usize) -> Result<i64> {
        match self.constant(index) {
            Value::Integer(value) => Ok(*value),
            other => Err(Error::internal(format_args!("`{}` has the constant {other:?}", self.name))),
        }
    }

    fn in_form(&self, recipe: Recipe) -> Arc<Recipe> {
        let form =
            [Form::Filtered, Form::Partial, Form::Merging].into_iter().find(|form| form.holds_for(self.function));
        Arc::new(Recipe { form, ..recipe })
    }

    pub fn into_frame_kernel(self, recipe: Recipe) -> Option<Box<dyn FrameKernel>> {
        (recipe.start)().over_frames(&[]).map(|_| Box::new(Sliding(self.in_form(recipe))) as _)
    }

    pub fn into_udf(self, recipe: Recipe) -> Result<Arc<AggregateUDF>> {
        let state = (recipe.start)().state()?.data_type().clone();
        let recipe = self.in_form(recipe);
        let signature = Signature::variadic_any(Volatility::Immutable);
        Ok(Arc::new(AggregateUDF::new_from_impl(Udf { recipe, state, result: to_arrow(self.result), signature })))
    }
}

/// The state of one call for all groups. Rows and states arrive in the order of the input.
pub trait Groups: Send + Sync {
    fn grow(&mut self, total: usize);

    fn update(&mut self, args: &[ArrayRef], groups: &[usize]) -> Result<()>;

    fn merge(&mut self, states: &ArrayRef, groups: &[usize]) -> Result<()>;

    fn state(&mut self) -> Result<ArrayRef>;

    /// More rows may follow.
    fn results(&mut self) -> Result<ArrayRef>;

    /// The result for each frame of consecutive groups, if states are cheap to copy and to merge.
    fn over_frames(&self, _frames: &[Range<usize>]) -> Option<Result<ArrayRef>> {
        None
    }

    fn size(&self) -> usize;
}

pub struct Recipe {
    start: Box<dyn Fn() -> Box<dyn Groups> + Send + Sync>,
    /// A null in any other argument skips the row.
    nullable_args: Range<usize>,
    form: Option<Form>,
}

impl Recipe {
    pub fn new(start: impl Fn() -> Box<dyn Groups> + Send + Sync + 'static) -> Self {
        Self { start: Box::new(start), nullable_args: 0..0, form: None }
    }

    pub fn with_nulls_in(self, nullable_args: Range<usize>) -> Self {
        Self { nullable_args, ..self }
    }
}

struct Running {
    recipe: Arc<Recipe>,
    groups: Box<dyn Groups>,
}

impl Running {
    fn new(recipe: &Arc<Recipe>, total: usize) -> Self {
        let mut groups = (recipe.start)();
        groups.grow(total);
        Self { recipe: recipe.clone(), groups }
    }

    /// With a group for each row.
    fn of_rows(recipe: &Arc<Recipe>, args: &[ArrayRef], filter: Option<&BooleanArray>) -> Result<Self> {
        let mut each = Self::new(recipe, args[0].len());
        each.add(args, &Vec::from_iter(0..args[0].len()), filter).map(|()| each)
    }

    fn add(&mut self, args: &[ArrayRef], groups: &[usize], filter: Option<&BooleanArray>) -> Result<()> {
        if self.recipe.form == Some(Form::Merging) {
            return self.groups.merge(&args[0], groups);
        }
        let (args, own_filter) = args.split_at(args.len() - usize::from(self.recipe.form == Some(Form::Filtered)));
        let filters = filter.into_iter().chain(own_filter.iter().map(|filter| filter.as_boolean()));
        let passes =
            filters.flat_map(|filter| [Some(NullBuffer::new(filter.values().clone())), filter.nulls().cloned()]);
        let required = args.iter().enumerate().filter(|(index, _)| !self.recipe.nullable_args.contains(index));
        let masks = passes.chain(required.map(|(_, arg)| arg.logical_nulls()));
        match masks.fold(None, |all, mask| NullBuffer::union(all.as_ref(), mask.as_ref())) {
            Some(kept) if kept.null_count() == kept.len() => Ok(()),
            Some(kept) if kept.null_count() > 0 => {
                let groups: Vec<_> = kept.valid_indices().map(|row| groups[row]).collect();
                let filter = FilterBuilder::new(&BooleanArray::new(kept.into_inner(), None)).build();
                let args = args.iter().map(|arg| filter.filter(arg)).collect::<Result<Vec<_>, _>>().or_fulmen()?;
                self.groups.update(&args, &groups)
            }
            _ if groups.is_empty() => Ok(()),
            _ => self.groups.update(args, groups),
        }
    }

    fn results(&self) -> fn(&mut dyn Groups) -> Result<ArrayRef> {
        match self.recipe.form {
            Some(Form::Partial) => |groups| arrow::compute::cast(&groups.state()?, &Arrow::BinaryView).or_fulmen(),
            _ => |groups| groups.results(),
        }
    }

    /// Gives up some groups, and returns their part of `all`.
    fn emit(&mut self, emit: EmitTo, all: fn(&mut dyn Groups) -> Result<ArrayRef>) -> Result<ArrayRef> {
        let mut old = std::mem::replace(&mut self.groups, (self.recipe.start)());
        let all = all(&mut *old)?;
        let EmitTo::First(count) = emit else { return Ok(all) };
        let rest = all.len() - count;
        self.groups.grow(rest);
        self.groups.merge(&old.state()?.slice(count, rest), &Vec::from_iter(0..rest))?;
        Ok(all.slice(0, count))
    }
}

impl GroupsAccumulator for Running {
    fn update_batch(
        &mut self,
        args: &[ArrayRef],
        groups: &[usize],
        filter: Option<&BooleanArray>,
        total: usize,
    ) -> DataFusionResult<()> {
        self.groups.grow(total);
        self.add(args, groups, filter).map_err(to_datafusion)
    }

    fn merge_batch(&mut self, states: &[ArrayRef], groups: &[usize], total: usize) -> DataFusionResult<()> {
        self.groups.grow(total);
        self.groups.merge(&states[0], groups).map_err(to_datafusion)
    }

    fn evaluate(&mut self, emit: EmitTo) -> DataFusionResult<ArrayRef> {
        self.emit(emit, self.results()).map_err(to_datafusion)
    }

    fn state(&mut self, emit: EmitTo) -> DataFusionResult<Vec<ArrayRef>> {
        Ok(vec![self.emit(emit, |groups| groups.state()).map_err(to_datafusion)?])
    }

    fn convert_to_state(&self, args: &[ArrayRef], filter: Option<&BooleanArray>) -> DataFusionResult<Vec<ArrayRef>> {
        let mut each = Self::of_rows(&self.recipe, args, filter).map_err(to_datafusion)?;
        Ok(vec![each.groups.state().map_err(to_datafusion)?])
    }

    fn size(&self) -> usize {
        self.groups.size()
    }
}

/// With one group.
impl Accumulator for Running {
    fn update_batch(&mut self, args: &[ArrayRef]) -> DataFusionResult<()> {
        self.add(args, &vec![0; args[0].len()], None).map_err(to_datafusion)
    }

    fn merge_batch(&mut self, states: &[ArrayRef]) -> DataFusionResult<()> {
        self.groups.merge(&states[0], &vec![0; states[0].len()]).map_err(to_datafusion)
    }

    fn evaluate(&mut self) -> DataFusionResult<ScalarValue> {
        ScalarValue::try_from_array(&self.results()(&mut *self.groups).map_err(to_datafusion)?, 0)
    }

    fn state(&mut self) -> DataFusionResult<Vec<ScalarValue>> {
        Ok(vec![ScalarValue::try_from_array(&self.groups.state().map_err(to_datafusion)?, 0)?])
    }

    fn size(&self) -> usize {
        self.groups.size()
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Running")
    }
}

struct Sliding(Arc<Recipe>);

impl FrameKernel for Sliding {
    fn over_frames(&self, args: &[ArrayRef], frames: &[Range<usize>]) -> Result<ArrayRef> {
        let each = Running::of_rows(&self.0, args, None)?;
        each.groups.over_frames(frames).unwrap_or_else(|| Err(Error::internal("An aggregate cannot slide")))
    }

    fn over_frames_with_gap(
        &self,
        args: &[ArrayRef],
        gap: usize,
        state: &ArrayRef,
        frames: &[Range<usize>],
    ) -> Result<ArrayRef> {
        let mut each = Running::new(&self.0, args[0].len() + 1);
        each.add(args, &Vec::from_iter((0..=args[0].len()).filter(|&group| group != gap)), None)?;
        each.groups.merge(state, &[gap])?;
        each.groups.over_frames(frames).unwrap_or_else(|| Err(Error::internal("An aggregate cannot slide")))
    }
}

/// Equal only to itself.
struct Udf {
    recipe: Arc<Recipe>,
    state: Arrow,
    result: Arrow,
    signature: Signature,
}

impl AggregateUDFImpl for Udf {
    fn name(&self) -> &str {
        "library aggregate"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[Arrow]) -> DataFusionResult<Arrow> {
        Ok(self.result.clone())
    }

    fn state_fields(&self, args: StateFieldsArgs) -> DataFusionResult<Vec<FieldRef>> {
        Ok(vec![Arc::new(Field::new(format!("{} state", args.name), self.state.clone(), true))])
    }

    fn accumulator(&self, _: AccumulatorArgs) -> DataFusionResult<Box<dyn Accumulator>> {
        Ok(Box::new(Running::new(&self.recipe, 1)))
    }

    fn groups_accumulator_supported(&self, _: AccumulatorArgs) -> bool {
        true
    }

    fn create_groups_accumulator(&self, _: AccumulatorArgs) -> DataFusionResult<Box<dyn GroupsAccumulator>> {
        Ok(Box::new(Running::new(&self.recipe, 0)))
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
