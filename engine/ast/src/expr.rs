//! Unresolved expressions.

use fulmen_common::{DataType, DayTimeField, YearMonthField};

use crate::{Analyzed, Name, Origin, PlanId, Relation};

/// The name of the call that `(a, b)` is. It makes a struct.
pub const ROW: &str = "(,)";

#[derive(Clone, Debug)]
pub struct Expr {
    pub kind: ExprKind,
    pub origin: Option<Origin>,
}

#[derive(Clone, Debug)]
pub enum ExprKind {
    Literal(Literal),
    /// With a `plan_id`, the column of that DataFrame.
    Column {
        name: Name,
        plan_id: Option<PlanId>,
    },
    Star(Star),
    Call(Call),
    /// `or_null` is `TRY_CAST`.
    Cast {
        input: Box<Expr>,
        to: DataType,
        or_null: bool,
    },
    Alias {
        input: Box<Expr>,
        name: String,
    },
    /// `AS (a, b)`, which names a generator's columns.
    MultiAlias {
        input: Box<Expr>,
        names: Vec<String>,
    },
    /// The argument `name => value`.
    Named {
        name: String,
        value: Box<Expr>,
    },
    /// The argument `TABLE(..)` of a table function.
    Table(Box<TableArgument>),
    /// The input, in a column whose name reads as a call of `name`.
    Shown {
        input: Box<Expr>,
        name: String,
        args: Vec<Expr>,
    },
    /// `input[key]`, or `input.key` with a string literal.
    Extract {
        input: Box<Expr>,
        key: Box<Expr>,
    },
    Window {
        function: Box<Expr>,
        spec: Box<WindowSpec>,
    },
    Subquery {
        kind: Subquery,
        query: Box<Relation>,
    },
    Lambda {
        parameters: Vec<String>,
        body: Box<Expr>,
    },
}

#[derive(Clone, Debug)]
pub enum Literal {
    Null,
    Boolean(bool),
    Byte(i8),
    Short(i16),
    Int(i32),
    Long(i64),
    Float(f32),
    Double(f64),
    Decimal {
        unscaled: i128,
        precision: u8,
        scale: u8,
    },
    String(String),
    Binary(Vec<u8>),
    /// `TIMESTAMP '..'`, whose type depends on the text and on the session.
    Timestamp(String),
    /// `DATE '..'` and its like, whose meaning may depend on the session's time zone.
    Temporal {
        text: String,
        data_type: DataType,
    },
    YearMonthInterval {
        months: i32,
        start: YearMonthField,
        end: YearMonthField,
    },
    DayTimeInterval {
        micros: i64,
        start: DayTimeField,
        end: DayTimeField,
    },
    CalendarInterval {
        months: i32,
        days: i32,
        micros: i64,
    },
    /// A value of any type; see `fulmen_analyzer::embed_literal`.
    Analyzed(Analyzed),
}

/// `*`, or `qualifier.*` for a table or a struct.
#[derive(Clone, Debug, Default)]
pub struct Star {
    pub qualifier: Name,
    pub except: Vec<Name>,
    /// Keeps only the columns whose whole names match this regular expression.
    pub pattern: Option<String>,
    pub plan_id: Option<PlanId>,
}

/// A function or an operator, named as Spark Connect names it, in any letter case: `+`, `=` or `==`, `negative`,
/// `and` and `or` (of any number of operands), `not`, `isnull`, `in` (the value, then the list), `between`, `like`,
/// `:` (a variant and a path), and `when` (conditions and results in turn, then an optional default).
#[derive(Clone, Debug, Default)]
pub struct Call {
    pub name: String,
    pub args: Vec<Expr>,
    pub distinct: bool,
    pub filter: Option<Box<Expr>>,
    /// `IGNORE NULLS` or `RESPECT NULLS`.
    pub ignore_nulls: Option<bool>,
    /// A Python function that the call carries; see `fulmen_analyzer::embed_python`.
    pub python: Option<Analyzed>,
    /// `WITHIN GROUP (ORDER BY ..)`.
    pub order_by: Vec<SortOrder>,
}

#[derive(Clone, Debug)]
pub struct TableArgument {
    pub query: Relation,
    pub single_partition: bool,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortOrder>,
}

#[derive(Clone, Debug)]
pub enum Subquery {
    Scalar,
    Exists,
    /// One value for each of the query's columns.
    In(Vec<Expr>),
}

#[derive(Clone, Debug)]
pub struct SortOrder {
    pub expr: Expr,
    pub descending: bool,
    pub nulls_first: bool,
}

#[derive(Clone, Debug, Default)]
pub struct WindowSpec {
    /// A definition in the `WINDOW` clause, which stands for the other fields.
    pub reference: Option<String>,
    pub partition_by: Vec<Expr>,
    pub order_by: Vec<SortOrder>,
    pub frame: Option<Frame>,
}

#[derive(Clone, Debug)]
pub struct Frame {
    pub units: FrameUnits,
    pub start: FrameBound,
    pub end: FrameBound,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FrameUnits {
    Rows,
    Range,
}

#[derive(Clone, Debug)]
pub enum FrameBound {
    UnboundedPreceding,
    Preceding(Expr),
    CurrentRow,
    /// A negative distance precedes, which is how Spark Connect sends it.
    Following(Expr),
    UnboundedFollowing,
}

impl From<ExprKind> for Expr {
    fn from(kind: ExprKind) -> Self {
        Self { kind, origin: None }
    }
}

impl From<Literal> for Expr {
    fn from(literal: Literal) -> Self {
        ExprKind::Literal(literal).into()
    }
}

impl Expr {
    pub fn column(name: impl Into<String>) -> Self {
        ExprKind::Column { name: vec![name.into()], plan_id: None }.into()
    }

    pub fn star() -> Self {
        ExprKind::Star(Star::default()).into()
    }

    pub fn call(name: impl Into<String>, args: Vec<Self>) -> Self {
        ExprKind::Call(Call { name: name.into(), args, ..Call::default() }).into()
    }

    pub fn alias(self, name: impl Into<String>) -> Self {
        ExprKind::Alias { input: self.into(), name: name.into() }.into()
    }

    /// The operands, without the insides of subqueries.
    pub fn children(&self) -> Vec<&Self> {
        match &self.kind {
            ExprKind::Literal(_) | ExprKind::Column { .. } | ExprKind::Star(_) | ExprKind::Table(_) => Vec::new(),
            ExprKind::Call(call) => call
                .args
                .iter()
                .chain(call.order_by.iter().map(|order| &order.expr))
                .chain(call.filter.as_deref())
                .collect(),
            ExprKind::Cast { input, .. }
            | ExprKind::Alias { input, .. }
            | ExprKind::MultiAlias { input, .. }
            | ExprKind::Shown { input, .. }
            | ExprKind::Named { value: input, .. } => vec![input],
            ExprKind::Lambda { body, .. } => vec![body],
            ExprKind::Extract { input, key } => vec![input, key],
            ExprKind::Window { function, spec } => {
                let keys = spec.partition_by.iter().chain(spec.order_by.iter().map(|order| &order.expr));
                std::iter::once(&**function).chain(keys).collect()
            }
            ExprKind::Subquery { kind: Subquery::In(values), .. } => values.iter().collect(),
            ExprKind::Subquery { .. } => Vec::new(),
        }
    }
}
