//! What one statement sees of its session and of the catalog, and how it finds things by name.

use std::cell::{Cell, RefCell};
use std::sync::Arc;

use fulmen_ast as ast;
use fulmen_catalog::{Change, ObjectName, Properties, Snapshot, Table};
use fulmen_common::settings::CASE_SENSITIVE;
use fulmen_common::{DataType, Error, Result, Settings};
use fulmen_functions::{Typer, fold};
use fulmen_plan::{Expr, Node, Plan, Value};
use fulmen_storage::format::Options;
use fulmen_storage::store::{Store, normalize};
use tokio_util::sync::CancellationToken;

use super::{Address, Names, TemporaryView, Views, Warehouse};
use crate::errors::{self, quoted};
use crate::session::State;
use crate::{Query, Session};

pub const CURRENT_CATALOG: &str = "spark_catalog";
pub const GLOBAL_NAMESPACE: &str = "global_temp";

pub(crate) struct Context<'a> {
    pub session: &'a Session,
    pub settings: Settings,
    pub database: String,
    pub cancel: CancellationToken,
    pub now_micros: i64,
    /// Whether a view will keep the plan.
    pub keeps_plan: bool,
    pub routines: crate::routines::Routines,
    /// How many calls of SQL functions have been replaced by their bodies.
    pub routine_calls: Cell<usize>,
    views: Views,
    global_views: Views,
    /// Read when first needed, so that a query over temporary views touches no file of the catalog.
    snapshot: RefCell<Option<Arc<Snapshot>>>,
    blank: Query,
}

/// What a name stands for.
#[derive(Clone)]
pub(crate) enum Found {
    Temporary(Address, Arc<TemporaryView>),
    Stored(ObjectName, Arc<Table>),
}

impl Found {
    /// The parts that may qualify its columns.
    pub fn full_name(&self) -> ast::Name {
        match self {
            Self::Temporary(Address { global: true, name }, _) => vec![GLOBAL_NAMESPACE.into(), name.clone()],
            Self::Temporary(Address { name, .. }, _) => vec![name.clone()],
            Self::Stored(name, _) => vec![CURRENT_CATALOG.into(), name.database.clone(), name.name.clone()],
        }
    }

    pub fn is_view(&self) -> bool {
        !matches!(self, Self::Stored(_, table) if table.files().is_some())
    }
}

impl Session {
    pub(crate) fn context(&self, cancel: &CancellationToken) -> Context<'_> {
        let blank = self.blank_query();
        let State { settings, views, database, routines } = self.state.lock().clone();
        Context {
            session: self,
            settings,
            database,
            cancel: cancel.clone(),
            now_micros: crate::cache::now_micros(),
            views,
            global_views: self.shared.global_views.lock().clone(),
            routines,
            keeps_plan: false,
            routine_calls: Cell::new(0),
            snapshot: RefCell::default(),
            blank,
        }
    }
}

