//! Finds the RMS norms that a small step can fuse into the matmul after them.

use crate::engine::program::{Norm, Op, Program};

/// Returns the op at `op_index`, if it is an RMS norm whose output only the matmul after it needs.
pub(super) fn fusable_norm(program: &Program, op_index: usize) -> Option<&Norm> {
    let [Op::Norm(norm), Op::Matmul(matmul), later_ops @ ..] = &program.ops[op_index..] else {
        return None;
    };
    let is_rms_norm = norm.bias.is_none();
    // The fused kernel reads the norm's input while it writes the matmul's output, so the two must differ.
    let has_fitting_buffers = matmul.input == norm.output && matmul.output != norm.input;
    let is_read_later = match later_ops.iter().find(|op| op.buffers().contains(&norm.output)) {
        Some(Op::Norm(next_norm)) => next_norm.output != norm.output,
        Some(_) => true,
        None => false,
    };
    (is_rms_norm && has_fitting_buffers && !is_read_later).then_some(norm)
}
