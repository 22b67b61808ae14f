//! Rounds weights to Int8 or NF4, in blocks that share a scale.
//!
//! A weight is `level * scale`. The scale is a bfloat16, which has f32's range and widens with a
//! shift. NF4's levels are bfloat16 too, so that two byte shuffles look them up.

/// Weights that share a scale.
pub(crate) const BLOCK: usize = 32;

/// NF4's quantiles of a normal distribution (Dettmers et al., QLoRA), as bfloat16.
pub(crate) const NF4_LEVELS: [u16; 16] = {
    let exact: [f32; 16] = [
        -1.0, -0.696_193, -0.525_073, -0.394_917, -0.284_441, -0.184_773, -0.091_050, 0.0, 0.079_580, 0.160_930,
        0.246_112, 0.337_915, 0.440_710, 0.562_617, 0.722_957, 1.0,
    ];
    let (mut levels, mut code) = ([0; 16], 0);
    while code < 16 {
        levels[code] = half::bf16::from_f32_const(exact[code]).to_bits();
        code += 1;
    }
    levels
};

pub(super) fn widen(bfloat: u16) -> f32 {
    f32::from_bits(u32::from(bfloat) << 16)
}

/// The least scale that brings the block within `±reach`, and its reciprocal.
fn scale(block: &[f32; BLOCK], reach: f32) -> (u16, f32) {
    // Compared as bits, so that a NaN wins and shows in the logits.
    let largest = block.iter().fold(0, |most, value| most.max((value.to_bits() & !(1 << 31)) as i32));
    let bits = (f32::from_bits(largest as u32) / reach).to_bits();
    let scale = ((bits & !(1 << 31)).div_ceil(1 << 16) as u16).min(0x7fc0);
    (scale, if widen(scale).is_normal() { widen(scale).recip() } else { 0.0 })
}

/// Writes each weight as an `i8`, and returns the scale.
pub(super) fn int8(block: &[f32; BLOCK], codes: &mut [u8; BLOCK]) -> u16 {
    // Adding this rounds to an integer, and leaves it in the low bits.
    const ROUNDER: f32 = 12_582_912.0;
    let (scale, inverse) = scale(block, 127.0);
    for (code, value) in codes.iter_mut().zip(block) {
        *code = (value * inverse + ROUNDER).to_bits() as u8;
    }
    scale
}

/// Writes the index of each weight's nearest level, and returns the scale.
pub(super) fn nf4(block: &[f32; BLOCK], codes: &mut [u8; BLOCK]) -> u16 {
    let (scale, inverse) = scale(block, 1.0);
    let (scaled, mut passed) = (block.map(|value| value * inverse), [0u32; BLOCK]);
    for pair in NF4_LEVELS.windows(2) {
        let border = (widen(pair[0]) + widen(pair[1])) / 2.0;
        for at in 0..BLOCK {
            passed[at] += u32::from(scaled[at] > border);
        }
    }
    *codes = passed.map(|count| count as u8);
    scale
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    proptest! {
        #![proptest_config(testing::seeded(200))]

        #[test]
        fn each_weight_gets_its_nearest_level(block in prop::array::uniform32(-1f32..1.0), power in -20i32..20) {
            let (block, mut codes) = (block.map(|value| value * 2f32.powi(power)), [0; BLOCK]);
            let step = widen(int8(&block, &mut codes));
            for (code, value) in codes.iter().zip(block) {
                prop_assert!((f32::from(*code as i8) * step - value).abs() <= 0.501 * step);
            }
            prop_assert!(codes.iter().any(|&code| (code as i8).abs() >= 126));
            let scale = widen(nf4(&block, &mut codes));
            for (&code, value) in codes.iter().zip(block) {
                let error = |level: u16| (widen(level) * scale - value).abs();
                let own = error(NF4_LEVELS[code as usize]);
                prop_assert!(NF4_LEVELS.iter().all(|&level| own <= error(level) + 1e-6 * scale));
            }
        }
    }

    #[test]
    fn zeros_stay_zero_and_a_damaged_weight_is_not_hidden() {
        let (mut block, mut codes) = ([0.0; BLOCK], [1; BLOCK]);
        assert_eq!((int8(&block, &mut codes), codes), (0, [0; BLOCK]));
        assert_eq!((nf4(&block, &mut codes), codes), (0, [7; BLOCK]));
        for bad in [f32::NAN, f32::NEG_INFINITY] {
            block[5] = bad;
            assert!(!widen(int8(&block, &mut codes)).is_finite() && !widen(nf4(&block, &mut codes)).is_finite());
        }
    }
}
