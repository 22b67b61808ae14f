//! Describes a buffer as one shader sees it. `shaders/common.wgsl` turns the description into a declaration.

use serde::Serialize;

use super::tensor::GpuTensor;
use crate::engine::config::Precision;

/// The type of the elements of a bound array. The serialized names are the WGSL types.
#[derive(Clone, Copy, Serialize)]
pub(super) enum ElementType {
    #[serde(rename = "f32")]
    F32,
    #[serde(rename = "u32")]
    U32,
    #[serde(rename = "atomic<u32>")]
    AtomicU32,
    #[serde(rename = "vec4<f32>")]
    Vec4F32,
    /// Four f16 values, packed in two words.
    #[serde(rename = "vec2<u32>")]
    Vec4F16,
    #[serde(rename = "vec4<u32>")]
    Vec4U32,
    /// The bytes of a `Vec4F16`, as one 64-bit word.
    #[serde(rename = "u64")]
    U64,
    /// The bytes of a `Vec4F32` or a `Vec4U32`, as two 64-bit words.
    #[serde(rename = "vec2<u64>")]
    Vec2U64,
}

/// A buffer with the name and the type that it has in a shader. The template reads these fields by name.
#[derive(Clone, Serialize)]
pub(super) struct Binding<'a> {
    name: String,
    #[serde(skip)]
    pub buffer: &'a wgpu::Buffer,
    element_type: ElementType,
    /// The number of elements in a row, or zero if the buffer has no rows.
    stride: usize,
    pub is_writable: bool,
    #[serde(skip)]
    is_streamed: bool,
}

impl<'a> Binding<'a> {
    /// Binds a buffer as a read-only array without rows.
    pub fn array(name: &str, buffer: &'a wgpu::Buffer, element_type: ElementType) -> Self {
        Self { name: name.into(), buffer, element_type, stride: 0, is_writable: false, is_streamed: false }
    }

    /// Binds a tensor so that the shader takes four values at a time.
    pub fn vec4s(name: &str, tensor: &'a GpuTensor) -> Self {
        let element_type = match tensor.precision {
            Precision::Fp16 => ElementType::Vec4F16,
            Precision::Fp32 => ElementType::Vec4F32,
        };
        Self::array(name, &tensor.buffer, element_type).with_stride(tensor.row_vec4s)
    }

    /// Binds an f32 tensor so that the shader takes one value at a time.
    pub fn scalars(name: &str, tensor: &'a GpuTensor) -> Self {
        assert!(tensor.precision == Precision::Fp32, "only an f32 tensor can be bound as scalars");
        Self::array(name, &tensor.buffer, ElementType::F32).with_stride(tensor.padded_width())
    }

    pub fn with_stride(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    pub fn writable(self) -> Self {
        Self { is_writable: true, ..self }
    }

    /// Marks the buffer as one that the kernel's innermost loop reads.
    ///
    /// Its element type may then be widened, so the shader must not write it, and must read vectors from it only
    /// through the generated `load_` functions.
    pub fn streamed(self) -> Self {
        Self { is_streamed: true, ..self }
    }

    /// Makes the shader read a streamed buffer of vectors in 64-bit words. Other buffers stay as they are.
    pub fn widen_to_64_bit_loads(&mut self) {
        if self.is_streamed {
            self.element_type = match self.element_type {
                ElementType::Vec4F16 => ElementType::U64,
                ElementType::Vec4F32 | ElementType::Vec4U32 => ElementType::Vec2U64,
                other => other,
            };
        }
    }
}