impl Context<'_> {
    pub fn warehouse(&self) -> &Warehouse {
        &self.session.shared.warehouse
    }

    pub fn snapshot(&self) -> Result<Arc<Snapshot>> {
        let mut snapshot = self.snapshot.borrow_mut();
        let current = snapshot.take().map_or_else(|| self.warehouse().catalog.snapshot(), Ok)?;
        Ok(snapshot.insert(current).clone())
    }

    /// See [`fulmen_catalog::Catalog::commit`].
    pub fn commit(&self, decide: impl FnMut(&Snapshot) -> Result<Vec<Change>>) -> Result<Arc<Snapshot>> {
        let before = self.warehouse().catalog.commit(decide);
        self.snapshot.take();
        self.session.note_change();
        before
    }

    pub fn store(&self, options: &Properties) -> Store {
        Store::new(&Options::new(options, &self.settings))
    }

    pub fn location(&self, given: &str) -> Result<String> {
        if given.trim().is_empty() {
            Err(errors::EMPTY_LOCATION.error("A location is empty."))
        } else {
            normalize(given)
        }
    }

    pub fn now_millis(&self) -> i64 {
        self.now_micros / 1000
    }

    pub fn views(&self, global: bool) -> &Views {
        if global { &self.global_views } else { &self.views }
    }

    pub fn normal(&self, name: &str) -> String {
        normal(name, &self.settings)
    }

    pub fn same(&self, left: &str, right: &str) -> bool {
        let same_letters = if left.is_ascii() {
            left.eq_ignore_ascii_case(right)
        } else {
            left.to_lowercase() == right.to_lowercase()
        };
        same_letters && (left == right || !self.settings.flag(&CASE_SENSITIVE))
    }

    pub fn names(&self) -> Names<'_> {
        Names::of(self)
    }

    pub fn database_name(&self, name: &[String]) -> Result<String> {
        match without_catalog(name) {
            [database] => Ok(self.normal(database)),
            _ => Err(errors::SINGLE_PART_NAMESPACE.error(format!("{} is not one database's name.", quoted(name)))),
        }
    }

    /// The database, which must exist, or the current one.
    pub fn existing_database(&self, name: Option<&[String]>) -> Result<String> {
        let database = match name.filter(|name| !is_catalog(name)).map(without_catalog) {
            None => self.database.clone(),
            Some([database]) => self.normal(database),
            Some(nested) => return Err(errors::NESTED_DATABASE.error(format!("{} nests databases.", quoted(nested)))),
        };
        self.snapshot()?.database(&database).ok_or_else(|| errors::no_database(&database))?;
        Ok(database)
    }

    pub fn object_name(&self, name: &[String]) -> Result<ObjectName> {
        self.names().object_name(name)
    }

    pub fn find(&self, name: &[String]) -> Result<Found> {
        self.names().find(name)?.ok_or_else(|| errors::no_table(quoted(name)))
    }

    pub fn plan(&self, relation: &ast::Relation) -> Result<Plan> {
        self.names().plan(relation)
    }

    pub fn query(&self, plan: Plan) -> Query {
        Query { settings: self.settings.clone(), ..self.blank.with_plan(plan) }
    }

    pub fn typer(&self) -> Typer {
        Typer::new(&self.settings).on(self.occasion())
    }

    pub fn occasion(&self) -> fulmen_functions::Occasion {
        let (now_micros, keeps_plan) = (self.now_micros, self.keeps_plan);
        fulmen_functions::Occasion { now_micros, database: self.database.as_str().into(), keeps_plan }
    }

    /// Types an expression that has no input. `None` if it has a subquery or an aggregate.
    pub fn typed(&self, expr: ast::Expr) -> Result<Option<Expr>> {
        let mut plan = &self.plan(&ast::Relation::from(ast::RelationKind::OneRow).select(vec![expr]))?;
        let Some(mut typed) = plan.output().first().map(|column| column.expr()) else { return Ok(None) };
        while let Node::Project { input, exprs } = &plan.node {
            typed.substitute(&|id| exprs.iter().find(|named| named.column.id == id).map(|named| named.expr.clone()));
            plan = input;
        }
        Ok(typed.columns().is_empty().then_some(typed))
    }

    pub fn constant(&self, expr: ast::Expr) -> Result<Expr> {
        self.typed(expr)?.ok_or_else(|| Error::unsupported("a subquery in place of this constant"))
    }

    /// A constant, cast to a string.
    pub fn text_of(&self, constant: Expr) -> Result<Option<String>> {
        match fold(&self.typer().cast(constant, &DataType::String)?)? {
            Some(Value::String(text)) => Ok(Some(text.to_string())),
            Some(_) => Ok(None),
            None => Err(errors::NOT_ALLOWED.error("This expression must be a constant.")),
        }
    }
}

pub(super) fn normal(name: &str, settings: &Settings) -> String {
    if settings.flag(&CASE_SENSITIVE) { name.to_owned() } else { name.to_lowercase() }
}

fn is_catalog(name: &[String]) -> bool {
    matches!(name, [only] if only.eq_ignore_ascii_case(CURRENT_CATALOG))
}

pub(super) fn without_catalog(name: &[String]) -> &[String] {
    if name.len() > 1 && is_catalog(&name[..1]) { &name[1..] } else { name }
}

/// As in Spark, each choice between `|`s is a regular expression but for `*`, and an invalid one matches nothing.
pub(crate) fn matcher(pattern: Option<&str>) -> impl Fn(&str) -> bool + use<> {
    let choices: Vec<_> = (pattern.unwrap_or("*").trim().split('|'))
        .filter_map(|choice| regex::Regex::new(&format!("(?is)^(?:{})$", choice.replace('*', ".*"))).ok())
        .collect();
    move |name| choices.iter().any(|choice| choice.is_match(name))
}
