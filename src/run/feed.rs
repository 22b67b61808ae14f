//! Turns the entries of a phase into the requests and the sessions that the load loop starts.
//!
//! Most phases are prepared whole before their clock starts. A longer one is kept a fixed number of items ahead, so
//! that memory does not grow with the number of requests.

use std::{sync::Arc, thread, time::Duration};

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use rayon::prelude::*;

use super::{
    output_checks,
    phase_spec::{NumberedEntry, PhaseSpec},
    workload::Workload,
};
use crate::{
    drive::{
        EntryInfo, Feed, FeedItem, PlannedTurn, PreparedRequest, QueuedSession, ReplyRules, SessionScript, TextSalter,
    },
    error::Result,
    random,
    record::Phase,
    request::Prompt,
    spec::{Pace, Settings},
    target::Target,
    workload::{Entry, Session, Turn},
};

/// The characters of a session's name that its id has in percent-encoding.
const ENCODED_IN_ID: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');
/// An id has at most this many bytes of the encoded name, since servers limit the size of a header.
const MAX_NAME_BYTES_IN_ID: usize = 96;
/// This many items are kept ready, beyond those that start at once.
const ITEMS_AHEAD: usize = 16_384;
/// A feed that is half empty is filled this many items at a time, on all cores.
const CATCH_UP_ITEMS: usize = 256;
/// A full feed is looked at this often.
const REFILL_INTERVAL: Duration = Duration::from_millis(10);

pub(super) struct FeedBuilder<'a, 'b, T> {
    pub target: &'a T,
    /// The settings of the target's variant.
    pub spec: &'a Settings,
    pub workload: &'a Workload,
    pub phase: &'a PhaseSpec<'b>,
    /// The number of items that start together when the phase does.
    pub first_wave: usize,
}

impl<T: Target> FeedBuilder<'_, '_, T> {
    /// Fills the feed before the phase's clock starts, with the first entries of `indices`.
    pub fn fill(&self, feed: &Feed<T::Request>, indices: &mut impl Iterator<Item = usize>) -> Result<()> {
        self.add_on_all_cores(feed, indices.take(self.capacity()))
    }

    /// Prepares the remaining entries as the load loop makes room for them, until the feed is closed.
    pub fn keep_filled(&self, feed: &Feed<T::Request>, mut indices: impl Iterator<Item = usize>) -> Result<()> {
        while let Some(index) = indices.next() {
            while feed.ready_count() >= self.capacity() && !feed.is_closed() {
                thread::park_timeout(REFILL_INTERVAL);
            }
            if feed.is_closed() {
                break;
            }
            self.add_item(feed, index)?;
            if feed.ready_count() > self.capacity() / 2 {
                // On a shared core, the measuring thread goes first.
                thread::yield_now();
            } else {
                self.add_on_all_cores(feed, indices.by_ref().take(CATCH_UP_ITEMS))?;
            }
        }
        Ok(())
    }

    fn capacity(&self) -> usize {
        self.first_wave + ITEMS_AHEAD
    }

    fn add_on_all_cores(&self, feed: &Feed<T::Request>, indices: impl Iterator<Item = usize>) -> Result<()> {
        indices.collect::<Vec<_>>().into_par_iter().try_for_each(|index| self.add_item(feed, index))
    }

    fn add_item(&self, feed: &Feed<T::Request>, index: usize) -> Result<()> {
        feed.add(index, self.item((self.phase.entry_at)(index))?);
        Ok(())
    }

    fn item(&self, numbered: NumberedEntry) -> Result<FeedItem<T::Request>> {
        let Some(session) = &numbered.entry.details.session else { return self.request(numbered) };
        // A probe is one request, so it sends only the first turn.
        if self.phase.id.phase == Phase::Probe {
            let turn = &session.turns[0];
            let entry = &numbered.entry.turn_as_entry(turn, turn.own_prompt(None));
            return self.request(NumberedEntry { entry, ..numbered });
        }
        Ok(FeedItem::Session(Arc::new(QueuedSession::new(self.script(numbered, session)?))))
    }

    fn request(&self, numbered: NumberedEntry) -> Result<FeedItem<T::Request>> {
        let NumberedEntry { index, routing_position, entry } = numbered;
        let cache_reset = self.phase.cache_reset;
        let mut request = match self.phase.prompt_salt {
            Some(salt) if entry.metadata.is_generated => {
                self.target.prepare(&self.workload.salted(entry, salt)?, index, cache_reset)?
            }
            _ => self.target.prepare(entry, index, cache_reset)?,
        };
        self.target.set_routing_position(&mut request, routing_position);
        let entry = self.entry_info(entry, self.workload.first_line(index))?;
        Ok(FeedItem::Request(Box::new(PreparedRequest { request, entry })))
    }

