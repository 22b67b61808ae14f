//! Checks that a program's ops fit its buffers, weights, KV cache and states.
//!
//! The CPU kernels index through raw pointers, and their `# Safety` sections cite these checks. A new op needs its
//! checks here before it gets a kernel.

use super::{
    buffer::{Buffer, BufferId, Rows, StateId},
    definition::{Heads, Program},
    matmul::Matmul,
    ops::{Attention, Norm, Op, QkNorm, Rope, TokenShift},
};
use crate::error::{Error, Result};

/// The largest width of a buffer. The shaders index with 32 bits.
const MAX_WIDTH: usize = u32::MAX as usize;

/// The outcome of one check. The error is the cause, without the op that it applies to.
pub(super) type CheckResult<T = ()> = Result<T, String>;

impl Program {
    /// Returns an error that names the first invalid op and the cause. Both executors call this when they are built.
    ///
    /// In a valid program:
    /// - every buffer, layer and state tensor that an op names exists, and no op names a buffer twice;
    /// - every buffer has the width and the kind of rows that its ops expect, and is f32 where they need that;
    /// - every weight, bias and state tensor has the size that its op expects;
    /// - heads divide their buffers evenly;
    /// - the ops of experts all have one routing, and a `Route` op comes before the others.
    pub fn validate(&self) -> Result<()> {
        let invalid = |cause: String| Error::input(format!("the model's program is invalid: {cause}"));

        self.check_buffer_widths().map_err(invalid)?;
        self.check_input().map_err(|cause| invalid(format!("the input: {cause}")))?;
        self.check_logits().map_err(|cause| invalid(format!("the logits: {cause}")))?;
        self.check_initial_states().map_err(|cause| invalid(format!("an initial state: {cause}")))?;
        if self.ops.get(self.quantized_ops.clone()).is_none() {
            return Err(invalid(format!("the quantized ops {:?} do not exist", self.quantized_ops)));
        }

        self.check_routed_rows().map_err(invalid)?;
        for (index, op) in self.ops.iter().enumerate() {
            self.check_op(op).map_err(|cause| invalid(format!("op {index} ({}): {cause}", op.name())))?;
        }
        Ok(())
    }

    fn check_buffer_widths(&self) -> CheckResult {
        for (id, buffer) in self.buffers.iter().enumerate() {
            if !(1..=MAX_WIDTH).contains(&buffer.width) {
                return Err(format!("buffer {id} has width {}, outside 1 to {MAX_WIDTH}", buffer.width));
            }
        }
        Ok(())
    }

    fn check_input(&self) -> CheckResult {
        self.check_shape(self.input, Rows::Tokens, self.embedding.columns())?;
        self.check_f32(self.input)
    }

    fn check_logits(&self) -> CheckResult {
        self.check_rows(self.logits, Rows::Sampled)?;
        self.check_f32(self.logits)
    }

    fn check_initial_states(&self) -> CheckResult {
        for (state, values) in self.initial_states.iter().flatten() {
            self.check_state(*state, values.len())?;
        }
        Ok(())
    }

    fn check_op(&self, op: &Op) -> CheckResult {
        let buffers = op.buffers();
        for (index, &id) in buffers.iter().enumerate() {
            self.find_buffer(id)?;
            if buffers[..index].contains(&id) {
                return Err(format!("buffer {id} is used twice"));
            }
        }

        match op {
            Op::Norm(norm) => self.check_norm(norm),
            Op::Matmul(matmul) => self.check_matmul(matmul),
            Op::AddNorm(norm) => {
                self.check_rows(norm.output, Rows::Tokens)?;
                self.check_norm(norm)
            }
            Op::Rope(rope) => self.check_rope(rope),
            Op::Attention(attention) => self.check_attention(attention),
            Op::Route(route) => self.check_route(route),
            Op::ExpertMatmul(matmul) => self.check_expert_matmul(matmul),
            Op::Combine(combine) => self.check_combine(combine),
            Op::TokenShift(shift) => {
                let width = self.check_uniform_width(op)?;
                self.check_token_shift(shift, width)
            }
            Op::Wkv4(wkv) => {
                let width = self.check_uniform_f32(op)?;
                self.check_state(wkv.state, width.saturating_mul(3))
            }
            Op::DeltaTerms(terms) => {
                let width = self.check_uniform_f32(op)?;
                check_head_size(terms.head_size, width)
            }
            Op::MatrixWkv(wkv) => {
                let width = self.check_uniform_f32(op)?;
                check_head_size(wkv.head_size, width)?;
                self.check_state(wkv.state, width.saturating_mul(wkv.head_size))
            }
            Op::HeadNorm(norm) => {
                let width = self.check_uniform_f32(op)?;
                check_head_size(norm.head_size, width)
            }
            Op::CausalConv(conv) => {
                let width = self.check_uniform_f32(op)?;
                self.check_causal_conv(conv, width)
            }
            Op::GatedDelta(delta) => self.check_gated_delta(delta),
        }
    }

    fn check_norm(&self, op: &Norm) -> CheckResult {
        let width = op.weight.len();
        self.check_shape(op.input, Rows::Tokens, width)?;
        self.check_width(op.output, width)?;
        match &op.bias {
            Some(bias) => check_length("the bias", bias, width),
            None => Ok(()),
        }
    }

    pub(super) fn check_matmul(&self, op: &Matmul) -> CheckResult {
        let output = self.find_buffer(op.output)?;
        self.check_shape(op.input, output.rows, op.weight.columns())?;
        if let Some(gate) = op.gate() {
            self.check_shape(gate, output.rows, output.width)?;
        }

        let weight_rows = if op.epilogue.is_glu() { output.width.saturating_mul(2) } else { output.width };
        if op.weight.rows() != weight_rows {
            return Err(format!("the weight has {} rows, but must have {weight_rows}", op.weight.rows()));
        }
        match &op.bias {
            Some(bias) => check_length("the bias", bias, weight_rows),
            None => Ok(()),
        }
    }

