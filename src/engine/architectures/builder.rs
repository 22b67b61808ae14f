//! Collects the buffers, states and ops of a program while an architecture describes its forward pass.

use std::ops::Range;

use super::format_policy::{Sensitivity, WeightFormatPolicy};
use crate::engine::{
    program::{Buffer, BufferId, Epilogue, ExpertMatmul, Heads, Matmul, Norm, Op, Program, RopeTable, Rows, StateId},
    weights::{DType, Matrix, WeightFormat},
};

/// The parameters of a linear layer.
pub(super) struct Linear {
    pub weight: Matrix,
    pub bias: Option<Vec<f32>>,
    sensitivity: Sensitivity,
}

impl Linear {
    pub fn new(weight: Matrix, bias: Option<Vec<f32>>) -> Self {
        Self { weight, bias, sensitivity: Sensitivity::Normal }
    }

    /// Returns a layer that is never quantized below Int8.
    pub fn sensitive(weight: Matrix, bias: Option<Vec<f32>>) -> Self {
        Self { weight, bias, sensitivity: Sensitivity::High }
    }

    /// Returns the layer that has these of the outputs, in this order.
    pub fn select_outputs(&self, outputs: &[usize]) -> Self {
        let weight = self.weight.select_rows(outputs.iter().copied());
        let bias = self.bias.as_ref().map(|bias| outputs.iter().map(|&output| bias[output]).collect());
        Self { weight, bias, sensitivity: self.sensitivity }
    }

    /// Returns a layer that the settings never quantize.
    pub fn exact(weight: Matrix) -> Self {
        Self { weight, bias: None, sensitivity: Sensitivity::Exact }
    }

    /// Fuses layers that read the same input into one, whose output is the concatenation of theirs.
    pub fn fuse(layers: Vec<Self>) -> Self {
        let (weights, biases): (Vec<_>, Vec<_>) = layers.into_iter().map(|layer| (layer.weight, layer.bias)).unzip();
        let biases: Option<Vec<_>> = biases.into_iter().collect();
        Self::new(Matrix::stack(weights), biases.map(|biases| biases.concat()))
    }
}

pub(super) struct ProgramBuilder {
    format_policy: WeightFormatPolicy,
    buffers: Vec<Buffer>,
    ops: Vec<Op>,
    state_lengths: Vec<usize>,
    rope_tables: Vec<RopeTable>,
    /// This is true while the ops that are added belong to a quantized layer.
    is_quantizing: bool,
    quantized_ops: Range<usize>,
}

impl ProgramBuilder {
    pub fn new(format_policy: WeightFormatPolicy) -> Self {
        Self {
            format_policy,
            buffers: Vec::new(),
            ops: Vec::new(),
            state_lengths: Vec::new(),
            rope_tables: Vec::new(),
            is_quantizing: false,
            quantized_ops: 0..0,
        }
    }

    pub fn add_buffer(&mut self, buffer: Buffer) -> BufferId {
        self.buffers.push(buffer);
        self.buffers.len() - 1
    }

    /// Adds a buffer in the configured precision, with a row for each token.
    pub fn buffer(&mut self, width: usize) -> BufferId {
        self.add_buffer(Buffer { width, rows: Rows::Tokens, is_f32: false })
    }

    /// Adds a buffer that is f32 at any precision, with a row for each token.
    pub fn f32_buffer(&mut self, width: usize) -> BufferId {
        self.add_buffer(Buffer { width, rows: Rows::Tokens, is_f32: true })
    }

    /// Adds a buffer in the configured precision, with a row for each token whose logits are needed.
    pub fn sampled_buffer(&mut self, width: usize) -> BufferId {
        self.add_buffer(Buffer { width, rows: Rows::Sampled, is_f32: false })
    }

    /// Adds a tensor to the recurrent state.
    pub fn state(&mut self, length: usize) -> StateId {
        self.state_lengths.push(length);
        self.state_lengths.len() - 1
    }

