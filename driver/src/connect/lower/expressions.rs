//! Expressions.

use fulmen_ast::{self as ast, ExprKind, FrameBound, FrameUnits};
use fulmen_common::{Condition, Error, ErrorKind, Result};
use itertools::Itertools;

use super::Lowering;
use super::literals::literal;
use crate::connect::conditions::{invalid_plan, required, unsupported_variant};
use crate::connect::proto;
use crate::connect::proto::expression::cast::{CastToType, EvalMode};
use crate::connect::proto::expression::sort_order::{NullOrdering, SortDirection};
use crate::connect::proto::expression::window::window_frame::frame_boundary::Boundary;
use crate::connect::proto::expression::window::window_frame::{FrameBoundary, FrameType};
use crate::connect::proto::expression::{self, ExprType};
use crate::connect::proto::subquery_expression::SubqueryType;
use crate::connect::types::from_proto;

const INVALID_NAME: Condition = Condition::new("INVALID_ATTRIBUTE_NAME_SYNTAX", "42601", ErrorKind::Analysis);

impl Lowering<'_> {
    pub(super) fn exprs(&self, exprs: &[proto::Expression]) -> Result<Vec<ast::Expr>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn operand(&self, expr: Option<&proto::Expression>) -> Result<ast::Expr> {
        self.expr(required(expr, "expression")?)
    }

    pub(super) fn expr(&self, expr: &proto::Expression) -> Result<ast::Expr> {
        let kind = match required(expr.expr_type.as_ref(), "expression")? {
            ExprType::Literal(value) => return literal(value),
            ExprType::ExpressionString(text) => {
                return fulmen_parser::parse_expression(&text.expression, self.settings);
            }
            ExprType::UnresolvedAttribute(column) if column.is_metadata_column() => {
                return Err(Error::unsupported("metadata columns"));
            }
            ExprType::UnresolvedAttribute(column) => {
                ExprKind::Column { name: attribute_name(&column.unparsed_identifier)?, plan_id: column.plan_id }
            }
            ExprType::UnresolvedStar(star) => {
                let target = star.unparsed_target.as_deref().map(|target| target.trim_end_matches(".*"));
                let qualifier = target.map(attribute_name).transpose()?.unwrap_or_default();
                ExprKind::Star(ast::Star { qualifier, plan_id: star.plan_id, ..ast::Star::default() })
            }
            ExprType::UnresolvedFunction(call) => ExprKind::Call(ast::Call {
                name: call.function_name.clone(),
                args: self.exprs(&call.arguments)?,
                distinct: call.is_distinct,
                ..Default::default()
            }),
            ExprType::CallFunction(call) => ast::Expr::call(&call.function_name, self.exprs(&call.arguments)?).kind,
            ExprType::Alias(alias) => {
                let (name, input) = self.named(alias)?;
                input.alias(name).kind
            }
            ExprType::Cast(cast) => ExprKind::Cast {
                input: self.operand(cast.expr.as_deref())?.into(),
                to: match required(cast.cast_to_type.as_ref(), "type to cast to")? {
                    CastToType::Type(data_type) => from_proto(data_type)?,
                    CastToType::TypeStr(text) => fulmen_parser::parse_data_type(text)?,
                },
                or_null: match cast.eval_mode() {
                    EvalMode::Unspecified => false,
                    EvalMode::Try => true,
                    _ => return Err(Error::unsupported("a cast that overrides the session's ANSI mode")),
                },
            },
            ExprType::UnresolvedExtractValue(extract) => ExprKind::Extract {
                input: self.operand(extract.child.as_deref())?.into(),
                key: self.operand(extract.extraction.as_deref())?.into(),
            },
            ExprType::Window(window) => ExprKind::Window {
                function: self.operand(window.window_function.as_deref())?.into(),
                spec: self.window_spec(window)?.into(),
            },
            ExprType::SubqueryExpression(subquery) => self.subquery(subquery)?,
            other => return Err(unsupported_variant("expression", other)),
        };
        Ok(kind.into())
    }

    pub(super) fn named(&self, alias: &expression::Alias) -> Result<(String, ast::Expr)> {
        match (&alias.name[..], alias.metadata()) {
            ([name], "" | "{}") => Ok((name.clone(), self.operand(alias.expr.as_deref())?)),
            ([_], _) => Err(Error::unsupported("metadata on a column")),
            _ => Err(Error::unsupported("an alias with several names")),
        }
    }

    pub(super) fn sort_orders(&self, orders: &[expression::SortOrder]) -> Result<Vec<ast::SortOrder>> {
        let lower = |order: &expression::SortOrder| {
            let descending = order.direction() == SortDirection::Descending;
            let nulls_first = match order.null_ordering() {
                NullOrdering::SortNullsUnspecified => !descending,
                ordering => ordering == NullOrdering::SortNullsFirst,
            };
            Ok(ast::SortOrder { expr: self.operand(order.child.as_deref())?, descending, nulls_first })
        };
        orders.iter().map(lower).collect()
    }

    fn window_spec(&self, window: &expression::Window) -> Result<ast::WindowSpec> {
        let bound = |boundary: Option<&FrameBoundary>, unbounded| {
            Ok(match required(boundary.and_then(|boundary| boundary.boundary.as_ref()), "frame boundary")? {
                Boundary::CurrentRow(_) => FrameBound::CurrentRow,
                Boundary::Unbounded(_) => unbounded,
                Boundary::Value(distance) => FrameBound::Following(self.expr(distance)?),
            })
        };
        let frame = window.frame_spec.as_deref().map(|frame| {
            let units = match frame.frame_type() {
                FrameType::Row => FrameUnits::Rows,
                FrameType::Range => FrameUnits::Range,
                FrameType::Undefined => return Err(invalid_plan("a window frame has no type")),
            };
            let start = bound(frame.lower.as_deref(), FrameBound::UnboundedPreceding)?;
            Ok(ast::Frame { units, start, end: bound(frame.upper.as_deref(), FrameBound::UnboundedFollowing)? })
        });
        Ok(ast::WindowSpec {
            reference: None,
            partition_by: self.exprs(&window.partition_spec)?,
            order_by: self.sort_orders(&window.order_spec)?,
            frame: frame.transpose()?,
        })
    }

    fn subquery(&self, subquery: &proto::SubqueryExpression) -> Result<ExprKind> {
        let kind = match subquery.subquery_type() {
            SubqueryType::Scalar => ast::Subquery::Scalar,
            SubqueryType::Exists => ast::Subquery::Exists,
            SubqueryType::In => ast::Subquery::In(self.exprs(&subquery.in_subquery_values)?),
            SubqueryType::TableArg | SubqueryType::Unknown => return Err(Error::unsupported("table arguments")),
        };
        let has_id = |relation: &&proto::Relation| {
            relation.common.as_ref().and_then(|common| common.plan_id) == Some(subquery.plan_id)
        };
        let body = required(self.references.iter().find(has_id), "subquery")?;
        // A body sees only the references inside itself, so no chain of them is deeper than the message.
        Ok(ExprKind::Subquery { kind, query: super::relation(body, self.settings)?.into() })
    }
}

