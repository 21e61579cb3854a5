//! Unresolved relations.

use std::collections::BTreeMap;

use fulmen_common::Field;

use crate::{Analyzed, Expr, Name, Origin, PlanId, SortOrder, WindowSpec};

#[derive(Clone, Debug)]
pub struct Relation {
    pub kind: RelationKind,
    pub plan_id: Option<PlanId>,
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug)]
pub enum RelationKind {
    /// The input of a `SELECT` without `FROM`.
    OneRow,
    /// A CTE, a view, a table or ``format.`path` ``.
    Table(Name),
    TableOptions(Box<TableOptions>),
    Read(Read),
    /// A typed plan, such as local data or a DataFrame's view; see `fulmen_analyzer::embed_plan`. Each reference
    /// gets columns of its own.
    Analyzed(Analyzed),
    /// Rows of constant expressions, in columns `col1`, `col2` and so on.
    Values(Vec<Vec<Expr>>),
    Range {
        start: i64,
        end: i64,
        step: i64,
    },
    TableFunction {
        name: String,
        args: Vec<Expr>,
    },
    /// A row for each position of the longest array. `ordinality` adds a column that counts them from 1.
    Unnest {
        arrays: Vec<Expr>,
        ordinality: bool,
    },
    LateralView(Box<LateralView>),
    /// A projection or an aggregation.
    Select(Box<Select>),
    Filter {
        input: Box<Relation>,
        condition: Expr,
    },
    Join(Box<Join>),
    Nearest(Box<Nearest>),
    /// Two or more inputs, combined from the left. `by_name` and `allow_missing` are for `unionByName`.
    SetOperation {
        operator: SetOperator,
        all: bool,
        by_name: bool,
        allow_missing: bool,
        inputs: Vec<Relation>,
    },
    /// An integer literal is a position in the input.
    Sort {
        input: Box<Relation>,
        order: Vec<SortOrder>,
    },
    Limit {
        input: Box<Relation>,
        limit: Expr,
    },
    /// `LIMIT ALL`, which lifts the limit on the rows of recursive CTEs.
    LimitAll(Box<Relation>),
    Offset {
        input: Box<Relation>,
        offset: Expr,
    },
    /// One row for each value of the named columns, or of all if `on` is empty.
    Distinct {
        input: Box<Relation>,
        on: Vec<String>,
    },
    /// Qualifies the input's columns with `name`, which is empty for a subquery without an alias. Columns that the
    /// input dropped are out of reach above it.
    Alias {
        input: Box<Relation>,
        name: Name,
    },
    /// New names for all columns.
    ToDf {
        input: Box<Relation>,
        names: Vec<String>,
    },
    /// Replaces the columns that have these names, and appends the rest.
    WithColumns {
        input: Box<Relation>,
        columns: Vec<(String, Expr)>,
    },
    /// Old and new names, applied in turn. An unknown name is ignored.
    Rename {
        input: Box<Relation>,
        renames: Vec<(String, String)>,
    },
    /// Unknown columns are ignored.
    Drop {
        input: Box<Relation>,
        names: Vec<String>,
        columns: Vec<Expr>,
    },
    Pipe(Box<Pipe>),
    Python(Box<crate::PythonRelation>),
    Pivot(Box<Pivot>),
    Unpivot(Box<Unpivot>),
    Transform {
        input: Box<Relation>,
        transformation: Box<crate::Transformation>,
    },
    /// The input as it is, which gives one relation a second plan id.
    Identity(Box<Relation>),
    With {
        ctes: Vec<Cte>,
        body: Box<Relation>,
    },
}

/// A table at a version, or with options for reading it.
#[derive(Clone, Debug)]
pub struct TableOptions {
    pub name: Name,
    /// Keys are in lower case.
    pub options: Vec<(String, String)>,
    pub as_of: Option<AsOf>,
}

#[derive(Clone, Debug)]
pub enum AsOf {
    Version(String),
    Timestamp(Expr),
}

/// The input's rows, each with those that a generator gives for it.
#[derive(Clone, Debug)]
pub struct LateralView {
    pub input: Relation,
    /// A call.
    pub generator: Expr,
    /// Keeps the rows for which the generator gives none.
    pub outer: bool,
    pub table: String,
    /// The generator names its columns if this is empty.
    pub columns: Vec<String>,
}

/// Joins each left row with the `count` right rows that rank first.
#[derive(Clone, Debug)]
pub struct Nearest {
    pub kind: JoinKind,
    pub left: Relation,
    pub right: Relation,
    pub count: u32,
    pub ranking: Expr,
    /// The ranking is a similarity rather than a distance.
    pub largest: bool,
}

/// A pipe operator that no clause of a `SELECT` matches.
#[derive(Clone, Debug)]
pub struct Pipe {
    pub input: Relation,
    pub operator: PipeOperator,
}

