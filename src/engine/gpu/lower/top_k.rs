//! Makes the two kernels that select the largest logits after a program's last op.

use minijinja::context;
use serde::Serialize;

use super::lowering::Lowering;
use crate::engine::gpu::{
    binding::{Binding, ElementType},
    compiler::GpuKernel,
    dispatch::{DispatchGrid, GridDepth, GridRows},
    readback::{Readback, TOP_K_WORKGROUPS},
    shader::{Shader, template_value},
};

/// The smallest workgroup. A thread goes through its logits again for each candidate that it supplies. With fewer
/// threads, 128 candidates of a large vocabulary exceed the number of iterations at which llvmpipe leaves a loop.
const MIN_THREADS: usize = 64;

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
    pub fn lower_top_k(&self, readback: &'a Readback) -> [GpuKernel<'a>; 2] {
        let logits = self.bind_scalars("input", self.program.logits);
        let partial_results = Binding::array("input", &readback.partial_top_k, ElementType::U32);
        [
            self.top_k_kernel(TopKPass::Slices, logits, &readback.partial_top_k),
            self.top_k_kernel(TopKPass::Merge, partial_results, &readback.top_k),
        ]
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
