//! Adds a gated feed-forward network.

use super::decoder::{Buffers, Decoder, Destination, load_linear};
use crate::{
    engine::{
        architectures::{ModelConfig, builder::Linear},
        program::Epilogue,
        weights::TensorScope,
    },
    error::Result,
};

impl Decoder<'_> {
    /// Adds `down_proj(activation(gate_proj(normed)) * up_proj(normed))`. `gating` is `SwiGlu` or `GeGlu`.
    pub fn mlp(&mut self, weights: &TensorScope, gating: Epilogue, destination: Destination) -> Result<()> {
        let ModelConfig { hidden_size, intermediate_size, .. } = *self.config;
        let Buffers { normed, mlp_hidden, .. } = self.buffers;
        let bias = self.config.biases().mlp;
        let gate_proj = load_linear(&weights.child("gate_proj"), hidden_size, intermediate_size, bias)?;
        let up_proj = load_linear(&weights.child("up_proj"), hidden_size, intermediate_size, bias)?;
        let down_proj = load_linear(&weights.child("down_proj"), intermediate_size, hidden_size, bias)?;

        self.program.matmul("gate and up", Linear::fuse(vec![gate_proj, up_proj]), normed, mlp_hidden, gating);
        self.project("down", down_proj, mlp_hidden, destination);
        Ok(())
    }
}
