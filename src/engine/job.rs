//! Turns the logits of one request into its tokens, by sampling, detokenizing and checking for its end.

use std::time::Instant;

use tokio::sync::mpsc::UnboundedSender;

use super::{
    grammar::{MatchState, Matcher},
    loader::ModelFrontend,
    program::{Logits, MAX_TOP_K, Selection},
    request::Request,
    sample::{Mask, Sampler},
    scheduler::{InitialStateId, ScheduledSequence, SequenceId, SequenceRequest},
    structured::{Draw, StructuredMatcher},
    token::{Scored, Token},
};
use crate::{
    error::{Error, Result},
    random::RandomStream,
    request::{EngineRequestStats, FinishReason},
    text::{Detokenizer, StopFilter, Tokenizer},
};

/// Who decides when a request takes its next step.
pub(super) enum Stepping {
    /// The scheduler continues the request as soon as it can.
    Automatic,
    /// The caller resumes the request. Until then, its last token waits here.
    Manual { pending_token: Option<u32> },
}

/// The initial state that a request names, as the scheduler and the prompt need it.
#[derive(Clone, Copy)]
pub(super) struct ResolvedState<'a> {
    pub id: InitialStateId,
    /// The tokens that the state stands for. A tuned state has none.
    pub tokens: &'a [u32],
}

/// What a request's statistics need to know about a step.
#[derive(Clone, Copy)]
pub(super) struct StepInfo {
    pub started: Instant,
    /// How many requests shared the step.
    pub batch_size: usize,
}

/// What a step's logits have led to.
pub(super) enum Advance {
    /// The request is still in its prefill.
    Prefilling,
    Generated(Token),
    /// The largest logits gave a token that the request's structure rejects. `redraw` needs all logits of that row.
    NeedsWholeRow,
}

/// The worker's state for one request.
pub(super) struct Job {
    pub stepping: Stepping,
    /// The request, with the tokens of its initial state put in front of its prompt.
    request: Request,
    initial_state: InitialStateId,
    initial_state_tokens: usize,
    generated_tokens: usize,
    cached_tokens: usize,
    prompt_logprobs: Vec<Scored>,
    sampler: Sampler,
    matcher: Option<Matcher>,
    structured: Option<StructuredMatcher>,
    detokenizer: Detokenizer,
    stop_filter: StopFilter,
    output: UnboundedSender<Result<Token>>,
    stats: EngineRequestStats,
    /// When the current phase began. The phases are the wait in the queue, the prefill and each decoded token.
    phase_started: Instant,
}

impl Job {
    pub fn new(
        mut request: Request,
        frontend: &ModelFrontend,
        initial_state: ResolvedState,
        output: UnboundedSender<Result<Token>>,
    ) -> Self {
        request.prompt = full_prompt(&request, initial_state.tokens, &frontend.tokenizer);
        Self {
            stepping: Stepping::Automatic,
            initial_state: initial_state.id,
            initial_state_tokens: initial_state.tokens.len(),
            generated_tokens: 0,
            cached_tokens: 0,
            prompt_logprobs: Vec::new(),
            sampler: Sampler::new(request.sampling.clone(), &request.prompt),
            matcher: None,
            structured: None,
            detokenizer: Detokenizer::new(&frontend.tokenizer, &request.prompt),
            stop_filter: StopFilter::new(&request.stop),
            output,
            stats: EngineRequestStats::default(),
            phase_started: Instant::now(),
            request,
        }
    }

    /// Returns what the scheduler needs to know about this request.
    pub fn sequence_request(&self, id: SequenceId) -> SequenceRequest {
        let request = &self.request;
        SequenceRequest {
            id,
            initial_state: self.initial_state,
            tokens: request.prompt.clone(),
            max_tokens: request.max_tokens,
            sample_from: if request.prompt_logprobs { self.initial_state_tokens } else { request.prompt.len() - 1 },
        }
    }

