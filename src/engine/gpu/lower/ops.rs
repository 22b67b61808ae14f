//! Passes each op to the lowering of its kind.

use super::lowering::Lowering;
use crate::engine::{gpu::kernel::GpuKernel, program::Op};

impl<'a> Lowering<'a> {
    /// Returns an op's kernels for every step that the capacity allows.
    pub fn lower_op(&self, op_index: usize) -> Vec<GpuKernel<'a>> {
        match &self.program.ops[op_index] {
            Op::Norm(op) | Op::AddNorm(op) => self.lower_norm(op, op_index),
            Op::Matmul(op) => self.lower_matmul(op, op_index),
            Op::Rope(op) => vec![self.lower_rope(op, op_index)],
            Op::Attention(op) => self.lower_attention(op),
            Op::Route(op) => self.lower_route(op),
            Op::ExpertMatmul(op) => self.lower_expert_matmul(op, op_index),
            Op::Combine(op) => vec![self.lower_combine(op)],
            Op::TokenShift(op) => vec![self.lower_token_shift(op, op_index)],
            Op::Wkv4(op) => vec![self.lower_wkv4(op, op_index)],
            Op::DeltaTerms(op) => vec![self.lower_delta_terms(op, op_index)],
            Op::MatrixWkv(op) => vec![self.lower_matrix_wkv(op, op_index)],
            Op::HeadNorm(op) => vec![self.lower_head_norm(op, op_index)],
            Op::CausalConv(op) => vec![self.lower_causal_conv(op, op_index)],
            Op::GatedDelta(op) => vec![self.lower_gated_delta(op, op_index)],
        }
    }
}
