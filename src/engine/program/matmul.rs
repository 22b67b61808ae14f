//! The matmul op, and the order in which executors lay out its weight.

use std::ops::Range;

use super::buffer::BufferId;
use crate::engine::weights::{DType, Matrix, WeightFormat};

/// Computes `input · weightᵀ + bias`, and then applies the epilogue.
pub(in crate::engine) struct Matmul {
    /// The name under which a profile lists this op.
    pub name: &'static str,
    pub input: BufferId,
    pub output: BufferId,
    pub weight: Matrix,
    pub bias: Option<Vec<f32>>,
    pub epilogue: Epilogue,
}

/// What a matmul does with each result `y` on its way to the output. The shaders match on the serialized names.
#[derive(Clone, Copy, Debug, PartialEq, serde::Serialize)]
#[serde(rename_all = "snake_case")]
pub(in crate::engine) enum Epilogue {
    /// Stores `y` unchanged.
    Store,
    /// Adds `y` to the output, as a residual connection does.
    Add,
    /// Multiplies `y` by the value in another buffer, and adds the product to the output.
    AddGated(#[serde(skip)] BufferId),
    /// Multiplies the output by `y`.
    Multiply,
    /// Stores `silu(gate) * up`. The weight is the gate's rows followed by the up projection's.
    SwiGlu,
    /// Stores `gelu(gate) * up`, with the tanh approximation of GELU. The weight is laid out as for `SwiGlu`.
    GeGlu,
    Tanh,
    Sigmoid,
    Silu,
    /// Multiplies the output by `sigmoid(y)`, in place.
    SigmoidGate,
    Gelu,
    SquaredRelu,
    /// Stores RWKV-6's decay: `exp(-exp(y))`.
    Decay,
    /// Stores RWKV-7's decay: `exp(-DECAY_BOUND * sigmoid(y))`.
    BoundedDecay,
}

/// Consecutive panels of a weight that have one format.
pub(in crate::engine) struct WeightSegment {
    pub panels: Range<usize>,
    pub format: WeightFormat,
}

/// The bound on the exponent of RWKV-7's decay, which is `exp(-0.5)`.
pub(in crate::engine) const DECAY_BOUND: f32 = 0.606_530_66;

/// GELU's tanh approximation equals `x * sigmoid(x * (GELU_LINEAR + GELU_CUBIC * x²))`. This factor is `√(8 / π)`.
pub(in crate::engine) const GELU_LINEAR: f32 = 1.595_769_2;
pub(in crate::engine) const GELU_CUBIC: f32 = GELU_LINEAR * 0.044_715;

impl Epilogue {
    /// Returns whether this is a gated linear unit, which makes each output from a gate row and an up row.
    pub fn is_glu(self) -> bool {
        matches!(self, Self::SwiGlu | Self::GeGlu)
    }
}

impl Matmul {
    /// Returns the buffer that the epilogue multiplies by, if it has one.
    pub fn gate(&self) -> Option<BufferId> {
        match self.epilogue {
            Epilogue::AddGated(gate) => Some(gate),
            _ => None,
        }
    }

    /// Returns the number of panels in the weight.
    ///
    /// Both executors compute one *panel* at a time: two vectors of `lanes` weight rows each. The two are neighbours,
    /// or in a gated linear unit gate rows and their up rows, so that the epilogue has both in registers.
    pub fn panel_count(&self, lanes: usize) -> usize {
        self.weight.rows().div_ceil(2 * lanes)
    }

    /// Returns the weight row in each of a panel's `2 * lanes` slots, with `None` for padding.
    pub fn panel_rows(&self, lanes: usize, panel: usize) -> impl Iterator<Item = Option<usize>> {
        let rows = self.weight.rows();
        let is_glu = self.epilogue.is_glu();
        (0..2 * lanes).map(move |slot| {
            if is_glu {
                let gate_rows = rows / 2;
                let gate_row = panel * lanes + slot % lanes;
                let vector = slot / lanes;
                (gate_row < gate_rows).then_some(vector * gate_rows + gate_row)
            } else {
                let row = panel * 2 * lanes + slot;
                (row < rows).then_some(row)
            }
        })
    }

    /// Divides the panels by their format. Each part of a fused weight keeps its own.
    ///
    /// If two parts meet within a panel, that panel is in f32, which holds the weights of both exactly.
    pub fn segments(&self, lanes: usize) -> Vec<WeightSegment> {
        if let Some(format) = self.weight.common_format() {
            return vec![WeightSegment { panels: 0..self.panel_count(lanes), format }];
        }
        let mut segments: Vec<WeightSegment> = Vec::new();
        for panel in 0..self.panel_count(lanes) {
            let row_formats = self.panel_rows(lanes, panel).flatten().map(|row| self.weight.row_format(row));
            let format = row_formats
                .reduce(|format, other| if format == other { format } else { WeightFormat::Float(DType::F32) })
                .expect("a panel has at least one row");
            match segments.last_mut() {
                Some(segment) if segment.format == format => segment.panels.end += 1,
                _ => segments.push(WeightSegment { panels: panel..panel + 1, format }),
            }
        }
        segments
    }

    /// Replaces a gated matmul whose gate and up rows differ in format by one matmul for each, as every panel would
    /// otherwise have both formats. Any other matmul is returned as it is.
    pub fn split_mixed_gate(self) -> Vec<Self> {
        let activation = match self.epilogue {
            _ if self.weight.common_format().is_some() => return vec![self],
            Epilogue::SwiGlu => Epilogue::Silu,
            Epilogue::GeGlu => Epilogue::Gelu,
            _ => return vec![self],
        };
        let part = |rows: Range<usize>, epilogue| Self {
            bias: self.bias.as_ref().map(|bias| bias[rows.clone()].to_vec()),
            weight: self.weight.select_rows(rows),
            epilogue,
            ..self
        };
        let gate_rows = self.weight.rows() / 2;
        vec![part(0..gate_rows, activation), part(gate_rows..2 * gate_rows, Epilogue::Multiply)]
    }

    /// Returns the bias in the order of the panels' rows, with zeros for padding.
    pub fn panel_bias(&self, lanes: usize, panels: Range<usize>) -> Option<Vec<f32>> {
        let bias = self.bias.as_ref()?;
        let rows = panels.flat_map(|panel| self.panel_rows(lanes, panel));
        Some(rows.map(|row| row.map_or(0.0, |row| bias[row])).collect())
    }
}
