//! Turns the body of a response into events: it decompresses the body, splits it into messages, and decodes them.

use http::StatusCode;

use super::protocol::{Decoder, StreamStatus, server_error};
use crate::{
    request::{Event, Failure, FailureKind},
    wire::{
        self,
        compression::Decompressor,
        sse::{MAX_EVENT_BYTES, SseEventKind, SseParser, TooLarge},
    },
};

/// The fields of ours that a server may reject, each with the setting that leaves it out.
const FIELD_FIXES: [(&str, &str); 4] = [
    ("ignore_eos", "set `request.ignore_eos: false`"),
    ("stream_options", "set `request.extra_body: {stream_options: null}`"),
    ("max_completion_tokens", "set `target.server` to this server's dialect"),
    ("temperature", "change `request.temperature`, or send none with `request.extra_body: {temperature: null}`"),
];

pub(super) struct BodyReader {
    pub status: StatusCode,
    decompressor: Option<Box<Decompressor>>,
    format: BodyFormat,
    stream: StreamDecoder,
}

/// The first byte of a body decides its format, because servers mislabel streams and send errors unstreamed.
enum BodyFormat {
    /// Only white space has arrived so far.
    Unknown,
    EventStream(SseParser),
    Whole(Vec<u8>),
}

/// A protocol's decoder, with whether it has seen the end of its stream.
struct StreamDecoder {
    decoder: Box<dyn Decoder>,
    status: StreamStatus,
}

impl StreamDecoder {
    fn decode(&mut self, data: &[u8], kind: SseEventKind, emit: &mut impl FnMut(Event)) {
        if self.status == StreamStatus::Ended {
            return;
        }
        match kind {
            SseEventKind::Error => emit(server_error(data)),
            SseEventKind::Message => self.status = self.decoder.decode_event(data, emit),
        }
    }
}

impl BodyReader {
    /// `encoding` is the response's `Content-Encoding`, which may be empty.
    pub fn new(status: StatusCode, encoding: &str, decoder: Box<dyn Decoder>) -> Self {
        Self {
            status,
            decompressor: Decompressor::new(encoding).map(Box::new),
            format: if status.is_success() { BodyFormat::Unknown } else { BodyFormat::Whole(Vec::new()) },
            stream: StreamDecoder { decoder, status: StreamStatus::Open },
        }
    }

    /// Returns whether the server has marked the end of the stream, which it may do before the body ends.
    pub fn has_stream_ended(&self) -> bool {
        self.stream.status == StreamStatus::Ended
    }

    pub fn push(&mut self, bytes: &[u8], emit: &mut impl FnMut(Event)) -> Result<(), Failure> {
        let Some(mut decompressor) = self.decompressor.take() else {
            return self.push_decompressed(bytes, emit);
        };
        for piece in bytes.chunks(Decompressor::PIECE_BYTES) {
            let decompressed = decompressor.push(piece).map_err(|cause| match self.status.is_success() {
                true => Failure::new(FailureKind::Protocol, cause),
                false => status_failure(self.status, cause.as_bytes()),
            })?;
            self.push_decompressed(&decompressed, emit)?;
        }
        self.decompressor = Some(decompressor);
        Ok(())
    }

    fn push_decompressed(&mut self, bytes: &[u8], emit: &mut impl FnMut(Event)) -> Result<(), Failure> {
        if let BodyFormat::Unknown = self.format {
            self.format = detect_format(bytes);
        }
        let too_large = |limit: usize| {
            Failure::new(FailureKind::Protocol, format!("one message is larger than {} MiB", limit >> 20))
        };
        match &mut self.format {
            BodyFormat::Unknown => Ok(()),
            BodyFormat::EventStream(parser) => parser
                .push(bytes, &mut |data, kind| self.stream.decode(data, kind, emit))
                .map_err(|TooLarge| too_large(MAX_EVENT_BYTES)),
            BodyFormat::Whole(body) => {
                let limit =
                    if self.status.is_success() { self.stream.decoder.max_whole_bytes() } else { MAX_EVENT_BYTES };
                if body.len() + bytes.len() > limit {
                    return Err(too_large(limit));
                }
                body.extend(bytes);
                Ok(())
            }
        }
    }

    /// Emits the events that only the end of the body completes.
    pub fn finish(mut self, emit: &mut impl FnMut(Event)) {
        match self.format {
            BodyFormat::Unknown => {}
            BodyFormat::EventStream(mut parser) => {
                parser.finish(&mut |data, kind| self.stream.decode(data, kind, emit))
            }
            BodyFormat::Whole(body) if self.status.is_success() => self.stream.decoder.decode_whole(body, emit),
            BodyFormat::Whole(body) => emit(Event::Failed(status_failure(self.status, &body))),
        }
    }
}

fn detect_format(bytes: &[u8]) -> BodyFormat {
    match bytes.trim_ascii_start().first() {
        None => BodyFormat::Unknown,
        // An event stream starts with a comment, with `data`, `event`, `id` or `retry`, or with a byte order mark.
        Some(b':' | b'd' | b'e' | b'i' | b'r' | 0xef) => BodyFormat::EventStream(SseParser::default()),
        Some(_) => BodyFormat::Whole(Vec::new()),
    }
}

/// Returns the failure for a status other than 2xx, with the server's message and a fix where one is known.
fn status_failure(status: StatusCode, body: &[u8]) -> Failure {
    let server_message = wire::error_message(body);
    // `Failure::has_status` reads the status back from this prefix.
    let mut message = format!("HTTP {status}");
    if !server_message.is_empty() {
        message += &format!(": {server_message}");
    }
    if let Some(fix) = suggest_fix(status, &server_message) {
        message += &format!(" (fix: {fix})");
    }
    match status {
        StatusCode::TOO_MANY_REQUESTS => Failure::new(FailureKind::RateLimited, message),
        _ => Failure::refusal(FailureKind::HttpStatus, message),
    }
}

fn suggest_fix(status: StatusCode, server_message: &str) -> Option<&'static str> {
    match status {
        StatusCode::BAD_REQUEST | StatusCode::UNPROCESSABLE_ENTITY => {
            FIELD_FIXES.iter().find(|(field, _)| server_message.contains(field)).map(|(_, fix)| *fix)
        }
        StatusCode::NOT_FOUND => Some("check `target.kind`, `target.url` and `target.model`"),
        _ if status.is_redirection() => Some("set `target.url` to the address that it redirects to"),
        _ => None,
    }
}
