//! Tests the CPU's integer dot products against its f32 kernels, in every quantized format.

use std::sync::Arc;

use super::backends::{TestBackend, cpu_backends};
use crate::engine::{
    config::Precision,
    program::{Op, Program, Step},
    synthetic::{Bias, MlpShape, NAN_TOKEN, PageLayout, capacity_for, mlp_program},
    weights::{BLOCK_TYPES, WeightFormat},
};

/// More rows than one block of sums has, and than any tile.
const MOST_ROWS: usize = 139;

fn programs() -> impl Iterator<Item = (WeightFormat, Arc<Program>)> {
    let block_formats = BLOCK_TYPES.iter().map(WeightFormat::Block);
    [WeightFormat::Int8, WeightFormat::Nf4].into_iter().chain(block_formats).map(|format| {
        let shape = match format {
            WeightFormat::Block(_) => MlpShape { width: 256, intermediate: 512, logits: 37 },
            _ => MlpShape { width: 75, intermediate: 451, logits: 37 },
        };
        (format, Arc::new(mlp_program(shape, format, Bias::With)))
    })
}

fn step_of(rows: usize) -> Step {
    PageLayout { requests: 1, pages: 8 }.step(&[(0, 0..rows)])
}

/// Returns, for each step, what the program's last matmul over all tokens has stored.
fn outputs(backend: TestBackend, program: &Arc<Program>, precision: Precision, steps: &[Step]) -> Vec<Vec<f32>> {
    let matmuls = program.ops.iter().flat_map(Op::matmuls);
    let buffer = matmuls.map(|op| op.output).rfind(|&output| output != program.logits).unwrap();
    let mut executor = backend.load(program, capacity_for(steps, precision)).unwrap();
    let mut run = |step: &Step| {
        executor.run(step, None).unwrap();
        executor.read_buffer(buffer, step.tokens.len()).unwrap()
    };
    steps.iter().map(&mut run).collect()
}

#[test]
fn rounding_the_inputs_moves_no_result_by_more_than_a_few_of_their_steps() {
    let steps = [step_of(MOST_ROWS)];
    for (format, program) in programs() {
        for backend in cpu_backends() {
            let exact = outputs(backend, &program, Precision::Fp32, &steps).remove(0);
            let rounded = outputs(backend, &program, Precision::Fp16, &steps).remove(0);
            let has_8_bit_inputs =
                matches!(format, WeightFormat::Block(block_type) if block_type.layout.code_bits == 4);
            let step = if has_8_bit_inputs { 1.0 / 127.0 } else { 1.0 / 32_639.0 };
            let tolerance = 3.0 * step * exact.iter().fold(0.0, |largest: f32, value| largest.max(value.abs()));
            let label = format!("{}, {}", backend.name(), format.name());
            assert_eq!(exact.len(), rounded.len());
            assert!(exact.iter().zip(&rounded).all(|(exact, rounded)| (exact - rounded).abs() <= tolerance), "{label}");
            if backend.name().starts_with("AVX") {
                assert_ne!(exact, rounded, "{label}: the two precisions have the same kernels");
            }
        }
    }
}

#[test]
fn a_token_gets_the_same_bits_in_a_step_of_any_size() {
    let steps: Vec<Step> = (1..=13).chain([MOST_ROWS]).map(step_of).collect();
    for (format, program) in programs() {
        for backend in cpu_backends() {
            for precision in [Precision::Fp16, Precision::Fp32] {
                let all = outputs(backend, &program, precision, &steps);
                let is_consistent = all.iter().all(|output| all[all.len() - 1].starts_with(output));
                assert!(is_consistent, "{}, {}, {precision:?}", backend.name(), format.name());
            }
        }
    }
}

#[test]
fn an_input_that_is_not_a_number_shows_in_its_own_row_only() {
    let mut step = step_of(2);
    step.tokens[1] = NAN_TOKEN;
    let steps = [step];
    for (format, program) in programs() {
        for backend in cpu_backends() {
            let mut executor = backend.load(&program, capacity_for(&steps, Precision::Fp16)).unwrap();
            executor.run(&steps[0], None).unwrap();
            let first_matmul = program.ops.iter().flat_map(Op::matmuls).next().unwrap();
            let values = executor.read_buffer(first_matmul.output, 2).unwrap();
            let (finite_row, other_row) = values.split_at(values.len() / 2);
            assert!(finite_row.iter().all(|value| value.is_finite()), "{}", format.name());
            assert!(other_row.iter().all(|value| value.is_nan()), "{}", format.name());
        }
    }
}

#[test]
fn a_step_with_nan_leaves_nothing_behind_for_the_next() {
    let mut nan_step = step_of(2);
    nan_step.tokens.fill(NAN_TOKEN);
    let steps = [step_of(1), nan_step, step_of(1)];
    for (format, program) in programs() {
        for backend in cpu_backends() {
            for precision in [Precision::Fp16, Precision::Fp32] {
                let all = outputs(backend, &program, precision, &steps);
                assert_eq!(all[0], all[2], "{}, {}, {precision:?}", backend.name(), format.name());
            }
        }
    }
}
