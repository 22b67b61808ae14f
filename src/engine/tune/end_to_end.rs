//! Measures whole steps of a model with random weights, as shares of the device's limits.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::report::{DeviceLimits, MeasuredSpeed};
use crate::{
    engine::{
        architectures::{WeightFormatPolicy, parse_random_model},
        config::Precision,
        device_info::DeviceKind,
        gpu::{GpuContext, GpuExecutor, Tuning},
        profile::flops,
        program::{Executor, Op, PAGE_SIZE, Program, Selection, Step},
        synthetic::{PageLayout, capacity_for, random_matrix},
        weights::{Checkpoint, WeightFormat},
    },
    error::Result,
    random::RandomStream,
};

const DECODE_BATCHES: [usize; 3] = [1, 8, 32];
/// Each request has this many tokens before the one that it decodes.
const DECODE_CONTEXT: usize = 127;
/// A step is repeated for this long, and at least twice.
const MEASURED_TIME: Duration = Duration::from_millis(300);

/// Returns a few layers of a real model that the device has room for, and the tokens of its prefill.
fn model_for(kind: DeviceKind) -> (&'static str, usize) {
    match kind {
        DeviceKind::Discrete => ("7b,layers=4", 512),
        DeviceKind::Software => ("135m,layers=2,hidden=768,heads=12,vocabulary=2048", 64),
        _ => ("1b,layers=4,vocabulary=32000", 256),
    }
}

pub(super) fn measure_model(
    context: &GpuContext,
    kind: DeviceKind,
    tuning: &Tuning,
    limits: &DeviceLimits,
    format: WeightFormat,
) -> Result<Vec<MeasuredSpeed>> {
    let (model, prefill_tokens) = model_for(kind);
    let program = Arc::new(random_program(model, format)?);
    let steps = steps(prefill_tokens);
    let mut executor = GpuExecutor::new(context, tuning, &program, capacity_for(&steps, Precision::Fp16))?.executor;

    let mut speeds = Vec::new();
    for step in &steps {
        let seconds = seconds_per_step(&mut executor, step)?;
        let step_flops: u64 = program.ops.iter().map(|op| flops(&program, step, op)).sum();
        speeds.push(MeasuredSpeed {
            model: format!("random:{model}"),
            weights: format.name(),
            phase: if step.tokens.len() == step.spans.len() { "decode" } else { "prefill" },
            tokens: step.tokens.len(),
            tokens_per_s: step.tokens.len() as f64 / seconds,
            share_of_bandwidth: program.weight_bytes() as f64 / seconds / limits.bytes_per_s,
            share_of_arithmetic: step_flops as f64 / seconds / limits.peak_flops_per_s(),
        });
    }
    Ok(speeds)
}

/// Builds a model whose matrices all have this format. The layers share their values, but not their memory on a device.
fn random_program(model: &str, format: WeightFormat) -> Result<Program> {
    let checkpoint = Checkpoint::random(String::new());
    let mut program = parse_random_model(model)?.build(&checkpoint, &[], WeightFormatPolicy::UNQUANTIZED)?;
    let mut stream = RandomStream::new(0, "tuning", &[]);
    let mut matrices = HashMap::new();
    for op in &mut program.ops {
        if let Op::Matmul(matmul) = op {
            let rows = matmul.weight.rows();
            let columns = matmul.weight.columns();
            let matrix =
                matrices.entry([rows, columns]).or_insert_with(|| random_matrix(&mut stream, rows, columns, format));
            matmul.weight = matrix.clone();
        }
    }
    Ok(program)
}

fn steps(prefill_tokens: usize) -> Vec<Step> {
    let requests = DECODE_BATCHES[DECODE_BATCHES.len() - 1];
    let layout = PageLayout { requests, pages: requests * (DECODE_CONTEXT + 1).div_ceil(PAGE_SIZE) };
    let mut steps = Vec::new();
    for batch in DECODE_BATCHES {
        let spans: Vec<_> = (0..batch).map(|request| (request, DECODE_CONTEXT..DECODE_CONTEXT + 1)).collect();
        steps.push(layout.step(&spans));
    }
    steps.push(PageLayout { requests: 1, ..layout }.step(&[(0, 0..prefill_tokens)]));
    for span in steps.iter_mut().flat_map(|step| &mut step.spans) {
        span.selection = Some(Selection::largest(1));
    }
    steps
}

/// Returns the mean time of the step, after one run that is not timed.
fn seconds_per_step(executor: &mut dyn Executor, step: &Step) -> Result<f64> {
    executor.run(step, None)?;
    let started = Instant::now();
    let mut runs = 0;
    while runs < 2 || started.elapsed() < MEASURED_TIME {
        executor.run(step, None)?;
        runs += 1;
    }
    Ok(started.elapsed().as_secs_f64() / f64::from(runs))
}
