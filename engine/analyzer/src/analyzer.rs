//! The state of one analysis.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;

use fulmen_ast::{MAX_DEPTH, PlanId};
use fulmen_common::{Result, Settings, settings};
use fulmen_functions::Typer;
use fulmen_plan::ColumnId;

use crate::expressions::{Binder, NameParts};
use crate::relations::CteScope;
use crate::scope::{Matcher, Scope};
use crate::subqueries::Subquery;
use crate::{Catalog, errors};

const MAX_NESTED_RETRIES: usize = 3;

pub(crate) struct Analyzer<'a> {
    pub catalog: &'a dyn Catalog,
    pub settings: &'a Settings,
    pub typer: Typer,
    pub matcher: Matcher,
    pub files: crate::relations::files::FileFacts,
    /// By placeholder column.
    pub subqueries: RefCell<HashMap<ColumnId, Rc<Subquery>>>,
    /// Each occurrence of each DataFrame so far.
    pub frames: RefCell<HashMap<PlanId, Vec<Frame>>>,
    /// The column that takes a DataFrame's column's place above an operator that has to define its own.
    pub successors: RefCell<HashMap<ColumnId, ColumnId>>,
    pub seeds: crate::seeds::Seeds,
    pub name_parts: RefCell<NameParts>,
    /// The calls that markers stand for.
    pub python_calls: RefCell<Vec<fulmen_plan::python::PythonCall>>,
    /// How many relations enclose the current one.
    pub depth: Cell<usize>,
    /// How many expressions around the current one are being bound for the second time.
    retries: Cell<usize>,
}

pub(crate) struct Frame {
    pub scope: Scope,
    pub depth: usize,
}

/// What a relation can see besides its inputs.
#[derive(Clone, Copy, Default)]
pub(crate) struct Environment<'a> {
    /// The clause that holds this subquery. As in Spark, queries further out are not visible.
    pub outer: Option<&'a Binder<'a>>,
    pub ctes: Option<&'a CteScope<'a>>,
    /// How many views enclose this relation.
    pub views: usize,
}

impl<'a> Analyzer<'a> {
    pub fn new(catalog: &'a dyn Catalog, settings: &'a Settings) -> Self {
        Self {
            catalog,
            settings,
            typer: Typer::new(settings).on(catalog.occasion()),
            matcher: Matcher { case_sensitive: settings.flag(&settings::CASE_SENSITIVE) },
            subqueries: RefCell::default(),
            frames: RefCell::default(),
            files: Default::default(),
            successors: RefCell::default(),
            seeds: Default::default(),
            name_parts: RefCell::default(),
            python_calls: RefCell::default(),
            depth: Cell::new(0),
            retries: Cell::new(0),
        }
    }
}

impl Analyzer<'_> {
    /// Binds an expression again. Doing so in each of many nested subqueries would double the time with each.
    pub fn retry<T>(&self, bind: impl FnOnce() -> Result<T>) -> Result<T> {
        let around = self.retries.get();
        if around == MAX_NESTED_RETRIES {
            return Err(errors::TOO_COMPLEX.error("Too many nested subqueries have aliases that hide columns."));
        }
        self.retries.set(around + 1);
        let result = bind();
        self.retries.set(around);
        result
    }
}

/// Bounds the things that each add a level to the plan although the statement lists them side by side.
pub(crate) fn check_stack_of(what: &str, count: usize) -> Result<()> {
    if count > MAX_DEPTH {
        return Err(errors::TOO_COMPLEX.error(format!("A clause may have {MAX_DEPTH} {what} at most.")));
    }
    Ok(())
}
