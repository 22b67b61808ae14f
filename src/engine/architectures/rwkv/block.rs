//! Provides the buffers of an RWKV block, and the steps that its time mix and its channel mix have in common.

use std::array;

use super::{RwkvShape, Version};
use crate::{
    engine::{
        architectures::{
            WeightFormatPolicy,
            builder::{Linear, ProgramBuilder},
        },
        program::{BufferId, Epilogue, Op, StateId, TokenShift},
        weights::TensorScope,
    },
    error::Result,
};

/// A token shift has at most this many outputs.
const MAX_SHIFT_OUTPUTS: usize = 6;

/// The activations, which all blocks share.
#[derive(Clone, Copy)]
pub(super) struct Buffers {
    pub embedded: BufferId,
    pub residual: BufferId,
    /// The layer norm writes the input of a time mix or a channel mix here.
    pub normed: BufferId,
    /// The channel mix's squared activations can exceed the range of f16.
    pub ffn_hidden: BufferId,
    /// A token shift writes its outputs here.
    pub shifted: [BufferId; MAX_SHIFT_OUTPUTS],
    pub final_normed: BufferId,

    pub mix_bottleneck: Bottleneck,
    pub decay_bottleneck: Bottleneck,
    pub learning_rate_bottleneck: Bottleneck,
    pub value_bottleneck: Bottleneck,
    pub gate_bottleneck: Bottleneck,

    pub receptance: BufferId,
    pub key: BufferId,
    pub value: BufferId,
    pub gate: BufferId,
    pub decay: BufferId,
    pub learning_rate: BufferId,
    pub removal_key: BufferId,
    pub replacement_key: BufferId,
    pub first_layer_value: BufferId,
    pub value_residual_gate: BufferId,
    pub wkv: BufferId,
    /// The time mix writes its result here, before the output projection.
    pub gated_wkv: BufferId,
}

/// The activation between the two matrices of a low-rank MLP.
#[derive(Clone, Copy)]
pub(super) struct Bottleneck {
    pub buffer: BufferId,
    pub rank: usize,
}

impl Bottleneck {
    fn new(program: &mut ProgramBuilder, rank: usize) -> Self {
        Self { buffer: program.buffer(rank.max(1)), rank }
    }
}

impl Buffers {
    fn new(program: &mut ProgramBuilder, shape: &RwkvShape) -> Self {
        let hidden_size = shape.hidden_size;
        Self {
            embedded: program.f32_buffer(hidden_size),
            residual: program.f32_buffer(hidden_size),
            normed: program.f32_buffer(hidden_size),
            ffn_hidden: program.f32_buffer(shape.intermediate_size),
            shifted: array::from_fn(|_| program.buffer(hidden_size)),
            final_normed: program.sampled_buffer(hidden_size),

            mix_bottleneck: Bottleneck::new(program, shape.ranks.mix),
            decay_bottleneck: Bottleneck::new(program, shape.ranks.decay),
            learning_rate_bottleneck: Bottleneck::new(program, shape.ranks.learning_rate),
            value_bottleneck: Bottleneck::new(program, shape.ranks.value),
            gate_bottleneck: Bottleneck::new(program, shape.ranks.gate),

            receptance: program.f32_buffer(hidden_size),
            key: program.f32_buffer(hidden_size),
            value: program.f32_buffer(hidden_size),
            gate: program.f32_buffer(hidden_size),
            decay: program.f32_buffer(hidden_size),
            learning_rate: program.f32_buffer(hidden_size),
            removal_key: program.f32_buffer(hidden_size),
            replacement_key: program.f32_buffer(hidden_size),
            first_layer_value: program.f32_buffer(hidden_size),
            value_residual_gate: program.f32_buffer(hidden_size),
            wkv: program.f32_buffer(hidden_size),
            gated_wkv: program.f32_buffer(hidden_size),
        }
    }
}

/// The program that has been built so far, and what is needed to add blocks to it.
pub(super) struct BlockBuilder {
    pub shape: RwkvShape,
    pub program: ProgramBuilder,
    pub buffers: Buffers,
    /// From RWKV-5 on, each layer has a matrix-valued state.
    pub wkv_states: Vec<StateId>,
}

impl BlockBuilder {
    pub fn new(shape: RwkvShape, format_policy: WeightFormatPolicy) -> Self {
        let mut program = ProgramBuilder::new(format_policy);
        let buffers = Buffers::new(&mut program, &shape);
        Self { shape, program, buffers, wkv_states: Vec::new() }
    }

    /// Adds a token shift of the normed input `x`, and returns one buffer of `lerp(x, previous x, μ)` for each letter.
    ///
    /// A letter names its `μ` as the checkpoint does: `r` for the receptance, `k` for the key, and so on.
    pub fn token_shift<const N: usize>(&mut self, weights: &TensorScope, letters: [char; N]) -> Result<[BufferId; N]> {
        let mus = letters.into_iter().map(|letter| self.shift_mu(weights, letter)).collect::<Result<_>>()?;
        let outputs: [BufferId; N] = array::from_fn(|index| self.buffers.shifted[index]);
        let state = self.program.state(self.shape.hidden_size);
        let input = self.buffers.normed;
        self.program.push(Op::TokenShift(TokenShift {
            input,
            outputs: outputs.to_vec(),
            mix_weights: mus,
            state,
            updates_state: true,
        }));
        Ok(outputs)
    }

    /// Reads a token shift's `μ`, which is the weight of the previous token in each channel.
    pub fn shift_mu(&self, weights: &TensorScope, letter: char) -> Result<Vec<f32>> {
        let name = match self.shape.version {
            Version::V7 => format!("x_{letter}"),
            _ => format!("time_mix_{letter}"),
        };
        let stored = weights.vector(&name, self.shape.hidden_size)?;
        Ok(match self.shape.version {
            // These versions store the weight of the current token instead.
            Version::V4 | Version::V5 => stored.iter().map(|current| 1.0 - current).collect(),
            Version::V6 | Version::V7 => stored,
        })
    }

    /// Adds the square linear layer that the checkpoint calls `name`.
    pub fn project(
        &mut self,
        weights: &TensorScope,
        name: &'static str,
        input: BufferId,
        output: BufferId,
        epilogue: Epilogue,
    ) -> Result<()> {
        let weight = weights.child(name).matrix("weight", self.shape.hidden_size, self.shape.hidden_size)?;
        self.program.matmul(name, Linear::new(weight, None), input, output, epilogue);
        Ok(())
    }
}
