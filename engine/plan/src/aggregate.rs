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

/// How a library aggregate is used. Its name ends in a word for each form that holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Form {
    /// It needs all its rows in one place, because it keeps them or depends on their order.
    Whole,
    /// The last argument says which rows count, as a window call has no other filter.
    Filtered,
    /// It gives its state, as binary.
    Partial,
    /// The first argument holds such states. The others are nulls of the types that those were made from.
    Merging,
}

impl Form {
    pub fn apply(self, function: &Function) -> Function {
        Function { name: format!("{} {}", function.name, self.word()).into(), ..function.clone() }
    }

    pub fn holds_for(self, function: &Function) -> bool {
        function.name.split(' ').skip(1).any(|word| word == self.word())
    }

    fn word(self) -> &'static str {
        match self {
            Self::Whole => "whole",
            Self::Filtered => "filtered",
            Self::Partial => "partial",
            Self::Merging => "merging",
        }
    }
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

    /// As [`Self::split`], but a library aggregate's parts may be states, which only their merging call can read.
    pub fn split_into_phases(&self) -> Option<(Self, Self)> {
        let AggregateFunction::Library(function) = &self.function else { return self.split() };
        if self.distinct || Form::Whole.holds_for(function) {
            return None;
        }
        let [partial, merging] =
            [Form::Partial, Form::Merging].map(|form| AggregateFunction::Library(form.apply(function)));
        let state = Column::new("state", DataType::Binary, false);
        let args = [state.expr()].into_iter().chain(self.args.iter().map(|arg| Expr::null(arg.data_type.clone())));
        let merged = Self::new(self.column.clone(), merging, args.collect());
        Some((Self { column: state, function: partial, ..self.clone() }, merged))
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
