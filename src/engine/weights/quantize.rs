//! Quantizes weights to Int8 or NF4, in blocks that share a scale.
//!
//! A weight is `level * scale`. The scale is a bfloat16, which has f32's range and converts to f32 with a
//! shift. NF4's levels are bfloat16 too, which makes them whole multiples of 2^-11, and so exact as 16-bit integers.

/// This many consecutive weights share a scale.
pub(crate) const QUANT_BLOCK_SIZE: usize = 32;

/// NF4's levels are quantiles of a normal distribution (Dettmers et al., QLoRA), here as the bits of bfloat16s.
pub(crate) const NF4_LEVELS: [u16; 16] = {
    let exact: [f32; 16] = [
        -1.0, -0.696_193, -0.525_073, -0.394_917, -0.284_441, -0.184_773, -0.091_050, 0.0, 0.079_580, 0.160_930,
        0.246_112, 0.337_915, 0.440_710, 0.562_617, 0.722_957, 1.0,
    ];
    let mut levels = [0; 16];
    let mut code = 0;
    while code < 16 {
        levels[code] = half::bf16::from_f32_const(exact[code]).to_bits();
        code += 1;
    }
    levels
};

const F32_SIGN_BIT: u32 = 1 << 31;
const BF16_NAN: u16 = 0x7fc0;

pub(super) fn bf16_to_f32(bits: u16) -> f32 {
    f32::from_bits(u32::from(bits) << 16)
}

/// Returns the smallest bfloat16 scale that brings the block within `±max_level`.
fn block_scale(block: &[f32; QUANT_BLOCK_SIZE], max_level: f32) -> u16 {
    // Magnitudes are compared as bits, so that a NaN is the largest and shows in the logits.
    let max_magnitude = block.iter().fold(0, |max, value| max.max((value.to_bits() & !F32_SIGN_BIT) as i32));
    let exact_scale = f32::from_bits(max_magnitude as u32) / max_level;
    let rounded_up = (exact_scale.to_bits() & !F32_SIGN_BIT).div_ceil(1 << 16) as u16;
    rounded_up.min(BF16_NAN)
}

/// Returns the reciprocal of a scale, or zero if the scale is not a normal number.
fn inverse_of(scale: u16) -> f32 {
    let scale = bf16_to_f32(scale);
    if scale.is_normal() { scale.recip() } else { 0.0 }
}

/// Writes each weight as an `i8`, and returns the scale.
pub(super) fn to_int8(block: &[f32; QUANT_BLOCK_SIZE], codes: &mut [u8; QUANT_BLOCK_SIZE]) -> u16 {
    // Adding 1.5 * 2^23 rounds a value to an integer, and leaves that integer in the low bits.
    const ROUNDING_BIAS: f32 = 12_582_912.0;
    let scale = block_scale(block, f32::from(i8::MAX));
    let inverse = inverse_of(scale);
    for (code, value) in codes.iter_mut().zip(block) {
        *code = (value * inverse + ROUNDING_BIAS).to_bits() as u8;
    }
    scale
}

/// Writes the index of each weight's nearest level, and returns the scale.
pub(super) fn to_nf4(block: &[f32; QUANT_BLOCK_SIZE], codes: &mut [u8; QUANT_BLOCK_SIZE]) -> u16 {
    let scale = block_scale(block, 1.0);
    let inverse = inverse_of(scale);
    let scaled = block.map(|value| value * inverse);
    // The index of the nearest level is the number of midpoints between levels that lie below the weight.
    let mut midpoints_below = [0u32; QUANT_BLOCK_SIZE];
    for levels in NF4_LEVELS.windows(2) {
        let midpoint = (bf16_to_f32(levels[0]) + bf16_to_f32(levels[1])) / 2.0;
        for index in 0..QUANT_BLOCK_SIZE {
            midpoints_below[index] += u32::from(scaled[index] > midpoint);
        }
    }
    *codes = midpoints_below.map(|count| count as u8);
    scale
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    proptest! {
        #![proptest_config(testing::proptest_config(200))]

        #[test]
        fn each_weight_gets_its_nearest_level(block in prop::array::uniform32(-1f32..1.0), power in -20i32..20) {
            let block = block.map(|value| value * 2f32.powi(power));
            let mut codes = [0; QUANT_BLOCK_SIZE];

            let scale = bf16_to_f32(to_int8(&block, &mut codes));
            for (code, value) in codes.iter().zip(block) {
                prop_assert!((f32::from(*code as i8) * scale - value).abs() <= 0.501 * scale);
            }
            prop_assert!(codes.iter().any(|&code| (code as i8).abs() >= 126));

            let scale = bf16_to_f32(to_nf4(&block, &mut codes));
            for (&code, value) in codes.iter().zip(block) {
                let error = |level: u16| (bf16_to_f32(level) * scale - value).abs();
                let chosen_error = error(NF4_LEVELS[code as usize]);
                prop_assert!(NF4_LEVELS.iter().all(|&level| chosen_error <= error(level) + 1e-6 * scale));
            }
        }
    }

    #[test]
    fn zeros_stay_zero_and_a_non_finite_weight_gives_a_non_finite_scale() {
        let mut block = [0.0; QUANT_BLOCK_SIZE];
        let mut codes = [1; QUANT_BLOCK_SIZE];
        assert_eq!(to_int8(&block, &mut codes), 0);
        assert_eq!(codes, [0; QUANT_BLOCK_SIZE]);
        assert_eq!(to_nf4(&block, &mut codes), 0);
        assert_eq!(codes, [7; QUANT_BLOCK_SIZE]);
        for non_finite in [f32::NAN, f32::NEG_INFINITY] {
            block[5] = non_finite;
            assert!(!bf16_to_f32(to_int8(&block, &mut codes)).is_finite());
            assert!(!bf16_to_f32(to_nf4(&block, &mut codes)).is_finite());
        }
    }
}
