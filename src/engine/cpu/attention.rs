//! The CPU kernel for causal attention. It uses an online softmax, one page of keys at a time.

use std::{cmp::Reverse, ops::Range, ptr};

use super::{
    activations::ActivationView,
    kv_cache::{KvCacheView, padded_head_size},
    simd::{Simd, SimdKernel},
    tile::{self, PanelFloat, split_evenly, with_const_rows},
};
use crate::engine::{
    config::Precision,
    program::{Heads, PAGE_SIZE, Span, Step},
};

/// The largest number of queries that share one read of a page.
const MAX_TASK_QUERIES: usize = 6;

/// Some queries of one span that use the same KV head.
pub(super) struct AttentionTask {
    span: usize,
    kv_head: usize,
    /// The queries are numbered by their token in the span, and then by their head in the KV head's group.
    queries: Range<usize>,
}

/// Cuts a step's attention into tasks, which are the same for every layer.
///
/// The most expensive tasks come first, so that the threads finish together.
pub(super) fn plan_tasks(step: &Step, heads: Heads) -> Vec<AttentionTask> {
    let group_size = heads.query / heads.kv;
    let mut tasks = Vec::new();
    for (span_index, span) in step.spans.iter().enumerate() {
        let query_count = span.rows.len() * group_size;
        let tasks_per_head = query_count.div_ceil(MAX_TASK_QUERIES);
        for kv_head in 0..heads.kv {
            tasks.extend((0..tasks_per_head).map(|index| AttentionTask {
                span: span_index,
                kv_head,
                queries: split_evenly(query_count, tasks_per_head, index),
            }));
        }
    }

    let pages_read =
        |task: &AttentionTask| (step.spans[task.span].position + task.queries.end / group_size) / PAGE_SIZE;
    tasks.sort_by_key(|task| Reverse(pages_read(task)));
    tasks
}

/// Runs an `Attention` op.
///
/// # Safety
/// The views are those of the op's buffers. `Program::validate` ensures that they are distinct, and have a row for
/// every token and a column for every value of the query heads. `tasks` were planned for `step`, which has passed
/// `StepValidator::validate`, so no two tasks have the same row and head.
pub(super) struct AttentionKernel<'a> {
    pub queries: ActivationView<'a>,
    pub output: ActivationView<'a>,
    pub cache: KvCacheView<'a>,
    /// The number of tokens that a token attends to, itself included. It is `usize::MAX` without a sliding window.
    pub window: usize,
    pub step: &'a Step,
    pub tasks: &'a [AttentionTask],
}

impl SimdKernel for AttentionKernel<'_> {
    fn task_count(&self) -> usize {
        self.tasks.len()
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let task = &self.tasks[task];
        let span = &self.step.spans[task.span];
        with_const_rows!(task.queries.len(), MAX_TASK_QUERIES, ROWS => unsafe {
            match self.cache.precision {
                Precision::Fp16 => self.attend::<S, tile::F16, ROWS>(span, task),
                Precision::Fp32 => self.attend::<S, tile::F32, ROWS>(span, task),
            }
        });
    }
}

