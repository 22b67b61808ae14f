//! Defines the spec's `request.cancel`: clients that leave before their reply has ended.

use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::values::HumanDuration;
use crate::random::RandomStream;

/// Clients that close their connection early. Their requests are `abandoned`, which is never a failure.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Cancel {
    /// The share of requests whose client leaves, such as 0.1. The seed decides which.
    #[schemars(range(min = 0, max = 1))]
    pub ratio: f64,
    /// How long after sending its request such a client leaves, unless the reply has ended by then.
    pub after: HumanDuration,
}

impl Cancel {
    /// Returns how long the client of the entry on this line of the population waits, if it is one that leaves.
    pub fn abandon_after(&self, seed: u64, line: usize) -> Option<Duration> {
        let draw = RandomStream::new(seed, "cancel", &[line as u64]).unit_interval();
        (draw < self.ratio).then_some(self.after.0)
    }
}
