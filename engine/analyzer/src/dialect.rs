//! Spark's settings that change what a query means. One that Fulmen does not implement is refused wherever it could
//! change an answer.

use fulmen_common::{DataType, Error, Result, Settings};
use fulmen_plan::Plan;

/// A key and its default.
#[derive(Clone, Copy)]
pub(crate) struct Switch(&'static str, &'static str);

pub(crate) const CTE_PRECEDENCE: Switch = Switch("spark.sql.legacy.ctePrecedencePolicy", "CORRECTED");

pub(crate) const SUBQUERIES: &[Switch] = &[
    Switch("spark.sql.legacy.nullInEmptyListBehavior", "false"),
    Switch("spark.sql.optimizer.decorrelateExistsSubqueryLegacyIncorrectCountHandling.enabled", "false"),
    Switch("spark.sql.optimizer.decorrelateSubqueryLegacyIncorrectCountHandling.enabled", "false"),
];

/// These change how text is parsed, and the tree does not show where.
const LEXICAL: &[Switch] = &[Switch("spark.sql.legacy.interval.enabled", "false")];

const TIMESTAMP_TYPE: Switch = Switch("spark.sql.timestampType", "TIMESTAMP_LTZ");

impl Switch {
    pub fn is_default(self, settings: &Settings) -> bool {
        settings.get(self.0).is_none_or(|value| value.trim().eq_ignore_ascii_case(self.1))
    }

    pub fn require_default(self, settings: &Settings) -> Result<()> {
        match self.is_default(settings) {
            true => Ok(()),
            false => Err(Error::unsupported(format_args!("this query unless {} is {}", self.0, self.1))),
        }
    }
}

/// The checks that belong to no single clause.
pub(crate) fn check(plan: &Plan, settings: &Settings) -> Result<()> {
    LEXICAL.iter().try_for_each(|switch| switch.require_default(settings))?;
    if TIMESTAMP_TYPE.is_default(settings) {
        return Ok(());
    }
    let mut makes_timestamps = false;
    plan.visit(&mut |plan| {
        let is_timestamp = |data_type: &DataType| *data_type == DataType::Timestamp;
        let computed = plan.expressions().iter().any(|expr| expr.any(&|part| is_timestamp(&part.data_type)));
        makes_timestamps |= computed || plan.output().iter().any(|column| is_timestamp(&column.data_type));
    });
    if makes_timestamps { TIMESTAMP_TYPE.require_default(settings) } else { Ok(()) }
}
