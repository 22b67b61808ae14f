//! Workgroup and tile sizes: one row for real GPUs, one for software adapters.

use serde::Serialize;

/// Every row stays within WebGPU's guaranteed 256 threads. The tiles take 16 KiB, so they are halved on an
/// adapter that has no more. Thread counts are powers of two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// In the matmul of up to 8 tokens, whether a workgroup's threads split the depth of one panel, or take a panel each.
    pub splits_depth: bool,
    /// The most threads of that matmul for one token, and for several.
    pub one_threads: usize,
    pub few_threads: usize,
    /// The matmul of more tokens. Without it, they go eight at a time.
    pub many: Option<Tiled>,
    /// Threads of the kernels that go along a row, and of those that stay within one of RWKV's heads.
    pub row_threads: usize,
    pub head_threads: usize,
    /// The threads that share the norm of one such head. Each reads all of it.
    pub head_sharers: usize,
    /// About this many keys pass through attention at a time.
    pub attention_threads: usize,
    /// Attention is split along the context until it has this many workgroups.
    pub attention_groups: usize,
    /// Sum with subgroup operations, if the adapter has them.
    pub subgroups: bool,
    /// Read weights and inputs in words of 64 bits, if the adapter has them. llvmpipe pays for each word, whatever its size.
    pub pairs_words: bool,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Tiled {
    /// Panels a workgroup.
    pub across: usize,
    /// Token groups a workgroup.
    pub down: usize,
    /// Tokens a thread.
    pub tokens: usize,
    /// Chunks of eight weights staged at a time.
    pub depth: usize,
}

impl Tuning {
    pub const HARDWARE: Self = Self {
        splits_depth: true,
        one_threads: 128,
        few_threads: 32,
        many: Some(Tiled { across: 8, down: 16, tokens: 4, depth: 4 }),
        row_threads: 128,
        head_threads: 64,
        head_sharers: 64,
        attention_threads: 128,
        attention_groups: 512,
        subgroups: true,
        pairs_words: false,
    };

    /// On a CPU, barriers and workgroup memory cost more than they save.
    pub const SOFTWARE: Self = Self {
        splits_depth: false,
        one_threads: 16,
        few_threads: 16,
        many: None,
        row_threads: 8,
        head_threads: 16,
        head_sharers: 1,
        attention_threads: 16,
        attention_groups: 1,
        subgroups: false,
        pairs_words: true,
    };
}
