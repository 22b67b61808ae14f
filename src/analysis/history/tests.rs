//! Tests the whole analysis of a history on made-up runs, whose true course is known.

use rand::{RngExt, SeedableRng, rngs::ChaCha8Rng};
use rand_distr::{Distribution, StandardNormal, StudentT};

use super::{Change, ChangeKind, Effect, FoundRun, HistorySummary, summarize_history};
use crate::{
    analysis::format::{Figures, IssueScope, Summary, ValidityIssue},
    metric::{Metric, Scalar},
    spec::Pace,
};

const RUNS: usize = 30;
const REPEAT_NOISE: f64 = 0.03;
/// The metric that changes. Five other main metrics have noise of their own.
const CHANGED: &str = "ttft_ms.p50";

/// Returns the summary of a run with one case, whose repeats do the same work.
fn sound_run(repeats: usize) -> Summary {
    let stored = include_str!("../../../tests/fixtures/format-1/results/summary.json");
    let mut summary: Summary = serde_json::from_str(stored).unwrap();
    summary.variants.clear();
    summary.gates.clear();
    summary.comparisons.clear();
    summary.cases.truncate(1);
    let case = &mut summary.cases[0];
    case.variant = None;
    case.load.pace = Pace::Closed { concurrency: 1 };
    case.pooled.requests.attempted = 100;
    case.pooled.requests.ok = 100;
    let metrics = &mut case.pooled.metrics;
    metrics.goodput_per_s = None;
    for times in [&mut metrics.ttft_ms, &mut metrics.tpot_ms, &mut metrics.latency_ms] {
        times.as_mut().unwrap().count = 100;
    }
    case.repeats = vec![case.pooled.clone(); repeats];
    summary
}

fn set_ttft(figures: &mut Figures, milliseconds: f64) {
    figures.metrics.ttft_ms.as_mut().unwrap().p50 = milliseconds;
}

/// Returns runs without noise, with these times to the first token.
fn runs_with_ttft(times: &[f64]) -> Vec<Summary> {
    let template = sound_run(3);
    let with_ttft = |&milliseconds: &f64| {
        let mut summary = template.clone();
        summary.cases[0].repeats.iter_mut().for_each(|repeat| set_ttft(repeat, milliseconds));
        summary
    };
    times.iter().map(with_ttft).collect()
}

fn history_of(summaries: Vec<Summary>, metrics: &[Metric]) -> HistorySummary {
    let found =
        summaries.into_iter().enumerate().map(|(index, summary)| FoundRun { folder: index.to_string(), summary });
    summarize_history(found.collect(), metrics)
}

fn kinds_and_runs(history: &HistorySummary) -> Vec<(ChangeKind, usize)> {
    history.changes.iter().map(|change| (change.kind, change.run)).collect()
}

#[derive(Clone, Copy, Debug)]
struct Noise {
    repeats: usize,
    between_runs: f64,
    /// Whether it follows Student's t with 3 degrees of freedom. Its scale stays, so its variance is three times as large.
    has_heavy_tails: bool,
}

const USUAL: Noise = Noise { repeats: 5, between_runs: 0.0, has_heavy_tails: false };

struct Simulation {
    noise: Noise,
    template: Summary,
    random: ChaCha8Rng,
}

impl Simulation {
    fn new(noise: Noise) -> Self {
        Self { noise, template: sound_run(noise.repeats), random: ChaCha8Rng::seed_from_u64(7) }
    }

    fn factor(&mut self, scale: f64) -> f64 {
        let deviation: f64 = if self.noise.has_heavy_tails {
            StudentT::new(3.0).unwrap().sample(&mut self.random)
        } else {
            StandardNormal.sample(&mut self.random)
        };
        (scale * deviation).exp()
    }

    /// Returns the changes of a history with the default metrics, in which `level` gives each run's true TTFT.
    fn changes(&mut self, level: impl Fn(usize) -> f64) -> Vec<Change> {
        let mut summaries = vec![self.template.clone(); RUNS];
        for (run, summary) in summaries.iter_mut().enumerate() {
            let of_run = [(); 6].map(|()| self.factor(self.noise.between_runs));
            for repeat in &mut summary.cases[0].repeats {
                let values = of_run.map(|factor| 100.0 * factor * self.factor(REPEAT_NOISE));
                set_ttft(repeat, level(run) * values[0]);
                let metrics = &mut repeat.metrics;
                metrics.ttft_ms.as_mut().unwrap().p99 = values[1];
                metrics.tpot_ms.as_mut().unwrap().p50 = values[2];
                metrics.latency_ms.as_mut().unwrap().p50 = values[3];
                metrics.latency_ms.as_mut().unwrap().p99 = values[4];
                metrics.output_tokens_per_s = Some(values[5]);
            }
        }
        let history = history_of(summaries, &[]);
        assert_eq!(history.series.iter().filter(|series| series.values.len() == RUNS).count(), 6);
        history.changes
    }

