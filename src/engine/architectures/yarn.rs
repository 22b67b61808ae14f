//! Implements YaRN (arXiv 2309.00071), which scales RoPE to a context `factor` times as long as the trained one.
//!
//! A pair of elements that turns many times within the original context keeps its frequency. One that turns less than
//! once has it divided by `factor`, and those between the two get a blend.

use std::f64::consts::TAU;

use super::{
    options::{malformed, unsupported},
    rope_options::RopeOptions,
};
use crate::error::Result;

/// The keys of a RoPE section that only YaRN has.
pub(super) const YARN_KEYS: [&str; 7] =
    ["attention_factor", "attn_factor", "beta_fast", "beta_slow", "mscale", "mscale_all_dim", "truncate"];

const DEFAULT_BETA_FAST: f32 = 32.0;
const DEFAULT_BETA_SLOW: f32 = 1.0;
/// A blend over no pairs gets this width, which avoids a division by zero.
const EMPTY_BLEND_WIDTH: f64 = 0.001;

#[derive(Debug, PartialEq)]
pub(super) struct Yarn {
    factor: f32,
    original_context: f32,
    /// A pair that turns more often than this within the original context keeps its frequency.
    beta_fast: f32,
    /// A pair that turns less often than this is scaled in full.
    beta_slow: f32,
    /// Whether the blend starts and ends at whole pairs.
    truncate: bool,
    /// The queries and the keys are both multiplied by this number.
    pub attention_factor: f32,
}

impl Yarn {
    pub fn parse(options: &RopeOptions) -> Result<Self> {
        let factor = options.positive("factor")?;
        let original_context = match options.optional_positive("original_max_position_embeddings")? {
            Some(original_context) => original_context,
            None => options.positive("max_position_embeddings")?,
        };
        let beta_fast = options.optional_positive("beta_fast")?.unwrap_or(DEFAULT_BETA_FAST);
        let beta_slow = options.optional_positive("beta_slow")?.unwrap_or(DEFAULT_BETA_SLOW);
        if beta_fast < beta_slow {
            return Err(malformed("YaRN's beta_fast is less than its beta_slow"));
        }
        let truncate = match options.get("truncate") {
            Some(value) => value.as_bool().ok_or_else(|| unsupported("truncate", value))?,
            None => true,
        };
        // As in vLLM, `attn_factor` multiplies the attention factor.
        let multiplier = options.optional_positive("attn_factor")?.unwrap_or(1.0);
        let attention_factor = multiplier * attention_factor(options, factor)?;
        Ok(Self { factor, original_context, beta_fast, beta_slow, truncate, attention_factor })
    }

    pub fn extended_context(&self) -> usize {
        (f64::from(self.original_context) * f64::from(self.factor)).round() as usize
    }

    /// Returns the number by which a pair's frequency is multiplied, from 1 down to `1 / factor`.
    pub fn frequency_scale(&self, pair: usize, head_dim: usize, theta: f32) -> f32 {
        let pair_that_turns = |turns: f32| {
            let positions_per_radian = f64::from(self.original_context) / (f64::from(turns) * TAU);
            head_dim as f64 * positions_per_radian.ln() / (2.0 * f64::from(theta).ln())
        };
        let mut start = pair_that_turns(self.beta_fast).max(0.0);
        let mut end = pair_that_turns(self.beta_slow).min(head_dim as f64 - 1.0);
        if self.truncate {
            start = start.floor();
            end = end.ceil();
        }
        let width = if end == start { EMPTY_BLEND_WIDTH } else { end - start };
        let scaled_share = ((pair as f64 - start) / width).clamp(0.0, 1.0) as f32;
        1.0 - scaled_share + scaled_share / self.factor
    }
}

/// Returns the config's own attention factor, or else the one that the paper recommends.
fn attention_factor(options: &RopeOptions, factor: f32) -> Result<f32> {
    if let Some(attention_factor) = options.optional_positive("attention_factor")? {
        return Ok(attention_factor);
    }
    let recommended = |mscale: f32| 1.0 + 0.1 * mscale * factor.max(1.0).ln();
    // As in `transformers`, these two keys count only together.
    let mscale = options.optional_positive("mscale")?;
    let mscale_all_dim = options.optional_positive("mscale_all_dim")?;
    Ok(match mscale.zip(mscale_all_dim) {
        Some((mscale, mscale_all_dim)) => recommended(mscale) / recommended(mscale_all_dim),
        None => recommended(1.0),
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::engine::architectures::rope::RopeConfig;

    /// The expected numbers follow from the formulas in `transformers` and vLLM.
    #[test]
    fn each_option_changes_the_blend_or_the_attention_factor() {
        const HEAD_DIM: usize = 16;
        const DEFAULT_BLEND: [f32; 5] = [1.0, 0.8125, 0.625, 0.4375, 0.25];
        let unscaled = RopeConfig::parse(&Default::default()).unwrap().table(HEAD_DIM).frequencies;
        for (mut scaling, blend, attention_factor) in [
            (json!({}), DEFAULT_BLEND, 1.13863),
            (json!({"truncate": false}), [1.0, 0.90484, 0.6557, 0.40655, 0.25], 1.13863),
            (json!({"beta_fast": 8, "beta_slow": 4}), [1.0, 1.0, 0.625, 0.25, 0.25], 1.13863),
            (json!({"attention_factor": 1.5}), DEFAULT_BLEND, 1.5),
            (json!({"attn_factor": 0.87825}), DEFAULT_BLEND, 1.0),
            (json!({"mscale": 2, "mscale_all_dim": 1}), DEFAULT_BLEND, 1.12175),
        ] {
            scaling["rope_type"] = "yarn".into();
            scaling["factor"] = 4.into();
            let config = json!({"rope_scaling": scaling, "max_position_embeddings": 4096});
            let table = RopeConfig::parse(config.as_object().unwrap()).unwrap().table(HEAD_DIM);
            assert!((table.attention_factor - attention_factor).abs() < 1e-4, "{config}");
            for (pair, expected) in (2..).zip(blend) {
                assert!((table.frequencies[pair] / unscaled[pair] - expected).abs() < 1e-4, "{config}, pair {pair}");
            }
        }
    }
}
