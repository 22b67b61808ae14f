//! A row's place in its session, in the same form whatever the file's format.

use std::time::Duration;

use crate::workload::frozen_line::AssistantResponses;

/// A row's place in its session.
#[derive(Debug, Default, PartialEq)]
pub(in crate::workload) struct TurnFields {
    /// The `turn` of a frozen line, from 1.
    pub number: Option<u32>,
    /// Whether the row joins the history or is a whole prompt. The row's format decides that if it is `None`.
    pub responses: Option<AssistantResponses>,
    /// The indices of the turns that this one waits for. `None` stands for the turn before.
    pub waits_for: Option<Vec<u32>>,
    pub delay: Option<Duration>,
    pub chat: Option<ChatLink>,
    /// This is set if the row's length is that of a whole prompt, whose text is made from its blocks.
    pub blocks: Option<BlockLayout>,
}

/// The link of a row of Bailian's traces to the turn before it.
#[derive(Debug, PartialEq)]
pub(in crate::workload) struct ChatLink {
    pub id: Option<String>,
    /// A first turn has no parent.
    pub parent: Option<String>,
}

/// What the block ids of a row mean. `FrozenBlocks` describes the fields.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::workload) struct BlockLayout {
    pub size: u32,
    pub scope: u64,
    /// Only a frozen line has this.
    pub text_digest: Option<String>,
}

impl TurnFields {
    /// Whether these fields make the row a turn, even if no other row belongs to its session.
    pub(super) fn shows_session(&self) -> bool {
        let has_parent = self.chat.as_ref().is_some_and(|chat| chat.parent.is_some());
        let has_order = self.waits_for.is_some() || self.delay.is_some();
        has_parent || has_order || self.responses.is_some() || self.blocks.is_some()
    }
}
