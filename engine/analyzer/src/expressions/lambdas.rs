//! Lambdas, and the calls of higher-order functions that hold them.

use fulmen_ast::{self as ast, ExprKind};
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType, Error, Result};
use fulmen_functions::higher_order::{Body, apply, values_before_lambdas};
use fulmen_plan::{Column, Expr};

use super::{Binder, Within, string};

const DUPLICATE_PARAMETERS: Condition =
    Condition::new("INVALID_LAMBDA_FUNCTION_CALL.DUPLICATE_ARG_NAMES", "42K0D", Analysis);
const MISPLACED: Condition =
    Condition::new("INVALID_LAMBDA_FUNCTION_CALL.NON_HIGHER_ORDER_FUNCTION", "42K0D", Analysis);
const NOT_A_VALUE: Condition =
    Condition::new("INVALID_LAMBDA_FUNCTION_CALL.PARAMETER_DOES_NOT_ACCEPT_LAMBDA_FUNCTION", "42K0D", Analysis);
const HOLDS_SUBQUERY: Condition =
    Condition::new("UNSUPPORTED_SUBQUERY_EXPRESSION_CATEGORY.HIGHER_ORDER_FUNCTION", "0A000", Analysis);

/// How Spark shows any parameter.
const VARIABLE: &str = "namedlambdavariable()";
/// How it shows the comparator that `array_sort` has by default, with `#` for either parameter.
const DEFAULT_COMPARATOR: &str = "(IF(((# IS NULL) AND (# IS NULL)), 0, (IF((# IS NULL), 1, (IF((# IS NULL), -1, \
    (IF((# < #), -1, (IF((# > #), 1, 0))))))))))";

/// The parameters of a lambda whose body is being bound.
pub(super) struct Parameters<'a> {
    names: &'a [String],
    columns: &'a [Column],
    enclosing: Option<&'a Parameters<'a>>,
}

pub(super) fn misplaced() -> Error {
    MISPLACED.error("A lambda can only be an argument of a higher-order function, such as `transform`.")
}

impl Binder<'_> {
    /// The parameter that starts `name`, and the fields that follow.
    fn parameter<'n>(&self, name: &'n [String]) -> Option<(&Column, &'n [String])> {
        let (first, fields) = name.split_first()?;
        let mut lambdas = std::iter::successors(self.lambda, |lambda| lambda.enclosing);
        let column = lambdas.find_map(|lambda| {
            lambda
                .names
                .iter()
                .position(|known| self.analyzer.matcher.same(known, first))
                .map(|index| &lambda.columns[index])
        });
        Some((column?, fields))
    }

    /// The value of a name that refers to a lambda's parameter.
    pub(super) fn parameter_value(&self, name: &[String]) -> Option<Result<Expr>> {
        let (column, fields) = self.parameter(name)?;
        let value = Column { name: name[0].as_str().into(), ..column.clone() }.expr();
        Some(fields.iter().try_fold(value, |value, field| self.analyzer.typer.extract_value(value, string(field))))
    }

    pub(super) fn parameter_text(&self, name: &[String]) -> Option<String> {
        Some(self.parameter(name)?.1.iter().fold(VARIABLE.to_owned(), |text, field| format!("{text}.{field}")))
    }

    /// `values` is how many arguments precede the lambdas.
    pub(super) fn higher_order(&self, call: &ast::Call, values: usize) -> Result<Expr> {
        let (values, lambdas) = call.args.split_at(values.min(call.args.len()));
        if values.iter().any(|value| matches!(value.kind, ExprKind::Lambda { .. })) {
            return Err(NOT_A_VALUE.error(format!("`{}` needs a value where it has a lambda.", call.name)));
        }
        let bodies: Vec<_> = lambdas.iter().map(|lambda| self.body(lambda)).collect();
        let bound = apply(&self.analyzer.typer, &call.name, self.arguments(values)?, &bodies)?;
        if self.analyzer.has_subquery(&bound) && lambdas.iter().any(holds_subquery) {
            return Err(HOLDS_SUBQUERY.error("A lambda cannot hold a subquery."));
        }
        Ok(bound)
    }

    fn body<'b>(&'b self, lambda: &'b ast::Expr) -> Body<'b> {
        let ExprKind::Lambda { parameters: names, body } = &lambda.kind else {
            return Body { parameters: None, bind: Box::new(move |_| self.bind(lambda)) };
        };
        Body::new(names.len(), move |columns| {
            if let Some(name) = self.analyzer.matcher.duplicate(names.iter().map(String::as_str)) {
                return Err(DUPLICATE_PARAMETERS.error(format!("The lambda has two parameters named `{name}`.")));
            }
            let parameters = Parameters { names, columns, enclosing: self.lambda };
            let mut bound = Binder { lambda: Some(&parameters), ..*self }.bind(body)?;
            // The body is out of reach once the lambda is closed, so computed grouping keys are replaced now.
            if let Some(groups) = self.groups.filter(|_| self.within != Within::Aggregate) {
                bound.rewrite(&mut |part| {
                    if let Some(position) = groups.position(part).filter(|_| part.is_fallible()) {
                        *part = groups.keys[position].column.expr();
                    }
                    Ok(())
                })?;
            }
            Ok(bound)
        })
    }

    /// The text of a call, if it is of a higher-order function.
    pub(super) fn higher_order_text(&self, call: &ast::Call) -> Result<Option<String>> {
        let Some(values) = values_before_lambdas(&call.name).filter(|&values| values <= call.args.len()) else {
            return Ok(None);
        };
        let name = call.name.to_lowercase();
        let shown = |body: &str, count| format!("lambdafunction({body}{})", format!(", {VARIABLE}").repeat(count));
        let mut args = self.texts(&call.args[..values])?;
        for (index, lambda) in call.args[values..].iter().enumerate() {
            args.push(match &lambda.kind {
                ExprKind::Lambda { parameters: names, body } => {
                    let columns = &vec![Column::new("", DataType::Null, true); names.len()];
                    let inside =
                        Binder { lambda: Some(&Parameters { names, columns, enclosing: self.lambda }), ..*self };
                    shown(&inside.text(body)?, names.len())
                }
                _ => {
                    let count = match name.as_str() {
                        "map_zip_with" => 3,
                        "exists" | "filter" | "forall" | "transform" => 1,
                        _ => 2 - index,
                    };
                    shown(&self.text(lambda)?, count)
                }
            });
        }
        match (name.as_str(), args.len()) {
            ("aggregate" | "reduce", 3) => args.push(shown(VARIABLE, 1)),
            ("array_sort", 1) => args.push(shown(&DEFAULT_COMPARATOR.replace('#', VARIABLE), 2)),
            _ => {}
        }
        Ok(Some(format!("{name}({})", args.join(", "))))
    }
}

#[recursive::recursive]
fn holds_subquery(expr: &ast::Expr) -> bool {
    matches!(expr.kind, ExprKind::Subquery { .. }) || expr.children().into_iter().any(holds_subquery)
}
