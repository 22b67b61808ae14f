//! Describes a device as `inferlab adapters` shows it.

use serde::Serialize;

/// The kind of hardware that a device is. The kinds are ordered from fastest to slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum DeviceKind {
    /// The GPU has its own memory.
    Discrete,
    /// The GPU shares the machine's memory.
    Integrated,
    /// The GPU is behind a hypervisor, or does not report its kind.
    Other,
    /// The device is the engine's own CPU executor.
    Cpu,
    /// The device is a wgpu driver that runs on the CPU, which is far slower than the CPU executor.
    Software,
}

/// A device that the engine can run on.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The vendor gives the device this name.
    pub name: String,
    /// The device is this kind of hardware.
    pub kind: DeviceKind,
    /// The backend is `vulkan`, `metal`, `dx12` or `cpu`.
    pub backend: String,
    /// This names the driver, or the CPU executor's instruction set.
    pub driver: String,
}
