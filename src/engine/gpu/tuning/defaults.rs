//! The tunings of adapters that have not been tuned. They use only f32 arithmetic, and no experimental feature.

use super::{
    attention_kernel::AttentionKernel,
    definition::Tuning,
    matmul_kernel::{MatmulKernel, MatmulWork, Tile},
};
use crate::engine::{config::Precision, gpu::features::AdapterFeatures};

/// This is about four workgroups for each processor of a large GPU.
pub(super) const FULL_DEVICE_WORKGROUPS: usize = 512;
/// A weak integrated GPU does this much arithmetic in half a second, and Windows resets a device after two.
const SUBMIT_FLOPS: f64 = 1e11;
/// The default attention for hardware needs an adapter with this much workgroup memory.
const LARGE_WORKGROUP_BYTES: usize = 32 << 10;

pub(super) const SMALL_ATTENTION: AttentionKernel =
    AttentionKernel { threads: 64, queries: 8, min_workgroups: FULL_DEVICE_WORKGROUPS };

impl Tuning {
    pub const DEFAULT_ID: &str = "default";

    pub fn default_for(features: &AdapterFeatures) -> Self {
        if features.is_software { Self::for_software() } else { Self::for_hardware(features) }
    }

    pub fn for_hardware(features: &AdapterFeatures) -> Self {
        let streamed = |tokens, threads| MatmulKernel::Streamed { tokens, threads, work: MatmulWork::SplitK };
        let tiled = |tokens| {
            let tile = Tile { rows: 64, tokens, min_workgroups: FULL_DEVICE_WORKGROUPS };
            MatmulKernel::Tiled { tile, arithmetic: Precision::Fp32 }
        };
        let largest = if tiled(64).runs_on(features) { tiled(64) } else { tiled(32) };
        let attention = |queries| {
            let has_room = features.workgroup_bytes >= LARGE_WORKGROUP_BYTES;
            if has_room { AttentionKernel { threads: 128, queries, ..SMALL_ATTENTION } } else { SMALL_ATTENTION }
        };
        Self {
            id: Self::DEFAULT_ID.into(),
            weight_layout: MatmulWork::SplitK,
            tuned_shapes: Vec::new(),
            default_matmuls: [
                streamed(1, 128),
                streamed(2, 32),
                streamed(4, 32),
                streamed(8, 32),
                tiled(16),
                tiled(32),
                largest,
                largest,
                largest,
            ],
            decode_attention: attention(8),
            prefill_attention: attention(16),
            row_threads: 128,
            head_threads: 64,
            max_threads_per_head: 64,
            use_subgroups: true,
            use_64_bit_loads: false,
            submit_flops: SUBMIT_FLOPS,
        }
    }

    /// On a driver that runs on the CPU, barriers and workgroup memory cost more than they save.
    pub fn for_software() -> Self {
        let work = MatmulWork::PanelPerThread;
        let serial = |tokens| MatmulKernel::Streamed { tokens, threads: 16, work };
        let looped = MatmulKernel::Looped { threads: 8, step_chunks: 8 };
        let attention = AttentionKernel { threads: 16, queries: 4, min_workgroups: 1 };
        Self {
            id: Self::DEFAULT_ID.into(),
            weight_layout: work,
            tuned_shapes: Vec::new(),
            default_matmuls: [serial(1), serial(2), looped, looped, looped, looped, looped, looped, looped],
            decode_attention: attention,
            prefill_attention: attention,
            row_threads: 8,
            head_threads: 16,
            max_threads_per_head: 1,
            use_subgroups: false,
            use_64_bit_loads: true,
            submit_flops: SUBMIT_FLOPS,
        }
    }
}
