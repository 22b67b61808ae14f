//! Opens and keeps the connections of the measuring path. There is no limit on their number.

use std::{
    io,
    net::SocketAddr,
    ops::ControlFlow,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::{ClientConfig, pki_types::ServerName};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::{
    net::TcpStream,
    task::JoinSet,
    time::{Instant, timeout},
};
use url::Url;

use super::{
    connection::{Connection, Transport},
    socket::Socket,
};
use crate::{
    assets,
    wire::http::{ResponseParser, ResponsePart},
};

/// Connections that are opened at a time before a case. More would overflow a server's accept queue.
const OPENING: usize = 32;
/// A longer handshake had a packet sent again, and says nothing of the distance.
const LONGEST_ROUND_TRIP: Duration = Duration::from_millis(300);

pub(super) struct ConnectionPool {
    /// Of the server or its proxy. They are resolved once, and the one that answered comes first.
    addresses: Vec<SocketAddr>,
    tls: Option<(tokio_rustls::TlsConnector, ServerName<'static>)>,
    pub proxy: Option<Intercept>,
    /// `host:port` of the server.
    authority: String,
    /// False for a server that closes each connection after its reply, without saying so.
    reuses: bool,
    idle: Mutex<Vec<Connection>>,
}

impl ConnectionPool {
    /// `answered` is the address at which the server, or its proxy, is known to be.
    pub fn new(url: &Url, answered: Option<SocketAddr>, reuses: bool) -> io::Result<Self> {
        let host = url.host_str().unwrap_or_default();
        let uri = url.as_str().parse().map_err(io::Error::other)?;
        let proxy = Matcher::from_env().intercept(&uri).filter(|_| !assets::is_loopback(url));
        let first_hop = match &proxy {
            Some(proxy) if proxy.uri().scheme_str() == Some("http") => {
                Url::parse(&proxy.uri().to_string()).map_err(io::Error::other)?
            }
            Some(_) => return Err(io::Error::other("only http:// proxies can be measured through")),
            None => url.clone(),
        };
        let tls = (url.scheme() == "https").then(|| {
            let mut config = ClientConfig::with_platform_verifier().map_err(io::Error::other)?;
            config.alpn_protocols = vec![b"http/1.1".into()];
            let name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)?;
            Ok::<_, io::Error>((Arc::new(config).into(), name))
        });
        let mut addresses = first_hop.socket_addrs(|| None)?;
        addresses.sort_by_key(|address| Some(*address) != answered);
        let authority = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        Ok(Self { addresses, tls: tls.transpose()?, proxy, authority, reuses, idle: Mutex::default() })
    }

    fn idle(&self) -> MutexGuard<'_, Vec<Connection>> {
        self.idle.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// The most recently used connection that is still open.
    pub fn take(&self) -> Option<Connection> {
        std::iter::from_fn(|| self.idle().pop())
            .find_map(|mut connection| connection.stream.is_idle().then_some(connection))
    }

    pub fn give_back(&self, connection: Connection) {
        self.idle().extend(self.reuses.then_some(Connection { is_reused: true, ..connection }));
    }

    pub fn close_idle(&self) {
        self.idle().clear();
    }

    /// Leaves exactly `count` idle connections, where the server allows. An idle one may hold one of its threads.
    pub async fn fill(self: &Arc<Self>, count: usize, patience: Duration) {
        // Lets the runtime learn which of them the server has closed.
        tokio::task::yield_now().await;
        let mut open: Vec<Connection> = std::iter::from_fn(|| self.take()).take(count).collect();
        self.close_idle();
        let mut opening = JoinSet::new();
        while open.len() < count {
            while opening.len() < OPENING.min(count - open.len()) {
                let pool = self.clone();
                opening.spawn(async move { timeout(patience, pool.connect()).await });
            }
            // The request that lacks a connection will meet the same failure, and record it.
            let Some(Ok(Ok(Ok(connection)))) = opening.join_next().await else { break };
            open.push(connection);
        }
        // The oldest is taken first, as a server with few threads has accepted that one.
        self.idle().extend(open.into_iter().rev());
    }

    /// Boxed, as its state is large and every request in flight would otherwise carry it.
    pub fn connect(&self) -> Pin<Box<impl Future<Output = io::Result<Connection>>>> {
        Box::pin(async move {
            let started = Instant::now();
            let mut stream = Transport::Plain(Socket::new(self.dial().await?)?);
            let round_trip = started.elapsed().min(LONGEST_ROUND_TRIP);
            if let Some(proxy) = self.proxy.as_ref().filter(|_| self.tls.is_some()) {
                self.tunnel(proxy, &mut stream).await?;
            }
            let stream = match (&self.tls, stream) {
                (Some((connector, name)), Transport::Plain(socket)) => {
                    Transport::Tls(Box::new(connector.connect(name.clone(), socket).await?))
                }
                (_, plain) => plain,
            };
            Ok(Connection { stream, round_trip, is_reused: false })
        })
    }

    /// The error is the first address's, as the others may never have worked.
    async fn dial(&self) -> io::Result<TcpStream> {
        let mut failure = None;
        for address in &self.addresses {
            match TcpStream::connect(address).await {
                Ok(stream) => return Ok(stream),
                Err(error) => failure = failure.or(Some(error)),
            }
        }
        Err(failure.unwrap_or_else(|| io::Error::other("the host has no address")))
    }

    async fn tunnel(&self, proxy: &Intercept, stream: &mut Transport) -> io::Result<()> {
        let credentials = proxy
            .basic_auth()
            .and_then(|value| value.to_str().ok())
            .map_or(String::new(), |value| format!("proxy-authorization: {value}\r\n"));
        stream
            .write(format!("CONNECT {0} HTTP/1.1\r\nhost: {0}\r\n{credentials}\r\n", self.authority).as_bytes(), drop)
            .await?;
        let mut parser = ResponseParser::default();
        let head = stream.read(|bytes, _| {
            let mut status = None;
            let parsed = parser.push(bytes, &mut |part| {
                status = if let ResponsePart::Head(said, _) = part { Some(said) } else { status }
            });
            parsed.map(|()| status).transpose().map_or(ControlFlow::Continue(()), ControlFlow::Break)
        });
        match head.await? {
            Some(Ok(status)) if status.is_success() => Ok(()),
            Some(Ok(status)) => Err(io::Error::other(format!("the proxy answered HTTP {status}"))),
            Some(Err(cause)) => Err(io::Error::other(format!("the proxy's answer is not HTTP: {cause}"))),
            None => Err(io::Error::other("the proxy closed the connection")),
        }
    }
}
