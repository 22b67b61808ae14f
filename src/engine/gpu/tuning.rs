//! Workgroup and tile sizes: one row for real GPUs, one for software adapters.

use serde::Serialize;

/// Every row stays within WebGPU's guaranteed 256 threads and 16 KiB a workgroup.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Tuning {
    /// The matmul of one token.
    pub one: Streamed,
    /// The matmul of 2 to 8 tokens.
    pub few: Streamed,
    /// The matmul of more. Without it, they go through `few`, eight at a time.
    pub many: Option<Tiled>,
    /// Threads of the norm and of RoPE: a power of two.
    pub row_threads: usize,
    /// About this many keys pass through attention at a time.
    pub attention_threads: usize,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct Streamed {
    /// Threads that split the depth of a panel: 1, or a power of two from 8 up.
    pub lanes: usize,
    /// Panels a workgroup.
    pub groups: usize,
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
        one: Streamed { lanes: 64, groups: 1 },
        few: Streamed { lanes: 32, groups: 2 },
        many: Some(Tiled { across: 8, down: 16, tokens: 4, depth: 4 }),
        row_threads: 128,
        attention_threads: 128,
    };

    /// On a CPU, barriers and workgroup memory cost more than they save.
    pub const SOFTWARE: Self = Self {
        one: Streamed { lanes: 1, groups: 16 },
        few: Streamed { lanes: 1, groups: 16 },
        many: None,
        row_threads: 16,
        attention_threads: 16,
    };
}
