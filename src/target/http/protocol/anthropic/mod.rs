//! Anthropic's Messages API.

mod decoder;
mod messages;
mod request;

#[cfg(any(test, fuzzing))]
pub(crate) use self::decoder::MessagesDecoder;
pub(super) use self::request::MessagesProtocol;