impl AttentionKernel<'_> {
    /// Computes the outputs of a task's `ROWS` queries.
    ///
    /// # Safety
    /// The conditions of the kernel and of `SimdKernel::run` hold, and `W` is the float type of the cache.
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "one index runs through several arrays")]
    unsafe fn attend<S: Simd, W: PanelFloat, const ROWS: usize>(&self, span: &Span, task: &AttentionTask) {
        let head_size = self.cache.heads.size;
        let group_size = self.cache.heads.query / self.cache.heads.kv;
        let padded_size = padded_head_size(head_size);
        let panel_width = 2 * S::LANES;

        let mut queries = [ptr::null(); ROWS];
        let mut outputs = [ptr::null_mut(); ROWS];
        // Each query attends to the positions below its context length.
        let mut context_lengths = [0; ROWS];
        for row in 0..ROWS {
            let token = (task.queries.start + row) / group_size;
            let head_in_group = (task.queries.start + row) % group_size;
            let column = (task.kv_head * group_size + head_in_group) * head_size;
            queries[row] = self.queries.row_ptr(span.rows.start + token).wrapping_add(column);
            outputs[row] = self.output.row_ptr(span.rows.start + token).wrapping_add(column);
            context_lengths[row] = span.position + token + 1;
        }
        let first_position = context_lengths[0].saturating_sub(self.window) / PAGE_SIZE * PAGE_SIZE;
        let end_position = context_lengths[ROWS - 1];

        let mut weighted_values = vec![0.0f32; ROWS * padded_size];
        let mut scores = [[0.0f32; PAGE_SIZE]; ROWS];
        let mut max_scores = [f32::MIN; ROWS];
        // SAFETY: the cache's view checks each page. A page holds `PAGE_SIZE / panel_width` key panels and
        // `padded_size / panel_width` value panels. The queries and outputs exist by the kernel's conditions, and only
        // this task writes these outputs.
        unsafe {
            let mut weight_sums = [S::splat(0.0); ROWS];
            let score_scale = S::splat((head_size as f32).sqrt().recip());
            for page_start in (first_position..end_position).step_by(PAGE_SIZE) {
                let page = span.pages[page_start / PAGE_SIZE] as usize;
                let keys = self.cache.keys(page, task.kv_head);
                let values = self.cache.values(page, task.kv_head);
                // Reading the keys prefetches the values, and reading the values prefetches the next page's keys.
                let keys_to_values = values.addr() - keys.addr();
                let next_page = span.pages.get(page_start / PAGE_SIZE + 1).map_or(page, |&next| next as usize);
                let values_to_next_keys = self.cache.keys(next_page, task.kv_head).addr().wrapping_sub(values.addr());

                // Score the page's keys.
                for panel in 0..PAGE_SIZE / panel_width {
                    let key_panel = keys.add(panel * head_size * panel_width * W::BYTES);
                    let mut sums = [[[S::splat(0.0); 2]]; ROWS];
                    tile::accumulate::<S, W, ROWS, 1>(&mut sums, queries, key_panel, head_size, Some(keys_to_values));
                    for row in 0..ROWS {
                        store_scaled(sums[row][0], score_scale, scores[row].as_mut_ptr().add(panel * panel_width));
                    }
                }

                // Turn the scores into weights, in place.
                let mut rescales = [0.0; ROWS];
                let mut weights = [ptr::null(); ROWS];
                for row in 0..ROWS {
                    self.mask_scores(&mut scores[row], page_start, context_lengths[row]);
                    rescales[row] = online_softmax::<S>(&mut scores[row], &mut max_scores[row], &mut weight_sums[row]);
                    weights[row] = scores[row].as_ptr();
                }

                // Rescale the sums of the earlier pages, and add this page's weighted values.
                let page_tokens = (end_position - page_start).min(PAGE_SIZE);
                for panel in 0..head_size.div_ceil(panel_width) {
                    let mut sums = [[[S::splat(0.0); 2]]; ROWS];
                    for row in 0..ROWS {
                        let earlier = weighted_values.as_ptr().add(row * padded_size + panel * panel_width);
                        let [low, high] = tile::F32::load::<S>(earlier.cast());
                        sums[row][0] = [low.mul(S::splat(rescales[row])), high.mul(S::splat(rescales[row]))];
                    }
                    let value_panel = values.add(panel * PAGE_SIZE * panel_width * W::BYTES);
                    let prefetch_distance = Some(values_to_next_keys);
                    tile::accumulate::<S, W, ROWS, 1>(&mut sums, weights, value_panel, page_tokens, prefetch_distance);
                    for row in 0..ROWS {
                        let destination = weighted_values.as_mut_ptr().add(row * padded_size + panel * panel_width);
                        store_scaled(sums[row][0], S::splat(1.0), destination);
                    }
                }
            }

            for row in 0..ROWS {
                let normalizer = weight_sums[row].sum().recip();
                for column in 0..head_size {
                    *outputs[row].add(column) = weighted_values[row * padded_size + column] * normalizer;
                }
            }
        }
    }

    /// Masks the scores of the positions that come after the query, or before its window.
    ///
    /// They are overwritten and not offset, as the rest of a page may hold anything, even NaN from another request.
    #[inline(always)]
    fn mask_scores(&self, scores: &mut [f32; PAGE_SIZE], page_start: usize, context_length: usize) {
        let visible_end = context_length.saturating_sub(page_start).min(PAGE_SIZE);
        let visible_start = context_length.saturating_sub(self.window).saturating_sub(page_start).min(PAGE_SIZE);
        scores[visible_end..].fill(f32::NEG_INFINITY);
        scores[..visible_start].fill(f32::NEG_INFINITY);
    }
}

/// Multiplies two vectors by `scale`, and stores them one after the other.
///
/// # Safety
/// `to` is valid for `2 * LANES` floats, and the CPU has the instruction set of `S`.
#[inline(always)]
unsafe fn store_scaled<S: Simd>([low, high]: [S; 2], scale: S, to: *mut f32) {
    unsafe {
        low.mul(scale).store(to);
        high.mul(scale).store(to.add(S::LANES));
    }
}

/// Turns a page's scores into weights relative to the largest score so far, and updates that maximum and the sum of the
/// weights. Returns the factor that brings the sums of earlier pages to the new scale.
///
/// # Safety
/// The CPU has the instruction set of `S`.
#[inline(always)]
unsafe fn online_softmax<S: Simd>(scores: &mut [f32; PAGE_SIZE], max_score: &mut f32, weight_sum: &mut S) -> f32 {
    // SAFETY: a page is a whole number of vectors.
    unsafe {
        let mut lane_maxima = S::splat(*max_score);
        for offset in (0..PAGE_SIZE).step_by(S::LANES) {
            lane_maxima = lane_maxima.max(S::load(scores.as_ptr().add(offset)));
        }
        let new_max = lane_maxima.max_lane();
        let rescale = if new_max == *max_score { 1.0 } else { (*max_score - new_max).exp() };
        *max_score = new_max;
        *weight_sum = weight_sum.mul(S::splat(rescale));

        for offset in (0..PAGE_SIZE).step_by(S::LANES) {
            let weights = S::load(scores.as_ptr().add(offset)).add(S::splat(-new_max)).exp();
            weights.store(scores.as_mut_ptr().add(offset));
            *weight_sum = weight_sum.add(weights);
        }
        rescale
    }
}
