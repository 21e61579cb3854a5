//! Functions that apply lambdas: their typing. A lambda's parameters stand for whole columns of elements.

mod kernels;
mod sorting;

use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType as T, Field, Result};
use fulmen_plan::{Column, ColumnId, Expr, ExprKind, Lambda};
use itertools::Itertools;

pub use self::kernels::PreparedLambda;
use super::maps::{checking_keys, entry_fields, map_of};
use super::{array_of, contains_null, element_type};
use crate::Typer;
use crate::call::Behaviour::{HandlesNulls, Total};
use crate::call::Call;
use crate::coercion::{ANY, ARRAY, MAP, wider_of_two};
use crate::errors::{mismatch, quoted};
use crate::registry::{self, Registry};

const PARAMETER_COUNT: Condition = Condition::new("INVALID_LAMBDA_FUNCTION_CALL.NUM_ARGS_MISMATCH", "42K0D", Analysis);

/// Each function's name, how many values precede its lambdas, and the least and most of those.
const FUNCTIONS: &[(&str, usize, usize, usize)] = &[
    ("aggregate", 2, 1, 2),
    ("array_sort", 1, 0, 1),
    ("exists", 1, 1, 1),
    ("filter", 1, 1, 1),
    ("forall", 1, 1, 1),
    ("map_filter", 1, 1, 1),
    ("map_zip_with", 2, 1, 1),
    ("reduce", 2, 1, 2),
    ("transform", 1, 1, 1),
    ("transform_keys", 1, 1, 1),
    ("transform_values", 1, 1, 1),
    ("zip_with", 2, 1, 1),
];

pub(crate) fn register(registry: &mut Registry) {
    for &(name, values, least, most) in FUNCTIONS {
        // An expression in the place of a lambda is one that ignores its parameters.
        registry.rule(name, values + least..=values + most, move |mut call| {
            let exprs = call.args.split_off(values);
            let bodies = exprs.iter().map(|expr| Body { parameters: None, bind: Box::new(|_| Ok(expr.clone())) });
            typed(call, &bodies.collect_vec())
        });
    }
    kernels::register(registry);
}

/// How many arguments precede a higher-order function's lambdas; `None` for any other function.
pub fn values_before_lambdas(name: &str) -> Option<usize> {
    FUNCTIONS.iter().find(|function| function.0.eq_ignore_ascii_case(name)).map(|function| function.1)
}

type Bind<'a> = dyn Fn(&[Column]) -> Result<Expr> + 'a;

/// A lambda that waits for the types of its parameters.
pub struct Body<'a> {
    /// `None` if any number will do.
    pub parameters: Option<usize>,
    pub bind: Box<Bind<'a>>,
}

impl<'a> Body<'a> {
    pub fn new(parameters: usize, bind: impl Fn(&[Column]) -> Result<Expr> + 'a) -> Self {
        Self { parameters: Some(parameters), bind: Box::new(bind) }
    }

    /// The lambda must name at least `required` of the parameters.
    fn lambda(&self, offered: &[(&T, bool)], required: usize) -> Result<Lambda> {
        let count = self.parameters.unwrap_or(required);
        if !(required..=offered.len()).contains(&count) {
            return Err(PARAMETER_COUNT.error(format!("This lambda needs {required} parameters, but has {count}.")));
        }
        let parameter = |&(data_type, nullable): &(&T, bool)| Column::new("parameter", data_type.clone(), nullable);
        let parameters = offered[..count].iter().map(parameter).collect_vec();
        Ok(Lambda { body: (self.bind)(&parameters)?, parameters })
    }
}

/// Types a higher-order function.
pub fn apply(typer: &Typer, name: &str, mut values: Vec<Expr>, bodies: &[Body]) -> Result<Expr> {
    let count = values.len();
    values.extend(bodies.iter().map(|_| Expr::null(T::Null)));
    let (_, mut call) = registry::lookup(typer, name, values)?;
    call.args.truncate(count);
    typed(call, bodies)
}

