//! The general way to decorrelate, after Neumann and Kemper's "Unnesting Arbitrary Queries": run the subquery once
//! for all distinct values of the outer columns (the domain), which every operator carries along, and join on those.

use fulmen_common::{DataType, Error, Result};
use fulmen_functions::has_maps;
use fulmen_plan::{
    Aggregate, Column, ColumnId, ColumnSet, CompareOp, CteId, Expr, Join, JoinKind, NamedExpr, Node, Plan, SortKey,
    Value,
};

use super::scalar::fill_empty;
use super::{EmptyInput, is_correlated};
use crate::errors;
use crate::plans::{
    self, coalesce, columns_of, conjunction, cte_ref, expose, extend, free_columns, not_distinct, number_rows,
    pass_through, reads, renewed,
};

pub(super) fn join(
    outer: Plan,
    kind: JoinKind,
    mut inner: Plan,
    mut conjuncts: Vec<Expr>,
    empty: EmptyInput,
) -> Result<Plan> {
    let outer = extend(outer, take_map_reads(&mut inner)?);
    let correlated = &free_columns(&inner);
    if let Some(column) = correlated.iter().find(|column| has_maps(&column.data_type)) {
        return Err(
            errors::CORRELATED_TYPE.error(format!("A subquery cannot read the outer map `{}` here.", column.name))
        );
    }
    // The outer query is read twice, and what lies above it must still find its columns.
    let (id, definition) = (CteId::fresh(), renewed(&outer)?);
    let columns: Vec<_> = outer.output().into_iter().zip(definition.output()).collect();
    let source =
        |wanted: &Column| columns.iter().find(|(column, _)| column == wanted).map(|(_, source)| source.clone());
    let sources = correlated
        .iter()
        .map(source)
        .collect::<Option<_>>()
        .ok_or_else(|| Error::unsupported("this use of an outer column"))?;
    let domain = Domain { id, sources, outer: correlated, ids: correlated.iter().map(|column| column.id).collect() };
    let carried = domain.push(&mut inner, empty)?;
    conjuncts.splice(..0, not_distinct(correlated, &carried));
    let outer = Plan::from(Node::CteRef {
        id,
        columns: columns.into_iter().map(|(column, source)| (column, source.id)).collect(),
    });
    Ok(plans::with(id, definition, outer.join(kind, inner, conjunction(conjuncts))))
}

/// Moves what the plan computes from outer maps and outer columns alone out of it, as no domain can hold a map.
fn take_map_reads(plan: &mut Plan) -> Result<Vec<NamedExpr>> {
    let free = free_columns(plan);
    let outer: ColumnSet = free.iter().map(|column| column.id).collect();
    let maps: ColumnSet = free.iter().filter(|column| has_maps(&column.data_type)).map(|column| column.id).collect();
    let mut taken: Vec<NamedExpr> = Vec::new();
    let mut take = |part: &mut Expr| {
        if !has_maps(&part.data_type)
            && reads(part, &maps)
            && part.columns().is_subset(&outer)
            && part.is_deterministic()
        {
            let named = NamedExpr::new("outer", part.clone());
            *part = named.column.expr();
            taken.push(named);
        }
        Ok(())
    };
    if !maps.is_empty() {
        plan.rewrite(&mut |plan| plan.expressions_mut().into_iter().try_for_each(|expr| expr.rewrite(&mut take)))?;
    }
    Ok(taken)
}

struct Domain<'a> {
    id: CteId,
    /// The outer columns as the shared outer plan defines them.
    sources: Vec<Column>,
    outer: &'a [Column],
    ids: ColumnSet,
}

