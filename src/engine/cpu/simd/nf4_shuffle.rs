//! Supports decoding NF4 with byte shuffles, as AVX2 and NEON do.
//!
//! One shuffle looks up the low byte of each code's bfloat16 level, and another the high byte. Zipping the two gives
//! bfloat16 pairs, which a shift and a mask widen.

use crate::engine::weights::NF4_LEVELS;

/// The shuffle table of the levels' low bytes.
pub(super) const NF4_LOW_BYTES: [u8; 16] = level_bytes(0);
/// The shuffle table of the levels' high bytes.
pub(super) const NF4_HIGH_BYTES: [u8; 16] = level_bytes(1);

const fn level_bytes(byte_index: usize) -> [u8; 16] {
    let mut table = [0; 16];
    let mut code = 0;
    while code < 16 {
        table[code] = NF4_LEVELS[code].to_le_bytes()[byte_index];
        code += 1;
    }
    table
}

/// Implements `Simd::nibble_index` for this way of decoding.
///
/// The first four vectors come from the low nibbles, and the others from the high ones. A zip works within each 16
/// bytes, and takes their first or their second 8. Each lane then holds the levels of two neighbouring bytes.
pub(super) fn zipped_nibble_index(vector: usize, lane: usize) -> usize {
    let byte = lane / 4 * 16 + vector / 2 % 2 * 8 + lane % 4 * 2 + vector % 2;
    2 * byte + vector / 4
}
