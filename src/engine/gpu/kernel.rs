//! Turns a shader template and its buffers into something to dispatch. Equal shaders share a pipeline.

use std::{collections::HashMap, ops::RangeInclusive};

use minijinja::{Environment, UndefinedBehavior, Value, context, syntax::SyntaxConfig, value::Serde};
use serde::Serialize;

use super::{Tuning, context::GpuContext, memory::GpuTensor, upload::StepShape};
use crate::engine::program::Rows;

/// A shader's name and template.
pub(super) type Shader = (&'static str, &'static str);

/// A shader's file, after those that it shares with others. The paths lead there from `lower/`.
macro_rules! shader {
    ($name:literal $(, after $shared:literal)?) => {
        ($name, concat!(
            include_str!("../shaders/common.wgsl"),
            $(include_str!(concat!("../shaders/", $shared, ".wgsl")),)?
            include_str!(concat!("../shaders/", $name, ".wgsl")),
        ))
    };
}
pub(super) use shader;

pub(super) fn value(of: &impl Serialize) -> Value {
    Value::from(Serde(of))
}

/// A buffer as a shader sees it.
#[derive(Clone, Serialize)]
pub(super) struct Binding<'a> {
    name: String,
    #[serde(skip)]
    buffer: &'a wgpu::Buffer,
    item: &'static str,
    /// Items in a row.
    stride: usize,
    written: bool,
    #[serde(skip)]
    is_streamed: bool,
}

impl<'a> Binding<'a> {
    pub fn new(name: &str, buffer: &'a wgpu::Buffer, item: &'static str, stride: usize) -> Self {
        Self { name: name.into(), buffer, item, stride, written: false, is_streamed: false }
    }

    pub fn quads(name: &str, tensor: &'a GpuTensor) -> Self {
        Self::new(name, &tensor.buffer, if tensor.half { "vec2<u32>" } else { "vec4<f32>" }, tensor.stride)
    }

    pub fn floats(name: &str, tensor: &'a GpuTensor) -> Self {
        assert!(!tensor.half, "only a wide buffer has single floats");
        Self::new(name, &tensor.buffer, "f32", 4 * tensor.stride)
    }

    /// The same bytes as words of 64 bits, where they are only read, and only by `load_` or `words_of_`.
    fn paired(self) -> Self {
        let item = match self.item {
            "vec2<u32>" => "u64",
            "vec4<u32>" | "vec4<f32>" => "vec2<u64>",
            single => single,
        };
        if self.is_streamed { Self { item, ..self } } else { self }
    }

    /// Marks it as read in a kernel's innermost loop.
    pub fn streamed(self) -> Self {
        Self { is_streamed: true, ..self }
    }

    pub fn written(self) -> Self {
        Self { written: true, ..self }
    }
}

/// The steps in which a kernel runs, and its workgroups.
#[derive(Clone)]
pub(super) struct DispatchGrid {
    /// Along x.
    pub columns: usize,
    /// Along y, a workgroup takes `rows_a_group` of these. `None` stands for the spans.
    pub rows: Option<Rows>,
    pub rows_a_group: usize,
    /// The counts of those for which it is chosen.
    pub counts: RangeInclusive<usize>,
    /// Along z. Zero leaves it out of the step.
    pub depth: fn(&StepShape) -> usize,
}

impl DispatchGrid {
    /// The same workgroups for each row, in every step.
    pub fn each(rows: Option<Rows>, columns: usize) -> Self {
        Self { columns, rows, rows_a_group: 1, counts: 1..=usize::MAX, depth: |_| 1 }
    }

    pub fn groups(&self, shape: &StepShape) -> Option<[u32; 3]> {
        let (count, depth) = (self.rows.map_or(shape.spans, |rows| shape.rows(rows)), (self.depth)(shape));
        (self.counts.contains(&count) && depth > 0)
            .then(|| [self.columns, count.div_ceil(self.rows_a_group), depth].map(|axis| axis as u32))
    }
}

