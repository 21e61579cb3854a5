//! Accepts connections, with or without TLS, for tonic or axum.

use std::convert::Infallible;
use std::io;
use std::net::SocketAddr;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use fulmen_common::Result;
use futures::{Stream, StreamExt};
use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::{TcpListener, TcpStream};
use tokio::task::JoinSet;
use tonic::transport::server::{Connected, TcpConnectInfo, TcpIncoming};

use crate::tls::HANDSHAKE_TIMEOUT;
use crate::{CANNOT_LISTEN, INVALID_ADDRESS, ServerTls};

/// Further connections wait in the kernel's queue.
const MAX_HANDSHAKES: usize = 512;
/// Frees the connection of a client whose host has vanished.
const TCP_KEEPALIVE: Duration = Duration::from_secs(60);
/// Accepting fails when the process is out of files, and would fail again at once.
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(100);

/// Refuses an address that other hosts can reach. `needs` says what would permit it, as in "a token (--token-file)".
pub fn require_loopback(address: SocketAddr, needs: &str) -> Result<()> {
    if address.ip().to_canonical().is_loopback() {
        return Ok(());
    }
    Err(INVALID_ADDRESS.error(format!("{address} is not a loopback address, so listening there needs {needs}.")))
}

/// Serve with tonic's `serve_with_incoming(listener.incoming())`, or with `axum::serve(listener, router)`.
pub struct Listener {
    tcp: TcpIncoming,
    address: SocketAddr,
    tls: Option<ServerTls>,
    /// Side by side, so that a silent client holds up no other.
    handshakes: JoinSet<Option<Connection>>,
}

impl Listener {
    /// The caller decides whether the address needs [`require_loopback`].
    pub async fn bind(address: SocketAddr, tls: Option<&ServerTls>) -> Result<Self> {
        let failed = |error| CANNOT_LISTEN.error(format!("Cannot listen on {address}: {error}."));
        let listener = TcpListener::bind(address).await.map_err(failed)?;
        let address = listener.local_addr().map_err(failed)?;
        let tcp = TcpIncoming::from(listener).with_nodelay(Some(true)).with_keepalive(Some(TCP_KEEPALIVE));
        Ok(Self { tcp, address, tls: tls.cloned(), handshakes: JoinSet::new() })
    }

    /// With the port that was picked for port 0.
    pub fn address(&self) -> SocketAddr {
        self.address
    }

    pub fn is_tls(&self) -> bool {
        self.tls.is_some()
    }

    /// Never fails: a connection that does is logged and dropped.
    pub async fn accept(&mut self) -> Connection {
        loop {
            let has_room = self.handshakes.len() < MAX_HANDSHAKES;
            tokio::select! {
                Some(finished) = self.handshakes.join_next() => {
                    if let Ok(Some(connection)) = finished {
                        return connection;
                    }
                }
                Some(accepted) = self.tcp.next(), if has_room => match (accepted, &self.tls) {
                    (Ok(stream), None) => return Connection { info: stream.connect_info(), io: Box::new(stream) },
                    (Ok(stream), Some(tls)) => drop(self.handshakes.spawn(handshake(tls.clone(), stream))),
                    (Err(error), _) => {
                        tracing::warn!("Cannot accept a connection on {}: {error}", self.address);
                        tokio::time::sleep(PAUSE_AFTER_ERROR).await;
                    }
                },
            }
        }
    }

    pub fn incoming(self) -> impl Stream<Item = Result<Connection, Infallible>> + Send + 'static {
        futures::stream::unfold(self, |mut listener| async { Some((Ok(listener.accept().await), listener)) })
    }
}

async fn handshake(tls: ServerTls, stream: TcpStream) -> Option<Connection> {
    let info = stream.connect_info();
    let accepted = tokio::time::timeout(HANDSHAKE_TIMEOUT, tls.0.accept(stream)).await;
    match accepted.map_err(io::Error::from).flatten() {
        Ok(stream) => Some(Connection { info, io: Box::new(stream) }),
        Err(error) => {
            tracing::info!("The TLS handshake with {} failed: {error}", info.remote_addr?);
            None
        }
    }
}

impl axum::serve::Listener for Listener {
    type Io = Connection;
    type Addr = SocketAddr;

    async fn accept(&mut self) -> (Connection, SocketAddr) {
        loop {
            let connection = Self::accept(self).await;
            // One without an address has been closed already.
            if let Some(peer) = connection.info.remote_addr {
                return (connection, peer);
            }
        }
    }

    fn local_addr(&self) -> io::Result<SocketAddr> {
        Ok(self.address)
    }
}

trait Io: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Io for T {}

pub struct Connection {
    io: Box<dyn Io>,
    info: TcpConnectInfo,
}

impl Connected for Connection {
    type ConnectInfo = TcpConnectInfo;

    fn connect_info(&self) -> TcpConnectInfo {
        self.info.clone()
    }
}

impl AsyncRead for Connection {
    fn poll_read(mut self: Pin<&mut Self>, cx: &mut Context<'_>, buffer: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_read(cx, buffer)
    }
}

impl AsyncWrite for Connection {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write(cx, bytes)
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        slices: &[io::IoSlice<'_>],
    ) -> Poll<io::Result<usize>> {
        Pin::new(&mut self.io).poll_write_vectored(cx, slices)
    }

    fn is_write_vectored(&self) -> bool {
        self.io.is_write_vectored()
    }

    fn poll_flush(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_flush(cx)
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        Pin::new(&mut self.io).poll_shutdown(cx)
    }
}
