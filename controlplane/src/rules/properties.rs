//! Reading properties, and the rules for them that hold on clusters and without.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::str::FromStr;

use fulmen_common::Settings;
use fulmen_common::settings::{ANSI, ENGINE, LOG_LEVEL, RUNTIME, SKEW_MAX_SHARE, WORKER_ENVIRONMENT};
use fulmen_console::redact;
use fulmen_dataproc::records::Workload;
use tonic::Status;

use super::{Checked, Version, broken, no_effect, within};
use crate::Result;

pub(super) const LIGHTNING: &str = "lightningEngine";
pub(super) const DIAGNOSTICS: &str = "dataproc.diagnostics.enabled";
pub(super) const PROFILING: &str = "dataproc.profiling.enabled";
pub(super) const PROFILE_NAME: &str = "dataproc.profiling.name";
pub(super) const CONNECTOR_VERSIONS: [&str; 2] = ["dataproc.gcsConnector.version", "dataproc.sparkBqConnector.version"];
pub(super) const NO_JVM: &str = "Fulmen has no JVM";
const DRIVER_ENVIRONMENT: &str = "spark.dataproc.driverEnv.";
const REMOVED_ARTIFACTS: &str = "dataproc.artifacts.remove";
const STORAGE_CLIENT: &str = "spark.hadoop.fs.gs.client.type";
const LEVELS: [&str; 8] = ["ALL", "DEBUG", "ERROR", "FATAL", "INFO", "OFF", "TRACE", "WARN"];
/// They reach a process in one environment variable.
const MAX_BYTES: usize = 64 << 10;

#[derive(Clone, Default)]
pub(super) struct Properties(pub BTreeMap<String, String>);

/// The properties of YARN and its shuffle service. One that ends in a dot is a prefix.
pub(super) const OF_YARN: [&str; 6] = [
    "spark.master",
    "spark.submit.deployMode",
    "spark.yarn.",
    "spark.hadoop.yarn.",
    "spark.shuffle.service.",
    "spark.shuffle.push.",
];

pub(super) fn is_for_yarn(key: &str) -> bool {
    OF_YARN.iter().any(|name| *name == key || (name.ends_with('.') && key.starts_with(name)))
}

/// Keeps a job's code from setting what its request could not.
pub(super) fn lock(workload: &mut Workload, keys: &[&str]) {
    workload.properties.insert("spark.fulmen.lockedSettings".into(), keys.join(","));
}

fn is_for_jvm(key: &str) -> bool {
    let endings = [".extraJavaOptions", ".defaultJavaOptions", ".extraClassPath", ".userClassPathFirst"];
    matches!(key, "spark.serializer" | "spark.sql.extensions" | "spark.plugins" | REMOVED_ARTIFACTS | STORAGE_CLIENT)
        || CONNECTOR_VERSIONS.contains(&key)
        || ["spark.kryo", "spark.memory.offHeap.", "spark.jars."].iter().any(|prefix| key.starts_with(prefix))
        || endings.iter().any(|ending| key.ends_with(ending))
}

/// What the control plane adds to `describe`, and so comes back in a request that was made from it.
pub(super) fn is_report(key: &str) -> bool {
    key.ends_with("spark.fulmen.ranOn") || key.contains("spark.fulmen.granted.")
}

/// As viewers may see them.
pub(super) fn redacted(properties: &BTreeMap<String, String>) -> BTreeMap<String, String> {
    let kept = properties.iter().filter(|(key, _)| !is_report(key));
    kept.map(|(key, value)| (key.clone(), redact::value(key, value))).collect()
}

pub(super) fn check_archive(field: &str, uri: &str, endings: &[&str]) -> Result<()> {
    let file = uri.split('#').next().unwrap_or_default().to_ascii_lowercase();
    match endings.iter().any(|ending| file.ends_with(ending)) {
        true => Ok(()),
        false => Err(broken(field, uri, format!("files that end in {}", endings.join(", ")))),
    }
}

pub(super) fn check_package(field: &str, package: &str) -> Result<()> {
    let is_name = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "_-$".contains(c));
    match package.split('.').all(is_name) {
        true => Ok(()),
        false => Err(broken(&format!("The package in {field}"), package, "names with dots between them")),
    }
}