    fn share_of_flat_marked(&mut self, trials: usize) -> f64 {
        (0..trials).filter(|_| !self.changes(|_| 1.0).is_empty()).count() as f64 / trials as f64
    }

    /// Puts a step of 10% at a random run, with at least two runs on each side.
    fn step_shares(&mut self, trials: usize) -> StepShares {
        let mut shares = StepShares::default();
        for _ in 0..trials {
            let step = self.random.random_range(2..=RUNS - 2);
            let mut changes = self.changes(|run| if run < step { 1.0 } else { 1.1 });
            changes.retain(|change| change.subject.metric == CHANGED);
            let is_only_step_within = |runs: usize| matches!(&changes[..], [only] if only.kind == ChangeKind::Step && only.run.abs_diff(step) <= runs);
            shares.exact += f64::from(is_only_step_within(0)) / trials as f64;
            shares.within_one += f64::from(is_only_step_within(1)) / trials as f64;
            shares.called_creep +=
                f64::from(changes.iter().any(|change| change.kind == ChangeKind::Creep)) / trials as f64;
        }
        shares
    }

    fn creep_shares(&mut self, growth: f64, trials: usize) -> CreepShares {
        let mut shares = CreepShares::default();
        for _ in 0..trials {
            let mut changes = self.changes(|run| (1.0 + growth).powi(run as i32));
            changes.retain(|change| change.subject.metric == CHANGED);
            let is_one_creep = matches!(&changes[..], [only] if only.kind == ChangeKind::Creep);
            shares.one_creep += f64::from(is_one_creep) / trials as f64;
            shares.marked += f64::from(!changes.is_empty()) / trials as f64;
        }
        shares
    }
}

/// The shares of trials in which a step was the metric's only change and at its run, or near it, or was called a creep.
#[derive(Debug, Default)]
struct StepShares {
    exact: f64,
    within_one: f64,
    called_creep: f64,
}

/// The shares of trials in which a creep was the metric's only change, and in which the metric had any.
#[derive(Debug, Default)]
struct CreepShares {
    one_creep: f64,
    marked: f64,
}

#[test]
fn a_step_of_a_tenth_is_found_at_its_run() {
    let shares = Simulation::new(USUAL).step_shares(400);
    assert!(shares.exact >= 0.95 && shares.called_creep <= 0.01, "{shares:?}");
}

#[test]
fn few_flat_histories_get_any_mark() {
    let marked = Simulation::new(USUAL).share_of_flat_marked(400);
    assert!(marked <= 0.05, "{marked}");
    let marked = Simulation::new(Noise { has_heavy_tails: true, ..USUAL }).share_of_flat_marked(400);
    assert!(marked <= 0.1, "{marked}");
}

#[test]
fn a_creep_is_reported_as_one() {
    let shares = Simulation::new(USUAL).creep_shares(0.005, 200);
    assert!(shares.one_creep >= 0.9, "{shares:?}");
}

#[test]
#[ignore = "prints the figures of the documentation, which takes minutes"]
fn by_hand_figures_of_many_histories() {
    const TRIALS: usize = 10_000;
    let others = [
        Noise { has_heavy_tails: true, ..USUAL },
        Noise { between_runs: 0.03, ..USUAL },
        Noise { repeats: 3, ..USUAL },
    ];
    for noise in [USUAL].into_iter().chain(others) {
        let mut simulation = Simulation::new(noise);
        let marked = simulation.share_of_flat_marked(TRIALS);
        println!("{noise:?}\n  flat and marked: {marked:.4}\n  {:.4?}", simulation.step_shares(TRIALS));
        for growth in [0.005, 0.01].into_iter().filter(|_| noise.repeats == USUAL.repeats && !noise.has_heavy_tails) {
            println!("  {growth} a run: {:.4?}", simulation.creep_shares(growth, TRIALS));
        }
        assert!(marked <= if noise.has_heavy_tails { 0.1 } else { 0.05 });
    }
}

#[test]
fn a_creep_has_its_range_and_whole_change_beside_a_later_step() {
    let slope = (0..=10).map(|run| 100.0 * 1.01_f64.powi(run));
    let top = 100.0 * 1.01_f64.powi(10);
    let times = Vec::from_iter([100.0; 6].into_iter().chain(slope).chain([top; 6]).chain([80.0; 5]));
    let history = history_of(runs_with_ttft(&times), &[]);

    assert_eq!(kinds_and_runs(&history), [(ChangeKind::Creep, 16), (ChangeKind::Step, 23)]);
    let [creep, step] = &history.changes[..] else { unreachable!() };
    assert_eq!(creep.previous_run, 6);
    assert!((creep.change.unwrap() - 0.1046).abs() < 1e-3, "{creep:?}");
    assert_eq!([creep.effect, step.effect], [Effect::Worse, Effect::Better]);
}

