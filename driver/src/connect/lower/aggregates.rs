//! Aggregates, pivots and observed metrics.

use fulmen_analyzer::embed_literal;
use fulmen_ast::{self as ast, GroupingElement, Literal, RelationKind, Transformation};
use fulmen_common::settings::PIVOT_MAX_VALUES;
use fulmen_common::{Condition, ErrorKind, Result};
use fulmen_plan::Value;
use itertools::Itertools;

use super::literals::{literal, to_literal};
use super::{Context, Lowering};
use crate::connect::conditions::{invalid_plan, required};
use crate::connect::proto;
use crate::connect::proto::aggregate::GroupType;
use crate::connect::proto::execute_plan_response::ObservedMetrics;

const TOO_MANY_PIVOT_VALUES: Condition = Condition::new("PIVOT_TOO_MANY_VALUES", "54000", ErrorKind::Analysis);

impl<'a> Lowering<'a> {
    pub(super) fn aggregate(&self, aggregate: &'a proto::Aggregate) -> Result<ast::Relation> {
        let (input, keys) = (self.input(&aggregate.input)?, self.exprs(&aggregate.grouping_expressions)?);
        let aggregates = self.exprs(&aggregate.aggregate_expressions)?;
        if aggregate.group_type() == GroupType::Pivot {
            let pivot = required(aggregate.pivot.as_ref(), "pivot")?;
            let (key, values) = (self.operand(pivot.col.as_ref())?, pivot.values.iter().map(literal).try_collect()?);
            return self.context.pivot(input, keys, key, values, aggregates);
        }
        let items = keys.iter().cloned().chain(aggregates).collect();
        let keys = keys.into_iter().enumerate().map(|(index, key)| grouping_key(index, key)).collect_vec();
        let singly = || keys.iter().map(|key| vec![key.clone()]).collect();
        let mut declared_keys = Vec::new();
        let elements = match aggregate.group_type() {
            GroupType::Groupby => keys.into_iter().map(GroupingElement::Key).collect(),
            GroupType::Rollup => vec![GroupingElement::Rollup(singly())],
            GroupType::Cube => vec![GroupingElement::Cube(singly())],
            GroupType::GroupingSets => {
                declared_keys = keys;
                let sets = aggregate.grouping_sets.iter().map(|set| self.exprs(&set.grouping_set));
                vec![GroupingElement::Sets(sets.map_ok(GroupingElement::Set).try_collect()?)]
            }
            GroupType::Pivot | GroupType::Unspecified => {
                return Err(invalid_plan("an aggregate has no kind of grouping"));
            }
        };
        Ok(input.aggregate(ast::Grouping { elements, declared_keys }, items))
    }

    /// The metrics are a query of their own, which reads only the columns that they need. It runs first, because the
    /// request may go on to overwrite its input.
    pub(super) fn observe(&self, observe: &'a proto::CollectMetrics, plan_id: Option<i64>) -> Result<ast::Relation> {
        let (input, plan_id) = (self.input(&observe.input)?, plan_id.unwrap_or_default());
        let is_this = |metrics: &ObservedMetrics| metrics.plan_id == plan_id && metrics.name == observe.name;
        let Some(observed) = self.context.observed.as_ref().filter(|all| !all.borrow().iter().any(is_this)) else {
            return Ok(input);
        };
        let metrics = input.clone().aggregate(ast::Grouping::default(), self.exprs(&observe.metrics)?);
        let query = self.context.session.analyze(&metrics)?;
        let (fields, row) = (query.fields(), query.rows(self.context.cancel)?.concat());
        observed.borrow_mut().push(ObservedMetrics {
            name: observe.name.clone(),
            values: row.iter().zip(&fields).map(|(value, field)| to_literal(value, &field.data_type)).try_collect()?,
            keys: fields.iter().map(|field| field.name.to_string()).collect(),
            plan_id,
            ..Default::default()
        });
        Ok(input)
    }
}

impl Context<'_> {
    /// Without `values`, they are all that `key` has, in ascending order.
    pub(super) fn pivot(
        &self,
        input: ast::Relation,
        groups: Vec<ast::Expr>,
        key: ast::Expr,
        mut values: Vec<ast::Expr>,
        aggregates: Vec<ast::Expr>,
    ) -> Result<ast::Relation> {
        if values.is_empty() {
            let most = self.settings.number(&PIVOT_MAX_VALUES) as u64;
            let distinct =
                RelationKind::Distinct { input: input.clone().select(vec![key.clone()]).into(), on: Vec::new() };
            let query = self.session.analyze(&ascending(distinct.into()))?.limit(most + 1);
            let (fields, rows) = (query.fields(), self.session.remembered_rows(query, self.cancel)?);
            if rows.len() as u64 > most {
                return Err(TOO_MANY_PIVOT_VALUES.error(format!(
                    "The pivot column has over {most} values. List those that you want, or raise {}.",
                    PIVOT_MAX_VALUES.key
                )));
            }
            let value = |value: Value| embed_literal(value, fields[0].data_type.clone());
            values = rows.into_iter().flatten().map(value).collect();
        }
        let pivot = ast::Pivot { input: RelationKind::OneRow.into(), aggregates, key, values };
        Ok(input.transform(Transformation::GroupedPivot { groups, pivot: pivot.into() }))
    }
}

/// Sorts by the first column.
pub(super) fn ascending(input: ast::Relation) -> ast::Relation {
    let order = vec![ast::SortOrder { expr: Literal::Int(1).into(), descending: false, nulls_first: true }];
    RelationKind::Sort { input: input.into(), order }.into()
}

/// A key's alias only names its output. An integer under one is a constant, which its position keeps it.
fn grouping_key(index: usize, key: ast::Expr) -> ast::Expr {
    match key.kind {
        ast::ExprKind::Alias { input, .. } if !matches!(input.kind, ast::ExprKind::Literal(Literal::Int(_))) => *input,
        ast::ExprKind::Alias { .. } => Literal::Int(index as i32 + 1).into(),
        _ => key,
    }
}
