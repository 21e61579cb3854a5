//! One `SELECT`, planned as: aggregate, `HAVING`, windows, `QUALIFY`, items, `DISTINCT`, `ORDER BY`.

use std::collections::HashMap;

use fulmen_ast::{self as ast, ExprKind};
use fulmen_common::Result;
use fulmen_common::settings::GROUP_BY_ORDINAL;
use fulmen_plan::partitions::{Arrangement, Direction};
use fulmen_plan::{ColumnSet, Expr, NamedExpr, Node, Operation, Plan, SortKey, Window};
use itertools::Itertools;

use super::grouping::Groups;
use super::ordering::{contains_window, ordinal};
use super::set_operations::distinct;
use crate::analyzer::{Analyzer, Environment, check_stack_of};
use crate::errors;
use crate::expressions::{Binder, Calls, Clause, Expanded, WindowGroup, contains_aggregate};
use crate::plans::{expose, extend, reads};
use crate::scope::{Attribute, Bound, Scope};

/// The most nodes that an expression may gain by having select items put in place of their aliases.
const MAX_INLINED_NODES: usize = 100_000;

/// The clauses of a `SELECT`, and those above it that can read its input.
#[derive(Clone, Copy, Default)]
pub(super) struct Query<'a> {
    pub grouping: Option<&'a ast::Grouping>,
    pub windows: &'a [(String, ast::WindowSpec)],
    pub having: Option<&'a ast::Expr>,
    pub qualify: Option<&'a ast::Expr>,
    pub distinct: bool,
    pub order: &'a [ast::SortOrder],
    /// The order holds only within each partition.
    pub sort_by: bool,
    /// The `SELECT`'s own relation, if that is not the one being analyzed.
    pub source: Option<&'a ast::Relation>,
}

/// A select item before it is bound.
pub(crate) enum Item<'a> {
    Written { expr: &'a ast::Expr, alias: Option<&'a str> },
    Expanded(Expanded),
}

impl Item<'_> {
    pub fn bind(&self, binder: &Binder<'_>) -> Result<Expr> {
        match self {
            Self::Written { expr, .. } => binder.bind(expr),
            Self::Expanded(expanded) => Ok(expanded.expr.clone()),
        }
    }

    pub fn alias(&self) -> Option<&str> {
        match self {
            Self::Written { alias, .. } => *alias,
            Self::Expanded(_) => None,
        }
    }

    pub fn aggregates(&self, analyzer: &Analyzer) -> bool {
        matches!(self, Self::Written { expr, .. } if contains_aggregate(analyzer, expr))
    }
}

/// A bound select item. Its expression may read the columns of earlier ones.
pub(crate) struct Output {
    pub attribute: Attribute,
    pub expr: Expr,
    /// Whether later items may refer to it by name.
    pub aliased: bool,
}

impl Output {
    fn defines(&self) -> bool {
        self.expr.as_column() != Some(self.attribute.column.id)
    }
}

/// Replaces the columns of select items with their expressions.
pub(crate) fn inline_outputs(expr: &mut Expr, outputs: &[Output]) -> Result<()> {
    let mut read = expr.columns();
    for output in outputs.iter().rev().filter(|output| output.defines()) {
        if read.contains(&output.attribute.column.id) {
            expr.substitute(&|id| (id == output.attribute.column.id).then(|| output.expr.clone()));
            output.expr.add_columns_to(&mut read);
            let mut nodes = 0;
            expr.visit(&mut |_| nodes += 1);
            if nodes > MAX_INLINED_NODES {
                return Err(errors::TOO_COMPLEX.error("An alias stands for too large an expression. Use a subquery."));
            }
        }
    }
    Ok(())
}

impl Binder<'_> {
    /// Expands the stars of a select list.
    pub fn items<'e>(&self, exprs: &'e [ast::Expr]) -> Result<Vec<Item<'e>>> {
        let mut items = Vec::new();
        for expr in exprs {
            match &expr.kind {
                ExprKind::Star(star) => {
                    let expanded = self.star(star).map_err(|error| errors::locate(&expr.origin, error))?;
                    items.extend(expanded.into_iter().map(Item::Expanded));
                }
                ExprKind::Alias { input, name } => items.push(Item::Written { expr: input, alias: Some(name) }),
                _ => items.push(Item::Written { expr, alias: None }),
            }
        }
        Ok(items)
    }
}

