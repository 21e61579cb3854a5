//! The statements that define, change and fill tables and views.

use fulmen_common::{DataType, Field};

use crate::{Expr, Name, Properties, Relation};

/// `PARTITION (a = 1, b)`: columns, with or without a constant. It is empty if the statement has no such clause.
pub type PartitionSpec = Vec<(String, Option<Expr>)>;

#[derive(Clone, Debug)]
pub struct CreateTable {
    pub name: Name,
    pub if_not_exists: bool,
    pub replace: bool,
    pub contents: TableContents,
    pub clauses: TableClauses,
}

#[derive(Clone, Debug)]
pub enum TableContents {
    /// Inferred from the files, if there are none.
    Columns(Vec<ColumnDefinition>),
    Query(Relation),
    Like(Name),
}

#[derive(Clone, Debug, Default)]
pub struct TableClauses {
    pub provider: Option<String>,
    pub options: Properties,
    pub partition_by: Vec<String>,
    pub buckets: Option<Buckets>,
    pub cluster_by: Vec<Name>,
    pub location: Option<String>,
    pub comment: Option<String>,
    pub collation: Option<String>,
    pub properties: Properties,
}

#[derive(Clone, Debug)]
pub struct Buckets {
    pub count: i64,
    pub columns: Vec<String>,
    pub sort_by: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct ColumnDefinition {
    pub field: Field,
    pub comment: Option<String>,
    /// An expression's text.
    pub default: Option<String>,
    /// The type names `UTF8_BINARY`, so the table's default collation does not apply.
    pub binary_collated: bool,
}

impl From<Field> for ColumnDefinition {
    fn from(field: Field) -> Self {
        Self { field, comment: None, default: None, binary_collated: false }
    }
}

#[derive(Clone, Debug)]
pub struct CreateView {
    pub name: Name,
    pub scope: ViewScope,
    pub or_replace: bool,
    pub if_not_exists: bool,
    /// Names and comments.
    pub columns: Vec<(String, Option<String>)>,
    pub comment: Option<String>,
    pub collation: Option<String>,
    pub properties: Properties,
    pub schema_mode: Option<SchemaMode>,
    pub query: ViewQuery,
}

#[derive(Clone, Debug)]
pub struct ViewQuery {
    pub relation: Relation,
    pub text: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ViewScope {
    Session,
    /// It belongs to the namespace `global_temp`.
    Global,
    Persistent,
}

/// `WITH SCHEMA ..`
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SchemaMode {
    Binding,
    Compensation,
    TypeEvolution,
    Evolution,
}

impl CreateView {
    /// A view without optional clauses.
    pub fn new(name: Name, scope: ViewScope, query: ViewQuery) -> Self {
        Self {
            name,
            scope,
            or_replace: false,
            if_not_exists: false,
            columns: Vec::new(),
            comment: None,
            collation: None,
            properties: Properties::new(),
            schema_mode: None,
            query,
        }
    }
}

#[derive(Clone, Debug)]
pub enum AlterTable {
    Rename(Name),
    SetProperties(Properties),
    UnsetProperties(Vec<String>),
    SetOptions(Properties),
    SetComment(Option<String>),
    SetCollation(String),
    ClusterBy(Vec<Name>),
    SetLocation {
        partition: PartitionSpec,
        location: String,
    },
    AddColumns(Vec<ColumnDefinition>),
    ChangeColumns(Vec<ColumnChange>),
    /// Each with an optional location.
    AddPartitions {
        partitions: Vec<(PartitionSpec, Option<String>)>,
        if_not_exists: bool,
    },
    DropPartitions {
        partitions: Vec<PartitionSpec>,
        if_exists: bool,
    },
    RenamePartition {
        from: PartitionSpec,
        to: PartitionSpec,
    },
    /// Adds the partitions whose folders exist, or drops those whose folders do not, or both.
    RepairPartitions {
        add: bool,
        drop: bool,
    },
    SetQuery(ViewQuery),
    SetSchemaMode(SchemaMode),
    /// Something that tables of files cannot do, by name.
    Unsupported(&'static str),
}

#[derive(Clone, Debug, Default)]
pub struct ColumnChange {
    pub column: Name,
    pub data_type: Option<DataType>,
    /// The inner `None` removes it, here and below.
    pub comment: Option<Option<String>>,
    pub default: Option<Option<String>>,
}

#[derive(Clone, Debug)]
pub struct Insert {
    pub target: InsertTarget,
    pub query: Relation,
}

#[derive(Clone, Debug)]
pub enum InsertTarget {
    Table(InsertTable),
    /// It is overwritten.
    Directory {
        location: String,
        format: String,
        options: Properties,
    },
}

#[derive(Clone, Debug, Default)]
pub struct InsertTable {
    pub name: Name,
    pub overwrite: bool,
    pub partition: PartitionSpec,
    /// Does nothing if the partition exists.
    pub if_not_exists: bool,
    pub columns: Vec<String>,
    pub by_name: bool,
    pub options: Properties,
}
