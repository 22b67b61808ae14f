//! One request over one connection, from the write to the end of the reply.

use std::{io, ops::ControlFlow, sync::Arc, time::Duration};

use tokio::time::{Instant, timeout};

use super::{connection::Connection, pool::ConnectionPool, reader::BodyReader};
use crate::{
    error::root_cause,
    request::{Event, Failure, FailureKind},
    target::Sink,
    wire::{
        Decoder,
        http::{ResponseParser, ResponsePart},
    },
};

/// How long a stream waits for the body to end after `[DONE]`, before that is left to another task.
const CLOSING: Duration = Duration::from_millis(1);
const LINGERING: Duration = Duration::from_secs(2);
/// Beyond a few round trips, how long the reset from a closed connection may take.
const RESET_WITHIN: Duration = Duration::from_millis(100);

/// Why an exchange stopped short: it failed, or with `None`, the sink has seen enough.
type ExchangeError = Option<Failure>;

pub(super) async fn exchange<D: Decoder>(pool: &Arc<ConnectionPool>, request: &[u8], sink: &impl Sink) {
    if let Err(Some(failure)) = attempt::<D>(pool, request, sink).await {
        let _ = sink(Instant::now(), Event::Failed(failure));
    }
}

fn heed(flow: ControlFlow<()>) -> Result<(), ExchangeError> {
    flow.continue_value().ok_or(None)
}

async fn attempt<D: Decoder>(
    pool: &Arc<ConnectionPool>,
    request: &[u8],
    sink: &impl Sink,
) -> Result<(), ExchangeError> {
    let mut idle = pool.take();
    loop {
        let was_idle = idle.is_some();
        let mut connection = match idle.take() {
            Some(connection) => connection,
            None => pool.connect().await.map_err(|error| cannot_connect(&error))?,
        };
        // A server that refuses a large request may close before it is all written, so the reply is read either way.
        let written = connection.stream.write(request, |at| _ = sink(at, Event::Sent)).await;
        let mut reply = ReplyState::<D> { framing: ResponseParser::default(), reader: None, last_body: None };
        let cause = match connection.stream.read(|bytes, at| reply.take(bytes, at, sink)).await {
            Ok(Some(outcome)) => {
                outcome?;
                if reply.is_refusal() && !reply.framing.is_done() {
                    reply.read_excuse(&mut connection, sink).await;
                }
                let framing = reply.finish(connection.stream.socket().read, sink);
                if written.is_ok() {
                    release(pool, connection, framing).await;
                }
                return Ok(());
            }
            Ok(None) if reply.framing.may_close() => {
                reply.finish(connection.stream.socket().read, sink);
                return Ok(());
            }
            Ok(None) => {
                written.err().map_or("the server closed the connection before the reply was complete".into(), |error| {
                    root_cause(&error)
                })
            }
            Err(error) => root_cause(&error),
        };
        // A server may close an idle connection just as a request is written to it, and never read that.
        let (patience, is_reused) = (RESET_WITHIN + 3 * connection.round_trip, connection.is_reused);
        if !was_idle || reply.framing.has_head() || !connection.stream.socket().was_refused(patience, is_reused).await {
            return Err(Some(Failure::new(FailureKind::Transport, cause)));
        }
        heed(sink(Instant::now(), Event::Reconnected))?;
    }
}

fn cannot_connect(error: &io::Error) -> Failure {
    let text = root_cause(error);
    match text.contains("Too many open files") || error.kind() == io::ErrorKind::AddrNotAvailable {
        true => Failure::new(FailureKind::Client, format!("{text}; raise `ulimit -n`, or set `load.max_concurrency`")),
        false => Failure::new(FailureKind::Connect, text),
    }
}

struct ReplyState<D> {
    framing: ResponseParser,
    /// From the head on.
    reader: Option<BodyReader<D>>,
    /// When the latest bytes of the body arrived.
    last_body: Option<Instant>,
}

impl<D: Decoder> ReplyState<D> {
    fn is_refusal(&self) -> bool {
        self.reader.as_ref().is_some_and(|reader| !reader.status.is_success())
    }

    /// The status has decided. The rest of the body only words it, and may break off or never end.
    async fn read_excuse(&mut self, connection: &mut Connection, sink: &impl Sink) {
        let until_done = |bytes: &[u8], at| match self.take(bytes, at, sink) {
            ControlFlow::Break(Ok(())) if !self.framing.is_done() => ControlFlow::Continue(()),
            flow => flow,
        };
        let _ = timeout(LINGERING, connection.stream.read(until_done)).await;
    }

    /// Breaks at the end of the body, at `[DONE]`, at a status other than 2xx, or with the reason to stop.
    fn take(&mut self, bytes: &[u8], at: Instant, sink: &impl Sink) -> ControlFlow<Result<(), ExchangeError>> {
        let mut outcome = Ok(());
        let framed = self.framing.push(bytes, &mut |part| match (part, &mut self.reader) {
            (ResponsePart::Head(status, encoding), reader) => {
                *reader = Some(BodyReader::new(status).with_encoding(encoding))
            }
            (ResponsePart::Body(bytes), Some(reader)) if outcome.is_ok() => {
                self.last_body = Some(at);
                let mut flow = ControlFlow::Continue(());
                let pushed =
                    reader.push(bytes, &mut |event| flow = if flow.is_continue() { sink(at, event) } else { flow });
                outcome = heed(flow).and(pushed.map_err(Some));
            }
            (ResponsePart::Body(_), _) => {}
        });
        let is_done =
            self.framing.is_done() || self.is_refusal() || self.reader.as_ref().is_some_and(|reader| reader.is_done);
        match (outcome, framed) {
            (Ok(()), Ok(())) if !is_done => ControlFlow::Continue(()),
            (Ok(()), Err(cause)) if !is_done => ControlFlow::Break(Err(Some(Failure::new(
                FailureKind::Protocol,
                format!("the reply is not HTTP: {cause}"),
            )))),
            (outcome, _) => ControlFlow::Break(outcome),
        }
    }

    /// The reply ends at `at`, however long ago its last event was.
    fn finish(self, at: Instant, sink: &impl Sink) -> ResponseParser {
        let mut flow = ControlFlow::Continue(());
        let mut emit = |at, event| flow = if flow.is_continue() { sink(at, event) } else { flow };
        if let Some(reader) = self.reader {
            let arrived = self.last_body.filter(|_| reader.status.is_success()).unwrap_or(at);
            reader.finish(&mut |event| emit(arrived, event));
        }
        emit(at, Event::Alive);
        self.framing
    }
}

/// A connection is of use again once its body has ended, but no stream should wait long for that.
async fn release(pool: &Arc<ConnectionPool>, mut connection: Connection, mut framing: ResponseParser) {
    if framing.is_done() || timeout(CLOSING, drain(&mut connection, &mut framing)).await.is_ok() {
        if framing.is_reusable() {
            pool.give_back(connection);
        }
        return;
    }
    let pool = pool.clone();
    tokio::spawn(async move {
        if timeout(LINGERING, drain(&mut connection, &mut framing)).await.is_ok() && framing.is_reusable() {
            pool.give_back(connection);
        }
    });
}

async fn drain(connection: &mut Connection, framing: &mut ResponseParser) {
    let until_done = |bytes: &[u8], _| match framing.push(bytes, &mut |_| {}) {
        Ok(()) if !framing.is_done() => ControlFlow::Continue(()),
        _ => ControlFlow::Break(()),
    };
    let _ = connection.stream.read(until_done).await;
}
