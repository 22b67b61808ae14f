//! Builds steps with made-up tokens, without a scheduler.

use std::ops::Range;

use super::builder::NAN_TOKEN;
use crate::engine::program::{PAGE_SIZE, SnapshotPoint, Span, StateSlots, Step};

/// A KV cache in which the pages of the requests are interleaved, and run from the last page backwards.
#[derive(Clone, Copy)]
pub struct PageLayout {
    pub requests: usize,
    pub pages: usize,
}

impl PageLayout {
    /// Returns a step with one span for each pair of a request's number and its positions.
    pub fn step(self, spans: &[(usize, Range<usize>)]) -> Step {
        let mut step = Step::default();
        for (request, positions) in spans {
            let span = push_span(&mut step, *request, positions.clone());
            for index in 0..positions.end.div_ceil(PAGE_SIZE) {
                span.pages.push((self.pages - 1 - index * self.requests - request) as u32);
            }
        }
        step
    }
}

/// Returns a step for each token count, for a program without a KV cache.
///
/// Up to 11 tokens are spans of their own, so that the LM head also sees many different row counts. The exception is
/// three tokens, which make one span that samples nothing.
pub fn steps_with_token_counts(token_counts: &[usize]) -> Vec<Step> {
    let layout = PageLayout { requests: 1, pages: 8 };
    let mut steps = Vec::new();
    for &count in token_counts {
        let spans = if count <= 11 && count != 3 { vec![(0, 0..1); count] } else { vec![(0, 0..count)] };
        steps.push(layout.step(&spans));
    }
    steps
}

/// Returns a step in which each of so many requests has its first token.
pub fn single_token_step(requests: usize) -> Step {
    let spans: Vec<_> = (0..requests).map(|request| (request, 0..1)).collect();
    PageLayout { requests, pages: requests }.step(&spans)
}

/// One span of `recurrent_step`.
#[derive(Clone, Copy)]
pub struct RecurrentSpan {
    pub from: u32,
    pub to: u32,
    pub tokens: usize,
    /// The slot that receives the state after the span's second token.
    pub snapshot: Option<u32>,
}

pub fn recurrent_step(spans: &[RecurrentSpan]) -> Step {
    let mut step = Step::default();
    for &RecurrentSpan { from, to, tokens, snapshot } in spans {
        let span = push_span(&mut step, to as usize, 0..tokens);
        span.slots = StateSlots { from, to, snapshots: Vec::new() };
        if let Some(slot) = snapshot {
            span.slots.snapshots.push(SnapshotPoint { row: span.rows.start + 1, slot });
        }
    }
    step
}

/// Appends a span without pages or slots. Its tokens depend on the request and the position, and are never NaN.
fn push_span(step: &mut Step, request: usize, positions: Range<usize>) -> &mut Span {
    let rows = step.tokens.len()..step.tokens.len() + positions.len();
    for position in positions.clone() {
        step.tokens.push(((position * position + 7 * request) % NAN_TOKEN as usize) as u32);
    }
    // Two of the lengths that tests use stand for the spans that sample no token, or several.
    let sampled = match positions.len() {
        3 => 0,
        13 => 2,
        _ => 1,
    };
    step.spans.push(Span { rows, position: positions.start, sampled, ..Span::default() });
    step.spans.last_mut().unwrap()
}
