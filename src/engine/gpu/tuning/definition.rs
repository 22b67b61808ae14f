//! Defines `Tuning`, which chooses a kernel for each op, shape and batch size.

use std::{fmt, ops::RangeInclusive};

use serde::{Deserialize, Serialize};

use super::{
    attention_kernel::AttentionKernel,
    matmul_kernel::{MatmulKernel, MatmulShape, MatmulWork},
};
use crate::engine::weights::WeightFormat;

/// Each batch size has a matmul kernel for the steps with up to so many rows. The last also takes all larger steps.
pub(in crate::engine) const BATCH_SIZES: [usize; 9] = [1, 2, 4, 8, 16, 32, 64, 128, 256];

/// This kernel can compute any matmul on any adapter.
pub(in crate::engine) const PLAIN_KERNEL: MatmulKernel =
    MatmulKernel::Streamed { tokens: 8, threads: 16, work: MatmulWork::PanelPerThread };

/// The kernels and sizes with which a program is compiled.
///
/// Thread counts are powers of two, and stay within the 256 threads that WebGPU guarantees.
#[derive(Clone, Debug)]
pub(in crate::engine) struct Tuning {
    /// A run records this.
    pub id: String,
    /// The weights are laid out for streamed kernels that divide their work in this way. Any kernel can read them.
    pub weight_layout: MatmulWork,
    /// A matmul takes its kernels from the nearest of these shapes that has its class of weights.
    pub tuned_shapes: Vec<TunedShape>,
    /// A matmul without such a shape takes these kernels.
    pub default_matmuls: [MatmulKernel; BATCH_SIZES.len()],
    /// The attention of requests that have one token in a step.
    pub decode_attention: AttentionKernel,
    /// The attention of all other requests.
    pub prefill_attention: AttentionKernel,
    /// The workgroup size of the kernels that go along a row.
    pub row_threads: usize,
    /// The workgroup size of the kernels that stay within one head of a recurrence.
    pub head_threads: usize,
    /// The largest number of threads that share the norm of one such head. Each of them reads the whole head.
    pub max_threads_per_head: usize,
    /// Whether reductions use subgroup operations, if the adapter has them.
    pub use_subgroups: bool,
    /// Whether weights and inputs are read in 64-bit words, if the adapter has them. A word costs llvmpipe the same
    /// whatever its size.
    pub use_64_bit_loads: bool,
    /// A submit has at most this much arithmetic, unless it is a single op.
    pub submit_flops: f64,
}

/// The fastest kernels for one size of weight.
#[derive(Clone, Debug)]
pub(in crate::engine) struct TunedShape {
    pub weights: WeightClass,
    pub rows: usize,
    pub columns: usize,
    /// For each batch size, the fastest kernel, and then the fastest of those that are exact.
    pub kernels: [[MatmulKernel; 2]; BATCH_SIZES.len()],
}

/// Formats whose weights take about as much memory, and so suit the same kernels.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::engine) enum WeightClass {
    Float,
    EightBit,
    FourBit,
}

impl WeightClass {
    pub fn of(format: WeightFormat) -> Self {
        match format {
            WeightFormat::Float(_) => Self::Float,
            WeightFormat::Int8 => Self::EightBit,
            WeightFormat::Block(block_type) if block_type.layout.code_bits > 5 => Self::EightBit,
            WeightFormat::Nf4 | WeightFormat::Block(_) => Self::FourBit,
        }
    }
}

impl fmt::Display for WeightClass {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(match self {
            Self::Float => "16-bit",
            Self::EightBit => "8-bit",
            Self::FourBit => "4-bit",
        })
    }
}

/// Returns the numbers of rows that the batch size with this index covers.
pub(in crate::engine) fn row_counts_of_batch(index: usize) -> RangeInclusive<usize> {
    let first = if index == 0 { 1 } else { BATCH_SIZES[index - 1] + 1 };
    let is_last = index + 1 == BATCH_SIZES.len();
    first..=if is_last { usize::MAX } else { BATCH_SIZES[index] }
}

impl Tuning {
    /// Returns the kernels for a matmul in a step with so many rows, with the best first. The last is always fit.
    pub fn matmul_kernels(&self, shape: MatmulShape, row_count: usize) -> impl Iterator<Item = MatmulKernel> {
        let batch = BATCH_SIZES.partition_point(|&size| size < row_count).min(BATCH_SIZES.len() - 1);
        let ratio = |tuned: usize, actual: usize| (tuned as f64 / actual as f64).ln().abs();
        let distance = |tuned: &TunedShape| ratio(tuned.rows, shape.rows) + ratio(tuned.columns, shape.columns);
        let of_class = self.tuned_shapes.iter().filter(|tuned| tuned.weights == WeightClass::of(shape.format));
        let kernels = match of_class.min_by(|left, right| distance(left).total_cmp(&distance(right))) {
            Some(nearest) => nearest.kernels[batch],
            None => [self.default_matmuls[batch]; 2],
        };
        kernels.into_iter().filter(move |kernel| kernel.can_compute(shape)).chain([PLAIN_KERNEL])
    }

    /// Returns the tuning that gives every matmul this kernel, if the kernel can compute it.
    pub fn with_matmul_kernel(&self, kernel: MatmulKernel) -> Self {
        Self { tuned_shapes: Vec::new(), default_matmuls: [kernel; BATCH_SIZES.len()], ..self.clone() }
    }

    /// Returns the tuning that gives all attention this kernel.
    pub fn with_attention_kernel(&self, kernel: AttentionKernel) -> Self {
        Self { decode_attention: kernel, prefill_attention: kernel, ..self.clone() }
    }

    pub fn uses_matrix_units(&self) -> bool {
        let tuned = self.tuned_shapes.iter().flat_map(|shape| shape.kernels.as_flattened());
        tuned.chain(&self.default_matmuls).any(|kernel| matches!(kernel, MatmulKernel::Cooperative { .. }))
    }
}
