//! A session's Python functions, and what their workers need from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use fulmen_analyzer::{PythonHost, TableAnalysis};
use fulmen_ast as ast;
use fulmen_common::ErrorKind::Analysis;
use fulmen_common::{Condition, DataType, Error, Field, Result};
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::python::{PythonCall, PythonEnvironment, PythonFunction, PythonShape};
use fulmen_plan::scalar::to_array;
use fulmen_plan::{Column, Value, new_batch};
use fulmen_python::Task;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::runtime::Handle;

use crate::Session;

const ANALYZE_FAILED: Condition =
    Condition::new("TABLE_VALUED_FUNCTION_FAILED_TO_ANALYZE_IN_PYTHON", "38000", Analysis);

#[derive(Default)]
pub(crate) struct Python {
    /// By whether they are table functions, and by name in lower case.
    functions: Mutex<BTreeMap<(bool, String), Arc<PythonFunction>>>,
    environment: Mutex<Option<Arc<PythonEnvironment>>>,
}

impl Python {
    pub fn copy(&self) -> Self {
        Self { functions: Mutex::new(self.functions.lock().clone()), environment: Mutex::default() }
    }
}

/// What a worker reports of a table function's `analyze`. The columns are SQL expressions.
#[derive(Deserialize)]
struct Answer {
    schema: String,
    single_partition: bool,
    partition_by: Vec<String>,
    /// With whether each ascends, and whether its nulls come first.
    order_by: Vec<(String, bool, Option<bool>)>,
    /// With their aliases.
    select: Vec<(String, String)>,
    pickled: String,
}

impl Session {
    /// Lets SQL call the function by its name, in place of any earlier one.
    pub fn register_python(&self, function: PythonFunction) {
        let key = (function.shape == PythonShape::Table, function.name.to_lowercase());
        self.python.functions.lock().insert(key, Arc::new(function));
        self.note_change();
    }

    pub(crate) fn python_function_names(&self) -> Vec<String> {
        self.python.functions.lock().keys().map(|(_, name)| name.clone()).collect()
    }

    /// Returns whether there was one.
    pub(crate) fn drop_python_function(&self, name: &str) -> bool {
        let (mut functions, name) = (self.python.functions.lock(), name.to_lowercase());
        self.note_change();
        functions.extract_if(.., |key, _| key.1 == name).count() > 0
    }
}

impl PythonHost for crate::catalog::Names<'_> {
    fn registered(&self, name: &str, is_table: bool) -> Option<Arc<PythonFunction>> {
        let functions = self.context.session.python.functions.lock();
        let function = (!functions.is_empty()).then(|| functions.get(&(is_table, name.to_lowercase())).cloned())??;
        self.trace.iter().for_each(|trace| trace.note_temporary_function(name));
        Some(function)
    }

    fn environment(&self) -> Result<Arc<PythonEnvironment>> {
        let (mut known, paths) = (self.context.session.python.environment.lock(), self.context.session.artifacts());
        // Artifacts are only ever added.
        if let Some(environment) = known.as_ref().filter(|known| known.artifacts.len() == paths.len()) {
            return Ok(environment.clone());
        }
        let read = |(name, path)| Ok((name, std::fs::read(path).map_err(Error::internal)?.into()));
        let artifacts = paths.into_iter().map(read).collect::<Result<_>>()?;
        Ok(known.insert(Arc::new(PythonEnvironment { id: uuid::Uuid::new_v4().to_string(), artifacts })).clone())
    }

    fn analyze(&self, call: &PythonCall, arguments: &[(DataType, Option<Value>)]) -> Result<TableAnalysis> {
        let settings = self.settings.clone();
        let fields: Vec<_> =
            arguments.iter().map(|(data_type, _)| Field::new("argument", data_type.clone(), true)).collect();
        let array =
            |(data_type, value): &(_, Option<Value>)| to_array(&[value.clone().unwrap_or(Value::Null)], data_type);
        let schema = to_schema(&fields.iter().map(Column::of).collect::<Vec<_>>());
        let row = new_batch(&schema, arguments.iter().map(array).collect::<Result<_>>()?, 1);
        let is_constant: Vec<_> = arguments.iter().map(|(_, value)| value.is_some()).collect();
        let asking = Task::new(call, &fields, Vec::new(), &settings)?.analyze(row?, &is_constant);
        let answer = Handle::current().block_on(asking).map_err(|error| {
            ANALYZE_FAILED.error(format!("The `analyze` of `{}` failed: {}", call.function.name, error.message()))
        })?;
        let answer: Answer = serde_json::from_slice(&answer).map_err(Error::internal)?;
        let DataType::Struct(fields) = fulmen_records::spark_json::parse_type(&answer.schema)? else {
            return Err(ANALYZE_FAILED.error("The schema that `analyze` returns must be a struct."));
        };
        let parse = |text: &String| fulmen_parser::parse_expression(text, &settings);
        let key = |(text, ascends, nulls_first): &(String, bool, Option<bool>)| {
            Ok(ast::SortOrder {
                expr: parse(text)?,
                descending: !ascends,
                nulls_first: nulls_first.unwrap_or(*ascends),
            })
        };
        let item = |(text, alias): &(String, String)| {
            Ok(if alias.is_empty() { parse(text)? } else { parse(text)?.alias(alias) })
        };
        Ok(TableAnalysis {
            fields: fields.to_vec(),
            single_partition: answer.single_partition,
            partition_by: answer.partition_by.iter().map(parse).collect::<Result<_>>()?,
            order_by: answer.order_by.iter().map(key).collect::<Result<_>>()?,
            select: answer.select.iter().map(item).collect::<Result<_>>()?,
            pickled: Some(answer.pickled),
        })
    }
}
