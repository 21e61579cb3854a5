//! Matching columns and their fields by name: `to`, `unionByName` and metadata.

use std::sync::Arc;

use fulmen_ast::{self as ast, ExprKind, Literal};
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType, Field, Metadata, Result};
use fulmen_plan::{Column, Expr, NamedExpr};
use itertools::Itertools;

use crate::analyzer::{Analyzer, Environment};
use crate::expressions::{Binder, Clause};
use crate::plans::extend;
use crate::scope::{Attribute, Bound, Scope, unresolved_column};
use crate::{embed_expr, errors};

const AMBIGUOUS_FIELD: Condition = Condition::new("AMBIGUOUS_COLUMN_OR_FIELD", "42702", Analysis);
const FIELD_NOT_FOUND: Condition = Condition::new("FIELD_NOT_FOUND", "42704", Analysis);
const INVALID_TYPE: Condition = Condition::new("INVALID_COLUMN_OR_FIELD_DATA_TYPE", "42000", Analysis);
const NULLABLE: Condition = Condition::new("NULLABLE_COLUMN_OR_FIELD", "42000", Analysis);
const NULLABLE_ELEMENT: Condition = Condition::new("NOT_NULL_CONSTRAINT_VIOLATION.ARRAY_ELEMENT", "42000", Analysis);
const NULLABLE_VALUE: Condition = Condition::new("NOT_NULL_CONSTRAINT_VIOLATION.MAP_VALUE", "42000", Analysis);
const UNRESOLVED_FIELD: Condition = Condition::new("UNRESOLVED_FIELD.WITH_SUGGESTION", "42703", Analysis);

/// How a value is made to have the fields of another type.
#[derive(Clone, Copy, PartialEq)]
enum Fit {
    /// It gets that very type.
    Cast,
    /// Only its fields' order changes.
    Reorder,
    /// As `Reorder`, with nulls for the fields that it lacks.
    Fill,
}

/// Gives the last column of each name the JSON object that goes with the name.
pub(super) fn with_metadata(mut input: Bound, metadata: &[(String, String)]) -> Bound {
    for (name, json) in metadata {
        if let Some(attribute) = input.scope.visible.iter_mut().rfind(|attribute| *attribute.column.name == **name) {
            attribute.column.metadata = Metadata((json != "{}").then(|| json.as_str().into()));
        }
    }
    input
}

fn cast(input: ast::Expr, to: &DataType) -> ast::Expr {
    ExprKind::Cast { input: input.into(), to: to.clone(), or_null: false }.into()
}

/// The casts that storing a value in a column of another type allows.
fn can_store(from: &DataType, to: &DataType) -> bool {
    use DataType as T;
    let is_moment = |data_type: &T| matches!(data_type, T::Date | T::Timestamp | T::TimestampNtz);
    std::mem::discriminant(from) == std::mem::discriminant(to)
        || *from == T::Null
        || (from.is_numeric() && to.is_numeric())
        || (is_moment(from) && is_moment(to))
        || (to.is_string() && !from.is_nested())
}

