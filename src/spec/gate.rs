//! Defines the spec's `gates`: the bounds that decide whether a run passes.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    api::ReplyKind,
    load::Load,
    request::RequestSettings,
    selector::{SelectableValues, Selector},
    values::Percent,
};
use crate::{
    case_key::CaseKey,
    document::Problem,
    metric::{Direction, Metric, Scalar, Statistic, Tag, parse_turns},
};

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
    /// The class, replica, model or variant that it judges, such as `{class: chat}`. Default: all requests of every variant.
    #[serde(default, rename = "where", skip_serializing_if = "Option::is_none")]
    pub selector: Option<Selector>,
}

/// The other sections of a spec that a gate is checked against. `None` is a section with problems of its own.
#[derive(Clone, Copy, Default)]
pub(crate) struct GateContext<'a> {
    pub load: Option<&'a Load>,
    pub request: Option<&'a RequestSettings>,
    pub replies: Option<ReplyKind>,
    pub lacks_slo: bool,
}

impl GateContext<'_> {
    pub(super) fn is_search(self) -> bool {
        self.load.is_some_and(|load| load.search.is_some())
    }

    /// Returns the context without the sections that a variant may change.
    pub(super) fn shared_by_variants(self) -> Self {
        Self { load: self.load, lacks_slo: self.lacks_slo, ..Self::default() }
    }

    fn is_streaming_off(self) -> bool {
        self.request.is_some_and(|request| !request.stream)
    }
}

/// Whether a case's failed requests can be compared with those of a reference.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Comparability {
    Comparable,
    Incomparable,
}

impl Gate {
    /// Returns whether the gate is for this case and its variant. It may still select only some of the requests.
    pub fn applies_to(&self, case: CaseKey) -> bool {
        self.case.as_deref().is_none_or(|only_case| only_case == case.name) && self.allows_variant(case.variant)
    }

    pub(super) fn allows_variant(&self, variant: Option<&str>) -> bool {
        self.selector.as_ref().is_none_or(|selector| selector.allows_variant(variant))
    }

    /// Returns whether the gate can judge any request of a variant.
    pub fn selects(&self, variant: &SelectableValues) -> bool {
        self.selector.as_ref().is_none_or(|selector| variant.is_selected_by(selector))
    }

    /// Returns what selects the gate's requests within a case, or `None` if it judges them all.
    pub fn request_selector(&self) -> Option<Selector> {
        self.selector.as_ref()?.within_case()
    }

    /// Returns whether the gate bounds `metric`.
    pub fn is_on_metric(&self, metric: Scalar) -> bool {
        self.metric == metric.name()
    }

    /// Returns whether the gate has an absolute bound, as opposed to only a `max_regression`.
    pub fn has_absolute_bound(&self) -> bool {
        self.at_most.is_some() || self.at_least.is_some()
    }

    /// Returns whether the gate holds a case's own figures to a fixed bound, and so can tell which loads are too high.
    pub fn limits_load(&self) -> bool {
        self.has_absolute_bound() && !self.is_on_metric(Scalar::OutputMatch)
    }

    /// Returns whether the gate means nothing without a baseline or a first variant to compare with.
    pub fn needs_reference(&self) -> bool {
        self.max_regression.is_some() || self.is_on_metric(Scalar::OutputMatch)
    }

    /// Returns whether the gate needs a reference, and cannot compare one of a run's variants with the first.
    pub fn needs_baseline(&self, variants: &[SelectableValues]) -> bool {
        let is_in_first = self.selector.as_ref().is_none_or(|selector| variants[0].has_values_of(selector));
        let compares_variants = is_in_first && variants[1..].iter().any(|variant| self.selects(variant));
        self.needs_reference() && !compares_variants
    }

