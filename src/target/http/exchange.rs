//! Sends one measured request over one connection, and reads its reply to the end.

use std::{io, ops::ControlFlow, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{
    connection::Connection, pool::ConnectionPool, protocol::Protocol, reader::BodyReader, receive::ReadPriority,
    replica::Replica, request::HttpRequest,
};
use crate::{
    error::root_cause,
    request::{Event, Failure, FailureKind},
    target::interface::Sink,
    wire::http::{ResponseParser, ResponsePart},
};

/// After the end of its stream, a request waits this long for the end of the body. Then a background task takes over.
const FOREGROUND_DRAIN_TIMEOUT: Duration = Duration::from_millis(1);
/// The rest of a body that no longer decides the outcome is read for at most this long.
const DRAIN_TIMEOUT: Duration = Duration::from_secs(2);

/// Why an exchange stopped before the end of the reply.
enum ExchangeError {
    Failed(Failure),
    /// The sink wants no more events.
    Cancelled,
}

pub(super) async fn send(replica: &Replica, request: &HttpRequest, sink: &impl Sink) {
    if let Err(ExchangeError::Failed(failure)) = try_send(replica, request, sink).await {
        let _ = sink(Instant::now(), Event::Failed(failure));
    }
}

/// Sends the request on an idle connection if there is one, and on a new one if the server had closed that.
async fn try_send(replica: &Replica, request: &HttpRequest, sink: &impl Sink) -> Result<(), ExchangeError> {
    let mut idle_connection = replica.pool.take_idle();
    loop {
        let was_idle = idle_connection.is_some();
        let mut connection = match idle_connection.take() {
            Some(connection) => connection,
            None => replica.pool.connect().await.map_err(|error| ExchangeError::Failed(connect_failure(&error)))?,
        };
        // A server that refuses a large request may close before it is all written, so the reply is read either way.
        let written = connection.transport.write(&mut replica.head.with(request), |at| _ = sink(at, Event::Sent)).await;
        let mut reply = ReplyState::new(&*replica.protocol);
        reply.read_priority = connection.transport.socket().prioritize_reads();
        let read = connection.transport.read(|bytes, at| reply.push(bytes, at, sink)).await;
        reply.read_priority = None;
        let cause = match read {
            Ok(Some(outcome)) => {
                outcome?;
                if reply.has_error_status() && !reply.parser.is_done() {
                    reply.read_error_body(&mut connection, sink).await;
                }
                let parser = reply.finish(connection.transport.socket().last_read_at, sink);
                if written.is_ok() {
                    return_to_pool(&replica.pool, connection, parser).await;
                }
                return Ok(());
            }
            Ok(None) if reply.parser.is_complete_on_close() => {
                reply.finish(connection.transport.socket().last_read_at, sink);
                return Ok(());
            }
            Ok(None) => match written {
                Ok(()) => "the server closed the connection before the reply was complete".into(),
                Err(error) => root_cause(&error),
            },
            Err(error) => root_cause(&error),
        };
        // A server may close an idle connection just as a request is written to it. Only such a request is sent again.
        let may_resend = was_idle && !reply.parser.has_head() && connection.was_closed_unread().await;
        if !may_resend {
            return Err(ExchangeError::Failed(Failure::new(FailureKind::Transport, cause)));
        }
        if sink(Instant::now(), Event::Reconnected).is_break() {
            return Err(ExchangeError::Cancelled);
        }
    }
}

fn connect_failure(error: &io::Error) -> Failure {
    let cause = root_cause(error);
    let is_out_of_ports = error.kind() == io::ErrorKind::AddrNotAvailable;
    if is_out_of_ports || is_out_of_descriptors(error) {
        Failure::new(FailureKind::Client, format!("{cause}; raise `ulimit -n`, or set `load.max_concurrency`"))
    } else {
        Failure::new(FailureKind::Connect, cause)
    }
}

/// The standard library has no stable `ErrorKind` for this, so the system's own codes are compared.
fn is_out_of_descriptors(error: &io::Error) -> bool {
    /// `ENFILE` and `EMFILE` have these values on Linux, macOS and the BSDs.
    #[cfg(unix)]
    const CODES: &[i32] = &[23, 24];
    /// This is `WSAEMFILE`.
    #[cfg(not(unix))]
    const CODES: &[i32] = &[10024];
    error.raw_os_error().is_some_and(|code| CODES.contains(&code))
}

/// Passes events to a sink until that breaks, and drops the later ones.
struct EventForwarder<'a, S> {
    sink: &'a S,
    is_cancelled: bool,
    has_forwarded_token: bool,
}

impl<'a, S: Sink> EventForwarder<'a, S> {
    fn new(sink: &'a S) -> Self {
        Self { sink, is_cancelled: false, has_forwarded_token: false }
    }

    fn forward(&mut self, at: Instant, event: Event) {
        self.has_forwarded_token |= matches!(event, Event::Text(_) | Event::Reasoning(_) | Event::ToolCall(_));
        if !self.is_cancelled {
            self.is_cancelled = (self.sink)(at, event).is_break();
        }
    }
}

