//! Makes the kernels that adjust the logits, select the largest and draw a token, after a program's last op.

use minijinja::context;
use serde::Serialize;

use super::lowering::Lowering;
use crate::engine::gpu::{
    binding::{Binding, ElementType},
    dispatch::{DispatchGrid, GridDepth, GridRows},
    kernel::GpuKernel,
    readback::{Readback, TOP_K_WORKGROUPS},
    shader::{Shader, template_value},
};

/// The smallest workgroup. A thread goes through its logits again for each candidate that it supplies. With fewer
/// threads, 128 candidates of a large vocabulary exceed the number of iterations at which llvmpipe leaves a loop.
const MIN_THREADS: usize = 64;
/// One workgroup draws from a whole row, so it is as large as every adapter allows.
const DRAW_THREADS: usize = 256;

/// The shader matches on the serialized names.
#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
enum TopKPass {
    /// Each workgroup selects from a slice of a row of logits.
    Slices,
    /// One workgroup selects from the candidates of all the slices.
    Merge,
}

impl<'a> Lowering<'a> {
    pub fn lower_selection(&self, readback: &'a Readback) -> [GpuKernel<'a>; 4] {
        let logits = self.bind_scalars("input", self.program.logits);
        let partial_results = Binding::array("input", &readback.partial_top_k, ElementType::U32);
        [
            self.adjusting_kernel(),
            self.top_k_kernel(TopKPass::Slices, logits, &readback.partial_top_k),
            self.top_k_kernel(TopKPass::Merge, partial_results, &readback.top_k),
            self.drawing_kernel(readback),
        ]
    }

    fn adjusting_kernel(&self) -> GpuKernel<'a> {
        GpuKernel {
            shader: Shader::ADJUST_LOGITS,
            threads: self.tuning.row_threads,
            constants: context! {},
            bindings: vec![self.bind_scalars("logits", self.program.logits).writable()],
            grid: DispatchGrid { depth: GridDepth::OneIfAdjustments, ..DispatchGrid::per_row(GridRows::Sampled, 1) },
        }
    }

    fn drawing_kernel(&self, readback: &'a Readback) -> GpuKernel<'a> {
        GpuKernel {
            shader: Shader::DRAW_TOKEN,
            threads: DRAW_THREADS,
            constants: context! { vocabulary => self.program.buffers[self.program.logits].width },
            bindings: vec![
                self.bind_vec4s("logits", self.program.logits),
                Binding::array("top_k", &readback.top_k, ElementType::U32),
                Binding::vec4s("weights", &readback.draw_weights).writable(),
                Binding::array("output", &readback.draws, ElementType::U32).writable(),
            ],
            grid: DispatchGrid { depth: GridDepth::OneIfDraws, ..DispatchGrid::per_row(GridRows::Sampled, 1) },
        }
    }

    fn top_k_kernel(&self, pass: TopKPass, input: Binding<'a>, output: &'a wgpu::Buffer) -> GpuKernel<'a> {
        let workgroups = match pass {
            TopKPass::Slices => TOP_K_WORKGROUPS,
            TopKPass::Merge => 1,
        };
        GpuKernel {
            shader: Shader::TOP_K,
            threads: self.tuning.row_threads.max(MIN_THREADS),
            constants: context! {
                pass => template_value(&pass),
                slices => TOP_K_WORKGROUPS,
                vocabulary => self.program.buffers[self.program.logits].width,
            },
            bindings: vec![input, Binding::array("output", output, ElementType::U32).writable()],
            grid: DispatchGrid { depth: GridDepth::OneIfTopK, ..DispatchGrid::per_row(GridRows::Sampled, workgroups) },
        }
    }
}
