//! Tests the whole path from a stream of chunks to a verdict, against a simulated server whose true speed is known.

mod leaving_clients;
mod searches;
mod server;

use std::sync::Arc;

use proptest::prelude::*;

use self::server::{
    Behaviour, Chunking, OUTPUT_TOKENS, PROMPT_TOKENS, ServerFault, SimulatedServer, TrueTimes, UsageReporting,
};
use super::{
    CaseStats, CaseSummary, StatsOptions, Verdict,
    gates::{self, Reference, ReferenceCase},
    search::{Trial, next_level, summarize_search},
    search_step,
};
use crate::{
    drive::{
        EntryInfo, FeedItem, LoadDriver, PreparedRequest,
        tests::{measure, pace_by_timer},
    },
    interrupt::Interrupt,
    metric::Distribution,
    record::RequestedLengths,
    spec::{Arrival, Cancel, Gate, HumanDuration, Pace, Percent, Search, Slo, Timeouts},
    testing,
};

const TIMEOUT_MS: f64 = 60_000.0;

struct SimulatedRun {
    case: CaseSummary,
    stats: CaseStats,
    truths: Vec<TrueTimes>,
}

fn run(behaviour: Behaviour, pace: Pace, requests: usize, slo: Option<Slo>, seed: u64) -> SimulatedRun {
    run_with_cancel(behaviour, pace, requests, slo, seed, None)
}

fn run_with_cancel(
    behaviour: Behaviour,
    pace: Pace,
    requests: usize,
    slo: Option<Slo>,
    seed: u64,
    cancel: Option<Cancel>,
) -> SimulatedRun {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
    let timeouts = Timeouts { first_token: HumanDuration::seconds(TIMEOUT_MS as u64 / 1000), ..Timeouts::default() };
    let target = SimulatedServer::new(behaviour);
    let target = Arc::new(target);
    let driver = Arc::new(LoadDriver { target, timeouts, seed, interrupt: Interrupt::default(), pacer: pace_by_timer });
    let lengths = RequestedLengths {
        input_tokens: PROMPT_TOKENS,
        output_tokens: OUTPUT_TOKENS,
        fixed_length: true,
        structured: false,
        ..RequestedLengths::default()
    };
    let prepared = (0..requests).map(|line| {
        let abandon_after = cancel.and_then(|cancel| cancel.abandon_after(seed, line));
        PreparedRequest { request: line, entry: EntryInfo { line, lengths, abandon_after, ..EntryInfo::default() } }
    });
    let feed = prepared.map(Box::new).map(FeedItem::Request).collect();
    let options = StatsOptions { slo, ..StatsOptions::default() };

    let measured = runtime.block_on(measure(&driver, pace, None, feed, options));
    let truths = driver.target.truths.lock().unwrap().clone();
    SimulatedRun { case: measured.case, stats: measured.stats, truths }
}

fn run_closed(behaviour: Behaviour, concurrency: u32, slo: Option<Slo>) -> SimulatedRun {
    run(behaviour, Pace::Closed { concurrency }, 40, slo, 0)
}

fn verdict(case: &CaseSummary, reference: Reference, gate: Gate) -> Verdict {
    gates::judge(case, reference, &[gate])[0].verdict
}

fn at_most(metric: &str, bound: f64) -> Gate {
    Gate { metric: metric.into(), at_most: Some(bound), ..Gate::default() }
}

fn at_least(metric: &str, bound: f64) -> Gate {
    Gate { metric: metric.into(), at_least: Some(bound), ..Gate::default() }
}

#[track_caller]
fn assert_near_or_null(name: &str, figure: Option<f64>, truth: f64, tolerance: f64) {
    assert!(
        figure.is_none_or(|figure| (figure - truth).abs() <= tolerance * truth),
        "{name} is {figure:?}, not {truth}"
    );
}

fn mean(values: impl Iterator<Item = f64>) -> f64 {
    let values: Vec<f64> = values.collect();
    values.iter().sum::<f64>() / values.len() as f64
}

