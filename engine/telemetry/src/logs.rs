//! What is logged to standard error, and in which form.

use std::io::IsTerminal;
use std::sync::OnceLock;

use fulmen_common::conditions::INVALID_CONF_VALUE;
use fulmen_common::settings::LOG_LEVEL;
use fulmen_common::{Error, Result};
use tracing_subscriber::filter::{Directive, LevelFilter};
use tracing_subscriber::{EnvFilter, Layer, Registry, reload};

use crate::variable;

/// Ballista warns of what the scheduler around it handles.
const QUIET: &str = "ballista_scheduler=off";

static FILTER: OnceLock<reload::Handle<EnvFilter, Registry>> = OnceLock::new();

pub(crate) fn layer() -> crate::Layer {
    let (filter, handle) = reload::Layer::new(EnvFilter::new(of_environment()));
    let _ = FILTER.set(handle);
    let lines = tracing_subscriber::fmt::layer().with_writer(std::io::stderr);
    match variable("FULMEN_LOG_FORMAT").as_deref() {
        Some("json") => lines.json().flatten_event(true).with_span_list(false).with_filter(filter).boxed(),
        format => {
            if let Some(other) = format.filter(|format| *format != "text") {
                eprintln!("warning: FULMEN_LOG_FORMAT must be text or json, not {other}");
            }
            lines.with_ansi(std::io::stderr().is_terminal()).with_filter(filter).boxed()
        }
    }
}

fn of_environment() -> String {
    variable("FULMEN_LOG").unwrap_or_else(|| format!("warn,{QUIET}"))
}

/// Applies `spark.log.level` and each `spark.log.level.PACKAGE` among a process's settings.
pub fn configure<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<()> {
    match (FILTER.get(), filter_for(settings)?) {
        (Some(handle), Some(filter)) => handle.reload(filter).map_err(Error::internal),
        _ => Ok(()),
    }
}

fn filter_for<'a>(settings: impl IntoIterator<Item = (&'a str, &'a str)>) -> Result<Option<EnvFilter>> {
    let (mut base, mut packages) = (None, Vec::new());
    for (key, value) in settings {
        match key.strip_prefix(LOG_LEVEL.key) {
            // Libraries log every frame and token at the finer levels, so they do that only when they are named.
            Some("") => {
                let level = level(key, value)?;
                base = Some(format!("{},fulmen={level},{QUIET}", level.min(LevelFilter::WARN)));
            }
            Some(rest) if let Some(package) = rest.strip_prefix('.') => {
                packages.push(directive(key, package, level(key, value)?)?);
            }
            _ => {}
        }
    }
    if base.is_none() && packages.is_empty() {
        return Ok(None);
    }
    Ok(Some(packages.into_iter().fold(EnvFilter::new(base.unwrap_or_else(of_environment)), EnvFilter::add_directive)))
}

fn level(key: &str, value: &str) -> Result<LevelFilter> {
    Ok(match value.trim().to_ascii_uppercase().as_str() {
        "ALL" | "TRACE" => LevelFilter::TRACE,
        "DEBUG" => LevelFilter::DEBUG,
        "INFO" => LevelFilter::INFO,
        "WARN" => LevelFilter::WARN,
        "ERROR" | "FATAL" => LevelFilter::ERROR,
        "OFF" => LevelFilter::OFF,
        _ => {
            return Err(INVALID_CONF_VALUE.error(format!(
                "The value '{value}' of \"{key}\" must be one of ALL, DEBUG, ERROR, FATAL, INFO, OFF, TRACE, WARN."
            )));
        }
    })
}

/// A package is a module's path with dots for colons. Spark's own package stands for all of Fulmen.
fn directive(key: &str, package: &str, level: LevelFilter) -> Result<Directive> {
    let is_name = |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || "_-$".contains(c));
    let target = if package == "org.apache.spark" { "fulmen" } else { package };
    let directive = format!("{}={level}", target.replace('.', "::").replace(['-', '$'], "_")).parse().ok();
    (directive.filter(|_| package.split('.').all(is_name)))
        .ok_or_else(|| INVALID_CONF_VALUE.error(format!("The setting \"{key}\" must end in the name of a package.")))
}
