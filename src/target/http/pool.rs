//! Opens and keeps the connections of the measuring path. There is no limit on their number.

use std::{
    io::{self, IoSlice},
    net::SocketAddr,
    ops::ControlFlow,
    pin::Pin,
    sync::{Arc, Mutex},
    time::Duration,
};

use hyper_util::client::proxy::matcher::{Intercept, Matcher};
use rustls::{ClientConfig, pki_types::ServerName};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::{net::TcpStream, task::JoinSet, time::Instant};
use tokio_rustls::TlsConnector;
use url::Url;

use super::{
    connection::{Connection, Transport},
    socket::Socket,
};
use crate::{
    assets,
    mutex::lock,
    wire::http::{ResponseParser, ResponsePart},
};

/// At most this many connections are opened at a time before a phase. More would overflow a server's accept queue.
const MAX_CONCURRENT_CONNECTS: usize = 32;
/// A longer handshake had a packet sent again, and so does not measure the round trip.
const MAX_ROUND_TRIP: Duration = Duration::from_millis(300);

/// Whether a connection carries another request after its reply.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ConnectionReuse {
    KeepAlive,
    Never,
}

pub(super) struct ConnectionPool {
    /// The addresses of the server or its proxy. They are resolved once, and the one that answered comes first.
    addresses: Vec<SocketAddr>,
    tls: Option<TlsSettings>,
    pub proxy: Option<Intercept>,
    /// The server as `host:port`.
    authority: String,
    reuse: ConnectionReuse,
    /// The idle connections, with the next one to use at the end.
    idle: Mutex<Vec<Connection>>,
}

struct TlsSettings {
    connector: TlsConnector,
    server_name: ServerName<'static>,
}

impl TlsSettings {
    fn new(host: &str) -> io::Result<Self> {
        let mut config = ClientConfig::with_platform_verifier().map_err(io::Error::other)?;
        config.alpn_protocols = vec![b"http/1.1".into()];
        let server_name = ServerName::try_from(host.trim_matches(['[', ']']).to_owned()).map_err(io::Error::other)?;
        Ok(Self { connector: Arc::new(config).into(), server_name })
    }
}

impl ConnectionPool {
    /// `probed_address` is the address at which the server, or its proxy, answered the probe.
    pub fn new(url: &Url, probed_address: Option<SocketAddr>, reuse: ConnectionReuse) -> io::Result<Self> {
        let uri = url.as_str().parse().map_err(io::Error::other)?;
        let proxy = Matcher::from_env().intercept(&uri).filter(|_| !assets::is_loopback(url));
        let first_hop = match &proxy {
            Some(proxy) if proxy.uri().scheme_str() == Some("http") => {
                Url::parse(&proxy.uri().to_string()).map_err(io::Error::other)?
            }
            Some(_) => return Err(io::Error::other("only http:// proxies can be measured through")),
            None => url.clone(),
        };
        let mut addresses = first_hop.socket_addrs(|| None)?;
        addresses.sort_by_key(|address| Some(*address) != probed_address);

        let host = url.host_str().unwrap_or_default();
        let tls = if url.scheme() == "https" { Some(TlsSettings::new(host)?) } else { None };
        let authority = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        Ok(Self { addresses, tls, proxy, authority, reuse, idle: Mutex::default() })
    }

    /// Takes the most recently used connection that is still open.
    pub fn take_idle(&self) -> Option<Connection> {
        loop {
            let mut connection = lock(&self.idle).pop()?;
            if connection.transport.is_idle() {
                return Some(connection);
            }
        }
    }

    /// Keeps a connection whose reply has ended, for a later request.
    pub fn give_back(&self, connection: Connection) {
        if self.reuse == ConnectionReuse::KeepAlive {
            lock(&self.idle).push(Connection { is_reused: true, ..connection });
        }
    }

    pub fn close_idle(&self) {
        lock(&self.idle).clear();
    }

