//! Reports an engine's memory use, as an estimate before it is loaded and as a measurement afterwards.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{capacity::Capacity, device::Device, loader::Model, program::Program};
use crate::{
    error::Result,
    progress::{Progress, format_bytes},
};

/// The memory that a model is expected to need.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct MemoryEstimate {
    pub weight_bytes: u64,
    pub activation_bytes: u64,
    /// The cache reaches this size when it is full.
    pub cache_bytes: u64,
}

impl MemoryEstimate {
    /// Estimates the memory without downloading weights, and fails if the model cannot fit the device.
    pub fn before_download(model: &Model, device: &Device, progress: &dyn Progress) -> Result<Self> {
        let program = model.program_without_download(progress)?;
        let capacity = device.plan_capacity(&model.frontend, &program)?;
        Ok(Self::new(&program, capacity))
    }

    pub(super) fn new(program: &Program, capacity: Capacity) -> Self {
        Self {
            weight_bytes: program.weight_bytes(),
            activation_bytes: capacity.activation_bytes(program),
            cache_bytes: capacity.cache_bytes(program),
        }
    }
}

impl fmt::Display for MemoryEstimate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let weights = format_bytes(self.weight_bytes);
        let activations = format_bytes(self.activation_bytes);
        let cache = format_bytes(self.cache_bytes);
        write!(out, "about {weights} of weights, {activations} of activations and up to {cache} of cache")
    }
}

/// The embedded engine, as it was loaded.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(rename = "Facts")]
pub(crate) struct EngineFacts {
    /// Such as `llama`, `qwen3` or `rwkv7`.
    pub architecture: String,
    /// `vulkan`, `metal`, `dx12` or `cpu`.
    pub backend: String,
    /// The driver, or the CPU executor's instruction set.
    pub driver: String,
    /// On wgpu, `default`, or the id of the tuning that `inferlab tune` saved.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tuning: Option<String>,
    /// From having the weights' files to being ready for a request.
    pub load_s: f64,
    /// What the device allocated for weights. The embedding table stays in its file.
    pub weight_bytes: u64,
    /// The part of that which is in the layers that `quant` covers.
    pub quantized_layer_bytes: u64,
    /// What those layers would take with their matrices in 16 bits.
    pub quantized_layer_f16_bytes: u64,
    /// The KV pool, and recurrent states with their snapshots. The CPU executor touches only what it uses.
    pub cache_bytes: u64,
    /// The most of it that requests and the prefix cache held at once.
    pub cache_peak_bytes: u64,
}
