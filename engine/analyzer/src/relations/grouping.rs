//! `GROUP BY`: its keys, its sets, and expressions in terms of its output.

use std::collections::HashMap;

use fulmen_ast::{self as ast, ExprKind as Syntax, GroupingElement};
use fulmen_common::settings::{GROUP_BY_ALIASES, GROUP_BY_ORDINAL};
use fulmen_common::{DataType, Error, Result};
use fulmen_functions::has_maps;
use fulmen_plan::{AggregateCall, Column, ColumnSet, CompareOp, Expand, Expr, ExprKind, NamedExpr, Node, Plan, Value};
use itertools::Itertools;

use super::ordering::{at_ordinal, is_all, ordinal};
use super::select::Item;
use crate::analyzer::Analyzer;
use crate::errors;
use crate::expressions::{Binder, check_groupable, equivalent};
use crate::plans::{columns_of, extend, nullable, pass_through};
use crate::scope::{Attribute, Matcher, Scope, holds_variant};

const MAX_GROUPING_SETS: usize = 4096;
const MAX_KEYS_OF_SETS: usize = 64;

/// Positions among the keys.
type Set = Vec<usize>;

pub(crate) struct Groups {
    pub keys: Vec<NamedExpr>,
    /// Set for `ROLLUP`, `CUBE` and `GROUPING SETS`.
    pub sets: Option<Vec<Set>>,
    /// The key that a select item is, by their positions, where `GROUP BY` points at the item.
    pub item_keys: HashMap<usize, usize>,
    /// The columns that are not keys, and so may stand only inside aggregates.
    ungrouped: ColumnSet,
    /// The keys came from `GROUP BY ALL`.
    inferred: bool,
}

impl Groups {
    pub fn position(&self, expr: &Expr) -> Option<usize> {
        self.keys.iter().position(|key| equivalent(&key.expr, expr))
    }

    /// Replaces the keys' expressions with their columns, also within subqueries. Returns the input columns that it
    /// still reads, once for each time.
    pub fn rewrite(&self, analyzer: &Analyzer<'_>, expr: &mut Expr) -> Result<Vec<Column>> {
        self.replace_keys(analyzer, expr)?;
        let mut read = analyzer.columns_through_subqueries(expr);
        read.retain(|column| self.ungrouped.contains(&column.id));
        Ok(read)
    }

    #[recursive::recursive]
    fn replace_keys(&self, analyzer: &Analyzer<'_>, expr: &mut Expr) -> Result<()> {
        let key = |part: &Expr| self.position(part).map(|position| self.keys[position].column.expr());
        if let Some(column) = key(expr).filter(|_| self.sets.is_some()) {
            *expr = column;
        }
        // Some functions need their constant arguments to stay constant.
        replace_matches(expr, &|part| key(part).filter(|_| !part.columns().is_empty() || !part.is_deterministic()));
        analyzer.rewrite_subqueries(expr, &|inner| self.replace_keys(analyzer, inner))
    }

    /// The input columns that are keys as they stand. `None` for grouping sets, whose keys are other columns.
    pub fn plain_keys(&self, input: &Scope) -> Option<Scope> {
        let keys = |attributes: &[Attribute]| {
            let as_key = |attribute: &Attribute| {
                let id = self.keys[self.position(&attribute.column.expr())?].column.id;
                Some(Attribute { column: Column { id, ..attribute.column.clone() }, ..attribute.clone() })
            };
            attributes.iter().filter_map(as_key).collect()
        };
        self.sets.is_none().then(|| Scope { visible: keys(&input.visible), hidden: keys(&input.hidden), beneath: None })
    }

    /// The error for a select item that reads an input column.
    pub fn missing(&self, Column { name, .. }: &Column) -> Error {
        let condition = match (self.keys.is_empty(), self.inferred) {
            (true, true) => errors::UNRESOLVED_GROUP_BY_ALL,
            (true, false) => errors::MISSING_GROUP_BY,
            (false, _) => errors::MISSING_AGGREGATION,
        };
        condition.error(format!(
            "`{name}` is neither grouped by nor aggregated. Add it to GROUP BY, or use any_value({name})."
        ))
    }

