//! Reads Q5_K: the factors of 8 groups, the fifth bits of 256 codes, and their low four bits.

use super::{
    fields::{unpack_k_factors, unpack_k_nibbles},
    format::{BlockFormat, BlockLayout, BlockOffset, UnpackedBlock},
};

pub(super) struct Q5K;

impl BlockFormat for Q5K {
    const NAME: &str = "Q5_K";
    const GGUF_ID: u32 = 13;
    const BYTES: usize = 176;
    const LAYOUT: BlockLayout =
        BlockLayout { size: 256, code_bits: 5, group_size: Some(32), offset: BlockOffset::Stored };

    fn unpack(bytes: &[u8], block: &mut UnpackedBlock) {
        unpack_k_factors(bytes, block);
        unpack_k_nibbles(&bytes[48..], 32, &mut block.codes);
        // Each byte has the fifth bit of one code of every group.
        for (group, codes) in block.codes.chunks_exact_mut(32).enumerate() {
            for (code, fifth_bits) in codes.iter_mut().zip(&bytes[16..48]) {
                *code |= ((fifth_bits >> group) & 1) << 4;
            }
        }
    }
}
