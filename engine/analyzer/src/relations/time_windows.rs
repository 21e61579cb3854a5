//! `window` and `session_window`, which give the input of a `SELECT` a column of that name.

use fulmen_ast::{self as ast, ExprKind, GroupingElement, Literal};
use fulmen_common::{Condition, DataType, ErrorKind, Result};
use fulmen_functions::Modifiers;
use fulmen_plan::{
    Column, CompareOp, Expr, Frame, FrameBound, FrameUnits, NamedExpr, Node, Operation, Plan, SortKey, Value, Window,
};

use super::select::{Item, Query};
use crate::analyzer::{Analyzer, Environment};
use crate::expressions::{Binder, Clause};
use crate::plans::{case, extend};
use crate::scope::Bound;

const SEVERAL_WINDOWS: Condition = Condition::new("_LEGACY_ERROR_TEMP_1039", "0A000", ErrorKind::Analysis);

const SLIDING: &str = "window";
const SESSION: &str = "session_window";

#[recursive::recursive]
fn find_calls<'e>(expr: &'e ast::Expr, found: &mut Vec<&'e ast::Call>) {
    match &expr.kind {
        ExprKind::Call(call) if [SLIDING, SESSION].iter().any(|name| call.name.eq_ignore_ascii_case(name)) => {
            found.push(call)
        }
        _ => expr.children().into_iter().for_each(|child| find_calls(child, found)),
    }
}

#[recursive::recursive]
fn keys_of(element: &GroupingElement) -> Vec<&ast::Expr> {
    match element {
        GroupingElement::Key(key) => vec![key],
        GroupingElement::Rollup(lists) | GroupingElement::Cube(lists) => lists.iter().flatten().collect(),
        GroupingElement::Sets(members) => members.iter().flat_map(keys_of).collect(),
        GroupingElement::Set(keys) => keys.iter().collect(),
    }
}

