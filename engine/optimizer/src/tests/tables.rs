//! A star schema in Parquet files, and a sampler over it.

use std::collections::HashMap;
use std::fs::File;
use std::sync::{Arc, Weak};

use arrow::array::{ArrayRef, AsArray, Int32Array, RecordBatch, StringArray};
use arrow::compute::filter_record_batch;
use fulmen_analyzer::{Catalog, embed_plan};
use fulmen_ast as ast;
use fulmen_common::{Error, Result, Settings};
use fulmen_functions::library;
use fulmen_plan::eval::Evaluator;
use fulmen_plan::{Expr, Scan, Table};
use fulmen_storage::scan::FileScan;
use fulmen_storage::{TableSource, open_table};
use parking_lot::Mutex;
use parquet::arrow::ArrowWriter;
use tempfile::TempDir;

use crate::Sampler;

pub struct Tables {
    directory: TempDir,
    tables: HashMap<String, Arc<Table>>,
}

fn ints(rows: i32, value: impl Fn(i32) -> i32) -> ArrayRef {
    Arc::new(Int32Array::from_iter_values((0..rows).map(value)))
}

fn texts(rows: i32, value: impl Fn(i32) -> String) -> ArrayRef {
    Arc::new(StringArray::from_iter_values((0..rows).map(value)))
}

/// A value below `bound` that is unrelated to those of other salts.
fn scattered(row: i32, salt: u64, bound: u64) -> i32 {
    let mixed = (row as u64 + (salt << 32)).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    (((mixed ^ mixed >> 29).wrapping_mul(0xbf58_476d_1ce4_e5b9) >> 32) % bound) as i32
}

impl Tables {
    /// The files last as long as some test uses them.
    pub fn shared() -> Arc<Self> {
        static SHARED: Mutex<Weak<Tables>> = Mutex::new(Weak::new());
        let mut shared = SHARED.lock();
        let tables = shared.upgrade().unwrap_or_else(|| Arc::new(Self::write()));
        *shared = Arc::downgrade(&tables);
        tables
    }

    /// Sales fall in the years 50 to 54 of a calendar that has 100.
    fn write() -> Self {
        let mut tables = Self { directory: TempDir::new().unwrap(), tables: HashMap::new() };
        let sales = 120_000;
        tables.add(
            "sales",
            vec![
                ("s_order", ints(sales, |row| row / 4)),
                ("s_day", ints(sales, |row| 50 * 360 + scattered(row, 1, 5 * 360))),
                ("s_item", ints(sales, |row| scattered(row, 2, 1000))),
                ("s_customer", ints(sales, |row| scattered(row, 3, 2000))),
                ("quantity", ints(sales, |row| scattered(row, 4, 100))),
            ],
        );
        tables.add(
            "returns",
            vec![("r_order", ints(5000, |row| row * 6)), ("r_item", ints(5000, |row| scattered(row * 24, 2, 1000)))],
        );
        tables.add(
            "days",
            vec![
                ("day", ints(36_000, |row| row)),
                ("year", ints(36_000, |row| row / 360)),
                ("weekday", ints(36_000, |row| row % 7)),
            ],
        );
        tables.add(
            "items",
            vec![
                ("item", ints(1000, |row| row)),
                ("brand", texts(1000, |row| format!("brand {}", row % 100))),
                ("category", texts(1000, |row| format!("category {}", row % 10))),
            ],
        );
        tables.add(
            "customers",
            vec![
                ("customer", ints(2000, |row| row)),
                ("name", texts(2000, |row| format!("name {row}"))),
                ("city", texts(2000, |row| format!("city {}", row % 50))),
            ],
        );
        tables
    }

    fn add(&mut self, name: &str, columns: Vec<(&str, ArrayRef)>) {
        let (path, batch) =
            (self.directory.path().join(format!("{name}.parquet")), RecordBatch::try_from_iter(columns).unwrap());
        let mut writer = ArrowWriter::try_new(File::create(&path).unwrap(), batch.schema(), None).unwrap();
        writer.write(&batch).unwrap();
        writer.close().unwrap();
        let source =
            TableSource { format: "parquet".into(), paths: vec![path.display().to_string()], ..TableSource::default() };
        let table = open_table(&source, &Settings::default(), library()).unwrap();
        self.tables.insert(name.to_owned(), Arc::new(Table { name: name.into(), ..table }));
    }
}

impl Catalog for Tables {
    fn relation(&self, name: &[String]) -> Result<Option<Arc<ast::Relation>>> {
        Ok(self.tables.get(&name.concat()).map(|table| embed_plan(fulmen_analyzer::scan(table.clone())).into()))
    }

    fn relation_names(&self) -> Vec<String> {
        self.tables.keys().cloned().collect()
    }

    fn read(&self, _: &ast::Read) -> Result<Arc<Table>> {
        Err(Error::unsupported("paths"))
    }
}

impl Sampler for Tables {
    fn sample(&self, scan: &Scan, max_rows: usize) -> Result<(u64, Vec<RecordBatch>)> {
        let ids: Vec<_> = scan.columns.iter().map(|scanned| scanned.column.id).collect();
        let filter = Evaluator::new(&Expr::and(scan.filters.clone()), &ids, library())?;
        let (mut examined, mut passed) = (0, Vec::new());
        let files = FileScan::new(&Scan { filters: Vec::new(), ..scan.clone() }, &Default::default(), library())?;
        for piece in 0..files.pieces().len() {
            for batch in files.read(piece)? {
                let batch = batch?;
                examined += batch.num_rows();
                passed.push(
                    filter_record_batch(&batch, filter.evaluate(batch.columns(), batch.num_rows())?.as_boolean())
                        .unwrap(),
                );
                if examined >= max_rows {
                    return Ok((examined as u64, passed));
                }
            }
        }
        Ok((examined as u64, passed))
    }
}
