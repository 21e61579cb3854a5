//! What a session remembers between statements.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use fulmen_ast as ast;
use fulmen_common::settings::{
    DETACHED_TIMEOUT, DRIVER_MEMORY, EXECUTOR_MEMORY, RETAINED_QUERIES, SESSION_TIMEOUT, WAREHOUSE,
};
use fulmen_common::{Condition, ErrorKind, Result, Settings};
use fulmen_planner::stages::StageRunner;
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::Query;
use crate::catalog::{Views, Warehouse};
use crate::checked::CheckedQuery;
use crate::validation::check_value;

const STATIC_SQL_SETTING: Condition = Condition::new("CANNOT_MODIFY_STATIC_CONFIG", "46110", ErrorKind::Analysis);
const STATIC_SETTING: Condition = Condition::new("CANNOT_MODIFY_CONFIG", "46110", ErrorKind::Analysis);

pub struct Session {
    pub(crate) shared: Arc<Shared>,
    pub(crate) state: Mutex<State>,
    pub(crate) checked: Mutex<Option<CheckedQuery>>,
    pub(crate) cache: crate::cache::Cache,
    pub(crate) held: crate::held::Held,
    pub(crate) artifacts: crate::artifacts::Artifacts,
    pub(crate) python: crate::python::Python,
}

/// What all sessions of a driver have in common.
pub(crate) struct Shared {
    defaults: Settings,
    pub stages: Option<Arc<dyn StageRunner>>,
    pub global_views: Mutex<Views>,
    pub warehouse: Warehouse,
    /// Counts the changes to any setting, view or table.
    changes: AtomicU64,
}

#[derive(Clone)]
pub(crate) struct State {
    pub settings: Settings,
    pub views: Views,
    pub database: String,
    pub routines: crate::routines::Routines,
}

impl Session {
    /// `RESET` returns to `defaults`. Without `stages`, queries run in this process.
    pub fn new(defaults: Settings, stages: Option<Arc<dyn StageRunner>>) -> Result<Arc<Self>> {
        defaults.iter().try_for_each(|(key, value)| check_value(key, value))?;
        let state = State {
            settings: defaults.clone(),
            views: Views::default(),
            database: fulmen_catalog::DEFAULT_DATABASE.into(),
            routines: Default::default(),
        };
        let warehouse = Warehouse::new(&defaults)?;
        let shared = Shared { defaults, stages, warehouse, global_views: Mutex::default(), changes: AtomicU64::new(0) };
        let (checked, cache, held, artifacts, python) = Default::default();
        Ok(Arc::new(Self {
            shared: Arc::new(shared),
            state: Mutex::new(state),
            checked,
            cache,
            held,
            artifacts,
            python,
        }))
    }

    /// A session that starts with this one's settings and views, and shares only global views with it.
    pub fn fork(&self) -> Arc<Self> {
        let state = Mutex::new(self.state.lock().clone());
        let (checked, cache, held) = Default::default();
        Arc::new(Self {
            shared: self.shared.clone(),
            state,
            checked,
            cache,
            held,
            artifacts: self.artifacts.copy(),
            python: self.python.copy(),
        })
    }

    pub fn settings(&self) -> Settings {
        self.state.lock().settings.clone()
    }

    /// Whether a setting is read only at start-up.
    pub fn is_static(key: &str) -> bool {
        [DRIVER_MEMORY.key, EXECUTOR_MEMORY.key, SESSION_TIMEOUT.key, DETACHED_TIMEOUT.key, WAREHOUSE.key]
            .contains(&key)
            || key == RETAINED_QUERIES.key
            || key == fulmen_common::settings::PEER_TIMEOUT.key
    }

    pub fn set(&self, key: &str, value: &str) -> Result<()> {
        check_modifiable(key)?;
        check_value(key, value)?;
        check_unlocked(&self.shared.defaults, key, value)?;
        self.state.lock().settings.set(key, value)?;
        self.note_change();
        Ok(())
    }

    /// Returns one setting, or all, to the value that the driver started with.
    pub fn reset(&self, key: Option<&str>) -> Result<()> {
        key.map(check_modifiable).transpose()?;
        let defaults = &self.shared.defaults;
        let settings = &mut self.state.lock().settings;
        match (key, defaults.iter().find(|(default, _)| Some(*default) == key)) {
            (None, _) => *settings = defaults.clone(),
            (Some(key), None) => settings.unset(key),
            (Some(key), Some((_, value))) => settings.set(key, value)?,
        }
        self.note_change();
        Ok(())
    }

    pub fn analyze(&self, relation: &ast::Relation) -> Result<Query> {
        let context = self.context(&CancellationToken::new());
        context.plan(relation).map(|plan| context.query(plan))
    }

    /// A query without a plan, which fixes all else that one takes from the session. Make it before analyzing.
    pub(crate) fn blank_query(&self) -> Query {
        let changes = self.changes();
        let (settings, stages, cache) = (self.settings(), self.shared.stages.clone(), self.cache.view());
        Query { plan: fulmen_plan::Plan::one_row(), settings, stages, changes, cache, early: None }
    }

    pub(crate) fn changes(&self) -> u64 {
        self.shared.changes.load(Ordering::SeqCst)
    }

    pub(crate) fn note_change(&self) {
        self.shared.changes.fetch_add(1, Ordering::SeqCst);
    }
}

/// Whoever starts a driver may name settings that its clients must leave as they are. One that ends in a dot is a prefix.
fn check_unlocked(defaults: &Settings, key: &str, value: &str) -> Result<()> {
    let mut locked = defaults.get("spark.fulmen.lockedSettings").unwrap_or_default().split(',');
    let is_locked = locked.any(|locked| locked == key || (locked.ends_with('.') && key.starts_with(locked)));
    if is_locked && !defaults.get(key).is_some_and(|held| held.eq_ignore_ascii_case(value.trim())) {
        return Err(
            STATIC_SETTING.error(format!("\"{key}\" is locked on this server, and cannot be set to '{value}'."))
        );
    }
    Ok(())
}

fn check_modifiable(key: &str) -> Result<()> {
    if Session::is_static(key) {
        let condition = if key.starts_with("spark.sql.") { STATIC_SQL_SETTING } else { STATIC_SETTING };
        return Err(condition.error(format!("\"{key}\" is read at start-up; give it there with --conf.")));
    }
    Ok(())
}