impl Analyzer<'_> {
    pub(super) fn with_time_window(
        &self,
        input: Bound,
        items: &[Item<'_>],
        query: &Query<'_>,
        environment: Environment<'_>,
    ) -> Result<Bound> {
        let keys: Vec<_> = query.grouping.iter().flat_map(|grouping| &grouping.elements).flat_map(keys_of).collect();
        let written =
            items.iter().filter_map(|item| if let Item::Written { expr, .. } = item { Some(*expr) } else { None });
        let mut calls = Vec::new();
        for expr in
            written.chain(keys.iter().copied()).chain(query.having).chain(query.order.iter().map(|order| &order.expr))
        {
            find_calls(expr, &mut calls);
        }
        let Some(first) = calls.first() else { return Ok(input) };
        let Bound { plan, mut scope } = input;
        let binder = Binder::new(self, environment, &scope, Clause::GroupBy).with_aliases(items);
        let bind = |call: &ast::Call| call.args.iter().map(|arg| binder.bind(arg)).collect::<Result<Vec<_>>>();
        let mut args = bind(first)?;
        for other in &calls[1..] {
            if !other.name.eq_ignore_ascii_case(&first.name) || bind(other)? != args {
                return Err(SEVERAL_WINDOWS.error("A SELECT may have only one time window or session window."));
            }
        }
        let plan = self.attach(plan, args.iter_mut().collect())?;
        let (plan, column) = match query.grouping {
            _ if first.name.eq_ignore_ascii_case(SLIDING) => self.sliding_windows(plan, args)?,
            Some(_) => self.sessions(plan, args, Some(other_keys(&keys, items, &binder)?))?,
            None => self.sessions(plan, args, None)?,
        };
        self.name_parts
            .borrow_mut()
            .time_windows
            .extend(calls.into_iter().map(|call| (std::ptr::from_ref(call), column.expr())));
        // A column that the input has keeps its name.
        if !scope.columns().any(|other| self.matcher.same(&other.name, &column.name)) {
            scope.visible.push(column.into());
        }
        Ok(Bound { plan, scope })
    }

    fn sliding_windows(&self, plan: Plan, args: Vec<Expr>) -> Result<(Plan, Column)> {
        let windows = self.typer.time_windows(args)?;
        if let DataType::Array { element, .. } = &windows.data_type {
            let column = Column::new(SLIDING, (**element).clone(), true);
            let unnest = Operation::Unnest { position: false, outer: false };
            return Ok((plan.apply(unnest, vec![windows], vec![column.clone()]), column));
        }
        let plan =
            plan.filter(windows.children().first().map_or(Expr::boolean(true), |&time| time.clone().is_not_null()));
        Ok(define(plan, SLIDING, Expr { nullable: false, ..windows }))
    }

    /// Rows that agree in `keys` share a session where their own sessions overlap or touch.
    fn sessions(&self, plan: Plan, args: Vec<Expr>, keys: Option<Vec<Expr>>) -> Result<(Plan, Column)> {
        let [start, end] = self.typer.session_bounds(args)?;
        let (plan, start) = define(plan, "start", start);
        let (plan, end) = define(plan, "end", end);
        let (mut start, mut end) = (start.expr(), end.expr());
        let mut plan = plan.filter(Expr::compare(CompareOp::Gt, end.clone(), start.clone()));
        if let Some(mut keys) = keys {
            plan = self.attach(plan, keys.iter_mut().collect())?;
            let (order, reach) = (Some(start.clone()), |units, end| Frame { units, start: FrameBound::Unbounded, end });
            let earlier = reach(FrameUnits::Rows, FrameBound::Preceding(Value::Integer(1)));
            let covered = self.greatest(&mut plan, end.clone(), &keys, order.clone(), earlier)?;
            let continues = Expr::compare(CompareOp::LtEq, start.clone(), covered);
            let opening = case(vec![(continues, Expr::null(start.data_type.clone()))], start);
            start =
                self.greatest(&mut plan, opening, &keys, order, reach(FrameUnits::Range, FrameBound::CurrentRow))?;
            keys.push(start.clone());
            end = self.greatest(&mut plan, end, &keys, None, reach(FrameUnits::Rows, FrameBound::Unbounded))?;
        }
        let field = |name: &str, value| {
            [Expr::literal(Value::String(name.into()), DataType::String), Expr { nullable: true, ..value }]
        };
        let session = self.typer.call("named_struct", [field("start", start), field("end", end)].concat())?;
        Ok(define(plan, SESSION, session))
    }

    fn greatest(&self, plan: &mut Plan, value: Expr, keys: &[Expr], order: Option<Expr>, frame: Frame) -> Result<Expr> {
        let windowing = self.typer.window("max", vec![value], Modifiers::default(), &frame)?;
        let order_by = order.into_iter().map(|expr| SortKey { expr, descending: false, nulls_first: true }).collect();
        let (input, partition_by) = (plan.take().into(), keys.to_vec());
        *plan = Node::Window(Window { input, partition_by, order_by, calls: windowing.calls, rank_limit: None }).into();
        Ok(windowing.result)
    }
}

fn define(plan: Plan, name: &str, expr: Expr) -> (Plan, Column) {
    let named = NamedExpr::new(name, expr);
    let column = named.column.clone();
    (extend(plan, vec![named]), column)
}

/// The grouping keys besides the session.
fn other_keys(keys: &[&ast::Expr], items: &[Item<'_>], binder: &Binder<'_>) -> Result<Vec<Expr>> {
    let is_session = |expr: &ast::Expr| {
        let mut calls = Vec::new();
        find_calls(expr, &mut calls);
        !calls.is_empty()
    };
    let mut bound = Vec::new();
    for key in keys.iter().filter(|key| !is_session(key)) {
        let named = |name: &str| matches!(&key.kind, ExprKind::Column { name: parts, .. } if parts.concat().eq_ignore_ascii_case(name));
        let selected: Vec<_> = match (&key.kind, binder.bind(key)) {
            (&ExprKind::Literal(Literal::Int(position @ 1..)), _) => {
                items.get(position as usize - 1).into_iter().collect()
            }
            (_, Ok(expr)) => {
                bound.push(expr);
                continue;
            }
            _ if named("all") => items.iter().filter(|item| !item.aggregates(binder.analyzer)).collect(),
            // An alias of the session, or an error that binding the keys reports.
            _ => continue,
        };
        for item in selected {
            if !matches!(item, Item::Written { expr, .. } if is_session(expr)) {
                bound.push(item.bind(binder)?);
            }
        }
    }
    Ok(bound)
}
