//! Resolves and types the unresolved plan. The result has Spark's names, types and casts, and no subqueries.
//!
//! Each relation becomes a plan and a scope, which says what names mean above it. A plan may output more columns than
//! its scope shows, so renaming and dropping add no operators. A subquery first becomes a placeholder column, and then
//! a join beneath the operator that reads the placeholder.

mod analyzer;
mod characters;
mod collations;
mod dialect;
mod errors;
mod expressions;
mod plans;
mod python;
mod relations;
mod scope;
mod seeds;
mod subqueries;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use fulmen_ast as ast;
use fulmen_common::{DataType, Result, Settings};
use fulmen_plan::{Expr, Plan, Table, Value};

use analyzer::{Analyzer, Environment};
pub use characters::{DECLARED_TYPE, declared_type};
pub use expressions::routines::{Routine, check_routine};
pub use plans::scan;
pub use python::{PythonHost, TableAnalysis, embed_python};

/// What a session knows by name.
pub trait Catalog {
    /// The definition of a view or table: a query, which is analyzed anew, or the result of [`embed_plan`].
    fn relation(&self, name: &[String]) -> Result<Option<Arc<ast::Relation>>>;

    /// The parts that may qualify the columns of a view or table, which include its database's name.
    fn qualifier(&self, name: &[String]) -> Result<ast::Name> {
        Ok(name.to_vec())
    }

    /// A stored table, read with these options besides its own. `None` for anything else.
    fn table_with_options(&self, _name: &[String], _options: &ast::Properties) -> Result<Option<Plan>> {
        Ok(None)
    }

    /// When the statement began, and the current database. All the views that it reads see the same.
    fn occasion(&self) -> fulmen_functions::Occasion {
        Default::default()
    }

    /// The value of a session variable, as a literal.
    fn variable(&self, _name: &[String]) -> Option<Expr> {
        None
    }

    /// A function that is written in SQL.
    fn routine(&self, _name: &[String]) -> Result<Option<Routine>> {
        Ok(None)
    }

    /// What the function's body knows by name, if that differs.
    fn inside_routine<'a>(&'a self, _routine: &'a Routine) -> Option<Box<dyn Catalog + 'a>> {
        None
    }

    /// The names to suggest for one that is unknown.
    fn relation_names(&self) -> Vec<String>;

    /// Lists the files and finds their schema.
    fn read(&self, read: &ast::Read) -> Result<Arc<Table>>;

    fn python(&self) -> Option<&dyn PythonHost> {
        None
    }
}

/// The plan's output columns have the names, types and nullability that Spark reports.
pub fn analyze(relation: &ast::Relation, catalog: &dyn Catalog, settings: &Settings) -> Result<Plan> {
    let analyzer = Analyzer::new(catalog, settings);
    let mut plan = analyzer.relation(relation, Environment::default())?.into_plan();
    collations::use_keys(&mut plan, &analyzer.typer)?;
    analyzer.extract_python(&mut plan)?;
    Ok(plan)
}

/// Lets an analyzed plan, or a `Node::Values` of local data, stand in an unresolved one any number of times.
pub fn embed_plan(plan: Plan) -> ast::Relation {
    ast::RelationKind::Analyzed(Arc::new(plan)).into()
}

/// A literal of any type.
pub fn embed_literal(value: Value, data_type: DataType) -> ast::Expr {
    embed_expr(Expr::literal(value, data_type))
}

/// Lets a typed expression stand in an unresolved one.
fn embed_expr(expr: Expr) -> ast::Expr {
    ast::Literal::Analyzed(Arc::new(expr)).into()
}
