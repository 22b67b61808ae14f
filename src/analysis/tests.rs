//! Gates, statistics and searches on made-up records, whose truth is known.

use rand_distr::{Distribution as _, Normal};
use serde_json::json;

use super::{
    change::RelativeChange,
    gates::{self, Reference},
    search::Trial,
    *,
};
use crate::{
    metric::Worse,
    random::RandomStream,
    record::Record,
    spec::{Arrival, Gate, Pace, Percent, Search, Slo},
};

const ALONE: Pace = Pace::Closed { concurrency: 1 };

/// Times are in milliseconds. There are two chunks, 10 ms apart.
fn record(repeat: u32, due: f64, sent: f64, first: f64) -> Record {
    let [due, sent, first, last] = [due, sent, first, first + 10.0].map(|time| (time * 1e6).round() as u64);
    let asked = json!({"input_tokens": 8, "output_tokens": 2, "shared_tokens": 0, "messages": 0, "media": false});
    serde_json::from_value(json!({
        "case": "case", "repeat": repeat, "shard": 0, "entry": 0, "phase": "measured", "due_ns": due, "sent_ns": sent,
        "chunks_ns": [first, last], "done_ns": last, "in_flight": 1, "reconnected": false, "streamed": true,
        "asked": asked, "input_tokens": 8, "input_counted_by": "server", "output_tokens": 2, "output_sha256": "",
        "outcome": "ok",
    }))
    .unwrap()
}

fn case(pace: Pace, slo: Option<Slo>, records: &[Record]) -> CaseSummary {
    let repeats = records.iter().map(|record| record.repeat + 1).max().unwrap();
    let load = CaseLoad { pace, requests: None, duration_s: None, warmup: 0, repeats, stream: true, grammar: false };
    let plan = CasePlan::new("case", None, load);
    let mut account = CaseStats::new(&plan, slo);
    records.iter().for_each(|record| account.add(record));
    account.summarize(&plan)
}

/// One request a repeat, with these times to its first token.
fn repeats(pace: Pace, times: &[f64]) -> CaseSummary {
    case(pace, None, &(0..).zip(times).map(|(repeat, &time)| record(repeat, 0.0, 0.0, time)).collect::<Vec<_>>())
}

fn regression(metric: &str, reference: &CaseSummary, new: &CaseSummary) -> GateResult {
    let gate = Gate { metric: metric.into(), max_regression: Some(Percent::Written("5%".into())), ..Gate::default() };
    gates::judge(
        new,
        Reference::Fit { case: reference, is_fresh: true, has_same_slo: true, cache_doubt: None },
        &[gate],
    )
    .remove(0)
}

#[test]
fn with_3_percent_noise_and_5_repeats_unchanged_runs_rarely_fail_and_slower_ones_nearly_always_do() {
    const TRIALS: usize = 10_000;
    let (mut stream, noise) = (RandomStream::new(1, "simulation", &[]), Normal::new(1.0, 0.03).unwrap());
    let mut shares = |worse: Worse, factor: f64| {
        let mut side = |factor: f64| -> [f64; 5] { std::array::from_fn(|_| factor * noise.sample(stream.rng())) };
        let verdicts: Vec<Verdict> = (0..TRIALS)
            .map(|_| RelativeChange::between(&side(1.0), &side(factor), false).verdict(worse, 0.05))
            .collect();
        let shares = [Verdict::Pass, Verdict::Inconclusive, Verdict::Fail]
            .map(|one| verdicts.iter().filter(|&&verdict| verdict == one).count() as f64 / TRIALS as f64);
        println!("{worse:?} is worse, times {factor:.3}: pass, inconclusive, fail: {shares:?}");
        shares
    };
    for (worse, slower) in [(Worse::Higher, 1.15), (Worse::Lower, 1.0 / 1.15)] {
        assert!(shares(worse, 1.0)[2] < 0.01);
        assert!(shares(worse, slower)[2] > 0.95);
    }
}

