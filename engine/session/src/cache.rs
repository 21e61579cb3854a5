//! Cached DataFrames and tables.
//!
//! An entry names what is cached by its fingerprint. The first query that holds such a part computes it, and that
//! query and later ones read the stored rows in its place.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use fulmen_ast as ast;
use fulmen_common::Result;
use fulmen_common::conditions::OPERATION_CANCELED;
use fulmen_plan::arrow_types::to_schema;
use fulmen_plan::fingerprint::{Fingerprint, Fingerprinter, Rows};
use fulmen_plan::stored::{RowStoreWriter, Stored, StoredOrigin};
use fulmen_plan::{Column, ColumnSet, NamedExpr, Node, NodeId, Plan, ScanColumn};
use parking_lot::Mutex;
use tokio_util::sync::CancellationToken;

use crate::{Query, Session};

/// Counts the times that any session may have changed files.
static WRITES: AtomicU64 = AtomicU64::new(0);

/// How often a query that waits for another to fill an entry looks whether it was cancelled.
const PATIENCE: Duration = Duration::from_millis(50);

/// Only `use_memory` has an effect. Rows that memory has no room for go to disk at any level.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StorageLevel {
    pub use_disk: bool,
    pub use_memory: bool,
    pub use_off_heap: bool,
    pub deserialized: bool,
    pub replication: i32,
}

impl Default for StorageLevel {
    fn default() -> Self {
        Self { use_disk: true, use_memory: true, use_off_heap: false, deserialized: true, replication: 1 }
    }
}

impl StorageLevel {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        let (name, replication) = match name.split_at_checked(name.len().saturating_sub(2))? {
            (name, "_2") => (name, 2),
            ("DISK_ONLY", "_3") => ("DISK_ONLY", 3),
            _ => (name.as_str(), 1),
        };
        let (use_disk, use_memory, deserialized) = match name {
            "NONE" => (false, false, false),
            "DISK_ONLY" => (true, false, false),
            "MEMORY_ONLY" => (false, true, true),
            "MEMORY_ONLY_SER" => (false, true, false),
            "MEMORY_AND_DISK" => (true, true, true),
            "MEMORY_AND_DISK_SER" | "OFF_HEAP" => (true, true, false),
            _ => return None,
        };
        Some(Self { use_disk, use_memory, use_off_heap: name == "OFF_HEAP", deserialized, replication })
    }
}

#[derive(Default)]
pub(crate) struct Cache {
    entries: Mutex<Vec<Arc<Entry>>>,
}

struct Entry {
    key: Key,
    level: StorageLevel,
    content: Mutex<Option<Content>>,
}

#[derive(PartialEq)]
struct Key {
    rows: u64,
    /// In the order of the stored columns.
    columns: BTreeSet<u64>,
}

struct Content {
    stored: Stored,
    files: u64,
    /// The count of writes when `files` was last compared.
    writes: u64,
}

/// The entries that a query may read.
#[derive(Clone, Default)]
pub(crate) struct CacheView {
    entries: Vec<Arc<Entry>>,
    /// The time before the query was analyzed.
    began: i64,
}

pub(crate) fn now_micros() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_micros() as i64)
}

impl Cache {
    pub fn is_used(&self) -> bool {
        !self.entries.lock().is_empty()
    }

    /// Call this before the query is analyzed.
    pub fn view(&self) -> CacheView {
        CacheView { entries: self.entries.lock().clone(), began: now_micros() }
    }
}

impl Session {
    /// The first query that needs the rows computes them. What is cached already keeps its level.
    pub fn persist(&self, relation: &ast::Relation, level: StorageLevel) -> Result<()> {
        let key = self.cache_key(relation)?;
        let mut entries = self.cache.entries.lock();
        if (level.use_disk || level.use_memory) && entries.iter().all(|entry| entry.key != key) {
            entries.push(Arc::new(Entry { key, level, content: Mutex::default() }));
        }
        self.note_change();
        Ok(())
    }

    /// Computes the cached parts of a relation now.
    pub fn fill_cache(&self, relation: &ast::Relation, cancel: &CancellationToken) -> Result<()> {
        self.analyze(relation)?.read_caches(Some(cancel))
    }

    pub fn unpersist(&self, relation: &ast::Relation) -> Result<()> {
        let key = self.cache_key(relation)?;
        self.cache.entries.lock().retain(|entry| entry.key != key);
        self.note_change();
        Ok(())
    }

    pub fn storage_level(&self, relation: &ast::Relation) -> Result<Option<StorageLevel>> {
        let key = self.cache_key(relation)?;
        Ok(self.cache.entries.lock().iter().find(|entry| entry.key == key).map(|entry| entry.level))
    }

    pub fn clear_cache(&self) {
        self.cache.entries.lock().clear();
        self.note_change();
    }

    /// Has every session compute again those of its cached rows whose files have changed.
    pub fn refresh_caches(&self) {
        WRITES.fetch_add(1, Ordering::SeqCst);
    }

    fn cache_key(&self, relation: &ast::Relation) -> Result<Key> {
        let Fingerprint { rows, columns } = self.analyze(relation)?.fingerprint();
        Ok(Key { rows: rows.logic, columns: columns.into_iter().collect() })
    }
}

/// A node that computes all the columns of an entry.
struct Match {
    entry: Arc<Entry>,
    files: u64,
    /// The node's columns, each with its place in the entry.
    columns: Vec<ScanColumn>,
}

