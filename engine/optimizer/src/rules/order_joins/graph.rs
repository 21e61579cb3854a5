//! A region of joins taken apart, so that it can be sized and put together in any order.

use foldhash::HashMap;
use fulmen_common::{DataType, Result};
use fulmen_plan::{ColumnId, CompareOp, Expr, Join, JoinKind, Node, Plan, Value};

use super::search::Tree;
use crate::cost::row_width;
use crate::expressions::{as_equality, conjunction, conjuncts};
use crate::plans::{filtered, is_deterministic_node, join_conjuncts};
use crate::rules::extract_join_keys::as_key;
use crate::statistics::{ColumnEstimate, Estimate, Estimator, JoinEstimate, Overlap, clamp_rows};

/// One bit per relation.
pub type Set = u64;

pub fn members(set: Set) -> impl Iterator<Item = usize> {
    std::iter::successors(Some(set), |set| Some(set & set.wrapping_sub(1)))
        .take_while(|set| *set != 0)
        .map(|set| set.trailing_zeros() as usize)
}

pub fn contains(set: Set, subset: Set) -> bool {
    set & subset == subset
}

pub struct Relation {
    plan: Plan,
    estimate: Estimate,
    /// The rows within the span of the table that it is joined to; see [`Graph::focus_dimensions`].
    focused_rows: Option<f64>,
    pub width: f64,
    pub attachment: Option<Attachment>,
}

/// How the right side of a left, semi, anti or mark join joins: alone, to any tree that has the relations it needs.
pub struct Attachment {
    pub kind: JoinKind,
    condition: Option<Expr>,
    pub requires: Set,
    /// Output rows per left row.
    factor: f64,
    pub key_selectivity: Option<f64>,
}

/// Expressions that are all equal, at most one of each relation.
#[derive(Default)]
struct Class {
    relations: Set,
    members: Vec<(usize, Expr, ColumnEstimate)>,
}

struct Predicate {
    expr: Expr,
    requires: Set,
    /// For an equality, the relations that each operand reads.
    sides: Option<(Set, Set)>,
    selectivity: f64,
}

/// What joins two trees.
#[derive(Clone, Copy)]
pub enum Link {
    Keys,
    Predicate,
    Nothing,
}

#[derive(Default)]
pub struct Graph {
    pub relations: Vec<Relation>,
    classes: Vec<Class>,
    predicates: Vec<Predicate>,
    owners: HashMap<ColumnId, usize>,
    /// The inner relations, largest table first: the order in which every set is sized.
    by_size: Vec<usize>,
}

/// Whether the node is a join that can move, or a filter over one.
pub fn is_region(plan: &Plan) -> bool {
    let top = if let Node::Filter { input, .. } = &plan.node { input } else { plan };
    matches!(&top.node, Node::Join(join) if join.kind != JoinKind::Full && join.keys.is_empty())
        && is_deterministic_node(top)
        && is_deterministic_node(plan)
}

type Order<'a> = dyn FnMut(&mut Plan) -> Result<Estimate> + 'a;

impl Graph {
    /// `order` optimizes a relation and estimates it.
    pub fn collect(region: Plan, order: &mut Order) -> Result<Self> {
        let mut graph = Self::default();
        graph.add(region, Set::BITS as usize, order)?;
        graph.rank_by_size();
        graph.focus_dimensions(order)?;
        graph.estimate_conditions();
        Ok(graph)
    }

    /// Adds the plan as at most `room` relations.
    #[recursive::recursive]
    fn add(&mut self, plan: Plan, room: usize, order: &mut Order) -> Result<Set> {
        if room < 2 || !is_region(&plan) {
            return self.add_relation(plan, order);
        }
        match plan.node {
            Node::Filter { input, predicate } => {
                let below = self.add(*input, room, order)?;
                predicate.into_conjuncts().into_iter().for_each(|conjunct| self.add_predicate(conjunct, below));
                Ok(below)
            }
            Node::Join(Join { kind: JoinKind::Right, left, right, condition, .. }) => {
                self.add(right.join(JoinKind::Left, *left, condition), room, order)
            }
            Node::Join(join) => self.add_join(join, room, order),
            node => self.add_relation(node.into(), order),
        }
    }

