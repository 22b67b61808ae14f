//! Counts how often a regression gate is right, on simulated repeats whose true change is known.
//!
//! Baselines and runs stop repeating by the rules that real ones follow. `--nocapture` prints the figures.

use rand_distr::{Distribution as _, StandardNormal, StudentT};

use super::{
    baseline_precision::Forecast,
    relative_change::RelativeChange,
    repeat_noise::{Pairing, RepeatValues},
    statistics::Stopping,
};
use crate::{
    analysis::format::{CaseLoad, Verdict},
    metric::Direction,
    random::RandomStream,
    spec::{Pace, RepeatRange},
};

const TRIALS: usize = 10_000;
const RANGE: RepeatRange = RepeatRange { min: 3, max: 20 };
const ADAPTIVE_LOAD: CaseLoad = CaseLoad {
    pace: Pace::Closed { concurrency: 1 },
    requests: None,
    duration_s: None,
    warmup: 0,
    repeats: RANGE.min,
    repeat_range: Some(RANGE),
    stream: true,
    grammar: false,
    counts_sessions: false,
};

#[derive(Clone, Copy, Debug)]
enum Tails {
    Normal,
    /// Student's t with three degrees of freedom, scaled to the same standard deviation.
    Heavy,
}

#[derive(Clone, Copy)]
struct Scenario {
    tails: Tails,
    /// The standard deviations between repeats, as shares of the value.
    baseline_noise: f64,
    run_noise: f64,
    noise_between_runs: f64,
    baseline_runs: usize,
    pairing: Pairing,
    worse: Direction,
    allowance: f64,
    /// The true value of the new run, where the baseline's is 1.
    factor: f64,
    trials: usize,
}

const UNCHANGED: Scenario = Scenario {
    tails: Tails::Normal,
    baseline_noise: 0.03,
    run_noise: 0.03,
    noise_between_runs: 0.0,
    baseline_runs: 1,
    pairing: Pairing::Independent,
    worse: Direction::Higher,
    allowance: 0.05,
    factor: 1.0,
    trials: TRIALS,
};
const TEN_BASELINES: Scenario = Scenario { noise_between_runs: 0.03, baseline_runs: 10, allowance: 0.1, ..UNCHANGED };

#[derive(Debug, Default)]
struct Outcomes {
    pass: f64,
    fail: f64,
    mean_repeats: f64,
    mean_baseline_repeats: f64,
}

impl Scenario {
    fn draw(&self, deviation: f64, random: &mut RandomStream) -> f64 {
        let unit: f64 = match self.tails {
            Tails::Normal => StandardNormal.sample(random.rng()),
            Tails::Heavy => StudentT::new(3.0).unwrap().sample(random.rng()) / 3f64.sqrt(),
        };
        (deviation * unit).exp()
    }

    /// Returns the most repeats that a run may have. It uses only those up to where it stops.
    fn draw_run(&self, factor: f64, noise: f64, random: &mut RandomStream) -> Vec<f64> {
        let level = factor * self.draw(self.noise_between_runs, random);
        // Paired repeats differ in their work, in the same way in every run.
        let work = |repeat: u32| if self.pairing == Pairing::Paired { 1.0 + f64::from(repeat % 3) } else { 1.0 };
        (0..RANGE.max).map(|repeat| level * work(repeat) * self.draw(noise, random)).collect()
    }

    fn draw_baseline(&self, random: &mut RandomStream) -> Vec<f64> {
        let mut values = self.draw_run(1.0, self.baseline_noise, random);
        let is_enough = |count: &usize| {
            let forecast = Forecast::new(&values[..*count], self.worse, &ADAPTIVE_LOAD, self.pairing);
            forecast.unwrap().is_precise_enough(self.allowance)
        };
        let count = (RANGE.min as usize..values.len()).find(is_enough).unwrap_or(values.len());
        values.truncate(count);
        values
    }

    fn compare(&self, baselines: &[Vec<f64>], values: &[f64], stopping: Stopping) -> RelativeChange {
        let compare_with = |reference: &Vec<f64>| {
            let mut run = RepeatValues { case: values.to_vec(), reference: reference.clone() };
            if self.pairing == Pairing::Paired {
                run.case.truncate(run.reference.len());
                run.reference.truncate(run.case.len());
            }
            run
        };
        RelativeChange::estimate(&Vec::from_iter(baselines.iter().map(compare_with)), self.pairing, stopping)
    }

    fn simulate(self, name: &str) -> Outcomes {
        let random = &mut RandomStream::new(1, name, &[]);
        let mut outcomes = Outcomes::default();
        let weight = 1.0 / self.trials as f64;
        for _ in 0..self.trials {
            let baselines: Vec<Vec<f64>> = (0..self.baseline_runs).map(|_| self.draw_baseline(random)).collect();
            let values = self.draw_run(self.factor, self.run_noise, random);
            let mut count = RANGE.min as usize;
            let verdict = loop {
                let change = self.compare(&baselines, &values[..count], Stopping::Adaptive);
                let verdict = change.verdict(self.worse, self.allowance);
                if verdict != Verdict::Inconclusive || count == values.len() {
                    break verdict;
                }
                count += 1;
            };
            outcomes.pass += weight * f64::from(verdict == Verdict::Pass);
            outcomes.fail += weight * f64::from(verdict == Verdict::Fail);
            outcomes.mean_repeats += weight * count as f64;
            outcomes.mean_baseline_repeats += weight * baselines[0].len() as f64;
        }
        println!("{name}, {:?} tails: {outcomes:.4?}", self.tails);
        outcomes
    }
}

