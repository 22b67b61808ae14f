//! Parses `model_path: random:…`, which gives random weights of any size and so a model's cost without its download.

use serde_json::{Value, json};

use super::{
    Architecture, ModelConfig,
    rwkv::{Ranks, RwkvShape, Version},
};
use crate::{
    error::{Error, Result},
    text::escape_for_terminal,
};

const MAX_POSITION_EMBEDDINGS: usize = 8192;
const SIZE_KEYS: &str = "layers, hidden, intermediate, heads, kv_heads, vocabulary, experts";

#[derive(Clone, Copy)]
enum Family {
    Llama,
    Gemma3 {
        head_dim: usize,
        window: usize,
    },
    /// `Sizes::intermediate` is that of one expert.
    Qwen3Moe {
        experts: usize,
    },
    /// Only the number of value heads in linear attention differs between the released models.
    Qwen3_5 {
        value_heads: usize,
    },
    Rwkv7,
}

#[derive(Clone, Copy)]
struct Sizes {
    family: Family,
    layers: usize,
    hidden: usize,
    intermediate: usize,
    heads: usize,
    /// A transformer has KV heads, and RWKV-7 has none.
    kv_heads: Option<usize>,
    vocabulary: usize,
}

/// The first four have the sizes of SmolLM2, Llama 3.2, Mistral and Llama 3.1, in that order.
#[rustfmt::skip]
const PRESETS: &[(&str, Sizes)] = &[
    ("135m",          Sizes { layers: 30, hidden: 576,  intermediate: 1536,  heads: 9,  kv_heads: Some(3),  vocabulary: 49152,  family: Family::Llama }),
    ("1b",            Sizes { layers: 16, hidden: 2048, intermediate: 8192,  heads: 32, kv_heads: Some(8),  vocabulary: 128256, family: Family::Llama }),
    ("7b",            Sizes { layers: 32, hidden: 4096, intermediate: 14336, heads: 32, kv_heads: Some(8),  vocabulary: 32000,  family: Family::Llama }),
    ("8b",            Sizes { layers: 32, hidden: 4096, intermediate: 14336, heads: 32, kv_heads: Some(8),  vocabulary: 128256, family: Family::Llama }),
    ("gemma3-1b",     Sizes { layers: 26, hidden: 1152, intermediate: 6912,  heads: 4,  kv_heads: Some(1),  vocabulary: 262144, family: Family::Gemma3 { head_dim: 256, window: 512 } }),
    ("gemma3-4b",     Sizes { layers: 34, hidden: 2560, intermediate: 10240, heads: 8,  kv_heads: Some(4),  vocabulary: 262208, family: Family::Gemma3 { head_dim: 256, window: 1024 } }),
    ("gemma3-27b",    Sizes { layers: 62, hidden: 5376, intermediate: 21504, heads: 32, kv_heads: Some(16), vocabulary: 262208, family: Family::Gemma3 { head_dim: 128, window: 1024 } }),
    ("qwen3-30b-a3b", Sizes { layers: 48, hidden: 2048, intermediate: 768,   heads: 32, kv_heads: Some(4),  vocabulary: 151936, family: Family::Qwen3Moe { experts: 128 } }),
    ("qwen3.5-0.8b",  Sizes { layers: 24, hidden: 1024, intermediate: 3584,  heads: 8,  kv_heads: Some(2),  vocabulary: 248320, family: Family::Qwen3_5 { value_heads: 16 } }),
    ("qwen3.5-9b",    Sizes { layers: 32, hidden: 4096, intermediate: 12288, heads: 16, kv_heads: Some(4),  vocabulary: 248320, family: Family::Qwen3_5 { value_heads: 32 } }),
    ("qwen3.5-27b",   Sizes { layers: 64, hidden: 5120, intermediate: 17408, heads: 24, kv_heads: Some(4),  vocabulary: 248320, family: Family::Qwen3_5 { value_heads: 48 } }),
    ("rwkv7-0.1b",    Sizes { layers: 12, hidden: 768,  intermediate: 3072,  heads: 12, kv_heads: None,     vocabulary: 65536,  family: Family::Rwkv7 }),
    ("rwkv7-1.5b",    Sizes { layers: 24, hidden: 2048, intermediate: 8192,  heads: 32, kv_heads: None,     vocabulary: 65536,  family: Family::Rwkv7 }),
    ("rwkv7-7b",      Sizes { layers: 32, hidden: 4096, intermediate: 16384, heads: 64, kv_heads: None,     vocabulary: 65536,  family: Family::Rwkv7 }),
];

