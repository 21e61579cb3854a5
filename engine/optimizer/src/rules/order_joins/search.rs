//! Finds the cheapest bushy tree by dynamic programming over connected sets of relations. A larger graph is first
//! shrunk by making its most promising joins greedily.

use std::rc::Rc;

use fulmen_common::{Error, Result};
use fulmen_plan::JoinKind;
use itertools::Itertools;

use super::graph::{Graph, Link, Set, contains};
use crate::cost::{self, Rows};
use crate::plans::drops_unmatched;

/// The search takes up to 3 to the power of this many steps.
const MAX_EXHAUSTIVE: usize = 9;

#[derive(Clone)]
pub struct Tree {
    pub set: Set,
    pub inputs: Option<Rc<(Tree, Tree)>>,
    rows: Rows,
    cost: f64,
}

pub fn best_tree(graph: &Graph) -> Result<Tree> {
    let leaf = |(index, relation): (usize, &super::graph::Relation)| {
        let set = 1 << index;
        Tree { set, inputs: None, rows: Rows { count: graph.rows(set), width: relation.width }, cost: 0.0 }
    };
    let mut trees: Vec<_> = graph.relations.iter().enumerate().map(leaf).collect();
    let mut sizes = Sizes::default();
    while trees.len() > MAX_EXHAUSTIVE {
        if !join_greedily(graph, &mut trees, &mut sizes, false) && !join_greedily(graph, &mut trees, &mut sizes, true) {
            break;
        }
    }
    (trees.len() <= MAX_EXHAUSTIVE)
        .then(|| exhaustive(graph, &trees, false).or_else(|| exhaustive(graph, &trees, true)))
        .flatten()
        .ok_or_else(|| Error::internal("A region of joins has no valid order."))
}

type Sizes = foldhash::HashMap<Set, f64>;

/// Makes the join whose cost and output are smallest.
fn join_greedily(graph: &Graph, trees: &mut Vec<Tree>, sizes: &mut Sizes, crosses: bool) -> bool {
    let mut best: Option<(f64, Tree)> = None;
    for (left, right) in trees.iter().array_combinations().map(|[left, right]| ordered(graph, left, right)) {
        let set = left.set | right.set;
        let mut rows = || *sizes.entry(set).or_insert_with(|| graph.rows(set));
        let Some(cost) = join_cost(graph, left, right, &mut rows, crosses) else { continue };
        // The work on the larger input has to be done once in any order; what counts is how much of it is left.
        let score = rows() / left.rows.count.max(right.rows.count) * cost.sqrt().sqrt();
        if best.as_ref().is_none_or(|(best, _)| score < *best) {
            best = Some((score, joined(graph, left, right, rows(), cost)));
        }
    }
    let Some((_, best)) = best else { return false };
    trees.retain(|tree| tree.set & best.set == 0);
    trees.push(best);
    true
}

fn exhaustive(graph: &Graph, units: &[Tree], crosses: bool) -> Option<Tree> {
    let mut best: Vec<Option<Tree>> = vec![None; 1 << units.len()];
    for subset in 1..best.len() {
        if subset.is_power_of_two() {
            best[subset] = Some(units[subset.trailing_zeros() as usize].clone());
            continue;
        }
        let mut size = None;
        let mut cheapest: Option<(f64, &Tree, &Tree, f64, f64)> = None;
        // Each split is seen once, with the lowest unit in `rest`.
        let upper = subset & (subset - 1);
        for part in std::iter::successors(Some(upper), |part| Some((part - 1) & upper).filter(|part| *part != 0)) {
            let (Some(rest), Some(part)) = (&best[subset ^ part], &best[part]) else { continue };
            let (left, right) = ordered(graph, rest, part);
            let mut rows = || *size.get_or_insert_with(|| graph.rows(left.set | right.set));
            let Some(cost) = join_cost(graph, left, right, &mut rows, crosses) else { continue };
            let total = left.cost + right.cost + cost;
            if cheapest.is_none_or(|(least, ..)| total < least) {
                cheapest = Some((total, left, right, rows(), cost));
            }
        }
        best[subset] = cheapest.map(|(_, left, right, rows, cost)| joined(graph, left, right, rows, cost));
    }
    best.pop().flatten()
}

/// An attachment, or else the smaller input, goes on the right.
fn ordered<'t>(graph: &Graph, first: &'t Tree, second: &'t Tree) -> (&'t Tree, &'t Tree) {
    let rank = |tree: &Tree| if graph.attachment(tree.set).is_some() { 0.0 } else { tree.rows.count };
    if rank(first) >= rank(second) { (first, second) } else { (second, first) }
}

/// The cost of this one join, if it is allowed.
fn join_cost(graph: &Graph, left: &Tree, right: &Tree, rows: &mut dyn FnMut() -> f64, crosses: bool) -> Option<f64> {
    if graph.attachment(left.set).is_some() {
        return None;
    }
    let (candidates, filters) = match graph.attachment(right.set) {
        Some(attachment) if !contains(left.set, attachment.requires) => return None,
        Some(attachment) => {
            let pairs = attachment.key_selectivity.map(|selectivity| selectivity * left.rows.count * right.rows.count);
            (
                pairs.map(|pairs| cost::examined_pairs(&attachment.kind, pairs, left.rows, right.rows)),
                drops_unmatched(&attachment.kind),
            )
        }
        None => match graph.link(left.set, right.set) {
            (Link::Keys, selectivity) => (Some(rows() / selectivity.max(1e-9)), (true, true)),
            (Link::Nothing, _) if !crosses => return None,
            _ => (None, (false, false)),
        },
    };
    Some(cost::join(left.rows, right.rows, candidates, filters).1)
}

fn joined(graph: &Graph, left: &Tree, right: &Tree, count: f64, cost: f64) -> Tree {
    let added = match graph.attachment(right.set) {
        Some(attachment) if attachment.kind != JoinKind::Left => 0.0,
        // One of the keys is no longer needed.
        _ => (right.rows.width - 1.0).max(0.0),
    };
    Tree {
        set: left.set | right.set,
        inputs: Some(Rc::new((left.clone(), right.clone()))),
        rows: Rows { count, width: left.rows.width + added },
        cost: left.cost + right.cost + cost,
    }
}
