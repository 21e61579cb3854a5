//! Random queries over random Parquet files must give the same answer in every mode.
//!
//! `FULMEN_FUZZ_SEEDS=100..200` runs those seeds instead of the first few. The files of a seed that fails are kept,
//! with a script for `fulmen sql -f`; `FULMEN_FUZZ_KEEP=1` keeps them all.

mod corruption;
mod expressions;
mod queries;
mod tables;

use std::ops::Range;
use std::{env, fs};

use fulmen_common::{Error, ErrorKind, Result};
use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{Rng, SeedableRng};

use self::queries::{Generator, Query};
use crate::engine::{Answer, Engine, OTHERS, STANDARD};

const QUERIES_PER_SEED: usize = 60;

fn seeds() -> Range<u64> {
    let Ok(text) = env::var("FULMEN_FUZZ_SEEDS") else { return 0..4 };
    let (start, end) = text.split_once("..").expect("FULMEN_FUZZ_SEEDS is a range such as 100..200");
    start.parse().unwrap()..end.parse().unwrap()
}

struct Random(StdRng);

impl Random {
    fn new(seed: u64) -> Self {
        Self(StdRng::seed_from_u64(seed))
    }

    fn below(&mut self, end: usize) -> usize {
        self.0.random_range(0..end)
    }

    fn between(&mut self, least: i128, greatest: i128) -> i128 {
        self.0.random_range(least..=greatest)
    }

    fn chance(&mut self, percent: usize) -> bool {
        self.below(100) < percent
    }

    fn pick<T: Clone>(&mut self, choices: &[T]) -> T {
        choices.choose(&mut self.0).unwrap().clone()
    }
}

#[test]
fn every_mode_agrees_with_standard_mode() {
    let failures: Vec<_> = seeds().flat_map(run_seed).collect();
    assert!(failures.is_empty(), "{} failures:\n\n{}", failures.len(), failures.join("\n\n"));
}

fn run_seed(seed: u64) -> Vec<String> {
    let mut folder = tempfile::Builder::new().prefix(&format!("fulmen-fuzz-{seed}-")).tempdir().unwrap();
    let mut random = Random::new(seed);
    let tables = tables::create(folder.path(), &mut random);
    let (standard, others) = (Engine::new(STANDARD), OTHERS.map(Engine::new));
    let mut script: Vec<_> = tables.iter().map(|table| table.definition.clone()).collect();
    let run_everywhere = |sql: &str| others.iter().chain([&standard]).for_each(|engine| drop(engine.run(sql).unwrap()));
    script.iter().for_each(|definition| run_everywhere(definition));

    let mut generator = Generator::new(random, tables);
    let (mut failures, mut answered) = (Vec::new(), 0);
    for _ in 0..QUERIES_PER_SEED {
        let query = generator.query();
        let setting = format!("SET spark.sql.ansi.enabled={}", query.ansi);
        run_everywhere(&setting);
        let expected = rows(standard.run(&query.sql), &query);
        answered += usize::from(expected.is_ok());
        let faults: Vec<_> = match &expected {
            Err(error) if !(query.ansi && is_data_error(error)) => vec![format!("standard: {error}")],
            _ => (others.iter())
                .filter_map(|engine| {
                    Some(format!(
                        "{}: {}",
                        engine.name,
                        difference(&expected, &rows(engine.run(&query.sql), &query), &query)?
                    ))
                })
                .collect(),
        };
        if !faults.is_empty() {
            failures.push(format!(
                "Seed {seed}, files in {}\n{setting};\n{};\n{}",
                folder.path().display(),
                query.sql,
                faults.join("\n")
            ));
        }
        script.extend([setting, query.sql]);
    }
    if answered < QUERIES_PER_SEED / 2 {
        failures.push(format!("Seed {seed}: only {answered} queries gave an answer to compare"));
    }
    fs::write(folder.path().join("script.sql"), script.join(";\n") + ";\n").unwrap();
    folder.disable_cleanup(!failures.is_empty() || env::var_os("FULMEN_FUZZ_KEEP").is_some());
    failures
}

/// Which of two equal zeros `min` or a limit keeps depends on the order of rows, so both are written alike.
fn rows(answer: Result<Answer>, query: &Query) -> Result<Vec<Vec<String>>> {
    let mut rows = answer?.rows();
    rows.iter_mut().flatten().filter(|cell| *cell == "-0.0").for_each(|cell| *cell = "0.0".to_owned());
    if !query.is_ordered {
        rows.sort();
    }
    Ok(rows)
}

fn is_data_error(error: &Error) -> bool {
    matches!(error.condition().kind, ErrorKind::Arithmetic | ErrorKind::NumberFormat | ErrorKind::DateTime)
}

fn difference(expected: &Result<Vec<Vec<String>>>, actual: &Result<Vec<Vec<String>>>, query: &Query) -> Option<String> {
    match (expected, actual) {
        (Ok(expected), Ok(actual)) => {
            let row = (0..expected.len().max(actual.len())).find(|&row| expected.get(row) != actual.get(row))?;
            let (found, wanted) = (actual.get(row), expected.get(row));
            Some(format!(
                "row {row} of {} is {found:?}, but of standard's {} it is {wanted:?}",
                actual.len(),
                expected.len()
            ))
        }
        (_, Err(error)) if !(query.ansi && is_data_error(error)) => Some(error.to_string()),
        (Ok(_), Err(error)) if query.evaluates_everything => Some(error.to_string()),
        (Err(error), Ok(_)) if query.evaluates_everything => Some(format!("no error, but standard gives {error}")),
        // Plans differ in which needless rows they evaluate.
        _ => None,
    }
}