    /// Returns whether the gate says how many requests may fail. A `max_regression` does only if the case is comparable.
    pub fn allows_failures(&self, comparability: Comparability) -> bool {
        let is_relative = self.max_regression.is_some() && comparability == Comparability::Comparable;
        let bounds_error_rate = self.is_on_metric(Scalar::ErrorRate) && (self.at_most.is_some() || is_relative);
        let bounds_good_ratio = self.is_on_metric(Scalar::GoodRatio) && (self.at_least.is_some() || is_relative);
        bounds_error_rate || bounds_good_ratio
    }

    /// Checks the gate, which is at the dotted `path` of its spec.
    pub fn check(&self, path: &str, context: GateContext) -> Vec<Problem> {
        let mut problems = self.check_metric(path, context);
        problems.extend(self.check_bounds(path));
        problems.extend(self.check_max_regression(path));
        problems.extend(self.check_selector(path));
        problems.extend(self.check_turn(path));
        if context.is_search() && self.needs_reference() {
            let message = "a search chooses its own loads, so there is no like case to compare with";
            problems.push(Problem::new(path, message, "give it a bound on one case's own figures, or use `load.rate`"));
        }
        if let Some(load) = context.load {
            problems.extend(self.check_case(path, load));
        }
        problems
    }

    fn check_metric(&self, path: &str, context: GateContext) -> Vec<Problem> {
        let name = &self.metric;
        let at_metric = |message: String, fix: &str| vec![Problem::new(path, message, fix).under("metric")];
        match Metric::parse(name) {
            None => at_metric(format!("`{name}` is not a metric"), &Metric::suggest_fix(name)),
            Some(metric) if metric.needs_generated_text() && context.replies == Some(ReplyKind::Batch) => {
                let message = format!("embeddings and rerank generate no text, and have no `{name}`");
                at_metric(message, "gate `inputs_per_s`, or a statistic of `latency_ms`")
            }
            Some(metric) if metric.has_tag(Tag::NeedsBatches) && context.replies == Some(ReplyKind::Text) => {
                at_metric(format!("only embeddings and rerank have `{name}`"), "gate `requests_per_s`")
            }
            Some(Metric::Series(series, _)) if series.has_tag(Tag::NeedsStreaming) && context.is_streaming_off() => {
                let message = format!("there is no {} without streaming", series.name());
                at_metric(message, "gate `latency_ms`, or set `request.stream: true`")
            }
            Some(Metric::Series(
                series,
                statistic @ (Statistic::P90 | Statistic::P95 | Statistic::P99 | Statistic::P999),
            )) if series.is_speed() => {
                let message =
                    format!("`{name}` is the speed of the fastest requests, and says nothing of the slow ones");
                let fix = format!(
                    "gate `tpot_ms.{}`, where 20 tokens a second are 50 ms; or use `.min`, `.p50` or `.mean`",
                    statistic.name()
                );
                at_metric(message, &fix)
            }
            Some(Metric::Scalar(Scalar::GoodRatio | Scalar::Goodput)) if context.lacks_slo => {
                let message = format!("`{name}` needs an `slo` to say which requests are good");
                at_metric(message, "add one, such as `slo: {ttft_ms: 500}`, or gate `error_rate`")
            }
            Some(Metric::Scalar(Scalar::ErrorRate | Scalar::GoodRatio | Scalar::OutputMatch | Scalar::CachedRatio)) => {
                self.check_ratio_bounds(path)
            }
            Some(Metric::Scalar(Scalar::RateLimitedRatio | Scalar::IdealCachedRatio)) => self.check_ratio_bounds(path),
            Some(Metric::Scalar(Scalar::Accuracy | Scalar::ValidJsonRatio)) => self.check_ratio_bounds(path),
            Some(_) => Vec::new(),
        }
    }

