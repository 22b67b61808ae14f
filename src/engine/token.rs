//! Describes the tokens that the engine returns.

use std::time::Instant;

use super::{sample::Logprob, structured::ReplyParts};
use crate::request::{EngineRequestStats, FinishReason};

/// One generated token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Token {
    /// The token's id.
    pub id: u32,
    /// The text that this token adds to the output. It is empty for a special token, for part of a character, and
    /// while the text may be the start of a stop sequence.
    pub text: String,
    /// The token's log-probability, if the request asked for it.
    pub logprob: Option<f32>,
    /// The likeliest tokens at this position, if the request asked for them.
    pub top: Vec<Logprob>,
    /// Why the request ended. Only the last token has this.
    pub finish: Option<FinishReason>,
    /// When the engine produced the token.
    pub at: Instant,
    /// How many of the prompt's tokens came from the prefix cache.
    pub cached_tokens: usize,
    /// The log-probabilities of the prompt from its second token on, if the request asked for them. Only the first
    /// generated token has these.
    pub prompt: Vec<Scored>,
    /// The request's timings and step counts. Only the last token has them.
    pub(crate) stats: Option<EngineRequestStats>,
    /// The text as reasoning, answer and tool calls. Only the tokens of a structured reply have this.
    pub(crate) parts: Option<Box<ReplyParts>>,
}

/// The log-probabilities at one position of a prompt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scored {
    /// The log-probability of the prompt's token.
    pub logprob: f32,
    /// The likeliest tokens at this position.
    pub top: Vec<Logprob>,
}
