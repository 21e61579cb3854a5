//! Columns as the catalog stores them and as queries see them.

use std::collections::HashSet;

use fulmen_analyzer::{DECLARED_TYPE, declared_type};
use fulmen_catalog::Table;
use fulmen_common::{DataType, Error, Field, Metadata, Result};
use fulmen_functions::without_lengths;
use fulmen_records::spark_json::{parse_type, type_json};
use serde_json::{Map, Value as Json};

use super::Context;
use crate::errors;

// Spark's keys in a field's metadata.
pub const COMMENT: &str = "comment";
/// The text of the expression that an `INSERT` uses.
pub const CURRENT_DEFAULT: &str = "CURRENT_DEFAULT";
/// The text of the constant that a file without the column gives.
pub const EXISTS_DEFAULT: &str = "EXISTS_DEFAULT";

pub fn fields_of(table: &Table) -> Result<Vec<Field>> {
    match parse_type(&table.schema.to_string())? {
        DataType::Struct(fields) => Ok(fields.to_vec()),
        other => Err(Error::internal(format_args!("A table's schema is a {other}"))),
    }
}

pub fn to_json(fields: &[Field]) -> Result<Json> {
    serde_json::from_str(&type_json(&DataType::Struct(fields.into())))
        .map_err(|_| Error::unsupported("a table whose types nest this deeply"))
}

fn facts(field: &Field) -> Map<String, Json> {
    field.metadata.0.as_deref().and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

pub fn fact(field: &Field, key: &str) -> Option<String> {
    facts(field).get(key)?.as_str().map(str::to_owned)
}

pub fn set_fact(field: &mut Field, key: &str, value: Option<String>) {
    let mut facts = facts(field);
    match value {
        Some(value) => facts.insert(key.into(), value.into()),
        None => facts.remove(key),
    };
    field.metadata = Metadata((!facts.is_empty()).then(|| Json::Object(facts).to_string().into()));
}

/// A column as queries see it: `CHAR` and `VARCHAR` are strings, and the metadata remembers them.
pub fn exposed(declared: &Field) -> Field {
    let mut field = Field { data_type: without_lengths(&declared.data_type), ..declared.clone() };
    if field.data_type != declared.data_type {
        set_fact(&mut field, DECLARED_TYPE, Some(declared.data_type.to_string()));
    }
    field
}

/// The inverse of [`exposed`].
pub fn declared(exposed: &Field) -> Field {
    let mut field = exposed.clone();
    field.data_type = declared_type(exposed).unwrap_or(field.data_type);
    set_fact(&mut field, DECLARED_TYPE, None);
    field
}

/// Files enforce no `NOT NULL`, at any depth.
pub fn nullable(field: &Field) -> Field {
    #[recursive::recursive]
    fn of(data_type: &DataType) -> DataType {
        match data_type {
            DataType::Array { element, .. } => DataType::Array { element: of(element).into(), contains_null: true },
            DataType::Map { key, value, .. } => {
                DataType::Map { key: of(key).into(), value: of(value).into(), value_contains_null: true }
            }
            DataType::Struct(fields) => DataType::Struct(fields.iter().map(nullable).collect()),
            flat => flat.clone(),
        }
    }
    Field { data_type: of(&field.data_type), nullable: true, ..field.clone() }
}

impl Context<'_> {
    pub fn position(&self, fields: &[Field], name: &str) -> Option<usize> {
        fields.iter().position(|field| self.same(&field.name, name))
    }

    pub fn check_distinct<'n>(&self, mut names: impl Iterator<Item = &'n str>) -> Result<()> {
        let mut seen = HashSet::new();
        match names.find(|name| !seen.insert(self.normal(name))) {
            Some(name) => Err(errors::COLUMN_EXISTS.error(format!("There would be two columns named `{name}`."))),
            None => Ok(()),
        }
    }

    /// Checks the names of nested fields too.
    pub fn check_distinct_fields(&self, fields: &[Field]) -> Result<()> {
        let mut pending = vec![DataType::Struct(fields.into())];
        while let Some(data_type) = pending.pop() {
            match data_type {
                DataType::Struct(fields) => {
                    self.check_distinct(fields.iter().map(|field| &*field.name))?;
                    pending.extend(fields.iter().map(|field| field.data_type.clone()));
                }
                DataType::Array { element, .. } => pending.push((*element).clone()),
                DataType::Map { key, value, .. } => pending.extend([(*key).clone(), (*value).clone()]),
                _ => {}
            }
        }
        Ok(())
    }
}
