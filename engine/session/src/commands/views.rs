//! Defining and changing views.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use fulmen_analyzer::embed_plan;
use fulmen_ast::{self as ast, CreateView, ExprKind, RelationKind, ViewQuery, ViewScope};
use fulmen_catalog::{Change, Properties, SchemaMode, Table, TableKind, View};
use fulmen_common::settings::{VIEW_ALIASES_GENERATED, VIEW_COMPENSATION};
use fulmen_common::{Collation, Error, Field, Result};
use fulmen_plan::{Column, Plan};
use tokio_util::sync::CancellationToken;

use crate::catalog::{Address, Body, Context, Found, Names, TemporaryView, captured_settings, check_name, schema};
use crate::errors::{self, quoted};
use crate::{CURRENT_CATALOG, GLOBAL_NAMESPACE, Session};

impl Session {
    /// Defines a view as a DataFrame does: the names in `relation` keep the meaning that they have now.
    pub fn create_view(&self, name: &str, relation: &ast::Relation, global: bool, replace: bool) -> Result<()> {
        let mut context = self.context(&CancellationToken::new());
        context.keeps_plan = true;
        context.put_view(&Address { global, name: context.normal(name) }, context.fixed_view(relation)?, replace)
    }

    /// Drops a temporary view, and says whether it existed.
    pub fn drop_view(&self, name: &str, global: bool) -> Result<bool> {
        let context = self.context(&CancellationToken::new());
        let exists = context.views(global).contains_key(&context.normal(name));
        let name: Vec<_> = global.then_some(GLOBAL_NAMESPACE).into_iter().chain([name]).map(Into::into).collect();
        if exists { context.drop_table(&name, true, true).map(|()| true) } else { Ok(false) }
    }

    pub(super) fn change_views<T>(
        &self,
        global: bool,
        change: impl FnOnce(&mut BTreeMap<String, Arc<TemporaryView>>) -> T,
    ) -> T {
        let result = if global {
            change(Arc::make_mut(&mut self.shared.global_views.lock()))
        } else {
            change(Arc::make_mut(&mut self.state.lock().views))
        };
        self.note_change();
        result
    }
}

/// A view's query, checked.
struct Definition {
    view: View,
    fields: Vec<Field>,
    over: BTreeSet<Address>,
}

