//! Reads the settings of rotary position embeddings (RoPE) from a `config.json`, and computes their frequencies.

use std::f32::consts::TAU;

use serde_json::{Map, Value};

use super::options::{ROPE_KEYS, malformed, unsupported};
use crate::error::Result;

const DEFAULT_THETA: f32 = 10_000.0;

#[derive(Debug, Default, PartialEq)]
pub(super) struct RopeConfig {
    theta: f32,
    scaling: RopeScaling,
}

#[derive(Debug, Default, PartialEq)]
enum RopeScaling {
    #[default]
    None,
    Linear {
        factor: f32,
    },
    /// Llama 3 divides the low frequencies by `factor`, keeps the high ones, and interpolates between the two.
    Llama3 {
        factor: f32,
        low_freq_factor: f32,
        high_freq_factor: f32,
        original_context: f32,
    },
}

impl RopeConfig {
    /// Reads `rope_parameters`, or the older `rope_theta` and `rope_scaling`.
    pub fn parse(config: &Map<String, Value>) -> Result<Self> {
        let options = RopeOptions::new(config);
        if let Some(factor) = options.get("partial_rotary_factor").filter(|factor| factor.as_f64() != Some(1.0)) {
            return Err(unsupported("partial_rotary_factor", factor));
        }
        let scaling = RopeScaling::parse(&options)?;
        for (key, value) in options.sections.iter().copied().flatten() {
            if !value.is_null() && !scaling.is_known_key(key) {
                return Err(unsupported(key, value));
            }
        }
        let theta = if options.get("rope_theta").is_some() { options.positive("rope_theta")? } else { DEFAULT_THETA };
        Ok(Self { theta, scaling })
    }

    /// Returns the angle, in radians per position, by which each pair of a head's elements is rotated.
    pub fn frequencies(&self, head_dim: usize) -> Vec<f32> {
        let unscaled = (0..head_dim / 2).map(|pair| 1.0 / self.theta.powf(2.0 * pair as f32 / head_dim as f32));
        unscaled.map(|frequency| self.scaling.apply(frequency)).collect()
    }
}

impl RopeScaling {
    fn parse(options: &RopeOptions) -> Result<Self> {
        let Some(rope_type) = options.get("rope_type").or(options.get("type")) else { return Ok(Self::None) };
        match rope_type.as_str() {
            Some("default") => Ok(Self::None),
            Some("linear") => Ok(Self::Linear { factor: options.positive("factor")? }),
            Some("llama3") => Ok(Self::Llama3 {
                factor: options.positive("factor")?,
                low_freq_factor: options.positive("low_freq_factor")?,
                high_freq_factor: options.positive("high_freq_factor")?,
                original_context: options.positive("original_max_position_embeddings")?,
            }),
            _ => Err(unsupported("rope_type", rope_type)),
        }
    }

    /// Returns whether a key of a RoPE section has a meaning under this kind of scaling.
    fn is_known_key(&self, key: &str) -> bool {
        match key {
            "rope_type" | "type" | "rope_theta" | "partial_rotary_factor" => true,
            "factor" => *self != Self::None,
            "low_freq_factor" | "high_freq_factor" | "original_max_position_embeddings" => {
                matches!(self, Self::Llama3 { .. })
            }
            _ => false,
        }
    }

    fn apply(&self, frequency: f32) -> f32 {
        match *self {
            Self::None => frequency,
            Self::Linear { factor } => frequency / factor,
            Self::Llama3 { factor, low_freq_factor, high_freq_factor, original_context } => {
                let rotations = original_context * frequency / TAU;
                let smooth = ((rotations - low_freq_factor) / (high_freq_factor - low_freq_factor)).clamp(0.0, 1.0);
                (1.0 - smooth) * frequency / factor + smooth * frequency
            }
        }
    }
}

/// Looks up RoPE's options in the config's RoPE sections, and then at its top level.
struct RopeOptions<'a> {
    sections: Vec<&'a Map<String, Value>>,
    top_level: &'a Map<String, Value>,
}

impl<'a> RopeOptions<'a> {
    fn new(config: &'a Map<String, Value>) -> Self {
        let sections = ROPE_KEYS.into_iter().filter_map(|key| config.get(key)?.as_object()).collect();
        Self { sections, top_level: config }
    }

    fn get(&self, key: &str) -> Option<&'a Value> {
        let objects = self.sections.iter().copied().chain([self.top_level]);
        objects.filter_map(|object| object.get(key)).find(|value| !value.is_null())
    }

    fn positive(&self, key: &str) -> Result<f32> {
        match self.get(key).and_then(Value::as_f64) {
            Some(value) if value > 0.0 => Ok(value as f32),
            _ => Err(malformed(format!("RoPE needs a positive {key}"))),
        }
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
