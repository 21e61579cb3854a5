//! Starts a replica: its store, its ports and its nodes.

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use etcd_client::{Certificate, Identity, TlsOptions};
use fulmen_net::{Listener, ServerTls, Token, files, require_loopback};
use tonic::Status;

use crate::access::{self, Access, read};
use crate::api::Api;
use crate::state::State;
use crate::storage::Objects;
use crate::store::{Embedded, Etcd, Store};
use crate::{Plane, nodes, routes};

const HOUSEKEEPING_PERIOD: Duration = Duration::from_secs(3600);
/// For how long a replica waits for etcd, which may be starting beside it.
const STORE_PATIENCE: Duration = Duration::from_secs(20);
const RETRY_PERIOD: Duration = Duration::from_millis(250);

#[derive(clap::Args)]
#[group(id = "server")]
pub struct Options {
    /// The address on which to listen. Any but loopback needs tokens and TLS
    #[arg(long, value_name = "IP", default_value_t = Ipv4Addr::LOCALHOST.into())]
    host: IpAddr,
    /// The port for gRPC and node agents; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 8081)]
    grpc_port: u16,
    /// The port for REST, Cloud Storage and the console; 0 picks a free one
    #[arg(long, value_name = "PORT", default_value_t = 8080)]
    http_port: u16,
    /// A port for DataprocSparkSession's wss_proxy, which leads only to --http-port; 0 picks a free one
    #[arg(long, value_name = "PORT")]
    bridge_port: Option<u16>,
    /// The name by which nodes reach this replica, if not --host
    #[arg(long, value_name = "HOST")]
    advertise_host: Option<String>,
    /// The folder for the buckets, the nodes' files and the embedded store
    #[arg(long, value_name = "DIR", default_value = "fulmen-data")]
    data_dir: PathBuf,
    /// Keep the state in etcd at these URLs, separated by commas, and share it with other replicas
    #[arg(long, value_name = "URLS", value_delimiter = ',')]
    etcd: Vec<String>,
    /// A folder with ca.pem, cluster.pem and cluster.key, for mutual TLS with etcd
    #[arg(long, value_name = "DIR", requires = "etcd")]
    etcd_certs: Option<PathBuf>,
    /// The largest object that a bucket takes, in MiB
    #[arg(long, value_name = "N", default_value_t = 5120, value_parser = clap::value_parser!(u32).range(1..))]
    max_object_mb: u32,
    /// A folder from `fulmen certs`: accept its token, and serve TLS with its certificate
    #[arg(long, value_name = "DIR")]
    certs: Option<PathBuf>,
    /// Serve TLS on both ports with this PEM certificate
    #[arg(long, value_name = "FILE", requires = "tls_key")]
    tls_cert: Option<PathBuf>,
    /// The certificate's private key
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_key: Option<PathBuf>,
    /// The certificate's authority, if the hosts of the nodes do not trust it
    #[arg(long, value_name = "FILE", requires = "tls_cert")]
    tls_ca: Option<PathBuf>,
    #[command(flatten)]
    access: access::Options,
    #[command(flatten)]
    nodes: nodes::Options,
}

/// Where a replica listens.
pub struct Addresses {
    pub grpc: SocketAddr,
    pub http: SocketAddr,
    pub bridge: Option<SocketAddr>,
    pub scheme: &'static str,
}

fn plain(status: Status) -> anyhow::Error {
    anyhow!(status.message().to_owned())
}

