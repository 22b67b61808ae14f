//! Reads Q8_0: a scale, and 32 signed bytes.

use super::{
    fields::read_f16,
    format::{BlockFormat, BlockLayout, BlockOffset, UnpackedBlock},
};

pub(super) struct Q8_0;

impl BlockFormat for Q8_0 {
    const NAME: &str = "Q8_0";
    const GGUF_ID: u32 = 8;
    const BYTES: usize = 34;
    const LAYOUT: BlockLayout =
        BlockLayout { size: 32, code_bits: 8, group_size: None, offset: BlockOffset::ZeroPoint(128) };

    fn unpack(bytes: &[u8], block: &mut UnpackedBlock) {
        block.scale = read_f16(bytes);
        for (code, signed) in block.codes.iter_mut().zip(&bytes[2..]) {
            *code = signed.wrapping_add(128);
        }
    }
}
