//! The entry points of `inferlab tune`.

use super::{
    config::{AdapterChoice, EngineConfig},
    device::Device,
    gpu::GpuAdapter,
    tune::{TuneReport, check_adapter, tune_adapter},
};
use crate::{
    error::{Error, Result},
    progress::Progress,
};

/// Checks every GPU kernel against the CPU executor, measures the device, times the kernels that passed, and saves the
/// fastest. `adapter` is written as the engine's setting of that name is.
pub fn tune(adapter: &str, progress: &dyn Progress) -> Result<TuneReport> {
    tune_adapter(&choose_adapter(adapter)?, progress)
}

/// Only checks the kernels, as [`tune`] does first.
pub fn check_kernels(adapter: &str, progress: &dyn Progress) -> Result<TuneReport> {
    check_adapter(&choose_adapter(adapter)?, progress)
}

fn choose_adapter(adapter: &str) -> Result<GpuAdapter> {
    // The settings must name a model, though none is loaded.
    let overrides = ["model_path=random:135m".into(), format!("adapter={adapter}")];
    let EngineConfig(settings) = EngineConfig::load(None, &overrides)?;
    match Device::choose(&settings, &())? {
        Device::Gpu(adapter) => Ok(adapter),
        Device::Cpu { .. } if matches!(settings.adapter, AdapterChoice::Cpu | AdapterChoice::Manual(_)) => {
            Err(Error::input("the CPU executor has nothing to tune").fix("name a wgpu row of `inferlab adapters`"))
        }
        Device::Cpu { .. } => Err(Error::unavailable("no hardware GPU was found")
            .fix("install its driver, or tune a software driver with `--adapter wgpu`")),
    }
}
