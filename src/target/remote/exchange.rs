//! One request over one connection, from the write to the end of the reply.

use std::{ops::ControlFlow, pin::Pin, sync::Arc, task::Poll, time::Duration};

use bytes::Bytes;
use http::{Request, Response, StatusCode};
use http_body_util::Full;
use hyper::body::{Body, Incoming};
use tokio::time::{Instant, timeout};

use super::pool::{Connection, Pool};
use crate::{
    error::root_cause,
    request::{Event, Failure, FailureKind},
    target::Sink,
    wire::{self, Decoder, sse},
};

/// How long a stream waits for the body to end after `[DONE]`, before that is left to another task.
const CLOSING: Duration = Duration::from_millis(1);
const LINGERING: Duration = Duration::from_secs(2);
/// Beyond a few round trips, how long the reset from a closed connection may take.
const RESET_WITHIN: Duration = Duration::from_millis(50);

/// Why an exchange stopped short: it failed, or with `None`, the sink has seen enough.
type Stop = Option<Failure>;

pub(super) async fn exchange<D: Decoder>(
    pool: &Arc<Pool>,
    request: impl Fn() -> Request<Full<Bytes>> + Send + Sync,
    sink: &impl Sink,
) {
    if let Err(Some(failure)) = attempt::<D>(pool, request, sink).await {
        let _ = sink(Instant::now(), Event::Failed(failure));
    }
}

fn heed(flow: ControlFlow<()>) -> Result<(), Stop> {
    flow.continue_value().ok_or(None)
}

fn broken(error: &hyper::Error) -> Stop {
    Some(Failure::new(if error.is_parse() { FailureKind::Protocol } else { FailureKind::Transport }, root_cause(error)))
}

async fn attempt<D: Decoder>(
    pool: &Arc<Pool>,
    request: impl Fn() -> Request<Full<Bytes>> + Send + Sync,
    sink: &impl Sink,
) -> Result<(), Stop> {
    let mut idle = pool.take();
    let (mut connection, response) = loop {
        let was_idle = idle.is_some();
        let mut connection = match idle.take() {
            Some(connection) => connection,
            None => pool.connect().await.map_err(|error| cannot_connect(&error))?,
        };
        match ask(&mut connection, request(), sink).await {
            Ok(response) => break (connection, response),
            Err(error) if was_idle && !error.is_parse() && was_closed_while_idle(&connection).await => {
                heed(sink(Instant::now(), Event::Reconnected))?
            }
            Err(error) => return Err(broken(&error)),
        }
    };
    let (status, mut body) = (response.status(), response.into_body());
    let mut reader = Reader::<D>::new(status);
    while !reader.is_done {
        let bytes = next_bytes(&mut connection, &mut body).await.map_err(|error| broken(&error))?;
        let at = connection.socket.stamps().read;
        let mut flow = ControlFlow::Continue(());
        let mut emit = |event| flow = if flow.is_continue() { sink(at, event) } else { flow };
        let Some(bytes) = bytes else {
            reader.finish(&mut emit);
            pool.give_back(connection);
            return Ok(());
        };
        reader.push(&bytes, &mut emit)?;
        heed(flow)?;
    }
    // The connection is of use again only once its body has ended, but no stream should wait for that.
    if timeout(CLOSING, drain(&mut connection, &mut body)).await.is_ok() {
        pool.give_back(connection);
    } else {
        let pool = pool.clone();
        tokio::spawn(async move {
            if timeout(LINGERING, drain(&mut connection, &mut body)).await.is_ok() {
                pool.give_back(connection);
            }
        });
    }
    Ok(())
}

fn cannot_connect(error: &std::io::Error) -> Failure {
    let text = root_cause(error);
    let is_ours = text.contains("Too many open files") || error.kind() == std::io::ErrorKind::AddrNotAvailable;
    match is_ours {
        true => Failure::new(FailureKind::Client, format!("{text}; raise `ulimit -n`, or set `load.max_concurrency`")),
        false => Failure::new(FailureKind::Connect, text),
    }
}

/// Writes the request, reports that as soon as it has happened, and waits for the head of the reply.
async fn ask(
    connection: &mut Connection,
    request: Request<Full<Bytes>>,
    sink: &impl Sink,
) -> hyper::Result<Response<Incoming>> {
    let socket = connection.socket.clone();
    socket.stamps().written = None;
    let (mut answer, mut is_reported) = (Box::pin(connection.sender.send_request(request)), false);
    let poll = |context: &mut std::task::Context| {
        let written = socket.stamps().written;
        if let Some(at) = written.filter(|_| !is_reported) {
            is_reported = true;
            let _ = sink(at, Event::Sent);
        }
        answer.as_mut().poll(context)
    };
    connection.until(poll).await
}

