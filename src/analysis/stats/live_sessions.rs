//! Follows each session through its records, and says when it starts and how it ends. It holds only unfinished sessions.

use std::{collections::HashMap, ops::Range};

use crate::record::{Outcome, Record};

/// Something that happened to a session.
#[derive(Clone, Copy)]
pub(super) enum SessionEvent {
    Started,
    Ended {
        ending: Ending,
        at_ns: u64,
    },
    /// The duration passed while the session still had turns to send.
    CutOff {
        unsent_turns: u32,
        at_ns: u64,
    },
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Ending {
    /// Every turn succeeded. The time is the session's sample of `session_ms`.
    Completed {
        busy_ns: u64,
    },
    Failed,
    Abandoned,
}

/// Why a turn was never sent.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum SkipCause {
    Failure,
    ClientLeft,
}

/// What one record shows about its session.
pub(super) struct SessionUpdate {
    pub events: Vec<SessionEvent>,
    /// The session's first record. A session belongs to the groups and the selections of that request.
    pub first_record: Record,
    /// What has ended the session, which matters only if the record is of a skipped turn.
    pub skip_cause: SkipCause,
}

#[derive(Default)]
pub(super) struct LiveSessions {
    sessions: HashMap<SessionKey, LiveSession>,
}

/// Names may repeat, so a session is known by its first line in the population.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct SessionKey {
    repeat: u32,
    first_line: u64,
}

struct LiveSession {
    first_record: Record,
    seen_turns: u32,
    first_sent_ns: u64,
    /// The time from when each successful turn was due to the end of its reply.
    busy_spans_ns: Vec<Range<u64>>,
    has_ended: bool,
    has_failed: bool,
}

impl LiveSessions {
    /// Takes a measured record, in the order in which the requests ended. A lone request is a session of one turn.
    pub fn add(&mut self, record: &Record) -> SessionUpdate {
        let earlier_turns = record.turn.unwrap_or(1).saturating_sub(1);
        let turns = record.session_turns.unwrap_or(1);
        let key = SessionKey { repeat: record.repeat, first_line: record.entry.saturating_sub(earlier_turns.into()) };
        let session = self.sessions.entry(key).or_insert_with(|| LiveSession::new(record));

        let mut events = Vec::new();
        if session.seen_turns == 0 {
            events.push(SessionEvent::Started);
        }
        if record.outcome == Outcome::CutOff {
            let unsent_turns = turns.saturating_sub(session.seen_turns);
            events.push(SessionEvent::CutOff { unsent_turns, at_ns: record.done_ns });
            session.seen_turns = turns;
        } else if let Some(ending) = session.add(record, turns) {
            events.push(SessionEvent::Ended { ending, at_ns: record.done_ns });
        }
        let skip_cause = if session.has_failed { SkipCause::Failure } else { SkipCause::ClientLeft };
        let update = SessionUpdate { events, first_record: session.first_record.clone(), skip_cause };
        if session.seen_turns >= turns {
            self.sessions.remove(&key);
        }
        update
    }
}

impl LiveSession {
    fn new(record: &Record) -> Self {
        Self {
            first_record: Record { chunks_ns: Vec::new(), ..record.clone() },
            seen_turns: 0,
            first_sent_ns: u64::MAX,
            busy_spans_ns: Vec::new(),
            has_ended: false,
            has_failed: false,
        }
    }

    /// Returns the session's ending if this record decides it.
    fn add(&mut self, record: &Record, turns: u32) -> Option<Ending> {
        self.seen_turns += 1;
        self.has_failed |= record.outcome == Outcome::Failed;
        if self.has_ended {
            return None;
        }
        let ending = match record.outcome {
            Outcome::Ok => {
                self.first_sent_ns = self.first_sent_ns.min(record.sent_ns.unwrap_or(record.due_ns));
                self.busy_spans_ns.push(record.due_ns..record.done_ns);
                if self.seen_turns < turns {
                    return None;
                }
                Ending::Completed { busy_ns: self.busy_ns() }
            }
            Outcome::Abandoned => Ending::Abandoned,
            _ => Ending::Failed,
        };
        self.has_ended = true;
        self.has_failed |= ending == Ending::Failed;
        Some(ending)
    }

    /// Returns the time since the first send during which any turn was due or in flight. Overlapping turns count once.
    fn busy_ns(&mut self) -> u64 {
        self.busy_spans_ns.sort_unstable_by_key(|span| span.start);
        let mut counted_until_ns = self.first_sent_ns;
        let mut busy_ns = 0;
        for span in &self.busy_spans_ns {
            busy_ns += span.end.saturating_sub(span.start.max(counted_until_ns));
            counted_until_ns = counted_until_ns.max(span.end);
        }
        busy_ns
    }
}

#[cfg(test)]
impl LiveSessions {
    pub fn count(&self) -> usize {
        self.sessions.len()
    }
}
