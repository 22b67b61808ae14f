//! The ways in which a weight is stored.

use half::{bf16, f16, slice::HalfFloatSliceExt};

use super::BLOCK;

/// A floating-point type of a file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum DType {
    Bf16,
    F16,
    F32,
}

/// How a matrix is stored on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum WeightFormat {
    Float(DType),
    Int8,
    Nf4,
}

impl DType {
    pub fn bytes(self) -> usize {
        if self == Self::F32 { 4 } else { 2 }
    }

    /// `bytes` is little-endian, and may be unaligned.
    pub fn widen(self, bytes: &[u8], out: &mut [f32]) {
        match self {
            Self::Bf16 => {
                for (to, from) in out.iter_mut().zip(bytes.as_chunks().0) {
                    *to = f32::from_bits(u32::from(u16::from_le_bytes(*from)) << 16);
                }
            }
            Self::F16 => {
                let halves: Vec<_> = bytes.as_chunks().0.iter().map(|from| f16::from_le_bytes(*from)).collect();
                halves.convert_to_f32_slice(&mut out[..halves.len()]);
            }
            Self::F32 => out.iter_mut().zip(bytes.as_chunks().0).for_each(|(to, from)| *to = f32::from_le_bytes(*from)),
        }
    }

    pub fn narrow(self, values: &[f32]) -> Vec<u8> {
        match self {
            Self::Bf16 => values.iter().flat_map(|&value| bf16::from_f32(value).to_le_bytes()).collect(),
            Self::F16 => values.iter().flat_map(|&value| f16::from_f32(value).to_le_bytes()).collect(),
            Self::F32 => values.iter().flat_map(|value| value.to_le_bytes()).collect(),
        }
    }
}

impl WeightFormat {
    /// The bytes of one row, with the scales of its blocks.
    pub fn row_bytes(self, columns: usize) -> usize {
        match self {
            Self::Float(width) => columns * width.bytes(),
            Self::Int8 => columns.div_ceil(BLOCK) * (2 + BLOCK),
            Self::Nf4 => columns.div_ceil(BLOCK) * (2 + BLOCK / 2),
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Float(DType::Bf16) => "bf16",
            Self::Float(DType::F16) => "f16",
            Self::Float(DType::F32) => "f32",
            Self::Int8 => "int8",
            Self::Nf4 => "nf4",
        }
    }
}