#[test]
fn the_interval_is_welchs_on_logarithms() {
    // Logarithms of 0, 1, 2 against 1, 2, 3 hundredths: a standard error of √(2/3), and t(4) = 2.776445.
    let side = |logarithms: [f64; 3]| logarithms.map(|logarithm| (logarithm / 100.0).exp());
    let [low, high] =
        RelativeChange::between(&side([0.0, 1.0, 2.0]), &side([1.0, 2.0, 3.0]), false).interval().unwrap();
    let reach = 2.776_445 * (2.0f64 / 3.0).sqrt();
    for (end, expected) in [(low, 1.0 - reach), (high, 1.0 + reach)] {
        assert!((100.0 * end.ln_1p() - expected).abs() < 1e-5, "{end}");
    }
}

#[test]
fn a_regression_gate_knows_which_way_is_worse_and_says_how_it_decided() {
    let steady = [100.0, 101.0, 99.0];
    for (metric, old, new, verdict, words) in [
        ("ttft_ms.mean", &[100.0][..], &[105.0][..], Verdict::Pass, "one repeat"),
        ("ttft_ms.mean", &[100.0], &[105.1], Verdict::Fail, "one repeat"),
        ("ttft_ms.mean", &steady, &[50.0, 51.0, 49.0], Verdict::Pass, "interval is within"),
        ("ttft_ms.mean", &steady, &[120.0, 121.0, 119.0], Verdict::Fail, "interval is beyond"),
        ("requests_per_s", &steady, &[120.0, 121.0, 119.0], Verdict::Fail, "interval is beyond"),
        ("requests_per_s", &steady, &[50.0, 51.0, 49.0], Verdict::Pass, "interval is within"),
        ("ttft_ms.mean", &steady, &[95.0, 100.0, 106.0], Verdict::Inconclusive, "more repeats"),
        ("ttft_ms.p90", &steady, &steady, Verdict::Inconclusive, "needs 10 samples and there are 1 in a repeat"),
        ("cached_ratio", &steady, &steady, Verdict::Inconclusive, "not measured"),
        ("error_rate", &steady, &steady, Verdict::Pass, "interval is within"),
    ] {
        let result = regression(metric, &repeats(ALONE, old), &repeats(ALONE, new));
        assert!(result.verdict == verdict && result.reason.contains(words), "{result:?}");
    }
    assert_eq!(RelativeChange::between(&[0.0], &[0.01], false).verdict(Worse::Higher, 0.05), Verdict::Fail);
    assert_eq!(RelativeChange::between(&[100.0], &[90.0], false).verdict(Worse::Either, 0.05), Verdict::Fail);
}

#[test]
fn the_repeats_that_are_asked_for_settle_it() {
    let (old, new) = ([100.0, 103.0, 97.0, 100.0], [102.0, 105.0, 99.0, 102.0]);
    let change = RelativeChange::between(&old, &new, false);
    assert_eq!(change.verdict(Worse::Higher, 0.05), Verdict::Inconclusive);
    let total = 4 + change.more_repeats(Worse::Higher, 0.05).unwrap();
    let [old, new] = [old, new].map(|side| side.into_iter().cycle().take(total).collect::<Vec<_>>());
    assert!(total < 20 && RelativeChange::between(&old, &new, false).verdict(Worse::Higher, 0.05) == Verdict::Pass);
}

#[test]
fn repeats_that_differ_by_design_are_paired_and_only_those_that_both_have() {
    let poisson = Pace::Open { rate: 1.0, arrival: Arrival::Poisson, max_concurrency: None };
    let (old, new) = ([100.0, 200.0, 400.0], [110.0, 221.0, 439.0, 1.0]);
    let verdict = |pace| regression("ttft_ms.mean", &repeats(pace, &old), &repeats(pace, &new)).verdict;
    assert_eq!([verdict(poisson), verdict(ALONE)], [Verdict::Fail, Verdict::Inconclusive]);
}

