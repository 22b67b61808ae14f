//! OpenAI's Responses API.

mod decoder;
mod input;
mod request;

#[cfg(any(test, fuzzing))]
pub(crate) use self::decoder::ResponsesDecoder;
pub(super) use self::request::ResponsesProtocol;
