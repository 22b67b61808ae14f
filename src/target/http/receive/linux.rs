//! Reads from a socket with the kernel's receive times.

use std::{
    io,
    os::fd::AsRawFd,
    sync::Arc,
    task::{Context, Poll, ready},
};

use tokio::{
    io::{Interest, ReadBuf},
    net::TcpStream,
    time::Instant,
};

use super::{
    early_reads::{self, Inbox, ReadPriority},
    timestamps,
};
use crate::mutex::lock;

/// The reading side of one socket. It must be dropped before the socket is.
pub(in crate::target::http) struct Receiver {
    /// The bytes that were read ahead. This is `None` unless the socket has priority, or has such bytes left.
    inbox: Option<Arc<Inbox>>,
}

impl Receiver {
    pub fn new(stream: &TcpStream) -> Self {
        timestamps::enable(stream);
        Self { inbox: None }
    }

    /// Has the socket read ahead of the others, until the result is dropped.
    pub fn prioritize(&mut self, stream: &TcpStream) -> Option<ReadPriority> {
        // A long row of requests may be sent without any read in between.
        early_reads::read_watched_sockets_if_due();
        early_reads::watch(stream, self.inbox.get_or_insert_default())
    }

    /// Reads into `buffer`, and returns when those bytes arrived.
    pub fn poll_receive(
        &mut self,
        stream: &TcpStream,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<Instant>> {
        let at = ready!(self.poll_inbox_or_socket(stream, context, buffer))?;
        let is_behind = at.elapsed() > early_reads::READ_INTERVAL;
        if is_behind {
            early_reads::read_watched_sockets_if_due();
        }
        Poll::Ready(Ok(at))
    }

    fn poll_inbox_or_socket(
        &mut self,
        stream: &TcpStream,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<Instant>> {
        if let Some(inbox) = &self.inbox {
            // Any thread reads this socket only under this lock, which keeps its bytes in order.
            let mut state = lock(inbox);
            if let Some(result) = state.take_into(buffer) {
                return Poll::Ready(result);
            }
            if state.is_watched() {
                state.wake_on_arrival(context.waker());
                return poll_socket(stream, context, buffer);
            }
        }
        self.inbox = None;
        poll_socket(stream, context, buffer)
    }
}

impl Drop for Receiver {
    fn drop(&mut self) {
        if let Some(inbox) = &self.inbox {
            early_reads::unwatch(inbox);
        }
    }
}

fn poll_socket(stream: &TcpStream, context: &mut Context, buffer: &mut ReadBuf) -> Poll<io::Result<Instant>> {
    loop {
        ready!(stream.poll_read_ready(context))?;
        let space = buffer.initialize_unfilled();
        let mut received = None;
        let result = stream.try_io(Interest::READABLE, || {
            let byte_count = received.insert(timestamps::receive(stream.as_raw_fd(), space)?).byte_count;
            // A short read emptied the socket. Telling tokio so saves the system call that would only find that out.
            if (1..space.len()).contains(&byte_count) { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
        });
        if let Some(received) = received {
            buffer.advance(received.byte_count);
            return Poll::Ready(Ok(received.at));
        }
        if let Err(error) = result
            && !matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted)
        {
            return Poll::Ready(Err(error));
        }
    }
}
