//! Defines the spec's `slo`: the latency limits within which a request counts as good.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{api::ReplyKind, request::RequestSettings};
use crate::{document::Problem, metric::PeerMetric};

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
    /// The longest gap between two output chunks.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub itl_ms: Option<f64>,
    /// The longest time to the last output.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("exclusiveMinimum" = 0))]
    pub latency_ms: Option<f64>,
}

impl Slo {
    /// Checks the limits by themselves and against other sections, each of which is `None` if it has problems of its own.
    pub(super) fn check(&self, request: Option<&RequestSettings>, replies: Option<ReplyKind>) -> Vec<Problem> {
        if *self == Self::default() {
            let fix = "add `ttft_ms`, `tpot_ms`, `itl_ms` or `latency_ms`";
            return vec![Problem::new("slo", "`slo` has no limit", fix).at_key()];
        }
        let is_streaming_off = request.is_some_and(|request| !request.stream);
        let mut problems = Vec::new();
        for (key, limit) in [("ttft_ms", self.ttft_ms), ("tpot_ms", self.tpot_ms), ("itl_ms", self.itl_ms)] {
            if replies == Some(ReplyKind::Batch) && limit.is_some() {
                let message = format!("embeddings and rerank generate no text, and have no {key}");
                problems.push(Problem::new(&format!("slo.{key}"), message, "use `latency_ms`").at_key());
            } else if is_streaming_off && limit.is_some() {
                let message = format!("there is no {key} without streaming");
                let fix = "use `latency_ms`, or set `request.stream: true`";
                problems.push(Problem::new(&format!("slo.{key}"), message, fix).at_key());
            }
        }
        problems
    }
}

/// If the problem is a key of `slo` that is another tool's name for a metric, makes its fix name our key.
pub(super) fn explain_peer_key(problem: Problem) -> Problem {
    let schema = schemars::schema_for!(Slo);
    let is_slo_key = |key: &str| !schema.as_value()["properties"][key].is_null();
    let peer_metric = match problem.path.as_slice() {
        [section, key] | [_, _, _, section, key] if section == "slo" && !is_slo_key(key) => PeerMetric::parse(key),
        _ => None,
    };
    let Some(peer_metric) = peer_metric else { return problem };
    let name = peer_metric.our_name();
    let fix = if !is_slo_key(name) {
        format!("an `slo` has no such limit, so bound it in `gates`: {}", peer_metric.fix_for_gate())
    } else if peer_metric.has_statistic() {
        format!("`{name}` limits each request here; a statistic belongs in `gates`: {}", peer_metric.fix_for_gate())
    } else {
        peer_metric.advice(name)
    };
    problem.with_fix(fix)
}
