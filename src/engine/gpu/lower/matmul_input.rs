//! Converts the input of a matmul for the kernels whose arithmetic is narrower than f32.

use std::ops::RangeInclusive;

use minijinja::context;
use serde::Serialize;

use super::lowering::Lowering;
use crate::engine::{
    config::Precision,
    gpu::{
        binding::{Binding, ElementType},
        dispatch::{DispatchGrid, GridRows},
        kernel::GpuKernel,
        shader::{Shader, template_value},
        tensor::VEC4,
        tuning::MatmulKernel,
    },
    program::{BufferId, Rows},
    weights::RUN_SIZE,
};

/// A run of 8-bit inputs has two elements of codes, and one with their scale and their sums.
const ELEMENTS_PER_RUN: usize = 3;

/// The shader matches on the serialized names.
#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum InputConversion {
    /// Each row is scaled into the range of f16.
    ScaledF16,
    /// Each run of a row is rounded to 8 bits.
    Int8,
}

impl<'a> Lowering<'a> {
    pub(super) fn input_conversion(&self, kernel: MatmulKernel, input: BufferId) -> Option<InputConversion> {
        match kernel {
            MatmulKernel::Integer { .. } => Some(InputConversion::Int8),
            // The products of the matrix units are in f32, so they need no room above their inputs.
            MatmulKernel::Cooperative { .. } if self.activations[input].precision == Precision::Fp16 => None,
            _ => kernel.uses_f16().then_some(InputConversion::ScaledF16),
        }
    }

    pub(super) fn bind_converted(&self, name: &str, input: BufferId, conversion: InputConversion) -> Binding<'a> {
        let buffer = &self.scratch.converted_input;
        let row_vec4s = self.activations[input].row_vec4s;
        match conversion {
            InputConversion::ScaledF16 => Binding::array(name, buffer, ElementType::Vec4F16).with_stride(row_vec4s),
            InputConversion::Int8 => {
                let runs = row_vec4s * VEC4 / RUN_SIZE;
                Binding::array(name, buffer, ElementType::Vec4U32).with_stride(ELEMENTS_PER_RUN * runs)
            }
        }
    }

    pub(super) fn bind_input_scales(&self) -> Binding<'a> {
        Binding::array("input_scales", &self.scratch.input_scales, ElementType::F32)
    }

    pub(super) fn conversion_kernel(
        &self,
        input: BufferId,
        conversion: InputConversion,
        row_counts: RangeInclusive<usize>,
    ) -> GpuKernel<'a> {
        let mut bindings =
            vec![self.bind_vec4s("input", input), self.bind_converted("output", input, conversion).writable()];
        if conversion == InputConversion::ScaledF16 {
            bindings.push(self.bind_input_scales().writable());
        }
        let (rows, grid) = match self.program.buffers[input].rows {
            Rows::Routed(routing) => (Rows::Tokens, DispatchGrid::per_row(GridRows::Tokens, routing.per_token)),
            rows => (rows, DispatchGrid::per_row(rows.into(), 1)),
        };
        GpuKernel {
            shader: Shader::CONVERT_INPUT,
            threads: self.tuning.row_threads,
            constants: context! { conversion => template_value(&conversion), rows => template_value(&rows) },
            bindings,
            grid: DispatchGrid { row_counts, ..grid },
        }
    }
}
