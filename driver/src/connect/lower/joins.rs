//! Joins.

use fulmen_ast::{self as ast, AsOfDirection, JoinCondition, JoinKind, RelationKind, Transformation};
use fulmen_common::{Condition, Error, ErrorKind, Result};

use super::Lowering;
use crate::connect::conditions::invalid_plan;
use crate::connect::proto;
use crate::connect::proto::join::JoinType;

const AS_OF_DIRECTION: Condition = Condition::new("AS_OF_JOIN.UNSUPPORTED_DIRECTION", "42604", ErrorKind::Analysis);
const JOIN_TYPE: Condition = Condition::new("UNSUPPORTED_JOIN_TYPE", "0A000", ErrorKind::Analysis);

impl<'a> Lowering<'a> {
    pub(super) fn join(&self, join: &'a proto::Join) -> Result<ast::Relation> {
        let condition = match (&join.join_condition, &join.using_columns[..]) {
            (None, []) => JoinCondition::None,
            (Some(condition), []) => JoinCondition::On(self.expr(condition)?),
            (None, columns) => JoinCondition::Using(columns.to_vec()),
            (Some(_), _) => return Err(invalid_plan("a join has both a condition and columns")),
        };
        if join.join_data_type.is_some() {
            return Err(Error::unsupported("joinWith"));
        }
        let (kind, left, right) = (join_kind(join.join_type())?, self.input(&join.left)?, self.input(&join.right)?);
        Ok(RelationKind::Join(ast::Join { kind, left, right, condition, lateral: false }.into()).into())
    }

    pub(super) fn lateral_join(&self, join: &'a proto::LateralJoin) -> Result<ast::Relation> {
        let condition = self.optional(join.join_condition.as_ref())?.map_or(JoinCondition::None, JoinCondition::On);
        let (kind, left, right) = (join_kind(join.join_type())?, self.input(&join.left)?, self.input(&join.right)?);
        Ok(RelationKind::Join(ast::Join { kind, left, right, condition, lateral: true }.into()).into())
    }

    pub(super) fn as_of_join(&self, join: &'a proto::AsOfJoin) -> Result<ast::Relation> {
        let direction = match join.direction.to_lowercase().as_str() {
            "backward" => AsOfDirection::Backward,
            "forward" => AsOfDirection::Forward,
            "nearest" => AsOfDirection::Nearest,
            other => return Err(AS_OF_DIRECTION.error(format!("'{other}' is not backward, forward or nearest."))),
        };
        let as_of = ast::AsOfJoin {
            right: self.input(&join.right)?,
            kind: inner_or_left(&join.join_type)?,
            keys: (self.operand(join.left_as_of.as_ref())?, self.operand(join.right_as_of.as_ref())?),
            condition: self.optional(join.join_expr.as_ref())?,
            using: join.using_columns.clone(),
            tolerance: self.optional(join.tolerance.as_ref())?,
            allow_exact_matches: join.allow_exact_matches,
            direction,
        };
        Ok(self.input(&join.left)?.transform(Transformation::AsOfJoin(as_of.into())))
    }

    /// An approximate search may give the exact answer, so the mode changes nothing.
    pub(super) fn nearest_by_join(&self, join: &'a proto::NearestByJoin) -> Result<ast::Relation> {
        let largest = match join.direction.to_lowercase().as_str() {
            "similarity" => true,
            "distance" => false,
            other => return Err(invalid_plan(format_args!("'{other}' is neither distance nor similarity"))),
        };
        let count = u32::try_from(join.num_results).ok().filter(|count| *count > 0);
        let nearest = ast::Nearest {
            kind: inner_or_left(&join.join_type)?,
            left: self.input(&join.left)?,
            right: self.input(&join.right)?,
            count: count.ok_or_else(|| invalid_plan("a join asks for no results"))?,
            ranking: self.operand(join.ranking_expression.as_ref())?,
            largest,
        };
        Ok(RelationKind::Nearest(nearest.into()).into())
    }
}

fn inner_or_left(name: &str) -> Result<JoinKind> {
    match name.to_lowercase().replace('_', "").as_str() {
        "inner" => Ok(JoinKind::Inner),
        "left" | "leftouter" => Ok(JoinKind::Left),
        _ => Err(JOIN_TYPE.error(format!("This join is inner or left, not '{name}'."))),
    }
}

fn join_kind(kind: JoinType) -> Result<JoinKind> {
    Ok(match kind {
        JoinType::Inner | JoinType::Cross => JoinKind::Inner,
        JoinType::LeftOuter => JoinKind::Left,
        JoinType::RightOuter => JoinKind::Right,
        JoinType::FullOuter => JoinKind::Full,
        JoinType::LeftSemi => JoinKind::Semi,
        JoinType::LeftAnti => JoinKind::Anti,
        JoinType::Unspecified => return Err(invalid_plan("a join has no type")),
    })
}
