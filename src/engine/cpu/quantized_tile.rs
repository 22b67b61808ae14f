//! Multiplies quantized panels in f32, for `precision: fp32` and for a CPU without integer dot products.
//!
//! Every weight is decoded to its exact value before it is multiplied, and sums run in order of depth. So a token gets
//! the same bits as from a panel of f32, whether it is alone, chunked or batched.

use std::ops::Range;

use super::{
    quantized_panel::{CodeType, GroupFactors, QUADS_PER_HALF_RUN, QuantizedPanel, Run, with_code_type},
    simd::Simd,
};
use crate::engine::weights::{NF4_LEVELS, QUAD_SIZE, RUN_SIZE};

/// The levels of NF4 as floats.
pub(super) const NF4_VALUES: [f32; 16] = {
    let mut values = [0.0; 16];
    let mut code = 0;
    while code < 16 {
        values[code] = half::bf16::from_bits(NF4_LEVELS[code]).to_f32_const();
        code += 1;
    }
    values
};

/// Returns the weights of one of the four depths of a quad.
///
/// # Safety
/// The CPU has the instruction set of `S`.
#[inline(always)]
unsafe fn weights_at<S: Simd, C: CodeType>(quad_codes: [S; 2], index: usize, factors: GroupFactors<S>) -> [S; 2] {
    let mut weights = quad_codes;
    for (vector, weights) in weights.iter_mut().enumerate() {
        unsafe {
            let codes = weights.bit_field(8 * index as u32, 0xff);
            let levels = if C::IS_NF4 { codes.look_up(&NF4_VALUES) } else { codes.int_to_float() };
            *weights = levels.mul_add(factors.scales[vector], factors.offsets[vector]);
        }
    }
    weights
}

/// Adds the products of one input row with a run to the sums of its panel.
///
/// # Safety
/// The conditions of `Run::at` hold, and `input` is valid for the depths of a run.
#[inline(always)]
pub(super) unsafe fn accumulate_run<S: Simd, C: CodeType>(sums: &mut [S; 2], input: *const f32, run: Run<C>) {
    for half in 0..2 {
        unsafe {
            let factors = run.factors::<S>(half);
            for quad in half * QUADS_PER_HALF_RUN..(half + 1) * QUADS_PER_HALF_RUN {
                let codes = run.quad_codes::<S>(quad);
                for index in 0..QUAD_SIZE {
                    let [low, high] = weights_at::<S, C>(codes, index, factors);
                    let input = S::splat(*input.add(quad * QUAD_SIZE + index));
                    *sums = [input.mul_add(low, sums[0]), input.mul_add(high, sums[1])];
                }
            }
        }
    }
}

/// Writes some depths of the panel at `from` out as a panel of f32, for many tiles to share.
///
/// # Safety
/// `depths` starts at a run of the panel, which is laid out for `S`. `to` is valid for that many depths rounded up to
/// whole runs, and the CPU has the instruction set of `S`.
#[inline(always)]
pub(super) unsafe fn dequantize<S: Simd>(
    panel: &QuantizedPanel,
    from: *const u8,
    depths: Range<usize>,
    to: *mut [S; 2],
    prefetch_distance: usize,
) {
    for offset in (0..depths.len()).step_by(RUN_SIZE) {
        // SAFETY: the run is within `depths`, and is read with its own type of code.
        with_code_type!(panel, code_type => unsafe {
            let run = Run::at::<S>(code_type, panel, from, depths.start + offset, prefetch_distance);
            dequantize_run(run, to.add(offset))
        });
    }
}

/// # Safety
/// The conditions of `Run::at` hold, and `to` is valid for the depths of a run.
#[inline(always)]
unsafe fn dequantize_run<S: Simd, C: CodeType>(run: Run<C>, to: *mut [S; 2]) {
    for half in 0..2 {
        unsafe {
            let factors = run.factors::<S>(half);
            for quad in half * QUADS_PER_HALF_RUN..(half + 1) * QUADS_PER_HALF_RUN {
                let codes = run.quad_codes::<S>(quad);
                for index in 0..QUAD_SIZE {
                    to.add(quad * QUAD_SIZE + index).write(weights_at::<S, C>(codes, index, factors));
                }
            }
        }
    }
}
