//! Defines the spec's `load.search`, which looks for the highest load that passes the gates.

use std::ops::RangeInclusive;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    pace::Rate,
    trace::Speed,
    values::{Count, OneOrMany, Percent},
};
use crate::{document::Problem, text::serialized_name};

/// At a finer resolution than this, a step would be lost in the rounding of rates.
const MIN_RESOLUTION: f64 = 0.001;
const DEFAULT_STEPS: u32 = 8;
/// This many bisections narrow a doubling down to the default resolution.
const DEFAULT_BISECTIONS: u32 = 4;
const MAX_STEPS: u32 = 64;
/// Every step has its entries made ahead, so the default keeps the population of a search by concurrency small.
const DEFAULT_MAX_CONCURRENCY: u32 = 256;
const MAX_STREAMS: u32 = 1_000_000;

/// What a search varies.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub(crate) enum SearchBy {
    /// The rate of an open loop.
    #[default]
    Rate,
    /// The number of streams in a closed loop.
    Concurrency,
    /// The speed at which a trace is played.
    Speed,
}

/// Looks for the highest load that passes the gates, by doubling and then by bisection.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, default)]
pub(crate) struct Search {
    /// What it varies.
    pub by: SearchBy,
    /// By rate: the rates that are measured first, in requests a second. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_rates: Option<OneOrMany<Rate>>,
    /// By concurrency: the numbers of streams that are measured first. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_concurrency: Option<OneOrMany<Count<MAX_STREAMS>>>,
    /// By speed: the speeds that are measured first. Default: 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initial_speeds: Option<OneOrMany<Speed>>,
    /// By concurrency: the most streams that it tries. Default: 256, or four times the highest initial number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_concurrency: Option<Count<MAX_STREAMS>>,
    /// By concurrency: the requests or sessions that a step sends for each of its streams.
    /// Default: 10 requests or 4 sessions, unless `load` has a count or a duration, or the source is a replay.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub requests_per_stream: Option<Count<10_000>>,
    /// With `requests_per_stream`: the fewest that a step sends. Default: those of two streams, or as many as the
    /// highest percentile of the gates needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min_requests: Option<Count<100_000_000>>,
    /// The most loads that are measured, the initial ones included. Default: 8; by concurrency, enough to double up to
    /// `max_concurrency` and then to bisect four times.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_steps: Option<Count<MAX_STEPS>>,
    /// It ends when the lowest failing load is within this share of the highest passing one, such as 0.1 or `10%`.
    pub resolution: Percent,
}

impl Default for Search {
    fn default() -> Self {
        Self {
            by: SearchBy::Rate,
            initial_rates: None,
            initial_concurrency: None,
            initial_speeds: None,
            max_concurrency: None,
            requests_per_stream: None,
            min_requests: None,
            max_steps: None,
            resolution: Percent::Share(0.1),
        }
    }
}

impl SearchBy {
    /// Returns the key of `load.search` that lists the first loads.
    pub fn initial_key(self) -> &'static str {
        match self {
            Self::Rate => "initial_rates",
            Self::Concurrency => "initial_concurrency",
            Self::Speed => "initial_speeds",
        }
    }
}

impl Search {
    /// Returns the rates, the numbers of streams or the speeds that are measured first.
    pub fn initial_levels(&self) -> Vec<f64> {
        let levels = match self.by {
            SearchBy::Rate => levels_of(self.initial_rates.as_ref(), |rate| rate.0),
            SearchBy::Concurrency => levels_of(self.initial_concurrency.as_ref(), |count| count.0.into()),
            SearchBy::Speed => levels_of(self.initial_speeds.as_ref(), |speed| speed.0),
        };
        levels.unwrap_or_else(|| vec![1.0])
    }

    fn highest_initial_level(&self) -> f64 {
        self.initial_levels().into_iter().fold(Rate::MIN, f64::max)
    }

    /// Returns the levels that the search may try.
    pub fn level_range(&self) -> RangeInclusive<f64> {
        match self.by {
            SearchBy::Rate => Rate::MIN..=Rate::MAX,
            SearchBy::Concurrency => 1.0..=self.stream_limit().into(),
            SearchBy::Speed => Speed::MIN..=Speed::MAX,
        }
    }

