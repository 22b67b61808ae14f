//! The HTTP/1.1 connections of the measuring path. There is no limit on their number.

use std::{
    io,
    net::SocketAddr,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    task::{Context, Poll, Waker},
    time::Duration,
};

use bytes::Bytes;
use http_body_util::{Empty, Full};
use hyper::client::conn::http1;
use hyper_util::{
    client::proxy::matcher::{Intercept, Matcher},
    rt::TokioIo,
};
use rustls::{ClientConfig, pki_types::ServerName};
use rustls_platform_verifier::ConfigVerifierExt;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    task::JoinSet,
    time::{Instant, timeout},
};
use url::Url;

use super::socket::{Io, Socket};
use crate::assets;

/// Connections that are opened at a time before a case. More would overflow a server's accept queue.
const OPENING: usize = 32;

trait Stream: AsyncRead + AsyncWrite + Send + Sync + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Sync + Unpin> Stream for T {}

/// hyper's side of a connection, which reads and writes when it is polled.
type Driver = http1::Connection<TokioIo<Box<dyn Stream>>, Full<Bytes>>;

pub(super) struct Connection {
    pub sender: http1::SendRequest<Full<Bytes>>,
    /// `None` once it has closed.
    driver: Option<Box<Driver>>,
    pub socket: Arc<Socket>,
    /// How long the TCP handshake took: about one round trip.
    pub round_trip: Duration,
    /// It has carried a whole reply.
    pub is_reused: bool,
}

impl Connection {
    fn pump(&mut self, context: &mut Context) {
        // An error reaches the request or the body that it concerns.
        if self.driver.as_mut().is_some_and(|driver| Pin::new(driver).poll(context).is_ready()) {
            self.driver = None;
        }
    }

    /// Drives the connection until `poll` is ready. Doing so in the request's own task, and not in
    /// a second one, keeps each read beside its stamp.
    pub async fn until<T>(&mut self, mut poll: impl FnMut(&mut Context) -> Poll<T>) -> T {
        std::future::poll_fn(|context| {
            // Only the connection can make `poll` ready, so only the connection needs to wake us.
            let quiet = &mut Context::from_waker(Waker::noop());
            if let Poll::Ready(value) = poll(quiet) {
                return Poll::Ready(value);
            }
            self.pump(context);
            poll(quiet)
        })
        .await
    }

    fn is_usable(&mut self) -> bool {
        self.pump(&mut Context::from_waker(Waker::noop()));
        self.driver.is_some() && self.sender.is_ready()
    }
}

pub(super) struct Pool {
    /// Of the server or its proxy. They are resolved once, and the one that answered comes first.
    addresses: Mutex<Vec<SocketAddr>>,
    tls: Option<(tokio_rustls::TlsConnector, ServerName<'static>)>,
    pub proxy: Option<Intercept>,
    /// `host:port` of the server.
    authority: String,
    idle: Mutex<Vec<Connection>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl Pool {
    pub fn new(url: &Url) -> io::Result<Self> {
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
        let authority = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
        Ok(Self {
            addresses: Mutex::new(first_hop.socket_addrs(|| None)?),
            tls: tls.transpose()?,
            proxy,
            authority,
            idle: Mutex::default(),
        })
    }

    /// The most recently used connection that is still open.
    pub fn take(&self) -> Option<Connection> {
        std::iter::from_fn(|| lock(&self.idle).pop())
            .find_map(|mut connection| connection.is_usable().then_some(connection))
    }

    pub fn give_back(&self, connection: Connection) {
        lock(&self.idle).push(Connection { is_reused: true, ..connection });
    }

    /// Leaves exactly `count` idle connections, where the server allows. An idle one may hold one of its threads.
    pub async fn fill(self: &Arc<Self>, count: usize, patience: Duration) {
        // Lets the runtime learn which of them the server has closed.
        tokio::task::yield_now().await;
        let mut open: Vec<Connection> = std::iter::from_fn(|| self.take()).take(count).collect();
        lock(&self.idle).clear();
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
        lock(&self.idle).extend(open.into_iter().rev());
    }

    /// Boxed, as its state is large and every request in flight would otherwise carry it.
    pub fn connect(&self) -> Pin<Box<impl Future<Output = io::Result<Connection>>>> {
        Box::pin(async move {
            let started = Instant::now();
            let socket = Socket::new(self.dial().await?)?;
            let round_trip = started.elapsed();
            let stream: Box<dyn Stream> = match &self.tls {
                Some((connector, name)) => {
                    if let Some(proxy) = &self.proxy {
                        self.tunnel(proxy, Io(socket.clone())).await?;
                    }
                    Box::new(connector.connect(name.clone(), Io(socket.clone())).await?)
                }
                None => Box::new(Io(socket.clone())),
            };
            // Head and body in one write, so that the request arrives as it is stamped.
            let (sender, driver) =
                http1::Builder::new().writev(false).handshake(TokioIo::new(stream)).await.map_err(io::Error::other)?;
            Ok(Connection { sender, driver: Some(Box::new(driver)), socket, round_trip, is_reused: false })
        })
    }

    async fn dial(&self) -> io::Result<TcpStream> {
        let (addresses, mut failure) = (lock(&self.addresses).clone(), io::Error::other("the host has no address"));
        for (tried, address) in addresses.iter().enumerate() {
            match TcpStream::connect(address).await {
                Ok(stream) => {
                    if tried > 0 {
                        lock(&self.addresses).sort_by_key(|known| known != address);
                    }
                    return Ok(stream);
                }
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }

    async fn tunnel(&self, proxy: &Intercept, io: Io) -> io::Result<()> {
        let mut request = http::Request::connect(&self.authority).header(http::header::HOST, &self.authority);
        if let Some(credentials) = proxy.basic_auth() {
            request = request.header(http::header::PROXY_AUTHORIZATION, credentials);
        }
        let (mut sender, driver) = http1::handshake(TokioIo::new(io)).await.map_err(io::Error::other)?;
        let answer = sender.send_request(request.body(Empty::<Bytes>::new()).map_err(io::Error::other)?);
        let (answer, _) =
            tokio::join!(async move { (answer.await.map(|answer| answer.status()), drop(sender)).0 }, driver);
        match answer.map_err(io::Error::other)? {
            status if status.is_success() => Ok(()),
            status => Err(io::Error::other(format!("the proxy answered HTTP {status}"))),
        }
    }
}
