//! Finds the places at which a series of runs moved from one level to another.
//!
//! The method is that of Bai and Perron, "Computation and analysis of multiple structural change models" (2003).
//! Dynamic programming gives the least-squares partition for each number of steps, and F tests decide how many are
//! real. Bonferroni's bound over the places of the steps takes the place of their tables, which are for long series.
//! Single odd values are pulled in first, as in Olshen and others, "Circular binary segmentation" (2004).

use std::ops::Range;

use statrs::function::{beta::beta_reg, factorial::ln_binomial};

/// One odd run is not a level.
const MIN_LEVEL_RUNS: usize = 2;
/// The bound on the share of flat series that get a step. The share itself is lower, since the bound is not tight.
const FALSE_ALARM_BOUND: f64 = 0.03;
/// A test for several more steps at once gets this share of the false alarms of the test for one fewer.
const SHARE_FOR_ANOTHER_STEP: f64 = 0.2;
/// Steps can hide each other, so up to this many more are tried together.
const MAX_STEPS_AT_ONCE: usize = 12;
/// A value stays within this many standard deviations of the median of itself and its neighbours.
const MAX_DEVIATIONS: f64 = 2.5;
/// Real noise has heavier tails than the F test assumes, which a long series would reach without this limit.
const MAX_DEGREES_OF_FREEDOM: usize = 30;
/// At a step, the medians of the levels move by more than this share of what their means do.
const MIN_MEDIAN_SHARE: f64 = 0.65;
/// A sum of squares below this share of the whole series' is a rounding error.
const ROUNDING_SHARE: f64 = 1e-12;

/// Returns the index of the first value of each new level, in order. A series with a value that is not finite has none.
pub(crate) fn find_steps(values: &[f64]) -> Vec<usize> {
    find_steps_with_bound(values, FALSE_ALARM_BOUND)
}

/// Does the same as `find_steps`, and finds a step in at most the share `false_alarms` of flat series.
pub(super) fn find_steps_with_bound(values: &[f64], false_alarms: f64) -> Vec<usize> {
    let count = values.len();
    if count < 2 * MIN_LEVEL_RUNS || values.iter().any(|value| !value.is_finite()) {
        return Vec::new();
    }
    let values = pull_in_odd_values(values);
    let mut partitions = Partitions::new(&values);
    let rounding_error = partitions.squared_error() * ROUNDING_SHARE;
    let mut accepted = Vec::new();
    let mut accepted_error = partitions.squared_error();

    for steps in 1..count / MIN_LEVEL_RUNS {
        let added = steps - accepted.len();
        if accepted_error <= rounding_error || added > MAX_STEPS_AT_ONCE {
            break;
        }
        partitions.add_step();
        let error = partitions.squared_error();
        let chance = chance_of_improvement(accepted_error, error, added, count - steps - 1);
        let placements = ln_binomial((count - added - MIN_LEVEL_RUNS) as u64, added as u64).exp();
        let allowed = false_alarms * (1.0 - SHARE_FOR_ANOTHER_STEP) * SHARE_FOR_ANOTHER_STEP.powi(added as i32 - 1);
        if chance * placements > allowed {
            continue;
        }
        let candidate = partitions.steps();
        if most_runs_show_each_step(&values, &candidate) {
            accepted = candidate;
            accepted_error = error;
        }
    }
    accepted
}

/// Returns the p-value of the F test for `added` parameters that lower a sum of squares from `before` to `after`.
fn chance_of_improvement(before: f64, after: f64, added: usize, degrees_of_freedom: usize) -> f64 {
    let trusted = degrees_of_freedom.min(MAX_DEGREES_OF_FREEDOM) as f64;
    let unexplained = after * trusted / degrees_of_freedom as f64;
    let explained = (before - after).max(0.0);
    beta_reg(trusted / 2.0, added as f64 / 2.0, unexplained / (unexplained + explained))
}

