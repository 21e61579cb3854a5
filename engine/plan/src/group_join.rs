//! Aggregates whose groups are the build rows of the join beneath them.

use crate::{Aggregate, ColumnId, Expr, Join, JoinKind, NamedExpr, Node, Plan, Side};

/// If no two build rows have equal join keys, each build row is one group.
pub struct GroupJoin<'a> {
    pub plan: &'a Plan,
    pub join: &'a Join,
    /// Where each of the aggregate's keys is found in a build row.
    pub keys: Vec<GroupKey>,
}

#[derive(Clone, Copy)]
pub enum GroupKey {
    /// The join's key at this position.
    JoinKey(usize),
    /// Another column of the build side.
    Column(ColumnId),
}

impl Aggregate {
    /// The join whose keys are all among this aggregate's, if the other keys come from its build side.
    pub fn group_join(&self) -> Option<GroupJoin<'_>> {
        let plan = match &self.input.node {
            Node::Project { input, exprs } if exprs.iter().all(NamedExpr::is_pass_through) => input,
            _ => &self.input,
        };
        let Node::Join(join) = &plan.node else { return None };
        let is_inner = match (&join.kind, join.build) {
            (JoinKind::Inner, _) => true,
            (JoinKind::Left, Side::Left) | (JoinKind::Right, Side::Right) => false,
            _ => return None,
        };
        let built = join.sides().0.output_ids();
        let find = |key: &Expr| {
            // Equal floats and nested values may still differ, as 0.0 and -0.0 do.
            if key.data_type.is_floating() || key.data_type.is_nested() {
                return None;
            }
            let position = join
                .keys
                .iter()
                .map(|own| own.sides(join.build))
                .position(|(build, probe)| build == key || (is_inner && probe == key));
            position.map(GroupKey::JoinKey).or(key.as_column().filter(|id| built.contains(id)).map(GroupKey::Column))
        };
        let keys: Vec<_> = self.keys.iter().map(|key| &key.expr).map(find).collect::<Option<_>>()?;
        let is_grouped = |position| keys.iter().any(|key| matches!(key, GroupKey::JoinKey(own) if *own == position));
        (!join.keys.is_empty() && (0..join.keys.len()).all(is_grouped)).then_some(GroupJoin { plan, join, keys })
    }
}
