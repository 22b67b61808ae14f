//! One connection, plain or under TLS. It has no buffer of its own.

use std::{
    cell::RefCell,
    io,
    ops::ControlFlow,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    time::Instant,
};
use tokio_rustls::client::TlsStream;

use super::socket::Socket;

thread_local! {
    /// Every read lands here and is parsed in place. With a thousand streams, the time goes into
    /// cache misses, and a buffer for each would be cold at every token.
    static LANDING: RefCell<[u8; 1 << 14]> = const { RefCell::new([0; 1 << 14]) };
}

pub(super) enum Transport {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

pub(super) struct Connection {
    pub stream: Transport,
    /// How long the TCP handshake took: about one round trip.
    pub round_trip: Duration,
    /// It has carried a whole reply.
    pub is_reused: bool,
}

impl Transport {
    pub fn socket(&mut self) -> &mut Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(tls) => tls.get_mut().0,
        }
    }

    /// Calls `on_start` with the time of the first write, as soon as that has happened.
    pub async fn write(&mut self, bytes: &[u8], on_start: impl FnOnce(Instant)) -> io::Result<()> {
        self.socket().begin_request();
        let count = self.writer().write(bytes).await?;
        on_start(self.socket().written.unwrap_or_else(Instant::now));
        let mut rest = &bytes[count..];
        while !rest.is_empty() {
            rest = &rest[std::future::poll_fn(|context| self.poll_write(context, rest)).await?..];
        }
        self.writer().flush().await
    }

    /// A server may refuse a large request, and stop reading it. Under TLS, input need not be an answer.
    fn poll_write(&mut self, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        match (Pin::new(self.writer()).poll_write(context, bytes), self) {
            (Poll::Pending, Self::Plain(socket)) if socket.has_input(context) => {
                Poll::Ready(Err(io::Error::other("the server stopped reading the request")))
            }
            (written, _) => written,
        }
    }

    fn writer(&mut self) -> &mut (dyn AsyncWrite + Send + Unpin) {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(tls) => tls,
        }
    }

    /// Lends each read to `take`, with the time of its arrival, until that breaks. `None` if the peer closes first.
    pub async fn read<T>(&mut self, mut take: impl FnMut(&[u8], Instant) -> ControlFlow<T>) -> io::Result<Option<T>> {
        std::future::poll_fn(|context| LANDING.with_borrow_mut(|landing| self.poll_read(context, landing, &mut take)))
            .await
    }

    fn poll_read<T>(
        &mut self,
        context: &mut Context,
        landing: &mut [u8],
        take: &mut impl FnMut(&[u8], Instant) -> ControlFlow<T>,
    ) -> Poll<io::Result<Option<T>>> {
        loop {
            let mut buffer = ReadBuf::new(landing);
            let read = ready!(match self {
                Self::Plain(socket) => Pin::new(socket).poll_read(context, &mut buffer),
                Self::Tls(tls) => Pin::new(tls).poll_read(context, &mut buffer),
            });
            match read {
                // Many servers close TLS without its farewell. HTTP's framing and the finish reason show a real cut anyway.
                Err(error) if error.kind() != io::ErrorKind::UnexpectedEof => return Poll::Ready(Err(error)),
                _ if buffer.filled().is_empty() => return Poll::Ready(Ok(None)),
                _ => {}
            }
            if let ControlFlow::Break(value) = take(buffer.filled(), self.socket().read) {
                return Poll::Ready(Ok(Some(value)));
            }
        }
    }

    /// Whether the peer has neither closed nor said anything unasked.
    pub fn is_idle(&mut self) -> bool {
        self.poll_read(&mut Context::from_waker(Waker::noop()), &mut [0], &mut |_, _| ControlFlow::Break(()))
            .is_pending()
    }
}
