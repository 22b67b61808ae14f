//! Reads JSON as servers really send it: with broken characters, and with errors in many shapes.

use std::ops::Range;

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::text::excerpt;

/// A record keeps at most this many characters of a server's error message.
const MAX_MESSAGE_CHARACTERS: usize = 500;
/// The JSON pointers at which servers put the message of an error.
const MESSAGE_POINTERS: [&str; 5] = ["/error/message", "/error", "/message", "/detail", "/x_groq/error"];

/// The length of an escape such as `\u00e9`.
const UNICODE_ESCAPE_BYTES: usize = 6;
const HIGH_SURROGATES: Range<u16> = 0xd800..0xdc00;
const LOW_SURROGATES: Range<u16> = 0xdc00..0xe000;

/// Parses JSON in which half a character, as bytes or as a lone surrogate escape, becomes U+FFFD.
///
/// Servers cut characters at token boundaries, and scraped datasets have such halves too.
pub(crate) fn parse_leniently<T: DeserializeOwned>(data: &[u8]) -> serde_json::Result<T> {
    // Checking all of the text at once is faster than checking each of its strings.
    if let Ok(text) = str::from_utf8(data)
        && let Ok(parsed) = serde_json::from_str(text)
    {
        return Ok(parsed);
    }
    serde_json::from_str(&replace_lone_surrogates(&String::from_utf8_lossy(data)))
}

fn replace_lone_surrogates(json: &str) -> String {
    let mut repaired = String::with_capacity(json.len());
    let mut rest = json;
    while let Some(backslash) = rest.find('\\') {
        repaired += &rest[..backslash];
        rest = &rest[backslash..];
        let is_high = starts_with_escape_in(rest, HIGH_SURROGATES);
        if is_high && starts_with_escape_in(&rest[UNICODE_ESCAPE_BYTES..], LOW_SURROGATES) {
            let (pair, after) = rest.split_at(2 * UNICODE_ESCAPE_BYTES);
            repaired += pair;
            rest = after;
        } else if is_high || starts_with_escape_in(rest, LOW_SURROGATES) {
            repaired += "\\ufffd";
            rest = &rest[UNICODE_ESCAPE_BYTES..];
        } else {
            // The escaped character is copied with its backslash, since it may be a backslash itself.
            let (escape, after) = rest.split_at(rest.ceil_char_boundary(2));
            repaired += escape;
            rest = after;
        }
    }
    repaired + rest
}

/// Returns whether `text` starts with a `\uXXXX` escape whose value is in `range`.
fn starts_with_escape_in(text: &str, range: Range<u16>) -> bool {
    let digits = text.strip_prefix("\\u").and_then(|rest| rest.get(..4));
    let value = digits.and_then(|digits| u16::from_str_radix(digits, 16).ok());
    value.is_some_and(|value| range.contains(&value))
}

/// Returns the message in an error body of any of the usual shapes, or else the start of the body.
pub(crate) fn error_message(body: &[u8]) -> String {
    let json: Value = serde_json::from_slice(body).unwrap_or_default();
    match MESSAGE_POINTERS.iter().find_map(|pointer| json.pointer(pointer)?.as_str()) {
        Some(message) => excerpt(message, MAX_MESSAGE_CHARACTERS),
        None => excerpt(String::from_utf8_lossy(body).trim(), MAX_MESSAGE_CHARACTERS),
    }
}
