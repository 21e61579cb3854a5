//! The unresolved Spark plan. SQL text and Spark Connect's relations both become this tree, so the analyzer gives
//! them one meaning.

mod dataframe;
mod expr;
mod names;
mod origin;
mod python;
mod relation;
mod routines;
mod statement;
mod tables;

pub use dataframe::{AsOfDirection, AsOfJoin, Melt, Sample, Transformation};
pub use expr::{
    Call, Expr, ExprKind, Frame, FrameBound, FrameUnits, Literal, ROW, SortOrder, Star, Subquery, TableArgument,
    WindowSpec,
};
pub use names::dotted_name;
pub use origin::Origin;
pub use python::PythonRelation;
pub use relation::{
    AsOf, Cte, Grouping, GroupingElement, Join, JoinCondition, JoinKind, LateralView, Nearest, Pipe, PipeOperator,
    Pivot, Read, Relation, RelationKind, Select, SetOperator, TableOptions, Unpivot,
};
pub use routines::{Declaration, FunctionBody, RoutineStatement, SqlFunction};
pub use statement::{
    AnalyzeScope, CacheStatement, DatabaseAttributes, DatabaseStatement, Describe, ExplainMode, Properties, Show,
    Statement,
};
pub use tables::{
    AlterTable, Buckets, ColumnChange, ColumnDefinition, CreateTable, CreateView, Insert, InsertTable, InsertTarget,
    PartitionSpec, SchemaMode, TableClauses, TableContents, ViewQuery, ViewScope,
};

/// The parts of a dotted name, without quotes.
pub type Name = Vec<String>;

/// Spark Connect's number for a DataFrame.
pub type PlanId = i64;

/// Something typed, carried through this crate, which does not know typed plans. The analyzer makes and reads these.
pub type Analyzed = std::sync::Arc<dyn std::any::Any + Send + Sync>;

/// The deepest tree that the parser makes. Code that recurses without growing its stack is safe to this depth.
pub const MAX_DEPTH: usize = 2500;
