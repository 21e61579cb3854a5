//! Statements other than queries.

use fulmen_ast::{CreateView, RelationKind, Statement, ViewSource};
use fulmen_common::conditions::TABLE_OR_VIEW_NOT_FOUND;
use fulmen_common::{DataType, Error, Field, Result, settings};
use fulmen_plan::Value;
use tokio_util::sync::CancellationToken;

use crate::{GLOBAL_NAMESPACE, ListedView, Query, Session};

pub enum Outcome {
    /// Analyzed, and not yet run.
    Query(Query),
    /// The rows that a command gave. It has taken effect.
    Command(Query),
}

impl Outcome {
    pub fn into_query(self) -> Query {
        let (Self::Query(query) | Self::Command(query)) = self;
        query
    }
}

fn text(value: impl AsRef<str>) -> Value {
    Value::String(value.as_ref().into())
}

fn text_field(name: &str) -> Field {
    Field::new(name, DataType::String, false)
}

impl Session {
    /// Analyzes a query, or carries out a command.
    pub fn sql(&self, statement: &str, cancel: &CancellationToken) -> Result<Outcome> {
        let nothing = || Query::constant(&[], Vec::new());
        Ok(Outcome::Command(match fulmen_parser::parse_statement(statement, &self.settings())? {
            Statement::Query(relation) => return self.analyze(&relation).map(Outcome::Query),
            Statement::CreateView(CreateView { name, or_replace, global, source }) => {
                match source {
                    ViewSource::Query(query) => self.create_sql_view(&name, query, global, or_replace)?,
                    ViewSource::Read(read) => {
                        self.create_view(&name, &RelationKind::Read(read).into(), global, or_replace)?;
                    }
                }
                nothing()
            }
            Statement::DropView { name, if_exists } => {
                if !self.drop_view(&name) && !if_exists {
                    return Err(TABLE_OR_VIEW_NOT_FOUND.error(format!("There is no view `{}`.", name.join("."))));
                }
                nothing()
            }
            Statement::Set { key, value } => {
                self.set(&key, &value)?;
                self.show_settings(Some(&key))
            }
            Statement::ShowSettings { verbose: true, .. } => self.describe_settings(),
            Statement::ShowSettings { key, verbose: false } => self.show_settings(key.as_deref()),
            Statement::Reset { key } => {
                self.reset(key.as_deref())?;
                nothing()
            }
            Statement::Explain { mode, statement } => {
                let Statement::Query(relation) = *statement else {
                    return Err(Error::unsupported("EXPLAIN of a statement that is not a query"));
                };
                let plan = self.analyze(&relation)?.explain(mode, cancel)?;
                Query::constant(&[Field::new("plan", DataType::String, true)], vec![vec![text(plan)]])
            }
            Statement::ShowTables { views_only, namespace, pattern } => {
                let name = text_field(if views_only { "viewName" } else { "tableName" });
                let fields = [text_field("namespace"), name, Field::new("isTemporary", DataType::Boolean, false)];
                let row = |ListedView { name, global }| {
                    vec![text(if global { GLOBAL_NAMESPACE } else { "" }), text(name), Value::Boolean(true)]
                };
                let views = self.list_views(namespace.as_deref(), pattern.as_deref())?;
                Query::constant(&fields, views.into_iter().map(row).collect())
            }
            Statement::Describe(relation) => {
                let comment = Field::new("comment", DataType::String, true);
                let row = |field: Field| vec![text(field.name), text(field.data_type.to_string()), Value::Null];
                let rows = self.analyze(&relation)?.fields().into_iter().map(row).collect();
                Query::constant(&[text_field("col_name"), text_field("data_type"), comment], rows)
            }
        }))
    }

    fn show_settings(&self, key: Option<&str>) -> Query {
        let settings = self.settings();
        let rows = match key {
            Some(key) => vec![vec![text(key), text(settings.get(key).unwrap_or("<undefined>"))]],
            None => settings.iter().map(|(key, value)| vec![text(key), text(value)]).collect(),
        };
        Query::constant(&["key", "value"].map(text_field), rows)
    }

    fn describe_settings(&self) -> Query {
        let current = self.settings();
        let mut all = settings::ALL.to_vec();
        all.sort_by_key(|setting| setting.key);
        let rows = all.iter().map(|setting| [setting.key, current.text(setting), setting.doc, ""].map(text).to_vec());
        Query::constant(&["key", "value", "meaning", "Since version"].map(text_field), rows.collect())
    }
}
