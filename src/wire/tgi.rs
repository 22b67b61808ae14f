//! Reads the replies of TGI's `/generate_stream` and `/generate`.

use serde::Deserialize;
use serde_json::Value;

use super::count;
use crate::request::{Event, Usage};

/// The optional request fields that TGI's own routes honour.
pub(crate) const OPTIONAL_FIELDS: &[&str] = &["top_k", "typical_p", "repetition_penalty", "frequency_penalty"];

#[derive(Default, Deserialize)]
#[serde(default)]
struct TgiMessage {
    token: Option<TgiToken>,
    generated_text: Option<String>,
    details: Option<TgiDetails>,
    error: Value,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TgiToken {
    text: Option<String>,
    special: bool,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct TgiDetails {
    finish_reason: Option<String>,
    #[serde(deserialize_with = "count")]
    generated_tokens: Option<u64>,
    #[serde(deserialize_with = "count")]
    input_length: Option<u64>,
}

#[derive(Default)]
pub(crate) struct TgiDecoder {
    tokens: u64,
}

impl super::Decoder for TgiDecoder {
    fn read(&mut self, data: &[u8], whole: bool, emit: &mut impl FnMut(Event)) {
        let message: TgiMessage = match super::parse_leniently(data) {
            Ok(message) => message,
            Err(error) => return emit(super::malformed(&error, data)),
        };
        if super::is_error(&message.error) {
            return emit(super::server_error(data));
        }
        // Every token is an output chunk, with text or without.
        if let Some(token) = message.token {
            self.tokens += 1;
            emit(Event::Output(token.text.filter(|_| !token.special).unwrap_or_default()));
        }
        // An imitation may send an empty text where TGI sends null.
        let Some(text) = message.generated_text.filter(|text| !text.is_empty() || message.details.is_some()) else {
            return;
        };
        if whole {
            emit(Event::Whole(text));
        }
        let details = message.details.unwrap_or_default();
        emit(Event::Usage(Usage {
            input: details.input_length,
            output: details.generated_tokens.or(Some(self.tokens)),
            ..Usage::default()
        }));
        emit(Event::Finished(details.finish_reason.unwrap_or_else(|| "generated_text".into())));
    }
}
