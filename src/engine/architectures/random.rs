//! The shapes of `model_path: random:…`, whose weights are made up: any model's cost, without its download.

use serde_json::json;

use super::{
    Architecture, ModelConfig,
    rwkv::{Ranks, RwkvShape, Version},
};
use crate::{
    error::{Error, Result},
    text::printable,
};

pub(in crate::engine) const PREFIX: &str = "random:";

const SIZES: [&str; 6] = ["layers", "hidden", "intermediate", "heads", "kv_heads", "vocabulary"];
const LARGEST: [usize; 6] = [1024, 1 << 16, 1 << 18, 1024, 1024, 1 << 20];

/// SmolLM2, Llama 3.2, Mistral and Llama 3.1; and RWKV-7, which has no KV heads.
const PRESETS: &[(&str, [usize; 6])] = &[
    ("135m", [30, 576, 1536, 9, 3, 49_152]),
    ("1b", [16, 2048, 8192, 32, 8, 128_256]),
    ("7b", [32, 4096, 14_336, 32, 8, 32_000]),
    ("8b", [32, 4096, 14_336, 32, 8, 128_256]),
    ("rwkv7-0.1b", [12, 768, 3072, 12, 0, 65_536]),
    ("rwkv7-1.5b", [24, 2048, 8192, 32, 0, 65_536]),
    ("rwkv7-7b", [32, 4096, 16_384, 64, 0, 65_536]),
];

impl Architecture {
    /// Reads a preset and changes to it, such as `7b,layers=4`.
    pub fn random(text: &str) -> Result<Self> {
        let wrong = |part: &str| {
            let (presets, sizes) =
                (PRESETS.iter().map(|preset| preset.0).collect::<Vec<_>>().join(", "), SIZES.join(", "));
            Error::input(format!("`{}` is no shape of a random model", printable(part)))
                .fix(format!("name one of {presets}; change it as in `random:7b,layers=4`, with any of {sizes}"))
        };
        let mut parts = text.split(',').map(str::trim);
        let name = parts.next().unwrap_or_default();
        let mut sizes = PRESETS.iter().find(|preset| preset.0.eq_ignore_ascii_case(name)).ok_or_else(|| wrong(name))?.1;
        for part in parts {
            let change = part.split_once('=').and_then(|(key, size)| {
                let index = SIZES.iter().position(|known| *known == key).filter(|&index| sizes[index] > 0)?;
                Some((index, size.parse().ok().filter(|size| (1..=LARGEST[index]).contains(size))?))
            });
            let (index, size) = change.ok_or_else(|| wrong(part))?;
            sizes[index] = size;
        }
        let [layers, width, inner, heads, kv_heads, vocabulary] = sizes;
        if !width.is_multiple_of(heads) {
            return Err(wrong(text).fix("make `hidden` a multiple of `heads`"));
        }
        if kv_heads == 0 {
            // The trainer's own rule, in multiples of 32.
            let rank = |factor: f64, power| ((factor * (width as f64).powf(power) / 32.0).round() as usize).max(1) * 32;
            let ranks = Ranks {
                mix: 0,
                decay: rank(1.8, 0.5),
                rate: rank(1.8, 0.5),
                value: rank(1.3, 0.5),
                gate: rank(0.6, 0.8),
            };
            return Ok(Self::Rwkv(RwkvShape {
                version: Version::V7,
                layers,
                width,
                inner,
                vocabulary,
                head_size: width / heads,
                ranks,
            }));
        }
        let config = json!({
            "model_type": "llama", "num_hidden_layers": layers, "hidden_size": width, "intermediate_size": inner,
            "num_attention_heads": heads, "num_key_value_heads": kv_heads, "vocab_size": vocabulary,
            "max_position_embeddings": 8192,
        });
        let parsed = ModelConfig::parse(config.as_object().expect("written as an object"));
        Ok(Self::Transformer(parsed.map_err(|error| error.fix("choose other sizes"))?.0))
    }
}
