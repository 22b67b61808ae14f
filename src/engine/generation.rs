//! One request to the engine, from its prompt to its finish reason.

use std::time::Instant;

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};

use super::sample::{self, Logprob, Sampler, Sampling};
use crate::{
    error::{Error, Result},
    request::FinishReason,
    text::{Detokenizer, StopFilter, Tokenizer},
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
}

impl Request {
    /// A greedy request that ends at the end token or the limit.
    pub fn new(prompt: Vec<u32>, max_tokens: usize) -> Self {
        Self { prompt, max_tokens, sampling: Sampling::default(), ignore_eos: false, stop: Vec::new(), logprobs: None }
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
}

/// The tokens of one request. Dropping it cancels the request. Iterating blocks the thread.
pub struct Generation {
    tokens: UnboundedReceiver<Result<Token>>,
    ended: bool,
}

impl Generation {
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

/// The engine's side of a [`Generation`].
pub(super) struct Job {
    left: usize,
    ignore_eos: bool,
    logprobs: Option<usize>,
    sampler: Sampler,
    detokenizer: Detokenizer,
    stop: StopFilter,
    tokens: UnboundedSender<Result<Token>>,
}

impl Job {
    pub fn new(request: &Request, tokenizer: &Tokenizer) -> (Self, Generation) {
        let (sender, tokens) = unbounded_channel();
        let job = Self {
            left: request.max_tokens,
            ignore_eos: request.ignore_eos,
            logprobs: request.logprobs,
            sampler: Sampler::new(request.sampling.clone()),
            detokenizer: Detokenizer::new(tokenizer, &request.prompt),
            stop: StopFilter::new(&request.stop),
            tokens: sender,
        };
        (job, Generation { tokens, ended: false })
    }

    pub fn cancelled(&self) -> bool {
        self.tokens.is_closed()
    }

    pub fn fail(&self, error: Error) {
        let _ = self.tokens.send(Err(error));
    }

    /// Gives out the token that follows `logits`, and returns it if the request goes on.
    pub fn advance(&mut self, logits: &[f32], tokenizer: &Tokenizer, end_tokens: &[u32]) -> Option<u32> {
        let Some(id) = self.sampler.choose(logits) else {
            self.fail(
                Error::unavailable("the model's logits are not finite")
                    .fix("try `precision: fp32`; if that fails too, the weights are damaged"),
            );
            return None;
        };
        self.left -= 1;
        let at_end = !self.ignore_eos && end_tokens.contains(&id);
        let mut text = if at_end { String::new() } else { self.detokenizer.push(tokenizer, id) };
        let mut finish = at_end.then_some(FinishReason::EosToken).or((self.left == 0).then_some(FinishReason::Length));
        if finish.is_some() {
            text += &self.detokenizer.finish(tokenizer);
        }
        let (mut text, stopped) = self.stop.push(&text);
        if stopped {
            finish = Some(FinishReason::StopSequence);
        } else if finish.is_some() {
            text += &self.stop.finish();
        }
        let (logprob, top) = self.logprobs.map(|top| sample::logprobs(logits, id, top)).unzip();
        let token = Token { id, text, logprob, top: top.unwrap_or_default(), finish, at: Instant::now() };
        (self.tokens.send(Ok(token)).is_ok() && finish.is_none()).then_some(id)
    }
}
