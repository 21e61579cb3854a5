//! The options that secure a server, and `fulmen certs`, which makes their files.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::Args;
use fulmen_common::Settings;
use fulmen_common::settings::PEER_TIMEOUT;
use fulmen_net::{Certificates, Listener, Peers, ServerTls, Token, files, require_loopback};

/// Where Spark's own clients and servers look for the token.
const TOKEN_VARIABLE: &str = "SPARK_CONNECT_AUTHENTICATE_TOKEN";

#[derive(Args)]
pub struct AccessOptions {
    /// A folder from `fulmen certs`: require its token, serve TLS, and use mutual TLS with executors
    #[arg(long, value_name = "DIR")]
    pub certs: Option<PathBuf>,
    /// A file with the token that clients must send. SPARK_CONNECT_AUTHENTICATE_TOKEN may hold it instead
    #[arg(long, value_name = "FILE")]
    token_file: Option<PathBuf>,
    /// Serve clients over TLS with this PEM certificate
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
}

/// What a server asks of its clients and shows them.
pub struct Access {
    pub token: Option<Token>,
    pub tls: Option<ServerTls>,
}

impl AccessOptions {
    pub fn read(&self) -> Result<Access> {
        let file = |named: &Option<PathBuf>, name| named.clone().or_else(|| Some(self.certs.as_ref()?.join(name)));
        let token = match file(&self.token_file, files::TOKEN) {
            Some(path) => Some(Token::read(&path)?),
            None => token_from_environment()?,
        };
        let pair = file(&self.tls_cert, files::SERVER_CERTIFICATE).zip(file(&self.tls_key, files::SERVER_KEY));
        let tls = pair.map(|(certificate, key)| ServerTls::read(&certificate, &key)).transpose()?;
        Ok(Access { token, tls })
    }
}

impl Access {
    pub async fn listen(&self, address: SocketAddr) -> Result<Listener> {
        if self.token.is_none() {
            require_loopback(address, "a token: make one with `fulmen certs DIR`, and pass --certs DIR")?;
        } else if self.tls.is_none() && !address.ip().is_loopback() {
            tracing::warn!("Without TLS, the token and all data cross the network to {address} as plain text");
        }
        Ok(Listener::bind(address, self.tls.as_ref()).await?)
    }
}

pub fn token_from_environment() -> Result<Option<Token>> {
    let text = std::env::var_os(TOKEN_VARIABLE);
    text.map(|text| Token::new(&text.to_string_lossy())).transpose().context(TOKEN_VARIABLE)
}

/// Mutual TLS if there is a folder of certificates.
pub fn peers(certs: Option<&Path>, settings: &Settings) -> Result<Peers> {
    let silence = settings.duration(&PEER_TIMEOUT);
    ensure!((1..=3600).contains(&silence.as_secs()), "{} must be from 1s to 1h", PEER_TIMEOUT.key);
    Ok(certs.map(Peers::read).transpose()?.unwrap_or_default().with_silence(silence))
}

#[derive(Args)]
pub struct Certs {
    /// The folder for the files; it is made if it is missing
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// A name or address under which clients reach the server, besides loopback; may be repeated
    #[arg(long, value_name = "HOST")]
    host: Vec<String>,
    /// For how many days the certificates are valid
    #[arg(long, default_value_t = 825)]
    days: u32,
    /// Replace the files if the folder has them
    #[arg(long)]
    force: bool,
    /// Do nothing if the folder has them
    #[arg(long, conflicts_with = "force")]
    if_missing: bool,
}

impl Certs {
    pub fn run(self) -> Result<()> {
        let folder = self.folder.display();
        let has = |name: &str| self.folder.join(name).exists();
        if self.if_missing && has(files::AUTHORITY) {
            return Ok(());
        }
        let mut names = files::CLUSTER.into_iter().chain([files::SERVER_CERTIFICATE, files::SERVER_KEY, files::TOKEN]);
        if let Some(name) = names.find(|name| !self.force && has(name)) {
            anyhow::bail!("{folder} already has the file {name}; pass --force to replace all of them");
        }
        Certificates::generate(&self.host, self.days)?.write(&self.folder)?;
        let [authority, certificate, key] = files::CLUSTER;
        let token = files::TOKEN;
        println!("Wrote certificates for {} days, and a token, to {folder}.", self.days);
        println!("  Servers take the whole folder:  --certs {folder}");
        println!("  Executors need only:            {authority}, {certificate} and {key}");
        println!("  Clients need only:              {authority} and {token}");
        Ok(())
    }
}