#[derive(Clone, Debug)]
pub enum PipeOperator {
    /// Puts the columns that the input dropped out of reach.
    Seal,
    Extend(Vec<Expr>),
    /// Replaces a column, which must exist.
    Set {
        name: String,
        value: Expr,
    },
    Drop(Vec<Name>),
    /// Outputs the keys, then the aggregates. An integer literal as a key is a position in the input.
    Aggregate {
        aggregates: Vec<Expr>,
        keys: Vec<Expr>,
    },
}

/// Files in a format.
#[derive(Clone, Debug, Default)]
pub struct Read {
    pub format: String,
    pub paths: Vec<String>,
    /// Keys are in lower case.
    pub options: BTreeMap<String, String>,
    /// Inferred if not given.
    pub schema: Option<Vec<Field>>,
}

/// It aggregates if it has a `grouping` or a `having`, or if an item calls an aggregate function outside a window.
#[derive(Clone, Debug)]
pub struct Select {
    pub input: Relation,
    /// All the output. For `groupBy(..).agg(..)` that is the keys, then the aggregates.
    pub items: Vec<Expr>,
    pub grouping: Option<Grouping>,
    pub having: Option<Expr>,
    /// Filters on the results of window functions.
    pub qualify: Option<Expr>,
    /// The `WINDOW` clause.
    pub windows: Vec<(String, WindowSpec)>,
}

/// The elements of `GROUP BY`, whose sets multiply. An integer literal is a position among the items, and a lone
/// column `ALL` that the input lacks means all items without an aggregate.
#[derive(Clone, Debug, Default)]
pub struct Grouping {
    pub elements: Vec<GroupingElement>,
    /// The keys before `GROUPING SETS` in `GROUP BY a, b GROUPING SETS (..)`, which fix the order of the bits of
    /// `grouping_id()`.
    pub declared_keys: Vec<Expr>,
}

#[derive(Clone, Debug)]
pub enum GroupingElement {
    Key(Expr),
    /// Each inner list enters or leaves the set as one.
    Rollup(Vec<Vec<Expr>>),
    Cube(Vec<Vec<Expr>>),
    /// All the sets of each member in turn.
    Sets(Vec<GroupingElement>),
    /// One member of `Sets`.
    Set(Vec<Expr>),
}

#[derive(Clone, Debug)]
pub struct Join {
    pub kind: JoinKind,
    pub left: Relation,
    pub right: Relation,
    pub condition: JoinCondition,
    /// The right side may read the left side's columns.
    pub lateral: bool,
}

/// A cross join is an inner join without a condition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    Semi,
    Anti,
}

#[derive(Clone, Debug)]
pub enum JoinCondition {
    None,
    On(Expr),
    Using(Vec<String>),
    Natural,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SetOperator {
    Union,
    Intersect,
    Except,
}

/// Groups by the columns that it does not read, and gives each aggregate for each value of `key`.
#[derive(Clone, Debug)]
pub struct Pivot {
    pub input: Relation,
    pub aggregates: Vec<Expr>,
    pub key: Expr,
    /// Constants, which may have aliases.
    pub values: Vec<Expr>,
}

/// Turns each set of columns into a row that has the set's label in `label_name` and its values in `value_names`.
#[derive(Clone, Debug)]
pub struct Unpivot {
    pub input: Relation,
    /// Without a label, a set is called by its columns' names.
    pub sets: Vec<(Vec<Expr>, Option<String>)>,
    pub label_name: String,
    pub value_names: Vec<String>,
    /// Keeps the rows whose values are all null.
    pub include_nulls: bool,
}

#[derive(Clone, Debug)]
pub struct Cte {
    pub name: String,
    pub query: Relation,
    /// The query may read the CTE itself.
    pub recursive: bool,
    /// `MAX RECURSION LEVEL`
    pub max_level: Option<u32>,
}

impl Cte {
    pub fn new(name: String, query: Relation) -> Self {
        Self { name, query, recursive: false, max_level: None }
    }
}

impl From<RelationKind> for Relation {
    fn from(kind: RelationKind) -> Self {
        Self { kind, plan_id: None, origin: None }
    }
}

impl Relation {
    pub fn select(self, items: Vec<Expr>) -> Self {
        RelationKind::Select(
            Select { input: self, items, grouping: None, having: None, qualify: None, windows: Vec::new() }.into(),
        )
        .into()
    }

    pub fn aggregate(self, grouping: Grouping, items: Vec<Expr>) -> Self {
        let select =
            Select { input: self, items, grouping: Some(grouping), having: None, qualify: None, windows: Vec::new() };
        RelationKind::Select(select.into()).into()
    }

    pub fn filter(self, condition: Expr) -> Self {
        RelationKind::Filter { input: self.into(), condition }.into()
    }

    pub fn alias(self, name: Name) -> Self {
        RelationKind::Alias { input: self.into(), name }.into()
    }

    /// Renames all columns, unless `names` is empty.
    pub fn with_names(self, names: Vec<String>) -> Self {
        if names.is_empty() { self } else { RelationKind::ToDf { input: self.into(), names }.into() }
    }
}
