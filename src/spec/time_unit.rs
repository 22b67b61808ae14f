//! Defines the unit of the timestamps in a trace or a dataset.

use std::ops::Range;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// These Unix times in milliseconds run from 2014 to 2039.
const PLAUSIBLE_UNIX_TIMES_MS: Range<f64> = 1.4e12..2.2e12;

/// The unit of timestamps that are numbers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub(crate) enum TimeUnit {
    /// Seconds.
    #[serde(rename = "s")]
    Seconds,
    /// Milliseconds.
    #[serde(rename = "ms")]
    Milliseconds,
    /// Microseconds.
    #[serde(rename = "us")]
    Microseconds,
    /// Nanoseconds.
    #[serde(rename = "ns")]
    Nanoseconds,
}

impl TimeUnit {
    /// Returns the unit in which `time` is a Unix time between 2014 and 2039, if there is one.
    pub fn guess_from_unix_time(time: f64) -> Option<Self> {
        let units = [Self::Seconds, Self::Milliseconds, Self::Microseconds, Self::Nanoseconds];
        units.into_iter().find(|unit| PLAUSIBLE_UNIX_TIMES_MS.contains(&unit.to_milliseconds(time)))
    }

    pub fn to_milliseconds(self, time: f64) -> f64 {
        match self {
            // Rounding to microseconds keeps 0.07 s from becoming 70.00000000000001 ms.
            Self::Seconds => (time * 1e6).round() / 1e3,
            Self::Milliseconds => time,
            Self::Microseconds => time / 1e3,
            Self::Nanoseconds => time / 1e6,
        }
    }
}
