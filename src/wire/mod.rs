//! What travels over HTTP: server-sent events, and OpenAI's messages.

pub(crate) mod openai;
pub(crate) mod sse;
