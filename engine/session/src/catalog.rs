//! Temporary views, and the analyzer's view of them.

use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use fulmen_analyzer::{Catalog, embed_plan};
use fulmen_ast as ast;
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::settings::CASE_SENSITIVE;
use fulmen_common::{Condition, Result, Settings};
use fulmen_plan::Table;
use fulmen_storage::TableSource;

use crate::Session;

pub const CURRENT_CATALOG: &str = "spark_catalog";
pub const CURRENT_DATABASE: &str = "default";
pub const GLOBAL_NAMESPACE: &str = "global_temp";

const DUPLICATE_COLUMN: Condition = Condition::new("COLUMN_ALREADY_EXISTS", "42711", Analysis);
const RECURSIVE_VIEW: Condition = Condition::new("RECURSIVE_VIEW", "42K0H", Analysis);
const SCHEMA_NOT_FOUND: Condition = Condition::new("SCHEMA_NOT_FOUND", "42704", Analysis);
const VIEW_EXISTS: Condition = Condition::new("TEMP_TABLE_OR_VIEW_ALREADY_EXISTS", "42P07", Analysis);

/// By normalised name. A query reads one snapshot while the session goes on changing its own.
pub(crate) type Views = Arc<BTreeMap<String, View>>;

#[derive(Clone)]
pub(crate) struct View {
    definition: Arc<ast::Relation>,
    /// For a definition that is analyzed at each use: the settings that gave it its meaning.
    settings: Option<Settings>,
}

pub struct ListedView {
    pub name: String,
    pub global: bool,
}

/// Where a view's name points.
#[derive(PartialEq)]
struct Address {
    global: bool,
    key: String,
}

fn normalise(name: &str, settings: &Settings) -> String {
    if settings.flag(&CASE_SENSITIVE) { name.to_owned() } else { name.to_lowercase() }
}

/// The settings that may bear on what a query means.
fn sql_settings(settings: &Settings) -> impl Iterator<Item = (&str, &str)> {
    settings.iter().filter(|(key, _)| key.starts_with("spark.sql."))
}

fn address(name: &[String], settings: &Settings) -> Option<Address> {
    match name {
        [view] => Some(Address { global: false, key: normalise(view, settings) }),
        [namespace, view] if normalise(namespace, settings) == GLOBAL_NAMESPACE => {
            Some(Address { global: true, key: normalise(view, settings) })
        }
        _ => None,
    }
}

#[derive(Clone, Copy)]
pub(crate) struct Names<'a> {
    pub settings: &'a Settings,
    pub views: &'a Views,
    pub global_views: &'a Views,
    pub defining: Option<&'a [String]>,
}

impl Catalog for Names<'_> {
    fn relation(&self, name: &[String]) -> Result<Option<Arc<ast::Relation>>> {
        let Some(wanted) = address(name, self.settings) else { return Ok(None) };
        let views = if wanted.global { self.global_views } else { self.views };
        let Some(view) = views.get(&wanted.key) else { return Ok(None) };
        if self.defining.and_then(|name| address(name, self.settings)) == Some(wanted) {
            return Err(RECURSIVE_VIEW.error(format!("The view `{}` would refer to itself.", name.join("."))));
        }
        let differs = |own: &&Settings| sql_settings(own).ne(sql_settings(self.settings));
        Ok(Some(match view.settings.as_ref().filter(differs) {
            None => view.definition.clone(),
            Some(settings) => {
                let names = Names { settings, ..*self };
                Arc::new(embed_plan(fulmen_analyzer::analyze(&view.definition, &names, settings)?))
            }
        }))
    }

    fn relation_names(&self) -> Vec<String> {
        let global = self.global_views.keys().map(|name| format!("{GLOBAL_NAMESPACE}.{name}"));
        self.views.keys().cloned().chain(global).collect()
    }

    fn read(&self, read: &ast::Read) -> Result<Arc<Table>> {
        let ast::Read { format, paths, options, schema } = read.clone();
        let source = TableSource { format, paths, options, schema };
        fulmen_storage::open_table(&source, self.settings, fulmen_functions::library()).map(Arc::new)
    }
}

