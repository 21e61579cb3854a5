//! Temporary views, and the plans of all views.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use fulmen_analyzer::embed_plan;
use fulmen_ast as ast;
use fulmen_catalog::{Properties, SchemaMode, Table, View};
use fulmen_common::settings::{ANSI, TIME_ZONE, VIEW_DEPTH, VIEWS_USE_CURRENT_SETTINGS};
use fulmen_common::{Field, Result, Settings};
use fulmen_functions::{StorePolicy, Typer};
use fulmen_plan::{Column, NamedExpr, Plan};

use super::context::normal;
use super::{Names, schema};
use crate::errors::{self, quoted};

/// Settings under `spark.sql.` that do not bear on what a query means.
const NOT_CAPTURED: &[&str] = &[
    "adaptive.",
    "autoBroadcastJoinThreshold",
    "catalog.",
    "codegen.",
    "execution.",
    "hive.",
    "legacy.useCurrentConfigsForView",
    "optimizer.",
    "shuffle.",
    "view.",
    "warehouse.",
];

/// By normalised name. A query reads one snapshot while the session goes on changing its own.
pub(crate) type Views = Arc<BTreeMap<String, Arc<TemporaryView>>>;

/// Where a temporary view is.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Address {
    pub global: bool,
    pub name: String,
}

#[derive(Clone)]
pub(crate) struct TemporaryView {
    pub fields: Vec<Field>,
    pub comment: Option<String>,
    pub created_millis: i64,
    pub body: Body,
}

#[derive(Clone)]
pub(crate) enum Body {
    /// Analyzed once, as a DataFrame's view is. With a `read`, it is just those files.
    Fixed { plan: Arc<ast::Relation>, read: Option<ast::Read> },
    /// The same, but each use lists the files of its tables, and gives it the current time and database.
    Varying(Arc<Plan>),
    /// Analyzed at each use.
    Query { view: View, relation: Arc<ast::Relation>, over: BTreeSet<Address> },
}

fn is_captured(key: &str) -> bool {
    key.strip_prefix("spark.sql.").is_some_and(|key| !NOT_CAPTURED.iter().any(|prefix| key.starts_with(prefix)))
}

/// The settings that a view or a function keeps.
pub(crate) fn captured_settings(settings: &Settings) -> Properties {
    let always = [ANSI, TIME_ZONE].map(|setting| (setting.key, settings.text(&setting)));
    settings
        .iter()
        .filter(|(key, _)| is_captured(key))
        .chain(always)
        .map(|(key, value)| (key.into(), value.into()))
        .collect()
}

