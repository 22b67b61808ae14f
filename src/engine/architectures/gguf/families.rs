//! Lists the architectures of GGUF files that the engine runs.

use super::{
    family::{GgufFamily, detect_biases, plain},
    gemma3, qwen3_5, qwen3_moe,
    rotary::restore_rotary_order,
};

pub(super) const FAMILIES: &[GgufFamily] = &[
    // The converter calls Mistral `llama` too.
    GgufFamily { complete_config: detect_biases, restore_tensors: restore_rotary_order, ..plain("llama", "llama") },
    plain("qwen2", "qwen2"),
    GgufFamily { complete_config: detect_biases, ..plain("qwen3", "qwen3") },
    qwen3_moe::FAMILY,
    qwen3_5::FAMILY,
    gemma3::FAMILY,
];