fn typed(call: Call, bodies: &[Body]) -> Result<Expr> {
    match call.name {
        "aggregate" | "reduce" => fold(call.expecting(&[ARRAY, ANY])?, bodies),
        "array_sort" => sort(call.expecting(&[ARRAY])?, bodies.first()),
        "exists" | "filter" | "forall" | "transform" => of_array(call.expecting(&[ARRAY])?, &bodies[0]),
        "map_zip_with" => zip_maps(call.expecting(&[MAP])?, &bodies[0]),
        "zip_with" => {
            let call = call.expecting(&[ARRAY])?;
            let lambda = bodies[0].lambda(&[0, 1].map(|index| (element_type(call.data_type(index)), true)), 2)?;
            let result = array_of(lambda.body.data_type.clone(), lambda.body.nullable);
            Ok(finish(call, result, vec![lambda], false))
        }
        _ => of_map(call.expecting(&[MAP])?, &bodies[0]),
    }
}

fn element_of(array: &T) -> (&T, bool) {
    (element_type(array), contains_null(array))
}

fn predicate(call: &Call, lambda: Lambda) -> Result<Lambda> {
    match &lambda.body.data_type {
        T::Boolean | T::Null => Ok(Lambda { body: call.typer.coerce(lambda.body, &T::Boolean), ..lambda }),
        other => Err(wrong_result(call, "UNEXPECTED_INPUT_TYPE", &T::Boolean, other)),
    }
}

fn wrong_result(call: &Call, subclass: &str, expected: &T, got: &T) -> fulmen_common::Error {
    let (name, expected, got) = (call.name, quoted([expected]), quoted([got]));
    mismatch(subclass, format!("The lambda of `{name}` must give {expected}, but gives {got}."))
}

fn of_array(call: Call, body: &Body) -> Result<Expr> {
    let array = call.data_type(0).clone();
    let offered = [element_of(&array), (&T::Int, false)];
    let lambda = body.lambda(&offered[..if matches!(call.name, "exists" | "forall") { 1 } else { 2 }], 1)?;
    if call.name == "transform" {
        let result = array_of(lambda.body.data_type.clone(), lambda.body.nullable);
        return Ok(finish(call, result, vec![lambda], false));
    }
    let lambda = predicate(&call, lambda)?;
    let (result, may_be_null) = if call.name == "filter" { (array, false) } else { (T::Boolean, lambda.body.nullable) };
    Ok(finish(call, result, vec![lambda], may_be_null))
}

fn of_map(call: Call, body: &Body) -> Result<Expr> {
    let (key, value) = entry_fields(call.data_type(0));
    let mut lambda = body.lambda(&[(&key.data_type, false), (&value.data_type, value.nullable)], 2)?;
    let made = lambda.body.data_type.clone();
    let result = match call.name {
        "transform_keys" => map_of(made, value.data_type, value.nullable)?,
        "transform_values" => map_of(key.data_type, made, lambda.body.nullable)?,
        _ => {
            lambda = predicate(&call, lambda)?;
            call.data_type(0).clone()
        }
    };
    Ok(finish(checking_keys(call), result, vec![lambda], false))
}

fn zip_maps(mut call: Call, body: &Body) -> Result<Expr> {
    let ((left_key, left), (right_key, right)) = (entry_fields(call.data_type(0)), entry_fields(call.data_type(1)));
    let Some(key) = wider_of_two(call.typer, &left_key.data_type, &right_key.data_type, false) else {
        let message = format!("`map_zip_with` needs keys of one type, but got {}.", quoted(call.types()));
        return Err(mismatch("MAP_ZIP_WITH_DIFF_TYPES", message));
    };
    for (index, value) in [&left, &right].into_iter().enumerate() {
        call.convert(index, &map_of(key.clone(), value.data_type.clone(), value.nullable)?);
    }
    let lambda = body.lambda(&[(&key, false), (&left.data_type, true), (&right.data_type, true)], 3)?;
    let result = map_of(key, lambda.body.data_type.clone(), lambda.body.nullable)?;
    Ok(finish(call, result, vec![lambda], false))
}

fn sort(call: Call, comparator: Option<&Body>) -> Result<Expr> {
    let array = call.data_type(0).clone();
    let Some(comparator) = comparator else {
        call.require_order(0)?;
        return Ok(call.finish("sort_nulls_last", array, Total));
    };
    let lambda = comparator.lambda(&[element_of(&array); 2], 2)?;
    if lambda.body.data_type != T::Int {
        return Err(wrong_result(&call, "UNEXPECTED_RETURN_TYPE", &T::Int, &lambda.body.data_type));
    }
    Ok(finish(call, array, vec![lambda], false))
}