impl Analyzer<'_> {
    pub(super) fn select(&self, select: &ast::Select, above: Query<'_>, environment: Environment<'_>) -> Result<Bound> {
        let (grouping, having) = (select.grouping.as_ref(), above.having.or(select.having.as_ref()));
        let is_position = |element: &ast::GroupingElement| matches!(element, ast::GroupingElement::Key(key) if ordinal(key).is_some());
        if grouping.is_some_and(|grouping| grouping.elements.iter().any(is_position))
            && select.items.iter().any(|item| matches!(item.kind, ExprKind::Star(_)) && item.origin.is_some())
            && self.settings.flag(&GROUP_BY_ORDINAL)
        {
            return Err(
                errors::STAR_WITH_POSITION.error("GROUP BY cannot use positions in a select list that has '*'.")
            );
        }
        let query = Query { grouping, having, qualify: select.qualify.as_ref(), windows: &select.windows, ..above };
        let input = self.relation(&select.input, environment)?;
        let items = Binder::new(self, environment, &input.scope, Clause::Select).items(&select.items)?;
        self.select_items(input, items, &query, environment)
    }

    pub(super) fn select_items(
        &self,
        input: Bound,
        items: Vec<Item<'_>>,
        query: &Query<'_>,
        environment: Environment<'_>,
    ) -> Result<Bound> {
        if items.iter().any(Item::generates) {
            return self.select_generators(input, items, query, environment);
        }
        let Bound { mut plan, scope } = self.with_time_window(input, &items, query, environment)?;
        let binder = Binder::new(self, environment, &scope, Clause::GroupBy);
        let aggregating =
            query.grouping.is_some() || query.having.is_some() || items.iter().any(|item| item.aggregates(self));
        let groups = aggregating.then(|| self.groups(query.grouping, &items, &binder)).transpose()?;

        let calls = Calls::default();
        let binder = binder.in_select(&calls, groups.as_ref(), query.windows);
        let outputs = self.outputs(&items, &binder)?;
        let visible: Vec<_> = outputs.iter().map(|output| output.attribute.clone()).collect();
        let output_scope = Scope { visible: visible.clone(), ..Scope::default() };
        if let Some(source) = query.source {
            self.record_frame(source, &output_scope);
        }
        let windowed = !calls.windows.borrow().is_empty();
        let mut having = None;
        if let Some(groups) = &groups {
            self.check_aggregation(groups, &outputs, windowed, environment)?;
            let binder = binder.in_clause(Clause::Having, &outputs);
            having = query.having.map(|condition| self.having(condition, groups, &binder)).transpose()?;
        }
        let qualify = query.qualify.map(|condition| self.qualify(condition, windowed, &binder.in_qualify(&outputs)));
        let qualify = qualify.transpose()?.unwrap_or_else(|| Expr::boolean(true));

        let sortable = match &groups {
            _ if query.distinct => Some(Scope::default()),
            Some(groups)
                if windowed
                    || having.as_ref().is_some_and(|having| self.reads_more(having, &outputs, &calls, groups)) =>
            {
                groups.plain_keys(&scope)
            }
            _ => None,
        };
        let sorter = sortable.as_ref().map_or(binder, |scope| Binder::new(self, environment, scope, Clause::OrderBy));
        let keys = self.sort_keys(query.order, &sorter.in_clause(Clause::OrderBy, &outputs))?;
        keys.iter().try_for_each(|key| self.expose_dropped(&mut plan, &scope, &key.expr))?;
        if aggregating || windowed || !keys.is_empty() {
            environment.refuse_level_in(&plan, "beneath an aggregate, a window or a sort")?;
        }

        let Calls { aggregates, windows, groupings } = calls;
        if let Some(groups) = groups {
            plan = self.aggregate(plan, groups, aggregates.into_inner(), groupings.into_inner())?;
        }
        let windows = windows.into_inner();
        if let Some(having) = having {
            if reads(&having, &windows.iter().flat_map(|group| &group.calls).map(|call| call.column.id).collect()) {
                return Err(errors::WINDOW_IN_CLAUSE.error("HAVING cannot read the result of a window function."));
            }
            plan = self.filter(plan, having)?;
        }
        plan = self.filter(self.windows(plan, &scope, windows)?, qualify)?;
        let available = plan.output_ids();
        let is_selected = |hidden: &&Attribute| visible.iter().any(|attribute| attribute.column == hidden.column);
        let hidden: Vec<_> =
            scope.hidden.iter().filter(|hidden| !aggregating && !is_selected(hidden)).cloned().collect();
        plan = self.project(plan, &outputs, &hidden)?;

        let mut bound = match query.distinct {
            true => distinct(Bound { plan, scope: output_scope })?,
            false if aggregating => Bound { plan, scope: output_scope },
            false => Bound { plan, scope: Scope { hidden, ..scope.covered_by(visible) } },
        };
        if !keys.is_empty() {
            bound.plan = self.sorted(bound.plan, keys, &available, query.sort_by)?;
        }
        Ok(bound)
    }

    /// What Spark's aggregate operator cannot compute. Aliases and windows move the items out of that operator.
    fn check_aggregation(
        &self,
        groups: &Groups,
        outputs: &[Output],
        windowed: bool,
        environment: Environment<'_>,
    ) -> Result<()> {
        environment.refuse_outer_columns(groups.keys.iter().map(|key| &key.expr), "GROUP BY")?;
        let aliases =
            outputs.iter().filter(|output| output.defines()).map(|output| output.attribute.column.id).collect();
        if windowed || outputs.iter().any(|output| reads(&output.expr, &aliases)) {
            return Ok(());
        }
        if outputs.iter().any(|output| self.has_correlated_scalar(&output.expr)) {
            return Err(
                errors::UNGROUPED_SUBQUERY.error("A correlated scalar subquery must be grouped by or aggregated.")
            );
        }
        environment.refuse_outer_columns(outputs.iter().map(|output| &output.expr), "the items of an aggregation")
    }

    /// Whether `HAVING` needs a key or an aggregate that no item does. Spark then hides the groups from `ORDER BY`.
    fn reads_more(&self, having: &Expr, outputs: &[Output], calls: &Calls, groups: &Groups) -> bool {
        let selected: ColumnSet = outputs
            .iter()
            .flat_map(|output| self.columns_through_subqueries(&output.expr))
            .map(|column| column.id)
            .collect();
        let aggregates = calls.aggregates.borrow();
        let computed = groups.keys.iter().map(|key| key.column.id).chain(aggregates.iter().map(|call| call.column.id));
        reads(having, &computed.filter(|id| !selected.contains(id)).collect())
    }

    fn qualify(&self, condition: &ast::Expr, windowed: bool, binder: &Binder<'_>) -> Result<Expr> {
        if !windowed && !contains_window(condition) {
            return Err(
                errors::QUALIFY_WITHOUT_WINDOW.error("QUALIFY needs a window function in itself or in an item.")
            );
        }
        if binder.groups.is_none() && contains_aggregate(self, condition) {
            return Err(errors::QUALIFY_AGGREGATE.error("QUALIFY cannot hold an aggregate function."));
        }
        let mut predicate = binder.predicate(condition, errors::FILTER_NOT_BOOLEAN)?;
        inline_outputs(&mut predicate, binder.outputs)?;
        Ok(predicate)
    }

    fn outputs(&self, items: &[Item<'_>], binder: &Binder<'_>) -> Result<Vec<Output>> {
        let local: HashMap<_, _> =
            binder.scope.attributes().map(|attribute| (attribute.column.id, attribute)).collect();
        let keys = binder.groups.map_or(&[][..], |groups| &groups.keys);
        let mut outputs: Vec<Output> = Vec::with_capacity(items.len());
        for (index, item) in items.iter().enumerate() {
            let binder = binder.in_clause(Clause::Select, &outputs);
            let (bound, key) = match binder.groups.and_then(|groups| groups.item_keys.get(&index)) {
                Some(&key) => (keys[key].expr.clone(), Some(keys[key].column.expr())),
                None => (item.bind(&binder)?, None),
            };
            let (name, plain, origin) = match item {
                Item::Written { expr, alias: Some(alias) } => (alias.to_string(), false, &expr.origin),
                Item::Written { expr, .. } => {
                    (binder.name(expr)?, matches!(expr.kind, ExprKind::Column { .. }), &expr.origin)
                }
                Item::Expanded(expanded) => (expanded.name.to_string(), true, &None),
            };
            // A column that is selected as it is keeps its identity and its qualifier.
            let source = bound.as_column().filter(|_| plain).and_then(|id| local.get(&id).copied());
            let metadata = bound.as_column().and_then(|id| local.get(&id)).map(|source| source.column.metadata.clone());
            let expr = key.map_or_else(|| binder.grouped(bound), Ok).map_err(|error| errors::locate(origin, error))?;
            let mut attribute = Attribute::from(NamedExpr::new(name, expr.clone()).column);
            attribute.column.metadata = metadata.unwrap_or_default();
            if let (Some(source), Some(id)) = (source, expr.as_column()) {
                attribute.column.id = id;
                (attribute.qualifier, attribute.repeats) = (source.qualifier.clone(), source.repeats);
            }
            let repeats = || outputs.iter().any(|output| expr.as_column() == Some(output.attribute.column.id));
            let aliased = item.alias().is_some() || plain && source.is_none() && !repeats();
            outputs.push(Output { attribute, expr, aliased });
        }
        Ok(outputs)
    }

    fn windows(&self, mut plan: Plan, scope: &Scope, groups: Vec<WindowGroup>) -> Result<Plan> {
        check_stack_of("different windows", groups.len())?;
        for WindowGroup { mut partition_by, mut order_by, mut calls } in groups {
            let keys = partition_by.iter_mut().chain(order_by.iter_mut().map(|key| &mut key.expr));
            let exprs: Vec<_> = keys.chain(calls.iter_mut().flat_map(|call| &mut call.args)).collect();
            exprs.iter().try_for_each(|expr| self.expose_dropped(&mut plan, scope, expr))?;
            let input = self.attach(plan, exprs)?.into();
            plan = Node::Window(Window { input, partition_by, order_by, calls, rank_limit: None }).into();
        }
        Ok(plan)
    }

    /// An item that reads another's alias is computed in a later projection.
    fn project(&self, mut plan: Plan, outputs: &[Output], hidden: &[Attribute]) -> Result<Plan> {
        if !outputs.iter().any(Output::defines) {
            return Ok(plan);
        }
        let (mut level_of, mut levels) = (HashMap::new(), vec![Vec::new()]);
        for output in outputs.iter().filter(|output| output.defines()) {
            let read = self.columns_through_subqueries(&output.expr);
            let level = read.iter().filter_map(|column| level_of.get(&column.id)).max().map_or(0, |below| below + 1);
            level_of.insert(output.attribute.column.id, level);
            levels.resize(levels.len().max(level + 1), Vec::new());
            levels[level].push(NamedExpr { column: output.attribute.column.clone(), expr: output.expr.clone() });
        }
        check_stack_of("aliases that read each other", levels.len())?;
        let mut last = levels.pop().unwrap_or_default();
        for mut level in levels {
            plan = extend(self.attach(plan, level.iter_mut().map(|named| &mut named.expr).collect())?, level);
        }
        plan = self.attach(plan, last.iter_mut().map(|named| &mut named.expr).collect())?;
        let mut last: HashMap<_, _> = last.into_iter().map(|named| (named.column.id, named)).collect();
        let columns =
            outputs.iter().map(|output| &output.attribute).chain(hidden).map(|attribute| &attribute.column).unique();
        Ok(plan.project(
            columns.map(|column| last.remove(&column.id).unwrap_or_else(|| NamedExpr::pass_through(column))).collect(),
        ))
    }

    /// `available` are the columns beneath the select items.
    fn sorted(&self, mut plan: Plan, mut keys: Vec<SortKey>, available: &ColumnSet, sort_by: bool) -> Result<Plan> {
        let output = plan.output_ids();
        for column in keys.iter().flat_map(|key| self.columns_through_subqueries(&key.expr)) {
            if available.contains(&column.id) && !output.contains(&column.id) {
                expose(&mut plan, &column)?;
            }
        }
        let input = self.attach(plan, keys.iter_mut().map(|key| &mut key.expr).collect())?;
        if !sort_by {
            return Ok(Node::Sort { input: input.into(), keys, limit: None }.into());
        }
        let (keys, directions) = keys.into_iter().map(Direction::split).unzip();
        Ok(input.apply(Operation::Arrange(Arrangement::SortWithin(directions)), keys, Vec::new()))
    }
}
