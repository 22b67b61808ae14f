//! Reads the settings of rotary position embeddings (RoPE) from a `config.json`, and computes their frequencies.

use std::f32::consts::TAU;

use serde_json::{Map, Value};

use super::{
    options::{ROPE_KEYS, non_null, unsupported},
    rope_options::RopeOptions,
    sliding_window::LayerType,
    yarn::{YARN_KEYS, Yarn},
};
use crate::{engine::program::RopeTable, error::Result};

const DEFAULT_THETA: f32 = 10_000.0;
const DEFAULT_GEMMA3_GLOBAL_THETA: f32 = 1_000_000.0;

/// In Gemma 3, `rope_parameters` has a section under each of these keys.
const FULL_SECTION: &str = "full_attention";
const SLIDING_SECTION: &str = "sliding_attention";

const PARTIAL_FACTOR_KEY: &str = "partial_rotary_factor";
/// These keys divide the frequencies among an image's axes. Text has one position on all three, so they change nothing.
const MULTIMODAL_KEYS: [&str; 2] = ["mrope_section", "mrope_interleaved"];

#[derive(Debug, Default, PartialEq)]
pub(super) struct RopeConfig {
    theta: f32,
    /// If this is set, only so many elements at the start of each head are rotated.
    rotated_size: Option<usize>,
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
    Yarn(Yarn),
}

impl RopeConfig {
    /// Reads `rope_parameters`, or the older `rope_theta` and `rope_scaling`.
    pub fn parse(config: &Map<String, Value>) -> Result<Self> {
        let sections = ROPE_KEYS.into_iter().filter_map(|key| config.get(key)?.as_object()).collect();
        Self::from_options(&RopeOptions { sections, top_level: config }, "rope_theta", DEFAULT_THETA)
    }

    /// Reads the settings of Qwen3.5, which may rotate only a part of each head.
    pub fn parse_partial(config: &Map<String, Value>, head_dim: usize) -> Result<Self> {
        let mut config = config.clone();
        let mut factor = config.remove(PARTIAL_FACTOR_KEY).unwrap_or(1.into());
        for key in ROPE_KEYS.into_iter().rev() {
            let Some(Value::Object(section)) = config.get_mut(key) else { continue };
            section.retain(|key, value| !value.is_null() && !MULTIMODAL_KEYS.contains(&key.as_str()));
            factor = section.remove(PARTIAL_FACTOR_KEY).unwrap_or(factor);
        }

        let rotated_size = factor.as_f64().map_or(0, |factor| (head_dim as f64 * factor) as usize);
        if !(2..=head_dim).contains(&rotated_size) || !rotated_size.is_multiple_of(2) {
            return Err(unsupported(PARTIAL_FACTOR_KEY, &factor)
                .fix("use a model that rotates an even number of each head's elements"));
        }
        Ok(Self { rotated_size: Some(rotated_size), ..Self::parse(&config)? })
    }

    /// Reads the settings that Gemma 3 has for one type of layer.
    ///
    /// In the older form, `rope_theta` and `rope_scaling` concern only the layers with full attention, and the others
    /// have `rope_local_base_freq`.
    pub fn parse_for(config: &Map<String, Value>, layer_type: LayerType) -> Result<Self> {
        let by_layer_type = config.get("rope_parameters").and_then(Value::as_object);
        for (key, value) in by_layer_type.into_iter().flatten() {
            let is_section = (key == FULL_SECTION || key == SLIDING_SECTION) && value.is_object();
            if !is_section && !value.is_null() {
                return Err(unsupported(&format!("rope_parameters.{key}"), value));
            }
        }
        let section = |name: &str| by_layer_type?.get(name)?.as_object();

        if layer_type == LayerType::SlidingAttention {
            let sections = section(SLIDING_SECTION).into_iter().collect();
            return Self::from_options(
                &RopeOptions { sections, top_level: config },
                "rope_local_base_freq",
                DEFAULT_THETA,
            );
        }
        let scaling = config.get("rope_scaling").and_then(Value::as_object);
        let sections = scaling.into_iter().chain(section(FULL_SECTION)).collect();
        Self::from_options(&RopeOptions { sections, top_level: config }, "rope_theta", DEFAULT_GEMMA3_GLOBAL_THETA)
    }

