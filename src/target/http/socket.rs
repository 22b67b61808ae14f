//! A TCP stream that timestamps its first write and each read.
//!
//! On Linux a read has the time at which the kernel received its bytes, so a client that is busy with other streams
//! does not add its own delay to the server's.

use std::{
    io::{self, IoSlice},
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
    time::Instant,
};

use super::receive::{ReadPriority, Receiver};

pub(super) struct Socket {
    /// The receiver comes first, as it must be dropped before the stream.
    receiver: Receiver,
    stream: TcpStream,
    /// The time just before the first write of the current request.
    pub first_write_at: Option<Instant>,
    /// When the bytes of the latest read arrived.
    pub last_read_at: Instant,
    /// Bytes have arrived since the current request began.
    pub has_reply_bytes: bool,
    pub reset_evidence: ResetEvidence,
}

/// What the errors of reads and writes have shown about a TCP reset from the peer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum ResetEvidence {
    None,
    /// The peer sent a reset without first ending its stream.
    ResetOnly,
    /// A write found that the peer had ended its stream and then sent a reset.
    EndThenReset,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        Ok(Self {
            receiver: Receiver::new(&stream),
            stream,
            first_write_at: None,
            last_read_at: Instant::now(),
            has_reply_bytes: false,
            reset_evidence: ResetEvidence::None,
        })
    }

    pub fn begin_request(&mut self) {
        self.first_write_at = None;
        self.has_reply_bytes = false;
    }

    /// Has the socket read ahead of the others until the result is dropped, so that a busy client times it exactly.
    pub fn prioritize_reads(&mut self) -> Option<ReadPriority> {
        self.receiver.prioritize(&self.stream)
    }

    /// Waits for a reset from the peer, and returns whether one came in time.
    pub async fn is_reset_within(&self, timeout: Duration) -> bool {
        let is_woken = tokio::time::timeout(timeout, self.stream.ready(Interest::ERROR)).await.is_ok();
        is_woken && matches!(self.stream.take_error(), Ok(Some(_)))
    }

    /// Returns whether the peer has sent something or closed the connection.
    pub fn has_input(&self, context: &mut Context) -> bool {
        self.stream.poll_peek(context, &mut ReadBuf::new(&mut [0])).is_ready()
    }

    /// Notes what the error says about a reset, and passes it on.
    fn fail<T>(&mut self, error: io::Error) -> Poll<io::Result<T>> {
        match error.kind() {
            io::ErrorKind::ConnectionAborted | io::ErrorKind::ConnectionReset => {
                self.reset_evidence = ResetEvidence::ResetOnly;
            }
            io::ErrorKind::BrokenPipe if self.reset_evidence == ResetEvidence::None => {
                self.reset_evidence = ResetEvidence::EndThenReset;
            }
            _ => {}
        }
        Poll::Ready(Err(error))
    }
}

impl AsyncRead for Socket {
    fn poll_read(mut self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let Self { receiver, stream, .. } = &mut *self;
        let filled_before = buffer.filled().len();
        let at = match ready!(receiver.poll_receive(stream, context, buffer)) {
            Ok(at) => at,
            Err(error) => return self.fail(error),
        };
        // The kernel's clock can be set back, but no read precedes an earlier read or its request.
        self.last_read_at = at.max(self.last_read_at).max(self.first_write_at.unwrap_or(at));
        self.has_reply_bytes |= buffer.filled().len() > filled_before;
        Poll::Ready(Ok(()))
    }
}

impl AsyncWrite for Socket {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.poll_write_vectored(context, &[IoSlice::new(bytes)])
    }

    fn poll_write_vectored(
        mut self: Pin<&mut Self>,
        context: &mut Context,
        pieces: &[IoSlice],
    ) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.stream.poll_write_ready(context))?;
            let now = Instant::now();
            match self.stream.try_write_vectored(pieces) {
                Ok(count) => {
                    self.first_write_at.get_or_insert(now);
                    return Poll::Ready(Ok(count));
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return self.fail(error),
            }
        }
    }

    fn is_write_vectored(&self) -> bool {
        true
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    /// The socket closes when it is dropped.
    fn poll_shutdown(self: Pin<&mut Self>, _: &mut Context) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }
}
