//! `DESCRIBE EXTENDED .. AS JSON`. Keys have Spark's order, so objects are put together as text.

use std::fmt::Display;

use fulmen_common::{DataType, Field};
use itertools::Itertools;
use serde_json::Value as Json;

use super::details::{Detail, Details};
use crate::catalog::{Found, schema};

/// The values are JSON already.
pub(super) fn object(members: impl IntoIterator<Item = (impl AsRef<str>, impl Display)>) -> String {
    format!("{{{}}}", members.into_iter().map(|(key, value)| format!("{}:{value}", string(key.as_ref()))).format(","))
}

fn string(text: &str) -> String {
    Json::from(text).to_string()
}

pub(super) fn table(found: &Found, fields: &[Field], details: Details) -> String {
    let name = found.full_name();
    let (catalog, database, table) = match &name[..] {
        [catalog, database, table] => (catalog.as_str(), database.as_str(), table.as_str()),
        [database, table] => ("system", database.as_str(), table.as_str()),
        _ => ("system", "session", name.last().map_or("", String::as_str)),
    };
    let mut members = vec![
        ("table_name".to_owned(), string(table)),
        ("catalog_name".to_owned(), string(catalog)),
        ("namespace".to_owned(), format!("[{}]", string(database))),
        ("schema_name".to_owned(), string(database)),
        ("columns".to_owned(), columns(fields)),
    ];
    let details = details.into_iter().filter(|(label, _)| !["Catalog", "Database", "Table"].contains(label));
    members.extend(details.map(|(label, detail)| (label.to_lowercase().replace(' ', "_"), detail.json())));
    if let Found::Stored(_, table) = found
        && let Some(view) = table.view()
    {
        let settings = Detail::Pairs(view.settings.clone().into_iter().collect());
        members.push(("view_creation_spark_configuration".to_owned(), settings.json()));
    }
    members.push(("collation".to_owned(), string("UTF8_BINARY")));
    object(members.into_iter().unique_by(|(key, _)| key.clone()))
}

fn columns(fields: &[Field]) -> String {
    let column = |field: &Field| {
        let always = [
            ("name", string(&field.name)),
            ("type", data_type(&field.data_type)),
            ("nullable", field.nullable.to_string()),
        ];
        let facts = [("comment", schema::COMMENT), ("default", schema::CURRENT_DEFAULT)].into_iter();
        object(
            always
                .into_iter()
                .chain(facts.filter_map(|(label, key)| Some((label, string(&schema::fact(field, key)?))))),
        )
    };
    format!("[{}]", fields.iter().map(column).format(","))
}

#[recursive::recursive]
fn data_type(of: &DataType) -> String {
    let units = |start: &dyn std::fmt::Debug, end: &dyn std::fmt::Debug| {
        [("start_unit", start), ("end_unit", end)]
            .map(|(key, unit)| (key, string(&format!("{unit:?}").to_lowercase())))
            .to_vec()
    };
    let simple = of.to_string();
    let (name, parts) = match of {
        DataType::Collated(collation) => ("string", vec![("collation", string(collation))]),
        _ if of.is_string() => ("string", vec![("collation", string("UTF8_BINARY"))]),
        DataType::Timestamp => ("timestamp_ltz", Vec::new()),
        DataType::Decimal(precision, scale) => {
            ("decimal", vec![("precision", precision.to_string()), ("scale", scale.to_string())])
        }
        DataType::YearMonthInterval(start, end) => ("interval", units(start, end)),
        DataType::DayTimeInterval(start, end) => ("interval", units(start, end)),
        DataType::Array { element, contains_null } => {
            ("array", vec![("element_type", data_type(element)), ("element_nullable", contains_null.to_string())])
        }
        DataType::Map { key, value, value_contains_null: nulls } => (
            "map",
            vec![("key_type", data_type(key)), ("value_type", data_type(value)), ("value_nullable", nulls.to_string())],
        ),
        DataType::Struct(fields) => ("struct", vec![("fields", columns(fields))]),
        _ => (simple.as_str(), Vec::new()),
    };
    object([("name", string(name))].into_iter().chain(parts))
}
