//! Gets the time at which the kernel received a socket's bytes.

use std::{
    io::{self, IoSliceMut},
    os::fd::RawFd,
    time::{Duration, SystemTime},
};

use nix::sys::socket::{ControlMessageOwned, MsgFlags, recvmsg, setsockopt, sockopt::ReceiveTimestampns};
use tokio::{net::TcpStream, time::Instant};

/// Two reads of the monotonic clock that are further apart than this had something come between them.
const MAX_CLOCK_READ_GAP: Duration = Duration::from_micros(20);
const MAX_CLOCK_RETRIES: usize = 3;

/// The buffer for one timestamp message, aligned as the kernel requires.
#[repr(align(8))]
struct ControlMessageBuffer([u8; 64]);

#[derive(Clone, Copy)]
pub(super) struct Received {
    pub byte_count: usize,
    /// When the last of those bytes arrived.
    pub at: Instant,
}

/// Asks the kernel to timestamp what it receives. If it refuses, a read has the time at which it returns.
pub(super) fn enable(stream: &TcpStream) {
    let _ = setsockopt(stream, ReceiveTimestampns, &true);
}

/// Reads from a socket that does not block.
pub(super) fn receive(descriptor: RawFd, buffer: &mut [u8]) -> io::Result<Received> {
    let mut pieces = [IoSliceMut::new(buffer)];
    let mut control = ControlMessageBuffer([0; 64]);
    let message = recvmsg::<()>(descriptor, &mut pieces, Some(&mut control.0), MsgFlags::empty())?;
    let timestamp = message.cmsgs().into_iter().flatten().find_map(|part| match part {
        ControlMessageOwned::ScmTimestampns(time) => Some(SystemTime::UNIX_EPOCH + Duration::from(time)),
        _ => None,
    });
    Ok(Received { byte_count: message.bytes, at: timestamp.map_or_else(Instant::now, to_monotonic) })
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
