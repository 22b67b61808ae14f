//! The token counts that a target reports for a request.

/// The target's own token counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Usage {
    pub input: Option<u64>,
    /// All generated tokens, reasoning included.
    pub output: Option<u64>,
    /// The part of `input` that came from the prefix cache.
    pub cached: Option<u64>,
    /// The part of `output` that was reasoning, whether or not it was sent.
    pub reasoning: Option<u64>,
}
