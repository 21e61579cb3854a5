//! A damaged file gives an answer or an error that names it, and never a crash.

use std::fs;

use fulmen_common::ErrorKind;

use super::{Random, seeds, tables};
use crate::engine::{Engine, NATIVE, STANDARD};

const DAMAGES_PER_SEED: usize = 100;

#[test]
fn a_damaged_file_is_read_or_named() {
    let engines = [STANDARD, NATIVE].map(Engine::new);
    let mut failures = Vec::new();
    for seed in seeds() {
        let mut folder = tempfile::Builder::new().prefix(&format!("fulmen-damage-{seed}-")).tempdir().unwrap();
        let mut random = Random::new(seed);
        let mut refused = 0;
        for attempt in 0..DAMAGES_PER_SEED {
            let mut data = tables::columns(random.pick(&[20, 700]), &mut random);
            data.rotate_left(attempt % 16);
            data.truncate(2);
            let path = folder.path().join(format!("{attempt}.parquet")).display().to_string();
            fs::write(&path, damage(tables::encode(&data, &mut random), &mut random)).unwrap();
            let (first, second) = (data[0].name, data[1].name);
            let queries = [
                format!("SELECT * FROM parquet.`{path}`"),
                format!(
                    "SELECT {first}, count(*), max({second}) FROM parquet.`{path}` WHERE {second} IS NOT NULL GROUP BY 1"
                ),
            ];
            for (engine, sql) in engines.iter().flat_map(|engine| queries.iter().map(move |sql| (engine, sql))) {
                let Err(error) = engine.run(sql) else { continue };
                refused += 1;
                // Damage to the schema may rename a column or change its type.
                if !error.message().contains(&path) && error.condition().kind != ErrorKind::Analysis {
                    failures.push(format!("{}: {sql}\n{error}", engine.name));
                    folder.disable_cleanup(true);
                }
            }
        }
        assert!(refused > DAMAGES_PER_SEED / 4, "seed {seed}: most damage went unnoticed");
    }
    assert!(failures.is_empty(), "{} failures:\n{}", failures.len(), failures.join("\n"));
}

fn damage(mut bytes: Vec<u8>, random: &mut Random) -> Vec<u8> {
    let at = match random.below(3) {
        0 => 4 + random.below(40),
        1 => bytes.len() - 1 - random.below(bytes.len().min(900)),
        _ => random.below(bytes.len()),
    };
    let end = bytes.len().min(at + 1 + random.below(8));
    match random.below(10) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(at..end)),
        2 | 3 => bytes[at..end].fill(random.pick(&[0, 0x7f, 0xff])),
        4 | 5 => bytes[at..end].fill_with(|| random.below(256) as u8),
        _ => bytes[at] ^= 1 << random.below(8),
    }
    bytes
}
