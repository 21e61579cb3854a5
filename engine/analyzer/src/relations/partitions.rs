//! Repartitioning, sorting within partitions and sampling.

use fulmen_ast::{self as ast, ExprKind, Literal, Transformation};
use fulmen_common::ErrorKind::{Analysis, IllegalArgument};
use fulmen_common::settings::SHUFFLE_PARTITIONS;
use fulmen_common::{Condition, DataType, Error, Result};
use fulmen_functions::contains;
use fulmen_plan::partitions::{Arrangement, Direction, checked_count, int, stateful_call};
use fulmen_plan::{Column, CompareOp, Expr, NamedExpr, Operation, Value};

use super::ordering::{at_ordinal, ordinal};
use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::expressions::{Binder, Clause, sort_key};
use crate::plans::extend;
use crate::scope::{Bound, holds_variant};

const INVALID_FRACTION: Condition = Condition::new("INVALID_SAMPLE_FRACTION", "22003", IllegalArgument);
const INVALID_HINT: Condition = Condition::new("INVALID_HINT_PARAMETER", "22023", Analysis);
const INVALID_ID: Condition = Condition::new("DATATYPE_MISMATCH.UNEXPECTED_INPUT_TYPE", "42K09", Analysis);
const BY_VARIANT: Condition = Condition::new("UNSUPPORTED_FEATURE.PARTITION_BY_VARIANT", "0A000", Analysis);

const COUNT: &str = "The number of partitions";
/// What rounding may add to the sum of a split's weights.
const FRACTION_TOLERANCE: f64 = 1e-6;
/// From this mean on, Spark draws a row's copies in another way.
const MAX_COPIES: f64 = 40.0;

pub(super) fn partition_count(count: i32) -> Result<u32> {
    checked_count(count.into(), COUNT)
}

pub(super) fn arranged(input: Bound, arrangement: Arrangement, keys: Vec<Expr>) -> Bound {
    Bound { plan: input.plan.apply(Operation::Arrange(arrangement), keys, Vec::new()), scope: input.scope }
}

fn check_hashable(key: &Expr) -> Result<()> {
    if holds_variant(&key.data_type) {
        Err(BY_VARIANT.error("Rows cannot be partitioned by a variant, because equal ones may differ in bytes."))
    } else if contains(&key.data_type, &|part| matches!(part, DataType::NanoTimestamp { .. })) {
        Err(Error::unsupported("partitioning by a timestamp with nanoseconds"))
    } else {
        Ok(())
    }
}