    fn entry_info(&self, entry: &Entry, line: usize) -> Result<EntryInfo> {
        let lengths = self.workload.requested_lengths(entry, self.spec);
        // The other phases have a job that needs their replies.
        let cancel = self.spec.request.cancel.filter(|_| self.phase.id.phase == Phase::Measured);
        let abandon_after = cancel.and_then(|cancel| cancel.abandon_after(self.spec.seed, line));
        let reply_rules = self.reply_rules(entry)?.map(Arc::new);
        Ok(EntryInfo {
            line,
            lengths,
            abandon_after,
            class: entry.details.class.as_deref().map(Arc::from),
            reply_rules,
        })
    }

    fn reply_rules(&self, entry: &Entry) -> Result<Option<ReplyRules>> {
        if self.phase.id.phase != Phase::Measured {
            return Ok(None);
        }
        let rules = output_checks::reply_rules(entry, self.spec, &self.workload.schemas)?;
        Ok(rules.or_else(|| self.phase.saves_outputs.then(ReplyRules::default)))
    }

    fn script(&self, numbered: NumberedEntry, session: &Arc<Session>) -> Result<SessionScript> {
        let NumberedEntry { index, routing_position, entry } = numbered;
        let first_line = self.workload.first_line(index);
        let mut turns = Vec::with_capacity(session.turns.len());
        let mut text_salter = None;
        for (turn_index, turn) in session.turns.iter().enumerate() {
            let turn_entry = entry.turn_as_entry(turn, turn.prompt_unless_blocks());
            let mut info = self.entry_info(&turn_entry, first_line + turn_index)?;
            if let Some(&awaited) = turn.waits_for.first()
                && info.lengths.media
            {
                // With media there is no ideal reuse, which would say what the turn repeats of the one before.
                info.lengths.shared_tokens = session.turns[awaited as usize].input_length.into();
            }
            info.lengths.shared_tokens = info.lengths.shared_tokens.min(info.lengths.input_tokens);
            if turn.has_blocks() || turn.continued_turn().is_some() {
                // The calibration had another number of messages, or may have had.
                info.lengths.added_tokens = None;
            } else if let Some(salt) = self.phase.prompt_salt.filter(|_| entry.metadata.is_generated) {
                // A prompt that cannot be salted must stop the run, and not fail as a request.
                self.workload.salted(&turn_entry, salt)?;
                let salter = self.workload.salter()?.clone();
                text_salter = Some(TextSalter { salter, tokenizer: self.workload.tokenizer.clone() });
            }
            turns.push(PlannedTurn { entry: info, think_time: self.think_time(turn) });
        }
        Ok(SessionScript {
            entry: entry.turn_as_entry(&session.turns[0], Prompt::Text(String::new())),
            session: session.clone(),
            turns,
            index,
            name: entry.session_id.as_str().into(),
            id: unique_session_id(&entry.session_id),
            routing_position,
            cache_reset: self.phase.cache_reset.clone(),
            salt: self.phase.prompt_salt,
            text_salter,
        })
    }

    fn think_time(&self, turn: &Turn) -> Duration {
        match self.phase.pace {
            // A warm-up has no duration, so long pauses would hold up the run.
            _ if self.phase.id.phase != Phase::Measured => Duration::ZERO,
            Pace::Trace { trace, .. } => turn.think_time.div_f64(trace.speed),
            Pace::Closed { .. } | Pace::Open { .. } | Pace::Ramp { .. } => turn.think_time,
        }
    }
}

/// Returns the session's name as a header can carry it, with a random ending. A router that remembers sessions must
/// not take this one for that of another case, repeat, shard or run.
fn unique_session_id(name: &str) -> String {
    let mut encoded = utf8_percent_encode(name, ENCODED_IN_ID).to_string();
    encoded.truncate(MAX_NAME_BYTES_IN_ID);
    format!("{encoded}-{:016x}", random::unseeded_u64())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_is_valid_in_a_header_whatever_the_name() {
        let id = unique_session_id("a b\r\né");
        assert!(id.starts_with("a%20b%0D%0A%C3%A9-"), "{id}");
        assert_ne!(id, unique_session_id("a b\r\né"));
        assert!(unique_session_id(&"é".repeat(9000)).len() < 128);
    }
}