impl Context<'_> {
    fn fixed_view(&self, relation: &ast::Relation) -> Result<TemporaryView> {
        let plan = self.plan(relation)?;
        let fields = plan.output().iter().map(Column::field).collect();
        let mut varies = !self.tables_read_by(&plan).is_empty();
        plan.visit(&mut |node| varies |= node.expressions().into_iter().any(fulmen_functions::reads_occasion));
        let body = match &relation.kind {
            RelationKind::Read(read) => Body::Fixed { plan: embed_plan(plan).into(), read: Some(read.clone()) },
            _ if varies => Body::Varying(plan.into()),
            _ => Body::Fixed { plan: embed_plan(plan).into(), read: None },
        };
        Ok(TemporaryView { fields, comment: None, created_millis: self.now_millis(), body })
    }

    fn put_view(&self, address: &Address, view: TemporaryView, replace: bool) -> Result<()> {
        self.session.change_views(address.global, |views| {
            if !replace && views.contains_key(&address.name) {
                let message = format!("The temporary view `{}` already exists.", address.name);
                return Err(errors::TEMPORARY_VIEW_EXISTS.error(message));
            }
            views.insert(address.name.clone(), view.into());
            Ok(())
        })
    }

    fn new_address(&self, name: &[String], global: bool) -> Result<Address> {
        match self.names().address(name) {
            Some(address) if !address.global && (name.len() == 1 || !global) => Ok(Address { global, ..address }),
            _ => {
                Err(errors::TEMPORARY_QUALIFIER.error(format!("The temporary view {} has no database.", quoted(name))))
            }
        }
    }

    pub(super) fn create_file_view(
        &self,
        name: &[String],
        (format, options, schema): (String, Properties, Option<Vec<Field>>),
        global: bool,
        replace: bool,
    ) -> Result<()> {
        let mut options: Properties = options.into_iter().map(|(key, value)| (key.to_lowercase(), value)).collect();
        let schema = schema.map(|fields| fields.iter().map(schema::exposed).collect());
        let read = ast::Read { format, paths: options.remove("path").into_iter().collect(), options, schema };
        self.put_view(&self.new_address(name, global)?, self.fixed_view(&RelationKind::Read(read).into())?, replace)
    }

    /// Lists the files of a temporary view again.
    pub(super) fn refresh_view(&self, found: &Found) -> Result<()> {
        let Found::Temporary(address, view) = found else { return Ok(()) };
        let Body::Fixed { read: Some(read), .. } = &view.body else { return Ok(()) };
        let read = ast::Read { schema: Some(view.fields.clone()), ..read.clone() };
        self.put_view(address, self.fixed_view(&RelationKind::Read(read).into())?, true)
    }

    fn define(&self, full_name: &[String], view: &CreateView) -> Result<Definition> {
        let (used, trace) = (RefCell::default(), crate::routines::Trace::default());
        let defining = view.or_replace.then_some(full_name);
        let plan =
            Names { used: Some(&used), defining, trace: Some(&trace), ..self.names() }.plan(&view.query.relation)?;
        let mut fields: Vec<_> = plan.output().iter().map(Column::field).collect();
        let query_columns = fields.iter().map(|field| field.name.to_string()).collect();
        let (given, count) = (view.columns.len(), fields.len());
        if given != 0 && given != count {
            let condition = if given < count { errors::VIEW_TOO_MANY } else { errors::VIEW_TOO_FEW };
            return Err(condition.error(format!("The view names {given} columns, but its query has {count}.")));
        }
        for (field, (name, comment)) in fields.iter_mut().zip(&view.columns) {
            field.name = name.as_str().into();
            if comment.is_some() {
                schema::set_fact(field, schema::COMMENT, comment.clone());
            }
        }
        let over: BTreeSet<Address> = used.into_inner();
        let is_persistent = view.scope == ViewScope::Persistent;
        if let Some(temporary) = over.first().filter(|_| is_persistent) {
            let message = format!("{} would outlive the temporary view `{}`.", quoted(full_name), temporary.name);
            return Err(errors::TEMPORARY_REFERENCE.error(message));
        }
        if is_persistent {
            trace.check_lasting(full_name)?;
            // Only its text is kept, which must need no parameter or variable.
            fulmen_parser::parse_statement(&view.query.text, &self.settings)?;
        }
        if is_persistent && given == 0 && !self.settings.flag(&VIEW_ALIASES_GENERATED) {
            check_aliases(&view.query.relation, &plan)?;
        }
        self.check_distinct(fields.iter().map(|field| &*field.name))?;
        let schema_mode = match view.schema_mode {
            Some(ast::SchemaMode::Evolution) if given > 0 => SchemaMode::TypeEvolution,
            Some(mode) => stored_mode(mode),
            None if is_persistent && self.settings.flag(&VIEW_COMPENSATION) => SchemaMode::Compensation,
            None => SchemaMode::Binding,
        };
        let (text, database, settings) =
            (view.query.text.clone(), self.database.clone(), captured_settings(&self.settings));
        Ok(Definition { view: View { text, database, settings, query_columns, schema_mode }, fields, over })
    }

    pub(super) fn create_view(&self, view: CreateView) -> Result<()> {
        if view.scope != ViewScope::Persistent {
            check_binary_collation(view.collation.as_deref())?;
            let address = self.new_address(&view.name, view.scope == ViewScope::Global)?;
            return self.create_temporary_view(&address, view);
        }
        let name = self.object_name(&view.name)?;
        let full_name = [CURRENT_CATALOG, &name.database, &name.name].map(str::to_owned);
        let definition = self.define(&full_name, &view)?;
        check_name(&name.name)?;
        let table = Arc::new(Table {
            id: Table::fresh_id(),
            schema: schema::to_json(&definition.fields)?,
            comment: view.comment,
            collation: None,
            properties: view.properties,
            created_millis: self.now_millis(),
            kind: TableKind::View(definition.view),
        });
        self.commit(|snapshot| {
            let database = snapshot.database(&name.database).ok_or_else(|| errors::no_database(&name.database))?;
            check_binary_collation(view.collation.as_deref().or(database.collation.as_deref()))?;
            match snapshot.table(&name) {
                Some(_) if view.if_not_exists => Ok(Vec::new()),
                Some(_) if !view.or_replace => Err(errors::table_exists(&name)),
                Some(old) if old.view().is_none() => Err(errors::EXPECT_VIEW.error(format!("{name} is a table."))),
                _ => Ok(vec![Change::PutTable(name.clone(), table.clone())]),
            }
        })
        .map(drop)
    }

    fn create_temporary_view(&self, address: &Address, definition: CreateView) -> Result<()> {
        let full_name = address.global.then_some(GLOBAL_NAMESPACE).into_iter().chain([address.name.as_str()]);
        let Definition { view, fields, over } =
            self.define(&full_name.map(Into::into).collect::<Vec<_>>(), &definition)?;
        let body = Body::Query { view, relation: definition.query.relation.into(), over };
        let view = TemporaryView { fields, comment: definition.comment, created_millis: self.now_millis(), body };
        self.put_view(address, view, definition.or_replace)
    }

    /// `ALTER VIEW .. AS`
    pub(super) fn set_view_query(&self, found: &Found, query: ViewQuery) -> Result<()> {
        let replacement = |scope| CreateView { or_replace: true, ..CreateView::new(Vec::new(), scope, query) };
        let name = match found {
            Found::Temporary(address, _) => {
                return self.create_temporary_view(address, replacement(ViewScope::Session));
            }
            Found::Stored(name, _) => name,
        };
        let Definition { view, fields, .. } = self.define(&found.full_name(), &replacement(ViewScope::Persistent))?;
        self.edit_table(name, |table| {
            let schema_mode = table.view().ok_or_else(|| errors::no_table(name))?.schema_mode;
            table.kind = TableKind::View(View { schema_mode, ..view.clone() });
            table.schema = schema::to_json(&fields)?;
            Ok(())
        })
    }

    pub(super) fn rename_temporary_view(&self, from: &Address, to: &[String]) -> Result<()> {
        let to = self.names().address(to).filter(|address| to.len() == 1 || address.global == from.global);
        let to = to.ok_or_else(|| errors::TEMPORARY_QUALIFIER.error("A temporary view has no database."))?.name;
        self.session.change_views(from.global, |views| {
            if views.contains_key(&to) {
                return Err(errors::table_exists(format_args!("`{to}`")));
            }
            let view = views.remove(&from.name).ok_or_else(|| errors::no_table(&from.name))?;
            views.insert(to, view);
            Ok(())
        })
    }
}

