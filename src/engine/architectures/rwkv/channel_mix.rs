//! Builds the channel mix, which is RWKV's feed-forward network.
//!
//! ```text
//! x += sigmoid(W_r x_r) * W_v relu(W_k x_k)²    up to RWKV-6
//! x += W_v relu(W_k x_k)²                       in RWKV-7
//! ```

use super::{
    Version,
    block::{BlockBuilder, Buffers},
};
use crate::{
    engine::{architectures::builder::Linear, program::Epilogue, weights::TensorScope},
    error::Result,
};

pub(super) fn channel_mix(builder: &mut BlockBuilder, weights: &TensorScope) -> Result<()> {
    let Buffers { residual, ffn_hidden, gate, .. } = builder.buffers;
    let shape = builder.shape;

    let (x_k, add_to_residual) = if shape.version == Version::V7 {
        let [x_k] = builder.token_shift(weights, ['k'])?;
        (x_k, Epilogue::Add)
    } else {
        let [x_k, x_r] = builder.token_shift(weights, ['k', 'r'])?;
        builder.project(weights, "receptance", x_r, gate, Epilogue::Sigmoid)?;
        (x_k, Epilogue::AddGated(gate))
    };
    let key = Linear::new(weights.matrix("key.weight", shape.intermediate_size, shape.hidden_size)?, None);
    let value = Linear::new(weights.matrix("value.weight", shape.hidden_size, shape.intermediate_size)?, None);
    builder.program.matmul("channel key", key, x_k, ffn_hidden, Epilogue::SquaredRelu);
    builder.program.matmul("channel value", value, ffn_hidden, residual, add_to_residual);
    Ok(())
}
