//! Maps Qwen3-MoE from GGUF, in which one tensor stacks a projection of all of a layer's experts.

use super::{
    config::ConfigTranslation,
    family::{GgufFamily, detect_biases, plain},
    names::rename,
};
use crate::error::Result;

pub(super) const FAMILY: GgufFamily = GgufFamily {
    keys: &[
        rename("expert_count", "num_experts"),
        rename("expert_used_count", "num_experts_per_tok"),
        rename("expert_feed_forward_length", "moe_intermediate_size"),
    ],
    layer_tensors: &[
        rename("ffn_gate_inp", "mlp.gate"),
        rename("ffn_gate_exps.weight", "mlp.experts.gate_proj"),
        rename("ffn_up_exps.weight", "mlp.experts.up_proj"),
        rename("ffn_gate_up_exps.weight", "mlp.experts.gate_up_proj"),
        rename("ffn_down_exps.weight", "mlp.experts.down_proj"),
    ],
    complete_config,
    ..plain("qwen3moe", "qwen3_moe")
};

fn complete_config(translation: &mut ConfigTranslation) -> Result<()> {
    // No tensor's shape shows this number, so a default could be wrong without any error.
    if translation.size("num_experts_per_tok").is_none() {
        return Err(translation.unsupported("expert_used_count", &"(missing, or not a whole number)".into()));
    }
    // The file has no key for this. llama.cpp always normalizes, as the published models do.
    translation.set("norm_topk_prob", true);
    detect_biases(translation)
}
