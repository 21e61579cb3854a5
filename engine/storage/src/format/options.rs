//! The options of a read or a write, over the session's settings.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::sync::Arc;

use fulmen_common::conditions::{FAILED_READ_FILE, FILE_NOT_EXIST};
use fulmen_common::{Condition, Error, ErrorKind, Result, Settings, settings};

use crate::UNREADABLE_FOOTER;

const INVALID_OPTION: Condition = Condition::new("INVALID_OPTIONS", "42K06", ErrorKind::IllegalArgument);

/// Cheap to clone. It has no `Debug`, because it may hold credentials.
#[derive(Clone, Default)]
pub struct Options {
    /// With lower-case keys.
    values: Arc<BTreeMap<String, String>>,
    pub settings: Settings,
}

impl Options {
    /// Keys have any letter case, here and in the methods.
    pub fn new(values: &BTreeMap<String, String>, settings: &Settings) -> Self {
        let values = values.iter().map(|(key, value)| (key.to_lowercase(), value.clone())).collect();
        Self { values: Arc::new(values), settings: settings.clone() }
    }

    /// With lower-case keys.
    pub fn values(&self) -> &BTreeMap<String, String> {
        &self.values
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.values.get(&key.to_lowercase()).map(String::as_str)
    }

    /// The option, or else the session setting that it overrides.
    pub fn get_or_setting(&self, key: &str, setting: &str) -> Option<&str> {
        self.get(key).or_else(|| self.settings.get(setting))
    }

    /// A Hadoop property, which may be an option, a setting, or a setting under `spark.hadoop.`.
    pub fn hadoop(&self, key: &str) -> Option<&str> {
        self.get_or_setting(key, key).or_else(|| self.settings.get(&format!("spark.hadoop.{key}")))
    }

    /// An option that is `true` or `false`, or else `setting`, which may be empty, or else `default`.
    pub fn flag(&self, key: &str, setting: &str, default: bool) -> Result<bool> {
        match self.get_or_setting(key, setting) {
            Some(text) => text.trim().to_lowercase().parse().map_err(|_| self.invalid(key, setting, "true or false")),
            None => Ok(default),
        }
    }

    /// An option that is a number, or else `setting`, which may be empty.
    pub fn number<T: FromStr>(&self, key: &str, setting: &str) -> Result<Option<T>> {
        let parse = |text: &str| text.trim().parse().map_err(|_| self.invalid(key, setting, "a number in its range"));
        self.get_or_setting(key, setting).map(parse).transpose()
    }

    /// The error for an option, or the setting behind it, that is not what was `expected`.
    pub fn invalid(&self, key: &str, setting: &str, expected: &str) -> Error {
        let name = if self.get(key).is_some() || setting.is_empty() { key } else { setting };
        let value = self.get_or_setting(key, setting).unwrap_or_default();
        INVALID_OPTION.error(format!("The value '{value}' of {name} must be {expected}."))
    }

    pub fn case_sensitive(&self) -> bool {
        self.settings.flag(&settings::CASE_SENSITIVE)
    }

    pub fn time_zone(&self) -> &str {
        self.get("timeZone").unwrap_or(self.settings.text(&settings::TIME_ZONE))
    }

    pub(crate) fn ignores_corrupt_files(&self) -> Result<bool> {
        self.flag("ignoreCorruptFiles", settings::IGNORE_CORRUPT_FILES.key, false)
    }

    pub(crate) fn ignores_missing_files(&self) -> Result<bool> {
        self.flag("ignoreMissingFiles", settings::IGNORE_MISSING_FILES.key, false)
    }

    /// Gives `None` for an error that `ignoreCorruptFiles` or `ignoreMissingFiles` says to pass over.
    pub fn tolerate<T>(&self, outcome: Result<T>) -> Result<Option<T>> {
        let error = match outcome {
            Ok(value) => return Ok(Some(value)),
            Err(error) => error,
        };
        let is_ignored = match error.condition() {
            condition if *condition == FILE_NOT_EXIST => self.ignores_missing_files()?,
            condition if [FAILED_READ_FILE, UNREADABLE_FOOTER].contains(condition) => self.ignores_corrupt_files()?,
            _ => false,
        };
        if !is_ignored {
            return Err(error);
        }
        tracing::warn!("Skipping the rest of a file. {}", error.message());
        Ok(None)
    }
}
