//! `SET`.

use fulmen_ast as ast;
use fulmen_common::settings::{self, TIME_ZONE};
use fulmen_common::{DataType, Result};
use fulmen_functions::fold;
use fulmen_plan::Value;

use crate::catalog::Context;
use crate::reports::{redacted, text, text_field};
use crate::{Query, Session, errors};

const MAX_OFFSET_SECONDS: i64 = 18 * 3600;

impl Session {
    pub(super) fn set_and_show(&self, key: &str, value: &str) -> Result<Query> {
        self.set(key, value)
            .map(|()| Query::constant(&["key", "value"].map(text_field), vec![vec![text(key), text(value)]]))
    }

    pub(super) fn show_settings(&self, key: Option<&str>) -> Query {
        let settings = self.settings();
        let row = |(key, value)| vec![text(key), text(redacted(key, value))];
        let rows = match key {
            Some(key) => {
                vec![settings.get(key).map_or_else(|| vec![text(key), text("<undefined>")], |value| row((key, value)))]
            }
            None => settings.iter().map(row).collect(),
        };
        Query::constant(&["key", "value"].map(text_field), rows)
    }

    pub(super) fn describe_settings(&self) -> Query {
        let current = self.settings();
        let mut all = settings::ALL.to_vec();
        all.sort_by_key(|setting| setting.key);
        let rows = all.iter().map(|setting| [setting.key, current.text(setting), setting.doc, ""].map(text).to_vec());
        Query::constant(&["key", "value", "meaning", "Since version"].map(text_field), rows.collect())
    }
}

impl Context<'_> {
    /// Without a zone, it returns to the one that the driver started with.
    pub(super) fn set_time_zone(&self, zone: Option<ast::Expr>) -> Result<Query> {
        let Some(zone) = zone else {
            self.session.reset(Some(TIME_ZONE.key))?;
            return Ok(self.session.show_settings(Some(TIME_ZONE.key)));
        };
        let zone = self.constant(zone)?;
        let name = match (fold(&zone)?, &zone.data_type) {
            (Some(Value::String(name)), _) => Some(name.to_string()),
            (Some(Value::Integer(micros)), DataType::DayTimeInterval(..))
            | (Some(Value::CalendarInterval { months: 0, days: 0, micros }), _) => offset_name(micros),
            _ => None,
        };
        let message = "A time zone is a string, or an interval of whole seconds within 18 hours of zero.";
        self.session.set_and_show(TIME_ZONE.key, &name.ok_or_else(|| errors::TIME_ZONE.error(message))?)
    }
}

fn offset_name(micros: i64) -> Option<String> {
    let (sign, seconds) = (if micros < 0 { '-' } else { '+' }, (micros / 1_000_000).abs());
    let minutes = format!("{sign}{:02}:{:02}", seconds / 3600, seconds / 60 % 60);
    (micros % 1_000_000 == 0 && seconds <= MAX_OFFSET_SECONDS).then(|| match (seconds, seconds % 60) {
        (0, _) => "Z".to_owned(),
        (_, 0) => minutes,
        (_, rest) => format!("{minutes}:{rest:02}"),
    })
}
