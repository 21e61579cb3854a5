//! Defining, finding and describing SQL functions.

use fulmen_analyzer::{Routine, check_routine};
use fulmen_ast::{Declaration, ExprKind, FunctionBody, RelationKind, SqlFunction};
use fulmen_catalog::{Function, Properties};
use fulmen_common::{Field, Settings};
use fulmen_functions::{kind_of, without_lengths};
use fulmen_plan::kernels::Zone;
use fulmen_plan::kernels::pattern::{Pattern, Policy};
use itertools::Itertools;

use super::*;
use crate::CURRENT_CATALOG;
use crate::catalog::{Names, captured_settings, check_name};

const MAX_NESTED_CALLS: usize = 100;
/// Functions that call others twice would otherwise double a statement's size at each level.
const MAX_CALLS: usize = 100_000;

pub(super) struct TemporaryFunction {
    parsed: Arc<SqlFunction>,
    entry: Function,
}

impl Names<'_> {
    /// The function that a name means, with its entry.
    fn find_function(&self, name: &[String]) -> Result<Option<(Routine, Function)>> {
        let key = session_name(name).filter(|_| !self.lasting).map(str::to_lowercase);
        let (name, parsed, entry) = match key.and_then(|key| self.context.routines.functions.get_key_value(&key)) {
            Some((key, function)) => (vec![key.clone()], Some(function.parsed.clone()), function.entry.clone()),
            None if name.len() == 3 && session_name(name).is_some() => return Ok(None),
            None => {
                let Some((name, entry)) = self.stored_function(name)? else { return Ok(None) };
                (vec![CURRENT_CATALOG.to_owned(), name.database, name.name], None, (*entry).clone())
            }
        };
        let settings = self.restored_settings(&entry.settings)?;
        let function = parsed.map_or_else(|| parse(&entry.definition, &settings), Ok)?;
        Ok(Some((Routine { name, function, settings }, entry)))
    }

    pub(crate) fn called_routine(&self, name: &[String]) -> Result<Option<Routine>> {
        let Some((routine, _)) = self.find_function(name)? else { return Ok(None) };
        let (name, calls) = (quoted(&routine.name), self.context.routine_calls.get() + 1);
        self.context.routine_calls.set(calls);
        if let Some(trace) = self.trace {
            if trace.function.as_ref() == Some(&routine.name) {
                return Err(CYCLE.error(format!("The function {name} would call itself.")));
            } else if routine.name.len() == 1 {
                trace.temporary.replace(Some(format!("the temporary function {name}")));
            }
            trace.reads_data.update(|reads| reads || routine.function.reads_data == Some(true));
        }
        if self.depth > MAX_NESTED_CALLS || calls > MAX_CALLS {
            let message =
                format!("SQL functions may nest {MAX_NESTED_CALLS} deep and be called in {MAX_CALLS} places.");
            return Err(TOO_COMPLEX.error(message));
        }
        Ok(Some(routine))
    }

    /// As in Spark, the names in a body mean what they do where it is called.
    pub(crate) fn in_body<'b>(&'b self, routine: &'b Routine) -> Names<'b> {
        Names { settings: &routine.settings, depth: self.depth + 1, ..*self }
    }
}

fn parse(definition: &str, settings: &Settings) -> Result<Arc<SqlFunction>> {
    fulmen_parser::parse_function(definition, settings).map(Arc::new)
}

/// What checking a function finds out.
struct Checked {
    returns: Vec<Field>,
    deterministic: bool,
    trace: Trace,
}

