//! The samples of one series: an HdrHistogram for the percentiles, and integers for the rest.

use std::borrow::Cow;

use hdrhistogram::Histogram;

use super::Distribution;
use crate::metric::Statistic;

/// Integer sums make every figure exact, and the same in any order of the records.
#[derive(Clone)]
pub(crate) struct Samples {
    /// The values themselves while they are few: a histogram takes some 200 kB, and each repeat has a dozen series.
    few: Vec<u64>,
    many: Option<Histogram<u64>>,
    pub count: u64,
    /// How many of the samples `with_timeouts` added.
    timed_out: u64,
    pub min: u64,
    pub max: u64,
    pub sum: u128,
    squares: u128,
}

/// Far above any time or count. It keeps the sums in range whatever a server claims.
const CEILING: u64 = 1 << 48;
const FEW: usize = 4096;
const BILLION: u64 = 1_000_000_000;

impl Default for Samples {
    fn default() -> Self {
        Self { few: Vec::new(), many: None, count: 0, timed_out: 0, min: u64::MAX, max: 0, sum: 0, squares: 0 }
    }
}

fn record(histogram: &mut Histogram<u64>, value: u64) {
    histogram.record(value).expect("the histogram grows to hold any value up to the ceiling");
}

impl Samples {
    pub fn add(&mut self, value: u64) {
        let value = value.min(CEILING);
        if self.few.len() == FEW {
            (self.many, self.few) = (Some(self.histogram().into_owned()), Vec::new());
        }
        match &mut self.many {
            Some(histogram) => record(histogram, value),
            None => self.few.push(value),
        }
        (self.count, self.min, self.max) = (self.count + 1, self.min.min(value), self.max.max(value));
        self.sum += u128::from(value);
        self.squares += u128::from(value).pow(2);
    }

    /// These samples, and above them all those of requests that timed out after waiting for `waits`.
    pub fn with_timeouts(mut self, waits: &Self) -> Self {
        let slowest = self.max;
        for (wait, count) in waits.values() {
            (0..count).for_each(|_| self.add(wait.max(slowest)));
        }
        Self { timed_out: waits.count, ..self }
    }

    pub fn histogram(&self) -> Cow<'_, Histogram<u64>> {
        self.many.as_ref().map(Cow::Borrowed).unwrap_or_else(|| {
            let mut histogram = Histogram::new(3).expect("three significant digits are supported");
            self.few.iter().for_each(|&value| record(&mut histogram, value));
            Cow::Owned(histogram)
        })
    }

    /// Each value, to three digits, with how often it came.
    pub fn values(&self) -> Vec<(u64, u64)> {
        let Some(histogram) = &self.many else { return self.few.iter().map(|&value| (value, 1)).collect() };
        let middle = |value| histogram.median_equivalent(value).clamp(self.min, self.max);
        histogram.iter_recorded().map(|bucket| (middle(bucket.value_iterated_to()), bucket.count_at_value())).collect()
    }

    /// Nearest rank, at ascending shares in billionths. Ranks are found in integers: in floating point, 0.07 × 100
    /// rounds up to rank 8.
    fn quantiles(&self, shares: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let histogram = self.histogram();
        let (mut buckets, mut seen, mut value) = (histogram.iter_recorded(), 0, self.max);
        let at = |share: u64| {
            let rank = (u128::from(self.count) * u128::from(share)).div_ceil(BILLION.into()).max(1) as u64;
            while seen < rank
                && let Some(bucket) = buckets.next()
            {
                (seen, value) = (seen + bucket.count_at_value(), bucket.value_iterated_to());
            }
            value.clamp(self.min, self.max)
        };
        shares.into_iter().map(at).collect()
    }

    /// Shares and their values in multiples of `unit`, ten for each nine, as far as there are samples for.
    pub fn curve(&self, unit: f64) -> Vec<(f64, f64)> {
        const STEPS: [u64; 10] = [1000, 800, 600, 500, 400, 300, 250, 200, 150, 125];
        let tails = (0..=6).rev().flat_map(|power| STEPS.map(|step| step * 10u64.pow(power)));
        let shares: Vec<u64> =
            tails.take_while(|tail| tail.saturating_mul(self.count) >= BILLION).map(|tail| BILLION - tail).collect();
        let values = self.quantiles(shares.iter().copied());
        shares.iter().zip(values).map(|(&share, value)| (share as f64 / BILLION as f64, value as f64 / unit)).collect()
    }

    /// In multiples of `unit`. There is at least one sample.
    pub fn distribution(&self, unit: f64) -> Distribution {
        let count = u128::from(self.count);
        // About the whole part of the mean, so that nothing large is subtracted in floating point.
        let (whole, fraction) = (self.sum / count, (self.sum % count) as f64 / count as f64);
        let spread = self.squares + count * whole * whole - 2 * whole * self.sum;
        let ranks = Statistic::ALL.iter().filter_map(|statistic| statistic.per_mille());
        let percentiles = self.quantiles(ranks.map(|rank| rank * (BILLION / 1000)));
        let [p50, p90, p95, p99, p999] = std::array::from_fn(|index| percentiles[index] as f64 / unit);
        Distribution {
            count: count as u64,
            timed_out: self.timed_out,
            mean: (whole as f64 + fraction) / unit,
            std: (spread as f64 / count as f64 - fraction * fraction).max(0.0).sqrt() / unit,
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

    fn of(values: impl IntoIterator<Item = u64>) -> Samples {
        let mut samples = Samples::default();
        values.into_iter().for_each(|value| samples.add(value));
        samples
    }

    #[test]
    fn small_values_are_exact() {
        let Distribution { count, mean, std, min, p50, p90, p95, p99, p999, max, .. } = of(1..=100).distribution(1.0);
        assert_eq!((count, mean, min, max), (100, 50.5, 1.0, 100.0));
        assert_eq!([p50, p90, p95, p99, p999], [50.0, 90.0, 95.0, 99.0, 100.0]);
        assert_eq!(std, (9999.0f64 / 12.0).sqrt());
    }

    #[test]
    fn one_sample_is_every_percentile() {
        let one = of([123_456_789]).distribution(1e6);
        assert_eq!([one.min, one.mean, one.p50, one.p999, one.max, one.std + 123.456_789], [123.456_789; 6]);
    }

    #[test]
    fn a_curve_ends_where_the_samples_do_and_many_samples_lose_none() {
        assert_eq!(of(1..=100).curve(1.0).last(), Some(&(0.99, 99.0)));
        assert_eq!(of([7]).curve(1.0), [(0.0, 7.0)]);
        let many = of((0..10_000).map(|index| index % 1000 + 1));
        assert_eq!((many.histogram().len(), many.distribution(1.0).p99), (10_000, 990.0));
    }

    proptest! {
        #![proptest_config(testing::seeded(100))]

        #[test]
        fn a_percentile_is_the_nearest_rank_to_three_digits(mut values in prop::collection::vec(0u64..1 << 40, 1..300), rank in 1u64..1000) {
            let samples = of(values.clone());
            values.sort_unstable();
            let exact = values[(values.len() * rank as usize).div_ceil(1000) - 1];
            prop_assert!((exact..=exact + exact / 1000).contains(&samples.quantiles([rank * 1_000_000])[0]));
        }
    }
}
