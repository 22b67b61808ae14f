//! Causal attention with an online softmax, a page of keys at a time.

use std::ops::Range;

use super::{
    cache::{KvPages, padded},
    memory::ActivationView,
    simd::{Simd, SimdKernel},
    tile::{self, Stored, share, with_rows},
};
use crate::engine::{
    config::Precision,
    program::{Heads, PAGE, Span, Step},
};

/// Most queries that share one read of a page.
const QUERIES: usize = 6;

/// Some queries of one span that use the same KV head. They are numbered by token, then by head.
pub(super) struct AttentionTask {
    span: usize,
    kv_head: usize,
    queries: Range<usize>,
}

/// The same for every layer. The dearest come first, so that the threads finish together.
pub(super) fn plan(step: &Step, heads: Heads) -> Vec<AttentionTask> {
    let (mut tasks, group) = (Vec::new(), heads.query / heads.kv);
    for (span, tokens) in step.spans.iter().enumerate() {
        let count = tokens.rows.len() * group;
        let parts = count.div_ceil(QUERIES);
        for kv_head in 0..heads.kv {
            tasks.extend((0..parts).map(|part| AttentionTask { span, kv_head, queries: share(count, parts, part) }));
        }
    }
    tasks.sort_by_key(|task| std::cmp::Reverse((step.spans[task.span].position + task.queries.end / group) / PAGE));
    tasks
}

/// Safe to run where `queries` and `output` have a row for each token of the step.
pub(super) struct Attend<'a> {
    pub queries: ActivationView,
    pub output: ActivationView,
    pub pages: KvPages,
    pub window: usize,
    pub step: &'a Step,
    pub tasks: &'a [AttentionTask],
}

impl SimdKernel for Attend<'_> {
    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let task = &self.tasks[task];
        let span = &self.step.spans[task.span];
        with_rows!(task.queries.len(), QUERIES, ROWS => unsafe {
            match self.pages.precision {
                Precision::Fp16 => self.attend::<S, tile::F16, ROWS>(span, task),
                Precision::Fp32 => self.attend::<S, tile::F32, ROWS>(span, task),
            }
        });
    }
}

impl Attend<'_> {
    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "one index runs through several arrays")]
    unsafe fn attend<S: Simd, W: Stored, const ROWS: usize>(&self, span: &Span, task: &AttentionTask) {
        let Heads { query, kv, size } = self.pages.heads;
        let (group, across, width) = (query / kv, 2 * S::LANES, padded(size));
        let (mut queries, mut outputs, mut visible) =
            ([std::ptr::null(); ROWS], [std::ptr::null_mut(); ROWS], [0; ROWS]);
        for row in 0..ROWS {
            let (token, member) = ((task.queries.start + row) / group, (task.queries.start + row) % group);
            let column = (task.kv_head * group + member) * size;
            queries[row] = self.queries.row(span.rows.start + token).wrapping_add(column);
            outputs[row] = self.output.row(span.rows.start + token).wrapping_add(column);
            visible[row] = span.position + token + 1;
        }
        let mut mixed = vec![0.0f32; ROWS * width];
        let mut weights = [[0.0f32; PAGE]; ROWS];
        let mut best = [f32::MIN; ROWS];
        // SAFETY: a page holds `PAGE / across` key panels and `width / across` value panels, and
        // the outputs are this task's own.
        unsafe {
            let mut totals = [S::splat(0.0); ROWS];
            let scale = S::splat((size as f32).sqrt().recip());
            for first in (visible[0].saturating_sub(self.window) / PAGE * PAGE..visible[ROWS - 1]).step_by(PAGE) {
                let page = span.pages[first / PAGE] as usize;
                let (keys, values) = (self.pages.keys(page, task.kv_head), self.pages.values(page, task.kv_head));
                let to_values = values.addr() - keys.addr();
                let next = span.pages.get(first / PAGE + 1).map_or(page, |&next| next as usize);
                let to_next = self.pages.keys(next, task.kv_head).addr().wrapping_sub(values.addr());
                for panel in 0..PAGE / across {
                    let mut sums = [[[S::splat(0.0); 2]]; ROWS];
                    tile::accumulate::<S, W, ROWS, 1>(
                        &mut sums,
                        queries,
                        keys.add(panel * size * across * W::BYTES),
                        size,
                        Some(to_values),
                    );
                    for row in 0..ROWS {
                        store(sums[row][0], scale, weights[row].as_mut_ptr().add(panel * across));
                    }
                }
                let (mut kept, mut inputs) = ([0.0; ROWS], [std::ptr::null(); ROWS]);
                for row in 0..ROWS {
                    // Overwritten, not offset: the rest of the page may hold anything, from any request.
                    weights[row][visible[row].saturating_sub(first).min(PAGE)..].fill(f32::NEG_INFINITY);
                    weights[row][..visible[row].saturating_sub(self.window).saturating_sub(first).min(PAGE)]
                        .fill(f32::NEG_INFINITY);
                    kept[row] = soften::<S>(&mut weights[row], &mut best[row], &mut totals[row]);
                    inputs[row] = weights[row].as_ptr();
                }
                let written = (visible[ROWS - 1] - first).min(PAGE);
                for panel in 0..size.div_ceil(across) {
                    let mut sums = [[[S::splat(0.0); 2]]; ROWS];
                    for row in 0..ROWS {
                        let [low, high] = tile::F32::load::<S>(mixed.as_ptr().add(row * width + panel * across).cast());
                        sums[row][0] = [low.mul(S::splat(kept[row])), high.mul(S::splat(kept[row]))];
                    }
                    tile::accumulate::<S, W, ROWS, 1>(
                        &mut sums,
                        inputs,
                        values.add(panel * PAGE * across * W::BYTES),
                        written,
                        Some(to_next),
                    );
                    for row in 0..ROWS {
                        store(sums[row][0], S::splat(1.0), mixed.as_mut_ptr().add(row * width + panel * across));
                    }
                }
            }
            for row in 0..ROWS {
                let share = totals[row].sum().recip();
                for at in 0..size {
                    *outputs[row].add(at) = mixed[row * width + at] * share;
                }
            }
        }
    }
}

#[inline(always)]
unsafe fn store<S: Simd>([low, high]: [S; 2], scale: S, to: *mut f32) {
    unsafe {
        low.mul(scale).store(to);
        high.mul(scale).store(to.add(S::LANES));
    }
}

/// Turns a page's scores into weights relative to the best score so far, and returns the factor
/// that brings earlier sums to the same scale.
#[inline(always)]
unsafe fn soften<S: Simd>(scores: &mut [f32; PAGE], best: &mut f32, total: &mut S) -> f32 {
    // SAFETY: a page is a whole number of vectors.
    unsafe {
        let mut highest = S::splat(*best);
        for at in (0..PAGE).step_by(S::LANES) {
            highest = highest.max(S::load(scores.as_ptr().add(at)));
        }
        let highest = highest.largest();
        let kept = if highest == *best { 1.0 } else { (*best - highest).exp() };
        (*best, *total) = (highest, total.mul(S::splat(kept)));
        for at in (0..PAGE).step_by(S::LANES) {
            let weights = S::load(scores.as_ptr().add(at)).add(S::splat(-highest)).exp();
            weights.store(scores.as_mut_ptr().add(at));
            *total = total.add(weights);
        }
        kept
    }
}
