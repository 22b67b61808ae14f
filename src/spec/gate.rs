//! The spec's `gates`: the bounds that decide whether a run passes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Load, Problem, RequestSettings};
use crate::metric::{Metric, Plain};

/// A bound on one metric.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(crate) struct Gate {
    /// A plain metric such as `output_tokens_per_s`, or a statistic such as `ttft_ms.p99`.
    pub metric: String,
    /// The highest value that passes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_most: Option<f64>,
    /// The lowest value that passes.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub at_least: Option<f64>,
    /// The one case that it applies to, such as `c16`. Default: every case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
}

impl Gate {
    pub fn applies_to(&self, case: &str) -> bool {
        self.case.as_deref().is_none_or(|only| only == case)
    }

    pub(super) fn check(&self, at: &str, load: Option<&Load>, request: Option<&RequestSettings>) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut add =
            |key: &str, message: String, fix: String| problems.push(Problem::new(&format!("{at}.{key}"), message, fix));
        match Metric::parse(&self.metric) {
            None => add("metric", format!("`{}` is not a metric", self.metric), Metric::advice(&self.metric)),
            Some(Metric::Of(series, _))
                if series.needs_streaming() && request.is_some_and(|request| !request.stream) =>
            {
                add(
                    "metric",
                    format!("there is no {} without streaming", series.name()),
                    "gate `latency_ms`, or set `request.stream: true`".into(),
                );
            }
            Some(Metric::Plain(Plain::ErrorRate)) if self.at_most.is_some_and(|share| share > 1.0) => {
                add(
                    "at_most",
                    "`error_rate` is a share from 0 to 1, so this gate could never fail".into(),
                    "write 0.05 for 5%".into(),
                );
            }
            Some(_) => {}
        }
        match (self.at_least, self.at_most) {
            (None, None) => add("", "this gate has no bound".into(), "add `at_most` or `at_least`".into()),
            (Some(least), Some(most)) if least > most => {
                add("at_least", format!("no value is at least {least} and at most {most}"), "swap them".into())
            }
            _ => {}
        }
        if let Some((case, load)) = self.case.as_ref().zip(load) {
            let names: Vec<String> = load.cases().into_iter().map(|case| case.name).collect();
            if !names.contains(case) {
                add("case", format!("there is no case `{case}`"), format!("use one of {}", names.join(", ")));
            }
        }
        problems
    }
}
