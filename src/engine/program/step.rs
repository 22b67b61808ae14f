//! The input of one forward pass: the tokens of several requests, and where each request keeps its cache or state.

use std::ops::Range;

use super::{buffer::Rows, selection::Selection};

/// The number of tokens in one page of the KV cache.
pub(in crate::engine) const PAGE_SIZE: usize = 32;

/// The work of one forward pass: a flat list of tokens, cut into one span for each request.
#[derive(Debug, Default)]
pub(in crate::engine) struct Step {
    pub tokens: Vec<u32>,
    /// The spans are not empty, and cover the tokens in order.
    pub spans: Vec<Span>,
    /// The pages are copied in order, before any op runs.
    pub page_copies: Vec<PageCopy>,
}

/// A copy of one page of the KV cache onto another.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) struct PageCopy {
    pub from: u32,
    pub to: u32,
}

/// Consecutive tokens of one request.
#[derive(Debug, Default)]
pub(in crate::engine) struct Span {
    /// The indices of the span's tokens in the step.
    pub rows: Range<usize>,
    /// The position of the span's first token in its request.
    pub position: usize,
    /// The number of tokens at the end of the span whose logits are wanted.
    pub sampled: usize,
    /// If this is set, the span samples one token, and a device may return only what this selects from its logits.
    pub selection: Option<Selection>,
    /// In a model with a KV cache, the request's page table, up to the page of the span's last token.
    pub pages: Vec<u32>,
    /// In a model with a recurrent state, the slots that hold the request's.
    pub slots: StateSlots,
}

/// Where a recurrent model keeps a span's state. No slot that a step writes is read by another span.
#[derive(Debug, Default)]
pub(in crate::engine) struct StateSlots {
    /// The slot that holds the state before the span's first token.
    pub from: u32,
    /// The slot that receives the state after the span's last token. It may be the same as `from`.
    pub to: u32,
    pub snapshots: Vec<SnapshotPoint>,
}

/// A point in a span at which a recurrent model's state is saved.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct SnapshotPoint {
    /// The row of the step after which the state is saved.
    pub row: usize,
    /// The slot that receives the state.
    pub slot: u32,
}

/// Where a transformer's token lies in its request and in the KV cache.
#[derive(Clone, Copy)]
pub(in crate::engine) struct TokenLocation {
    pub position: usize,
    /// The token's page times the page size, plus its offset in that page.
    pub cache_slot: usize,
}

impl Step {
    /// Returns the indices of the tokens whose logits are wanted.
    pub fn sampled_rows(&self) -> impl Iterator<Item = usize> {
        self.spans.iter().flat_map(|span| span.rows.end - span.sampled..span.rows.end)
    }

    /// Returns the selection of each sampled row, or `None` for a row that is wanted whole.
    pub fn row_selections(&self) -> impl Iterator<Item = Option<&Selection>> {
        self.spans.iter().flat_map(|span| std::iter::repeat_n(span.selection.as_ref(), span.sampled))
    }

    /// Returns the number of rows that a buffer of this kind has in this step.
    pub fn row_count(&self, rows: Rows) -> usize {
        match rows {
            Rows::Tokens => self.tokens.len(),
            Rows::Sampled => self.spans.iter().map(|span| span.sampled).sum(),
            Rows::Routed(routing) => self.tokens.len() * routing.per_token,
        }
    }

    /// Returns the location of each token. The step of a model without a KV cache gives none.
    pub fn token_locations(&self) -> impl Iterator<Item = TokenLocation> {
        self.spans.iter().filter(|span| !span.pages.is_empty()).flat_map(|span| {
            span.positions().map(|position| TokenLocation { position, cache_slot: span.cache_slot(position) })
        })
    }
}

impl Span {
    /// Returns the positions of the span's tokens in their request.
    pub fn positions(&self) -> Range<usize> {
        self.position..self.position + self.rows.len()
    }

    /// Returns the slot of the KV cache that holds the request's token at `position`.
    pub fn cache_slot(&self, position: usize) -> usize {
        self.pages[position / PAGE_SIZE] as usize * PAGE_SIZE + position % PAGE_SIZE
    }
}

impl StateSlots {
    /// Returns the slot in which the state after `row` must be saved, if there is one.
    pub fn snapshot_after(&self, row: usize) -> Option<u32> {
        self.snapshots.iter().find(|snapshot| snapshot.row == row).map(|snapshot| snapshot.slot)
    }
}