impl Analyzer<'_> {
    /// Binds an expression that may read what the projection beneath it dropped.
    fn key(&self, input: &mut Bound, key: &ast::Expr, environment: Environment<'_>) -> Result<Expr> {
        let mut key = Binder::new(self, environment, &input.scope, Clause::Where).bind(key)?;
        self.expose_dropped(&mut input.plan, &input.scope, &key)?;
        input.plan = self.attach(input.plan.take(), vec![&mut key])?;
        Ok(key)
    }

    fn ordered_keys(
        &self,
        input: &mut Bound,
        order: &[ast::SortOrder],
        environment: Environment<'_>,
    ) -> Result<(Vec<Expr>, Vec<Direction>)> {
        let key = |each: &ast::SortOrder| {
            let key = match ordinal(&each.expr) {
                Some(position) => {
                    let missing = || errors::ORDER_BY_POSITION.error(format!("There is no column number {position}."));
                    at_ordinal(&input.scope.visible, position).ok_or_else(missing)?.1.column.expr()
                }
                None => self.key(input, &each.expr, environment)?,
            };
            sort_key(key, each).map(Direction::split)
        };
        order.iter().map(key).collect()
    }

    pub(super) fn repartition(
        &self,
        mut input: Bound,
        partitions: Option<i32>,
        keys: &[ast::Expr],
        environment: Environment<'_>,
    ) -> Result<Bound> {
        let partitions = partitions.map(partition_count).transpose()?;
        let keys = keys.iter().map(|key| self.key(&mut input, key, environment)).collect::<Result<Vec<_>>>()?;
        keys.iter().try_for_each(check_hashable)?;
        let keys: Vec<_> = keys.into_iter().map(|key| self.typer.with_sorted_maps(key)).collect();
        Ok(match (partitions, keys.is_empty()) {
            (None, true) => input,
            (Some(partitions), true) => arranged(input, Arrangement::RoundRobin(partitions), keys),
            (_, false) => arranged(input, Arrangement::Hash(partitions), keys),
        })
    }

    pub(super) fn repartition_by_range(
        &self,
        mut input: Bound,
        partitions: Option<i32>,
        order: &[ast::SortOrder],
        environment: Environment<'_>,
    ) -> Result<Bound> {
        if order.is_empty() {
            return Err(INVALID_HINT.error("Partitioning by range needs a column."));
        }
        let (keys, directions) = self.ordered_keys(&mut input, order, environment)?;
        Ok(arranged(input, Arrangement::Ranges(partitions.map(partition_count).transpose()?, directions), keys))
    }

    pub(super) fn repartition_by_id(
        &self,
        mut input: Bound,
        partitions: Option<i32>,
        id: &ast::Expr,
        environment: Environment<'_>,
    ) -> Result<Bound> {
        let partitions = checked_count(partitions.map_or(self.settings.number(&SHUFFLE_PARTITIONS), i64::from), COUNT)?;
        let id = self.key(&mut input, id, environment)?;
        if !matches!(id.data_type, DataType::Int | DataType::Null) {
            return Err(INVALID_ID.error(format!("A partition's id is an INT, not a {}.", id.data_type.sql())));
        }
        let id = self.typer.call("pmod", vec![self.typer.coerce(id, &DataType::Int), int(partitions)])?;
        let id = self.typer.call("coalesce", vec![id, int(0)])?;
        Ok(arranged(input, Arrangement::ById(partitions), vec![id]))
    }

    pub(super) fn sample(&self, mut input: Bound, sample: &ast::Sample) -> Result<Bound> {
        let (low, high) = sample.bounds;
        let most = if sample.with_replacement { f64::INFINITY } else { 1.0 + FRACTION_TOLERANCE };
        if !(-FRACTION_TOLERANCE..=most).contains(&(high - low)) {
            return Err(INVALID_FRACTION.error(format!("A sample cannot have the fraction {}.", high - low)));
        }
        if sample.sorted {
            let ascending = ast::SortOrder { expr: Literal::Null.into(), descending: false, nulls_first: true };
            let keys = input.scope.columns().filter_map(|column| sort_key(column.expr(), &ascending).ok());
            let (keys, directions) = keys.map(Direction::split).unzip();
            input = arranged(input, Arrangement::SortWithin(directions), keys);
        }
        let Bound { plan, scope } = arranged(input, Arrangement::Distribute, Vec::new());
        let seed = Expr::long(sample.seed.unwrap_or_else(|| self.seeds.next()));
        let double = |value| Expr::literal(Value::float(value), DataType::Double);
        if sample.with_replacement {
            if high - low >= MAX_COPIES {
                return Err(Error::unsupported(format_args!("a sample with a fraction of {MAX_COPIES} or more")));
            }
            let copies = DataType::Array { element: DataType::Null.into(), contains_null: true };
            let copies = stateful_call("poisson_copies", vec![seed, double(high - low)], copies);
            let each = Operation::Unnest { position: false, outer: false };
            return Ok(Bound {
                plan: plan.apply(each, vec![copies], vec![Column::new("copy", DataType::Null, true)]),
                scope,
            });
        }
        let drawn = NamedExpr::new("drawn", stateful_call("rand", vec![seed], DataType::Double));
        let within = [(CompareOp::GtEq, low), (CompareOp::Lt, high)];
        let within = Expr::and(within.map(|(op, bound)| Expr::compare(op, drawn.column.expr(), double(bound))));
        Ok(Bound { plan: extend(plan, vec![drawn]).filter(within), scope })
    }
}

/// What a hint asks for. Its parameters are a count, columns, or both.
pub(super) fn partitioning_hint(name: &str, parameters: &[ast::Expr]) -> Result<Transformation> {
    let invalid = |expected: &str| INVALID_HINT.error(format!("The hint {} takes {expected}.", name.to_uppercase()));
    let partitions = parameters.first().and_then(|first| match first.kind {
        ExprKind::Literal(Literal::Int(count)) => Some(count),
        ExprKind::Literal(Literal::Short(count)) => Some(count.into()),
        ExprKind::Literal(Literal::Byte(count)) => Some(count.into()),
        _ => None,
    });
    let column = |parameter: &ast::Expr| match &parameter.kind {
        ExprKind::Column { .. } => Ok(parameter.clone()),
        ExprKind::Literal(Literal::String(name)) => Ok(ast::Expr::column(name)),
        _ => Err(invalid("a number of partitions, and then only columns")),
    };
    let keys = parameters[usize::from(partitions.is_some())..].iter().map(column).collect::<Result<Vec<_>>>()?;
    Ok(match (name, partitions) {
        ("coalesce", Some(partitions)) if keys.is_empty() => Transformation::Coalesce(partitions),
        ("coalesce", _) => return Err(invalid("only a number of partitions")),
        ("repartition_by_range", _) => {
            let ascending = |expr| ast::SortOrder { expr, descending: false, nulls_first: true };
            Transformation::RepartitionByRange { partitions, order: keys.into_iter().map(ascending).collect() }
        }
        // Its count is only where merging starts from.
        ("rebalance", _) => Transformation::Repartition { partitions: None, keys },
        _ => Transformation::Repartition { partitions, keys },
    })
}
