//! Builds programs of one kind of layer: MLPs, attention and RWKV.

use super::{
    builder::{Bias, HIDDEN, NORM_EPSILON, SyntheticProgramBuilder, VOCABULARY},
    matrices::F32,
};
use crate::engine::{
    architectures::{Architecture, WeightFormatPolicy, rwkv},
    program::{Attention, Epilogue, Heads, Norm, Op, Program, QkNorm, Rope, Rows},
    weights::{Checkpoint, WeightFormat},
};

/// The sizes of the three matrices of `mlp_program`.
#[derive(Clone, Copy)]
pub struct MlpShape {
    pub width: usize,
    pub intermediate: usize,
    pub logits: usize,
}

/// Returns a program of five ops: a norm, a SwiGLU matmul, a residual matmul, the final norm and the LM head.
pub fn mlp_program(shape: MlpShape, format: WeightFormat, bias: Bias) -> Program {
    let mut builder = SyntheticProgramBuilder::new(shape.width, Heads::default());
    let normalized = builder.add_norm(Rows::Tokens);
    let gated = builder.add_matmul(normalized, shape.intermediate, format, Epilogue::SwiGlu, bias);
    builder.add_matmul(gated, shape.width, format, Epilogue::Add, bias);
    builder.finish_with_lm_head(shape.logits, format)
}

/// The input of the matmul in `swiglu_program`.
#[derive(Clone, Copy)]
pub enum MatmulInput {
    /// The input is the result of an RMS norm.
    Normalized,
    /// The input is in f32, and beyond the range of f16.
    Large,
}

/// Returns a program with one SwiGLU matmul, whose result no other op reads. Its LM head is in f32.
pub fn swiglu_program(shape: MlpShape, format: WeightFormat, input: MatmulInput) -> Program {
    let mut builder = SyntheticProgramBuilder::new(shape.width, Heads::default());
    let (input, embedding_scale) = match input {
        MatmulInput::Normalized => (builder.add_norm(Rows::Tokens), 1.0),
        MatmulInput::Large => (HIDDEN, 1e5),
    };
    let gated = builder.add_matmul(input, shape.intermediate, format, Epilogue::SwiGlu, Bias::With);
    let mut program = builder.finish_with_lm_head(shape.logits, F32);
    program.buffers[gated].is_f32 = true;
    Program { embedding_scale, ..program }
}

/// Returns Gemma's MLP, which has scaled embeddings, a GeGLU, and a norm whose result is added to the hidden state.
pub fn gemma_mlp_program(shape: MlpShape, format: WeightFormat) -> Program {
    let mut builder = SyntheticProgramBuilder::new(shape.width, Heads::default());
    let normalized = builder.add_norm(Rows::Tokens);
    let gated = builder.add_matmul(normalized, shape.intermediate, format, Epilogue::GeGlu, Bias::Without);
    let input = builder.add_matmul(gated, shape.width, format, Epilogue::Store, Bias::Without);
    let weight = builder.random_norm_weight(shape.width);
    builder.add_op(Op::AddNorm(Norm { input, output: HIDDEN, weight, bias: None, epsilon: NORM_EPSILON }));
    Program { embedding_scale: 1.5, ..builder.finish_with_lm_head(shape.logits, format) }
}

/// Returns a program of five ops: a QKV matmul, RoPE, attention, the final norm and the LM head.
///
/// With a sliding window, the query and key heads are normalized too, and the second RoPE table rotates them.
pub fn attention_program(heads: Heads, window: Option<usize>) -> Program {
    const WIDTH: usize = 12;
    const LOGITS: usize = 3;
    let mut builder = SyntheticProgramBuilder::new(WIDTH, heads);
    let qkv_width = (heads.query + 2 * heads.kv) * heads.size;
    let qkv = builder.add_matmul(HIDDEN, qkv_width, F32, Epilogue::Store, Bias::With);
    let queries = builder.add_buffer(heads.query * heads.size, Rows::Tokens);
    let output = builder.add_buffer(heads.query * heads.size, Rows::Tokens);

    let mut qk_norm = None;
    if window.is_some() {
        let query_weight = builder.random_norm_weight(heads.size);
        let key_weight = builder.random_norm_weight(heads.size);
        qk_norm = Some(QkNorm { query_weight, key_weight, epsilon: NORM_EPSILON });
    }
    let table = usize::from(window.is_some());
    builder.add_op(Op::Rope(Rope { qkv, queries, layer: 0, table, qk_norm }));
    builder.add_op(Op::Attention(Attention { queries, output, layer: 0, window }));
    builder.finish_with_lm_head(LOGITS, F32)
}

/// Returns the real program of a two-layer RWKV model.
pub fn rwkv_program(version: rwkv::Version, head_count: usize, head_size: usize) -> Program {
    let ranks = rwkv::Ranks { mix: 5, decay: 9, learning_rate: 9, value: 9, gate: 9 };
    let hidden_size = head_count * head_size;
    let shape = rwkv::RwkvShape {
        version,
        layers: 2,
        hidden_size,
        intermediate_size: hidden_size,
        vocab_size: VOCABULARY,
        head_size,
        ranks,
    };
    Architecture::Rwkv(shape)
        .build(&Checkpoint::random(String::new()), &[], WeightFormatPolicy::UNQUANTIZED)
        .expect("random weights have every tensor")
}
