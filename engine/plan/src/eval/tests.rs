use datafusion::logical_expr::AggregateUDF;

use super::*;
use crate::{Column, Function};

#[derive(Debug)]
struct NoFunctions;

impl FunctionLibrary for NoFunctions {
    fn scalar(&self, _: &Function, _: &[Expr], _: &DataType) -> Result<Arc<dyn ScalarKernel>> {
        Err(Error::unsupported("functions"))
    }

    fn aggregate(&self, _: &Function, _: &[Expr], _: &DataType) -> Result<Arc<AggregateUDF>> {
        Err(Error::unsupported("functions"))
    }
}

/// The expression's text for each of the rows 0, 2, null and 5.
fn results(make: impl Fn(&dyn Fn() -> Expr) -> Expr) -> Result<String> {
    let column = Column::new("x", DataType::Long, true);
    let expr = make(&|| column.expr());
    let input =
        scalar::to_array(&[Value::Integer(0), Value::Integer(2), Value::Null, Value::Integer(5)], &DataType::Long)?;
    let output = Evaluator::new(&expr, &[column.id], &NoFunctions)?.evaluate(&[input], 4)?;
    let text = |row| kernels::text::value_sql(&scalar::read(&output, row).unwrap(), &expr.data_type, "UTC");
    Ok((0..output.len()).map(text).collect::<Vec<_>>().join(" "))
}

fn seven_modulo(divisor: Expr) -> Expr {
    let (left, right) = (Expr::long(7).into(), divisor.into());
    Expr::new(
        ExprKind::Arithmetic { op: ArithmeticOp::Remainder, left, right, mode: EvalMode::Ansi },
        DataType::Long,
        true,
    )
}

fn equals(left: Expr, right: i64) -> Expr {
    Expr::compare(CompareOp::Eq, left, Expr::long(right))
}

fn case(branches: Vec<(Expr, Expr)>, otherwise: Expr) -> Expr {
    Expr::new(ExprKind::Case { branches, otherwise: otherwise.into() }, DataType::Long, true)
}

#[test]
fn decided_rows_raise_no_error() {
    assert!(results(|x| seven_modulo(x())).is_err());
    let and = results(|x| Expr::and([equals(x(), 0).negated(), equals(seven_modulo(x()), 1)]));
    assert_eq!(and.unwrap(), "false true NULL false");
    assert_eq!(results(|x| Expr::or([equals(x(), 0), equals(seven_modulo(x()), 1)])).unwrap(), "true true NULL false");
    let guarded = results(|x| {
        let branches = vec![(equals(x(), 0), Expr::long(-1)), (equals(x(), 9), seven_modulo(Expr::long(0)))];
        case(branches, seven_modulo(x()))
    });
    assert_eq!(guarded.unwrap(), "-1 1 NULL 2");
    let operands = |x: Expr| vec![x.clone(), seven_modulo(x), Expr::long(9), seven_modulo(Expr::long(0))];
    assert_eq!(results(|x| Expr::new(ExprKind::Coalesce(operands(x())), DataType::Long, true)).unwrap(), "0 2 9 5");
}

#[test]
fn null_and_false_is_false() {
    assert_eq!(results(|x| Expr::and([equals(x(), 2), x().is_not_null()])).unwrap(), "false true false false");
    assert_eq!(results(|x| Expr::or([Expr::null(DataType::Boolean), equals(x(), 2)])).unwrap(), "NULL true NULL NULL");
}

#[test]
fn short_and_long_lists_treat_null_alike() {
    for padding in [0, 50] {
        let list = |x: Expr, last: Value| {
            let values = (100..100 + padding).chain([2]).map(Value::Integer).chain([last]).collect();
            Expr::new(ExprKind::InList { input: x.into(), values }, DataType::Boolean, true)
        };
        assert_eq!(results(|x| list(x(), Value::Integer(5))).unwrap(), "false true NULL true");
        assert_eq!(results(|x| list(x(), Value::Null)).unwrap(), "NULL true NULL NULL");
    }
}

#[test]
fn a_constant_fills_every_row_and_is_not_evaluated_for_none() {
    assert_eq!(results(|_| seven_modulo(Expr::long(4))).unwrap(), "3 3 3 3");
    assert!(
        Evaluator::new(&seven_modulo(Expr::long(0)), &[], &NoFunctions).unwrap().evaluate(&[], 0).unwrap().is_empty()
    );
}
