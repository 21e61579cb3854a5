//! The typed plan that the analyzer makes, the optimizer rewrites and both runtimes run, with Spark's
//! arithmetic, cast and hash kernels.
//!
//! A plan is plain data: it names functions instead of holding them, so it can be compared, hashed and sent to
//! executors as it is.

pub mod absent;
mod aggregate;
mod apply;
pub mod arrow_types;
mod batch;
pub mod block;
mod column;
pub mod compact;
mod display;
pub mod eval;
mod expr;
pub mod fingerprint;
mod group_join;
pub mod hash;
mod interop;
pub mod kernels;
mod library;
pub mod nested;
mod node;
pub mod partitions;
mod profile;
pub mod python;
mod recursion;
pub mod replica;
pub mod scalar;
pub mod scratch;
pub mod stored;
mod table;
mod value;
mod window;
pub mod wire;

pub use aggregate::{AggregateCall, AggregateFunction, Form};
pub use apply::{Apply, Operation};
pub use batch::new_batch;
pub use column::{Column, ColumnId, ColumnSet, Label};
pub use expr::{ArithmeticOp, CompareOp, EvalMode, Expr, ExprKind, Function, Lambda, NamedExpr, SortKey};
pub use group_join::{GroupJoin, GroupKey};
pub use interop::{OrFulmen, from_datafusion, to_datafusion};
pub use library::{FrameKernel, FunctionLibrary, ScalarKernel};
pub use node::{
    Aggregate, CteId, Expand, FilterId, Join, JoinKey, JoinKind, Node, NodeId, Plan, RuntimeFilter, Scan, ScanColumn,
    Side, Window,
};
pub use profile::{NodeProfile, Profile};
pub use recursion::{Recursion, RowBound};
pub use table::{DataFile, FileFormat, ROW_INDEX, Table, WriteTarget, to_uri};
pub use value::{Float, Value};
pub use window::{Frame, FrameBound, FrameUnits, WindowCall, WindowFunction};
