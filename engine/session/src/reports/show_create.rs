//! `SHOW CREATE TABLE`.

use fulmen_catalog::{Files, ObjectName, Properties, Table, TableKind, View};
use fulmen_common::{DataType, Field, Result};
use fulmen_storage::store::to_url;
use itertools::Itertools;

use super::describe::clustering;
use super::details::mode_name;
use super::{CLUSTERING_COLUMNS, identifier, redacted, string_literal};
use crate::CURRENT_CATALOG;
use crate::catalog::schema::{COMMENT, CURRENT_DEFAULT, fact};
use crate::catalog::{Context, Found};
use crate::errors::{self, quoted};

impl Context<'_> {
    pub(super) fn create_statement(&self, name: &[String], as_serde: bool) -> Result<String> {
        let found = self.find(name)?;
        let Found::Stored(name, table) = &found else {
            return Err(errors::EXPECT_PERMANENT_VIEW.error(format!("{} is a temporary view.", quoted(name))));
        };
        let clauses = match &table.kind {
            TableKind::Files(_) if as_serde => return Err(errors::SHOW_AS_SERDE.error(format!("{name} has no SerDe."))),
            TableKind::Files(files) => table_clauses(name, table, files, &self.fields_of(&found)?),
            TableKind::View(view) => view_clauses(name, table, view, &self.fields_of(&found)?),
        };
        Ok(clauses.into_iter().flatten().map(|clause| clause + "\n").collect())
    }
}

fn lines(items: impl IntoIterator<Item = String>) -> String {
    format!("(\n  {})", items.into_iter().format(",\n  "))
}

fn names(names: &[String]) -> String {
    names.iter().map(|name| identifier(name)).join(", ")
}

fn pairs(clause: &str, properties: &Properties) -> Option<String> {
    let pair = |(key, value): (&String, &String)| {
        format!("{} = {}", string_literal(key), string_literal(redacted(key, value)))
    };
    (!properties.is_empty()).then(|| format!("{clause} {}", lines(properties.iter().map(pair))))
}

fn comment(comment: &str) -> String {
    format!("COMMENT {}", string_literal(comment))
}

fn table_clauses(name: &ObjectName, table: &Table, files: &Files, fields: &[Field]) -> Vec<Option<String>> {
    let column = |field: &Field| {
        let default = fact(field, CURRENT_DEFAULT).map(|text| format!("DEFAULT {text}"));
        let start = [identifier(&field.name), type_text(&field.data_type)];
        start.into_iter().chain(default).chain(fact(field, COMMENT).as_deref().map(comment)).join(" ")
    };
    let (database, name, buckets) = (identifier(&name.database), identifier(&name.name), files.buckets.as_ref());
    let clustered =
        clustering(table).iter().map(|column| column.iter().map(|part| identifier(part)).join(".")).join(", ");
    let mut properties = table.properties.clone();
    properties.remove(CLUSTERING_COLUMNS);
    vec![
        Some(format!("CREATE TABLE {CURRENT_CATALOG}.{database}.{name} {}", lines(fields.iter().map(column)))),
        Some(format!("USING {}", files.provider)),
        pairs("OPTIONS", &files.options),
        (!files.partition_by.is_empty()).then(|| format!("PARTITIONED BY ({})", names(&files.partition_by))),
        (!clustered.is_empty()).then(|| format!("CLUSTER BY ({clustered})")),
        buckets.map(|buckets| format!("CLUSTERED BY ({})", names(&buckets.columns))),
        buckets
            .filter(|buckets| !buckets.sort_by.is_empty())
            .map(|buckets| format!("SORTED BY ({})", names(&buckets.sort_by))),
        buckets.map(|buckets| format!("INTO {} BUCKETS", buckets.count)),
        table.comment.as_deref().map(comment),
        table.collation.as_ref().map(|collation| format!("DEFAULT COLLATION {collation}")),
        (!files.managed).then(|| format!("LOCATION {}", string_literal(&to_url(&files.location)))),
        pairs("TBLPROPERTIES", &properties),
    ]
}

fn view_clauses(name: &ObjectName, table: &Table, view: &View, fields: &[Field]) -> Vec<Option<String>> {
    let column = |field: &Field| {
        [identifier(&field.name)].into_iter().chain(fact(field, COMMENT).as_deref().map(comment)).join(" ")
    };
    let (database, name) = (identifier(&name.database), identifier(&name.name));
    vec![
        Some(format!("CREATE VIEW {database}.{name} {}", lines(fields.iter().map(column)))),
        table.comment.as_deref().map(comment),
        pairs("TBLPROPERTIES", &table.properties),
        Some(format!("WITH SCHEMA {}", mode_name(view.schema_mode))),
        Some(format!("AS {}", view.text)),
    ]
}

/// Every string names its collation, so that no default can change it.
#[recursive::recursive]
fn type_text(data_type: &DataType) -> String {
    match data_type {
        DataType::Collated(collation) => format!("STRING COLLATE {collation}"),
        _ if data_type.is_string() => format!("{} COLLATE UTF8_BINARY", data_type.sql()),
        DataType::Array { element, .. } => format!("ARRAY<{}>", type_text(element)),
        DataType::Map { key, value, .. } => format!("MAP<{}, {}>", type_text(key), type_text(value)),
        DataType::Struct(fields) => {
            let field = |field: &Field| format!("{}: {}", identifier(&field.name), type_text(&field.data_type));
            format!("STRUCT<{}>", fields.iter().map(field).format(", "))
        }
        _ => data_type.sql(),
    }
}
