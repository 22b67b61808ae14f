//! The results of `inferlab tune`.

use std::path::PathBuf;

use serde::Serialize;

use crate::engine::device_info::DeviceInfo;

/// What was checked and measured on one adapter.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct TuneReport {
    /// The adapter and its driver.
    pub adapter: DeviceInfo,
    /// Each comparison of some kernels with the CPU executor.
    pub checks: Vec<CheckResult>,
    /// The limits are not measured if the kernels are only checked.
    pub limits: Option<DeviceLimits>,
    /// The fastest kernel for each kind of work.
    pub kernels: Vec<ChosenKernel>,
    /// The speed of a model with random weights under those kernels.
    pub end_to_end: Vec<MeasuredSpeed>,
    /// The file that holds the choices.
    pub saved: Option<SavedFile>,
}

impl TuneReport {
    /// Returns whether every check passed.
    pub fn is_ok(&self) -> bool {
        self.checks.iter().all(|check| check.ok)
    }
}

/// The outcome of one check.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct CheckResult {
    /// The kernels, their data and their precision.
    pub name: String,
    /// Whether the kernels ran, with an error within the tolerance.
    pub ok: bool,
    /// The largest difference from the CPU executor, as a share of the largest value in the same buffer. There is none
    /// if the kernels did not run, or gave a value that is not finite.
    pub max_error: Option<f64>,
    /// The largest error that passes.
    pub tolerance: f64,
    /// The reason why there is no `max_error`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure: Option<String>,
}

/// The most that a device did in kernels that do nothing else. A missing figure is of a feature that it lacks.
#[derive(Clone, Copy, Debug, Serialize)]
#[non_exhaustive]
pub struct DeviceLimits {
    /// Bytes read from the device's memory each second.
    pub bytes_per_s: f64,
    /// Multiplications and additions in f32 each second.
    pub f32_flops_per_s: f64,
    /// The same in f16.
    pub f16_flops_per_s: Option<f64>,
    /// The same in packed 8-bit integers, which wgpu emulates where the device has none.
    pub int8_ops_per_s: f64,
    /// The same on the matrix units, from f16 into f32.
    pub matrix_flops_per_s: Option<f64>,
}

impl DeviceLimits {
    /// Returns the highest of the limits of floating-point arithmetic.
    pub fn peak_flops_per_s(&self) -> f64 {
        self.f16_flops_per_s.into_iter().chain(self.matrix_flops_per_s).fold(self.f32_flops_per_s, f64::max)
    }
}

/// The fastest kernel for one op, shape and batch size.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct ChosenKernel {
    /// The op and its shape, such as `matmul 4-bit 4096x14336`.
    pub op: String,
    /// The tokens in the step.
    pub tokens: usize,
    /// The kernel's name.
    pub kernel: String,
    /// The time of one op with this kernel.
    pub seconds: f64,
    /// The time with the kernel of an adapter that is not tuned, unless that failed its check.
    pub default_seconds: Option<f64>,
}

/// The speed of whole steps, from their upload to their sampled tokens.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct MeasuredSpeed {
    /// The shape of the model, as `model_path` would name it.
    pub model: String,
    /// The format of its weights.
    pub weights: &'static str,
    /// `decode` or `prefill`.
    pub phase: &'static str,
    /// The tokens in a step. In decode, each is of another request.
    pub tokens: usize,
    /// The tokens of all requests together.
    pub tokens_per_s: f64,
    /// One read of the weights in each step, over the measured bandwidth.
    pub share_of_bandwidth: f64,
    /// The arithmetic of the matmuls, over the highest measured limit of floating-point arithmetic.
    pub share_of_arithmetic: f64,
}

/// A saved tuning.
#[derive(Clone, Debug, Serialize)]
#[non_exhaustive]
pub struct SavedFile {
    /// A run that uses the tuning records this.
    pub id: String,
    /// Deleting this file brings back the default kernels.
    pub path: PathBuf,
}