/// Returns once the replica serves, which it does until the process ends.
pub async fn start(mut options: Options) -> Result<Addresses> {
    if let Some(folder) = &options.certs {
        options.access.token_file.get_or_insert(folder.join(files::TOKEN));
        if options.tls_cert.is_none() {
            (options.tls_cert, options.tls_key) =
                (Some(folder.join(files::SERVER_CERTIFICATE)), Some(folder.join(files::SERVER_KEY)));
            options.tls_ca = Some(folder.join(files::AUTHORITY));
        }
    }
    let pair = options.tls_cert.as_ref().zip(options.tls_key.as_ref());
    let tls = pair.map(|(certificate, key)| ServerTls::read(certificate, key)).transpose()?;
    if tls.is_none() || !options.access.has_tokens() {
        let needs = "tokens and TLS: make both with `fulmen certs DIR --host NAME`, and pass --certs DIR";
        require_loopback((options.host, options.grpc_port).into(), needs)?;
    }
    let grpc = Listener::bind((options.host, options.grpc_port).into(), tls.as_ref()).await?;
    let http = Listener::bind((options.host, options.http_port).into(), tls.as_ref()).await?;
    let scheme = if tls.is_some() { "https" } else { "http" };
    let mut addresses = Addresses { grpc: grpc.address(), http: http.address(), bridge: None, scheme };
    if let Some(port) = options.bridge_port {
        ensure!(tls.is_some(), "--bridge-port needs TLS, since DataprocSparkSession does");
        // What passes through it is TLS already.
        let bridge = Listener::bind((options.host, port).into(), None).await?;
        addresses.bridge = Some(bridge.address());
        tokio::spawn(axum::serve(bridge, routes::proxy(addresses.http)).into_future());
    }
    // Jobs could not check a certificate without its authority, and on loopback they need none.
    let storage = match tls.is_some() && options.tls_ca.is_none() && options.host.is_loopback() {
        true => Some(Listener::bind((options.host, 0).into(), None).await?),
        false => None,
    };

    let folder = &options.data_dir;
    let made =
        std::fs::DirBuilder::new().recursive(true).mode(0o700).create(folder).and_then(|()| folder.canonicalize());
    let data_dir = made.with_context(|| format!("cannot make the data directory {}", folder.display()))?;
    let state = open_state(&options, &data_dir).await?;
    let secret = state.get_or_insert("secret", Token::generate().expose()).await.map_err(plain)?;
    let host = advertised_host(&options)?;
    let url = |address: SocketAddr| format!("{scheme}://{host}:{}", address.port());
    let plane = Arc::new(Plane {
        objects: Objects::new(state.clone(), &data_dir, u64::from(options.max_object_mb) << 20)?,
        access: Access::load(&options.access, secret)?,
        grpc_url: url(addresses.grpc),
        http_url: storage
            .as_ref()
            .map_or_else(|| url(addresses.http), |storage| format!("http://{}", storage.address())),
        ca_pem: options.tls_ca.as_deref().map(read).transpose()?,
        state,
        data_dir,
    });

    let services = tonic::transport::Server::builder().add_routes(routes::grpc(&plane).into());
    tokio::spawn(services.serve_with_incoming(grpc.incoming()));
    tokio::spawn(axum::serve(http, routes::http(&plane)).into_future());
    if let Some(storage) = storage {
        tokio::spawn(axum::serve(storage, routes::storage(&plane)).into_future());
    }
    tokio::spawn(keep_house(plane.clone()));
    nodes::start(plane.clone(), options.nodes, Api(plane)).await?;
    Ok(addresses)
}

fn advertised_host(options: &Options) -> Result<String> {
    Ok(match (&options.advertise_host, options.host) {
        (Some(host), _) => url::Host::parse(host).context("--advertise-host must be a name or an address")?.to_string(),
        (None, host) if host.is_unspecified() => nix::unistd::gethostname()?.to_string_lossy().into_owned(),
        (None, IpAddr::V6(host)) => format!("[{host}]"),
        (None, host) => host.to_string(),
    })
}

async fn open_state(options: &Options, data_dir: &Path) -> Result<State> {
    if options.etcd.is_empty() {
        let file = data_dir.join("state.redb");
        let store = Embedded::open(&file).map_err(plain);
        let store = store
            .with_context(|| format!("cannot open {}, which one control plane may use at a time", file.display()))?;
        return State::open(Arc::new(store)).await.map_err(plain);
    }
    let mut tls =
        options.etcd.iter().any(|url| url.starts_with("https:")).then(|| TlsOptions::new().with_native_roots());
    if let Some(folder) = &options.etcd_certs {
        ensure!(tls.is_some(), "--etcd-certs needs https:// URLs");
        let [authority, certificate, key] = files::CLUSTER.map(|name| read(&folder.join(name)));
        tls = Some(
            TlsOptions::new()
                .ca_certificate(Certificate::from_pem(authority?))
                .identity(Identity::from_pem(certificate?, key?)),
        );
    }
    let store: Arc<dyn Store> = Arc::new(Etcd::connect(&options.etcd, tls).await.map_err(plain)?);
    let start = std::time::Instant::now();
    loop {
        match State::open(store.clone()).await {
            Err(status) if status.code() == tonic::Code::Unavailable && start.elapsed() < STORE_PATIENCE => {
                tokio::time::sleep(RETRY_PERIOD).await;
            }
            opened => {
                return opened.map_err(plain).with_context(|| format!("cannot use etcd at {}", options.etcd.join(",")));
            }
        }
    }
}

async fn keep_house(plane: Arc<Plane>) {
    loop {
        if let Err(status) = plane.state.forget_old_operations().await.and(plane.objects.drop_uploads(None).await) {
            tracing::warn!("Old operations and uploads were not removed: {}", status.message());
        }
        tokio::time::sleep(HOUSEKEEPING_PERIOD).await;
    }
}
