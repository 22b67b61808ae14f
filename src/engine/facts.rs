//! What an engine needs of its device, before and after it is loaded.

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Device, Model, capacity::Capacity, program::Program};
use crate::{
    error::Result,
    progress::{Progress, bytes},
};

/// The memory that a model is expected to need.
#[derive(Clone, Copy, Debug, Serialize)]
pub(crate) struct MemoryEstimate {
    pub weight_bytes: u64,
    pub activation_bytes: u64,
    /// When it is full.
    pub cache_bytes: u64,
}

impl MemoryEstimate {
    /// It fetches no weights, and refuses a model that cannot fit.
    pub fn before_download(model: &Model, device: &Device, progress: &dyn Progress) -> Result<Self> {
        let program = model.likely_program(progress)?;
        Ok(Self::of(&program, device.fit(&program, Capacity::wanted(&model.front, &program))?))
    }

    pub(super) fn of(program: &Program, capacity: Capacity) -> Self {
        let (activation_bytes, cache_bytes) = (capacity.activation_bytes(program), capacity.cache_bytes(program));
        Self { weight_bytes: program.weight_bytes(), activation_bytes, cache_bytes }
    }
}

impl fmt::Display for MemoryEstimate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        let [weights, activations, cache] = [self.weight_bytes, self.activation_bytes, self.cache_bytes].map(bytes);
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
    /// From having the weights' files to being ready for a request.
    pub load_s: f64,
    /// What the device allocated for weights. The embedding table stays in its file.
    pub weight_bytes: u64,
    /// The part of that which is in the layers that `quant` covers.
    pub quantized_layer_bytes: u64,
    /// What those layers would take with their matrices in 16 bits.
    pub quantized_layer_f16_bytes: u64,
    /// The KV pool, or RWKV's states and snapshots. The CPU executor touches only what it uses.
    pub cache_bytes: u64,
    /// The most of it that requests and the prefix cache held at once.
    pub cache_peak_bytes: u64,
}