    /// Returns the index of a RoPE table. Layers with equal tables share one.
    pub fn rope_table(&mut self, table: RopeTable) -> usize {
        self.rope_tables.iter().position(|known| *known == table).unwrap_or_else(|| {
            self.rope_tables.push(table);
            self.rope_tables.len() - 1
        })
    }

    /// Declares that the ops that follow belong to this layer.
    pub fn begin_layer(&mut self, layer: usize) {
        self.is_quantizing = self.format_policy.is_layer_quantized(layer);
        if layer == 0 {
            self.quantized_ops = self.ops.len()..self.ops.len();
        }
    }

    pub fn push(&mut self, op: Op) {
        self.ops.push(op);
        if self.is_quantizing {
            self.quantized_ops.end = self.ops.len();
        }
    }

    /// Adds a linear layer. Profiles list it under `name`.
    pub fn matmul(
        &mut self,
        name: &'static str,
        linear: Linear,
        input: BufferId,
        output: BufferId,
        epilogue: Epilogue,
    ) {
        let weight = self.in_stored_format(linear.weight, linear.sensitivity);
        for matmul in (Matmul { name, input, output, weight, bias: linear.bias, epilogue }).split_mixed_gate() {
            self.push(Op::Matmul(matmul));
        }
    }

    /// Adds a linear layer that has a weight for each expert.
    pub fn expert_matmul(
        &mut self,
        name: &'static str,
        weights: Vec<Matrix>,
        input: BufferId,
        output: BufferId,
        epilogue: Epilogue,
    ) {
        let mut weights: Vec<Matrix> =
            weights.into_iter().map(|weight| self.in_stored_format(weight, Sensitivity::Normal)).collect();
        // One kernel serves all the experts. Their formats differ if an adapter has changed only some of them.
        let gate_and_up_formats = |weight: &Matrix| [weight.row_format(0), weight.row_format(weight.rows() - 1)];
        if weights.iter().any(|weight| gate_and_up_formats(weight) != gate_and_up_formats(&weights[0])) {
            weights = weights.into_iter().map(|weight| weight.with_format(WeightFormat::Float(DType::F32))).collect();
        }
        let experts = weights.into_iter().map(|weight| Matmul { name, input, output, weight, bias: None, epilogue });
        for matmul in (ExpertMatmul { experts: experts.collect() }).split_mixed_gate() {
            self.push(Op::ExpertMatmul(matmul));
        }
    }

    /// Gives a matrix the format that the settings choose for the current layer.
    fn in_stored_format(&self, weight: Matrix, sensitivity: Sensitivity) -> Matrix {
        match self.format_policy.quantized_format(sensitivity) {
            Some(format) if self.is_quantizing => weight.with_format(format),
            _ => self.format_policy.without_quantizing(weight),
        }
    }

    /// Ends the program with the final norm and the output head. `input` is the buffer that receives the embeddings.
    pub fn finish(mut self, embedding: Matrix, input: BufferId, final_norm: Norm, head: Matrix) -> Program {
        // The head is not part of a layer, even when it is quantized.
        let quantized_layer_ops = self.quantized_ops.clone();
        self.is_quantizing = self.format_policy.is_head_quantized();

        let head_input = final_norm.output;
        let logits = self.add_buffer(Buffer { width: head.rows(), rows: Rows::Sampled, is_f32: true });
        self.push(Op::Norm(final_norm));
        self.matmul("head", Linear::sensitive(head, None), head_input, logits, Epilogue::Store);
        Program {
            buffers: self.buffers,
            embedding,
            embedding_scale: 1.0,
            input,
            ops: self.ops,
            logits,
            heads: Heads::default(),
            rope_tables: self.rope_tables,
            state_lengths: self.state_lengths,
            initial_states: Vec::new(),
            quantized_ops: quantized_layer_ops,
        }
    }
}