fn fold(mut call: Call, bodies: &[Body]) -> Result<Expr> {
    let (array, total) = (call.data_type(0).clone(), loosened(call.data_type(1), true));
    call.convert(1, &total);
    let mut merge = bodies[0].lambda(&[(&total, true), element_of(&array)], 2)?;
    let merged = &merge.body.data_type;
    if *merged != T::Null && loosened(merged, false) != loosened(&total, false) {
        return Err(wrong_result(&call, "UNEXPECTED_INPUT_TYPE", &total, merged));
    }
    merge.body = call.typer.coerce(merge.body, &total);
    let identity = Body::new(1, |total| Ok(total[0].expr()));
    let last = bodies.get(1).unwrap_or(&identity).lambda(&[(&total, true)], 1)?;
    let (result, nullable) = (last.body.data_type.clone(), call.args[0].nullable || last.body.nullable);
    Ok(Expr { nullable, ..finish(Call { name: "aggregate", ..call }, result, vec![merge, last], false) })
}

/// The type with all its parts nullable.
#[recursive::recursive]
fn loosened(data_type: &T, keeps_names: bool) -> T {
    let part = |part: &T| loosened(part, keeps_names);
    match data_type {
        T::Array { element, .. } => array_of(part(element), true),
        T::Map { key, value, .. } => {
            T::Map { key: part(key).into(), value: part(value).into(), value_contains_null: true }
        }
        T::Struct(fields) => {
            let name = |field: &Field| if keeps_names { field.name.clone() } else { "".into() };
            T::Struct(fields.iter().map(|field| Field::new(name(field), part(&field.data_type), true)).collect())
        }
        other => other.clone(),
    }
}

/// Closes the lambdas: what they take from the row becomes further arguments, and further parameters of each.
fn finish(mut call: Call, result: T, mut lambdas: Vec<Lambda>, may_be_null: bool) -> Expr {
    let nullable = may_be_null || call.args.iter().any(|arg| arg.nullable);
    let mut captured = Vec::new();
    lambdas.iter_mut().for_each(|lambda| capture(&mut lambda.body, &lambda.parameters, &mut captured));
    for lambda in &mut lambdas {
        lambda.parameters.extend(captured.iter().map(|(column, _)| column.clone()));
        renumber(lambda);
    }
    call.args.extend(captured.into_iter().map(|(_, expr)| expr));
    let name = call.name;
    let fallible =
        matches!(name, "array_sort" | "transform_keys") || lambdas.iter().any(|lambda| lambda.body.is_fallible());
    let mut expr = call.finish(name, result, HandlesNulls { nullable, fallible });
    if let ExprKind::Call { function, .. } = &mut expr.kind {
        function.deterministic = lambdas.iter().all(|lambda| lambda.body.is_deterministic());
        function.lambdas = lambdas;
    }
    expr
}

/// Replaces the largest parts that are the same for all of a row's elements, and can safely be computed for any row.
#[recursive::recursive]
fn capture(expr: &mut Expr, parameters: &[Column], captured: &mut Vec<(Column, Expr)>) {
    let read = expr.columns();
    if read.is_empty() && expr.is_deterministic() {
        return;
    }
    let varies = !expr.is_deterministic() && *expr != fulmen_plan::partitions::partition_id();
    if parameters.iter().any(|parameter| read.contains(&parameter.id)) || expr.is_fallible() || varies {
        return expr.children_mut().into_iter().for_each(|child| capture(child, parameters, captured));
    }
    let index = captured.iter().position(|(_, known)| known == expr).unwrap_or_else(|| {
        captured.push((Column::new("captured", expr.data_type.clone(), expr.nullable), expr.clone()));
        captured.len() - 1
    });
    *expr = captured[index].0.expr();
}

/// Gives the parameters ids that depend only on their places, so that equal lambdas compare as equal.
fn renumber(lambda: &mut Lambda) {
    let place = |(index, old): (usize, &Column)| Column { id: ColumnId(u64::MAX - index as u64), ..old.clone() };
    let renumbered = lambda.parameters.iter().enumerate().map(place).collect_vec();
    let Lambda { parameters, body } = lambda;
    body.substitute(&|id| parameters.iter().position(|old| old.id == id).map(|index| renumbered[index].expr()));
    *parameters = renumbered;
}
