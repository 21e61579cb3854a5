//! XPath's functions.

use fulmen_common::Result;
use itertools::Itertools;

use super::eval::{Context, Object};
use crate::xml::tree::local_name;

/// Each name with the least and the most arguments.
#[rustfmt::skip]
const FUNCTIONS: [(&str, usize, usize); 25] = [
    ("boolean", 1, 1), ("ceiling", 1, 1), ("concat", 2, usize::MAX), ("contains", 2, 2), ("count", 1, 1),
    ("false", 0, 0), ("floor", 1, 1), ("last", 0, 0), ("local-name", 0, 1), ("name", 0, 1), ("namespace-uri", 0, 1),
    ("normalize-space", 0, 1), ("not", 1, 1), ("number", 0, 1), ("position", 0, 0), ("round", 1, 1),
    ("starts-with", 2, 2), ("string", 0, 1), ("string-length", 0, 1), ("substring", 2, 3), ("substring-after", 2, 2),
    ("substring-before", 2, 2), ("sum", 1, 1), ("translate", 3, 3), ("true", 0, 0),
];

#[derive(Clone, Copy)]
pub struct Function(&'static str);

impl Function {
    pub fn named(name: &str, arguments: usize) -> Option<Self> {
        FUNCTIONS.iter().find(|it| it.0 == name && (it.1..=it.2).contains(&arguments)).map(|it| Self(it.0))
    }
}

fn round(value: f64) -> f64 {
    (value + 0.5).floor()
}

impl Context<'_> {
    pub fn call(&self, Function(name): Function, mut args: Vec<Object>) -> Result<Object> {
        if args.is_empty() {
            args.push(Object::Nodes(vec![self.node]));
        }
        let (string, number) =
            (|index: usize| args[index].string(self.tree), |index: usize| args[index].number(self.tree));
        let nodes = || args[0].clone().nodes();
        let node_name = || nodes().map(|nodes| nodes.first().map_or("", |&first| self.tree.nodes[first].name));
        Ok(match name {
            "true" | "false" => Object::Boolean(name == "true"),
            "boolean" | "not" => Object::Boolean(args[0].boolean() == (name == "boolean")),
            "contains" => Object::Boolean(string(0).contains(&string(1))),
            "starts-with" => Object::Boolean(string(0).starts_with(&string(1))),
            "last" => Object::Number(self.size as f64),
            "position" => Object::Number(self.position as f64),
            "count" => Object::Number(nodes()?.len() as f64),
            "sum" => Object::Number(
                nodes()?.into_iter().fold(0.0, |sum, it| sum + Object::Nodes(vec![it]).number(self.tree)),
            ),
            "number" => Object::Number(number(0)),
            "ceiling" => Object::Number(number(0).ceil()),
            "floor" => Object::Number(number(0).floor()),
            "round" => Object::Number(round(number(0))),
            "string-length" => Object::Number(string(0).chars().count() as f64),
            "name" => Object::String(node_name()?.to_owned()),
            "local-name" => Object::String(local_name(node_name()?).to_owned()),
            "namespace-uri" => Object::String(String::new()),
            "concat" => Object::String((0..args.len()).map(string).collect()),
            "normalize-space" => Object::String(string(0).split_ascii_whitespace().join(" ")),
            "substring-before" => Object::String(string(0).split_once(&string(1)).unwrap_or_default().0.to_owned()),
            "substring-after" => Object::String(string(0).split_once(&string(1)).unwrap_or_default().1.to_owned()),
            "substring" => {
                let start = round(number(1));
                let kept = start..if args.len() > 2 { start + round(number(2)) } else { f64::INFINITY };
                Object::String(
                    string(0).chars().zip(1..).filter(|it| kept.contains(&f64::from(it.1))).map(|it| it.0).collect(),
                )
            }
            "translate" => {
                let (from, to) = (string(1), string(2));
                let replace = |character| {
                    from.chars().position(|it| it == character).map_or(Some(character), |at| to.chars().nth(at))
                };
                Object::String(string(0).chars().filter_map(replace).collect())
            }
            _ => Object::String(string(0)),
        })
    }
}
