//! Renders the shader templates of kernels, compiles them in parallel, and binds their buffers.

use std::collections::HashMap;

use minijinja::{Value, context};
use rayon::prelude::*;

use super::{
    context::GpuContext, dispatch::Dispatch, kernel::GpuKernel, pipeline::Pipeline, shader::template_value,
    tuning::Tuning,
};
use crate::error::Result;

/// Compiles the kernels of one program.
pub(super) struct KernelCompiler<'a> {
    context: &'a GpuContext,
    /// The buffer that holds the current step, which is every kernel's first binding.
    step_buffer: &'a wgpu::Buffer,
    /// This is set if reductions use subgroup operations.
    min_subgroup_size: Option<usize>,
    use_64_bit_loads: bool,
    /// Each kernel has all of its constants.
    kernels: Vec<QueuedKernel<'a>>,
}

struct QueuedKernel<'a> {
    op_index: usize,
    /// Kernels with the same key have the same shader.
    key: String,
    kernel: GpuKernel<'a>,
}

impl<'a> KernelCompiler<'a> {
    pub fn new(context: &'a GpuContext, step_buffer: &'a wgpu::Buffer, tuning: &Tuning) -> Self {
        Self {
            context,
            step_buffer,
            min_subgroup_size: context.features.min_subgroup_size.filter(|_| tuning.use_subgroups),
            use_64_bit_loads: tuning.use_64_bit_loads && context.has_feature(wgpu::Features::SHADER_INT64),
            kernels: Vec::new(),
        }
    }

    pub fn add(&mut self, op_index: usize, mut kernel: GpuKernel<'a>) {
        if self.use_64_bit_loads {
            for binding in &mut kernel.bindings {
                binding.widen_to_64_bit_loads();
            }
        }
        kernel.constants = self.complete_constants(&kernel);
        let key = format!("{} {}", kernel.shader.name(), kernel.constants);
        self.kernels.push(QueuedKernel { op_index, key, kernel });
    }

    fn complete_constants(&self, kernel: &GpuKernel) -> Value {
        context! {
            threads => kernel.threads,
            use_subgroups => self.min_subgroup_size.is_some(),
            use_64_bit_loads => self.use_64_bit_loads,
            max_subgroups => kernel.threads.div_ceil(self.min_subgroup_size.unwrap_or(1)),
            bindings => template_value(&kernel.bindings),
            ..kernel.constants.clone()
        }
    }

    /// Returns a dispatch for each kernel, in the order in which they were added.
    pub fn finish(self) -> Result<Vec<Dispatch>> {
        let distinct: HashMap<&str, &QueuedKernel> = self.kernels.iter().map(|queued| (&*queued.key, queued)).collect();
        distinct.into_par_iter().try_for_each(|(_, queued)| self.pipeline_of(queued).map(drop))?;
        self.kernels.iter().map(|queued| self.bind(queued)).collect()
    }

    fn pipeline_of(&self, QueuedKernel { key, kernel, .. }: &QueuedKernel) -> Result<Pipeline> {
        self.context.pipelines.get_or_compile(key, || {
            let source = kernel.shader.render(&kernel.constants)?;
            let are_writable = kernel.bindings.iter().map(|binding| binding.is_writable);
            // The step buffer is only read.
            let are_writable = std::iter::once(false).chain(are_writable);
            Ok(Pipeline::compile(&self.context.device, kernel.shader.name(), source, are_writable))
        })
    }

    fn bind(&self, queued: &QueuedKernel) -> Result<Dispatch> {
        let Pipeline { compute, bind_group_layout } = self.pipeline_of(queued)?;
        let mut buffers = vec![self.step_buffer];
        buffers.extend(queued.kernel.bindings.iter().map(|binding| binding.buffer));
        let bind_group = self.context.create_bind_group(&bind_group_layout, &buffers);
        Ok(Dispatch { op_index: queued.op_index, grid: queued.kernel.grid.clone(), pipeline: compute, bind_group })
    }
}
