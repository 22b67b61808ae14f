//! Reads Q6_K: the low four bits of 256 codes, their top two bits, the signed factors of 16 groups, and a scale.

use super::{
    fields::{read_f16, unpack_k_nibbles},
    format::{BlockFormat, BlockLayout, BlockOffset, UnpackedBlock},
};

pub(super) struct Q6K;

impl BlockFormat for Q6K {
    const NAME: &str = "Q6_K";
    const GGUF_ID: u32 = 14;
    const BYTES: usize = 210;
    const LAYOUT: BlockLayout =
        BlockLayout { size: 256, code_bits: 6, group_size: Some(16), offset: BlockOffset::ZeroPoint(32) };

    fn unpack(bytes: &[u8], block: &mut UnpackedBlock) {
        unpack_k_nibbles(&bytes[..128], 64, &mut block.codes);
        // Each half of the block has 32 bytes of top bits, and each byte serves four codes that lie 32 apart.
        for (half, top_bits) in block.codes.chunks_exact_mut(128).zip(bytes[128..192].chunks_exact(32)) {
            for (quarter, codes) in half.chunks_exact_mut(32).enumerate() {
                for (code, bits) in codes.iter_mut().zip(top_bits) {
                    *code |= ((bits >> (2 * quarter)) & 3) << 4;
                }
            }
        }
        for (scale, byte) in block.group_scales.iter_mut().zip(&bytes[192..208]) {
            *scale = byte.cast_signed();
        }
        block.scale = read_f16(&bytes[208..]);
    }
}
