//! Finds wgpu's adapters.

use super::{Tuning, tuning::Tiled};
use crate::engine::{DeviceInfo, DeviceKind};

pub(crate) struct GpuAdapter(pub(super) wgpu::Adapter);

impl GpuAdapter {
    pub fn all() -> Vec<Self> {
        let mut descriptor = wgpu::InstanceDescriptor::new_without_display_handle();
        descriptor.flags = wgpu::InstanceFlags::empty();
        // An allocation that would spill out of the card's memory should fail, not crawl.
        descriptor.memory_budget_thresholds.for_resource_creation = Some(95);
        let instance = wgpu::Instance::new(descriptor.with_env());
        pollster::block_on(instance.enumerate_adapters(wgpu::Backends::PRIMARY)).into_iter().map(Self).collect()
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
        let has_little_memory = self.0.limits().max_compute_workgroup_storage_size < 32 << 10;
        let many = Tuning::HARDWARE.many.map(|tile| Tiled { depth: tile.depth >> u8::from(has_little_memory), ..tile });
        if self.info().kind == DeviceKind::Software { Tuning::SOFTWARE } else { Tuning { many, ..Tuning::HARDWARE } }
    }
}
