//! Accumulates the events of one request while it is in flight.

use std::{sync::Arc, time::Duration};

use tokio::time::Instant;

use super::{
    inspection::{Inspection, ReplyRules},
    output::{ChunkKind, ReceivedOutput},
    phase::PhaseId,
    reply::Reply,
    turn_info::TurnInfo,
};
use crate::{
    record::RequestedLengths,
    request::{BatchReply, Destination, EngineRequestStats, Event, Failure, FailureKind, Finish, FinishKind, Usage},
};

/// The limit on the memory of one request's output, so that a server which never stops cannot take all there is.
const MAX_OUTPUT_BYTES: usize = 64 << 20;

/// What the record of a request says about its entry.
#[derive(Clone, Debug, Default)]
pub(crate) struct EntryInfo {
    /// The request's line in the frozen population, from 0.
    pub line: usize,
    pub lengths: RequestedLengths,
    /// The client leaves this long after it has sent the request.
    pub abandon_after: Option<Duration>,
    pub class: Option<Arc<str>>,
    /// This is set if the reply's text is checked or saved.
    pub reply_rules: Option<Arc<ReplyRules>>,
}

/// Everything that has been seen of one request.
pub(crate) struct RequestState {
    pub(super) phase: PhaseId,
    pub(super) entry: EntryInfo,
    /// This is set if the request is a turn of a session.
    pub(super) turn: Option<Box<TurnInfo>>,
    /// The number of requests in flight when this one started, itself included.
    pub(super) in_flight: u32,
    pub(super) destination: Destination,

    /// When the load model wanted the request sent.
    pub(super) due_at: Instant,
    /// When the client got to it.
    pub(super) started_at: Instant,
    pub(super) sent_at: Option<Instant>,
    /// When the finish reason, or the reply to a batch, arrived.
    pub(super) finished_at: Option<Instant>,
    pub(super) last_event_at: Instant,

    pub(super) output: ReceivedOutput,
    /// The reply is collected only if a later turn resends it.
    pub(super) reply: Option<Box<Reply>>,
    /// This is set if the entry has `reply_rules`. The recorder takes it.
    pub inspection: Option<Box<Inspection>>,
    pub(super) batch_reply: Option<BatchReply>,
    pub(super) usage: Usage,
    pub(super) engine_stats: Option<EngineRequestStats>,
    pub(super) finish: Option<Finish>,
    pub(super) failure: Option<Failure>,
    pub(super) is_streamed: bool,
    pub(super) is_reasoning_withheld: bool,
    pub(super) was_reconnected: bool,
    /// An interrupt ended the request before its reply did.
    pub(super) was_cancelled: bool,
    /// The client left before the reply had ended.
    pub(super) was_abandoned: bool,
    /// This is set if the request is a turn that was never sent.
    pub(super) unsent: Option<UnsentTurn>,
}

/// Why a turn was never sent.
#[derive(Clone, Copy)]
pub(super) enum UnsentTurn {
    /// An earlier turn did not succeed.
    Skipped,
    /// It was due after the phase's duration.
    CutOff,
}

impl RequestState {
    pub(super) fn new(phase: PhaseId, entry: EntryInfo, due_at: Instant) -> Self {
        let now = Instant::now();
        let is_streamed = entry.lengths.batch.is_none();
        let inspection = entry.reply_rules.clone().map(|rules| Box::new(Inspection::new(rules)));
        Self {
            phase,
            entry,
            turn: None,
            in_flight: 0,
            destination: Destination::default(),
            due_at,
            started_at: now,
            sent_at: None,
            finished_at: None,
            last_event_at: now,
            output: ReceivedOutput::default(),
            reply: None,
            inspection,
            batch_reply: None,
            usage: Usage::default(),
            engine_stats: None,
            finish: None,
            failure: None,
            is_streamed,
            is_reasoning_withheld: false,
            was_reconnected: false,
            was_cancelled: false,
            was_abandoned: false,
            unsent: None,
        }
    }