    fn stream_limit(&self) -> u32 {
        let default = ((4.0 * self.highest_initial_level()) as u32).clamp(DEFAULT_MAX_CONCURRENCY, MAX_STREAMS);
        self.max_concurrency.map_or(default, |count| count.0)
    }

    pub fn step_limit(&self) -> usize {
        let default = match self.by {
            SearchBy::Rate | SearchBy::Speed => DEFAULT_STEPS,
            SearchBy::Concurrency => {
                let doublings = (f64::from(self.stream_limit()) / self.highest_initial_level()).log2().ceil() as u32;
                (self.initial_levels().len() as u32 + doublings + DEFAULT_BISECTIONS).min(MAX_STEPS)
            }
        };
        self.max_steps.map_or(default, |count| count.0) as usize
    }

    /// Returns the highest level that each step may try. The step's population entries are made for that level.
    pub(super) fn max_levels(&self) -> Vec<f64> {
        let highest_initial = self.highest_initial_level();
        let limit = *self.level_range().end();
        let doubled_levels = (1..).map(|doublings| (highest_initial * 2f64.powi(doublings)).min(limit));
        self.initial_levels().into_iter().chain(doubled_levels).take(self.step_limit()).collect()
    }

    pub(super) fn check(&self) -> Vec<Problem> {
        let mut problems = self.check_keys_of_other_searches();
        problems.extend(self.check_initial_levels());
        problems.extend(self.check_resolution());
        if self.min_requests.is_some() && self.requests_per_stream.is_none() {
            let message = "`min_requests` belongs to `requests_per_stream`";
            problems.push(Problem::new("load.search.min_requests", message, "set both, or remove it").at_key());
        }
        problems
    }

    fn check_keys_of_other_searches(&self) -> Vec<Problem> {
        let set_keys = [
            self.initial_rates.as_ref().map(|_| ("initial_rates", SearchBy::Rate)),
            self.initial_concurrency.as_ref().map(|_| ("initial_concurrency", SearchBy::Concurrency)),
            self.initial_speeds.as_ref().map(|_| ("initial_speeds", SearchBy::Speed)),
            self.max_concurrency.map(|_| ("max_concurrency", SearchBy::Concurrency)),
            self.requests_per_stream.map(|_| ("requests_per_stream", SearchBy::Concurrency)),
        ];
        let mut problems = Vec::new();
        for (key, owner) in set_keys.into_iter().flatten().filter(|(_, owner)| *owner != self.by) {
            let message = format!("`{key}` belongs to a search by {}", serialized_name(owner));
            let fix = format!(
                "remove it, or set `by: {}`; a search by {} starts from `{}`",
                serialized_name(owner),
                serialized_name(self.by),
                self.by.initial_key()
            );
            problems.push(Problem::new(&format!("load.search.{key}"), message, fix).at_key());
        }
        problems
    }

    fn check_initial_levels(&self) -> Option<Problem> {
        let key = self.by.initial_key();
        let path = format!("load.search.{key}");
        let noun = serialized_name(self.by);
        let levels = self.initial_levels();
        if levels.is_empty() {
            return Some(Problem::new(&path, format!("`{key}` is empty"), format!("list at least one {noun}")));
        }
        if levels.len() > self.step_limit() {
            let message = format!("{} initial loads are more than `max_steps`", levels.len());
            return Some(Problem::new(&path, message, "raise `max_steps`, which counts them too"));
        }
        if !self.level_range().contains(&self.highest_initial_level()) {
            let message = format!("{noun} {} is above `max_concurrency`", self.highest_initial_level());
            return Some(Problem::new(&path, message, "start lower, or raise `max_concurrency`"));
        }
        for (index, level) in levels.iter().enumerate() {
            if levels[..index].contains(level) {
                let message = format!("{noun} {level} is listed twice");
                return Some(Problem::new(&format!("{path}.{index}"), message, "list it once"));
            }
        }
        None
    }

    fn check_resolution(&self) -> Option<Problem> {
        let path = "load.search.resolution";
        if self.resolution.fraction() < MIN_RESOLUTION {
            return Some(Problem::new(path, "`resolution` is finer than a search can tell", "use 0.1% or more"));
        }
        self.resolution.check(path)
    }
}

fn levels_of<T>(values: Option<&OneOrMany<T>>, level_of: impl Fn(&T) -> f64) -> Option<Vec<f64>> {
    Some(values?.as_slice().iter().map(level_of).collect())
}
