//! Estimates how much a metric changed from its reference, with a confidence interval.

use super::{
    repeat_noise::{Pairing, RepeatNoise, RepeatValues},
    run_noise::{RunLevels, RunNoise},
    scale::ChangeScale,
    statistics::{Stopping, mean},
};
use crate::{analysis::format::Verdict, metric::Direction};

/// A change that equals its allowance passes, however it was rounded.
const ROUNDING_TOLERANCE: f64 = 1e-12;
/// The noise between runs is hardly known if it has fewer degrees of freedom than this.
const FEW_RUNS_DEGREES_OF_FREEDOM: usize = 4;

/// What does the most to widen an interval.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum NoiseSource {
    Repeats,
    ReferenceRepeats,
    /// The baseline's runs differ, and are too few to say by how much.
    FewRuns,
    Runs,
    /// The baseline's latest run is far from the others.
    LatestRun,
}

/// The change of a metric from the repeats of a reference's runs to those of a case.
#[derive(Clone, Copy)]
pub(super) struct RelativeChange {
    /// The average of the reference's repeats.
    pub reference: f64,
    /// The average of the case's repeats.
    pub value: f64,
    scale: ChangeScale,
    stopping: Stopping,
    /// The difference of the two means, on `scale`.
    difference: f64,
    repeat_noise: Option<RepeatNoise>,
    /// The margin that the noise between repeats gives at the least.
    least_margin: f64,
    run_noise: Option<RunNoise>,
    /// If the baseline's latest run is an outlier, this is how much larger the difference from that run is. The interval
    /// covers both differences.
    outlier_shift: f64,
}

