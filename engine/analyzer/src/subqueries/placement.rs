//! The places where Spark refuses a subquery or an outer column.

use fulmen_common::Result;
use fulmen_plan::{ColumnSet, Expr, Plan};

use super::{Form, reads_both_sides};
use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::plans::{free_columns, reads};

impl Environment<'_> {
    fn outer_ids(self) -> ColumnSet {
        self.outer.iter().flat_map(|outer| outer.scope.attributes()).map(|attribute| attribute.column.id).collect()
    }

    pub fn refuse_outer_columns<'e>(self, exprs: impl IntoIterator<Item = &'e Expr>, place: &str) -> Result<()> {
        let outer = self.outer_ids();
        if !outer.is_empty() && exprs.into_iter().any(|expr| reads(expr, &outer)) {
            return Err(errors::CORRELATED_REFERENCE.error(format!("A subquery cannot read outer columns in {place}.")));
        }
        Ok(())
    }

    /// For a side of a join whose rows matter even where they are missing.
    pub fn refuse_correlated_side(self, side: &Plan) -> Result<()> {
        let outer = self.outer_ids();
        if !outer.is_empty() && free_columns(side).iter().any(|column| outer.contains(&column.id)) {
            let message = "This side of an outer, semi or anti join cannot read the columns of an outer query.";
            return Err(errors::OUTER_COLUMN_PLACE.error(message));
        }
        Ok(())
    }
}

impl Analyzer<'_> {
    pub fn has_correlated_scalar(&self, expr: &Expr) -> bool {
        expr.any(&|part| {
            self.subquery_at(part).is_some_and(|subquery| {
                matches!(subquery.form, Form::Scalar)
                    && !subquery.in_function
                    && !free_columns(&subquery.plan).is_empty()
            })
        })
    }

    pub fn refuse_correlated_scalar(&self, expr: &Expr, place: &str) -> Result<()> {
        if self.has_correlated_scalar(expr) {
            return Err(
                errors::CORRELATED_SCALAR.error(format!("A correlated scalar subquery cannot stand in {place}."))
            );
        }
        Ok(())
    }

    pub fn refuse_membership(&self, expr: &Expr, place: &str) -> Result<()> {
        if expr.any(&|part| self.subquery_at(part).is_some_and(|subquery| matches!(subquery.form, Form::Membership(_))))
        {
            return Err(errors::MEMBERSHIP_PLACE.error(format!("An IN or EXISTS subquery cannot stand in {place}.")));
        }
        Ok(())
    }

    pub fn check_join_condition(&self, condition: &Expr, left: &Plan, right: &Plan) -> Result<()> {
        if !self.has_subquery(condition) {
            return Ok(());
        }
        self.refuse_correlated_scalar(condition, "a join's condition")?;
        let sides = [left.output_ids(), right.output_ids()];
        let reads_both = |part: &Expr| {
            let read = self.columns_through_subqueries(part);
            sides.iter().all(|side| read.iter().any(|column| side.contains(&column.id)))
        };
        if condition.any(&|part| self.subquery_at(part).is_some() && reads_both(part)) {
            return Err(reads_both_sides());
        }
        Ok(())
    }
}
