//! Resources as JSON, YAML, tables and single values.

use std::io::Write;
use std::str::FromStr;
use std::sync::LazyLock;

use anyhow::{Context, Result};
use fulmen_common::settings::RUNTIME;
use itertools::Itertools;
use prost::Name;
use prost_reflect::{DescriptorPool, DynamicMessage, MessageDescriptor};
use prost_types::Any;
use serde_json::Value;

use super::client::Client;
use crate::table::{printable, table};

#[derive(Clone)]
pub enum Format {
    Json,
    Yaml,
    Table,
    /// Paths of fields.
    Values(Vec<String>),
}

impl FromStr for Format {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match (text, text.strip_prefix("value(").and_then(|rest| rest.strip_suffix(')'))) {
            ("json", _) => Ok(Self::Json),
            ("yaml", _) => Ok(Self::Yaml),
            ("table", _) => Ok(Self::Table),
            (_, Some(paths)) => Ok(Self::Values(paths.split(',').map(|path| path.trim().to_owned()).collect())),
            _ => Err("expected json, yaml, table or value(FIELD.FIELD,...)"),
        }
    }
}

/// Each column's heading, and how to get its cell from a resource.
pub type Columns = &'static [(&'static str, fn(&Value) -> String)];

pub fn descriptor(name: &str) -> Result<MessageDescriptor> {
    static POOL: LazyLock<Option<DescriptorPool>> =
        LazyLock::new(|| DescriptorPool::decode(fulmen_dataproc::DESCRIPTORS).ok());
    POOL.as_ref().and_then(|pool| pool.get_message_by_name(name)).with_context(|| format!("{name} is unknown"))
}

/// As the REST API has it.
pub fn to_json(message: &impl Name) -> Result<Value> {
    unpack(&Any::from_msg(message)?)
}

pub fn unpack(message: &Any) -> Result<Value> {
    let kind = descriptor(message.type_url.rsplit('/').next().unwrap_or_default())?;
    Ok(serde_json::to_value(DynamicMessage::decode(kind, &message.value[..])?)?)
}

/// The field at a path such as `status.state`. A key may itself have dots, as properties do.
fn field<'a>(value: &'a Value, path: &str) -> Option<&'a Value> {
    let deeper = |(at, _)| field(value.get(&path[..at])?, &path[at + 1..]);
    value.get(path).or_else(|| path.match_indices('.').find_map(deeper))
}

pub fn text(value: &Value, path: &str) -> String {
    field(value, path).map_or_else(String::new, |field| field.as_str().map_or_else(|| field.to_string(), str::to_owned))
}

/// The last part of a resource's name.
pub fn short_name(resource: &Value) -> String {
    text(resource, "name").rsplit('/').next().unwrap_or_default().to_owned()
}

/// A time to the second.
pub fn time(value: &Value, path: &str) -> String {
    let time = text(value, path);
    time.split_once('.').map_or_else(|| time.clone(), |(seconds, _)| format!("{seconds}Z"))
}

/// The property `key` of the map at `path`, whatever file prefix it has.
pub fn property(value: &Value, path: &str, key: &str) -> String {
    let mut properties = field(value, path).and_then(Value::as_object).into_iter().flatten();
    let found = properties.find(|(name, _)| name.rsplit(':').next() == Some(key));
    found.and_then(|(_, value)| value.as_str()).unwrap_or_default().to_owned()
}

pub fn is_native(value: &Value, path: &str) -> String {
    if property(value, path, RUNTIME.key) == "native" { "yes" } else { "no" }.to_owned()
}

impl Client {
    pub fn print_list(&self, resources: &[impl Name], columns: Columns) -> Result<()> {
        let resources: Vec<_> = resources.iter().map(to_json).try_collect()?;
        match self.format.as_ref().unwrap_or(&Format::Table) {
            Format::Json => write(&format!("{:#}\n", Value::Array(resources))),
            format => write(&render(format, &resources, columns)),
        }
    }

    pub fn print(&self, resource: &impl Name, columns: Columns) -> Result<()> {
        write(&render(self.format.as_ref().unwrap_or(&Format::Yaml), &[to_json(resource)?], columns))
    }

    /// For the commands that change something.
    pub fn print_if_asked(&self, result: &Value) -> Result<()> {
        let format = self.format.iter().filter(|format| !matches!(format, Format::Table));
        write(&format.map(|format| render(format, std::slice::from_ref(result), &[])).join(""))
    }
}

pub fn write(text: &str) -> Result<()> {
    Ok(std::io::stdout().write_all(text.as_bytes())?)
}

fn render(format: &Format, resources: &[Value], columns: Columns) -> String {
    match format {
        Format::Json => resources.iter().map(|resource| format!("{resource:#}\n")).join(""),
        Format::Yaml => resources.iter().map(|resource| yaml(resource).join("\n") + "\n").join("---\n"),
        Format::Values(paths) => {
            let line = |resource: &Value| paths.iter().map(|path| printable(&text(resource, path))).join("\t") + "\n";
            resources.iter().map(line).join("")
        }
        Format::Table => {
            let header = columns.iter().map(|(heading, _)| (*heading).to_owned()).collect();
            let rows = resources.iter().map(|resource| columns.iter().map(|(_, cell)| cell(resource)).collect());
            table([header].into_iter().chain(rows))
        }
    }
}

/// Its lines. The decoder has limited the depth.
fn yaml(value: &Value) -> Vec<String> {
    let indented = |first: &'static str, lines: Vec<String>| {
        lines
            .into_iter()
            .enumerate()
            .map(move |(index, line)| format!("{}{line}", if index == 0 { first } else { "  " }))
    };
    let entry = |(key, value): (&String, &Value)| match (yaml_text(key), value) {
        (key, Value::Object(map)) if !map.is_empty() => {
            [format!("{key}:")].into_iter().chain(indented("  ", yaml(value))).collect()
        }
        (key, Value::Array(items)) if !items.is_empty() => [vec![format!("{key}:")], yaml(value)].concat(),
        (key, _) => vec![format!("{key}: {}", yaml(value).concat())],
    };
    match value {
        Value::Object(map) if !map.is_empty() => map.iter().sorted_by_key(|(key, _)| *key).flat_map(entry).collect(),
        Value::Array(items) if !items.is_empty() => items.iter().flat_map(|item| indented("- ", yaml(item))).collect(),
        Value::String(text) => vec![yaml_text(text)],
        _ => vec![value.to_string()],
    }
}

/// Quoted unless every YAML reader takes it for a string.
fn yaml_text(text: &str) -> String {
    let is_word = ["y", "n", "yes", "no", "on", "off", "true", "false", "null"].contains(&&*text.to_lowercase());
    let is_plain = text.starts_with(|c: char| c.is_ascii_alphabetic())
        && text.chars().all(|c| c.is_ascii_alphanumeric() || "-_./:@".contains(c))
        && !text.ends_with(':');
    if is_plain && !is_word {
        return text.to_owned();
    }
    let escaped = text.chars().map(|c| match c {
        '"' | '\\' => format!("\\{c}"),
        '\n' => "\\n".to_owned(),
        _ if c.is_control() || matches!(c, '\u{2028}' | '\u{2029}') => format!("\\u{:04x}", u32::from(c)),
        _ => c.to_string(),
    });
    format!("\"{}\"", escaped.format(""))
}
