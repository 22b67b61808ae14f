//! Lists the kernels that `inferlab tune` checks and times. A saved tuning can name only these.

use super::{
    attention_kernel::AttentionKernel,
    defaults::{FULL_DEVICE_WORKGROUPS, SMALL_ATTENTION},
    definition::{PLAIN_KERNEL, Tuning},
    matmul_kernel::{MatmulKernel, MatmulWork, Tile},
};
use crate::engine::{config::Precision, gpu::features::AdapterFeatures};

/// Each pair is the tokens and the threads of a workgroup.
const STREAMED_SIZES: [[usize; 2]; 9] =
    [[1, 32], [1, 64], [1, 128], [1, 256], [2, 32], [2, 128], [4, 32], [4, 128], [8, 32]];
const INTEGER_SIZES: [[usize; 2]; 6] = [[1, 32], [1, 128], [2, 64], [4, 32], [4, 128], [8, 32]];
/// Each pair is the rows and the tokens of a tile.
const F32_TILES: [[usize; 2]; 4] = [[64, 16], [64, 32], [64, 64], [128, 64]];
const F16_TILES: [[usize; 2]; 3] = [[128, 32], [128, 64], [128, 128]];
const COOPERATIVE_TILES: [[usize; 2]; 5] = [[64, 16], [64, 32], [64, 64], [128, 64], [128, 128]];

/// Returns the matmul kernels that are meant for hardware, and that the adapter can run.
pub(in crate::engine) fn hardware_matmul_kernels(features: &AdapterFeatures) -> Vec<MatmulKernel> {
    let work = MatmulWork::SplitK;
    let mut kernels = Vec::new();
    kernels.extend(STREAMED_SIZES.map(|[tokens, threads]| MatmulKernel::Streamed { tokens, threads, work }));
    kernels.extend(INTEGER_SIZES.map(|[tokens, threads]| MatmulKernel::Integer { tokens, threads }));
    kernels.extend(tiles(&F32_TILES).map(|tile| MatmulKernel::Tiled { tile, arithmetic: Precision::Fp32 }));
    kernels.extend(tiles(&F16_TILES).map(|tile| MatmulKernel::Tiled { tile, arithmetic: Precision::Fp16 }));
    kernels.extend(tiles(&COOPERATIVE_TILES).map(|tile| MatmulKernel::Cooperative { tile }));
    kernels.retain(|kernel| kernel.runs_on(features));
    kernels
}

/// Returns each size of tile with and without a split along the depth.
fn tiles(sizes: &[[usize; 2]]) -> impl Iterator<Item = Tile> {
    let variants = |&[rows, tokens]: &[usize; 2]| {
        [FULL_DEVICE_WORKGROUPS, 1].map(|min_workgroups| Tile { rows, tokens, min_workgroups })
    };
    sizes.iter().flat_map(variants)
}

/// Returns the matmul kernels that are meant for a driver that runs on the CPU.
pub(in crate::engine) fn software_matmul_kernels() -> Vec<MatmulKernel> {
    let mut kernels = Tuning::for_software().default_matmuls.to_vec();
    kernels.dedup();
    // The kernels of a family stand together, and the one that compiles fastest is first.
    kernels.insert(1, PLAIN_KERNEL);
    kernels
}

/// Returns every matmul kernel that a tuning of the adapter may have.
pub(in crate::engine) fn matmul_candidates(features: &AdapterFeatures) -> Vec<MatmulKernel> {
    let for_software = if features.is_software { software_matmul_kernels() } else { Vec::new() };
    [for_software, hardware_matmul_kernels(features)].concat()
}

/// Returns every attention kernel that a tuning of the adapter may have.
pub(in crate::engine) fn attention_candidates(features: &AdapterFeatures) -> Vec<AttentionKernel> {
    let mut kernels = Vec::new();
    if features.is_software {
        kernels.push(Tuning::for_software().decode_attention);
    }
    kernels.push(SMALL_ATTENTION);
    let Tuning { decode_attention, prefill_attention, .. } = Tuning::for_hardware(features);
    if decode_attention != SMALL_ATTENTION {
        kernels.extend([
            decode_attention,
            AttentionKernel { min_workgroups: FULL_DEVICE_WORKGROUPS / 4, ..decode_attention },
            AttentionKernel { threads: 256, ..decode_attention },
            prefill_attention,
            AttentionKernel { threads: 64, ..prefill_attention },
        ]);
    }
    kernels
}
