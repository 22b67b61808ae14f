//! Counts how a set of measured requests ended, and collects their samples.

use std::{borrow::Cow, collections::BTreeMap};

use super::{samples::Samples, series_samples::SeriesSamples, slo::{SloCounts, SloRules}};
use crate::{
    analysis::format::RequestCounts,
    metric::{SampleTotals, Series},
    record::{Outcome, Record},
    spec::Pace,
};

/// The outcomes and the samples of a set of measured requests.
#[derive(Clone)]
pub(super) struct Outcomes {
    pub requests: RequestCounts,
    pub rate_limited: u64,
    pub slo: Option<SloCounts>,
    /// The samples of each series, in the order of `Series::ALL`.
    series: Vec<SeriesSamples>,
    /// The output tokens that the successful requests asked for.
    requested_output_tokens: u64,
}

impl Outcomes {
    /// Returns the outcomes of no request. Samples will be stored as `empty` stores them.
    pub fn new(pace: Pace, slo: Option<SloRules>, empty: &Samples) -> Self {
        Self {
            requests: RequestCounts::default(),
            rate_limited: 0,
            slo: slo.map(|slo| SloCounts::new(slo, pace, empty)),
            series: vec![SeriesSamples::new(empty); Series::ALL.len()],
            requested_output_tokens: 0,
        }
    }

    pub fn add(&mut self, record: &Record) {
        self.requests.attempted += 1;
        let all_series = Series::ALL.iter().zip(&mut self.series);
        if let Some(error) = &record.error {
            self.requests.failed += 1;
            self.rate_limited += u64::from(error.is_rate_limited());
            if error.is_timeout() {
                all_series.for_each(|(series, samples)| samples.add_timeout(series.source(), record));
            }
        } else if record.outcome == Outcome::Abandoned {
            self.requests.abandoned += 1;
            all_series.for_each(|(series, samples)| samples.add_abandoned(series.source(), record));
        } else {
            self.requests.ok += 1;
            if !record.has_uncounted_output() {
                self.requested_output_tokens =
                    self.requested_output_tokens.saturating_add(record.requested.output_tokens);
            }
            all_series.for_each(|(series, samples)| samples.add_success(series.source(), record));
            if let Some(slo) = &mut self.slo {
                slo.add_success(record);
            }
        }
    }

    pub fn merge(&mut self, later: Self) {
        self.requests.attempted += later.requests.attempted;
        self.requests.ok += later.requests.ok;
        self.requests.failed += later.requests.failed;
        self.requests.abandoned += later.requests.abandoned;
        self.rate_limited += later.rate_limited;
        if let (Some(slo), Some(later_slo)) = (&mut self.slo, later.slo) {
            slo.merge(later_slo);
        }
        for (samples, later_samples) in self.series.iter_mut().zip(later.series) {
            samples.merge(later_samples);
        }
        self.requested_output_tokens = self.requested_output_tokens.saturating_add(later.requested_output_tokens);
    }

    pub fn series(&self, series: Series) -> &SeriesSamples {
        &self.series[series as usize]
    }

    /// Returns the samples of a series, those of timed-out requests included.
    pub fn samples(&self, series: Series) -> Option<Cow<'_, Samples>> {
        self.series(series).all(self.requests.ok)
    }

    /// Returns the sum of each series that has samples.
    pub fn sums(&self) -> BTreeMap<Series, f64> {
        Series::ALL.iter().filter_map(|&series| Some((series, self.series(series).completed_sum()?))).collect()
    }

    /// Returns the number of requests that met the SLO, if there is one and that number is known.
    pub fn good_requests(&self) -> Option<f64> {
        Some(self.slo.as_ref()?.good_requests(self.requests.attempted)? as f64)
    }

    pub fn to_sample_totals(&self) -> SampleTotals {
        SampleTotals {
            attempted: self.requests.attempted as f64,
            failed: self.requests.failed as f64,
            rate_limited: self.rate_limited as f64,
            good: self.good_requests(),
            sums: self.sums(),
            requested_output_tokens: self.requested_output_tokens as f64,
        }
    }
}
