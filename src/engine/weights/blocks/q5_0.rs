//! Reads Q5_0: a scale, the fifth bits of 32 codes, and their low four bits.

use super::{
    fields::{add_fifth_bits, read_f16, unpack_nibbles},
    format::{BlockFormat, BlockLayout, BlockOffset, UnpackedBlock},
};

pub(super) struct Q5_0;

impl BlockFormat for Q5_0 {
    const NAME: &str = "Q5_0";
    const GGUF_ID: u32 = 6;
    const BYTES: usize = 22;
    const LAYOUT: BlockLayout =
        BlockLayout { size: 32, code_bits: 5, group_size: None, offset: BlockOffset::ZeroPoint(16) };

    fn unpack(bytes: &[u8], block: &mut UnpackedBlock) {
        block.scale = read_f16(bytes);
        unpack_nibbles(&bytes[6..], &mut block.codes);
        add_fifth_bits(&bytes[2..], &mut block.codes);
    }
}
