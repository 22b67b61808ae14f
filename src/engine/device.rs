//! Lists the devices, picks the one that `adapter` asks for, and loads a program onto it.

use std::sync::Arc;

use super::{
    capacity::Capacity,
    config::{AdapterChoice, EngineSettings},
    cpu::{CpuExecutor, Isa},
    device_info::{DeviceInfo, DeviceKind},
    gpu::GpuAdapter,
    loaded_executor::LoadedExecutor,
    loader::ModelFrontend,
    program::Program,
    tune::load_tuned,
};
use crate::{
    error::{Error, Result},
    machine,
    progress::Progress,
};

/// Lists the wgpu adapters, followed by the CPU executor. `adapter: {manual: N}` is an index into this list.
pub fn adapters() -> Vec<DeviceInfo> {
    Device::all(None).iter().map(Device::info).collect()
}

/// A device onto which a program can be loaded.
pub(crate) enum Device {
    Cpu { threads: usize },
    Gpu(GpuAdapter),
}

impl Device {
    fn cpu(threads: Option<usize>) -> Self {
        Self::Cpu { threads: threads.unwrap_or_else(machine::core_count) }
    }

    fn all(threads: Option<usize>) -> Vec<Self> {
        GpuAdapter::all().into_iter().map(Self::Gpu).chain([Self::cpu(threads)]).collect()
    }

    /// Returns the device that the `adapter` setting asks for.
    pub fn choose(settings: &EngineSettings, progress: &dyn Progress) -> Result<Self> {
        if settings.adapter == AdapterChoice::Cpu {
            return Ok(Self::cpu(settings.threads));
        }
        let mut devices = Self::all(settings.threads);
        let kinds: Vec<_> = devices.iter().map(|device| device.info().kind).collect();
        let device = devices.swap_remove(select_device(settings.adapter, &kinds)?);
        match device {
            Self::Cpu { .. } if !matches!(settings.adapter, AdapterChoice::Manual(_)) => {
                progress.notice("no hardware GPU was found, so the model runs on the CPU executor");
            }
            Self::Gpu(_) if settings.threads.is_some() => {
                progress.warning("`threads` has no effect on a wgpu adapter; remove it, or set `adapter: cpu`");
            }
            _ => {}
        }
        Ok(device)
    }

    pub fn info(&self) -> DeviceInfo {
        match self {
            Self::Gpu(adapter) => adapter.info(),
            Self::Cpu { .. } => DeviceInfo {
                name: machine::cpu_name().unwrap_or_else(|| std::env::consts::ARCH.into()),
                kind: DeviceKind::Cpu,
                backend: "cpu".into(),
                driver: Isa::best().name().into(),
            },
        }
    }

    /// Returns a one-line description for messages and reports.
    pub fn describe(&self) -> String {
        let DeviceInfo { name, backend, driver, .. } = self.info();
        match self {
            Self::Cpu { threads: 1 } => format!("cpu: {name} ({driver}, 1 thread)"),
            Self::Cpu { threads } => format!("cpu: {name} ({driver}, {threads} threads)"),
            Self::Gpu(_) => format!("wgpu: {name} ({backend}, {driver})"),
        }
    }

    /// Returns the capacity to ask the device for. It fits the machine's memory, if the device uses that memory.
    ///
    /// wgpu cannot report how much memory a graphics card has, so for a card only `load` finds out.
    pub(super) fn plan_capacity(&self, frontend: &ModelFrontend, program: &Program) -> Result<Capacity> {
        let mut requested = Capacity::requested(frontend, program);
        if let Self::Gpu(_) = self {
            requested = requested.limit_to_expected_requests(frontend);
        }
        let uses_host_memory =
            matches!(self.info().kind, DeviceKind::Cpu | DeviceKind::Software | DeviceKind::Integrated);
        match machine::memory_bytes() {
            Some(memory_bytes) if uses_host_memory => {
                requested.limit_to_memory(program, memory_bytes, &self.describe())
            }
            _ => Ok(requested),
        }
    }

    /// Loads a program with as much of `capacity` as the device has room for.
    pub(super) fn load(
        &self,
        program: &Arc<Program>,
        capacity: Capacity,
        progress: &dyn Progress,
    ) -> Result<LoadedExecutor> {
        match self {
            Self::Cpu { threads } => {
                let executor = CpuExecutor::new(program, capacity, *threads, Isa::best())?;
                Ok(LoadedExecutor { executor, capacity, tuning: None }.boxed())
            }
            Self::Gpu(adapter) => Ok(load_tuned(adapter, program, capacity, progress)?.boxed()),
        }
    }
}

/// Returns the index of the device that `choice` selects from devices of these kinds.
fn select_device(choice: AdapterChoice, kinds: &[DeviceKind]) -> Result<usize> {
    let indexes = 0..kinds.len();
    let first_of_kind = |wanted: DeviceKind| kinds.iter().position(|&kind| kind == wanted);
    let fastest = indexes.clone().min_by_key(|&index| kinds[index]);
    let selected = match choice {
        AdapterChoice::Auto => fastest,
        AdapterChoice::Economical => first_of_kind(DeviceKind::Integrated).or(fastest),
        AdapterChoice::Wgpu => {
            indexes.filter(|&index| kinds[index] != DeviceKind::Cpu).min_by_key(|&index| kinds[index])
        }
        AdapterChoice::Cpu => first_of_kind(DeviceKind::Cpu),
        AdapterChoice::Manual(index) if index < kinds.len() => Some(index),
        AdapterChoice::Manual(index) => {
            let cause = format!("there is no adapter {index}: the rows here are 0 to {}", kinds.len() - 1);
            return Err(Error::unavailable(cause).fix("pick a row of `inferlab adapters`"));
        }
    };
    selected.ok_or_else(|| {
        Error::unavailable("wgpu found no adapter")
            .fix("install a Vulkan driver (Debian: mesa-vulkan-drivers), or set `adapter: cpu`")
    })
}

#[cfg(test)]
mod tests {
    use super::{AdapterChoice::*, DeviceKind, select_device};

    #[test]
    fn each_choice_selects_its_device() {
        let laptop = [DeviceKind::Software, DeviceKind::Integrated, DeviceKind::Discrete, DeviceKind::Cpu];
        let selected = [Auto, Economical, Wgpu, Cpu, Manual(0)].map(|choice| select_device(choice, &laptop).unwrap());
        assert_eq!(selected, [2, 1, 2, 3, 0]);
        assert!(select_device(Manual(4), &laptop).is_err());
    }

    #[test]
    fn a_software_adapter_is_used_only_on_request() {
        let without_gpu = [DeviceKind::Software, DeviceKind::Cpu];
        let selected = [Auto, Economical, Wgpu].map(|choice| select_device(choice, &without_gpu).unwrap());
        assert_eq!(selected, [1, 1, 0]);
        assert!(select_device(Wgpu, &[DeviceKind::Cpu]).is_err());
    }
}