impl Properties {
    /// Batches, sessions and jobs may also name them with a cluster's prefixes.
    pub fn of(given: &BTreeMap<String, String>) -> Self {
        let bare =
            |key: &str| ["spark:", "dataproc:"].iter().fold(key, |key, prefix| key.trim_start_matches(prefix)).into();
        Self(given.iter().filter(|(key, _)| !is_report(key)).map(|(key, value)| (bare(key), value.clone())).collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(|value| value.trim())
    }

    pub fn set(&mut self, key: &str, value: impl Display) {
        self.0.insert(key.to_owned(), value.to_string());
    }

    pub fn imply(&mut self, key: &str, value: impl Display) {
        self.0.entry(key.to_owned()).or_insert_with(|| value.to_string());
    }

    /// The error for the value that `key` has.
    pub fn broken(&self, key: &str, valid: impl Display) -> Status {
        broken(key, self.get(key).unwrap_or_default(), valid)
    }

    pub fn choice(&self, key: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        let find = |value: &str| choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(value));
        let wrong = || self.broken(key, format!("one of {}", choices.join(", ")));
        self.get(key).map(|value| find(value).ok_or_else(wrong)).transpose()
    }

    pub fn flag(&self, key: &str) -> Result<Option<bool>> {
        Ok(self.choice(key, &["true", "false"])?.map(|choice| choice == "true"))
    }

    pub fn number<T: FromStr + PartialOrd + Display>(&self, key: &str, least: T, most: T) -> Result<Option<T>> {
        let parse = |value: &str| value.parse().ok().filter(|number| least <= *number && *number <= most);
        let wrong = || self.broken(key, format!("from {least} to {most}"));
        self.get(key).map(|value| parse(value).ok_or_else(wrong)).transpose()
    }

    /// A whole number and one of `units`, each with its worth. The empty unit allows a bare number.
    pub fn quantity(&self, key: &str, units: &[(&str, u64)]) -> Result<Option<u64>> {
        let parse = |value: &str| {
            let (digits, unit) = value.split_at(value.find(|c: char| !c.is_ascii_digit()).unwrap_or(value.len()));
            let (_, worth) = units.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
            digits.parse::<u64>().ok()?.checked_mul(*worth).filter(|amount| *amount < 1 << 60)
        };
        let names: Vec<_> = units.iter().map(|(name, _)| *name).filter(|name| !name.is_empty()).collect();
        let wrong = || self.broken(key, format!("a whole number that ends in one of {}", names.join(", ")));
        self.get(key).map(|value| parse(value).ok_or_else(wrong)).transpose()
    }

    fn list(&self, key: &str) -> Vec<String> {
        let items = self.get(key).unwrap_or_default().split(',').map(str::trim);
        items.filter(|item| !item.is_empty()).map(str::to_owned).collect()
    }

