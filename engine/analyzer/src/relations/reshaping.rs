//! DataFrames' ways to turn rows into columns and back: `describe`, `summary`, `pivot` and `unpivot`.

use fulmen_ast::{self as ast, Literal};
use fulmen_common::ErrorKind::{Analysis, IllegalArgument};
use fulmen_common::settings::ANSI;
use fulmen_common::{Condition, DataType, Result};
use fulmen_plan::{Column, ColumnSet, Expand, Expr, NamedExpr, Node, Operation, Plan, Value};
use itertools::Itertools;

use super::select::{Item, Query};
use crate::analyzer::{Analyzer, Environment};
use crate::expressions::{Binder, Clause};
use crate::plans::{extend, pass_through};
use crate::scope::Bound;
use crate::{embed_expr, errors};

const NO_VALUE_COLUMNS: Condition = Condition::new("UNPIVOT_REQUIRES_VALUE_COLUMNS", "42K0A", Analysis);
const UNKNOWN_STATISTIC: Condition = Condition::new("UNRECOGNIZED_STATISTIC", "42704", IllegalArgument);

fn text(value: &str) -> Expr {
    Expr::literal(Value::String(value.into()), DataType::String)
}

impl Analyzer<'_> {
    pub(super) fn summary(&self, input: Bound, names: &[String], statistics: &[String]) -> Result<Bound> {
        let mut columns = self.named_columns(&input, names)?.into_iter().enumerate().collect_vec();
        columns.retain(|(_, column)| column.data_type.is_numeric() || column.data_type.is_string());
        let name = |position: usize| match names.get(position) {
            Some(name) => Ok(ast::dotted_name(name)?.pop().unwrap_or_default().into()),
            None => Ok(input.scope.visible[position].column.name.clone()),
        };
        let names = std::iter::once(Ok("summary".into())).chain(columns.iter().map(|(position, _)| name(*position)));
        let output = names.map_ok(|name| Column::new(name, DataType::String, true)).collect::<Result<Vec<_>>>()?;

        let cells =
            statistics.iter().cartesian_product(&columns).map(|(name, (_, column))| self.statistic(name, column));
        let cells = cells.collect::<Result<Vec<_>>>()?;
        let items = cells.iter().map(|expr| Item::Written { expr, alias: Some("cell") }).collect();
        let query = Query { grouping: Some(&ast::Grouping::default()), ..Query::default() };
        let Bound { plan, scope } = self.select_items(input, items, &query, Environment::default())?;
        let mut cells = scope.columns().map(Column::expr);
        let row = |name: &String| std::iter::once(text(name)).chain(cells.by_ref().take(columns.len())).collect();
        let projections = statistics.iter().map(row).collect();
        Ok(Plan::from(Node::Expand(Expand { input: plan.into(), projections, columns: output })).into())
    }

    fn statistic(&self, name: &str, column: &Expr) -> Result<ast::Expr> {
        let number = || match column.data_type.is_string() {
            true => self.typer.try_cast(column.clone(), &DataType::Double).map(embed_expr),
            false => Ok(embed_expr(column.clone())),
        };
        let percentage = name.strip_suffix('%').and_then(|number| number.parse::<f64>().ok());
        let of_values = |name: &str, distinct| {
            let args = vec![embed_expr(column.clone())];
            ast::ExprKind::Call(ast::Call { name: name.into(), args, distinct, ..ast::Call::default() }).into()
        };
        let value = match (name.to_lowercase().as_str(), percentage) {
            (name @ ("count" | "approx_count_distinct" | "min" | "max"), _) => of_values(name, false),
            ("count_distinct", _) => of_values("count", true),
            (name @ ("mean" | "stddev"), _) => ast::Expr::call(name, vec![number()?]),
            (_, Some(percentage @ 0.0..=100.0)) => {
                let args = vec![number()?, Literal::Double(percentage / 100.0).into()];
                let value = ast::Expr::call("percentile_approx", args);
                let is_ansi = Literal::Boolean(self.typer.settings.flag(&ANSI)).into();
                match column.data_type {
                    DataType::Decimal(..) => ast::Expr::call("percentile_text", vec![value, is_ansi]),
                    _ => value,
                }
            }
            _ => {
                return Err(UNKNOWN_STATISTIC.error(format!(
                    "'{name}' is not count, count_distinct, approx_count_distinct, mean, stddev, min, max or a \
                     percentage from 0% to 100%."
                )));
            }
        };
        Ok(ast::ExprKind::Cast { input: value.into(), to: DataType::String, or_null: false }.into())
    }

    /// Binds a select list without aggregates or windows, and gives each expression with the name that it would have.
    fn named_items(&self, input: &Bound, exprs: &[ast::Expr], environment: Environment<'_>) -> Result<Vec<NamedExpr>> {
        let binder = Binder::new(self, environment, &input.scope, Clause::Other);
        let named = |item: Item<'_>| {
            let expr = item.bind(&binder)?;
            let name = match item {
                Item::Written { alias: Some(alias), .. } => alias.to_owned(),
                Item::Written { expr, .. } => binder.name(expr)?,
                Item::Expanded(expanded) => expanded.name.to_string(),
            };
            let source = input.scope.columns().find(|column| expr.as_column() == Some(column.id));
            Ok(source.map_or_else(
                || NamedExpr::new(name.as_str(), expr.clone()),
                |source| NamedExpr::alias(name.as_str(), source),
            ))
        };
        binder.items(exprs)?.into_iter().map(named).collect()
    }

    /// Lets a DataFrame's column be found in the copy that has taken its place.
    fn note_copies(&self, copies: &[NamedExpr]) {
        let copied = copies.iter().filter_map(|named| Some((named.expr.as_column()?, named.column.id)));
        self.successors.borrow_mut().extend(copied);
    }

    pub(super) fn grouped_pivot(
        &self,
        input: Bound,
        groups: &[ast::Expr],
        pivot: &ast::Pivot,
        environment: Environment<'_>,
    ) -> Result<Bound> {
        let mut keys = self.named_items(&input, groups, environment)?;
        let plan = self.attach(input.plan, keys.iter_mut().map(|key| &mut key.expr).collect())?;
        let columns = keys.iter().map(|key| key.column.clone().into()).collect_vec();
        let input = Bound { plan: extend(plan, keys.clone()), scope: input.scope };
        let pivoted = self.pivot(input, pivot, Some(&columns), environment)?;
        self.note_copies(&keys);
        Ok(pivoted)
    }

    /// Each row gives its values in turn, as in Spark.
    pub(super) fn melt(&self, input: Bound, melt: &ast::Melt, environment: Environment<'_>) -> Result<Bound> {
        let mut ids = self.named_items(&input, &melt.ids, environment)?;
        let values = match &melt.values {
            Some(values) => self.named_items(&input, values, environment)?,
            None => {
                let used: ColumnSet = ids.iter().filter_map(|id| id.expr.as_column()).collect();
                pass_through(input.scope.columns().filter(|column| !used.contains(&column.id)))
            }
        };
        if values.is_empty() {
            return Err(NO_VALUE_COLUMNS.error("Unpivoting needs at least one column of values."));
        }
        let data_type = self.typer.wider_type_without_strings(values.iter().map(|value| &value.expr.data_type));
        let data_type =
            data_type.ok_or_else(|| errors::UNPIVOT_TYPES.error("The value columns have no common type."))?;
        let labels = self.typer.call("array", values.iter().map(|value| text(&value.column.name)).collect())?;
        let value = Column::new(melt.value_name.as_str(), data_type, values.iter().any(|value| value.expr.nullable));
        let elements = values.into_iter().map(|each| self.typer.coerce(each.expr, &value.data_type));
        let mut array = self.typer.call("array", elements.collect())?;
        let plan = self.attach(input.plan, ids.iter_mut().map(|id| &mut id.expr).chain([&mut array]).collect())?;

        let position = Column::new("position", DataType::Int, false);
        let label = Expr { nullable: false, ..self.typer.call("get", vec![labels, position.expr()])? };
        let each = Operation::Unnest { position: true, outer: false };
        let plan = extend(plan, ids.clone()).apply(each, vec![array], vec![position, value.clone()]);
        self.note_copies(&ids);
        let mut exprs = pass_through(ids.iter().map(|id| &id.column));
        exprs.extend([NamedExpr::new(melt.label_name.as_str(), label), NamedExpr::pass_through(&value)]);
        Ok(plan.project(exprs).into())
    }
}
