//! Adds a sparse mixture of experts, each of which is a SwiGLU feed-forward network.

use super::decoder::{Buffers, Decoder};
use crate::{
    engine::{
        architectures::{builder::Linear, experts_config::ExpertsConfig},
        program::{Buffer, BufferId, Combine, Epilogue, Op, Route, Rows},
        weights::{Matrix, TensorScope},
    },
    error::Result,
};

/// The sizes of the experts, and the activations that all their layers share.
pub(in crate::engine::architectures) struct Experts<'a> {
    config: &'a ExpertsConfig,
    router_logits: BufferId,
    input: BufferId,
    hidden: BufferId,
    output: BufferId,
}

impl Decoder<'_> {
    pub fn allocate_experts<'c>(&mut self, config: &'c ExpertsConfig) -> Experts<'c> {
        let hidden_size = self.config.hidden_size;
        let rows = Rows::Routed(config.routing());
        Experts {
            config,
            router_logits: self.program.f32_buffer(config.routing().experts),
            input: self.program.add_buffer(Buffer { width: hidden_size, rows, is_f32: false }),
            hidden: self.program.add_buffer(Buffer { width: config.moe_intermediate_size, rows, is_f32: true }),
            // An expert's result can be as large as the residual stream.
            output: self.program.add_buffer(Buffer { width: hidden_size, rows, is_f32: true }),
        }
    }

    /// Adds `x += Σ weight(e) * mlp_e(normed)`, over the experts `e` to which the router gives the largest logits.
    pub fn sparse_mlp(&mut self, weights: &TensorScope, experts: &Experts) -> Result<()> {
        let Buffers { residual, normed, .. } = self.buffers;
        let Experts { config, router_logits: logits, input, hidden, output } = *experts;
        let tensors = ExpertTensors {
            weights: weights.child("experts"),
            count: config.routing().experts,
            hidden_size: self.config.hidden_size,
            intermediate_size: config.moe_intermediate_size,
        };
        let router = Linear::exact(weights.matrix("gate.weight", tensors.count, tensors.hidden_size)?);

        self.program.matmul("router", router, normed, logits, Epilogue::Store);
        self.program.push(Op::Route(Route { logits, input: normed, output: input, softmax: config.softmax() }));
        self.program.expert_matmul("expert gate and up", tensors.gate_up_proj()?, input, hidden, Epilogue::SwiGlu);
        self.program.expert_matmul("expert down", tensors.down_proj()?, hidden, output, Epilogue::Store);
        self.program.push(Op::Combine(Combine { input: output, output: residual }));
        Ok(())
    }
}

/// The weights of one layer's experts. A checkpoint has either a tensor for each expert, or one that stacks them all.
struct ExpertTensors<'a> {
    weights: TensorScope<'a>,
    count: usize,
    hidden_size: usize,
    intermediate_size: usize,
}

impl ExpertTensors<'_> {
    /// Returns each expert's gate rows followed by its up rows.
    fn gate_up_proj(&self) -> Result<Vec<Matrix>> {
        if self.weights.has_tensor("gate_up_proj") {
            return self.load("gate_up_proj", 2 * self.intermediate_size, self.hidden_size);
        }
        let gates = self.load("gate_proj", self.intermediate_size, self.hidden_size)?;
        let ups = self.load("up_proj", self.intermediate_size, self.hidden_size)?;
        Ok(gates.into_iter().zip(ups).map(|(gate, up)| Matrix::stack(vec![gate, up])).collect())
    }

    fn down_proj(&self) -> Result<Vec<Matrix>> {
        self.load("down_proj", self.hidden_size, self.intermediate_size)
    }

    fn load(&self, name: &str, rows: usize, columns: usize) -> Result<Vec<Matrix>> {
        let experts = 0..self.count;
        if !self.weights.has_tensor(name) {
            return experts
                .map(|expert| self.weights.child(expert).child(name).matrix("weight", rows, columns))
                .collect();
        }
        let stacked = Matrix::new(self.weights.tensor(name, &[self.count, rows, columns])?);
        Ok(experts.map(|expert| stacked.select_rows(expert * rows..(expert + 1) * rows)).collect())
    }
}
