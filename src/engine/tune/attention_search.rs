//! Finds the fastest attention kernels for decode and for prefill.

use std::sync::Arc;

use super::{ranking::Ranking, report::ChosenKernel};
use crate::{
    engine::{
        config::Precision,
        gpu::{AttentionKernel, GpuContext, KernelTimer, Tuning},
        program::{Heads, Op, PAGE_SIZE, Step},
        synthetic::{PageLayout, attention_program, capacity_for},
    },
    error::Result,
};

/// The sizes at which attention is timed.
struct Workload {
    heads: Heads,
    context: usize,
    prefill_tokens: usize,
}

/// These are the heads of Llama 3.1 8B.
const HARDWARE_WORKLOAD: Workload =
    Workload { heads: Heads { query: 32, kv: 8, size: 128 }, context: 4096, prefill_tokens: 128 };
const SOFTWARE_WORKLOAD: Workload =
    Workload { heads: Heads { query: 8, kv: 2, size: 64 }, context: 256, prefill_tokens: 16 };
/// Decode is timed with one request, and with this many.
const DECODE_BATCH: usize = 16;

/// Gives `tuning` the fastest of the candidates, of which there is at least one.
pub(super) fn search_attention(
    context: &GpuContext,
    candidates: &[AttentionKernel],
    tuning: &mut Tuning,
) -> Result<[ChosenKernel; 2]> {
    let Workload { heads, context: length, prefill_tokens } =
        if context.features.is_software { SOFTWARE_WORKLOAD } else { HARDWARE_WORKLOAD };
    let layout = PageLayout { requests: DECODE_BATCH, pages: DECODE_BATCH * length / PAGE_SIZE };
    let decode_step = |requests| {
        let spans: Vec<_> = (0..requests).map(|request| (request, length - 1..length)).collect();
        layout.step(&spans)
    };
    let steps = [decode_step(1), decode_step(DECODE_BATCH), layout.step(&[(0, length - prefill_tokens..length)])];

    let program = Arc::new(attention_program(heads, None));
    let op_index = program.ops.iter().position(|op| matches!(op, Op::Attention(_))).expect("the program attends");
    let tunings: Vec<Tuning> = candidates.iter().map(|&kernel| tuning.with_attention_kernel(kernel)).collect();
    let mut timer = KernelTimer::new(context, &tunings, &program, capacity_for(&steps, Precision::Fp16))?;

    let mut choose = |phase: &str, steps: &[Step], kernel: &mut AttentionKernel| -> Result<ChosenKernel> {
        let indices: Vec<usize> = (0..candidates.len()).collect();
        let default_index = candidates.iter().position(|candidate| candidate == kernel);
        // The geometric mean gives a short step as much weight as a long one.
        let ranking = Ranking::measure(&indices, default_index.unwrap_or(usize::MAX), |index| {
            let times = steps.iter().map(|step| timer.time(index, step, op_index..op_index + 1));
            Ok(times.product::<Result<f64>>()?.powf(1.0 / steps.len() as f64))
        })?;
        let (index, seconds) = ranking.fastest(|_| true).expect("there is a candidate");
        *kernel = candidates[index];
        Ok(ChosenKernel {
            op: format!("attention in {phase}, context {length}"),
            tokens: steps[steps.len() - 1].tokens.len(),
            kernel: kernel.to_string(),
            seconds,
            default_seconds: ranking.default_seconds(),
        })
    };
    Ok([
        choose("decode", &steps[..2], &mut tuning.decode_attention)?,
        choose("prefill", &steps[2..], &mut tuning.prefill_attention)?,
    ])
}
