//! The CPU kernel that computes the terms of RWKV-7's delta rule: the removal key, the replacement key, the scaled
//! learning rate and the value residual.

use super::row_tasks;
use crate::engine::{
    cpu::{
        activations::ActivationView,
        simd::{Simd, SimdKernel, dot},
    },
    program::{DeltaTerms, Step, ValueResidual},
};

/// The lower bound on the norm of a removal key, which avoids a division by zero.
const MIN_NORM: f32 = 1e-12;

/// Runs the op that computes the delta rule's terms.
///
/// # Safety
/// `views` are those of all the program's buffers in `step`. `Program::validate` ensures that the op's buffers are
/// distinct, as wide as its weights and have a row for every token.
pub(in crate::engine::cpu) struct DeltaTermsKernel<'a> {
    pub op: &'a DeltaTerms,
    pub views: &'a [ActivationView<'a>],
    pub step: &'a Step,
}

impl SimdKernel for DeltaTermsKernel<'_> {
    fn task_count(&self) -> usize {
        row_tasks::task_count(self.step)
    }

    #[inline(always)]
    #[allow(clippy::needless_range_loop, reason = "one index runs through several arrays")]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let Self { op, views, step } = *self;
        let columns = 0..op.rate_mix.len();
        for row in row_tasks::task_rows(step, task) {
            // SAFETY: the slices exist and do not overlap by the kernel's conditions, and only this task uses this row.
            unsafe {
                let key = views[op.key].slice(row, &columns);
                let learning_rate = views[op.learning_rate].slice_mut(row, &columns);
                let removal_key = views[op.removal_key].slice_mut(row, &columns);
                let replacement_key = views[op.replacement_key].slice_mut(row, &columns);
                for column in columns.clone() {
                    removal_key[column] = key[column] * op.removal_scale[column];
                    replacement_key[column] = key[column] * (1.0 + (learning_rate[column] - 1.0) * op.rate_mix[column]);
                }

                let heads = removal_key.chunks_mut(op.head_size).zip(learning_rate.chunks_mut(op.head_size));
                for (head_removal_key, head_rate) in heads {
                    let scale = dot::<S>(head_removal_key, head_removal_key).sqrt().max(MIN_NORM).recip();
                    for (removal, rate) in head_removal_key.iter_mut().zip(head_rate) {
                        *removal *= scale;
                        *rate *= *removal;
                    }
                }

                if let Some(ValueResidual { value, first_value, mix_weight }) = op.value_residual {
                    let values = views[value].slice_mut(row, &columns);
                    let first_values = views[first_value].slice(row, &columns);
                    let mix_weights = views[mix_weight].slice(row, &columns);
                    for ((value, first_value), mix_weight) in values.iter_mut().zip(first_values).zip(mix_weights) {
                        *value += (first_value - *value) * mix_weight;
                    }
                }
            }
        }
    }
}
