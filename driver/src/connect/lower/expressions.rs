//! Expressions.

use fulmen_ast::{self as ast, ExprKind, FrameBound, FrameUnits, dotted_name};
use fulmen_common::{Error, Result};

use super::Lowering;
use super::functions::function;
use super::literals::literal;
use crate::connect::conditions::{invalid_plan, no_jvm_functions, required, unsupported_variant};
use crate::connect::proto;
use crate::connect::proto::expression::cast::{CastToType, EvalMode};
use crate::connect::proto::expression::sort_order::{NullOrdering, SortDirection};
use crate::connect::proto::expression::window::window_frame::frame_boundary::Boundary;
use crate::connect::proto::expression::window::window_frame::{FrameBoundary, FrameType};
use crate::connect::proto::expression::{self, ExprType};
use crate::connect::proto::subquery_expression::SubqueryType;
use crate::connect::types::from_proto;

impl Lowering<'_> {
    pub(super) fn exprs(&self, exprs: &[proto::Expression]) -> Result<Vec<ast::Expr>> {
        exprs.iter().map(|expr| self.expr(expr)).collect()
    }

    pub(super) fn operand(&self, expr: Option<&proto::Expression>) -> Result<ast::Expr> {
        self.expr(required(expr, "expression")?)
    }

    pub(super) fn optional(&self, expr: Option<&proto::Expression>) -> Result<Option<ast::Expr>> {
        expr.map(|expr| self.expr(expr)).transpose()
    }

    pub(super) fn expr(&self, expr: &proto::Expression) -> Result<ast::Expr> {
        self.context.nested(|| self.expr_kind(required(expr.expr_type.as_ref(), "expression")?))
    }

    fn expr_kind(&self, kind: &ExprType) -> Result<ast::Expr> {
        let context = self.context;
        let kind = match kind {
            ExprType::Literal(value) => return literal(value),
            ExprType::ExpressionString(text) => {
                return fulmen_parser::parse_expression(&text.expression, &context.settings);
            }
            ExprType::UnresolvedAttribute(column) => ExprKind::Column {
                name: dotted_name(&column.unparsed_identifier)?,
                plan_id: context.plan_id(column.plan_id),
            },
            ExprType::UnresolvedStar(star) => {
                let target = star.unparsed_target.as_deref().map(|target| target.trim_end_matches(".*"));
                let qualifier = target.map(dotted_name).transpose()?.unwrap_or_default();
                ExprKind::Star(ast::Star { qualifier, plan_id: context.plan_id(star.plan_id), ..ast::Star::default() })
            }
            ExprType::UnresolvedRegex(regex) => columns_matching(&regex.col_name, context.plan_id(regex.plan_id))?,
            ExprType::UnresolvedFunction(call) => {
                return Ok(function(&call.function_name, self.exprs(&call.arguments)?, call.is_distinct));
            }
            ExprType::CommonInlineUserDefinedFunction(call) => return self.python_call(call),
            ExprType::CallFunction(call) => {
                let name = super::table_name(&call.function_name)?.join(".");
                return Ok(ast::Expr::call(name, self.exprs(&call.arguments)?));
            }
            ExprType::NamedArgumentExpression(argument) => {
                ExprKind::Named { name: argument.key.clone(), value: self.operand(argument.value.as_deref())?.into() }
            }
            ExprType::LambdaFunction(lambda) => ExprKind::Lambda {
                parameters: lambda.arguments.iter().map(|variable| variable.name_parts.join(".")).collect(),
                body: self.operand(lambda.function.as_deref())?.into(),
            },
            ExprType::UnresolvedNamedLambdaVariable(variable) => {
                ExprKind::Column { name: variable.name_parts.clone(), plan_id: None }
            }
            ExprType::UpdateFields(update) => {
                let path = dotted_name(&update.field_name)?.into_iter().map(|name| ast::Literal::String(name).into());
                let value = self.optional(update.value_expression.as_deref())?;
                let name = if value.is_some() { ".with_field" } else { ".drop_field" };
                let operands = [self.operand(update.struct_expression.as_deref())?].into_iter().chain(value);
                return Ok(ast::Expr::call(name, operands.chain(path).collect()));
            }
            ExprType::Alias(alias) => {
                let input = self.operand(alias.expr.as_deref())?.into();
                match &alias.name[..] {
                    [name] => ExprKind::Alias { input, name: name.clone() },
                    names => ExprKind::MultiAlias { input, names: names.to_vec() },
                }
            }
            ExprType::TypedAggregateExpression(_) => return Err(no_jvm_functions()),
            ExprType::Cast(cast) => ExprKind::Cast {
                input: self.operand(cast.expr.as_deref())?.into(),
                to: match required(cast.cast_to_type.as_ref(), "type to cast to")? {
                    CastToType::Type(data_type) => from_proto(data_type)?,
                    CastToType::TypeStr(text) => fulmen_parser::parse_session_type(text, &self.context.settings)?,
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
        match &alias.name[..] {
            [name] => Ok((name.clone(), self.operand(alias.expr.as_deref())?)),
            _ => Err(invalid_plan("a new column needs exactly one name")),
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
        let body = self.references.iter().find(|relation| super::plan_id_of(relation) == Some(subquery.plan_id));
        // A body sees only the references inside itself, so no chain of them is deeper than the message.
        let query = self.context.relation(required(body, "subquery")?)?;
        let kind = match subquery.subquery_type() {
            SubqueryType::Scalar => ast::Subquery::Scalar,
            SubqueryType::Exists => ast::Subquery::Exists,
            SubqueryType::In => ast::Subquery::In(self.exprs(&subquery.in_subquery_values)?),
            SubqueryType::TableArg => {
                let options = subquery.table_arg_options.clone().unwrap_or_default();
                let (partition_by, order_by) =
                    (self.exprs(&options.partition_spec)?, self.sort_orders(&options.order_spec)?);
                let single_partition = options.with_single_partition();
                return Ok(ExprKind::Table(
                    ast::TableArgument { query, single_partition, partition_by, order_by }.into(),
                ));
            }
            SubqueryType::Unknown => return Err(invalid_plan("a subquery is of no kind")),
        };
        Ok(ExprKind::Subquery { kind, query: query.into() })
    }
}

/// A pattern stands in backquotes, after an optional qualifier. Any other text is a column's name.
fn columns_matching(text: &str, plan_id: Option<ast::PlanId>) -> Result<ExprKind> {
    let quoted = text.strip_suffix('`');
    let (qualifier, pattern) =
        match (quoted.and_then(|rest| rest.strip_prefix('`')), quoted.and_then(|rest| rest.rsplit_once(".`"))) {
            (Some(pattern), _) => (Vec::new(), pattern),
            (None, Some((qualifier, pattern))) => (vec![qualifier.to_owned()], pattern),
            (None, None) => return Ok(ExprKind::Column { name: dotted_name(text)?, plan_id }),
        };
    Ok(ExprKind::Star(ast::Star { qualifier, pattern: Some(pattern.to_owned()), ..ast::Star::default() }))
}
