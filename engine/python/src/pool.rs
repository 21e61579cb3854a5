//! Idle workers, and the folder that they run in. Each session has its own, so that none sees another's state.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use fulmen_common::folder::PrivateFolder;
use fulmen_common::settings::{PYTHON, PYTHON_MEMORY, WORKER_ENVIRONMENT};
use fulmen_common::{Error, Result, Settings};
use fulmen_plan::python::PythonEnvironment;
use parking_lot::Mutex;
use tokio::runtime::{Builder, Runtime};

use crate::errors::WORKER_FAILED;
use crate::worker::{Launch, Worker};

const IDLE_LIMIT: Duration = Duration::from_secs(60);

macro_rules! sources {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../fulmen_worker/", $name)))),*] };
}

const SOURCES: [(&str, &str); 7] =
    sources!["__main__.py", "call.py", "channel.py", "frames.py", "functions.py", "objects.py", "tables.py"];

/// Workers outlive queries, so their sockets belong to a runtime that does too.
static RUNTIME: LazyLock<std::io::Result<Runtime>> = LazyLock::new(|| {
    let runtime = Builder::new_multi_thread().worker_threads(1).thread_name("python").enable_all().build()?;
    runtime.spawn(retire_idle_workers());
    Ok(runtime)
});

static POOLS: LazyLock<Mutex<HashMap<Key, Arc<Pool>>>> = LazyLock::new(Mutex::default);

#[derive(Clone, PartialEq, Eq, Hash)]
struct Key {
    environment: String,
    launch: Launch,
}

pub struct Pool {
    key: Key,
    idle: Mutex<Vec<(Worker, Instant)>>,
    folder: PrivateFolder,
}

impl Pool {
    pub fn of(environment: &PythonEnvironment, settings: &Settings) -> Result<Arc<Self>> {
        let variable = |(key, value): (&str, &str)| Some((key.strip_prefix(WORKER_ENVIRONMENT)?.into(), value.into()));
        let variables = settings.iter().filter_map(variable).collect();
        let launch = Launch { program: program(settings), variables, memory_limit: settings.number(&PYTHON_MEMORY) };
        let key = Key { environment: environment.id.clone(), launch };
        if let Some(pool) = POOLS.lock().get(&key) {
            return Ok(pool.clone());
        }
        let folder = prepare_folder(environment)
            .map_err(|cause| WORKER_FAILED.error(format!("The Python workers' folder cannot be written: {cause}.")))?;
        let pool = Arc::new(Self { key: key.clone(), idle: Mutex::default(), folder });
        Ok(POOLS.lock().entry(key).or_insert(pool).clone())
    }

    /// The worker that was used last, or a new one.
    pub fn take(&self) -> Result<Worker> {
        let _entered = RUNTIME.as_ref().map_err(Error::internal)?.enter();
        while let Some((mut worker, _)) = self.idle.lock().pop() {
            if worker.is_alive() {
                return Ok(worker);
            }
        }
        Worker::start(&self.key.launch, self.folder.path())
    }

    pub fn put_back(&self, worker: Worker) {
        self.idle.lock().push((worker, Instant::now()));
    }
}

/// The Python that the settings, or else this process's environment, name.
pub fn program(settings: &Settings) -> String {
    match settings.text(&PYTHON) {
        "" => std::env::var("PYSPARK_PYTHON").ok().or_else(own_python).unwrap_or_else(|| "python3".to_owned()),
        program => program.to_owned(),
    }
}

/// That of the virtual environment in which the wheel is installed, which need not be active.
fn own_python() -> Option<String> {
    let program = std::env::current_exe().ok()?;
    let has_environment = program.parent()?.with_file_name("pyvenv.cfg").is_file();
    has_environment.then(|| program.with_file_name("python3").to_string_lossy().into_owned())
}

/// Writes the worker's code, and the artifacts, which the first worker puts in place.
fn prepare_folder(environment: &PythonEnvironment) -> std::io::Result<PrivateFolder> {
    let folder = PrivateFolder::new("python")?;
    let code = SOURCES.iter().map(|(name, text)| (Path::new("code/fulmen_worker").join(name), text.as_bytes()));
    let artifacts = environment.artifacts.iter().map(|(name, content)| (Path::new("artifacts").join(name), &**content));
    for (name, content) in code.chain(artifacts) {
        let path = folder.path().join(name);
        path.parent().map(fs::create_dir_all).transpose()?;
        fs::write(path, content)?;
    }
    Ok(folder)
}

async fn retire_idle_workers() {
    loop {
        tokio::time::sleep(IDLE_LIMIT / 4).await;
        POOLS.lock().retain(|_, pool| {
            let mut idle = pool.idle.lock();
            idle.retain(|(_, since)| since.elapsed() < IDLE_LIMIT);
            !idle.is_empty() || Arc::strong_count(pool) > 1
        });
    }
}

/// Ends the idle workers and removes their folders. For the end of the process.
pub fn shut_down() {
    POOLS.lock().clear();
}
