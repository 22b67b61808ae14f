//! Builds the forward pass of Llama, and of Mistral, Qwen2 and Qwen3, which are variants of it.
//!
//! ```text
//! x = embed_tokens(token)
//! for each layer:
//!     x += self_attention(rms_norm(x))
//!     x += mlp(rms_norm(x))
//! logits = lm_head(rms_norm(x))
//! ```
//!
//! Mistral adds a sliding window, Qwen2 adds biases, and Qwen3 normalizes each query and key head.

use super::{
    ModelConfig, WeightFormatPolicy,
    builder::{Linear, ProgramBuilder},
    config::Bias,
    gguf::apply_frequency_divisors,
};
use crate::{
    engine::{
        program::{Attention, BufferId, Epilogue, Norm, Op, Program, QkNorm, Rope},
        weights::{Checkpoint, TensorScope},
    },
    error::Result,
};

const EMBEDDING: &str = "model.embed_tokens.weight";
const LM_HEAD: &str = "lm_head.weight";

pub(super) fn build(
    config: &ModelConfig,
    checkpoint: &Checkpoint,
    format_policy: WeightFormatPolicy,
) -> Result<Program> {
    let weights = TensorScope::root(checkpoint);
    let mut llama = LlamaBuilder::new(config, format_policy);
    let Buffers { residual, final_normed, .. } = llama.buffers;

    let embedding = weights.matrix(EMBEDDING, config.vocab_size, config.hidden_size)?;
    for layer in 0..config.num_hidden_layers {
        llama.decoder_layer(&weights.child("model.layers").child(layer), layer)?;
    }
    let lm_head = weights.matrix(LM_HEAD, config.vocab_size, config.hidden_size)?;
    let final_norm = llama.rms_norm(&weights.child("model.norm"), final_normed)?;
    let program = llama.program.finish(embedding, residual, final_norm, lm_head);

    let heads = config.heads();
    let mut rope_frequencies = config.rope.frequencies(heads.size);
    apply_frequency_divisors(&mut rope_frequencies, checkpoint)?;

    // Old checkpoints store RoPE's frequencies, which follow from the config.
    checkpoint.check_all_used(|name| name.ends_with("rotary_emb.inv_freq"))?;
    Ok(Program { heads, rope_frequencies, ..program })
}

/// Lists a tied output head under its own name, because an adapter may change either it or the embedding.
pub(super) fn add_tied_head(config: &ModelConfig, checkpoint: &mut Checkpoint) -> Result<()> {
    if config.tie_word_embeddings && !checkpoint.has_tensor(LM_HEAD) {
        let embedding = checkpoint.use_tensor(EMBEDDING, &[config.vocab_size, config.hidden_size])?;
        checkpoint.insert(LM_HEAD, embedding);
    }
    Ok(())
}

/// The activations, which all layers share.
#[derive(Clone, Copy)]
struct Buffers {
    residual: BufferId,
    final_normed: BufferId,
    normed: BufferId,
    qkv: BufferId,
    rotated_queries: BufferId,
    attention_output: BufferId,
    mlp_hidden: BufferId,
}

struct LlamaBuilder<'a> {
    config: &'a ModelConfig,
    program: ProgramBuilder,
    buffers: Buffers,
}

impl<'a> LlamaBuilder<'a> {
    fn new(config: &'a ModelConfig, format_policy: WeightFormatPolicy) -> Self {
        let mut program = ProgramBuilder::new(format_policy);
        let buffers = Buffers {
            residual: program.f32_buffer(config.hidden_size),
            final_normed: program.sampled_buffer(config.hidden_size),
            normed: program.buffer(config.hidden_size),
            qkv: program.buffer(config.query_size() + 2 * config.kv_size()),
            rotated_queries: program.buffer(config.query_size()),
            attention_output: program.buffer(config.query_size()),
            mlp_hidden: program.buffer(config.intermediate_size),
        };
        Self { config, program, buffers }
    }

    fn decoder_layer(&mut self, weights: &TensorScope, layer: usize) -> Result<()> {
        let normed = self.buffers.normed;
        let attention = AttentionWeights::load(&weights.child("self_attn"), self.config)?;
        let attention_norm = self.rms_norm(&weights.child("input_layernorm"), normed)?;
        let mlp_norm = self.rms_norm(&weights.child("post_attention_layernorm"), normed)?;
        let mlp = MlpWeights::load(&weights.child("mlp"), self.config)?;

        self.program.begin_layer(layer);
        self.program.push(Op::Norm(attention_norm));
        self.self_attention(attention, layer);
        self.program.push(Op::Norm(mlp_norm));
        self.mlp(mlp);
        Ok(())
    }

    /// Adds grouped-query attention: `x += o_proj(softmax(rope(q) · rope(k)ᵀ / √head_dim) · v)`.
    fn self_attention(&mut self, weights: AttentionWeights, layer: usize) {
        let Buffers { residual, normed, qkv, rotated_queries: queries, attention_output, .. } = self.buffers;
        let window = self.config.sliding_window(layer);

        self.program.matmul("qkv", weights.qkv_proj, normed, qkv, Epilogue::Store);
        self.program.push(Op::Rope(Rope { qkv, queries, layer, qk_norm: weights.qk_norm }));
        self.program.push(Op::Attention(Attention { queries, output: attention_output, layer, window }));
        self.program.matmul("attention output", weights.o_proj, attention_output, residual, Epilogue::Add);
    }

