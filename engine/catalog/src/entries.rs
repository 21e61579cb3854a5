//! What the catalog stores. These types' JSON is the stored format.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub type Properties = BTreeMap<String, String>;

/// A value for each partition column, cast to a string.
pub type PartitionValues = Vec<Option<String>>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Database {
    /// Without one, its tables lie in the warehouse directory itself.
    pub location: Option<String>,
    pub comment: Option<String>,
    pub collation: Option<String>,
    pub properties: Properties,
}

/// A table or a view.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    /// Tells it from another that had or will have its name.
    pub id: String,
    /// A struct in Spark's JSON form, with partition columns last. Comments and defaults are field metadata.
    pub schema: serde_json::Value,
    pub comment: Option<String>,
    pub collation: Option<String>,
    pub properties: Properties,
    pub created_millis: i64,
    pub kind: TableKind,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum TableKind {
    Files(Files),
    View(View),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Files {
    pub provider: String,
    pub location: String,
    /// Dropping the table deletes its files.
    pub managed: bool,
    pub options: Properties,
    pub partition_by: Vec<String>,
    pub buckets: Option<Buckets>,
    pub statistics: Option<Statistics>,
    /// The statement that creates it has taken the name, and has not yet written the rows.
    pub incomplete: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buckets {
    pub count: u32,
    pub columns: Vec<String>,
    pub sort_by: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub text: String,
    /// The current database, and the settings, that give the text its meaning.
    pub database: String,
    pub settings: Properties,
    /// For each of the view's columns, the query's column that it shows.
    pub query_columns: Vec<String>,
    pub schema_mode: SchemaMode,
}

/// What a view does when its query's columns change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SchemaMode {
    /// Keeps its types, by casts that lose nothing.
    Binding,
    /// Keeps its types, by any cast.
    Compensation,
    /// Takes the new types.
    TypeEvolution,
    /// Takes the new names and types.
    Evolution,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Partition {
    /// Without one, it lies in the folder that its values name, under the table's location.
    pub location: Option<String>,
    pub created_millis: i64,
    pub statistics: Option<Statistics>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Statistics {
    pub bytes: u64,
    pub rows: Option<u64>,
    pub columns: BTreeMap<String, ColumnStatistics>,
}

/// Each value is cast to a string.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct ColumnStatistics {
    pub min: Option<String>,
    pub max: Option<String>,
    pub nulls: Option<String>,
    pub distinct: Option<String>,
    pub average_length: Option<String>,
    pub max_length: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Function {
    pub comment: Option<String>,
    pub definition: String,
    /// The current database, and the settings, that give the definition its meaning.
    pub namespace: String,
    pub settings: Properties,
    pub created_millis: i64,
}

impl Table {
    pub fn fresh_id() -> String {
        uuid::Uuid::new_v4().to_string()
    }

    pub fn files(&self) -> Option<&Files> {
        match &self.kind {
            TableKind::Files(files) => Some(files),
            TableKind::View(_) => None,
        }
    }

    pub fn view(&self) -> Option<&View> {
        match &self.kind {
            TableKind::View(view) => Some(view),
            TableKind::Files(_) => None,
        }
    }
}