    /// Returns what is enough to choose the next token, or `None` if that needs the whole row of logits.
    pub fn selection(&self, frontend: &ModelFrontend) -> Option<Selection> {
        let request = &self.request;
        if request.grammar.is_some() || request.prompt_logprobs {
            return None;
        }
        let mut selection = self.sampler.selection(self.banned_tokens(frontend))?;
        // Log-probabilities and a structure's second draw both start from the model's own logits.
        let needs_own_logits = request.logprobs.is_some() || request.structure.is_some();
        if needs_own_logits && !selection.adjustments.is_empty() {
            return None;
        }
        selection.top_k = selection.top_k.max(request.logprobs.unwrap_or(0));
        (selection.top_k <= MAX_TOP_K).then_some(selection)
    }

    /// Sends a token or an error to the caller. A caller that is gone has cancelled the request already.
    pub fn send(&self, item: Result<Token>) {
        let _ = self.output.send(item);
    }

    /// Processes this request's logits from one step.
    pub fn advance(
        &mut self,
        scheduled: &ScheduledSequence,
        rows: &[Logits],
        frontend: &ModelFrontend,
        step: StepInfo,
    ) -> Result<Advance> {
        if self.stats.steps == 0 {
            self.stats.queue_ns = self.end_phase(step.started);
            self.cached_tokens = scheduled.reused_tokens - self.initial_state_tokens;
            self.matcher = self.request.grammar.as_ref().map(Matcher::new);
            self.structured = self.request.structure.as_ref().map(|structure| {
                // The prompt's length keeps the ids apart in the turns of a conversation that has one seed.
                let prompt_tokens = self.request.prompt.len() as u64;
                let call_ids = RandomStream::new(self.request.sampling.seed, "call ids", &[prompt_tokens]);
                StructuredMatcher::new(structure, call_ids)
            });
        }
        self.stats.steps += 1;
        self.stats.own_steps += 1.0 / step.batch_size as f64;

        for (position, &logits) in scheduled.sampled_positions.clone().zip(rows) {
            let max_logit = finite_max_logit(logits)?;
            let Some(&next_prompt_token) = self.request.prompt.get(position + 1) else {
                return self.generate(logits, max_logit, frontend);
            };
            let (logprob, top) = logits.logprobs(max_logit, next_prompt_token, self.request.logprobs.unwrap_or(0));
            self.prompt_logprobs.push(Scored { logprob, top });
        }
        Ok(Advance::Prefilling)
    }

    /// Generates the token for which `advance` needed the whole row of logits.
    pub fn redraw(&mut self, row: &[f32], frontend: &ModelFrontend) -> Result<Advance> {
        let logits = Logits::All(row);
        let draw = Draw { logits, max_logit: finite_max_logit(logits)?, banned: self.banned_tokens(frontend) };
        let structured = self.structured.as_mut().expect("only a structure rejects a token");
        let id = structured.sample_allowed(&mut self.sampler, draw)?;
        self.add_token(id, draw, frontend).map(Advance::Generated)
    }

    fn generate(&mut self, logits: Logits, max_logit: f32, frontend: &ModelFrontend) -> Result<Advance> {
        let draw = Draw { logits, max_logit, banned: self.banned_tokens(frontend) };
        let id = match &mut self.structured {
            None => self.sample(draw)?,
            Some(structured) => match (structured.sample_freely(&mut self.sampler, draw)?, logits) {
                (Some(id), _) => id,
                (None, Logits::All(_)) => structured.sample_allowed(&mut self.sampler, draw)?,
                (None, Logits::TopK { .. }) => return Ok(Advance::NeedsWholeRow),
            },
        };
        self.add_token(id, draw, frontend).map(Advance::Generated)
    }