    fn add(&mut self, expr: Expr, binder: &Binder<'_>) -> usize {
        self.position(&expr).unwrap_or_else(|| {
            let source = binder.scope.attributes().find(|attribute| expr.as_column() == Some(attribute.column.id));
            let source = source.filter(|_| !has_maps(&expr.data_type));
            self.keys.push(
                source.map_or_else(|| NamedExpr::new("key", expr), |source| NamedExpr::pass_through(&source.column)),
            );
            self.keys.len() - 1
        })
    }

    fn add_item(&mut self, index: usize, items: &[Item<'_>], binder: &Binder<'_>) -> Result<usize> {
        if let Some(&position) = self.item_keys.get(&index) {
            return Ok(position);
        }
        let bound = items[index].bind(binder).map_err(|error| match &items[index] {
            Item::Written { expr, .. }
                if error.condition().name.starts_with("UNRESOLVED_COLUMN")
                    && mentions_alias(expr, &items[..index], binder.analyzer.matcher) =>
            {
                errors::LATERAL_ALIAS_IN_GROUP_BY.error("GROUP BY cannot point at an item that reads another's alias.")
            }
            _ => error,
        })?;
        let position = self.add(bound, binder);
        self.item_keys.insert(index, position);
        Ok(position)
    }

    /// A key is a position in the select list, an expression of the input, or else an item's name.
    fn add_key(&mut self, key: &ast::Expr, items: &[Item<'_>], binder: &Binder<'_>) -> Result<usize> {
        let Analyzer { matcher, settings, .. } = binder.analyzer;
        if let Some(position) = ordinal(key).filter(|_| settings.flag(&GROUP_BY_ORDINAL)) {
            let error = match at_ordinal(items, position) {
                Some((index, item)) if !item.aggregates(binder.analyzer) => return self.add_item(index, items, binder),
                Some(_) => {
                    errors::GROUP_BY_POSITION_AGGREGATE.error(format!("GROUP BY {position} points at an aggregate."))
                }
                None => errors::GROUP_BY_POSITION
                    .error(format!("GROUP BY {position} is not between 1 and {}.", items.len())),
            };
            return Err(errors::locate(&key.origin, error));
        }
        let items = if settings.flag(&GROUP_BY_ALIASES) { items } else { &[] };
        if let Syntax::Column { name, plan_id: None } = &key.kind
            && let [single] = name.as_slice()
            && !matches!(binder.scope.find(*matcher, name), Ok(Some(_)))
            && let Some(index) =
                items.iter().position(|item| item.alias().is_some_and(|alias| matcher.same(alias, single)))
        {
            return self.add_item(index, items, binder);
        }
        match (binder.with_aliases(items).bind(key), &key.kind) {
            (Ok(bound), _) => Ok(self.add(bound, binder)),
            (Err(error), Syntax::Column { name, plan_id: None }) if name.len() == 1 => {
                let is_named = |item: &Item<'_>| match item {
                    Item::Written { expr, alias: None } if binder.bind(expr).is_ok() => {
                        binder.name(expr).is_ok_and(|given| matcher.same(&given, &name[0]))
                    }
                    _ => false,
                };
                self.add_item(items.iter().position(is_named).ok_or(error)?, items, binder)
            }
            (Err(error), _) => Err(error),
        }
    }

    #[recursive::recursive]
    fn sets_of(&mut self, element: &GroupingElement, items: &[Item<'_>], binder: &Binder<'_>) -> Result<Vec<Set>> {
        let mut set =
            |keys: &[ast::Expr]| keys.iter().map(|key| self.add_key(key, items, binder)).collect::<Result<Set>>();
        match element {
            GroupingElement::Key(key) => Ok(vec![set(std::slice::from_ref(key))?]),
            GroupingElement::Set(keys) => Ok(vec![set(keys)?]),
            GroupingElement::Rollup(units) => {
                check_set_count(units.len() + 1)?;
                let units = units.iter().map(|unit| set(unit)).collect::<Result<Vec<_>>>()?;
                Ok((0..=units.len()).rev().map(|count| units[..count].concat()).collect())
            }
            GroupingElement::Cube(units) => {
                units.iter().try_fold(vec![Vec::new()], |sets, unit| product(sets, &[set(unit)?, Vec::new()]))
            }
            GroupingElement::Sets(members) => members.iter().try_fold(Vec::new(), |mut sets, member| {
                sets.extend(self.sets_of(member, items, binder)?);
                check_set_count(sets.len()).map(|()| sets)
            }),
        }
    }
}

fn check_set_count(count: usize) -> Result<()> {
    if count > MAX_GROUPING_SETS {
        return Err(errors::GROUPING_SIZE.error(format!("A query may have {MAX_GROUPING_SETS} grouping sets at most.")));
    }
    Ok(())
}

fn product(left: Vec<Set>, right: &[Set]) -> Result<Vec<Set>> {
    check_set_count(left.len() * right.len())?;
    Ok(left.iter().cartesian_product(right).map(|(left, right)| [left.as_slice(), right].concat()).collect())
}

/// Whether the expression names one of the items' aliases.
#[recursive::recursive]
fn mentions_alias(expr: &ast::Expr, items: &[Item<'_>], matcher: Matcher) -> bool {
    match &expr.kind {
        Syntax::Column { name, .. } => items.iter().filter_map(Item::alias).any(|alias| matcher.same(alias, &name[0])),
        _ => expr.children().into_iter().any(|child| mentions_alias(child, items, matcher)),
    }
}

/// Replaces the largest parts for which there is a replacement. Returns whether that made the expression nullable.
#[recursive::recursive]
pub(super) fn replace_matches(expr: &mut Expr, replacement: &dyn Fn(&Expr) -> Option<Expr>) -> bool {
    let was_nullable = expr.nullable;
    if let Some(replaced) = replacement(expr) {
        *expr = replaced;
    } else if expr.children_mut().into_iter().map(|child| replace_matches(child, replacement)).fold(false, |a, b| a | b)
    {
        expr.nullable |= match &expr.kind {
            ExprKind::IsNull(_) | ExprKind::IsNotNull(_) | ExprKind::Compare { op: CompareOp::NullSafeEq, .. } => false,
            ExprKind::Coalesce(operands) => operands.iter().all(|operand| operand.nullable),
            _ => true,
        };
    }
    expr.nullable && !was_nullable
}

impl Analyzer<'_> {
    pub(super) fn groups(
        &self,
        grouping: Option<&ast::Grouping>,
        items: &[Item<'_>],
        binder: &Binder<'_>,
    ) -> Result<Groups> {
        let ungrouped = binder.scope.attributes().map(|attribute| attribute.column.id).collect();
        let mut groups = Groups { keys: Vec::new(), sets: None, item_keys: HashMap::new(), ungrouped, inferred: false };
        let (elements, declared) =
            grouping.map_or((&[][..], &[][..]), |grouping| (&grouping.elements, &grouping.declared_keys));
        if let [GroupingElement::Key(only)] = elements
            && is_all(only, &binder.with_aliases(items))
        {
            groups.inferred = true;
            for index in items.iter().positions(|item| !item.aggregates(binder.analyzer)) {
                groups.add_item(index, items, binder)?;
            }
        } else {
            declared.iter().try_for_each(|key| groups.add_key(key, items, binder).map(drop))?;
            let sets = elements
                .iter()
                .try_fold(vec![Vec::new()], |sets, element| product(sets, &groups.sets_of(element, items, binder)?))?;
            groups.sets = elements.iter().any(|element| !matches!(element, GroupingElement::Key(_))).then_some(sets);
        }
        if groups.sets.is_some() {
            if groups.keys.len() > MAX_KEYS_OF_SETS {
                return Err(
                    errors::GROUPING_SIZE.error(format!("Grouping sets may have {MAX_KEYS_OF_SETS} keys at most."))
                );
            }
            for key in &mut groups.keys {
                key.column = nullable(&key.column.renewed());
                self.successors.borrow_mut().extend(key.expr.as_column().map(|id| (id, key.column.id)));
            }
        }
        groups.ungrouped.retain(|id| groups.keys.iter().all(|key| key.column.id != *id));
        Ok(groups)
    }

    pub(super) fn aggregate(
        &self,
        input: Plan,
        groups: Groups,
        mut calls: Vec<AggregateCall>,
        groupings: Vec<(Column, Set)>,
    ) -> Result<Plan> {
        let Groups { mut keys, sets, .. } = groups;
        let distinct = calls.iter_mut().filter(|call| call.distinct).flat_map(|call| &mut call.args);
        for key in keys.iter_mut().map(|key| &mut key.expr).chain(distinct) {
            if holds_variant(&key.data_type) {
                check_groupable(key)?;
            }
            *key = self.typer.with_sorted_maps(key.clone());
        }
        let exprs =
            keys.iter_mut().map(|key| &mut key.expr).chain(calls.iter_mut().flat_map(AggregateCall::expressions_mut));
        let input = self.attach(input, exprs.collect())?;
        let Some(sets) = sets else { return Ok(input.aggregate(keys, calls)) };
        if keys.is_empty() && sets.len() == 1 {
            let zero = |(column, _): (Column, Set)| NamedExpr {
                expr: Expr::literal(Value::Integer(0), column.data_type.clone()),
                column,
            };
            return Ok(extend(input.aggregate(keys, calls), groupings.into_iter().map(zero).collect()));
        }

        // The set's number keeps its groups apart from those of other sets that have nulls in the same places.
        let number = Column::new("grouping_set", DataType::Int, false);
        let marks = groupings.iter().map(|(column, _)| column).chain([&number]);
        let mut columns: Vec<_> = keys.iter().map(|key| &key.column).chain(marks).cloned().collect();
        let grouped_by = pass_through(&columns);
        let arguments: Vec<_> =
            calls.iter().flat_map(AggregateCall::expressions).flat_map(columns_of).unique().collect();
        let copies: HashMap<_, _> = arguments.iter().map(|column| (column.id, column.renewed())).collect();
        columns.extend(arguments.iter().map(|column| copies[&column.id].clone()));
        calls
            .iter_mut()
            .flat_map(AggregateCall::expressions_mut)
            .for_each(|expr| expr.substitute(&|id| copies.get(&id).map(Column::expr)));
        let projection = |(index, set): (usize, &Set)| {
            let key = |(position, key): (usize, &NamedExpr)| {
                if set.contains(&position) { key.expr.clone() } else { Expr::null(key.expr.data_type.clone()) }
            };
            let bits = |(column, positions): &(Column, Set)| {
                let bits = positions.iter().fold(0, |bits, position| bits << 1 | i64::from(!set.contains(position)));
                Expr::literal(Value::Integer(bits), column.data_type.clone())
            };
            let number = Expr::literal(Value::Integer(index as i64), DataType::Int);
            keys.iter()
                .enumerate()
                .map(key)
                .chain(groupings.iter().map(bits))
                .chain([number])
                .chain(arguments.iter().map(Column::expr))
                .collect()
        };
        let expand =
            Expand { input: input.into(), projections: sets.iter().enumerate().map(projection).collect(), columns };
        Ok(Plan::from(Node::Expand(expand)).aggregate(grouped_by, calls))
    }
}
