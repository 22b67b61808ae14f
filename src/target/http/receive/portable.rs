//! Reads from a socket where the kernel gives no receive times, so that a read has the time at which it returns.

use std::{
    io,
    task::{Context, Poll, ready},
};

use tokio::{io::ReadBuf, net::TcpStream, time::Instant};

pub(in crate::target::http) struct Receiver;

/// Without receive times, no socket is read ahead of the others.
pub(in crate::target::http) struct ReadPriority;

impl Receiver {
    pub fn new(_: &TcpStream) -> Self {
        Self
    }

    pub fn prioritize(&mut self, _: &TcpStream) -> Option<ReadPriority> {
        None
    }

    /// Reads into `buffer`, and returns the time of the read.
    pub fn poll_receive(
        &mut self,
        stream: &TcpStream,
        context: &mut Context,
        buffer: &mut ReadBuf,
    ) -> Poll<io::Result<Instant>> {
        loop {
            ready!(stream.poll_read_ready(context))?;
            match stream.try_read(buffer.initialize_unfilled()) {
                Ok(count) => {
                    buffer.advance(count);
                    return Poll::Ready(Ok(Instant::now()));
                }
                Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => {}
                Err(error) => return Poll::Ready(Err(error)),
            }
        }
    }
}
