//! The facts about a table or a partition, which several statements lay out in their own ways.

use chrono::DateTime;
use fulmen_catalog::{Files, Partition, Properties, SchemaMode, Statistics, View};
use fulmen_storage::store::to_url;
use itertools::Itertools;
use serde_json::Value as Json;

use super::redacted;
use crate::CURRENT_CATALOG;
use crate::catalog::{Body, FileTable, Found};

pub(super) enum Detail {
    Text(String),
    Number(u32),
    Time(i64),
    Names(Vec<String>),
    Pairs(Vec<(String, String)>),
    Statistics(Statistics),
}

pub(super) type Details = Vec<(&'static str, Detail)>;

impl Detail {
    fn of(text: impl Into<String>) -> Self {
        Self::Text(text.into())
    }

    pub fn text(&self) -> String {
        match self {
            Self::Text(text) => text.clone(),
            Self::Number(number) => number.to_string(),
            Self::Time(millis) => time(*millis, "%a %b %d %H:%M:%S UTC %Y"),
            Self::Names(names) => format!("[{}]", names.iter().map(|name| format!("`{name}`")).format(", ")),
            Self::Pairs(pairs) => {
                format!("[{}]", pairs.iter().map(|(key, value)| format!("{key}={value}")).format(", "))
            }
            Self::Statistics(Statistics { bytes, rows: Some(rows), .. }) => format!("{bytes} bytes, {rows} rows"),
            Self::Statistics(Statistics { bytes, .. }) => format!("{bytes} bytes"),
        }
    }

    pub fn json(&self) -> String {
        match self {
            Self::Text(text) => Json::from(text.as_str()).to_string(),
            Self::Number(number) => number.to_string(),
            Self::Time(millis) => time(*millis, "\"%Y-%m-%dT%H:%M:%SZ\""),
            Self::Names(names) => Json::from(names.clone()).to_string(),
            Self::Pairs(pairs) => {
                super::json::object(pairs.iter().map(|(key, value)| (key, Json::from(value.as_str()))))
            }
            Self::Statistics(Statistics { bytes, rows, .. }) => {
                super::json::object([("size_in_bytes", *bytes)].into_iter().chain(rows.map(|rows| ("num_rows", rows))))
            }
        }
    }
}

fn time(millis: i64, format: &str) -> String {
    DateTime::from_timestamp_millis(millis).unwrap_or_default().format(format).to_string()
}

fn properties(label: &'static str, properties: &Properties) -> Option<(&'static str, Detail)> {
    let pairs = properties.iter().map(|(key, value)| (key.clone(), redacted(key, value).to_owned()));
    (!properties.is_empty()).then(|| (label, Detail::Pairs(pairs.collect())))
}

pub(super) fn mode_name(mode: SchemaMode) -> &'static str {
    match mode {
        SchemaMode::Binding => "BINDING",
        SchemaMode::Compensation => "COMPENSATION",
        SchemaMode::TypeEvolution => "TYPE EVOLUTION",
        SchemaMode::Evolution => "EVOLUTION",
    }
}

pub(super) fn kind_name(files: Option<&Files>) -> &'static str {
    files.map_or("VIEW", |files| if files.managed { "MANAGED" } else { "EXTERNAL" })
}

fn creation(millis: i64, files: Option<&Files>) -> Details {
    vec![
        ("Created Time", Detail::Time(millis)),
        ("Last Access", Detail::of("UNKNOWN")),
        ("Created By", Detail::of(concat!("Fulmen ", env!("CARGO_PKG_VERSION")))),
        ("Type", Detail::of(kind_name(files))),
    ]
}

fn of_view(view: &View) -> Details {
    vec![
        ("View Text", Detail::of(&view.text)),
        ("View Original Text", Detail::of(&view.text)),
        ("View Schema Mode", Detail::of(mode_name(view.schema_mode))),
        ("View Catalog and Namespace", Detail::of(format!("{CURRENT_CATALOG}.{}", view.database))),
        ("View Query Output Columns", Detail::Names(view.query_columns.clone())),
    ]
}

pub(super) fn of_buckets(files: &Files) -> Details {
    let Some(buckets) = files.buckets.clone() else { return Vec::new() };
    vec![
        ("Num Buckets", Detail::Number(buckets.count)),
        ("Bucket Columns", Detail::Names(buckets.columns)),
        ("Sort Columns", Detail::Names(buckets.sort_by)),
    ]
}

pub(super) fn of_storage(location: &str, files: &Files) -> Details {
    [("Location", Detail::of(to_url(location)))]
        .into_iter()
        .chain(properties("Storage Properties", &files.options))
        .collect()
}

pub(super) fn of_table(found: &Found) -> Details {
    let comment = |comment: &Option<String>| comment.as_ref().map(|comment| ("Comment", Detail::of(comment)));
    let (name, table) = match found {
        Found::Stored(name, table) => (name, table),
        Found::Temporary(address, view) => {
            let mut details = vec![("Table", Detail::of(&address.name))];
            details.extend(creation(view.created_millis, None).into_iter().chain(comment(&view.comment)));
            if let Body::Query { view, .. } = &view.body {
                details.extend(of_view(view).into_iter().filter(|(label, _)| *label != "View Original Text"));
            }
            return details;
        }
    };
    let files = table.files();
    let mut details = vec![
        ("Catalog", Detail::of(CURRENT_CATALOG)),
        ("Database", Detail::of(&name.database)),
        ("Table", Detail::of(&name.name)),
    ];
    details.extend(creation(table.created_millis, files));
    details.extend(files.map(|files| ("Provider", Detail::of(&files.provider))));
    details.extend(files.into_iter().flat_map(of_buckets).chain(comment(&table.comment)));
    details.extend(table.collation.as_ref().map(|collation| ("Collation", Detail::of(collation))));
    details.extend(table.view().into_iter().flat_map(of_view).chain(properties("Table Properties", &table.properties)));
    if let Some(files) = files {
        details.extend(files.statistics.clone().map(|statistics| ("Statistics", Detail::Statistics(statistics))));
        details.extend(of_storage(&files.location, files));
        if !files.partition_by.is_empty() {
            details.push(("Partition Provider", Detail::of("Catalog")));
            details.push(("Partition Columns", Detail::Names(files.partition_by.clone())));
        }
    }
    details
}

pub(super) fn of_partition(table: &FileTable, values: &[Option<String>], partition: &Partition) -> Details {
    let shown = values.iter().map(|value| value.as_deref().unwrap_or("__HIVE_DEFAULT_PARTITION__").to_owned());
    let mut details =
        vec![("Partition Values", Detail::Pairs(table.files.partition_by.iter().cloned().zip(shown).collect()))];
    details.extend(of_storage(&table.partition_location(values, partition), &table.files));
    details.extend(creation(partition.created_millis, None).into_iter().take(2));
    details.extend(
        partition.statistics.clone().map(|statistics| ("Partition Statistics", Detail::Statistics(statistics))),
    );
    details
}
