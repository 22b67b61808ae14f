//! The counts that decide which kernels a step runs, and with how many workgroups.

use super::attention_plan::AttentionPlan;
use crate::engine::program::{Selection, Span, Step};

/// The sizes of one step. Steps of the same shape have the same dispatches.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct StepShape {
    pub tokens: usize,
    /// The number of tokens whose logits are wanted.
    pub sampled: usize,
    pub spans: usize,
    /// The number of spans that have one token.
    pub single_tokens: usize,
    /// The number of attention's tiles in the other spans.
    pub query_tiles: usize,
    /// The number of workgroups that share the context of one query in attention.
    pub kv_splits: usize,
    /// The sum of the tokens' contexts. It is rounded up to a power of two, so that it seldom changes.
    pub attended_keys: usize,
    /// The number of largest logits that the device selects from each sampled row. It is zero if no span wants that.
    pub top_k: usize,
    pub has_adjustments: bool,
    pub has_draws: bool,
}

/// What the shape of a step needs to know about one span.
struct SpanShape<'a> {
    position: usize,
    tokens: usize,
    sampled: usize,
    selection: Option<&'a Selection>,
}

impl<'a> SpanShape<'a> {
    fn of(span: &'a Span) -> Self {
        let selection = span.selection.as_ref().filter(|_| span.sampled > 0);
        Self { position: span.position, tokens: span.rows.len(), sampled: span.sampled, selection }
    }

    /// Guesses that a request which sampled a token decodes next, and that any other goes on with its prompt.
    fn next(self) -> Self {
        let position = self.position + self.tokens;
        if self.sampled == 1 { Self { position, tokens: 1, ..self } } else { Self { position, ..self } }
    }
}

impl StepShape {
    pub fn of(step: &Step, attention: &AttentionPlan) -> Self {
        Self::of_spans(step.spans.iter().map(SpanShape::of), attention)
    }

    /// Returns the shape of the step after this one, if no request arrives, ends, or comes to the end of its prompt.
    pub fn expected_after(step: &Step, attention: &AttentionPlan) -> Self {
        Self::of_spans(step.spans.iter().map(|span| SpanShape::of(span).next()), attention)
    }

    fn of_spans<'a>(spans: impl Iterator<Item = SpanShape<'a>>, attention: &AttentionPlan) -> Self {
        let mut shape = Self::default();
        let mut longest_context = 0;
        for span in spans {
            shape.tokens += span.tokens;
            shape.sampled += span.sampled;
            shape.spans += 1;
            if span.tokens == 1 {
                shape.single_tokens += 1;
            } else {
                shape.query_tiles += span.tokens.div_ceil(attention.prefill.tile_tokens);
            }
            let context = span.position + span.tokens;
            longest_context = longest_context.max(context);
            shape.attended_keys += span.tokens * context;
            if let Some(selection) = span.selection {
                shape.top_k = shape.top_k.max(selection.top_k);
                shape.has_adjustments |= !selection.adjustments.is_empty();
                shape.has_draws |= selection.draw.is_some();
            }
        }
        shape.attended_keys = shape.attended_keys.next_power_of_two();
        shape.kv_splits = attention.split_count(shape.single_tokens, shape.query_tiles, longest_context);
        shape
    }
}
