//! The product's rules. Each kind of request is checked, has its defaults filled in, and becomes a `Workload`.

pub mod cluster;
pub mod names;
pub mod program;
mod properties;
mod scaling;
pub mod serverless;
mod shape;

use std::fmt::Display;

use fulmen_dataproc::records::Workload;
use tonic::Status;

use crate::Result;

/// A request that breaks no rule.
pub struct Checked {
    pub workload: Workload,
    /// What was accepted but has no effect.
    pub warnings: Vec<String>,
}

/// The error of every broken rule: what has which value, and what it must be.
pub fn broken(name: &str, value: impl Display, valid: impl Display) -> Status {
    let value = value.to_string();
    Status::invalid_argument(format!("{name:.200} is '{value:.200}', but must be {valid}."))
}

pub fn required<T>(name: &str, field: Option<T>) -> Result<T> {
    field.ok_or_else(|| Status::invalid_argument(format!("The request has no {name}.")))
}

fn within<T: PartialOrd + Display>(name: &str, value: T, least: T, most: T) -> Result<T> {
    if least <= value && value <= most {
        Ok(value)
    } else {
        Err(broken(name, value, format!("from {least} to {most}")))
    }
}

fn no_effect(what: &str, why: &str) -> String {
    format!("{what:.200} has no effect: {why}.")
}

/// A positive time to live, in whole seconds.
fn ttl_seconds(name: &str, ttl: Option<prost_types::Duration>) -> Result<Option<u64>> {
    const MOST: i64 = 14 * 24 * 3600;
    let check = |ttl: prost_types::Duration| match (1..=MOST).contains(&ttl.seconds) && ttl.nanos >= 0 {
        true if ttl.nanos < 1_000_000_000 => Ok(ttl.seconds as u64),
        _ => Err(broken(name, format!("{}s", ttl.seconds), format!("from 1s to {MOST}s (14 days)"))),
    };
    ttl.map(check).transpose()
}

/// Of an image or a runtime. Without a patch, it means the newest one.
#[derive(Clone, Copy)]
struct Version {
    release: (u32, u32),
    patch: Option<u32>,
}

impl Version {
    /// The oldest with Lightning Engine, and the default.
    const LIGHTNING: &str = "2.3";

    fn parse(text: &str) -> Option<Self> {
        let number = |part: &str| part.parse().ok().filter(|_| part.bytes().all(|byte| byte.is_ascii_digit()));
        match text.split('.').map(number).collect::<Option<Vec<u32>>>()?[..] {
            [major, minor] => Some(Self { release: (major, minor), patch: None }),
            [major, minor, patch] => Some(Self { release: (major, minor), patch: Some(patch) }),
            _ => None,
        }
    }

    /// The earlier ones have Spark 3.
    fn has_spark_4(self) -> bool {
        self.release >= (3, 0)
    }
}
