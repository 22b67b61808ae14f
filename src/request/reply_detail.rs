//! What a decoder tells of a reply beyond its timing, so that a session can resend the reply.

/// A detail of the chunk that was reported just before it.
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum ReplyDetail {
    /// Only this part of the chunk's text is the answer. The rest is reasoning, or belongs to tool calls.
    AnswerOnly(String),
    ToolCall(ToolCallPiece),
}

/// A whole tool call, or a piece of a streamed one. The fields that the piece lacks are empty.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct ToolCallPiece {
    /// The number by which a server tells apart the calls that it streams together.
    pub index: Option<u64>,
    pub id: String,
    pub name: String,
    pub arguments: String,
}