impl RelativeChange {
    /// Estimates the change from at least one run. The runs are in time order.
    pub fn estimate(runs: &[RepeatValues], pairing: Pairing, stopping: Stopping) -> Self {
        let scale = ChangeScale::suited_to(runs.iter().flat_map(|run| run.case.iter().chain(&run.reference)));
        let to_scale =
            |run: &RepeatValues| RepeatValues { case: scale.apply(&run.case), reference: scale.apply(&run.reference) };
        let scaled: Vec<RepeatValues> = runs.iter().map(to_scale).collect();
        let differences: Vec<f64> = scaled.iter().map(RepeatValues::difference).collect();

        let noise_of_all = RepeatNoise::estimate(&scaled, pairing, stopping);
        let run_variance = noise_of_all.map_or(0.0, |noise| noise.reference_run_variance);
        let levels = RunLevels::find(&differences, run_variance);
        let current = levels.current.clone();
        let difference = mean(&differences[current.clone()]);

        let average = |side: fn(&RepeatValues) -> &[f64]| {
            let run_averages: Vec<f64> = runs[current.clone()].iter().map(|run| scale.average(side(run))).collect();
            scale.average(&run_averages)
        };
        Self {
            reference: average(|run| &run.reference),
            value: average(|run| &run.case),
            scale,
            stopping,
            difference,
            repeat_noise: RepeatNoise::estimate(&scaled[current.clone()], pairing, stopping),
            least_margin: 0.0,
            run_noise: levels.noise_beyond(run_variance),
            outlier_shift: if levels.is_latest_outlier { differences[current.end] - difference } else { 0.0 },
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

    /// Widens the interval, if there is one, to at least this margin in the metric's own unit.
    pub fn with_least_margin(self, margin: f64) -> Self {
        Self { least_margin: self.scale.small_difference(margin, self.reference), ..self }
    }

    /// Returns the change as a share of the reference. A rise from zero has none.
    pub fn share(&self) -> Option<f64> {
        self.scale.difference_to_share(self.difference, self.reference)
    }

    /// Returns whether anything is known of the noise. It is not with one run that has one repeat on either side.
    pub fn has_interval(&self) -> bool {
        self.repeat_noise.is_some() || self.has_run_noise()
    }

    pub fn has_run_noise(&self) -> bool {
        self.run_noise.is_some()
    }

    /// Returns the confidence interval of `share`, if it has two finite ends.
    pub fn interval(&self) -> Option<[f64; 2]> {
        let [low, high] = self.difference_interval().map(|end| self.scale.difference_to_share(end, self.reference));
        Some([low?, high?]).filter(|_| self.has_interval())
    }

    fn difference_interval(&self) -> [f64; 2] {
        let margin = self.margin();
        let low = self.difference + self.outlier_shift.min(0.0) - margin;
        let high = self.difference + self.outlier_shift.max(0.0) + margin;
        [low, high]
    }

    /// The two kinds of noise are independent, so their margins add as squares.
    fn margin(&self) -> f64 {
        self.repeat_margin().hypot(self.run_noise.map_or(0.0, |noise| noise.margin))
    }

    fn repeat_margin(&self) -> f64 {
        self.repeat_noise.map_or(0.0, |noise| noise.error.margin(self.stopping).max(self.least_margin))
    }

    /// Returns the lowest and the highest difference that an allowance permits.
    fn allowed_differences(&self, worse: Direction, allowance: f64) -> [f64; 2] {
        let lowest = self.scale.share_to_difference(-allowance, self.reference) - ROUNDING_TOLERANCE;
        let highest = self.scale.share_to_difference(allowance, self.reference) + ROUNDING_TOLERANCE;
        match worse {
            Direction::Higher => [f64::NEG_INFINITY, highest],
            Direction::Lower => [lowest, f64::INFINITY],
            Direction::Either => [lowest, highest],
        }
    }

    /// Passes if the whole confidence interval is within the allowance, and fails if all of it is beyond.
    pub fn verdict(&self, worse: Direction, allowance: f64) -> Verdict {
        let [lowest_allowed, highest_allowed] = self.allowed_differences(worse, allowance);
        let [low, high] = self.difference_interval();
        if lowest_allowed <= low && high <= highest_allowed {
            Verdict::Pass
        } else if high < lowest_allowed || highest_allowed < low {
            Verdict::Fail
        } else {
            Verdict::Inconclusive
        }
    }

    /// Returns whether the verdict is clear both against an outlying latest run and against the others. If it is still
    /// undecided then, the two disagree, and only another run of the baseline can help.
    pub fn is_decided_against_each_level(&self, worse: Direction, allowance: f64) -> bool {
        [0.0, self.outlier_shift].into_iter().all(|shift| {
            let against_level = Self { difference: self.difference + shift, outlier_shift: 0.0, ..*self };
            against_level.verdict(worse, allowance) != Verdict::Inconclusive
        })
    }

    /// Returns the allowance that an unchanged run with this noise would pass 19 times in 20, if there is one.
    pub fn decidable_allowance(&self, worse: Direction) -> Option<f64> {
        let repeat_deviation = self.repeat_noise.map_or(0.0, |noise| noise.error.value);
        let deviation = repeat_deviation.hypot(self.run_noise.map_or(0.0, |noise| noise.deviation));
        self.scale.decidable_allowance(self.margin(), deviation, worse, self.reference)
    }

    pub fn main_noise_source(&self) -> NoiseSource {
        if self.outlier_shift.abs() > self.margin() {
            return NoiseSource::LatestRun;
        }
        match self.run_noise.filter(|noise| noise.margin > self.repeat_margin()) {
            Some(noise) if noise.degrees_of_freedom < FEW_RUNS_DEGREES_OF_FREEDOM => NoiseSource::FewRuns,
            Some(_) => NoiseSource::Runs,
            None if self.repeat_noise.is_some_and(|noise| noise.is_mostly_in_reference) => {
                NoiseSource::ReferenceRepeats
            }
            None => NoiseSource::Repeats,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn change_from_runs(references: &[Vec<f64>], values: &[f64]) -> RelativeChange {
        let compare = |reference: &Vec<f64>| RepeatValues { case: values.to_vec(), reference: reference.clone() };
        RelativeChange::estimate(&Vec::from_iter(references.iter().map(compare)), Pairing::Independent, Stopping::Fixed)
    }

    fn change(reference: &[f64], values: &[f64]) -> RelativeChange {
        change_from_runs(&[reference.to_vec()], values)
    }

    /// Returns three repeats about a level.
    fn run_at(level: f64) -> Vec<f64> {
        vec![level - 0.1, level, level + 0.1]
    }

    fn verdict_after(levels: &[f64], level: f64) -> Verdict {
        let runs: Vec<Vec<f64>> = levels.iter().copied().map(run_at).collect();
        change_from_runs(&runs, &run_at(level)).verdict(Direction::Higher, 0.05)
    }

    const STEADY: [f64; 8] = [100.0, 100.6, 99.5, 100.2, 99.7, 100.4, 99.6, 100.1];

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
    fn runs_of_one_repeat_each_give_the_prediction_interval_of_a_new_run() {
        // Logarithms of 0, 1 and 2 hundredths predict a fourth within t(2) · √(4/3), and t(2) at 96% is 3.319764.
        let runs = [0.0f64, 0.02, 0.01].map(|logarithm| vec![logarithm.exp()]);
        let [low, high] = change_from_runs(&runs, &[0.01f64.exp()]).interval().unwrap();
        let margin = 3.319_764 * (4.0f64 / 3.0).sqrt();
        assert!((100.0 * low.ln_1p() + margin).abs() < 1e-5, "{low}");
        assert!((100.0 * high.ln_1p() - margin).abs() < 1e-5, "{high}");
    }

    #[test]
    fn a_rise_from_zero_fails_and_so_does_a_fall_of_a_metric_that_must_not_change() {
        assert_eq!(change(&[0.0], &[0.01]).verdict(Direction::Higher, 0.05), Verdict::Fail);
        assert_eq!(change(&[100.0], &[90.0]).verdict(Direction::Either, 0.05), Verdict::Fail);
    }

    #[test]
    fn a_change_that_the_baselines_own_runs_show_is_no_failure() {
        assert_eq!(verdict_after(&[100.0], 108.0), Verdict::Fail);
        assert_eq!(verdict_after(&[108.0, 95.0, 104.0, 93.0, 100.0], 108.0), Verdict::Inconclusive);
    }

    #[test]
    fn after_a_step_only_the_runs_since_it_count() {
        let improved = [&STEADY[..], &[70.0, 70.3]].concat();
        assert_eq!(verdict_after(&improved, 80.0), Verdict::Fail);
        let slowed = [&STEADY[..], &[130.0, 130.4]].concat();
        assert_eq!(verdict_after(&slowed, 130.0), Verdict::Pass);
    }

    #[test]
    fn a_latest_run_far_from_the_others_decides_only_what_both_agree_on() {
        let improved = [&STEADY[..], &[70.0]].concat();
        assert_eq!(verdict_after(&improved, 70.0), Verdict::Pass);
        assert_eq!(verdict_after(&improved, 80.0), Verdict::Inconclusive);
        assert_eq!(verdict_after(&improved, 115.0), Verdict::Fail);
        let slowed = [&STEADY[..], &[130.0]].concat();
        assert_eq!(verdict_after(&slowed, 100.0), Verdict::Pass);
        assert_eq!(verdict_after(&slowed, 130.0), Verdict::Inconclusive);

        let runs: Vec<Vec<f64>> = slowed.into_iter().map(run_at).collect();
        let is_clear =
            |level| change_from_runs(&runs, &run_at(level)).is_decided_against_each_level(Direction::Higher, 0.05);
        assert!(is_clear(130.0) && !is_clear(105.0));
    }
}
