//! `JOIN .. NEAREST`, which is always exact.

use fulmen_ast as ast;
use fulmen_common::{DataType, Result};
use fulmen_functions::is_orderable;
use fulmen_plan::{CompareOp, Expr, JoinKind, SortKey, Value};

use super::joins::side_by_side;
use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::expressions::{Binder, Clause};
use crate::plans::number_rows;
use crate::scope::Bound;

const MAX_COUNT: u32 = 100_000;

impl Analyzer<'_> {
    pub(super) fn nearest(&self, nearest: &ast::Nearest, environment: Environment<'_>) -> Result<Bound> {
        let kind = match nearest.kind {
            ast::JoinKind::Inner => JoinKind::Inner,
            ast::JoinKind::Left => JoinKind::Left,
            _ => return Err(errors::NEAREST_JOIN_TYPE.error("NEAREST takes an inner or a left join.")),
        };
        if !(1..=MAX_COUNT).contains(&nearest.count) {
            return Err(errors::NEAREST_COUNT.error(format!("NEAREST keeps from 1 to {MAX_COUNT} rows.")));
        }
        let (left, mut right) =
            (self.relation(&nearest.left, environment)?, self.relation(&nearest.right, environment)?);
        right.scope.make_nullable();
        let scope = side_by_side(left.scope, right.scope);
        let mut ranking = Binder::new(self, environment, &scope, Clause::Other).bind(&nearest.ranking)?;
        if !is_orderable(&ranking.data_type) {
            return Err(errors::NEAREST_RANKING.error(format!("A {} has no order.", ranking.data_type.sql())));
        }
        let (left, row) = number_rows(left.plan, &[], Vec::new());
        let (left, right) = self.attach_to_sides(left, right.plan, std::slice::from_mut(&mut ranking))?;
        let pairs = left.join(kind, right, Some(ranking.clone().is_not_null()));
        let order = SortKey { expr: ranking, descending: nearest.largest, nulls_first: false };
        let (ranked, rank) = number_rows(pairs, &[row], vec![order]);
        let count = Expr::literal(Value::Integer(nearest.count.into()), DataType::Int);
        Ok(Bound { plan: ranked.filter(Expr::compare(CompareOp::LtEq, rank.expr(), count)), scope })
    }
}
