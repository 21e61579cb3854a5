//! Makes an analyzed plan compare, group and sort collated strings by their keys, because runtimes know only bytes.

use std::collections::HashMap;

use fulmen_common::{DataType, Result};
use fulmen_functions::Typer;
use fulmen_functions::collation::{compare_by_keys, key};
use fulmen_plan::{
    Aggregate, AggregateCall, AggregateFunction, Apply, Column, ColumnId, Expr, Frame, FrameBound, FrameUnits,
    NamedExpr, Node, Operation, Plan, Value, Window, WindowCall, WindowFunction,
};

pub(crate) fn use_keys(plan: &mut Plan, typer: &Typer) -> Result<()> {
    plan.rewrite(&mut |plan| plan.recursion_mut().map_or(Ok(()), |recursion| use_keys(&mut recursion.step, typer)))?;
    let mut has_collations = false;
    plan.visit(&mut |plan| {
        has_collations |= plan.expressions().iter().any(|expr| expr.any(&|part| part.data_type.has_collations()));
    });
    if !has_collations {
        return Ok(());
    }
    let mut rewriter = Rewriter { typer, successors: HashMap::new() };
    plan.rewrite(&mut |plan| rewriter.node(plan))
}

struct Rewriter<'a> {
    typer: &'a Typer,
    /// A grouping column that was passed through becomes the group's first value, which needs an id of its own.
    successors: HashMap<ColumnId, Column>,
}

fn replace_by_key(expr: &mut Expr) -> Result<()> {
    *expr = key(std::mem::replace(expr, Expr::null(DataType::Null)))?;
    Ok(())
}

fn is_extreme(function: &AggregateFunction, args: &[Expr]) -> bool {
    matches!(function, AggregateFunction::Min | AggregateFunction::Max)
        && args.iter().any(|arg| arg.data_type.has_collations())
}

impl Rewriter<'_> {
    fn successor(&self, id: ColumnId) -> Option<&Column> {
        std::iter::successors(self.successors.get(&id), |column| self.successors.get(&column.id)).last()
    }

    fn node(&mut self, plan: &mut Plan) -> Result<()> {
        self.rename(plan);
        plan.expressions_mut().into_iter().try_for_each(|expr| expr.rewrite(&mut compare_by_keys))?;
        let finishing = match &mut plan.node {
            Node::Sort { keys, .. } => return keys.iter_mut().try_for_each(|key| replace_by_key(&mut key.expr)),
            Node::Join(join) => {
                return join
                    .keys
                    .iter_mut()
                    .flat_map(|key| [&mut key.left, &mut key.right])
                    .try_for_each(replace_by_key);
            }
            Node::Apply(Apply { operation: Operation::Arrange(_), args, .. }) => {
                return args.iter_mut().try_for_each(replace_by_key);
            }
            Node::Aggregate(aggregate) => self.aggregate(aggregate)?,
            Node::Window(window) => self.window(window)?,
            _ => return Ok(()),
        };
        if !finishing.iter().map(|named| &named.column).eq(&plan.output()) {
            *plan = plan.take().project(finishing);
        }
        Ok(())
    }

    fn rename(&self, plan: &mut Plan) {
        for expr in plan.expressions_mut() {
            expr.substitute(&|id| self.successor(id).map(Column::expr));
        }
        match &mut plan.node {
            Node::Project { exprs, .. } | Node::Aggregate(Aggregate { keys: exprs, .. }) => {
                for named in exprs {
                    named.column.id = self.successor(named.column.id).map_or(named.column.id, |column| column.id);
                }
            }
            Node::CteRef { columns, .. } => {
                columns
                    .iter_mut()
                    .for_each(|(_, source)| *source = self.successor(*source).map_or(*source, |column| column.id));
            }
            _ => {}
        }
    }

    /// Gives the expressions that make the aggregate's former output from its new one.
    fn aggregate(&mut self, aggregate: &mut Aggregate) -> Result<Vec<NamedExpr>> {
        let (mut finishing, mut firsts) = (Vec::new(), Vec::new());
        for named in &mut aggregate.keys {
            let mut column = named.column.clone();
            if column.data_type.has_collations() {
                if named.is_pass_through() {
                    column = column.renewed();
                    self.successors.insert(named.column.id, column.clone());
                }
                let first = AggregateFunction::First { ignore_nulls: false };
                firsts.push(AggregateCall::new(column.clone(), first, vec![named.expr.clone()]));
                *named = NamedExpr::new("key", key(named.expr.clone())?);
            }
            finishing.push(NamedExpr::pass_through(&column));
        }
        for call in &mut aggregate.calls {
            if is_extreme(&call.function, &call.args) {
                finishing.push(self.extreme(&mut call.column, &mut call.args[0])?);
                continue;
            }
            finishing.push(NamedExpr::pass_through(&call.column));
            if call.distinct && call.function == AggregateFunction::Count {
                call.args.iter_mut().try_for_each(replace_by_key)?;
            } else if call.distinct {
                let groups: Vec<_> =
                    aggregate.keys.iter().map(|named| named.expr.clone()).chain(call.filter.clone()).collect();
                for arg in call.args.iter_mut().filter(|arg| arg.data_type.has_collations()) {
                    *arg = first_of_equals(&mut aggregate.input, &groups, arg)?;
                }
            }
        }
        aggregate.calls.extend(firsts);
        Ok(finishing)
    }

    fn window(&self, window: &mut Window) -> Result<Vec<NamedExpr>> {
        window
            .partition_by
            .iter_mut()
            .chain(window.order_by.iter_mut().map(|key| &mut key.expr))
            .try_for_each(replace_by_key)?;
        let mut finishing: Vec<_> = window.input.output().iter().map(NamedExpr::pass_through).collect();
        for call in &mut window.calls {
            finishing.push(match &call.function {
                WindowFunction::Aggregate(function) if is_extreme(function, &call.args) => {
                    self.extreme(&mut call.column, &mut call.args[0])?
                }
                _ => NamedExpr::pass_through(&call.column),
            });
        }
        Ok(finishing)
    }

    /// Makes `min` or `max` choose among pairs of a key and a value, and gives the expression that takes the value.
    fn extreme(&self, column: &mut Column, arg: &mut Expr) -> Result<NamedExpr> {
        let name = |name: &str| Expr::literal(Value::String(name.into()), DataType::String);
        let pair = self.typer.call("named_struct", vec![name("key"), key(arg.clone())?, name("value"), arg.clone()])?;
        *arg = self.typer.call("when", vec![arg.clone().is_not_null(), pair])?;
        let result = std::mem::replace(column, Column::new("pair", arg.data_type.clone(), true));
        Ok(NamedExpr { column: result, expr: self.typer.extract_value(column.expr(), name("value"))? })
    }
}

/// Adds a column that holds, for each value, the first in its group that equals it.
fn first_of_equals(input: &mut Plan, groups: &[Expr], value: &Expr) -> Result<Expr> {
    let column = Column::new("first", value.data_type.clone(), true);
    let call = WindowCall {
        column: column.clone(),
        function: WindowFunction::Aggregate(AggregateFunction::First { ignore_nulls: false }),
        args: vec![value.clone()],
        frame: Frame { units: FrameUnits::Rows, start: FrameBound::Unbounded, end: FrameBound::Unbounded },
    };
    let partition_by = groups.iter().cloned().chain([key(value.clone())?]).collect();
    let window =
        Window { input: input.take().into(), partition_by, order_by: Vec::new(), calls: vec![call], rank_limit: None };
    *input = Node::Window(window).into();
    Ok(column.expr())
}
