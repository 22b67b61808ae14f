//! Finds the fastest matmul kernel for one shape of weight, at each batch size.

use std::sync::Arc;

use super::{
    ranking::Ranking,
    report::{ChosenKernel, DeviceLimits},
};
use crate::{
    engine::{
        config::Precision,
        gpu::{
            BATCH_SIZES, GpuContext, KernelTimer, MatmulKernel, MatmulShape, MatmulWork, TunedShape, Tuning,
            WeightClass,
        },
        program::{Epilogue, Heads, Matmul, Op, Program, Rows, Step},
        synthetic::{F32, HIDDEN, PageLayout, SyntheticProgramBuilder, capacity_for},
        weights::WeightFormat,
    },
    error::Result,
};

/// On a GPU the weight is repeated until it has this size, so that no cache holds it from one read to the next.
const UNCACHED_BYTES: u64 = 256 << 20;
const MAX_COPIES: usize = 256;
/// A timing takes fewer copies if all would keep the device's arithmetic busy for longer than this.
const MAX_ARITHMETIC_SECONDS: f64 = 0.01;

/// A size of weight that is timed.
#[derive(Clone, Copy)]
pub(super) struct TimedShape {
    pub format: WeightFormat,
    pub rows: usize,
    pub columns: usize,
}

impl TimedShape {
    /// A model's matmuls that widen their input follow a norm. The one that narrows it has an input in f32.
    fn follows_norm(self) -> bool {
        self.rows >= self.columns
    }
}

/// Returns the kernels and their times, or `None` if no candidate is exact.
pub(super) fn search_matmul(
    context: &GpuContext,
    limits: &DeviceLimits,
    shape: TimedShape,
    candidates: &[MatmulKernel],
) -> Result<Option<(TunedShape, Vec<ChosenKernel>)>> {
    let TimedShape { format, rows, columns } = shape;
    let mut candidates = candidates.to_vec();
    candidates.retain(|kernel| kernel.can_compute(MatmulShape { format, rows, columns, precision: Precision::Fp16 }));
    let Some(&first_exact) = candidates.iter().find(|kernel| kernel.is_exact()) else { return Ok(None) };
    let default = Tuning::default_for(&context.features);
    let base = default.with_matmul_kernel(first_exact);
    let tunings: Vec<Tuning> = candidates.iter().map(|&kernel| tuning_that_times(&base, kernel)).collect();

    let bytes = (rows * format.row_bytes(columns)) as u64;
    let max_copies = if context.features.is_software { 1 } else { MAX_COPIES };
    let copies = (UNCACHED_BYTES.div_ceil(bytes) as usize).min(max_copies);
    let steps: [Step; _] = BATCH_SIZES.map(|tokens| PageLayout { requests: 1, pages: 8 }.step(&[(0, 0..tokens)]));
    let program = Arc::new(repeated_matmul_program(shape, copies));
    let mut timer = KernelTimer::new(context, &tunings, &program, capacity_for(&steps, Precision::Fp16))?;

    let weights = WeightClass::of(format);
    let mut tuned = TunedShape { weights, rows, columns, kernels: default.default_matmuls.map(|kernel| [kernel; 2]) };
    let mut chosen = Vec::new();
    for (batch, step) in steps.iter().enumerate() {
        let tokens = step.tokens.len();
        let seconds_of_arithmetic = (2 * tokens * rows * columns) as f64 / limits.peak_flops_per_s();
        let timed_copies = ((MAX_ARITHMETIC_SECONDS / seconds_of_arithmetic) as usize).clamp(1, copies);
        let op_count = timed_copies * if shape.follows_norm() { 2 } else { 1 };
        let suitable: Vec<usize> = (0..candidates.len()).filter(|&index| suits(candidates[index], tokens)).collect();
        let default_index = candidates.iter().position(|&kernel| kernel == default.default_matmuls[batch]);
        let ranking = Ranking::measure(&suitable, default_index.unwrap_or(usize::MAX), |index| {
            Ok(timer.time(index, step, 0..op_count)? / timed_copies as f64)
        })?;

        // If every kernel that suits this batch size has failed its check, a slow one is better than none.
        let exact =
            ranking.fastest(|index| candidates[index].is_exact()).map_or(first_exact, |(index, _)| candidates[index]);
        tuned.kernels[batch] = [exact; 2];
        let Some((fastest, seconds)) = ranking.fastest(|_| true) else { continue };
        tuned.kernels[batch][0] = candidates[fastest];
        chosen.push(ChosenKernel {
            op: format!("matmul {weights} {rows}x{columns}"),
            tokens,
            kernel: candidates[fastest].to_string(),
            seconds,
            default_seconds: ranking.default_seconds(),
        });
    }
    Ok(Some((tuned, chosen)))
}

/// Returns whether a kernel could be the fastest for so many tokens.
fn suits(kernel: MatmulKernel, tokens: usize) -> bool {
    let own_tokens = kernel.tokens_per_workgroup();
    match kernel {
        MatmulKernel::Streamed { work: MatmulWork::SplitK, .. } if tokens > 32 => false,
        MatmulKernel::Streamed { .. } | MatmulKernel::Integer { .. } => {
            own_tokens == tokens.min(8) || (own_tokens == 4 && tokens == 8)
        }
        MatmulKernel::Looped { .. } => tokens >= 2,
        MatmulKernel::Tiled { .. } | MatmulKernel::Cooperative { .. } => {
            (tokens.min(128) / 4..=2 * tokens).contains(&own_tokens)
        }
    }
}

/// Gives the kernel only the batch sizes that it suits, as each other one could cost another compiled shader.
fn tuning_that_times(base: &Tuning, kernel: MatmulKernel) -> Tuning {
    let mut tuning = base.clone();
    for (batch_kernel, tokens) in tuning.default_matmuls.iter_mut().zip(BATCH_SIZES) {
        if suits(kernel, tokens) {
            *batch_kernel = kernel;
        }
    }
    tuning
}

/// Returns a program that begins with so many matmuls, each with its own copy of one weight.
fn repeated_matmul_program(shape: TimedShape, copies: usize) -> Program {
    let mut builder = SyntheticProgramBuilder::new(shape.columns, Heads::default());
    let weight = builder.random_matrix(shape.rows, shape.columns, shape.format);
    let output = builder.add_buffer(shape.rows, Rows::Tokens);
    for _ in 0..copies {
        let input = if shape.follows_norm() { builder.add_norm(Rows::Tokens) } else { HIDDEN };
        let weight = weight.clone();
        builder.add_op(Op::Matmul(Matmul {
            name: "matmul",
            input,
            output,
            weight,
            bias: None,
            epilogue: Epilogue::Store,
        }));
    }
    builder.finish_with_lm_head(1, F32)
}
