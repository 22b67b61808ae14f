//! The CPU kernel for causal attention. It takes the softmax of one segment of the context at a time.

use std::{array, ops::Range};

use super::{
    activations::ActivationView,
    attention_partials::{Partial, Partials, partial_floats},
    attention_plan::{AttentionPlan, AttentionTask, MAX_TASK_QUERIES, PAGES_PER_SEGMENT, SEGMENT_SIZE},
    kv_cache::KvCacheView,
    simd::{Simd, SimdKernel},
    tile::{self, PanelFloat, with_const_rows},
};
use crate::engine::{
    config::Precision,
    program::{PAGE_SIZE, Span, Step},
};

/// Runs an `Attention` op, except for the merges of its plan.
///
/// # Safety
/// The views are those of the op's buffers. `Program::validate` ensures that they are distinct, and have a row for
/// every token and a column for every value of the query heads. `plan` was made for `step`, which has passed
/// `StepValidator::validate`, so no two tasks write the same output or the same partial.
pub(super) struct AttentionKernel<'a> {
    pub queries: ActivationView<'a>,
    pub output: ActivationView<'a>,
    pub cache: KvCacheView<'a>,
    pub step: &'a Step,
    pub plan: &'a AttentionPlan,
    pub partials: Partials<'a>,
}

/// The `ROWS` queries of a task.
struct QueryTile<'a, const ROWS: usize> {
    span: &'a Span,
    kv_head: usize,
    queries: [*const f32; ROWS],
    /// The positions that each query attends to.
    visible: [Range<usize>; ROWS],
}

impl SimdKernel for AttentionKernel<'_> {
    fn task_count(&self) -> usize {
        self.plan.tasks.len()
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let task = &self.plan.tasks[task];
        with_const_rows!(task.queries.len(), MAX_TASK_QUERIES, ROWS => unsafe {
            match self.cache.precision {
                Precision::Fp16 => self.attend::<S, tile::F16, ROWS>(task),
                Precision::Fp32 => self.attend::<S, tile::F32, ROWS>(task),
            }
        });
    }
}

