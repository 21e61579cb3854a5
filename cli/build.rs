//! Names the build after the sources that a driver and its executors must share. Plans, shuffle blocks and hashes may
//! change with any commit, and a mixed cluster could give wrong answers.

use std::error::Error;

const FOLDERS: [&str; 4] = ["../driver", "../engine", "../executor", "../proto"];
const LOCK_FILE: &str = "../Cargo.lock";

fn main() -> Result<(), Box<dyn Error>> {
    let mut checksum = crc32fast::Hasher::new();
    for pattern in FOLDERS.map(|folder| format!("{folder}/**/*.rs")).into_iter().chain([LOCK_FILE.into()]) {
        for path in glob::glob(&pattern)? {
            let path = path?;
            checksum.update(&std::fs::read(&path)?);
            println!("cargo::rerun-if-changed={}", path.display());
        }
    }
    println!("cargo::rustc-env=FULMEN_VERSION={}+{:08x}", env!("CARGO_PKG_VERSION"), checksum.finalize());
    Ok(())
}
