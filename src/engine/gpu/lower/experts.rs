//! Lowers the ops that route tokens to experts and combine the results. The routes never leave the device.

use minijinja::context;

use super::lowering::Lowering;
use crate::engine::{
    gpu::{
        binding::{Binding, ElementType},
        dispatch::{DispatchGrid, GridRows},
        kernel::GpuKernel,
        matmul_plan::ExpertPlan,
        shader::{Shader, template_value},
    },
    program::{Combine, Route, RouterSoftmax, Routing},
};

/// The workgroup size of the kernels that choose and group. It is more than a token's choices, and large enough under
/// any tuning to keep a thread's loops short.
const ROUTING_THREADS: usize = 128;

impl<'a> Lowering<'a> {
    /// Returns the kernels of a `Route` op. A step runs the first, one of those that group, and the last.
    pub(super) fn lower_route(&self, op: &Route) -> Vec<GpuKernel<'a>> {
        let mut kernels = vec![self.choosing_kernel(op)];
        kernels.extend(self.expert_plans.iter().map(|plan| self.grouping_kernel(plan)));
        kernels.push(GpuKernel {
            shader: Shader::SCATTER_TO_EXPERTS,
            threads: self.tuning.row_threads,
            constants: context! { routing => template_value(&self.routing()) },
            bindings: vec![
                self.bind_vec4s("input", op.input),
                self.bind_vec4s("output", op.output).writable(),
                Binding::array("choice_rows", &self.routes().choice_rows, ElementType::U32),
            ],
            grid: DispatchGrid::per_row(GridRows::Tokens, self.workgroups_per_row(op.input)),
        });
        kernels
    }

    fn choosing_kernel(&self, op: &Route) -> GpuKernel<'a> {
        let routes = self.routes();
        GpuKernel {
            shader: Shader::CHOOSE_EXPERTS,
            threads: ROUTING_THREADS,
            constants: context! {
                routing => template_value(&self.routing()),
                sums_all_experts => op.softmax == RouterSoftmax::AllExperts,
            },
            bindings: vec![
                self.bind_scalars("logits", op.logits),
                Binding::array("chosen_experts", &routes.chosen_experts, ElementType::U32).writable(),
                Binding::array("choice_weights", &routes.choice_weights, ElementType::F32).writable(),
                Binding::array("tiles", &routes.tiles, ElementType::U32).writable(),
            ],
            grid: DispatchGrid::per_row(GridRows::Tokens, 1),
        }
    }

    fn grouping_kernel(&self, plan: &ExpertPlan) -> GpuKernel<'a> {
        let routes = self.routes();
        GpuKernel {
            shader: Shader::GROUP_BY_EXPERT,
            threads: ROUTING_THREADS,
            constants: context! { routing => template_value(&self.routing()), tile_rows => plan.kernel.tokens_per_workgroup() },
            bindings: vec![
                Binding::array("chosen_experts", &routes.chosen_experts, ElementType::U32),
                Binding::array("choice_rows", &routes.choice_rows, ElementType::U32).writable(),
                Binding::array("tiles", &routes.tiles, ElementType::AtomicU32).writable(),
            ],
            grid: DispatchGrid {
                // An expert's one workgroup takes all the tokens.
                rows_per_workgroup: usize::MAX,
                row_counts: plan.token_counts.clone(),
                ..DispatchGrid::per_row(GridRows::Tokens, self.routing().experts)
            },
        }
    }

    pub(super) fn lower_combine(&self, op: &Combine) -> GpuKernel<'a> {
        let routes = self.routes();
        GpuKernel {
            shader: Shader::COMBINE_EXPERTS,
            threads: self.tuning.row_threads,
            constants: context! { routing => template_value(&self.routing()) },
            bindings: vec![
                self.bind_vec4s("input", op.input),
                self.bind_vec4s("output", op.output).writable(),
                Binding::array("choice_rows", &routes.choice_rows, ElementType::U32),
                Binding::array("choice_weights", &routes.choice_weights, ElementType::F32),
            ],
            grid: DispatchGrid::per_row(GridRows::Tokens, self.workgroups_per_row(op.output)),
        }
    }

    fn routing(&self) -> Routing {
        self.program.routing().expect("a valid program with experts has routed rows")
    }
}
