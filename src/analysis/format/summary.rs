//! The format of `summary.json`.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    capacity::{BestChoice, Capacity},
    case::CaseSummary,
    metadata::{CacheSummary, Environment, PopulationSummary, ShardSummary, TargetSummary, VariantSummary},
    point::PointSummary,
    server_change::ServerChange,
    tags::Tags,
    verdict::{Comparison, GateResult, SearchResult, Verdict},
};
use crate::{
    case_key::{CaseKey, Point},
    spec::{ClassSlos, Cost, Slo},
};

/// The results of one run. What was not measured is null, never zero.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[schemars(title = "inferlab summary")]
pub(crate) struct Summary {
    /// The version of this format.
    pub format: u32,
    /// The run's name.
    pub name: String,
    /// The labels from `--tag`.
    #[serde(default)]
    pub tags: Tags,
    /// How the run ended.
    pub verdict: Verdict,
    /// Whether later runs can be held to this one: it is whole, few requests failed, and no doubt concerns a case's latency.
    #[serde(default)]
    pub fit_for_baseline: bool,
    /// What was sent. In a sweep, this and the target, cache, variants and `slo` are the first measured point's.
    pub population: PopulationSummary,
    /// What it was sent to: with variants, the first.
    pub target: TargetSummary,
    /// What was done about its prefix cache.
    pub cache: CacheSummary,
    /// The spec's `cost`: with variants, the first one's. Left out if there is none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cost: Option<Cost>,
    /// Each variant. Empty in a run without variants.
    pub variants: Vec<VariantSummary>,
    /// Where it was sent from: after a merge, the first machine.
    pub environment: Environment,
    /// How the load was split among machines, if it was.
    pub shard: Option<ShardSummary>,
    /// What made a request good.
    pub slo: Option<Slo>,
    /// The `slo` of each class that has its own. Left out if none has.
    #[serde(default, skip_serializing_if = "ClassSlos::is_empty")]
    pub class_slos: ClassSlos,
    /// The folder of the run that this one was compared with. Of several, it is the latest.
    pub baseline: Option<String>,
    /// The folders of all the baseline's runs, from the oldest. Left out without a baseline.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub baseline_runs: Vec<String>,
    /// The highest measured load that met the SLO and the gates, for each variant and point. Empty without either.
    #[serde(default)]
    pub capacity: Vec<Capacity>,
    /// The best of those capacities, for each workload of a sweep. Empty unless there are several capacities.
    #[serde(default)]
    pub best: Vec<BestChoice>,
    /// Each point of the sweep, in order. Left out in a run without one.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub points: Vec<PointSummary>,
    /// The figures of each case, pooled over its repeats.
    pub cases: Vec<CaseSummary>,
    /// Each gate on each case that it applies to.
    pub gates: Vec<GateResult>,
    /// Whether inconclusive gates let the run pass.
    pub allow_inconclusive: bool,
    /// The main metrics of each case beside those of its reference: the baseline, else the first variant.
    pub comparisons: Vec<Comparison>,
    /// The values of `server_info` that differ from the baseline's. Left out if none does.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub server_changes: Vec<ServerChange>,
    /// What `load.search` found, for each variant.
    pub search: Vec<SearchResult>,
    /// What a reader should know about the whole run. Each case has its own too.
    pub warnings: Vec<String>,
}

impl Summary {
    pub const UNJUDGED_GATES_WARNING: &str = "this run has no baseline, so its gates that need one were not judged";

    /// Returns the index of a case among `cases`.
    pub fn position_of(&self, key: CaseKey) -> Option<usize> {
        self.cases.iter().position(|case| case.key() == key)
    }

    /// Returns the target that a case was sent to.
    pub fn target_of(&self, case: &CaseSummary) -> &TargetSummary {
        let of_point = self.point_of(case).and_then(|point| point.target.as_ref());
        self.variant_of(case).map(|variant| &variant.target).or(of_point).unwrap_or(&self.target)
    }

    /// Returns what was done about the prefix cache of a case's target.
    pub fn cache_of(&self, case: &CaseSummary) -> &CacheSummary {
        let of_point = self.point_of(case).and_then(|point| point.cache.as_ref());
        self.variant_of(case).map(|variant| &variant.cache).or(of_point).unwrap_or(&self.cache)
    }

