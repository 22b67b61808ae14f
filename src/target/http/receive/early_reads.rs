//! Reads the sockets that wait for their first token ahead of all others.
//!
//! The kernel gives unread bytes the time of the latest of them. A busy client may take longer than the gap between two
//! tokens to get to a stream, whose first token would then have the time of its second. So while the client is behind,
//! its tasks take turns to empty these few sockets, and leave the bytes and their times for the sockets' own tasks.

use std::{
    cell::Cell,
    collections::{HashMap, VecDeque},
    io,
    os::fd::{AsRawFd, RawFd},
    sync::{Arc, LazyLock, Mutex},
    task::Waker,
    time::Duration,
};

use mio::{Events, Interest, Poll, Registry, Token, unix::SourceFd};
use tokio::{io::ReadBuf, net::TcpStream, time::Instant};

use super::timestamps;
use crate::mutex::lock;

/// A server that catches up sends its tokens in a burst, and this is then the most that a first token is timed late.
pub(super) const READ_INTERVAL: Duration = Duration::from_micros(100);
const MAX_SOCKETS_PER_PASS: usize = 1024;
/// A socket's own task reads whatever lies beyond this many bytes.
const READ_BYTES: usize = 4096;

/// This is `None` if the process was out of descriptors, and then no socket has priority.
static WATCHER: LazyLock<Option<Watcher>> = LazyLock::new(|| Watcher::new().ok());

thread_local! {
    static NEXT_PASS_AT: Cell<Instant> = Cell::new(Instant::now());
}

struct Watcher {
    poller: Mutex<Poller>,
    registry: Registry,
    inboxes: Mutex<HashMap<RawFd, Arc<Inbox>>>,
}

struct Poller {
    poll: Poll,
    events: Events,
}

pub(super) type Inbox = Mutex<InboxState>;

/// What was read from one socket ahead of its task.
#[derive(Default)]
pub(super) struct InboxState {
    /// The socket, for as long as it is watched.
    descriptor: Option<RawFd>,
    reads: VecDeque<io::Result<EarlyRead>>,
    waker: Option<Waker>,
}

struct EarlyRead {
    bytes: Vec<u8>,
    at: Instant,
}

/// A socket is read ahead of the others until this is dropped.
pub(in crate::target::http) struct ReadPriority(Arc<Inbox>);

impl Drop for ReadPriority {
    fn drop(&mut self) {
        unwatch(&self.0);
    }
}

pub(super) fn watch(stream: &TcpStream, inbox: &Arc<Inbox>) -> Option<ReadPriority> {
    let watcher = WATCHER.as_ref()?;
    let descriptor = stream.as_raw_fd();
    lock(inbox).descriptor = Some(descriptor);
    lock(&watcher.inboxes).insert(descriptor, inbox.clone());
    let priority = ReadPriority(inbox.clone());
    watcher.registry.register(&mut SourceFd(&descriptor), Token(descriptor as usize), Interest::READABLE).ok()?;
    Some(priority)
}

/// Ends a socket's priority, if it has that. No other task touches the socket afterwards.
pub(super) fn unwatch(inbox: &Inbox) {
    let Some(descriptor) = lock(inbox).descriptor.take() else { return };
    if let Some(watcher) = &*WATCHER {
        lock(&watcher.inboxes).remove(&descriptor);
        let _ = watcher.registry.deregister(&mut SourceFd(&descriptor));
    }
}

pub(super) fn read_watched_sockets_if_due() {
    if Instant::now() >= NEXT_PASS_AT.get()
        && let Some(watcher) = &*WATCHER
    {
        watcher.read_ready_sockets();
        NEXT_PASS_AT.set(Instant::now() + READ_INTERVAL);
    }
}

impl Watcher {
    fn new() -> io::Result<Self> {
        let poll = Poll::new()?;
        let registry = poll.registry().try_clone()?;
        let poller = Poller { poll, events: Events::with_capacity(MAX_SOCKETS_PER_PASS) };
        Ok(Self { poller: Mutex::new(poller), registry, inboxes: Mutex::default() })
    }

