//! `SHOW`.

use fulmen_ast::{PartitionSpec, Show};
use fulmen_catalog::ObjectName;
use fulmen_common::{Field, Result};
use fulmen_plan::Value;
use fulmen_storage::partition_path;
use itertools::Itertools;
use serde_json::json;

use super::details::{self, Details};
use super::{flag_field, identifier, json, redacted, schema_tree, text, text_field, texts};
use crate::catalog::{Address, Context, Found, matcher, schema};
use crate::errors::{self, quoted};
use crate::{CURRENT_CATALOG, GLOBAL_NAMESPACE, Query};

impl Found {
    /// The namespace, which is empty for a session's temporary view, and the name.
    pub(super) fn listed_as(&self) -> (&str, &str) {
        match self {
            Self::Temporary(Address { global, name }, _) => (if *global { GLOBAL_NAMESPACE } else { "" }, name),
            Self::Stored(name, _) => (&name.database, &name.name),
        }
    }

    pub(super) fn is_temporary(&self) -> bool {
        matches!(self, Self::Temporary(..))
    }

    fn row(&self) -> Vec<Value> {
        vec![text(self.listed_as().0), text(self.listed_as().1), Value::Boolean(self.is_temporary())]
    }
}

fn listing_fields(name: &str) -> Vec<Field> {
    vec![text_field("namespace"), text_field(name), flag_field("isTemporary")]
}

