//! What travels over HTTP: its framing, server-sent events, and the messages of OpenAI and TGI.

pub(crate) mod compression;
mod dialect;
pub(crate) mod grpc;
pub(crate) mod http;
pub(crate) mod openai;
pub(crate) mod sse;
pub(crate) mod tgi;
mod usage;

use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::Value;

pub(crate) use self::dialect::{Dialect, first_unsupported_field};
use crate::{
    request::{Event, Failure, FailureKind},
    text::excerpt,
};

/// The most of a server's words that a record keeps.
const MESSAGE_CHARACTERS: usize = 500;

/// Reads the messages of one reply.
pub(crate) trait Decoder: Default + Send {
    /// Reports what one event of a stream, or with `whole` a whole reply, says.
    fn read(&mut self, data: &[u8], whole: bool, emit: &mut impl FnMut(Event));
}

/// JSON in which half a character, as bytes or as a lone surrogate escape, becomes U+FFFD.
/// Servers cut characters at token boundaries, and scraped datasets have them too.
pub(crate) fn parse_leniently<T: DeserializeOwned>(data: &[u8]) -> serde_json::Result<T> {
    serde_json::from_slice(data).or_else(|_| {
        let text = String::from_utf8_lossy(data);
        let (mut mended, mut rest) = (String::with_capacity(text.len()), &*text);
        let unit = |text: &str| u16::from_str_radix(text.strip_prefix("\\u")?.get(..4)?, 16).ok();
        while let Some(at) = rest.find('\\') {
            mended += &rest[..at];
            rest = &rest[at..];
            let (length, is_lone) = match unit(rest) {
                Some(0xd800..0xdc00) if matches!(unit(&rest[6..]), Some(0xdc00..0xe000)) => (12, false),
                Some(0xd800..0xe000) => (6, true),
                _ => (rest.ceil_char_boundary(2), false),
            };
            mended += if is_lone { "\\ufffd" } else { &rest[..length] };
            rest = &rest[length..];
        }
        serde_json::from_str(&(mended + rest))
    })
}

/// The message in an error body of any of the usual shapes, else the start of the body.
pub(crate) fn error_message(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    let named = ["/error/message", "/error", "/message", "/detail", "/x_groq/error"]
        .iter()
        .find_map(|place| json.pointer(place)?.as_str());
    excerpt(named.unwrap_or(String::from_utf8_lossy(body).trim()), MESSAGE_CHARACTERS)
}

pub(crate) fn server_error(data: &[u8]) -> Event {
    Event::Failed(Failure::new(FailureKind::Server, error_message(data)))
}

fn malformed(error: &serde_json::Error, data: &[u8]) -> Event {
    Event::Failed(Failure::new(
        FailureKind::Protocol,
        format!("the reply is not one of this protocol ({error}): {}", error_message(data)),
    ))
}

/// Some servers send an `error` that is empty or false with every message.
fn is_error(error: &Value) -> bool {
    !(error.is_null() || *error == false || *error == "")
}

/// A token count. One that is no whole number from zero up, such as a placeholder of -1, is no count.
fn count<'de, D: Deserializer<'de>>(from: D) -> Result<Option<u64>, D::Error> {
    let value = Value::deserialize(from)?;
    let number = value.as_f64().or_else(|| value.as_str()?.parse().ok());
    Ok(number.filter(|number| number.fract() == 0.0 && (0.0..4e9).contains(number)).map(|number| number as u64))
}
