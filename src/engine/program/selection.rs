//! Describes what a device may do with a row of logits in place of returning all of it.

/// The largest number of candidates that a device selects from a row of logits.
pub(in crate::engine) const MAX_TOP_K: usize = 128;
/// The largest number of a row's logits that a device adjusts.
pub(in crate::engine) const MAX_ADJUSTMENTS: usize = 4096;

/// The work on one row of logits. A device adjusts the row, and then selects from it and draws from it.
#[derive(Clone, Debug)]
pub(in crate::engine) struct Selection {
    /// No two adjustments have the same token.
    pub adjustments: Vec<LogitAdjustment>,
    /// The number of the largest logits that are wanted, which is at least one.
    pub top_k: usize,
    pub draw: Option<TokenDraw>,
}

/// The bias and the penalties of one token. `shaders/adjust_logits.wgsl` applies them as `apply` does.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct LogitAdjustment {
    pub id: u32,
    pub bias: f32,
    /// A positive logit is divided by this number, and a negative one is multiplied.
    pub repetition_penalty: f32,
    /// The sum of the presence and frequency penalties.
    pub output_penalty: f32,
}

/// A random draw from a whole row. The fields are those of `Sampling`.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct TokenDraw {
    pub temperature: f32,
    /// A value of one keeps every token.
    pub top_p: f32,
    pub min_p: f32,
    /// The token is the one at which the cumulative probability reaches this random share. The tokens count from the
    /// likeliest if `top_p` is below one, and otherwise from the lowest id.
    pub share: f32,
}

impl Selection {
    /// Returns the selection of the `top_k` largest logits as they are.
    pub fn largest(top_k: usize) -> Self {
        Self { adjustments: Vec::new(), top_k, draw: None }
    }
}

impl LogitAdjustment {
    /// Returns an adjustment that changes nothing.
    pub fn neutral(id: u32) -> Self {
        Self { id, bias: 0.0, repetition_penalty: 1.0, output_penalty: 0.0 }
    }

    pub fn apply(&self, logit: f32) -> f32 {
        let biased = logit + self.bias;
        let penalized = if biased > 0.0 { biased / self.repetition_penalty } else { biased * self.repetition_penalty };
        penalized - self.output_penalty
    }
}