    /// Leaves exactly `count` idle connections, as far as the server allows. Spare ones are closed, since each may
    /// hold one of the server's threads.
    pub async fn open_idle(self: &Arc<Self>, count: usize, timeout: Duration) {
        // Yielding lets the runtime learn which connections the server has closed.
        tokio::task::yield_now().await;
        let mut open: Vec<Connection> = std::iter::from_fn(|| self.take_idle()).take(count).collect();
        self.close_idle();
        let mut connecting = JoinSet::new();
        while open.len() < count {
            while connecting.len() < MAX_CONCURRENT_CONNECTS.min(count - open.len()) {
                let pool = self.clone();
                connecting.spawn(async move { tokio::time::timeout(timeout, pool.connect()).await.ok()?.ok() });
            }
            // A failure is not reported here. The request that lacks a connection will meet it again and record it.
            let Some(Ok(Some(connection))) = connecting.join_next().await else { break };
            open.push(connection);
        }
        // The oldest connection is used first, as a server with few threads has accepted that one.
        lock(&self.idle).extend(open.into_iter().rev());
    }

    /// Opens a new connection. The future is boxed, as it is large and would otherwise be part of every request's.
    pub fn connect(&self) -> Pin<Box<impl Future<Output = io::Result<Connection>>>> {
        Box::pin(async move {
            let started = Instant::now();
            let mut socket = Socket::new(self.connect_tcp().await?)?;
            let round_trip = started.elapsed().min(MAX_ROUND_TRIP);
            let transport = match &self.tls {
                None => Transport::Plain(socket),
                Some(tls) => {
                    if let Some(proxy) = &self.proxy {
                        socket = self.open_tunnel(proxy, socket).await?;
                    }
                    Transport::Tls(Box::new(tls.connector.connect(tls.server_name.clone(), socket).await?))
                }
            };
            Ok(Connection { transport, round_trip, is_reused: false })
        })
    }

    /// Tries each address in turn. The error is that of the first address, as the others may never have worked.
    async fn connect_tcp(&self) -> io::Result<TcpStream> {
        let mut first_error = None;
        for address in &self.addresses {
            match TcpStream::connect(address).await {
                Ok(stream) => return Ok(stream),
                Err(error) => first_error = first_error.or(Some(error)),
            }
        }
        Err(first_error.unwrap_or_else(|| io::Error::other("the host has no address")))
    }

    /// Asks the proxy at the other end of `socket` to connect it to the server.
    async fn open_tunnel(&self, proxy: &Intercept, socket: Socket) -> io::Result<Socket> {
        let mut request = format!("CONNECT {0} HTTP/1.1\r\nhost: {0}\r\n", self.authority);
        if let Some(credentials) = proxy.basic_auth().and_then(|value| value.to_str().ok()) {
            request += &format!("proxy-authorization: {credentials}\r\n");
        }
        request += "\r\n";
        let mut transport = Transport::Plain(socket);
        transport.write(&mut [IoSlice::new(request.as_bytes())], drop).await?;

        let mut parser = ResponseParser::default();
        let read_status = |bytes: &[u8], _| {
            let mut head_status = None;
            let parsed = parser.push(bytes, &mut |part| {
                if let ResponsePart::Head { status, .. } = part {
                    head_status = Some(status);
                }
            });
            match (parsed, head_status) {
                (Err(cause), _) => ControlFlow::Break(Err(cause)),
                (Ok(()), Some(status)) => ControlFlow::Break(Ok(status)),
                (Ok(()), None) => ControlFlow::Continue(()),
            }
        };
        match (transport.read(read_status).await?, transport) {
            (Some(Ok(status)), Transport::Plain(socket)) if status.is_success() => Ok(socket),
            (Some(Ok(status)), _) => Err(io::Error::other(format!("the proxy answered HTTP {status}"))),
            (Some(Err(cause)), _) => Err(io::Error::other(format!("the proxy's answer is not HTTP: {cause}"))),
            (None, _) => Err(io::Error::other("the proxy closed the connection")),
        }
    }
}
