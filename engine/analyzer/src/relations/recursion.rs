//! `WITH RECURSIVE`.

use fulmen_ast::{self as ast, RelationKind, SetOperator};
use fulmen_common::settings::{RECURSION_LEVELS, RECURSION_ROWS};
use fulmen_common::{DataType, Error, Field, Result};
use fulmen_plan::{Column, CteId, Expr, NamedExpr, Node, Operation, Plan, Recursion, RowBound};

use super::ctes::{CteScope, Definition, plain};
use super::dataframes::to_df;
use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::plans::{free_columns, inline, references};
use crate::scope::Bound;

/// Lifts the limit on the rows of the recursive CTEs whose rows the plan passes on.
#[recursive::recursive]
pub(super) fn lift_row_limits(plan: &mut Plan) {
    if let Some(recursion) = plan.recursion_mut() {
        recursion.rows = RowBound::Unbounded;
    } else if !matches!(plan.node, Node::Aggregate(_) | Node::Window(_) | Node::Sort { .. }) {
        plan.children_mut().into_iter().for_each(lift_row_limits);
    }
}

impl Environment<'_> {
    /// Refuses an operator that would need all levels at once, over a plan that has only one.
    pub(super) fn refuse_level_in(self, plan: &Plan, place: &str) -> Result<()> {
        let is_read = |(_, definition): &&(&str, Definition)| matches!(definition, Definition::Level(id, _) if references(*id, plan) > 0);
        match self.definitions().find(is_read) {
            Some((name, _)) => {
                Err(errors::RECURSION_PLACE.error(format!("The recursive CTE `{name}` cannot read itself {place}.")))
            }
            None => Ok(()),
        }
    }
}

