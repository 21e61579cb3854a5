//! Listing and describing functions.

use fulmen_catalog::Function;
use fulmen_common::Result;
use fulmen_functions::{FunctionKind, kind_of};

use super::texts;
use crate::catalog::{Context, matcher};
use crate::errors::{self, quoted};
use crate::{CURRENT_CATALOG, Query};

/// What the analyzer gives its meaning, so that the function library does not list it.
const SYNTAX: &[&str] = &[
    "between",
    "case",
    "cast",
    "collations",
    "grouping",
    "grouping_id",
    "input_file_block_length",
    "input_file_block_start",
    "input_file_name",
    "range",
    "sql_keywords",
];

/// The parts of other functions, and those that only PySpark calls.
const UNLISTED: &[&str] = &[
    ".",
    "array_binary_search",
    "collect_top_k",
    "ewm",
    "json_tuple_fields",
    "null_index",
    "pandas_",
    "percentile_text",
    "variant_entries",
];

pub(crate) struct Listed {
    pub name: String,
    pub source: Source,
}

pub(crate) enum Source {
    BuiltIn,
    Temporary,
    Stored { database: String, function: std::sync::Arc<Function> },
}

impl Listed {
    pub fn is_built_in(&self) -> bool {
        matches!(self.source, Source::BuiltIn)
    }

    pub fn full_name(&self) -> String {
        match &self.source {
            Source::Stored { database, .. } => format!("{CURRENT_CATALOG}.{database}.{}", self.name),
            _ => self.name.clone(),
        }
    }

    pub fn comment(&self) -> Option<&str> {
        match &self.source {
            Source::Stored { function, .. } => function.comment.as_deref(),
            _ => None,
        }
    }
}

impl Context<'_> {
    fn session_functions(&self) -> impl Iterator<Item = Listed> {
        let built_in = fulmen_functions::names()
            .into_iter()
            .filter(|name| !UNLISTED.iter().any(|start| name.starts_with(start)))
            .chain(SYNTAX.iter().copied());
        let temporary = self
            .temporary_functions()
            .cloned()
            .chain(self.session.python_function_names())
            .map(|name| Listed { name, source: Source::Temporary });
        built_in.map(|name| Listed { name: name.into(), source: Source::BuiltIn }).chain(temporary)
    }

    pub(super) fn list_functions(&self, database: Option<&[String]>, pattern: Option<&str>) -> Result<Vec<Listed>> {
        let (database, snapshot, matches) = (self.existing_database(database)?, self.snapshot()?, matcher(pattern));
        let stored = snapshot.functions(&database).map(|(name, function)| Listed {
            name: name.into(),
            source: Source::Stored { database: database.clone(), function: function.clone() },
        });
        let mut listed: Vec<_> =
            stored.chain(self.session_functions()).filter(|function| matches(&function.name)).collect();
        listed.sort_by_key(Listed::full_name);
        listed.dedup_by_key(|function| function.full_name());
        Ok(listed)
    }

    pub(super) fn function(&self, name: &[String]) -> Result<Option<Listed>> {
        let is_named = |function: &Listed| matches!(name, [name] if function.name.eq_ignore_ascii_case(name));
        if let Some(function) = self.session_functions().find(is_named) {
            return Ok(Some(function));
        }
        let stored = self.names().stored_function(name)?;
        Ok(stored.map(|(name, function)| Listed {
            name: name.name,
            source: Source::Stored { database: name.database, function },
        }))
    }

    pub(crate) fn find_function(&self, name: &[String]) -> Result<Listed> {
        self.function(name)?
            .ok_or_else(|| errors::UNRESOLVED_ROUTINE.error(format!("There is no function named {}.", quoted(name))))
    }

    pub(super) fn describe_function(&self, name: &[String], extended: bool) -> Result<Query> {
        let is_built_in = self.function(name)?.is_some_and(|function| function.is_built_in());
        let lines = match self.describe_sql_function(name, extended)?.filter(|_| !is_built_in) {
            Some(lines) => lines,
            None => {
                let name = self.find_function(name)?.full_name();
                let kind = match kind_of(&name) {
                    Some(FunctionKind::Aggregate) => "aggregate",
                    Some(FunctionKind::Window) => "window",
                    _ => "SQL",
                };
                vec![
                    format!("Function: {name}"),
                    format!("Usage: A built-in {kind} function, as in Spark's function reference."),
                ]
            }
        };
        Ok(texts(["function_desc"], lines.into_iter().map(|line| [line])))
    }
}