impl Session {
    /// Defines a view as a DataFrame does: the names in `relation` keep the meaning that they have now.
    pub fn create_view(&self, name: &str, relation: &ast::Relation, global: bool, replace: bool) -> Result<()> {
        let definition = Arc::new(embed_plan(self.analyze(relation)?.plan));
        self.store_view(name, View { definition, settings: None }, global, replace)
    }

    /// Defines a view as SQL does: it follows later changes to what it reads, but keeps its columns and settings.
    pub(crate) fn create_sql_view(&self, name: &str, query: ast::Relation, global: bool, replace: bool) -> Result<()> {
        let full_name: Vec<_> = global.then_some(GLOBAL_NAMESPACE).into_iter().chain([name]).map(Into::into).collect();
        let analyzed = self.analyze_with(&query, replace.then_some(&full_name))?;
        let fields = analyzed.fields();
        let mut seen = HashSet::new();
        if let Some(field) = fields.iter().find(|field| !seen.insert(normalise(&field.name, &analyzed.settings))) {
            return Err(DUPLICATE_COLUMN.error(format!("The view would have two columns named `{}`.", field.name)));
        }
        let definition = Arc::new(query.select(fields.iter().map(|field| ast::Expr::column(&*field.name)).collect()));
        self.store_view(name, View { definition, settings: Some(analyzed.settings) }, global, replace)
    }

    fn store_view(&self, name: &str, view: View, global: bool, replace: bool) -> Result<()> {
        let key = normalise(name, &self.settings());
        self.change_views(global, |views| {
            if !replace && views.contains_key(&key) {
                return Err(VIEW_EXISTS.error(format!("The temporary view `{name}` already exists.")));
            }
            views.insert(key, view);
            Ok(())
        })
    }

    /// Says whether the view existed.
    pub fn drop_view(&self, name: &[String]) -> bool {
        address(name, &self.settings())
            .is_some_and(|Address { global, key }| self.change_views(global, |views| views.remove(&key).is_some()))
    }

    pub fn has_view(&self, name: &[String]) -> bool {
        address(name, &self.settings()).is_some_and(|Address { global, key }| self.views(global).contains_key(&key))
    }

    /// The views that `SHOW TABLES` lists. In `pattern`, `*` is any text and `|` separates choices.
    pub fn list_views(&self, namespace: Option<&[String]>, pattern: Option<&str>) -> Result<Vec<ListedView>> {
        let settings = self.settings();
        let namespace: Vec<_> = namespace.unwrap_or_default().iter().map(|part| normalise(part, &settings)).collect();
        let scopes: &[bool] = match namespace.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] | [CURRENT_DATABASE] | [CURRENT_CATALOG, CURRENT_DATABASE] => &[false],
            [GLOBAL_NAMESPACE] => &[true, false],
            _ => return Err(SCHEMA_NOT_FOUND.error(format!("There is no schema `{}`.", namespace.join(".")))),
        };
        // As in Spark, each choice is a regular expression but for `*`, and an invalid one matches nothing.
        let choices: Vec<_> = (pattern.unwrap_or("*").trim().split('|'))
            .filter_map(|choice| regex::Regex::new(&format!("(?is)^(?:{})$", choice.replace('*', ".*"))).ok())
            .collect();
        let mut listed = Vec::new();
        for &global in scopes {
            let views = self.views(global);
            let names = views.keys().filter(|name| choices.iter().any(|choice| choice.is_match(name)));
            listed.extend(names.map(|name| ListedView { name: name.clone(), global }));
        }
        Ok(listed)
    }

    fn views(&self, global: bool) -> Views {
        if global { self.shared.global_views.lock().clone() } else { self.state.lock().views.clone() }
    }

    fn change_views<T>(&self, global: bool, change: impl FnOnce(&mut BTreeMap<String, View>) -> T) -> T {
        let result = if global {
            change(Arc::make_mut(&mut self.shared.global_views.lock()))
        } else {
            change(Arc::make_mut(&mut self.state.lock().views))
        };
        self.note_change();
        result
    }
}
