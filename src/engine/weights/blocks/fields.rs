//! Reads the kinds of field that several block formats have.

use half::f16;

use super::format::UnpackedBlock;

/// Reads the f16 at the start of `bytes`.
pub(super) fn read_f16(bytes: &[u8]) -> f16 {
    f16::from_le_bytes([bytes[0], bytes[1]])
}

/// Sets `2 * bytes.len()` codes: first to the low nibbles of all the bytes, and then to their high nibbles.
pub(super) fn unpack_nibbles(bytes: &[u8], codes: &mut [u8]) {
    let (first_codes, second_codes) = codes.split_at_mut(bytes.len());
    for ((byte, first), second) in bytes.iter().zip(first_codes).zip(second_codes) {
        *first = byte & 0x0f;
        *second = byte >> 4;
    }
}

/// Gives each of the first 32 codes its fifth bit, from the little-endian word at the start of `bytes`.
pub(super) fn add_fifth_bits(bytes: &[u8], codes: &mut [u8]) {
    let bits = u32::from_le_bytes([bytes[0], bytes[1], bytes[2], bytes[3]]);
    for (index, code) in codes[..32].iter_mut().enumerate() {
        *code |= ((bits >> index) as u8 & 1) << 4;
    }
}

/// Reads the 16 bytes with which Q4_K and Q5_K start: a scale, a minimum, and two 6-bit factors for each of 8 groups.
pub(super) fn unpack_k_factors(bytes: &[u8], block: &mut UnpackedBlock) {
    block.scale = read_f16(bytes);
    // The minimum is subtracted.
    block.offset = -read_f16(&bytes[2..]);
    for group in 0..4 {
        let scale_byte = bytes[4 + group];
        let offset_byte = bytes[8 + group];
        block.group_scales[group] = (scale_byte & 0x3f) as i8;
        block.group_offsets[group] = (offset_byte & 0x3f) as i8;

        // Each of the last four groups has two nibbles of its own, and the spare top bits of the bytes above.
        let nibbles = bytes[12 + group];
        block.group_scales[4 + group] = ((nibbles & 0x0f) | ((scale_byte >> 6) << 4)) as i8;
        block.group_offsets[4 + group] = ((nibbles >> 4) | ((offset_byte >> 6) << 4)) as i8;
    }
}

/// Sets 256 codes from 128 bytes, in which each stretch of `stretch_bytes` is laid out as `unpack_nibbles` reads it.
pub(super) fn unpack_k_nibbles(bytes: &[u8], stretch_bytes: usize, codes: &mut [u8; 256]) {
    for (bytes, codes) in bytes.chunks_exact(stretch_bytes).zip(codes.chunks_exact_mut(2 * stretch_bytes)) {
        unpack_nibbles(bytes, codes);
    }
}
