//! The CPU kernel that normalizes each head, adds RWKV-7's bonus, and applies the gate.

use super::row_tasks;
use crate::engine::{
    cpu::{
        activations::ActivationView,
        norm::normalize,
        simd::{Simd, SimdKernel, dot},
    },
    program::{HeadBonus, HeadNorm, Step},
};

/// Runs a `HeadNorm` op.
///
/// # Safety
/// `views` are those of all the program's buffers in `step`. `Program::validate` ensures that the op's buffers are
/// distinct, as wide as its weight and have a row for every token, and that the heads divide that width.
pub(in crate::engine::cpu) struct HeadNormKernel<'a> {
    pub op: &'a HeadNorm,
    pub views: &'a [ActivationView<'a>],
    pub step: &'a Step,
}

impl SimdKernel for HeadNormKernel<'_> {
    fn task_count(&self) -> usize {
        row_tasks::task_count(self.step)
    }

    #[inline(always)]
    unsafe fn run<S: Simd>(&self, task: usize) {
        let Self { op, views, step } = *self;
        for row in row_tasks::task_rows(step, task) {
            for first_column in (0..op.weight.len()).step_by(op.head_size) {
                let head = first_column..first_column + op.head_size;
                // SAFETY: the slices exist and do not overlap by the kernel's conditions, and only this task uses this
                // row.
                unsafe {
                    let output = views[op.output].slice_mut(row, &head);

                    let mut bonus = 0.0;
                    let mut bonus_values: &[f32] = &[];
                    if let Some(HeadBonus { receptance, key, value, weight: bonus_weight }) = &op.bonus {
                        // The output serves as scratch space for `r * k`.
                        let receptance = views[*receptance].slice(row, &head);
                        let key = views[*key].slice(row, &head);
                        for ((out, r), k) in output.iter_mut().zip(receptance).zip(key) {
                            *out = r * k;
                        }
                        bonus = dot::<S>(output, &bonus_weight[head.clone()]);
                        bonus_values = views[*value].slice(row, &head);
                    }

                    let input = views[op.input].slice(row, &head);
                    let bias = op.bias.as_ref().map(|bias| &bias[head.clone()]);
                    normalize::<S>(input, output, &op.weight[head.clone()], bias, op.epsilon);
                    for (out, value) in output.iter_mut().zip(bonus_values) {
                        *out += bonus * value;
                    }
                    for (out, gate) in output.iter_mut().zip(views[op.gate].slice(row, &head)) {
                        *out *= gate;
                    }
                }
            }
        }
    }
}
