//! The options of a reader, a writer or a function, with the session's settings that bear on them.

use std::collections::BTreeMap;
use std::str::FromStr;

use fulmen_common::ErrorKind::{Analysis, IllegalArgument, Runtime};
use fulmen_common::{Condition, DataType, Error, Result, Settings, settings};
use fulmen_plan::kernels::Zone;
use fulmen_plan::kernels::pattern::Policy;

const INVALID_OPTION: Condition = Condition::new("INVALID_OPTIONS", "42K06", IllegalArgument);
const NOT_ONE_CHARACTER: Condition = Condition::new("OPTION_VALUE_EXCEEDS_ONE_CHARACTER", "22023", Runtime);
const UNSUPPORTED_MODE: Condition = Condition::new("PARSE_MODE_UNSUPPORTED", "42601", Analysis);

/// Each setting that is read, and the option for which it is the default. Some such options are only known here.
const SETTINGS: &[(&str, &str)] = &[
    (settings::CASE_SENSITIVE.key, "session.caseSensitive"),
    (settings::TIMESTAMP_TYPE.key, "session.timestampType"),
    (settings::TIME_TYPE.key, "session.timeType"),
    (settings::TIME_PARSER_POLICY.key, "session.timeParserPolicy"),
    (settings::TIME_ZONE.key, "timeZone"),
    (settings::BINARY_STYLE.key, "session.binaryOutputStyle"),
    (settings::CORRUPT_RECORD_COLUMN.key, "columnNameOfCorruptRecord"),
    (settings::CSV_COLUMN_PRUNING.key, "session.columnPruning"),
    (settings::JSON_EXACT_STRINGS.key, "session.exactStrings"),
    (settings::JSON_PARTIAL_RESULTS.key, "session.partialResults"),
    (settings::JSON_OMITS_NULLS.key, "ignoreNullFields"),
    ("spark.sql.legacy.csv.enableDateTimeParsingFallback", "session.csvFallback"),
    (settings::JAVA_CHARSETS.key, "session.javaCharsets"),
    (settings::JSON_EMPTY_STRINGS.key, "session.allowEmptyString"),
    ("spark.sql.legacy.json.enableDateTimeParsingFallback", "session.jsonFallback"),
    (settings::CSV_NULL_AS_EMPTY.key, "session.nullAsEmpty"),
    (settings::VARIANT_DUPLICATE_KEYS.key, "session.allowDuplicateKeys"),
];

/// What becomes of a malformed record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Permissive,
    DropMalformed,
    FailFast,
}

/// Keys have any letter case.
#[derive(Clone, Default)]
pub struct Options(BTreeMap<String, String>);

impl<K: AsRef<str>, V: AsRef<str>> FromIterator<(K, V)> for Options {
    fn from_iter<I: IntoIterator<Item = (K, V)>>(pairs: I) -> Self {
        Self(pairs.into_iter().map(|(key, value)| (key.as_ref().to_lowercase(), value.as_ref().to_owned())).collect())
    }
}

impl Options {
    /// Adds the session's settings, after which the options stand on their own.
    pub fn in_session(mut self, settings: &Settings) -> Self {
        for (setting, option) in SETTINGS {
            if let Some(value) = settings.get(setting) {
                self.0.entry(option.to_lowercase()).or_insert_with(|| value.trim().to_owned());
            }
        }
        self
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, &str)> {
        self.0.iter().map(|(key, value)| (key.as_str(), value.as_str()))
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(&key.to_lowercase()).map(String::as_str)
    }

    pub(crate) fn text(&self, key: &str, default: &str) -> String {
        self.get(key).unwrap_or(default).to_owned()
    }

    pub fn flag(&self, key: &str, default: bool) -> Result<bool> {
        let parse = |text: &str| text.to_lowercase().parse().map_err(|_| self.invalid(key, "true or false"));
        self.get(key).map_or(Ok(default), parse)
    }

    pub fn number<T: FromStr>(&self, key: &str, default: T) -> Result<T> {
        self.get(key).map_or(Ok(default), |text| text.parse().map_err(|_| self.invalid(key, "a number in its range")))
    }

    /// An empty value, or the NUL character, turns the character's role off.
    pub(crate) fn character(&self, key: &str, default: Option<char>) -> Result<Option<char>> {
        let Some(text) = self.get(key) else { return Ok(default) };
        if text.chars().count() > 1 {
            return Err(NOT_ONE_CHARACTER.error(format!("The option {key} takes one character, but is '{text}'.")));
        }
        Ok(text.chars().next().filter(|&character| character != '\0'))
    }

    pub fn invalid(&self, key: &str, expected: &str) -> Error {
        let value = self.get(key).unwrap_or_default();
        INVALID_OPTION.error(format!("The value '{value}' of the option {key} must be {expected}."))
    }

    /// Spark takes an unknown mode for `PERMISSIVE`.
    pub fn mode(&self) -> Mode {
        match self.get("mode").unwrap_or_default().to_uppercase().as_str() {
            "DROPMALFORMED" => Mode::DropMalformed,
            "FAILFAST" => Mode::FailFast,
            _ => Mode::Permissive,
        }
    }

    /// A function cannot drop its row.
    pub fn check_mode_of(&self, function: &str) -> Result<()> {
        if self.mode() == Mode::DropMalformed {
            return Err(UNSUPPORTED_MODE.error(format!("The mode of `{function}` must be PERMISSIVE or FAILFAST.")));
        }
        Ok(())
    }

    pub fn corrupt_column(&self) -> &str {
        self.get("columnNameOfCorruptRecord").unwrap_or("_corrupt_record")
    }

    /// The column that holds each whole record as a variant.
    pub fn variant_column(&self) -> Option<&str> {
        self.get("singleVariantColumn")
    }

    pub fn zone(&self) -> Result<Zone> {
        Zone::of(self.get("timeZone"))
    }

    pub(crate) fn case_sensitive(&self) -> Result<bool> {
        self.flag("session.caseSensitive", false)
    }

    pub(crate) fn policy(&self) -> Policy {
        Policy::named(self.get("session.timeParserPolicy").unwrap_or_default())
    }

    /// What the bare type name `TIMESTAMP` stands for.
    pub(crate) fn timestamp_type(&self) -> DataType {
        match self.get("session.timestampType") {
            Some(name) if name.eq_ignore_ascii_case("TIMESTAMP_NTZ") => DataType::TimestampNtz,
            _ => DataType::Timestamp,
        }
    }

    /// The share of records from which a schema is inferred.
    pub fn sampling_ratio(&self) -> Result<f64> {
        let ratio = self.number("samplingRatio", 1.0)?;
        if ratio > 0.0 { Ok(ratio) } else { Err(self.invalid("samplingRatio", "above 0")) }
    }
}
