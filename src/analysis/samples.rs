//! The samples of one series: an HdrHistogram for the percentiles, and integers for the rest.

use hdrhistogram::Histogram;

use super::Distribution;
use crate::metric::Statistic;

/// Integer sums make every figure exact, and the same in any order of the records.
#[derive(Clone)]
pub(crate) struct Samples {
    pub histogram: Histogram<u64>,
    pub min: u64,
    pub max: u64,
    pub sum: u128,
    squares: u128,
}

/// Far above any time or count. It keeps the sums in range whatever a server claims.
const CEILING: u64 = 1 << 48;

impl Default for Samples {
    fn default() -> Self {
        let histogram = Histogram::new(3).expect("three significant digits are supported");
        Self { histogram, min: u64::MAX, max: 0, sum: 0, squares: 0 }
    }
}

impl Samples {
    pub fn add(&mut self, value: u64) {
        let value = value.min(CEILING);
        self.histogram.record(value).expect("the histogram grows to hold any value up to the ceiling");
        (self.min, self.max) = (self.min.min(value), self.max.max(value));
        self.sum += u128::from(value);
        self.squares += u128::from(value).pow(2);
    }

    /// Nearest rank. The rank is found in integers: in floating point, 0.07 × 100 rounds up to rank 8.
    pub fn percentile(&self, per_mille: u64) -> u64 {
        let rank = (self.histogram.len() * per_mille).div_ceil(1000).max(1);
        let mut seen = 0;
        let bucket = self.histogram.iter_recorded().find(|bucket| {
            seen += bucket.count_at_value();
            seen >= rank
        });
        bucket.map_or(self.max, |bucket| bucket.value_iterated_to().clamp(self.min, self.max))
    }

    /// In multiples of `unit`. There is at least one sample.
    pub fn distribution(&self, unit: f64) -> Distribution {
        let count = u128::from(self.histogram.len());
        // About the whole part of the mean, so that nothing large is subtracted in floating point.
        let (whole, fraction) = (self.sum / count, (self.sum % count) as f64 / count as f64);
        let spread = self.squares + count * whole * whole - 2 * whole * self.sum;
        let percentile =
            |statistic: Statistic| statistic.per_mille().map_or(0, |rank| self.percentile(rank)) as f64 / unit;
        Distribution {
            count: count as u64,
            mean: (whole as f64 + fraction) / unit,
            std: (spread as f64 / count as f64 - fraction * fraction).max(0.0).sqrt() / unit,
            min: self.min as f64 / unit,
            p50: percentile(Statistic::P50),
            p90: percentile(Statistic::P90),
            p95: percentile(Statistic::P95),
            p99: percentile(Statistic::P99),
            p999: percentile(Statistic::P999),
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
        let Distribution { count, mean, std, min, p50, p90, p95, p99, p999, max } = of(1..=100).distribution(1.0);
        assert_eq!((count, mean, min, max), (100, 50.5, 1.0, 100.0));
        assert_eq!([p50, p90, p95, p99, p999], [50.0, 90.0, 95.0, 99.0, 100.0]);
        assert_eq!(std, (9999.0f64 / 12.0).sqrt());
    }

    #[test]
    fn one_sample_is_every_percentile() {
        let one = of([123_456_789]).distribution(1e6);
        assert_eq!([one.min, one.mean, one.p50, one.p999, one.max, one.std + 123.456_789], [123.456_789; 6]);
    }

    proptest! {
        #![proptest_config(testing::seeded(100))]

        #[test]
        fn a_percentile_is_the_nearest_rank_to_three_digits(mut values in prop::collection::vec(0u64..1 << 40, 1..300), rank in 1u64..1000) {
            let samples = of(values.clone());
            values.sort_unstable();
            let exact = values[(values.len() * rank as usize).div_ceil(1000) - 1];
            prop_assert!((exact..=exact + exact / 1000).contains(&samples.percentile(rank)));
        }
    }
}
