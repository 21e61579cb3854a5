//! The questions of `spark.catalog` that no statement answers in the same form.

use fulmen_ast::Name;
use fulmen_common::{DataType, Field, Result};
use fulmen_plan::Value;
use fulmen_storage::store::to_url;
use tokio_util::sync::CancellationToken;

use super::describe::clustering;
use super::details::kind_name;
use super::functions::{Listed, Source};
use super::{flag_field, optional, optional_field, text, texts};
use crate::catalog::{Context, Found, matcher, schema};
use crate::{CURRENT_CATALOG, Query, Session};

pub enum Inquiry {
    Catalogs { pattern: Option<String> },
    CurrentDatabase,
    Databases { pattern: Option<String> },
    Database(Name),
    HasDatabase(Name),
    Tables { database: Option<Name>, pattern: Option<String>, views_only: bool },
    Table(Name),
    HasTable(Name),
    Columns(Name),
    Functions { database: Option<Name>, pattern: Option<String> },
    Function(Name),
    HasFunction(Name),
}

impl Session {
    pub fn inquire(&self, inquiry: Inquiry, cancel: &CancellationToken) -> Result<Query> {
        let context = self.context(cancel);
        Ok(match inquiry {
            Inquiry::Catalogs { pattern } => {
                let row =
                    matcher(pattern.as_deref())(CURRENT_CATALOG).then(|| vec![text(CURRENT_CATALOG), Value::Null]);
                Query::constant(&["name", "description"].map(optional_field), row.into_iter().collect())
            }
            Inquiry::CurrentDatabase => texts(["value"], [[&context.database]]),
            Inquiry::Databases { pattern } => context.databases(matcher(pattern.as_deref()))?,
            Inquiry::Database(name) => {
                let wanted = context.existing_database(Some(&name))?;
                context.databases(|name| name == wanted)?
            }
            Inquiry::HasDatabase(name) => {
                let snapshot = context.snapshot()?;
                Query::flag(context.database_name(&name).is_ok_and(|name| snapshot.database(&name).is_some()))
            }
            Inquiry::Tables { database, pattern, views_only } => {
                let listed = context.list(database.as_deref(), pattern.as_deref())?;
                objects("tableType", listed.iter().filter(|found| !views_only || found.is_view()).map(table_row))
            }
            Inquiry::Table(name) => objects("tableType", [table_row(&context.find(&name)?)]),
            Inquiry::HasTable(name) => {
                let is_name = context.names().address(&name).is_some() || context.object_name(&name).is_ok();
                Query::flag(is_name && context.names().find(&name)?.is_some())
            }
            Inquiry::Columns(name) => context.columns(&context.find(&name)?)?,
            Inquiry::Functions { database, pattern } => objects(
                "className",
                context.list_functions(database.as_deref(), pattern.as_deref())?.iter().map(function_row),
            ),
            Inquiry::Function(name) => objects("className", [function_row(&context.find_function(&name)?)]),
            Inquiry::HasFunction(name) => Query::flag(context.function(&name)?.is_some()),
        })
    }
}

impl Query {
    /// The answer to a question of yes or no.
    pub fn flag(value: bool) -> Self {
        Self::constant(&[flag_field("value")], vec![vec![Value::Boolean(value)]])
    }
}

fn objects(kind: &str, rows: impl IntoIterator<Item = Vec<Value>>) -> Query {
    let namespace =
        Field::new("namespace", DataType::Array { element: DataType::String.into(), contains_null: true }, true);
    let [name, catalog, description, kind] = ["name", "catalog", "description", kind].map(optional_field);
    Query::constant(
        &[name, catalog, namespace, description, kind, flag_field("isTemporary")],
        rows.into_iter().collect(),
    )
}

fn table_row(found: &Found) -> Vec<Value> {
    let (database, name) = found.listed_as();
    let (catalog, comment, kind) = match found {
        Found::Temporary(_, view) => (None, &view.comment, "TEMPORARY"),
        Found::Stored(_, table) => (Some(CURRENT_CATALOG), &table.comment, kind_name(table.files())),
    };
    let namespace = Value::List([database].into_iter().filter(|database| !database.is_empty()).map(text).collect());
    vec![
        text(name),
        optional(catalog),
        namespace,
        optional(comment.as_ref()),
        text(kind),
        Value::Boolean(found.is_temporary()),
    ]
}

fn function_row(function: &Listed) -> Vec<Value> {
    let (catalog, namespace) = match &function.source {
        Source::Stored { database, .. } => (text(CURRENT_CATALOG), Value::List([text(database)].into())),
        _ => (Value::Null, Value::Null),
    };
    let is_temporary = Value::Boolean(catalog.is_null());
    vec![text(&function.name), catalog, namespace, optional(function.comment()), Value::Null, is_temporary]
}

impl Context<'_> {
    fn databases(&self, wanted: impl Fn(&str) -> bool) -> Result<Query> {
        let (snapshot, mut rows) = (self.snapshot()?, Vec::new());
        for (name, database) in snapshot.databases().filter(|(name, _)| wanted(name)) {
            let location = to_url(self.warehouse().database_location(&snapshot, name)?);
            rows.push(
                [name, CURRENT_CATALOG, database.comment.as_deref().unwrap_or_default(), &location].map(text).to_vec(),
            );
        }
        Ok(Query::constant(&["name", "catalog", "description", "locationUri"].map(optional_field), rows))
    }

    fn columns(&self, found: &Found) -> Result<Query> {
        let mut roles: [Vec<String>; 3] = Default::default();
        if let Found::Stored(_, table) = found
            && let Some(files) = table.files().cloned()
        {
            let clustered = clustering(table).iter().map(|column| column.join(".")).collect();
            roles = [files.partition_by, files.buckets.map(|buckets| buckets.columns).unwrap_or_default(), clustered];
        }
        let row = |field: &Field| {
            let start = [
                text(&field.name),
                optional(schema::fact(field, schema::COMMENT)),
                text(schema::exposed(field).data_type.to_string()),
            ];
            let roles = roles.iter().map(|columns| columns.iter().any(|column| **column == *field.name));
            start.into_iter().chain([field.nullable].into_iter().chain(roles).map(Value::Boolean)).collect()
        };
        let flags = ["nullable", "isPartition", "isBucket", "isCluster"].map(flag_field);
        let fields = [&["name", "description", "dataType"].map(optional_field)[..], &flags].concat();
        Ok(Query::constant(&fields, self.fields_of(found)?.iter().map(row).collect()))
    }
}
