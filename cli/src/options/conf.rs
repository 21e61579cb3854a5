//! Settings from the command line and from a file.

use std::path::PathBuf;
use std::sync::LazyLock;

use anyhow::Result;
use clap::error::ErrorKind;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use fulmen_common::Settings;

use super::properties;

/// The file's pairs and then those of `--conf`. A later one wins.
pub struct Conf {
    pub pairs: Vec<(String, String)>,
}

#[derive(Args)]
struct Sources {
    /// A setting, such as spark.sql.ansi.enabled=false; may be repeated
    #[arg(long = "conf", value_name = "KEY=VALUE", value_parser = parse_pair)]
    #[arg(default_values = INHERITED.iter().map(String::as_str), hide_default_value = true)]
    pairs: Vec<(String, String)>,
    /// Settings in the format of spark-defaults.conf; --conf overrides them
    #[arg(long, value_name = "FILE")]
    properties_file: Option<PathBuf>,
}

/// A node agent passes settings as a JSON list in this variable, because other users can see arguments.
static INHERITED: LazyLock<Vec<String>> = LazyLock::new(|| {
    std::env::var("FULMEN_CONF").ok().and_then(|list| serde_json::from_str(&list).ok()).unwrap_or_default()
});

fn parse_pair(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').filter(|(key, _)| !key.is_empty()).ok_or("expected KEY=VALUE")?;
    Ok((key.to_owned(), value.to_owned()))
}

impl Conf {
    pub fn settings(&self) -> Result<Settings> {
        let mut settings = Settings::default();
        self.pairs.iter().try_for_each(|(key, value)| settings.set(key, value))?;
        Ok(settings)
    }
}

impl FromArgMatches for Conf {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let Sources { mut pairs, properties_file } = Sources::from_arg_matches(matches)?;
        if let Some(path) = properties_file {
            let read = std::fs::read_to_string(&path).map_err(Into::into).and_then(|text| properties::parse(&text));
            let failed = |error| clap::Error::raw(ErrorKind::Io, format!("cannot read {}: {error}", path.display()));
            pairs.splice(..0, read.map_err(failed)?);
        }
        Ok(Self { pairs })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|conf| *self = conf)
    }
}

impl Args for Conf {
    fn augment_args(command: Command) -> Command {
        Sources::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Sources::augment_args_for_update(command)
    }
}
