//! Defines the distributions of prompt and output lengths, and the part of a length that prompts share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::Count;
use crate::{document::Problem, random::stable_exp};

const MAX_TOKENS: u32 = 16_777_216;

/// A normal distribution without `min` or `max` is cut off this many standard deviations from its mean.
const NORMAL_CUTOFF_STDDEVS: f64 = 8.0;

/// A log-normal distribution without `min` or `max` is cut off this many `sigma` from its median. That leaves out one
/// draw in 740 at each end, where a cut at 8 would allow prompts of 3,000 times the median at a `sigma` of 1.
const LOG_NORMAL_CUTOFF_SIGMAS: f64 = 3.0;

/// A number of distinct prefixes.
type GroupCount = Count<65_536>;

/// A number of tokens.
pub(crate) type Tokens = Count<MAX_TOKENS>;

/// How the length of each request is chosen.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub(crate) enum Length {
    /// Always this many tokens.
    Fixed(Tokens),
    /// Uniform, with both ends included.
    Uniform {
        /// The shortest.
        min: Tokens,
        /// The longest.
        max: Tokens,
    },
    /// A normal distribution. A draw outside `min` and `max` is made again.
    Normal {
        /// The centre.
        #[schemars(range(min = 1, max = 16_777_216))]
        mean: f64,
        /// The standard deviation.
        #[schemars(range(min = 0))]
        stddev: f64,
        /// The shortest. Default: 1.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        min: Option<Tokens>,
        /// The longest. Default: no limit.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max: Option<Tokens>,
    },
    /// A log-normal distribution, which has the long tail of real traffic. A draw outside `min` and `max` is made again.
    LogNormal {
        /// Half of the draws are below this, before `min` and `max` apply.
        #[schemars(range(min = 1, max = 16_777_216))]
        median: f64,
        /// The standard deviation of the natural logarithm, such as 1.0.
        #[schemars(range(min = 0, max = 10))]
        sigma: f64,
        /// The shortest. Default: 3 `sigma` below the median.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        min: Option<Tokens>,
        /// The longest. Default: 3 `sigma` above the median, which is 20 times the median at a `sigma` of 1.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        max: Option<Tokens>,
    },
}

/// The shortest and the longest length that can be drawn, in tokens.
#[derive(Clone, Copy)]
pub(crate) struct LengthBounds {
    pub min: u32,
    pub max: u32,
}

impl Length {
    pub fn bounds(self) -> LengthBounds {
        match self {
            Self::Fixed(tokens) => LengthBounds { min: tokens.0, max: tokens.0 },
            Self::Uniform { min, max } => LengthBounds { min: min.0, max: max.0 },
            Self::Normal { mean, stddev, min, max } => {
                let spread = NORMAL_CUTOFF_STDDEVS * stddev;
                let default_min = ((mean - spread).floor() as u32).max(1);
                let default_max = (mean + spread).ceil().min(MAX_TOKENS.into()) as u32;
                LengthBounds {
                    min: min.map_or(default_min, |tokens| tokens.0),
                    max: max.map_or(default_max, |tokens| tokens.0),
                }
            }
            Self::LogNormal { median, sigma, min, max } => {
                let factor = stable_exp(LOG_NORMAL_CUTOFF_SIGMAS * sigma);
                let default_min = ((median / factor).floor() as u32).max(1);
                let default_max = (median * factor).ceil().min(MAX_TOKENS.into()) as u32;
                LengthBounds {
                    min: min.map_or(default_min, |tokens| tokens.0),
                    max: max.map_or(default_max, |tokens| tokens.0),
                }
            }
        }
    }

    pub(super) fn check(self, path: &str) -> Option<Problem> {
        let LengthBounds { min, max } = self.bounds();
        if let Self::Normal { mean, .. } = self
            && (mean < min.into() || mean > max.into())
        {
            let message = format!("the mean of {mean} is outside min and max");
            return Some(Problem::new(&format!("{path}.mean"), message, "move it between them, or widen them"));
        }
        if let Self::LogNormal { median, .. } = self
            && (median < min.into() || median > max.into())
        {
            let message = format!("the median of {median} is outside min and max");
            return Some(Problem::new(&format!("{path}.median"), message, "move it between them, or widen them"));
        }
        if min > max {
            let message = format!("min is {min}, above max of {max}");
            return Some(Problem::new(&format!("{path}.min"), message, "swap them"));
        }
        None
    }
}

/// How much of each prompt is a prefix that it shares with others.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub(crate) enum PrefixSharing {
    /// A number of tokens.
    Tokens {
        /// This many tokens.
        #[schemars(range(max = 16_777_216))]
        shared_prefix_tokens: u32,
        /// The number of distinct prefixes, which take equal shares of the prompts. Default: 1.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        groups: Option<GroupCount>,
    },
    /// A share of the length.
    Ratio {
        /// This share of the length, rounded down.
        #[schemars(range(min = 0, max = 1))]
        shared_prefix_ratio: f64,
        /// The number of distinct prefixes, which take equal shares of the prompts. Default: 1.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        groups: Option<GroupCount>,
    },
}

/// A part of each prompt's length.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
#[schemars(rename = "Share")]
pub(crate) enum PrefixShare {
    /// A number of tokens.
    Tokens {
        /// This many tokens.
        #[schemars(range(max = 16_777_216))]
        tokens: u32,
        /// The number of distinct system messages, which take equal shares of the prompts. Default: 1.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        groups: Option<GroupCount>,
    },
    /// A share of the length.
    Ratio {
        /// This share of the length, rounded down.
        #[schemars(range(min = 0, max = 1))]
        ratio: f64,
        /// The number of distinct system messages, which take equal shares of the prompts. Default: 1.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        groups: Option<GroupCount>,
    },
}

impl From<PrefixSharing> for PrefixShare {
    fn from(sharing: PrefixSharing) -> Self {
        match sharing {
            PrefixSharing::Tokens { shared_prefix_tokens: tokens, groups } => Self::Tokens { tokens, groups },
            PrefixSharing::Ratio { shared_prefix_ratio: ratio, groups } => Self::Ratio { ratio, groups },
        }
    }
}

impl PrefixShare {
    /// Returns the number of shared tokens in a prompt of `prompt_tokens`.
    pub fn shared_tokens(self, prompt_tokens: u32) -> u32 {
        // In binary, 100 × 0.29 falls just short of 29, so the product is raised a little before it is rounded down.
        const ROUNDING_MARGIN: f64 = 1.0 + 4.0 * f64::EPSILON;
        match self {
            Self::Tokens { tokens, .. } => tokens,
            Self::Ratio { ratio, .. } => (f64::from(prompt_tokens) * ratio * ROUNDING_MARGIN) as u32,
        }
    }

    /// Returns the number of distinct prefixes.
    pub fn group_count(self) -> u32 {
        let (Self::Tokens { groups, .. } | Self::Ratio { groups, .. }) = self;
        groups.map_or(1, |count| count.0)
    }
}