pub(super) struct GpuKernel<'a> {
    pub shader: Shader,
    pub threads: usize,
    pub constants: Value,
    pub bindings: Vec<Binding<'a>>,
    pub grid: DispatchGrid,
}

/// A compiled kernel on its buffers.
pub(super) struct Dispatch {
    /// The op that it belongs to.
    pub op: usize,
    pub grid: DispatchGrid,
    pipeline: wgpu::ComputePipeline,
    bindings: wgpu::BindGroup,
}

impl Dispatch {
    pub fn record(&self, pass: &mut wgpu::ComputePass, [x, y, z]: [u32; 3]) {
        pass.set_pipeline(&self.pipeline);
        pass.set_bind_group(0, &self.bindings, &[]);
        pass.dispatch_workgroups(x, y, z);
    }
}

pub(super) struct Compiler<'a> {
    context: &'a GpuContext,
    /// Every kernel's first binding.
    step: &'a wgpu::Buffer,
    subgroups: bool,
    pairs_words: bool,
    templates: Environment<'static>,
    /// By shader and constants.
    pipelines: HashMap<String, (wgpu::ComputePipeline, wgpu::BindGroupLayout)>,
}

impl<'a> Compiler<'a> {
    pub fn new(context: &'a GpuContext, step: &'a wgpu::Buffer, tuning: Tuning) -> Self {
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::SemiStrict);
        templates
            .set_syntax(SyntaxConfig::builder().trim_blocks(true).build().expect("the default delimiters are valid"));
        let subgroups = tuning.subgroups && context.device.features().contains(wgpu::Features::SUBGROUP);
        let pairs_words = tuning.pairs_words && context.device.features().contains(wgpu::Features::SHADER_INT64);
        Self { context, step, subgroups, pairs_words, templates, pipelines: HashMap::new() }
    }

    pub fn compile(
        &mut self,
        op: usize,
        GpuKernel { shader, threads, constants, bindings, grid }: GpuKernel,
    ) -> Dispatch {
        let bindings: Vec<_> =
            bindings.into_iter().map(|one| if self.pairs_words { one.paired() } else { one }).collect();
        let constants = context! { threads, subgroups => self.subgroups, bindings => value(&bindings), ..constants };
        let (pipeline, layout) = self.pipelines.entry(format!("{} {constants}", shader.0)).or_insert_with(|| {
            let source =
                self.templates.render_named_str(shader.0, shader.1, constants).expect("the built-in templates render");
            pipeline(
                &self.context.device,
                shader.0,
                source,
                [false].into_iter().chain(bindings.iter().map(|one| one.written)),
            )
        });
        let buffers = [self.step].into_iter().chain(bindings.iter().map(|one| one.buffer));
        Dispatch { op, grid, pipeline: pipeline.clone(), bindings: self.context.bind(layout, buffers) }
    }
}

fn pipeline(
    device: &wgpu::Device,
    name: &str,
    source: String,
    written: impl Iterator<Item = bool>,
) -> (wgpu::ComputePipeline, wgpu::BindGroupLayout) {
    let entry = |(binding, written): (u32, bool)| wgpu::BindGroupLayoutEntry {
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
    let bindings = device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries });
    let layout =
        wgpu::PipelineLayoutDescriptor { label: None, bind_group_layouts: &[Some(&bindings)], immediate_size: 0 };
    let module = wgpu::ShaderModuleDescriptor { label: Some(name), source: wgpu::ShaderSource::Wgsl(source.into()) };
    let pipeline = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
        label: Some(name),
        layout: Some(&device.create_pipeline_layout(&layout)),
        module: &device.create_shader_module(module),
        entry_point: Some("main"),
        // Every kernel writes its workgroup memory before it reads it.
        compilation_options: wgpu::PipelineCompilationOptions {
            constants: &[],
            zero_initialize_workgroup_memory: false,
        },
        cache: None,
    });
    (pipeline, bindings)
}
