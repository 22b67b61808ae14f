//! Reads Q5_1: a scale, an offset, the fifth bits of 32 codes, and their low four bits.

use super::{
    fields::{add_fifth_bits, read_f16, unpack_nibbles},
    format::{BlockFormat, BlockLayout, BlockOffset, UnpackedBlock},
};

pub(super) struct Q5_1;

impl BlockFormat for Q5_1 {
    const NAME: &str = "Q5_1";
    const GGUF_ID: u32 = 7;
    const BYTES: usize = 24;
    const LAYOUT: BlockLayout = BlockLayout { size: 32, code_bits: 5, group_size: None, offset: BlockOffset::Stored };

    fn unpack(bytes: &[u8], block: &mut UnpackedBlock) {
        block.scale = read_f16(bytes);
        block.offset = read_f16(&bytes[2..]);
        unpack_nibbles(&bytes[8..], &mut block.codes);
        add_fifth_bits(&bytes[4..], &mut block.codes);
    }
}
