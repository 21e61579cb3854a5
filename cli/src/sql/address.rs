//! A Spark Connect URL, read as PySpark reads it: `sc://HOST:PORT/;use_ssl=true;token=TOKEN`.

use std::path::PathBuf;

use anyhow::{Context, Result, anyhow, bail};
use fulmen_net::{Bearer, Token, client_endpoint, root_cause};
use percent_encoding::percent_decode_str;
use tonic::metadata::{AsciiMetadataKey, AsciiMetadataValue};
use tonic::service::Interceptor;
use tonic::transport::Channel;
use tonic::{Request, Status};

use crate::access::token_from_environment;

const DEFAULT_PORT: u16 = 15002;
/// Where PySpark finds the authority that has signed the server's certificate.
const AUTHORITY_VARIABLE: &str = "GRPC_DEFAULT_SSL_ROOTS_FILE_PATH";

/// No message quotes the URL, which may hold the token.
#[derive(Clone, Default)]
pub struct Address {
    /// `host:port`
    server: String,
    is_tls: bool,
    pub token: Option<Token>,
    pub user_id: String,
    pub session_id: Option<String>,
    /// Parameters that mean nothing to a client are sent with each call.
    headers: Vec<(AsciiMetadataKey, AsciiMetadataValue)>,
}

impl Address {
    pub fn parse(text: &str) -> Result<Self> {
        let expected = || format!("--remote is not a Spark Connect URL such as sc://localhost:{DEFAULT_PORT}");
        let (server, parameters) = text.split_once(';').unwrap_or((text, ""));
        let url = url::Url::parse(server).ok().filter(|url| url.scheme() == "sc" && matches!(url.path(), "" | "/"));
        let url = url.with_context(expected)?;
        let (host, port) = (url.host_str().with_context(expected)?, url.port().unwrap_or(DEFAULT_PORT));
        let (mut address, mut use_ssl) = (Self { server: format!("{host}:{port}"), ..Self::default() }, None);
        for parameter in parameters.split(';').filter(|parameter| !parameter.is_empty()) {
            let (key, value) = parameter.split_once('=').context("a parameter of --remote is not KEY=VALUE")?;
            let value = percent_decode_str(value).decode_utf8_lossy().into_owned();
            match key {
                "use_ssl" => use_ssl = Some(value.to_lowercase().parse().context("use_ssl in --remote")?),
                "token" => address.token = Some(Token::new(&value)?),
                "user_id" => address.user_id = value,
                "session_id" => address.session_id = Some(value),
                _ => match key.parse().ok().zip(value.parse().ok()) {
                    Some(header) => address.headers.push(header),
                    None => bail!("a parameter of --remote cannot be sent as a header"),
                },
            }
        }
        if address.token.is_none() {
            address.token = token_from_environment()?;
        }
        address.is_tls = use_ssl.unwrap_or(address.token.is_some() && host != "localhost");
        Ok(address)
    }

    pub async fn connect(&self) -> Result<Channel> {
        let (scheme, how) = if self.is_tls { ("https", " over TLS") } else { ("http", "") };
        let authority = std::env::var_os(AUTHORITY_VARIABLE).map(PathBuf::from);
        let endpoint = client_endpoint(&format!("{scheme}://{}", self.server), authority.as_deref())?;
        endpoint.connect().await.map_err(|error| {
            let cause = root_cause(&error);
            let advice = match cause.contains("UnknownIssuer") {
                true => format!("; set {AUTHORITY_VARIABLE} to the path of the server's ca.pem"),
                false => String::new(),
            };
            anyhow!("cannot connect to sc://{}{how}: {cause}{advice}", self.server)
        })
    }
}

impl Interceptor for Address {
    fn call(&mut self, mut request: Request<()>) -> Result<Request<()>, Status> {
        for (key, value) in &self.headers {
            request.metadata_mut().insert(key.clone(), value.clone());
        }
        Bearer::new(self.token.as_ref()).call(request)
    }
}
