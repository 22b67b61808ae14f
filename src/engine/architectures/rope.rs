//! The frequencies of rotary position embeddings, from either spelling of their settings.

use std::f32::consts::TAU;

use serde_json::{Map, Value};

use super::options::{malformed, unsupported};
use crate::error::Result;

#[derive(Debug, Default, PartialEq)]
pub(super) struct RopeConfig {
    theta: f32,
    scaling: Scaling,
}

#[derive(Debug, Default, PartialEq)]
enum Scaling {
    #[default]
    None,
    Linear {
        factor: f32,
    },
    /// Slows the long waves by `factor`, keeps the short ones, and blends those between.
    Llama3 {
        factor: f32,
        low: f32,
        high: f32,
        context: f32,
    },
}

impl RopeConfig {
    /// Reads `rope_parameters`, or the older `rope_theta` and `rope_scaling`.
    pub fn parse(config: &Map<String, Value>) -> Result<Self> {
        let block = ["rope_scaling", "rope_parameters"].iter().find_map(|key| config.get(*key)?.as_object());
        let get = |key: &str| {
            let places = [block, config.get("rope_parameters").and_then(Value::as_object), Some(config)];
            places.into_iter().flatten().find_map(|place| place.get(key).filter(|value| !value.is_null()))
        };
        let number = |key: &str| {
            let value = get(key).and_then(Value::as_f64).filter(|&value| value > 0.0);
            value.map(|value| value as f32).ok_or_else(|| malformed(format!("RoPE needs a positive {key}")))
        };
        if let Some(share) = get("partial_rotary_factor").filter(|share| share.as_f64() != Some(1.0)) {
            return Err(unsupported("partial_rotary_factor", share));
        }
        let scaling = match get("rope_type").or(get("type")) {
            None => Scaling::None,
            Some(kind) if kind == "default" => Scaling::None,
            Some(kind) if kind == "linear" => Scaling::Linear { factor: number("factor")? },
            Some(kind) if kind == "llama3" => Scaling::Llama3 {
                factor: number("factor")?,
                low: number("low_freq_factor")?,
                high: number("high_freq_factor")?,
                context: number("original_max_position_embeddings")?,
            },
            Some(kind) => return Err(unsupported("rope_type", kind)),
        };
        let is_read = |key: &str| {
            let of_llama3 = ["low_freq_factor", "high_freq_factor", "original_max_position_embeddings"];
            ["rope_type", "type", "rope_theta", "partial_rotary_factor"].contains(&key)
                || (key == "factor" && scaling != Scaling::None)
                || (of_llama3.contains(&key) && matches!(scaling, Scaling::Llama3 { .. }))
        };
        let blocks = ["rope_scaling", "rope_parameters"].into_iter().filter_map(|key| config.get(key)?.as_object());
        if let Some((key, value)) = blocks.flatten().find(|(key, value)| !value.is_null() && !is_read(key)) {
            return Err(unsupported(key, value));
        }
        Ok(Self { theta: if get("rope_theta").is_some() { number("rope_theta")? } else { 10_000.0 }, scaling })
    }

    pub fn frequencies(&self, head_size: usize) -> Vec<f32> {
        let plain = (0..head_size / 2).map(|pair| 1.0 / self.theta.powf(2.0 * pair as f32 / head_size as f32));
        plain
            .map(|frequency| match self.scaling {
                Scaling::None => frequency,
                Scaling::Linear { factor } => frequency / factor,
                Scaling::Llama3 { factor, low, high, context } => {
                    let turns = context * frequency / TAU;
                    let kept = ((turns - low) / (high - low)).clamp(0.0, 1.0);
                    (1.0 - kept) * frequency / factor + kept * frequency
                }
            })
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn both_spellings_give_the_same_frequencies() {
        for config in [
            json!({"rope_theta": 100, "rope_scaling": {"type": "linear", "factor": 2}}),
            json!({"rope_parameters": {"rope_theta": 100, "rope_type": "linear", "factor": 2}}),
        ] {
            assert_eq!(RopeConfig::parse(config.as_object().unwrap()).unwrap().frequencies(4), [0.5, 0.05]);
        }
    }
}
