//! The engine's side of a request: from its logits to its tokens.

use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;

use super::{
    Request, Scored, Token,
    grammar::Matcher,
    loader::ModelFrontend,
    program::{Logits, MOST_CANDIDATES},
    sample::{Mask, Sampler},
    scheduler::{ScheduledSequence, SequenceRequest},
};
use crate::{
    error::{Error, Result},
    request::{EngineRequestStats, FinishReason},
    text::{Detokenizer, StopFilter},
};

/// Who decides when a request takes its next step.
pub(super) enum Stepping {
    Free,
    /// Its caller does. Meanwhile its last token waits here.
    Held(Option<u32>),
}

pub(super) struct Job {
    pub pace: Stepping,
    /// Its prompt follows its state's tokens here.
    request: Request,
    prefix: usize,
    generated: usize,
    scored: Vec<Scored>,
    sampler: Sampler,
    matcher: Option<Matcher>,
    detokenizer: Detokenizer,
    stop: StopFilter,
    tokens: UnboundedSender<Result<Token>>,
    cached_tokens: usize,
    account: EngineRequestStats,
    /// When its current phase began: the queue, the prefill or the decode.
    since: Instant,
}

impl Job {
    /// `prefix` is the tokens of `origin`.
    pub fn new(
        mut request: Request,
        front: &ModelFrontend,
        origin: usize,
        prefix: &[u32],
        tokens: UnboundedSender<Result<Token>>,
    ) -> (Self, SequenceRequest) {
        // The prefix has the start token already. A scored prompt is taken as it is.
        let start =
            front.tokenizer.start_token().filter(|start| prefix.first() == Some(start) && !request.prompt_logprobs);
        let prompt = start.and_then(|start| request.prompt.strip_prefix(&[start])).filter(|rest| !rest.is_empty());
        request.prompt = [prefix, prompt.unwrap_or(&request.prompt)].concat();

        let is_plain = request.grammar.is_none() && request.min_tokens == 0 && !request.prompt_logprobs;
        let candidates = request.sampling.candidates().map(|count| count.max(request.logprobs.unwrap_or(0)));
        let wish = SequenceRequest {
            origin,
            tokens: request.prompt.clone(),
            max_tokens: request.max_tokens,
            sample_from: if request.prompt_logprobs { prefix.len() } else { request.prompt.len() - 1 },
            candidates: candidates.filter(|&count| is_plain && count <= MOST_CANDIDATES),
        };
        let job = Self {
            prefix: prefix.len(),
            generated: 0,
            scored: Vec::new(),
            sampler: Sampler::new(request.sampling.clone(), &request.prompt),
            matcher: None,
            detokenizer: Detokenizer::new(&front.tokenizer, &request.prompt),
            stop: StopFilter::new(&request.stop),
            tokens,
            pace: Stepping::Free,
            cached_tokens: 0,
            account: EngineRequestStats::default(),
            since: Instant::now(),
            request,
        };
        (job, wish)
    }

    pub fn send(&self, outcome: Result<Token>) {
        let _ = self.tokens.send(outcome);
    }

    /// Takes its part of a step that began at `started` and served `sharing` requests. Gives its next token, if any.
    pub fn advance(
        &mut self,
        turn: &ScheduledSequence,
        rows: &[Logits],
        front: &ModelFrontend,
        started: Instant,
        sharing: usize,
    ) -> Result<Option<Token>> {
        if self.account.steps == 0 {
            self.account.queue_ns = self.lap(started);
            self.cached_tokens = turn.reused - self.prefix;
            self.matcher = self.request.grammar.as_ref().map(Matcher::new);
        }
        self.account.steps += 1;
        self.account.own_steps += 1.0 / sharing as f64;
        for (position, &logits) in turn.sampled.clone().zip(rows) {
            let best = logits.largest().ok_or_else(|| {
                Error::unavailable("the model's logits are not finite")
                    .fix("try `precision: fp32`; if that fails too, the weights are damaged")
            })?;
            let Some(&next) = self.request.prompt.get(position + 1) else {
                return self.generate(logits, best, front).map(Some);
            };
            let (logprob, top) = logits.logprobs(best, next, self.request.logprobs.unwrap_or(0));
            self.scored.push(Scored { logprob, top });
        }
        Ok(None)
    }

    /// Ends the current phase, and says how many nanoseconds it took.
    fn lap(&mut self, now: Instant) -> u64 {
        now.saturating_duration_since(std::mem::replace(&mut self.since, now)).as_nanos() as u64
    }

    fn generate(
        &mut self,
        logits: Logits,
        best: f32,
        ModelFrontend { tokenizer, end_tokens, .. }: &ModelFrontend,
    ) -> Result<Token> {
        let Request { max_tokens, min_tokens, ignore_eos, logprobs, .. } = self.request;
        let masked: &[u32] = if self.generated < min_tokens && !ignore_eos { end_tokens } else { &[] };
        let chosen = match &mut self.matcher {
            Some(matcher) => self.sampler.choose(logits, best, Mask::Only(&mut matcher.allowed())),
            None => self.sampler.choose(logits, best, Mask::Without(masked)),
        };
        let id = chosen.ok_or_else(|| {
            Error::input("no token of this model can continue the output")
                .fix("use a grammar whose text the tokenizer can spell")
        })?;
        let is_complete = self.matcher.as_mut().map_or(Ok(false), |matcher| matcher.accept(id))?;
        self.generated += 1;

        let at_end = !ignore_eos && end_tokens.contains(&id);
        let endings = [
            (at_end, FinishReason::EosToken),
            (is_complete, FinishReason::StopSequence),
            (self.generated == max_tokens, FinishReason::Length),
        ];
        let mut finish = endings.into_iter().find_map(|(holds, reason)| holds.then_some(reason));
        let mut text = if at_end { String::new() } else { self.detokenizer.push(tokenizer, id) };
        if finish.is_some() {
            text += &self.detokenizer.finish(tokenizer);
        }
        let (mut text, stopped) = if self.generated > min_tokens { self.stop.push(&text) } else { (text, false) };
        if stopped {
            finish = Some(FinishReason::StopSequence);
        } else if finish.is_some() {
            text += &self.stop.finish();
        }

        let (logprob, top) = logprobs.map(|top| logits.logprobs(best, id, top)).unzip();
        let at = Instant::now();
        match self.lap(at) {
            lap if self.generated == 1 => self.account.prefill_ns = lap,
            lap => self.account.decode_ns += lap,
        }
        let (prompt, account) = (std::mem::take(&mut self.scored), finish.map(|_| self.account));
        Ok(Token {
            id,
            text,
            logprob,
            top: top.unwrap_or_default(),
            finish,
            at,
            cached_tokens: self.cached_tokens,
            prompt,
            account,
        })
    }
}
