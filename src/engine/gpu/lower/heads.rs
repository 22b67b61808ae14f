//! Spreads a kernel's threads over the heads of a recurrence, and lowers the norm of those heads.

use minijinja::{Value, context};

use super::lowering::Lowering;
use crate::engine::{
    gpu::{
        binding::Binding,
        dispatch::{DispatchGrid, GridRows},
        kernel::GpuKernel,
        shader::{Shader, float_literal},
    },
    program::{BufferId, HeadBonus, HeadNorm},
};

/// How a kernel that includes `shaders/heads.wgsl` spreads its threads over the heads.
pub(super) struct HeadGrid {
    pub rows: GridRows,
    /// One of the buffers whose heads the kernel computes.
    pub buffer: BufferId,
    pub head_size: usize,
    pub threads_per_head: usize,
}

impl<'a> Lowering<'a> {
    pub(super) fn lower_head_norm(&self, op: &HeadNorm, op_index: usize) -> GpuKernel<'a> {
        let mut bindings = vec![
            self.bind_scalars("input", op.input),
            self.bind_scalars("gate", op.gate),
            self.bind_scalars("output", op.output).writable(),
            Binding::scalars("vectors", self.weight_vectors(op_index)),
        ];
        if let Some(HeadBonus { receptance, key, value, .. }) = op.bonus {
            bindings.push(self.bind_scalars("receptance", receptance));
            bindings.push(self.bind_scalars("key", key));
            bindings.push(self.bind_scalars("value", value));
        }
        let constants = context! {
            is_layer_norm => op.bias.is_some(),
            has_bonus => op.bonus.is_some(),
            epsilon => float_literal(op.epsilon),
        };
        self.head_kernel(Shader::HEAD_NORM, self.per_token_head_grid(op.input, op.head_size), constants, bindings)
    }

    /// Returns the grid of a kernel that computes each token's heads on their own.
    pub(super) fn per_token_head_grid(&self, buffer: BufferId, head_size: usize) -> HeadGrid {
        let threads_per_head = head_size.min(self.tuning.max_threads_per_head);
        HeadGrid { rows: GridRows::Tokens, buffer, head_size, threads_per_head }
    }

    pub(super) fn head_kernel(
        &self,
        shader: Shader,
        grid: HeadGrid,
        constants: Value,
        bindings: Vec<Binding<'a>>,
    ) -> GpuKernel<'a> {
        let HeadGrid { rows, buffer, head_size, threads_per_head } = grid;
        let head_count = self.program.buffers[buffer].width / head_size;
        let threads = self.tuning.head_threads;
        GpuKernel {
            shader,
            threads,
            constants: context! { head_size, head_count, threads_per_head, ..constants },
            bindings,
            grid: DispatchGrid::per_row(rows, (head_count * threads_per_head).div_ceil(threads)),
        }
    }
}
