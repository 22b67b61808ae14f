//! Counts how a set of measured requests ended, and collects their samples.

use std::{borrow::Cow, collections::BTreeMap};

use super::{
    live_sessions::SkipCause,
    samples::Samples,
    series_samples::SeriesSamples,
    slo::{SloCounts, SloRules},
};
use crate::{
    analysis::format::RequestCounts,
    metric::{CheckFigures, SampleTotals, Series},
    record::{Outcome, Record},
    spec::Pace,
};

/// The outcomes and the samples of a set of measured requests.
#[derive(Clone)]
pub(super) struct Outcomes {
    pub requests: RequestCounts,
    pub rate_limited: u64,
    /// The turns that were skipped because an earlier turn failed.
    pub lost: u64,
    pub slo: Option<SloCounts>,
    pub checks: CheckFigures,
    /// The samples of each series, in the order of `Series::ALL`.
    series: Vec<SeriesSamples>,
    /// The output tokens that the successful requests asked for.
    requested_output_tokens: u64,
    /// What an unbounded cache would have held of their prompts. It is `None` if that is not known for one of them.
    ideal_cached_tokens: Option<u64>,
}

impl Outcomes {
    /// Returns the outcomes of no request. Samples will be stored as `empty` stores them.
    pub fn new(pace: Pace, slo: Option<SloRules>, empty: &Samples) -> Self {
        Self {
            requests: RequestCounts::default(),
            rate_limited: 0,
            lost: 0,
            checks: CheckFigures::default(),
            slo: slo.map(|slo| SloCounts::new(slo, pace, empty)),
            series: vec![SeriesSamples::new(empty); Series::ALL.len()],
            requested_output_tokens: 0,
            ideal_cached_tokens: Some(0),
        }
    }

    pub fn add(&mut self, record: &Record) {
        self.requests.attempted += 1;
        self.checks.add(record.checks);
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
            self.add_ideal_cached_tokens(record.ideal_cached_input_tokens());
        }
    }

    fn add_ideal_cached_tokens(&mut self, tokens: Option<u64>) {
        self.ideal_cached_tokens = self.ideal_cached_tokens.zip(tokens).map(|(sum, more)| sum.saturating_add(more));
    }

    pub fn add_skipped(&mut self, record: &Record, cause: SkipCause) {
        self.requests.skipped += 1;
        if cause == SkipCause::Failure {
            self.lost += 1;
            self.checks.add(record.checks);
        }
    }

    pub fn add_session_time(&mut self, busy_ns: u64) {
        self.series[Series::Session as usize].add_sample(busy_ns);
    }

    pub fn merge(&mut self, later: Self) {
        self.requests.attempted += later.requests.attempted;
        self.requests.ok += later.requests.ok;
        self.requests.failed += later.requests.failed;
        self.requests.abandoned += later.requests.abandoned;
        self.requests.skipped += later.requests.skipped;
        self.rate_limited += later.rate_limited;
        self.lost += later.lost;
        self.checks.merge(later.checks);
        self.add_ideal_cached_tokens(later.ideal_cached_tokens);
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
        self.series(series).all(series, self.requests.ok)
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
            lost: self.lost as f64,
            good: self.good_requests(),
            ideal_cached_tokens: self.ideal_cached_tokens.map(|tokens| tokens as f64),
            sums: self.sums(),
            requested_output_tokens: self.requested_output_tokens as f64,
            checks: self.checks,
        }
    }
}
