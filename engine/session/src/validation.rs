//! Checks on settings that the table's kinds cannot make.

use fulmen_common::settings::TIME_ZONE;
use fulmen_common::{Condition, Error, ErrorKind, Result};
use fulmen_plan::kernels::Zone;

const INVALID_TIME_ZONE: Condition =
    Condition::new("INVALID_CONF_VALUE.TIME_ZONE", "22022", ErrorKind::IllegalArgument);

/// Spark's settings under `spark.sql.` that change the answer of a query that Fulmen can run, with the one value that
/// it implements, which is Spark's default. Storing another value and ignoring it would give a different answer.
/// Those whose effect the analyzer can see are left to it, and fail only the queries that they touch.
const FIXED: &[(&str, &str)] = &[
    ("charAsVarchar", "false"),
    ("defaultCatalog", "spark_catalog"),
    ("globalTempDatabase", "global_temp"),
    ("hive.manageFilesourcePartitions", "true"),
    ("icu.caseMappings.enabled", "true"),
    ("legacy.allowCastNumericToTimestamp", "true"),
    ("legacy.allowNegativeScaleOfDecimal", "false"),
    ("legacy.castComplexTypesToString.enabled", "false"),
    ("legacy.collationAwareHashFunctions", "false"),
    ("legacy.createEmptyCollectionUsingStringType", "false"),
    ("legacy.decimal.retainFractionDigitsOnTruncate", "false"),
    ("legacy.groupingIdWithAppendedUserGroupBy", "false"),
    ("legacy.integerGroupingId", "false"),
    ("legacy.keepCommandOutputSchema", "false"),
    ("legacy.keepPartitionSpecAsStringLiteral", "false"),
    ("legacy.literal.pickMinimumPrecision", "true"),
    ("legacy.noCharPaddingInPredicate", "false"),
    ("legacy.persistentCatalogFirst", "false"),
    ("legacy.storeAnalyzedPlanForView", "false"),
    ("legacy.truncateForEmptyRegexSplit", "false"),
    ("legacy.typeCoercion.datetimeToString.enabled", "false"),
    ("legacy.viewSchemaBindingMode", "true"),
    ("preserveCharVarcharTypeInfo", "false"),
];

pub fn check_value(key: &str, value: &str) -> Result<()> {
    let value = value.trim();
    if key == TIME_ZONE.key && Zone::parse(value).is_none() {
        return Err(INVALID_TIME_ZONE.error(format!("The value '{value}' of \"{key}\" is not a time zone.")));
    }
    match FIXED.iter().find(|(name, _)| key.strip_prefix("spark.sql.") == Some(name)) {
        Some((_, only)) if !only.eq_ignore_ascii_case(value) => {
            Err(Error::unsupported(format_args!("any value of \"{key}\" but {only}")))
        }
        _ => Ok(()),
    }
}
