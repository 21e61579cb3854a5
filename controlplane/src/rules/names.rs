//! Names and labels. No name has a slash or starts with a dot or a dash, so each is safe in a key, a path or a command.

use std::collections::BTreeMap;

use uuid::Uuid;

use super::{broken, within};
use crate::Result;
use crate::state::Id;

/// In a list, stands for every project or region.
pub const EVERY: &str = "-";
const MAX_LABELS: usize = 32;
const MAX_LABEL_CHARS: usize = 63;

fn is_plain(c: char) -> bool {
    c.is_ascii_lowercase() || c.is_ascii_digit()
}

fn is_dashed(name: &str, least: usize, most: usize) -> bool {
    let has_ends = name.starts_with(is_plain) && name.ends_with(is_plain);
    has_ends && (least..=most).contains(&name.len()) && name.chars().all(|c| is_plain(c) || c == '-')
}

fn is_word(name: &str, most: usize, symbols: &str) -> bool {
    name.len() <= most && name.chars().all(|c| c.is_ascii_alphanumeric() || symbols.contains(c))
}

fn demand(holds: bool, field: &str, name: &str, valid: &str) -> Result<()> {
    if holds { Ok(()) } else { Err(broken(field, name, valid)) }
}

pub fn check_project(project: &str) -> Result<()> {
    let holds = is_word(project, 100, "-_.:") && project.starts_with(|c: char| c.is_ascii_alphanumeric());
    demand(holds, "The project", project, "1 to 100 letters, digits, '-', '_', '.' and ':', first a letter or digit")
}

pub fn check_region(region: &str) -> Result<()> {
    demand(is_dashed(region, 1, 40), "The region", region, "1 to 40 of a-z, 0-9 and inner '-'")
}

pub fn check_cluster(name: &str) -> Result<()> {
    let holds = is_dashed(name, 1, 51) && name.starts_with(|c: char| c.is_ascii_lowercase());
    demand(holds, "clusterName", name, "1 to 51 of a-z, 0-9 and inner '-', starting with a letter")
}

pub fn check_job(id: &str) -> Result<()> {
    let holds = is_word(id, 100, "-_") && id.starts_with(|c| c != '-');
    demand(holds, "jobId", id, "1 to 100 letters, digits, '_' and '-', not starting with '-'")
}

/// Of a batch or a session.
pub fn check_serverless(field: &str, id: &str) -> Result<()> {
    demand(is_dashed(id, 4, 63), field, id, "4 to 63 of a-z, 0-9 and inner '-'")
}

pub fn check_template(id: &str) -> Result<()> {
    demand(is_dashed(id, 1, 63), "The template's id", id, "1 to 63 of a-z, 0-9 and inner '-'")
}

pub fn check_request(id: &str) -> Result<()> {
    demand(is_word(id, 40, "-_"), "requestId", id, "at most 40 letters, digits, '_' and '-'")
}

pub fn or_generated(id: &str) -> String {
    if id.is_empty() { Uuid::new_v4().to_string() } else { id.to_owned() }
}

/// Where to look for something. What is to be made has stricter rules for its name.
pub fn id(project: &str, region: &str, name: &str) -> Result<Id> {
    check_project(project)?;
    check_region(region)?;
    demand(!name.is_empty() && is_word(name, 100, "-_"), "The name", name, "1 to 100 letters, digits, '_' and '-'")?;
    Ok(Id::new(project, region, name))
}

/// The project and region of `projects/P/locations/R`.
pub fn split_parent(parent: &str) -> Result<(&str, &str)> {
    match parent.splitn(5, '/').collect::<Vec<_>>()[..] {
        ["projects", project, "locations" | "regions", region] => Ok((project, region)),
        _ => Err(broken("parent", parent, "projects/PROJECT/locations/REGION")),
    }
}

/// `projects/P/locations/R/KIND/NAME`.
pub fn parse(kind: &str, path: &str) -> Result<Id> {
    match path.splitn(7, '/').collect::<Vec<_>>()[..] {
        ["projects", project, "locations" | "regions", region, given, name] if given == kind => {
            id(project, region, name)
        }
        _ => Err(broken("name", path, format!("projects/PROJECT/locations/REGION/{kind}/ID"))),
    }
}

pub fn check_labels(labels: &BTreeMap<String, String>) -> Result<()> {
    within("The count of labels", labels.len(), 0, MAX_LABELS)?;
    let is_fit = |text: &str| {
        let is_allowed = |c: char| (c.is_alphanumeric() && !c.is_uppercase()) || "-_".contains(c);
        text.chars().count() <= MAX_LABEL_CHARS && text.chars().all(is_allowed)
    };
    let valid = format!("at most {MAX_LABEL_CHARS} lower-case letters, digits, '_' and '-'");
    labels.iter().try_for_each(|(key, value)| {
        let holds = is_fit(key) && key.starts_with(char::is_alphabetic);
        demand(holds, "A label's key", key, &format!("{valid}, starting with a letter"))?;
        demand(is_fit(value), &format!("The label {key}"), value, &valid)
    })
}
