//! Defines a request's sampling parameters, and checks their ranges.

use crate::error::{Error, Result};

/// How tokens are chosen. The default is greedy.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Sampling {
    /// The logits are divided by this. Zero means greedy.
    pub temperature: f32,
    /// Only this many of the likeliest tokens are kept.
    pub top_k: Option<usize>,
    /// After `top_k`, the fewest likeliest tokens that hold this share of the probability are kept.
    pub top_p: Option<f32>,
    /// After `top_p`, the tokens that have at least this share of the likeliest token's probability are kept.
    pub min_p: f32,
    /// After `min_p`, the tokens are ranked by how near their surprisal is to the entropy. The fewest first ones that
    /// hold this share of the remaining probability are kept.
    pub typical_p: Option<f32>,
    /// For tokens in the prompt or the output, a positive logit is divided by this and a negative one is multiplied.
    pub repetition_penalty: Option<f32>,
    /// This is subtracted from the logit of each token that is in the output.
    pub presence_penalty: f32,
    /// This is subtracted from a token's logit once for each time that it is in the output.
    pub frequency_penalty: f32,
    /// Each bias is added to the logit of its token id, before the penalties.
    pub logit_bias: Vec<(u32, f32)>,
    /// The same seed gives the same draws, whatever else the engine is doing.
    pub seed: u64,
}

impl Sampling {
    /// Returns an error that names the first parameter that is out of range.
    /// The token ids of `logit_bias` are checked with the rest of the request, where the vocabulary is known.
    pub(in crate::engine) fn check(&self) -> Result<()> {
        if !self.temperature.is_finite() || self.temperature < 0.0 {
            return Err(out_of_range("temperature", "0 or more"));
        }
        if self.top_k == Some(0) {
            return Err(out_of_range("top_k", "1 or more"));
        }
        check_share("top_p", self.top_p)?;
        if !(0.0..=1.0).contains(&self.min_p) {
            return Err(out_of_range("min_p", "from 0 to 1"));
        }
        check_share("typical_p", self.typical_p)?;
        if self.repetition_penalty.is_some_and(|penalty| !(0.01..=100.0).contains(&penalty)) {
            return Err(out_of_range("repetition_penalty", "from 0.01 to 100"));
        }
        check_logit_offset("presence_penalty", self.presence_penalty)?;
        check_logit_offset("frequency_penalty", self.frequency_penalty)?;
        for &(_, bias) in &self.logit_bias {
            check_logit_offset("logit_bias", bias)?;
        }
        Ok(())
    }

    pub(super) fn is_greedy(&self) -> bool {
        self.temperature == 0.0
    }

    pub(super) fn has_bias_or_penalty(&self) -> bool {
        self.repetition_penalty.is_some_and(|penalty| penalty != 1.0)
            || self.presence_penalty != 0.0
            || self.frequency_penalty != 0.0
            || !self.logit_bias.is_empty()
    }
}

fn check_share(name: &str, share: Option<f32>) -> Result<()> {
    let is_valid = share.is_none_or(|share| share > 0.0 && share <= 1.0);
    if is_valid { Ok(()) } else { Err(out_of_range(name, "above 0 and at most 1")) }
}

fn check_logit_offset(name: &str, offset: f32) -> Result<()> {
    let is_valid = (-100.0..=100.0).contains(&offset);
    if is_valid { Ok(()) } else { Err(out_of_range(name, "from -100 to 100")) }
}

fn out_of_range(name: &str, range: &str) -> Error {
    Error::input(format!("{name} is out of range")).fix(format!("use a value that is {range}"))
}
