//! Holds a transformer's program while its family adds the layers, and adds the embedding, the norms and the head.

use crate::{
    engine::{
        architectures::{
            ModelConfig, WeightFormatPolicy,
            builder::{Linear, ProgramBuilder},
            config::Bias,
            gguf::apply_frequency_divisors,
            multimodal::is_vision_tensor,
        },
        program::{BufferId, Epilogue, Norm, Op, Program},
        weights::{Checkpoint, TensorScope},
    },
    error::Result,
};

const EMBEDDING: &str = "model.embed_tokens.weight";
const LM_HEAD: &str = "lm_head.weight";

/// The activations, which all layers share.
#[derive(Clone, Copy)]
pub(in crate::engine::architectures) struct Buffers {
    pub residual: BufferId,
    pub final_normed: BufferId,
    /// The norm of the residual stream, which is the input of every block.
    pub normed: BufferId,
    pub qkv: BufferId,
    pub rotated_queries: BufferId,
    pub attention_output: BufferId,
    /// The product of the gate and the up projection, which can exceed the range of f16.
    pub mlp_hidden: BufferId,
}

/// Where a block leaves its result.
#[derive(Clone, Copy)]
pub(in crate::engine::architectures) enum Destination {
    /// The result is added to the residual stream.
    Residual,
    /// The result replaces the contents of this buffer.
    Buffer(BufferId),
}

/// A decoder-only transformer whose program is being built.
pub(in crate::engine::architectures) struct Decoder<'a> {
    pub config: &'a ModelConfig,
    pub program: ProgramBuilder,
    pub buffers: Buffers,
    /// The number of layers so far that have a KV cache.
    pub(super) cache_layers: usize,
}

impl<'a> Decoder<'a> {
    pub fn new(config: &'a ModelConfig, format_policy: WeightFormatPolicy) -> Self {
        let mut program = ProgramBuilder::new(format_policy);
        let buffers = Buffers {
            residual: program.f32_buffer(config.hidden_size),
            final_normed: program.sampled_buffer(config.hidden_size),
            normed: program.buffer(config.hidden_size),
            qkv: program.buffer(config.query_size() + 2 * config.kv_size()),
            rotated_queries: program.buffer(config.query_size()),
            attention_output: program.buffer(config.query_size()),
            mlp_hidden: program.f32_buffer(config.intermediate_size),
        };
        Self { config, program, buffers, cache_layers: 0 }
    }

    /// Declares that the ops that follow belong to this layer, and returns the layer's tensors.
    pub fn begin_layer<'c>(&mut self, checkpoint: &'c Checkpoint, layer: usize) -> TensorScope<'c> {
        self.program.begin_layer(layer);
        TensorScope::root(checkpoint).child("model.layers").child(layer)
    }

    /// Adds the norm that precedes a block: `normed = rms_norm(x)`.
    pub fn norm(&mut self, weights: &TensorScope) -> Result<()> {
        let norm = self.rms_norm(weights, self.buffers.residual, self.buffers.normed)?;
        self.program.push(Op::Norm(norm));
        Ok(())
    }

    /// Adds a norm that follows a block: `x += rms_norm(input)`.
    pub fn add_norm_to_residual(&mut self, weights: &TensorScope, input: BufferId) -> Result<()> {
        let norm = self.rms_norm(weights, input, self.buffers.residual)?;
        self.program.push(Op::AddNorm(norm));
        Ok(())
    }

    fn rms_norm(&self, weights: &TensorScope, input: BufferId, output: BufferId) -> Result<Norm> {
        let weight = self.norm_weight(weights, self.config.hidden_size)?;
        Ok(Norm { input, output, weight, bias: None, epsilon: self.config.rms_norm_eps() })
    }

    /// Returns the factors by which an RMS norm multiplies its result.
    pub fn norm_weight(&self, weights: &TensorScope, length: usize) -> Result<Vec<f32>> {
        let offset = self.config.norm_weight_offset();
        Ok(weights.vector("weight", length)?.into_iter().map(|weight| weight + offset).collect())
    }

    /// Adds the linear layer that ends a block.
    pub fn project(&mut self, name: &'static str, linear: Linear, input: BufferId, destination: Destination) {
        match destination {
            Destination::Residual => self.program.matmul(name, linear, input, self.buffers.residual, Epilogue::Add),
            Destination::Buffer(output) => self.program.matmul(name, linear, input, output, Epilogue::Store),
        }
    }

    /// Adds the embedding, the final norm and the output head, and checks that no tensor is left over.
    pub fn finish(self, checkpoint: &Checkpoint) -> Result<Program> {
        let config = self.config;
        let weights = TensorScope::root(checkpoint);
        let Buffers { residual, final_normed, .. } = self.buffers;

        let embedding = weights.matrix(EMBEDDING, config.vocab_size, config.hidden_size)?;
        let lm_head = weights.matrix(LM_HEAD, config.vocab_size, config.hidden_size)?;
        let final_norm = self.rms_norm(&weights.child("model.norm"), residual, final_normed)?;
        let mut program = self.program.finish(embedding, residual, final_norm, lm_head);
        for table in &mut program.rope_tables {
            apply_frequency_divisors(&mut table.frequencies, checkpoint)?;
        }

        checkpoint.check_all_used(is_passed_over)?;
        Ok(Program { heads: config.heads(), ..program })
    }
}

/// Returns whether a tensor plays no part in predicting the next token of a text.
fn is_passed_over(name: &str) -> bool {
    // Old checkpoints store RoPE's frequencies, which follow from the config.
    let is_derived = name.ends_with("rotary_emb.inv_freq");
    // The layers of multi-token prediction (MTP) only draft tokens for speculative decoding.
    let is_draft = name.starts_with("mtp.");
    is_derived || is_draft || is_vision_tensor(name)
}

/// Lists a tied output head under its own name, because an adapter may change either it or the embedding.
pub(in crate::engine::architectures) fn add_tied_head(config: &ModelConfig, checkpoint: &mut Checkpoint) -> Result<()> {
    if config.tie_word_embeddings && !checkpoint.has_tensor(LM_HEAD) {
        let embedding = checkpoint.use_tensor(EMBEDDING, &[config.vocab_size, config.hidden_size])?;
        checkpoint.insert(LM_HEAD, embedding);
    }
    Ok(())
}

pub(super) fn load_linear(
    weights: &TensorScope,
    in_features: usize,
    out_features: usize,
    bias: Bias,
) -> Result<Linear> {
    let weight = weights.matrix("weight", out_features, in_features)?;
    let bias = match bias {
        Bias::Present => Some(weights.vector("bias", out_features)?),
        Bias::Absent => None,
    };
    Ok(Linear::new(weight, bias))
}
