//! One request to the engine, from its prompt to its finish reason.

use std::{sync::mpsc::Sender, time::Instant};

use tokio::sync::mpsc::UnboundedReceiver;

use super::{Grammar, Logprob, Sampling, scheduler::SequenceId, worker::WorkerCommand};
use crate::{
    error::{Error, Result},
    request::{EngineRequestStats, FinishReason},
};

/// What to generate.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// The prompt's token ids.
    pub prompt: Vec<u32>,
    /// Most tokens to generate.
    pub max_tokens: usize,
    /// How tokens are chosen.
    pub sampling: Sampling,
    /// Go on past the end token. It is never masked.
    pub ignore_eos: bool,
    /// Text that ends the request. It is left out of the output.
    pub stop: Vec<String>,
    /// Report each token's log-probability, and this many of the likeliest tokens.
    pub logprobs: Option<usize>,
    /// Report those of the prompt's tokens too. Such a prompt is never taken from the prefix cache.
    pub prompt_logprobs: bool,
    /// Until the output has this many tokens, end tokens are masked and stop sequences pass.
    pub min_tokens: usize,
    /// What the output must match. Completing it ends the request, as a stop sequence does.
    pub grammar: Option<Grammar>,
    /// The name or id of the state to start from, or `none`. Default: the engine's default state.
    pub state: Option<String>,
}

impl Request {
    /// A greedy request that ends at the end token or the limit.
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
        }
    }
}

/// One generated token.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Token {
    /// The token's id.
    pub id: u32,
    /// The text that it settles: none for a special token, half a character, or a possible stop sequence.
    pub text: String,
    /// Its log-probability, if the request asked.
    pub logprob: Option<f32>,
    /// The likeliest tokens at its position, if the request asked.
    pub top: Vec<Logprob>,
    /// Set on the last token.
    pub finish: Option<FinishReason>,
    /// When the engine gave it out.
    pub at: Instant,
    /// How many of the prompt's tokens came from the prefix cache.
    pub cached_tokens: usize,
    /// On the first token, if the request asked: one for each token of the prompt after its first.
    pub prompt: Vec<Scored>,
    /// Set on the last token.
    pub(crate) account: Option<EngineRequestStats>,
}

/// What the model made of a token of the prompt.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Scored {
    /// Its log-probability.
    pub logprob: f32,
    /// The likeliest tokens at its position.
    pub top: Vec<Logprob>,
}

/// The tokens of one request. Dropping it cancels the request. Iterating blocks the thread.
pub struct Generation {
    pub(super) id: SequenceId,
    tokens: UnboundedReceiver<Result<Token>>,
    inbox: Sender<WorkerCommand>,
    ended: bool,
}

impl Drop for Generation {
    fn drop(&mut self) {
        if !self.ended {
            let _ = self.inbox.send(WorkerCommand::Cancel(self.id));
        }
    }
}

impl Generation {
    pub(super) fn new(id: SequenceId, tokens: UnboundedReceiver<Result<Token>>, inbox: Sender<WorkerCommand>) -> Self {
        Self { id, tokens, inbox, ended: false }
    }

    /// The next token, for callers inside an async runtime.
    pub async fn receive(&mut self) -> Option<Result<Token>> {
        let received = self.tokens.recv().await;
        self.account(received)
    }

    /// A stream that stops short ends in an error, never in silence.
    fn account(&mut self, received: Option<Result<Token>>) -> Option<Result<Token>> {
        if self.ended {
            return None;
        }
        let item =
            received.unwrap_or_else(|| Err(Error::unavailable("the engine stopped before the request finished")));
        self.ended = !matches!(item, Ok(Token { finish: None, .. }));
        Some(item)
    }
}

impl Iterator for Generation {
    type Item = Result<Token>;

    fn next(&mut self) -> Option<Self::Item> {
        let received = self.tokens.blocking_recv();
        self.account(received)
    }
}
