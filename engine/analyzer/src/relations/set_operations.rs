//! `UNION`, `INTERSECT`, `EXCEPT` and `DISTINCT`.

use fulmen_ast::SetOperator;
use fulmen_common::{DataType, Result};
use fulmen_functions::has_maps;
use fulmen_plan::{Column, JoinKind, NamedExpr, Node, Plan};
use itertools::Itertools;

use crate::analyzer::Analyzer;
use crate::errors;
use crate::plans::{conjunction, extend, not_distinct, number_rows, pass_through};
use crate::scope::{Bound, Scope, holds_variant};

pub(super) fn distinct(input: Bound) -> Result<Bound> {
    check_comparable(input.scope.columns())?;
    let keys = pass_through(input.scope.columns().unique());
    // An aggregate without keys would make a row out of none.
    let plan = match keys.is_empty() {
        true => Node::Limit { input: input.plan.into(), offset: 0, limit: Some(1) }.into(),
        false => input.plan.aggregate(keys, Vec::new()),
    };
    Ok(Bound { plan, scope: Scope { visible: input.scope.visible, ..Scope::default() } })
}

fn check_comparable<'a>(columns: impl IntoIterator<Item = &'a Column>) -> Result<()> {
    columns.into_iter().try_for_each(|column| {
        let condition = match &column.data_type {
            held if has_maps(held) => errors::SET_OPERATION_ON_MAP,
            held if holds_variant(held) => errors::SET_OPERATION_ON_VARIANT,
            _ => return Ok(()),
        };
        Err(condition.error(format!(
            "Rows cannot be compared, because `{}` is a {}.",
            column.name,
            column.data_type.sql()
        )))
    })
}

impl Analyzer<'_> {
    pub(super) fn set_operation(&self, operator: SetOperator, all: bool, inputs: Vec<Bound>) -> Result<Bound> {
        let mut scope = Scope {
            visible: inputs.first().map(|first| first.scope.visible.clone()).unwrap_or_default(),
            ..Scope::default()
        };
        scope.mark_repeats();
        let inputs = self.widen(inputs)?;
        let outputs: Vec<_> = inputs.iter().map(Plan::output).collect();
        let mut columns = outputs.first().cloned().unwrap_or_default();
        for (index, column) in columns.iter_mut().enumerate() {
            match operator {
                SetOperator::Union => {
                    *column =
                        Column { nullable: outputs.iter().any(|output| output[index].nullable), ..column.renewed() }
                }
                SetOperator::Intersect => column.nullable = outputs.iter().all(|output| output[index].nullable),
                SetOperator::Except => {}
            }
        }
        for (attribute, column) in scope.visible.iter_mut().zip(&columns) {
            if attribute.column != *column {
                self.successors.borrow_mut().insert(attribute.column.id, column.id);
            }
            attribute.column = column.clone();
        }
        let plan = match operator {
            SetOperator::Union => Node::Union { inputs, columns }.into(),
            _ => {
                check_comparable(&columns)?;
                let kind = if operator == SetOperator::Intersect { JoinKind::Semi } else { JoinKind::Anti };
                let combined =
                    inputs.into_iter().reduce(|left, right| match_rows(left, kind.clone(), right, columns.len(), all));
                combined.unwrap_or_else(|| Plan::empty(Vec::new()))
            }
        };
        if all { Ok(Bound { plan, scope }) } else { distinct(Bound { plan, scope }) }
    }

    /// Casts the inputs to common types. As they combine from the left, a value passes through each wider type in turn.
    fn widen(&self, inputs: Vec<Bound>) -> Result<Vec<Plan>> {
        let width = inputs.first().map_or(0, |first| first.scope.visible.len());
        // For each column, the inputs at which its type changes.
        let mut changes: Vec<Vec<(usize, DataType)>> = vec![Vec::new(); width];
        for (position, input) in inputs.iter().enumerate() {
            if input.scope.visible.len() != width {
                let message = format!(
                    "The first input has {width} columns, but input {} has {}.",
                    position + 1,
                    input.scope.visible.len()
                );
                return Err(errors::NUM_COLUMNS.error(message));
            }
            for (column, changes) in input.scope.columns().zip(&mut changes) {
                let so_far = changes.last().map_or(&column.data_type, |(_, data_type)| data_type);
                let wider = self.typer.wider_type([so_far, &column.data_type]).ok_or_else(|| {
                    let (name, found, before) = (&column.name, column.data_type.sql(), so_far.sql());
                    errors::INCOMPATIBLE_COLUMN_TYPE.error(format!(
                        "`{name}` of input {} is a {found}, which does not combine with {before}.",
                        position + 1
                    ))
                })?;
                if changes.is_empty() || wider != *so_far {
                    changes.push((position, wider));
                }
            }
        }
        let cast = |(position, Bound { plan, mut scope }): (usize, Bound)| {
            let mut casts = Vec::new();
            for (attribute, changes) in scope.visible.iter_mut().zip(&changes) {
                let first = changes.iter().rposition(|(at, _)| *at <= position.max(1)).unwrap_or(0);
                let expr =
                    changes[first..].iter().fold(attribute.column.expr(), |expr, (_, to)| self.typer.coerce(expr, to));
                if expr != attribute.column.expr() {
                    let named = NamedExpr::new(attribute.column.name.clone(), expr);
                    attribute.column = named.column.clone();
                    casts.push(named);
                }
            }
            Bound { plan: extend(plan, casts), scope }.into_plan()
        };
        Ok(inputs.into_iter().enumerate().map(cast).collect())
    }
}

/// Matches equal rows. With `all`, the nth copy of a row matches only the nth copy.
fn match_rows(mut left: Plan, kind: JoinKind, mut right: Plan, width: usize, all: bool) -> Plan {
    let left_columns: Vec<_> = left.output().into_iter().take(width).collect();
    let right_columns = right.output();
    let mut conjuncts = not_distinct(&left_columns, &right_columns);
    if all {
        let (left_number, right_number);
        (left, left_number) = number_rows(left, &left_columns, Vec::new());
        (right, right_number) = number_rows(right, &right_columns, Vec::new());
        conjuncts.extend(not_distinct(&[left_number], &[right_number]));
    }
    left.join(kind, right, conjunction(conjuncts))
}
