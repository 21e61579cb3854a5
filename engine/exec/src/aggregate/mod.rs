//! Aggregation: DataFusion's tables of groups and its accumulators, with ours where Spark's rules differ.

mod distinct;
pub(crate) mod fold;
mod function;
pub(crate) mod pick;
mod table;

use std::sync::Arc;

use datafusion::functions_aggregate::count::count_udaf;
use datafusion::functions_aggregate::min_max::{max_udaf, min_udaf};
use datafusion::logical_expr::AggregateUDF;
use datafusion::physical_expr::aggregate::{AggregateExprBuilder, AggregateFunctionExpr};
use datafusion::physical_expr::expressions::Column as ColumnAt;
use datafusion::physical_plan::aggregates::{AggregateExec, AggregateMode, PhysicalGroupBy};
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::{AggregateCall, AggregateFunction, Column, Expr, ExprKind, FunctionLibrary, NamedExpr, OrFulmen};

use self::function::Function;
use self::pick::Rule;
use self::table::{Aggregator, Call, Given, Grouping, OnlyGroup};
use crate::keys::KeyForm;
use crate::operator::{Exec, pipe};
use crate::relation::Relation;
use crate::sink::regrouped;
use crate::sources::values;
use crate::spill::Scope;

pub(crate) fn aggregate(input: Relation, keys: &[NamedExpr], calls: &[AggregateCall]) -> Result<Relation> {
    if keys.is_empty() && calls.is_empty() {
        return Ok(input.then(values(&[], &[Vec::new()])?, Vec::new()));
    }
    let output = keys.iter().map(|key| &key.column).chain(calls.iter().map(|call| &call.column)).cloned().collect();
    let (input, keys) = input.with_keys(keys.iter().map(|key| (&key.expr, KeyForm::grouping(&key.expr.data_type))))?;
    let result = match calls.iter().any(distinct::depends_on_duplicates) {
        true => distinct::aggregate(input, &keys, calls)?,
        false => hash_aggregate(input, &keys, calls)?,
    };
    Ok(Relation { columns: output, ..result })
}

/// Outputs only `keys`, without most of the repeats. It gives up on rows that prove to be mostly distinct.
pub(crate) fn thin_duplicates(input: Relation, keys: &[Column]) -> Result<Relation> {
    let grouping = Grouping::new(&input.exec.schema(), input.indices_of(keys)?, Vec::new(), to_schema(keys))?;
    Ok(input.then(partial(&input, &grouping), keys.to_vec()))
}

fn partial(input: &Relation, grouping: &Arc<Grouping>) -> Exec {
    // The final aggregate is filled at the same time.
    let scope = input.scope().among(input.partitions());
    let (scope, grouping) = (Scope { peers: 2 * scope.peers, ..scope }, grouping.clone());
    pipe("PartialAggregate", grouping.states.clone(), input.exec.clone(), move |batches, _| {
        table::partial(batches, &grouping, &scope)
    })
}

/// Ignores `distinct`. Outputs the keys, under the ids that they have in the input, and then the calls.
fn hash_aggregate(input: Relation, keys: &[Column], calls: &[AggregateCall]) -> Result<Relation> {
    let lowered = calls.iter().map(|call| lower_call(&input, call)).collect::<Result<_>>()?;
    let output: Vec<_> = keys.iter().chain(calls.iter().map(|call| &call.column)).cloned().collect();
    if keys.is_empty() {
        return if calls.iter().any(parks_values) {
            through_states(input, lowered, output)
        } else {
            without_keys(input, lowered, output)
        };
    }
    let schema = to_schema(&output);
    let grouping = Grouping::new(&input.exec.schema(), input.indices_of(keys)?, lowered, schema.clone())?;
    let (given, source) = match input.partitions() {
        1 => (Given::Rows, input.clone()),
        _ => (Given::States, input.then(partial(&input, &grouping), Vec::new())),
    };
    let depends_on_order =
        |call: &AggregateCall| matches!(call.function, AggregateFunction::First { .. } | AggregateFunction::Library(_));
    let dealt_by = if calls.iter().any(depends_on_order) { Vec::new() } else { grouping.state_keys() };
    let exec =
        regrouped("Aggregate", source, dealt_by, schema, move |scope| Aggregator::new(&grouping, given, scope, 0));
    Ok(input.then(exec, output))
}

/// Whether it moves a giant group's values to disk as it merges them.
pub fn parks_values(call: &AggregateCall) -> bool {
    matches!(&call.function, AggregateFunction::Library(function) if function.name.starts_with("percentile"))
}

/// Merges the one group from states that each fit in memory.
fn through_states(input: Relation, calls: Vec<Call>, output: Vec<Column>) -> Result<Relation> {
    let ((input, key), schema) = (input.with_keys([(&Expr::long(0), KeyForm::Plain)])?, to_schema(&output));
    let grouping = Grouping::new(&input.exec.schema(), input.indices_of(&key)?, calls, schema.clone())?;
    let states = input.then(partial(&input, &grouping), Vec::new());
    let exec = regrouped("Aggregate", states, Vec::new(), schema, move |scope| OnlyGroup::new(&grouping, &scope));
    Ok(input.then(exec, output))
}

