//! Follows one request to its end, under the timeouts, and concludes whether it succeeded.

use std::{
    ops::ControlFlow,
    sync::{Mutex, PoisonError},
};

use tokio::time::{Instant, sleep_until};

use super::{
    finish::Finish,
    output::{ChunkKind, Ending, ReceivedOutput, TokenTimes},
};
use crate::{
    error::Result,
    record::{Outcome, Phase, Record, RequestedLengths, TokenCountSource},
    request::{EngineRequestStats, Event, Failure, FailureKind, Usage},
    spec::{HumanDuration, Timeouts},
    target::Target,
    text::Tokenizer,
};

/// The most memory that the output of one request takes. A server that never stops must not take all there is.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// Which part of a run a request belongs to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PhaseId {
    pub repeat: u32,
    pub phase: Phase,
}

/// What was seen of one request.
pub(crate) struct RequestState {
    pub label: PhaseId,
    /// Its index among the requests of its phase.
    pub entry: usize,
    pub(super) in_flight: u32,
    reconnected: bool,
    due: Instant,
    started: Instant,
    sent: Option<Instant>,
    output: ReceivedOutput,
    pub(super) last_event: Instant,
    streamed: bool,
    usage: Usage,
    account: Option<EngineRequestStats>,
    pub(super) finish: Option<String>,
    finished: Option<Instant>,
    pub(super) failure: Option<Failure>,
    pub(super) cancelled: bool,
}

impl RequestState {
    pub(super) fn new(label: PhaseId, entry: usize, due: Instant) -> Self {
        let started = Instant::now();
        Self {
            label,
            entry,
            in_flight: 0,
            reconnected: false,
            due,
            started,
            sent: None,
            output: ReceivedOutput::default(),
            last_event: started,
            streamed: true,
            usage: Usage::default(),
            account: None,
            finish: None,
            finished: None,
            failure: None,
            cancelled: false,
        }
    }

