//! Generators in select lists and in `LATERAL VIEW`.

use std::rc::Rc;

use fulmen_ast::{self as ast, ExprKind};
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, Result};
use fulmen_functions::{Generator, kind_of};
use fulmen_plan::{Column, NamedExpr, Plan};

use super::select::{Item, Query};
use crate::analyzer::{Analyzer, Environment, check_stack_of};
use crate::errors;
use crate::expressions::{Binder, Clause, Expanded, as_generator, positional};
use crate::plans::extend;
use crate::scope::{Attribute, Bound, Scope};

const ALIAS_COUNT: Condition = Condition::new("UDTF_ALIAS_NUMBER_MISMATCH", "42802", Analysis);
const NOT_A_GENERATOR: Condition = Condition::new("UNSUPPORTED_GENERATOR.NOT_GENERATOR", "42K0E", Analysis);
const SEVERAL: Condition = Condition::new("UNSUPPORTED_GENERATOR.MULTI_GENERATOR", "42K0E", Analysis);

/// A select item that is a generator.
struct Written<'a> {
    expr: &'a ast::Expr,
    call: &'a ast::Call,
    aliases: Vec<&'a str>,
}

impl<'a> Item<'a> {
    fn generator(&self) -> Option<Written<'a>> {
        let Self::Written { mut expr, alias } = *self else { return None };
        let mut aliases = Vec::from_iter(alias);
        // The outermost aliases count.
        loop {
            let (input, names) = match &expr.kind {
                ExprKind::Alias { input, name } => (input, std::slice::from_ref(name)),
                ExprKind::MultiAlias { input, names } => (input, &names[..]),
                _ => return Some(Written { expr, call: as_generator(expr)?, aliases }),
            };
            if aliases.is_empty() {
                aliases.extend(names.iter().map(String::as_str));
            }
            expr = input;
        }
    }

    pub fn generates(&self) -> bool {
        self.generator().is_some()
    }
}

fn selected<'a>(column: &Column) -> Item<'a> {
    Item::Expanded(Expanded::from(&Attribute::from(column.clone())))
}