proptest! {
    #![proptest_config(testing::proptest_config(200))]

    #[test]
    fn every_figure_is_right_or_null(behaviour in Behaviour::any(), concurrency in 1..8u32) {
        let SimulatedRun { case, truths, .. } = run_closed(behaviour, concurrency, None);
        let metrics = &case.pooled.metrics;
        let fails = matches!(behaviour.fault, ServerFault::Refuses | ServerFault::GivesUp | ServerFault::Hangs);
        prop_assert_eq!(metrics.error_rate, Some(if fails { 0.2 } else { 0.0 }));
        prop_assert!(metrics.cached_ratio.is_none_or(|share| share == f64::from(behaviour.fault == ServerFault::Warm)));
        assert_near_or_null("TPOT", metrics.tpot_ms.map(|tpot| tpot.p50), behaviour.token_ms as f64, 0.02);

        let speed = metrics.output_tokens_per_s_per_user.map(|speed| speed.p50);
        assert_near_or_null("the speed per user", speed, 1e3 / behaviour.token_ms as f64, 0.021);

        let tokens = truths.iter().map(|truth| truth.tokens).sum::<u64>() as f64;
        assert_near_or_null("the token rate", metrics.output_tokens_per_s, tokens / case.pooled.duration_s.unwrap(), 0.001);
        if behaviour.fault == ServerFault::Hangs {
            prop_assert!(metrics.ttft_ms.unwrap().p90 >= TIMEOUT_MS && metrics.latency_ms.unwrap().p90 >= TIMEOUT_MS);
            return Ok(());
        }
        let average = |samples: Option<Distribution>| samples.map(|samples| samples.mean);
        assert_near_or_null("TTFT", average(metrics.ttft_ms), mean(truths.iter().map(|truth| truth.first_text_ms)), 0.001);
        let answers = truths.iter().filter_map(|truth| truth.first_answer_ms);
        assert_near_or_null("the answer's TTFT", average(metrics.answer_ttft_ms), mean(answers), 0.001);
        assert_near_or_null("latency", average(metrics.latency_ms), mean(truths.iter().map(|truth| truth.last_token_ms)), 0.001);
        if behaviour.fault == ServerFault::None {
            let rate = behaviour.capacity().min(f64::from(concurrency) * 1e3 / behaviour.service_ms());
            prop_assert!(metrics.steady_requests_per_s.is_some());
            assert_near_or_null("the steady rate", metrics.steady_requests_per_s, rate, 0.05);
            assert_near_or_null("the steady token rate", metrics.steady_output_tokens_per_s, rate * OUTPUT_TOKENS as f64, 0.05);
        }
    }

    #[test]
    fn a_server_that_is_worse_than_its_gate_never_passes(behaviour in Behaviour::any(), concurrency in 1..8u32) {
        let too_quick = 0.9 * behaviour.token_ms as f64;
        let slo = Slo { tpot_ms: Some(too_quick), ..Slo::default() };
        let case = run_closed(behaviour, concurrency, Some(slo)).case;
        let too_many = 1.1 * behaviour.capacity();
        let mut gates = vec![
            at_most("ttft_ms.p50", 0.9 * behaviour.prefill_ms as f64),
            at_most("tpot_ms.p50", too_quick),
            at_least("output_tokens_per_s_per_user.p50", 1e3 / too_quick),
            at_most("itl_ms.mean", 0.5 * too_quick),
            at_most("latency_ms.p50", 0.9 * behaviour.service_ms()),
            at_least("requests_per_s", too_many),
            at_least("steady_requests_per_s", too_many),
            at_least("output_tokens_per_s", too_many * OUTPUT_TOKENS as f64),
            at_least("good_ratio", 0.1),
        ];
        if behaviour.fault == ServerFault::Hangs {
            gates.push(at_most("latency_ms.p90", 2.0 * TIMEOUT_MS));
        }
        for gate in gates {
            prop_assert_ne!(verdict(&case, Reference::None, gate.clone()), Verdict::Pass, "{:?}", gate);
        }
    }

    #[test]
    fn no_reply_meets_a_limit_on_gaps_that_is_under_the_time_of_a_token(behaviour in Behaviour::any()) {
        let slo = Slo { itl_ms: Some(0.9 * behaviour.token_ms as f64), ..Slo::default() };
        let good_ratio = run_closed(behaviour, 1, Some(slo)).case.pooled.metrics.good_ratio;
        prop_assert!(good_ratio.is_none_or(|share| share == 0.0));
    }

    #[test]
    fn a_server_that_became_slower_never_passes_against_its_reference(behaviour in Behaviour::any()) {
        let before = Behaviour { chunking: Chunking::Fixed(1), usage: UsageReporting::AtEnd, fault: ServerFault::None, ..behaviour };
        let after = Behaviour { prefill_ms: 3 * before.prefill_ms / 2, token_ms: 3 * before.token_ms / 2, ..behaviour };
        let before = run_closed(before, 1, None).case;
        let after = run_closed(after, 1, None).case;
        let reference = Reference::Case(ReferenceCase {
case: &before,
cache_policy: crate::spec::CachePolicy::Fresh,
has_same_slo: true,
earlier: &[],
is_in_same_run: false,
cache_mismatch: None,
});
        for metric in ["ttft_ms.p50", "tpot_ms.p50", "latency_ms.p50", "requests_per_s", "output_tokens_per_s", "output_tokens_per_s_per_user.p50"] {
            let gate = Gate { metric: metric.into(), max_regression: Some(Percent::Share(0.1)), ..Gate::default() };
            prop_assert_ne!(verdict(&after, reference, gate), Verdict::Pass, "{}", metric);
        }
    }

    #[test]
    fn a_correct_server_has_its_figures_and_no_warning(behaviour in Behaviour::any(), size in 1..9u64) {
        let correct = Behaviour { chunking: Chunking::Fixed(size), usage: UsageReporting::AtEnd, fault: ServerFault::None, ..behaviour };
        let case = run_closed(correct, 1, None).case;
        prop_assert_eq!(&case.warnings, &Vec::<String>::new());
        for gate in [at_most("tpot_ms.p90", 1.05 * correct.token_ms as f64), at_most("latency_ms.p90", 1.05 * correct.service_ms())] {
            prop_assert_eq!(verdict(&case, Reference::None, gate), Verdict::Pass);
        }
    }
}

