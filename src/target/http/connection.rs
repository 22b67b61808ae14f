//! One connection of the measuring path, plain or under TLS. It has no buffer of its own.

use std::{
    cell::RefCell,
    future::poll_fn,
    io::{self, IoSlice},
    ops::ControlFlow,
    pin::Pin,
    task::{Context, Poll, Waker, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncBufRead, AsyncRead, AsyncWrite, AsyncWriteExt, ReadBuf},
    time::Instant,
};
use tokio_rustls::client::TlsStream;

use super::socket::{ResetEvidence, Socket};

const READ_BUFFER_BYTES: usize = 1 << 14;
/// The TCP reset from a closed connection arrives within this time and a few round trips.
const RESET_TIMEOUT: Duration = Duration::from_millis(100);

thread_local! {
    /// All connections of a thread read into this buffer, and parse in place. With a thousand streams, the time goes
    /// into CPU cache misses, and a buffer for each stream would be cold at every token.
    static READ_BUFFER: RefCell<[u8; READ_BUFFER_BYTES]> = const { RefCell::new([0; READ_BUFFER_BYTES]) };
}

pub(super) struct Connection {
    pub transport: Transport,
    /// How long the TCP handshake took, which is about one round trip.
    pub round_trip: Duration,
    /// The connection has carried a whole reply before.
    pub is_reused: bool,
}

impl Connection {
    /// Returns whether the server closed the connection without reading the current request.
    ///
    /// TCP answers unread bytes with a reset, whereas a peer that read them and then closed only ends its stream.
    /// An end and then a reset is proof. A reset alone could also be an abort after the read, so it counts only if
    /// it came at once, on a connection whose previous reply had just ended.
    pub async fn was_closed_unread(&mut self) -> bool {
        let timeout = RESET_TIMEOUT + 3 * self.round_trip;
        let socket = self.transport.socket();
        let Some(first_write_at) = socket.first_write_at else {
            return true;
        };
        let elapsed = first_write_at.elapsed();
        match socket.reset_evidence {
            ResetEvidence::ResetOnly => self.is_reused && !socket.has_reply_bytes && elapsed < timeout,
            _ if elapsed > 10 * timeout => false,
            ResetEvidence::EndThenReset => true,
            ResetEvidence::None => socket.is_reset_within(timeout).await,
        }
    }
}

pub(super) enum Transport {
    Plain(Socket),
    Tls(Box<TlsStream<Socket>>),
}

impl Transport {
    pub fn socket(&mut self) -> &mut Socket {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(tls) => tls.get_mut().0,
        }
    }

    /// Writes all the pieces. It calls `on_start` with the time of the first write, as soon as that has happened.
    pub async fn write(&mut self, mut pieces: &mut [IoSlice<'_>], on_start: impl FnOnce(Instant)) -> io::Result<()> {
        self.socket().begin_request();
        let count = self.writer().write_vectored(pieces).await?;
        on_start(self.socket().first_write_at.unwrap_or_else(Instant::now));
        IoSlice::advance_slices(&mut pieces, count);
        while !pieces.is_empty() {
            let count = poll_fn(|context| self.poll_write(context, pieces)).await?;
            IoSlice::advance_slices(&mut pieces, count);
        }
        self.writer().flush().await
    }

    /// Fails if the write would block while a reply is waiting, since a server may refuse a large request and stop
    /// reading it. Under TLS this is not checked, as input there need not be a reply.
    fn poll_write(&mut self, context: &mut Context, pieces: &[IoSlice]) -> Poll<io::Result<usize>> {
        let written = Pin::new(self.writer()).poll_write_vectored(context, pieces);
        if written.is_pending()
            && let Self::Plain(socket) = self
            && socket.has_input(context)
        {
            return Poll::Ready(Err(io::Error::other("the server stopped reading the request")));
        }
        written
    }

    fn writer(&mut self) -> &mut (dyn AsyncWrite + Send + Unpin) {
        match self {
            Self::Plain(socket) => socket,
            Self::Tls(tls) => tls,
        }
    }

    /// Calls `on_read` with the bytes of each read and the time of their arrival, until it breaks with a value.
    /// Returns `None` if the peer closes the connection first.
    pub async fn read<T>(
        &mut self,
        mut on_read: impl FnMut(&[u8], Instant) -> ControlFlow<T>,
    ) -> io::Result<Option<T>> {
        poll_fn(|context| READ_BUFFER.with_borrow_mut(|buffer| self.poll_read(context, buffer, &mut on_read))).await
    }

    fn poll_read<T>(
        &mut self,
        context: &mut Context,
        buffer: &mut [u8],
        on_read: &mut impl FnMut(&[u8], Instant) -> ControlFlow<T>,
    ) -> Poll<io::Result<Option<T>>> {
        loop {
            let mut buffer = ReadBuf::new(buffer);
            let result = ready!(match self {
                Self::Plain(socket) => Pin::new(socket).poll_read(context, &mut buffer),
                Self::Tls(tls) => poll_read_one_record(tls, context, &mut buffer),
            });
            // Many servers close TLS without `close_notify`. HTTP's framing and the finish reason show a real cut.
            if let Err(error) = result
                && error.kind() != io::ErrorKind::UnexpectedEof
            {
                return Poll::Ready(Err(error));
            }
            if buffer.filled().is_empty() {
                return Poll::Ready(Ok(None));
            }
            if let ControlFlow::Break(value) = on_read(buffer.filled(), self.socket().last_read_at) {
                return Poll::Ready(Ok(Some(value)));
            }
        }
    }

    /// Returns whether the peer has neither closed the connection nor sent anything.
    pub fn is_idle(&mut self) -> bool {
        let mut context = Context::from_waker(Waker::noop());
        self.poll_read(&mut context, &mut [0], &mut |_, _| ControlFlow::Break(())).is_pending()
    }
}

/// Reads the text of at most one TLS record. The stream's own `poll_read` goes on reading from the socket, and would
/// so give earlier bytes the time of later ones.
fn poll_read_one_record(
    tls: &mut TlsStream<Socket>,
    context: &mut Context,
    buffer: &mut ReadBuf,
) -> Poll<io::Result<()>> {
    let text = ready!(Pin::new(&mut *tls).poll_fill_buf(context))?;
    let count = text.len().min(buffer.remaining());
    buffer.put_slice(&text[..count]);
    Pin::new(tls).consume(count);
    Poll::Ready(Ok(()))
}
