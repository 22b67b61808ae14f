//! Sums the time, memory traffic and arithmetic of each kernel over the engine's steps.

use serde::Serialize;

use super::{
    config::Precision,
    program::{Op, OpMeasurement, Program, Rows, Step},
};

const F32_BYTES: usize = size_of::<f32>();
const BYTES_PER_GB: f64 = 1e9;

/// The work of one kernel in one phase, summed over its layers and steps.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct KernelTime {
    /// The phase is `decode` for steps with one token per request, and `prefill` for all others.
    pub phase: &'static str,
    /// The kernel's name.
    pub kernel: &'static str,
    /// How often the kernel ran.
    pub calls: u64,
    /// The kernel's time, from the device's timestamps on a GPU and from the clock on the CPU.
    pub seconds: f64,
    /// The least that the kernel had to move: its weights, its activations and its part of the cache, once each.
    /// Of a layer's experts, it counts only as many as one token chooses.
    pub bytes: u64,
    /// The bandwidth, which is `bytes` over `seconds`, in billions.
    pub gb_per_s: f64,
    /// The multiplications and additions of a matmul. Other kernels report zero.
    pub flops: u64,
    /// On the CPU, the most tasks that a call was divided into. No more threads than this can work on the kernel.
    pub tasks: Option<usize>,
}

#[derive(Default)]
pub(super) struct KernelProfile {
    pub kernels: Vec<KernelTime>,
}

/// The work of one call of a kernel.
struct KernelCall {
    kernel: &'static str,
    bytes: u64,
    flops: u64,
}

impl KernelProfile {
    /// Adds one step. `measurements` has an entry for each op, and a last one for picking the largest logits.
    pub fn add_step(&mut self, program: &Program, precision: Precision, step: &Step, measurements: &[OpMeasurement]) {
        let phase = if step.tokens.len() == step.spans.len() { "decode" } else { "prefill" };
        let op_calls = program.ops.iter().map(|op| KernelCall {
            kernel: op.name(),
            bytes: bytes_moved(program, precision, step, op),
            flops: flops(program, step, op),
        });
        let logit_count = program.buffers[program.logits].width * step.row_count(Rows::Sampled);
        let pick_call = KernelCall { kernel: "pick", bytes: (logit_count * F32_BYTES) as u64, flops: 0 };

        for (call, &OpMeasurement { time, tasks }) in op_calls.chain([pick_call]).zip(measurements) {
            // An op without a time did not run, or was fused into the next.
            if time.is_zero() {
                continue;
            }
            let totals = self.totals_for(phase, call.kernel);
            totals.calls += 1;
            totals.seconds += time.as_secs_f64();
            totals.bytes += call.bytes;
            totals.flops += call.flops;
            totals.tasks = totals.tasks.max(tasks);
            totals.gb_per_s = totals.bytes as f64 / totals.seconds / BYTES_PER_GB;
        }
    }

    /// Returns a kernel's totals in a phase, which start at zero.
    fn totals_for(&mut self, phase: &'static str, kernel: &'static str) -> &mut KernelTime {
        let known = self.kernels.iter().position(|totals| totals.phase == phase && totals.kernel == kernel);
        let index = known.unwrap_or(self.kernels.len());
        if known.is_none() {
            self.kernels.push(KernelTime {
                phase,
                kernel,
                calls: 0,
                seconds: 0.0,
                bytes: 0,
                gb_per_s: 0.0,
                flops: 0,
                tasks: None,
            });
        }
        &mut self.kernels[index]
    }
}

/// Returns the multiplications and additions of a matmul in a step. Other ops count none.
pub(super) fn flops(program: &Program, step: &Step, op: &Op) -> u64 {
    let Some(matmul) = op.matmuls().first() else { return 0 };
    let rows = step.row_count(program.buffers[matmul.output].rows);
    // Each weight takes one multiplication and one addition per row.
    (2 * matmul.weight.rows() * matmul.weight.columns() * rows) as u64
}

/// Returns the least that an op must read and write in a step.
fn bytes_moved(program: &Program, precision: Precision, step: &Step, op: &Op) -> u64 {
    let mut activation_bytes = 0;
    for id in op.buffers() {
        let buffer = program.buffers[id];
        let value_bytes = if buffer.is_f32 { F32_BYTES } else { precision.bytes() };
        activation_bytes += step.row_count(buffer.rows) * buffer.width * value_bytes;
    }
    weight_bytes_read(program, op) + (activation_bytes + cache_bytes_moved(program, precision, step, op)) as u64
}

/// Returns the least of its weights that an op must read. The host does not learn which experts a device chose, so
/// this counts those of one token, which is exact only in a step of one token.
fn weight_bytes_read(program: &Program, op: &Op) -> u64 {
    match (op, program.routing()) {
        (Op::ExpertMatmul(op), Some(routing)) => routing.per_token as u64 * op.experts[0].weight.bytes(),
        _ => op.weight_bytes(),
    }
}

/// Returns how much of the KV cache or of the recurrent states an op must read and write in a step.
fn cache_bytes_moved(program: &Program, precision: Precision, step: &Step, op: &Op) -> usize {
    // A token has a key and a value.
    let kv_bytes_per_token = 2 * program.heads.kv * program.heads.size * precision.bytes();
    // Each span reads its state and writes it back.
    let state_bytes = |state: usize| 2 * F32_BYTES * program.state_lengths[state] * step.spans.len();
    match op {
        Op::Rope(_) => step.tokens.len() * kv_bytes_per_token,
        Op::Attention(attention) => {
            let max_past_tokens = attention.window.unwrap_or(usize::MAX) - 1;
            let attended = step.spans.iter().map(|span| span.rows.len() + span.position.min(max_past_tokens));
            attended.sum::<usize>() * kv_bytes_per_token
        }
        Op::TokenShift(shift) => state_bytes(shift.state),
        Op::Wkv4(average) => state_bytes(average.state),
        Op::MatrixWkv(recur) => state_bytes(recur.state),
        Op::CausalConv(conv) => state_bytes(conv.state),
        Op::GatedDelta(delta) => state_bytes(delta.state),
        Op::Norm(_) | Op::AddNorm(_) | Op::Matmul(_) | Op::DeltaTerms(_) | Op::HeadNorm(_) => 0,
        Op::Route(_) | Op::ExpertMatmul(_) | Op::Combine(_) => 0,
    }
}
