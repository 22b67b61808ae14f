//! The result of a forward pass for one token: all of its logits, or only the largest.

/// The logits that follow one token.
#[derive(Clone, Copy)]
pub(in crate::engine) enum Logits<'a> {
    /// One logit for each id of the vocabulary.
    All(&'a [f32]),
    /// The result of the span's `Selection`, whose adjustments the logits already have.
    TopK {
        /// The candidates are in descending order of logit.
        candidates: &'a [Candidate],
        /// `ln Σ exp(logit − largest)` over the whole vocabulary. It is NaN if any logit is not finite.
        log_sum_exp: f32,
        /// The token that the selection's draw gave, if it had one.
        drawn: Option<Candidate>,
    },
}

/// A token id with its logit.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) struct Candidate {
    pub id: u32,
    pub logit: f32,
}
