//! Typed scalar expressions. Every cast is explicit, so evaluation has nothing left to decide.

use std::hash::{Hash, Hasher};
use std::sync::Arc;

use fulmen_common::{DataType, Result};
use serde::{Deserialize, Serialize};

use crate::{Column, ColumnId, ColumnSet, Label, Value};

/// Equality and hashing ignore `nullable`.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Expr {
    pub kind: ExprKind,
    pub data_type: DataType,
    pub nullable: bool,
}

/// `And`, `Or`, `Case` and `Coalesce` evaluate left to right: an operand raises no error for a row that an
/// earlier operand has decided.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ExprKind {
    Column(ColumnId, Label),
    Literal(Value),
    /// On numbers only. Both operands have the result's type, except that decimal operands keep their own
    /// precision and scale, and the exact result is rounded half up to the expression's. `Divide` takes doubles or
    /// decimals. Date and interval arithmetic are functions.
    Arithmetic {
        op: ArithmeticOp,
        left: Box<Expr>,
        right: Box<Expr>,
        mode: EvalMode,
    },
    /// Both operands have one type. NaN equals NaN and is above all other numbers; -0.0 equals 0.0.
    Compare {
        op: CompareOp,
        left: Box<Expr>,
        right: Box<Expr>,
    },
    And(Vec<Expr>),
    Or(Vec<Expr>),
    Not(Box<Expr>),
    IsNull(Box<Expr>),
    IsNotNull(Box<Expr>),
    /// To the expression's type. `time_zone` is set only where the cast depends on it.
    Cast {
        input: Box<Expr>,
        mode: EvalMode,
        time_zone: Option<Arc<str>>,
    },
    Case {
        branches: Vec<(Expr, Expr)>,
        otherwise: Box<Expr>,
    },
    Coalesce(Vec<Expr>),
    /// The values have the input's type, and may include null.
    InList {
        input: Box<Expr>,
        values: Arc<[Value]>,
    },
    /// A constant, valid pattern in which backslash is the escape character.
    Like {
        input: Box<Expr>,
        pattern: Arc<str>,
    },
    /// A function of the [`FunctionLibrary`](crate::FunctionLibrary).
    Call {
        function: Function,
        args: Vec<Expr>,
    },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ArithmeticOp {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum CompareOp {
    Eq,
    NotEq,
    Lt,
    LtEq,
    Gt,
    GtEq,
    /// `<=>`
    NullSafeEq,
}

impl CompareOp {
    /// The operator that gives the same result with the operands exchanged.
    pub fn flipped(self) -> Self {
        match self {
            Self::Lt => Self::Gt,
            Self::LtEq => Self::GtEq,
            Self::Gt => Self::Lt,
            Self::GtEq => Self::LtEq,
            symmetric => symmetric,
        }
    }
}

/// What overflow and invalid input do.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum EvalMode {
    /// Raise an error.
    Ansi,
    /// Wrap or give null, as Spark does with ANSI mode off.
    Legacy,
    /// Give null.
    Try,
}

/// A library function's canonical name, with the session state that it depends on.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Function {
    pub name: Arc<str>,
    pub mode: EvalMode,
    pub time_zone: Option<Arc<str>>,
    /// False if two calls with equal arguments may differ, or if the call must stay where it is.
    pub deterministic: bool,
    /// Whether any null argument makes the result null.
    pub propagates_null: bool,
    /// Whether some argument values raise an error.
    pub fallible: bool,
    /// The functions that a higher-order function applies. The flags above hold for their bodies too.
    pub lambdas: Vec<Lambda>,
}

/// A closed function: the body reads only the parameters. Whatever it takes from the row is an extra argument of the
/// call and an extra parameter here, so that plans are rewritten without looking inside.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Lambda {
    pub parameters: Vec<Column>,
    pub body: Expr,
}

/// An expression and the column that holds its result. It passes a column through if both have one id.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct NamedExpr {
    pub column: Column,
    pub expr: Expr,
}

impl NamedExpr {
    /// Defines a fresh column.
    pub fn new(name: impl Into<Arc<str>>, expr: Expr) -> Self {
        Self { column: Column::new(name, expr.data_type.clone(), expr.nullable), expr }
    }

    /// Defines a fresh column with the values and metadata of another.
    pub fn alias(name: impl Into<Arc<str>>, column: &Column) -> Self {
        Self { column: Column { name: name.into(), ..column.renewed() }, expr: column.expr() }
    }

    pub fn pass_through(column: &Column) -> Self {
        Self { column: column.clone(), expr: column.expr() }
    }

