//! Turns a shader template and its buffers into something to dispatch. Equal shaders share a pipeline.

use std::collections::HashMap;

use minijinja::{Environment, UndefinedBehavior, Value, syntax::SyntaxConfig};

use crate::engine::program::Rows;

#[derive(Clone, Copy)]
pub(super) enum Shader {
    RmsNorm,
    Streamed,
    Tiled,
    RopeAndCache,
    Attention,
}

macro_rules! source {
    ($($file:literal),*) => { concat!(include_str!("shaders/common.wgsl"), $(include_str!(concat!("shaders/", $file))),*) };
}

impl Shader {
    fn source(self) -> (&'static str, &'static str) {
        match self {
            Self::RmsNorm => ("rms_norm", source!("rms_norm.wgsl")),
            Self::Streamed => ("matmul_streamed", source!("matmul.wgsl", "matmul_streamed.wgsl")),
            Self::Tiled => ("matmul_tiled", source!("matmul.wgsl", "matmul_tiled.wgsl")),
            Self::RopeAndCache => ("rope_and_cache", source!("rope_and_cache.wgsl")),
            Self::Attention => ("attention", source!("attention.wgsl")),
        }
    }
}

#[derive(Clone, Copy)]
pub(super) enum Binding<'a> {
    Read(&'a wgpu::Buffer),
    Write(&'a wgpu::Buffer),
}

/// One way to run an op.
pub(super) struct Variant {
    pub shader: Shader,
    pub constants: Value,
    /// The most rows that it is chosen for.
    pub up_to: usize,
    /// Workgroups along x.
    pub columns: usize,
    /// Rows that one workgroup along y takes.
    pub rows_a_group: usize,
}

/// An op on its buffers.
pub(super) struct Dispatch {
    rows: Rows,
    bindings: wgpu::BindGroup,
    variants: Vec<(Variant, wgpu::ComputePipeline)>,
}

impl Dispatch {
    pub fn rows(&self) -> Rows {
        self.rows
    }

    pub fn record(&self, pass: &mut wgpu::ComputePass, rows: usize) {
        if let Some((variant, pipeline)) = self.variants.iter().find(|(variant, _)| (1..=variant.up_to).contains(&rows))
        {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &self.bindings, &[]);
            pass.dispatch_workgroups(variant.columns as u32, rows.div_ceil(variant.rows_a_group) as u32, 1);
        }
    }

    /// Runs one workgroup of each variant.
    pub fn touch(&self, pass: &mut wgpu::ComputePass) {
        for (_, pipeline) in &self.variants {
            pass.set_pipeline(pipeline);
            pass.set_bind_group(0, &self.bindings, &[]);
            pass.dispatch_workgroups(1, 1, 1);
        }
    }
}

pub(super) struct Compiler<'a> {
    device: &'a wgpu::Device,
    templates: Environment<'static>,
    /// By which bindings are written.
    layouts: HashMap<Vec<bool>, wgpu::BindGroupLayout>,
    /// By shader and constants.
    pipelines: HashMap<String, wgpu::ComputePipeline>,
}

impl<'a> Compiler<'a> {
    pub fn new(device: &'a wgpu::Device) -> Self {
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        templates
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).build().expect("the default delimiters are valid"));
        Self { device, templates, layouts: HashMap::new(), pipelines: HashMap::new() }
    }

    pub fn dispatch(&mut self, rows: Rows, bindings: &[Binding], variants: Vec<Variant>) -> Dispatch {
        let layout = self.layout(bindings);
        let entries: Vec<_> = (0..)
            .zip(bindings)
            .map(|(binding, access)| {
                let (Binding::Read(buffer) | Binding::Write(buffer)) = access;
                wgpu::BindGroupEntry { binding, resource: buffer.as_entire_binding() }
            })
            .collect();
        let bindings = self.device.create_bind_group(&wgpu::BindGroupDescriptor {
            label: None,
            layout: &layout,
            entries: &entries,
        });
        let variants = variants.into_iter().map(|variant| {
            let pipeline = self.pipeline(&variant, &layout);
            (variant, pipeline)
        });
        Dispatch { rows, bindings, variants: variants.collect() }
    }

    fn layout(&mut self, bindings: &[Binding]) -> wgpu::BindGroupLayout {
        let written = bindings.iter().map(|binding| matches!(binding, Binding::Write(_))).collect();
        let layout = self.layouts.entry(written).or_insert_with_key(|written| {
            let entry = |(binding, written): (u32, &bool)| wgpu::BindGroupLayoutEntry {
                binding,
                visibility: wgpu::ShaderStages::COMPUTE,
                ty: wgpu::BindingType::Buffer {
                    ty: wgpu::BufferBindingType::Storage { read_only: !written },
                    has_dynamic_offset: false,
                    min_binding_size: None,
                },
                count: None,
            };
            let entries: Vec<_> = (0..).zip(written).map(entry).collect();
            self.device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
        });
        layout.clone()
    }

    fn pipeline(&mut self, variant: &Variant, layout: &wgpu::BindGroupLayout) -> wgpu::ComputePipeline {
        let (name, template) = variant.shader.source();
        let pipeline = self.pipelines.entry(format!("{name} {}", variant.constants)).or_insert_with(|| {
            let source = self
                .templates
                .render_named_str(name, template, variant.constants.clone())
                .expect("the built-in templates render");
            let module =
                wgpu::ShaderModuleDescriptor { label: Some(name), source: wgpu::ShaderSource::Wgsl(source.into()) };
            let layout =
                wgpu::PipelineLayoutDescriptor { label: None, bind_group_layouts: &[Some(layout)], immediate_size: 0 };
            self.device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
                label: Some(name),
                layout: Some(&self.device.create_pipeline_layout(&layout)),
                module: &self.device.create_shader_module(module),
                entry_point: Some("main"),
                // Every kernel writes its workgroup memory before it reads it.
                compilation_options: wgpu::PipelineCompilationOptions {
                    constants: &[],
                    zero_initialize_workgroup_memory: false,
                },
                cache: None,
            })
        });
        pipeline.clone()
    }
}
