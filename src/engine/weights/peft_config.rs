//! Reads a PEFT adapter's `adapter_config.json`, and rejects the options that plain LoRA cannot express.

use std::path::Path;

use serde_json::{Map, Value};

use crate::{
    error::{Error, Result},
    text::{escape_for_terminal, excerpt, file},
};

/// Setting any of these options makes an adapter more than `W += scale · B·A`.
const UNSUPPORTED_OPTIONS: &[&str] = &[
    "use_dora",
    "use_qalora",
    "use_bdlora",
    "fan_in_fan_out",
    "lora_bias",
    "alpha_pattern",
    "layer_replication",
    "alora_invocation_tokens",
    "trainable_token_indices",
    "target_parameters",
    "loftq_config",
    "arrow_config",
    "corda_config",
    "kasa_config",
    "monteclora_config",
    "velora_config",
];

#[derive(Default)]
pub(super) struct PeftConfig {
    pub lora_alpha: Option<f32>,
    /// Rank-stabilized LoRA divides alpha by the square root of the rank instead of by the rank.
    pub use_rslora: bool,
}

impl PeftConfig {
    pub fn read(path: &Path) -> Result<Self> {
        let options: Map<String, Value> = file::read_json(path)?;
        if let Some((key, value)) = options.iter().find(|(key, value)| is_unsupported(key, value)) {
            let value = escape_for_terminal(&excerpt(&value.to_string(), 80));
            return Err(Error::input(format!("{}: {key} = {value} is not supported", path.display()))
                .fix("merge the adapter into the model with PEFT's merge_and_unload, and load the result"));
        }
        Ok(Self {
            lora_alpha: options.get("lora_alpha").and_then(Value::as_f64).map(|alpha| alpha as f32),
            use_rslora: options.get("use_rslora") == Some(&Value::Bool(true)),
        })
    }
}

fn is_unsupported(key: &str, value: &Value) -> bool {
    match (key, value) {
        (_, Value::Null | Value::Bool(false)) => false,
        (_, Value::Object(entries)) if entries.is_empty() => false,
        ("peft_type", _) => value != "LORA",
        ("lora_alpha", _) => !value.is_number(),
        // The other initializations change the base model's own weights.
        ("init_lora_weights", Value::String(name)) => !matches!(name.as_str(), "gaussian" | "eva" | "orthogonal"),
        _ => UNSUPPORTED_OPTIONS.contains(&key),
    }
}
