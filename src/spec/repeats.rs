//! Defines `load.repeats`, which is a fixed number or a range within which the gates decide.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::Count;
use crate::document::Problem;

/// How often the cases are run.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
#[schemars(inline)]
pub(crate) enum Repeats {
    Fixed(Count<10_000>),
    Adaptive(RepeatRange),
}

/// Each load repeats until its gates are decided, within these limits.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct RepeatRange {
    /// The repeats that run before the gates are first judged.
    #[serde(default = "default_min")]
    #[schemars(range(min = 2, max = 1000))]
    pub min: u32,
    /// The most repeats. The population is made for this many.
    #[schemars(range(min = 2, max = 1000))]
    pub max: u32,
}

fn default_min() -> u32 {
    3
}

impl Repeats {
    /// Returns the most repeats that may run.
    pub fn max(self) -> u32 {
        match self {
            Self::Fixed(count) => count.0,
            Self::Adaptive(range) => range.max,
        }
    }

    /// Returns the range, if it leaves the gates a choice.
    pub fn range(self) -> Option<RepeatRange> {
        match self {
            Self::Adaptive(range) if range.min < range.max => Some(range),
            _ => None,
        }
    }

    pub(super) fn check(self) -> Option<Problem> {
        let Self::Adaptive(RepeatRange { min, max }) = self else { return None };
        (max < min).then(|| {
            Problem::new(
                "load.repeats.max",
                format!("`max` is below `min`, which is {min}"),
                "raise it, or lower `min`",
            )
        })
    }
}
