//! `DESCRIBE`.

use fulmen_ast::{Describe, Name, PartitionSpec};
use fulmen_catalog::{ColumnStatistics, Table};
use fulmen_common::{Field, Result};
use fulmen_plan::{Column, Value};
use fulmen_storage::store::to_url;
use itertools::Itertools;

use super::details::{self, Details};
use super::{CLUSTERING_COLUMNS, identifier, json, optional, optional_field, redacted, text, text_field, texts};
use crate::catalog::schema::{self, COMMENT, CURRENT_DEFAULT};
use crate::catalog::{Context, FileTable, Found};
use crate::errors::{self, quoted};
use crate::{CURRENT_CATALOG, Query};

const INFO: [&str; 2] = ["info_name", "info_value"];

fn column_row(field: &Field) -> Vec<Value> {
    vec![text(&field.name), text(field.data_type.to_string()), optional(schema::fact(field, COMMENT))]
}

fn row(label: &str, value: &str) -> Vec<Value> {
    vec![text(label), text(value), text("")]
}

fn section(title: &str, details: &Details) -> Vec<Vec<Value>> {
    let shown = details.iter().filter(|(label, _)| *label != "Partition Columns");
    [row("", ""), row(title, "")].into_iter().chain(shown.map(|(label, detail)| row(label, &detail.text()))).collect()
}

fn column_table(rows: Vec<Vec<Value>>) -> Query {
    Query::constant(&[text_field("col_name"), text_field("data_type"), optional_field("comment")], rows)
}

pub(super) fn clustering(table: &Table) -> Vec<Name> {
    table.properties.get(CLUSTERING_COLUMNS).and_then(|json| serde_json::from_str(json).ok()).unwrap_or_default()
}

