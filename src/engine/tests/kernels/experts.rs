//! Tests the kernels that route tokens to experts, run the experts and combine their results.

use std::sync::Arc;

use super::{
    backends::{TestBackend, cpu_backends, gpu_backends},
    comparison::compare,
};
use crate::engine::{
    config::Precision,
    program::{Op, Program, RouterSoftmax},
    synthetic::{
        BF16, ExpertsShape, F16, F32, HIDDEN, NAN_TOKEN, capacity_for, experts_program, steps_with_token_counts,
    },
    weights::{DType, Matrix, Tensor, WeightFormat},
};

const SMALL: ExpertsShape = ExpertsShape { width: 37, intermediate: 19, experts: 7, per_token: 3 };

/// The token counts reach each of the matmul's kernels, and give some experts several tiles.
fn check_unaligned_sizes(backends: &[TestBackend]) {
    use RouterSoftmax::{AllExperts, ChosenExperts};
    let steps = steps_with_token_counts(&[1, 2, 3, 9, 18, 19, 200, 1]);
    let single = ExpertsShape { width: 1, intermediate: 1, experts: 1, per_token: 1 };
    let many = ExpertsShape { width: 12, intermediate: 5, experts: 131, per_token: 8 };
    for (shape, format, softmax, precision) in [
        (single, F32, AllExperts, Precision::Fp32),
        (SMALL, BF16, ChosenExperts, Precision::Fp32),
        (SMALL, WeightFormat::Int8, AllExperts, Precision::Fp16),
        (SMALL, WeightFormat::Nf4, ChosenExperts, Precision::Fp32),
        (many, F16, ChosenExperts, Precision::Fp32),
    ] {
        compare(backends, experts_program(shape, format, softmax), precision, &steps);
    }
}

fn constant_matrix(like: &Matrix, value: f32) -> Matrix {
    let values = vec![value; like.rows() * like.columns()];
    Matrix::new(Tensor::from_values(&values, DType::F32, vec![like.rows(), like.columns()]))
}

/// Returns a program in which all the router's logits tie, and the experts that therefore lose have NaN weights.
fn program_with_unchosen_experts() -> Program {
    let mut program = experts_program(SMALL, F32, RouterSoftmax::AllExperts);
    for op in &mut program.ops {
        match op {
            Op::Matmul(router) if router.name == "router" => router.weight = constant_matrix(&router.weight, 0.0),
            Op::ExpertMatmul(op) => {
                for expert in &mut op.experts[SMALL.per_token..] {
                    expert.weight = constant_matrix(&expert.weight, f32::NAN);
                }
            }
            _ => {}
        }
    }
    program
}

fn check_nan_stays_where_it_is(backends: &[TestBackend]) {
    compare(backends, program_with_unchosen_experts(), Precision::Fp32, &steps_with_token_counts(&[1, 5, 70]));

    let program = Arc::new(experts_program(SMALL, F32, RouterSoftmax::ChosenExperts));
    let mut steps = steps_with_token_counts(&[30, 30]);
    steps[1].tokens[0] = NAN_TOKEN;
    for backend in backends {
        let mut executor = backend.load(&program, capacity_for(&steps, Precision::Fp32)).unwrap();
        let [without_nan, with_nan] = [&steps[0], &steps[1]].map(|step| {
            executor.run(step, None).unwrap();
            executor.read_buffer(HIDDEN, step.tokens.len()).unwrap()
        });
        for (found, expected) in with_nan.iter().zip(&without_nan).skip(SMALL.width) {
            assert!((found - expected).abs() < 1e-4, "{}: {found} is not {expected}", backend.name());
        }
    }
}

#[test]
fn cpu_experts_match_the_reference_at_unaligned_sizes() {
    check_unaligned_sizes(&cpu_backends());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_experts_match_the_reference_at_unaligned_sizes() {
    check_unaligned_sizes(&gpu_backends());
}

#[test]
fn on_the_cpu_neither_an_unchosen_expert_nor_another_token_changes_a_result() {
    check_nan_stays_where_it_is(&cpu_backends());
}

#[test]
#[ignore = "needs a wgpu adapter"]
fn on_wgpu_neither_an_unchosen_expert_nor_another_token_changes_a_result() {
    check_nan_stays_where_it_is(&gpu_backends());
}

/// The gate and up weights take 144 MiB, and lavapipe binds at most 128 MiB.
#[test]
#[ignore = "needs a wgpu adapter"]
fn wgpu_experts_match_the_reference_when_they_need_several_bindings() {
    let shape = ExpertsShape { width: 2048, intermediate: 72, experts: 128, per_token: 8 };
    let program = experts_program(shape, F32, RouterSoftmax::ChosenExperts);
    compare(&gpu_backends(), program, Precision::Fp32, &steps_with_token_counts(&[1, 9]));
}