    fn under<'a>(&'a self, prefix: &'a str) -> impl Iterator<Item = (&'a str, &'a str, &'a String)> {
        self.0.iter().filter_map(move |(key, value)| Some((key.as_str(), key.strip_prefix(prefix)?, value)))
    }

    pub fn engine(&self) -> Result<Option<bool>> {
        Ok(self.choice(ENGINE.key, &["default", LIGHTNING])?.map(|engine| engine == LIGHTNING))
    }

    /// Spells out the engine and the runtime, whose defaults are not those of a server on its own.
    pub fn settle_engine(&mut self, is_lightning: bool, to_get_lightning: &str) -> Result<()> {
        let runtime = self.choice(RUNTIME.key, &["default", "native"])?.unwrap_or("default");
        if runtime == "native" && !is_lightning {
            return Err(
                self.broken(RUNTIME.key, format!("default without Lightning Engine, which needs {to_get_lightning}"))
            );
        }
        self.set(ENGINE.key, if is_lightning { LIGHTNING } else { "default" });
        self.set(RUNTIME.key, runtime);
        Ok(())
    }

    pub fn settle_ansi(&mut self, version: Version) {
        self.imply(ANSI.key, version.has_spark_4());
    }

    pub fn warn_of_jvm(&self, warnings: &mut Vec<String>) {
        warnings.extend(self.0.keys().filter(|key| is_for_jvm(key)).map(|key| no_effect(key, NO_JVM)));
    }

    fn check_text(&self) -> Result<()> {
        let size = serde_json::to_string(&self.0).map_or(usize::MAX, |text| text.len());
        within("The size of the properties in bytes", size, 0, MAX_BYTES)?;
        let mut settings = Settings::default();
        for (key, value) in &self.0 {
            if key.is_empty() || key.contains(|c: char| c == '=' || c.is_whitespace() || c.is_control()) {
                return Err(broken("A property's name", key.escape_debug(), "text without '=' or white space"));
            }
            if value.contains('\0') || value == redact::HIDDEN {
                return Err(broken(key, value.escape_debug(), "a real value, without a NUL character"));
            }
            settings.set(key, value).map_err(|error| Status::invalid_argument(format!("{:.1000}", error.message())))?;
        }
        Ok(())
    }

    fn environment(&self, prefix: &str) -> Result<BTreeMap<String, String>> {
        let variable = |(key, name, value): (&str, &str, &String)| {
            let is_word = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
            match is_word && name.starts_with(|c: char| !c.is_ascii_digit()) {
                true => Ok((name.to_owned(), value.clone())),
                false => {
                    Err(broken(&format!("The variable in {key}"), name, "letters, digits and '_', no digit first"))
                }
            }
        };
        self.under(prefix).map(variable).collect()
    }

    fn log_levels(&self) -> Result<BTreeMap<String, String>> {
        let mut levels = BTreeMap::new();
        levels.extend(self.choice(LOG_LEVEL.key, &LEVELS)?.map(|level| (String::new(), level.to_owned())));
        for (key, package, _) in self.under(&format!("{}.", LOG_LEVEL.key)) {
            check_package(key, package)?;
            levels.extend(self.choice(key, &LEVELS)?.map(|level| (package.to_owned(), level.to_owned())));
        }
        Ok(levels)
    }

    /// Lays these over `base`, once the engine is settled. `name` is that of the resource.
    pub fn resolve(&self, name: &str, base: Workload, warnings: Vec<String>) -> Result<Checked> {
        self.check_text()?;
        self.flag("spark.executor.syncLogLevel.enabled")?;
        self.number(SKEW_MAX_SHARE.key, 0.0, 1.0)?;
        self.choice(STORAGE_CLIENT, &["HTTP_API_CLIENT", "STORAGE_CLIENT"])?;
        let artifacts = ["conscrypt", "delta-lake", "iceberg", "rapids", "spark-bigquery-connector"];
        if !self.list(REMOVED_ARTIFACTS).iter().all(|artifact| artifacts.contains(&artifact.as_str())) {
            return Err(self.broken(REMOVED_ARTIFACTS, format!("a list of {}", artifacts.join(", "))));
        }
        let archives = self.list("spark.archives");
        archives
            .iter()
            .try_for_each(|uri| check_archive("spark.archives", uri, &[".jar", ".tar.gz", ".tgz", ".zip"]))?;
        let is_own_storage = |key: &String| {
            let key = key.trim_start_matches("spark.hadoop.");
            key == "fs.gs.storage.root.url" || key.starts_with("fs.gs.auth.") || key.starts_with("google.cloud.auth.")
        };
        let is_profiled = self.flag(PROFILING)?.unwrap_or_default();
        let is_passed_on = |key: &String| !key.starts_with("dataproc.") && !is_for_yarn(key);
        let workload = Workload {
            lightning: self.get(ENGINE.key) == Some(LIGHTNING),
            native: self.get(RUNTIME.key) == Some("native"),
            properties: self.0.clone().into_iter().filter(|(key, _)| is_passed_on(key)).collect(),
            driver_env: self.environment(DRIVER_ENVIRONMENT)?,
            executor_env: self.environment(WORKER_ENVIRONMENT)?,
            log_levels: self.log_levels()?,
            diagnostics: self.flag(DIAGNOSTICS)?.unwrap_or(base.diagnostics),
            profile: is_profiled
                .then(|| format!("{:.100}", self.get(PROFILE_NAME).unwrap_or(name)))
                .or(base.profile.clone()),
            own_storage: self.0.keys().any(is_own_storage),
            archives,
            jars: self.list("spark.jars"),
            ..base
        };
        Ok(Checked { workload, warnings })
    }
}
