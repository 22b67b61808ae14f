//! Means, standard errors, and confidence intervals for a fixed or an adaptive number of repeats.

use statrs::distribution::{ContinuousCDF, StudentsT};

use crate::analysis::format::CaseLoad;

/// An interval misses the true value with this probability.
const ERROR_PROBABILITY: f64 = 0.05;
/// The precision of the normal distribution over which a confidence sequence mixes effects, in repeats. Any value gives
/// valid intervals. This one makes them narrowest at about 5 to 20 repeats.
const MIXTURE_PRECISION: f64 = 0.5;

/// Says what decided the number of repeats, on which the width of a valid interval depends.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stopping {
    /// The spec did.
    Fixed,
    /// The results did, so the interval must hold after every repeat at once.
    Adaptive,
}

impl Stopping {
    pub fn of(load: &CaseLoad) -> Self {
        if load.repeat_range.is_some() { Self::Adaptive } else { Self::Fixed }
    }
}

/// The standard error of an estimate.
#[derive(Clone, Copy)]
pub(super) struct StandardError {
    pub value: f64,
    pub degrees_of_freedom: f64,
    /// The number of repeats whose plain mean would be as precise as the estimate.
    pub effective_repeats: f64,
}

impl StandardError {
    /// Returns the standard error of the mean of `values`. A single value has none.
    pub fn of_mean(values: &[f64]) -> Option<Self> {
        if values.len() < 2 {
            return None;
        }
        let count = values.len() as f64;
        Some(Self::of_repeats(squared_deviations(values) / (count - 1.0), count))
    }

    /// Returns the standard error of the mean of `count` repeats, each of which has this variance.
    pub fn of_repeats(variance: f64, count: f64) -> Self {
        Self { value: (variance / count).sqrt(), degrees_of_freedom: count - 1.0, effective_repeats: count }
    }

    /// Returns the standard error of the average of independent estimates, or `None` if there are none.
    pub fn of_average(errors: &[Self]) -> Option<Self> {
        let variance: f64 = errors.iter().map(|error| error.variance()).sum();
        (!errors.is_empty()).then(|| Self {
            value: variance.sqrt() / errors.len() as f64,
            degrees_of_freedom: errors.iter().map(|error| error.degrees_of_freedom).sum(),
            effective_repeats: errors.iter().map(|error| error.effective_repeats).sum(),
        })
    }

    /// Returns the standard error of the difference of two independent means, by Welch's method.
    pub fn of_difference(first: Self, second: Self) -> Self {
        let variance = first.variance() + second.variance();
        let weights =
            first.variance().powi(2) / first.degrees_of_freedom + second.variance().powi(2) / second.degrees_of_freedom;
        let degrees_of_freedom = if weights > 0.0 { variance.powi(2) / weights } else { first.degrees_of_freedom };
        let effective_repeats = (first.effective_repeats.recip() + second.effective_repeats.recip()).recip();
        Self { value: variance.sqrt(), degrees_of_freedom, effective_repeats }
    }

    pub fn variance(self) -> f64 {
        self.value.powi(2)
    }

    /// Returns the variance of a single repeat.
    pub fn repeat_variance(self) -> f64 {
        self.variance() * self.effective_repeats
    }

    /// Returns half the width of the 95% interval. It is infinite if there are too few repeats for any.
    pub fn margin(self, stopping: Stopping) -> f64 {
        match stopping {
            _ if self.value == 0.0 => 0.0,
            Stopping::Fixed => self.value * t_quantile(1.0 - ERROR_PROBABILITY / 2.0, self.degrees_of_freedom),
            Stopping::Adaptive => self.value * self.sequential_critical_t(),
        }
    }

    /// Returns the critical value of the confidence sequence for a mean of unknown variance by Wang and Ramdas (2023).
    ///
    /// The likelihood ratio of the t statistic, mixed over effects, is √r · ((1 + t²/ν) / (1 + r·t²/ν))^((ν + 1) / 2).
    /// By Ville's inequality, the chance that it ever reaches 1/α at the true mean is at most α. This solves that for t.
    fn sequential_critical_t(self) -> f64 {
        let degrees_of_freedom = self.degrees_of_freedom;
        let shrinkage = MIXTURE_PRECISION / (MIXTURE_PRECISION + self.effective_repeats);
        let threshold = (ERROR_PROBABILITY.powi(2) * shrinkage).powf(-1.0 / (degrees_of_freedom + 1.0));
        let denominator = 1.0 - shrinkage * threshold;
        if denominator <= 0.0 {
            return f64::INFINITY;
        }
        (degrees_of_freedom * (threshold - 1.0) / denominator).sqrt()
    }
}

/// Returns a quantile of Student's t distribution.
pub(super) fn t_quantile(probability: f64, degrees_of_freedom: f64) -> f64 {
    let distribution = StudentsT::new(0.0, 1.0, degrees_of_freedom.max(1.0));
    distribution.expect("the degrees of freedom are positive").inverse_cdf(probability)
}

/// Returns the mean of at least one value.
pub(super) fn mean(values: &[f64]) -> f64 {
    // The sum is taken about the first value, so that equal values give exactly that value.
    values[0] + values.iter().map(|value| value - values[0]).sum::<f64>() / values.len() as f64
}

/// Returns the sum of the squared distances of at least one value from their mean.
pub(super) fn squared_deviations(values: &[f64]) -> f64 {
    let mean = mean(values);
    values.iter().map(|value| (value - mean).powi(2)).sum()
}

/// Returns the 95% interval of the mean of `values`, which are never negative. Its upper end may be infinite.
pub(super) fn interval_of_mean(values: &[f64], stopping: Stopping) -> Option<[f64; 2]> {
    let margin = StandardError::of_mean(values)?.margin(stopping);
    let mean = mean(values);
    Some([(mean - margin).max(0.0), mean + margin])
}

#[cfg(test)]
mod tests {
    use rand_distr::{Distribution as _, StandardNormal};

    use super::*;
    use crate::random::RandomStream;

    #[test]
    fn only_an_adaptive_interval_holds_after_every_one_of_many_repeats() {
        let mut random = RandomStream::new(1, "coverage", &[]);
        let mut miss_share = |stopping: Stopping, trials: usize| {
            let is_ever_missed = |_: &usize| {
                let values: [f64; 60] = std::array::from_fn(|_| StandardNormal.sample(random.rng()));
                let misses = |seen: &[f64]| mean(seen).abs() > StandardError::of_mean(seen).unwrap().margin(stopping);
                (2..=values.len()).any(|count| misses(&values[..count]))
            };
            (0..trials).filter(is_ever_missed).count() as f64 / trials as f64
        };
        assert!(miss_share(Stopping::Adaptive, 2000) < 0.05);
        assert!(miss_share(Stopping::Fixed, 100) > 0.2);
    }
}
