//! Calls of aggregate functions, and of `grouping`.

use fulmen_ast::{self as ast, ExprKind};
use fulmen_common::settings::COUNT_TABLE_STAR;
use fulmen_common::{Condition, DataType, Error, ErrorKind, Result};
use fulmen_functions::{Aggregation, FunctionKind, Modifiers, kind_of};
use fulmen_plan::python::PythonShape;
use fulmen_plan::{AggregateCall, Column, ColumnSet, Expr, Value};
use itertools::Itertools;

use super::{Binder, Calls, Clause, Within, sort_key};
use crate::analyzer::Analyzer;
use crate::errors;

const FILTER_VARIES: Condition =
    Condition::new("INVALID_AGGREGATE_FILTER.NON_DETERMINISTIC", "42903", ErrorKind::Analysis);

/// Whether the expression aggregates its query's rows, which a window's own function does not.
#[recursive::recursive]
pub(crate) fn contains_aggregate(analyzer: &Analyzer, expr: &ast::Expr) -> bool {
    let is_aggregate = |call: &ast::Call| match analyzer.python_function(call) {
        Some(function) => function.shape == PythonShape::Aggregate,
        None => kind_of(&call.name) == Some(FunctionKind::Aggregate),
    };
    let mut children = expr.children();
    match &expr.kind {
        ExprKind::Call(call) if is_aggregate(call) => return true,
        ExprKind::Window { function, .. } => drop(children.splice(..1, function.children())),
        _ => {}
    }
    children.into_iter().any(|child| contains_aggregate(analyzer, child))
}

impl Calls {
    /// The function's value. Equal calls are computed once.
    fn add(&self, Aggregation { calls, mut result }: Aggregation) -> Expr {
        let mut aggregates = self.aggregates.borrow_mut();
        for call in calls {
            let same = |other: &&AggregateCall| {
                (&other.function, &other.args, other.distinct, &other.filter, &other.column.data_type)
                    == (&call.function, &call.args, call.distinct, &call.filter, &call.column.data_type)
            };
            match aggregates.iter().find(same) {
                Some(other) => result.substitute(&|id| (id == call.column.id).then(|| other.column.expr())),
                None => aggregates.push(call),
            }
        }
        result
    }
}

