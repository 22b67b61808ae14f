//! Seeded random streams that give the same values in every release and on every platform.
//!
//! Populations are drawn from these streams, and a population's digest must never change. The samplers are therefore
//! written here instead of taken from a library. They use only integer arithmetic and the IEEE operations that every
//! platform rounds alike.

use std::{
    hash::{BuildHasher, RandomState},
    time::SystemTime,
};

use rand::{Rng, SeedableRng, rngs::ChaCha8Rng};
use sha2::{Digest, Sha256};

/// The normal sampler draws no value that is more than this many standard deviations from the mean.
const MAX_DEVIATIONS: f64 = 8.0;

/// A reproducible stream of random numbers.
pub(crate) struct RandomStream(ChaCha8Rng);

impl RandomStream {
    /// Creates a stream that is independent of those with any other `seed`, `purpose` or `index`.
    pub fn new(seed: u64, purpose: &str, index: &[u64]) -> Self {
        let mut key = Sha256::new();
        key.update(seed.to_le_bytes());
        key.update(purpose);
        key.update([0]);
        for part in index {
            key.update(part.to_le_bytes());
        }
        Self(ChaCha8Rng::from_seed(key.finalize().into()))
    }

    pub fn next_u64(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Draws uniformly from `0..bound`, without bias, by Lemire's multiply-and-reject method.
    pub fn below(&mut self, bound: u64) -> u64 {
        let rejection_threshold = bound.wrapping_neg() % bound;
        loop {
            let product = u128::from(self.next_u64()) * u128::from(bound);
            if product as u64 >= rejection_threshold {
                return (product >> 64) as u64;
            }
        }
    }

    /// Draws uniformly from `min..=max`.
    pub fn between(&mut self, min: u32, max: u32) -> u32 {
        min + self.below(u64::from(max - min) + 1) as u32
    }

    /// Draws one of `items`, which must not be empty.
    pub fn choose<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len() as u64) as usize]
    }

    /// Draws uniformly from `[0, 1)`.
    pub fn unit_interval(&mut self) -> f64 {
        let mantissa = self.next_u64() >> (u64::BITS - f64::MANTISSA_DIGITS);
        mantissa as f64 / (1u64 << f64::MANTISSA_DIGITS) as f64
    }

    /// Draws an integer from `min..=max`, weighted by a normal density. `mean` must lie in that range.
    ///
    /// This is rejection sampling. Nothing is clamped, so values do not pile up at the ends of the range.
    pub fn normal(&mut self, mean: f64, stddev: f64, min: u32, max: u32) -> u32 {
        if stddev == 0.0 {
            return mean.round() as u32;
        }
        let low = min.max((mean - MAX_DEVIATIONS * stddev).floor() as u32);
        let high = max.min((mean + MAX_DEVIATIONS * stddev).ceil() as u32);
        let squared_distance = |value: f64| (value - mean) * (value - mean);
        loop {
            let candidate = self.between(low, high);
            // The density is taken relative to that of the likeliest integer, which is therefore always accepted.
            let excess = squared_distance(f64::from(candidate)) - squared_distance(mean.round());
            if excess == 0.0 || self.unit_interval() < exp_negative(excess / (2.0 * stddev * stddev)) {
                return candidate;
            }
        }
    }

    /// Draws an integer from `min..=max` whose logarithm is normal, with the deviation `sigma`. `median` must lie in
    /// that range, and `min` must be positive.
    ///
    /// This is rejection sampling of the logarithm, so values do not pile up at the ends of the range.
    pub fn log_normal(&mut self, median: f64, sigma: f64, min: u32, max: u32) -> u32 {
        if sigma == 0.0 {
            return median.round() as u32;
        }
        // The values that round to `min` and to `max` reach half a step beyond them.
        let low = (stable_ln((f64::from(min) - 0.5) / median) / sigma).max(-MAX_DEVIATIONS);
        let high = (stable_ln((f64::from(max) + 0.5) / median) / sigma).min(MAX_DEVIATIONS);
        loop {
            let deviations = low + (high - low) * self.unit_interval();
            if self.unit_interval() < exp_negative(deviations * deviations / 2.0) {
                let value = median * stable_exp(sigma * deviations);
                return (value.round() as u32).clamp(min, max);
            }
        }
    }

    /// Returns the generator, for use with a library's samplers. Their values may change, so none may enter a digest.
    pub fn rng(&mut self) -> &mut impl Rng {
        &mut self.0
    }
}

/// Returns a number that differs from call to call and from run to run. It must not enter a digest.
pub(crate) fn unseeded_u64() -> u64 {
    RandomState::new().hash_one(SystemTime::now())
}

/// Computes e^x alike on every platform. Beyond an argument of 64 either way, the result is infinite or zero.
pub(crate) fn stable_exp(x: f64) -> f64 {
    if x < 0.0 { exp_negative(-x) } else { 1.0 / exp_negative(x) }
}

