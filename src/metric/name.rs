//! Parses and prints the name of a metric, such as `ttft_ms.p90` or `error_rate`.

use std::fmt;

use super::{
    definition::{Direction, Tag},
    distribution::Statistic,
    peer_names::PeerMetric,
    table::{Scalar, Series},
};
use crate::text::closest_match;

/// One number about a case (one load on one target), on which a gate can set a pass or fail threshold.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Metric {
    Series(Series, Statistic),
    Scalar(Scalar),
}

impl Metric {
    /// Returns the direction in which the metric gets worse.
    pub fn worse_direction(self) -> Direction {
        match self {
            // A change in the number of samples, up or down, means that other work was done.
            Self::Series(_, Statistic::Count) => Direction::Either,
            Self::Series(series, Statistic::Std) if series.is_speed() => Direction::Higher,
            Self::Series(series, _) => series.worse_direction(),
            Self::Scalar(scalar) => scalar.worse_direction(),
        }
    }

    pub fn has_tag(self, tag: Tag) -> bool {
        match self {
            // The number of samples says nothing about speed, even if the samples are times.
            Self::Series(_, Statistic::Count) if tag == Tag::Speed => false,
            Self::Series(series, _) => series.has_tag(tag),
            Self::Scalar(scalar) => scalar.tags().contains(&tag),
        }
    }

    /// Returns whether embeddings and rerank lack the metric.
    pub fn needs_generated_text(self) -> bool {
        self.has_tag(Tag::NeedsText) || self.has_tag(Tag::NeedsStreaming)
    }

    /// Returns every statistic of every series, and then every scalar.
    pub fn all() -> impl Iterator<Item = Self> {
        let statistics_of = |&series| Statistic::ALL.iter().map(move |&statistic| Self::Series(series, statistic));
        let scalars = Scalar::ALL.iter().map(|&scalar| Self::Scalar(scalar));
        Series::ALL.iter().flat_map(statistics_of).chain(scalars)
    }

    pub fn parse(name: &str) -> Option<Self> {
        Self::all().find(|metric| metric.to_string() == name)
    }

    /// Returns what to tell a user who wrote a name that is not a metric.
    pub fn suggest_fix(name: &str) -> String {
        let prefix = name.split('.').next().unwrap_or(name);
        if Series::ALL.iter().any(|series| series.name() == prefix) {
            let statistics = join_names(Statistic::ALL, Statistic::name);
            return format!("name a statistic, as in `{prefix}.p50`: one of {statistics}");
        }
        if let Some(peer_metric) = PeerMetric::parse(name) {
            return peer_metric.fix_for_gate();
        }

        let known_names: Vec<String> = Self::all().map(|metric| metric.to_string()).collect();
        if let Some(similar) = closest_match(name, known_names.iter().map(String::as_str)) {
            return format!("did you mean `{similar}`?");
        }

        let scalars = join_names(Scalar::ALL, Scalar::name);
        let series = join_names(Series::ALL, Series::name);
        format!("use one of {scalars}; or a statistic, such as `.p50`, of one of {series}")
    }
}

fn join_names<T: Copy>(items: &[T], name_of: fn(T) -> &'static str) -> String {
    let names: Vec<&str> = items.iter().copied().map(name_of).collect();
    names.join(", ")
}

impl fmt::Display for Metric {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Series(series, statistic) => write!(out, "{}.{}", series.name(), statistic.name()),
            Self::Scalar(scalar) => out.write_str(scalar.name()),
        }
    }
}
