//! Evaluates an XPath on a tree.

use fulmen_common::Result;
use itertools::Itertools;

use super::not_nodes;
use super::syntax::{Axis, Expr, Operator, Step};
use crate::xml::tree::{Kind, Tree, local_name};

#[derive(Clone)]
pub enum Object {
    /// In document order.
    Nodes(Vec<usize>),
    Boolean(bool),
    Number(f64),
    String(String),
}

/// All the text within a node.
pub fn string_value(tree: &Tree, index: usize) -> String {
    let node = &tree.nodes[index];
    let texts = tree.nodes[index + 1..node.end].iter().filter(|inner| inner.kind == Kind::Text);
    std::iter::once(node).chain(texts).map(|node| &*node.text).collect()
}

impl Object {
    pub fn nodes(self) -> Result<Vec<usize>> {
        if let Self::Nodes(nodes) = self { Ok(nodes) } else { Err(not_nodes()) }
    }

    pub fn boolean(&self) -> bool {
        match self {
            Self::Nodes(nodes) => !nodes.is_empty(),
            Self::Boolean(value) => *value,
            Self::Number(value) => *value != 0.0 && !value.is_nan(),
            Self::String(text) => !text.is_empty(),
        }
    }

    pub fn number(&self, tree: &Tree) -> f64 {
        match self {
            Self::Boolean(value) => f64::from(*value),
            Self::Number(value) => *value,
            _ => {
                let text = self.string(tree);
                let is_plain = text.trim().bytes().all(|byte| byte.is_ascii_digit() || b"-.".contains(&byte));
                text.trim().parse().ok().filter(|_| is_plain).unwrap_or(f64::NAN)
            }
        }
    }

