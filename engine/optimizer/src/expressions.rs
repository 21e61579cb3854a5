//! Questions about expressions that several rules ask.

use fulmen_common::DataType;
use fulmen_plan::{
    AggregateCall, AggregateFunction, ArithmeticOp, ColumnId, ColumnSet, CompareOp, EvalMode, Expr, ExprKind,
    NamedExpr, Value,
};

/// Substitution stops at this many nodes, since a chain of projections can double an expression at each step.
pub const MAX_INLINED_SIZE: usize = 256;

/// Moves the expression out, for rewriting in place.
pub fn take(expr: &mut Expr) -> Expr {
    std::mem::replace(expr, Expr::boolean(true))
}

pub fn size(expr: &Expr) -> usize {
    let mut size = 0;
    expr.visit(&mut |_| size += 1);
    size
}

pub fn conjuncts(expr: &Expr) -> &[Expr] {
    match &expr.kind {
        ExprKind::And(operands) => operands,
        _ => std::slice::from_ref(expr),
    }
}

/// The conjunction, or nothing in place of true.
pub fn conjunction(conjuncts: impl IntoIterator<Item = Expr>) -> Option<Expr> {
    Some(Expr::and(conjuncts)).filter(|all| !is_boolean(all, true))
}

pub fn is_boolean(expr: &Expr, value: bool) -> bool {
    expr.as_literal() == Some(&Value::Boolean(value))
}

pub fn is_null_literal(expr: &Expr) -> bool {
    expr.as_literal().is_some_and(Value::is_null)
}

pub fn is_trivial(expr: &Expr) -> bool {
    matches!(expr.kind, ExprKind::Column(..) | ExprKind::Literal(_))
}

/// Whether the expression may be evaluated for any row, any number of times.
pub fn is_harmless(expr: &Expr) -> bool {
    expr.is_deterministic() && !expr.is_fallible()
}

pub fn reads_only(expr: &Expr, columns: &ColumnSet) -> bool {
    !expr.any(&|part| part.as_column().is_some_and(|id| !columns.contains(&id)))
}

pub fn reads_any(expr: &Expr, columns: &ColumnSet) -> bool {
    expr.any(&|part| part.as_column().is_some_and(|id| columns.contains(&id)))
}

pub fn columns_of<'a>(exprs: impl IntoIterator<Item = &'a Expr>) -> ColumnSet {
    let mut columns = ColumnSet::new();
    exprs.into_iter().for_each(|expr| expr.add_columns_to(&mut columns));
    columns
}

pub fn definition_of(id: ColumnId, definitions: &[NamedExpr]) -> Option<&Expr> {
    definitions.iter().find(|named| named.column.id == id).map(|named| &named.expr)
}

/// The expression in terms of the input of `definitions`.
pub fn inlined(expr: &Expr, definitions: &[NamedExpr]) -> Expr {
    let mut expr = expr.clone();
    expr.substitute(&|id| definition_of(id, definitions).cloned());
    expr
}

/// Appends those of the deterministic predicates that the list lacks.
pub fn extend_new(list: &mut Vec<Expr>, predicates: impl IntoIterator<Item = Expr>) {
    let mut predicates = predicates.into_iter().peekable();
    if predicates.peek().is_some() {
        let mut known: foldhash::HashSet<Expr> = list.iter().cloned().collect();
        list.extend(predicates.filter(|predicate| known.insert(predicate.clone())));
    }
}

/// The operands of an equality, and whether null equals null in it.
pub fn as_equality(expr: &Expr) -> Option<(&Expr, &Expr, bool)> {
    match &expr.kind {
        ExprKind::Compare { op: CompareOp::Eq, left, right } => Some((left, right, false)),
        ExprKind::Compare { op: CompareOp::NullSafeEq, left, right } => Some((left, right, true)),
        _ => None,
    }
}

/// The whole digits and the scale that hold every value of an exact numeric type.
pub fn digits(data_type: &DataType) -> Option<(u8, u8)> {
    match *data_type {
        DataType::Byte => Some((3, 0)),
        DataType::Short => Some((5, 0)),
        DataType::Int => Some((10, 0)),
        DataType::Long => Some((19, 0)),
        DataType::Decimal(precision, scale) => Some((precision.saturating_sub(scale), scale)),
        _ => None,
    }
}

/// Whether a cast between these exact numeric types keeps every value.
pub fn widens(from: &DataType, to: &DataType) -> bool {
    let fits = digits(from).zip(digits(to)).is_some_and(|(from, to)| from.0 <= to.0 && from.1 <= to.1);
    fits && (from.is_integral() || to.is_decimal())
}

/// The expression without the casts around it that keep every value.
pub fn unwidened(mut expr: &Expr) -> &Expr {
    while let ExprKind::Cast { input, .. } = &expr.kind
        && widens(&input.data_type, &expr.data_type)
    {
        expr = input;
    }
    expr
}

