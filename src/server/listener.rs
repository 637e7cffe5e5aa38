//! Accepts connections and sees each one to its end.

use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset, UnexpectedEof};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use anyhow::Context;
use axum::Router;
use axum::http::{HeaderValue, header};
use futures::TryFutureExt;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use socket2::{Domain, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;
use tokio::task::JoinSet;
use tokio::time::Instant;
use tokio_rustls::server::TlsStream;
use tower::ServiceExt;
use tracing::warn;

use super::Acceptor;
use super::routes::{Refusal, Routers};
use crate::address::Address;
use crate::config::Server;
use crate::telemetry::METRICS;
use crate::telemetry::logs::Throttle;

/// Longer than the 90 s for which Go keeps an idle connection, so that the API server closes it.
const IDLE: Duration = Duration::from_secs(120);
/// Connections past the limit that are still told so, and on which probes still answer.
const OVERFLOW: usize = 128;
/// It bounds a request's head, and what a connection holds between requests.
const READ_BUFFER: usize = 16 << 10;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Phase {
    Serving,
    /// Still serving, but each answer closes its connection, which moves clients to other replicas.
    Draining,
    /// What is in flight finishes; nothing new is taken.
    Closing,
}

pub struct Listener(TcpListener);

struct ListenerState {
    routers: Routers,
    tls: Option<Acceptor>,
    limits: Server,
    phase: watch::Receiver<Phase>,
}

impl Listener {
    pub fn bind(address: &Address) -> anyhow::Result<Self> {
        let bound = if address.host.is_empty() {
            on_every_interface(address.port, listen)
        } else {
            // Like Go, prefer IPv4 for a name such as localhost.
            let found = (&*address.host, address.port)
                .to_socket_addrs()
                .map(|all| all.min_by_key(SocketAddr::is_ipv6));
            found.and_then(|found| listen(found.ok_or(io::ErrorKind::AddrNotAvailable)?))
        };
        bound
            .map(Self)
            .with_context(|| format!("cannot listen on {address}"))
    }

    pub fn address(&self) -> io::Result<SocketAddr> {
        self.0.local_addr()
    }

    /// Returns once the phase is `Closing` and every connection has ended.
    pub async fn serve(
        self,
        routers: Routers,
        tls: Option<Acceptor>,
        limits: Server,
        mut phase: watch::Receiver<Phase>,
    ) {
        static LOG: Throttle = Throttle::new();
        let state = Arc::new(ListenerState {
            routers,
            tls,
            limits,
            phase: phase.clone(),
        });
        let mut connections = JoinSet::new();
        loop {
            let accepted = tokio::select! {
                biased;
                Some(_) = connections.join_next() => continue,
                accepted = self.0.accept() => accepted,
                () = closing(&mut phase) => break,
            };
            match accepted {
                Ok(_) if connections.len() >= state.limits.max_connections + OVERFLOW => {
                    Refusal::Connections.count()
                }
                Ok((socket, _)) => {
                    _ = connections.spawn(connection(
                        socket,
                        state.clone(),
                        connections.len() >= state.limits.max_connections,
                    ))
                }
                Err(error) => {
                    if LOG.allows() {
                        warn!(cause = error.to_string(), "cannot accept a connection");
                    }
                    tokio::time::sleep(Duration::from_millis(20)).await;
                }
            }
            if *phase.borrow() == Phase::Closing {
                break;
            }
        }
        drop(self);
        while connections.join_next().await.is_some() {}
    }
}

fn on_every_interface<T>(port: u16, listen: impl Fn(SocketAddr) -> io::Result<T>) -> io::Result<T> {
    // Where IPv6 is off, making the socket fails or binding it does.
    listen((Ipv6Addr::UNSPECIFIED, port).into()).or_else(|error| match error.kind() {
        io::ErrorKind::AddrInUse | io::ErrorKind::PermissionDenied => Err(error),
        _ => listen((Ipv4Addr::UNSPECIFIED, port).into()),
    })
}

fn listen(address: SocketAddr) -> io::Result<TcpListener> {
    let socket = Socket::new(Domain::for_address(address), Type::STREAM, None)?;
    if address.is_ipv6() {
        socket.set_only_v6(false)?;
    }
    socket.set_reuse_address(true)?;
    socket.set_nonblocking(true)?;
    socket.bind(&address.into())?;
    socket.listen(4096)?;
    TcpListener::from_std(socket.into())
}

async fn closing(phase: &mut watch::Receiver<Phase>) {
    _ = phase.wait_for(|phase| *phase == Phase::Closing).await;
}

async fn connection(socket: TcpStream, state: Arc<ListenerState>, over_limit: bool) {
    _ = socket.set_nodelay(true);
    let usual = if over_limit {
        &state.routers.overloaded
    } else {
        &state.routers.open
    };
    let _open = super::body::OpenConnection::new();
    // The futures are boxed so that a connection holds the memory of one stage at a time.
    match &state.tls {
        None => Box::pin(http(socket, usual, over_limit, &state)).await,
        Some(tls) => {
            if let Some(stream) = Box::pin(handshake(socket, tls, &state)).await {
                let router = if tls.knows(&stream) {
                    usual
                } else {
                    &state.routers.unknown_client
                };
                Box::pin(http(stream, router, over_limit, &state)).await;
            }
        }
    }
}

async fn handshake(
    socket: TcpStream,
    tls: &Acceptor,
    state: &ListenerState,
) -> Option<TlsStream<TcpStream>> {
    static LOG: Throttle = Throttle::new();
    let peer = socket.peer_addr().ok();
    let deadline = Instant::now() + state.limits.handshake_timeout;
    let mut phase = state.phase.clone();
    let error = tokio::select! {
        accepted = tls.accept(socket, deadline) => match accepted {
            Ok(stream) => return Some(stream),
            Err(error) => error,
        },
        () = closing(&mut phase) => return None,
    };
    // Port checks and spare dials hang up without a word.
    if let UnexpectedEof | ConnectionReset | BrokenPipe = error.kind() {
        return None;
    }
    METRICS
        .refusals
        .get_or_create(&[("reason", "handshake")])
        .inc();
    if LOG.allows() {
        warn!(
            peer = peer.map(|peer| peer.to_string()),
            cause = error.to_string(),
            "a TLS handshake failed"
        );
    }
    None
}

async fn http(
    stream: impl AsyncRead + AsyncWrite + Unpin,
    router: &Router,
    over_limit: bool,
    state: &ListenerState,
) {
    // The API server sticks to a connection, so only its end gives a new replica some traffic.
    let retire_at = Instant::now()
        + if over_limit {
            Duration::ZERO
        } else {
            state.limits.max_connection_age
        };
    let was_used = AtomicBool::new(false);
    let service = service_fn(|request| {
        if let Some(tls) = &state.tls
            && was_used.swap(true, Relaxed)
        {
            tls.turns.note_reuse();
        }
        router.clone().oneshot(request).map_ok(move |mut response| {
            if *state.phase.borrow() != Phase::Serving || Instant::now() >= retire_at {
                response
                    .headers_mut()
                    .insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response
        })
    });
    let mut builder = http1::Builder::new();
    let idle = if over_limit {
        Duration::from_secs(2)
    } else {
        IDLE
    };
    builder
        .timer(TokioTimer::new())
        .header_read_timeout(idle)
        .max_buf_size(READ_BUFFER)
        .auto_date_header(false);
    let mut connection = std::pin::pin!(builder.serve_connection(TokioIo::new(stream), service));
    let mut phase = state.phase.clone();
    tokio::select! {
        biased;
        _ = &mut connection => return,
        () = closing(&mut phase) => {}
        // Ends a client that stopped reading its answer, which no other limit would.
        () = tokio::time::sleep_until(retire_at + idle) => {}
    }
    connection.as_mut().graceful_shutdown();
    _ = tokio::time::timeout(
        state.limits.body_timeout + Duration::from_secs(5),
        connection,
    )
    .await;
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Nothing is served here: the socket is only bound, dialled on loopback and closed.
    #[tokio::test]
    async fn an_address_without_a_host_takes_both_families_or_ipv4_where_ipv6_is_off() {
        let listener = Listener::bind(&Address::parse(":0").unwrap()).unwrap();
        let answers = |host: &str| {
            std::net::TcpStream::connect((host, listener.address().unwrap().port())).is_ok()
        };
        assert!(answers("127.0.0.1"));
        assert_eq!(
            answers("::1"),
            std::net::TcpListener::bind("[::1]:0").is_ok()
        );

        let without_ipv6 = |address: SocketAddr| {
            Some(address)
                .filter(SocketAddr::is_ipv4)
                .ok_or(io::ErrorKind::Unsupported.into())
        };
        assert_eq!(
            on_every_interface(1, without_ipv6).unwrap().to_string(),
            "0.0.0.0:1"
        );
    }
}
