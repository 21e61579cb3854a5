//! Relational operators.

use std::sync::Arc;

use fulmen_common::Result;
use serde::{Deserialize, Serialize};

use crate::column::next_id;
use crate::{AggregateCall, Apply, Column, ColumnId, ColumnSet, Expr, NamedExpr, SortKey, Table, Value, WindowCall};

/// Names a node in `EXPLAIN ANALYZE`; see [`Plan::number`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct NodeId(pub u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct CteId(pub u64);

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct FilterId(pub u64);

impl CteId {
    pub fn fresh() -> Self {
        Self(next_id())
    }
}

impl FilterId {
    pub fn fresh() -> Self {
        Self(next_id())
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Plan {
    pub node: Node,
    pub id: NodeId,
    /// The optimizer's estimate of the output.
    pub estimated_rows: Option<f64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Node {
    Scan(Scan),
    /// Literal rows. One row of no columns is the input of a `SELECT` without `FROM`.
    Values {
        columns: Vec<Column>,
        rows: Arc<[Vec<Value>]>,
    },
    Stored(crate::stored::Stored),
    /// The longs from `start` up to, but without, `end`.
    Range {
        column: Column,
        start: i64,
        end: i64,
        step: i64,
    },
    /// Rows that arrive from outside this fragment: another stage, or the other runtime.
    Input {
        index: usize,
        columns: Vec<Column>,
    },
    Filter {
        input: Box<Plan>,
        predicate: Expr,
    },
    Project {
        input: Box<Plan>,
        exprs: Vec<NamedExpr>,
    },
    Join(Join),
    Aggregate(Aggregate),
    Expand(Expand),
    Window(Window),
    Apply(Apply),
    /// Only the first `limit` rows are kept.
    Sort {
        input: Box<Plan>,
        keys: Vec<SortKey>,
        limit: Option<u64>,
    },
    Limit {
        input: Box<Plan>,
        offset: u64,
        limit: Option<u64>,
    },
    /// All rows of each input in turn. Their columns match `columns` by position and type.
    Union {
        inputs: Vec<Plan>,
        columns: Vec<Column>,
    },
    /// Computes `definition` once, for the `CteRef`s in `body`, and outputs `body`.
    With {
        id: CteId,
        definition: Box<Plan>,
        body: Box<Plan>,
    },
    /// Each entry reads a column of the definition under an id of this reference's own.
    CteRef {
        id: CteId,
        columns: Vec<(Column, ColumnId)>,
    },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scan {
    pub table: Arc<Table>,
    /// The output, which includes every column that the filters read.
    pub columns: Vec<ScanColumn>,
    /// Only rows for which all are true are output. A fallible filter sees only rows that pass those before it.
    pub filters: Vec<Expr>,
    pub runtime_filters: Vec<RuntimeFilter>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ScanColumn {
    pub column: Column,
    /// An index into the table's fields.
    pub field: usize,
}

/// Permission to drop rows whose `column` is null or not among the build keys of the [`JoinKey`] that carries
/// `id`. The column has the key's type, or both are integral. It may be ignored, as it is when that join is
/// not in the same fragment or would have to wait for this very scan.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct RuntimeFilter {
    pub id: FilterId,
    pub column: ColumnId,
}

/// Two rows match when all `keys` are equal and `condition` is true.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Join {
    pub kind: JoinKind,
    pub left: Box<Plan>,
    pub right: Box<Plan>,
    pub keys: Vec<JoinKey>,
    pub condition: Option<Expr>,
    /// The side that is held in memory. Either works for every kind.
    pub build: Side,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum JoinKind {
    Inner,
    Left,
    Right,
    Full,
    /// The left rows that have a match.
    Semi,
    /// The left rows that have none.
    Anti,
    /// Each left row, with a boolean that is never null and says whether it has a match.
    Mark(Column),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Side {
    Left,
    Right,
}

/// Both expressions have one type.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JoinKey {
    pub left: Expr,
    pub right: Expr,
    /// Null equals null.
    pub null_safe: bool,
    /// Publishes the build side's values to the scans that name this id.
    pub filter: Option<FilterId>,
}

/// Outputs the keys, then the calls. Without keys it outputs exactly one row.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Aggregate {
    pub input: Box<Plan>,
    pub keys: Vec<NamedExpr>,
    pub calls: Vec<AggregateCall>,
    /// Permission to run as a [`GroupJoin`](crate::GroupJoin).
    pub by_build_row: bool,
}

/// Outputs each input row once per projection. Grouping sets are an aggregate over this.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expand {
    pub input: Box<Plan>,
    pub projections: Vec<Vec<Expr>>,
    /// All are defined here.
    pub columns: Vec<Column>,
}

/// Outputs the input's columns, then the calls.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Window {
    pub input: Box<Plan>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortKey>,
    pub calls: Vec<WindowCall>,
    /// Permission to drop rows whose rank is above this. All calls then rank.
    pub rank_limit: Option<u64>,
}

impl From<Node> for Plan {
    fn from(node: Node) -> Self {
        Self { node, id: NodeId::default(), estimated_rows: None }
    }
}

/// The inputs of a `Node`, by shared or mutable reference.
macro_rules! inputs {
    ($node:expr, $iter:ident) => {
        match $node {
            Node::Scan(_)
            | Node::Stored(_)
            | Node::Values { .. }
            | Node::Range { .. }
            | Node::Input { .. }
            | Node::CteRef { .. } => Vec::new(),
            Node::Filter { input, .. }
            | Node::Project { input, .. }
            | Node::Sort { input, .. }
            | Node::Limit { input, .. }
            | Node::Aggregate(Aggregate { input, .. })
            | Node::Expand(Expand { input, .. })
            | Node::Apply(Apply { input, .. })
            | Node::Window(Window { input, .. }) => vec![input],
            Node::Join(Join { left, right, .. }) => vec![left, right],
            Node::With { definition, body, .. } => vec![definition, body],
            Node::Union { inputs, .. } => inputs.$iter().collect(),
        }
    };
}

/// The expressions of a `Node`, by shared or mutable reference.
macro_rules! expressions {
    ($node:expr, $iter:ident, $of_call:ident $(, $mutable:tt)?) => {
        match $node {
            Node::Scan(scan) => scan.filters.$iter().collect(),
            Node::Filter { predicate, .. } => vec![predicate],
            Node::Project { exprs, .. } => exprs.$iter().map(|named| & $($mutable)? named.expr).collect(),
            Node::Join(Join { keys, condition, .. }) => keys
                .$iter()
                .flat_map(|key| [& $($mutable)? key.left, & $($mutable)? key.right])
                .chain(condition)
                .collect(),
            Node::Aggregate(Aggregate { keys, calls, .. }) => keys
                .$iter()
                .map(|key| & $($mutable)? key.expr)
                .chain(calls.$iter().flat_map(AggregateCall::$of_call))
                .collect(),
            Node::Expand(expand) => expand.projections.$iter().flatten().collect(),
            Node::Window(Window { partition_by, order_by, calls, .. }) => partition_by
                .$iter()
                .chain(order_by.$iter().map(|key| & $($mutable)? key.expr))
                .chain(calls.$iter().flat_map(|call| & $($mutable)? call.args))
                .collect(),
            Node::Apply(apply) => apply.args.$iter().collect(),
            Node::Sort { keys, .. } => keys.$iter().map(|key| & $($mutable)? key.expr).collect(),
            Node::Values { .. }
            | Node::Stored(_)
            | Node::Range { .. }
            | Node::Input { .. }
            | Node::Limit { .. }
            | Node::Union { .. }
            | Node::With { .. }
            | Node::CteRef { .. } => Vec::new(),
        }
    };
}

impl Plan {
    /// One row of no columns.
    pub fn one_row() -> Self {
        Node::Values { columns: Vec::new(), rows: Arc::new([Vec::new()]) }.into()
    }