#[test]
fn good_requests_are_counted_over_all_attempts_and_from_due_in_an_open_loop() {
    let failure = serde_json::from_value(json!({"kind": "server", "message": "no"})).unwrap();
    let failed = Record { outcome: crate::record::Outcome::Failed, error: failure, ..record(0, 0.0, 0.0, 1.0) };
    let whole = Record { streamed: false, ..record(0, 0.0, 0.0, 1.0) };
    let records = [record(0, 0.0, 0.0, 50.0), record(0, 0.0, 0.0, 51.0), record(0, 0.0, 980.0, 990.0), whole, failed];
    let good = |pace, slo| {
        let metrics = case(pace, slo, &records).pooled.metrics;
        metrics.good_ratio.zip(metrics.goodput_per_s)
    };
    let open = Pace::Open { rate: 1.0, arrival: Arrival::Constant, max_concurrency: None };
    let prompt = Some(Slo { ttft_ms: Some(50.0), ..Slo::default() });
    assert_eq!(
        [good(ALONE, prompt), good(open, prompt), good(ALONE, None)],
        [Some((0.6, 3.0)), Some((0.4, 0.4)), None]
    );
    // The reply that came whole has no TPOT, and it is a fifth of the requests.
    assert_eq!(good(ALONE, Some(Slo { tpot_ms: Some(9.9), ..Slo::default() })), None);
}

fn trial(rate: f64, verdict: Verdict) -> Trial {
    Trial { rate, verdict, is_server_lost: false }
}

/// Searches a server that takes requests one at a time, `capacity` a second.
fn search(capacity: f64, settings: serde_json::Value) -> (SearchResult, Vec<f64>) {
    let (search, service): (Search, _) = (serde_json::from_value(settings).unwrap(), 1000.0 / capacity);
    let gate = Gate { metric: "ttft_from_due_ms.max".into(), at_most: Some(1.01 * service), ..Gate::default() };
    let mut tried = Vec::new();
    while let Some(rate) = next_rate(&search, &tried) {
        let mut free = 0.0;
        let serve = |due: f64| {
            free = due.max(free) + service;
            record(0, due, due, free)
        };
        let records: Vec<_> = (0..100).map(|index| f64::from(index) * 1000.0 / rate).map(serve).collect();
        let case = case(Pace::Open { rate, arrival: Arrival::Constant, max_concurrency: None }, None, &records);
        tried.push(trial(rate, gates::judge(&case, Reference::None, std::slice::from_ref(&gate))[0].verdict));
    }
    (SearchResult::new(&search, None, &tried), tried.into_iter().map(|trial| trial.rate).collect())
}

#[test]
fn a_search_finds_a_known_capacity_within_its_resolution() {
    for (capacity, resolution) in [(0.3, 0.1), (13.0, 0.1), (37.5, 0.01), (900.0, 0.05)] {
        let (found, rates) = search(capacity, json!({"max_steps": 24, "resolution": resolution}));
        let (low, high) = found.highest_passing_rate.zip(found.lowest_failing_rate).unwrap();
        assert!(found.found_limit && rates.contains(&low) && rates.contains(&high), "{found:?}");
        assert!(low <= capacity * 1.0002 && capacity < high && high <= low * (1.0 + resolution), "{found:?}");
    }
    assert_eq!(search(13.0, json!({})).1, [1.0, 2.0, 4.0, 8.0, 16.0, 12.0, 14.0, 13.0]);
}

#[test]
fn a_search_that_runs_out_of_steps_says_that_it_found_no_limit() {
    for (capacity, highest, verdict) in
        [(1e4, Some(4.0), Verdict::Pass), (1.5, Some(1.5), Verdict::Pass), (0.01, None, Verdict::Fail)]
    {
        let (found, rates) = search(capacity, json!({"max_steps": 3}));
        assert_eq!(
            (found.found_limit, found.highest_passing_rate, found.verdict, rates.len()),
            (false, highest, verdict, 3)
        );
    }
    let unsure =
        SearchResult::new(&Search::default(), None, &[trial(1.0, Verdict::Pass), trial(1.05, Verdict::Inconclusive)]);
    assert!(!unsure.found_limit && unsure.reason.contains("inconclusive at 1.05"));
}

fn bounded(case: &CaseSummary, metric: &str, at_least: Option<f64>, at_most: Option<f64>) -> Verdict {
    let gate = Gate { metric: metric.into(), at_least, at_most, ..Gate::default() };
    gates::judge(case, Reference::None, &[gate])[0].verdict
}

