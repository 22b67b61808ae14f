//! Renders a kernel's shader template, compiles it, and binds its buffers. Kernels with equal shaders share a pipeline.

use std::collections::HashMap;

use minijinja::{Environment, UndefinedBehavior, Value, context, syntax::SyntaxConfig};

use super::{
    binding::Binding,
    context::GpuContext,
    dispatch::{Dispatch, DispatchGrid},
    shader::{Shader, template_value},
    tuning::Tuning,
};

/// A kernel that is ready to be compiled.
pub(super) struct GpuKernel<'a> {
    pub shader: Shader,
    /// The workgroup size.
    pub threads: usize,
    /// The variables of the shader's template.
    pub constants: Value,
    pub bindings: Vec<Binding<'a>>,
    pub grid: DispatchGrid,
}

/// Compiles the kernels of one executor.
pub(super) struct KernelCompiler<'a> {
    context: &'a GpuContext,
    /// The buffer that holds the current step, which is every kernel's first binding.
    step_buffer: &'a wgpu::Buffer,
    use_subgroups: bool,
    use_64_bit_loads: bool,
    templates: Environment<'static>,
    /// The pipelines so far, by the shader's name and its constants.
    pipelines: HashMap<String, CompiledShader>,
}

struct CompiledShader {
    pipeline: wgpu::ComputePipeline,
    bind_group_layout: wgpu::BindGroupLayout,
}

impl<'a> KernelCompiler<'a> {
    pub fn new(context: &'a GpuContext, step_buffer: &'a wgpu::Buffer, tuning: Tuning) -> Self {
        let syntax = SyntaxConfig::builder().trim_blocks(true).build().expect("the default delimiters are valid");
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        templates.set_syntax(syntax);
        Self {
            context,
            step_buffer,
            use_subgroups: tuning.use_subgroups && context.has_feature(wgpu::Features::SUBGROUP),
            use_64_bit_loads: tuning.use_64_bit_loads && context.has_feature(wgpu::Features::SHADER_INT64),
            templates,
            pipelines: HashMap::new(),
        }
    }

    pub fn compile(&mut self, op_index: usize, kernel: GpuKernel) -> Dispatch {
        let GpuKernel { shader, threads, constants, mut bindings, grid } = kernel;
        if self.use_64_bit_loads {
            for binding in &mut bindings {
                binding.widen_to_64_bit_loads();
            }
        }
        let constants = context! {
            threads,
            use_subgroups => self.use_subgroups,
            bindings => template_value(&bindings),
            ..constants
        };

        let cache_key = format!("{} {constants}", shader.name);
        let compiled = self.pipelines.entry(cache_key).or_insert_with(|| {
            let source = self
                .templates
                .render_named_str(shader.name, shader.template, constants)
                .expect("the built-in templates render");
            compile_shader(&self.context.device, shader.name, source, &bindings)
        });

        let mut buffers = vec![self.step_buffer];
        buffers.extend(bindings.iter().map(|binding| binding.buffer));
        let bind_group = self.context.create_bind_group(&compiled.bind_group_layout, &buffers);
        Dispatch { op_index, grid, pipeline: compiled.pipeline.clone(), bind_group }
    }
}

fn compile_shader(device: &wgpu::Device, name: &str, source: String, bindings: &[Binding]) -> CompiledShader {
    let bind_group_layout = create_bind_group_layout(device, bindings);
    let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
        label: None,
        bind_group_layouts: &[Some(&bind_group_layout)],
        immediate_size: 0,
    });
    let module = device.create_shader_module(wgpu::ShaderModuleDescriptor {
        label: Some(name),
        source: wgpu::ShaderSource::Wgsl(source.into()),
    });
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(name),
        layout: Some(&pipeline_layout),
        module: &module,
        entry_point: Some("main"),
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            // Every kernel writes its workgroup memory before it reads it.
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    CompiledShader { pipeline, bind_group_layout }
}

/// Creates the layout of the step buffer followed by `bindings`.
fn create_bind_group_layout(device: &wgpu::Device, bindings: &[Binding]) -> wgpu::BindGroupLayout {
    let entry = |index: usize, ty: wgpu::BufferBindingType| wgpu::BindGroupLayoutEntry {
        binding: index as u32,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer { ty, has_dynamic_offset: false, min_binding_size: None },
        count: None,
    };
    let mut entries = vec![entry(0, wgpu::BufferBindingType::Storage { read_only: true })];
    for (index, binding) in bindings.iter().enumerate() {
        entries.push(entry(index + 1, wgpu::BufferBindingType::Storage { read_only: !binding.is_writable }));
    }
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}
