//! Runs each sqllogictest file in `tests/sql` in every mode. The files hold the answers of Apache Spark 4.3.
//! `FULMEN_SQL_FILES` names other files, as a glob.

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
    let pattern = std::env::var("FULMEN_SQL_FILES").unwrap_or_else(|_| "../tests/sql/*.slt".to_owned());
    let files: Vec<_> = glob::glob(&pattern).unwrap().map(Result::unwrap).collect();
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
