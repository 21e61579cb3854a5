//! Python functions that a client sends within its plan.

use crate::{Analyzed, Call, Expr, ExprKind, Relation};

/// A function that makes a relation.
#[derive(Clone, Debug)]
pub struct PythonRelation {
    /// See `fulmen_analyzer::embed_python`.
    pub function: Analyzed,
    /// The frames that a map is given, each with the keys that group it.
    pub inputs: Vec<(Relation, Vec<Expr>)>,
    /// Those of a table function.
    pub arguments: Vec<Expr>,
}

impl Expr {
    pub fn python_call(function: Analyzed, args: Vec<Self>) -> Self {
        // The function's own name could be that of a built-in one.
        let name = "python function".to_owned();
        ExprKind::Call(Call { name, args, python: Some(function), ..Call::default() }).into()
    }
}