/// Returns the ranges into which `steps` divide `whole`.
pub(super) fn levels_between(whole: Range<usize>, steps: &[usize]) -> Vec<Range<usize>> {
    let starts = [whole.start].into_iter().chain(steps.iter().copied());
    let ends = steps.iter().copied().chain([whole.end]);
    starts.zip(ends).map(|(start, end)| start..end).collect()
}

/// Moves each value that lies far from both its neighbours towards them. A step is left as it is.
pub(super) fn pull_in_odd_values(values: &[f64]) -> Vec<f64> {
    if values.len() < 3 {
        return values.to_vec();
    }
    let reach = MAX_DEVIATIONS * estimate_noise(values);
    let pull_in = |index: usize| {
        let before = values[index.checked_sub(1).unwrap_or(1)];
        let after = *values.get(index + 1).unwrap_or(&before);
        values[index].max(before.min(after) - reach).min(before.max(after) + reach)
    };
    (0..values.len()).map(pull_in).collect()
}

/// Estimates the noise's standard deviation from the differences of neighbours, which a few steps hardly change.
fn estimate_noise(values: &[f64]) -> f64 {
    /// The median size of the difference of two standard normal values.
    const MEDIAN_DIFFERENCE: f64 = 0.954;
    let differences = sorted(values.windows(2).map(|pair| (pair[1] - pair[0]).abs()));
    let median = differences[differences.len() / 2];
    // If most neighbours are equal, the median would hide the noise that there is.
    let typical = if median > 0.0 { median } else { average(&differences) };
    typical / MEDIAN_DIFFERENCE
}

/// Returns whether the medians of the levels agree with their means, at every step.
fn most_runs_show_each_step(values: &[f64], steps: &[usize]) -> bool {
    levels_between(0..values.len(), steps).windows(2).all(|pair| {
        let before = &values[pair[0].clone()];
        let after = &values[pair[1].clone()];
        let change = average(after) - average(before);
        // Of two middle values, this takes the one that is nearer to the other level.
        let before = sorted(before.iter().map(|value| value * change.signum()));
        let after = sorted(after.iter().map(|value| value * change.signum()));
        after[(after.len() - 1) / 2] - before[before.len() / 2] > MIN_MEDIAN_SHARE * change.abs()
    })
}

fn sorted(values: impl Iterator<Item = f64>) -> Vec<f64> {
    let mut values = Vec::from_iter(values);
    values.sort_by(f64::total_cmp);
    values
}