    pub fn is_pass_through(&self) -> bool {
        self.expr.as_column() == Some(self.column.id)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SortKey {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

impl PartialEq for Expr {
    fn eq(&self, other: &Self) -> bool {
        self.data_type == other.data_type && self.kind == other.kind
    }
}

impl Eq for Expr {}

impl Hash for Expr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.kind.hash(state);
    }
}

/// The operands of an `ExprKind`, by shared or mutable reference.
macro_rules! operands {
    ($kind:expr, $iter:ident $(, $mutable:tt)?) => {
        match $kind {
            ExprKind::Column(..) | ExprKind::Literal(_) => Vec::new(),
            ExprKind::Arithmetic { left, right, .. } | ExprKind::Compare { left, right, .. } => vec![left, right],
            ExprKind::And(args) | ExprKind::Or(args) | ExprKind::Coalesce(args) | ExprKind::Call { args, .. } => {
                args.$iter().collect()
            }
            ExprKind::Not(input)
            | ExprKind::IsNull(input)
            | ExprKind::IsNotNull(input)
            | ExprKind::Cast { input, .. }
            | ExprKind::InList { input, .. }
            | ExprKind::Like { input, .. } => vec![input],
            ExprKind::Case { branches, otherwise } => {
                branches.$iter().flat_map(|(when, then)| [when, then]).chain([& $($mutable)? **otherwise]).collect()
            }
        }
    };
}

impl Expr {
    pub fn new(kind: ExprKind, data_type: DataType, nullable: bool) -> Self {
        Self { kind, data_type, nullable }
    }

    pub fn literal(value: Value, data_type: DataType) -> Self {
        let nullable = value.is_null();
        Self::new(ExprKind::Literal(value), data_type, nullable)
    }

    pub fn null(data_type: DataType) -> Self {
        Self::literal(Value::Null, data_type)
    }

    pub fn boolean(value: bool) -> Self {
        Self::literal(Value::Boolean(value), DataType::Boolean)
    }

    pub fn long(value: i64) -> Self {
        Self::literal(Value::Integer(value), DataType::Long)
    }

    pub fn compare(op: CompareOp, left: Self, right: Self) -> Self {
        let nullable = op != CompareOp::NullSafeEq && (left.nullable || right.nullable);
        Self::new(ExprKind::Compare { op, left: left.into(), right: right.into() }, DataType::Boolean, nullable)
    }

    /// The flattened conjunction; true for no operands.
    pub fn and(operands: impl IntoIterator<Item = Self>) -> Self {
        Self::junction(operands.into_iter().flat_map(Self::into_conjuncts).collect(), true, ExprKind::And)
    }

    /// The flattened disjunction; false for no operands.
    pub fn or(operands: impl IntoIterator<Item = Self>) -> Self {
        let flatten = |operand: Self| match operand.kind {
            ExprKind::Or(operands) => operands,
            _ => vec![operand],
        };
        Self::junction(operands.into_iter().flat_map(flatten).collect(), false, ExprKind::Or)
    }

    fn junction(mut operands: Vec<Self>, identity: bool, kind: fn(Vec<Self>) -> ExprKind) -> Self {
        if operands.len() < 2 {
            return operands.pop().unwrap_or_else(|| Self::boolean(identity));
        }
        let nullable = operands.iter().any(|operand| operand.nullable);
        Self::new(kind(operands), DataType::Boolean, nullable)
    }

    pub fn negated(self) -> Self {
        let nullable = self.nullable;
        Self::new(ExprKind::Not(self.into()), DataType::Boolean, nullable)
    }

    pub fn is_null(self) -> Self {
        Self::new(ExprKind::IsNull(self.into()), DataType::Boolean, false)
    }

    pub fn is_not_null(self) -> Self {
        Self::new(ExprKind::IsNotNull(self.into()), DataType::Boolean, false)
    }

    /// The operands of a conjunction; none for true.
    pub fn into_conjuncts(self) -> Vec<Self> {
        match self.kind {
            ExprKind::And(operands) => operands.into_iter().flat_map(Self::into_conjuncts).collect(),
            ExprKind::Literal(Value::Boolean(true)) => Vec::new(),
            _ => vec![self],
        }
    }

    pub fn as_column(&self) -> Option<ColumnId> {
        match self.kind {
            ExprKind::Column(id, _) => Some(id),
            _ => None,
        }
    }