impl CacheView {
    pub(crate) fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

impl Query {
    pub fn fingerprint(&self) -> Fingerprint {
        self.fingerprinter().fingerprint(&self.plan)
    }

    fn fingerprinter(&self) -> Fingerprinter {
        Fingerprinter::at(self.cache.began..=now_micros())
    }

    /// Puts stored rows in the place of the plan's cached parts. Without `fill`, those that are not computed yet
    /// stand there empty, which is of use only for showing the plan.
    pub(crate) fn read_caches(&mut self, fill: Option<&CancellationToken>) -> Result<()> {
        if self.cache.is_empty() {
            return Ok(());
        }
        let (mut plan, mut matches) = (self.plan.take(), HashMap::<NodeId, Vec<Match>>::new());
        plan.number(&mut 0);
        self.fingerprinter().visit(&plan, &mut |hashes, node, rows| {
            let entries = self.cache.entries.iter().filter(|entry| entry.key.rows == rows.logic);
            for found in entries.filter_map(|entry| find(entry, hashes, node, rows)) {
                matches.entry(node.id).or_default().push(found);
            }
        });
        if !matches.is_empty() {
            let output = plan.output();
            self.replace(&mut plan, &output, &matches, fill)?;
        }
        self.plan = plan;
        Ok(())
    }

    /// Leaves the plan with exactly the columns `output`.
    fn replace(
        &self,
        plan: &mut Plan,
        output: &[Column],
        matches: &HashMap<NodeId, Vec<Match>>,
        fill: Option<&CancellationToken>,
    ) -> Result<()> {
        self.replace_within(plan, &output.iter().map(|column| column.id).collect(), matches, fill)?;
        if plan.output() != output {
            *plan = plan.take().project(output.iter().map(NamedExpr::pass_through).collect());
        }
        Ok(())
    }

    /// The plan may lose the columns that are not `needed`.
    #[recursive::recursive]
    fn replace_within(
        &self,
        plan: &mut Plan,
        needed: &ColumnSet,
        matches: &HashMap<NodeId, Vec<Match>>,
        fill: Option<&CancellationToken>,
    ) -> Result<()> {
        let suffices = |found: &&Match| {
            let stored: ColumnSet = found.columns.iter().map(|stored| stored.column.id).collect();
            plan.output_ids().intersection(needed).all(|id| stored.contains(id))
        };
        if let Some(found) = matches.get(&plan.id).into_iter().flatten().find(suffices) {
            let stored = self.stored(found, plan.take(), fill)?;
            *plan = Node::Stored(Stored { columns: found.columns.clone(), ..stored }).into();
            return Ok(());
        }
        let mut read = match &mut plan.node {
            Node::Union { inputs, .. } => {
                return inputs.iter_mut().try_for_each(|input| self.replace(input, &input.output(), matches, fill));
            }
            Node::With { definition, body, .. } => {
                let output = definition.output();
                self.replace(definition, &output, matches, fill)?;
                return self.replace_within(body, needed, matches, fill);
            }
            Node::Project { exprs, .. } => {
                exprs.retain(|named| needed.contains(&named.column.id));
                ColumnSet::new()
            }
            _ => needed.clone(),
        };
        plan.expressions().into_iter().for_each(|expr| expr.add_columns_to(&mut read));
        plan.children_mut().into_iter().try_for_each(|child| self.replace_within(child, &read, matches, fill))
    }

    /// The entry's rows, computed by `plan` if there are none or if a write has changed their files.
    fn stored(&self, found: &Match, plan: Plan, fill: Option<&CancellationToken>) -> Result<Stored> {
        let (entry, writes) = (&found.entry, WRITES.load(Ordering::SeqCst));
        let mut content = loop {
            match entry.content.try_lock_for(PATIENCE) {
                Some(content) => break content,
                None if fill.is_some_and(CancellationToken::is_cancelled) => {
                    return Err(OPERATION_CANCELED.error("The query was cancelled."));
                }
                None => {}
            }
        };
        content.take_if(|content| content.writes != writes && content.files != found.files);
        if let Some(content) = &mut *content {
            content.writes = writes;
            return Ok(content.stored.clone());
        }
        let column = |place| found.columns.iter().find(|stored| stored.field == place).map(|stored| &stored.column);
        let plan = plan.project((0..entry.key.columns.len()).filter_map(column).map(NamedExpr::pass_through).collect());
        let Some(cancel) = fill else {
            let store = RowStoreWriter::new(to_schema(&plan.output()), None).finish().into();
            return Ok(Stored { store, columns: Vec::new(), origin: StoredOrigin::Computed { partitions: 1 } });
        };
        let mut query = self.with_plan(plan);
        query.cache.entries.retain(|other| !Arc::ptr_eq(other, entry));
        let stored = query.store(entry.level.use_memory, cancel)?;
        *content = Some(Content { stored: stored.clone(), files: found.files, writes });
        Ok(stored)
    }
}

fn find(entry: &Arc<Entry>, hashes: &Fingerprinter, node: &Plan, rows: Rows) -> Option<Match> {
    let places: HashMap<_, _> = entry.key.columns.iter().zip(0..).collect();
    let stored = |(column, hash): (Column, u64)| Some(ScanColumn { column, field: *places.get(&hash)? });
    let columns: Vec<_> = node.output().into_iter().zip(hashes.output(node)).filter_map(stored).collect();
    let present: BTreeSet<_> = columns.iter().map(|stored| stored.field).collect();
    (present.len() == places.len()).then(|| Match { entry: entry.clone(), files: rows.files, columns })
}