/// A server may close a kept-alive connection just as a request is written to it. That request is
/// sent again only on evidence that it was never read, and never after a delay that suggests work.
async fn was_closed_while_idle(connection: &Connection) -> bool {
    let Some(written) = connection.socket.stamps().written else { return true };
    let patience = RESET_WITHIN + 3 * connection.round_trip;
    connection.is_reused && written.elapsed() < 20 * patience && connection.socket.was_refused(patience).await
}

async fn next_bytes(connection: &mut Connection, body: &mut Incoming) -> hyper::Result<Option<Bytes>> {
    let poll = |context: &mut std::task::Context| -> Poll<_> { Pin::new(&mut *body).poll_frame(context) };
    Ok(connection.until(poll).await.transpose()?.map(|frame| frame.into_data().unwrap_or_default()))
}

async fn drain(connection: &mut Connection, body: &mut Incoming) {
    while let Ok(Some(_)) = next_bytes(connection, body).await {}
}

/// Turns a body into events. Its first byte decides how: servers mislabel streams, and answer errors whole.
pub(super) struct Reader<D> {
    status: StatusCode,
    decoder: D,
    form: Form,
    /// `[DONE]` has arrived.
    is_done: bool,
}

enum Form {
    Unknown,
    Stream(sse::Parser),
    Whole(Vec<u8>),
}

impl<D: Decoder> Reader<D> {
    pub fn new(status: StatusCode) -> Self {
        Self {
            status,
            decoder: D::default(),
            form: if status.is_success() { Form::Unknown } else { Form::Whole(Vec::new()) },
            is_done: false,
        }
    }

    pub fn push(&mut self, bytes: &[u8], emit: &mut impl FnMut(Event)) -> Result<(), Failure> {
        if let Form::Unknown = self.form {
            self.form = match bytes.trim_ascii_start().first() {
                None => return Ok(()),
                Some(b'{' | b'[' | b'<') => Form::Whole(Vec::new()),
                Some(_) => Form::Stream(sse::Parser::default()),
            };
        }
        let fits = match &mut self.form {
            Form::Stream(parser) => parser
                .push(bytes, &mut |data, is_error| event(&mut self.decoder, &mut self.is_done, data, is_error, emit))
                .is_ok(),
            Form::Whole(body) => {
                body.extend(bytes);
                body.len() <= sse::MAX_EVENT_BYTES
            }
            Form::Unknown => true,
        };
        fits.then_some(()).ok_or_else(|| {
            Failure::new(
                FailureKind::Protocol,
                format!("one message is larger than {} MiB", sse::MAX_EVENT_BYTES >> 20),
            )
        })
    }

    pub fn finish(mut self, emit: &mut impl FnMut(Event)) {
        match &mut self.form {
            Form::Stream(parser) => {
                parser.finish(&mut |data, is_error| event(&mut self.decoder, &mut self.is_done, data, is_error, emit))
            }
            Form::Whole(body) if self.status.is_success() => self.decoder.read(body, true, emit),
            Form::Whole(body) => emit(Event::Failed(refusal(self.status, body))),
            Form::Unknown => {}
        }
    }
}

fn event(decoder: &mut impl Decoder, is_done: &mut bool, data: &[u8], is_error: bool, emit: &mut impl FnMut(Event)) {
    match data {
        _ if *is_done => {}
        _ if is_error => emit(wire::server_error(data)),
        b"[DONE]" => *is_done = true,
        _ => decoder.read(data, false, emit),
    }
}

/// A server that rejects a field of ours gets the setting that leaves it out.
fn refusal(status: StatusCode, body: &[u8]) -> Failure {
    let fixes = [
        ("ignore_eos", "set `request.ignore_eos: false`"),
        ("stream_options", "set `request.extra_body: {stream_options: null}`"),
        ("max_completion_tokens", "set `target.server` to this server's dialect"),
    ];
    let is_about_fields = matches!(status, StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY);
    let message = wire::error_message(body);
    let fix = fixes
        .iter()
        .find(|(field, _)| is_about_fields && message.contains(field))
        .map_or(String::new(), |(_, fix)| format!(" (fix: {fix})"));
    Failure::new(FailureKind::HttpStatus, format!("HTTP {status}: {message}{fix}"))
}