    /// The column of a chain of field accesses, and the position of each field, outermost struct first.
    pub fn as_field(&self) -> Option<(ColumnId, Vec<usize>)> {
        let (mut expr, mut path) = (self, Vec::new());
        while let ExprKind::Call { function, args } = &expr.kind
            && let [base, position] = &args[..]
            && &*function.name == "field"
            && matches!(base.data_type, DataType::Struct(_))
            && let Some(&Value::Integer(position)) = position.as_literal()
        {
            path.insert(0, position as usize);
            expr = base;
        }
        expr.as_column().filter(|_| !path.is_empty()).map(|id| (id, path))
    }

    pub fn as_literal(&self) -> Option<&Value> {
        match &self.kind {
            ExprKind::Literal(value) => Some(value),
            _ => None,
        }
    }

    pub fn children(&self) -> Vec<&Self> {
        operands!(&self.kind, iter)
    }

    pub fn children_mut(&mut self) -> Vec<&mut Self> {
        operands!(&mut self.kind, iter_mut, mut)
    }

    /// Visits this expression and all below it, parents first.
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

    /// Replaces each column for which `replacement` has an expression.
    #[recursive::recursive]
    pub fn substitute(&mut self, replacement: &dyn Fn(ColumnId) -> Option<Self>) {
        match self.as_column().and_then(replacement) {
            Some(expr) => *self = expr,
            None => self.children_mut().into_iter().for_each(|child| child.substitute(replacement)),
        }
    }

    #[recursive::recursive]
    pub fn any(&self, predicate: &dyn Fn(&Self) -> bool) -> bool {
        predicate(self) || self.children().into_iter().any(|child| child.any(predicate))
    }

    pub fn add_columns_to(&self, columns: &mut ColumnSet) {
        self.visit(&mut |expr| columns.extend(expr.as_column()));
    }

    pub fn columns(&self) -> ColumnSet {
        let mut columns = ColumnSet::new();
        self.add_columns_to(&mut columns);
        columns
    }

    pub fn is_deterministic(&self) -> bool {
        !self.any(&|expr| matches!(&expr.kind, ExprKind::Call { function, .. } if !function.deterministic))
    }

    /// Whether some row could raise an error. Such an expression must not see rows that a guard would have removed.
    pub fn is_fallible(&self) -> bool {
        self.any(&Self::raises)
    }

    /// Whether this node itself could raise an error.
    pub(crate) fn raises(&self) -> bool {
        match &self.kind {
            ExprKind::Arithmetic { op, right, mode: EvalMode::Ansi, .. } => {
                let divides = matches!(op, ArithmeticOp::Divide | ArithmeticOp::Remainder);
                match self.data_type {
                    DataType::Float | DataType::Double => {
                        divides && !matches!(right.as_literal(), Some(Value::Float(divisor)) if divisor.get() != 0.0)
                    }
                    // Below the largest precision, Spark's result types hold every result.
                    DataType::Decimal(precision, _) => {
                        (divides && !matches!(right.as_literal(), Some(Value::Decimal(divisor)) if *divisor != 0))
                            || precision == fulmen_common::MAX_DECIMAL_PRECISION
                    }
                    _ => true,
                }
            }
            ExprKind::Cast { input, .. } if input.data_type == DataType::Binary && self.data_type.is_string() => true,
            ExprKind::Cast { input, mode: EvalMode::Ansi, .. } => !always_casts(&input.data_type, &self.data_type),
            // Casts from and to intervals and variants are checked even with ANSI mode off.
            ExprKind::Cast { input, mode: EvalMode::Legacy, .. } => {
                [&input.data_type, &self.data_type].iter().any(|side| {
                    matches!(side, DataType::Variant | DataType::YearMonthInterval(..) | DataType::DayTimeInterval(..))
                })
            }
            ExprKind::Call { function, .. } => function.fallible,
            _ => false,
        }
    }
}

fn always_casts(from: &DataType, to: &DataType) -> bool {
    use DataType::{Byte, Date, Decimal, Double, Float, Int, Long, Null, Short, String};
    // Whole digits and scale.
    let digits = |data_type: &DataType| match *data_type {
        Byte => Some((3, 0)),
        Short => Some((5, 0)),
        Int => Some((10, 0)),
        Long => Some((19, 0)),
        Decimal(precision, scale) => Some((precision.saturating_sub(scale), scale)),
        _ => None,
    };
    match (from, to) {
        (Null, _) | (_, String) | (Date, DataType::Timestamp | DataType::TimestampNtz) => true,
        (_, Float | Double) => from.is_numeric(),
        (Decimal(..), Byte | Short | Int | Long) => false,
        _ => digits(from).zip(digits(to)).map_or(from == to, |(from, to)| from.0 <= to.0 && from.1 <= to.1),
    }
}
