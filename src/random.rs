//! Seeded random streams whose values never change.
//!
//! Populations are drawn from these, and a population's digest is a promise. So the samplers are
//! our own, and use only integer arithmetic and the IEEE operations that every platform rounds alike.

use std::{
    hash::{BuildHasher, RandomState},
    time::SystemTime,
};

use rand::{Rng, SeedableRng, rngs::ChaCha8Rng};
use sha2::{Digest, Sha256};

/// One independent stream for each (seed, purpose, index).
pub(crate) struct RandomStream(ChaCha8Rng);

impl RandomStream {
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

    /// Uniform in `0..bound`, without bias.
    pub fn below(&mut self, bound: u64) -> u64 {
        let uneven = bound.wrapping_neg() % bound;
        loop {
            let wide = u128::from(self.next_u64()) * u128::from(bound);
            if wide as u64 >= uneven {
                return (wide >> 64) as u64;
            }
        }
    }

    /// Uniform in `min..=max`.
    pub fn between(&mut self, min: u32, max: u32) -> u32 {
        min + self.below(u64::from(max - min) + 1) as u32
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len() as u64) as usize]
    }

    /// Uniform in `[0, 1)`.
    pub fn unit(&mut self) -> f64 {
        (self.next_u64() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// An integer in `min..=max`, weighted by a normal density. `mean` must lie in that range.
    ///
    /// Values outside the range are drawn again, not clamped, so the ends get no pile-up.
    pub fn normal(&mut self, mean: f64, stddev: f64, min: u32, max: u32) -> u32 {
        if stddev == 0.0 {
            return mean.round() as u32;
        }
        let low = min.max((mean - 8.0 * stddev).floor() as u32);
        let high = max.min((mean + 8.0 * stddev).ceil() as u32);
        let square = |value: f64| (value - mean) * (value - mean);
        loop {
            let value = self.between(low, high);
            // Relative to the likeliest integer, which is then always accepted.
            let excess = square(f64::from(value)) - square(mean.round());
            if excess == 0.0 || self.unit() < decay(excess / (2.0 * stddev * stddev)) {
                return value;
            }
        }
    }

    /// For draws that enter no digest.
    pub fn rng(&mut self) -> &mut impl Rng {
        &mut self.0
    }
}

/// A number that differs from call to call and from run to run. It enters no digest.
pub(crate) fn unpredictable() -> u64 {
    RandomState::new().hash_one(SystemTime::now())
}

/// e^-x for x >= 0, without the platform's `exp`.
fn decay(x: f64) -> f64 {
    if x > 64.0 {
        return 0.0;
    }
    let series = (1..=12).rev().fold(1.0, |sum, n| 1.0 + sum * (x / 256.0) / f64::from(n));
    1.0 / (0..8).fold(series, |value, _| value * value)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn decay_is_the_exponential() {
        for x in [0.0, 0.001, 0.5, 3.0, 32.0] {
            assert!((decay(x) / (-x).exp() - 1.0).abs() < 1e-12, "{x}");
        }
    }

    #[test]
    fn a_uniform_range_includes_both_ends_equally() {
        let (mut stream, mut seen) = (RandomStream::new(1, "test", &[]), [0; 3]);
        for _ in 0..30_000 {
            seen[stream.between(5, 7) as usize - 5] += 1;
        }
        assert!(seen.iter().all(|count| (9_700..10_300).contains(count)), "{seen:?}");
    }

    #[test]
    fn a_normal_has_its_mean_and_deviation() {
        let mut stream = RandomStream::new(1, "test", &[]);
        let values: Vec<f64> = (0..20_000).map(|_| stream.normal(500.0, 40.0, 1, u32::MAX).into()).collect();
        let mean = values.iter().sum::<f64>() / 20_000.0;
        let variance = values.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / 20_000.0;
        assert!((mean - 500.0).abs() < 1.0 && (variance.sqrt() - 40.0).abs() < 1.0, "{mean} {variance}");
    }

    #[test]
    fn a_normal_stays_in_its_range_at_any_deviation() {
        let mut stream = RandomStream::new(1, "test", &[]);
        for stddev in [0.0, 1e-300, 0.01, 3.0, 1e300] {
            assert!((0..200).all(|_| (9..=12).contains(&stream.normal(10.5, stddev, 9, 12))));
        }
    }
}