impl Domain<'_> {
    fn values(&self) -> (Plan, Vec<Column>) {
        let rows = cte_ref(self.id, &self.sources);
        let columns = rows.output();
        (rows.aggregate(pass_through(&columns), Vec::new()), columns)
    }

    fn substitute(&self, plan: &mut Plan, carried: &[Column]) {
        let replacement =
            |id: ColumnId| self.outer.iter().position(|column| column.id == id).map(|index| carried[index].expr());
        plan.expressions_mut().into_iter().for_each(|expr| expr.substitute(&replacement));
    }

    /// Makes the plan give its rows for each value of the domain, which it outputs in the returned columns.
    #[recursive::recursive]
    fn push(&self, plan: &mut Plan, empty: EmptyInput) -> Result<Vec<Column>> {
        if !is_correlated(plan, &self.ids) {
            let (values, carried) = self.values();
            *plan = plan.take().join(JoinKind::Inner, values, None);
            return Ok(carried);
        }
        let passes_on = if matches!(plan.node, Node::Project { .. }) { empty } else { EmptyInput::GivesRow };
        let mut carried = match &mut plan.node {
            Node::Join(_) => return self.push_join(plan),
            Node::Union { inputs, columns } => return self.push_union(inputs, columns),
            Node::With { body, .. } => return self.push(body, passes_on),
            Node::Apply(apply) if !apply.operation.keeps_input() || !apply.operation.is_row_wise() => {
                let message = format!("A subquery cannot read outer columns in or beneath {}.", apply.operation);
                return Err(errors::OUTER_COLUMN_PLACE.error(message));
            }
            _ => match plan.children_mut().pop() {
                Some(input) => self.push(input, passes_on)?,
                None => return Err(Error::internal("A leaf reads outer columns")),
            },
        };
        self.substitute(plan, &carried);
        match &mut plan.node {
            Node::Project { exprs, .. } => exprs.extend(pass_through(&carried)),
            Node::Window(window) => window.partition_by.extend(carried.iter().map(Column::expr)),
            Node::Expand(expand) => {
                expand
                    .projections
                    .iter_mut()
                    .for_each(|projection| projection.extend(carried.iter().map(Column::expr)));
                carried = carried.iter().map(Column::renewed).collect();
                expand.columns.extend(carried.clone());
            }
            Node::Aggregate(Aggregate { keys, .. }) => {
                let always_has_row = keys.is_empty() && empty == EmptyInput::GivesRow;
                keys.extend(pass_through(&carried));
                if always_has_row {
                    return Ok(self.add_empty_groups(plan, &carried));
                }
            }
            Node::Limit { input, offset, limit } => {
                let (mut input, offset, limit) = (input.take(), *offset, *limit);
                let order = sort_keys(&input);
                order
                    .iter()
                    .flat_map(|key| columns_of(&key.expr))
                    .try_for_each(|column| expose(&mut input, &column))?;
                let (numbered, number) = number_rows(input, &carried, order);
                let bound = |op, rows: u64| {
                    Expr::compare(
                        op,
                        number.expr(),
                        Expr::literal(Value::Integer(rows.min(i32::MAX as u64) as i64), DataType::Int),
                    )
                };
                let last = limit.map(|limit| bound(CompareOp::LtEq, offset + limit));
                *plan = numbered
                    .filter(Expr::and(last.into_iter().chain((offset > 0).then(|| bound(CompareOp::Gt, offset)))));
            }
            _ => {}
        }
        Ok(carried)
    }

    /// Gives each value of the domain that has no group the results for no input.
    fn add_empty_groups(&self, plan: &mut Plan, grouped: &[Column]) -> Vec<Column> {
        let Node::Aggregate(Aggregate { calls, .. }) = &mut plan.node else { return grouped.to_vec() };
        let results: Vec<_> = calls.iter().map(|call| call.column.clone()).collect();
        calls.iter_mut().for_each(|call| call.column = call.column.renewed());
        let calls = calls.clone();
        let (values, carried) = self.values();
        let mut joined = values.join(JoinKind::Left, plan.take(), conjunction(not_distinct(&carried, grouped)));
        let mut exprs = pass_through(&carried);
        for (call, column) in calls.into_iter().zip(results) {
            exprs.push(NamedExpr { column, expr: fill_empty(&mut joined, &call) });
        }
        *plan = joined.project(exprs);
        carried
    }

    fn push_union(&self, inputs: &mut [Plan], columns: &mut Vec<Column>) -> Result<Vec<Column>> {
        for input in inputs {
            let mut wanted = input.output();
            wanted.extend(self.push(input, EmptyInput::GivesRow)?);
            *input = input.take().project(pass_through(&wanted));
        }
        let carried: Vec<_> = self.sources.iter().map(Column::renewed).collect();
        columns.extend(carried.clone());
        Ok(carried)
    }

    fn push_join(&self, plan: &mut Plan) -> Result<Vec<Column>> {
        let Node::Join(Join { kind, left, right, condition, .. }) = &mut plan.node else { return Ok(Vec::new()) };
        let kind = kind.clone();
        // A side whose unmatched rows are output needs the domain even if it reads no outer column.
        let to_right = matches!(kind, JoinKind::Right | JoinKind::Full) || is_correlated(right, &self.ids);
        let to_left = !matches!(kind, JoinKind::Inner | JoinKind::Right) || !to_right || is_correlated(left, &self.ids);
        let from_left = if to_left { self.push(left, EmptyInput::GivesRow)? } else { Vec::new() };
        let from_right = if to_right { self.push(right, EmptyInput::GivesRow)? } else { Vec::new() };
        *condition = conjunction(not_distinct(&from_left, &from_right).into_iter().chain(condition.take()).collect());
        let carried = if to_left && kind != JoinKind::Right { &from_left } else { &from_right };
        self.substitute(plan, carried);
        if kind != JoinKind::Full {
            return Ok(carried.clone());
        }
        let either = |(left, right): (&Column, &Column)| {
            NamedExpr::new(left.name.clone(), coalesce(left.expr(), plans::nullable(right).expr()))
        };
        let merged: Vec<_> = from_left.iter().zip(&from_right).map(either).collect();
        let carried = merged.iter().map(|named| named.column.clone()).collect();
        *plan = extend(plan.take(), merged);
        Ok(carried)
    }
}

/// The order in which the plan outputs its rows.
fn sort_keys(mut plan: &Plan) -> Vec<SortKey> {
    loop {
        match &plan.node {
            Node::Sort { keys, .. } => return keys.clone(),
            Node::Project { input, .. }
            | Node::Filter { input, .. }
            | Node::Limit { input, .. }
            | Node::With { body: input, .. } => plan = input,
            // What pushing the domain makes of a limit.
            Node::Window(window) => return window.order_by.clone(),
            _ => return Vec::new(),
        }
    }
}
