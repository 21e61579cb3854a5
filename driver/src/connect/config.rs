//! The `Config` RPC.

use fulmen_common::ErrorKind::NoSuchElement;
use fulmen_common::{Condition, Result, settings};
use fulmen_session::Session;

use super::conditions::required;
use super::proto::KeyValue;
use super::proto::config_request::operation::OpType;

const NOT_FOUND: Condition = Condition::new("SQL_CONF_NOT_FOUND", "42K0I", NoSuchElement);

/// Defaults for the keys that PySpark reads from the server to steer itself, and that the engine never reads.
const CLIENT_DEFAULTS: &[(&str, &str)] = &[
    ("spark.connect.session.planCompression.defaultAlgorithm", "NONE"),
    ("spark.connect.session.planCompression.threshold", "-1"),
    ("spark.sql.adaptive.coalescePartitions.enabled", "true"),
    ("spark.sql.adaptive.enabled", "true"),
    ("spark.sql.connect.serverStacktrace.enabled", "false"),
    ("spark.sql.execution.arrow.pyspark.enabled", "true"),
    ("spark.sql.execution.arrow.pyspark.fallback.enabled", "true"),
    ("spark.sql.execution.arrow.pyspark.selfDestruct.enabled", "false"),
    ("spark.sql.execution.arrow.useLargeVarTypes", "false"),
    ("spark.sql.execution.pandas.convertToArrowArraySafely", "true"),
    ("spark.sql.execution.pandas.inferPandasDictAsMap", "false"),
    ("spark.sql.execution.pandas.structHandlingMode", "legacy"),
    ("spark.sql.execution.pyspark.binaryAsBytes", "true"),
    ("spark.sql.execution.pythonUDF.arrow.enabled", "true"),
    ("spark.sql.execution.pythonUDTF.arrow.enabled", "true"),
    ("spark.sql.pyspark.inferNestedDictAsStruct.enabled", "false"),
    ("spark.sql.pyspark.plotting.max_rows", "1000"),
    ("spark.sql.pyspark.jvmStacktrace.enabled", "false"),
    ("spark.sql.pyspark.legacy.inferArrayTypeFromFirstElement.enabled", "false"),
    ("spark.sql.pyspark.legacy.inferMapTypeFromFirstPair.enabled", "false"),
    ("spark.sql.repl.eagerEval.enabled", "false"),
    ("spark.sql.repl.eagerEval.maxNumRows", "20"),
    ("spark.sql.repl.eagerEval.truncate", "20"),
    ("spark.sql.session.localRelationBatchOfChunksSizeBytes", "1073741824"),
    // Larger local data is sent once, as artifacts, instead of inside every plan.
    ("spark.sql.session.localRelationCacheThreshold", "1048576"),
    ("spark.sql.session.localRelationChunkSizeBytes", "16777216"),
    ("spark.sql.session.localRelationChunkSizeRows", "10000"),
    ("spark.sql.session.localRelationSizeLimit", "3221225472"),
];

#[derive(Default)]
pub struct Outcome {
    pub pairs: Vec<KeyValue>,
    pub warnings: Vec<String>,
}

pub fn apply(session: &Session, operation: OpType) -> Result<Outcome> {
    let settings = session.settings();
    let value_of = |key: &str| settings.get(key).or_else(|| client_default(key)).map(str::to_owned);
    let pair = |key: String| KeyValue { value: value_of(&key), key };
    let mut outcome = Outcome::default();
    match operation {
        OpType::Set(set) => {
            for KeyValue { key, value } in set.pairs {
                match session.set(&key, &required(value, "value")?) {
                    Err(error) if set.silent == Some(true) => outcome.warnings.push(error.to_string()),
                    result => result?,
                }
            }
        }
        OpType::Unset(unset) => unset.keys.iter().try_for_each(|key| session.reset(Some(key)))?,
        OpType::Get(get) => {
            outcome.pairs = get.keys.into_iter().map(pair).collect();
            if let Some(missing) = outcome.pairs.iter().find(|pair| pair.value.is_none()) {
                return Err(NOT_FOUND.error(format!("There is no setting \"{}\".", missing.key)));
            }
        }
        OpType::GetOption(get) => outcome.pairs = get.keys.into_iter().map(pair).collect(),
        OpType::GetWithDefault(get) => {
            // As in Spark, the caller's default comes before the setting's own.
            let set_value = |key: &str| settings.iter().find(|(set, _)| *set == key).map(|(_, value)| value.to_owned());
            let pair = |KeyValue { key, value }| KeyValue { value: set_value(&key).or(value), key };
            outcome.pairs = get.pairs.into_iter().map(pair).collect();
        }
        OpType::GetAll(all) => {
            let pair = |(key, value): (&str, &str)| {
                Some(KeyValue { key: key.strip_prefix(all.prefix())?.to_owned(), value: Some(value.to_owned()) })
            };
            outcome.pairs = settings.iter().filter_map(pair).collect();
        }
        OpType::IsModifiable(question) => {
            let pair = |key: String| {
                let known = settings::declared(&key).is_some() || client_default(&key).is_some();
                KeyValue { value: Some((known && !Session::is_static(&key)).to_string()), key }
            };
            outcome.pairs = question.keys.into_iter().map(pair).collect();
        }
    }
    Ok(outcome)
}

fn client_default(key: &str) -> Option<&'static str> {
    CLIENT_DEFAULTS.iter().find(|(known, _)| *known == key).map(|(_, value)| *value)
}