    pub fn empty(columns: Vec<Column>) -> Self {
        Node::Values { columns, rows: Arc::new([]) }.into()
    }

    /// Moves the plan out, for rewriting in place.
    pub fn take(&mut self) -> Self {
        std::mem::replace(self, Self::empty(Vec::new()))
    }

    pub fn filter(self, predicate: Expr) -> Self {
        match predicate.as_literal() {
            Some(Value::Boolean(true)) => self,
            _ => Node::Filter { input: self.into(), predicate }.into(),
        }
    }

    pub fn project(self, exprs: Vec<NamedExpr>) -> Self {
        Node::Project { input: self.into(), exprs }.into()
    }

    pub fn join(self, kind: JoinKind, right: Self, condition: Option<Expr>) -> Self {
        let (left, right) = (self.into(), right.into());
        Node::Join(Join { kind, left, right, keys: Vec::new(), condition, build: Side::Right }).into()
    }

    pub fn aggregate(self, keys: Vec<NamedExpr>, calls: Vec<AggregateCall>) -> Self {
        Node::Aggregate(Aggregate { input: self.into(), keys, calls, by_build_row: false }).into()
    }

    pub fn children(&self) -> Vec<&Self> {
        inputs!(&self.node, iter)
    }

    pub fn children_mut(&mut self) -> Vec<&mut Self> {
        inputs!(&mut self.node, iter_mut)
    }

