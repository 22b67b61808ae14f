//! The samples of one series. An HdrHistogram gives their percentiles, and integer sums give the other statistics.

use std::borrow::Cow;

use hdrhistogram::Histogram;

use super::histogram::{PackedHistogram, empty_histogram, record};
use crate::metric::{Distribution, Statistic};

/// Larger values are clamped to this one, which is far above any real time or count, so that no sum overflows.
const MAX_VALUE: u64 = 1 << 48;
/// Up to this many values are kept in a list. A histogram takes some 200 kB, and each repeat has a dozen series.
const MAX_LISTED_VALUES: usize = 4096;
/// Quantile levels are given in billionths.
const BILLION: u64 = 1_000_000_000;

/// A set of samples. Its sums are integers, so every figure is exact, and the same in any order of the records.
#[derive(Clone)]
pub(crate) struct Samples {
    storage: SampleStorage,
    pub count: u64,
    /// The number of samples that `with_timeouts` added.
    timed_out: u64,
    pub min: u64,
    pub max: u64,
    pub sum: u128,
    sum_of_squares: u128,
}

#[derive(Clone)]
enum SampleStorage {
    List(Vec<u64>),
    Histogram(Histogram<u64>),
    Packed(PackedHistogram),
}

impl Default for Samples {
    fn default() -> Self {
        let storage = SampleStorage::List(Vec::new());
        Self { storage, count: 0, timed_out: 0, min: u64::MAX, max: 0, sum: 0, sum_of_squares: 0 }
    }
}

impl Samples {
    /// Returns an empty set that stays at a few kB, at some cost in speed. Its figures are the same.
    pub(super) fn packed() -> Self {
        Self { storage: SampleStorage::Packed(PackedHistogram::default()), ..Self::default() }
    }

    pub fn add(&mut self, value: u64) {
        let value = value.min(MAX_VALUE);
        self.store(value);
        self.count += 1;
        self.min = self.min.min(value);
        self.max = self.max.max(value);
        self.sum += u128::from(value);
        self.sum_of_squares += u128::from(value).pow(2);
    }

    fn store(&mut self, value: u64) {
        match &mut self.storage {
            SampleStorage::Histogram(histogram) => record(histogram, value),
            SampleStorage::Packed(packed) => packed.add(value),
            SampleStorage::List(values) if values.len() < MAX_LISTED_VALUES => values.push(value),
            SampleStorage::List(_) => {
                let mut histogram = self.histogram().into_owned();
                record(&mut histogram, value);
                self.storage = SampleStorage::Histogram(histogram);
            }
        }
    }

    fn store_histogram(&mut self, others: &Histogram<u64>) {
        // `Histogram::add` would grow the histogram differently, which shows in the bytes of `histograms.hlog`.
        let mut histogram = self.histogram().into_owned();
        for bucket in others.iter_recorded() {
            let recorded = histogram.record_n(bucket.value_iterated_to(), bucket.count_at_value());
            recorded.expect("the histogram grows to hold any value up to the maximum");
        }
        self.storage = match self.storage {
            SampleStorage::Packed(_) => SampleStorage::Packed(PackedHistogram::pack(&histogram)),
            _ => SampleStorage::Histogram(histogram),
        };
    }

    /// Adds all the samples of another set.
    pub fn merge(&mut self, other: Self) {
        match other.storage {
            SampleStorage::List(values) => values.into_iter().for_each(|value| self.store(value)),
            SampleStorage::Histogram(others) => self.store_histogram(&others),
            SampleStorage::Packed(others) => self.store_histogram(&others.unpack()),
        }
        self.count += other.count;
        self.timed_out += other.timed_out;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
        self.sum += other.sum;
        self.sum_of_squares += other.sum_of_squares;
    }

    /// Adds the `waits` of requests that timed out. Each counts as at least as slow as the slowest completed request.
    pub fn with_timeouts(mut self, waits: &Self) -> Self {
        let slowest = self.max;
        for (wait, count) in waits.values() {
            for _ in 0..count {
                self.add(wait.max(slowest));
            }
        }
        Self { timed_out: waits.count, ..self }
    }