/// Splits a DataFrame's column name at dots outside backquotes. Unlike in SQL, any other character is part of a name.
fn attribute_name(text: &str) -> Result<ast::Name> {
    let invalid = || INVALID_NAME.error(format!("The column name {text} has a misplaced dot or backquote."));
    let mut parts = Vec::new();
    let mut characters = text.chars().peekable();
    loop {
        let mut part = String::new();
        if characters.next_if_eq(&'`').is_some() {
            loop {
                match characters.next().ok_or_else(invalid)? {
                    '`' if characters.next_if_eq(&'`').is_none() => break,
                    character => part.push(character),
                }
            }
        } else {
            part = characters.peeking_take_while(|character| !matches!(character, '.' | '`')).collect();
            if part.is_empty() && !text.is_empty() {
                return Err(invalid());
            }
        }
        parts.push(part);
        match characters.next() {
            None => return Ok(parts),
            Some('.') => {}
            Some(_) => return Err(invalid()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn column_names_split_at_unquoted_dots() {
        assert_eq!(attribute_name("sum(a b)").unwrap(), ["sum(a b)"]);
        assert_eq!(attribute_name("t.`a.``b`.c").unwrap(), ["t", "a.`b", "c"]);
        for invalid in [".a", "a.", "a..b", "`a", "a`b`", "`a`b"] {
            assert_eq!(*attribute_name(invalid).unwrap_err().condition(), INVALID_NAME, "{invalid}");
        }
    }
}