/// Casts to a type that [`widens`] the expression's.
pub fn widened(expr: Expr, to: &DataType) -> Expr {
    if expr.data_type == *to {
        return expr;
    }
    let nullable = expr.nullable;
    Expr::new(ExprKind::Cast { input: expr.into(), mode: EvalMode::Ansi, time_zone: None }, to.clone(), nullable)
}

/// Whether the expression is null whenever the columns that `is_null` accepts are.
#[recursive::recursive]
pub fn is_null_when(expr: &Expr, is_null: &dyn Fn(ColumnId) -> bool) -> bool {
    let null = |operand: &Expr| is_null_when(operand, is_null);
    match &expr.kind {
        ExprKind::Column(id, _) => is_null(*id),
        ExprKind::Literal(value) => value.is_null(),
        ExprKind::And(operands) | ExprKind::Or(operands) | ExprKind::Coalesce(operands) => operands.iter().all(null),
        ExprKind::Case { branches, otherwise } => {
            null(otherwise) && branches.iter().all(|(when, then)| null(then) || is_untrue_when(when, is_null))
        }
        _ => propagates_null(expr) && expr.children().into_iter().any(null),
    }
}

/// Whether any null operand makes the result null.
pub fn propagates_null(expr: &Expr) -> bool {
    match &expr.kind {
        ExprKind::Compare { op, .. } => *op != CompareOp::NullSafeEq,
        ExprKind::InList { values, .. } => !values.is_empty(),
        ExprKind::Call { function, .. } => function.propagates_null,
        ExprKind::Arithmetic { .. } | ExprKind::Not(_) | ExprKind::Cast { .. } | ExprKind::Like { .. } => true,
        _ => false,
    }
}

/// Whether the predicate is false or null whenever the columns that `is_null` accepts are null.
#[recursive::recursive]
pub fn is_untrue_when(predicate: &Expr, is_null: &dyn Fn(ColumnId) -> bool) -> bool {
    let untrue = |operand: &Expr| is_untrue_when(operand, is_null);
    match &predicate.kind {
        ExprKind::And(operands) => operands.iter().any(untrue),
        ExprKind::Or(operands) => operands.iter().all(untrue),
        ExprKind::IsNotNull(input) => is_null_when(input, is_null),
        _ => is_boolean(predicate, false) || is_null_when(predicate, is_null),
    }
}

/// The columns that are not null in any row for which the predicate is true.
pub fn null_rejected(predicate: &Expr) -> impl Iterator<Item = ColumnId> {
    predicate.columns().into_iter().filter(|column| is_untrue_when(predicate, &|id| id == *column))
}

/// A predicate on `columns` alone that is true wherever `predicate` is.
#[recursive::recursive]
pub fn implied_on(predicate: &Expr, columns: &ColumnSet) -> Option<Expr> {
    match &predicate.kind {
        ExprKind::And(operands) => conjunction(operands.iter().filter_map(|operand| implied_on(operand, columns))),
        ExprKind::Or(operands) => {
            operands.iter().map(|operand| implied_on(operand, columns)).collect::<Option<Vec<_>>>().map(Expr::or)
        }
        _ => (reads_only(predicate, columns) && is_harmless(predicate)).then(|| predicate.clone()),
    }
}

/// Whether the call may be computed over any rows without raising an error.
pub fn is_harmless_call(call: &AggregateCall) -> bool {
    /// A sum that holds this many of the largest values that its argument's types allow is taken not to overflow.
    const SAFE_ROWS: f64 = 5e7;
    let cannot_overflow = match (&call.function, call.args.first()) {
        (AggregateFunction::Sum(EvalMode::Ansi), Some(arg)) if !arg.data_type.is_floating() => {
            largest(&call.column.data_type).zip(magnitude(arg)).is_some_and(|(total, value)| value * SAFE_ROWS <= total)
        }
        (AggregateFunction::Library(function), _) => !function.fallible && function.deterministic,
        _ => true,
    };
    cannot_overflow && call.expressions().all(is_harmless)
}

/// About the largest value of an exact numeric type.
fn largest(data_type: &DataType) -> Option<f64> {
    digits(data_type).map(|(whole, _)| 10_f64.powi(i32::from(whole)))
}

/// A bound on an exact number's absolute value, which for arithmetic is tighter than that of its type.
#[recursive::recursive]
fn magnitude(expr: &Expr) -> Option<f64> {
    let of_operands = match &unwidened(expr).kind {
        ExprKind::Arithmetic { op: ArithmeticOp::Multiply, left, right, .. } => {
            Some(magnitude(left)? * magnitude(right)?)
        }
        ExprKind::Arithmetic { op: ArithmeticOp::Add | ArithmeticOp::Subtract, left, right, .. } => {
            Some(magnitude(left)? + magnitude(right)?)
        }
        _ => None,
    };
    largest(&unwidened(expr).data_type).map(|of_type| of_type.min(of_operands.unwrap_or(of_type)))
}
