//! Pages of resources. A page's token is the place of its last item, so what is made or deleted meanwhile shifts nothing.

use std::collections::BTreeMap;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD as TOKEN;
use prost_types::Timestamp;

use super::filter::{Filter, LABELS, time_text};
use super::{Api, folded};
use crate::Result;
use crate::access::{Caller, Role};
use crate::rules::broken;
use crate::rules::names::{self, EVERY};
use crate::state::{Id, Record};

const DEFAULT_PAGE: usize = 200;
const MAX_PAGE: usize = 1000;
/// gRPC clients take 4 MiB by default.
const PAGE_BYTES: usize = 3 << 20;

pub(super) trait Listed: Record {
    /// What filters and orders may name, besides labels.
    const FIELDS: &[&str];
    const ORDER: &str;

    /// Of a folded field. The first is the one to sort by.
    fn values(&self, id: &Id, field: &str) -> Vec<String>;

    fn labelled(&self) -> Option<&BTreeMap<String, String>>;
}

pub(super) struct Query<'a> {
    pub project: &'a str,
    pub region: &'a str,
    pub filter: Filter,
    pub order: &'a str,
    pub page_size: i32,
    pub page_token: &'a str,
}

impl<'a> Query<'a> {
    pub fn new<R: Listed>(
        (project, region): (&'a str, &'a str),
        filter: &str,
        page_size: i32,
        page_token: &'a str,
    ) -> Result<Self> {
        Ok(Self { project, region, filter: Filter::parse(filter, R::FIELDS)?, order: R::ORDER, page_size, page_token })
    }
}

pub(super) fn time_value(time: Option<Timestamp>) -> Vec<String> {
    Vec::from_iter(time.map(|time| time_text(time.seconds, time.nanos.unsigned_abs())))
}

/// A state's name, and the names for whether it is active.
pub(super) fn state_values(name: &str, is_active: bool) -> Vec<String> {
    let groups: &[_] = if is_active { &["ACTIVE"] } else { &["INACTIVE", "NON_ACTIVE"] };
    [name].iter().chain(groups).map(|name| name.to_string()).collect()
}

/// The folded field, and whether it descends.
fn order<R: Listed>(text: &str) -> Result<(String, bool)> {
    let (field, direction) = text.trim().split_once(' ').unwrap_or((text.trim(), "asc"));
    let is_known = R::FIELDS.iter().any(|known| folded(known) == folded(field));
    match direction.trim() {
        direction @ ("asc" | "desc") if is_known => Ok((folded(field), direction == "desc")),
        _ => Err(broken("orderBy", text, format!("one of {}, and perhaps desc", R::FIELDS.join(", ")))),
    }
}

impl Api {
    /// The records, and the token of the next page.
    pub(super) async fn page<R: Listed>(&self, caller: &Caller, query: Query<'_>) -> Result<(Vec<R>, String)> {
        let mut prefix = format!("{}/", R::KIND);
        caller.require_token()?;
        if query.project != EVERY {
            names::check_project(query.project)?;
            caller.require(Role::Viewer, query.project)?;
            prefix += &format!("{}/", query.project);
        }
        if query.region != EVERY {
            names::check_region(query.region)?;
        }
        let size = match usize::try_from(query.page_size) {
            Ok(0) => DEFAULT_PAGE,
            Ok(size) => size.min(MAX_PAGE),
            Err(_) => return Err(broken("pageSize", query.page_size, format!("from 0 to {MAX_PAGE}"))),
        };
        let (field, descends) = order::<R>(query.order)?;
        let scope = format!("{prefix} {field} {descends} ");
        let token = TOKEN.decode(query.page_token).ok().and_then(|bytes| String::from_utf8(bytes).ok());
        let last = match token.as_ref().and_then(|token| token.strip_prefix(&scope)) {
            None if !query.page_token.is_empty() => {
                return Err(broken("pageToken", query.page_token, "one that this list gave"));
            }
            last => last,
        };

        let mut items = Vec::new();
        for (id, record) in self.0.state.list_under::<R>(&prefix).await? {
            let values = |field: &str| match field.strip_prefix(LABELS) {
                Some(key) => Vec::from_iter(record.labelled().and_then(|labels| labels.get(key)).cloned()),
                None => record.values(&id, field),
            };
            let place = format!("{} {id}", values(&field).first().map_or("", String::as_str));
            let is_ahead = last.is_none_or(|last| if descends { *place < *last } else { *place > *last });
            let is_in_scope = [EVERY, &id.region].contains(&query.region) && caller.has(Role::Viewer, &id.project);
            if is_ahead && is_in_scope && query.filter.matches(&values) {
                items.push((place, record));
            }
        }
        items.sort_unstable_by(|(left, _), (right, _)| if descends { right.cmp(left) } else { left.cmp(right) });
        let mut bytes = 0;
        let fits = |(_, record): &&(String, R)| {
            bytes += record.encoded_len();
            bytes <= PAGE_BYTES
        };
        let count = items.iter().take(size).take_while(fits).count().max(1);
        let next = items.get(count).map(|_| TOKEN.encode(format!("{scope}{}", items[count - 1].0)));
        Ok((items.into_iter().take(count).map(|(_, record)| record).collect(), next.unwrap_or_default()))
    }
}