impl Context<'_> {
    pub(crate) fn show(&self, show: Show) -> Result<Query> {
        Ok(match show {
            Show::Catalogs { pattern } => {
                texts(["catalog"], matcher(pattern.as_deref())(CURRENT_CATALOG).then_some([CURRENT_CATALOG]))
            }
            Show::CurrentDatabase => texts(["catalog", "namespace"], [[CURRENT_CATALOG, &identifier(&self.database)]]),
            Show::Databases { parent, pattern } => {
                let (snapshot, matches) = (self.snapshot()?, matcher(pattern.as_deref()));
                // A database holds no others.
                let inside = parent.filter(|parent| !self.same(&parent.join("."), CURRENT_CATALOG));
                let inside = inside.map(|parent| self.existing_database(Some(&parent))).transpose()?;
                let names = snapshot.databases().filter(|(name, _)| inside.is_none() && matches(name));
                texts(["namespace"], names.map(|(name, _)| [identifier(name)]))
            }
            Show::Tables { database, pattern, json: false } => {
                let tables = self.list(database.as_deref(), pattern.as_deref())?;
                Query::constant(&listing_fields("tableName"), tables.iter().map(Found::row).collect())
            }
            Show::Tables { database, pattern, json: true } => {
                let table = |found: &Found| {
                    let (database, name) = found.listed_as();
                    let namespace = json!([database].into_iter().filter(|database| !database.is_empty()).collect_vec());
                    json::object([
                        ("name", json!(name)),
                        ("namespace", namespace),
                        ("isTemporary", json!(found.is_temporary())),
                    ])
                };
                let tables = self.list(database.as_deref(), pattern.as_deref())?.iter().map(table).join(",");
                texts(["json_metadata"], [[json::object([("tables", format!("[{tables}]"))])]])
            }
            Show::Views { database, pattern } => {
                let tables = self.list(database.as_deref(), pattern.as_deref())?;
                Query::constant(
                    &listing_fields("viewName"),
                    tables.iter().filter(|found| found.is_view()).map(Found::row).collect(),
                )
            }
            Show::TableDetails { database, pattern, partition } => {
                self.show_details(database.as_deref(), &pattern, &partition)?
            }
            Show::Columns { table, database } => self.show_columns(table, database)?,
            Show::Partitions { table, partition } => self.show_partitions(&table, &partition)?,
            Show::Properties { table, key } => self.show_properties(&table, key)?,
            Show::CreateTable { table, as_serde } => {
                texts(["createtab_stmt"], [[self.create_statement(&table, as_serde)?]])
            }
            Show::Functions { database, pattern, user, system } => {
                let functions = self.list_functions(database.as_deref(), pattern.as_deref())?;
                let wanted = functions.iter().filter(|function| if function.is_built_in() { system } else { user });
                texts(["function"], wanted.map(|function| [function.full_name()]).sorted().dedup())
            }
            Show::Collations { pattern } => self.show_collations(pattern.as_deref()),
        })
    }

    /// A database's tables and views, and then the session's temporary views.
    pub(super) fn list(&self, database: Option<&[String]>, pattern: Option<&str>) -> Result<Vec<Found>> {
        let temporary = |global: bool| {
            self.views(global)
                .iter()
                .map(move |(name, view)| Found::Temporary(Address { global, name: name.clone() }, view.clone()))
        };
        let mut listed: Vec<_> = match database {
            Some([name]) if name.eq_ignore_ascii_case(GLOBAL_NAMESPACE) => temporary(true).collect(),
            _ => {
                let (database, snapshot) = (self.existing_database(database)?, self.snapshot()?);
                let name = |name: &str| ObjectName { database: database.clone(), name: name.into() };
                snapshot.tables(&database).map(|(table, entry)| Found::Stored(name(table), entry.clone())).collect()
            }
        };
        let matches = matcher(pattern);
        listed.extend(temporary(false));
        listed.retain(|found| matches(found.listed_as().1));
        Ok(listed)
    }

    fn show_details(&self, database: Option<&[String]>, pattern: &str, spec: &PartitionSpec) -> Result<Query> {
        let lines =
            |details: Details| details.iter().map(|(label, detail)| format!("{label}: {}\n", detail.text())).join("");
        let mut rows = Vec::new();
        if spec.is_empty() {
            for found in self.list(database, Some(pattern))? {
                let fields = self.fields_of(&found)?.iter().map(schema::exposed).collect();
                let information = lines(details::of_table(&found)) + "Schema: " + &schema_tree(fields, usize::MAX);
                rows.push([found.row(), vec![text(information + "\n")]].concat());
            }
        } else {
            let name = [self.existing_database(database)?, pattern.to_owned()];
            let information = lines(self.partition_details(&self.file_table(&name, "SHOW TABLE EXTENDED")?, spec)?);
            rows.push([self.find(&name)?.row(), vec![text(information)]].concat());
        }
        Ok(Query::constant(&[listing_fields("tableName"), vec![text_field("information")]].concat(), rows))
    }

    fn show_columns(&self, mut table: Vec<String>, database: Option<Vec<String>>) -> Result<Query> {
        match (database, &table[..]) {
            (Some(database), [_]) => table = [database, table].concat(),
            (Some(database), [.., own, _]) if !database.last().is_some_and(|given| self.same(given, own)) => {
                let message = format!("{} is not in {}.", quoted(&table), quoted(&database));
                return Err(errors::CONFLICTING_NAMESPACE.error(message));
            }
            _ => {}
        }
        Ok(texts(["col_name"], self.fields_of(&self.find(&table)?)?.into_iter().map(|field| [field.name])))
    }

    fn show_partitions(&self, name: &[String], spec: &PartitionSpec) -> Result<Query> {
        let table = self.file_table(name, "SHOW PARTITIONS")?;
        if !table.tracks_partitions() {
            return Err(
                errors::NO_PARTITION_SCHEMA.error(format!("The catalog lists no partitions for {}.", table.name))
            );
        }
        let selection = self.selection(&table.fields, &table.files.partition_by, spec)?;
        let partitions = self.snapshot()?.partitions(&table.name);
        let selected = partitions.keys().filter(|values| selection.matches(values));
        Ok(texts(["partition"], selected.map(|values| [partition_path(&table.files.partition_by, values)]).sorted()))
    }

    fn show_properties(&self, name: &[String], key: Option<String>) -> Result<Query> {
        let found = self.find(name)?;
        let rows = match (&found, &key) {
            (Found::Temporary(..), _) => Vec::new(),
            (Found::Stored(_, table), None) => {
                table.properties.iter().map(|(key, value)| [key, redacted(key, value)].map(str::to_owned)).collect()
            }
            (Found::Stored(_, table), Some(key)) => {
                let missing = || format!("Table {} does not have property: {key}", found.full_name().join("."));
                vec![[key.clone(), table.properties.get(key).map_or_else(missing, |value| redacted(key, value).into())]]
            }
        };
        Ok(texts(["key", "value"], rows))
    }

    fn show_collations(&self, pattern: Option<&str>) -> Query {
        use fulmen_common::collation::{Collation, Order};
        let (matches, sensitive) = (matcher(pattern), |ignores| if ignores { "INSENSITIVE" } else { "SENSITIVE" });
        let row = |collation: Collation| {
            vec![
                text(collation.to_string()),
                super::optional(collation.language()),
                super::optional(collation.country()),
                text(format!("ACCENT_{}", sensitive(collation.ignores_accents))),
                text(format!("CASE_{}", sensitive(collation.ignores_case))),
                text(if collation.trims { "RTRIM" } else { "NO_PAD" }),
                super::optional(matches!(collation.order, Order::Icu(_)).then_some("78.3.0.0")),
            ]
        };
        let names =
            ["NAME", "LANGUAGE", "COUNTRY", "ACCENT_SENSITIVITY", "CASE_SENSITIVITY", "PAD_ATTRIBUTE", "ICU_VERSION"];
        let listed = Collation::all().into_iter().filter(|collation| matches(&collation.to_string()));
        Query::constant(&names.map(super::optional_field), listed.map(row).collect())
    }
}