    fn add_join(&mut self, join: Join, room: usize, order: &mut Order) -> Result<Set> {
        // A fallible key must see the same rows as before, so its side stays in one piece.
        let (mut left_room, mut right_room, mut fallible_keys) = (room - 1, room, Vec::new());
        for conjunct in join_conjuncts(&join).iter().filter(|conjunct| conjunct.is_fallible()) {
            if let Some(key) = as_key(conjunct, &join.left.output_ids(), &join.right.output_ids()) {
                left_room = if key.left.is_fallible() { 1 } else { left_room };
                right_room = if key.right.is_fallible() { 1 } else { right_room };
                fallible_keys.push(conjunct.clone());
            }
        }
        let left = self.add(*join.left, left_room, order)?;
        if join.kind == JoinKind::Inner {
            let both = left | self.add(*join.right, right_room.min(room - left.count_ones() as usize), order)?;
            for conjunct in join.condition.into_iter().flat_map(Expr::into_conjuncts) {
                let below = if fallible_keys.contains(&conjunct) { self.read_by(&conjunct) } else { both };
                self.add_predicate(conjunct, below);
            }
            return Ok(both);
        }
        let right = self.add_relation(*join.right, order)?;
        let index = self.relations.len() - 1;
        if let JoinKind::Mark(mark) = &join.kind {
            self.owners.insert(mark.id, index);
        }
        let requires = join.condition.as_ref().map_or(left, |condition| self.required_by(condition, left) & !right);
        let requires = if requires == 0 { left } else { requires };
        self.relations[index].attachment = Some(Attachment {
            kind: join.kind,
            condition: join.condition,
            requires,
            factor: 1.0,
            key_selectivity: None,
        });
        Ok(left | right)
    }

    fn add_relation(&mut self, mut plan: Plan, order: &mut Order) -> Result<Set> {
        let estimate = order(&mut plan)?;
        let (index, output) = (self.relations.len(), plan.output());
        self.owners.extend(output.iter().map(|column| (column.id, index)));
        self.relations.push(Relation {
            plan,
            estimate,
            focused_rows: None,
            width: row_width(&output),
            attachment: None,
        });
        Ok(1 << index)
    }

    fn read_by(&self, expr: &Expr) -> Set {
        expr.columns().iter().filter_map(|id| self.owners.get(id)).fold(0, |set, index| set | 1 << index)
    }

    /// A fallible predicate waits for all the relations that were `below` it, since they may guard it.
    fn required_by(&self, predicate: &Expr, below: Set) -> Set {
        Some(self.read_by(predicate)).filter(|read| *read != 0 && !predicate.is_fallible()).unwrap_or(below)
    }

    fn add_predicate(&mut self, expr: Expr, below: Set) {
        let requires = self.required_by(&expr, below);
        let sides = as_equality(&expr).map(|(left, right, _)| (self.read_by(left), self.read_by(right)));
        let is_inner =
            |set: Set| set.is_power_of_two() && members(set).all(|index| self.relations[index].attachment.is_none());
        if let Some(((left, right, false), (left_set, right_set))) = as_equality(&expr).zip(sides)
            && is_inner(left_set)
            && is_inner(right_set)
            && left_set != right_set
            && requires == left_set | right_set
        {
            let (mut class, other) = (self.take_class(left, left_set), self.take_class(right, right_set));
            class.relations |= other.relations;
            for member in other.members {
                if class.members.iter().all(|known| known.1 != member.1) {
                    class.members.push(member);
                }
            }
            return self.classes.push(class);
        }
        self.predicates.push(Predicate { expr, requires, sides, selectivity: 1.0 });
    }

    fn take_class(&mut self, expr: &Expr, relation: Set) -> Class {
        match self.classes.iter().position(|class| class.members.iter().any(|member| member.1 == *expr)) {
            Some(position) => self.classes.remove(position),
            None => {
                let index = relation.trailing_zeros() as usize;
                Class {
                    relations: relation,
                    members: vec![(index, expr.clone(), self.relations[index].estimate.of(expr))],
                }
            }
        }
    }

