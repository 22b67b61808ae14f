//! Lengths in tokens, and the part of a length that prompts share.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Problem, values::Count};

/// A number of tokens.
pub(crate) type Tokens = Count<16_777_216>;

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
}

impl Length {
    /// The shortest and the longest that can be drawn.
    pub fn range(self) -> (u32, u32) {
        match self {
            Self::Fixed(tokens) => (tokens.0, tokens.0),
            Self::Uniform { min, max } => (min.0, max.0),
            Self::Normal { mean, stddev, min, max } => {
                let reach = (mean + 8.0 * stddev).ceil().min(16_777_216.0) as u32;
                (min.map_or(((mean - 8.0 * stddev).floor() as u32).max(1), |min| min.0), max.map_or(reach, |max| max.0))
            }
        }
    }

    pub(super) fn check(self, path: &str) -> Option<Problem> {
        let (min, max) = self.range();
        match self {
            Self::Normal { mean, .. } if mean < min.into() || mean > max.into() => Some(Problem::new(
                &format!("{path}.mean"),
                format!("the mean of {mean} is outside min and max"),
                "move it between them, or widen them",
            )),
            _ if min > max => {
                Some(Problem::new(&format!("{path}.min"), format!("min is {min}, above max of {max}"), "swap them"))
            }
            _ => None,
        }
    }
}

/// How much of each prompt is a prefix that all share.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum PrefixSharing {
    /// This many tokens.
    SharedPrefixTokens(#[schemars(range(max = 16_777_216))] u32),
    /// This share of the length, rounded down.
    SharedPrefixRatio(#[schemars(range(min = 0, max = 1))] f64),
}

/// A part of each prompt's length.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[schemars(rename = "Share")]
pub(crate) enum PrefixShare {
    /// This many tokens.
    Tokens(#[schemars(range(max = 16_777_216))] u32),
    /// This share of the length, rounded down.
    Ratio(#[schemars(range(min = 0, max = 1))] f64),
}

impl From<PrefixSharing> for PrefixShare {
    fn from(sharing: PrefixSharing) -> Self {
        match sharing {
            PrefixSharing::SharedPrefixTokens(tokens) => Self::Tokens(tokens),
            PrefixSharing::SharedPrefixRatio(ratio) => Self::Ratio(ratio),
        }
    }
}

impl PrefixShare {
    pub fn of(self, length: u32) -> u32 {
        match self {
            Self::Tokens(tokens) => tokens,
            // In binary, 100 × 0.29 falls just short of 29.
            Self::Ratio(ratio) => (f64::from(length) * ratio * (1.0 + 4.0 * f64::EPSILON)) as u32,
        }
    }
}