#[test]
fn too_few_samples_cannot_pass_a_percentile_but_can_fail_it() {
    let with_slow = |slow: usize| {
        let records: Vec<_> =
            (0..30).map(|index| record(0, 0.0, 0.0, if index < slow { 400.0 } else { 50.0 })).collect();
        bounded(&case(ALONE, None, &records), "ttft_ms.p99", None, Some(100.0))
    };
    assert_eq!([0, 1, 30].map(with_slow), [Verdict::Inconclusive, Verdict::Inconclusive, Verdict::Fail]);
}

#[test]
fn a_lagging_client_excuses_only_the_failures_that_its_lag_can_explain() {
    let with_misses_at = |ttft: f64| {
        let load = case(ALONE, None, &[record(0, 0.0, 0.0, 1.0)]).load;
        let client = Some(ClientLoad { seconds: 5.0, cpu_share: None, max_lag_ms: 105.0, stalled_ms: 105.0 });
        let plan = CasePlan { client, ..CasePlan::new("case", None, load) };
        let mut account = CaseStats::new(&plan, Some(Slo { ttft_ms: Some(100.0), ..Slo::default() }));
        for index in 0..100 {
            account.add(&Record { in_flight: 90, ..record(0, 0.0, 0.0, if index < 18 { 50.0 } else { ttft }) });
        }
        let case = account.summarize(&plan);
        [bounded(&case, "good_ratio", Some(0.95), None), bounded(&case, "ttft_ms.p50", None, Some(100.0))]
    };
    assert_eq!(with_misses_at(2000.0), [Verdict::Fail; 2]);
    assert_eq!(with_misses_at(150.0), [Verdict::Inconclusive; 2]);
    assert_eq!(with_misses_at(60.0), [Verdict::Inconclusive; 2]);
}

#[test]
fn a_metric_that_most_requests_lack_is_inconclusive() {
    let without_text = Record { chunks_ns: Vec::new(), ..record(0, 0.0, 0.0, 300.0) };
    let case = case(ALONE, None, &[record(0, 0.0, 0.0, 1.0), without_text.clone(), without_text]);
    assert_eq!(bounded(&case, "ttft_ms.p50", None, Some(100.0)), Verdict::Inconclusive);
    assert_eq!(bounded(&case, "latency_ms.p50", None, Some(100.0)), Verdict::Fail);
}

#[test]
fn a_reference_in_which_many_requests_failed_passes_nothing() {
    let error = serde_json::from_value(json!({"kind": "server", "message": "no"})).unwrap();
    let failed = Record { outcome: crate::record::Outcome::Failed, error, ..record(0, 0.0, 0.0, 500.0) };
    let reference = case(ALONE, None, &[record(0, 0.0, 0.0, 50.0), failed]);
    let result = regression("requests_per_s", &reference, &repeats(ALONE, &[100.0]));
    assert!(result.verdict == Verdict::Inconclusive && result.reason.contains("1 of 2 requests failed"), "{result:?}");
}

#[test]
fn a_backlog_on_one_replica_is_seen_and_varying_lengths_are_no_backlog() {
    let backlog = |rate: f64, latency_ms: &mut dyn FnMut(u32, f64) -> f64| {
        let pace = Pace::Open { rate, arrival: Arrival::Constant, max_concurrency: None };
        let plan = CasePlan::new("case", None, case(pace, None, &[record(0, 0.0, 0.0, 1.0)]).load);
        let mut account = CaseStats::new(&plan, None);
        for index in 0..(30.0 * rate) as u32 {
            let due = f64::from(index) * 1e3 / rate;
            account.add(&record(0, due, due, due + latency_ms(index, due)));
        }
        account.backlog(&account.summarize(&plan)).unwrap()
    };
    let mut slow_is_free = 0.0;
    let two_replicas = backlog(16.0, &mut |index, due| {
        if index % 2 == 0 {
            return 20.0;
        }
        slow_is_free = due.max(slow_is_free) + 200.0;
        slow_is_free - due
    });
    assert!(matches!(two_replicas, Backlog::Growing { .. }), "{two_replicas:?}");
    for seed in 0..40 {
        let mut stream = RandomStream::new(seed, "latencies", &[]);
        assert_eq!(backlog(1.0, &mut |_, _| 100.0 + 1150.0 * stream.unit()), Backlog::Stable, "{seed}");
    }
}