    fn rank_by_size(&mut self) {
        let table_rows = |index: &usize| {
            let estimate = &self.relations[*index].estimate;
            estimate.columns.values().map(|column| column.source.rows).fold(estimate.rows, f64::max)
        };
        let mut by_size: Vec<_> =
            (0..self.relations.len()).filter(|index| self.relations[*index].attachment.is_none()).collect();
        by_size.sort_by(|left, right| table_rows(right).total_cmp(&table_rows(left)));
        for class in &mut self.classes {
            class.members.sort_by_key(|member| by_size.iter().position(|index| *index == member.0));
            // No join would compare two members of one relation.
            class.members.dedup_by(|twin, kept| {
                if twin.0 == kept.0 {
                    let expr = Expr::compare(CompareOp::Eq, kept.1.clone(), twin.1.clone());
                    self.predicates.insert(0, Predicate { expr, requires: 1 << kept.0, sides: None, selectivity: 1.0 });
                }
                twin.0 == kept.0
            });
        }
        self.by_size = by_size;
    }

    /// A table that links two others, such as a calendar, may span far more than the largest of them does. It is then
    /// estimated for that span alone, because its other keys span less there too.
    fn focus_dimensions(&mut self, order: &mut Order) -> Result<()> {
        const MIN_EXCESS: f64 = 4.0;
        for position in 0..self.classes.len() {
            let members = self.classes[position].members.clone();
            let Some((min, max)) = members[0].2.range else { continue };
            for (index, key, values) in &members[1..] {
                let is_wider = values.range.is_some_and(|range| range.1 - range.0 > MIN_EXCESS * (max - min));
                let Node::Scan(scan) = &self.relations[*index].plan.node else { continue };
                if !is_wider
                    || self.degree(*index) < 2
                    || !(key.data_type.is_integral() || key.data_type == DataType::Date)
                {
                    continue;
                }
                let bound = |op, at: f64| {
                    Expr::compare(op, key.clone(), Expr::literal(Value::Integer(at as i64), key.data_type.clone()))
                };
                let mut scan = scan.clone();
                scan.filters.extend([bound(CompareOp::GtEq, min), bound(CompareOp::LtEq, max)]);
                let focus = order(&mut Node::Scan(scan).into())?;
                for member in
                    self.classes.iter_mut().flat_map(|class| &mut class.members).filter(|member| member.0 == *index)
                {
                    member.2 = focus.of(&member.1);
                }
                self.relations[*index].focused_rows = Some(focus.rows);
            }
        }
        Ok(())
    }

    /// How many classes the relation has a member of.
    fn degree(&self, relation: usize) -> usize {
        self.classes.iter().filter(|class| class.relations & 1 << relation != 0).count()
    }

    fn estimate_conditions(&mut self) {
        for position in 0..self.predicates.len() {
            let predicate = &self.predicates[position];
            self.predicates[position].selectivity = self.columns_for(&predicate.expr, 0).selectivity(&predicate.expr);
        }
        for index in 0..self.relations.len() {
            let Some(mut attachment) = self.relations[index].attachment.take() else { continue };
            let condition = attachment.condition.clone().unwrap_or_else(|| Expr::boolean(true));
            let (left, right) = (self.columns_for(&condition, 1 << index), &self.relations[index].estimate);
            let estimate = JoinEstimate::of_condition(conjuncts(&condition), &left, right);
            attachment.factor = estimate.rows(&attachment.kind, left.rows, right.rows) / left.rows;
            attachment.key_selectivity = estimate.key_selectivity;
            self.relations[index].attachment = Some(attachment);
        }
    }

    /// The estimates of the columns that `expr` reads, but for those of `excluded` relations.
    fn columns_for(&self, expr: &Expr, excluded: Set) -> Estimate {
        let mut all = Estimate { rows: 1.0, columns: HashMap::default() };
        for id in expr.columns() {
            if let Some(index) = self.owners.get(&id).filter(|index| excluded & 1 << **index == 0) {
                let estimate = &self.relations[*index].estimate;
                all.rows = all.rows.max(estimate.rows);
                all.columns.insert(id, estimate.column(id));
            }
        }
        all
    }

