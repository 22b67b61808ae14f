//! Decides from the settings in which format each weight matrix is stored.

use crate::{
    engine::{
        config::{EngineSettings, Precision, QuantType, QuantizedLayers},
        weights::{Checkpoint, DType, Matrix, WeightFormat},
    },
    error::{Error, Result},
};

/// The settings that decide the formats of the weights.
#[derive(Clone, Copy)]
pub(in crate::engine) struct WeightFormatPolicy {
    quantized_layers: QuantizedLayers,
    quantized_format: WeightFormat,
    precision: Precision,
}

/// How much a matrix suffers from quantization error.
#[derive(Clone, Copy)]
pub(super) enum Sensitivity {
    Normal,
    /// The matrix is small, or decisive for the output, so NF4's saving is not worth its error.
    High,
    /// The matrix is tiny, and any error in it can change which experts run.
    Exact,
}

impl WeightFormatPolicy {
    /// This policy leaves every matrix in the format of its file.
    pub const UNQUANTIZED: Self = Self {
        quantized_layers: QuantizedLayers::First(0),
        quantized_format: WeightFormat::Int8,
        precision: Precision::Fp16,
    };

    pub fn new(settings: &EngineSettings) -> Self {
        let quant_type = settings.quant_type;
        Self {
            quantized_layers: if quant_type == QuantType::None { QuantizedLayers::First(0) } else { settings.quant },
            quantized_format: if quant_type == QuantType::Nf4 { WeightFormat::Nf4 } else { WeightFormat::Int8 },
            precision: settings.precision,
        }
    }

    pub(super) fn is_layer_quantized(&self, layer: usize) -> bool {
        match self.quantized_layers {
            QuantizedLayers::All => true,
            QuantizedLayers::First(count) => layer < count,
        }
    }

    pub(super) fn is_head_quantized(&self) -> bool {
        self.quantized_layers == QuantizedLayers::All
    }

    /// Returns the format of a matrix in a quantized layer, or `None` if it is not quantized even there.
    pub(super) fn quantized_format(&self, sensitivity: Sensitivity) -> Option<WeightFormat> {
        match sensitivity {
            Sensitivity::Normal => Some(self.quantized_format),
            Sensitivity::High => Some(WeightFormat::Int8),
            Sensitivity::Exact => None,
        }
    }

    /// Gives a matrix that `quant` does not cover its formats, which are those of its file unless it has an adapter.
    pub(super) fn without_quantizing(&self, weight: Matrix) -> Matrix {
        if !weight.has_lora() {
            return weight;
        }
        weight.map_formats(|file_format| match (file_format, self.precision) {
            // bfloat16 is too coarse to hold an adapter's small changes.
            (WeightFormat::Float(DType::Bf16 | DType::F16), Precision::Fp16) => WeightFormat::Float(DType::F16),
            (WeightFormat::Float(DType::Bf16 | DType::F16), Precision::Fp32) => WeightFormat::Float(DType::F32),
            _ => file_format,
        })
    }

    /// Fails if the settings ask to quantize a model whose file is quantized already.
    pub(super) fn check(&self, checkpoint: &Checkpoint) -> Result<()> {
        match checkpoint.any_block_type() {
            Some(block_type) if self.quantized_layers != QuantizedLayers::First(0) => {
                let cause = format!("quant: {} is quantized already, with {}", checkpoint.name, block_type.name);
                Err(Error::input(cause).fix("remove `quant`, or use the model in F16 or BF16"))
            }
            _ => Ok(()),
        }
    }
}