    /// Refuses a bound above 1 on a metric that is a ratio.
    fn check_ratio_bounds(&self, path: &str) -> Vec<Problem> {
        let mut problems = Vec::new();
        for (key, bound) in [("at_most", self.at_most), ("at_least", self.at_least)] {
            if let Some(percent) = bound.filter(|&ratio| ratio > 1.0) {
                let message = format!("`{}` is a share from 0 to 1", self.metric);
                problems.push(
                    Problem::new(path, message, format!("write {} for {percent}%", (percent * 1e6).round() / 1e8))
                        .under(key),
                );
            }
        }
        problems
    }

    fn check_bounds(&self, path: &str) -> Option<Problem> {
        if !self.has_absolute_bound() && self.max_regression.is_none() {
            return Some(Problem::new(path, "this gate has no bound", "add `at_most`, `at_least` or `max_regression`"));
        }
        if let Some(at_least) = self.at_least
            && let Some(at_most) = self.at_most
            && at_least > at_most
        {
            let message = format!("no value is at least {at_least} and at most {at_most}");
            return Some(Problem::new(path, message, "swap them").under("at_least"));
        }
        None
    }

    fn check_max_regression(&self, gate_path: &str) -> Option<Problem> {
        let max_regression = self.max_regression.as_ref()?;
        let path = format!("{gate_path}.max_regression");
        if let Some(problem) = max_regression.check(&path) {
            return Some(problem);
        }
        let is_lower_worse =
            Metric::parse(&self.metric).is_some_and(|metric| metric.worse_direction() == Direction::Lower);
        if max_regression.fraction() >= 1.0 && is_lower_worse {
            let message = format!("`{}` cannot fall by more than 100%, so this gate could never fail", self.metric);
            return Some(Problem::new(&path, message, "allow less"));
        }
        if self.is_on_metric(Scalar::OutputMatch) {
            return Some(Problem::new(&path, "`output_match` is a comparison already", "use `at_least`"));
        }
        None
    }

    /// Checks what needs no other section. `selector_checks` compares the values with the variants and their targets.
    fn check_selector(&self, gate_path: &str) -> Option<Problem> {
        let selector = self.selector.as_ref()?;
        let path = format!("{gate_path}.where");
        if *selector == Selector::default() {
            let fix = "give it a `class`, a `url`, a `model` or a `variant`, or remove it";
            return Some(Problem::new(&path, "this `where` names nothing", fix).at_key());
        }
        let (dimension, _) = selector.conditions().next()?;
        Metric::parse(&self.metric)?.has_tag(Tag::WholeCase).then(|| {
            let message = format!("`{}` describes a whole case, and not one `{}`", self.metric, dimension.name());
            let fix = "remove this key, or gate a metric such as `requests_per_s` or `output_tokens_per_s`";
            Problem::new(&path, message, fix).under(dimension.name()).at_key()
        })
    }

    fn check_turn(&self, gate_path: &str) -> Option<Problem> {
        let turns = self.selector.as_ref()?.turn.as_ref()?;
        let path = format!("{gate_path}.where.turn");
        if parse_turns(turns).is_none() {
            let fix = "write a number from 1, or a range such as `9-16`";
            return Some(Problem::new(&path, "this is neither a turn nor a range of turns", fix));
        }
        Metric::parse(&self.metric)?.has_tag(Tag::NeedsSessions).then(|| {
            let message = format!("`{}` describes whole sessions, and not some of their turns", self.metric);
            Problem::new(&path, message, "remove this key, or gate a metric such as `latency_ms.p90`").at_key()
        })
    }

    fn check_case(&self, gate_path: &str, load: &Load) -> Option<Problem> {
        let case_name = self.case.as_ref()?;
        let path = format!("{gate_path}.case");
        if load.search.is_some() {
            return Some(Problem::new(&path, "a search holds every load to every gate", "remove `case`"));
        }
        let case_names: Vec<String> = load.cases().into_iter().map(|case| case.name).collect();
        if case_names.contains(case_name) {
            return None;
        }
        let fix = format!("use one of {}", case_names.join(", "));
        Some(Problem::new(&path, format!("there is no case `{case_name}`"), fix))
    }
}
