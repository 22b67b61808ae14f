//! Sizes an executor for steps that no scheduler made.

use crate::engine::{
    capacity::Capacity,
    config::Precision,
    program::{PAGE_SIZE, Step},
};

/// The smallest number of pages in a pool, and the number of state slots.
pub const MIN_PAGES: usize = 8;

/// Returns a capacity that is just large enough for each of the steps.
pub fn capacity_for(steps: &[Step], precision: Precision) -> Capacity {
    let mut max_step_tokens = 1;
    let mut max_batch = 1;
    let mut pages = 1;
    for step in steps {
        max_step_tokens = max_step_tokens.max(step.tokens.len());
        max_batch = max_batch.max(step.spans.len());
        for &page in step.spans.iter().flat_map(|span| &span.pages) {
            pages = pages.max(page as usize + 1);
        }
    }
    let max_context = pages * PAGE_SIZE;
    Capacity {
        max_step_tokens,
        max_batch,
        max_context,
        pages: pages.max(MIN_PAGES),
        pinned_pages: 0,
        slots: MIN_PAGES,
        pinned_slots: 0,
        is_cache_size_fixed: true,
        precision,
    }
}