    /// Returns the point of the sweep that a case belongs to.
    pub fn point_of(&self, case: &CaseSummary) -> Option<&PointSummary> {
        let point = case.point.as_ref()?;
        self.points.iter().find(|summary| summary.point == *point)
    }

    /// Returns what one point of a sweep measured, as the summary of a run without a sweep. It has no gates or other
    /// conclusions, and no cases if the point was not measured.
    pub fn at_point(&self, point: &Point) -> Self {
        let found = self.points.iter().find(|summary| summary.point == *point).cloned();
        let own = found.unwrap_or_else(|| PointSummary::unmeasured(point.clone(), None));
        let cases = self.cases.iter().filter(|case| case.point.as_ref() == Some(point));
        Self {
            format: self.format,
            name: self.name.clone(),
            tags: self.tags.clone(),
            verdict: own.verdict,
            fit_for_baseline: false,
            population: own.population.unwrap_or_else(|| self.population.clone()),
            target: own.target.unwrap_or_else(|| self.target.clone()),
            cache: own.cache.unwrap_or_else(|| self.cache.clone()),
            cost: own.cost,
            variants: own.variants,
            environment: own.environment.unwrap_or_else(|| self.environment.clone()),
            shard: None,
            slo: own.slo,
            class_slos: own.class_slos,
            baseline: None,
            baseline_runs: Vec::new(),
            capacity: Vec::new(),
            best: Vec::new(),
            points: Vec::new(),
            cases: cases.map(|case| CaseSummary { point: None, ..case.clone() }).collect(),
            gates: Vec::new(),
            allow_inconclusive: self.allow_inconclusive,
            comparisons: Vec::new(),
            server_changes: Vec::new(),
            search: Vec::new(),
            warnings: Vec::new(),
        }
    }

    /// Returns what a case's target costs.
    pub fn cost_of(&self, case: &CaseSummary) -> Option<Cost> {
        let without_variants = self.point_of(case).map_or(self.cost, |point| point.cost);
        self.variant_of(case).map_or(without_variants, |variant| variant.cost)
    }

    fn variant_of(&self, case: &CaseSummary) -> Option<&VariantSummary> {
        let variants = self.point_of(case).map_or(&self.variants, |point| &point.variants);
        variants.iter().find(|variant| variant.owns(case.key()))
    }

    /// Returns whether the run passed only because it had nothing to check.
    pub fn has_no_gates(&self) -> bool {
        self.verdict == Verdict::Pass && self.gates.is_empty() && self.search.is_empty() && !self.is_partial()
    }

    /// Returns whether some gates have no result, as the run was made to be a baseline and had none itself.
    pub fn has_unjudged_gates(&self) -> bool {
        // A sweep may name the points before the warning.
        self.warnings.iter().any(|warning| warning.ends_with(Self::UNJUDGED_GATES_WARNING))
    }

    /// Returns whether the server refused any measured request for its rate.
    pub fn has_rate_limited_requests(&self) -> bool {
        self.cases.iter().any(|case| case.pooled.metrics.rate_limited_ratio.is_some_and(|share| share > 0.0))
    }

    /// Returns what the loads of the cases count, in the plural.
    pub fn load_unit(&self) -> &'static str {
        self.cases.first().map_or("requests", |case| case.load.unit())
    }

    /// Returns whether these are the results of one shard, which sent only a part of the load.
    pub fn is_partial(&self) -> bool {
        self.shard.as_ref().is_some_and(ShardSummary::is_partial)
    }

    /// Returns the run's warnings, and then those of its cases. A warning that several cases share appears once.
    pub fn all_warnings(&self) -> Vec<String> {
        let mut labels_by_warning: Vec<(&String, Vec<String>)> = Vec::new();
        for case in &self.cases {
            for warning in &case.warnings {
                let label = case.key().to_string();
                match labels_by_warning.iter_mut().find(|(text, _)| *text == warning) {
                    Some((_, labels)) => labels.push(label),
                    None => labels_by_warning.push((warning, vec![label])),
                }
            }
        }

        let mut warnings = self.warnings.clone();
        for (warning, labels) in labels_by_warning {
            warnings.push(format!("{}: {warning}", labels.join(", ")));
        }
        warnings
    }
}
