//! Describes what an adapter offers to shaders.

use wgpu::{CooperativeScalarType, Features};

/// Apple's GPUs have subgroups of this size, though wgpu reports the widest range that Metal allows.
const APPLE_SUBGROUP_SIZE: usize = 32;

/// The optional features and the limits that decide which kernels an adapter can run.
#[derive(Clone, Copy, Debug)]
pub(in crate::engine) struct AdapterFeatures {
    /// Whether the adapter is a driver that runs on the CPU.
    pub is_software: bool,
    pub has_f16: bool,
    /// The smallest subgroup has this many threads. Without subgroup operations there is none.
    pub min_subgroup_size: Option<usize>,
    pub max_subgroup_size: usize,
    /// The side of the largest square of f16 values that the matrix units multiply into sums in f32.
    pub matrix_size: Option<usize>,
    pub workgroup_bytes: usize,
}

impl AdapterFeatures {
    pub(super) fn of(adapter: &wgpu::Adapter) -> Self {
        let info = adapter.get_info();
        let features = adapter.features();
        let is_apple = info.backend == wgpu::Backend::Metal && info.name.contains("Apple");
        let can_use_matrices = Features::EXPERIMENTAL_COOPERATIVE_MATRIX | Features::SHADER_F16 | Features::SUBGROUP;
        Self {
            is_software: info.device_type == wgpu::DeviceType::Cpu,
            has_f16: features.contains(Features::SHADER_F16),
            min_subgroup_size: features.contains(Features::SUBGROUP).then_some(info.subgroup_min_size as usize),
            max_subgroup_size: if is_apple { APPLE_SUBGROUP_SIZE } else { info.subgroup_max_size as usize },
            matrix_size: matrix_size(adapter).filter(|_| features.contains(can_use_matrices)),
            workgroup_bytes: adapter.limits().max_compute_workgroup_storage_size as usize,
        }
    }
}

fn matrix_size(adapter: &wgpu::Adapter) -> Option<usize> {
    let mut shapes = adapter.cooperative_matrix_properties();
    shapes.retain(|shape| shape.m_size == shape.n_size && shape.n_size == shape.k_size);
    shapes.retain(|shape| shape.ab_type == CooperativeScalarType::F16 && shape.cr_type == CooperativeScalarType::F32);
    shapes.iter().map(|shape| shape.m_size as usize).max()
}
