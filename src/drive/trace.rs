//! Follows one request to its end, under the timeouts, and concludes whether it succeeded.

use tokio::time::{Instant, sleep_until};

use crate::{
    error::Result,
    record::{Asked, Counter, Outcome, Phase, Record},
    request::{Event, Failure, FailureKind, Usage},
    spec::{Span, Timeouts},
    target::Reply,
    text::Tokenizer,
    workload::Entry,
};

/// Which part of a run a request belongs to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    pub case: usize,
    pub repeat: u32,
    pub phase: Phase,
}

/// What was seen of one request.
pub(crate) struct Trace {
    pub label: Label,
    pub entry: usize,
    due: Instant,
    started: Instant,
    sent: Option<Instant>,
    chunks: Vec<Instant>,
    last_event: Instant,
    streamed: bool,
    text: String,
    usage: Usage,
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
            due,
            started,
            sent: None,
            chunks: Vec::new(),
            last_event: started,
            streamed: true,
            text: String::new(),
            usage: Usage::default(),
            finish: None,
            failure: None,
            cancelled: false,
        }
    }

    pub(super) async fn follow(&mut self, mut reply: impl Reply, timeouts: &Timeouts) {
        // One timer for the whole request. It moves only when it fires early or must fire sooner,
        // so a token costs no timer work.
        let mut timer = std::pin::pin!(sleep_until(self.deadline(timeouts).0));
        while self.failure.is_none() {
            let mut next = std::pin::pin!(reply.next());
            let event = loop {
                let (deadline, name, limit) = self.deadline(timeouts);
                if deadline < timer.deadline() || timer.is_elapsed() {
                    timer.as_mut().reset(deadline);
                }
                tokio::select! {
                    biased;
                    event = &mut next => break event,
                    () = &mut timer => if Instant::now() >= deadline {
                        break Some(timed_out(name, limit));
                    },
                }
            };
            let Some((at, event)) = event else { return };
            // A reply that never pauses would never let the timer fire.
            let (at, event) = if at > self.started + timeouts.request.0 {
                timed_out("request", timeouts.request)
            } else {
                (at, event)
            };
            self.note(at, event);
        }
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
            Event::Alive => {}
            Event::Output(text) => {
                self.chunks.push(at);
                self.text += &text;
            }
            Event::Whole(text) => {
                self.chunks.extend((!text.is_empty()).then_some(at));
                (self.streamed, self.text) = (false, text);
            }
            // Some servers send zeros until the last chunk. No prompt or output is really empty.
            Event::Usage(Usage { input, output, cached }) => {
                self.usage = Usage {
                    input: input.filter(|&count| count > 0).or(self.usage.input),
                    output: output.filter(|&count| count > 0).or(self.usage.output),
                    cached: cached.or(self.usage.cached),
                };
            }
            Event::Finished(reason) if matches!(&*reason.to_lowercase(), "abort" | "error") => {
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
    pub fn into_record(mut self, case: &str, entry: &Entry, origin: Instant, tokenizer: &Tokenizer) -> Result<Record> {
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
            streamed: self.streamed,
            asked: Asked { input_tokens: entry.input_length.into(), output_tokens: entry.output_length.into() },
            input_tokens: self.usage.input.unwrap_or(entry.input_length.into()),
            input_counted_by: if self.usage.input.is_some() { Counter::Server } else { Counter::Tokenizer },
            output_tokens: output.map(|(count, _)| count),
            output_counted_by: output.map(|(_, counter)| counter),
            cached_tokens: self.usage.cached,
            output_sha256: crate::digest::of_bytes(self.text.as_bytes()),
            finish_reason: self.finish,
            outcome,
            error,
        })
    }
}

fn timed_out(name: &str, limit: Span) -> (Instant, Event) {
    (Instant::now(), Event::Failed(Failure::new(FailureKind::Timeout, format!("`timeouts.{name}` of {limit} passed"))))
}
