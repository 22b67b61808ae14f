//! Holds attention's results for single segments of the context, and merges them with an online softmax.

use std::io;

use super::{
    activations::ActivationView,
    attention_plan::MergeTask,
    kv_cache::padded_head_size,
    memory::{SharedMutPtr, TaskMemory},
    simd::{MAX_LANES, Simd, SimdKernel},
};

/// The largest score and the sum of the weights come first, padded to a vector.
const HEADER_FLOATS: usize = MAX_LANES;

/// Returns the number of floats in one partial.
#[inline(always)]
pub(super) fn partial_floats(head_size: usize) -> usize {
    HEADER_FLOATS + padded_head_size(head_size)
}

/// One query's result for part of its context. Each weight is the exponential of a score minus the largest score.
///
/// # Safety
/// Every unsafe method needs the pointer to be valid for `partial_floats`, and the CPU to have the instruction set.
#[derive(Clone, Copy)]
pub(super) struct Partial(pub *mut f32);

impl Partial {
    /// Returns the weighted sum of the values.
    #[inline(always)]
    pub fn values(self) -> *mut f32 {
        self.0.wrapping_add(HEADER_FLOATS)
    }

    #[inline(always)]
    pub unsafe fn set_softmax_terms(self, max_score: f32, weight_sum: f32) {
        unsafe { self.0.cast::<[f32; 2]>().write([max_score, weight_sum]) }
    }

    /// Adds the result for the next segment to this one.
    #[inline(always)]
    pub unsafe fn merge<S: Simd>(self, next: Self, head_size: usize) {
        unsafe {
            let [own_max, own_sum] = self.0.cast::<[f32; 2]>().read();
            let [next_max, next_sum] = next.0.cast::<[f32; 2]>().read();
            let smaller_scale = S::splat(-(own_max - next_max).abs()).exp().max_lane();
            let own_scale = if own_max >= next_max { 1.0 } else { smaller_scale };
            let next_scale = if own_max >= next_max { smaller_scale } else { 1.0 };
            self.set_softmax_terms(own_max.max(next_max), own_sum * own_scale + next_sum * next_scale);
            for offset in (0..head_size).step_by(S::LANES) {
                let own = S::load(self.values().add(offset)).mul(S::splat(own_scale));
                S::load(next.values().add(offset)).mul_add(S::splat(next_scale), own).store(self.values().add(offset));
            }
        }
    }

    /// Writes the result of the whole context to `output`, which is valid for a head.
    #[inline(always)]
    pub unsafe fn finish(self, output: *mut f32, head_size: usize) {
        unsafe {
            let normalizer = self.0.add(1).read().recip();
            for column in 0..head_size {
                *output.add(column) = *self.values().add(column) * normalizer;
            }
        }
    }
}

/// The partials of the queries whose contexts are split. It grows with the longest contexts.
pub(super) struct PartialMemory {
    memory: TaskMemory,
    capacity: usize,
    head_size: usize,
}

impl PartialMemory {
    pub fn new(capacity: usize, head_size: usize) -> io::Result<Self> {
        let memory = TaskMemory::zeroed(capacity, partial_floats(head_size) * size_of::<f32>())?;
        Ok(Self { memory, capacity, head_size })
    }

    pub fn reserve(&mut self, count: usize) -> io::Result<()> {
        if count > self.capacity {
            *self = Self::new(count.next_power_of_two(), self.head_size)?;
        }
        Ok(())
    }

    pub fn view(&mut self) -> Partials<'_> {
        Partials { start: self.memory.share(), capacity: self.capacity, head_size: self.head_size }
    }
}

/// Access to the partials for the tasks of one op.
#[derive(Clone, Copy)]
pub(super) struct Partials<'a> {
    start: SharedMutPtr<'a, f32>,
    capacity: usize,
    head_size: usize,
}

impl Partials<'_> {
    #[inline(always)]
    pub fn get(&self, index: usize) -> Partial {
        assert!(index < self.capacity, "a partial outside its memory");
        Partial(self.start.element(index * partial_floats(self.head_size)))
    }
}

/// Completes an `Attention` op for the queries whose contexts were split.
///
/// # Safety
/// The `AttentionKernel` with the same plan, partials and output has just run.
pub(super) struct MergeKernel<'a> {
    pub merges: &'a [MergeTask],
    pub partials: Partials<'a>,
    pub output: ActivationView<'a>,
}

impl SimdKernel for MergeKernel<'_> {
    fn task_count(&self) -> usize {
        self.merges.len()
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let MergeTask { row, head, first_partial, partial_stride, segment_count } = self.merges[task];
        let head_size = self.partials.head_size;
        let total = self.partials.get(first_partial);
        // SAFETY: only this task has the query's partials and its output.
        unsafe {
            for segment in 1..segment_count {
                total.merge::<S>(self.partials.get(first_partial + segment * partial_stride), head_size);
            }
            total.finish(self.output.row_ptr(row).add(head * head_size), head_size);
        }
    }
}