/// There is one group, so nothing to spill.
fn without_keys(input: Relation, calls: Vec<Call>, output: Vec<Column>) -> Result<Relation> {
    let ((functions, filters), schema): ((Vec<_>, Vec<_>), _) = (calls.into_iter().unzip(), input.exec.schema());
    let step = |mode, filters, input: Relation| {
        let no_keys = PhysicalGroupBy::new_single(Vec::new());
        let exec =
            AggregateExec::try_new(mode, no_keys, functions.clone(), filters, input.exec.clone(), schema.clone());
        Ok::<_, Error>(input.then(Arc::new(exec.or_fulmen()?), output.clone()))
    };
    if input.partitions() == 1 {
        return step(AggregateMode::Single, filters, input);
    }
    step(AggregateMode::Final, vec![None; functions.len()], step(AggregateMode::Partial, filters, input)?.gather())
}

fn lower_call(input: &Relation, call: &AggregateCall) -> Result<Call> {
    let mut filter = call.filter.clone();
    let args = match (&call.function, &call.args[..]) {
        (AggregateFunction::Count, [] | [_, _, ..]) => {
            filter = Some(Expr::and(filter.into_iter().chain(call.args.iter().cloned().map(Expr::is_not_null))));
            filter.take_if(|filter| *filter == Expr::boolean(true));
            vec![Expr::boolean(true)]
        }
        (_, args) => args.iter().map(|arg| guarded(arg, filter.as_ref())).collect(),
    };
    let udf = implementation(call, input.context.library)?;
    let function = bind(udf, input, &args, format!("call {}", call.column.id.0))?;
    Ok((Arc::new(function), filter.map(|filter| input.physical(&filter)).transpose()?))
}

/// A library aggregate that is given its arguments' arrays, in order.
pub fn bind_to_arrays(
    function: &fulmen_plan::Function,
    args: &[Expr],
    result: &DataType,
    library: &dyn FunctionLibrary,
) -> Result<AggregateFunctionExpr> {
    let schema = to_schema(&args.iter().map(|arg| Column::new("arg", arg.data_type.clone(), true)).collect::<Vec<_>>());
    let fields = schema.fields().iter().enumerate();
    let inputs = fields.map(|(index, field)| Arc::new(ColumnAt::new(field.name(), index)) as _).collect();
    let call = AggregateExprBuilder::new(library.aggregate(function, args, result)?, inputs);
    call.schema(schema).alias(&*function.name).build().or_fulmen()
}

fn bind(udf: Arc<AggregateUDF>, input: &Relation, args: &[Expr], name: String) -> Result<AggregateFunctionExpr> {
    let args = args.iter().map(|arg| input.physical(arg)).collect::<Result<_>>()?;
    AggregateExprBuilder::new(udf, args).schema(input.exec.schema()).alias(name).build().or_fulmen()
}

/// `expr`, such that it raises no error for a row that fails `filter`.
fn guarded(expr: &Expr, filter: Option<&Expr>) -> Expr {
    when(filter.filter(|_| expr.is_fallible()), expr)
}

/// `expr` where the condition holds, and null elsewhere.
fn when(condition: Option<&Expr>, expr: &Expr) -> Expr {
    let Some(condition) = condition else { return expr.clone() };
    let otherwise = Expr::null(expr.data_type.clone()).into();
    Expr::new(
        ExprKind::Case { branches: vec![(condition.clone(), expr.clone())], otherwise },
        expr.data_type.clone(),
        true,
    )
}

fn implementation(call: &AggregateCall, library: &dyn FunctionLibrary) -> Result<Arc<AggregateUDF>> {
    let result = &call.column.data_type;
    let is_max = call.function == AggregateFunction::Max;
    let function = match &call.function {
        AggregateFunction::Count => return Ok(count_udaf()),
        AggregateFunction::Library(function) => return library.aggregate(function, &call.args, result),
        AggregateFunction::Sum(mode) => Function::Fold(fold::sum(result, *mode)?),
        AggregateFunction::First { ignore_nulls } => Function::Pick(Rule::First { ignore_nulls: *ignore_nulls }),
        AggregateFunction::Min | AggregateFunction::Max => match result {
            DataType::Float | DataType::Double => Function::Fold(fold::extreme_float(result, is_max)),
            DataType::Null | DataType::Boolean | DataType::Array { .. } | DataType::Struct(_) => {
                Function::Pick(if is_max { Rule::Greatest } else { Rule::Least })
            }
            _ => return Ok(if is_max { max_udaf() } else { min_udaf() }),
        },
    };
    Ok(function.into_udf(result))
}
