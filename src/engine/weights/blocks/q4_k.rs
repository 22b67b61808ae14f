//! Reads Q4_K: the factors of 8 groups, and 256 codes of 4 bits.

use super::{
    fields::{unpack_k_factors, unpack_k_nibbles},
    format::{BlockFormat, BlockLayout, BlockOffset, UnpackedBlock},
};

pub(super) struct Q4K;

impl BlockFormat for Q4K {
    const NAME: &str = "Q4_K";
    const GGUF_ID: u32 = 12;
    const BYTES: usize = 144;
    const LAYOUT: BlockLayout =
        BlockLayout { size: 256, code_bits: 4, group_size: Some(32), offset: BlockOffset::Stored };

    fn unpack(bytes: &[u8], block: &mut UnpackedBlock) {
        unpack_k_factors(bytes, block);
        unpack_k_nibbles(&bytes[16..], 32, &mut block.codes);
    }
}
