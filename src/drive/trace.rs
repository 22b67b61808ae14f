//! Follows one request to its end, under the timeouts, and concludes whether it succeeded.

use std::{
    ops::ControlFlow,
    sync::{Mutex, PoisonError},
};

use tokio::time::{Instant, sleep_until};

use crate::{
    error::Result,
    record::{Asked, Counter, Outcome, Phase, Record},
    request::{EngineAccount, Event, Failure, FailureKind, Message, Prompt, Usage},
    spec::{Span, Timeouts},
    target::Target,
    text::Tokenizer,
    workload::Entry,
};

/// The most output that one request keeps, with 8 bytes for each chunk. A server that never stops must not take all the memory.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// Which part of a run a request belongs to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    pub repeat: u32,
    pub phase: Phase,
}

/// What was seen of one request.
pub(crate) struct Trace {
    pub label: Label,
    /// Its index among the requests of its phase.
    pub entry: usize,
    pub(super) in_flight: u32,
    reconnected: bool,
    due: Instant,
    started: Instant,
    sent: Option<Instant>,
    chunks: Vec<Instant>,
    pub(super) last_event: Instant,
    streamed: bool,
    text: String,
    usage: Usage,
    account: Option<EngineAccount>,
    pub(super) finish: Option<String>,
    pub(super) failure: Option<Failure>,
    pub(super) cancelled: bool,
}

impl Trace {
    pub(super) fn new(label: Label, entry: usize, due: Instant) -> Self {
        let started = Instant::now();
        Self {
            label,
            entry,
            in_flight: 0,
            reconnected: false,
            due,
            started,
            sent: None,
            chunks: Vec::new(),
            last_event: started,
            streamed: true,
            text: String::new(),
            usage: Usage::default(),
            account: None,
            finish: None,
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
    fn deadline(&self, timeouts: &Timeouts) -> (Instant, &'static str, Span) {
        let (since, name, limit) = match self.sent {
            None => (self.started, "connect", timeouts.connect),
            Some(sent) if self.chunks.is_empty() && self.finish.is_none() => {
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
            Event::Output(_) if self.text.len() + 8 * self.chunks.len() > MAX_OUTPUT_BYTES => {
                self.failure = Some(Failure::new(
                    FailureKind::Protocol,
                    format!("the output passed {} MiB without ending", MAX_OUTPUT_BYTES >> 20),
                ));
            }
            Event::Output(text) => {
                self.chunks.push(at);
                self.text += &text;
            }
            Event::Whole(text) => {
                self.chunks.extend((!text.is_empty()).then_some(at));
                (self.streamed, self.text) = (false, text);
            }
            // Some servers send zeros until the last chunk. No prompt or output is really empty.
            Event::Usage(Usage { input, output, cached, hidden }) => {
                self.usage = Usage {
                    input: input.filter(|&count| count > 0).or(self.usage.input),
                    output: output.filter(|&count| count > 0).or(self.usage.output),
                    cached: cached.or(self.usage.cached),
                    hidden: hidden.or(self.usage.hidden),
                };
            }
            Event::Finished(reason) if matches!(&*reason.to_lowercase(), "abort" | "aborted" | "error") => {
                self.failure = Some(Failure::new(
                    FailureKind::Server,
                    format!("the server ended the request with finish reason `{reason}`"),
                ));
                self.finish = Some(reason);
            }
            Event::Finished(reason) => self.finish = Some(reason),
            Event::Failed(failure) => self.failure = Some(failure),
        }
    }

    /// A request succeeds only on evidence.
    fn conclude(&mut self) -> Option<Failure> {
        self.failure.take().or_else(|| match &self.finish {
            None => Some(Failure::new(
                FailureKind::Incomplete,
                format!("the reply ended without a finish reason, after {} output chunks", self.chunks.len()),
            )),
            Some(_) if self.chunks.is_empty() && self.usage.output.is_none() => {
                Some(Failure::new(FailureKind::Empty, "the reply finished with no output"))
            }
            Some(_) => None,
        })
    }

    /// Hashing and counting happen here, off the measuring path.
    pub fn into_record(
        mut self,
        case: &str,
        entry: &Entry,
        images: bool,
        origin: Instant,
        tokenizer: &Tokenizer,
    ) -> Result<Record> {
        let error = if self.cancelled { None } else { self.conclude() };
        let outcome = match error {
            Some(_) => Outcome::Failed,
            None if self.cancelled => Outcome::Cancelled,
            None => Outcome::Ok,
        };
        let output = match self.usage.output {
            Some(count) => Some((count, Counter::Server)),
            None if outcome == Outcome::Ok => Some((tokenizer.count(&self.text)? as u64, Counter::Tokenizer)),
            None => None,
        };
        let messages = if let Prompt::Chat(messages) = &entry.prompt { &messages[..] } else { &[] };
        let asked = Asked {
            input_tokens: entry.facts.input_length.into(),
            output_tokens: entry.output_length.into(),
            shared_tokens: entry.facts.shared_length.into(),
            messages: messages.len() as u32,
            media: images || messages.iter().any(Message::has_media),
        };
        // Thinking that came inside the text was not hidden, and then there are too many chunks for the rest.
        let visible = |hidden: u64| self.usage.output.unwrap_or(0).saturating_sub(hidden);
        let hidden_tokens = self.usage.hidden.filter(|&hidden| self.chunks.len() as u64 <= visible(hidden) + 1);
        let nanoseconds = |at: Instant| at.duration_since(origin).as_nanos() as u64;
        Ok(Record {
            case: case.into(),
            variant: None,
            repeat: self.label.repeat,
            shard: 0,
            entry: self.entry as u64,
            phase: self.label.phase,
            due_ns: nanoseconds(self.due),
            sent_ns: self.sent.map(nanoseconds),
            chunks_ns: self.chunks.into_iter().map(nanoseconds).collect(),
            done_ns: nanoseconds(self.last_event),
            in_flight: self.in_flight,
            reconnected: self.reconnected,
            streamed: self.streamed,
            asked,
            input_tokens: self.usage.input.unwrap_or(asked.input_tokens),
            input_counted_by: if self.usage.input.is_some() { Counter::Server } else { Counter::Tokenizer },
            output_tokens: output.map(|(count, _)| count),
            output_counted_by: output.map(|(_, counter)| counter),
            hidden_tokens,
            cached_tokens: self.usage.cached,
            engine: self.account,
            output_sha256: crate::digest::of_bytes(self.text.as_bytes()),
            finish_reason: self.finish,
            outcome,
            error,
        })
    }
}
