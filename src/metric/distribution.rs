//! The statistics that summarize the samples of one series.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// One number that describes a series.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Statistic {
    Count,
    Mean,
    Std,
    Min,
    P50,
    P90,
    P95,
    P99,
    P999,
    Max,
}

impl Statistic {
    pub const ALL: &[Self] = &[
        Self::Count,
        Self::Mean,
        Self::Std,
        Self::Min,
        Self::P50,
        Self::P90,
        Self::P95,
        Self::P99,
        Self::P999,
        Self::Max,
    ];

    /// Returns the name that gates and summaries use.
    pub fn name(self) -> &'static str {
        match self {
            Self::Count => "count",
            Self::Mean => "mean",
            Self::Std => "std",
            Self::Min => "min",
            Self::P50 => "p50",
            Self::P90 => "p90",
            Self::P95 => "p95",
            Self::P99 => "p99",
            Self::P999 => "p999",
            Self::Max => "max",
        }
    }

    /// Returns the fewest samples with which a percentile differs from the maximum.
    pub fn min_samples(self) -> Option<u64> {
        Some(1000 / (1000 - self.per_mille()?))
    }

    /// Returns a percentile's level in thousandths, or `None` for any other statistic.
    pub fn per_mille(self) -> Option<u64> {
        match self {
            Self::P50 => Some(500),
            Self::P90 => Some(900),
            Self::P95 => Some(950),
            Self::P99 => Some(990),
            Self::P999 => Some(999),
            Self::Count | Self::Mean | Self::Std | Self::Min | Self::Max => None,
        }
    }
}

/// The samples of one quantity. Percentiles are nearest-rank, to three significant digits; the rest is exact.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Distribution {
    /// The number of samples.
    pub count: u64,
    /// How many of them are requests that timed out. Those are the slowest, and their true values are slower still.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub timed_out: u64,
    /// Their mean.
    pub mean: f64,
    /// Their standard deviation, with the count as divisor.
    pub std: f64,
    /// The smallest.
    pub min: f64,
    /// The median.
    pub p50: f64,
    /// The 90th percentile.
    pub p90: f64,
    /// The 95th percentile.
    pub p95: f64,
    /// The 99th percentile.
    pub p99: f64,
    /// The 99.9th percentile.
    pub p999: f64,
    /// The largest.
    pub max: f64,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl Distribution {
    /// Returns whether requests that timed out make a statistic only a lower bound on its true value.
    pub fn is_lower_bound(&self, statistic: Statistic) -> bool {
        if statistic == Statistic::Count {
            return false;
        }
        let completed = self.count.saturating_sub(self.timed_out);
        match self.rank(statistic) {
            Some(rank) => rank > completed,
            None => self.timed_out > 0,
        }
    }

    /// Returns whether requests that timed out make a statistic of a speed better than its true value.
    pub fn is_upper_bound(&self, statistic: Statistic) -> bool {
        statistic != Statistic::Count && self.rank(statistic).unwrap_or(1) <= self.timed_out
    }

    /// Returns the position, from 1, of a statistic among the sorted samples. A mean, for example, has none.
    pub fn rank(&self, statistic: Statistic) -> Option<u64> {
        match statistic {
            Statistic::Min => Some(1),
            Statistic::Max => Some(self.count),
            _ => Some(self.count.saturating_mul(statistic.per_mille()?).div_ceil(1000).max(1)),
        }
    }

    /// Returns the rank and the value of the minimum, each percentile and the maximum, in ascending order.
    pub fn order_statistics(&self) -> impl Iterator<Item = (u64, f64)> {
        Statistic::ALL.iter().filter_map(|&statistic| Some((self.rank(statistic)?, self.get(statistic))))
    }

    pub fn get(&self, statistic: Statistic) -> f64 {
        match statistic {
            Statistic::Count => self.count as f64,
            Statistic::Mean => self.mean,
            Statistic::Std => self.std,
            Statistic::Min => self.min,
            Statistic::P50 => self.p50,
            Statistic::P90 => self.p90,
            Statistic::P95 => self.p95,
            Statistic::P99 => self.p99,
            Statistic::P999 => self.p999,
            Statistic::Max => self.max,
        }
    }
}
