//! The spec's `slo`: what makes one request good.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Problem, RequestSettings};

/// A request is good if it succeeds within all of these. In an open loop, times run from when it was due.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Slo {
    /// The longest time to the first output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub ttft_ms: Option<f64>,
    /// The longest mean time for each output token after the first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub tpot_ms: Option<f64>,
    /// The longest time to the last output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub latency_ms: Option<f64>,
}

impl Slo {
    pub(super) fn check(&self, request: Option<&RequestSettings>) -> Vec<Problem> {
        if *self == Self::default() {
            return vec![
                Problem::new("slo", "`slo` has no limit", "add `ttft_ms`, `tpot_ms` or `latency_ms`").at_key(),
            ];
        }
        let is_whole = request.is_some_and(|request| !request.stream);
        let problem = |key| {
            let fix = "use `latency_ms`, or set `request.stream: true`";
            Problem::new(&format!("slo.{key}"), format!("there is no {key} without streaming"), fix).at_key()
        };
        [("ttft_ms", self.ttft_ms), ("tpot_ms", self.tpot_ms)]
            .into_iter()
            .filter(|(_, limit)| is_whole && limit.is_some())
            .map(|(key, _)| problem(key))
            .collect()
    }
}
