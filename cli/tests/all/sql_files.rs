//! Runs each sqllogictest file in `tests/sql` in every mode. The files hold the answers of Apache Spark 4.3.

use std::fs;
use std::path::Path;

use fulmen_common::Error;
use sqllogictest::{DB, DBOutput, DefaultColumnType, Runner};

use crate::engine::{Engine, OTHERS, STANDARD};

impl DB for Engine {
    type Error = Error;
    type ColumnType = DefaultColumnType;

    fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>, Error> {
        let answer = Engine::run(self, sql)?;
        let mut rows = answer.rows();
        rows.iter_mut().flatten().filter(|cell| cell.is_empty()).for_each(|cell| cell.push_str("(empty)"));
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; answer.fields.len()], rows })
    }
}

#[test]
fn every_mode_gives_the_recorded_answers() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/sql");
    let mut files: Vec<_> = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|extension| extension == "slt"));
    files.sort();
    assert!(!files.is_empty());
    let mut failures = Vec::new();
    for file in &files {
        for variant in [STANDARD].into_iter().chain(OTHERS) {
            let mut runner = Runner::new(move || async move { Ok(Engine::new(variant)) });
            for record in sqllogictest::parse_file(file).unwrap() {
                if let Err(failure) = runner.run(record) {
                    failures.push(format!("In {} mode: {failure}", variant.name));
                }
            }
        }
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
}
