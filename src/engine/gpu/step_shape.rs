//! The counts that decide which kernels a step runs, and with how many workgroups.

use crate::engine::program::{Rows, Step};

/// The sizes of one step.
#[derive(Clone, Copy)]
pub(super) struct StepShape {
    pub tokens: usize,
    /// The number of tokens whose logits are wanted.
    pub sampled: usize,
    pub spans: usize,
    /// The number of largest logits that the device selects from each sampled row. It is zero if no span wants that.
    pub top_k: usize,
    /// The number of workgroups that share the context of one token and head in attention.
    pub kv_splits: usize,
}

impl StepShape {
    pub fn new(step: &Step, kv_splits: usize) -> Self {
        let sampled_spans = step.spans.iter().filter(|span| span.sampled > 0);
        Self {
            tokens: step.tokens.len(),
            sampled: step.row_count(Rows::Sampled),
            spans: step.spans.len(),
            top_k: sampled_spans.filter_map(|span| span.top_k).max().unwrap_or(0),
            kv_splits,
        }
    }
}
