//! Parses an XPath.

use super::functions::Function;
use crate::xml::tree::{Kind, is_in_name, is_name};

/// The most operands in a path. Java allows 100 operators.
const MAX_OPERANDS: usize = 500;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Operator {
    Or,
    And,
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
    Union,
}

/// The loosest first. Of two that begin alike, the longer is first.
const LEVELS: [&[(&str, Operator)]; 7] = [
    &[("or", Operator::Or)],
    &[("and", Operator::And)],
    &[("=", Operator::Equal), ("!=", Operator::NotEqual)],
    &[("<=", Operator::LessOrEqual), (">=", Operator::GreaterOrEqual), ("<", Operator::Less), (">", Operator::Greater)],
    &[("+", Operator::Add), ("-", Operator::Subtract)],
    &[("*", Operator::Multiply), ("div", Operator::Divide), ("mod", Operator::Remainder)],
    &[("|", Operator::Union)],
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Axis {
    Ancestor,
    AncestorOrSelf,
    Attribute,
    Child,
    Descendant,
    DescendantOrSelf,
    Following,
    FollowingSibling,
    Parent,
    Preceding,
    PrecedingSibling,
    Same,
}

const AXES: [(&str, Axis); 12] = [
    ("ancestor", Axis::Ancestor),
    ("ancestor-or-self", Axis::AncestorOrSelf),
    ("attribute", Axis::Attribute),
    ("child", Axis::Child),
    ("descendant", Axis::Descendant),
    ("descendant-or-self", Axis::DescendantOrSelf),
    ("following", Axis::Following),
    ("following-sibling", Axis::FollowingSibling),
    ("parent", Axis::Parent),
    ("preceding", Axis::Preceding),
    ("preceding-sibling", Axis::PrecedingSibling),
    ("self", Axis::Same),
];

const NODE_TYPES: [(&str, Option<Kind>); 4] = [
    ("node", None),
    ("text", Some(Kind::Text)),
    ("comment", Some(Kind::Comment)),
    ("processing-instruction", Some(Kind::Instruction)),
];

pub struct Step {
    pub axis: Axis,
    pub kind: Option<Kind>,
    pub name: Option<String>,
    pub predicates: Vec<Expr>,
}

impl Step {
    fn any(axis: Axis) -> Self {
        Self { axis, kind: None, name: None, predicates: Vec::new() }
    }
}

pub enum Expr {
    Number(f64),
    Literal(String),
    Root,
    Current,
    Negate(Box<Expr>),
    Binary(Operator, Box<[Expr; 2]>),
    Call(Function, Vec<Expr>),
    Filter(Box<Expr>, Vec<Expr>),
    Path(Box<Expr>, Vec<Step>),
}

pub fn parse(text: &str) -> Option<Expr> {
    let mut parser = Parser { rest: text.trim_start(), operands: 0 };
    parser.binary(0).filter(|_| parser.rest.is_empty())
}

/// `rest` never begins with a space.
#[derive(Clone, Copy)]
struct Parser<'a> {
    rest: &'a str,
    operands: usize,
}

