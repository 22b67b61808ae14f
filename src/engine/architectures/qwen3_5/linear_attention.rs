//! Adds Qwen3.5's linear attention, which is a Gated DeltaNet (arXiv 2412.06464).
//!
//! ```text
//! q, k, v = silu(conv1d(in_proj_qkv(h)))
//! y = gated_delta_rule(q, k, v, time_step = in_proj_a(h) + dt_bias, learning_rate = sigmoid(in_proj_b(h)))
//! x += out_proj(rms_norm(y) * silu(in_proj_z(h)))
//! ```

use crate::{
    engine::{
        architectures::{
            blocks::{Decoder, Destination},
            builder::Linear,
        },
        program::{BufferId, CausalConv, DeltaHeads, Epilogue, GatedDelta, HeadNorm, Op},
        weights::TensorScope,
    },
    error::Result,
};

/// The heads and the activations, which all layers of linear attention share.
pub(super) struct LinearAttention {
    heads: DeltaHeads,
    qkv: BufferId,
    convolved: BufferId,
    time_step: BufferId,
    learning_rate: BufferId,
    readout: BufferId,
    gate: BufferId,
    gated: BufferId,
}

impl LinearAttention {
    pub fn new(decoder: &mut Decoder) -> Self {
        let heads = decoder.config.linear_attention.heads();
        let program = &mut decoder.program;
        Self {
            heads,
            qkv: program.f32_buffer(heads.qkv_width()),
            convolved: program.f32_buffer(heads.qkv_width()),
            time_step: program.f32_buffer(heads.value_count),
            learning_rate: program.f32_buffer(heads.value_count),
            readout: program.f32_buffer(heads.value_width()),
            gate: program.f32_buffer(heads.value_width()),
            gated: program.f32_buffer(heads.value_width()),
        }
    }

    /// Adds one layer's linear attention, which reads the decoder's `normed` and adds to its residual stream.
    pub fn add(&self, decoder: &mut Decoder, weights: &TensorScope) -> Result<()> {
        self.project_inputs(decoder, weights)?;
        self.convolve(decoder, weights)?;
        self.gated_delta_rule(decoder, weights)?;
        self.gated_norm(decoder, weights)?;

        let out_proj = weights.matrix("out_proj.weight", decoder.config.hidden_size, self.heads.value_width())?;
        decoder.project("linear output", Linear::new(out_proj, None), self.gated, Destination::Residual);
        Ok(())
    }

    fn project_inputs(&self, decoder: &mut Decoder, weights: &TensorScope) -> Result<()> {
        let heads = self.heads;
        let matrix = |name, rows| weights.matrix(name, rows, decoder.config.hidden_size);
        let dt_bias = weights.vector("dt_bias", heads.value_count)?;
        let qkv_proj = Linear::new(matrix("in_proj_qkv.weight", heads.qkv_width())?, None);
        let z_proj = Linear::new(matrix("in_proj_z.weight", heads.value_width())?, None);
        let a_proj = Linear::sensitive(matrix("in_proj_a.weight", heads.value_count)?, Some(dt_bias));
        let b_proj = Linear::sensitive(matrix("in_proj_b.weight", heads.value_count)?, None);

        let normed = decoder.buffers.normed;
        decoder.program.matmul("linear qkv", qkv_proj, normed, self.qkv, Epilogue::Store);
        decoder.program.matmul("linear gate", z_proj, normed, self.gate, Epilogue::Silu);
        decoder.program.matmul("time step", a_proj, normed, self.time_step, Epilogue::Store);
        decoder.program.matmul("learning rate", b_proj, normed, self.learning_rate, Epilogue::Sigmoid);
        Ok(())
    }

    fn convolve(&self, decoder: &mut Decoder, weights: &TensorScope) -> Result<()> {
        let width = self.heads.qkv_width();
        let tap_count = decoder.config.linear_attention.linear_conv_kernel_dim;
        let by_column = weights.tensor("conv1d.weight", &[width, tap_count])?;
        let taps = by_column.transposed()?.values()?.chunks(width).map(<[f32]>::to_vec).collect();

        let state = decoder.program.state((tap_count - 1) * width);
        decoder.program.push(Op::CausalConv(CausalConv { input: self.qkv, output: self.convolved, taps, state }));
        Ok(())
    }

    fn gated_delta_rule(&self, decoder: &mut Decoder, weights: &TensorScope) -> Result<()> {
        let log_rates = weights.vector("A_log", self.heads.value_count)?;
        let state = decoder.program.state(self.heads.state_length());
        decoder.program.push(Op::GatedDelta(GatedDelta {
            qkv: self.convolved,
            time_step: self.time_step,
            learning_rate: self.learning_rate,
            output: self.readout,
            decay_rates: log_rates.iter().map(|log_rate| -log_rate.exp()).collect(),
            heads: self.heads,
            state,
        }));
        Ok(())
    }

    fn gated_norm(&self, decoder: &mut Decoder, weights: &TensorScope) -> Result<()> {
        let head_weight = weights.vector("norm.weight", self.heads.value_size)?;
        decoder.program.push(Op::HeadNorm(HeadNorm {
            input: self.readout,
            gate: self.gate,
            output: self.gated,
            weight: head_weight.repeat(self.heads.value_count),
            bias: None,
            epsilon: decoder.config.rms_norm_eps(),
            bonus: None,
            head_size: self.heads.value_size,
        }));
        Ok(())
    }
}
