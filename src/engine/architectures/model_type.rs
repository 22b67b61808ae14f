//! Lists the transformer families, with the keys and the defaults that each has in `transformers`.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use super::options::{FamilyOptions, non_null};
use crate::{
    error::{Error, Result},
    text::escape_for_terminal,
};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum ModelType {
    Llama,
    Mistral,
    Qwen2,
    Qwen3,
    Qwen3Moe,
    #[serde(rename(deserialize = "qwen3_5_text"))]
    Qwen3_5,
    #[serde(rename(deserialize = "gemma3_text"))]
    Gemma3,
}

impl ModelType {
    pub fn read(json: &Map<String, Value>) -> Result<Self> {
        let model_type = non_null(json, "model_type");
        if let Some(known) = model_type.and_then(|name| Self::deserialize(name).ok()) {
            return Ok(known);
        }
        let name = model_type.or(non_null(json, "architectures")).map_or("(none named)".into(), Value::to_string);
        Err(Error::input(format!("the architecture {} is not supported", escape_for_terminal(&name))).fix(
            "use a model whose model_type is llama, mistral, qwen2, qwen3, qwen3_moe, qwen3_5, qwen3_5_text, gemma3 or \
             gemma3_text, or an RWKV .st or .pth file; or serve this one elsewhere and use `kind: openai`",
        ))
    }

    pub fn options(self) -> FamilyOptions {
        FamilyOptions { own_keys: self.own_keys(), activation_names: self.activation_names() }
    }

    /// Returns the keys that only this family has, separated by whitespace.
    fn own_keys(self) -> &'static str {
        match self {
            Self::Llama | Self::Mistral | Self::Qwen2 | Self::Qwen3 => "",
            Self::Qwen3Moe => {
                "num_experts num_local_experts num_experts_per_tok moe_intermediate_size norm_topk_prob \
                 decoder_sparse_step mlp_only_layers router_aux_loss_coef"
            }
            Self::Qwen3_5 => {
                "linear_conv_kernel_dim linear_key_head_dim linear_value_head_dim linear_num_key_heads \
                 linear_num_value_heads full_attention_interval partial_rotary_factor attn_output_gate \
                 output_gate_type mtp_num_hidden_layers mtp_use_dedicated_embeddings"
            }
            Self::Gemma3 => "query_pre_attn_scalar rope_local_base_freq sliding_window_pattern _sliding_window_pattern",
        }
    }

    /// Returns the names of the activation function that the family's MLP has.
    fn activation_names(self) -> &'static [&'static str] {
        match self {
            Self::Gemma3 => &["gelu_pytorch_tanh", "gelu_new"],
            _ => &["silu", "swish"],
        }
    }

    /// Returns the config with the family's default for each key that is missing or null.
    pub fn with_defaults(self, json: &Map<String, Value>) -> Map<String, Value> {
        let mut completed = json.clone();
        for (key, default) in self.defaults().as_object().into_iter().flatten() {
            if non_null(json, key).is_none() {
                completed.insert(key.clone(), default.clone());
            }
        }
        completed
    }

    fn defaults(self) -> Value {
        match self {
            Self::Llama => json!({"max_position_embeddings": 2048}),
            Self::Mistral => json!({"max_position_embeddings": 131_072}),
            Self::Qwen2 => json!({"max_position_embeddings": 32_768}),
            Self::Qwen3 => json!({"max_position_embeddings": 32_768, "head_dim": 128}),
            Self::Qwen3Moe => json!({"max_position_embeddings": 32_768, "num_key_value_heads": 4}),
            Self::Qwen3_5 => json!({
                "vocab_size": 248_320,
                "hidden_size": 4096,
                "intermediate_size": 12_288,
                "num_hidden_layers": 32,
                "num_attention_heads": 16,
                "num_key_value_heads": 4,
                "head_dim": 256,
                "max_position_embeddings": 32_768,
                "partial_rotary_factor": 0.25,
                "full_attention_interval": 4,
                "linear_conv_kernel_dim": 4,
                "linear_key_head_dim": 128,
                "linear_value_head_dim": 128,
                "linear_num_key_heads": 16,
                "linear_num_value_heads": 32,
            }),
            // The multimodal checkpoints leave out every size that has its default value.
            Self::Gemma3 => json!({
                "vocab_size": 262_208,
                "hidden_size": 2304,
                "intermediate_size": 9216,
                "num_hidden_layers": 26,
                "num_attention_heads": 8,
                "num_key_value_heads": 4,
                "head_dim": 256,
                "max_position_embeddings": 131_072,
                "query_pre_attn_scalar": 256,
                "tie_word_embeddings": true,
                "eos_token_id": 1,
            }),
        }
    }
}
