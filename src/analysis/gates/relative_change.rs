//! Estimates how much a metric changed between two sets of repeats, with a confidence interval.

use super::statistics::{StandardError, critical_t, mean};
use crate::{analysis::format::Verdict, metric::Direction};

/// A change that equals its allowance passes, however it was rounded.
const ROUNDING_TOLERANCE: f64 = 1e-12;
/// This normal quantile gives a planned number of repeats a power of 80%.
const POWER_QUANTILE: f64 = 0.84;
const MAX_PLANNED_REPEATS: usize = 1000;

/// Says whether each repeat is compared with the reference's repeat of the same number.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pairing {
    Paired,
    Independent,
}

/// The scale on which values are averaged and compared.
#[derive(Clone, Copy, PartialEq)]
enum ChangeScale {
    /// This is the usual scale, because noise is mostly proportional to the value.
    Logarithmic,
    /// This scale is used if any value is zero.
    Linear,
}

impl ChangeScale {
    fn apply(self, values: &[f64]) -> Vec<f64> {
        match self {
            Self::Logarithmic => values.iter().map(|value| value.ln()).collect(),
            Self::Linear => values.to_vec(),
        }
    }

    /// Returns the geometric or the arithmetic mean.
    fn average(self, values: &[f64]) -> f64 {
        match self {
            Self::Logarithmic => values[0] * (mean(&self.apply(values)) - values[0].ln()).exp(),
            Self::Linear => mean(values),
        }
    }
}

/// The change of a metric from a reference's repeats to a case's repeats.
#[derive(Clone, Copy)]
pub(super) struct RelativeChange {
    /// The average of the reference's repeats.
    pub reference: f64,
    /// The average of the case's repeats.
    pub value: f64,
    scale: ChangeScale,
    /// The difference of the two means, on `scale`.
    difference: f64,
    /// The standard error of `difference`. There is none if either side has a single repeat.
    error: Option<StandardError>,
    /// The number of repeats on the side that has fewer.
    repeats: usize,
}

impl RelativeChange {
    /// Estimates the change. Each side must have at least one value.
    pub fn between(reference: &[f64], values: &[f64], pairing: Pairing) -> Self {
        let are_all_positive = reference.iter().chain(values).all(|&value| value > 0.0);
        let scale = if are_all_positive { ChangeScale::Logarithmic } else { ChangeScale::Linear };
        let before = scale.apply(reference);
        let after = scale.apply(values);

        let error = if pairing == Pairing::Paired && before.len() == after.len() {
            let differences: Vec<f64> = after.iter().zip(&before).map(|(after, before)| after - before).collect();
            StandardError::of_mean(&differences)
        } else {
            let errors = StandardError::of_mean(&before).zip(StandardError::of_mean(&after));
            errors.map(|(before, after)| StandardError::of_difference(before, after))
        };
        Self {
            reference: scale.average(reference),
            value: scale.average(values),
            scale,
            difference: mean(&after) - mean(&before),
            error,
            repeats: before.len().min(after.len()),
        }
    }

    /// Returns the change that there would be if the case's values were multiplied by `factor`.
    pub fn scaled(&self, factor: f64) -> Self {
        let shift = match self.scale {
            ChangeScale::Logarithmic => factor.ln(),
            ChangeScale::Linear => (factor - 1.0) * self.value,
        };
        Self { value: factor * self.value, difference: self.difference + shift, ..*self }
    }

    /// Returns the change as a share of the reference. A rise from zero has none.
    pub fn share(&self) -> Option<f64> {
        self.difference_to_share(self.difference)
    }

    pub fn has_interval(&self) -> bool {
        self.error.is_some()
    }

    /// Returns the 95% confidence interval of `share`.
    pub fn interval(&self) -> Option<[f64; 2]> {
        let [low, high] = self.error?.interval_around(self.difference);
        Some([self.difference_to_share(low)?, self.difference_to_share(high)?])
    }

    fn difference_to_share(&self, difference: f64) -> Option<f64> {
        let share = match self.scale {
            ChangeScale::Logarithmic => difference.exp_m1(),
            ChangeScale::Linear if difference == 0.0 => 0.0,
            ChangeScale::Linear if self.reference > 0.0 => (difference / self.reference).max(-1.0),
            ChangeScale::Linear => return None,
        };
        share.is_finite().then_some(share)
    }

    fn share_to_difference(&self, share: f64) -> f64 {
        match self.scale {
            ChangeScale::Logarithmic => share.max(-1.0).ln_1p(),
            ChangeScale::Linear => share * self.reference,
        }
    }

    /// Returns the lowest and the highest difference that an allowance permits.
    fn allowed_differences(&self, worse: Direction, allowance: f64) -> [f64; 2] {
        let lowest = self.share_to_difference(-allowance) - ROUNDING_TOLERANCE;
        let highest = self.share_to_difference(allowance) + ROUNDING_TOLERANCE;
        match worse {
            Direction::Higher => [f64::NEG_INFINITY, highest],
            Direction::Lower => [lowest, f64::INFINITY],
            Direction::Either => [lowest, highest],
        }
    }