    pub fn string(&self, tree: &Tree) -> String {
        match self {
            Self::Nodes(nodes) => nodes.first().map(|&first| string_value(tree, first)).unwrap_or_default(),
            Self::Boolean(value) => value.to_string(),
            Self::Number(value) => (value + 0.0).to_string().replace("inf", "Infinity"),
            Self::String(text) => text.clone(),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub tree: &'a Tree<'a>,
    pub node: usize,
    pub position: usize,
    pub size: usize,
}

impl Context<'_> {
    #[recursive::recursive]
    pub fn evaluate(&self, expr: &Expr) -> Result<Object> {
        Ok(match expr {
            Expr::Number(value) => Object::Number(*value),
            Expr::Literal(text) => Object::String(text.clone()),
            Expr::Root => Object::Nodes(vec![0]),
            Expr::Current => Object::Nodes(vec![self.node]),
            Expr::Negate(operand) => Object::Number(-self.evaluate(operand)?.number(self.tree)),
            Expr::Binary(operator, operands) => self.binary(*operator, self.evaluate(&operands[0])?, &operands[1])?,
            Expr::Call(function, args) => {
                self.call(*function, args.iter().map(|arg| self.evaluate(arg)).try_collect()?)?
            }
            Expr::Filter(input, predicates) => Object::Nodes(self.filter(self.evaluate(input)?.nodes()?, predicates)?),
            Expr::Path(start, steps) => Object::Nodes(
                steps.iter().try_fold(self.evaluate(start)?.nodes()?, |nodes, step| self.step(&nodes, step))?,
            ),
        })
    }

    fn binary(&self, operator: Operator, left: Object, right: &Expr) -> Result<Object> {
        if matches!(operator, Operator::Or | Operator::And) {
            let is_decided = left.boolean() == (operator == Operator::Or);
            return Ok(Object::Boolean(if is_decided { left.boolean() } else { self.evaluate(right)?.boolean() }));
        }
        let right = self.evaluate(right)?;
        let arithmetic =
            |apply: fn(f64, f64) -> f64| Object::Number(apply(left.number(self.tree), right.number(self.tree)));
        Ok(match operator {
            Operator::Add => arithmetic(|a, b| a + b),
            Operator::Subtract => arithmetic(|a, b| a - b),
            Operator::Multiply => arithmetic(|a, b| a * b),
            Operator::Divide => arithmetic(|a, b| a / b),
            Operator::Remainder => arithmetic(|a, b| a % b),
            Operator::Union => Object::Nodes(left.nodes()?.into_iter().merge(right.nodes()?).dedup().collect()),
            _ => {
                // Nodes satisfy a comparison if any one of them does.
                let values = |side: &Object, other: &Object| match (side, other) {
                    (Object::Nodes(_), Object::Boolean(_)) => vec![Object::Boolean(side.boolean())],
                    (Object::Nodes(nodes), _) => {
                        nodes.iter().map(|&it| Object::String(string_value(self.tree, it))).collect()
                    }
                    _ => vec![side.clone()],
                };
                let (lefts, rights) = (values(&left, &right), values(&right, &left));
                Object::Boolean(lefts.iter().cartesian_product(&rights).any(|(a, b)| self.compare(operator, a, b)))
            }
        })
    }

    fn compare(&self, operator: Operator, left: &Object, right: &Object) -> bool {
        let (a, b) = (left.number(self.tree), right.number(self.tree));
        let is_equal = || match (left, right) {
            (Object::Boolean(_), _) | (_, Object::Boolean(_)) => left.boolean() == right.boolean(),
            (Object::String(left), Object::String(right)) => left == right,
            _ => a == b,
        };
        match operator {
            Operator::Less => a < b,
            Operator::LessOrEqual => a <= b,
            Operator::Greater => a > b,
            Operator::GreaterOrEqual => a >= b,
            _ => is_equal() == (operator == Operator::Equal),
        }
    }

    fn filter(&self, mut nodes: Vec<usize>, predicates: &[Expr]) -> Result<Vec<usize>> {
        for predicate in predicates {
            let size = nodes.len();
            for (node, position) in std::mem::take(&mut nodes).into_iter().zip(1..) {
                let is_kept = match (Context { node, position, size, ..*self }).evaluate(predicate)? {
                    Object::Number(wanted) => wanted == position as f64,
                    other => other.boolean(),
                };
                nodes.extend(is_kept.then_some(node));
            }
        }
        Ok(nodes)
    }

    fn step(&self, from: &[usize], step: &Step) -> Result<Vec<usize>> {
        let mut found = std::collections::BTreeSet::new();
        for &node in from {
            let mut nodes = self.axis(node, step.axis);
            nodes.retain(|&index| {
                let node = &self.tree.nodes[index];
                // Java's parser leaves prefixes unresolved, and then matches what follows them.
                step.kind.is_none_or(|kind| kind == node.kind)
                    && step.name.as_ref().is_none_or(|it| it == local_name(node.name))
            });
            found.extend(self.filter(nodes, &step.predicates)?);
        }
        Ok(found.into_iter().collect())
    }

    /// The nearest node is first.
    fn axis(&self, from: usize, axis: Axis) -> Vec<usize> {
        let (tree, node) = (self.tree, &self.tree.nodes[from]);
        let is_content = |index: &usize| tree.nodes[*index].kind != Kind::Attribute;
        let lineage = std::iter::successors(Some(from), |&index| (index > 0).then(|| tree.nodes[index].parent));
        let siblings = || tree.children(node.parent).filter(|index| from > 0 && is_content(&from) && is_content(index));
        let is_attribute =
            |index: &usize| !is_content(index) && tree.nodes[*index].name.split(':').next() != Some("xmlns");
        match axis {
            Axis::Same => vec![from],
            Axis::Parent => lineage.skip(1).take(1).collect(),
            Axis::Ancestor => lineage.skip(1).collect(),
            Axis::AncestorOrSelf => lineage.collect(),
            Axis::Attribute => tree.children(from).filter(is_attribute).collect(),
            Axis::Child => tree.children(from).filter(is_content).collect(),
            Axis::Descendant => (from + 1..node.end).filter(is_content).collect(),
            Axis::DescendantOrSelf => (from..node.end).filter(|index| *index == from || is_content(index)).collect(),
            Axis::Following => (node.end..tree.nodes.len()).filter(is_content).collect(),
            Axis::FollowingSibling => siblings().filter(|&index| index > from).collect(),
            Axis::Preceding => {
                (0..from).rev().filter(|index| is_content(index) && tree.nodes[*index].end <= from).collect()
            }
            Axis::PrecedingSibling => siblings().filter(|&index| index < from).sorted().rev().collect(),
        }
    }
}