    /// This node's own expressions.
    pub fn expressions(&self) -> Vec<&Expr> {
        expressions!(&self.node, iter, expressions)
    }

    pub fn expressions_mut(&mut self) -> Vec<&mut Expr> {
        expressions!(&mut self.node, iter_mut, expressions_mut, mut)
    }

    /// The output columns, in order. No id occurs twice.
    #[recursive::recursive]
    pub fn output(&self) -> Vec<Column> {
        match &self.node {
            Node::Scan(scan) => scan.columns.iter().map(|scanned| scanned.column.clone()).collect(),
            Node::Values { columns, .. }
            | Node::Input { columns, .. }
            | Node::Union { columns, .. }
            | Node::Expand(Expand { columns, .. }) => columns.clone(),
            Node::Stored(stored) => stored.columns.iter().map(|stored| stored.column.clone()).collect(),
            Node::Range { column, .. } => vec![column.clone()],
            Node::Filter { input, .. } | Node::Sort { input, .. } | Node::Limit { input, .. } => input.output(),
            Node::Project { exprs, .. } => exprs.iter().map(|named| named.column.clone()).collect(),
            Node::Join(join) => join.output(),
            Node::Apply(apply) => apply.output(),
            Node::Aggregate(Aggregate { keys, calls, .. }) => {
                keys.iter().map(|key| &key.column).chain(calls.iter().map(|call| &call.column)).cloned().collect()
            }
            Node::Window(Window { input, calls, .. }) => {
                input.output().into_iter().chain(calls.iter().map(|call| call.column.clone())).collect()
            }
            Node::With { body, .. } => body.output(),
            Node::CteRef { columns, .. } => columns.iter().map(|(column, _)| column.clone()).collect(),
        }
    }

    pub fn output_ids(&self) -> ColumnSet {
        self.output().iter().map(|column| column.id).collect()
    }

    /// Visits this node and all below it, parents first.
    #[recursive::recursive]
    pub fn visit<'a>(&'a self, visitor: &mut dyn FnMut(&'a Self)) {
        visitor(self);
        self.children().into_iter().for_each(|child| child.visit(visitor));
    }

    /// Rewrites in place, children first.
    #[recursive::recursive]
    pub fn rewrite(&mut self, rewriter: &mut dyn FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.children_mut().into_iter().try_for_each(|child| child.rewrite(rewriter))?;
        rewriter(self)
    }

    /// Gives every node an id of its own, counting from `next`.
    #[recursive::recursive]
    pub fn number(&mut self, next: &mut u32) {
        self.id = NodeId(*next);
        *next += 1;
        self.children_mut().into_iter().for_each(|child| child.number(next));
    }
}

impl Join {
    pub fn output(&self) -> Vec<Column> {
        let side = |plan: &Plan, padded: bool| {
            plan.output().into_iter().map(move |column| Column { nullable: column.nullable || padded, ..column })
        };
        let left = side(&self.left, matches!(self.kind, JoinKind::Right | JoinKind::Full));
        match &self.kind {
            JoinKind::Semi | JoinKind::Anti => left.collect(),
            JoinKind::Mark(mark) => left.chain([mark.clone()]).collect(),
            kind => left.chain(side(&self.right, matches!(kind, JoinKind::Left | JoinKind::Full))).collect(),
        }
    }

    /// The build side and the probe side.
    pub fn sides(&self) -> (&Plan, &Plan) {
        match self.build {
            Side::Left => (&self.left, &self.right),
            Side::Right => (&self.right, &self.left),
        }
    }
}

impl JoinKey {
    /// The build side's expression and the probe side's.
    pub fn sides(&self, build: Side) -> (&Expr, &Expr) {
        match build {
            Side::Left => (&self.left, &self.right),
            Side::Right => (&self.right, &self.left),
        }
    }
}
