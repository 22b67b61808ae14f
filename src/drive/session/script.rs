//! All that is known of a session before it starts, from which the request of each turn is built.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use crate::{
    drive::{
        reply::Reply,
        request_state::EntryInfo,
        turn_info::{ResentHistory, TurnCounts},
    },
    error::Result,
    record::RequestedLengths,
    request::Prompt,
    target::{CacheResetOutcome, SessionTurn, Target},
    text::Tokenizer,
    workload::{Entry, Salter, Session},
};

/// A turn with up to this many new tokens takes less time to build than to hand to another thread.
const MAX_QUICK_TOKENS: u32 = 4096;

/// One session of one phase.
pub(crate) struct SessionScript {
    /// The session's entry, without its prompt.
    pub entry: Entry,
    pub session: Arc<Session>,
    /// There is one for each turn of `session`.
    pub turns: Vec<PlannedTurn>,
    /// The session's index in the population.
    pub index: usize,
    /// The name that its records have.
    pub name: Arc<str>,
    /// The id that its requests carry.
    pub id: String,
    pub routing_position: usize,
    pub cache_reset: CacheResetOutcome,
    /// The salt that makes its prompts new to the server, if they need one.
    pub salt: Option<u64>,
    /// This is set if the salt also goes into prompts that are not made of blocks.
    pub text_salter: Option<TextSalter>,
}

pub(crate) struct PlannedTurn {
    /// Its lengths leave out any history.
    pub entry: EntryInfo,
    /// The pause before it in this phase.
    pub think_time: Duration,
}

pub(crate) struct TextSalter {
    pub salter: Arc<Salter>,
    pub tokenizer: Arc<Tokenizer>,
}

/// A turn that has been answered, as the turns that continue it need it.
pub(super) struct AnsweredTurn<R> {
    pub request: R,
    pub lengths: RequestedLengths,
    pub reply: Reply,
    pub counts: Arc<OnceLock<TurnCounts>>,
}

/// A turn that is ready to be sent.
pub(super) struct BuiltTurn<R> {
    pub request: R,
    pub lengths: RequestedLengths,
    pub history: Option<ResentHistory>,
}

impl SessionScript {
    /// Returns whether a later turn resends the prompt and the reply of this one.
    pub(super) fn is_continued(&self, index: usize) -> bool {
        self.session.turns[index + 1..].iter().any(|turn| turn.continued_turn() == Some(index))
    }

    /// Returns whether building a turn is so little work that a thread which reads sockets may do it.
    pub(super) fn is_quick_to_build<T: Target>(&self, index: usize) -> bool {
        let turn = &self.session.turns[index];
        let Some(earlier) = turn.continued_turn() else { return false };
        let new_tokens = turn.input_length.saturating_add(self.session.turns[earlier].output_length);
        // The embedded engine tokenizes the whole history.
        T::IS_REMOTE && new_tokens <= MAX_QUICK_TOKENS && !self.turns[index].entry.lengths.media
    }

    /// Builds the turn at `index`. `earlier` is the turn that it continues, if there is one.
    pub(super) fn build<T: Target>(
        &self,
        target: &T,
        index: usize,
        earlier: Option<&AnsweredTurn<T::Request>>,
    ) -> Result<BuiltTurn<T::Request>> {
        let turn = &self.session.turns[index];
        let mut entry = self.entry.turn_as_entry(turn, turn.own_prompt(self.salt));
        let mut lengths = self.turns[index].entry.lengths;
        let mut history = None;
        if let Some((earlier, earlier_index)) = earlier.zip(turn.continued_turn()) {
            let messages = earlier.reply.followed_by(entry.prompt.messages(), index);
            lengths.messages = earlier.lengths.messages + messages.len() as u32;
            lengths.media |= earlier.lengths.media;
            lengths.tools |= earlier.lengths.tools || messages[0].more.contains_key("tool_calls");
            entry.prompt = Prompt::Chat(messages);
            let earlier_extra = self.session.turns[earlier_index].extra.as_ref();
            history = Some(ResentHistory {
                earlier_counts: earlier.counts.clone(),
                reply_text: earlier.reply.resent_text(),
                has_same_tools: earlier_extra.and_then(|extra| extra.get("tools")) == entry.extra_field("tools"),
            });
        } else {
            if let Some((text_salter, salt)) = self.text_salter.as_ref().zip(self.salt)
                && !turn.has_blocks()
            {
                entry = text_salter.salter.apply(&entry, salt, &text_salter.tokenizer)?;
            }
            if self.is_continued(index) && matches!(entry.prompt, Prompt::Text(_)) {
                entry.prompt = Prompt::Chat(entry.prompt.to_messages().into_owned());
            }
            lengths.messages = lengths.messages.max(entry.prompt.messages().len() as u32);
        }

        let request = target.prepare_turn(&SessionTurn {
            entry: &entry,
            earlier: earlier.map(|earlier| &earlier.request),
            turn_index: index,
            session_index: self.index,
            session_id: &self.id,
            routing_position: self.routing_position,
            cache_reset: &self.cache_reset,
        })?;
        Ok(BuiltTurn { request, lengths, history })
    }
}