/// The parsers of a reply that is being read.
struct ReplyState<'a> {
    protocol: &'a dyn Protocol,
    parser: ResponseParser,
    /// The reader of the body exists once the head has arrived.
    body: Option<BodyReader>,
    /// When the latest bytes of the body arrived.
    last_body_at: Option<Instant>,
    /// The socket is read ahead of the others until the first token has arrived.
    read_priority: Option<ReadPriority>,
}

impl<'a> ReplyState<'a> {
    fn new(protocol: &'a dyn Protocol) -> Self {
        Self { protocol, parser: ResponseParser::default(), body: None, last_body_at: None, read_priority: None }
    }

    fn has_error_status(&self) -> bool {
        self.body.as_ref().is_some_and(|body| !body.status.is_success())
    }

    /// Parses bytes that arrived at `at`. It breaks at the end of the body or of the stream, at a status other than
    /// 2xx, and at an error.
    fn push(&mut self, bytes: &[u8], at: Instant, sink: &impl Sink) -> ControlFlow<Result<(), ExchangeError>> {
        let mut forwarder = EventForwarder::new(sink);
        let mut body_failure = None;
        let parsed = self.parser.push(bytes, &mut |part| match part {
            ResponsePart::Head { status, encoding } => {
                self.body = Some(BodyReader::new(status, encoding, self.protocol.decoder()));
            }
            ResponsePart::Body(bytes) => {
                if let Some(body) = &mut self.body
                    && body_failure.is_none()
                    && !forwarder.is_cancelled
                {
                    self.last_body_at = Some(at);
                    body_failure = body.push(bytes, &mut |event| forwarder.forward(at, event)).err();
                }
            }
        });
        if forwarder.has_forwarded_token {
            self.read_priority = None;
        }
        if forwarder.is_cancelled {
            return ControlFlow::Break(Err(ExchangeError::Cancelled));
        }
        if let Some(failure) = body_failure {
            return ControlFlow::Break(Err(ExchangeError::Failed(failure)));
        }
        let has_stream_ended = self.body.as_ref().is_some_and(BodyReader::has_stream_ended);
        if self.parser.is_done() || self.has_error_status() || has_stream_ended {
            return ControlFlow::Break(Ok(()));
        }
        if let Err(cause) = parsed {
            let failure = Failure::new(FailureKind::Protocol, format!("the reply is not HTTP: {cause}"));
            return ControlFlow::Break(Err(ExchangeError::Failed(failure)));
        }
        ControlFlow::Continue(())
    }

    /// Reads the message that follows an error status. The status has already decided the outcome, so the body may
    /// break off or never end.
    async fn read_error_body(&mut self, connection: &mut Connection, sink: &impl Sink) {
        let read_to_end = |bytes: &[u8], at| match self.push(bytes, at, sink) {
            ControlFlow::Break(Ok(())) if !self.parser.is_done() => ControlFlow::Continue(()),
            flow => flow,
        };
        let _ = timeout(DRAIN_TIMEOUT, connection.transport.read(read_to_end)).await;
    }

    /// Emits the last events, and a heartbeat that makes the reply last until `ended_at`.
    fn finish(self, ended_at: Instant, sink: &impl Sink) -> ResponseParser {
        let mut forwarder = EventForwarder::new(sink);
        if let Some(body) = self.body {
            let arrived_at = if body.status.is_success() { self.last_body_at.unwrap_or(ended_at) } else { ended_at };
            body.finish(&mut |event| forwarder.forward(arrived_at, event));
        }
        forwarder.forward(ended_at, Event::Heartbeat);
        self.parser
    }
}

/// Gives the connection back once its body has ended. If that takes long, it happens in the background.
async fn return_to_pool(pool: &Arc<ConnectionPool>, mut connection: Connection, mut parser: ResponseParser) {
    if parser.is_done() || timeout(FOREGROUND_DRAIN_TIMEOUT, drain(&mut connection, &mut parser)).await.is_ok() {
        if parser.is_reusable() {
            pool.give_back(connection);
        }
        return;
    }
    let pool = pool.clone();
    tokio::spawn(async move {
        if timeout(DRAIN_TIMEOUT, drain(&mut connection, &mut parser)).await.is_ok() && parser.is_reusable() {
            pool.give_back(connection);
        }
    });
}

/// Reads and discards the rest of the body.
async fn drain(connection: &mut Connection, parser: &mut ResponseParser) {
    let read_to_end = |bytes: &[u8], _| match parser.push(bytes, &mut |_| {}) {
        Ok(()) if !parser.is_done() => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    };
    let _ = connection.transport.read(read_to_end).await;
}

#[cfg(all(test, unix))]
mod tests {
    use super::*;

    #[test]
    fn running_out_of_descriptors_is_the_clients_failure() {
        for code in [23, 24] {
            let failure = connect_failure(&io::Error::from_raw_os_error(code));
            assert_eq!(failure.kind, FailureKind::Client);
            assert!(failure.message.contains("ulimit -n"), "{}", failure.message);
        }
        assert_eq!(connect_failure(&io::ErrorKind::ConnectionRefused.into()).kind, FailureKind::Connect);
    }
}
