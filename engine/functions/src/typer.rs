//! The typing API: each method returns expressions with Spark's type and nullability, and all implicit casts.

use std::sync::Arc;

use fulmen_common::{Condition, DataType, Result, Settings, settings};
use fulmen_plan::eval::evaluate_constant;
use fulmen_plan::{AggregateCall, EvalMode, Expr, Frame, Value, WindowCall};

use crate::{Occasion, aggregates, coercion, registry, scalars, windows};

/// The session state that typing depends on. Make one per statement, because it fixes the current time.
#[derive(Clone, Debug)]
pub struct Typer {
    pub(crate) ansi: bool,
    pub(crate) case_sensitive: bool,
    pub(crate) allow_precision_loss: bool,
    pub(crate) time_zone: Arc<str>,
    pub(crate) occasion: Occasion,
    pub settings: Settings,
}

/// The clauses of an aggregate or window call.
#[derive(Clone, Debug, Default)]
pub struct Modifiers {
    pub distinct: bool,
    /// `FILTER (WHERE ..)`, a boolean.
    pub filter: Option<Expr>,
    /// `IGNORE NULLS`
    pub ignore_nulls: bool,
    /// `RESPECT NULLS`
    pub respect_nulls: bool,
    /// `WITHIN GROUP (ORDER BY ..)`
    pub order_by: Vec<fulmen_plan::SortKey>,
}

/// Calls with fresh columns, and the function's value in terms of those columns.
#[derive(Clone, Debug)]
pub struct Aggregation {
    pub calls: Vec<AggregateCall>,
    pub result: Expr,
}

/// As [`Aggregation`], over a window.
#[derive(Clone, Debug)]
pub struct Windowing {
    pub calls: Vec<WindowCall>,
    pub result: Expr,
}

impl Typer {
    pub fn new(settings: &Settings) -> Self {
        Self {
            settings: settings.clone(),
            ansi: settings.flag(&settings::ANSI),
            case_sensitive: settings.flag(&settings::CASE_SENSITIVE),
            allow_precision_loss: settings.flag(&settings::DECIMAL_PRECISION_LOSS),
            time_zone: settings.text(&settings::TIME_ZONE).into(),
            occasion: Occasion::default(),
        }
    }

    /// Types a scalar function or an operator. Operators have Spark Connect's names:
    ///
    /// | names | arguments |
    /// |---|---|
    /// | `+` `-` `*` `/` `%` `div` `&` `\|` `^` `<<` `>>` `>>>` `\|\|` | two; `-` and `+` also take one |
    /// | `==` `=` `!=` `<>` `<=>` `<` `<=` `>` `>=` | two |
    /// | `and` `or` | two or more |
    /// | `not` `!` `~` `negative` `positive` `isnull` `isnotnull` | one |
    /// | `like` `ilike` `rlike` | input, pattern, and for the first two an optional escape character |
    /// | `in` | input, then the list |
    /// | `between` | input, low, high |
    /// | `when` | condition, value, .., and an optional else value |
    /// | `extract` | the field as a string literal, then the source |
    /// | `named_struct` | name, value, ..; `struct` names a field after its column, or else `colN` |
    /// | `trim` `ltrim` `rtrim` | input; or the characters to trim, then the input |
    ///
    /// Unknown names raise `UNRESOLVED_ROUTINE`.
    pub fn call(&self, name: &str, args: Vec<Expr>) -> Result<Expr> {
        registry::type_scalar(self, name, args)
    }

    /// Types an aggregate function. `count(*)` is `count` of the literal 1.
    pub fn aggregate(&self, name: &str, args: Vec<Expr>, modifiers: Modifiers) -> Result<Aggregation> {
        aggregates::resolve(self, name, args, modifiers)
    }

    /// Types a window or aggregate function over `frame`.
    pub fn window(&self, name: &str, args: Vec<Expr>, modifiers: Modifiers, frame: &Frame) -> Result<Windowing> {
        windows::resolve(self, name, args, modifiers, frame)
    }

    /// `CAST`, which fails for the pairs of types that Spark refuses.
    pub fn cast(&self, input: Expr, to: &DataType) -> Result<Expr> {
        coercion::explicit_cast(self, input, to, self.mode())
    }

    pub fn try_cast(&self, input: Expr, to: &DataType) -> Result<Expr> {
        coercion::explicit_cast(self, input, to, EvalMode::Try)
    }

    /// An implicit cast to a type that [`Self::wider_type`] chose. It does nothing to an input of that type.
    pub fn coerce(&self, input: Expr, to: &DataType) -> Expr {
        coercion::coerce(self, input, to)
    }

    /// The type of a set operation's column, or of `coalesce`.
    pub fn wider_type<'a>(&self, types: impl IntoIterator<Item = &'a DataType>) -> Option<DataType> {
        coercion::wider_of_all(self, types, true)
    }

    /// The type of a `VALUES` column: as [`Self::wider_type`], but strings mix with nothing else.
    pub fn wider_type_without_strings<'a>(&self, types: impl IntoIterator<Item = &'a DataType>) -> Option<DataType> {
        coercion::wider_of_all(self, types, false)
    }

    /// `base.name` or `base[key]`, on a struct, an array or a map. A name is a string literal.
    pub fn extract_value(&self, base: Expr, key: Expr) -> Result<Expr> {
        scalars::nested::extract_value(self, base, key)
    }

    /// `DATE '..'`, `TIMESTAMP '..'` or `TIMESTAMP_NTZ '..'`; `None` if the text is not one.
    pub fn datetime_literal(&self, text: &str, data_type: &DataType) -> Option<Expr> {
        scalars::datetime::literal(self, text, data_type)
    }

    /// An expression of the given type that raises `condition` for any row on which it is evaluated.
    pub fn raise(&self, condition: Condition, message: &str, data_type: DataType) -> Expr {
        scalars::misc::raise(condition, message, data_type)
    }

    pub(crate) fn same_name(&self, left: &str, right: &str) -> bool {
        left == right || (!self.case_sensitive && left.to_lowercase() == right.to_lowercase())
    }

    pub(crate) fn mode(&self) -> EvalMode {
        if self.ansi { EvalMode::Ansi } else { EvalMode::Legacy }
    }
}

/// The value of an expression that has no columns and is deterministic; `None` for any other.
pub fn fold(expr: &Expr) -> Result<Option<Value>> {
    if let Some(value) = expr.as_literal() {
        return Ok(Some(value.clone()));
    }
    if expr.any(&|part| part.as_column().is_some()) || !expr.is_deterministic() {
        return Ok(None);
    }
    evaluate_constant(expr, registry::library()).map(Some)
}
