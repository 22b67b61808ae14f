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

pub(super) struct Socket {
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
        platform::enable_receive_timestamps(&stream);
        Ok(Self {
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
        loop {
            ready!(self.stream.poll_read_ready(context))?;
            match platform::receive(&self.stream, buffer.initialize_unfilled()) {
                Ok((count, at)) => {
                    buffer.advance(count);
                    // The kernel's clock can be set back, but no read precedes an earlier read or its request.
                    self.last_read_at = at.max(self.last_read_at).max(self.first_write_at.unwrap_or(at));
                    self.has_reply_bytes |= count > 0;
                    return Poll::Ready(Ok(()));
                }
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                Err(error) => return self.fail(error),
            }
        }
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

#[cfg(target_os = "linux")]
mod platform {
    use std::{
        io::{self, IoSliceMut},
        os::fd::AsRawFd,
        time::{Duration, SystemTime},
    };

    use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt::ReceiveTimestampns};
    use tokio::{io::Interest, net::TcpStream, time::Instant};

    /// Two reads of the monotonic clock that are further apart than this had something come between them.
    const MAX_CLOCK_READ_GAP: Duration = Duration::from_micros(20);
    const MAX_CLOCK_RETRIES: usize = 3;

    /// The buffer for one timestamp message, aligned as the kernel requires.
    #[repr(align(8))]
    struct ControlMessageBuffer([u8; 64]);

    /// Asks the kernel to timestamp what it receives. If it refuses, a read has the time at which it returns.
    pub fn enable_receive_timestamps(stream: &TcpStream) {
        let _ = setsockopt(stream, ReceiveTimestampns, &true);
    }

    /// Reads without blocking, and returns the number of bytes and the time of their arrival.
    pub fn receive(stream: &TcpStream, buffer: &mut [u8]) -> io::Result<(usize, Instant)> {
        let capacity = buffer.len();
        let mut received = None;
        let result = stream.try_io(Interest::READABLE, || {
            let mut pieces = [IoSliceMut::new(buffer)];
            let mut control = ControlMessageBuffer([0; 64]);
            let message = recvmsg::<()>(stream.as_raw_fd(), &mut pieces, Some(&mut control.0), MsgFlags::empty())?;
            let timestamp = message.cmsgs().into_iter().flatten().find_map(|part| match part {
                ControlMessageOwned::ScmTimestampns(time) => Some(SystemTime::UNIX_EPOCH + Duration::from(time)),
                _ => None,
            });
            received = Some((message.bytes, timestamp.map_or_else(Instant::now, to_monotonic)));
            // A short read emptied the socket. Telling tokio so saves the system call that would only find that out.
            if (1..capacity).contains(&message.bytes) { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
        received.ok_or_else(|| result.err().unwrap_or_else(|| io::ErrorKind::WouldBlock.into()))
    }

    /// Converts a kernel timestamp, which is on the wall clock, to the monotonic clock.
    fn to_monotonic(timestamp: SystemTime) -> Instant {
        let mut retries = 0;
        loop {
            let before = Instant::now();
            let age = timestamp.elapsed().unwrap_or_default();
            let now = Instant::now();
            if now - before < MAX_CLOCK_READ_GAP || retries == MAX_CLOCK_RETRIES {
                return now.checked_sub(age).unwrap_or(now);
            }
            retries += 1;
        }
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use tokio::{net::TcpStream, time::Instant};

    pub fn enable_receive_timestamps(_: &TcpStream) {}

    pub fn receive(stream: &TcpStream, buffer: &mut [u8]) -> std::io::Result<(usize, Instant)> {
        stream.try_read(buffer).map(|count| (count, Instant::now()))
    }
}
