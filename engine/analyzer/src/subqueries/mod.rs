//! Subqueries as joins.
//!
//! | subquery | join |
//! |---|---|
//! | `EXISTS` or `IN` as a conjunct of a filter | semi, or anti if negated |
//! | `EXISTS` or `IN` elsewhere | mark |
//! | scalar | inner with its one row, or left with its groups if it is correlated |

mod domain;
mod graft;
mod membership;
mod placement;
mod pull_up;
mod scalar;

use std::collections::HashMap;
use std::rc::Rc;

use fulmen_ast as ast;
use fulmen_common::{DataType, Error, Result};
use fulmen_plan::{Column, ColumnId, ColumnSet, Expr, ExprKind, JoinKind, Node, Plan};

use crate::analyzer::{Analyzer, Environment, check_stack_of};
use crate::errors;
use crate::expressions::Binder;
use crate::plans::{columns_of, conjunction, free_columns, inline, is_deterministic, outer_references, reads, renewed};
use membership::Use;

#[derive(Clone)]
pub(crate) struct Subquery {
    /// It may read columns of the query that holds it.
    plan: Plan,
    form: Form,
    /// Its SQL, if it has any.
    text: Option<ast::Origin>,
    /// It is a part of a SQL function, whose call may stand where the subquery itself could not.
    in_function: bool,
}

#[derive(Clone)]
enum Form {
    Scalar,
    /// Whether some row has these values, which have the types of its columns. `EXISTS` has none.
    Membership(Vec<Expr>),
}

impl Subquery {
    /// Whether two subqueries of one `SELECT` have one value.
    fn is_same(&self, other: &Self) -> bool {
        self.text.as_ref().zip(other.text.as_ref()).is_some_and(|(text, other)| text.reads_as(other))
            && std::mem::discriminant(&self.form) == std::mem::discriminant(&other.form)
            && self.values() == other.values()
            && free_columns(&self.plan) == free_columns(&other.plan)
            && is_deterministic(&self.plan)
    }

    fn values(&self) -> &[Expr] {
        match &self.form {
            Form::Scalar => &[],
            Form::Membership(values) => values,
        }
    }
}

impl Binder<'_> {
    /// Returns the subquery's placeholder, and the outer columns that it reads.
    pub fn subquery(&self, kind: &ast::Subquery, query: &ast::Relation) -> Result<(Expr, Vec<Column>)> {
        self.analyzer.check_shadowing(query, self.environment)?;
        let mut plan =
            self.analyzer.relation(query, Environment { outer: Some(self), ..self.environment })?.into_plan();
        let outer = outer_references(&plan);
        let (form, data_type, nullable) = match (kind, plan.output().as_slice()) {
            (ast::Subquery::Scalar, [column]) => (Form::Scalar, column.data_type.clone(), true),
            (ast::Subquery::Scalar, columns) => {
                return Err(errors::SCALAR_SUBQUERY_COLUMNS
                    .error(format!("A scalar subquery has one column, not {}.", columns.len())));
            }
            (ast::Subquery::Exists, _) => (Form::Membership(Vec::new()), DataType::Boolean, false),
            (ast::Subquery::In(values), columns) => {
                let mut values = values.iter().map(|value| self.bind(value)).collect::<Result<Vec<_>>>()?;
                (plan, values) = self.analyzer.comparable(plan, values)?;
                let nullable =
                    values.iter().any(|value| value.nullable) || columns.iter().any(|column| column.nullable);
                (Form::Membership(values), DataType::Boolean, nullable)
            }
        };
        let subquery = Subquery { plan, form, text: query.origin.clone(), in_function: false };
        let keys = self.groups.iter().flat_map(|groups| &groups.keys).flat_map(|key| columns_of(&key.expr));
        let is_same = |key: &Column| self.analyzer.subquery_at(&key.expr()).is_some_and(|key| key.is_same(&subquery));
        if let Some(key) = keys.into_iter().find(is_same) {
            return Ok((key.expr(), outer));
        }
        let placeholder = Column::new("subquery", data_type, nullable);
        self.analyzer.subqueries.borrow_mut().insert(placeholder.id, subquery.into());
        Ok((placeholder.expr(), outer))
    }
}

