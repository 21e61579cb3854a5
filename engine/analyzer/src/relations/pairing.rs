//! DataFrames' ways to pair each row with one other: the as-of join and `zip`.

use fulmen_ast::{self as ast, AsOfDirection};
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType, Result};
use fulmen_functions::fold;
use fulmen_plan::fingerprint::Fingerprinter;
use fulmen_plan::partitions::{int, stateful_call};
use fulmen_plan::{CompareOp, Expr, JoinKind, NamedExpr, Node, Plan, SortKey, Value};

use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::expressions::{Binder, Clause};
use crate::plans::{case, extend, number_rows};
use crate::scope::{Bound, Scope};

const NEGATIVE_TOLERANCE: Condition = Condition::new("AS_OF_JOIN.TOLERANCE_IS_NON_NEGATIVE", "42604", Analysis);
const VARYING_TOLERANCE: Condition = Condition::new("AS_OF_JOIN.TOLERANCE_IS_UNFOLDABLE", "42604", Analysis);
const NOT_MERGEABLE: Condition = Condition::new("ZIP_PLANS_NOT_MERGEABLE", "42K03", Analysis);

fn beside(left: &Scope, right: &Scope) -> Scope {
    Scope { visible: [&left.visible[..], &right.visible].concat(), ..Scope::default() }
}

impl Analyzer<'_> {
    /// Joins each row with all its candidates, and keeps the closest.
    pub(super) fn as_of_join(&self, left: Bound, join: &ast::AsOfJoin, environment: Environment<'_>) -> Result<Bound> {
        let mut right = self.relation(&join.right, environment)?;
        let bind = |scope: &Scope, expr: &ast::Expr| Binder::new(self, environment, scope, Clause::Other).bind(expr);
        let call = |name: &str, first: &Expr, second: &Expr| self.typer.call(name, vec![first.clone(), second.clone()]);
        let (own, other) = (bind(&left.scope, &join.keys.0)?, bind(&right.scope, &join.keys.1)?);

        let mut conditions = Vec::new();
        for name in join.using.iter().map(ast::Expr::column) {
            conditions.push(call("=", &bind(&left.scope, &name)?, &bind(&right.scope, &name)?)?);
        }
        if let Some(condition) = &join.condition {
            let both = beside(&left.scope, &right.scope);
            let binder = Binder::new(self, environment, &both, Clause::Other);
            conditions.push(binder.predicate(condition, errors::JOIN_CONDITION_TYPE)?);
        }
        let at_least = if join.allow_exact_matches { ">=" } else { ">" };
        conditions.push(match join.direction {
            AsOfDirection::Backward => call(at_least, &own, &other)?,
            AsOfDirection::Forward => call(at_least, &other, &own)?,
            AsOfDirection::Nearest => Expr::or([call(at_least, &own, &other)?, call(">", &other, &own)?]),
        });
        if let Some(tolerance) = &join.tolerance {
            let tolerance = bind(&Scope::default(), tolerance)?;
            match fold(&tolerance)?.ok_or_else(|| VARYING_TOLERANCE.error("The tolerance must be a constant."))? {
                Value::Integer(..0) | Value::Decimal(..0) => Err(()),
                Value::Float(value) if value.get() < 0.0 => Err(()),
                _ => Ok(()),
            }
            .map_err(|()| NEGATIVE_TOLERANCE.error("The tolerance cannot be negative."))?;
            if join.direction != AsOfDirection::Forward {
                conditions.push(call(at_least, &other, &call("-", &own, &tolerance)?)?);
            }
            if join.direction != AsOfDirection::Backward {
                conditions.push(call(at_least, &call("+", &own, &tolerance)?, &other)?);
            }
        }
        let distance = match join.direction {
            AsOfDirection::Nearest => {
                case(vec![(call(">", &own, &other)?, call("-", &own, &other)?)], call("-", &other, &own)?)
            }
            _ => other,
        };
        let closest =
            SortKey { expr: distance, descending: join.direction == AsOfDirection::Backward, nulls_first: false };

        let row = NamedExpr::new("row", stateful_call("monotonically_increasing_id", Vec::new(), DataType::Long));
        let kind = if join.kind == ast::JoinKind::Left { JoinKind::Left } else { JoinKind::Inner };
        if kind == JoinKind::Left {
            right.scope.make_nullable();
        }
        let pairs = extend(left.plan, vec![row.clone()]).join(kind, right.plan, Some(Expr::and(conditions)));
        let (ranked, rank) = number_rows(pairs, &[row.column], vec![closest]);
        let plan = ranked.filter(Expr::compare(CompareOp::Eq, rank.expr(), int(1)));
        Ok(Bound { plan, scope: beside(&left.scope, &right.scope) })
    }

    /// Both are projections of equal plans, and so can be computed from one of those.
    pub(super) fn zip(&self, left: Bound, right: Bound) -> Result<Bound> {
        let ((base, left_steps), (copy, right_steps)) = (projections(left.plan), projections(right.plan));
        if Fingerprinter::default().fingerprint(&base) != Fingerprinter::default().fingerprint(&copy) {
            return Err(NOT_MERGEABLE.error("Only projections of one DataFrame can be zipped."));
        }
        let pairs = copy.output().into_iter().zip(base.output());
        let copies = pairs.map(|(column, source)| NamedExpr { column, expr: source.expr() }).collect();
        let steps = [copies].into_iter().chain(left_steps).chain(right_steps);
        Ok(Bound { plan: steps.fold(base, extend), scope: beside(&left.scope, &right.scope) })
    }
}

/// What lies beneath a plan's projections, and the columns that each of those defines, the lowest first.
fn projections(mut plan: Plan) -> (Plan, Vec<Vec<NamedExpr>>) {
    let mut steps = Vec::new();
    while let Node::Project { input, exprs } = &mut plan.node {
        steps.push(exprs.drain(..).filter(|named| !named.is_pass_through()).collect());
        plan = input.take();
    }
    steps.reverse();
    (plan, steps)
}