impl Analyzer<'_> {
    pub(super) fn recursive_definition(&self, cte: &ast::Cte, environment: Environment<'_>) -> Result<Definition> {
        let (query, names) = match &cte.query.kind {
            RelationKind::ToDf { input, names } => (&**input, Some(names.as_slice())),
            _ => (&cte.query, None),
        };
        let itself = [(cte.name.as_str(), Definition::Unfinished)];
        let scope = CteScope::within(environment, &itself);
        let inside = Environment { ctes: Some(&scope), ..environment };
        let bound = match &query.kind {
            RelationKind::With { ctes, body } => {
                self.with(ctes, inside, &|inside| self.recursive_query(cte, body, names, inside))?
            }
            _ => self.recursive_query(cte, query, names, inside)?,
        };
        let mut plan = bound.into_plan();
        let mut recurses = false;
        plan.rewrite(&mut |plan| {
            recurses |= plan.recursion_mut().is_some();
            Ok(())
        })?;
        Ok(if recurses { Definition::Recursive(plan) } else { plain(plan.into()) })
    }

    fn recursive_query(
        &self,
        cte: &ast::Cte,
        query: &ast::Relation,
        names: Option<&[String]>,
        environment: Environment<'_>,
    ) -> Result<Bound> {
        let named = |bound: Bound| match names {
            Some(names) => to_df(bound, names),
            None => Ok(bound),
        };
        let RelationKind::SetOperation { operator: SetOperator::Union, all, inputs, .. } = &query.kind else {
            return named(self.relation(query, environment)?);
        };
        let (step, anchors) = inputs.split_last().ok_or_else(|| Error::internal("A union has no input"))?;
        let mut anchors =
            anchors.iter().map(|anchor| self.relation(anchor, environment)).collect::<Result<Vec<_>>>()?;
        let anchor =
            if anchors.len() == 1 { anchors.remove(0) } else { self.set_operation(SetOperator::Union, *all, anchors)? };
        let anchor = named(anchor)?;

        let level = |column: &Column| Column::new(column.name.clone(), with_nulls(&column.data_type), true);
        let (id, mut columns) = (CteId::fresh(), anchor.scope.columns().map(level).collect::<Vec<_>>());
        let itself = [(cte.name.as_str(), Definition::Level(id, columns.clone()))];
        let scope = CteScope::within(environment, &itself);
        let step = self.relation(step, Environment { ctes: Some(&scope), ..environment })?;
        if references(id, &step.plan) == 0 {
            return self.set_operation(SetOperator::Union, *all, vec![anchor, step]);
        }
        if !all {
            return Err(errors::RECURSIVE_UNION.error("A recursive CTE takes UNION ALL, not UNION."));
        }
        if !free_columns(&anchor.plan).is_empty() || !free_columns(&step.plan).is_empty() {
            return Err(errors::OUTER_COLUMN_PLACE.error("A recursive CTE cannot read the columns of an outer query."));
        }

        let (first, next) = (self.as_level(&anchor, &columns)?, self.as_level(&step, &columns)?);
        for (column, (first, next)) in columns.iter_mut().zip(first.iter().zip(&next)) {
            column.nullable = first.nullable || next.nullable;
        }
        let mut step = step.plan.project(next.into_iter().map(|expr| NamedExpr::new("next", expr)).collect());
        self.extract_python(&mut step)?;
        let setting = |setting| u64::try_from(self.settings.number(setting)).ok();
        let recursion = Recursion {
            step: closed(step, id, environment)?,
            max_levels: cte.max_level.map(u64::from).or(setting(&RECURSION_LEVELS)),
            rows: setting(&RECURSION_ROWS).map_or(RowBound::Unbounded, RowBound::FailAt),
        };
        Ok(anchor.plan.apply(Operation::Recurse(recursion.into()), first, columns).into())
    }

    /// The query's columns in the types of a level, which it may not widen.
    fn as_level(&self, query: &Bound, level: &[Column]) -> Result<Vec<Expr>> {
        if query.scope.visible.len() != level.len() {
            return Err(errors::NUM_COLUMNS.error(format!("Both parts of the CTE must have {} columns.", level.len())));
        }
        let convert =
            |(given, wanted): (&Column, &Column)| match self.typer.wider_type([&wanted.data_type, &given.data_type]) {
                Some(wider) if with_nulls(&wider) == wanted.data_type => {
                    Ok(self.typer.coerce(given.expr(), &wanted.data_type))
                }
                _ => Err(errors::INCOMPATIBLE_TYPES.error(format!(
                    "`{}` starts as a {}, so the recursion cannot make it a {}. Cast its first value.",
                    wanted.name,
                    wanted.data_type.sql(),
                    given.data_type.sql()
                ))),
            };
        query.scope.columns().zip(level).map(convert).collect()
    }
}

/// The step as a plan of its own: with copies of the CTEs that it reads, and the level before as its input.
fn closed(mut step: Plan, level: CteId, environment: Environment<'_>) -> Result<Plan> {
    for (name, definition) in environment.definitions() {
        match definition {
            Definition::Plain(id, Bound { plan, .. }) if references(*id, &step) > 0 => {
                step = inline(*id, plan.clone(), step)?
            }
            Definition::Level(id, _) if references(*id, &step) > 0 => {
                return Err(Error::unsupported(format_args!("reading `{name}` in the step of another recursive CTE")));
            }
            _ => {}
        }
    }
    step.rewrite(&mut |plan| {
        if matches!(plan.node, Node::CteRef { id, .. } if id == level) {
            plan.node = Node::Input { index: 0, columns: plan.output() };
        }
        Ok(())
    })?;
    Ok(step)
}

/// The type with room for null at every depth, which a later level may need.
fn with_nulls(data_type: &DataType) -> DataType {
    match data_type {
        DataType::Array { element, .. } => DataType::Array { element: with_nulls(element).into(), contains_null: true },
        DataType::Map { key, value, .. } => {
            DataType::Map { key: with_nulls(key).into(), value: with_nulls(value).into(), value_contains_null: true }
        }
        DataType::Struct(fields) => {
            let field =
                |field: &Field| Field { data_type: with_nulls(&field.data_type), nullable: true, ..field.clone() };
            DataType::Struct(fields.iter().map(field).collect())
        }
        other => other.clone(),
    }
}