impl Binder<'_> {
    pub(super) fn aggregate(&self, call: &ast::Call) -> Result<Expr> {
        let nested = || {
            errors::NESTED_AGGREGATE
                .error("An aggregate's argument cannot hold another aggregate or a window. Use a subquery.")
        };
        if self.within == Within::Aggregate {
            return Err(nested());
        }
        let (args, modifiers) = Self { within: Within::Aggregate, groups: None, ..*self }.call_parts(call)?;
        if modifiers.filter.as_ref().is_some_and(|filter| !filter.is_deterministic()) {
            return Err(FILTER_VARIES.error("An aggregate's filter must be deterministic."));
        }
        if !args.iter().all(Expr::is_deterministic) {
            return Err(errors::AGGREGATE_NONDETERMINISTIC
                .error(format!("The arguments of `{}` must be deterministic.", call.name)));
        }
        let mut read = ColumnSet::new();
        let keys = modifiers.order_by.iter().map(|key| &key.expr);
        args.iter().chain(keys).chain(&modifiers.filter).for_each(|arg| arg.add_columns_to(&mut read));
        let owner = self.owner(&read)?;
        let (Some(calls), Some(_)) = (owner.calls, owner.groups) else { return Err(owner.misplaced_aggregate()) };
        let windows =
            calls.windows.borrow().iter().flat_map(|group| &group.calls).any(|call| read.contains(&call.column.id));
        if windows || calls.aggregates.borrow().iter().any(|call| read.contains(&call.column.id)) {
            return Err(nested());
        }
        Ok(calls.add(self.analyzer.typer.aggregate(&call.name, args, modifiers)?))
    }

    /// An aggregate of only outer columns belongs to the outer query.
    fn owner(&self, read: &ColumnSet) -> Result<&Binder<'_>> {
        let Some(outer) = self.environment.outer else { return Ok(self) };
        let outer_ids: ColumnSet = outer.scope.attributes().map(|attribute| attribute.column.id).collect();
        if read.is_disjoint(&outer_ids) {
            Ok(self)
        } else if !read.is_subset(&outer_ids) {
            Err(errors::AGGREGATE_MIXES_OUTER
                .error("An aggregate cannot read both its own query's columns and outer ones."))
        } else if matches!(self.clause, Clause::Where | Clause::Having) {
            Ok(outer)
        } else {
            Err(errors::CORRELATED_REFERENCE.error("An aggregate of outer columns may stand only in WHERE or HAVING."))
        }
    }

    fn misplaced_aggregate(&self) -> Error {
        match self.clause {
            Clause::Where => errors::INVALID_WHERE.error("WHERE cannot hold an aggregate function. Use HAVING."),
            Clause::GroupBy => errors::GROUP_BY_AGGREGATE.error("GROUP BY cannot hold an aggregate function."),
            _ => errors::MISPLACED_EXPRESSION.error("An aggregate function stands where no rows are aggregated."),
        }
    }

    /// The arguments and clauses of an aggregate or window function.
    pub(super) fn call_parts(&self, call: &ast::Call) -> Result<(Vec<Expr>, Modifiers)> {
        if let Some(call) = super::named_arguments::by_position(call)? {
            return self.call_parts(&call);
        }
        let args = match call.args.as_slice() {
            [ast::Expr { kind: ExprKind::Star(star), .. }]
                if call.name.eq_ignore_ascii_case("count") && !call.distinct =>
            {
                let of_table = |table: &[String]| {
                    self.scope.attributes().any(|each| self.analyzer.matcher.qualifies(&each.qualifier, table))
                };
                if star.qualifier.is_empty() && star.except.is_empty() {
                    vec![Expr::literal(Value::Integer(1), DataType::Int)]
                } else if !star.qualifier.is_empty()
                    && of_table(&star.qualifier)
                    && !self.analyzer.settings.flag(&COUNT_TABLE_STAR)
                {
                    return Err(errors::QUALIFIED_COUNT_STAR.error("Write count(*), or list the table's columns."));
                } else {
                    self.arguments(&call.args)?
                }
            }
            args => self.arguments(args)?,
        };
        let filter = call.filter.as_ref().map(|filter| self.predicate(filter, errors::AGGREGATE_FILTER_TYPE));
        let filter = filter.transpose().map_err(|error| match *error.condition() == errors::NESTED_AGGREGATE {
            true => errors::AGGREGATE_FILTER_NESTS.error("An aggregate's filter cannot hold an aggregate or a window."),
            false => error,
        })?;
        let order_by =
            call.order_by.iter().map(|order| sort_key(self.bind_grouped(&order.expr)?, order)).try_collect()?;
        let [ignore_nulls, respect_nulls] = [true, false].map(|ignores| call.ignore_nulls == Some(ignores));
        Ok((args, Modifiers { distinct: call.distinct, filter, ignore_nulls, respect_nulls, order_by }))
    }

    /// Adds the clauses that Spark shows after `text`, the plain call with the arguments `args`.
    pub(super) fn aggregate_text(&self, call: &ast::Call, args: &[String], text: String) -> Result<String> {
        let name = call.name.to_ascii_lowercase();
        let key = |order: &ast::SortOrder| {
            let (direction, nulls) =
                (if order.descending { "DESC" } else { "ASC" }, if order.nulls_first { "FIRST" } else { "LAST" });
            let shown = match name.as_str() {
                "listagg" | "string_agg" => format!(" {direction} NULLS {nulls}"),
                // Spark shows the opposite direction for `mode`.
                _ if order.descending != (name == "mode") => " DESC".to_owned(),
                _ => String::new(),
            };
            Ok::<_, Error>(self.text(&order.expr)? + &shown)
        };
        Ok(match (name.as_str(), args) {
            ("nth_value", [value, position, flag @ ..]) => {
                let ignores = call.ignore_nulls == Some(true) || flag == ["true"];
                format!("nth_value({value}, {position}){}", if ignores { " ignore nulls" } else { "" })
            }
            _ if !call.order_by.is_empty() => {
                let text = text.strip_prefix("string_agg").map_or(text.clone(), |rest| format!("listagg{rest}"));
                format!(
                    "{} WITHIN GROUP (ORDER BY {})",
                    if name == "string_agg" { text.replacen(&name, "listagg", 1) } else { text },
                    call.order_by.iter().map(key).collect::<Result<Vec<_>>>()?.join(", ")
                )
            }
            ("mode", [value, lowest]) if lowest == "true" => format!("mode() WITHIN GROUP (ORDER BY {value} DESC)"),
            ("mode", [value, _]) => format!("mode({value})"),
            ("collect_list" | "array_agg" | "collect_set" | "collect_union", _) if call.ignore_nulls == Some(false) => {
                format!("{text} RESPECT NULLS")
            }
            _ => text,
        })
    }

    pub(super) fn grouping(&self, name: &str, args: &[ast::Expr]) -> Result<Expr> {
        let (Some(calls), Some(groups)) = (self.calls, self.groups.filter(|groups| groups.sets.is_some())) else {
            return Err(errors::GROUPING_WITHOUT_SETS.error(format!("{name}() needs GROUPING SETS, CUBE or ROLLUP.")));
        };
        let inside = Self { within: Within::Aggregate, ..*self };
        let position = |arg: &Expr| {
            groups.position(arg).or_else(|| groups.keys.iter().position(|key| arg.as_column() == Some(key.column.id)))
        };
        let given: Option<Vec<_>> = inside.arguments(args)?.iter().map(position).collect();
        let all: Vec<_> = (0..groups.keys.len()).collect();
        let (positions, data_type) = match given {
            Some(given) if name == "grouping" && given.len() == 1 => (given, DataType::Byte),
            _ if name == "grouping" => {
                return Err(errors::GROUPING_COLUMN.error("grouping() takes one of the grouping keys."));
            }
            Some(given) if given.is_empty() || given == all => (all, DataType::Long),
            _ => {
                return Err(
                    errors::GROUPING_ID_COLUMNS.error("grouping_id() takes all the grouping keys in order, or none.")
                );
            }
        };
        let mut groupings = calls.groupings.borrow_mut();
        if let Some((column, _)) =
            groupings.iter().find(|(column, known)| *known == positions && column.data_type == data_type)
        {
            return Ok(column.expr());
        }
        let column = Column::new(name, data_type, false);
        groupings.push((column.clone(), positions));
        Ok(column.expr())
    }
}
