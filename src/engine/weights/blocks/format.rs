//! Defines what a block format is: a way to store integer codes, and the few factors that turn them into weights.
//!
//! In every format a weight is `code * scale + offset`. A block has one scale, and may have one offset, both in f16. If
//! the block is divided into groups, each group multiplies these two by small integers of its own.

use half::f16;
use serde::Serialize;

const MAX_BLOCK_SIZE: usize = 256;
const MIN_GROUP_SIZE: usize = 16;
const MAX_GROUPS: usize = MAX_BLOCK_SIZE / MIN_GROUP_SIZE;

/// One of GGUF's quantized tensor types.
pub(super) trait BlockFormat {
    /// The name that llama.cpp gives the type.
    const NAME: &str;
    /// The number that stands for the type in a GGUF file.
    const GGUF_ID: u32;
    /// The size of one block in a file.
    const BYTES: usize;
    const LAYOUT: BlockLayout;

    /// Reads one block of `BYTES` bytes, and sets each part of `block` that the layout has.
    fn unpack(bytes: &[u8], block: &mut UnpackedBlock);
}

/// All that a kernel must know about a format. The matmul shaders read these fields by name.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct BlockLayout {
    /// The number of weights in a block, which is 32 or 256.
    pub size: usize,
    /// The width of a code, which is 4, 5, 6 or 8.
    pub code_bits: usize,
    /// The number of weights in a group, which is 16 or 32, if a block of 256 is divided into groups.
    pub group_size: Option<usize>,
    pub offset: BlockOffset,
}

/// Where the offset of a weight comes from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "kind", content = "code", rename_all = "snake_case")]
pub(crate) enum BlockOffset {
    /// This code stands for zero, so the offset follows from the scale.
    ZeroPoint(u8),
    /// The block stores its offset.
    Stored,
}

/// A block with each of its numbers in a field of its own.
pub(super) struct UnpackedBlock {
    pub scale: f16,
    pub offset: f16,
    /// Each group multiplies the block's scale by its number here.
    pub group_scales: [i8; MAX_GROUPS],
    /// Each group multiplies the block's stored offset by its number here.
    pub group_offsets: [i8; MAX_GROUPS],
    pub codes: [u8; MAX_BLOCK_SIZE],
}

/// A `BlockFormat` as a value, so that a tensor can name its format at run time.
#[derive(Debug)]
pub(crate) struct BlockType {
    pub name: &'static str,
    pub gguf_id: u32,
    /// The size of one block in a file.
    pub bytes: usize,
    pub layout: BlockLayout,
    pub(super) unpack: fn(&[u8], &mut UnpackedBlock),
}

impl BlockLayout {
    /// Returns the number of groups in a block, which is zero if it is not divided.
    pub const fn group_count(&self) -> usize {
        match self.group_size {
            Some(group_size) => self.size / group_size,
            None => 0,
        }
    }
}

impl UnpackedBlock {
    /// Every group's factors are one, which suits a format without groups.
    pub const EMPTY: Self = Self {
        scale: f16::ZERO,
        offset: f16::ZERO,
        group_scales: [1; MAX_GROUPS],
        group_offsets: [1; MAX_GROUPS],
        codes: [0; MAX_BLOCK_SIZE],
    };
}

impl BlockType {
    /// Describes a format. A layout that the kernels cannot read does not compile.
    pub(super) const fn of<F: BlockFormat>() -> Self {
        let BlockLayout { size, code_bits, group_size, .. } = F::LAYOUT;
        assert!(matches!(code_bits, 4 | 5 | 6 | 8));
        assert!(matches!((size, group_size), (32, None) | (MAX_BLOCK_SIZE, None | Some(MIN_GROUP_SIZE | 32))));
        Self { name: F::NAME, gguf_id: F::GGUF_ID, bytes: F::BYTES, layout: F::LAYOUT, unpack: F::unpack }
    }

    /// Converts whole blocks, as a file has them, to their weights.
    pub fn decode(&self, bytes: &[u8], out: &mut [f32]) {
        let group_size = self.layout.group_size.unwrap_or(self.layout.size);
        let mut block = UnpackedBlock::EMPTY;
        for (bytes, weights) in bytes.chunks_exact(self.bytes).zip(out.chunks_exact_mut(self.layout.size)) {
            (self.unpack)(bytes, &mut block);
            for (group, weights) in weights.chunks_exact_mut(group_size).enumerate() {
                let scale = block.scale.to_f32() * f32::from(block.group_scales[group]);
                let offset = match self.layout.offset {
                    BlockOffset::ZeroPoint(code) => -scale * f32::from(code),
                    BlockOffset::Stored => block.offset.to_f32() * f32::from(block.group_offsets[group]),
                };
                for (weight, &code) in weights.iter_mut().zip(&block.codes[group * group_size..]) {
                    *weight = f32::from(code) * scale + offset;
                }
            }
        }
    }
}

impl PartialEq for BlockType {
    fn eq(&self, other: &Self) -> bool {
        self.gguf_id == other.gguf_id
    }
}

impl Eq for BlockType {}
