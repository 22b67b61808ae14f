//! Turns the body of a reply into events.

use http::StatusCode;

use crate::{
    request::{Event, Failure, FailureKind},
    wire::{self, Decoder, compression::Decompressor, sse},
};

/// The first byte decides how a body is read: servers mislabel streams, and answer errors whole.
pub(super) struct BodyReader<D> {
    pub status: StatusCode,
    decoder: D,
    decompressor: Option<Box<Decompressor>>,
    form: BodyFormat,
    /// `[DONE]` has arrived.
    pub is_done: bool,
}

enum BodyFormat {
    Unknown,
    Stream(sse::SseParser),
    Whole(Vec<u8>),
}

impl<D: Decoder> BodyReader<D> {
    pub fn new(status: StatusCode) -> Self {
        Self {
            status,
            decoder: D::default(),
            decompressor: None,
            form: if status.is_success() { BodyFormat::Unknown } else { BodyFormat::Whole(Vec::new()) },
            is_done: false,
        }
    }

    pub fn with_encoding(self, encoding: &str) -> Self {
        Self { decompressor: Decompressor::new(encoding).map(Box::new), ..self }
    }

    pub fn push(&mut self, bytes: &[u8], emit: &mut impl FnMut(Event)) -> Result<(), Failure> {
        let Some(mut decompressor) = self.decompressor.take() else { return self.push_plain(bytes, emit) };
        for piece in bytes.chunks(Decompressor::PIECE_BYTES) {
            let plain = decompressor.push(piece).map_err(|cause| match self.status.is_success() {
                true => Failure::new(FailureKind::Protocol, cause),
                false => refusal(self.status, cause.as_bytes()),
            })?;
            self.push_plain(&plain, emit)?;
        }
        self.decompressor = Some(decompressor);
        Ok(())
    }

    fn push_plain(&mut self, bytes: &[u8], emit: &mut impl FnMut(Event)) -> Result<(), Failure> {
        if let BodyFormat::Unknown = self.form {
            self.form = match bytes.trim_ascii_start().first() {
                None => return Ok(()),
                // A comment, one of the four fields of an event, or a byte order mark.
                Some(b':' | b'd' | b'e' | b'i' | b'r' | 0xef) => BodyFormat::Stream(sse::SseParser::default()),
                Some(_) => BodyFormat::Whole(Vec::new()),
            };
        }
        let fits = match &mut self.form {
            BodyFormat::Stream(parser) => parser
                .push(bytes, &mut |data, is_error| event(&mut self.decoder, &mut self.is_done, data, is_error, emit))
                .is_ok(),
            BodyFormat::Whole(body) => {
                body.extend(bytes);
                body.len() <= sse::MAX_EVENT_BYTES
            }
            BodyFormat::Unknown => true,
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
            BodyFormat::Stream(parser) => {
                parser.finish(&mut |data, is_error| event(&mut self.decoder, &mut self.is_done, data, is_error, emit))
            }
            BodyFormat::Whole(body) if self.status.is_success() => self.decoder.read(body, true, emit),
            BodyFormat::Whole(body) => emit(Event::Failed(refusal(self.status, body))),
            BodyFormat::Unknown => {}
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
    let fix = match fixes.iter().find(|(field, _)| is_about_fields && message.contains(field)) {
        Some((_, fix)) => format!(" (fix: {fix})"),
        None if status.is_redirection() => " (fix: set `target.url` to the address that it redirects to)".into(),
        None if status == StatusCode::NOT_FOUND => {
            " (fix: check `target.kind`, `target.url` and `target.model`)".into()
        }
        None => String::new(),
    };
    Failure::new(
        FailureKind::HttpStatus,
        format!("HTTP {status}{}{message}{fix}", if message.is_empty() { "" } else { ": " }),
    )
}