pub(super) fn stored_mode(mode: ast::SchemaMode) -> SchemaMode {
    match mode {
        ast::SchemaMode::Binding => SchemaMode::Binding,
        ast::SchemaMode::Compensation => SchemaMode::Compensation,
        ast::SchemaMode::TypeEvolution => SchemaMode::TypeEvolution,
        ast::SchemaMode::Evolution => SchemaMode::Evolution,
    }
}

/// In Spark, a default collation also applies to the strings inside a query.
pub(super) fn check_binary_collation(collation: Option<&str>) -> Result<()> {
    match collation.map(Collation::parse).transpose()? {
        None | Some(Collation::BINARY) => Ok(()),
        Some(_) => Err(Error::unsupported("a default collation for a view, or for a table that is made from a query")),
    }
}

/// A persistent view may not depend on the names that expressions get by default.
fn check_aliases(mut relation: &ast::Relation, plan: &Plan) -> Result<()> {
    let items = loop {
        relation = match &relation.kind {
            RelationKind::Select(select) => break &select.items,
            RelationKind::SetOperation { inputs, .. } if !inputs.is_empty() => &inputs[0],
            RelationKind::With { body: input, .. }
            | RelationKind::Sort { input, .. }
            | RelationKind::Limit { input, .. }
            | RelationKind::Offset { input, .. }
            | RelationKind::Distinct { input, .. } => input,
            _ => return Ok(()),
        };
    };
    let is_computed = |item: &ast::Expr| {
        matches!(
            item.kind,
            ExprKind::Call(_) | ExprKind::Window { .. } | ExprKind::Subquery { .. } | ExprKind::Cast { .. }
        )
    };
    let output = plan.output();
    match items.iter().zip(&output).find(|(item, column)| is_computed(item) && column.name.contains(['(', ' '])) {
        Some((_, column)) if items.len() == output.len() => {
            Err(errors::VIEW_WITHOUT_ALIAS.error(format!("Give the view's column `{}` a name with AS.", column.name)))
        }
        _ => Ok(()),
    }
}
