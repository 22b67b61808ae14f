//! The text of a reply that has ended, divided into its parts.

use super::{checks::ExpectedAnswer, reply_detail::ToolCallPiece};

/// What a reply said, and what it was to say.
pub(crate) struct ReplyText {
    /// The text that is neither reasoning nor a tool call.
    pub answer: String,
    pub reasoning: String,
    pub tool_calls: Vec<ToolCallPiece>,
    /// This is set if the `accuracy` check applies to the request.
    pub expected_answer: Option<ExpectedAnswer>,
}