/// Computes the natural logarithm of a positive, finite `x` alike on every platform.
///
/// Powers of two are taken out, and the series of the inverse hyperbolic tangent gives the rest.
fn stable_ln(mut x: f64) -> f64 {
    const SERIES_TERMS: i32 = 18;

    let mut halvings = 0.0;
    while x >= 2.0 {
        x /= 2.0;
        halvings += 1.0;
    }
    while x < 1.0 {
        x *= 2.0;
        halvings -= 1.0;
    }
    let tangent = (x - 1.0) / (x + 1.0);
    let mut series = 0.0;
    for term in (0..SERIES_TERMS).rev() {
        series = 1.0 / f64::from(2 * term + 1) + series * tangent * tangent;
    }
    halvings * std::f64::consts::LN_2 + 2.0 * tangent * series
}

/// Computes e^-x for x >= 0 without the platform's `exp`, whose rounding varies.
///
/// A Taylor series gives e^(x/256), and eight squarings turn that into e^x.
fn exp_negative(x: f64) -> f64 {
    /// Above this argument, the result is treated as zero.
    const MAX_ARGUMENT: f64 = 64.0;
    const SERIES_TERMS: i32 = 12;
    const SQUARINGS: u32 = 8;

    if x > MAX_ARGUMENT {
        return 0.0;
    }
    let reduced = x / f64::from(1u32 << SQUARINGS);
    let mut exp = 1.0;
    for term in (1..=SERIES_TERMS).rev() {
        exp = 1.0 + exp * reduced / f64::from(term);
    }
    for _ in 0..SQUARINGS {
        exp *= exp;
    }
    1.0 / exp
}

/// Returns a number from 0 to 1. Those of successive indices spread evenly, and line up with no period.
pub(crate) fn low_discrepancy(index: u64) -> f64 {
    const INVERSE_GOLDEN_RATIO: f64 = 0.618_033_988_749_895;
    (index as f64 * INVERSE_GOLDEN_RATIO).fract()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn exp_negative_matches_the_standard_library() {
        for x in [0.0, 0.001, 0.5, 3.0, 32.0] {
            assert!((exp_negative(x) / (-x).exp() - 1.0).abs() < 1e-12, "{x}");
        }
    }

    #[test]
    fn the_logarithm_matches_the_standard_library() {
        for x in [3e-8, 0.5, 0.999, 1.0, 1.999, 10.0, 1.7e7] {
            assert!((stable_ln(x) - x.ln()).abs() < 1e-13, "{x}");
        }
    }

    #[test]
    fn log_normal_draws_have_the_requested_median_and_sigma() {
        let mut stream = RandomStream::new(1, "test", &[]);
        let mut values: Vec<u32> = (0..20_000).map(|_| stream.log_normal(200.0, 1.0, 1, 1 << 24)).collect();
        values.sort_unstable();
        // These ranks are one deviation below the median, the median, and one and two deviations above it.
        for (rank, deviations) in [(3173, -1.0), (10_000, 0.0), (16_827, 1.0), (19_545, 2.0)] {
            let expected = 200.0 * f64::exp(deviations);
            assert!((f64::from(values[rank]) / expected - 1.0).abs() < 0.05, "{rank}: {}", values[rank]);
        }
    }

    #[test]
    fn log_normal_draws_stay_in_range_and_do_not_pile_up_at_its_ends() {
        let mut stream = RandomStream::new(1, "test", &[]);
        for sigma in [0.0, 1e-320, 0.01, 10.0] {
            assert!((0..200).all(|_| (9..=12).contains(&stream.log_normal(10.5, sigma, 9, 12))));
            assert_eq!(stream.log_normal(16e6, sigma, 16_000_000, 16_000_000), 16_000_000);
        }
        let at_max = (0..2000).filter(|_| stream.log_normal(200.0, 1.0, 1, 300) == 300).count();
        assert!(at_max < 15, "{at_max}");
    }

    #[test]
    fn a_uniform_range_includes_both_ends_equally() {
        let mut stream = RandomStream::new(1, "test", &[]);
        let mut counts = [0; 3];
        for _ in 0..30_000 {
            counts[stream.between(5, 7) as usize - 5] += 1;
        }
        assert!(counts.iter().all(|count| (9_700..10_300).contains(count)), "{counts:?}");
    }

    #[test]
    fn normal_draws_have_the_requested_mean_and_deviation() {
        let mut stream = RandomStream::new(1, "test", &[]);
        let values: Vec<f64> = (0..20_000).map(|_| stream.normal(500.0, 40.0, 1, u32::MAX).into()).collect();
        let mean = values.iter().sum::<f64>() / 20_000.0;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / 20_000.0;
        assert!((mean - 500.0).abs() < 1.0 && (variance.sqrt() - 40.0).abs() < 1.0, "{mean} {variance}");
    }

    #[test]
    fn normal_draws_stay_in_range_at_any_deviation() {
        let mut stream = RandomStream::new(1, "test", &[]);
        for stddev in [0.0, 1e-300, 0.01, 3.0, 1e300] {
            assert!((0..200).all(|_| (9..=12).contains(&stream.normal(10.5, stddev, 9, 12))));
        }
    }
}