/// Parses the name of a preset and any overrides of its sizes, such as `7b,layers=4`.
pub(in crate::engine) fn parse_random_model(text: &str) -> Result<Architecture> {
    let mut parts = text.split(',').map(str::trim);
    let preset_name = parts.next().unwrap_or_default();
    let Some(&(_, mut sizes)) = PRESETS.iter().find(|(name, _)| name.eq_ignore_ascii_case(preset_name)) else {
        return Err(invalid_shape(preset_name));
    };
    for assignment in parts {
        sizes = sizes.with_override(assignment).ok_or_else(|| invalid_shape(assignment))?;
    }
    let divides_hidden_into_heads = matches!(sizes.family, Family::Llama | Family::Rwkv7);
    if divides_hidden_into_heads && !sizes.hidden.is_multiple_of(sizes.heads) {
        return Err(invalid_shape(text).fix("make `hidden` a multiple of `heads`"));
    }
    let family_options = match sizes.family {
        Family::Rwkv7 => return Ok(Architecture::Rwkv(sizes.rwkv7_shape())),
        Family::Llama => json!({"model_type": "llama"}),
        Family::Gemma3 { head_dim, window } => {
            json!({"model_type": "gemma3_text", "head_dim": head_dim, "sliding_window": window})
        }
        Family::Qwen3_5 { value_heads } => json!({"model_type": "qwen3_5_text", "linear_num_value_heads": value_heads}),
        Family::Qwen3Moe { experts } => json!({
            "model_type": "qwen3_moe",
            "head_dim": 128,
            "num_experts": experts,
            "num_experts_per_tok": 8,
            "moe_intermediate_size": sizes.intermediate,
            "norm_topk_prob": true,
        }),
    };
    Ok(Architecture::Transformer(Box::new(sizes.transformer_config(&family_options)?)))
}

impl Sizes {
    /// Applies `key=value`. Returns `None` if the preset has no such size or the value is out of range.
    fn with_override(mut self, assignment: &str) -> Option<Self> {
        let (key, value) = assignment.split_once('=')?;
        let value_up_to = |max: usize| value.parse().ok().filter(|size| (1..=max).contains(size));
        match key {
            "layers" => self.layers = value_up_to(1024)?,
            "hidden" => self.hidden = value_up_to(1 << 16)?,
            "intermediate" => self.intermediate = value_up_to(1 << 18)?,
            "heads" => self.heads = value_up_to(1024)?,
            "kv_heads" if self.kv_heads.is_some() => self.kv_heads = Some(value_up_to(1024)?),
            "vocabulary" => self.vocabulary = value_up_to(1 << 20)?,
            "experts" if matches!(self.family, Family::Qwen3Moe { .. }) => {
                self.family = Family::Qwen3Moe { experts: value_up_to(1024)? };
            }
            _ => return None,
        }
        Some(self)
    }

    fn transformer_config(self, family_options: &Value) -> Result<ModelConfig> {
        let sizes = json!({
            "num_hidden_layers": self.layers,
            "hidden_size": self.hidden,
            "intermediate_size": self.intermediate,
            "num_attention_heads": self.heads,
            "num_key_value_heads": self.kv_heads,
            "vocab_size": self.vocabulary,
            "max_position_embeddings": MAX_POSITION_EMBEDDINGS,
        });
        let config = [&sizes, family_options].into_iter().filter_map(Value::as_object).flat_map(Clone::clone).collect();
        ModelConfig::parse(&config).map_err(|error| error.fix("choose other sizes"))
    }

    fn rwkv7_shape(self) -> RwkvShape {
        // RWKV-7's trainer uses `factor * hidden ^ exponent` as a rank, rounded to a multiple of 32.
        const RANK_STEP: usize = 32;
        let rank = |factor: f64, exponent: f64| {
            let steps = (factor * (self.hidden as f64).powf(exponent) / RANK_STEP as f64).round() as usize;
            steps.max(1) * RANK_STEP
        };
        let ranks = Ranks {
            mix: 0,
            decay: rank(1.8, 0.5),
            learning_rate: rank(1.8, 0.5),
            value: rank(1.3, 0.5),
            gate: rank(0.6, 0.8),
        };
        RwkvShape {
            version: Version::V7,
            layers: self.layers,
            hidden_size: self.hidden,
            intermediate_size: self.intermediate,
            vocab_size: self.vocabulary,
            head_size: self.hidden / self.heads,
            ranks,
        }
    }
}

fn invalid_shape(text: &str) -> Error {
    let presets = PRESETS.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
    Error::input(format!("`{}` is no shape of a random model", escape_for_terminal(text)))
        .fix(format!("name one of {presets}; change it as in `random:7b,layers=4`, with any of {SIZE_KEYS}"))
}
