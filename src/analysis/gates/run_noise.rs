//! Estimates how much the runs of a baseline differ from each other, and which of them still show today's level.

use std::ops::Range;

use super::statistics::{mean, squared_deviations, t_quantile};
use crate::analysis::change_points::find_steps;

/// A run just at its allowance may pass once in 20 times. This is above 0.95, since looking for steps and outliers
/// first makes the variance seem a little smaller than it is.
const MARGIN_QUANTILE: f64 = 0.96;
/// The latest run is an outlier if it is beyond this quantile of what the runs before it predict.
const OUTLIER_QUANTILE: f64 = 0.9975;
/// With fewer degrees of freedom, the earlier runs predict nothing.
const MIN_OUTLIER_DEGREES_OF_FREEDOM: usize = 2;

/// The runs of a baseline, divided at the steps of a metric.
pub(super) struct RunLevels {
    /// The runs that a new one is compared with, which are those since the last step.
    pub current: Range<usize>,
    /// Whether the latest run is an outlier, and so not in `current`. Only later runs can tell whether it began a step.
    pub is_latest_outlier: bool,
    /// The variance of a run's mean about its level.
    variance: f64,
    degrees_of_freedom: usize,
}

impl RunLevels {
    /// Divides the means of at least one run, which are in time order. The noise between repeats alone would give each
    /// mean `repeat_variance`.
    pub fn find(means: &[f64], repeat_variance: f64) -> Self {
        let steps = find_steps(means);
        let with_latest = Self::divided_at(&steps, means);
        let Some((latest, earlier)) = means.split_last().filter(|_| with_latest.current.len() > 2) else {
            return with_latest;
        };

        let without_latest = Self::divided_at(&steps, earlier);
        if without_latest.degrees_of_freedom < MIN_OUTLIER_DEGREES_OF_FREEDOM {
            return with_latest;
        }
        let distance = (latest - mean(&earlier[without_latest.current.clone()])).abs();
        let deviation = without_latest.prediction_deviation(without_latest.variance.max(repeat_variance));
        let limit = deviation * t_quantile(OUTLIER_QUANTILE, without_latest.degrees_of_freedom as f64);
        if distance > limit { Self { is_latest_outlier: true, ..without_latest } } else { with_latest }
    }

    /// Earlier levels say nothing of today's mean, but they still show how much runs vary.
    fn divided_at(steps: &[usize], means: &[f64]) -> Self {
        let mut squares = 0.0;
        let mut current = 0..0;
        for end in steps.iter().copied().chain([means.len()]) {
            current = current.end..end;
            squares += squared_deviations(&means[current.clone()]);
        }
        let degrees_of_freedom = means.len() - steps.len() - 1;
        let variance = squares / degrees_of_freedom.max(1) as f64;
        Self { current, is_latest_outlier: false, variance, degrees_of_freedom }
    }

    /// Returns the standard deviation of a new run's distance from the current level, if each run has this variance.
    fn prediction_deviation(&self, variance: f64) -> f64 {
        (variance * (1.0 + 1.0 / self.current.len() as f64)).sqrt()
    }

    /// Returns the noise that is left after that between repeats. A single run shows none.
    pub fn noise_beyond(&self, repeat_variance: f64) -> Option<RunNoise> {
        if self.degrees_of_freedom == 0 {
            return None;
        }
        let deviation = self.prediction_deviation((self.variance - repeat_variance).max(0.0));
        let margin = deviation * t_quantile(MARGIN_QUANTILE, self.degrees_of_freedom as f64);
        Some(RunNoise { deviation, margin, degrees_of_freedom: self.degrees_of_freedom })
    }
}

/// The noise between runs, as it affects the difference of a new run from the baseline.
#[derive(Clone, Copy)]
pub(super) struct RunNoise {
    pub deviation: f64,
    /// Half the width of its prediction interval.
    pub margin: f64,
    pub degrees_of_freedom: usize,
}
