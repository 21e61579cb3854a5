//! Expressions as plans show them.

use std::fmt::{self, Display, Formatter};

use itertools::Itertools;

use crate::kernels::text::value_sql;
use crate::{AggregateCall, AggregateFunction, ArithmeticOp, Column, CompareOp, EvalMode, Expr, ExprKind, SortKey};

const SHOWN_LIST_VALUES: usize = 10;

impl Display for Expr {
    #[recursive::recursive]
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match &self.kind {
            ExprKind::Column(id, label) => write!(f, "{}#{}", label.0, id.0),
            ExprKind::Literal(value) => f.write_str(&value_sql(value, &self.data_type, "UTC")),
            ExprKind::Arithmetic { op, left, right, mode: EvalMode::Try } => write!(f, "try({left} {op} {right})"),
            ExprKind::Arithmetic { op, left, right, .. } => write!(f, "({left} {op} {right})"),
            ExprKind::Compare { op, left, right } => write!(f, "({left} {op} {right})"),
            ExprKind::And(operands) => write!(f, "({})", operands.iter().format(" AND ")),
            ExprKind::Or(operands) => write!(f, "({})", operands.iter().format(" OR ")),
            ExprKind::Not(input) => write!(f, "(NOT {input})"),
            ExprKind::IsNull(input) => write!(f, "({input} IS NULL)"),
            ExprKind::IsNotNull(input) => write!(f, "({input} IS NOT NULL)"),
            ExprKind::Cast { input, mode: EvalMode::Try, .. } => write!(f, "try_cast({input} AS {})", self.data_type),
            ExprKind::Cast { input, .. } => write!(f, "cast({input} AS {})", self.data_type),
            ExprKind::Case { branches, otherwise } => {
                f.write_str("CASE")?;
                branches.iter().try_for_each(|(when, then)| write!(f, " WHEN {when} THEN {then}"))?;
                write!(f, " ELSE {otherwise} END")
            }
            ExprKind::Coalesce(operands) => write!(f, "coalesce({})", operands.iter().format(", ")),
            ExprKind::InList { input, values } => {
                let shown =
                    values.iter().take(SHOWN_LIST_VALUES).map(|value| value_sql(value, &input.data_type, "UTC"));
                let more =
                    (values.len() > SHOWN_LIST_VALUES).then(|| format!("{} more", values.len() - SHOWN_LIST_VALUES));
                write!(f, "({input} IN ({}))", shown.chain(more).format(", "))
            }
            ExprKind::Like { input, pattern } => write!(f, "({input} LIKE '{pattern}')"),
            ExprKind::Call { function, args } => write!(f, "{}({})", function.name, args.iter().format(", ")),
        }
    }
}

impl Display for ArithmeticOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        })
    }
}

impl Display for CompareOp {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Eq => "=",
            Self::NotEq => "<>",
            Self::Lt => "<",
            Self::LtEq => "<=",
            Self::Gt => ">",
            Self::GtEq => ">=",
            Self::NullSafeEq => "<=>",
        })
    }
}

impl Display for Column {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        write!(f, "{}#{}", self.name, self.id.0)
    }
}

impl Display for SortKey {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let direction = if self.descending { "DESC" } else { "ASC" };
        write!(f, "{} {direction} NULLS {}", self.expr, if self.nulls_first { "FIRST" } else { "LAST" })
    }
}

impl Display for AggregateFunction {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Count => "count",
            Self::Sum(EvalMode::Try) => "try_sum",
            Self::Sum(_) => "sum",
            Self::Min => "min",
            Self::Max => "max",
            Self::First { ignore_nulls: false } => "first",
            Self::First { ignore_nulls: true } => "first_non_null",
            Self::Library(function) => &function.name,
        })
    }
}

/// The call, without its column.
impl Display for AggregateCall {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        let args = if self.args.is_empty() { "*".to_owned() } else { self.args.iter().join(", ") };
        write!(f, "{}({}{args})", self.function, if self.distinct { "DISTINCT " } else { "" })?;
        self.filter.iter().try_for_each(|filter| write!(f, " FILTER (WHERE {filter})"))
    }
}