impl Analyzer<'_> {
    fn subquery_at(&self, expr: &Expr) -> Option<Rc<Subquery>> {
        self.subqueries.borrow().get(&expr.as_column()?).cloned()
    }

    /// Takes over the subqueries in the body of a SQL function.
    pub fn adopt_subqueries(&self, from: &Analyzer<'_>) {
        let adopted =
            |(id, subquery)| (id, Rc::new(Subquery { text: None, in_function: true, ..Rc::unwrap_or_clone(subquery) }));
        self.subqueries.borrow_mut().extend(from.subqueries.take().into_iter().map(adopted));
    }

    pub fn has_subquery(&self, expr: &Expr) -> bool {
        expr.any(&|part| self.subquery_at(part).is_some())
    }

    /// The columns that an expression reads, itself or in its subqueries.
    #[recursive::recursive]
    pub fn columns_through_subqueries(&self, expr: &Expr) -> Vec<Column> {
        let expand = |column: Column| match self.subquery_at(&column.expr()) {
            Some(subquery) => {
                let values = subquery.values().iter().flat_map(|value| self.columns_through_subqueries(value));
                values.chain(free_columns(&subquery.plan)).collect()
            }
            None => vec![column],
        };
        columns_of(expr).into_iter().flat_map(expand).collect()
    }

    /// Applies `rewriter` to the expressions of each subquery in `expr` that reads the outer query.
    pub fn rewrite_subqueries(&self, expr: &mut Expr, rewriter: &dyn Fn(&mut Expr) -> Result<()>) -> Result<()> {
        expr.rewrite(&mut |part| {
            let Some(subquery) = self.subquery_at(part) else { return Ok(()) };
            let outer: ColumnSet = free_columns(&subquery.plan).iter().map(|column| column.id).collect();
            if outer.is_empty() && subquery.values().is_empty() {
                return Ok(());
            }
            let mut subquery = Rc::unwrap_or_clone(subquery);
            subquery.plan.rewrite(&mut |plan| {
                plan.expressions_mut().into_iter().filter(|inner| reads(inner, &outer)).try_for_each(rewriter)
            })?;
            if let Form::Membership(values) = &mut subquery.form {
                values.iter_mut().try_for_each(rewriter)?;
            }
            let placeholder =
                Column::new("subquery", part.data_type.clone(), part.nullable || !subquery.values().is_empty());
            self.subqueries.borrow_mut().insert(placeholder.id, subquery.into());
            *part = placeholder.expr();
            Ok(())
        })
    }

    /// Joins the subqueries of `exprs` to the plan, and makes them read the results.
    pub fn attach(&self, mut plan: Plan, exprs: Vec<&mut Expr>) -> Result<Plan> {
        let mut results = HashMap::new();
        for expr in exprs {
            self.attach_within(&mut plan, expr, Use::NullIsFalse, &mut results)?;
        }
        Ok(plan)
    }

    #[recursive::recursive]
    fn attach_within(
        &self,
        plan: &mut Plan,
        expr: &mut Expr,
        usage: Use,
        results: &mut HashMap<(ColumnId, Use), Expr>,
    ) -> Result<()> {
        let (Some(id), Some(subquery)) = (expr.as_column(), self.subquery_at(expr)) else {
            let usage = match (&expr.kind, usage) {
                (ExprKind::And(_) | ExprKind::Or(_), _) => usage,
                (ExprKind::Not(_), Use::NullIsFalse) => Use::NullIsTrue,
                _ => Use::NullIsFalse,
            };
            return expr
                .children_mut()
                .into_iter()
                .try_for_each(|child| self.attach_within(plan, child, usage, results));
        };
        if let Some(result) = results.get(&(id, usage)) {
            *expr = result.clone();
            return Ok(());
        }
        check_stack_of("subqueries", results.len())?;
        let (inner, mut values) = (renewed(&subquery.plan)?, subquery.values().to_vec());
        values.iter_mut().try_for_each(|value| self.attach_within(plan, value, Use::NullIsFalse, results))?;
        (*plan, *expr) = match subquery.form {
            Form::Scalar => self.join_scalar(plan.take(), inner)?,
            Form::Membership(_) => self.join_membership(plan.take(), inner, values, usage)?,
        };
        results.insert((id, usage), expr.clone());
        Ok(())
    }

    /// The rows of `plan` for which a predicate that may hold subqueries is true.
    pub fn filter(&self, plan: Plan, predicate: Expr) -> Result<Plan> {
        let (nested, plain): (Vec<_>, Vec<_>) =
            predicate.into_conjuncts().into_iter().partition(|conjunct| self.has_subquery(conjunct));
        check_stack_of("subqueries", nested.len())?;
        let mut plan = plan.filter(Expr::and(plain));
        let mut results = HashMap::new();
        for mut conjunct in nested {
            let (tested, usage) = match &conjunct.kind {
                ExprKind::Not(tested) => (&**tested, Use::Reject),
                _ => (&conjunct, Use::Keep),
            };
            match self.subquery_at(tested).as_deref() {
                Some(Subquery { plan: inner, form: Form::Membership(values), .. }) => {
                    let mut values = values.clone();
                    plan = self.attach(plan, values.iter_mut().collect())?;
                    (plan, conjunct) = self.join_membership(plan, renewed(inner)?, values, usage)?;
                }
                _ => self.attach_within(&mut plan, &mut conjunct, Use::NullIsFalse, &mut results)?,
            }
            plan = plan.filter(conjunct);
        }
        Ok(plan)
    }

    /// Attaches each subquery of a join's condition to the side that it reads.
    pub fn attach_to_sides(&self, mut left: Plan, mut right: Plan, conjuncts: &mut [Expr]) -> Result<(Plan, Plan)> {
        let mut results = HashMap::new();
        for conjunct in conjuncts.iter_mut().filter(|conjunct| self.has_subquery(conjunct)) {
            let (left_ids, right_ids) = (left.output_ids(), right.output_ids());
            conjunct.rewrite(&mut |part| {
                if self.subquery_at(part).is_none() {
                    return Ok(());
                }
                let read: ColumnSet = self.columns_through_subqueries(part).iter().map(|column| column.id).collect();
                match (read.is_disjoint(&left_ids), read.is_disjoint(&right_ids)) {
                    (_, true) => self.attach_within(&mut left, part, Use::ThreeValued, &mut results),
                    (true, _) => self.attach_within(&mut right, part, Use::ThreeValued, &mut results),
                    _ => Err(reads_both_sides()),
                }
            })?;
        }
        Ok((left, right))
    }

    /// Joins each row of `outer` with the rows that `inner` gives for it.
    pub fn dependent_join(&self, outer: Plan, kind: JoinKind, inner: Plan, conjuncts: Vec<Expr>) -> Result<Plan> {
        unnest(outer, kind, inner, conjuncts, EmptyInput::GivesRow)
    }
}

