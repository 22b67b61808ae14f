//! Defines the kernels that can compute a matmul, and the matmuls and adapters for which each is fit.

use std::fmt;

use serde::Serialize;

use crate::engine::{
    config::Precision,
    gpu::{
        features::AdapterFeatures,
        tensor::{CHUNK, PANEL_ROWS},
    },
    weights::{RUN_SIZE, WeightFormat},
};

/// A tile in workgroup memory has this many chunks of each row.
pub(in crate::engine) const TILE_CHUNKS: usize = 4;
/// The cooperative kernel divides its tile among this many subgroups.
const COOPERATIVE_SUBGROUPS: usize = 4;
/// A cooperative tile is at most this many fragments long, or its sums would not fit a subgroup's registers.
const MAX_FRAGMENTS_PER_SIDE: usize = 8;
/// The looped kernel takes this many tokens for each read of the weights.
const LOOPED_TOKENS: usize = 64;
/// With more columns, the looped kernel could reach the 65,535 iterations after which llvmpipe leaves every loop.
const MAX_LOOPED_COLUMNS: usize = 32_768;
/// This much workgroup memory is left for the table of NF4's levels.
const LOOKUP_TABLE_BYTES: usize = 64;

/// One variant of the matmul. Each can take any number of tokens, but is fast only for some.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) enum MatmulKernel {
    /// A workgroup reads its weights straight from memory, and keeps the sums of a few tokens in registers.
    Streamed { tokens: usize, threads: usize, work: MatmulWork },
    /// As `Streamed` under split-K, but with the inputs rounded to 8 bits, and with packed integer dot products.
    Integer { tokens: usize, threads: usize },
    /// Each thread decodes `step_chunks` chunks of its own panel at a time, and loops over the tokens.
    Looped { threads: usize, step_chunks: usize },
    /// A workgroup keeps a tile of weights and inputs in its memory.
    Tiled { tile: Tile, arithmetic: Precision },
    /// As `Tiled`, but on the matrix units, with inputs in f16 and sums in f32.
    Cooperative { tile: Tile },
}

/// How the threads of a workgroup divide the work of a streamed matmul.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::engine) enum MatmulWork {
    /// The threads split the columns of one panel, and then add up their sums.
    SplitK,
    /// Each thread computes a panel of its own.
    PanelPerThread,
}

/// The results that one workgroup computes. The shader templates read these fields by name.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub(in crate::engine) struct Tile {
    /// The number of the weight's rows.
    pub rows: usize,
    pub tokens: usize,
    /// A matmul with fewer tiles than this is split along its depth, so that it fills the device.
    #[serde(skip)]
    pub min_workgroups: usize,
}

/// What decides whether a kernel can compute a matmul, and which is the fastest.
#[derive(Clone, Copy)]
pub(in crate::engine) struct MatmulShape {
    pub format: WeightFormat,
    pub rows: usize,
    pub columns: usize,
    pub precision: Precision,
}

impl MatmulKernel {
    /// Returns whether all of the kernel's arithmetic is in f32.
    pub fn is_exact(self) -> bool {
        !matches!(self, Self::Integer { .. }) && !self.uses_f16()
    }

    pub fn uses_f16(self) -> bool {
        matches!(self, Self::Tiled { arithmetic: Precision::Fp16, .. } | Self::Cooperative { .. })
    }

    /// Returns whether the kernel can compute an RMS norm of its input on the way.
    pub fn can_fuse_norm(self) -> bool {
        matches!(self, Self::Streamed { .. })
    }

    pub fn tile(self) -> Option<Tile> {
        match self {
            Self::Tiled { tile, .. } | Self::Cooperative { tile } => Some(tile),
            Self::Streamed { .. } | Self::Integer { .. } | Self::Looped { .. } => None,
        }
    }

    /// Returns the number of tokens that share one read of the weights.
    pub fn tokens_per_workgroup(self) -> usize {
        match self {
            Self::Streamed { tokens, .. } | Self::Integer { tokens, .. } => tokens,
            Self::Looped { .. } => LOOPED_TOKENS,
            Self::Tiled { tile, .. } | Self::Cooperative { tile } => tile.tokens,
        }
    }

