//! The CPU kernel for RWKV-4's WKV recurrence, which keeps a weighted mean of past values in each column.

use super::state::RecurrentStateView;
use crate::engine::{
    cpu::{
        activations::ActivationView,
        simd::{Simd, SimdKernel},
    },
    program::{Step, Wkv4},
};

const COLUMNS_PER_TASK: usize = 256;
/// The exponent of an empty past, which makes its weight zero.
const EMPTY_EXPONENT: f32 = -1e30;

/// Runs RWKV-4's WKV op. A task takes some columns through all the tokens of one span.
///
/// # Safety
/// `views` are those of all the program's buffers in `step`. `Program::validate` ensures that the op's buffers are
/// distinct, as wide as its decay and have a row for every token. `StepValidator::validate` ensures that each row
/// belongs to one span, and that a slot which is written has no other writer, and no reader but the span whose `to` it
/// is.
pub(in crate::engine::cpu) struct Wkv4Kernel<'a> {
    pub op: &'a Wkv4,
    pub views: &'a [ActivationView<'a>],
    pub state: RecurrentStateView<'a>,
    pub step: &'a Step,
}

impl Wkv4Kernel<'_> {
    #[inline(always)]
    fn tasks_per_span(&self) -> usize {
        self.op.decay.len().div_ceil(COLUMNS_PER_TASK)
    }
}

impl SimdKernel for Wkv4Kernel<'_> {
    fn task_count(&self) -> usize {
        self.step.spans.len() * self.tasks_per_span()
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let Self { op, views, state, .. } = self;
        let width = op.decay.len();
        let span = &self.step.spans[task / self.tasks_per_span()];
        let first_column = task % self.tasks_per_span() * COLUMNS_PER_TASK;
        let columns = first_column..width.min(first_column + COLUMNS_PER_TASK);
        let state_ranges = [0, width, 2 * width].map(|start| start + columns.start..start + columns.end);

        // SAFETY: by the kernel's conditions, only this task uses these columns of the span's output rows and of the
        // slots that the span writes. The three ranges of the state are disjoint.
        unsafe {
            let [numerators, denominators, exponents] =
                state_ranges.each_ref().map(|range| state.begin_update(&span.slots, range));
            for row in span.rows.clone() {
                let receptance = views[op.receptance].slice(row, &columns);
                let key = views[op.key].slice(row, &columns);
                let value = views[op.value].slice(row, &columns);
                for (index, out) in views[op.output].slice_mut(row, &columns).iter_mut().enumerate() {
                    let column = columns.start + index;
                    let past = WeightedMean {
                        numerator: numerators[index],
                        denominator: denominators[index],
                        exponent: if denominators[index] == 0.0 { EMPTY_EXPONENT } else { exponents[index] },
                    };

                    let with_bonus = past.with_value(value[index], op.bonus[column] + key[index]);
                    *out = receptance[index] * with_bonus.numerator / with_bonus.denominator;

                    let decayed = WeightedMean { exponent: past.exponent + op.decay[column], ..past };
                    let next = decayed.with_value(value[index], key[index]);
                    numerators[index] = next.numerator;
                    denominators[index] = next.denominator;
                    exponents[index] = next.exponent;
                }

                if let Some(slot) = span.slots.snapshot_after(row) {
                    for (range, values) in state_ranges.iter().zip([&*numerators, &*denominators, &*exponents]) {
                        state.save(slot, range, values);
                    }
                }
            }
        }
    }
}

/// The state of one column. The numerator and the denominator are divided by `exp(exponent)`, so they cannot overflow.
#[derive(Clone, Copy)]
struct WeightedMean {
    numerator: f32,
    denominator: f32,
    exponent: f32,
}

impl WeightedMean {
    /// Returns the mean with one more value, whose weight is `exp(log_weight)`.
    #[inline(always)]
    fn with_value(self, value: f32, log_weight: f32) -> Self {
        let exponent = self.exponent.max(log_weight);
        let past_weight = (self.exponent - exponent).exp();
        let new_weight = (log_weight - exponent).exp();
        Self {
            numerator: past_weight * self.numerator + new_weight * value,
            denominator: past_weight * self.denominator + new_weight,
            exponent,
        }
    }
}
