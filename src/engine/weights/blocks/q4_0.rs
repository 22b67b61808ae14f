//! Reads Q4_0: a scale, and 32 codes of 4 bits.

use super::{
    fields::{read_f16, unpack_nibbles},
    format::{BlockFormat, BlockLayout, BlockOffset, UnpackedBlock},
};

pub(super) struct Q4_0;

impl BlockFormat for Q4_0 {
    const NAME: &str = "Q4_0";
    const GGUF_ID: u32 = 2;
    const BYTES: usize = 18;
    const LAYOUT: BlockLayout =
        BlockLayout { size: 32, code_bits: 4, group_size: None, offset: BlockOffset::ZeroPoint(8) };

    fn unpack(bytes: &[u8], block: &mut UnpackedBlock) {
        block.scale = read_f16(bytes);
        unpack_nibbles(&bytes[2..], &mut block.codes);
    }
}
