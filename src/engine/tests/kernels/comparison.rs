//! Runs steps on several executors, and compares their buffers with those of `ReferenceExecutor`.

use std::sync::Arc;

use super::backends::TestBackend;
use crate::engine::{
    config::Precision,
    program::{Logits, Program, Step},
    synthetic::capacity_for,
    tests::reference_ops::ReferenceExecutor,
};

/// Runs the steps, and compares every buffer after each of them.
pub fn compare(backends: &[TestBackend], program: Program, precision: Precision, steps: &[Step]) {
    compare_after_setup(backends, program, precision, steps, 0);
}

/// Does what `compare` does, except that the first `setup_steps` steps only fill the cache and are not compared.
pub fn compare_after_setup(
    backends: &[TestBackend],
    program: Program,
    precision: Precision,
    steps: &[Step],
    setup_steps: usize,
) {
    let program = Arc::new(program);
    let capacity = capacity_for(steps, precision);
    let mut executors: Vec<_> = backends.iter().map(|backend| backend.load(&program, capacity).unwrap()).collect();
    let mut reference = ReferenceExecutor::new(&program);

    for (step_index, step) in steps.iter().enumerate() {
        reference.run(step);
        for (backend, executor) in backends.iter().zip(&mut executors) {
            let logits = concat_logits(&executor.run(step, None).unwrap());
            if step_index < setup_steps {
                continue;
            }
            for (id, buffer) in program.buffers.iter().enumerate() {
                // An RMS norm may be fused into its matmul and never be stored. The matmul's result then checks it.
                if program.is_rms_norm_output(id) {
                    continue;
                }
                let found = executor.read_buffer(id, step.row_count(buffer.rows)).unwrap();
                let label = format!(
                    "{}, {precision:?}, step {step_index}, buffer {id} of width {}",
                    backend.name(),
                    buffer.width
                );
                if id == program.logits {
                    assert!(found == logits, "{label}: the returned logits differ from the buffer");
                }
                assert_close(&found, &reference.read_buffer(id), precision, &label);
            }
        }
    }
}

fn concat_logits(rows: &[Logits]) -> Vec<f32> {
    let mut logits = Vec::new();
    for row in rows {
        let Logits::All(row) = row else { unreachable!("no span asks for candidates") };
        logits.extend_from_slice(row);
    }
    logits
}

/// Asserts that the values agree within a tolerance that is relative to the largest expected value.
fn assert_close(found: &[f32], expected: &[f64], precision: Precision, label: &str) {
    let relative_tolerance = match precision {
        Precision::Fp32 => 2e-5,
        // An f16 has 11 significant bits, and an op's input is rounded too.
        Precision::Fp16 => 4e-3,
    };
    let largest = expected.iter().fold(1.0, |largest: f64, value| largest.max(value.abs()));
    let tolerance = relative_tolerance * largest;

    assert_eq!(found.len(), expected.len(), "{label}");
    for (index, (&found, expected)) in found.iter().zip(expected).enumerate() {
        assert!((f64::from(found) - expected).abs() <= tolerance, "{label}, value {index}: {found} is not {expected}");
    }
}