pub(super) fn average(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The least-squares partitions of every beginning of a series, for a number of steps that grows by one at a time.
struct Partitions {
    /// The sum of the values before each index.
    sums: Vec<f64>,
    /// The least sum of squared errors of the values before each index, less the sum of their squares.
    costs: Vec<f64>,
    sum_of_squares: f64,
    /// For each number of steps from one, the last step in the best partition of the values before each index.
    last_steps: Vec<Vec<usize>>,
}

impl Partitions {
    fn new(values: &[f64]) -> Self {
        let mut sums = vec![0.0];
        let mut costs = vec![f64::INFINITY];
        let mut sum_of_squares = 0.0;
        for (index, value) in values.iter().enumerate() {
            // Sums about the first value keep their precision, and are exactly zero in a constant series.
            let value = value - values[0];
            let sum = sums[index] + value;
            sums.push(sum);
            costs.push(-sum * sum / (index + 1) as f64);
            sum_of_squares += value * value;
        }
        Self { sums, costs, sum_of_squares, last_steps: Vec::new() }
    }

    fn add_step(&mut self) {
        let earliest = (self.last_steps.len() + 1) * MIN_LEVEL_RUNS;
        let mut costs = vec![f64::INFINITY; self.sums.len()];
        let mut last_steps = vec![earliest; self.sums.len()];
        for end in earliest + MIN_LEVEL_RUNS..self.sums.len() {
            for step in earliest..end - MIN_LEVEL_RUNS + 1 {
                let sum = self.sums[end] - self.sums[step];
                let cost = self.costs[step] - sum * sum / (end - step) as f64;
                if cost < costs[end] {
                    costs[end] = cost;
                    last_steps[end] = step;
                }
            }
        }
        self.costs = costs;
        self.last_steps.push(last_steps);
    }

    /// Returns the sum of squared errors of the whole series' best partition.
    fn squared_error(&self) -> f64 {
        (self.sum_of_squares + self.costs[self.costs.len() - 1]).max(0.0)
    }

    /// Returns the steps of the whole series' best partition.
    fn steps(&self) -> Vec<usize> {
        let mut steps = Vec::new();
        let mut end = self.sums.len() - 1;
        for last_steps in self.last_steps.iter().rev() {
            end = last_steps[end];
            steps.push(end);
        }
        steps.reverse();
        steps
    }
}

#[cfg(test)]
mod tests {
    use rand::{SeedableRng, rngs::ChaCha8Rng};
    use rand_distr::{Distribution, StandardNormal, StudentT};

    use super::*;

    const TRIALS: usize = 1000;

    /// Returns the share of trials in which the steps of `levels` with noise added are as expected.
    fn share_with_steps(levels: &[f64], noise: impl Distribution<f64>, expected: &[usize]) -> f64 {
        let mut random = ChaCha8Rng::seed_from_u64(1);
        let is_as_expected = |_: &usize| {
            let values = Vec::from_iter(levels.iter().map(|level| level + noise.sample(&mut random)));
            find_steps(&values) == expected
        };
        (0..TRIALS).filter(is_as_expected).count() as f64 / TRIALS as f64
    }

    #[test]
    fn few_flat_series_get_a_step() {
        for count in [4, 6, 10, 20, 50] {
            let flat = vec![0.0; count];
            assert!(share_with_steps(&flat, StandardNormal, &[]) >= 0.95, "{count}");
            assert!(share_with_steps(&flat, StudentT::new(3.0).unwrap(), &[]) >= 0.9, "{count}");
        }
    }

    #[test]
    fn a_step_is_found_two_runs_after_it() {
        let levels = [vec![0.0; 8], vec![6.0; 2]].concat();
        assert!(share_with_steps(&levels, StandardNormal, &[8]) >= 0.9);
    }

    #[test]
    fn several_steps_and_a_reverted_one_are_found() {
        let stairs = [[0.0; 6], [8.0; 6], [16.0; 6], [4.0; 6]].concat();
        assert!(share_with_steps(&stairs, StandardNormal, &[6, 12, 18]) >= 0.9);
        let reverted = [vec![0.0; 12], vec![8.0; 3], vec![0.0; 12]].concat();
        assert!(share_with_steps(&reverted, StandardNormal, &[12, 15]) >= 0.9);
    }

    #[test]
    fn one_odd_run_is_no_step_and_hides_none() {
        for odd in [0, 1, 9, 18, 19] {
            let mut levels = [0.0; 20];
            levels[odd] = 100.0;
            assert!(find_steps(&levels).is_empty(), "{odd}");
            assert!(share_with_steps(&levels, StandardNormal, &[]) >= 0.95, "{odd}");
        }
        let mut levels = [[0.0; 10], [8.0; 10]].concat();
        levels[4] = 100.0;
        assert!(share_with_steps(&levels, StandardNormal, &[10]) >= 0.9);
    }

    #[test]
    fn series_without_noise_and_short_ones_are_handled() {
        assert!(find_steps(&[]).is_empty());
        assert!(find_steps(&[1.0, 1.0, 9.0]).is_empty());
        assert!(find_steps(&[0.1; 40]).is_empty());
        assert!(find_steps(&[1.0, 2.0].repeat(10)).is_empty());
        assert!(find_steps(&[1.0, 1.0, f64::NEG_INFINITY, 2.0, 2.0]).is_empty());
        assert_eq!(find_steps(&[0.1, 0.1, 0.3, 0.3]), [2]);
        assert_eq!(find_steps(&[[0.1; 7], [0.3; 7], [0.1; 7], [0.7; 7]].concat()), [7, 14, 21]);
    }
}