impl<'a> Parser<'a> {
    fn take(&mut self, length: usize) -> &'a str {
        let (taken, rest) = self.rest.split_at(length);
        self.rest = rest.trim_start();
        taken
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.starts_with(token) && !self.take(token.len()).is_empty()
    }

    fn name(&mut self) -> Option<&'a str> {
        let name = &self.rest[..self.rest.find(|it| !is_in_name(it)).unwrap_or(self.rest.len())];
        let name = name.split_once("::").map_or(name, |(axis, _)| axis);
        is_name(name).then(|| self.take(name.len()))
    }

    fn literal(&mut self) -> Option<&'a str> {
        let quote = self.rest.chars().next().filter(|first| matches!(first, '"' | '\''))?;
        let length = self.rest[1..].find(quote)?;
        Some(&self.take(length + 2)[1..=length])
    }

    #[recursive::recursive]
    fn binary(&mut self, level: usize) -> Option<Expr> {
        let Some(operators) = LEVELS.get(level) else { return self.operand() };
        let mut left = self.binary(level + 1)?;
        while let Some((_, operator)) = operators.iter().find(|(token, _)| self.eat(token)) {
            left = Expr::Binary(*operator, [left, self.binary(level + 1)?].into());
        }
        Some(left)
    }

    fn operand(&mut self) -> Option<Expr> {
        self.operands = Some(self.operands + 1).filter(|&operands| operands <= MAX_OPERANDS)?;
        if self.eat("-") {
            return Some(Expr::Negate(self.binary(LEVELS.len() - 1)?.into()));
        }
        let (mut steps, mut ahead) = (Vec::new(), *self);
        let is_call = ahead.name().is_some_and(|name| NODE_TYPES.iter().all(|it| it.0 != name)) && ahead.eat("(");
        let is_number = self.rest.strip_prefix('.').unwrap_or(self.rest).starts_with(|it: char| it.is_ascii_digit());
        let start = if is_call || is_number || self.rest.starts_with(['(', '"', '\'']) {
            let (primary, predicates) = (self.primary(is_number)?, self.predicates()?);
            if predicates.is_empty() { primary } else { Expr::Filter(primary.into(), predicates) }
        } else if let Some(rest) = self.rest.strip_prefix('/') {
            if !rest.trim_start().starts_with(|it| is_in_name(it) || "/@*".contains(it)) {
                self.take(1);
            }
            Expr::Root
        } else {
            steps.push(self.step()?);
            Expr::Current
        };
        while self.rest.starts_with('/') {
            if self.eat("//") {
                steps.push(Step::any(Axis::DescendantOrSelf));
            } else {
                self.take(1);
            }
            steps.push(self.step()?);
        }
        Some(if steps.is_empty() { start } else { Expr::Path(start.into(), steps) })
    }

    fn primary(&mut self, is_number: bool) -> Option<Expr> {
        if is_number {
            let length = self.rest.bytes().take_while(|byte| byte.is_ascii_digit() || *byte == b'.').count();
            return self.take(length).parse().ok().map(Expr::Number);
        }
        if self.eat("(") {
            return self.binary(0).filter(|_| self.eat(")"));
        }
        let Some(name) = self.name() else { return self.literal().map(|text| Expr::Literal(text.to_owned())) };
        let mut args = Vec::new();
        self.eat("(");
        while !self.eat(")") {
            if !args.is_empty() && !self.eat(",") {
                return None;
            }
            args.push(self.binary(0)?);
        }
        Some(Expr::Call(Function::named(name, args.len())?, args))
    }

    fn predicates(&mut self) -> Option<Vec<Expr>> {
        let mut predicates = Vec::new();
        while self.eat("[") {
            predicates.push(self.binary(0).filter(|_| self.eat("]"))?);
        }
        Some(predicates)
    }

    fn step(&mut self) -> Option<Step> {
        if let Some((_, axis)) = [("..", Axis::Parent), (".", Axis::Same)].into_iter().find(|it| self.eat(it.0)) {
            return Some(Step { predicates: self.predicates()?, ..Step::any(axis) });
        }
        let mut ahead = *self;
        let axis = match ahead.name().filter(|_| ahead.eat("::")) {
            Some(name) => {
                *self = ahead;
                AXES.iter().find(|axis| axis.0 == name)?.1
            }
            None if self.eat("@") => Axis::Attribute,
            None => Axis::Child,
        };
        let mut kind = Some(if axis == Axis::Attribute { Kind::Attribute } else { Kind::Element });
        let mut name = if self.eat("*") { None } else { Some(self.name()?) };
        if self.eat("(") {
            kind = NODE_TYPES.iter().find(|node_type| Some(node_type.0) == name)?.1;
            name = self.literal();
            self.eat(")").then_some(())?;
        }
        Some(Step { axis, kind, name: name.map(str::to_owned), predicates: self.predicates()? })
    }
}
