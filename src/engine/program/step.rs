//! The work of one forward pass, and what comes of it.

use std::ops::Range;

use super::{PAGE, Rows};

/// The most candidates that a device picks out of a row of logits.
pub(in crate::engine) const MOST_CANDIDATES: usize = 128;

/// Flat tokens, cut into spans.
#[derive(Debug, Default)]
pub(in crate::engine) struct Step {
    pub tokens: Vec<u32>,
    pub spans: Vec<Span>,
    /// Pages of the KV cache to copy, `(from, to)`, in order and before any op.
    pub copies: Vec<(u32, u32)>,
}

/// Consecutive tokens of one request.
#[derive(Debug, Default)]
pub(in crate::engine) struct Span {
    /// Its tokens in the step.
    pub rows: Range<usize>,
    /// The position of the first in its request.
    pub position: usize,
    /// How many of its last tokens have their logits wanted.
    pub sampled: usize,
    /// If only this many of the largest logits are of use, a device may keep the rest.
    pub candidates: Option<usize>,
    /// A transformer's pages, up to that of the span's last token.
    pub pages: Vec<u32>,
    pub slots: StateSlots,
}

/// Where a recurrent model keeps a span's state. No slot that a step writes is read by another span.
#[derive(Debug, Default)]
pub(in crate::engine) struct StateSlots {
    /// Holds the state before the first token.
    pub from: u32,
    /// Receives the state after the last.
    pub to: u32,
    /// Rows of the step after which the state is saved, and the slot for each.
    pub snapshots: Vec<(usize, u32)>,
}

/// What follows one token.
#[derive(Clone, Copy)]
pub(in crate::engine) enum Logits<'a> {
    All(&'a [f32]),
    /// The largest, best first, and `ln Σ exp(logit − best)` over all: NaN if any is not finite.
    Best(&'a [Candidate], f32),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) struct Candidate {
    pub id: u32,
    pub logit: f32,
}

impl StateSlots {
    pub fn snapshot(&self, row: usize) -> Option<u32> {
        self.snapshots.iter().find(|(after, _)| *after == row).map(|(_, slot)| *slot)
    }
}

impl Step {
    pub fn sampled_rows(&self) -> impl Iterator<Item = usize> {
        self.spans.iter().flat_map(|span| span.rows.end - span.sampled..span.rows.end)
    }

    pub fn count(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.tokens.len(),
            Rows::Sampled => self.spans.iter().map(|span| span.sampled).sum(),
        }
    }

    /// In a transformer, each token's position in its request and its place in the cache.
    pub fn places(&self) -> impl Iterator<Item = (usize, usize)> {
        self.spans.iter().filter(|span| !span.pages.is_empty()).flat_map(|span| {
            (span.position..span.position + span.rows.len())
                .map(|at| (at, span.pages[at / PAGE] as usize * PAGE + at % PAGE))
        })
    }
}
