//! Reads Q4_1: a scale, an offset, and 32 codes of 4 bits.

use super::{
    fields::{read_f16, unpack_nibbles},
    format::{BlockFormat, BlockLayout, BlockOffset, UnpackedBlock},
};

pub(super) struct Q4_1;

impl BlockFormat for Q4_1 {
    const NAME: &str = "Q4_1";
    const GGUF_ID: u32 = 3;
    const BYTES: usize = 20;
    const LAYOUT: BlockLayout = BlockLayout { size: 32, code_bits: 4, group_size: None, offset: BlockOffset::Stored };

    fn unpack(bytes: &[u8], block: &mut UnpackedBlock) {
        block.scale = read_f16(bytes);
        block.offset = read_f16(&bytes[2..]);
        unpack_nibbles(&bytes[4..], &mut block.codes);
    }
}
