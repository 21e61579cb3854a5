//! Spark's settings that change what a query means. One that Fulmen does not implement is refused wherever it could
//! change an answer.

use fulmen_common::{Error, Result, Settings};

/// A key and its default.
#[derive(Clone, Copy)]
pub(crate) struct Switch(&'static str, &'static str);

pub(crate) const IN_CONDITIONS_ARE_JOINS: Switch =
    Switch("spark.sql.optimizer.optimizeUncorrelatedInSubqueriesInJoinCondition.enabled", "true");
pub(crate) const EXISTS_COUNT_BUG: Switch =
    Switch("spark.sql.optimizer.decorrelateExistsSubqueryLegacyIncorrectCountHandling.enabled", "false");
pub(crate) const SCALAR_COUNT_BUG: Switch =
    Switch("spark.sql.optimizer.decorrelateSubqueryLegacyIncorrectCountHandling.enabled", "false");

/// Whether `NULL IN (..)` may be null although the subquery has no rows.
pub(crate) fn null_in_nothing_is_null(settings: &Settings) -> bool {
    let legacy = settings.get("spark.sql.legacy.nullInEmptyListBehavior");
    legacy.map_or_else(
        || !settings.flag(&fulmen_common::settings::ANSI),
        |value| value.trim().eq_ignore_ascii_case("true"),
    )
}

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
