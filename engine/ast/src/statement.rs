//! SQL statements.

use crate::{Name, Read, Relation};

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Relation),
    CreateView(CreateView),
    DropView {
        name: Name,
        if_exists: bool,
    },
    /// `SET key = value`
    Set {
        key: String,
        value: String,
    },
    /// `SET key`, or `SET` alone for all that were set. `SET -v` is `verbose`.
    ShowSettings {
        key: Option<String>,
        verbose: bool,
    },
    /// All settings if there is no key.
    Reset {
        key: Option<String>,
    },
    Explain {
        mode: ExplainMode,
        statement: Box<Statement>,
    },
    /// `SHOW TABLES` or `SHOW VIEWS`. In the pattern, `*` is any text and `|` separates choices.
    ShowTables {
        views_only: bool,
        namespace: Option<Name>,
        pattern: Option<String>,
    },
    /// `DESCRIBE` of a table, which is a `RelationKind::Table`, or of a query.
    Describe(Relation),
}

/// `CREATE TEMPORARY VIEW`
#[derive(Clone, Debug)]
pub struct CreateView {
    pub name: String,
    pub or_replace: bool,
    /// `GLOBAL`: it belongs to the namespace `global_temp`.
    pub global: bool,
    pub source: ViewSource,
}

#[derive(Clone, Debug)]
pub enum ViewSource {
    /// Any column list has been applied.
    Query(Relation),
    /// `USING format OPTIONS (..)`, with the option `path` moved to the paths.
    Read(Read),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExplainMode {
    Simple,
    Extended,
    Formatted,
    Cost,
    Codegen,
    /// Runs the query.
    Analyze,
}
