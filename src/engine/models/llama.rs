//! The Llama architecture: pre-norm blocks of grouped-query attention and a SwiGLU MLP.

use super::ModelConfig;
use crate::{
    engine::{
        program::{Buffer, BufferId, Epilogue, Matmul, Op, Program, Rows},
        weights::{Checkpoint, Cursor, Matrix},
    },
    error::Result,
};

pub(in crate::engine) fn build(config: &ModelConfig, checkpoint: &Checkpoint) -> Result<Program> {
    let (hidden, inner, heads) = (config.hidden_size, config.intermediate_size, config.heads());
    let (query_width, kv_width) = (heads.query * heads.size, heads.kv * heads.size);

    let mut buffers = Vec::new();
    let mut buffer = |width, rows, wide| {
        buffers.push(Buffer { width, rows, wide });
        buffers.len() - 1
    };
    let residual = buffer(hidden, Rows::Tokens, true);
    let normed = buffer(hidden, Rows::Tokens, false);
    let qkv = buffer(query_width + 2 * kv_width, Rows::Tokens, false);
    let attended = buffer(query_width, Rows::Tokens, false);
    let gated = buffer(inner, Rows::Tokens, false);
    let last = buffer(hidden, Rows::Sampled, false);
    let logits = buffer(config.vocab_size, Rows::Sampled, true);

    let norm = |at: Cursor, output| -> Result<Op> {
        Ok(Op::RmsNorm {
            input: residual,
            output,
            weight: at.vector("weight", hidden)?.to_vec(),
            epsilon: config.epsilon(),
        })
    };
    let root = checkpoint.root();
    let model = root.at("model");
    let embedding = model.matrix("embed_tokens.weight", config.vocab_size, hidden)?;
    let mut ops = Vec::new();
    for layer in 0..config.num_hidden_layers {
        let block = model.at("layers").at(layer);
        let attention =
            |name, rows, columns| Linear::load(&block.at("self_attn").at(name), rows, columns, config.attention_bias);
        let mlp = |name, rows, columns| Linear::load(&block.at("mlp").at(name), rows, columns, config.mlp_bias);
        let projections = vec![
            attention("q_proj", query_width, hidden)?.with_paired_rows(heads.size),
            attention("k_proj", kv_width, hidden)?.with_paired_rows(heads.size),
            attention("v_proj", kv_width, hidden)?,
        ];
        ops.extend([
            norm(block.at("input_layernorm"), normed)?,
            Linear::stack(projections).op(normed, qkv, Epilogue::Store),
            Op::RopeAndCache { qkv, layer },
            Op::Attention { qkv, output: attended, layer },
            attention("o_proj", hidden, query_width)?.op(attended, residual, Epilogue::Add),
            norm(block.at("post_attention_layernorm"), normed)?,
            Linear::stack(vec![mlp("gate_proj", inner, hidden)?, mlp("up_proj", inner, hidden)?]).op(
                normed,
                gated,
                Epilogue::SwiGlu,
            ),
            mlp("down_proj", hidden, inner)?.op(gated, residual, Epilogue::Add),
        ]);
    }
    let head = match config.tie_word_embeddings && !root.has("lm_head.weight") {
        true => Linear { weight: embedding.clone(), bias: None },
        false => Linear::load(&root.at("lm_head"), config.vocab_size, hidden, false)?,
    };
    ops.extend([norm(model.at("norm"), last)?, head.op(last, logits, Epilogue::Store)]);

    // Old checkpoints store RoPE's frequencies, which follow from the config.
    checkpoint.refuse_unused(|name| name.ends_with("rotary_emb.inv_freq"))?;
    Ok(Program {
        buffers,
        embedding,
        input: residual,
        ops,
        logits,
        heads,
        frequencies: config.rope.frequencies(heads.size),
    })
}

struct Linear {
    weight: Matrix,
    bias: Option<Matrix>,
}

impl Linear {
    fn load(at: &Cursor, rows: usize, columns: usize, biased: bool) -> Result<Self> {
        Ok(Self {
            weight: at.matrix("weight", rows, columns)?,
            bias: biased.then(|| at.vector("bias", rows)).transpose()?,
        })
    }

    /// RoPE turns element `i` of a head with element `i + size / 2`. Making them neighbours lets a
    /// kernel rotate within one vector, and changes no dot product of a query with a key.
    fn with_paired_rows(self, size: usize) -> Self {
        let from = |row: usize| row - row % size + row % size / 2 + row % 2 * (size / 2);
        Self { weight: self.weight.reordered(from), bias: self.bias.map(|bias| bias.reordered(from)) }
    }

    fn stack(parts: Vec<Self>) -> Self {
        let (weights, biases): (Vec<_>, Vec<_>) = parts.into_iter().map(|part| (part.weight, part.bias)).unzip();
        Self { weight: Matrix::stack(weights), bias: biases.into_iter().collect::<Option<_>>().map(Matrix::stack) }
    }

    fn op(self, input: BufferId, output: BufferId, epilogue: Epilogue) -> Op {
        Op::Matmul(Matmul { input, output, weight: self.weight, bias: self.bias.map(|bias| bias.to_vec()), epilogue })
    }
}
