//! Queries over files, and the plans that they show.

use std::fs::{self, File};
use std::sync::Arc;

use arrow::array::{ArrayRef, Int32Array, RecordBatch};
use parquet::arrow::ArrowWriter;
use tempfile::TempDir;

use crate::engine::{Engine, NATIVE, OTHERS, STANDARD};

/// The directory `p=7` holds one file, whose own column `p` disagrees.
fn table() -> (TempDir, String) {
    let folder = tempfile::tempdir().unwrap();
    fs::create_dir_all(folder.path().join("t/p=7")).unwrap();
    let column = |values: [i32; 3]| Arc::new(Int32Array::from(values.to_vec())) as ArrayRef;
    let batch = RecordBatch::try_from_iter([("p", column([0, 0, 0])), ("x", column([1, 2, 3]))]).unwrap();
    let mut writer =
        ArrowWriter::try_new(File::create(folder.path().join("t/p=7/f")).unwrap(), batch.schema(), None).unwrap();
    writer.write(&batch).unwrap();
    writer.close().unwrap();
    let name = format!("parquet.`{}/t`", folder.path().display());
    (folder, name)
}

#[test]
fn a_partition_value_replaces_the_files_column_in_place() {
    let (_folder, table) = table();
    for engine in [STANDARD].into_iter().chain(OTHERS).map(Engine::new) {
        let answer = engine.run(&format!("SELECT * FROM {table} WHERE p > 0 AND x = 2")).unwrap();
        assert_eq!(answer.rows(), [["7", "2"]], "{}", engine.name);
    }
}

#[test]
fn explain_analyze_shows_each_operators_runtime_and_rows() {
    let (_folder, table) = table();
    for (variant, runtime) in [(STANDARD, "[default"), (NATIVE, "[native")] {
        let sql = format!("EXPLAIN ANALYZE SELECT sum(x) FROM {table} WHERE x > 1");
        let text = Engine::new(variant).run(&sql).unwrap().rows().remove(0).remove(0);
        for (operator, rows) in [("Aggregate", " rows=1, time="), ("Scan t", " rows=2, time=")] {
            let line = text.lines().find(|line| line.contains(operator)).unwrap();
            assert!(line.contains(runtime) && line.contains(rows), "{text}");
        }
    }
}
