//! Creating, changing, dropping and choosing databases.

use fulmen_ast::{DatabaseAttributes, DatabaseStatement};
use fulmen_catalog::{Change, DEFAULT_DATABASE, Database, Properties};
use fulmen_common::{Collation, Result};
use fulmen_storage::store::join;

use crate::catalog::{Context, check_name};
use crate::errors::{self, quoted};
use crate::{CURRENT_CATALOG, GLOBAL_NAMESPACE};

impl Context<'_> {
    pub(super) fn database_statement(&self, statement: DatabaseStatement) -> Result<()> {
        match statement {
            DatabaseStatement::Create { name, if_not_exists, attributes } => {
                self.create_database(&self.database_name(&name)?, &attributes, if_not_exists)
            }
            DatabaseStatement::Alter { name, attributes, unset } => {
                let name = self.database_name(&name)?;
                self.commit(|snapshot| {
                    let mut database = snapshot.database(&name).ok_or_else(|| errors::no_database(&name))?.clone();
                    database.properties.retain(|key, _| !unset.contains(key));
                    Ok(vec![Change::PutDatabase(name.clone(), self.with_attributes(database, &attributes)?)])
                })
                .map(drop)
            }
            DatabaseStatement::Drop { name, if_exists, cascade } => {
                self.drop_database(&self.database_name(&name)?, if_exists, cascade)
            }
            DatabaseStatement::Use(name) => {
                let nested = |_| errors::SCHEMA_NOT_FOUND.error(format!("There is no database {}.", quoted(&name)));
                self.database_name(&name).map_err(nested)?;
                self.session.state.lock().database = self.existing_database(Some(&name))?;
                self.session.note_change();
                Ok(())
            }
            DatabaseStatement::SetCatalog(name) => {
                match self.text_of(self.constant(name)?)?.unwrap_or_default() {
                    name if name.eq_ignore_ascii_case(CURRENT_CATALOG) => Ok(()),
                    name => Err(errors::CATALOG_NOT_FOUND
                        .error(format!("`{name}` is not {CURRENT_CATALOG}, the only catalog."))),
                }
            }
        }
    }

    fn with_attributes(&self, mut database: Database, attributes: &DatabaseAttributes) -> Result<Database> {
        let DatabaseAttributes { comment, location, collation, properties } = attributes.clone();
        database.properties.extend(properties);
        // As in Spark, a relative location lies in the warehouse.
        let resolved = |given: String| match given.trim().is_empty() || given.starts_with('/') || given.contains(":/") {
            true => self.location(&given),
            false => self.location(&join(&self.warehouse().location, &given)),
        };
        Ok(Database {
            location: location.map(resolved).transpose()?.or(database.location),
            comment: comment.or(database.comment),
            collation: collation
                .map(|name| Collation::parse(&name))
                .transpose()?
                .map(|it| it.to_string())
                .or(database.collation),
            ..database
        })
    }

    fn create_database(&self, name: &str, attributes: &DatabaseAttributes, if_not_exists: bool) -> Result<()> {
        check_name(name)?;
        if name.eq_ignore_ascii_case(GLOBAL_NAMESPACE) {
            return Err(errors::RESERVED_DATABASE.error(format!("`{name}` holds the global temporary views.")));
        }
        let usual = join(&self.warehouse().location, &format!("{name}.db"));
        let database = self.with_attributes(Database { location: Some(usual), ..Database::default() }, attributes)?;
        self.commit(|snapshot| match snapshot.database(name) {
            Some(_) if if_not_exists => Ok(Vec::new()),
            Some(_) => Err(errors::SCHEMA_EXISTS.error(format!("The database `{name}` already exists."))),
            None => {
                database
                    .location
                    .iter()
                    .try_for_each(|folder| self.store(&Properties::new()).create_directory(folder))?;
                Ok(vec![Change::PutDatabase(name.into(), database.clone())])
            }
        })
        .map(drop)
    }

    /// Deletes the managed tables' files, and then the database's folder only if nothing else lies there.
    fn drop_database(&self, name: &str, if_exists: bool, cascade: bool) -> Result<()> {
        if name == DEFAULT_DATABASE {
            return Err(errors::DROP_DEFAULT_DATABASE.error("The database `default` cannot be dropped."));
        }
        let before = self.commit(|snapshot| {
            let is_empty = snapshot.tables(name).next().is_none() && snapshot.functions(name).next().is_none();
            match snapshot.database(name) {
                None if if_exists => Ok(Vec::new()),
                None => Err(errors::no_database(name)),
                Some(_) if cascade || is_empty => Ok(vec![Change::DropDatabase(name.into())]),
                Some(_) => {
                    Err(errors::SCHEMA_NOT_EMPTY.error(format!("The database `{name}` is not empty. Add CASCADE.")))
                }
            }
        })?;
        for (table, _) in before.tables(name) {
            self.delete_files(&before, &fulmen_catalog::ObjectName { database: name.into(), name: table.into() })?;
        }
        let store = self.store(&Properties::new());
        match before.database(name).and_then(|database| database.location.as_ref()) {
            Some(folder) if store.list(folder)?.is_empty() => store.remove_all(folder),
            _ => Ok(()),
        }
    }
}
