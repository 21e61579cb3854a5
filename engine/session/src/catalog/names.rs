//! The analyzer's view of the catalog, from a statement or from inside a view.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::sync::Arc;

use fulmen_analyzer::{Catalog, Routine, embed_plan};
use fulmen_ast as ast;
use fulmen_catalog::ObjectName;
use fulmen_common::{Result, Settings};
use fulmen_plan::{Plan, Table};
use fulmen_storage::TableSource;

use super::context::{normal, without_catalog};
use super::{Address, Context, FileTable, Found, GLOBAL_NAMESPACE};
use crate::errors::{self, quoted};

#[derive(Clone, Copy)]
pub(crate) struct Names<'a> {
    pub context: &'a Context<'a>,
    pub settings: &'a Settings,
    pub database: &'a str,
    /// Inside a view: the only temporary views in sight, which are those that it was defined over.
    pub visible: Option<&'a BTreeSet<Address>>,
    /// Collects the temporary views that are named.
    pub used: Option<&'a RefCell<BTreeSet<Address>>>,
    /// The full name of the view that is being defined, which may not refer to itself.
    pub defining: Option<&'a [String]>,
    /// How many views enclose this place.
    pub depth: usize,
    /// Inside a stored view, where no variable or temporary function is in sight.
    pub lasting: bool,
    pub trace: Option<&'a crate::routines::Trace>,
}

impl<'a> Names<'a> {
    pub fn of(context: &'a Context<'a>) -> Self {
        let (settings, database) = (&context.settings, &context.database);
        Self {
            context,
            settings,
            database,
            visible: None,
            used: None,
            defining: None,
            depth: 0,
            lasting: false,
            trace: None,
        }
    }

    pub fn plan(&self, relation: &ast::Relation) -> Result<Plan> {
        fulmen_analyzer::analyze(relation, self, self.settings)
    }

    pub fn object_name(&self, name: &[String]) -> Result<ObjectName> {
        let (database, object) = match (name, without_catalog(name)) {
            ([object], _) => (self.database.to_owned(), object),
            (_, [database, object]) => (normal(database, self.settings), object),
            _ => {
                let message = format!("{} is not a name of the form [[spark_catalog.]database.]name.", quoted(name));
                return Err(errors::SINGLE_PART_NAMESPACE.error(message));
            }
        };
        Ok(ObjectName { database, name: normal(object, self.settings) })
    }

    /// Where a temporary view of this name would be.
    pub fn address(&self, name: &[String]) -> Option<Address> {
        let (view, namespace) = name.split_last()?;
        let namespace: Vec<_> = namespace.iter().map(|part| part.to_lowercase()).collect();
        let global = match namespace.iter().map(String::as_str).collect::<Vec<_>>()[..] {
            [] | ["session"] | ["system", "session"] => false,
            [GLOBAL_NAMESPACE] => true,
            _ => return None,
        };
        Some(Address { global, name: normal(view, self.settings) })
    }

    pub fn find(&self, name: &[String]) -> Result<Option<Found>> {
        if let Some(address) = self.address(name) {
            let in_sight = self.visible.is_none_or(|visible| visible.contains(&address));
            if let Some(view) = self.context.views(address.global).get(&address.name).filter(|_| in_sight) {
                return Ok(Some(Found::Temporary(address, view.clone())));
            } else if name.len() > 2 {
                return Ok(None);
            }
        }
        let name = self.object_name(name)?;
        let table = self.context.snapshot()?.table(&name).cloned();
        Ok(table.map(|table| Found::Stored(name, table)))
    }
}

impl Catalog for Names<'_> {
    fn relation(&self, name: &[String]) -> Result<Option<Arc<ast::Relation>>> {
        let Some(found) = self.find(name)? else { return Ok(None) };
        self.trace.inspect(|trace| trace.reads_data.set(true));
        let full_name = found.full_name();
        if self.defining == Some(&full_name) {
            return Err(errors::RECURSIVE_VIEW.error(format!("The view {} would refer to itself.", quoted(name))));
        }
        let relation = match found {
            Found::Temporary(address, view) => {
                if let Some(used) = self.used {
                    used.borrow_mut().insert(address);
                }
                self.temporary_view(&full_name, &view)?
            }
            Found::Stored(name, table) => Arc::new(embed_plan(match table.view() {
                Some(view) => self.stored_view(&full_name, &table, view)?,
                None => self.table_plan(&FileTable::new(name, table)?)?,
            })),
        };
        Ok(Some(relation))
    }

    fn qualifier(&self, name: &[String]) -> Result<ast::Name> {
        Ok(self.find(name)?.map_or_else(|| name.to_vec(), |found| found.full_name()))
    }

    fn python(&self) -> Option<&dyn fulmen_analyzer::PythonHost> {
        Some(self)
    }

    fn variable(&self, name: &[String]) -> Option<fulmen_plan::Expr> {
        self.variable_value(name)
    }

    fn routine(&self, name: &[String]) -> Result<Option<Routine>> {
        self.called_routine(name)
    }

    fn inside_routine<'r>(&'r self, routine: &'r Routine) -> Option<Box<dyn Catalog + 'r>> {
        Some(Box::new(self.in_body(routine)))
    }

    fn table_with_options(&self, name: &[String], options: &ast::Properties) -> Result<Option<Plan>> {
        match self.find(name)? {
            Some(Found::Stored(name, table)) if table.files().is_some() => {
                self.table_plan_with(FileTable::new(name, table)?, options).map(Some)
            }
            _ => Ok(None),
        }
    }

    fn relation_names(&self) -> Vec<String> {
        let global = self.context.views(true).keys().map(|name| format!("{GLOBAL_NAMESPACE}.{name}"));
        let snapshot = self.context.snapshot().unwrap_or_default();
        let stored = snapshot.tables(self.database).map(|(name, _)| name.to_owned());
        self.context.views(false).keys().cloned().chain(global).chain(stored).collect()
    }

    fn read(&self, read: &ast::Read) -> Result<Arc<Table>> {
        let ast::Read { format, paths, options, schema } = read.clone();
        let source = TableSource { format, paths, options, schema };
        fulmen_storage::open_table(&source, self.settings, fulmen_functions::library()).map(Arc::new)
    }

    fn occasion(&self) -> fulmen_functions::Occasion {
        self.context.occasion()
    }
}
