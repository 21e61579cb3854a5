//! gcloud's ways of writing values, and the flags that several commands share.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::Result;
use clap::Args;
use fulmen_dataproc::v1::{EnvironmentConfig, ExecutionConfig, RuntimeConfig};
use prost_types::Duration;

/// `KEY=VALUE,KEY=VALUE`. A leading `^;^` makes `;` the separator, so that values can hold commas.
#[derive(Clone)]
pub struct Pairs(Vec<(String, String)>);

impl FromStr for Pairs {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let chosen = text.strip_prefix('^').and_then(|rest| rest.split_once('^'));
        let (separator, list) = chosen.filter(|(separator, _)| !separator.is_empty()).unwrap_or((",", text));
        let pair = |item: &str| match item.split_once('=') {
            Some((key, value)) if !key.is_empty() => Ok((key.to_owned(), value.to_owned())),
            _ => Err(format!("'{item}' is not KEY=VALUE; if a value has commas, write '^;^KEY=A,B;KEY=C'")),
        };
        list.split(separator).filter(|item| !item.is_empty()).map(pair).collect::<Result<_, _>>().map(Self)
    }
}

/// Of a flag that was repeated, the last value of a key counts.
pub fn merged(lists: Vec<Pairs>) -> BTreeMap<String, String> {
    let mut map = BTreeMap::new();
    map.extend(lists.into_iter().flat_map(|list| list.0));
    map
}

/// One part of a resource's path.
pub fn name(text: &str) -> Result<String, &'static str> {
    let is_plain = !text.is_empty() && !text.contains(|c: char| c == '/' || c.is_control());
    is_plain.then(|| text.to_owned()).ok_or("expected a name, without a slash")
}

/// `90s`, `30m`, `1h30m`, `2d`, or a number of seconds.
pub fn duration(text: &str) -> Result<Duration, String> {
    let span = text.parse().map(std::time::Duration::from_secs).or_else(|_| humantime::parse_duration(text));
    span.ok().and_then(|span| span.try_into().ok()).ok_or_else(|| "expected a duration such as 90s, 30m or 2d".into())
}

#[derive(Args)]
pub struct Waiting {
    /// Return at once, without waiting for the end
    #[arg(long = "async")]
    pub is_async: bool,
}

#[derive(Args)]
pub struct Listing {
    /// Only those that match, as in 'labels.team = sales'
    #[arg(long, value_name = "EXPRESSION", default_value = "", hide_default_value = true)]
    pub filter: String,
    /// The most to list
    #[arg(long, value_name = "N")]
    limit: Option<usize>,
    /// How many to fetch at a time
    #[arg(long, value_name = "N", default_value_t = 100, value_parser = clap::value_parser!(i32).range(1..))]
    pub page_size: i32,
}

impl Listing {
    /// `page` turns a page token into the page's resources and the next token.
    pub async fn collect<T, Page>(&self, page: impl Fn(String) -> Page) -> Result<Vec<T>>
    where
        Page: Future<Output = Result<(Vec<T>, String)>>,
    {
        let (mut all, mut token, limit) = (Vec::new(), String::new(), self.limit.unwrap_or(usize::MAX));
        loop {
            let (resources, next) = page(token).await?;
            all.extend(resources);
            if next.is_empty() || all.len() >= limit {
                all.truncate(limit);
                return Ok(all);
            }
            token = next;
        }
    }
}

/// What batches and sessions have in common.
#[derive(Args)]
pub struct Serverless {
    /// The runtime version, such as 2.3
    #[arg(long = "version", id = "runtime_version", value_name = "VERSION")]
    version: Option<String>,
    /// Spark and Dataproc properties, such as dataproc.tier=premium
    #[arg(long, alias = "property", value_name = "KEY=VALUE,...")]
    properties: Vec<Pairs>,
    /// Labels to find it by
    #[arg(long, value_name = "KEY=VALUE,...")]
    labels: Vec<Pairs>,
    /// End it after this long, as in 4h
    #[arg(long, value_name = "DURATION", value_parser = duration)]
    ttl: Option<Duration>,
    /// The bucket for its output
    #[arg(long, value_name = "BUCKET")]
    staging_bucket: Option<String>,
    #[command(flatten)]
    pub waiting: Waiting,
}

impl Serverless {
    /// The last is the labels.
    pub fn into_parts(
        self,
        idle_ttl: Option<Duration>,
    ) -> (RuntimeConfig, EnvironmentConfig, BTreeMap<String, String>) {
        let (version, properties) = (self.version.unwrap_or_default(), merged(self.properties));
        let staging_bucket = self.staging_bucket.unwrap_or_default();
        let execution = ExecutionConfig { ttl: self.ttl, idle_ttl, staging_bucket, ..Default::default() };
        (
            RuntimeConfig { version, properties, ..Default::default() },
            EnvironmentConfig { execution_config: Some(execution), ..Default::default() },
            merged(self.labels),
        )
    }
}
