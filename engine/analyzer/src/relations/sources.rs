//! Where rows come from: CTEs, views, files, `VALUES` and `range`.

use fulmen_ast as ast;
use fulmen_common::conditions::TABLE_OR_VIEW_NOT_FOUND;
use fulmen_common::{DataType, Error, Result};
use fulmen_functions::fold;
use fulmen_plan::{Column, CteId, Expr, NamedExpr, Node, Plan, Value};

use super::dataframes::alias;
use crate::analyzer::{Analyzer, Environment};
use crate::dialect;
use crate::errors::{self, quoted};
use crate::expressions::{Binder, Clause};
use crate::plans::{self, cte_ref, free_columns, inline, references};
use crate::scope::{Bound, Scope};

const MAX_VIEW_DEPTH: usize = 100;
const FORMATS: &[&str] = &["parquet", "orc", "csv", "json", "text", "avro", "xml", "delta", "binaryfile"];

/// The CTEs of one `WITH` that have been defined so far.
pub(crate) struct CteScope<'a> {
    parent: Option<&'a CteScope<'a>>,
    defined: Vec<(&'a str, CteId, Vec<Column>)>,
}

impl Analyzer<'_> {
    pub(super) fn with(&self, ctes: &[ast::Cte], body: &ast::Relation, environment: Environment<'_>) -> Result<Bound> {
        if ctes.iter().any(|cte| cte.recursive) {
            return Err(Error::unsupported("WITH RECURSIVE"));
        }
        if environment.ctes.is_some() {
            dialect::CTE_PRECEDENCE.require_default(self.settings)?;
        }
        let mut scope = CteScope { parent: environment.ctes, defined: Vec::new() };
        let mut definitions = Vec::new();
        for cte in ctes {
            let definition = self.relation(&cte.query, Environment { ctes: Some(&scope), ..environment })?.into_plan();
            let id = CteId::fresh();
            scope.defined.push((&cte.name, id, definition.output()));
            definitions.push((id, definition));
        }
        let mut bound = self.relation(body, Environment { ctes: Some(&scope), ..environment })?;
        for (id, definition) in definitions.into_iter().rev() {
            let shared = references(id, &bound.plan) > 1 && free_columns(&definition).is_empty();
            bound.plan =
                if shared { plans::with(id, definition, bound.plan) } else { inline(id, definition, bound.plan)? };
        }
        Ok(bound)
    }

    pub(super) fn table(&self, name: &[String], environment: Environment<'_>) -> Result<Bound> {
        let ctes = || std::iter::successors(environment.ctes, |scope| scope.parent).flat_map(|scope| &scope.defined);
        if let [single] = name
            && let Some((_, id, columns)) = ctes().find(|(cte, ..)| self.matcher.same(cte, single))
        {
            return Ok(alias(cte_ref(*id, columns).into(), name));
        }
        match (self.catalog.relation(name)?, name) {
            (Some(_), _) if environment.views >= MAX_VIEW_DEPTH => Err(errors::VIEW_DEPTH
                .error(format!("The view {} nests views more than {MAX_VIEW_DEPTH} deep.", quoted(name)))),
            (Some(view), _) => {
                let inside = Environment { views: environment.views + 1, ..Environment::default() };
                Ok(alias(self.relation(&view, inside)?, name))
            }
            (None, [format, path]) if FORMATS.contains(&format.to_lowercase().as_str()) => self.read(&ast::Read {
                format: format.to_lowercase(),
                paths: vec![path.clone()],
                ..ast::Read::default()
            }),
            (None, _) => {
                let known = ctes().map(|(cte, ..)| cte.to_string()).chain(self.catalog.relation_names());
                let suggestion = errors::suggest(&quoted(name), known.map(|known| quoted([known])));
                Err(TABLE_OR_VIEW_NOT_FOUND
                    .error(format!("There is no table or view named {}.{suggestion}", quoted(name))))
            }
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
        let folded =
            cells.iter().map(|row| row.iter().map(fold).collect()).collect::<Result<Option<Vec<Vec<Value>>>>>()?;
        if let Some(rows) = folded {
            return Ok(Plan::from(Node::Values { columns, rows: rows.into() }).into());
        }
        if cells.iter().flatten().any(|cell| !cell.is_deterministic() || self.has_subquery(cell)) {
            return Err(errors::VALUES_NOT_CONSTANT.error("VALUES takes constants and outer columns."));
        }
        let row = |row: Vec<Expr>| {
            Plan::one_row().project(row.into_iter().map(|cell| NamedExpr::new("value", cell)).collect())
        };
        Ok(Plan::from(Node::Union { inputs: cells.into_iter().map(row).collect(), columns }).into())
    }

    pub(super) fn table_function(&self, name: &str, args: &[ast::Expr], environment: Environment<'_>) -> Result<Bound> {
        if !name.eq_ignore_ascii_case("range") {
            return Err(Error::unsupported(format_args!("the table function `{name}`")));
        }
        let invalid = || {
            errors::RANGE_ARGUMENTS.error("range takes constant integers: (end), or (start, end, step, partitions).")
        };
        let long = |arg| match fold(&self.typer.cast(self.constant(arg, environment)?, &DataType::Long)?)? {
            Some(Value::Integer(value)) => Ok(value),
            _ => Err(invalid()),
        };
        match args.iter().map(long).collect::<Result<Vec<_>>>()?[..] {
            [end] => range(0, end, 1),
            [start, end] => range(start, end, 1),
            [start, end, step] | [start, end, step, 1..=i64::MAX] => range(start, end, step),
            _ => Err(invalid()),
        }
    }
}

pub(super) fn range(start: i64, end: i64, step: i64) -> Result<Bound> {
    if step == 0 {
        return Err(errors::RANGE_ARGUMENTS.error("The step of a range cannot be 0."));
    }
    Ok(Plan::from(Node::Range { column: Column::new("id", DataType::Long, false), start, end, step }).into())
}