    fn add_token(&mut self, id: u32, draw: Draw, frontend: &ModelFrontend) -> Result<Token> {
        let Draw { logits, max_logit, .. } = draw;
        let completes_grammar = match (&mut self.matcher, &mut self.structured) {
            (Some(matcher), _) => matcher.accept(id)? == MatchState::Complete,
            (None, Some(structured)) => structured.accept(id)? == MatchState::Complete,
            (None, None) => false,
        };
        self.generated_tokens += 1;

        let finish = if !self.request.ignore_eos && frontend.eos_tokens.contains(&id) {
            Some(FinishReason::EosToken)
        } else if completes_grammar {
            Some(FinishReason::StopSequence)
        } else if self.generated_tokens == self.request.max_tokens {
            Some(FinishReason::Length)
        } else {
            None
        };
        let text = self.detokenize(id, finish, &frontend.tokenizer);
        let (text, finish) = self.apply_stop_sequences(text, finish);
        let parts = self.structured.as_mut().map(|structured| match finish {
            None => Box::new(structured.divide(&text)),
            Some(_) => Box::new(structured.divide_last(&text)),
        });
        let (logprob, top) = self.request.logprobs.map(|count| logits.logprobs(max_logit, id, count)).unzip();

        let now = Instant::now();
        let phase_ns = self.end_phase(now);
        if self.generated_tokens == 1 {
            self.stats.prefill_ns = phase_ns;
        } else {
            self.stats.decode_ns += phase_ns;
        }
        Ok(Token {
            id,
            text,
            logprob,
            top: top.unwrap_or_default(),
            finish,
            at: now,
            cached_tokens: self.cached_tokens,
            prompt: std::mem::take(&mut self.prompt_logprobs),
            stats: finish.is_some().then_some(self.stats),
            parts,
        })
    }

    /// Returns the end tokens while the output is shorter than its minimum.
    fn banned_tokens<'a>(&self, frontend: &'a ModelFrontend) -> &'a [u32] {
        let must_continue = self.generated_tokens < self.request.min_tokens && !self.request.ignore_eos;
        if must_continue { &frontend.eos_tokens } else { &[] }
    }

    fn sample(&mut self, draw: Draw) -> Result<u32> {
        let Draw { logits, max_logit, banned } = draw;
        let sampled = match &mut self.matcher {
            Some(matcher) => self.sampler.sample(logits, max_logit, Mask::Only(&mut matcher.allowed_tokens())),
            None => self.sampler.sample(logits, max_logit, Mask::Without(banned)),
        };
        sampled.ok_or_else(|| {
            Error::input("no token of this model can continue the output")
                .fix("use a grammar whose text the tokenizer can spell")
        })
    }

    /// Returns the text that a token adds. The last token also brings out any text that was held back.
    fn detokenize(&mut self, id: u32, finish: Option<FinishReason>, tokenizer: &Tokenizer) -> String {
        if let Some(structured) = &mut self.structured {
            return structured.take_text();
        }
        let is_end_token = finish == Some(FinishReason::EosToken);
        let mut text = if is_end_token { String::new() } else { self.detokenizer.push(tokenizer, id) };
        if finish.is_some() {
            text += &self.detokenizer.finish(tokenizer);
        }
        text
    }

    /// Returns the text that can be sent, and the finish reason, which a stop sequence overrides.
    fn apply_stop_sequences(
        &mut self,
        mut text: String,
        finish: Option<FinishReason>,
    ) -> (String, Option<FinishReason>) {
        if self.generated_tokens > self.request.min_tokens {
            let released = self.stop_filter.push(&text);
            if released.is_stopped {
                return (released.text, Some(FinishReason::StopSequence));
            }
            text = released.text;
        }
        if finish.is_some() {
            text += &self.stop_filter.finish();
        }
        (text, finish)
    }

    /// Starts the next phase at `now`, and returns how many nanoseconds the current one took.
    fn end_phase(&mut self, now: Instant) -> u64 {
        let elapsed = now.saturating_duration_since(self.phase_started);
        self.phase_started = now;
        elapsed.as_nanos() as u64
    }
}

fn finite_max_logit(logits: Logits) -> Result<f32> {
    logits.max_logit().ok_or_else(|| {
        Error::unavailable("the model's logits are not finite")
            .fix("try `precision: fp32`; if that fails too, the weights are damaged")
    })
}

/// Joins the tokens of the initial state and the prompt.
///
/// If both begin with the start token, the prompt loses its own, unless that would leave it empty. A prompt whose
/// log-probabilities are wanted is taken as it is.
fn full_prompt(request: &Request, state_tokens: &[u32], tokenizer: &Tokenizer) -> Vec<u32> {
    let mut prompt = &request.prompt[..];
    if !request.prompt_logprobs
        && let Some(start_token) = tokenizer.bos_token_id()
        && state_tokens.first() == Some(&start_token)
        && let Some(rest) = prompt.strip_prefix(&[start_token])
        && !rest.is_empty()
    {
        prompt = rest;
    }
    [state_tokens, prompt].concat()
}
