//! Defines the number formats of weights, in files and on devices.

use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::{
    BlockPanel, BlockType,
    quantize::{QUANT_BLOCK_SIZE, bf16_to_f32},
};

/// A quantized block has one bfloat16 scale.
const SCALE_BYTES: usize = 2;

/// The floating-point type of a tensor's elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DType {
    Bf16,
    F16,
    F32,
}

/// The type in which a file stores a tensor.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum StoredType {
    Float(DType),
    Block(&'static BlockType),
}

/// The format in which a device stores a matrix.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WeightFormat {
    Float(DType),
    Int8,
    Nf4,
    /// The blocks of a GGUF file, repacked as `BlockPanel` describes.
    Block(&'static BlockType),
}

impl DType {
    /// Returns the size of one element.
    pub fn bytes(self) -> usize {
        match self {
            Self::Bf16 | Self::F16 => 2,
            Self::F32 => 4,
        }
    }

    /// Converts elements of this type to f32. The bytes are little-endian and may be unaligned.
    pub fn decode(self, bytes: &[u8], out: &mut [f32]) {
        match self {
            Self::Bf16 => {
                for (value, element) in out.iter_mut().zip(bytes.as_chunks().0) {
                    *value = bf16_to_f32(u16::from_le_bytes(*element));
                }
            }
            Self::F16 => {
                let halves: Vec<_> = bytes.as_chunks().0.iter().map(|element| f16::from_le_bytes(*element)).collect();
                halves.convert_to_f32_slice(&mut out[..halves.len()]);
            }
            Self::F32 => {
                for (value, element) in out.iter_mut().zip(bytes.as_chunks().0) {
                    *value = f32::from_le_bytes(*element);
                }
            }
        }
    }

    /// Rounds the values to this type and returns their little-endian bytes.
    pub fn encode(self, values: &[f32]) -> Vec<u8> {
        match self {
            Self::Bf16 => values.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes()).collect(),
            Self::F16 => values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()).collect(),
            Self::F32 => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        }
    }
}

impl StoredType {
    /// Returns the number of consecutive values that are stored together.
    pub fn block_size(self) -> usize {
        match self {
            Self::Float(_) => 1,
            Self::Block(block_type) => block_type.layout.size,
        }
    }

    /// Returns the size of this many values, which must be whole blocks.
    pub fn bytes(self, count: usize) -> usize {
        match self {
            Self::Float(dtype) => count * dtype.bytes(),
            Self::Block(block_type) => count / block_type.layout.size * block_type.bytes,
        }
    }

    pub fn decode(self, bytes: &[u8], out: &mut [f32]) {
        match self {
            Self::Float(dtype) => dtype.decode(bytes, out),
            Self::Block(block_type) => block_type.decode(bytes, out),
        }
    }
}

impl From<StoredType> for WeightFormat {
    fn from(stored_type: StoredType) -> Self {
        match stored_type {
            StoredType::Float(dtype) => Self::Float(dtype),
            StoredType::Block(block_type) => Self::Block(block_type),
        }
    }
}

impl WeightFormat {
    /// Returns the size of one row, including the scales of its blocks.
    pub fn row_bytes(self, columns: usize) -> usize {
        match self {
            Self::Float(dtype) => columns * dtype.bytes(),
            Self::Int8 => columns.div_ceil(QUANT_BLOCK_SIZE) * (SCALE_BYTES + QUANT_BLOCK_SIZE),
            Self::Nf4 => columns.div_ceil(QUANT_BLOCK_SIZE) * (SCALE_BYTES + QUANT_BLOCK_SIZE / 2),
            Self::Block(block_type) => BlockPanel::new(block_type.layout, 1).bytes(columns),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Float(DType::Bf16) => "bf16",
            Self::Float(DType::F16) => "f16",
            Self::Float(DType::F32) => "f32",
            Self::Int8 => "int8",
            Self::Nf4 => "nf4",
            Self::Block(block_type) => block_type.name,
        }
    }
}
