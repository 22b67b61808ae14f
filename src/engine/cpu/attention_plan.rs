//! Cuts a step's attention into tasks: by span, by KV head, by queries, and along the context where those are too few.
//!
//! The context is divided into *segments* at fixed positions. Each segment gives a *partial* result, and these are
//! merged in order. So a token gets the same bits however the segments are divided among tasks.

use std::ops::Range;

use super::tile::split_evenly;
use crate::engine::program::{Heads, PAGE_SIZE, Span, Step};

/// The largest number of queries that share one read of a page.
pub(super) const MAX_TASK_QUERIES: usize = 6;
pub(super) const PAGES_PER_SEGMENT: usize = 4;
pub(super) const SEGMENT_SIZE: usize = PAGES_PER_SEGMENT * PAGE_SIZE;
/// Contexts are split until each thread has about this many tasks.
const TASKS_PER_THREAD: usize = 2;

/// Some queries of one span that use the same KV head, and some segments of their context.
#[derive(Clone)]
pub(super) struct AttentionTask {
    pub span: usize,
    pub kv_head: usize,
    /// The queries are numbered by their token in the span, and then by their head in the KV head's group.
    pub queries: Range<usize>,
    pub segments: Range<usize>,
    /// If the task has only part of the context, it stores its partials as `[segment, query]` from this index on.
    pub first_partial: Option<usize>,
}

/// A query whose context was split.
pub(super) struct MergeTask {
    pub row: usize,
    pub head: usize,
    pub first_partial: usize,
    /// The distance between the query's partials of two segments.
    pub partial_stride: usize,
    pub segment_count: usize,
}

/// The tasks of every layer that has one size of window.
pub(super) struct AttentionPlan {
    /// The number of tokens that a token attends to, itself included. It is `usize::MAX` without a sliding window.
    pub window: usize,
    pub tasks: Vec<AttentionTask>,
    pub merges: Vec<MergeTask>,
    pub partial_count: usize,
}

impl AttentionPlan {
    pub fn new(step: &Step, heads: Heads, window: usize, threads: usize) -> Self {
        let whole_tasks: Vec<AttentionTask> =
            step.spans.iter().enumerate().flat_map(|(index, span)| tasks_of_span(index, span, heads, window)).collect();
        let all_segments: usize = whole_tasks.iter().map(|task| task.segments.len()).sum();
        let segments_per_task = (all_segments / (threads * TASKS_PER_THREAD)).max(1);

        let mut plan = Self { window, tasks: Vec::new(), merges: Vec::new(), partial_count: 0 };
        for task in whole_tasks {
            let span = &step.spans[task.span];
            let pieces = task.segments.len().div_ceil(segments_per_task);
            // A longer span has tasks enough, and its partials would take much memory.
            if threads > 1 && pieces > 1 && span.rows.len() == 1 {
                plan.add_split_task(&task, pieces, span.rows.start, heads);
            } else {
                plan.tasks.push(task);
            }
        }
        plan
    }

    fn add_split_task(&mut self, task: &AttentionTask, pieces: usize, row: usize, heads: Heads) {
        let first_partial = self.partial_count;
        let segment_count = task.segments.len();
        let partial_stride = task.queries.len();
        self.partial_count += segment_count * partial_stride;

        self.tasks.extend((0..pieces).map(|piece| {
            let offsets = split_evenly(segment_count, pieces, piece);
            AttentionTask {
                segments: task.segments.start + offsets.start..task.segments.start + offsets.end,
                first_partial: Some(first_partial + offsets.start * partial_stride),
                ..task.clone()
            }
        }));
        self.merges.extend(task.queries.clone().enumerate().map(|(index, query)| MergeTask {
            row,
            head: task.kv_head * (heads.query / heads.kv) + query,
            first_partial: first_partial + index,
            partial_stride,
            segment_count,
        }));
    }
}

/// Returns the tasks of one span, each with the whole context of its queries.
fn tasks_of_span(index: usize, span: &Span, heads: Heads, window: usize) -> impl Iterator<Item = AttentionTask> {
    let group_size = heads.query / heads.kv;
    let query_count = span.rows.len() * group_size;
    let tasks_per_head = query_count.div_ceil(MAX_TASK_QUERIES);
    let context_length = move |query: usize| span.position + query / group_size + 1;
    (0..heads.kv * tasks_per_head).map(move |task| {
        let queries = split_evenly(query_count, tasks_per_head, task % tasks_per_head);
        let first_position = context_length(queries.start).saturating_sub(window);
        let segments = first_position / SEGMENT_SIZE..context_length(queries.end - 1).div_ceil(SEGMENT_SIZE);
        AttentionTask { span: index, kv_head: task / tasks_per_head, queries, segments, first_partial: None }
    })
}
