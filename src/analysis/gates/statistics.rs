//! Means, standard errors and 95% confidence intervals by Student's t.

use statrs::distribution::{ContinuousCDF, StudentsT};

/// The standard error of an estimate, with its degrees of freedom.
#[derive(Clone, Copy)]
pub(super) struct StandardError {
    pub value: f64,
    pub degrees_of_freedom: f64,
}

impl StandardError {
    /// Returns the standard error of the mean of `values`. A single value has none.
    pub fn of_mean(values: &[f64]) -> Option<Self> {
        if values.len() < 2 {
            return None;
        }
        let count = values.len() as f64;
        let mean = mean(values);
        let squared_deviations: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let variance = squared_deviations / (count - 1.0);
        Some(Self { value: (variance / count).sqrt(), degrees_of_freedom: count - 1.0 })
    }

    /// Returns the standard error of the difference of two independent means, by Welch's method.
    pub fn of_difference(first: Self, second: Self) -> Self {
        let first_variance = first.value.powi(2);
        let second_variance = second.value.powi(2);
        let variance = first_variance + second_variance;
        let weights = first_variance * first_variance / first.degrees_of_freedom
            + second_variance * second_variance / second.degrees_of_freedom;
        let degrees_of_freedom = if weights > 0.0 { variance.powi(2) / weights } else { first.degrees_of_freedom };
        Self { value: variance.sqrt(), degrees_of_freedom }
    }

    /// Returns the 95% confidence interval of an estimate with this standard error.
    pub fn interval_around(self, estimate: f64) -> [f64; 2] {
        let margin = critical_t(self.degrees_of_freedom) * self.value;
        [estimate - margin, estimate + margin]
    }
}

/// Returns the critical value of Student's t for a two-sided 95% interval.
pub(super) fn critical_t(degrees_of_freedom: f64) -> f64 {
    let distribution = StudentsT::new(0.0, 1.0, degrees_of_freedom.max(1.0));
    distribution.expect("the degrees of freedom are positive").inverse_cdf(0.975)
}

/// Returns the mean of at least one value.
pub(super) fn mean(values: &[f64]) -> f64 {
    // The sum is taken about the first value, so that equal values give exactly that value.
    values[0] + values.iter().map(|value| value - values[0]).sum::<f64>() / values.len() as f64
}

/// Returns the 95% confidence interval of the mean of `values`, which are never negative.
pub(crate) fn interval_of_mean(values: &[f64]) -> Option<[f64; 2]> {
    let interval = StandardError::of_mean(values)?.interval_around(mean(values));
    Some(interval.map(|end| end.max(0.0)))
}
