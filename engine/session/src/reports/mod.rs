//! What `SHOW`, `DESCRIBE` and `spark.catalog` tell about the catalog, in Spark's layouts.

mod describe;
mod details;
mod functions;
mod inquiries;
mod json;
mod show;
mod show_create;
mod tree;

use fulmen_common::{DataType, Field, Result};
use fulmen_plan::{Column, Value};
pub use inquiries::Inquiry;
pub use tree::schema_tree;

use crate::Query;
use crate::catalog::{Context, FileTable, Found, schema};

/// The table property that holds the `CLUSTER BY` columns, as JSON.
pub(crate) const CLUSTERING_COLUMNS: &str = "clusteringColumns";

/// A key or a value with one of these is hidden.
const SENSITIVE: &[&str] = &["secret", "password", "token", "access.key", "accesskey", "private.key", "credential"];

pub(crate) fn text(value: impl AsRef<str>) -> Value {
    Value::String(value.as_ref().into())
}

fn optional(value: Option<impl AsRef<str>>) -> Value {
    value.map_or(Value::Null, text)
}

pub(crate) fn text_field(name: &str) -> Field {
    Field::new(name, DataType::String, false)
}

fn optional_field(name: &str) -> Field {
    Field::new(name, DataType::String, true)
}

fn flag_field(name: &str) -> Field {
    Field::new(name, DataType::Boolean, false)
}

/// A result whose cells are all strings.
fn texts<const N: usize, T: AsRef<str>>(names: [&str; N], rows: impl IntoIterator<Item = [T; N]>) -> Query {
    Query::constant(&names.map(text_field), rows.into_iter().map(|row| row.map(text).to_vec()).collect())
}

pub(crate) fn redacted<'a>(key: &str, value: &'a str) -> &'a str {
    let both = format!("{key} {value}").to_lowercase();
    let is_url = key.to_lowercase().contains("url");
    if is_url || SENSITIVE.iter().any(|word| both.contains(word)) { "*********(redacted)" } else { value }
}

pub(crate) fn string_literal(value: &str) -> String {
    format!("'{}'", value.replace('\\', "\\\\").replace('\'', "\\'"))
}

/// With backquotes only if it needs them.
pub fn identifier(name: &str) -> String {
    let is_plain =
        name.starts_with(|c: char| !c.is_ascii_digit()) && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    if is_plain { name.to_owned() } else { crate::errors::quoted(&[name.to_owned()]) }
}

impl Context<'_> {
    /// The columns of a table or a view, with their declared types.
    pub(crate) fn fields_of(&self, found: &Found) -> Result<Vec<Field>> {
        use fulmen_catalog::SchemaMode::{Evolution, TypeEvolution};
        let fields = match found {
            Found::Temporary(_, view) => view.fields.clone(),
            Found::Stored(name, table) => {
                let evolves = match table.view() {
                    Some(view) => matches!(view.schema_mode, Evolution | TypeEvolution),
                    None => FileTable::new(name.clone(), table.clone())?.is_delta(),
                };
                if !evolves {
                    schema::fields_of(table)?
                } else {
                    let plan = self.plan(&fulmen_ast::RelationKind::Table(found.full_name()).into())?;
                    plan.output().iter().map(Column::field).collect()
                }
            }
        };
        Ok(fields.iter().map(schema::declared).collect())
    }
}