impl Analyzer<'_> {
    pub(super) fn conform(&self, input: Bound, fields: &[Field]) -> Result<Bound> {
        let (mut visible, mut added) = (Vec::new(), Vec::new());
        for field in fields {
            let named = input.scope.visible.iter().filter(|each| self.matcher.same(&each.column.name, &field.name));
            let ambiguous = |_| AMBIGUOUS_FIELD.error(format!("There are several columns named `{}`.", field.name));
            let (value, source) = match named.at_most_one().map_err(ambiguous)? {
                Some(Attribute { column, .. }) => {
                    check_nullable(column.nullable, field.nullable, NULLABLE, &field.name)?;
                    (
                        self.fitted(
                            &input.scope,
                            column,
                            &fulmen_functions::without_lengths(&field.data_type),
                            Fit::Cast,
                        )?,
                        Some(column),
                    )
                }
                None if field.nullable => (Expr::null(fulmen_functions::without_lengths(&field.data_type)), None),
                None => return Err(unresolved_column(&[field.name.to_string()], input.scope.visible.iter())),
            };
            let mut named = NamedExpr::new(field.name.clone(), value);
            let inherited = source.and_then(|column| column.metadata.0.clone());
            named.column.metadata = Metadata(field.metadata.0.clone().or(inherited));
            self.successors.borrow_mut().extend(named.expr.as_column().map(|id| (id, named.column.id)));
            visible.push(named.column.clone().into());
            added.push(named);
        }
        Ok(Bound { plan: input.plan.project(added), scope: input.scope.covered_by(visible) })
    }

    /// Puts every input's columns and fields in the order of their first appearance, with nulls for those it lacks.
    pub(super) fn align_by_name(&self, inputs: Vec<Bound>, allow_missing: bool) -> Result<Vec<Bound>> {
        let mut all = Vec::new();
        for input in &inputs {
            if let Some(name) = self.matcher.duplicate(input.scope.columns().map(|column| &*column.name)) {
                return Err(errors::COLUMN_ALREADY_EXISTS.error(format!("An input has two columns named `{name}`.")));
            }
            all = self.merged_fields(&all, &input.scope.columns().map(Column::field).collect_vec());
        }
        if !allow_missing
            && inputs.iter().skip(1).all(|input| input.scope.visible.len() == all.len())
            && inputs[0].scope.visible.len() < all.len()
        {
            return Err(errors::NUM_COLUMNS.error("The first input of the union lacks columns that the others have."));
        }
        let fit = if allow_missing { Fit::Fill } else { Fit::Reorder };
        let align = |input: Bound| {
            let (mut visible, mut added) = (Vec::new(), Vec::new());
            for wanted in &all {
                let own = input.scope.visible.iter().find(|each| self.matcher.same(&each.column.name, &wanted.name));
                let value = match own {
                    Some(attribute) => self.fitted(&input.scope, &attribute.column, &wanted.data_type, fit)?,
                    None if allow_missing => Expr::null(wanted.data_type.clone()),
                    None => {
                        let message = format!("An input of the union has no column named `{}`.", wanted.name);
                        return Err(errors::UNRESOLVED_AMONG_FIELDS.error(message));
                    }
                };
                visible.push(own.filter(|_| value.as_column().is_some()).cloned().unwrap_or_else(|| {
                    let named = NamedExpr::new(wanted.name.clone(), value);
                    added.push(named.clone());
                    named.column.into()
                }));
            }
            Ok(Bound { plan: extend(input.plan, added), scope: Scope { visible, ..Scope::default() } })
        };
        inputs.into_iter().map(align).collect()
    }

    /// The first's fields, then those that only the second has, at every depth.
    fn merged_fields(&self, first: &[Field], second: &[Field]) -> Vec<Field> {
        let merge = |field: &Field| match self.field_named(second, &field.name) {
            Some(other) => Field { data_type: self.merged(&field.data_type, &other.data_type), ..field.clone() },
            None => field.clone(),
        };
        let others = second.iter().filter(|field| self.field_named(first, &field.name).is_none());
        first.iter().map(merge).chain(others.cloned()).collect()
    }

    #[recursive::recursive]
    fn merged(&self, first: &DataType, second: &DataType) -> DataType {
        match (first, second) {
            (DataType::Struct(first), DataType::Struct(second)) => {
                DataType::Struct(self.merged_fields(first, second).into())
            }
            (DataType::Array { element: first, contains_null }, DataType::Array { element: second, .. }) => {
                DataType::Array { element: self.merged(first, second).into(), contains_null: *contains_null }
            }
            _ => first.clone(),
        }
    }

    fn field_named<'f>(&self, fields: &'f [Field], name: &str) -> Option<&'f Field> {
        fields.iter().find(|field| self.matcher.same(&field.name, name))
    }

    fn fitted(&self, scope: &Scope, column: &Column, to: &DataType, fit: Fit) -> Result<Expr> {
        match self.fit(&embed_expr(column.expr()), (&column.data_type, to), fit, &column.name)? {
            Some(value) => {
                let value = Binder::new(self, Environment::default(), scope, Clause::Other).bind(&value)?;
                Ok(Expr { nullable: column.nullable || (value.nullable && !to.is_nested()), ..value })
            }
            None => Ok(column.expr()),
        }
    }

    /// `None` if the value fits as it is. `path` names it in messages.
    #[recursive::recursive]
    fn fit(&self, value: &ast::Expr, types: (&DataType, &DataType), fit: Fit, path: &str) -> Result<Option<ast::Expr>> {
        // An inner lambda's variables may hide an outer one's, which it does not read.
        let variable = |name: &str| ast::Expr::column(name);
        let mapped = |function: &str, input: ast::Expr, parameters: &[&str], body: Option<ast::Expr>| {
            let parameters = parameters.iter().map(|name| name.to_string()).collect();
            body.map(|body| {
                ast::Expr::call(function, vec![input, ExprKind::Lambda { parameters, body: body.into() }.into()])
            })
        };
        let nullable =
            |from, to, condition| if fit == Fit::Cast { check_nullable(from, to, condition, path) } else { Ok(()) };
        Ok(match types {
            (from, to) if from == to => None,
            (DataType::Struct(from), DataType::Struct(to)) => self.fit_fields(value, from, to, fit, path)?,
            (DataType::Array { element: from, contains_null }, DataType::Array { element: to, contains_null: may }) => {
                nullable(*contains_null, *may, NULLABLE_ELEMENT)?;
                mapped("transform", value.clone(), &["element"], self.fit(&variable("element"), (from, to), fit, path)?)
            }
            (
                DataType::Map { key, value: from, value_contains_null },
                DataType::Map { key: to_key, value: to, value_contains_null: may },
            ) if fit == Fit::Cast => {
                nullable(*value_contains_null, *may, NULLABLE_VALUE)?;
                let entry = ["key", "value"];
                let keyed = mapped(
                    "transform_keys",
                    value.clone(),
                    &entry,
                    self.fit(&variable("key"), (key, to_key), fit, path)?,
                );
                let values = self.fit(&variable("value"), (from, to), fit, path)?;
                mapped("transform_values", keyed.clone().unwrap_or_else(|| value.clone()), &entry, values).or(keyed)
            }
            _ if fit != Fit::Cast => None,
            (from, to) if can_store(from, to) => Some(cast(value.clone(), to)),
            (from, to) => return Err(INVALID_TYPE.error(format!("`{path}` is a {}, not a {}.", from.sql(), to.sql()))),
        })
    }

    fn fit_fields(
        &self,
        value: &ast::Expr,
        from: &[Field],
        to: &[Field],
        fit: Fit,
        path: &str,
    ) -> Result<Option<ast::Expr>> {
        let text = |name: &Arc<str>| ast::Expr::from(Literal::String(name.to_string()));
        let (mut parts, mut changed) =
            (Vec::new(), !from.iter().map(|field| &field.name).eq(to.iter().map(|field| &field.name)));
        for wanted in to {
            let path = format!("{path}.{}", wanted.name);
            let part = match (self.field_named(from, &wanted.name), fit) {
                (Some(own), _) => {
                    check_nullable(own.nullable, wanted.nullable || fit != Fit::Cast, NULLABLE, &path)?;
                    let part = ExprKind::Extract { input: value.clone().into(), key: text(&own.name).into() }.into();
                    let fitted = self.fit(&part, (&own.data_type, &wanted.data_type), fit, &path)?;
                    changed |= fitted.is_some();
                    fitted.unwrap_or(part)
                }
                (None, Fit::Reorder) => {
                    return Err(FIELD_NOT_FOUND.error(format!("An input of the union lacks `{path}`.")));
                }
                (None, Fit::Cast) if !wanted.nullable => {
                    return Err(UNRESOLVED_FIELD.error(format!("There is no field `{path}`.")));
                }
                (None, _) => embed_expr(Expr::null(wanted.data_type.clone())),
            };
            parts.extend([text(&wanted.name), part]);
        }
        let rebuilt = vec![ast::Expr::call("isnotnull", vec![value.clone()]), ast::Expr::call("named_struct", parts)];
        Ok(changed.then(|| ast::Expr::call("when", rebuilt)))
    }
}

fn check_nullable(is: bool, may_be: bool, condition: Condition, path: &str) -> Result<()> {
    match is && !may_be {
        true => Err(condition.error(format!("`{path}` can hold nulls, which the schema does not allow."))),
        false => Ok(()),
    }
}
