//! Llama and its kin: pre-norm blocks of grouped-query attention and a SwiGLU MLP.
//!
//! Qwen2 adds biases, Qwen3 a norm of each query and key, and Mistral a sliding window.

use super::{
    ModelConfig, Storage,
    builder::{Linear, ProgramBuilder},
};
use crate::{
    engine::{
        program::{Attention, Epilogue, Norm, Op, Program, Rope},
        weights::{Checkpoint, Cursor},
    },
    error::Result,
};

const EMBEDDING: &str = "model.embed_tokens.weight";
const HEAD: &str = "lm_head.weight";

/// A tied head gets a name of its own, as an adapter may change either of the two.
pub(super) fn tie(config: &ModelConfig, checkpoint: &mut Checkpoint) -> Result<()> {
    if config.tie_word_embeddings && !checkpoint.root().has(HEAD) {
        checkpoint.set(HEAD, checkpoint.root().tensor(EMBEDDING, &[config.vocab_size, config.hidden_size])?);
    }
    Ok(())
}

pub(super) fn build(config: &ModelConfig, checkpoint: &Checkpoint, storage: Storage) -> Result<Program> {
    let (hidden, inner, heads, epsilon) =
        (config.hidden_size, config.intermediate_size, config.heads(), config.epsilon());
    let (query_width, kv_width, biases) = (heads.query * heads.size, heads.kv * heads.size, config.biases());

    let mut builder = ProgramBuilder::new(storage);
    let (residual, last) = (builder.wide(hidden), builder.sampled(hidden));
    let [normed, qkv, queries, attended, gated] =
        [hidden, query_width + 2 * kv_width, query_width, query_width, inner].map(|width| builder.buffer(width));
    let norm = |at: Cursor, output| -> Result<Op> {
        Ok(Op::Norm(Norm { input: residual, output, weight: at.vector("weight", hidden)?, bias: None, epsilon }))
    };

    let root = checkpoint.root();
    let embedding = root.matrix(EMBEDDING, config.vocab_size, hidden)?;
    for layer in 0..config.num_hidden_layers {
        let block = root.at("model.layers").at(layer);
        let (attention, mlp) = (block.at("self_attn"), block.at("mlp"));
        let projection = |name, rows| linear(&attention.at(name), rows, hidden, biases.qkv);
        let head_norm =
            |name| attention.at(name).vector("weight", heads.size).map(|weight| paired(&weight, heads.size));
        let rotated = |Linear { weight, bias, .. }| Linear {
            bias: bias.map(|bias| paired(&bias, heads.size)),
            ..weight.pick(pairing(weight.rows(), heads.size)).into()
        };
        let projections = vec![
            rotated(projection("q_proj", query_width)?),
            rotated(projection("k_proj", kv_width)?),
            projection("v_proj", kv_width)?,
        ];
        let head_norms =
            if config.has_head_norms() { Some(([head_norm("q_norm")?, head_norm("k_norm")?], epsilon)) } else { None };
        let output = linear(&attention.at("o_proj"), hidden, query_width, biases.output)?;
        let widen = |name| linear(&mlp.at(name), inner, hidden, biases.mlp);

        builder.layer(layer);
        builder.push(norm(block.at("input_layernorm"), normed)?);
        builder.matmul("qkv", Linear::stack(projections), normed, qkv, Epilogue::Store);
        builder.push(Op::Rope(Rope { qkv, queries, layer, norm: head_norms }));
        builder.push(Op::Attention(Attention { queries, output: attended, layer, window: config.window(layer) }));
        builder.matmul("attention output", output, attended, residual, Epilogue::Add);
        builder.push(norm(block.at("post_attention_layernorm"), normed)?);
        builder.matmul(
            "gate and up",
            Linear::stack(vec![widen("gate_proj")?, widen("up_proj")?]),
            normed,
            gated,
            Epilogue::SwiGlu,
        );
        builder.matmul(
            "down",
            linear(&mlp.at("down_proj"), hidden, inner, biases.mlp)?,
            gated,
            residual,
            Epilogue::Add,
        );
    }
    let head = root.matrix(HEAD, config.vocab_size, hidden)?;
    let program = builder.finish(embedding, residual, norm(root.at("model.norm"), last)?, last, head);

    // Old checkpoints store RoPE's frequencies, which follow from the config.
    checkpoint.refuse_unused(|name| name.ends_with("rotary_emb.inv_freq"))?;
    Ok(Program { heads, frequencies: config.rope.frequencies(heads.size), ..program })
}

fn linear(at: &Cursor, rows: usize, columns: usize, biased: bool) -> Result<Linear> {
    let weight = at.matrix("weight", rows, columns)?;
    Ok(Linear { bias: biased.then(|| at.vector("bias", rows)).transpose()?, ..weight.into() })
}

/// RoPE turns element `i` of a head with element `i + size / 2`. Making them neighbours lets a
/// kernel rotate within one vector, and changes no dot product of a query with a key.
fn pairing(rows: usize, size: usize) -> impl Iterator<Item = usize> {
    (0..rows).map(move |row| row - row % size + row % size / 2 + row % 2 * (size / 2))
}

fn paired(values: &[f32], size: usize) -> Vec<f32> {
    pairing(values.len(), size).map(|from| values[from]).collect()
}
