use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;

use fulmen_common::Result;
use parking_lot::Mutex;

use crate::{Catalog, Change, DEFAULT_DATABASE, Files, Folder, ObjectName, Partition, Table, TableKind};

#[derive(Clone, Default)]
struct Memory {
    files: Arc<Mutex<BTreeMap<String, Vec<u8>>>>,
    /// Reports every creation as a conflict, as a repeated request would.
    denies_success: bool,
}

impl fmt::Display for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("memory")
    }
}

impl Folder for Memory {
    fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        Ok(self.files.lock().get(name).cloned())
    }

    fn create(&self, name: &str, bytes: Vec<u8>) -> Result<bool> {
        std::thread::yield_now();
        let mut files = self.files.lock();
        let is_new = !files.contains_key(name);
        files.entry(name.into()).or_insert(bytes);
        Ok(is_new && !self.denies_success)
    }

    fn replace(&self, name: &str, bytes: Vec<u8>) -> Result<()> {
        self.files.lock().insert(name.into(), bytes);
        Ok(())
    }
}

impl Memory {
    fn open(&self) -> Catalog {
        Catalog::new(Box::new(self.clone()))
    }
}

fn count(catalog: &Catalog) -> u32 {
    let snapshot = catalog.snapshot().unwrap();
    snapshot.database(DEFAULT_DATABASE).unwrap().properties.get("count").map_or(0, |count| count.parse().unwrap())
}

fn increment(catalog: &Catalog) {
    let decide = |snapshot: &crate::Snapshot| {
        let mut database = snapshot.database(DEFAULT_DATABASE).unwrap().clone();
        let count = database.properties.entry("count".into()).or_insert("0".into());
        *count = (count.parse::<u32>().unwrap() + 1).to_string();
        Ok(vec![Change::PutDatabase(DEFAULT_DATABASE.into(), database)])
    };
    catalog.commit(decide).unwrap();
}

fn table(schema: serde_json::Value) -> Arc<Table> {
    Arc::new(Table {
        id: Table::fresh_id(),
        schema,
        comment: None,
        collation: None,
        properties: BTreeMap::new(),
        created_millis: 0,
        kind: TableKind::Files(Files::default()),
    })
}

fn name() -> ObjectName {
    ObjectName { database: DEFAULT_DATABASE.into(), name: "t".into() }
}

#[test]
fn racing_drivers_lose_no_update() {
    let memory = Memory::default();
    std::thread::scope(|scope| {
        for _ in 0..4 {
            scope.spawn(|| {
                let catalog = memory.open();
                (0..50).for_each(|_| increment(&catalog));
            });
        }
    });
    assert_eq!(count(&memory.open()), 200);
}

#[test]
fn a_commit_reported_as_a_conflict_is_not_repeated() {
    let catalog = Memory { denies_success: true, ..Memory::default() }.open();
    increment(&catalog);
    assert_eq!(count(&catalog), 1);
}

#[test]
fn the_checkpoint_replaces_the_log_before_it() {
    let memory = Memory::default();
    let (catalog, stored) = (memory.open(), table("struct".into()));
    let partitions = vec![(vec![None, Some("a/b".into())], Partition::default())];
    let changes = vec![Change::PutTable(name(), stored.clone()), Change::PutPartitions(name(), partitions.clone())];
    catalog.commit(|_| Ok(changes.clone())).unwrap();
    (0..40).for_each(|_| increment(&catalog));
    memory.files.lock().retain(|file, _| !file.ends_with("01.json"));
    let restarted = memory.open();
    assert_eq!(count(&restarted), 40);
    assert_eq!(restarted.snapshot().unwrap().table(&name()), Some(&stored));
    assert_eq!(*restarted.snapshot().unwrap().partitions(&name()), partitions.into_iter().collect());
}

#[test]
fn a_deleted_warehouse_is_an_empty_catalog() {
    let memory = Memory::default();
    let (stale, fresh) = (memory.open(), memory.open());
    (0..3).for_each(|_| increment(&stale));
    memory.files.lock().clear();
    increment(&fresh);
    increment(&stale);
    assert_eq!(count(&fresh), 2);
}

#[test]
fn reading_writes_nothing_and_other_formats_are_refused() {
    let memory = Memory::default();
    assert_eq!(count(&memory.open()), 0);
    assert!(memory.files.lock().is_empty());
    memory.replace("checkpoint.json", br#"{"format_version": 2}"#.into()).unwrap();
    assert!(memory.open().snapshot().unwrap_err().message().contains("format version 2"));
    memory.replace("checkpoint.json", b"{".into()).unwrap();
    assert_eq!(memory.open().snapshot().unwrap_err().condition().name, "CORRUPTED_CATALOG");
}

#[test]
fn what_cannot_be_read_back_is_not_stored() {
    let memory = Memory::default();
    let deep = (0..200).fold(serde_json::Value::Null, |inner, _| vec![inner].into());
    memory.open().commit(|_| Ok(vec![Change::PutTable(name(), table(deep.clone()))])).unwrap_err();
    assert!(memory.files.lock().is_empty());
}