    pub fn panels_per_workgroup(self) -> usize {
        match self {
            Self::Streamed { work: MatmulWork::SplitK, .. } | Self::Integer { .. } => 1,
            Self::Streamed { threads, .. } | Self::Looped { threads, .. } => threads,
            Self::Tiled { tile, .. } | Self::Cooperative { tile } => tile.rows / PANEL_ROWS,
        }
    }

    /// Returns the workgroup size.
    pub fn threads(self, features: &AdapterFeatures) -> usize {
        match self {
            Self::Streamed { threads, .. } | Self::Integer { threads, .. } | Self::Looped { threads, .. } => threads,
            Self::Tiled { tile, .. } => {
                let tokens_per_thread = (tile.tokens / 16).max(4).min(tile.tokens / 8);
                self.panels_per_workgroup() * tile.tokens / tokens_per_thread
            }
            Self::Cooperative { .. } => COOPERATIVE_SUBGROUPS * features.max_subgroup_size,
        }
    }

    pub fn can_compute(self, shape: MatmulShape) -> bool {
        if shape.precision == Precision::Fp32 && !self.is_exact() {
            return false;
        }
        match self {
            Self::Integer { .. } => {
                let has_integer_codes = matches!(shape.format, WeightFormat::Int8 | WeightFormat::Block(_));
                has_integer_codes && shape.columns.is_multiple_of(RUN_SIZE)
            }
            Self::Looped { .. } => shape.columns <= MAX_LOOPED_COLUMNS,
            Self::Streamed { .. } | Self::Tiled { .. } | Self::Cooperative { .. } => true,
        }
    }

    pub fn runs_on(self, features: &AdapterFeatures) -> bool {
        let depth = TILE_CHUNKS * CHUNK;
        let workgroup_bytes = match self {
            Self::Streamed { work: MatmulWork::PanelPerThread, .. } => 0,
            Self::Looped { threads, .. } => LOOPED_TOKENS * threads * PANEL_ROWS * size_of::<f32>(),
            Self::Streamed { tokens, threads, .. } | Self::Integer { tokens, threads } => {
                // A token has up to three sums of a `vec4` for each subgroup.
                3 * size_of::<[f32; 4]>() * tokens * threads.div_ceil(features.min_subgroup_size.unwrap_or(1))
            }
            Self::Tiled { tile, arithmetic } => (tile.rows + tile.tokens) * depth * arithmetic.bytes(),
            Self::Cooperative { tile } => {
                let Some(size) = features.matrix_size else { return false };
                if tile.rows > MAX_FRAGMENTS_PER_SIDE * size {
                    return false;
                }
                let tiles = (tile.rows + tile.tokens) * (depth + CHUNK) * Precision::Fp16.bytes();
                tiles + COOPERATIVE_SUBGROUPS * size * size * size_of::<f32>()
            }
        };
        workgroup_bytes + LOOKUP_TABLE_BYTES <= features.workgroup_bytes && (features.has_f16 || !self.uses_f16())
    }

    /// Returns the first word of the kernel's name, which all kernels with its shader and its arithmetic share.
    pub fn family(self) -> &'static str {
        match self {
            Self::Streamed { work: MatmulWork::SplitK, .. } => "streamed",
            Self::Streamed { work: MatmulWork::PanelPerThread, .. } => "serial",
            Self::Integer { .. } => "integer",
            Self::Looped { .. } => "looped",
            Self::Tiled { arithmetic: Precision::Fp32, .. } => "tiled",
            Self::Tiled { arithmetic: Precision::Fp16, .. } => "tiled-f16",
            Self::Cooperative { .. } => "cooperative",
        }
    }
}

/// The name stands for the kernel in reports and in saved tunings.
impl fmt::Display for MatmulKernel {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{} ", self.family())?;
        match *self {
            Self::Streamed { tokens, threads, .. } | Self::Integer { tokens, threads } => {
                write!(out, "{tokens}/{threads}")
            }
            Self::Looped { threads, step_chunks } => write!(out, "{step_chunks}/{threads}"),
            Self::Tiled { tile, .. } | Self::Cooperative { tile } => {
                write!(out, "{}x{}{}", tile.rows, tile.tokens, if tile.min_workgroups > 1 { " split" } else { "" })
            }
        }
    }
}