impl Analyzer<'_> {
    /// Adds the generated columns to the plan, and returns them under the aliases, if there are any.
    pub(super) fn generate(
        &self,
        plan: Plan,
        mut generator: Generator,
        aliases: &[&str],
    ) -> Result<(Plan, Vec<Column>)> {
        let plan = self.attach(plan, vec![&mut generator.collection])?;
        let (plan, columns) = generator.apply(&self.typer, plan);
        if aliases.is_empty() {
            return Ok((plan, columns));
        }
        if aliases.len() != columns.len() {
            let (aliases, columns) = (aliases.len(), columns.len());
            return Err(ALIAS_COUNT.error(format!("The generator gives {columns} columns, but has {aliases} aliases.")));
        }
        let named: Vec<_> =
            aliases.iter().zip(&columns).map(|(&alias, column)| NamedExpr::new(alias, column.expr())).collect();
        let columns = named.iter().map(|named| named.column.clone()).collect();
        Ok((extend(plan, named), columns))
    }

    pub(super) fn lateral_view(&self, view: &ast::LateralView, environment: Environment<'_>) -> Result<Bound> {
        let Bound { plan, mut scope } = self.relation(&view.input, environment)?;
        let binder = Binder::new(self, environment, &scope, Clause::Select);
        let Some(call) = as_generator(&view.generator) else {
            if matches!(&view.generator.kind, ExprKind::Call(call) if kind_of(&call.name).is_none()) {
                binder.bind(&view.generator)?;
            }
            return Err(NOT_A_GENERATOR.error("LATERAL VIEW needs a generator, such as `explode`."));
        };
        let mut generator =
            binder.generator(&call.name, &call.args).map_err(|error| errors::locate(&view.generator.origin, error))?;
        generator.outer |= view.outer;
        let (plan, columns) =
            self.generate(plan, generator, &Vec::from_iter(view.columns.iter().map(String::as_str)))?;
        let qualifier: Rc<[String]> = Rc::new([view.table.clone()]);
        scope
            .visible
            .extend(columns.into_iter().map(|column| Attribute { qualifier: qualifier.clone(), ..column.into() }));
        Ok(Bound { plan, scope: Scope { beneath: None, ..scope } })
    }

    /// Runs the generators among the items beneath the others, which may refer to their columns.
    pub(super) fn select_generators(
        &self,
        input: Bound,
        items: Vec<Item<'_>>,
        query: &Query<'_>,
        environment: Environment<'_>,
    ) -> Result<Bound> {
        check_stack_of("generators", items.iter().filter(|item| item.generates()).count())?;
        if query.grouping.is_some() || query.having.is_some() || items.iter().any(|item| item.aggregates(self)) {
            return self.generate_from_groups(input, items, query, environment);
        }
        let (Bound { mut plan, scope }, mut plain) = (input, Vec::new());
        let mut with_generated = scope.clone();
        for item in items {
            let Some(Written { expr, call, aliases }) = item.generator() else {
                plain.push(item);
                continue;
            };
            let generated = Binder::new(self, environment, &with_generated, Clause::Select)
                .generator(&call.name, &call.args)
                .and_then(|generator| self.generate(plan, generator, &aliases));
            let columns;
            (plan, columns) = generated.map_err(|error| errors::locate(&expr.origin, error))?;
            plain.extend(columns.iter().map(selected));
            let is_new = |column: &Column| !scope.columns().any(|known| self.matcher.same(&known.name, &column.name));
            with_generated.visible.extend(columns.into_iter().filter(is_new).map(Attribute::from));
        }
        self.select_items(Bound { plan, scope: with_generated }, plain, query, environment)
    }

    /// Aggregates with the generator's first argument in its place and the others after all items, and then generates.
    fn generate_from_groups(
        &self,
        input: Bound,
        mut items: Vec<Item<'_>>,
        query: &Query<'_>,
        environment: Environment<'_>,
    ) -> Result<Bound> {
        let mut generators = items.iter().enumerate().filter_map(|(index, item)| Some((index, item.generator()?)));
        let (Some((place, Written { call, aliases, .. })), None) = (generators.next(), generators.next()) else {
            return Err(SEVERAL.error("A query that aggregates may select only one generator."));
        };
        let (width, args) = (items.len(), positional(&call.name, &call.args)?);
        let binder = Binder::new(self, environment, &input.scope, Clause::Select);
        // Some arguments must stay constant.
        let constants: Vec<_> =
            args.iter().map(|arg| matches!(arg.kind, ExprKind::Literal(_)).then(|| binder.bind(arg))).collect();
        let mut args = args.into_iter().map(|expr| Item::Written { expr, alias: Some("") });
        items[place] =
            args.next().map_or_else(|| binder.generator(&call.name, &[]).map(|_| items.remove(place)), Ok)?;
        items.extend(args);
        let Bound { plan, scope } = self.select_items(
            input,
            items,
            &Query { distinct: false, order: &[], source: None, ..*query },
            environment,
        )?;

        let computed = [place].into_iter().chain(width..).map(|index| scope.visible[index].column.expr());
        let args = constants.into_iter().zip(computed).map(|(constant, computed)| constant.unwrap_or(Ok(computed)));
        let (plan, columns) =
            self.generate(plan, self.typer.generator(&call.name, args.collect::<Result<_>>()?)?, &aliases)?;
        let mut visible = scope.visible[..width].to_vec();
        visible.splice(place..=place, columns.into_iter().map(Attribute::from));
        let items = visible.iter().map(|attribute| Item::Expanded(attribute.into())).collect();
        let above = Query { distinct: query.distinct, order: query.order, source: query.source, ..Query::default() };
        self.select_items(Bound { plan, scope: Scope { visible, ..Scope::default() } }, items, &above, environment)
    }
}
