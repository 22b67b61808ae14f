//! The spec's `gates`: the bounds that decide whether a run passes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Load, Percent, Problem, RequestSettings};
use crate::metric::{Metric, Plain, Worse};

/// A bound on one metric.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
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
    /// How much worse it may be than in `--baseline`, else than in the first variant, such as `5%`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub max_regression: Option<Percent>,
    /// The one case that it applies to, such as `c16`. Default: every case.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub case: Option<String>,
}

/// The parts of a spec that a gate must go with. `None` is a part with errors of its own.
#[derive(Clone, Copy, Default)]
pub(crate) struct Surroundings<'a> {
    pub load: Option<&'a Load>,
    pub request: Option<&'a RequestSettings>,
    pub lacks_slo: bool,
}

impl Gate {
    pub fn applies_to(&self, case: &str) -> bool {
        self.case.as_deref().is_none_or(|only| only == case)
    }

    pub fn is_on(&self, plain: Plain) -> bool {
        self.metric == plain.name()
    }

    pub fn has_bound(&self) -> bool {
        self.at_most.or(self.at_least).is_some()
    }

    /// Whether it means nothing without a baseline or a first variant.
    pub fn needs_reference(&self) -> bool {
        self.max_regression.is_some() || self.is_on(Plain::OutputMatch)
    }

    /// Whether it says how many requests may fail. A `max_regression` does only if it `can_compare`.
    pub fn allows_failures(&self, can_compare: bool) -> bool {
        let is_relative = self.max_regression.is_some() && can_compare;
        (self.is_on(Plain::ErrorRate) && (self.at_most.is_some() || is_relative))
            || (self.is_on(Plain::GoodRatio) && (self.at_least.is_some() || is_relative))
    }

    pub fn check(&self, at: &str, Surroundings { load, request, lacks_slo }: Surroundings) -> Vec<Problem> {
        let mut problems = Vec::new();
        let mut add = |key: &str, message: String, fix: &str| {
            problems.push(Problem::new(&format!("{at}.{key}"), message, fix));
        };
        let metric = Metric::parse(&self.metric);
        match metric {
            None => add("metric", format!("`{}` is not a metric", self.metric), &Metric::advice(&self.metric)),
            Some(Metric::Of(series, _))
                if series.needs_streaming() && request.is_some_and(|request| !request.stream) =>
            {
                let message = format!("there is no {} without streaming", series.name());
                add("metric", message, "gate `latency_ms`, or set `request.stream: true`");
            }
            Some(Metric::Plain(Plain::GoodRatio | Plain::Goodput)) if lacks_slo => {
                let message = format!("`{}` needs an `slo` to say which requests are good", self.metric);
                add("metric", message, "add one, such as `slo: {ttft_ms: 500}`, or gate `error_rate`");
            }
            Some(Metric::Plain(Plain::ErrorRate | Plain::GoodRatio | Plain::OutputMatch | Plain::CachedRatio)) => {
                for (key, bound) in [("at_most", self.at_most), ("at_least", self.at_least)] {
                    if bound.is_some_and(|share| share > 1.0) {
                        add(key, format!("`{}` is a share from 0 to 1", self.metric), "write 0.05 for 5%");
                    }
                }
            }
            Some(_) => {}
        }
        match (self.at_least, self.at_most, &self.max_regression) {
            (None, None, None) => {
                add("", "this gate has no bound".into(), "add `at_most`, `at_least` or `max_regression`")
            }
            (Some(least), Some(most), _) if least > most => {
                add("at_least", format!("no value is at least {least} and at most {most}"), "swap them")
            }
            _ => {}
        }
        let is_search = load.is_some_and(|load| load.search.is_some());
        if let Some(allowance) = &self.max_regression {
            if let Some((message, fix)) = allowance.ambiguity() {
                add("max_regression", message, &fix);
            } else if allowance.share() >= 1.0 && metric.is_some_and(|metric| metric.worse() == Worse::Lower) {
                let message = format!("`{}` cannot fall by more than 100%, so this gate could never fail", self.metric);
                add("max_regression", message, "allow less");
            } else if self.is_on(Plain::OutputMatch) {
                add("max_regression", "`output_match` is a comparison already".into(), "use `at_least`");
            }
        }
        if is_search && self.needs_reference() {
            let message = "a search chooses its own rates, so there is no like case to compare with".into();
            add("", message, "give it a bound on one case's own figures, or use `load.rate`");
        }
        if let Some((case, load)) = self.case.as_ref().zip(load) {
            let names: Vec<String> = load.cases().into_iter().map(|case| case.name).collect();
            if is_search {
                add("case", "a search holds every rate to every gate".into(), "remove `case`");
            } else if !names.contains(case) {
                add("case", format!("there is no case `{case}`"), &format!("use one of {}", names.join(", ")));
            }
        }
        problems
    }
}
