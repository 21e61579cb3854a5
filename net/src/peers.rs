//! How the processes of one cluster listen and connect.

use std::fmt;
use std::net::SocketAddr;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fulmen_common::settings::PEER_TIMEOUT;
use fulmen_common::{Result, Settings};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity, Server};

use crate::certificates::CLUSTER_NAME;
use crate::tls::secure;
use crate::{
    Certificates, INVALID_ADDRESS, INVALID_CREDENTIALS, Listener, ServerTls, files, read_text, require_loopback,
};

/// Tasks carry literal rows, and a shuffle block holds at least one row however long.
pub const MAX_MESSAGE_BYTES: usize = i32::MAX as usize;

const PING_INTERVAL: Duration = Duration::from_secs(1);
const STREAM_WINDOW: u32 = 2 << 20;
/// As large as it can be, so that streams which wait their turn never starve the one being read.
const CONNECTION_WINDOW: u32 = i32::MAX as u32;

/// Mutual TLS, or by default plain text on loopback.
#[derive(Clone)]
pub struct Peers {
    tls: Option<Arc<(ServerTls, ClientTlsConfig)>>,
    silence: Duration,
}

impl Default for Peers {
    fn default() -> Self {
        Self { tls: None, silence: Settings::default().duration(&PEER_TIMEOUT) }
    }
}

impl Peers {
    /// From the [`files::CLUSTER`] in a folder.
    pub fn read(folder: &Path) -> Result<Self> {
        let [authority, certificate, key] = files::CLUSTER.map(|name| read_text(&folder.join(name)));
        Self::from_pem(&authority?, &certificate?, &key?)
    }

    pub fn of(certificates: &Certificates) -> Result<Self> {
        Self::from_pem(&certificates.authority, &certificates.cluster_certificate, &certificates.cluster_key)
    }

    pub fn from_pem(authority: &str, certificate: &str, key: &str) -> Result<Self> {
        let server = ServerTls::new(certificate, key, Some(authority))
            .map_err(|error| INVALID_CREDENTIALS.error(format!("The cluster's certificates are unusable: {error}.")))?;
        let client = ClientTlsConfig::new()
            .domain_name(CLUSTER_NAME)
            .ca_certificate(Certificate::from_pem(authority))
            .identity(Identity::from_pem(certificate, key));
        Ok(Self { tls: Some(Arc::new((server, client))), ..Self::default() })
    }

    /// Gives up on a peer that has not answered a ping for this long.
    pub fn with_silence(self, silence: Duration) -> Self {
        Self { silence, ..self }
    }

    /// Refuses an address beyond loopback without mutual TLS.
    pub async fn listen(&self, address: SocketAddr) -> Result<Listener> {
        if self.tls.is_none() {
            require_loopback(address, "mutual TLS: make certificates with `fulmen certs DIR`, and pass --certs DIR")?;
        }
        Listener::bind(address, self.tls.as_ref().map(|tls| &tls.0)).await
    }

    /// A server that hangs up on a silent client.
    pub fn server(&self) -> Server {
        Server::builder()
            .http2_keepalive_interval(Some(PING_INTERVAL))
            .http2_keepalive_timeout(Some(self.silence))
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_concurrent_streams(u32::MAX)
    }

    /// The way to `host:port`. Calls fail when the server is silent.
    pub fn endpoint(&self, address: &str) -> Result<Endpoint> {
        let scheme = if self.tls.is_some() { "https" } else { "http" };
        let endpoint = Endpoint::from_shared(format!("{scheme}://{address}"))
            .ok()
            .filter(|endpoint| endpoint.uri().port().is_some() && endpoint.uri().path() == "/")
            .ok_or_else(|| INVALID_ADDRESS.error(format!("'{address}' is not of the form host:port.")))?
            .connect_timeout(self.silence)
            .http2_keep_alive_interval(PING_INTERVAL)
            .keep_alive_timeout(self.silence)
            // Or the first call after a cut has healed would fail, on a connection that the server has given up.
            .keep_alive_while_idle(true)
            .initial_stream_window_size(STREAM_WINDOW)
            .initial_connection_window_size(CONNECTION_WINDOW)
            .max_frame_size(256 << 10);
        match &self.tls {
            Some(tls) => secure(endpoint, tls.1.clone(), self.silence),
            None => Ok(endpoint),
        }
    }
}

impl fmt::Debug for Peers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Peers").field("tls", &self.tls.is_some()).field("silence", &self.silence).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_is_a_host_and_a_port() {
        assert!(Peers::default().endpoint("[::1]:1").is_ok());
        for address in ["", "host", "http://host:1", "host:1/path", "host:port"] {
            assert!(Peers::default().endpoint(address).is_err(), "{address}");
        }
    }
}
