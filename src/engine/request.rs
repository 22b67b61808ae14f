//! Describes what a caller asks the engine to generate.

use super::{grammar::Grammar, sample::Sampling, structured::Structure};

/// A prompt, with the options that control its output.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The prompt's token ids.
    pub prompt: Vec<u32>,
    /// The maximum number of tokens to generate.
    pub max_tokens: usize,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// Whether generation continues past an end token. If so, end tokens are never masked.
    pub ignore_eos: bool,
    /// Stop sequences, which end the request and are left out of the output.
    pub stop: Vec<String>,
    /// If set, each token reports its log-probability and this many of the likeliest tokens.
    pub logprobs: Option<usize>,
    /// Whether the prompt's tokens report log-probabilities too. Such a prompt is never taken from the prefix cache.
    pub prompt_logprobs: bool,
    /// Until the output has this many tokens, end tokens are masked and stop sequences are ignored.
    pub min_tokens: usize,
    /// A grammar that the output must match. Completing it ends the request, as a stop sequence does.
    pub grammar: Option<Grammar>,
    /// The name or id of the initial state, or `none`. If unset, the engine's default state is used.
    pub state: Option<String>,
    /// The JSON or the tool calls that the output must be. Completing them ends the request, as a grammar does.
    pub(crate) structure: Option<Structure>,
}

impl Request {
    /// Creates a greedy request that ends at an end token or after `max_tokens`.
    pub fn new(prompt: Vec<u32>, max_tokens: usize) -> Self {
        Self {
            prompt,
            max_tokens,
            sampling: Sampling::default(),
            ignore_eos: false,
            stop: Vec::new(),
            logprobs: None,
            prompt_logprobs: false,
            min_tokens: 0,
            grammar: None,
            state: None,
            structure: None,
        }
    }
}
