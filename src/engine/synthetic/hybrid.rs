//! Builds a program that has both a KV cache and a recurrent state.

use super::{
    builder::{NORM_EPSILON, SyntheticProgramBuilder},
    matrices::F32,
};
use crate::engine::program::{
    Attention, CausalConv, DeltaHeads, Epilogue, GatedDelta, HeadNorm, Heads, Op, Program, Rope, Rows,
};

const WIDTH: usize = 12;
const LOGITS: usize = 3;

#[derive(Clone, Copy)]
pub struct HybridShape {
    pub attention_heads: Heads,
    pub delta_heads: DeltaHeads,
    pub taps: usize,
}

/// Returns a program with linear attention, and with gated attention that rotates a quarter of each head.
///
/// No op reads the result of either, so an error in one shows only in its own buffers.
pub fn hybrid_program(shape: HybridShape) -> Program {
    let mut builder = SyntheticProgramBuilder::new(WIDTH, shape.attention_heads);
    add_linear_attention(&mut builder, shape.delta_heads, shape.taps);
    add_gated_attention(&mut builder, shape.attention_heads);

    let mut program = builder.finish_with_lm_head(LOGITS, F32);
    for table in &mut program.rope_tables {
        table.frequencies.truncate(shape.attention_heads.size / 8);
    }
    program
}

fn add_linear_attention(builder: &mut SyntheticProgramBuilder, heads: DeltaHeads, tap_count: usize) {
    let projected = builder.add_f32_buffer(heads.qkv_width());
    let qkv = builder.add_f32_buffer(heads.qkv_width());
    builder.project_hidden(projected, 2.0, Epilogue::Store);
    let taps = (0..tap_count).map(|_| builder.random_norm_weight(heads.qkv_width())).collect();
    let state = builder.add_state((tap_count - 1) * heads.qkv_width());
    builder.add_op(Op::CausalConv(CausalConv { input: projected, output: qkv, taps, state }));

    let time_step = builder.add_f32_buffer(heads.value_count);
    let learning_rate = builder.add_f32_buffer(heads.value_count);
    let readout = builder.add_f32_buffer(heads.value_width());
    // The time steps reach far into both ends of the softplus.
    builder.project_hidden(time_step, 8.0, Epilogue::Store);
    builder.project_hidden(learning_rate, 2.0, Epilogue::Sigmoid);
    let decay_rates = (0..heads.value_count).map(|head| -0.01 * 5f32.powi(head as i32 % 5)).collect();
    let state = builder.add_state(heads.state_length());
    let delta = GatedDelta { qkv, time_step, learning_rate, output: readout, decay_rates, heads, state };
    builder.add_op(Op::GatedDelta(delta));

    let gate = builder.add_f32_buffer(heads.value_width());
    builder.project_hidden(gate, 2.0, Epilogue::Silu);
    let norm = HeadNorm {
        input: readout,
        gate,
        output: builder.add_f32_buffer(heads.value_width()),
        weight: builder.random_norm_weight(heads.value_width()),
        bias: None,
        epsilon: NORM_EPSILON,
        bonus: None,
        head_size: heads.value_size,
    };
    builder.add_op(Op::HeadNorm(norm));
}

fn add_gated_attention(builder: &mut SyntheticProgramBuilder, heads: Heads) {
    let qkv = builder.add_buffer((heads.query + 2 * heads.kv) * heads.size, Rows::Tokens);
    let queries = builder.add_buffer(heads.query * heads.size, Rows::Tokens);
    let output = builder.add_buffer(heads.query * heads.size, Rows::Tokens);
    builder.project_hidden(qkv, 2.0, Epilogue::Store);
    // This table has an attention factor, which must leave the rest of the head alone.
    builder.add_op(Op::Rope(Rope { qkv, queries, layer: 0, table: 1, qk_norm: None }));
    builder.add_op(Op::Attention(Attention { queries, output, layer: 0, window: None }));
    builder.project_hidden(output, 2.0, Epilogue::SigmoidGate);
}