    /// The rows of the join of these relations, whatever its order.
    pub fn rows(&self, set: Set) -> f64 {
        let mut rows = 1.0;
        let mut joined: Vec<Option<ColumnEstimate>> = vec![None; self.classes.len()];
        let mut keys = Vec::new();
        for index in self.by_size.iter().filter(|index| set & 1 << **index != 0) {
            keys.clear();
            for (class, values) in
                self.classes.iter().zip(&mut joined).filter(|(class, _)| class.relations & 1 << index != 0)
            {
                for (_, _, own) in class.members.iter().filter(|member| member.0 == *index) {
                    keys.extend(values.map(|values| (values, *own)));
                    *values = Some(values.map_or(*own, |values| values.shared_with(*own)));
                }
            }
            let relation = &self.relations[*index];
            rows *= relation.focused_rows.unwrap_or(relation.estimate.rows) * Overlap::of(&keys).selectivity;
        }
        for relation in members(set).map(|index| &self.relations[index]) {
            match &relation.attachment {
                Some(_) if set.is_power_of_two() => return relation.estimate.rows,
                Some(attachment) => rows *= attachment.factor,
                None => {}
            }
        }
        let applied = self.predicates.iter().filter(|predicate| contains(set, predicate.requires));
        clamp_rows(rows * applied.map(|predicate| predicate.selectivity).product::<f64>())
    }

    /// The predicates that can first be applied when the two sets are joined.
    fn predicates_between(&self, left: Set, right: Set) -> impl Iterator<Item = &Predicate> {
        let is_applied = move |set: Set, requires: Set| contains(set, requires) && self.attachment(set).is_none();
        self.predicates.iter().filter(move |predicate| {
            contains(left | right, predicate.requires)
                && !is_applied(left, predicate.requires)
                && !is_applied(right, predicate.requires)
        })
    }

    pub fn attachment(&self, set: Set) -> Option<&Attachment> {
        self.relations[set.trailing_zeros() as usize].attachment.as_ref().filter(|_| set.is_power_of_two())
    }

    /// What links two sets, and the selectivity of those predicates between them that are not keys.
    pub fn link(&self, left: Set, right: Set) -> (Link, f64) {
        let has_class = self.classes.iter().any(|class| class.relations & left != 0 && class.relations & right != 0);
        let (mut link, mut selectivity) = (if has_class { Link::Keys } else { Link::Nothing }, 1.0);
        for predicate in self.predicates_between(left, right) {
            let splits = |(a, b): (Set, Set)| a != 0 && b != 0 && contains(left, a) && contains(right, b);
            if predicate.sides.is_some_and(|(a, b)| splits((a, b)) || splits((b, a))) {
                link = Link::Keys;
            } else {
                selectivity *= predicate.selectivity;
                link = if matches!(link, Link::Keys) { link } else { Link::Predicate };
            }
        }
        (link, selectivity)
    }

    #[recursive::recursive]
    pub fn build(&mut self, tree: &Tree, estimator: &Estimator) -> Result<(Plan, Estimate)> {
        let (plan, estimate, filters) = match tree.inputs.as_deref() {
            None => {
                let own = self.predicates.iter().filter(|predicate| predicate.requires == tree.set);
                let filters = own.filter(|_| self.attachment(tree.set).is_none()).map(|own| own.expr.clone()).collect();
                let relation = &mut self.relations[tree.set.trailing_zeros() as usize];
                (relation.plan.take(), std::mem::take(&mut relation.estimate), filters)
            }
            Some((left_tree, right_tree)) => {
                let (left, right) = (self.build(left_tree, estimator)?, self.build(right_tree, estimator)?);
                let between =
                    self.predicates_between(left_tree.set, right_tree.set).map(|between| between.expr.clone());
                let (plan, filters) = match self.attachment(right_tree.set) {
                    Some(Attachment { kind, condition, .. }) => {
                        (left.0.join(kind.clone(), right.0, condition.clone()), between.collect())
                    }
                    None => {
                        let condition = conjunction(self.equalities(left_tree.set, right_tree.set).chain(between));
                        (left.0.join(JoinKind::Inner, right.0, condition), Vec::new())
                    }
                };
                let estimate = estimator.derive(&plan, vec![left.1, right.1])?;
                (plan, estimate, filters)
            }
        };
        let estimate = estimate.filtered(&filters);
        Ok((filtered(plan, filters), estimate))
    }

    fn equalities(&self, left: Set, right: Set) -> impl Iterator<Item = Expr> {
        self.classes.iter().filter_map(move |class| {
            // Keys that belong together are estimated best when they come from one relation.
            let member = |set: Set| {
                let within = class.members.iter().filter(|member| set & 1 << member.0 != 0);
                within.min_by_key(|member| std::cmp::Reverse(self.degree(member.0))).map(|member| member.1.clone())
            };
            Some(Expr::compare(CompareOp::Eq, member(left)?, member(right)?))
        })
    }
}