    /// Sends the request, and follows it until it ends, a timeout passes, or `cancel` is ready.
    pub(super) async fn follow<T: Target>(
        self,
        target: &T,
        request: &T::Request,
        timeouts: &Timeouts,
        cancel: impl Future,
    ) -> Self {
        let shared = Mutex::new(self);
        let trace = || shared.lock().unwrap_or_else(PoisonError::into_inner);
        let sink = |at, event| {
            let mut trace = trace();
            trace.note(at, event);
            if trace.failure.is_some() { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
        };
        // No event can set a deadline nearer than the shortest timeout. So looking that often misses
        // none, and a token costs no timer work.
        let shortest = timeouts.connect.0.min(timeouts.first_token.0).min(timeouts.stall.0);
        let watch = async {
            loop {
                let ((deadline, name, limit), now) = (trace().deadline(timeouts), Instant::now());
                if now < deadline {
                    sleep_until(deadline.min(now + shortest)).await;
                    continue;
                }
                // What arrived in time may not have been read yet, if this process was held up.
                tokio::task::yield_now().await;
                if trace().deadline(timeouts).0 == deadline {
                    break Event::Failed(Failure::new(
                        FailureKind::Timeout,
                        format!("`timeouts.{name}` of {limit} passed"),
                    ));
                }
            }
        };
        tokio::select! {
            biased;
            timeout = watch => trace().note(Instant::now(), timeout),
            () = target.send(request, &sink) => {}
            _ = cancel => trace().cancelled = true,
        }
        shared.into_inner().unwrap_or_else(PoisonError::into_inner)
    }

    /// The next moment at which the request fails, and the timeout that says so.
    fn deadline(&self, timeouts: &Timeouts) -> (Instant, &'static str, HumanDuration) {
        let (since, name, limit) = match self.sent {
            None => (self.started, "connect", timeouts.connect),
            Some(sent) if self.output.chunk_count == 0 && self.finish.is_none() => {
                (sent, "first_token", timeouts.first_token)
            }
            Some(_) => (self.last_event, "stall", timeouts.stall),
        };
        let whole = self.started + timeouts.request.0;
        if whole < since + limit.0 { (whole, "request", timeouts.request) } else { (since + limit.0, name, limit) }
    }

    fn note(&mut self, at: Instant, event: Event) {
        self.last_event = at;
        match event {
            Event::Sent => self.sent = Some(at),
            Event::Reconnected => (self.reconnected, self.sent) = (true, None),
            Event::Alive => {}
            Event::Account(account) => self.account = Some(account),
            Event::Output(_) | Event::Reasoning(_) | Event::Blank if self.output.bytes() > MAX_OUTPUT_BYTES => {
                self.failure = Some(Failure::new(
                    FailureKind::Protocol,
                    format!("the output passed {} MiB without ending", MAX_OUTPUT_BYTES >> 20),
                ));
            }
            Event::Output(text) => self.output.push(at, ChunkKind::Answer, &text),
            Event::Reasoning(text) => self.output.push(at, ChunkKind::Reasoning, &text),
            // A chunk after the finish reason only carries the usage.
            Event::Blank if self.finish.is_some() => {}
            Event::Blank => self.output.push(at, ChunkKind::Blank, ""),
            Event::Whole(text) => {
                self.streamed = false;
                if !text.is_empty() {
                    self.output.push(at, ChunkKind::Answer, &text);
                }
            }
            // Some servers send zeros until the last chunk. No prompt or output is really empty.
            Event::Usage(Usage { input, output, cached, reasoning }) => {
                self.usage = Usage {
                    input: input.filter(|&count| count > 0).or(self.usage.input),
                    output: output.filter(|&count| count > 0).or(self.usage.output),
                    cached: cached.or(self.usage.cached),
                    reasoning: reasoning.or(self.usage.reasoning),
                };
            }
            Event::Finished(reason) => {
                if Finish::of(&reason) == Finish::Failure {
                    self.failure = Some(ended_by_server(&reason));
                }
                self.finish = Some(reason);
                self.finished = Some(at);
            }
            Event::Failed(failure) => self.failure = Some(failure),
        }
    }

    /// A request succeeds only on evidence. This gives the number of its output tokens, or why it failed.
    fn conclude(&mut self, asked: RequestedLengths, tokenizer: &Tokenizer) -> Result<Result<u64, Failure>> {
        if let Some(failure) = self.failure.take() {
            return Ok(Err(failure));
        }
        let chunks = self.output.chunk_count as u64;
        let Some(reason) = &self.finish else {
            let message = format!("the reply ended without a finish reason, after {chunks} output chunks");
            return Ok(Err(Failure::new(FailureKind::Incomplete, message)));
        };
        let tokens = match self.usage.output {
            Some(counted) => counted,
            None if chunks == 0 => {
                return Ok(Err(Failure::new(FailureKind::Empty, "the reply finished with no output")));
            }
            None => tokenizer.count(&self.output.text)? as u64,
        };
        let is_cut_short = Finish::of(reason) == Finish::Unknown && tokens < asked.output_tokens;
        Ok(if is_cut_short { Err(ended_by_server(reason)) } else { Ok(tokens) })
    }

    fn token_times(&self, tokens: u64, asked: RequestedLengths, tokenizer: &Tokenizer) -> Result<TokenTimes> {
        let ending = Ending {
            sent: self.sent.unwrap_or(self.started),
            finished: self.finished.unwrap_or(self.last_event),
            tokens,
            reasoning_tokens: self.usage.reasoning.unwrap_or(0),
            has_tools: asked.tools,
            is_natural: self.finish.as_deref().map(Finish::of) == Some(Finish::Natural),
        };
        self.output.token_times(ending, tokenizer)
    }

    /// The prompt's tokens, and those of them that were cached.
    fn prompt_tokens(&self, asked: RequestedLengths) -> (u64, Option<u64>) {
        let mut input = self.usage.input.unwrap_or(asked.input_tokens);
        // Some gateways leave the cached tokens out of the prompt's count.
        if let Some(cached) = self.usage.cached
            && 10 * input < 9 * asked.input_tokens
            && input + cached >= asked.input_tokens
        {
            input += cached;
        }
        (input, self.usage.cached.map(|cached| cached.min(input)))
    }

    /// Hashing and counting happen here, off the measuring path.
    pub fn into_record(
        mut self,
        case: &str,
        asked: RequestedLengths,
        origin: Instant,
        tokenizer: &Tokenizer,
    ) -> Result<Record> {
        let (outcome, output_tokens, error) = match self.conclude(asked, tokenizer)? {
            _ if self.cancelled => (Outcome::Cancelled, self.usage.output, None),
            Ok(tokens) => (Outcome::Ok, Some(tokens), None),
            Err(failure) => (Outcome::Failed, self.usage.output, Some(failure)),
        };
        let times = match output_tokens.filter(|_| outcome == Outcome::Ok) {
            Some(tokens) => self.token_times(tokens, asked, tokenizer)?,
            None => TokenTimes { chunks: self.output.chunk_times(), ..TokenTimes::default() },
        };
        let nanoseconds = |at: Instant| at.duration_since(origin).as_nanos() as u64;
        let counter =
            |count: Option<u64>| if count.is_some() { TokenCountSource::Server } else { TokenCountSource::Tokenizer };
        let (input_tokens, cached_tokens) = self.prompt_tokens(asked);
        Ok(Record {
            case: case.into(),
            variant: None,
            repeat: self.label.repeat,
            shard: 0,
            entry: self.entry as u64,
            phase: self.label.phase,
            due_ns: nanoseconds(self.due),
            sent_ns: self.sent.map(nanoseconds),
            chunks_ns: times.chunks.into_iter().map(nanoseconds).collect(),
            answer_ns: self.output.answer_time().filter(|_| self.streamed).map(nanoseconds),
            output_end_ns: times.end.map(nanoseconds),
            decode_window: (outcome == Outcome::Ok).then_some(times.decode_window),
            done_ns: nanoseconds(self.last_event),
            in_flight: self.in_flight,
            reconnected: self.reconnected,
            streamed: self.streamed,
            asked,
            input_tokens,
            input_counted_by: counter(self.usage.input),
            output_tokens,
            output_counted_by: output_tokens.map(|_| counter(self.usage.output)),
            hidden_tokens: times.hidden_tokens,
            unseen_tokens: times.unseen_tokens,
            cached_tokens,
            engine: self.account,
            output_sha256: crate::digest::of_bytes(self.output.text.as_bytes()),
            finish_reason: self.finish,
            outcome,
            error,
        })
    }
}

fn ended_by_server(reason: &str) -> Failure {
    Failure::new(FailureKind::Server, format!("the server ended the request with finish reason `{reason}`"))
}
