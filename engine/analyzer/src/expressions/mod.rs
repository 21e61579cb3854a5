//! Typed expressions from unresolved ones.

mod aggregates;
mod columns;
mod equivalence;
mod generators;
mod lambdas;
mod literals;
mod named_arguments;
mod naming;
mod python;
pub(crate) mod routines;
mod stars;
mod string_names;
mod windows;
mod zips;

use std::cell::RefCell;

use fulmen_ast::{self as ast, ExprKind};
use fulmen_common::{Condition, DataType, Error, Result};
use fulmen_functions::higher_order::values_before_lambdas;
use fulmen_functions::{FunctionKind, has_maps, is_generator, is_orderable, kind_of};
use fulmen_plan::{AggregateCall, Column, Expr, SortKey, Value};
use itertools::Itertools;

pub(crate) use aggregates::contains_aggregate;
pub(crate) use equivalence::equivalent;
pub(crate) use generators::{as_generator, positional};
pub(crate) use naming::NameParts;
pub(crate) use python::check_keywords;
pub(crate) use stars::Expanded;
pub(crate) use windows::WindowGroup;

use crate::analyzer::{Analyzer, Environment};
use crate::errors;
use crate::relations::{Groups, Item, Mentions, Output};
use crate::scope::{Scope, holds_variant, unresolved_column};

/// Where an expression stands, which decides what it may call and what its names mean.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Clause {
    Select,
    Where,
    GroupBy,
    Having,
    OrderBy,
    /// A join condition or a constant.
    Other,
}

/// The kind of call whose arguments are being bound.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Within {
    Nothing,
    Aggregate,
    Window,
}

/// What the expressions of one `SELECT` need computed beneath them. They read the results as columns.
#[derive(Default)]
pub(crate) struct Calls {
    pub aggregates: RefCell<Vec<AggregateCall>>,
    pub windows: RefCell<Vec<WindowGroup>>,
    /// For `grouping` and `grouping_id`: the result, and the positions of the keys that give its bits.
    pub groupings: RefCell<Vec<(Column, Vec<usize>)>>,
}

/// Binds the expressions of one clause.
#[derive(Clone, Copy)]
pub(crate) struct Binder<'a> {
    pub analyzer: &'a Analyzer<'a>,
    pub environment: Environment<'a>,
    pub scope: &'a Scope,
    pub clause: Clause,
    /// The select items that have been bound.
    pub outputs: &'a [Output],
    /// In `GROUP BY`: the select items, whose aliases it may use.
    items: &'a [Item<'a>],
    pub calls: Option<&'a Calls>,
    /// Set if the query aggregates.
    pub groups: Option<&'a Groups>,
    pub named_windows: &'a [(String, ast::WindowSpec)],
    /// Set in `HAVING`.
    mentions: Option<&'a Mentions>,
    /// In `QUALIFY`, whose windows may read aliases.
    qualifying: bool,
    within: Within,
    /// The innermost lambda around the expression.
    lambda: Option<&'a lambdas::Parameters<'a>>,
}

impl<'a> Binder<'a> {
    pub fn new(analyzer: &'a Analyzer<'a>, environment: Environment<'a>, scope: &'a Scope, clause: Clause) -> Self {
        let (outputs, named_windows, within) = (&[], &[], Within::Nothing);
        Self {
            analyzer,
            environment,
            scope,
            clause,
            outputs,
            items: &[],
            calls: None,
            groups: None,
            named_windows,
            mentions: None,
            qualifying: false,
            lambda: None,
            within,
        }
    }

    pub fn in_clause(self, clause: Clause, outputs: &'a [Output]) -> Self {
        Self { clause, outputs, ..self }
    }

    pub fn in_select(
        self,
        calls: &'a Calls,
        groups: Option<&'a Groups>,
        named_windows: &'a [(String, ast::WindowSpec)],
    ) -> Self {
        Self { calls: Some(calls), groups, named_windows, ..self }
    }

