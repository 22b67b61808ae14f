//! Lowers the ops that route tokens to experts and combine the results. The routes never leave the device.

use std::ops::RangeInclusive;

use minijinja::context;

use super::{fusion::MAX_STREAMED_ROWS, lowering::Lowering};
use crate::engine::{
    gpu::{
        binding::{Binding, ElementType},
        compiler::GpuKernel,
        dispatch::{DispatchGrid, GridRows},
        routes::RouteBuffers,
        shader::{Shader, template_value},
        tuning::MatmulTile,
    },
    program::{Combine, Route, RouterSoftmax, Routing},
};

/// The workgroup size of the kernels that choose and group. It is more than a token's choices, and large enough under
/// any tuning to keep a thread's loops short.
const ROUTING_THREADS: usize = 128;
/// The rows of a tile in a step in which the average expert has only a few.
const SMALL_TILE_ROWS: usize = 4;

/// The matmul kernel that experts run in the steps with certain numbers of tokens.
pub(super) struct ExpertTiling {
    pub token_counts: RangeInclusive<usize>,
    pub kernel: ExpertKernel,
}

#[derive(Clone, Copy)]
pub(super) enum ExpertKernel {
    Streamed { rows: usize },
    Tiled(MatmulTile),
}

impl ExpertKernel {
    fn tile_rows(self) -> usize {
        match self {
            Self::Streamed { rows } => rows,
            Self::Tiled(tile) => tile.threads_per_panel * tile.tokens_per_thread,
        }
    }
}

impl<'a> Lowering<'a> {
    /// Returns the tilings for one token, for steps in which an expert has few rows, and for larger steps.
    pub(super) fn expert_tilings(&self) -> [ExpertTiling; 3] {
        let routing = self.routing();
        let max_small_step = MAX_STREAMED_ROWS * routing.experts / routing.per_token;
        let large_kernel = match self.tuning.matmul_tile {
            Some(tile) => ExpertKernel::Tiled(tile),
            None => ExpertKernel::Streamed { rows: MAX_STREAMED_ROWS },
        };
        [
            ExpertTiling { token_counts: 1..=1, kernel: ExpertKernel::Streamed { rows: 1 } },
            ExpertTiling { token_counts: 2..=max_small_step, kernel: ExpertKernel::Streamed { rows: SMALL_TILE_ROWS } },
            ExpertTiling { token_counts: max_small_step + 1..=usize::MAX, kernel: large_kernel },
        ]
    }

    /// Returns the kernels of a `Route` op. A step runs the first, one of those that group, and the last.
    pub(super) fn lower_route(&self, op: &Route) -> Vec<GpuKernel<'a>> {
        let mut kernels = vec![self.choosing_kernel(op)];
        kernels.extend(self.expert_tilings().map(|tiling| self.grouping_kernel(tiling)));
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

    fn grouping_kernel(&self, tiling: ExpertTiling) -> GpuKernel<'a> {
        let routes = self.routes();
        GpuKernel {
            shader: Shader::GROUP_BY_EXPERT,
            threads: ROUTING_THREADS,
            constants: context! { routing => template_value(&self.routing()), tile_rows => tiling.kernel.tile_rows() },
            bindings: vec![
                Binding::array("chosen_experts", &routes.chosen_experts, ElementType::U32),
                Binding::array("choice_rows", &routes.choice_rows, ElementType::U32).writable(),
                Binding::array("tiles", &routes.tiles, ElementType::AtomicU32).writable(),
            ],
            grid: DispatchGrid {
                // An expert's one workgroup takes all the tokens.
                rows_per_workgroup: usize::MAX,
                row_counts: tiling.token_counts,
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

    pub(super) fn routes(&self) -> &'a RouteBuffers {
        self.routes.expect("a program with routed rows has route buffers")
    }
}
