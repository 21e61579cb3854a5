//! Options that several commands share.

mod conf;
mod properties;

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, Result, ensure};
use clap::Args;
use fulmen_ast::{Read, RelationKind};
use fulmen_common::settings::DRIVER_MEMORY;
use fulmen_planner::stages::StageRunner;
use fulmen_session::{Session, off_thread};

pub use conf::Conf;

#[cfg(target_os = "linux")]
const HUGE_PAGES_FROM_BYTES_PER_CORE: usize = 192 << 20;

/// Sizes the pool, and holds the allocator to it. Without a positive size it takes one that suits the machine.
pub fn limit_memory(bytes: i64) {
    let limit = fulmen_exec::memory::init(bytes).limit();
    fulmen_native::Allocator::stay_within(limit + limit / 16);
    // Each thread leaves dozens of huge pages partly used, which a small limit has no room for.
    #[cfg(target_os = "linux")]
    if limit < HUGE_PAGES_FROM_BYTES_PER_CORE * std::thread::available_parallelism().map_or(1, usize::from) {
        nix::sys::prctl::set_thp_disable(true).ok();
    }
}

#[derive(Args)]
pub struct SessionOptions {
    #[command(flatten)]
    pub conf: Conf,
    /// Make each folder and each .parquet file in DIR a view of that name; may be repeated
    #[arg(long, value_name = "DIR")]
    pub tables: Vec<PathBuf>,
}

impl SessionOptions {
    /// Sets this process up to run queries, and makes its first session.
    pub async fn open(&self, stages: Option<Arc<dyn StageRunner>>) -> Result<Arc<Session>> {
        let settings = self.conf.settings()?;
        limit_memory(settings.number(&DRIVER_MEMORY));
        fulmen_exec::spill::init(&settings);
        crate::monitoring::start(&settings)?;
        let session = Session::new(settings, stages)?;
        for (name, path) in self.table_paths()? {
            let session = session.clone();
            let read = Read { format: "parquet".into(), paths: vec![path.clone()], ..Read::default() };
            let defined = off_thread(move || session.create_view(&name, &RelationKind::Read(read).into(), false, true));
            if let Err(error) = defined.await {
                eprintln!("warning: {path} is left out: {error}");
            }
        }
        Ok(session)
    }

    /// The name and the absolute path of each table.
    pub fn table_paths(&self) -> Result<Vec<(String, String)>> {
        let mut tables = Vec::new();
        for folder in &self.tables {
            let found = tables_in(folder).with_context(|| format!("cannot list {}", folder.display()))?;
            ensure!(!found.is_empty(), "{} holds no folder and no .parquet file", folder.display());
            tables.extend(found);
        }
        Ok(tables)
    }
}

fn tables_in(folder: &Path) -> std::io::Result<Vec<(String, String)>> {
    let mut tables = Vec::new();
    for entry in folder.canonicalize()?.read_dir()? {
        let entry = entry?;
        let (path, file_name) = (entry.path(), entry.file_name().to_string_lossy().into_owned());
        let name = file_name.strip_suffix(".parquet").or(path.is_dir().then_some(&file_name));
        if let Some(name) = name.filter(|name| !name.starts_with(['.', '_'])) {
            tables.push((name.to_owned(), path.to_string_lossy().into_owned()));
        }
    }
    Ok(tables)
}
