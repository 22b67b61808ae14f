//! The figures of one case or one repeat, as `summary.json` holds them.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    metric::{CheckFigures, Metric, Metrics, Scalar, ratio},
    spec::Cost,
};

/// What was measured in a case, or in one of its repeats.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Figures {
    /// How the measured requests ended.
    pub requests: RequestCounts,
    /// From the first measured due time to the last measured completion, summed over repeats. In an open loop it is at
    /// least the time that the requests take at the offered rate.
    pub duration_s: Option<f64>,
    /// The prompt and output tokens that those requests asked for.
    #[serde(rename = "asked_tokens")]
    pub requested_tokens: u64,
    /// How the measured sessions ended. Left out if there were none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sessions: Option<SessionFigures>,
    /// How the measured requests did in the spec's `checks`. Left out without any.
    #[serde(default, skip_serializing_if = "CheckFigures::is_empty")]
    pub checks: CheckFigures,
    /// The figures.
    pub metrics: Metrics,
}

/// How the measured requests of a case ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct RequestCounts {
    /// `ok`, `failed` and `abandoned` together.
    pub attempted: u64,
    /// Those that succeeded.
    pub ok: u64,
    /// Those that failed.
    pub failed: u64,
    /// Those whose client left, as `request.cancel` asks. Left out if zero.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub abandoned: u64,
    /// The turns that were never sent, because an earlier turn of their session did not succeed. They are not attempted.
    /// Left out if zero.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub skipped: u64,
    /// Those that are in no distribution: all that `request.cancel` chose, if any was abandoned. Left out if zero.
    #[serde(default, skip_serializing_if = "is_zero")]
    pub unsampled: u64,
}

/// How the measured sessions of a case ended.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct SessionFigures {
    /// `completed`, `failed`, `abandoned` and `cut_off` together.
    pub started: u64,
    /// Those in which every turn succeeded.
    pub completed: u64,
    /// Those that a failed turn ended.
    pub failed: u64,
    /// Those whose client left during a turn, as `request.cancel` asks.
    pub abandoned: u64,
    /// Those that still had turns to send when the duration had passed, or when the run was interrupted.
    pub cut_off: u64,
    /// The turns that were still to be sent when the duration had passed.
    pub cut_off_turns: u64,
    /// The rate at which an open loop's sessions fell due. A request outside any session counts as one.
    pub offered_per_s: Option<f64>,
    /// The rate at which their first turns were written.
    pub sent_per_s: Option<f64>,
}

fn is_zero(count: &u64) -> bool {
    *count == 0
}

impl RequestCounts {
    /// Returns the number of requests that the distributions and the shares are taken from.
    pub fn sampled(self) -> u64 {
        self.attempted.saturating_sub(self.unsampled)
    }
}

/// Says that a percentile has too few samples to differ from the maximum.
#[derive(Clone, Copy)]
pub(crate) struct SampleShortage {
    pub needed: u64,
    pub available: u64,
}

impl Figures {
    pub fn value(&self, metric: Metric) -> Option<f64> {
        match metric {
            Metric::Series(series, statistic) => Some(self.metrics.series(series)?.get(statistic)),
            Metric::Scalar(Scalar::Duration) => self.duration_s,
            Metric::Scalar(scalar) => self.metrics.scalar(scalar),
        }
    }

    /// Fills in the metrics that follow from `cost`. The figures must be of all that the deployment served.
    pub fn apply_cost(&mut self, cost: Cost) {
        let Some(tokens_per_s) = self.metrics.output_tokens_per_s else { return };
        let millions_per_hour = tokens_per_s * 3600.0 / 1e6;
        self.metrics.output_tokens_per_s_per_device = Some(tokens_per_s / f64::from(cost.device_count()));
        self.metrics.cost_per_million_output_tokens = cost.per_hour.and_then(|price| ratio(price, millions_per_hour));
    }

    /// Returns the shortage if the metric is a percentile p with fewer than 1 / (1 − p) samples.
    pub fn sample_shortage(&self, metric: Metric) -> Option<SampleShortage> {
        let Metric::Series(series, statistic) = metric else { return None };
        let needed = statistic.min_samples()?;
        let available = self.metrics.series(series)?.count;
        (available < needed).then_some(SampleShortage { needed, available })
    }
}
