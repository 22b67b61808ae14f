//! Tests how Qwen3.5's config is read.

use serde_json::{Value, json};

use crate::{engine::architectures::ModelConfig, error::Result};

fn parse_with(overrides: Value) -> Result<ModelConfig> {
    let mut config = json!({"model_type": "qwen3_5_text", "num_hidden_layers": 2});
    config.as_object_mut().unwrap().extend(overrides.as_object().unwrap().clone());
    ModelConfig::parse(config.as_object().unwrap())
}

#[test]
fn a_quarter_of_each_head_is_rotated_unless_the_config_says_otherwise() {
    for (overrides, rotated_size) in [
        (json!({}), 64),
        (json!({"partial_rotary_factor": 1}), 256),
        (json!({"partial_rotary_factor": 0.25, "rope_parameters": {"partial_rotary_factor": 0.5}}), 128),
    ] {
        assert_eq!(parse_with(overrides).unwrap().rope.rotated_size(256), rotated_size);
    }
}

#[test]
fn an_option_that_is_not_implemented_is_rejected_by_name() {
    let with_linear_layer = json!(["linear_attention", "full_attention"]);
    for (name, overrides) in [
        ("qwen3_5_moe", json!({"model_type": "qwen3_5_moe", "text_config": {}})),
        ("qwen3_5_moe_text", json!({"model_type": "qwen3_5_moe_text"})),
        ("num_experts", json!({"num_experts": 8})),
        ("attn_output_gate", json!({"attn_output_gate": false})),
        ("output_gate_type", json!({"output_gate_type": "sigmoid"})),
        ("hidden_act", json!({"hidden_act": "gelu"})),
        ("sliding_window", json!({"sliding_window": 9})),
        ("layer_types", json!({"layer_types": ["sliding_attention", "full_attention"]})),
        ("layer_types", json!({"model_type": "gemma3_text", "layer_types": with_linear_layer})),
        ("full_attention_interval", json!({"full_attention_interval": 0})),
        ("partial_rotary_factor", json!({"partial_rotary_factor": 2})),
        ("partial_rotary_factor", json!({"head_dim": 12})),
        ("linear_conv_kernel_dim", json!({"linear_conv_kernel_dim": 1})),
        ("linear_key_head_dim", json!({"linear_key_head_dim": 6})),
        ("linear_value_head_dim", json!({"linear_value_head_dim": 512})),
        ("linear_num_key_heads", json!({"linear_num_key_heads": 0})),
        ("linear_num_value_heads", json!({"linear_num_value_heads": 24})),
    ] {
        assert!(parse_with(overrides).err().unwrap().to_string().contains(name), "{name}");
    }
}
