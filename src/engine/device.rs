//! Lists the devices, picks the one that `adapter` asks for, and loads a program onto it.

use std::sync::Arc;

use serde::Serialize;

use super::{
    capacity::Capacity,
    config::{AdapterChoice, EngineSettings},
    cpu::{CpuExecutor, Isa},
    gpu::{GpuAdapter, GpuExecutor},
    program::{Executor, Program},
};
use crate::{
    error::{Error, Result},
    machine,
    progress::Progress,
};

/// What kind of hardware a device is. The order is from fastest to slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeviceKind {
    /// A GPU with its own memory.
    Discrete,
    /// A GPU that shares the machine's memory.
    Integrated,
    /// A GPU behind a hypervisor, or one that does not say what it is.
    Other,
    /// The CPU executor.
    Cpu,
    /// A wgpu driver that runs on the CPU. It is far slower than the CPU executor.
    Software,
}

/// A device that the engine can run on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The name that its maker gives it.
    pub name: String,
    /// What kind of hardware it is.
    pub kind: DeviceKind,
    /// `vulkan`, `metal`, `dx12` or `cpu`.
    pub backend: String,
    /// The driver, or the CPU executor's instruction set.
    pub driver: String,
}

/// The wgpu adapters, then the CPU executor. `adapter: {manual: N}` is an index into this list.
pub fn adapters() -> Vec<DeviceInfo> {
    Device::all(None).iter().map(Device::info).collect()
}

pub(crate) enum Device {
    Cpu { threads: usize },
    Gpu(GpuAdapter),
}

impl Device {
    fn cpu(threads: Option<usize>) -> Self {
        Self::Cpu { threads: threads.unwrap_or_else(machine::cores) }
    }

    fn all(threads: Option<usize>) -> Vec<Self> {
        GpuAdapter::all().into_iter().map(Self::Gpu).chain([Self::cpu(threads)]).collect()
    }

    pub fn choose(settings: &EngineSettings, progress: &dyn Progress) -> Result<Self> {
        if settings.adapter == AdapterChoice::Cpu {
            return Ok(Self::cpu(settings.threads));
        }
        let mut devices = Self::all(settings.threads);
        let kinds: Vec<_> = devices.iter().map(|device| device.info().kind).collect();
        let device = devices.swap_remove(pick(settings.adapter, &kinds)?);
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

    pub fn describe(&self) -> String {
        let DeviceInfo { name, backend, driver, .. } = self.info();
        match self {
            Self::Cpu { threads: 1 } => format!("cpu: {name} ({driver}, 1 thread)"),
            Self::Cpu { threads } => format!("cpu: {name} ({driver}, {threads} threads)"),
            Self::Gpu(_) => format!("wgpu: {name} ({backend}, {driver})"),
        }
    }

    /// The part of `wanted` that there is memory for. wgpu cannot say how much a card has, so there `load` finds out.
    pub(super) fn fit(&self, program: &Program, wanted: Capacity) -> Result<Capacity> {
        let shares_memory = matches!(self.info().kind, DeviceKind::Cpu | DeviceKind::Software | DeviceKind::Integrated);
        let memory = machine::memory().filter(|_| shares_memory);
        memory.map_or(Ok(wanted), |memory| wanted.within_memory(program, memory, &self.describe()))
    }

    /// The executor, and the part of `capacity` that the device had room for.
    pub(super) fn load(&self, program: &Arc<Program>, capacity: Capacity) -> Result<(Box<dyn Executor>, Capacity)> {
        match self {
            Self::Cpu { threads } => {
                Ok((Box::new(CpuExecutor::new(program, capacity, *threads, Isa::best())?), capacity))
            }
            Self::Gpu(adapter) => {
                let (executor, capacity) = GpuExecutor::new(adapter, adapter.tuning(), program, capacity)?;
                Ok((Box::new(executor), capacity))
            }
        }
    }
}

/// The row of `kinds` that a choice means.
fn pick(choice: AdapterChoice, kinds: &[DeviceKind]) -> Result<usize> {
    let rows = 0..kinds.len();
    let row = match choice {
        AdapterChoice::Auto => rows.min_by_key(|&row| kinds[row]),
        AdapterChoice::Economical => rows.min_by_key(|&row| (kinds[row] != DeviceKind::Integrated, kinds[row])),
        AdapterChoice::Wgpu => rows.filter(|&row| kinds[row] != DeviceKind::Cpu).min_by_key(|&row| kinds[row]),
        AdapterChoice::Cpu => kinds.iter().position(|&kind| kind == DeviceKind::Cpu),
        AdapterChoice::Manual(row) if row < kinds.len() => Some(row),
        AdapterChoice::Manual(row) => {
            return Err(Error::unavailable(format!(
                "there is no adapter {row}: the rows here are 0 to {}",
                kinds.len() - 1
            ))
            .fix("pick a row of `inferlab adapters`"));
        }
    };
    row.ok_or_else(|| {
        Error::unavailable("wgpu found no adapter")
            .fix("install a Vulkan driver (Debian: mesa-vulkan-drivers), or set `adapter: cpu`")
    })
}

#[cfg(test)]
mod tests {
    use super::{AdapterChoice::*, DeviceKind as Kind, pick};

    #[test]
    fn each_choice_picks_its_row() {
        let laptop = [Kind::Software, Kind::Integrated, Kind::Discrete, Kind::Cpu];
        let rows = [Auto, Economical, Wgpu, Cpu, Manual(0)].map(|choice| pick(choice, &laptop).unwrap());
        assert_eq!(rows, [2, 1, 2, 3, 0]);
        assert!(pick(Manual(4), &laptop).is_err());
    }

    #[test]
    fn a_software_adapter_is_used_only_on_request() {
        assert_eq!(
            [Auto, Economical, Wgpu].map(|choice| pick(choice, &[Kind::Software, Kind::Cpu]).unwrap()),
            [1, 1, 0]
        );
        assert!(pick(Wgpu, &[Kind::Cpu]).is_err());
    }
}
