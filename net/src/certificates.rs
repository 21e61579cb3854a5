//! Makes the certificates and the token of one deployment.

use std::fs::DirBuilder;
use std::io::{self, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use fulmen_common::Result;
use rcgen::ExtendedKeyUsagePurpose::{ClientAuth, ServerAuth};
use rcgen::{
    BasicConstraints, CertificateParams, CertifiedIssuer, DnType, ExtendedKeyUsagePurpose, IsCa, KeyPair,
    KeyUsagePurpose,
};
use rustls::pki_types::ServerName;

use crate::{INVALID_ADDRESS, INVALID_CREDENTIALS, Token};

/// The one name that every member of a cluster has, so that a new host needs no new certificate.
pub(crate) const CLUSTER_NAME: &str = "cluster.fulmen.internal";
const DAY: Duration = Duration::from_secs(24 * 3600);
const MAX_DAYS: u32 = 36_500;

/// The names in a folder of certificates.
pub mod files {
    pub const AUTHORITY: &str = "ca.pem";
    pub const SERVER_CERTIFICATE: &str = "server.pem";
    pub const SERVER_KEY: &str = "server.key";
    pub const CLUSTER_CERTIFICATE: &str = "cluster.pem";
    pub const CLUSTER_KEY: &str = "cluster.key";
    pub const TOKEN: &str = "token";
    /// All that an executor needs.
    pub const CLUSTER: [&str; 3] = [AUTHORITY, CLUSTER_CERTIFICATE, CLUSTER_KEY];
}

/// PEM texts. The authority's key is discarded, so nothing more can ever be signed with it.
#[derive(Clone)]
pub struct Certificates {
    pub authority: String,
    /// What clients are shown. It cannot be used to join the cluster.
    pub server_certificate: String,
    pub server_key: String,
    /// What the driver and its executors show each other.
    pub cluster_certificate: String,
    pub cluster_key: String,
    pub token: Token,
}

impl Certificates {
    /// The server's certificate is valid for loopback and for `hosts`, which are names or addresses.
    pub fn generate(hosts: &[String], days: u32) -> Result<Self> {
        let is_valid = |host: &&String| ServerName::try_from(host.strip_prefix("*.").unwrap_or(host)).is_ok();
        if let Some(host) = hosts.iter().find(|host| !is_valid(host)) {
            return Err(INVALID_ADDRESS.error(format!("'{host}' is neither a host name nor an IP address.")));
        }
        if !(1..=MAX_DAYS).contains(&days) {
            return Err(INVALID_CREDENTIALS.error(format!("Certificates last 1 to {MAX_DAYS} days, not {days}.")));
        }
        Self::sign(hosts, days)
            .map_err(|error| INVALID_CREDENTIALS.error(format!("Cannot make certificates: {error}.")))
    }

    fn sign(hosts: &[String], days: u32) -> Result<Self, rcgen::Error> {
        let now = SystemTime::now();
        let parameters = |name: &str, hosts: Vec<String>| {
            let mut parameters = CertificateParams::new(hosts)?;
            parameters.distinguished_name.push(DnType::CommonName, name);
            // Another host's clock may be behind.
            (parameters.not_before, parameters.not_after) = ((now - DAY).into(), (now + DAY * days).into());
            Ok::<_, rcgen::Error>(parameters)
        };
        let mut authority = parameters(&format!("Fulmen authority {:08x}", rand::random::<u32>()), Vec::new())?;
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        authority.key_usages = vec![KeyUsagePurpose::KeyCertSign];
        let authority = CertifiedIssuer::self_signed(authority, KeyPair::generate()?)?;
        let issue = |name: &str, hosts: Vec<String>, uses: &[ExtendedKeyUsagePurpose]| {
            let (mut parameters, key) = (parameters(name, hosts)?, KeyPair::generate()?);
            parameters.is_ca = IsCa::ExplicitNoCa;
            parameters.key_usages = vec![KeyUsagePurpose::DigitalSignature];
            parameters.extended_key_usages = uses.to_vec();
            parameters.use_authority_key_identifier_extension = true;
            Ok::<_, rcgen::Error>((parameters.signed_by(&key, &authority)?.pem(), key.serialize_pem()))
        };
        let names = ["localhost", "127.0.0.1", "::1"].map(String::from).into_iter().chain(hosts.iter().cloned());
        let (server_certificate, server_key) = issue("Fulmen server", names.collect(), &[ServerAuth])?;
        let (cluster_certificate, cluster_key) =
            issue("Fulmen cluster", vec![CLUSTER_NAME.to_owned()], &[ServerAuth, ClientAuth])?;
        let (authority, token) = (authority.pem(), Token::generate());
        Ok(Self { authority, server_certificate, server_key, cluster_certificate, cluster_key, token })
    }

    /// Writes the [`files`], replacing any of those names. Only the owner can read the keys and the token, or enter
    /// the folder if this makes it.
    pub fn write(&self, folder: &Path) -> Result<()> {
        let write = || {
            DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
            write_secret(&folder.join(files::SERVER_KEY), &self.server_key)?;
            write_secret(&folder.join(files::CLUSTER_KEY), &self.cluster_key)?;
            write_secret(&folder.join(files::TOKEN), self.token.expose())?;
            replace(&folder.join(files::SERVER_CERTIFICATE), &self.server_certificate, 0o644)?;
            replace(&folder.join(files::CLUSTER_CERTIFICATE), &self.cluster_certificate, 0o644)?;
            // Last, so that a folder which has this file is complete.
            replace(&folder.join(files::AUTHORITY), &self.authority, 0o644)
        };
        write().map_err(|error| INVALID_CREDENTIALS.error(format!("Cannot write to {}: {error}.", folder.display())))
    }
}

/// Replaces a file, in one step, with one that nobody but its owner could ever read.
pub fn write_secret(path: &Path, text: &str) -> io::Result<()> {
    replace(path, text, 0o600)
}

fn replace(path: &Path, text: &str, mode: u32) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    let mut file = tempfile::Builder::new().permissions(PermissionsExt::from_mode(mode)).tempfile_in(folder)?;
    file.write_all(text.as_bytes())?;
    file.persist(path)?;
    Ok(())
}
