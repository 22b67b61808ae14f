//! Where the time of the engine's steps goes.

use std::time::Duration;

use serde::Serialize;

use super::{
    config::Precision,
    program::{Op, Program, Rows, Step},
};

/// The work of one kernel in one phase, summed over its layers and steps.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KernelTime {
    /// `decode` for steps of one token a request, else `prefill`.
    pub phase: &'static str,
    /// What it computes.
    pub kernel: &'static str,
    /// How often it ran.
    pub calls: u64,
    /// By the device's timestamps, or on the CPU by the clock.
    pub seconds: f64,
    /// The least that it had to move: its weights, its activations and its part of the cache, once each.
    pub bytes: u64,
    /// `bytes` over `seconds`, in billions.
    pub gb_per_s: f64,
    /// The multiplications and additions of a matmul, and zero for other kernels.
    pub flops: u64,
}

#[derive(Default)]
pub(super) struct KernelProfile(pub Vec<KernelTime>);

impl KernelProfile {
    /// An op without a time did not run, or was fused into the next.
    pub fn add(&mut self, program: &Program, precision: Precision, step: &Step, times: &[Duration]) {
        let phase = if step.tokens.len() == step.spans.len() { "decode" } else { "prefill" };
        let logits = (4 * program.buffers[program.logits].width * step.count(Rows::Sampled)) as u64;
        let flops = |op: &Op| match op {
            Op::Matmul(op) => 2 * op.weight.rows() * op.weight.columns() * step.count(program.buffers[op.output].rows),
            _ => 0,
        };
        let work = program
            .ops
            .iter()
            .map(|op| (op.name(), traffic(program, precision, step, op), flops(op)))
            .chain([("pick", logits, 0)]);
        for ((kernel, bytes, flops), time) in work.zip(times).filter(|(_, time)| !time.is_zero()) {
            let index = self.0.iter().position(|row| (row.phase, row.kernel) == (phase, kernel)).unwrap_or_else(|| {
                self.0.push(KernelTime { phase, kernel, calls: 0, seconds: 0.0, bytes: 0, gb_per_s: 0.0, flops: 0 });
                self.0.len() - 1
            });
            let row = &mut self.0[index];
            (row.calls, row.seconds, row.bytes) = (row.calls + 1, row.seconds + time.as_secs_f64(), row.bytes + bytes);
            (row.gb_per_s, row.flops) = (row.bytes as f64 / row.seconds / 1e9, row.flops + flops as u64);
        }
    }
}

fn traffic(program: &Program, precision: Precision, step: &Step, op: &Op) -> u64 {
    let activations = op.buffers().into_iter().map(|id| program.buffers[id]);
    let activations =
        activations.map(|one| step.count(one.rows) * one.width * if one.wide { 4 } else { precision.bytes() });
    let keys_and_values = 2 * program.heads.kv * program.heads.size * precision.bytes();
    let state = |id: usize| 2 * 4 * program.states[id] * step.spans.len();
    let memory = match op {
        Op::Rope(_) => step.tokens.len() * keys_and_values,
        Op::Attention(op) => {
            let seen =
                step.spans.iter().map(|span| span.rows.len() + span.position.min(op.window.unwrap_or(usize::MAX) - 1));
            seen.sum::<usize>() * keys_and_values
        }
        Op::Shift(op) => state(op.state),
        Op::Average(op) => state(op.state),
        Op::Recur(op) => state(op.state),
        Op::Norm(_) | Op::Matmul(_) | Op::Delta(_) | Op::HeadNorm(_) => 0,
    };
    op.weight_bytes() + (activations.sum::<usize>() + memory) as u64
}
