//! Lays out a panel of block-quantized rows, as the kernels of both executors read it.
//!
//! A *panel* is two vectors of weight rows, and each row has a *slot* in it. The panel is a sequence of blocks, and a
//! block is a sequence of fields, each of which has one value for every slot:
//!
//! 1. the scale, in f16;
//! 2. the offset, in f16, if the format stores one;
//! 3. each group's factor of the scale, and then each group's factor of a stored offset, in signed bytes;
//! 4. for each *run* of 32 codes, as many 32-bit words as a code has bits.
//!
//! A *quad* is four consecutive codes, which lie in the four bytes of a word. So a shift and a mask give a whole quad.
//! Eight-bit codes have one quad in each word. Narrower ones have their low nibbles in the first four words, and their
//! other bits in the words after those.

use serde::Serialize;

use super::format::{BlockLayout, BlockOffset, BlockType, UnpackedBlock};

/// The number of codes in a run.
pub(crate) const RUN_SIZE: usize = 32;
/// The number of codes in a quad.
pub(crate) const QUAD_SIZE: usize = 4;
/// A code of fewer than eight bits is split above this many.
const LOW_BITS: usize = 4;

const F16_BYTES: usize = 2;
const WORD_BYTES: usize = 4;
const MAX_CODE_BITS: usize = 8;

/// Where the fields of a block start, in bytes. The matmul shaders read these fields by name.
#[derive(Clone, Copy, Serialize)]
pub(crate) struct BlockPanel {
    pub layout: BlockLayout,
    slots: usize,
    pub offset_start: usize,
    pub group_scales_start: usize,
    pub group_offsets_start: usize,
    pub codes_start: usize,
    pub block_bytes: usize,
}

/// Where some bits of a quad's codes lie among the words of a run.
#[derive(Clone, Copy)]
pub(crate) struct CodePlace {
    pub word: usize,
    pub shift: u32,
    /// This selects the bits in all four bytes, after the shift.
    pub mask: u32,
}

impl CodePlace {
    /// Returns the place of a quad's low nibbles, or of its whole codes if they have eight bits.
    #[inline(always)]
    pub const fn of_low_bits(code_bits: usize, quad: usize) -> Self {
        Self::new(0, if code_bits == MAX_CODE_BITS { MAX_CODE_BITS } else { LOW_BITS }, quad)
    }

    /// Returns the place of the bits above a quad's low nibbles, if those lie apart.
    #[inline(always)]
    pub const fn of_high_bits(code_bits: usize, quad: usize) -> Option<Self> {
        match code_bits {
            LOW_BITS | MAX_CODE_BITS => None,
            _ => Some(Self::new(LOW_BITS, code_bits - LOW_BITS, quad)),
        }
    }

    #[inline(always)]
    const fn new(first_word: usize, bits: usize, quad: usize) -> Self {
        let first_bit = quad * bits;
        Self { word: first_word + first_bit / 8, shift: (first_bit % 8) as u32, mask: ((1 << bits) - 1) * 0x0101_0101 }
    }
}

impl BlockPanel {
    /// Lays out a panel of `slots` rows.
    #[inline]
    pub fn new(layout: BlockLayout, slots: usize) -> Self {
        let stored_offsets = usize::from(layout.offset == BlockOffset::Stored);
        let offset_start = slots * F16_BYTES;
        let group_scales_start = offset_start + stored_offsets * slots * F16_BYTES;
        let group_offsets_start = group_scales_start + layout.group_count() * slots;
        let codes_start = group_offsets_start + stored_offsets * layout.group_count() * slots;
        let block_bytes = codes_start + layout.size * layout.code_bits / 8 * slots;
        Self { layout, slots, offset_start, group_scales_start, group_offsets_start, codes_start, block_bytes }
    }

    /// Returns the size of a panel whose rows have this many weights.
    pub fn bytes(&self, columns: usize) -> usize {
        columns.div_ceil(self.layout.size) * self.block_bytes
    }

    /// Writes a row into one slot of a panel. The row consists of whole blocks of the type, as a file has them.
    pub fn write_row(&self, block_type: &BlockType, row: &[u8], slot: usize, panel: &mut [u8]) {
        let mut block = UnpackedBlock::EMPTY;
        for (stored, packed) in row.chunks_exact(block_type.bytes).zip(panel.chunks_exact_mut(self.block_bytes)) {
            (block_type.unpack)(stored, &mut block);
            self.write_factors(&block, slot, packed);
            self.write_codes(&block.codes, slot, packed);
        }
    }

    /// Writes the codes of one block, a byte for each, into one slot of the panel's block `packed`.
    pub fn write_codes(&self, codes: &[u8], slot: usize, packed: &mut [u8]) {
        let (words, _) = packed[self.codes_start..].as_chunks_mut::<WORD_BYTES>();
        let runs = words.chunks_exact_mut(self.layout.code_bits * self.slots);
        for (run, codes) in runs.zip(codes.as_chunks().0) {
            for (field, word) in run.chunks_exact_mut(self.slots).zip(pack_run(codes, self.layout.code_bits)) {
                field[slot] = word.to_le_bytes();
            }
        }
    }

    fn write_factors(&self, block: &UnpackedBlock, slot: usize, packed: &mut [u8]) {
        let has_stored_offset = self.layout.offset == BlockOffset::Stored;
        packed.as_chunks_mut().0[slot] = block.scale.to_le_bytes();
        if has_stored_offset {
            packed[self.offset_start..].as_chunks_mut().0[slot] = block.offset.to_le_bytes();
        }
        for group in 0..self.layout.group_count() {
            let index = group * self.slots + slot;
            packed[self.group_scales_start + index] = block.group_scales[group].cast_unsigned();
            if has_stored_offset {
                packed[self.group_offsets_start + index] = block.group_offsets[group].cast_unsigned();
            }
        }
    }
}

/// Packs the codes of a run into the first `code_bits` words of the result.
fn pack_run(codes: &[u8; RUN_SIZE], code_bits: usize) -> [u32; MAX_CODE_BITS] {
    let mut words = [0; MAX_CODE_BITS];
    for (quad, codes) in codes.as_chunks::<QUAD_SIZE>().0.iter().enumerate() {
        let codes = u32::from_le_bytes(*codes);
        let low = CodePlace::of_low_bits(code_bits, quad);
        words[low.word] |= (codes & low.mask) << low.shift;
        if let Some(high) = CodePlace::of_high_bits(code_bits, quad) {
            words[high.word] |= ((codes >> LOW_BITS) & high.mask) << high.shift;
        }
    }
    words
}
