//! Who is calling, and what they may do.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use jsonwebtoken::{Algorithm, DecodingKey, Validation};
use serde::Deserialize;
use sha2::{Digest, Sha256};
use tonic::Status;

use crate::Result;

/// Stands for every project.
pub const ANY_PROJECT: &str = "*";
const MIN_TOKEN_CHARS: usize = 16;
const WORKLOAD_PREFIX: &str = "workload.";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Role {
    /// Reads resources and objects.
    Viewer,
    /// Also changes them, and so runs code.
    Editor,
    /// Joins as a node, and reads and writes objects.
    Worker,
    /// Reads and writes objects, as a project's jobs do.
    Storage,
}

impl Role {
    fn includes(self, other: Self) -> bool {
        self == other
            || matches!((self, other), (Self::Editor, Self::Viewer) | (Self::Editor | Self::Worker, Self::Storage))
    }
}

/// Every request has one among its extensions.
#[derive(Clone, Debug, Default)]
pub struct Caller {
    /// Empty if the request had no valid token.
    pub name: String,
    grants: Arc<[(Role, String)]>,
}

impl Caller {
    fn with_every_role(name: &str) -> Self {
        Self {
            name: name.to_owned(),
            grants: [Role::Editor, Role::Worker].map(|role| (role, ANY_PROJECT.into())).into(),
        }
    }

    pub fn of<T>(request: &tonic::Request<T>) -> Self {
        request.extensions().get::<Self>().cloned().unwrap_or_default()
    }

    /// Where the caller has `role`. [`ANY_PROJECT`] may be among them.
    pub fn projects(&self, role: Role) -> impl Iterator<Item = &str> {
        self.grants.iter().filter(move |(held, _)| held.includes(role)).map(|(_, project)| project.as_str())
    }

    pub fn has(&self, role: Role, project: &str) -> bool {
        self.projects(role).any(|granted| granted == ANY_PROJECT || granted == project)
    }

    pub fn require_token(&self) -> Result<()> {
        match self.name.is_empty() {
            true => Err(Status::unauthenticated("The request needs a valid token, as `Authorization: Bearer TOKEN`.")),
            false => Ok(()),
        }
    }

    pub fn require(&self, role: Role, project: &str) -> Result<()> {
        self.require_token()?;
        if self.has(role, project) {
            return Ok(());
        }
        let role = if role == Role::Storage { "editor or worker".into() } else { format!("{role:?}").to_lowercase() };
        Err(Status::permission_denied(format!("{} lacks the {role} role in project '{project}'.", self.name)))
    }
}

#[derive(clap::Args)]
#[group(id = "access")]
pub struct Options {
    /// A file with one token, which has every role in every project
    #[arg(long, value_name = "FILE")]
    pub token_file: Option<PathBuf>,
    /// A file of lines `NAME ROLE PROJECT TOKEN`. ROLE is viewer, editor or worker; PROJECT may be *; TOKEN may be
    /// key=FILE, the public key of the service account NAME
    #[arg(long, value_name = "FILE")]
    access_file: Option<PathBuf>,
}

impl Options {
    pub fn has_tokens(&self) -> bool {
        self.token_file.is_some() || self.access_file.is_some()
    }
}

#[derive(Default)]
pub struct Access {
    /// Without tokens, everyone who reaches the port may do everything.
    pub has_tokens: bool,
    /// By digest, so that the time of a lookup says nothing about a token.
    tokens: HashMap<[u8; 32], Caller>,
    accounts: HashMap<String, (DecodingKey, Caller)>,
    /// What the tokens of workloads are derived from. All replicas have the same.
    secret: String,
}

fn digest(text: &str) -> [u8; 32] {
    Sha256::digest(text).into()
}

pub(crate) fn read(file: &Path) -> anyhow::Result<String> {
    std::fs::read_to_string(file).with_context(|| format!("cannot read {}", file.display()))
}

#[derive(Deserialize)]
struct Claims {
    iss: String,
}

impl Access {
    pub fn load(options: &Options, secret: String) -> anyhow::Result<Self> {
        let mut access = Self { has_tokens: options.has_tokens(), secret, ..Self::default() };
        if let Some(file) = &options.token_file {
            *access.holder(read(file)?.trim())? = Caller::with_every_role("admin");
        }
        if let Some(file) = &options.access_file {
            for (index, line) in read(file)?.lines().map(str::trim).enumerate() {
                if !line.is_empty() && !line.starts_with('#') {
                    access.grant(line, file).with_context(|| format!("line {} of {}", index + 1, file.display()))?;
                }
            }
        }
        Ok(access)
    }

    fn holder(&mut self, token: &str) -> anyhow::Result<&mut Caller> {
        ensure!(token.len() >= MIN_TOKEN_CHARS, "a token needs at least {MIN_TOKEN_CHARS} characters");
        Ok(self.tokens.entry(digest(token)).or_default())
    }

    fn grant(&mut self, line: &str, file: &Path) -> anyhow::Result<()> {
        let [name, role, project, token] = line.split_whitespace().collect::<Vec<_>>()[..] else {
            bail!("expected NAME ROLE PROJECT TOKEN");
        };
        let role = match role {
            "viewer" => Role::Viewer,
            "editor" => Role::Editor,
            "worker" => Role::Worker,
            _ => bail!("the role must be viewer, editor or worker"),
        };
        let caller = match token.strip_prefix("key=") {
            Some(key) => {
                let pem = read(&file.with_file_name("").join(key))?;
                let key = DecodingKey::from_rsa_pem(pem.as_bytes()).context("expected an RSA public key in PEM")?;
                &mut self.accounts.entry(name.to_owned()).or_insert((key, Caller::default())).1
            }
            None => self.holder(token)?,
        };
        ensure!(caller.name.is_empty() || caller.name == name, "the token already belongs to {}", caller.name);
        let grants = caller.grants.iter().cloned().chain([(role, project.to_owned())]).collect();
        *caller = Caller { name: name.to_owned(), grants };
        Ok(())
    }

    pub fn identify(&self, token: Option<&str>) -> Caller {
        if !self.has_tokens {
            return Caller::with_every_role("local");
        }
        let known = |token| self.tokens.get(&digest(token)).cloned();
        token
            .and_then(|token| known(token).or_else(|| self.workload(token)).or_else(|| self.account(token)))
            .unwrap_or_default()
    }

    /// Gives a project's jobs its buckets, and nothing else.
    pub fn workload_token(&self, project: &str) -> String {
        format!("{WORKLOAD_PREFIX}{project}.{}", hex::encode(digest(&format!("{project}\n{}", self.secret))))
    }

    fn workload(&self, token: &str) -> Option<Caller> {
        let (project, _) = token.strip_prefix(WORKLOAD_PREFIX)?.rsplit_once('.')?;
        let caller = Caller { name: format!("A job of '{project}'"), grants: [(Role::Storage, project.into())].into() };
        (digest(token) == digest(&self.workload_token(project))).then_some(caller)
    }

    /// Google's clients sign a short-lived JWT with their service account's key.
    fn account(&self, token: &str) -> Option<Caller> {
        let issuer = jsonwebtoken::dangerous::insecure_decode_claims::<Claims>(token).ok()?.iss;
        let (key, caller) = self.accounts.get(&issuer)?;
        // They name Google as the audience, whatever their endpoint.
        let mut validation = Validation::new(Algorithm::RS256);
        validation.validate_aud = false;
        jsonwebtoken::decode::<Claims>(token, key, &validation).ok().map(|_| caller.clone())
    }
}
