//! Chooses the kernels with which a program's matmuls run in steps of each size.

use std::ops::RangeInclusive;

use super::{
    tensor::VEC4,
    tuning::{BATCH_SIZES, MatmulKernel, MatmulShape, PLAIN_KERNEL, TILE_CHUNKS, Tuning, row_counts_of_batch},
    weights::MatrixPart,
};
use crate::engine::{
    capacity::Capacity,
    config::Precision,
    program::{Matmul, Op, Program, Rows},
    weights::WeightFormat,
};

/// Larger steps do not fuse a norm into its matmul, in which every workgroup would compute it again.
const MAX_FUSED_ROWS: usize = 8;
const MAX_DEPTH_SPLITS: usize = 16;
/// A split of a matmul's depth has at least this many tiles, or writing its sums would outweigh the work.
const MIN_TILES_PER_SPLIT: usize = 4;
/// For steps in which the average expert has up to the first number of rows, the kernel is that of a batch of the
/// second. Some experts have far more rows than the average.
const SMALL_EXPERT_BATCH: [usize; 2] = [8, 4];
const LARGE_EXPERT_BATCH: usize = 32;

/// How a matmul runs in the steps with certain numbers of rows.
pub(super) struct BatchPlan {
    pub row_counts: RangeInclusive<usize>,
    /// There is one for each part of the weight.
    pub parts: Vec<PartPlan>,
    /// Whether the kernels can compute an RMS norm of their input.
    pub can_fuse_norm: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct PartPlan {
    pub kernel: MatmulKernel,
    /// The number of workgroups that share the columns of one tile.
    pub depth_splits: usize,
}

/// The kernel with which all experts run in the steps with certain numbers of tokens.
pub(super) struct ExpertPlan {
    pub token_counts: RangeInclusive<usize>,
    pub kernel: MatmulKernel,
}

#[derive(Clone, Copy)]
pub(super) struct MatmulPlanner<'a> {
    pub program: &'a Program,
    pub tuning: &'a Tuning,
    pub capacity: Capacity,
}

impl MatmulPlanner<'_> {
    /// Returns the plans for all steps that the capacity allows.
    pub fn plan(&self, op: &Matmul, parts: &[MatrixPart]) -> Vec<BatchPlan> {
        let mut plans: Vec<BatchPlan> = Vec::new();
        for row_counts in self.batches(op) {
            let most_rows = *row_counts.end();
            let parts: Vec<PartPlan> = parts.iter().map(|part| self.plan_part(op, part, most_rows)).collect();
            let can_fuse_norm = most_rows <= MAX_FUSED_ROWS && parts.iter().all(|part| part.kernel.can_fuse_norm());
            match plans.last_mut() {
                Some(last) if last.parts == parts && last.can_fuse_norm == can_fuse_norm => {
                    last.row_counts = *last.row_counts.start()..=most_rows;
                }
                _ => plans.push(BatchPlan { row_counts, parts, can_fuse_norm }),
            }
        }
        plans
    }

    /// Returns the row counts of each batch size that the op can reach.
    fn batches(&self, op: &Matmul) -> impl Iterator<Item = RangeInclusive<usize>> {
        let max_rows = self.capacity.rows(self.program.buffers[op.output].rows);
        let all = (0..BATCH_SIZES.len()).map(row_counts_of_batch);
        all.map(move |counts| *counts.start()..=max_rows.min(*counts.end())).filter(|counts| !counts.is_empty())
    }

    fn plan_part(&self, op: &Matmul, part: &MatrixPart, rows: usize) -> PartPlan {
        let kernel = self.kernel(op, part.layout.format, rows);
        let tiles =
            part.panels.len().div_ceil(kernel.panels_per_workgroup()) * rows.div_ceil(kernel.tokens_per_workgroup());
        let wanted_splits = kernel.tile().map_or(1, |tile| tile.min_workgroups / tiles);
        let possible_splits = part.layout.chunks / TILE_CHUNKS / MIN_TILES_PER_SPLIT;
        PartPlan { kernel, depth_splits: wanted_splits.min(possible_splits).clamp(1, MAX_DEPTH_SPLITS) }
    }

    fn kernel(&self, op: &Matmul, format: WeightFormat, rows: usize) -> MatmulKernel {
        self.tuning.matmul_kernels(self.shape(op, format), rows).next().unwrap_or(PLAIN_KERNEL)
    }

    fn shape(&self, op: &Matmul, format: WeightFormat) -> MatmulShape {
        MatmulShape { format, rows: op.weight.rows(), columns: op.weight.columns(), precision: self.precision_of(op) }
    }

    /// A router is computed exactly at any precision, as a small error in it can change which experts run.
    fn precision_of(&self, op: &Matmul) -> Precision {
        let feeds_route = |other: &Op| matches!(other, Op::Route(route) if route.logits == op.output);
        if self.program.ops.iter().any(feeds_route) { Precision::Fp32 } else { self.capacity.precision }
    }

    /// Returns the plans for one token, for steps in which an expert has few rows, and for larger steps.
    ///
    /// The rows are grouped for one size of tile, so each kernel must suit every matmul of experts.
    pub fn plan_experts(&self) -> Vec<ExpertPlan> {
        let Some(routing) = self.program.routing() else { return Vec::new() };
        let shapes: Vec<MatmulShape> =
            self.expert_matmuls().map(|op| self.shape(op, op.weight.row_format(0))).collect();
        let plan = |token_counts, batch| {
            let mut kernels = self.tuning.matmul_kernels(shapes[0], batch);
            let kernel = kernels.find(|kernel| shapes.iter().all(|&shape| kernel.can_compute(shape)));
            ExpertPlan { token_counts, kernel: kernel.unwrap_or(PLAIN_KERNEL) }
        };
        let [small_average, small_batch] = SMALL_EXPERT_BATCH;
        let max_small_step = small_average * routing.experts / routing.per_token;
        let mut plans = vec![
            plan(1..=1, 1),
            plan(2..=max_small_step, small_batch),
            plan(max_small_step + 1..=usize::MAX, LARGE_EXPERT_BATCH),
        ];
        plans.retain(|plan| *plan.token_counts.start() <= self.capacity.rows(Rows::Tokens));
        plans
    }

    /// Returns the first expert's matmul of each op that has experts.
    fn expert_matmuls(&self) -> impl Iterator<Item = &Matmul> {
        self.program.ops.iter().filter(|op| matches!(op, Op::ExpertMatmul(_))).map(|op| &op.matmuls()[0])
    }
}

/// A kernel, and a format of weights that it reads.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) struct KernelUse {
    pub kernel: MatmulKernel,
    pub format: WeightFormat,
    pub is_for_experts: bool,
}

/// Returns each use that a program makes of a matmul kernel, once.
pub(in crate::engine) fn kernels_of_program(program: &Program, tuning: &Tuning, capacity: Capacity) -> Vec<KernelUse> {
    let planner = MatmulPlanner { program, tuning, capacity };
    let mut uses = Vec::new();
    let mut add = |kernel, format, is_for_experts| {
        let kernel_use = KernelUse { kernel, format, is_for_experts };
        if !uses.contains(&kernel_use) {
            uses.push(kernel_use);
        }
    };
    for op in &program.ops {
        let Op::Matmul(op) = op else { continue };
        for segment in op.segments(VEC4) {
            for row_counts in planner.batches(op) {
                add(planner.kernel(op, segment.format, *row_counts.end()), segment.format, false);
            }
        }
    }
    for plan in planner.plan_experts() {
        for op in planner.expert_matmuls() {
            add(plan.kernel, op.weight.row_format(0), true);
        }
    }
    uses
}
