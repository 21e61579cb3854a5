//! The table features that Fulmen honours. A table that uses any other is refused.

use std::collections::BTreeSet;

use fulmen_common::{DataType, Error, Field, Result};

use super::log::{Protocol, Snapshot};
use crate::types::any_type;

const TIMESTAMP_NTZ: &str = "timestampNtz";
const VARIANT: &str = "variantType";

/// Some of these are honoured only as long as the table makes no use of them.
const READ: [&str; 11] = [
    "columnMapping",
    "deletionVectors",
    TIMESTAMP_NTZ,
    "typeWidening",
    "typeWidening-preview",
    "v2Checkpoint",
    "vacuumProtocolCheck",
    "variantShredding",
    "variantShredding-preview",
    VARIANT,
    "variantType-preview",
];
const WRITTEN: [&str; 7] = [
    "appendOnly",
    "changeDataFeed",
    "checkConstraints",
    "domainMetadata",
    "generatedColumns",
    "identityColumns",
    "invariants",
];

/// The key in a column's metadata that puts a feature to use.
const COLUMN_FEATURES: [(&str, &str); 3] = [
    ("\"delta.invariants\"", "invariants"),
    ("\"delta.generationExpression\"", "generatedColumns"),
    ("\"delta.identity.", "identityColumns"),
];

fn refuse(doing: &str, feature: Option<&str>) -> Result<()> {
    feature.map_or(Ok(()), |feature| Err(Error::unsupported(format_args!("{doing} a Delta table that uses {feature}"))))
}

fn mapped(snapshot: &Snapshot) -> Option<&'static str> {
    let mode = snapshot.metadata.configuration.get("delta.columnMapping.mode");
    mode.is_some_and(|mode| !mode.eq_ignore_ascii_case("none")).then_some("columnMapping")
}

pub(super) fn check_reading(snapshot: &Snapshot) -> Result<()> {
    let listed = snapshot.protocol.reader_features.iter().flatten().map(String::as_str);
    let has_deletions = snapshot.files.iter().any(|file| file.removal.deletion_vector.is_some());
    let used = mapped(snapshot).or(has_deletions.then_some("deletionVectors"));
    let is_too_new = (snapshot.protocol.min_reader_version > 3).then_some("a reader version above 3");
    refuse("reading", listed.into_iter().find(|feature| !READ.contains(feature)).or(used).or(is_too_new))
}

pub(super) fn check_writing(snapshot: &Snapshot, removes: bool) -> Result<()> {
    let Snapshot { protocol, metadata, .. } = snapshot;
    let mut listed = protocol.writer_features.iter().flatten().map(String::as_str);
    refuse(
        "writing to",
        listed.find(|feature| !READ.contains(feature) && !WRITTEN.contains(feature)).or(mapped(snapshot)),
    )?;
    refuse("writing to", (protocol.min_writer_version > 7).then_some("a writer version above 7"))?;
    refuse(
        "writing to",
        COLUMN_FEATURES.iter().find(|(key, _)| metadata.schema_string.contains(key)).map(|used| used.1),
    )?;
    let has_constraints = metadata.configuration.keys().any(|key| key.starts_with("delta.constraints."));
    refuse("writing to", has_constraints.then_some("checkConstraints"))?;
    let only_appends =
        metadata.configuration.get("delta.appendOnly").is_some_and(|value| value.eq_ignore_ascii_case("true"));
    refuse("overwriting", (removes && only_appends).then_some("appendOnly"))
}

/// The protocol of a table of `fields`, which has had `old` so far.
pub(super) fn protocol_for(fields: &[Field], old: Option<&Protocol>) -> Result<Protocol> {
    let oldest =
        Protocol { min_reader_version: 1, min_writer_version: 2, reader_features: None, writer_features: None };
    let mut protocol = old.cloned().unwrap_or(oldest);
    for (data_type, feature) in [(DataType::TimestampNtz, TIMESTAMP_NTZ), (DataType::Variant, VARIANT)] {
        let is_listed = protocol.reader_features.iter().flatten().any(|listed| listed.starts_with(feature));
        if is_listed || !fields.iter().any(|field| any_type(&field.data_type, &|inner| *inner == data_type)) {
            continue;
        }
        if (3..7).contains(&protocol.min_writer_version) {
            return Err(Error::unsupported(format_args!("adding {feature} to a Delta table of writer version 3 to 6")));
        }
        let implied = || BTreeSet::from(["appendOnly", "invariants"].map(str::to_owned));
        (protocol.min_reader_version, protocol.min_writer_version) = (3, 7);
        protocol.reader_features.get_or_insert_default().insert(feature.to_owned());
        protocol.writer_features.get_or_insert_with(implied).insert(feature.to_owned());
    }
    Ok(protocol)
}