#[test]
fn unchanged_runs_pass_in_few_repeats() {
    let rate = Scenario { worse: Direction::Lower, ..UNCHANGED };
    for outcomes in [UNCHANGED.simulate("unchanged time"), rate.simulate("unchanged rate")] {
        assert!(outcomes.pass >= 0.95 && outcomes.fail <= 0.005 && outcomes.mean_repeats <= 12.0, "{outcomes:?}");
    }
}

#[test]
fn runs_that_are_15_percent_slower_fail() {
    assert!(Scenario { factor: 1.15, ..UNCHANGED }.simulate("15% more time").fail >= 0.99);
    assert!(Scenario { factor: 1.0 / 1.15, worse: Direction::Lower, ..UNCHANGED }.simulate("lower rate").fail >= 0.99);
}

#[test]
fn runs_just_at_the_allowance_seldom_pass() {
    let at_allowance = Scenario { factor: 1.05, ..UNCHANGED };
    assert!(at_allowance.simulate("5% more time").pass <= 0.05);
    assert!(Scenario { factor: 0.95, worse: Direction::Lower, ..UNCHANGED }.simulate("5% less rate").pass <= 0.05);

    let fewer_trials = Scenario { trials: 2000, ..at_allowance };
    assert!(Scenario { baseline_noise: 0.01, run_noise: 0.1, ..fewer_trials }.simulate("noisier run").pass <= 0.05);
    assert!(
        Scenario { baseline_noise: 0.1, run_noise: 0.01, ..fewer_trials }.simulate("noisier baseline").pass <= 0.05
    );
    assert!(Scenario { pairing: Pairing::Paired, ..fewer_trials }.simulate("paired, 5% more time").pass <= 0.05);
}

#[test]
fn ten_baseline_runs_allow_for_the_noise_between_runs() {
    let outcomes = TEN_BASELINES.simulate("ten baselines");
    assert!(outcomes.fail <= 0.01 && outcomes.pass >= 0.75, "{outcomes:?}");
}

#[test]
fn against_ten_baseline_runs_a_run_just_at_the_allowance_seldom_passes() {
    assert!(Scenario { factor: 1.1, ..TEN_BASELINES }.simulate("ten baselines, 10% more time").pass <= 0.05);
}

#[test]
fn heavy_tails_at_most_double_the_false_verdicts() {
    let unchanged = Scenario { tails: Tails::Heavy, ..UNCHANGED };
    assert!(unchanged.simulate("unchanged time").fail <= 0.01);
    assert!(Scenario { factor: 1.15, ..unchanged }.simulate("15% more time").fail >= 0.98);
    assert!(Scenario { factor: 1.05, ..unchanged }.simulate("5% more time").pass <= 0.1);
    assert!(Scenario { tails: Tails::Heavy, ..TEN_BASELINES }.simulate("ten baselines").fail <= 0.02);
}

#[test]
fn a_quiet_machine_needs_few_repeats() {
    let outcomes = Scenario { baseline_noise: 0.01, run_noise: 0.01, trials: 1000, ..UNCHANGED }.simulate("1% noise");
    assert!(outcomes.pass >= 0.99 && outcomes.mean_repeats < 5.0 && outcomes.mean_baseline_repeats < 9.0);
}

#[test]
fn five_fixed_repeats_seldom_fail_an_unchanged_run_and_pass_the_allowance_that_they_advise() {
    let random = &mut RandomStream::new(1, "fixed repeats", &[]);
    let mut compare_five = |factor: f64| {
        let baseline = UNCHANGED.draw_run(1.0, 0.03, random)[..5].to_vec();
        UNCHANGED.compare(&[baseline], &UNCHANGED.draw_run(factor, 0.03, random)[..5], Stopping::Fixed)
    };
    let unchanged: Vec<RelativeChange> = (0..2000).map(|_| compare_five(1.0)).collect();
    let slower: Vec<RelativeChange> = (0..2000).map(|_| compare_five(1.15)).collect();
    let share = |changes: &[RelativeChange], allowance: f64, verdict: Verdict| {
        let matching = changes.iter().filter(|change| change.verdict(Direction::Higher, allowance) == verdict);
        matching.count() as f64 / changes.len() as f64
    };
    assert!(share(&unchanged, 0.05, Verdict::Fail) < 0.01);
    assert!(share(&slower, 0.05, Verdict::Fail) > 0.95);

    let advised = unchanged.iter().map(|change| change.decidable_allowance(Direction::Higher).unwrap());
    let mean_advised = advised.sum::<f64>() / unchanged.len() as f64;
    let pass_share = share(&unchanged, mean_advised, Verdict::Pass);
    assert!((0.9..0.99).contains(&pass_share), "{pass_share} pass {mean_advised}");
}