#[test]
fn an_open_loop_never_shows_more_than_was_offered() {
    for (requests, arrival) in [(2, Arrival::Constant), (5, Arrival::Poisson), (60, Arrival::Burstiness(0.2))] {
        let pace = Pace::Open { rate: 0.5, arrival, max_concurrency: None };
        let metrics = run(Behaviour::PLAIN, pace, requests, None, 1).case.pooled.metrics;
        for rate in [metrics.requests_per_s, metrics.steady_requests_per_s].into_iter().flatten() {
            assert!(rate <= 0.5 + 1e-6, "{rate} with {requests} requests");
        }
    }
}

#[test]
fn a_load_that_was_not_applied_passes_no_gate_on_speed() {
    let capped = Pace::Open { rate: 5.0, arrival: Arrival::Constant, max_concurrency: Some(2) };
    for (pace, words) in [(Pace::Closed { concurrency: 64 }, "only 20 of 64 streams"), (capped, "held back")] {
        let case = run(Behaviour::PLAIN, pace, 20, None, 0).case;
        let results = gates::judge(&case, Reference::None, &[at_most("ttft_ms.p50", 1e6), at_most("ttft_ms.p50", 1.0)]);
        assert!(results[0].verdict == Verdict::Inconclusive && results[0].reason.contains(words), "{results:?}");
        assert_eq!(results[1].verdict, Verdict::Fail);
    }
}

/// The SLO is so loose that it holds at far more than the capacity, in a step of this length.
#[test]
fn a_search_finds_the_capacity_and_not_the_rate_that_a_short_queue_hides() {
    let slo = Some(Slo { ttft_ms: Some(20_000.0), ..Slo::default() });
    let search = Search { max_steps: serde_json::from_value(12.into()).unwrap(), ..Search::default() };
    for (seed, slots) in [(0, 2), (1, 4), (2, 7)] {
        let behaviour = Behaviour { slots, token_ms: 4, ..Behaviour::PLAIN };
        let mut trials = Vec::new();
        while let Some(rate) = next_level(&search, &trials) {
            let pace = Pace::Open { rate, arrival: Arrival::Poisson, max_concurrency: None };
            let SimulatedRun { case, stats, .. } = run(behaviour, pace, (30.0 * rate) as usize, slo, seed);
            let checks = search_step::checks(&case, &stats).map(|check| check.verdict);
            let verdict = checks.fold(verdict(&case, Reference::None, at_least("good_ratio", 0.95)), Verdict::max);
            trials.push(Trial { level: rate, verdict, is_server_lost: false });
        }
        let found = summarize_search(&search, None, &trials);
        let share = found.highest_passing_rate.unwrap() / behaviour.capacity();
        assert!(found.found_limit && (0.8..=1.03).contains(&share), "{share} of the capacity: {trials:?}");
    }
}

#[test]
fn a_step_that_is_too_short_to_show_a_backlog_is_inconclusive() {
    let pace = Pace::Open { rate: 20.0, arrival: Arrival::Constant, max_concurrency: None };
    let SimulatedRun { case, stats, .. } = run(Behaviour { slots: 30, ..Behaviour::PLAIN }, pace, 20, None, 0);
    let checks: Vec<_> = search_step::checks(&case, &stats).collect();
    assert!(checks[0].verdict == Verdict::Inconclusive && checks[0].reason.contains("at least 3 s"), "{checks:?}");
}