    pub fn with_aliases(self, items: &'a [Item<'a>]) -> Self {
        Self { items, ..self }
    }

    pub fn without_outer(self) -> Self {
        Self { environment: Environment { outer: None, ..self.environment }, ..self }
    }

    pub fn with_mentions(self, mentions: &'a Mentions) -> Self {
        Self { mentions: Some(mentions), ..self }
    }

    pub fn in_qualify(self, outputs: &'a [Output]) -> Self {
        Self { qualifying: true, ..self.in_clause(Clause::Select, outputs) }
    }

    #[recursive::recursive]
    pub fn bind(&self, expr: &ast::Expr) -> Result<Expr> {
        self.bind_kind(&expr.kind).map_err(|error| errors::locate(&expr.origin, error))
    }

    /// Binds an expression in terms of the aggregation's output, if there is one.
    pub fn bind_grouped(&self, expr: &ast::Expr) -> Result<Expr> {
        self.grouped(self.bind(expr)?).map_err(|error| errors::locate(&expr.origin, error))
    }

    pub fn grouped(&self, mut expr: Expr) -> Result<Expr> {
        let Some(groups) = self.groups else { return Ok(expr) };
        let Some(column) = groups.rewrite(self.analyzer, &mut expr)?.into_iter().next() else { return Ok(expr) };
        Err(match self.clause {
            Clause::Having if !expr.columns().contains(&column.id) => errors::MISSING_ATTRIBUTE
                .error(format!("A subquery in HAVING reads `{}`, which is not grouped by.", column.name)),
            _ if self.qualifying || matches!(self.clause, Clause::Having | Clause::OrderBy) => {
                unresolved_column(&[column.name.to_string()], self.outputs.iter().map(|output| &output.attribute))
            }
            _ => groups.missing(&column),
        })
    }

    /// `mismatch` is raised for any type but boolean.
    pub fn predicate(&self, expr: &ast::Expr, mismatch: Condition) -> Result<Expr> {
        let bound = self.bind_grouped(expr)?;
        match &bound.data_type {
            DataType::Boolean => Ok(bound),
            other => Err(errors::locate(
                &expr.origin,
                mismatch.error(format!("The condition is a {}, not a BOOLEAN.", other.sql())),
            )),
        }
    }

    fn bind_kind(&self, kind: &ExprKind) -> Result<Expr> {
        let typer = &self.analyzer.typer;
        match kind {
            ExprKind::Literal(literal) => literals::literal(typer, literal),
            ExprKind::Column { name, plan_id: None } if let Some(value) = self.parameter_value(name) => value,
            ExprKind::Column { name, plan_id } => self.column(name, *plan_id),
            ExprKind::Star(_) => {
                Err(errors::INVALID_STAR.error("'*' stands only in a select list or among a function's arguments."))
            }
            ExprKind::Call(call) => self.call(call),
            ExprKind::Cast { input, to, or_null: false } => {
                typer.cast(self.bind(input)?, &fulmen_functions::without_lengths(to))
            }
            ExprKind::Cast { input, to, or_null: true } => {
                typer.try_cast(self.bind(input)?, &fulmen_functions::without_lengths(to))
            }
            ExprKind::Alias { input, .. } | ExprKind::Shown { input, .. } => self.bind(input),
            ExprKind::MultiAlias { .. } => Err(errors::MULTI_ALIAS.error("Only a generator takes several aliases.")),
            ExprKind::Named { .. } => Err(Error::unsupported("named arguments here")),
            ExprKind::Table(_) => Err(Error::unsupported("a TABLE argument here")),
            ExprKind::Extract { input, key } => {
                let (input, key) = (self.bind(input)?, self.bind(key)?);
                if let Some(Value::String(field)) = key.as_literal()
                    && !matches!(input.data_type, DataType::Map { .. })
                {
                    self.analyzer.name_parts.borrow_mut().fields.insert(kind, field.to_string());
                }
                typer.extract_value(input, key)
            }
            ExprKind::Window { function, spec } => self.window(function, spec),
            ExprKind::Subquery { kind: form, query } => {
                let (placeholder, outer) = self.subquery(form, query)?;
                self.analyzer
                    .name_parts
                    .borrow_mut()
                    .outer_columns
                    .insert(kind, outer.iter().map(|column| &column.name).join(", "));
                Ok(placeholder)
            }
            ExprKind::Lambda { .. } => Err(lambdas::misplaced()),
        }
    }

    fn call(&self, call: &ast::Call) -> Result<Expr> {
        if let Some(call) = named_arguments::by_position(call)? {
            return self.call(&call);
        }
        let name = call.name.to_ascii_lowercase();
        match (name.as_str(), kind_of(&name)) {
            _ if let Some(window) = self.analyzer.name_parts.borrow().time_windows.get(&std::ptr::from_ref(call)) => {
                Ok(window.clone())
            }
            _ if let Some(function) = self.analyzer.python_function(call) => self.python(function, call),
            _ if call.args.is_empty()
                && let Some(fact) = self.analyzer.files.function(&name) =>
            {
                Ok(fact)
            }
            ("grouping" | "grouping_id", _) => self.grouping(&name, &call.args),
            (_, Some(FunctionKind::Aggregate)) => self.aggregate(call),
            (_, Some(FunctionKind::Window)) => {
                Err(errors::WINDOW_WITHOUT_OVER.error(format!("`{name}` needs an OVER clause.")))
            }
            (_, Some(_)) if call.distinct || call.filter.is_some() || call.ignore_nulls.is_some() => {
                Err(errors::UNSUPPORTED_CLAUSE.error(format!("`{name}` takes no DISTINCT, FILTER or IGNORE NULLS.")))
            }
            _ if !call.order_by.is_empty() => {
                Err(errors::UNSUPPORTED_CLAUSE.error(format!("`{name}` takes no WITHIN GROUP.")))
            }
            _ if is_generator(&name) => Err(self.misplaced_generator(&name)),
            _ if let Some(values) = values_before_lambdas(&name) => self.higher_order(call, values),
            ("arrays_zip", _) => self.zip(&call.args),
            ("+" | "-" | "*" | "/" | "=" | "==" | "<" | ">" | "<=" | ">=" | "<>" | "!=", _)
                if call.args.iter().any(|arg| matches!(arg.kind, ExprKind::Star(_))) =>
            {
                Err(errors::INVALID_STAR.error(format!("'*' cannot be an operand of {name}.")))
            }
            ("struct" | ast::ROW, _) => self.structure(&call.args),
            (":", _) => match self.arguments(&call.args)? {
                args if args.first().is_some_and(|input| input.data_type == DataType::Variant) => {
                    self.analyzer.typer.call("variant_get", args)
                }
                _ => Err(errors::NOT_A_VARIANT.error("':' reads a path from a VARIANT only.")),
            },
            (_, None) if let Some(value) = self.sql_function(call)? => Ok(value),
            _ => {
                let args = self.arguments(&call.args)?;
                if let [left, right] = args.as_slice()
                    && match name.as_str() {
                        "+" | "-" | "*" => !(left.data_type.is_numeric() && right.data_type.is_numeric()),
                        "<" | "<=" | ">" | ">=" => left.data_type.is_decimal() != right.data_type.is_decimal(),
                        _ => false,
                    }
                {
                    self.analyzer
                        .name_parts
                        .borrow_mut()
                        .operand_types
                        .insert(call, [left.data_type.clone(), right.data_type.clone()]);
                }
                self.note_arguments(call, &name, &args);
                let args = self.padded(&name, &call.args, args)?;
                self.analyzer.typer.call(&name, self.analyzer.seeds.complete(&name, args))
            }
        }
    }

    fn arguments(&self, args: &[ast::Expr]) -> Result<Vec<Expr>> {
        let mut bound = Vec::with_capacity(args.len());
        for arg in args {
            match &arg.kind {
                ExprKind::Star(star) => bound.extend(self.star(star)?.into_iter().map(|expanded| expanded.expr)),
                _ => bound.push(self.bind(arg)?),
            }
        }
        Ok(bound)
    }

    /// `struct(..)`, whose fields are named after its arguments.
    fn structure(&self, args: &[ast::Expr]) -> Result<Expr> {
        let mut pairs = Vec::new();
        for (index, arg) in args.iter().enumerate() {
            if let ExprKind::Star(star) = &arg.kind {
                pairs.extend(self.star(star)?.into_iter().flat_map(|expanded| [string(&expanded.name), expanded.expr]));
            } else {
                let name = naming::given_name(arg).map_or_else(|| format!("col{}", index + 1), str::to_owned);
                pairs.extend([string(&name), self.bind(arg)?]);
            }
        }
        self.analyzer.typer.call("named_struct", pairs)
    }
}

fn string(text: &str) -> Expr {
    Expr::literal(Value::String(text.into()), DataType::String)
}

/// Two maps with the same entries may hold them in different orders, which comparing them would have to ignore.
pub(crate) fn check_groupable(key: &Expr) -> Result<()> {
    if holds_variant(&key.data_type) {
        return Err(errors::GROUPING_TYPE.error(format!("Rows cannot be grouped by a {}.", key.data_type.sql())));
    }
    if has_maps(&key.data_type) { Err(Error::unsupported("partitioning by maps")) } else { Ok(()) }
}

pub(crate) fn check_orderable(data_type: &DataType) -> Result<()> {
    if is_orderable(data_type) {
        return Ok(());
    }
    Err(errors::ORDERING_TYPE.error(format!("Values of the type {} have no order.", data_type.sql())))
}

pub(crate) fn sort_key(expr: Expr, order: &ast::SortOrder) -> Result<SortKey> {
    check_orderable(&expr.data_type).map_err(|error| errors::locate(&order.expr.origin, error))?;
    Ok(SortKey { expr, descending: order.descending, nulls_first: order.nulls_first })
}
