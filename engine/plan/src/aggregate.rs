//! Aggregate calls.

use fulmen_common::DataType;
use serde::{Deserialize, Serialize};

use crate::{Column, EvalMode, Expr, Function};

/// The aggregates that plans reason about. `avg` and its like are expressions over these.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum AggregateFunction {
    /// Counts rows in which no argument is null, so all rows if there are no arguments.
    Count,
    /// Sums longs, doubles, intervals or decimals; null for no values. The result has the argument's type, except
    /// that a decimal result has a precision of its own. Overflow of the total follows the mode.
    Sum(EvalMode),
    Min,
    Max,
    /// The first value in input order.
    First {
        ignore_nulls: bool,
    },
    /// An aggregate of the [`FunctionLibrary`](crate::FunctionLibrary).
    Library(Function),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct AggregateCall {
    /// The result.
    pub column: Column,
    pub function: AggregateFunction,
    pub args: Vec<Expr>,
    pub distinct: bool,
    /// Only rows for which this is true are aggregated, and only for them are the arguments evaluated.
    pub filter: Option<Expr>,
}

impl AggregateCall {
    pub fn new(column: Column, function: AggregateFunction, args: Vec<Expr>) -> Self {
        Self { column, function, args, distinct: false, filter: None }
    }

    pub fn count_rows() -> Self {
        Self::new(Column::new("count", DataType::Long, false), AggregateFunction::Count, Vec::new())
    }

    /// Splits the call into one over parts of a group's rows, and one that merges those results into this call's
    /// column. Merging no parts gives null, even for a count.
    pub fn split(&self) -> Option<(Self, Self)> {
        use AggregateFunction::{Count, First, Library, Max, Min, Sum};
        let merge = match &self.function {
            Min | Max => self.function.clone(),
            _ if self.distinct => return None,
            Count => Sum(EvalMode::Legacy),
            // A part that overflowed to null would be taken for an empty one.
            Sum(EvalMode::Try) => return None,
            Sum(EvalMode::Legacy) if self.column.data_type.is_decimal() && !self.has_headroom() => return None,
            Sum(_) => self.function.clone(),
            First { ignore_nulls: false } if self.filter.is_some() => return None,
            First { .. } => self.function.clone(),
            Library(_) => return None,
        };
        let partial = Self { column: self.column.renewed(), ..self.clone() };
        let merged = Self::new(self.column.clone(), merge, vec![partial.column.expr()]);
        Some((partial, merged))
    }

    /// Whether a decimal sum has the ten spare digits that Spark gives it where it can.
    fn has_headroom(&self) -> bool {
        matches!(
            (self.args.first().map(|arg| &arg.data_type), &self.column.data_type),
            (Some(DataType::Decimal(input, _)), DataType::Decimal(result, _)) if input + 10 <= *result
        )
    }

    pub fn expressions(&self) -> impl Iterator<Item = &Expr> {
        self.args.iter().chain(&self.filter)
    }

    pub fn expressions_mut(&mut self) -> impl Iterator<Item = &mut Expr> {
        self.args.iter_mut().chain(&mut self.filter)
    }
}
