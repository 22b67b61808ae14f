//! Describes the activation buffers and the state tensors that ops read and write.

/// An index into `Program::buffers`.
pub(in crate::engine) type BufferId = usize;

/// The index of one tensor of a recurrent model's state.
pub(in crate::engine) type StateId = usize;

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

/// The sizes of a mixture of experts, which all of a model's layers share. The shader templates read these fields by
/// name.
#[derive(Clone, Copy, PartialEq, Eq, serde::Serialize)]
pub(in crate::engine) struct Routing {
    pub experts: usize,
    /// The number of experts that each token chooses.
    pub per_token: usize,
}