#[test]
fn two_steps_are_no_creep_and_a_tiny_one_is_no_change() {
    let stairs = history_of(runs_with_ttft(&[[100.0; 4], [110.0; 4], [121.0; 4]].concat()), &[]);
    assert_eq!(kinds_and_runs(&stairs), [(ChangeKind::Step, 4), (ChangeKind::Step, 8)]);
    assert!(history_of(runs_with_ttft(&[[100.0; 8], [100.5; 8]].concat()), &[]).changes.is_empty());
}

#[test]
fn a_few_failures_are_no_step_and_many_are() {
    let with_error_rate = |rate: f64| {
        let mut runs = runs_with_ttft(&[100.0; 20]);
        for run in &mut runs[18..] {
            run.cases[0].repeats[0].metrics.error_rate = Some(rate);
        }
        history_of(runs, &[Metric::Scalar(Scalar::ErrorRate)])
    };
    assert!(with_error_rate(0.01).changes.is_empty());
    let history = with_error_rate(0.3);
    assert_eq!(kinds_and_runs(&history), [(ChangeKind::Step, 18)]);
    assert_eq!(history.changes[0].change, None);
}

#[test]
fn more_repeats_of_other_work_are_no_step() {
    let mut runs = runs_with_ttft(&[100.0; 12]);
    for run in &mut runs[6..] {
        let mut longer = run.cases[0].repeats[0].clone();
        longer.requested_tokens *= 2;
        set_ttft(&mut longer, 200.0);
        run.cases[0].repeats.push(longer);
        run.cases[0].load.repeats += 1;
    }
    let history = history_of(runs, &[]);
    assert_eq!(history.histories[0].runs.len(), 12);
    assert!(history.changes.is_empty());
}

#[test]
fn runs_of_other_work_are_set_apart_with_the_reason() {
    let mut runs = runs_with_ttft(&[100.0, 100.0, 100.0, 500.0, 500.0, 500.0, 500.0, 500.0, 100.0]);
    runs[3].cases[0].load.warmup += 1;
    runs[4].target.model = Some("other".into());
    runs[5].population.slices[0].sha256 = "0".repeat(64);
    runs[6].name = "nightly".into();
    runs[7].name = "nightly".into();
    let history = history_of(runs, &[]);

    let reason = |run: usize| history.runs[run].set_apart.as_deref().unwrap();
    assert_eq!(reason(3), "it has another load in r50: its `warmup` differs");
    assert!(reason(4).starts_with("it has another model, other and not"), "{}", reason(4));
    assert!(reason(5).starts_with("it sent other requests"), "{}", reason(5));
    let members = Vec::from_iter(history.histories.iter().map(|history| &history.runs[..]));
    assert_eq!(members, [&[0, 1, 2, 8][..], &[6, 7]]);
    assert!(history.changes.is_empty());
}

#[test]
fn a_doubt_leaves_out_only_the_metrics_that_it_concerns() {
    let mut runs = runs_with_ttft(&[100.0, 100.0, 100.0, 100.0, 500.0, 500.0, 500.0, 500.0]);
    for run in &mut runs[4..6] {
        run.cases[0].add_issue(ValidityIssue::new(IssueScope::Latencies, "the client lagged"));
    }
    for run in &mut runs[6..] {
        run.cases[0].pooled.metrics.error_rate = Some(0.5);
    }
    let history = history_of(runs, &[]);

    let left_out = |metric: &str| {
        let series = history.series.iter().find(|series| series.subject.metric == metric).unwrap();
        Vec::from_iter(series.left_out.iter().map(|entry| entry.run))
    };
    assert_eq!(left_out(CHANGED), [4, 5, 6, 7]);
    assert_eq!(left_out("output_tokens_per_s"), [6, 7]);
    assert!(history.changes.is_empty());
}

#[test]
fn a_step_names_another_machine_and_server_version() {
    let mut runs = runs_with_ttft(&[100.0, 100.0, 100.0, 150.0, 150.0, 150.0]);
    for (index, run) in runs.iter_mut().enumerate() {
        let version = if index < 3 { "1.0" } else { "1.1" };
        run.target.server_info = Some([("version".into(), version.into())].into_iter().collect());
        run.environment.cores = if index < 3 { 8 } else { 4 };
    }
    let history = history_of(runs, &[]);
    let [machine, version] = &history.changes[0].differences[..] else { panic!("{:?}", history.changes) };
    assert!(
        machine.starts_with("the earlier run ran on a different machine (8 cores") && machine.ends_with(')'),
        "{machine}"
    );
    assert_eq!(version, "the server's `version` was \"1.0\", and is \"1.1\"");
}
