//! The two ends of a TLS connection.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use fulmen_common::Result;
use rustls::crypto::{CryptoProvider, aws_lc_rs};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint};

use crate::{INVALID_ADDRESS, INVALID_CREDENTIALS, read_text, root_cause};

pub(crate) const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);

type AnyError = Box<dyn std::error::Error>;

/// A server's certificate and key. It offers HTTP/2 and HTTP/1.1.
#[derive(Clone)]
pub struct ServerTls(pub(crate) TlsAcceptor);

impl ServerTls {
    /// Both files are PEM. The certificate may be followed by those that signed it.
    pub fn read(certificate: &Path, key: &Path) -> Result<Self> {
        Self::new(&read_text(certificate)?, &read_text(key)?, None).map_err(|error| {
            let (certificate, key) = (certificate.display(), key.display());
            INVALID_CREDENTIALS.error(format!("Cannot serve TLS with {certificate} and {key}: {error}."))
        })
    }

    /// Clients must show a certificate that `client_authority` has signed, if there is one.
    pub(crate) fn new(certificate: &str, key: &str, client_authority: Option<&str>) -> Result<Self, AnyError> {
        let builder = ServerConfig::builder_with_provider(provider()).with_safe_default_protocol_versions()?;
        let builder = match client_authority {
            None => builder.with_no_client_auth(),
            Some(authority) => {
                let mut roots = RootCertStore::empty();
                roots.add_parsable_certificates(certificates(authority)?);
                let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider()).build()?;
                builder.with_client_cert_verifier(verifier)
            }
        };
        // The parser's own message may quote a line of the key.
        let key = PrivateKeyDer::from_pem_slice(key.as_bytes()).map_err(|_| "there is no PEM private key")?;
        let mut config = builder.with_single_cert(certificates(certificate)?, key)?;
        config.alpn_protocols = vec![b"h2".to_vec(), b"http/1.1".to_vec()];
        Ok(Self(Arc::new(config).into()))
    }
}

impl fmt::Debug for ServerTls {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("ServerTls(..)")
    }
}

/// Two are compiled in, so rustls cannot choose.
fn provider() -> Arc<CryptoProvider> {
    Arc::new(aws_lc_rs::default_provider())
}

fn certificates(pem: &str) -> Result<Vec<CertificateDer<'static>>, &'static str> {
    let parsed = CertificateDer::pem_slice_iter(pem.as_bytes()).collect::<Result<Vec<_>, _>>();
    parsed.ok().filter(|parsed| !parsed.is_empty()).ok_or("there is no PEM certificate")
}

/// The way to a gRPC server at an `http://` or `https://` URL. The latter's certificate must be signed by the
/// `authority` in a PEM file, or without one by an authority that the system trusts, or that `SSL_CERT_FILE` names.
pub fn client_endpoint(url: &str, authority: Option<&Path>) -> Result<Endpoint> {
    let endpoint = Endpoint::from_shared(url.to_owned()).ok().filter(|endpoint| endpoint.uri().host().is_some());
    let endpoint = endpoint.map(|endpoint| endpoint.connect_timeout(HANDSHAKE_TIMEOUT));
    match endpoint.as_ref().and_then(|endpoint| Some((endpoint.uri().scheme_str()?, endpoint.clone()))) {
        Some(("http", endpoint)) => Ok(endpoint),
        Some(("https", endpoint)) => {
            let host = endpoint.uri().host().unwrap_or_default().trim_matches(['[', ']']);
            let config = ClientTlsConfig::new().domain_name(host);
            let config = match authority {
                Some(path) => config.ca_certificate(Certificate::from_pem(read_text(path)?)),
                None => config.with_native_roots(),
            };
            secure(endpoint, config, HANDSHAKE_TIMEOUT)
        }
        _ => Err(INVALID_ADDRESS.error(format!("'{url}' is not an http:// or https:// URL."))),
    }
}

pub(crate) fn secure(endpoint: Endpoint, config: ClientTlsConfig, timeout: Duration) -> Result<Endpoint> {
    // Fails only if the choice has been made already.
    let _ = aws_lc_rs::default_provider().install_default();
    let secured = endpoint.tls_config(config.timeout(timeout));
    secured.map_err(|error| INVALID_CREDENTIALS.error(format!("Cannot set up TLS: {}.", root_cause(&error))))
}
