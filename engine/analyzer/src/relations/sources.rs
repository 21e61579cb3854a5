//! Where rows come from: views, files, `VALUES` and `range`.

use fulmen_ast as ast;
use fulmen_common::conditions::TABLE_OR_VIEW_NOT_FOUND;
use fulmen_common::{DataType, Result};
use fulmen_functions::fold;
use fulmen_plan::{Column, Expr, Node, Plan, Value};

use super::dataframes::alias;
use crate::analyzer::{Analyzer, Environment};
use crate::errors::{self, quoted};
use crate::expressions::{Binder, Clause, contains_aggregate};
use crate::plans;
use crate::scope::{Bound, Scope};

const MAX_VIEW_DEPTH: usize = 100;
const FORMATS: &[&str] = &["parquet", "orc", "csv", "json", "text", "avro", "xml", "delta", "binaryfile"];

impl Analyzer<'_> {
    pub(super) fn table(&self, name: &[String], environment: Environment<'_>) -> Result<Bound> {
        if let Some(cte) = self.cte(name, environment)? {
            return Ok(alias(cte, name));
        }
        match (self.catalog.relation(name)?, name) {
            (Some(_), _) if environment.views >= MAX_VIEW_DEPTH => Err(errors::VIEW_DEPTH
                .error(format!("The view {} nests views more than {MAX_VIEW_DEPTH} deep.", quoted(name)))),
            (Some(view), _) => {
                let inside = Environment { views: environment.views + 1, ..Environment::default() };
                Ok(alias(self.relation(&view, inside)?, &self.catalog.qualifier(name)?))
            }
            (None, [format, path]) if FORMATS.contains(&format.to_lowercase().as_str()) => self.read(&ast::Read {
                format: format.to_lowercase(),
                paths: vec![path.clone()],
                ..ast::Read::default()
            }),
            (None, _) => {
                let known =
                    environment.definitions().map(|(cte, _)| cte.to_string()).chain(self.catalog.relation_names());
                let suggestion = errors::suggest(&quoted(name), known.map(|known| quoted([known])));
                Err(TABLE_OR_VIEW_NOT_FOUND
                    .error(format!("There is no table or view named {}.{suggestion}", quoted(name))))
            }
        }
    }

    pub(super) fn table_with_options(&self, table: &ast::TableOptions, environment: Environment<'_>) -> Result<Bound> {
        let ast::TableOptions { name, options, as_of } = table;
        let mut options: ast::Properties = options.iter().cloned().collect();
        match as_of {
            None => {}
            Some(ast::AsOf::Version(version)) => options.extend([("versionasof".into(), version.clone())]),
            Some(ast::AsOf::Timestamp(moment)) => {
                let moment = self.typer.cast(self.constant(moment, Environment::default())?, &DataType::Timestamp)?;
                let Some(Value::String(text)) = fold(&self.typer.cast(moment, &DataType::String)?)? else {
                    return Err(errors::TIME_TRAVEL.error("TIMESTAMP AS OF takes a constant that is not null."));
                };
                options.insert("timestampasof".into(), text.to_string());
            }
        }
        let is_cte = self.cte(name, environment)?.is_some();
        if !is_cte && let Some(plan) = self.catalog.table_with_options(name, &options)? {
            return Ok(alias(plan.into(), &self.catalog.qualifier(name)?));
        }
        let is_known = is_cte || self.catalog.relation(name)?.is_some();
        let no_history = || errors::TIME_TRAVEL.error(format!("{} keeps no earlier versions.", quoted(name)));
        match name.as_slice() {
            [format, path] if !is_known && FORMATS.contains(&format.to_lowercase().as_str()) => {
                if as_of.is_some() && !format.eq_ignore_ascii_case("delta") {
                    return Err(no_history());
                }
                let read =
                    ast::Read { format: format.to_lowercase(), paths: vec![path.clone()], options, schema: None };
                Ok(alias(self.read(&read)?, name))
            }
            _ if is_known && as_of.is_some() => Err(no_history()),
            // As in Spark, a view takes no notice of options.
            _ => self.table(name, environment),
        }
    }

    pub(super) fn read(&self, read: &ast::Read) -> Result<Bound> {
        Ok(plans::scan(self.catalog.read(read)?).into())
    }

    /// Binds an expression that has no input.
    pub(super) fn constant(&self, expr: &ast::Expr, environment: Environment<'_>) -> Result<Expr> {
        Binder::new(self, environment, &Scope::default(), Clause::Other).bind(expr)
    }

    pub(super) fn values(&self, rows: &[Vec<ast::Expr>], environment: Environment<'_>) -> Result<Bound> {
        let not_constant = || errors::VALUES_NOT_CONSTANT.error("VALUES takes only constants.");
        if rows.iter().flatten().any(|expr| contains_aggregate(self, expr)) {
            return Err(not_constant());
        }
        let bind_row = |row: &Vec<ast::Expr>| row.iter().map(|cell| self.constant(cell, environment)).collect();
        let mut cells = rows.iter().map(bind_row).collect::<Result<Vec<Vec<Expr>>>>()?;
        let first = rows.first().map_or(&[][..], Vec::as_slice);
        if let Some(row) = cells.iter().position(|row| row.len() != first.len()) {
            return Err(errors::VALUES_LENGTH.error(format!(
                "Row {} does not have the {} columns of the first.",
                row + 1,
                first.len()
            )));
        }
        let mut columns = Vec::new();
        for (index, cell) in first.iter().enumerate() {
            let name = match &cell.kind {
                ast::ExprKind::Alias { name, .. } => name.clone(),
                _ => format!("col{}", index + 1),
            };
            let data_type = self.typer.wider_type_without_strings(cells.iter().map(|row| &row[index].data_type));
            let data_type = data_type
                .ok_or_else(|| errors::VALUES_TYPES.error(format!("The values of `{name}` have no common type.")))?;
            columns.push(Column::new(name, data_type, cells.iter().any(|row| row[index].nullable)));
        }
        for row in &mut cells {
            *row =
                row.drain(..).zip(&columns).map(|(cell, column)| self.typer.coerce(cell, &column.data_type)).collect();
        }
        let value = |cell: &Expr| match fold(cell) {
            Ok(Some(value)) => Ok(value),
            Ok(None) if self.has_subquery(cell) => Err(errors::VALUES_SUBQUERY.error("VALUES takes no subqueries.")),
            Ok(None) => Err(not_constant()),
            Err(error) => Err(errors::VALUES_FAILED.error(format!("A value in VALUES fails: {}", error.message()))),
        };
        let rows = cells.iter().map(|row| row.iter().map(value).collect()).collect::<Result<_>>()?;
        if cells.iter().flatten().any(fulmen_functions::reads_occasion) {
            let named = |cell| fulmen_plan::NamedExpr::new("value", cell);
            let row = |row: Vec<Expr>| Plan::one_row().project(row.into_iter().map(named).collect());
            return Ok(Plan::from(Node::Union { inputs: cells.into_iter().map(row).collect(), columns }).into());
        }
        Ok(Plan::from(Node::Values { columns, rows }).into())
    }
}

pub(super) fn range(start: i64, end: i64, step: i64) -> Result<Bound> {
    if step == 0 {
        return Err(errors::RANGE_ARGUMENTS.error("The step of a range cannot be 0."));
    }
    Ok(Plan::from(Node::Range { column: Column::new("id", DataType::Long, false), start, end, step }).into())
}