impl Context<'_> {
    fn check_function(&self, routine: &Routine) -> Result<Checked> {
        let function = &routine.function;
        let declared = function.parameters.iter();
        if let Some(name) = declared.clone().map(|parameter| self.normal(&parameter.name)).duplicates().next() {
            return Err(DUPLICATE_PARAMETERS.error(format!("Two parameters have the name `{name}`.")));
        }
        if let Some(late) = declared.clone().skip_while(|one| one.default.is_none()).find(|one| one.default.is_none()) {
            return Err(
                DEFAULT_POSITION.error(format!("`{}` follows a parameter with a default, so it needs one.", late.name))
            );
        }
        let (trace, views) = (Trace { function: Some(routine.name.clone()), ..Trace::default() }, RefCell::default());
        let (returns, deterministic) =
            check_routine(routine, &Names { trace: Some(&trace), used: Some(&views), ..self.names() })?;
        if let Some(view) = views.take().first() {
            trace.temporary.replace(Some(format!("the temporary view `{}`", view.name)));
        }
        let mut types = declared.map(|parameter| &parameter.data_type).collect_vec();
        match &function.body {
            FunctionBody::Scalar { returns, .. } => types.extend(returns),
            FunctionBody::Table { columns, query } if columns.is_empty() && !names_all_columns(query) => {
                return Err(UNNAMED_COLUMNS.error("Name the function's columns in RETURNS TABLE, or with aliases."));
            }
            FunctionBody::Table { columns, .. } => types.extend(columns.iter().map(|column| &column.data_type)),
        }
        if types.into_iter().any(|given| without_lengths(given) != *given) {
            return Err(CHAR_TYPE.error("A function cannot take or return CHAR or VARCHAR. Use STRING."));
        } else if let Some(name) = returns.iter().map(|field| self.normal(&field.name)).duplicates().next() {
            return Err(DUPLICATE_COLUMNS.error(format!("Two of the function's columns have the name `{name}`.")));
        } else if function.reads_data == Some(false) && trace.reads_data.get() {
            return Err(DATA_ACCESS.error("The function reads a table or a view, so it cannot be CONTAINS SQL."));
        }
        Ok(Checked { returns, deterministic, trace })
    }

    fn define_function(&self, name: ast::Name, function: Arc<SqlFunction>) -> Result<(Function, Trace)> {
        let entry = Function {
            comment: function.comment.clone(),
            definition: function.text.clone(),
            namespace: self.database.clone(),
            settings: captured_settings(&self.settings),
            created_millis: self.now_millis(),
        };
        let routine = Routine { name, function, settings: self.settings.clone() };
        Ok((entry, self.check_function(&routine)?.trace))
    }

    /// The definition is parsed again from its text alone, as it will be for each call.
    pub(super) fn create_function(
        &self,
        name: &[String],
        definition: &str,
        replace: bool,
        if_not_exists: bool,
    ) -> Result<()> {
        let object = self.object_name(name)?;
        check_name(&object.name)?;
        let full_name = vec![CURRENT_CATALOG.to_owned(), object.database, object.name.to_lowercase()];
        let (entry, trace) = self.define_function(full_name, parse(definition, &self.settings)?)?;
        trace.check_lasting(name)?;
        self.store_function(name, entry, replace, if_not_exists)
    }

    pub(super) fn create_temporary_function(
        &self,
        name: &[String],
        parsed: Arc<SqlFunction>,
        replace: bool,
    ) -> Result<()> {
        let key = temporary_key(name)?;
        let (entry, _) = self.define_function(vec![key.clone()], parsed.clone())?;
        self.change_routines(|routines| {
            if !replace && routines.functions.contains_key(&key) {
                return Err(errors::ROUTINE_EXISTS.error(format!("The temporary function `{key}` already exists.")));
            }
            Arc::make_mut(&mut routines.functions).insert(key, TemporaryFunction { parsed, entry }.into());
            Ok(())
        })
    }

    pub(super) fn drop_function(&self, name: &[String], if_exists: bool, temporary: bool) -> Result<()> {
        let is_built_in = matches!(name, [only] if kind_of(only).is_some());
        let forbidden = || FORBIDDEN.error(format!("The built-in function {} cannot be dropped.", quoted(name)));
        if !temporary {
            let is_stored = self.names().stored_function(name)?.is_some();
            return if is_built_in && !is_stored {
                Err(forbidden())
            } else {
                self.drop_stored_function(name, if_exists)
            };
        }
        let key = temporary_key(name)?;
        if self.session.drop_python_function(&key) {
            return Ok(());
        }
        self.change_routines(|routines| match Arc::make_mut(&mut routines.functions).remove(&key) {
            None if is_built_in => Err(forbidden()),
            None if !if_exists => {
                Err(errors::ROUTINE_NOT_FOUND.error(format!("There is no temporary function `{key}`.")))
            }
            _ => Ok(()),
        })
    }

    pub(crate) fn temporary_functions(&self) -> impl Iterator<Item = &String> {
        self.routines.functions.keys()
    }

    /// The lines of `DESCRIBE FUNCTION`, if the name is a SQL function's.
    pub(crate) fn describe_sql_function(&self, name: &[String], extended: bool) -> Result<Option<Vec<String>>> {
        let Some((routine, entry)) = self.names().find_function(name)? else { return Ok(None) };
        let (function, checked) = (&routine.function, self.check_function(&routine)?);
        let one = |line: &str| vec![line.to_owned()];
        let (kind, returns) = match &function.body {
            FunctionBody::Scalar { .. } => {
                ("SCALAR", checked.returns.iter().map(|field| field.data_type.sql()).collect())
            }
            FunctionBody::Table { columns, .. } if !columns.is_empty() => ("TABLE", declarations(columns, extended)),
            FunctionBody::Table { .. } => {
                let column = |field: &Field| Declaration {
                    name: field.name.to_string(),
                    data_type: field.data_type.clone(),
                    default: None,
                    comment: None,
                };
                ("TABLE", declarations(&checked.returns.iter().map(column).collect_vec(), extended))
            }
        };
        let input =
            if function.parameters.is_empty() { one("()") } else { declarations(&function.parameters, extended) };
        let mut parts = vec![
            ("Function:", one(&routine.name.join("."))),
            ("Type:", one(kind)),
            ("Input:", input),
            ("Returns:", returns),
        ];
        if extended {
            let reads_data = function.reads_data.unwrap_or(checked.trace.reads_data.get());
            let mut created = String::new();
            let pattern = Pattern::for_formatting("EEE MMM dd HH:mm:ss z yyyy", Policy::Corrected)?;
            pattern.format_timestamp(&mut created, entry.created_millis * 1000, Zone::UTC)?;
            parts.extend([
                ("Comment:", function.comment.iter().cloned().collect()),
                ("Deterministic:", vec![function.deterministic.unwrap_or(checked.deterministic).to_string()]),
                ("Data Access:", one(if reads_data { "READS SQL DATA" } else { "CONTAINS SQL" })),
                ("Configs:", setting_lines(&entry.settings)),
                ("Create Time:", vec![created]),
                ("Body:", one(&function.body_text)),
            ]);
        }
        let width = parts.iter().map(|(label, _)| label.len()).max().unwrap_or_default();
        let lines = parts.into_iter().flat_map(|(label, lines)| {
            lines
                .into_iter()
                .enumerate()
                .map(move |(index, line)| format!("{:width$} {line}", if index == 0 { label } else { "" }))
        });
        Ok(Some(lines.collect()))
    }
}

