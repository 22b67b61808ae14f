//! A TCP stream that stamps its first write and each read.
//!
//! On Linux a read carries the time at which the kernel received its bytes, so a client that is
//! busy with other streams does not add its own delay to the server's.

use std::{
    io,
    pin::Pin,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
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
    stamps: Mutex<Stamps>,
}

#[derive(Clone, Copy)]
pub(super) struct Stamps {
    /// Just before the first write of the current request.
    pub written: Option<Instant>,
    /// When the bytes of the latest read arrived.
    pub read: Instant,
    /// The peer answered with a reset.
    reset: bool,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Arc<Self>> {
        stream.set_nodelay(true)?;
        platform::ask_for_stamps(&stream);
        Ok(Arc::new(Self { stream, stamps: Mutex::new(Stamps { written: None, read: Instant::now(), reset: false }) }))
    }

    pub fn stamps(&self) -> MutexGuard<'_, Stamps> {
        self.stamps.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Whether the peer, having closed, left our last bytes unread. TCP answers those with a reset,
    /// whereas a peer that read the request and then closed sends only the end of the stream.
    pub async fn was_refused(&self, patience: Duration) -> bool {
        let seen = self.stamps().reset;
        seen || {
            let _ = timeout(patience, self.stream.ready(Interest::ERROR)).await;
            matches!(self.stream.take_error(), Ok(Some(_)))
        }
    }

    fn noting_reset<T>(&self, error: io::Error) -> Poll<io::Result<T>> {
        use io::ErrorKind::{BrokenPipe, ConnectionAborted, ConnectionReset};
        self.stamps().reset |= matches!(error.kind(), BrokenPipe | ConnectionAborted | ConnectionReset);
        Poll::Ready(Err(error))
    }
}

/// The side of a [`Socket`] that the protocols read and write.
pub(super) struct Io(pub Arc<Socket>);

impl AsyncRead for Io {
    fn poll_read(self: Pin<&mut Self>, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<()>> {
        let (socket, room) = (&*self.0, buffer.remaining().min(1 << 14));
        loop {
            ready!(socket.stream.poll_read_ready(context))?;
            match platform::receive(&socket.stream, buffer.initialize_unfilled_to(room)) {
                Ok((count, at)) => {
                    buffer.advance(count);
                    // The kernel's clock can be stepped, and no reply precedes its request.
                    let mut stamps = socket.stamps();
                    stamps.read = at.max(stamps.read).max(stamps.written.unwrap_or(at));
                    return Poll::Ready(Ok(()));
                }
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                Err(error) => return socket.noting_reset(error),
            }
        }
    }
}

impl AsyncWrite for Io {
    fn poll_write(self: Pin<&mut Self>, context: &mut Context, bytes: &[u8]) -> Poll<io::Result<usize>> {
        let socket = &*self.0;
        loop {
            ready!(socket.stream.poll_write_ready(context))?;
            socket.stamps().written.get_or_insert_with(Instant::now);
            match socket.stream.try_write(bytes) {
                Ok(count) => return Poll::Ready(Ok(count)),
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                Err(error) => return socket.noting_reset(error),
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
    struct Control([u8; 64]);

    /// Where this is refused, reads are stamped when they return.
    pub fn ask_for_stamps(stream: &TcpStream) {
        let _ = setsockopt(stream, ReceiveTimestampns, &true);
    }

    pub fn receive(stream: &TcpStream, buffer: &mut [u8]) -> io::Result<(usize, Instant)> {
        let (room, mut received) = (buffer.len(), None);
        let attempt = stream.try_io(Interest::READABLE, || {
            let (mut parts, mut control) = ([IoSliceMut::new(buffer)], Control([0; 64]));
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
