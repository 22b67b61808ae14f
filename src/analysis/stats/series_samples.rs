//! Collects the samples that requests add to one series, by the rule in that series' row of the metric table.

use std::borrow::Cow;

use super::samples::Samples;
use crate::{
    metric::{IntervalEnd, SampleSource, Series},
    record::Record,
};

/// The samples of one series.
#[derive(Clone)]
pub(super) struct SeriesSamples {
    completed: Samples,
    /// The times that requests had waited when they timed out.
    timed_out: Samples,
    /// The requests that omitted a value which counts as zero once any request has one.
    omitted_zeros: u64,
}

impl SeriesSamples {
    /// Returns a series without samples, which stores them as `empty` does.
    pub fn new(empty: &Samples) -> Self {
        Self { completed: empty.clone(), timed_out: empty.clone(), omitted_zeros: 0 }
    }

    pub fn add_success(&mut self, source: SampleSource, record: &Record) {
        match source {
            SampleSource::Interval(start, end) => {
                if let (Some(start_ns), Some(end_ns)) = (start.time_ns(record), end.time_ns(record)) {
                    self.completed.add(end_ns.saturating_sub(start_ns));
                }
            }
            SampleSource::TimePerToken => self.add_if_some(record.tpot_ns()),
            SampleSource::TokensPerSecond => self.add_if_some(record.tpot_ns().and_then(speed_of)),
            SampleSource::ChunkGaps => self.add_chunk_gaps(record),
            SampleSource::Value(value_of) => self.add_if_some(value_of(record)),
            SampleSource::ValueOrZero(value_of) => {
                let value = value_of(record);
                self.omitted_zeros += u64::from(value.is_none());
                self.add_if_some(value);
                self.add_omitted_zeros();
            }
            SampleSource::SessionTime => {}
        }
    }

    pub fn add_sample(&mut self, value: u64) {
        self.completed.add(value);
    }

    /// Adds a request that timed out. It stays in each distribution of times, with the time that it had waited.
    pub fn add_timeout(&mut self, source: SampleSource, record: &Record) {
        let waited_since = |start_ns: u64| record.done_ns.saturating_sub(start_ns);
        match source {
            SampleSource::Interval(start, end) if record.streamed || end == IntervalEnd::LastToken => {
                let start_ns = start.time_ns(record).unwrap_or(record.due_ns);
                match end.time_ns(record) {
                    Some(end_ns) => self.completed.add(end_ns.saturating_sub(start_ns)),
                    None => self.timed_out.add(waited_since(start_ns)),
                }
            }
            SampleSource::TimePerToken => {
                if let Some(time_ns) = time_per_chunk_ns(record) {
                    self.timed_out.add(time_ns);
                }
            }
            SampleSource::TokensPerSecond => {
                if let Some(speed) = time_per_chunk_ns(record).and_then(speed_of) {
                    self.timed_out.add(speed);
                }
            }
            SampleSource::ChunkGaps if record.streamed => {
                self.add_chunk_gaps(record);
                if let Some(&last_chunk_ns) = record.chunks_ns.last() {
                    self.timed_out.add(waited_since(last_chunk_ns));
                }
            }
            _ => {}
        }
    }

    /// Adds the times that an abandoned request had seen or waited. Its chunks have no token count, so it has no TPOT.
    pub fn add_abandoned(&mut self, source: SampleSource, record: &Record) {
        if !matches!(source, SampleSource::TimePerToken | SampleSource::TokensPerSecond) {
            self.add_timeout(source, record);
        }
    }

    /// Returns the largest sample or wait, which is zero if there is none.
    pub fn largest(&self) -> u64 {
        self.completed.max.max(self.timed_out.max)
    }

    /// Returns the smallest sample, which is `u64::MAX` if there is none.
    pub fn smallest(&self) -> u64 {
        self.completed.min.min(self.timed_out.min)
    }

    fn add_if_some(&mut self, value: Option<u64>) {
        if let Some(value) = value {
            self.completed.add(value);
        }
    }

    fn add_chunk_gaps(&mut self, record: &Record) {
        for pair in record.chunks_ns.windows(2) {
            self.completed.add(pair[1].saturating_sub(pair[0]));
        }
    }

    fn add_omitted_zeros(&mut self) {
        if self.completed.count > 0 {
            for _ in 0..std::mem::take(&mut self.omitted_zeros) {
                self.completed.add(0);
            }
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.completed.merge(other.completed);
        self.timed_out.merge(other.timed_out);
        self.omitted_zeros += other.omitted_zeros;
        self.add_omitted_zeros();
    }

    /// Returns the sum of the completed samples, if there are any.
    pub fn completed_sum(&self) -> Option<f64> {
        (self.completed.count > 0).then_some(self.completed.sum as f64)
    }

    /// Returns the completed samples together with the waits of the timed-out requests, if there are any.
    pub fn all(&self, series: Series, successful_requests: u64) -> Option<Cow<'_, Samples>> {
        let has_completed = self.completed.count > 0;
        if self.timed_out.count == 0 {
            return has_completed.then_some(Cow::Borrowed(&self.completed));
        }
        // If requests succeeded and none gave a sample, the target does not have this series at all.
        if !has_completed && successful_requests > 0 {
            return None;
        }
        let add_timeouts = if series.is_speed() { Samples::with_timed_out_speeds } else { Samples::with_timeouts };
        Some(Cow::Owned(add_timeouts(self.completed.clone(), &self.timed_out)))
    }
}

/// Returns the time that a request which timed out had taken for each of its chunks.
fn time_per_chunk_ns(record: &Record) -> Option<u64> {
    Some(record.done_ns.saturating_sub(record.first_token_ns()?) / record.chunks_ns.len() as u64)
}

/// Returns the speed, in millionths of a token a second, at which each token takes this long.
fn speed_of(token_ns: u64) -> Option<u64> {
    10u64.pow(15).checked_div(token_ns)
}
