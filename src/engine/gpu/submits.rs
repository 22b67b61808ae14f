//! Divides a step's dispatches among submits. A system resets a device on which one submit takes too long.

use super::{context::GpuContext, dispatch::StepDispatch, step_shape::StepShape};
use crate::engine::program::{Op, Program, Rows};

/// Reading a weight takes about as long as multiplying it by this many rows, so a matmul never counts fewer.
const MIN_ROWS: usize = 16;

/// Returns the dispatches of each submit. One has at most `max_flops` of arithmetic, unless it is a single op.
pub(super) fn divide_into_submits<'d, 'a>(
    dispatches: &'d [StepDispatch<'a>],
    program: &Program,
    shape: &StepShape,
    max_flops: f64,
) -> Vec<&'d [StepDispatch<'a>]> {
    let mut submits = Vec::new();
    let mut start = 0;
    let mut end = 0;
    let mut flops = 0.0;
    for of_op in dispatches.chunk_by(|left, right| left.op_index() == right.op_index()) {
        let op_flops = program.ops.get(of_op[0].op_index()).map_or(0.0, |op| estimate_flops(program, op, shape));
        if flops > 0.0 && op_flops > 0.0 && flops + op_flops > max_flops {
            submits.push(&dispatches[start..end]);
            start = end;
            flops = 0.0;
        }
        flops += op_flops;
        end += of_op.len();
    }
    submits.push(&dispatches[start..]);
    submits
}

/// Counts only matmuls and attention, beside which the other ops are short.
fn estimate_flops(program: &Program, op: &Op, shape: &StepShape) -> f64 {
    if let Op::Attention(_) = op {
        // Each query multiplies and adds a key and a value.
        return 4.0 * shape.attended_keys as f64 * (program.heads.query * program.heads.size) as f64;
    }
    let Some(matmul) = op.matmuls().first() else { return 0.0 };
    let rows = match program.buffers[matmul.output].rows {
        Rows::Tokens => shape.tokens.max(MIN_ROWS),
        Rows::Sampled => shape.sampled.max(MIN_ROWS),
        Rows::Routed(routing) => {
            let routed_rows = shape.tokens * routing.per_token;
            routed_rows.max(MIN_ROWS * routed_rows.min(routing.experts))
        }
    };
    2.0 * rows as f64 * (matmul.weight.rows() * matmul.weight.columns()) as f64
}

/// Records dispatches in one pass.
pub(super) fn encode_pass<'d>(
    context: &GpuContext,
    dispatches: impl IntoIterator<Item = &'d StepDispatch<'d>>,
) -> wgpu::CommandBuffer {
    let mut encoder = context.create_encoder();
    let mut pass = encoder.begin_compute_pass(&Default::default());
    let mut count = 0;
    for dispatch in dispatches {
        dispatch.record(&mut pass);
        count += 1;
    }
    drop(pass);
    context.count_call(|counts| counts.dispatches += count);
    encoder.finish()
}
