//! SQL statements.

use std::collections::BTreeMap;

use fulmen_common::Field;

use crate::{AlterTable, CreateTable, CreateView, Expr, Insert, Name, PartitionSpec, Relation};

pub type Properties = BTreeMap<String, String>;

#[derive(Clone, Debug)]
pub enum Statement {
    Query(Relation),
    Routine(crate::RoutineStatement),
    Database(DatabaseStatement),
    CreateTable(Box<CreateTable>),
    CreateView(Box<CreateView>),
    /// `CREATE TEMPORARY VIEW .. USING`
    CreateFileView {
        name: Name,
        or_replace: bool,
        global: bool,
        format: String,
        options: Properties,
        schema: Option<Vec<Field>>,
    },
    /// `ALTER TABLE`, or `ALTER VIEW` if `view`.
    Alter {
        name: Name,
        view: bool,
        action: Box<AlterTable>,
    },
    /// `DROP TABLE`, or `DROP VIEW` if `view`.
    Drop {
        name: Name,
        view: bool,
        if_exists: bool,
    },
    /// Several for `FROM .. INSERT .. INSERT ..`.
    Insert(Vec<Insert>),
    Truncate {
        table: Name,
        partition: PartitionSpec,
    },
    /// `UPDATE`, `DELETE` and others that tables of files cannot do, by name.
    RowOperation {
        table: Name,
        operation: &'static str,
    },
    Analyze {
        table: Name,
        partition: PartitionSpec,
        scope: AnalyzeScope,
    },
    AnalyzeTables {
        database: Option<Name>,
        scope: AnalyzeScope,
    },
    Cache(CacheStatement),
    Show(Show),
    Describe(Describe),
    /// `SET key = value`
    Set {
        key: String,
        value: String,
    },
    /// `SET TIME ZONE`, to a string or an interval, or to the host's zone.
    SetTimeZone(Option<Expr>),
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
}

#[derive(Clone, Debug)]
pub enum DatabaseStatement {
    Create {
        name: Name,
        if_not_exists: bool,
        attributes: DatabaseAttributes,
    },
    /// Sets the attributes that are given, and removes the properties in `unset`.
    Alter {
        name: Name,
        attributes: DatabaseAttributes,
        unset: Vec<String>,
    },
    Drop {
        name: Name,
        if_exists: bool,
        cascade: bool,
    },
    /// A database or a catalog.
    Use(Name),
    /// The name is a constant string.
    SetCatalog(Expr),
}

#[derive(Clone, Debug, Default)]
pub struct DatabaseAttributes {
    pub comment: Option<String>,
    pub location: Option<String>,
    pub collation: Option<String>,
    pub properties: Properties,
}

/// What `ANALYZE` measures.
#[derive(Clone, Debug)]
pub enum AnalyzeScope {
    Size,
    Rows,
    /// All, if there are none.
    Columns(Vec<String>),
}

#[derive(Clone, Debug)]
pub enum CacheStatement {
    /// With a `view`, it defines that first.
    Cache {
        table: Name,
        lazy: bool,
        options: Properties,
        view: Option<Box<CreateView>>,
    },
    Uncache {
        table: Name,
        if_exists: bool,
    },
    Clear,
    RefreshTable(Name),
    RefreshFunction(Name),
    RefreshPath,
}

/// In a pattern, `*` is any text and `|` separates choices.
#[derive(Clone, Debug)]
pub enum Show {
    Catalogs { pattern: Option<String> },
    CurrentDatabase,
    Databases { parent: Option<Name>, pattern: Option<String> },
    Tables { database: Option<Name>, pattern: Option<String>, json: bool },
    TableDetails { database: Option<Name>, pattern: String, partition: PartitionSpec },
    Views { database: Option<Name>, pattern: Option<String> },
    Columns { table: Name, database: Option<Name> },
    Partitions { table: Name, partition: PartitionSpec },
    Properties { table: Name, key: Option<String> },
    CreateTable { table: Name, as_serde: bool },
    Functions { database: Option<Name>, pattern: Option<String>, user: bool, system: bool },
    Collations { pattern: Option<String> },
}

#[derive(Clone, Debug)]
pub enum Describe {
    Query(Relation),
    Table { table: Name, partition: PartitionSpec, extended: bool, json: bool },
    Column { table: Name, column: Name, extended: bool },
    Database { name: Name, extended: bool },
    Function { name: Name, extended: bool },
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