    /// Adds an event that happened at the time `at`.
    pub(super) fn apply(&mut self, at: Instant, mut event: Event) {
        self.last_event_at = at;
        // On the Responses route, llama.cpp calls a reply `completed` even if its limit cut it off.
        if let Event::Finished(finish) = &mut event
            && finish.reason == "completed"
            && self.usage.output.is_some_and(|tokens| tokens >= self.entry.lengths.output_tokens)
        {
            finish.kind = FinishKind::AtLimit;
        }
        if let Some(reply) = &mut self.reply {
            reply.add(&event);
        }
        if let Some(inspection) = &mut self.inspection {
            inspection.add(&event);
        }
        match event {
            Event::Routed(destination) => self.destination = destination,
            Event::Sent => self.sent_at = Some(at),
            Event::Reconnected => {
                self.was_reconnected = true;
                self.sent_at = None;
            }
            Event::Heartbeat | Event::Detail(_) => {}
            Event::Text(text) | Event::ToolCall(text) => self.add_chunk(at, ChunkKind::Answer, &text),
            Event::Reasoning(text) => self.add_chunk(at, ChunkKind::Reasoning, &text),
            Event::ReasoningWithheld => self.is_reasoning_withheld = true,
            // A blank chunk after the finish reason only carries the usage.
            Event::BlankChunk if self.finish.is_some() => {}
            Event::BlankChunk => self.add_chunk(at, ChunkKind::Blank, ""),
            Event::WholeReply(text) => {
                self.is_streamed = false;
                if !text.is_empty() {
                    self.add_chunk(at, ChunkKind::Answer, &text);
                }
            }
            Event::BatchReply(reply) => {
                self.batch_reply = Some(reply);
                self.finished_at = Some(at);
            }
            Event::Usage(usage) => self.update_usage(usage),
            Event::EngineStats(stats) => self.engine_stats = Some(stats),
            Event::Finished(finish) => {
                if finish.kind == FinishKind::Failure {
                    self.failure = Some(ended_by_server(&finish));
                }
                self.finish = Some(finish);
                self.finished_at = Some(at);
            }
            Event::Failed(failure) => self.failure = Some(failure),
        }
    }

    /// Returns whether the session of a turn that has ended goes on. It takes no tokenizer, so it is quick.
    pub(super) fn settle_turn(&mut self) -> bool {
        if self.was_cancelled || self.was_abandoned || self.failure.is_some() {
            return false;
        }
        let Some(finish) = &self.finish else { return false };
        let proven_tokens = self.usage.output.unwrap_or(self.output.token_chunk_count as u64);
        if proven_tokens > 0 && finish.kind == FinishKind::Unknown && proven_tokens < self.entry.lengths.output_tokens {
            // A tokenizer might count more, but the record must agree with the end of the session.
            self.failure = Some(ended_by_server(finish));
            return false;
        }
        proven_tokens > 0
    }

    fn add_chunk(&mut self, at: Instant, kind: ChunkKind, text: &str) {
        if self.output.memory_bytes() > MAX_OUTPUT_BYTES {
            let message = format!("the output passed {} MiB without ending", MAX_OUTPUT_BYTES >> 20);
            self.failure = Some(Failure::new(FailureKind::Protocol, message));
        } else {
            self.output.push(at, kind, text);
        }
    }

    /// Keeps the latest of each count. Some servers send zeros until the last chunk, and no prompt or output is
    /// really empty, so those zeros are ignored.
    pub(super) fn update_usage(&mut self, latest: Usage) {
        self.usage = Usage {
            input: latest.input.filter(|&count| count > 0).or(self.usage.input),
            output: latest.output.filter(|&count| count > 0).or(self.usage.output),
            cached: latest.cached.or(self.usage.cached),
            reasoning: latest.reasoning.or(self.usage.reasoning),
        };
    }
}

/// Returns the failure of a request whose finish reason is not a success.
pub(super) fn ended_by_server(finish: &Finish) -> Failure {
    Failure::new(FailureKind::Server, format!("the server ended the request with finish reason `{}`", finish.reason))
}