fn setting_lines(settings: &Properties) -> Vec<String> {
    settings.iter().map(|(key, value)| format!("{key}={}", crate::reports::redacted(key, value))).collect()
}

fn declarations(declared: &[Declaration], extended: bool) -> Vec<String> {
    let names = declared.iter().map(|one| one.name.chars().count()).max().unwrap_or_default();
    let types = declared.iter().map(|one| one.data_type.sql().chars().count()).max().unwrap_or_default();
    let line = |one: &Declaration| {
        let default = one.default.iter().map(|(_, text)| format!(" DEFAULT {text}"));
        let details = default.chain(one.comment.iter().map(|comment| format!(" '{comment}'"))).filter(|_| extended);
        format!("{:names$} {:types$}{}", one.name, one.data_type.sql(), details.format(""))
    };
    declared.iter().map(line).collect()
}

fn temporary_key(name: &[String]) -> Result<String> {
    let qualified =
        || errors::TEMPORARY_QUALIFIER.error(format!("The temporary function {} has no database.", quoted(name)));
    session_name(name).map(str::to_lowercase).ok_or_else(qualified)
}

fn names_all_columns(query: &ast::Relation) -> bool {
    let is_named = |item: &ast::Expr| {
        matches!(
            item.kind,
            ExprKind::Alias { .. } | ExprKind::MultiAlias { .. } | ExprKind::Column { .. } | ExprKind::Star(_)
        )
    };
    if let RelationKind::Select(select) = &query.kind { select.items.iter().all(is_named) } else { true }
}
