//! Describes the activation buffers that ops read and write.

use super::experts::Routing;

/// An index into `Program::buffers`.
pub(in crate::engine) type BufferId = usize;

/// The shape of an activation buffer: `[rows, width]`.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Buffer {
    pub width: usize,
    pub rows: Rows,
    /// Whether the buffer stays f32 at any precision, because its values outgrow f16's range or accuracy.
    pub is_f32: bool,
}

/// Which tokens of a step have a row in a buffer. The serialized names are fields of the shaders' `Step`.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(in crate::engine) enum Rows {
    /// Every token has a row.
    Tokens,
    /// Only the tokens whose logits are wanted have a row.
    Sampled,
    /// Every token has a row for each expert that the latest `Route` op chose for it. The rows are ordered by expert,
    /// and then by token.
    Routed(#[serde(skip)] Routing),
}
