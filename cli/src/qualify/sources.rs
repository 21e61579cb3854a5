//! Finds and opens event logs and scripts.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;

use anyhow::{Result, ensure};
use fulmen_common::Settings;
use fulmen_plan::DataFile;
use fulmen_storage::format::Options;
use fulmen_storage::store::{self, Store};

pub enum Source {
    Script(DataFile),
    /// A rolling log has several parts.
    EventLog(Vec<DataFile>),
}

impl Source {
    pub fn path(&self) -> &str {
        match self {
            Self::Script(file) => &file.path,
            Self::EventLog(parts) => parts.first().map_or("", |part| &part.path),
        }
    }
}

#[derive(Clone)]
pub struct Files(Store);

impl Files {
    pub fn new(settings: &Settings) -> Self {
        Self(Store::new(&Options::new(&BTreeMap::new(), settings)))
    }

    pub fn find(&self, paths: &[String]) -> Result<Vec<Source>> {
        let mut files = BTreeMap::new();
        for path in paths {
            files.extend(self.under(&store::normalize(path)?)?.into_iter().map(|file| (file.path.clone(), file)));
        }
        let (mut sources, mut rolling) = (Vec::new(), BTreeMap::<_, Vec<_>>::new());
        for (path, file) in files {
            let name = store::file_name(&path);
            if name.to_ascii_lowercase().ends_with(".sql") {
                sources.push(Source::Script(file));
            } else if let Some((number, application)) = rolling_part(name) {
                let log = (store::parent(&path).map(str::to_owned), application.to_owned());
                rolling.entry(log).or_default().push((number, file));
            } else {
                sources.push(Source::EventLog(vec![file]));
            }
        }
        sources.extend(rolling.into_values().map(in_order).map(Source::EventLog));
        Ok(sources)
    }

    fn under(&self, path: &str) -> Result<Vec<DataFile>> {
        if let Some(file) = self.0.file(path)? {
            return Ok(vec![file]);
        }
        ensure!(self.0.exists(path)?, "{path} does not exist");
        let is_passed_over = |name: &str| name.starts_with('.') || name.starts_with("appstatus_");
        let is_wanted = |file: &DataFile| {
            store::relative(&file.path, path).is_some_and(|rest| !rest.split('/').any(is_passed_over))
        };
        Ok(self.0.list(path)?.into_iter().filter(is_wanted).collect())
    }

    pub fn open(&self, file: &DataFile) -> Result<Box<dyn Read + Send>> {
        // The store refuses a file that has grown since it was listed, as a running application's does.
        if store::is_local(&file.path) {
            return Ok(Box::new(File::open(&*file.path)?));
        }
        Ok(self.0.input(file)?.stream(0)?)
    }
}

/// The number and the application of `events_NUMBER_APPLICATION.CODEC`.
fn rolling_part(name: &str) -> Option<(u64, &str)> {
    let (number, rest) = name.strip_prefix("events_")?.split_once('_')?;
    Some((number.parse().ok()?, rest.split('.').next()?))
}

/// A compacted part stands for itself and all before it.
fn in_order(mut parts: Vec<(u64, DataFile)>) -> Vec<DataFile> {
    let is_compacted = |file: &DataFile| file.path.ends_with(".compact");
    parts.sort_by_key(|(number, file)| (*number, is_compacted(file)));
    let first = parts.iter().rposition(|(_, file)| is_compacted(file)).unwrap_or(0);
    parts.into_iter().skip(first).map(|(_, file)| file).collect()
}