impl Names<'_> {
    /// The current settings, with `captured` in place of those that give a query its meaning.
    pub fn restored_settings(&self, captured: &Properties) -> Result<Settings> {
        let current = &self.context.settings;
        let mut settings = current.clone();
        if !current.flag(&VIEWS_USE_CURRENT_SETTINGS) {
            current.iter().filter(|(key, _)| is_captured(key)).for_each(|(key, _)| settings.unset(key));
            captured.iter().try_for_each(|(key, value)| settings.set(key, value))?;
        }
        Ok(settings)
    }

    pub(super) fn temporary_view(&self, name: &[String], view: &TemporaryView) -> Result<Arc<ast::Relation>> {
        let plan = match &view.body {
            Body::Fixed { plan, .. } => return Ok(plan.clone()),
            Body::Varying(plan) => {
                let (mut plan, typer) = ((**plan).clone(), self.context.typer());
                plan.rewrite(&mut |node| node.expressions_mut().into_iter().try_for_each(|expr| typer.renew(expr)))?;
                self.relist(&mut plan).map(|()| plan)?
            }
            Body::Query { view: query, relation, over } => {
                let settings = self.restored_settings(&query.settings)?;
                self.inside(query, &settings, over).view_plan(name, relation, query, &view.fields)?
            }
        };
        Ok(embed_plan(plan).into())
    }

    pub(super) fn stored_view(&self, name: &[String], table: &Table, view: &View) -> Result<Plan> {
        let settings = self.restored_settings(&view.settings)?;
        let ast::Statement::Query(relation) = fulmen_parser::parse_statement(&view.text, &settings)? else {
            return Err(errors::VIEW_SCHEMA_CHANGED.error(format!("The text of {} is not a query.", quoted(name))));
        };
        Names { lasting: true, ..self.inside(view, &settings, &BTreeSet::new()) }.view_plan(
            name,
            &relation,
            view,
            &schema::fields_of(table)?,
        )
    }

    fn inside<'v>(&'v self, view: &'v View, settings: &'v Settings, over: &'v BTreeSet<Address>) -> Names<'v> {
        Names { settings, database: &view.database, visible: Some(over), used: None, depth: self.depth + 1, ..*self }
    }

    #[recursive::recursive]
    fn view_plan(&self, name: &[String], relation: &ast::Relation, view: &View, fields: &[Field]) -> Result<Plan> {
        let limit = self.settings.number(&VIEW_DEPTH).min(ast::MAX_DEPTH as i64);
        if self.depth as i64 > limit {
            return Err(errors::VIEW_DEPTH.error(format!("At {}, views nest more than {limit} deep.", quoted(name))));
        }
        let plan = self.plan(relation)?;
        let output = plan.output();
        let shape = |name: &str, data_type| (name.to_owned(), data_type);
        let is_unchanged = output.iter().map(|column| &*column.name).eq(view.query_columns.iter().map(String::as_str))
            && (output.iter().map(|column| shape(&column.name, &column.data_type)))
                .eq(fields.iter().map(|field| shape(&field.name, &field.data_type)));
        if view.schema_mode == SchemaMode::Evolution
            || is_unchanged && fields.iter().all(|field| field.metadata.0.is_none())
        {
            return Ok(plan);
        }
        let mut ansi = self.settings.clone();
        ansi.set(ANSI.key, "true")?;
        let typer = Typer::new(&ansi);
        let column = |(source, field): (&Column, &Field)| {
            let (from, to) = (&source.data_type, &field.data_type);
            let value = match view.schema_mode {
                SchemaMode::Binding if !StorePolicy::Strict.allows(from, to) => None,
                SchemaMode::Binding | SchemaMode::Compensation if from != to => typer.cast(source.expr(), to).ok(),
                _ => Some(source.expr()),
            };
            let value = value.ok_or_else(|| {
                let (view, column, from, to) = (quoted(name), &field.name, from.sql(), to.sql());
                errors::CANNOT_UP_CAST
                    .error(format!("The view {view} has `{column}` as {to}, but its query gives {from}."))
            })?;
            let shown = Field { data_type: value.data_type.clone(), nullable: value.nullable, ..field.clone() };
            Ok(NamedExpr { column: Column::of(&shown), expr: value })
        };
        let columns = self.shown_columns(name, view, &output)?.into_iter().zip(fields).map(column);
        Ok(plan.project(columns.collect::<Result<_>>()?))
    }

    /// Finds the view's columns in its query's output by name, and those of one name by their order.
    fn shown_columns<'c>(&self, name: &[String], view: &View, output: &'c [Column]) -> Result<Vec<&'c Column>> {
        let changed = |column: &str| {
            let message =
                format!("The query of {} no longer has its column `{column}`. Define it again.", quoted(name));
            errors::VIEW_SCHEMA_CHANGED.error(message)
        };
        let mut by_name: HashMap<_, Vec<_>> = HashMap::new();
        for column in output.iter().rev() {
            by_name.entry(normal(&column.name, self.settings)).or_default().push(column);
        }
        let mut take = |wanted: &String| by_name.get_mut(&normal(wanted, self.settings)).and_then(Vec::pop);
        let shown = view.query_columns.iter().map(|wanted| take(wanted).ok_or_else(|| changed(wanted)));
        let shown = shown.collect::<Result<_>>()?;
        view.query_columns.iter().find(|wanted| take(wanted).is_some()).map_or(Ok(shown), |twice| Err(changed(twice)))
    }
}
