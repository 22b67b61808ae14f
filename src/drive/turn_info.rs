//! What the record of a turn says about its session, and the length of the history that it resent.
//!
//! Only the replies decide that length. It is worked out on the recorder's thread, which gets a session's turns in order.

use std::{
    sync::{Arc, OnceLock},
    time::Duration,
};

use crate::{
    error::Result,
    text::{Tokenizer, count_pieces},
};

/// A chat template puts at most this many tokens around a reply and the messages that follow it.
const MAX_MARKER_TOKENS: u64 = 32;

pub(super) struct TurnInfo {
    pub session_name: Arc<str>,
    /// The turn's place in its session, from 0.
    pub index: usize,
    pub turn_count: usize,
    pub think_time: Duration,
    pub history: Option<ResentHistory>,
    /// The turn's own counts, which are set when its record is made.
    pub counts: Arc<OnceLock<TurnCounts>>,
}

/// The token counts of a turn, from which the next turn's are worked out.
#[derive(Clone, Copy, Default)]
pub(super) struct TurnCounts {
    /// The prompt by the server's count, if it gave one.
    pub counted_prompt: u64,
    /// The prompt by the client's account.
    pub expected_prompt: u64,
    /// The texts of the prompt, without anything that a server adds.
    pub prompt_texts: u64,
    /// The output without the reasoning that the server counted apart.
    pub output: Option<u64>,
    pub output_bytes: usize,
}

/// The earlier turn that a turn resends, with its reply.
pub(super) struct ResentHistory {
    pub earlier_counts: Arc<OnceLock<TurnCounts>>,
    pub reply_text: String,
    /// A server writes the tools at the start of a prompt, so other tools make all of it new.
    pub has_same_tools: bool,
}

/// The length of a history in tokens.
#[derive(Clone, Copy)]
pub(super) struct HistoryLength {
    /// What the history should add to the server's count.
    pub expected: u64,
    /// Its texts, without anything that a server adds.
    pub texts: u64,
    /// What a cache without limits would hold of it.
    pub cacheable: u64,
}

impl ResentHistory {
    /// `new_tokens` is the length of the turn's own messages, and `server_count` that of its whole prompt.
    pub fn length(&self, new_tokens: u64, server_count: Option<u64>, tokenizer: &Tokenizer) -> Result<HistoryLength> {
        let earlier = self.earlier_counts.get().copied().unwrap_or_default();
        // If the server cut the earlier prompt short, the loss must add up over the turns, and not hide in its count.
        let earlier_prompt = match self.has_same_tools {
            true => earlier.counted_prompt.max(earlier.expected_prompt),
            false => earlier.prompt_texts,
        };
        let room_for_reply = server_count.map(|count| count.saturating_sub(earlier_prompt + new_tokens));
        let reply = self.reply_tokens(earlier, room_for_reply, tokenizer)?;
        Ok(HistoryLength {
            expected: earlier_prompt + reply,
            texts: earlier.prompt_texts + reply,
            cacheable: if self.has_same_tools { earlier.counted_prompt + reply } else { 0 },
        })
    }

    /// Returns the length of the resent reply. It may be shorter than the output, which also has reasoning and special
    /// tokens. `room` is what the server's count leaves for the reply and the template's markers.
    fn reply_tokens(&self, earlier: TurnCounts, room: Option<u64>, tokenizer: &Tokenizer) -> Result<u64> {
        // The usual reply is resent whole, and the server's count agrees. Tokenizing it would only take CPU time.
        if let Some((output, room)) = earlier.output.zip(room)
            && self.reply_text.len() == earlier.output_bytes
            && (output..=output + MAX_MARKER_TOKENS).contains(&room)
        {
            return Ok(output);
        }
        if tokenizer.has_vocabulary() {
            return Ok(tokenizer.count_tokens(&self.reply_text)? as u64);
        }
        let low_estimate = count_pieces(&self.reply_text) as u64;
        let Some(output) = earlier.output else { return Ok(low_estimate) };
        let by_share_of_bytes = output * self.reply_text.len() as u64 / earlier.output_bytes.max(1) as u64;
        Ok(room.unwrap_or(by_share_of_bytes).clamp(low_estimate.min(output), output))
    }
}
