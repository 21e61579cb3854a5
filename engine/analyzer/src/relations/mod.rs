//! Typed plans from unresolved relations.

mod ctes;
mod dataframes;
pub(crate) mod files;
mod generators;
mod grouping;
mod having;
mod joins;
mod missing;
mod nearest;
mod ordering;
mod pairing;
mod partitions;
mod pipes;
mod pivots;
mod recursion;
mod reshaping;
mod schemas;
mod select;
mod set_operations;
mod sources;
mod table_functions;
mod time_windows;
mod transformations;
mod unnest;

use fulmen_ast::{self as ast, RelationKind};
use fulmen_common::{Error, Result};
use fulmen_plan::{Expr, Node, Plan};

pub(crate) use ctes::CteScope;
pub(crate) use grouping::Groups;
pub(crate) use having::Mentions;
use select::Query;
pub(crate) use select::{Item, Output, inline_outputs};

use crate::analyzer::{Analyzer, Environment, Frame};
use crate::errors;
use crate::expressions::{Binder, Clause, contains_aggregate};
use crate::plans::{expose, renewed};
use crate::scope::{Bound, Scope};

impl Analyzer<'_> {
    #[recursive::recursive]
    pub fn relation(&self, relation: &ast::Relation, environment: Environment<'_>) -> Result<Bound> {
        let depth = self.depth.get();
        self.depth.set(depth + 1);
        let bound = self.seeds.within(relation.plan_id, || self.relation_kind(&relation.kind, environment));
        self.depth.set(depth);
        let bound = bound
            .and_then(|bound| self.files.complete(bound))
            .map_err(|error| errors::locate(&relation.origin, error))?;
        self.record_frame(relation, &bound.scope);
        Ok(bound)
    }

    fn record_frame(&self, relation: &ast::Relation, scope: &Scope) {
        if let Some(plan_id) = relation.plan_id {
            let frame = Frame { scope: scope.clone(), depth: self.depth.get() };
            self.frames.borrow_mut().entry(plan_id).or_default().push(frame);
        }
    }

    fn relation_kind(&self, kind: &RelationKind, environment: Environment<'_>) -> Result<Bound> {
        let analyzed = |input| self.relation(input, environment);
        match kind {
            RelationKind::OneRow => Ok(Plan::one_row().into()),
            RelationKind::Table(name) => self.table(name, environment),
            RelationKind::Read(read) => self.read(read),
            RelationKind::Analyzed(plan) => {
                Ok(renewed(plan.downcast_ref().ok_or_else(|| Error::internal("An embedded plan is not one"))?)?.into())
            }
            RelationKind::Values(rows) => self.values(rows, environment),
            RelationKind::Range { start, end, step } => sources::range(*start, *end, *step),
            RelationKind::TableFunction { name, args } if let Some(function) = self.registered_python_table(name) => {
                self.python_table(function, args, environment)
            }
            RelationKind::TableFunction { name, args } => self.table_function(name, args, environment),
            RelationKind::LateralView(view) => self.lateral_view(view, environment),
            RelationKind::Select(select) => self.select(select, Query::default(), environment),
            RelationKind::Filter { input, condition } => match &input.kind {
                RelationKind::Select(select)
                    if select.having.is_none()
                        && contains_aggregate(self, condition)
                        && (select.grouping.is_some()
                            || select.items.iter().any(|expr| contains_aggregate(self, expr))) =>
                {
                    self.select(
                        select,
                        Query { having: Some(condition), source: Some(input), ..Query::default() },
                        environment,
                    )
                }
                _ => self.where_clause(analyzed(input)?, condition, environment),
            },
            RelationKind::Join(join) => self.join(join, environment),
            RelationKind::SetOperation { operator, all, by_name, allow_missing, inputs } => {
                let mut inputs = inputs.iter().map(analyzed).collect::<Result<Vec<_>>>()?;
                if *by_name {
                    inputs = self.align_by_name(inputs, *allow_missing)?;
                }
                self.set_operation(*operator, *all, inputs)
            }
            RelationKind::Sort { input, order } => self.sort(input, order, false, environment),
            RelationKind::Transform { input, transformation }
                if let ast::Transformation::SortWithinPartitions(order) = &**transformation =>
            {
                self.sort(input, order, true, environment)
            }
            RelationKind::Limit { input, limit } => {
                let Bound { plan, scope } = analyzed(input)?;
                let limit = Some(self.row_count("LIMIT", limit, &scope)?);
                let plan = match plan.node {
                    Node::Limit { offset, limit: None, .. } if limit > Some(i32::MAX as u64 - offset) => {
                        return Err(errors::LIMIT_SUM.error("The sum of LIMIT and OFFSET must fit an INT."));
                    }
                    Node::Limit { input, offset, limit: None } => Node::Limit { input, offset, limit },
                    _ => Node::Limit { input: plan.into(), offset: 0, limit },
                };
                Ok(Bound { plan: plan.into(), scope })
            }
            RelationKind::Offset { input, offset } => {
                let Bound { plan, scope } = analyzed(input)?;
                Ok(Bound {
                    plan: Node::Limit {
                        input: plan.into(),
                        offset: self.row_count("OFFSET", offset, &scope)?,
                        limit: None,
                    }
                    .into(),
                    scope,
                })
            }
            RelationKind::Distinct { input, on } if on.is_empty() => set_operations::distinct(analyzed(input)?),
            RelationKind::Distinct { input, on } => self.drop_duplicates(analyzed(input)?, on),
            RelationKind::Alias { input, name } => Ok(dataframes::alias(analyzed(input)?, name)),
            RelationKind::ToDf { input, names }
                if matches!(input.kind, RelationKind::TableFunction { .. }) && input.plan_id.is_none() =>
            {
                dataframes::to_df(analyzed(input)?, names)
                    .map_err(|error| table_functions::ALIAS_COUNT.error(error.message()))
            }
            RelationKind::ToDf { input, names } => dataframes::to_df(analyzed(input)?, names),
            RelationKind::WithColumns { input, columns } => self.with_columns(analyzed(input)?, columns, environment),
            RelationKind::Rename { input, renames } => Ok(self.rename(analyzed(input)?, renames)),
            RelationKind::Drop { input, names, columns } => self.drop_columns(analyzed(input)?, names, columns),
            RelationKind::Pipe(pipe) => self.pipe(analyzed(&pipe.input)?, &pipe.operator, environment),
            RelationKind::TableOptions(table) => self.table_with_options(table, environment),
            RelationKind::Unnest { arrays, ordinality } => self.unnest(arrays, *ordinality, environment),
            RelationKind::Nearest(nearest) => self.nearest(nearest, environment),
            RelationKind::Python(python) => self.python_relation(python, environment),
            RelationKind::Pivot(pivot) => self.pivot(analyzed(&pivot.input)?, pivot, None, environment),
            RelationKind::Unpivot(unpivot) => self.unpivot(analyzed(&unpivot.input)?, unpivot),
            RelationKind::Transform { input, transformation } => {
                self.transform(analyzed(input)?, transformation, environment)
            }
            RelationKind::Identity(input) => analyzed(input),
            RelationKind::LimitAll(input) => {
                let mut bound = analyzed(input)?;
                recursion::lift_row_limits(&mut bound.plan);
                Ok(bound)
            }
            RelationKind::With { ctes, body } => self.with(ctes, environment, &|inside| self.relation(body, inside)),
        }
    }

    fn where_clause(&self, input: Bound, condition: &ast::Expr, environment: Environment<'_>) -> Result<Bound> {
        let Bound { mut plan, scope } = input;
        let predicate =
            Binder::new(self, environment, &scope, Clause::Where).predicate(condition, errors::FILTER_NOT_BOOLEAN)?;
        self.expose_dropped(&mut plan, &scope, &predicate)?;
        Ok(Bound { plan: self.filter(plan, predicate)?, scope })
    }

    /// Makes the plan output the columns that `expr` reads from beneath a projection.
    fn expose_dropped(&self, plan: &mut Plan, scope: &Scope, expr: &Expr) -> Result<()> {
        let Some(beneath) = &scope.beneath else { return Ok(()) };
        let output = plan.output_ids();
        for column in self.columns_through_subqueries(expr).into_iter().filter(|column| !output.contains(&column.id)) {
            if beneath.layers().flat_map(Scope::attributes).any(|attribute| attribute.column == column) {
                expose(plan, &column)?;
            }
        }
        Ok(())
    }
}
