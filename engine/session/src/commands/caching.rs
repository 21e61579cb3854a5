//! `CACHE`, `UNCACHE` and `REFRESH`.

use fulmen_ast::{CacheStatement, Name, Properties, Relation, RelationKind};
use fulmen_common::Result;
use fulmen_common::conditions::INVALID_CONF_VALUE;

use crate::StorageLevel;
use crate::catalog::Context;

fn relation(name: Name) -> Relation {
    RelationKind::Table(name).into()
}

fn storage_level(options: &Properties) -> Result<StorageLevel> {
    let given = options.iter().find(|(key, _)| key.eq_ignore_ascii_case("storageLevel"));
    let Some((_, name)) = given else { return Ok(StorageLevel::default()) };
    StorageLevel::named(name).ok_or_else(|| INVALID_CONF_VALUE.error(format!("'{name}' is not a storage level.")))
}

impl Context<'_> {
    pub(super) fn cache_statement(&self, statement: CacheStatement) -> Result<()> {
        match statement {
            CacheStatement::Cache { table, lazy, options, view } => {
                let (table, level) = (relation(table), storage_level(&options)?);
                view.into_iter().try_for_each(|view| self.create_view(*view))?;
                self.session.persist(&table, level)?;
                if !lazy {
                    self.session.fill_cache(&table, &self.cancel)?;
                }
            }
            CacheStatement::Uncache { table, if_exists: true } if self.names().find(&table)?.is_none() => {}
            CacheStatement::Uncache { table, .. } => self.session.unpersist(&relation(table))?,
            CacheStatement::Clear => self.session.clear_cache(),
            CacheStatement::RefreshTable(name) => {
                self.refresh_view(&self.find(&name)?).map(|()| self.files_changed())?
            }
            CacheStatement::RefreshPath => self.files_changed(),
            CacheStatement::RefreshFunction(name) => drop(self.find_function(&name)?),
        }
        Ok(())
    }

    /// For something that is being dropped, which must succeed even if it can no longer be read.
    pub(super) fn forget_cached(&self, name: &[String]) {
        if self.session.cache.is_used() {
            let _ = self.session.unpersist(&relation(name.to_vec()));
        }
    }

    pub(super) fn files_changed(&self) {
        self.session.refresh_caches();
        self.session.note_change();
    }
}
