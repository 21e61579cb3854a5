//! Finds where a shuffle by only some of its keys also serves the operators above, which then need none of their own.

use std::collections::BTreeMap;

use fulmen_plan::{ColumnId, CteId, Expr, Join, JoinKind, NamedExpr, Node, NodeId, Plan, Side};

/// Columns of a node's output by which its reader would shuffle it.
type Wish = Option<Vec<ColumnId>>;

/// For aggregates and windows, the places of those keys. They are expected to have at least `many` values.
pub(super) fn shared_keys(plan: &Plan, many: f64) -> BTreeMap<NodeId, Vec<usize>> {
    let mut finder = Finder { many, found: BTreeMap::new(), ctes: BTreeMap::new() };
    finder.visit(plan, None);
    finder.found
}

struct Finder {
    many: f64,
    found: BTreeMap<NodeId, Vec<usize>>,
    /// The shortest wish of each CTE's readers.
    ctes: BTreeMap<CteId, Vec<ColumnId>>,
}

impl Finder {
    #[recursive::recursive]
    fn visit(&mut self, plan: &Plan, wish: Wish) {
        match &plan.node {
            Node::Filter { input, .. } => self.visit(input, wish),
            Node::Project { input, exprs } => self.visit(input, sources(&wish, exprs)),
            Node::Aggregate(aggregate) => {
                let keys: Vec<_> = aggregate.keys.iter().map(|key| Some(key.column.id)).collect();
                let has_many = plan.estimated_rows.is_some_and(|groups| groups >= self.many);
                let wish = self.grant(plan, wish, &keys, has_many);
                self.visit(&aggregate.input, sources(&wish, &aggregate.keys));
            }
            // However few partitions a window has, it must bring each into one task, unless it drops rows first.
            Node::Window(window) => {
                let keys: Vec<_> = window.partition_by.iter().map(Expr::as_column).collect();
                let wish = self.grant(plan, wish, &keys, window.rank_limit.is_none() && !keys.is_empty());
                self.visit(&window.input, wish);
            }
            Node::Join(join) => {
                let has_many = distinct_keys(join, plan).is_some_and(|keys| keys >= self.many);
                for (side, input) in [(Side::Left, &join.left), (Side::Right, &join.right)] {
                    let own = || join.keys.iter().map(|key| key.sides(side).0.as_column()).collect();
                    self.visit(input, if has_many { own() } else { wish.clone().filter(|_| side != join.build) });
                }
            }
            Node::With { id, definition, body } => {
                self.visit(body, wish);
                let wish = self.ctes.remove(id);
                self.visit(definition, wish);
            }
            Node::CteRef { id, columns } => {
                let defined =
                    |id: &ColumnId| columns.iter().find(|(own, _)| own.id == *id).map(|(_, defined)| *defined);
                if let Some(wish) = wish.and_then(|wish| wish.iter().map(defined).collect::<Wish>())
                    && self.ctes.get(id).is_none_or(|known| wish.len() < known.len())
                {
                    self.ctes.insert(*id, wish);
                }
            }
            _ => plan.children().into_iter().for_each(|input| self.visit(input, None)),
        }
    }

    /// Grants a wish for some of the `keys`, and returns it. Otherwise the node may wish for them all itself.
    fn grant(&mut self, plan: &Plan, wish: Wish, keys: &[Option<ColumnId>], wishes: bool) -> Wish {
        let place = |id: &ColumnId| keys.iter().position(|key| *key == Some(*id));
        let Some(places) = wish.as_ref().and_then(|wish| wish.iter().map(place).collect()) else {
            return keys.iter().copied().collect::<Wish>().filter(|_| wishes);
        };
        self.found.insert(plan.id, places);
        wish
    }
}

/// The columns that those of `wish` are copies of.
fn sources(wish: &Wish, exprs: &[NamedExpr]) -> Wish {
    let source = |id: &ColumnId| exprs.iter().find(|named| named.column.id == *id)?.expr.as_column();
    wish.as_ref()?.iter().map(source).collect()
}

/// How many values the keys must have for the join to give so few pairs.
fn distinct_keys(join: &Join, plan: &Plan) -> Option<f64> {
    let (left, right) = (join.left.estimated_rows?, join.right.estimated_rows?);
    let pairs = matches!(join.kind, JoinKind::Inner | JoinKind::Left | JoinKind::Right | JoinKind::Full);
    let keys = (left * right / plan.estimated_rows?.max(1.0)).min(left).min(right);
    (pairs && !join.keys.is_empty()).then_some(keys)
}