    fn read_ready_sockets(&self) {
        // If another thread is making a pass, that one does the job.
        let Ok(mut poller) = self.poller.try_lock() else { return };
        let Poller { poll, events } = &mut *poller;
        if poll.poll(events, Some(Duration::ZERO)).is_err() {
            return;
        }
        let mut buffer = [0; READ_BYTES];
        for event in &*events {
            let inbox = lock(&self.inboxes).get(&(event.token().0 as RawFd)).cloned();
            if let Some(inbox) = inbox {
                lock(&inbox).read_ahead(&mut buffer);
            }
        }
    }
}

impl InboxState {
    pub fn is_watched(&self) -> bool {
        self.descriptor.is_some()
    }

    pub fn wake_on_arrival(&mut self, waker: &Waker) {
        self.waker = Some(waker.clone());
    }

    /// Moves the earliest bytes that were read ahead into `buffer`, and returns when they arrived.
    pub fn take_into(&mut self, buffer: &mut ReadBuf) -> Option<io::Result<Instant>> {
        let EarlyRead { mut bytes, at } = match self.reads.pop_front()? {
            Ok(read) => read,
            Err(error) => return Some(Err(error)),
        };
        let rest = bytes.split_off(bytes.len().min(buffer.remaining()));
        buffer.put_slice(&bytes);
        if !rest.is_empty() {
            self.reads.push_front(Ok(EarlyRead { bytes: rest, at }));
        }
        Some(Ok(at))
    }

    fn read_ahead(&mut self, buffer: &mut [u8]) {
        let Some(descriptor) = self.descriptor else { return };
        let read = match timestamps::receive(descriptor, buffer) {
            Ok(received) => Ok(EarlyRead { bytes: buffer[..received.byte_count].into(), at: received.at }),
            Err(error) if matches!(error.kind(), io::ErrorKind::WouldBlock | io::ErrorKind::Interrupted) => return,
            // A socket reports an error only once, so its task must get it from here.
            Err(error) => Err(error),
        };
        self.reads.push_back(read);
        if let Some(waker) = self.waker.take() {
            waker.wake();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::{future::poll_fn, io::Write, net::TcpListener};

    use super::{super::linux::Receiver, *};

    /// Makes passes, as other tasks would, until the socket's inbox has this many reads.
    fn wait_for_early_reads(priority: &ReadPriority, count: usize) {
        while lock(&priority.0).reads.len() < count {
            read_watched_sockets_if_due();
        }
    }

    #[tokio::test]
    async fn bytes_that_were_read_ahead_keep_their_own_times_and_their_order() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let stream = TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
        let (mut server, _) = listener.accept().unwrap();
        let mut receiver = Receiver::new(&stream);
        let priority = receiver.prioritize(&stream).unwrap();

        server.write_all(b"first").unwrap();
        wait_for_early_reads(&priority, 1);
        // Two times are told apart only if they differ by more than the error of their conversion.
        std::thread::sleep(Duration::from_millis(1));
        server.write_all(b"2nd").unwrap();
        wait_for_early_reads(&priority, 2);
        drop(priority);
        server.write_all(b"3rd").unwrap();
        drop(server);

        let mut texts = Vec::new();
        let mut times = Vec::new();
        for _ in 0..5 {
            let mut space = [0; 4];
            let mut buffer = ReadBuf::new(&mut space);
            times.push(poll_fn(|context| receiver.poll_receive(&stream, context, &mut buffer)).await.unwrap());
            texts.push(String::from_utf8(buffer.filled().into()).unwrap());
        }
        assert_eq!(texts, ["firs", "t", "2nd", "3rd", ""]);
        assert_eq!(times[0], times[1]);
        assert!(times[1] < times[2]);
    }
}
