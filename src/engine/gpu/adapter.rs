//! Finds wgpu's adapters, and describes them.

use super::features::AdapterFeatures;
use crate::engine::{DeviceInfo, DeviceKind};

/// The share of a card's memory beyond which an allocation fails. One that spilled out of the card would succeed, but
/// make every step very slow.
const MEMORY_BUDGET_PERCENT: u8 = 95;

/// A GPU, or a software driver, that wgpu can run on.
#[derive(Clone)]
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

    pub(in crate::engine) fn features(&self) -> AdapterFeatures {
        AdapterFeatures::of(&self.0)
    }
}
