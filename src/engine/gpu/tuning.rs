//! Sets the workgroup and tile sizes of the shaders, once for real GPUs and once for software adapters.

use serde::Serialize;

/// The sizes and optional features with which the shaders are compiled.
///
/// Thread counts are powers of two, and stay within the 256 threads that WebGPU guarantees.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// How the streamed matmul, which takes up to 8 tokens at a time, divides its work among threads.
    pub matmul_work: MatmulWork,
    /// The largest workgroup of the streamed matmul for one token.
    pub single_token_threads: usize,
    /// The largest workgroup of the streamed matmul for several tokens.
    pub multi_token_threads: usize,
    /// The tile of the matmul for more than 8 tokens. Without one, the streamed matmul takes them 8 at a time.
    pub matmul_tile: Option<MatmulTile>,
    /// The workgroup size of the kernels that go along a row.
    pub row_threads: usize,
    /// The workgroup size of the kernels that stay within one head of a recurrence.
    pub head_threads: usize,
    /// The largest number of threads that share the norm of one such head. Each of them reads the whole head.
    pub max_threads_per_head: usize,
    /// The approximate workgroup size of attention, which is also the number of keys that it scores at a time.
    pub attention_threads: usize,
    /// Attention is split along the context until it has this many workgroups.
    pub attention_workgroups: usize,
    /// Whether reductions use subgroup operations, if the adapter has them.
    pub use_subgroups: bool,
    /// Whether weights and inputs are read in 64-bit words, if the adapter has them. A word costs llvmpipe the same
    /// whatever its size.
    pub use_64_bit_loads: bool,
}

/// How the threads of a workgroup divide the work of the streamed matmul.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum MatmulWork {
    /// The threads split the columns of one panel, and then add up their sums.
    SplitK,
    /// Each thread computes a panel of its own.
    PanelPerThread,
}

/// The tile of `shaders/matmul_tiled.wgsl`, which reads these fields by name.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct MatmulTile {
    /// The number of panels that a workgroup computes.
    pub tile_panels: usize,
    /// The number of threads that share a panel, each with tokens of its own.
    pub threads_per_panel: usize,
    pub tokens_per_thread: usize,
    /// The number of chunks of each row that workgroup memory holds at a time.
    pub tile_chunks: usize,
}

impl Tuning {
    /// The tuning for a real GPU. Its matmul tile takes 16 KiB of workgroup memory.
    pub const HARDWARE: Self = Self {
        matmul_work: MatmulWork::SplitK,
        single_token_threads: 128,
        multi_token_threads: 32,
        matmul_tile: Some(MatmulTile { tile_panels: 8, threads_per_panel: 16, tokens_per_thread: 4, tile_chunks: 4 }),
        row_threads: 128,
        head_threads: 64,
        max_threads_per_head: 64,
        attention_threads: 128,
        attention_workgroups: 512,
        use_subgroups: true,
        use_64_bit_loads: false,
    };

    /// The tuning for a driver that runs on the CPU, where barriers and workgroup memory cost more than they save.
    pub const SOFTWARE: Self = Self {
        matmul_work: MatmulWork::PanelPerThread,
        single_token_threads: 16,
        multi_token_threads: 16,
        matmul_tile: None,
        row_threads: 8,
        head_threads: 16,
        max_threads_per_head: 1,
        attention_threads: 16,
        attention_workgroups: 1,
        use_subgroups: false,
        use_64_bit_loads: true,
    };
}
