//! Collects a program's buffers and ops, and decides how each weight is stored.

use std::ops::Range;

use crate::engine::{
    config::{EngineSettings, Layers, Precision, QuantType},
    program::{Buffer, BufferId, Epilogue, Heads, Matmul, Op, Program, Rows, StateId},
    weights::{DType, Matrix, WeightFormat},
};

/// What the settings ask of the weights.
#[derive(Clone, Copy)]
pub(in crate::engine) struct Storage {
    quant: Layers,
    format: WeightFormat,
    precision: Precision,
}

impl Storage {
    pub fn new(settings: &EngineSettings) -> Self {
        Self {
            quant: if settings.quant_type == QuantType::None { Layers::First(0) } else { settings.quant },
            format: if settings.quant_type == QuantType::Nf4 { WeightFormat::Nf4 } else { WeightFormat::Int8 },
            precision: settings.precision,
        }
    }
}

/// A weight and its bias.
pub(super) struct Linear {
    pub weight: Matrix,
    pub bias: Option<Vec<f32>>,
    /// Small, or decisive for the output, so NF4's error is not worth its saving.
    pub is_delicate: bool,
}

impl From<Matrix> for Linear {
    fn from(weight: Matrix) -> Self {
        Self { weight, bias: None, is_delicate: false }
    }
}

impl Linear {
    pub fn delicate(weight: Matrix, bias: Option<Vec<f32>>) -> Self {
        Self { weight, bias, is_delicate: true }
    }

    pub fn stack(parts: Vec<Self>) -> Self {
        let (weights, biases): (Vec<_>, Vec<_>) = parts.into_iter().map(|part| (part.weight, part.bias)).unzip();
        let bias = biases.into_iter().collect::<Option<Vec<_>>>().map(|biases| biases.concat());
        Self { bias, ..Matrix::stack(weights).into() }
    }
}

pub(super) struct ProgramBuilder {
    storage: Storage,
    buffers: Vec<Buffer>,
    ops: Vec<Op>,
    states: Vec<usize>,
    is_quantizing: bool,
    quantized: Range<usize>,
}

impl ProgramBuilder {
    pub fn new(storage: Storage) -> Self {
        Self {
            storage,
            buffers: Vec::new(),
            ops: Vec::new(),
            states: Vec::new(),
            is_quantizing: false,
            quantized: 0..0,
        }
    }

    fn add(&mut self, width: usize, rows: Rows, wide: bool) -> BufferId {
        self.buffers.push(Buffer { width, rows, wide });
        self.buffers.len() - 1
    }

    /// A buffer in the settings' precision.
    pub fn buffer(&mut self, width: usize) -> BufferId {
        self.add(width, Rows::Tokens, false)
    }

    pub fn wide(&mut self, width: usize) -> BufferId {
        self.add(width, Rows::Tokens, true)
    }

    pub fn sampled(&mut self, width: usize) -> BufferId {
        self.add(width, Rows::Sampled, false)
    }

    pub fn state(&mut self, length: usize) -> StateId {
        self.states.push(length);
        self.states.len() - 1
    }

    /// The ops that follow belong to this layer.
    pub fn layer(&mut self, layer: usize) {
        self.is_quantizing = !matches!(self.storage.quant, Layers::First(count) if layer >= count);
        if layer == 0 {
            self.quantized = self.ops.len()..self.ops.len();
        }
    }

    pub fn push(&mut self, op: Op) {
        self.ops.push(op);
        if self.is_quantizing {
            self.quantized.end = self.ops.len();
        }
    }

    pub fn matmul(
        &mut self,
        name: &'static str,
        linear: impl Into<Linear>,
        input: BufferId,
        output: BufferId,
        epilogue: Epilogue,
    ) {
        let Linear { weight, bias, is_delicate } = linear.into();
        let format = match weight.format() {
            _ if self.is_quantizing && is_delicate => WeightFormat::Int8,
            _ if self.is_quantizing => self.storage.format,
            // bfloat16 is too coarse to hold an adapter's small changes.
            WeightFormat::Float(DType::Bf16 | DType::F16) if weight.is_blended() => {
                WeightFormat::Float(if self.storage.precision == Precision::Fp32 { DType::F32 } else { DType::F16 })
            }
            stored => stored,
        };
        self.push(Op::Matmul(Matmul { name, input, output, weight: weight.stored_as(format), bias, epilogue }));
    }

    /// Ends the program with the last norm, which writes to `last`, and the head.
    pub fn finish(mut self, embedding: Matrix, input: BufferId, norm: Op, last: BufferId, head: Matrix) -> Program {
        let (quantized, logits) = (self.quantized.clone(), self.add(head.rows(), Rows::Sampled, true));
        self.is_quantizing = self.storage.quant == Layers::All;
        self.push(norm);
        self.matmul("head", Linear::delicate(head, None), last, logits, Epilogue::Store);
        let Self { buffers, ops, states, .. } = self;
        let (heads, frequencies, initial) = (Heads::default(), Vec::new(), Vec::new());
        Program { buffers, embedding, input, ops, logits, heads, frequencies, states, initial, quantized }
    }
}