    /// Adds the SwiGLU feed-forward network: `x += down_proj(silu(gate_proj(h)) * up_proj(h))`, for the normed `h`.
    fn mlp(&mut self, weights: MlpWeights) {
        let Buffers { residual, normed, mlp_hidden, .. } = self.buffers;
        self.program.matmul("gate and up", weights.gate_up_proj, normed, mlp_hidden, Epilogue::SwiGlu);
        self.program.matmul("down", weights.down_proj, mlp_hidden, residual, Epilogue::Add);
    }

    /// Returns an RMS norm of the residual stream.
    fn rms_norm(&self, weights: &TensorScope, output: BufferId) -> Result<Norm> {
        Ok(Norm {
            input: self.buffers.residual,
            output,
            weight: weights.vector("weight", self.config.hidden_size)?,
            bias: None,
            epsilon: self.config.rms_norm_eps(),
        })
    }
}

struct AttentionWeights {
    qkv_proj: Linear,
    /// Qwen3 has one norm weight for the query heads and one for the key heads.
    qk_norm: Option<QkNorm>,
    o_proj: Linear,
}

impl AttentionWeights {
    fn load(weights: &TensorScope, config: &ModelConfig) -> Result<Self> {
        let hidden_size = config.hidden_size;
        let head_dim = config.heads().size;
        let biases = config.biases();

        let q_proj = load_linear(&weights.child("q_proj"), hidden_size, config.query_size(), biases.qkv)?;
        let k_proj = load_linear(&weights.child("k_proj"), hidden_size, config.kv_size(), biases.qkv)?;
        let v_proj = load_linear(&weights.child("v_proj"), hidden_size, config.kv_size(), biases.qkv)?;
        let qk_norm = if config.has_qk_norm() {
            let q_norm = weights.vector("q_norm.weight", head_dim)?;
            let k_norm = weights.vector("k_norm.weight", head_dim)?;
            Some(QkNorm {
                query_weight: interleave_vector(&q_norm, head_dim),
                key_weight: interleave_vector(&k_norm, head_dim),
                epsilon: config.rms_norm_eps(),
            })
        } else {
            None
        };
        let o_proj = load_linear(&weights.child("o_proj"), config.query_size(), hidden_size, biases.output)?;

        let q_proj = interleave_outputs(q_proj, head_dim);
        let k_proj = interleave_outputs(k_proj, head_dim);
        Ok(Self { qkv_proj: Linear::fuse(vec![q_proj, k_proj, v_proj]), qk_norm, o_proj })
    }
}

struct MlpWeights {
    gate_up_proj: Linear,
    down_proj: Linear,
}

impl MlpWeights {
    fn load(weights: &TensorScope, config: &ModelConfig) -> Result<Self> {
        let ModelConfig { hidden_size, intermediate_size, .. } = *config;
        let bias = config.biases().mlp;
        let gate_proj = load_linear(&weights.child("gate_proj"), hidden_size, intermediate_size, bias)?;
        let up_proj = load_linear(&weights.child("up_proj"), hidden_size, intermediate_size, bias)?;
        let down_proj = load_linear(&weights.child("down_proj"), intermediate_size, hidden_size, bias)?;
        Ok(Self { gate_up_proj: Linear::fuse(vec![gate_proj, up_proj]), down_proj })
    }
}

fn load_linear(weights: &TensorScope, in_features: usize, out_features: usize, bias: Bias) -> Result<Linear> {
    let weight = weights.matrix("weight", out_features, in_features)?;
    let bias = match bias {
        Bias::Present => Some(weights.vector("bias", out_features)?),
        Bias::Absent => None,
    };
    Ok(Linear::new(weight, bias))
}

/// Returns the order that interleaves the two halves of each head.
///
/// RoPE rotates element `i` of a head together with element `i + head_dim / 2`. Making the two neighbours lets a kernel
/// rotate within one vector, and changes no dot product of a query with a key.
fn interleaved_order(length: usize, head_dim: usize) -> impl Iterator<Item = usize> {
    (0..length).map(move |index| {
        let head_start = index - index % head_dim;
        let pair = index % head_dim / 2;
        let half = index % 2;
        head_start + half * (head_dim / 2) + pair
    })
}

fn interleave_vector(values: &[f32], head_dim: usize) -> Vec<f32> {
    interleaved_order(values.len(), head_dim).map(|index| values[index]).collect()
}

fn interleave_outputs(linear: Linear, head_dim: usize) -> Linear {
    let weight = linear.weight.select_rows(interleaved_order(linear.weight.rows(), head_dim));
    let bias = linear.bias.map(|bias| interleave_vector(&bias, head_dim));
    Linear::new(weight, bias)
}