fn reads_both_sides() -> Error {
    errors::CORRELATED_JOIN_CONDITION.error("A subquery in a join's condition may read only one side.")
}

/// What an aggregate without keys, at the top of a subquery, does for an outer row that leaves it no input.
#[derive(Clone, Copy, PartialEq, Eq)]
enum EmptyInput {
    GivesRow,
    /// The caller makes up for the missing row.
    GivesNothing,
}

fn unnest(outer: Plan, kind: JoinKind, mut inner: Plan, mut conjuncts: Vec<Expr>, empty: EmptyInput) -> Result<Plan> {
    let correlated = free_columns(&inner);
    if correlated.is_empty() {
        return Ok(outer.join(kind, inner, conjunction(conjuncts)));
    }
    if graft::fits(&inner, &kind) && (kind == JoinKind::Inner || conjuncts.is_empty()) {
        return Ok(graft::graft(outer, &kind, inner).filter(Expr::and(conjuncts)));
    }
    // A shared plan is computed once, so it cannot depend on the outer row.
    inner.rewrite(&mut |plan| {
        if let Node::With { id, definition, body } = &mut plan.node
            && !free_columns(definition).is_empty()
        {
            *plan = inline(*id, definition.take(), body.take())?;
        }
        Ok(())
    })?;
    let ids = correlated.iter().map(|column| column.id).collect();
    let mut pulled = inner.clone();
    match pull_up::pull_up(&mut pulled, &ids, empty) {
        Some(predicates) => {
            conjuncts.splice(..0, predicates);
            Ok(outer.join(kind, pulled, conjunction(conjuncts)))
        }
        None => domain::join(outer, kind, inner, conjuncts, empty),
    }
}

fn is_correlated(plan: &Plan, outer: &ColumnSet) -> bool {
    let mut found = false;
    plan.visit(&mut |plan| found = found || plan.expressions().into_iter().any(|expr| reads(expr, outer)));
    found
}