    /// Passes if the whole confidence interval is within the allowance, and fails if all of it is beyond.
    pub fn verdict(&self, worse: Direction, allowance: f64) -> Verdict {
        let [lowest_allowed, highest_allowed] = self.allowed_differences(worse, allowance);
        let [low, high] = self.error.map_or([self.difference; 2], |error| error.interval_around(self.difference));
        if lowest_allowed <= low && high <= highest_allowed {
            Verdict::Pass
        } else if high < lowest_allowed || highest_allowed < low {
            Verdict::Fail
        } else {
            Verdict::Inconclusive
        }
    }

    /// Returns how many more repeats would likely decide the gate, if the change and the noise are what they seem.
    pub fn extra_repeats_needed(&self, worse: Direction, allowance: f64) -> Option<usize> {
        let error = self.error?;
        let current = self.repeats as f64;
        let [lowest_allowed, highest_allowed] = self.allowed_differences(worse, allowance);
        let distance_to_bound = (self.difference - lowest_allowed).abs().min((self.difference - highest_allowed).abs());

        let is_too_few = |&total: &usize| {
            let total = total as f64;
            let t = critical_t(error.degrees_of_freedom * (total - 1.0) / (current - 1.0));
            (t + POWER_QUANTILE) * error.value * (current / total).sqrt() > distance_to_bound
        };
        let totals: Vec<usize> = (self.repeats + 1..=MAX_PLANNED_REPEATS).collect();
        let enough = totals.get(totals.partition_point(is_too_few))?;
        Some(enough - self.repeats)
    }
}

#[cfg(test)]
mod tests {
    use rand_distr::{Distribution as _, Normal};

    use super::*;
    use crate::random::RandomStream;

    fn change(reference: &[f64], values: &[f64]) -> RelativeChange {
        RelativeChange::between(reference, values, Pairing::Independent)
    }

    #[test]
    fn with_3_percent_noise_and_5_repeats_unchanged_runs_rarely_fail_and_slower_ones_nearly_always_do() {
        const TRIALS: usize = 10_000;
        let mut random = RandomStream::new(1, "simulation", &[]);
        let noise = Normal::new(1.0, 0.03).unwrap();
        let mut failure_rate = |worse: Direction, factor: f64| {
            let mut draw = |factor: f64| -> [f64; 5] { std::array::from_fn(|_| factor * noise.sample(random.rng())) };
            let verdicts = (0..TRIALS).map(|_| change(&draw(1.0), &draw(factor)).verdict(worse, 0.05));
            verdicts.filter(|&verdict| verdict == Verdict::Fail).count() as f64 / TRIALS as f64
        };
        for (worse, slower) in [(Direction::Higher, 1.15), (Direction::Lower, 1.0 / 1.15)] {
            assert!(failure_rate(worse, 1.0) < 0.01);
            assert!(failure_rate(worse, slower) > 0.95);
        }
    }

    #[test]
    fn the_interval_is_welchs_on_logarithms() {
        // Logarithms of 0, 1, 2 against 1, 2, 3 hundredths have a standard error of √(2/3), and t(4) is 2.776445.
        let values = |logarithms: [f64; 3]| logarithms.map(|logarithm| (logarithm / 100.0).exp());
        let [low, high] = change(&values([0.0, 1.0, 2.0]), &values([1.0, 2.0, 3.0])).interval().unwrap();
        let margin = 2.776_445 * (2.0f64 / 3.0).sqrt();
        for (end, expected) in [(low, 1.0 - margin), (high, 1.0 + margin)] {
            assert!((100.0 * end.ln_1p() - expected).abs() < 1e-5, "{end}");
        }
    }

    #[test]
    fn a_rise_from_zero_fails_and_so_does_a_fall_of_a_metric_that_must_not_change() {
        assert_eq!(change(&[0.0], &[0.01]).verdict(Direction::Higher, 0.05), Verdict::Fail);
        assert_eq!(change(&[100.0], &[90.0]).verdict(Direction::Either, 0.05), Verdict::Fail);
    }

    #[test]
    fn the_advised_number_of_repeats_decides_the_gate() {
        let reference = [100.0, 103.0, 97.0, 100.0];
        let values = [102.0, 105.0, 99.0, 102.0];
        let undecided = change(&reference, &values);
        assert_eq!(undecided.verdict(Direction::Higher, 0.05), Verdict::Inconclusive);

        let total = 4 + undecided.extra_repeats_needed(Direction::Higher, 0.05).unwrap();
        let extend = |side: [f64; 4]| side.into_iter().cycle().take(total).collect::<Vec<_>>();
        assert!(total < 20);
        assert_eq!(change(&extend(reference), &extend(values)).verdict(Direction::Higher, 0.05), Verdict::Pass);
    }
}
