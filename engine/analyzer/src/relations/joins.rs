//! Joins.

use fulmen_ast::{self as ast, JoinCondition};
use fulmen_common::Result;
use fulmen_plan::{Apply, Column, Expr, JoinKind, NamedExpr, Node, Operation, Plan};
use itertools::Itertools;

use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::expressions::{Binder, Clause};
use crate::plans::{conjunction, extend, has_at_most_one_row, is_deterministic};
use crate::scope::{Attribute, Bound, Scope};

impl Analyzer<'_> {
    pub(super) fn join(&self, join: &ast::Join, environment: Environment<'_>) -> Result<Bound> {
        let mut kind = match join.kind {
            ast::JoinKind::Inner => JoinKind::Inner,
            ast::JoinKind::Left => JoinKind::Left,
            _ if join.lateral => {
                return Err(errors::LATERAL_JOIN_TYPE.error("A lateral join is an inner, cross or left join."));
            }
            ast::JoinKind::Right => JoinKind::Right,
            ast::JoinKind::Full => JoinKind::Full,
            ast::JoinKind::Semi => JoinKind::Semi,
            ast::JoinKind::Anti => JoinKind::Anti,
        };
        let Bound { plan: left_plan, scope: mut left } = self.relation(&join.left, environment)?;
        let lateral = Binder::new(self, environment, &left, Clause::Other);
        let outer = if join.lateral { Some(&lateral) } else { environment.outer };
        let Bound { plan: right_plan, scope: mut right } =
            self.relation(&join.right, Environment { outer, ..environment })?;

        // Without `ON`, Spark drops the rows for which a lateral generator gives nothing, even from a left join.
        if join.lateral && matches!(join.condition, JoinCondition::None) && is_generator_call(&right_plan) {
            kind = JoinKind::Inner;
        }
        let may_lack_rows = [
            (&left_plan, matches!(kind, JoinKind::Right | JoinKind::Full)),
            (&right_plan, !matches!(kind, JoinKind::Inner | JoinKind::Right) && !join.lateral),
        ];
        for (side, _) in may_lack_rows.into_iter().filter(|(_, optional)| *optional) {
            environment.refuse_level_in(side, "on this side of an outer, semi or anti join")?;
            environment.refuse_correlated_side(side)?;
        }
        if join.lateral && !is_deterministic(&right_plan) && !has_at_most_one_row(&left_plan) {
            return Err(errors::LATERAL_NONDETERMINISTIC.error("A lateral subquery must be deterministic."));
        }

        let keys = self.shared_keys(&join.condition, &left, &right)?;
        let conjuncts = match &join.condition {
            JoinCondition::On(condition) => {
                let both = side_by_side(left.clone(), right.clone());
                let binder = Binder::new(self, environment, &both, Clause::Other);
                let condition = binder.predicate(condition, errors::JOIN_CONDITION_TYPE)?;
                if !condition.is_deterministic() {
                    let fault = if join.lateral {
                        errors::LATERAL_CONDITION_NONDETERMINISTIC
                    } else {
                        errors::NONDETERMINISTIC
                    };
                    return Err(fault.error("A join's condition must be deterministic."));
                }
                self.check_join_condition(&condition, &left_plan, &right_plan)?;
                condition.into_conjuncts()
            }
            _ => keys
                .iter()
                .map(|(left, right)| {
                    let operands = crate::characters::pad_operands(
                        &self.typer,
                        "=",
                        vec![left.expr(), right.expr()],
                        &[Some(left), Some(right)],
                    )?;
                    self.typer.call("=", operands)
                })
                .collect::<Result<_>>()?,
        };
        let mut plan = self.join_plans(left_plan, &kind, right_plan, conjuncts, join.lateral)?;

        if matches!(kind, JoinKind::Right | JoinKind::Full) {
            left.make_nullable();
        }
        match kind {
            _ if join.kind == ast::JoinKind::Left => right.make_nullable(),
            JoinKind::Full => right.make_nullable(),
            JoinKind::Semi | JoinKind::Anti => right = Scope::default(),
            _ => {}
        }
        let mut scope = side_by_side(left, right);
        if !keys.is_empty() {
            plan = extend(plan, self.merge_keys(&mut scope, &kind, &keys)?);
        }
        Ok(Bound { plan, scope })
    }

    fn join_plans(
        &self,
        mut left: Plan,
        kind: &JoinKind,
        mut right: Plan,
        mut conjuncts: Vec<Expr>,
        lateral: bool,
    ) -> Result<Plan> {
        let mut above = Vec::new();
        if *kind == JoinKind::Inner {
            (above, conjuncts) = conjuncts.into_iter().partition(|conjunct| self.has_subquery(conjunct));
        } else {
            (left, right) = self.attach_to_sides(left, right, &mut conjuncts)?;
        }
        let joined = match lateral {
            true => self.dependent_join(left, kind.clone(), right, conjuncts)?,
            false => left.join(kind.clone(), right, conjunction(conjuncts)),
        };
        self.filter(joined, Expr::and(above))
    }

    /// The pairs of columns that `USING` or `NATURAL` equates.
    fn shared_keys(&self, condition: &JoinCondition, left: &Scope, right: &Scope) -> Result<Vec<(Column, Column)>> {
        let names = match condition {
            JoinCondition::Using(names) => names.clone(),
            JoinCondition::Natural => {
                let shared = left
                    .columns()
                    .filter(|column| right.columns().any(|other| self.matcher.same(&column.name, &other.name)));
                shared.map(|column| column.name.to_string()).unique().collect()
            }
            _ => Vec::new(),
        };
        let find = |scope: &Scope, side: &str, name: &String| match scope
            .columns()
            .find(|column| self.matcher.same(&column.name, name))
        {
            Some(column) => Ok(column.clone()),
            None => {
                let suggestion = errors::suggest(name, scope.visible.iter().map(Attribute::quoted));
                Err(errors::UNRESOLVED_USING_COLUMN
                    .error(format!("The {side} side of the join has no column `{name}`.{suggestion}")))
            }
        };
        names.iter().map(|name| Ok((find(left, "left", name)?, find(right, "right", name)?))).collect()
    }

    /// Puts one column for each pair of keys first and hides the others. Returns the columns that this defines.
    fn merge_keys(&self, scope: &mut Scope, kind: &JoinKind, keys: &[(Column, Column)]) -> Result<Vec<NamedExpr>> {
        let (mut merged, mut defined) = (Vec::new(), Vec::new());
        for (left, right) in keys {
            let take = |key: &Column| scope.visible.iter().find(|attribute| attribute.column == *key).cloned();
            let (shown, hidden) = match (kind, take(left), take(right)) {
                (JoinKind::Right, left, right) => (right, [left, None]),
                (JoinKind::Full, Some(left), Some(right)) => {
                    let either = self.typer.call("coalesce", vec![left.column.expr(), right.column.expr()])?;
                    defined.push(NamedExpr::new(left.column.name.clone(), either));
                    (defined.last().map(|named| named.column.clone().into()), [Some(left), Some(right)])
                }
                (_, left, right) => (left, [right, None]),
            };
            merged.extend(shown);
            scope.hidden.extend(hidden.into_iter().flatten());
        }
        scope.visible.retain(|attribute| keys.iter().all(|(left, right)| ![left, right].contains(&&attribute.column)));
        scope.visible.splice(..0, merged);
        Ok(defined)
    }
}

fn is_generator_call(mut plan: &Plan) -> bool {
    while let Node::Project { input, .. } = &plan.node {
        plan = input;
    }
    matches!(&plan.node, Node::Apply(Apply { input, operation: Operation::Unnest { .. }, .. })
        if matches!(&input.node, Node::Values { columns, rows } if columns.is_empty() && rows.len() == 1))
}

pub(super) fn side_by_side(mut left: Scope, right: Scope) -> Scope {
    left.visible.extend(right.visible);
    left.hidden.extend(right.hidden);
    Scope { beneath: None, ..left }
}
