//! Defines a source's `think_time`: the pause between a reply and the next turn of its session.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::HumanDuration;
use crate::{document::Problem, random::RandomStream};

const MAX_THINK_TIME: Duration = Duration::from_secs(24 * 60 * 60);
const NANOSECONDS_PER_MILLISECOND: u32 = 1_000_000;

/// The pause between the end of a reply and the next turn, in whole milliseconds.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged, deny_unknown_fields)]
pub(crate) enum ThinkTime {
    /// Always this long.
    Fixed(HumanDuration),
    /// Uniform, with both ends included.
    Uniform {
        /// The shortest.
        min: HumanDuration,
        /// The longest.
        max: HumanDuration,
    },
    /// A normal distribution. A draw below zero is made again.
    Normal {
        /// The centre.
        mean: HumanDuration,
        /// The standard deviation.
        stddev: HumanDuration,
    },
}

impl ThinkTime {
    /// Draws a whole number of milliseconds, which a frozen file stores exactly.
    pub fn draw(&self, stream: &mut RandomStream) -> Duration {
        let milliseconds = |time: HumanDuration| time.0.as_millis() as u32;
        let drawn_ms = match *self {
            Self::Fixed(time) => milliseconds(time),
            Self::Uniform { min, max } => stream.between(milliseconds(min), milliseconds(max)),
            Self::Normal { mean, stddev } => {
                stream.normal(milliseconds(mean).into(), milliseconds(stddev).into(), 0, u32::MAX)
            }
        };
        Duration::from_millis(drawn_ms.into())
    }

    pub(super) fn check(&self, path: &str) -> Option<Problem> {
        let times = match *self {
            Self::Fixed(time) => [time, time],
            Self::Uniform { min, max } => [min, max],
            Self::Normal { mean, stddev } => [mean, stddev],
        };
        let is_in_range = |time: &HumanDuration| {
            time.0 <= MAX_THINK_TIME && time.0.subsec_nanos().is_multiple_of(NANOSECONDS_PER_MILLISECOND)
        };
        if !times.iter().all(is_in_range) {
            let message = format!("`{path}` is out of range");
            return Some(Problem::new(path, message, "use whole milliseconds, from 0s up to 1d"));
        }
        if let Self::Uniform { min, max } = self
            && min.0 > max.0
        {
            let message = format!("min is {min}, above max of {max}");
            return Some(Problem::new(&format!("{path}.min"), message, "swap them"));
        }
        None
    }
}
