//! Runs a check on a wgpu device and on the CPU executor, and compares their results.

use std::sync::Arc;

use super::{
    check::{Check, Subject},
    report::CheckResult,
    selection_check::selection_error,
};
use crate::{
    engine::{
        cpu::{CpuExecutor, Isa},
        gpu::{GpuContext, GpuExecutor},
        program::{Executor, Program, Step},
        synthetic::capacity_for,
    },
    error::Result,
};

/// Runs a check. After one that did not run, the device may be unusable, as `GpuContext::check_failure` tells.
pub(super) fn run_check(context: &GpuContext, check: &Check) -> CheckResult {
    let outcome = measure_error(context, check);
    let max_error = outcome.as_ref().ok().copied().filter(|error| error.is_finite());
    let failure = match outcome {
        Err(error) => Some(error.into_parts().0),
        Ok(_) => max_error.is_none().then(|| "a result is not finite".into()),
    };
    let tolerance = check.tolerance();
    CheckResult {
        name: check.to_string(),
        ok: max_error.is_some_and(|error| error <= tolerance),
        max_error,
        tolerance,
        failure,
    }
}

fn measure_error(context: &GpuContext, check: &Check) -> Result<f64> {
    let program = Arc::new(check.program());
    let mut steps = check.steps();
    let capacity = capacity_for(&steps, check.precision);
    let mut gpu = GpuExecutor::new(context, &check.tuning, &program, capacity)?.executor;
    if let Subject::Selection = check.subject {
        return selection_error(&mut gpu, &mut steps[0]);
    }
    let mut cpu = CpuExecutor::new(&program, capacity, 1, Isa::best())?.with_exact_matmuls();
    let mut max_error: f64 = 0.0;
    for step in &steps {
        max_error = max_error.max(step_error(&program, step, &mut gpu, &mut cpu)?);
    }
    Ok(max_error)
}

/// Runs a step on both executors, and returns the largest error in any buffer.
fn step_error(program: &Program, step: &Step, gpu: &mut dyn Executor, cpu: &mut dyn Executor) -> Result<f64> {
    gpu.run(step, None)?;
    cpu.run(step, None)?;
    let mut max_error: f64 = 0.0;
    for (id, buffer) in program.buffers.iter().enumerate().filter(|&(id, _)| !program.is_rms_norm_output(id)) {
        let rows = step.row_count(buffer.rows);
        max_error = max_error.max(relative_error(&gpu.read_buffer(id, rows)?, &cpu.read_buffer(id, rows)?));
    }
    Ok(max_error)
}

/// Returns the largest difference as a share of the largest expected value. A value that is not finite gives infinity.
pub(super) fn relative_error(found: &[f32], expected: &[f32]) -> f64 {
    if found.len() != expected.len() || found.iter().chain(expected).any(|value| !value.is_finite()) {
        return f64::INFINITY;
    }
    let largest = expected.iter().fold(f32::MIN_POSITIVE, |largest, value| largest.max(value.abs()));
    let differences = found.iter().zip(expected).map(|(found, expected)| (found - expected).abs());
    f64::from(differences.fold(0.0, f32::max)) / f64::from(largest)
}