    /// `theta_key` is the top-level key that holds the base if no section has it.
    fn from_options(options: &RopeOptions, theta_key: &str, default_theta: f32) -> Result<Self> {
        if let Some(factor) = options.get("partial_rotary_factor").filter(|factor| factor.as_f64() != Some(1.0)) {
            return Err(unsupported("partial_rotary_factor", factor));
        }
        let scaling = RopeScaling::parse(options)?;
        for (key, value) in options.sections.iter().copied().flatten() {
            if !value.is_null() && !scaling.is_known_key(key) {
                return Err(unsupported(key, value));
            }
        }
        let is_theta_in_section = options.sections.iter().any(|section| non_null(section, "rope_theta").is_some());
        let theta_key = if is_theta_in_section { "rope_theta" } else { theta_key };
        let theta = options.optional_positive(theta_key)?.unwrap_or(default_theta);
        Ok(Self { theta, rotated_size: None, scaling })
    }

    /// Returns how many elements at the start of a head are rotated.
    pub fn rotated_size(&self, head_dim: usize) -> usize {
        self.rotated_size.unwrap_or(head_dim)
    }

    /// Returns the table that rotates `head_dim` elements of a head.
    pub fn table(&self, head_dim: usize) -> RopeTable {
        let attention_factor = match &self.scaling {
            RopeScaling::Yarn(yarn) => yarn.attention_factor,
            _ => 1.0,
        };
        let frequencies = (0..head_dim / 2).map(|pair| self.frequency(pair, head_dim)).collect();
        RopeTable { frequencies, attention_factor }
    }

    /// Returns the number of positions to which YaRN extends the model, or zero without YaRN.
    pub fn extended_context(&self) -> usize {
        match &self.scaling {
            RopeScaling::Yarn(yarn) => yarn.extended_context(),
            _ => 0,
        }
    }

    /// Returns the angle, in radians per position, by which one pair of a head's elements is rotated.
    fn frequency(&self, pair: usize, head_dim: usize) -> f32 {
        let frequency = 1.0 / self.theta.powf(2.0 * pair as f32 / head_dim as f32);
        match self.scaling {
            RopeScaling::None => frequency,
            RopeScaling::Linear { factor } => frequency / factor,
            RopeScaling::Llama3 { factor, low_freq_factor, high_freq_factor, original_context } => {
                let rotations = original_context * frequency / TAU;
                let smooth = ((rotations - low_freq_factor) / (high_freq_factor - low_freq_factor)).clamp(0.0, 1.0);
                (1.0 - smooth) * frequency / factor + smooth * frequency
            }
            RopeScaling::Yarn(ref yarn) => frequency * yarn.frequency_scale(pair, head_dim, self.theta),
        }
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
            Some("yarn") => Ok(Self::Yarn(Yarn::parse(options)?)),
            _ => Err(unsupported("rope_type", rope_type)),
        }
    }

    /// Returns whether a key of a RoPE section has a meaning under this kind of scaling.
    fn is_known_key(&self, key: &str) -> bool {
        match key {
            "rope_type" | "type" | "rope_theta" | "partial_rotary_factor" => true,
            "factor" => *self != Self::None,
            "low_freq_factor" | "high_freq_factor" => matches!(self, Self::Llama3 { .. }),
            "original_max_position_embeddings" => matches!(self, Self::Llama3 { .. } | Self::Yarn(_)),
            _ => matches!(self, Self::Yarn(_)) && YARN_KEYS.contains(&key),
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
            assert_eq!(RopeConfig::parse(config.as_object().unwrap()).unwrap().table(4).frequencies, [0.5, 0.05]);
        }
    }
}
