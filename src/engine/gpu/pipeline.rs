//! Compiles shaders into pipelines. Kernels with equal shaders share one.

use std::{
    collections::HashMap,
    sync::{Arc, Mutex, OnceLock},
};

use crate::{error::Result, mutex::lock};

/// A compiled shader.
#[derive(Clone)]
pub(super) struct Pipeline {
    pub compute: wgpu::ComputePipeline,
    pub bind_group_layout: wgpu::BindGroupLayout,
}

/// The pipelines of one device, by their shaders' names and constants.
#[derive(Default)]
pub(super) struct PipelineCache(Mutex<HashMap<String, Arc<OnceLock<Result<Pipeline>>>>>);

impl PipelineCache {
    /// Several threads can compile at once, as long as their keys differ.
    pub fn get_or_compile(&self, key: &str, compile: impl FnOnce() -> Result<Pipeline>) -> Result<Pipeline> {
        let entry = lock(&self.0).entry(key.into()).or_default().clone();
        entry.get_or_init(compile).clone()
    }
}

impl Pipeline {
    /// Compiles WGSL whose buffers are numbered from zero. `are_writable` has an item for each of them.
    pub fn compile(
        device: &wgpu::Device,
        name: &str,
        source: String,
        are_writable: impl Iterator<Item = bool>,
    ) -> Self {
        let bind_group_layout = create_bind_group_layout(device, are_writable);
        let pipeline_layout = device.create_pipeline_layout(&wgpu::PipelineLayoutDescriptor {
            label: None,
            bind_group_layouts: &[Some(&bind_group_layout)],
            immediate_size: 0,
        });
        let compute = device.create_compute_pipeline(&wgpu::ComputePipelineDescriptor {
            label: Some(name),
            layout: Some(&pipeline_layout),
            module: &create_module(device, name, source),
            entry_point: Some("main"),
            compilation_options: wgpu::PipelineCompilationOptions {
                constants: &[],
                // Every kernel writes its workgroup memory before it reads it.
                zero_initialize_workgroup_memory: false,
            },
            cache: None,
        });
        Self { compute, bind_group_layout }
    }
}

/// Keeps the checks of bounds, and drops the counter that naga would add to every loop.
#[allow(unsafe_code)]
fn create_module(device: &wgpu::Device, name: &str, source: String) -> wgpu::ShaderModule {
    let descriptor =
        wgpu::ShaderModuleDescriptor { label: Some(name), source: wgpu::ShaderSource::Wgsl(source.into()) };
    let checks = wgpu::ShaderRuntimeChecks { force_loop_bounding: false, ..wgpu::ShaderRuntimeChecks::checked() };
    // SAFETY: every loop of every shader counts up to a size of the program or of the step, and so ends.
    unsafe { device.create_shader_module_trusted(descriptor, checks) }
}

fn create_bind_group_layout(device: &wgpu::Device, are_writable: impl Iterator<Item = bool>) -> wgpu::BindGroupLayout {
    let entry = |(index, is_writable): (usize, bool)| wgpu::BindGroupLayoutEntry {
        binding: index as u32,
        visibility: wgpu::ShaderStages::COMPUTE,
        ty: wgpu::BindingType::Buffer {
            ty: wgpu::BufferBindingType::Storage { read_only: !is_writable },
            has_dynamic_offset: false,
            min_binding_size: None,
        },
        count: None,
    };
    let entries: Vec<_> = are_writable.enumerate().map(entry).collect();
    device.create_bind_group_layout(&wgpu::BindGroupLayoutDescriptor { label: None, entries: &entries })
}