    /// Adds the `speeds` of requests that timed out. Each counts as at least as slow as the slowest completed request.
    pub fn with_timed_out_speeds(mut self, speeds: &Self) -> Self {
        let slowest = self.min;
        for (speed, count) in speeds.values() {
            for _ in 0..count {
                self.add(speed.min(slowest));
            }
        }
        Self { timed_out: speeds.count, ..self }
    }

    pub fn histogram(&self) -> Cow<'_, Histogram<u64>> {
        match &self.storage {
            SampleStorage::Histogram(histogram) => Cow::Borrowed(histogram),
            SampleStorage::Packed(packed) => Cow::Owned(packed.unpack()),
            SampleStorage::List(values) => {
                let mut histogram = empty_histogram();
                for &value in values {
                    record(&mut histogram, value);
                }
                Cow::Owned(histogram)
            }
        }
    }

    /// Returns pairs of a value, to three significant digits, and the number of samples that have it.
    pub fn values(&self) -> Vec<(u64, u64)> {
        match &self.storage {
            SampleStorage::List(values) => values.iter().map(|&value| (value, 1)).collect(),
            SampleStorage::Histogram(_) | SampleStorage::Packed(_) => {
                let histogram = self.histogram();
                let middle_of_bucket = |value| histogram.median_equivalent(value).clamp(self.min, self.max);
                let buckets = histogram.iter_recorded();
                buckets.map(|bucket| (middle_of_bucket(bucket.value_iterated_to()), bucket.count_at_value())).collect()
            }
        }
    }

    /// Returns the nearest-rank quantile at each of the ascending `levels`, which are in billionths.
    ///
    /// Ranks are computed in integers, because in floating point 0.07 × 100 rounds up to rank 8.
    fn quantiles(&self, levels: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let histogram = self.histogram();
        let mut buckets = histogram.iter_recorded();
        let mut samples_seen = 0;
        let mut value = self.max;
        let mut quantiles = Vec::new();
        for level in levels {
            let rank = (u128::from(self.count) * u128::from(level)).div_ceil(BILLION.into()).max(1) as u64;
            while samples_seen < rank
                && let Some(bucket) = buckets.next()
            {
                samples_seen += bucket.count_at_value();
                value = bucket.value_iterated_to();
            }
            quantiles.push(value.clamp(self.min, self.max));
        }
        quantiles
    }

    /// Returns the percentile curve, as pairs of a level from 0 to 1 and its value in multiples of `unit`.
    ///
    /// The curve has ten points from 0 to 0.9, ten more up to 0.99, and so on, as far as the samples can resolve.
    pub fn percentile_curve(&self, unit: f64) -> Vec<(f64, f64)> {
        const TAILS_IN_A_DECADE: [u64; 10] = [1000, 800, 600, 500, 400, 300, 250, 200, 150, 125];
        let tails = (0..=6).rev().flat_map(|power| TAILS_IN_A_DECADE.map(|tail| tail * 10u64.pow(power)));
        let tails_with_a_sample = tails.take_while(|tail| tail.saturating_mul(self.count) >= BILLION);
        let levels: Vec<u64> = tails_with_a_sample.map(|tail| BILLION - tail).collect();
        let values = self.quantiles(levels.iter().copied());
        levels.iter().zip(values).map(|(&level, value)| (level as f64 / BILLION as f64, value as f64 / unit)).collect()
    }

    /// Returns the statistics in multiples of `unit`. There must be at least one sample.
    pub fn distribution(&self, unit: f64) -> Distribution {
        let count = u128::from(self.count);
        let whole_mean = self.sum / count;
        let mean_fraction = (self.sum % count) as f64 / count as f64;
        // The squares are taken about the whole part of the mean, so that nothing large is subtracted in floating point.
        let squared_deviations = self.sum_of_squares + count * whole_mean * whole_mean - 2 * whole_mean * self.sum;
        let variance = squared_deviations as f64 / count as f64 - mean_fraction * mean_fraction;

        let levels = Statistic::ALL.iter().filter_map(|statistic| statistic.per_mille());
        let percentiles = self.quantiles(levels.map(|per_mille| per_mille * (BILLION / 1000)));
        let [p50, p90, p95, p99, p999] = std::array::from_fn(|index| percentiles[index] as f64 / unit);
        Distribution {
            count: self.count,
            timed_out: self.timed_out,
            mean: (whole_mean as f64 + mean_fraction) / unit,
            std: variance.max(0.0).sqrt() / unit,
            min: self.min as f64 / unit,
            p50,
            p90,
            p95,
            p99,
            p999,
            max: self.max as f64 / unit,
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;
    use crate::testing;

    fn samples_of(values: impl IntoIterator<Item = u64>) -> Samples {
        let mut samples = Samples::default();
        values.into_iter().for_each(|value| samples.add(value));
        samples
    }

    #[test]
    fn small_values_are_exact() {
        let Distribution { count, mean, std, min, p50, p90, p95, p99, p999, max, .. } =
            samples_of(1..=100).distribution(1.0);
        assert_eq!((count, mean, min, max), (100, 50.5, 1.0, 100.0));
        assert_eq!([p50, p90, p95, p99, p999], [50.0, 90.0, 95.0, 99.0, 100.0]);
        assert_eq!(std, (9999.0f64 / 12.0).sqrt());
    }

    #[test]
    fn one_sample_is_every_percentile() {
        let one = samples_of([123_456_789]).distribution(1e6);
        assert_eq!([one.min, one.mean, one.p50, one.p999, one.max, one.std + 123.456_789], [123.456_789; 6]);
    }

    #[test]
    fn a_curve_ends_where_the_samples_do_and_many_samples_lose_none() {
        assert_eq!(samples_of(1..=100).percentile_curve(1.0).last(), Some(&(0.99, 99.0)));
        assert_eq!(samples_of([7]).percentile_curve(1.0), [(0.0, 7.0)]);
        let many = samples_of((0..10_000).map(|index| index % 1000 + 1));
        assert_eq!((many.histogram().len(), many.distribution(1.0).p99), (10_000, 990.0));
    }

    #[test]
    fn merged_samples_equal_the_same_samples_added_one_by_one() {
        let values = |range: std::ops::Range<u64>| range.map(|index| index * index % 100_003);
        for (split, total) in [(10, 30), (4000, 5000), (10, 9000), (9000, 9010), (5000, 10_000)] {
            let mut merged = samples_of(values(0..split));
            merged.merge(samples_of(values(split..total)));
            let whole = samples_of(values(0..total));
            assert_eq!(merged.distribution(1.0), whole.distribution(1.0));
            assert_eq!(merged.values(), whole.values());
            assert_eq!(merged.histogram().high(), whole.histogram().high());
        }
    }

    #[test]
    fn packed_samples_have_the_same_figures() {
        let values = |range: std::ops::Range<u64>| range.map(|index| index * index * index % 90_000_007);
        let packed_of = |range| {
            let mut samples = Samples::packed();
            values(range).for_each(|value| samples.add(value));
            samples
        };
        for (split, total) in [(0, 1), (10, 30), (5000, 5010), (3000, 10_000)] {
            let mut merged = packed_of(0..split);
            merged.merge(packed_of(split..total));
            assert!(matches!(merged.storage, SampleStorage::Packed(_)));
            assert_eq!(merged.distribution(1.0), samples_of(values(0..total)).distribution(1.0));
        }
    }

    proptest! {
        #![proptest_config(testing::proptest_config(100))]

        #[test]
        fn a_percentile_is_the_nearest_rank_to_three_digits(mut values in prop::collection::vec(0u64..1 << 40, 1..300), rank in 1u64..1000) {
            let samples = samples_of(values.clone());
            values.sort_unstable();
            let exact = values[(values.len() * rank as usize).div_ceil(1000) - 1];
            prop_assert!((exact..=exact + exact / 1000).contains(&samples.quantiles([rank * 1_000_000])[0]));
        }
    }
}