#[allow(clippy::needless_range_loop, reason = "one index runs through several arrays")]
impl AttentionKernel<'_> {
    /// Computes the outputs of a task's `ROWS` queries, or their partials if it has only part of the context.
    ///
    /// # Safety
    /// The conditions of the kernel and of `SimdKernel::run` hold, and `W` is the float type of the cache.
    #[inline(always)]
    unsafe fn attend<S: Simd, W: PanelFloat, const ROWS: usize>(&self, task: &AttentionTask) {
        let span = &self.step.spans[task.span];
        let head_size = self.cache.heads.size;
        let group_size = self.cache.heads.query / self.cache.heads.kv;
        let token = |row: usize| (task.queries.start + row) / group_size;
        let head_in = |view: &ActivationView, row: usize| {
            let head = task.kv_head * group_size + (task.queries.start + row) % group_size;
            view.row_ptr(span.rows.start + token(row)).wrapping_add(head * head_size)
        };
        let tile = QueryTile::<ROWS> {
            span,
            kv_head: task.kv_head,
            queries: array::from_fn(|row| head_in(&self.queries, row).cast_const()),
            visible: array::from_fn(|row| {
                let context_length = span.position + token(row) + 1;
                context_length.saturating_sub(self.plan.window)..context_length
            }),
        };

        // Each query has its total so far, and room for the partial of the next segment.
        let mut own_memory = Vec::<f32>::with_capacity(2 * ROWS * partial_floats(head_size));
        let own_start = own_memory.as_mut_ptr();
        let own_partial = |index: usize| Partial(own_start.wrapping_add(index * partial_floats(head_size)));
        let totals: [Partial; ROWS] = array::from_fn(own_partial);

        for (index, segment) in task.segments.clone().enumerate() {
            let partials: [Partial; ROWS] = match task.first_partial {
                Some(first) => array::from_fn(|row| self.partials.get(first + index * ROWS + row)),
                None if index == 0 => totals,
                None => array::from_fn(|row| own_partial(ROWS + row)),
            };
            // SAFETY: only this task has these partials, and each is written before it is merged.
            unsafe {
                self.attend_to_segment::<S, W, ROWS>(&tile, segment, partials);
                if task.first_partial.is_none() && index > 0 {
                    for row in 0..ROWS {
                        totals[row].merge::<S>(partials[row], head_size);
                    }
                }
            }
        }
        if task.first_partial.is_none() {
            for row in 0..ROWS {
                // SAFETY: a task has at least one segment, and only this task writes these outputs.
                unsafe { totals[row].finish(head_in(&self.output, row), head_size) };
            }
        }
    }

    /// Writes each query's partial for one segment.
    ///
    /// # Safety
    /// The conditions of `attend` hold, some query sees part of the segment, and the partials are valid for writing.
    #[inline(always)]
    unsafe fn attend_to_segment<S: Simd, W: PanelFloat, const ROWS: usize>(
        &self,
        tile: &QueryTile<ROWS>,
        segment: usize,
        partials: [Partial; ROWS],
    ) {
        let head_size = self.cache.heads.size;
        let panel_width = 2 * S::LANES;
        let segment_start = segment * SEGMENT_SIZE;
        let end_position = tile.visible[ROWS - 1].end.min(segment_start + SEGMENT_SIZE);
        let pages = tile.visible[0].start.max(segment_start) / PAGE_SIZE..end_position.div_ceil(PAGE_SIZE);
        let first_position = pages.start * PAGE_SIZE;
        let keys_of = |page: usize| self.cache.keys(tile.span.pages[page] as usize, tile.kv_head).cast_const();
        let values_of = |page: usize| self.cache.values(tile.span.pages[page] as usize, tile.kv_head).cast_const();

        // The scores start at `first_position`, and then turn into the weights.
        let mut scores = [[0.0f32; SEGMENT_SIZE]; ROWS];
        // SAFETY: the cache's view checks each page. A page holds `PAGE_SIZE / panel_width` key panels, and a value
        // panel for every `panel_width` values of the padded head. The queries exist by the kernel's conditions.
        unsafe {
            let score_scale = S::splat((head_size as f32).sqrt().recip());
            for (index, page) in pages.clone().enumerate() {
                let keys = keys_of(page);
                // Reading a page's keys prefetches its values.
                let to_values = Some(values_of(page).addr() - keys.addr());
                for panel in 0..PAGE_SIZE / panel_width {
                    let key_panel = keys.add(panel * head_size * panel_width * W::BYTES);
                    let mut sums = [[[S::splat(0.0); 2]]; ROWS];
                    tile::accumulate::<S, W, ROWS, 1>(&mut sums, tile.queries, [key_panel], head_size, to_values);
                    for row in 0..ROWS {
                        let [low, high] = sums[row][0];
                        let destination = scores[row].as_mut_ptr().add(index * PAGE_SIZE + panel * panel_width);
                        store_pair([low.mul(score_scale), high.mul(score_scale)], destination);
                    }
                }
            }

            for row in 0..ROWS {
                let scores = &mut scores[row][..pages.len() * PAGE_SIZE];
                mask_scores(scores, first_position, &tile.visible[row]);
                softmax_weights::<S>(scores, partials[row]);
            }

            for panel in 0..head_size.div_ceil(panel_width) {
                let mut sums = [[[S::splat(0.0); 2]]; ROWS];
                for (index, page) in pages.clone().enumerate() {
                    let values = values_of(page);
                    // Reading a page's values prefetches the keys that lie one segment further on.
                    let later_page = (page + PAGES_PER_SEGMENT).min(tile.span.pages.len() - 1);
                    let to_later_keys = Some(keys_of(later_page).addr().wrapping_sub(values.addr()));
                    let value_panel = values.add(panel * PAGE_SIZE * panel_width * W::BYTES);
                    let weights = array::from_fn(|row| scores[row][index * PAGE_SIZE..].as_ptr());
                    let page_tokens = (end_position - page * PAGE_SIZE).min(PAGE_SIZE);
                    tile::accumulate::<S, W, ROWS, 1>(&mut sums, weights, [value_panel], page_tokens, to_later_keys);
                }
                for row in 0..ROWS {
                    store_pair(sums[row][0], partials[row].values().add(panel * panel_width));
                }
            }
        }
    }
}

/// Masks the scores of the positions that come after the query, or before its window.
///
/// They are overwritten and not offset, as the rest of a page may hold anything, even NaN from another request.
#[inline(always)]
fn mask_scores(scores: &mut [f32], first_position: usize, visible: &Range<usize>) {
    let start = visible.start.saturating_sub(first_position).min(scores.len());
    let end = visible.end.saturating_sub(first_position).min(scores.len());
    scores[end..].fill(f32::NEG_INFINITY);
    scores[..start].fill(f32::NEG_INFINITY);
}

/// # Safety
/// `to` is valid for `2 * LANES` floats, and the CPU has the instruction set of `S`.
#[inline(always)]
unsafe fn store_pair<S: Simd>([low, high]: [S; 2], to: *mut f32) {
    unsafe {
        low.store(to);
        high.store(to.add(S::LANES));
    }
}

/// Turns scores into weights relative to the largest, and records that score and the sum of the weights.
///
/// # Safety
/// `scores` is whole vectors, and the conditions of `Partial` hold.
#[inline(always)]
unsafe fn softmax_weights<S: Simd>(scores: &mut [f32], partial: Partial) {
    unsafe {
        // The maximum is finite even if every score is masked, so the weights are then zero and not NaN.
        let mut lane_maxima = S::splat(f32::MIN);
        for vector in scores.chunks_exact(S::LANES) {
            lane_maxima = lane_maxima.max(S::load(vector.as_ptr()));
        }
        let max_score = lane_maxima.max_lane();

        let mut weight_sums = S::splat(0.0);
        for vector in scores.chunks_exact_mut(S::LANES) {
            let weights = S::load(vector.as_ptr()).add(S::splat(-max_score)).exp();
            weights.store(vector.as_mut_ptr());
            weight_sums = weight_sums.add(weights);
        }
        partial.set_softmax_terms(max_score, weight_sums.sum());
    }
}
