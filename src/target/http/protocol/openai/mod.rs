//! OpenAI's completions and chat completions API, in the dialects that servers speak.

mod decoder;
mod probe;
mod request;
mod text_chunk;
mod usage;

#[cfg(any(test, fuzzing))]
pub(crate) use self::decoder::OpenAiDecoder;
pub(super) use self::probe::probe;
