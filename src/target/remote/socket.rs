//! A TCP stream that stamps its first write and each read.
//!
//! On Linux a read carries the time at which the kernel received its bytes, so a client that is
//! busy with other streams does not add its own delay to the server's.

use std::{
    io,
    pin::Pin,
    task::{Context, Poll, ready},
    time::Duration,
};

use tokio::{
    io::{AsyncRead, AsyncWrite, Interest, ReadBuf},
    net::TcpStream,
    time::{Instant, timeout},
};

pub(super) struct Socket {
    stream: TcpStream,
    /// Just before the first write of the current request.
    pub written: Option<Instant>,
    /// When the bytes of the latest read arrived.
    pub read: Instant,
    /// Since that write, bytes came.
    answered: bool,
    /// The peer sent a reset without first ending its stream.
    reset: bool,
    /// A write found that the peer had ended its stream and then sent a reset.
    broken: bool,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        platform::ask_for_stamps(&stream);
        Ok(Self { stream, written: None, read: Instant::now(), answered: false, reset: false, broken: false })
    }

    pub fn begin_request(&mut self) {
        (self.written, self.answered) = (None, false);
    }

    /// Whether the peer closed the connection without reading the current request.
    ///
    /// TCP answers unread bytes with a reset, whereas a peer that read them and then closed only ends
    /// its stream. An end and then a reset is proof. A reset alone could also be an abort after the
    /// read, so it counts only if it came at once, where a reply had just ended.
    pub async fn was_refused(&self, patience: Duration, is_reused: bool) -> bool {
        match self.written.map(|written| written.elapsed()) {
            None => true,
            Some(elapsed) if self.reset => is_reused && !self.answered && elapsed < patience,
            Some(elapsed) if elapsed > 10 * patience => false,
            Some(_) => {
                self.broken
                    || timeout(patience, self.stream.ready(Interest::ERROR)).await.is_ok()
                        && matches!(self.stream.take_error(), Ok(Some(_)))
            }
        }
    }

    /// Whether the peer has sent something, or closed.
    pub fn has_input(&self, context: &mut Context) -> bool {
        self.stream.poll_peek(context, &mut ReadBuf::new(&mut [0])).is_ready()
    }

    fn failed<T>(&mut self, error: io::Error) -> Poll<io::Result<T>> {
        self.reset |= matches!(error.kind(), io::ErrorKind::ConnectionAborted | io::ErrorKind::ConnectionReset);
        self.broken |= error.kind() == io::ErrorKind::BrokenPipe;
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
                    // The kernel's clock can be stepped, and no reply precedes its request.
                    self.read = at.max(self.read).max(self.written.unwrap_or(at));
                    self.answered |= count > 0;
                    return Poll::Ready(Ok(()));
                }
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                Err(error) => return self.failed(error),
            }
        }
    }
}

impl AsyncWrite for Socket {
    fn poll_write(mut self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        loop {
            ready!(self.stream.poll_write_ready(context))?;
            let now = Instant::now();
            match self.stream.try_write(bytes) {
                Ok(count) => {
                    self.written.get_or_insert(now);
                    return Poll::Ready(Ok(count));
                }
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return self.failed(error),
            }
        }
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

    /// Room for one timestamp message, aligned as the kernel wants it.
    #[repr(align(8))]
    struct ControlMessageBuffer([u8; 64]);

    /// Where this is refused, reads are stamped when they return.
    pub fn ask_for_stamps(stream: &TcpStream) {
        let _ = setsockopt(stream, ReceiveTimestampns, &true);
    }

    pub fn receive(stream: &TcpStream, buffer: &mut [u8]) -> io::Result<(usize, Instant)> {
        let (room, mut received) = (buffer.len(), None);
        let attempt = stream.try_io(Interest::READABLE, || {
            let (mut parts, mut control) = ([IoSliceMut::new(buffer)], ControlMessageBuffer([0; 64]));
            let message = recvmsg::<()>(stream.as_raw_fd(), &mut parts, Some(&mut control.0), MsgFlags::empty())?;
            let stamp = message.cmsgs().into_iter().flatten().find_map(|part| match part {
                ControlMessageOwned::ScmTimestampns(time) => Some(SystemTime::UNIX_EPOCH + Duration::from(time)),
                _ => None,
            });
            received = Some((message.bytes, stamp.map_or_else(Instant::now, monotonic)));
            // A short read emptied the socket. Saying so saves the call that would only find that out.
            if (1..room).contains(&message.bytes) { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
        received.ok_or_else(|| attempt.err().unwrap_or_else(|| io::ErrorKind::WouldBlock.into()))
    }

    /// The kernel stamps on the wall clock. The two clocks are read again if something came between them.
    fn monotonic(stamp: SystemTime) -> Instant {
        let read = || (Instant::now(), stamp.elapsed().unwrap_or_default(), Instant::now());
        let close = (0..3).map(|_| read()).find(|(before, _, after)| *after - *before < Duration::from_micros(20));
        let (_, age, now) = close.unwrap_or_else(read);
        now.checked_sub(age).unwrap_or(now)
    }
}

#[cfg(not(target_os = "linux"))]
mod platform {
    use tokio::{net::TcpStream, time::Instant};

    pub fn ask_for_stamps(_: &TcpStream) {}

    pub fn receive(stream: &TcpStream, buffer: &mut [u8]) -> std::io::Result<(usize, Instant)> {
        stream.try_read(buffer).map(|count| (count, Instant::now()))
    }
}