impl Context<'_> {
    pub(crate) fn describe(&self, describe: Describe) -> Result<Query> {
        match describe {
            Describe::Query(query) => {
                let fields = self.plan(&query)?.output().iter().map(Column::field).collect_vec();
                Ok(column_table(fields.iter().map(column_row).collect()))
            }
            Describe::Table { table, partition, extended, json } => {
                self.describe_table(&table, &partition, extended, json)
            }
            Describe::Column { table, column, extended } => self.describe_column(&table, &column, extended),
            Describe::Database { name, extended } => self.describe_database(&name, extended),
            Describe::Function { name, extended } => self.describe_function(&name, extended),
        }
    }

    pub(super) fn partition_details(&self, table: &FileTable, spec: &PartitionSpec) -> Result<Details> {
        let (values, partitions) = (self.full_values(table, spec)?, self.snapshot()?.partitions(&table.name));
        Ok(details::of_partition(table, &values, partitions.get(&values).ok_or_else(|| table.no_partition(&values))?))
    }

    fn describe_table(&self, name: &[String], spec: &PartitionSpec, extended: bool, as_json: bool) -> Result<Query> {
        let found = self.find(name)?;
        if found.is_view() && !spec.is_empty() {
            return Err(errors::FORBIDDEN.error(format!("{} is a view, which has no partitions.", quoted(name))));
        }
        let fields = self.fields_of(&found)?;
        let table = (!found.is_view()).then(|| self.file_table(name, "DESCRIBE")).transpose()?;
        let partition =
            table.as_ref().filter(|_| !spec.is_empty()).map(|table| self.partition_details(table, spec)).transpose()?;
        if as_json {
            let storage = |FileTable { files, .. }: &FileTable| {
                details::of_buckets(files).into_iter().chain(details::of_storage(&files.location, files))
            };
            let first = partition.unwrap_or_else(|| table.iter().flat_map(storage).collect());
            let details = first.into_iter().chain(details::of_table(&found)).collect();
            return Ok(texts(["json_metadata"], [[json::table(&found, &fields, details)]]));
        }
        let mut rows = fields.iter().map(column_row).collect_vec();
        if let Some(table) = &table {
            let partition_by = table.files.partition_by.iter().map(|column| vec![column.clone()]).collect();
            for (title, columns) in
                [("# Partition Information", partition_by), ("# Clustering Information", clustering(&table.entry))]
            {
                let listed =
                    columns.iter().filter_map(|column: &Name| self.nested_field(&fields, column)).collect_vec();
                if !listed.is_empty() {
                    rows.extend([row(title, ""), ["# col_name", "data_type", "comment"].map(text).to_vec()]);
                    rows.extend(listed.iter().map(column_row));
                }
            }
        }
        match (&found, table.zip(partition)) {
            (Found::Temporary(..), _) => return Ok(column_table(rows)),
            _ if !extended => {}
            (_, None) => rows.extend(section("# Detailed Table Information", &details::of_table(&found))),
            (_, Some((FileTable { files, .. }, partition))) => {
                let names =
                    details::of_table(&found).into_iter().filter(|(label, _)| ["Database", "Table"].contains(label));
                rows.extend(section("# Detailed Partition Information", &names.chain(partition).collect()));
                let storage =
                    details::of_buckets(&files).into_iter().chain(details::of_storage(&files.location, &files));
                rows.extend(section("# Storage Information", &storage.collect()));
            }
        }
        let default = |field: &Field| {
            Some(vec![
                text(&field.name),
                text(field.data_type.to_string()),
                text(schema::fact(field, CURRENT_DEFAULT)?),
            ])
        };
        let defaults = fields.iter().filter_map(default).collect_vec();
        if !defaults.is_empty() {
            rows.extend(section("# Column Default Values", &Vec::new()).into_iter().chain(defaults));
        }
        Ok(column_table(rows))
    }

    /// The field at a path of names, under the whole path as its name.
    fn nested_field(&self, fields: &[Field], path: &[String]) -> Option<Field> {
        let (first, rest) = path.split_first()?;
        let field = &fields[self.position(fields, first)?];
        match (&field.data_type, rest) {
            (_, []) => Some(field.clone()),
            (fulmen_common::DataType::Struct(fields), _) => {
                let name = path.iter().map(|part| identifier(part)).join(".").into();
                self.nested_field(fields, rest).map(|field| Field { name, ..field })
            }
            _ => None,
        }
    }

    fn describe_column(&self, table: &[String], column: &[String], extended: bool) -> Result<Query> {
        let found = self.find(table)?;
        let (fields, full_name) = (self.fields_of(&found)?, found.full_name());
        let (name, qualifier) = column.split_last().ok_or_else(|| errors::no_table(quoted(table)))?;
        let qualifies = qualifier.len() <= full_name.len()
            && qualifier.iter().rev().zip(full_name.iter().rev()).all(|(a, b)| self.same(a, b));
        let field = match self.position(&fields, name).filter(|_| qualifies) {
            Some(position) => &fields[position],
            None if self.nested_field(&fields, column).is_some() => {
                return Err(errors::NOT_ALLOWED.error("DESCRIBE takes no nested field."));
            }
            None => {
                return Err(errors::COLUMN_NOT_FOUND.error(format!(
                    "{} has no column {}.",
                    quoted(table),
                    quoted(column)
                )));
            }
        };
        let mut rows = vec![
            ("col_name", Some(field.name.to_string())),
            ("data_type", Some(field.data_type.to_string())),
            ("comment", schema::fact(field, COMMENT)),
        ];
        if extended {
            let statistics = match &found {
                Found::Stored(_, table) => {
                    table.files().and_then(|files| files.statistics.as_ref()?.columns.get(&*field.name))
                }
                Found::Temporary(..) => None,
            };
            let ColumnStatistics { min, max, nulls, distinct, average_length, max_length } =
                statistics.cloned().unwrap_or_default();
            let labels = ["min", "max", "num_nulls", "distinct_count", "avg_col_len", "max_col_len", "histogram"];
            rows.extend(labels.into_iter().zip([min, max, nulls, distinct, average_length, max_length, None]));
            rows.extend(schema::fact(field, CURRENT_DEFAULT).map(|default| ("default", Some(default))));
        }
        Ok(texts(
            INFO,
            rows.into_iter().map(|(label, value)| [label.to_owned(), value.unwrap_or_else(|| "NULL".into())]),
        ))
    }

    fn describe_database(&self, name: &[String], extended: bool) -> Result<Query> {
        let (name, snapshot) = (self.database_name(name)?, self.snapshot()?);
        let location = to_url(self.warehouse().database_location(&snapshot, &name)?);
        let database = snapshot.database(&name).cloned().unwrap_or_default();
        let pairs =
            database.properties.iter().map(|(key, value)| format!("({key},{})", redacted(key, value))).join(", ");
        let rows = [
            ("Catalog Name", Some(CURRENT_CATALOG.to_owned())),
            ("Namespace Name", Some(name)),
            ("Comment", Some(database.comment.unwrap_or_default())),
            ("Location", Some(location)),
            ("Owner", self.text_of(self.typer().call("current_user", Vec::new())?)?),
            ("Collation", database.collation),
            ("Properties", extended.then(|| if pairs.is_empty() { pairs } else { format!("({pairs})") })),
        ];
        Ok(texts(INFO, rows.into_iter().filter_map(|(label, value)| Some([label.to_owned(), value?]))))
    }
}