    fn check_rope(&self, op: &Rope) -> CheckResult {
        self.check_cache_layer(op.layer)?;
        let Heads { query, kv, size } = self.heads;
        let qkv_heads = kv.saturating_mul(2).saturating_add(query);
        self.check_shape(op.qkv, Rows::Tokens, qkv_heads.saturating_mul(size))?;
        self.check_shape(op.queries, Rows::Tokens, query.saturating_mul(size))?;

        let table = self.rope_tables.get(op.table).ok_or_else(|| format!("RoPE table {} does not exist", op.table))?;
        if table.frequencies.len() > size / 2 {
            return Err(format!("{} frequencies are too many for heads of size {size}", table.frequencies.len()));
        }
        if let Some(QkNorm { query_weight, key_weight, .. }) = &op.qk_norm {
            check_length("the query norm's weight", query_weight, size)?;
            check_length("the key norm's weight", key_weight, size)?;
        }
        Ok(())
    }

    fn check_attention(&self, op: &Attention) -> CheckResult {
        self.check_cache_layer(op.layer)?;
        let width = self.heads.query.saturating_mul(self.heads.size);
        self.check_shape(op.queries, Rows::Tokens, width)?;
        self.check_shape(op.output, Rows::Tokens, width)?;
        if op.window == Some(0) {
            return Err("the window is empty".into());
        }
        Ok(())
    }

    /// Checks that the KV cache has this layer, and that the heads which give the cache its shape are usable.
    fn check_cache_layer(&self, layer: usize) -> CheckResult {
        if layer >= self.cache_layers() {
            return Err(format!("layer {layer} of the KV cache does not exist"));
        }

        let Heads { query, kv, size } = self.heads;
        if query == 0 || !query.is_multiple_of(kv) {
            return Err(format!("{query} query heads cannot be grouped over {kv} KV heads"));
        }
        check_multiple_of_4("the head size", size)
    }

    fn check_token_shift(&self, op: &TokenShift, width: usize) -> CheckResult {
        self.check_f32(op.input)?;
        let mix_count = op.mix_weights.len();
        if mix_count != 0 && mix_count != op.outputs.len() {
            return Err(format!("{mix_count} vectors of mix weights do not match {} outputs", op.outputs.len()));
        }
        self.check_state(op.state, width)
    }

    /// Checks that an op's buffers all have a row for each token, and that they and its weight vectors all have one
    /// width. Returns that width.
    fn check_uniform_width(&self, op: &Op) -> CheckResult<usize> {
        let buffers = op.buffers();
        let width = self.find_buffer(buffers[0])?.width;
        for id in buffers {
            self.check_shape(id, Rows::Tokens, width)?;
        }
        for vector in op.vectors() {
            check_length("a weight vector", vector, width)?;
        }
        Ok(width)
    }

    /// Does what `check_uniform_width` does, and also checks that the buffers are always f32.
    fn check_uniform_f32(&self, op: &Op) -> CheckResult<usize> {
        for id in op.buffers() {
            self.check_f32(id)?;
        }
        self.check_uniform_width(op)
    }

    pub(super) fn check_state(&self, state: StateId, length: usize) -> CheckResult {
        match self.state_lengths.get(state) {
            None => Err(format!("state tensor {state} does not exist")),
            Some(&found) if found != length => {
                Err(format!("state tensor {state} has length {found}, but must have {length}"))
            }
            Some(_) => Ok(()),
        }
    }

    pub(super) fn find_buffer(&self, id: BufferId) -> CheckResult<Buffer> {
        self.buffers.get(id).copied().ok_or_else(|| format!("buffer {id} does not exist"))
    }

    pub(super) fn check_shape(&self, id: BufferId, rows: Rows, width: usize) -> CheckResult {
        self.check_rows(id, rows)?;
        self.check_width(id, width)
    }

    pub(super) fn check_rows(&self, id: BufferId, rows: Rows) -> CheckResult {
        if self.find_buffer(id)?.rows == rows {
            return Ok(());
        }
        Err(match rows {
            Rows::Tokens => format!("buffer {id} must have a row for every token"),
            Rows::Sampled => format!("buffer {id} must have rows for the sampled tokens only"),
            Rows::Routed(_) => format!("buffer {id} must have the program's routed rows"),
        })
    }

    fn check_width(&self, id: BufferId, width: usize) -> CheckResult {
        let found = self.find_buffer(id)?.width;
        if found != width {
            return Err(format!("buffer {id} has width {found}, but must have {width}"));
        }
        Ok(())
    }

    pub(super) fn check_f32(&self, id: BufferId) -> CheckResult {
        if !self.find_buffer(id)?.is_f32 {
            return Err(format!("buffer {id} must be f32 at any precision"));
        }
        Ok(())
    }
}

pub(super) fn check_length(name: &str, values: &[f32], length: usize) -> CheckResult {
    if values.len() != length {
        return Err(format!("{name} has length {}, but must have {length}", values.len()));
    }
    Ok(())
}

pub(super) fn check_multiple_of_4(name: &str, size: usize) -> CheckResult {
    if size == 0 || !size.is_multiple_of(4) {
        return Err(format!("{name} {size} is not a positive multiple of 4"));
    }
    Ok(())
}

fn check_head_size(head_size: usize, width: usize) -> CheckResult {
    if head_size == 0 || !width.is_multiple_of(head_size) {
        return Err(format!("heads of size {head_size} do not divide the width {width}"));
    }
    Ok(())
}
