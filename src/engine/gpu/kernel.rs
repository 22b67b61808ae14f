//! Describes a kernel before it is compiled.

use minijinja::Value;

use super::{binding::Binding, dispatch::DispatchGrid, shader::Shader};

/// A shader with its constants, its buffers and its workgroups.
pub(super) struct GpuKernel<'a> {
    pub shader: Shader,
    /// The workgroup size.
    pub threads: usize,
    /// The variables of the shader's template.
    pub constants: Value,
    pub bindings: Vec<Binding<'a>>,
    pub grid: DispatchGrid,
}
