//! Tests the matmul and norm kernels in every weight format, and with every kind of row count.

use super::{
    backends::{TestBackend, cpu_backends, gpu_backends, gpu_backends_for_reductions},
    comparison::compare,
};
use crate::engine::{
    config::Precision,
    synthetic::{BF16, Bias, F16, F32, MlpShape, gemma_mlp_program, mlp_program, steps_with_token_counts},
    weights::WeightFormat,
};

/// The sizes are not multiples of any vector, panel or block.
fn check_unaligned_sizes(backends: &[TestBackend]) {
    let steps = steps_with_token_counts(&[1, 2, 3, 4, 5, 7, 8, 9, 11, 13, 65, 139, 1]);
    for (shape, format, bias, precision) in [
        (MlpShape { width: 1, intermediate: 1, logits: 1 }, F32, Bias::Without, Precision::Fp32),
        (MlpShape { width: 37, intermediate: 531, logits: 259 }, BF16, Bias::With, Precision::Fp32),
        (MlpShape { width: 130, intermediate: 67, logits: 33 }, F16, Bias::Without, Precision::Fp16),
        (MlpShape { width: 523, intermediate: 19, logits: 70 }, F32, Bias::With, Precision::Fp16),
        (MlpShape { width: 229, intermediate: 41, logits: 70 }, WeightFormat::Int8, Bias::With, Precision::Fp32),
        (MlpShape { width: 75, intermediate: 451, logits: 37 }, WeightFormat::Nf4, Bias::Without, Precision::Fp32),
    ] {
        compare(backends, mlp_program(shape, format, bias), precision, &steps);
    }
}

fn check_gemma_mlp(backends: &[TestBackend]) {
    let steps = steps_with_token_counts(&[1, 2, 3, 8, 9, 37]);
    let shape = MlpShape { width: 37, intermediate: 131, logits: 9 };
    compare(backends, gemma_mlp_program(shape, BF16), Precision::Fp32, &steps);
    compare(backends, gemma_mlp_program(shape, WeightFormat::Int8), Precision::Fp16, &steps);
}

#[test]
fn cpu_geglu_and_added_norms_match_the_reference() {
    check_gemma_mlp(&cpu_backends());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_geglu_and_added_norms_match_the_reference() {
    check_gemma_mlp(&gpu_backends_for_reductions());
}

/// The sizes are Llama 3.1 405B's width and intermediate size, and Gemma 3's vocabulary in a matrix that lavapipe must
/// split.
fn check_largest_sizes(backends: &[TestBackend]) {
    for (shape, format, token_counts) in [
        (MlpShape { width: 16_384, intermediate: 24, logits: 9 }, BF16, vec![1, 8, 13]),
        (MlpShape { width: 24, intermediate: 53_248, logits: 9 }, F16, vec![1, 8, 13]),
        (MlpShape { width: 264, intermediate: 8, logits: 262_208 }, BF16, vec![1, 9]),
    ] {
        let program = mlp_program(shape, format, Bias::Without);
        compare(backends, program, Precision::Fp32, &steps_with_token_counts(&token_counts));
    }
}

#[test]
fn cpu_matmuls_and_norms_match_the_reference_at_unaligned_sizes() {
    check_unaligned_sizes(&cpu_backends());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_matmuls_and_norms_match_the_reference_at_unaligned_sizes() {
    check_unaligned_sizes(&gpu_backends_for_reductions());
}

#[test]
#[ignore = "slow: the largest real shapes"]
fn cpu_matmuls_and_norms_match_the_reference_at_the_largest_sizes() {
    check_largest_sizes(&cpu_backends());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_matmuls_and_norms_match_the_reference_at_the_largest_sizes() {
    check_largest_sizes(&gpu_backends());
}
