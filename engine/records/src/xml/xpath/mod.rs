//! XPath 1.0.

mod eval;
mod functions;
mod syntax;

use fulmen_common::ErrorKind::Runtime;
use fulmen_common::{Condition, Error, Result};

use self::eval::{Context, Object};
use self::syntax::Expr;
use super::tree::{Kind, Reader, Tree};
use crate::faults::{MALFORMED_RECORD, excerpt};

const INVALID_PATH: Condition = Condition::new("INVALID_PARAMETER_VALUE.PATTERN", "22023", Runtime);

pub struct XPath(Expr);

fn not_nodes() -> Error {
    INVALID_PATH.error("An XPath gives a single value where nodes are needed.")
}

impl XPath {
    pub fn parse(text: &str) -> Result<Self> {
        let invalid = || INVALID_PATH.error(format!("'{}' is not an XPath that Fulmen can evaluate.", excerpt(text)));
        syntax::parse(text).map(Self).ok_or_else(invalid)
    }

    fn evaluate<R>(&self, xml: &str, finish: impl FnOnce(Object, &Tree) -> Result<R>) -> Result<R> {
        let (mut reader, mut tree) = (Reader::new(xml), Tree::default());
        let parsed = reader.next(&mut tree, |_| true).and_then(|_| reader.next(&mut Tree::default(), |_| true));
        parsed.map_err(|cause| MALFORMED_RECORD.error(format!("`{}` cannot be searched: {cause}.", excerpt(xml))))?;
        finish(Context { tree: &tree, node: 0, position: 1, size: 1 }.evaluate(&self.0)?, &tree)
    }

    pub fn boolean(&self, xml: &str) -> Result<bool> {
        self.evaluate(xml, |object, _| Ok(object.boolean()))
    }

    pub fn number(&self, xml: &str) -> Result<f64> {
        self.evaluate(xml, |object, tree| Ok(object.number(tree)))
    }

    pub fn string(&self, xml: &str) -> Result<String> {
        self.evaluate(xml, |object, tree| Ok(object.string(tree)))
    }

    /// Visits the value of each node that matches. An element has none.
    pub fn for_each_node(&self, xml: &str, mut visit: impl FnMut(Option<&str>)) -> Result<()> {
        self.evaluate(xml, |object, tree| {
            for node in object.nodes()?.into_iter().map(|index| &tree.nodes[index]) {
                visit((!matches!(node.kind, Kind::Root | Kind::Element)).then_some(&node.text));
            }
            Ok(())
        })
    }
}
