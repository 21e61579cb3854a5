//! Spark's partitions, as far as a query can see them.
//!
//! They are not the runtimes' own units of work. The analyzer records each [`Arrangement`] that a query asks for. If
//! anything depends on partitions, the planner gives every row the number of its partition in a column, and replaces
//! the arrangements with [`Step`]s on that column. Rows stay in the order of their partitions.

use std::fmt;

use fulmen_common::{Condition, DataType, ErrorKind, Result};
use serde::{Deserialize, Serialize};

use crate::{EvalMode, Expr, ExprKind, Function, SortKey, Value};

/// The most partitions that a query may ask for.
pub const MAX_PARTITIONS: u32 = 1 << 24;

const INVALID_COUNT: Condition = Condition::new("INVALID_PARTITION_COUNT", "22003", ErrorKind::IllegalArgument);

/// Stands for the number of the row's partition until the planner knows it.
pub const PARTITION_ID: &str = "spark_partition_id";

/// The functions that keep state for each partition. Their last argument is its number.
pub const STATEFUL_FUNCTIONS: [&str; 8] =
    ["monotonically_increasing_id", "poisson_copies", "rand", "randn", "randstr", "round_robin", "shuffle", "uuid"];

/// The node's arguments are the keys. Without a count, it follows from the input's size.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Arrangement {
    /// The number of partitions of a `Range` input.
    Slices(u32),
    Hash(Option<u32>),
    RoundRobin(u32),
    Ranges(Option<u32>, Vec<Direction>),
    /// The one argument is the partition.
    ById(u32),
    Coalesce(u32),
    SortWithin(Vec<Direction>),
    /// Splits local data into partitions, which Spark would otherwise project and filter as one.
    Distribute,
    /// The input is to be held in memory by the join that reads it.
    Broadcast,
}

/// All keep their input's columns.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    /// Brings the rows of each partition, which is the one argument, into one stream.
    Align { partitions: u32 },
    /// As `Align`, for rows that are not yet in the order of their partitions.
    Regroup { partitions: u32 },
    /// Gives a column for each argument after the first, which is the partition. The input is aligned.
    Evaluate,
    /// Gives the partition of each row when all are cut into equal runs.
    Slice { partitions: u32 },
    /// Gives the partition of each row when the arguments' values are cut into equally full ranges.
    Bound { partitions: u32, directions: Vec<Direction> },
    /// Keeps the last rows.
    Tail(u64),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Direction {
    pub descending: bool,
    pub nulls_first: bool,
}

impl Direction {
    pub fn split(key: SortKey) -> (Expr, Self) {
        (key.expr, Self { descending: key.descending, nulls_first: key.nulls_first })
    }

    pub fn of(self, expr: Expr) -> SortKey {
        SortKey { expr, descending: self.descending, nulls_first: self.nulls_first }
    }
}

/// `name` says in an error where the count was given.
pub fn checked_count(count: i64, name: &str) -> Result<u32> {
    let valid = u32::try_from(count).ok().filter(|count| (1..=MAX_PARTITIONS).contains(count));
    valid.ok_or_else(|| INVALID_COUNT.error(format!("{name} must be from 1 to {MAX_PARTITIONS}, not {count}.")))
}

/// The number of the row's partition. An `Apply` that has this as its last argument gets whole partitions in each
/// stream of its input, one after another.
pub fn partition_id() -> Expr {
    call(PARTITION_ID, Vec::new(), DataType::Int)
}

pub fn int(value: u32) -> Expr {
    Expr::literal(Value::Integer(value.into()), DataType::Int)
}

/// A call of one of the library's functions on partitions, none of which fails or gives null.
pub fn call(name: &str, args: Vec<Expr>, result: DataType) -> Expr {
    let function = Function {
        name: name.into(),
        mode: EvalMode::Legacy,
        time_zone: None,
        deterministic: name != PARTITION_ID && !STATEFUL_FUNCTIONS.contains(&name),
        propagates_null: false,
        fallible: false,
        lambdas: Vec::new(),
    };
    Expr::new(ExprKind::Call { function, args }, result, false)
}

/// A call of one of the [`STATEFUL_FUNCTIONS`], given all but its last argument.
pub fn stateful_call(name: &str, mut args: Vec<Expr>, result: DataType) -> Expr {
    args.push(partition_id());
    call(name, args, result)
}

impl fmt::Display for Arrangement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (name, count) = match self {
            Self::Slices(count) => ("Slices", Some(*count)),
            Self::Hash(count) => ("RepartitionByHash", *count),
            Self::RoundRobin(count) => ("Repartition", Some(*count)),
            Self::Ranges(count, _) => ("RepartitionByRange", *count),
            Self::ById(count) => ("RepartitionById", Some(*count)),
            Self::Coalesce(count) => ("Coalesce", Some(*count)),
            Self::SortWithin(_) => ("SortWithinPartitions", None),
            Self::Distribute => ("Distribute", None),
            Self::Broadcast => ("Broadcast", None),
        };
        f.write_str(name)?;
        count.iter().try_for_each(|count| write!(f, "({count})"))
    }
}

impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Align { partitions } => write!(f, "AlignPartitions({partitions})"),
            Self::Regroup { partitions } => write!(f, "Repartition({partitions})"),
            Self::Evaluate => f.write_str("EvaluateInPartitions"),
            Self::Slice { partitions } => write!(f, "Slice({partitions})"),
            Self::Bound { partitions, .. } => write!(f, "FindRanges({partitions})"),
            Self::Tail(rows) => write!(f, "Tail({rows})"),
        }
    }
}
