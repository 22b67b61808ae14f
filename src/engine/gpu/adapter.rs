//! Finds wgpu's adapters, describes them, and chooses a tuning for each.

use super::tuning::Tuning;
use crate::engine::{DeviceInfo, DeviceKind};

/// The share of a card's memory beyond which an allocation fails. One that spilled out of the card would succeed, but
/// make every step very slow.
const MEMORY_BUDGET_PERCENT: u8 = 95;
/// An adapter with less workgroup memory than this gets half of the matmul tile, which could otherwise fill it.
const FULL_TILE_WORKGROUP_BYTES: u32 = 32 << 10;

/// A GPU, or a software driver, that wgpu can run on.
pub(crate) struct GpuAdapter(pub(super) wgpu::Adapter);

impl GpuAdapter {
    pub fn all() -> Vec<Self> {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        descriptor.memory_budget_thresholds.for_resource_creation = Some(MEMORY_BUDGET_PERCENT);
        let instance = wgpu::Instance::new(descriptor.with_env());
        let adapters = pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY));
        adapters.into_iter().map(Self).collect()
    }

    pub fn info(&self) -> DeviceInfo {
        let info = self.0.get_info();
        DeviceInfo {
            kind: match info.device_type {
                wgpu::DeviceType::DiscreteGpu => DeviceKind::Discrete,
                wgpu::DeviceType::IntegratedGpu => DeviceKind::Integrated,
                wgpu::DeviceType::VirtualGpu | wgpu::DeviceType::Other => DeviceKind::Other,
                wgpu::DeviceType::Cpu => DeviceKind::Software,
            },
            backend: info.backend.to_str().into(),
            driver: format!("{} {}", info.driver, info.driver_info).trim().into(),
            name: info.name,
        }
    }

    #[cfg(test)]
    pub fn has_subgroups(&self) -> bool {
        self.0.features().contains(wgpu::Features::SUBGROUP)
    }

    pub fn tuning(&self) -> Tuning {
        if self.info().kind == DeviceKind::Software {
            return Tuning::SOFTWARE;
        }
        let mut tuning = Tuning::HARDWARE;
        if let Some(tile) = &mut tuning.matmul_tile
            && self.0.limits().max_compute_workgroup_storage_size < FULL_TILE_WORKGROUP_BYTES
        {
            tile.tile_chunks /= 2;
        }
        tuning
    }
}
