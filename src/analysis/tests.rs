//! Tests gates, statistics and searches on made-up records, whose true figures are known.

mod abandoned;
mod groups;
mod per_user_and_cost;
mod ramps;
mod session_loads;
mod sessions;

use serde_json::json;

use super::{
    CaseLoad, CasePlan, CaseStats, CaseSummary, ClientLoad, GateResult, StatsOptions, Trial, Verdict,
    format::SearchResult,
    gates::{self, Reference, ReferenceCase},
    next_level,
    search::summarize_search,
    stats::Backlog,
    summarize_case,
};
use crate::{
    case_key::CaseKey,
    random::RandomStream,
    record::{Outcome, Phase, Record},
    request::{EngineRequestStats, Failure, FailureKind},
    spec::{Arrival, Gate, Pace, Percent, Search, Selector, Slo},
};

const ONE_STREAM: Pace = Pace::Closed { concurrency: 1 };

fn constant_rate(rate: f64) -> Pace {
    Pace::Open { rate, arrival: Arrival::Constant, max_concurrency: None }
}

/// Returns the record of a successful request with two chunks that are 10 ms apart.
fn record(due_ms: f64, sent_ms: f64, first_token_ms: f64) -> Record {
    let nanoseconds = |milliseconds: f64| (milliseconds * 1e6).round() as u64;
    let last_token_ns = nanoseconds(first_token_ms + 10.0);
    serde_json::from_value(json!({
        "case": "case", "repeat": 0, "shard": 0, "entry": 0, "phase": "measured",
        "due_ns": nanoseconds(due_ms), "sent_ns": nanoseconds(sent_ms),
        "chunks_ns": [nanoseconds(first_token_ms), last_token_ns], "done_ns": last_token_ns,
        "in_flight": 1, "reconnected": false, "streamed": true,
        "asked": {"input_tokens": 8, "output_tokens": 2, "shared_tokens": 0, "messages": 0, "media": false},
        "input_tokens": 8, "input_counted_by": "server", "output_tokens": 2, "output_sha256": "", "outcome": "ok",
    }))
    .unwrap()
}

fn with_ttft(ttft_ms: f64) -> Record {
    record(0.0, 0.0, ttft_ms)
}

fn failed(kind: FailureKind, record: Record) -> Record {
    Record { outcome: Outcome::Failed, error: Some(Failure::new(kind, "no")), ..record }
}

fn plan(pace: Pace, repeats: u32) -> CasePlan {
    let load = CaseLoad {
        pace,
        requests: None,
        duration_s: None,
        warmup: 0,
        repeats,
        stream: true,
        grammar: false,
        counts_sessions: false,
        repeat_range: None,
    };
    CasePlan::new(CaseKey::new("case", None), load)
}

fn accumulate(plan: &CasePlan, slo: Option<Slo>, records: &[Record]) -> CaseStats {
    accumulate_with(plan, &StatsOptions { slo, ..StatsOptions::default() }, records)
}

fn accumulate_with(plan: &CasePlan, options: &StatsOptions, records: &[Record]) -> CaseStats {
    let mut stats = CaseStats::new(plan.load, options.clone());
    for record in records {
        stats.add(record);
    }
    stats
}

fn summarize(pace: Pace, slo: Option<Slo>, records: &[Record]) -> CaseSummary {
    let repeats = records.iter().map(|record| record.repeat + 1).max().unwrap();
    let plan = plan(pace, repeats);
    summarize_case(&plan, &accumulate(&plan, slo, records))
}

/// Returns a case with one request in each repeat.
fn case_with_repeats(pace: Pace, ttfts_ms: &[f64]) -> CaseSummary {
    let records: Vec<_> =
        (0..).zip(ttfts_ms).map(|(repeat, &ttft_ms)| Record { repeat, ..with_ttft(ttft_ms) }).collect();
    summarize(pace, None, &records)
}

fn judge_regression(metric: &str, reference: &CaseSummary, case: &CaseSummary) -> GateResult {
    let gate = Gate { metric: metric.into(), max_regression: Some(Percent::Written("5%".into())), ..Gate::default() };
    let reference = ReferenceCase {
        case: reference,
        cache_policy: crate::spec::CachePolicy::Fresh,
        has_same_slo: true,
        earlier: &[],
        is_in_same_run: false,
        cache_mismatch: None,
    };
    gates::judge(case, Reference::Case(reference), &[gate]).remove(0)
}

fn judge_at_most(case: &CaseSummary, metric: &str, bound: f64) -> Verdict {
    let gate = Gate { metric: metric.into(), at_most: Some(bound), ..Gate::default() };
    gates::judge(case, Reference::None, &[gate])[0].verdict
}

fn judge_at_least(case: &CaseSummary, metric: &str, bound: f64) -> Verdict {
    let gate = Gate { metric: metric.into(), at_least: Some(bound), ..Gate::default() };
    gates::judge(case, Reference::None, &[gate])[0].verdict
}

/// A run merges the statistics of its phases, and `inferlab report` adds the records one by one. The two must agree.
#[test]
fn merging_phases_gives_the_same_summary_as_adding_their_records() {
    let mut random = RandomStream::new(1, "records", &[]);
    let mut draw_phase = |repeat: u32, phase: Phase| -> Vec<Record> {
        let draw_record = |index: u32| {
            let due_ms = f64::from(100 * repeat + index) * 100.0;
            let record = Record {
                repeat,
                phase,
                in_flight: 1 + index % (repeat + 2),
                reconnected: index == 3,
                input_tokens: [8, 8, 3, 30][index as usize % 4],
                // Only the second repeat reports cached tokens, so the others must count as zero.
                cached_tokens: (repeat == 1).then_some(8),
                url: Some(format!("replica {}", index % (repeat + 1))),
                // The first repeat has no request that `cancel` chose, and only the last has clients that left.
                abandon_after_ns: (repeat > 0 && index.is_multiple_of(3)).then_some(1),
                engine: Some(EngineRequestStats { steps: 2, own_steps: random.unit_interval(), ..Default::default() }),
                ..record(due_ms, due_ms + 1.0, due_ms + 2.0 + 90.0 * random.unit_interval())
            };
            match index % 20 {
                7 => failed(FailureKind::Timeout, record),
                9 if repeat > 0 => failed(FailureKind::Server, record),
                _ if repeat == 2 && index.is_multiple_of(6) => Record { outcome: Outcome::Abandoned, ..record },
                _ => record,
            }
        };
        (0..60).map(draw_record).collect()
    };
    let mut phases = Vec::new();
    for repeat in 0..3 {
        phases.push(draw_phase(repeat, Phase::Warmup));
        phases.push(draw_phase(repeat, Phase::Measured));
    }

    let plan = plan(constant_rate(10.0), 3);
    let slo = Some(Slo { ttft_ms: Some(50.0), ..Slo::default() });
    let selector = Selector { url: Some("replica 1".into()), ..Selector::default() };
    let options = StatsOptions { slo, selectors: [selector].into(), ..StatsOptions::default() };
    let mut merged = accumulate_with(&plan, &options, &[]);
    for records in &phases {
        merged.merge(accumulate_with(&plan, &options, records));
    }
    let whole = accumulate_with(&plan, &options, &phases.concat());

    let summary = summarize_case(&plan, &merged);
    let metrics = &summary.pooled.metrics;
    assert_eq!(metrics.cached_tokens.unwrap().count, metrics.input_tokens.unwrap().count);
    assert_eq!(merged.selected_failures, whole.selected_failures);
    assert_eq!(json!(summary), json!(summarize_case(&plan, &whole)));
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
        ("ttft_ms.mean", &steady, &[95.0, 100.0, 106.0], Verdict::Inconclusive, "can decide an allowance of about"),
        ("ttft_ms.p90", &steady, &steady, Verdict::Inconclusive, "needs 10 samples and there are 1 in a repeat"),
        ("cached_ratio", &steady, &steady, Verdict::Inconclusive, "not measured"),
        ("error_rate", &steady, &steady, Verdict::Pass, "interval is within"),
    ] {
        let result = judge_regression(metric, &case_with_repeats(ONE_STREAM, old), &case_with_repeats(ONE_STREAM, new));
        assert!(result.verdict == verdict && result.reason.contains(words), "{result:?}");
    }
}

#[test]
fn repeats_that_differ_by_design_are_paired_and_an_extra_repeat_is_left_out() {
    let verdict_at = |pace| {
        let reference = case_with_repeats(pace, &[100.0, 200.0, 400.0]);
        let case = case_with_repeats(pace, &[110.0, 221.0, 439.0, 1.0]);
        judge_regression("ttft_ms.mean", &reference, &case).verdict
    };
    assert_eq!(verdict_at(Pace::Open { rate: 1.0, arrival: Arrival::Poisson, max_concurrency: None }), Verdict::Fail);
    assert_eq!(verdict_at(ONE_STREAM), Verdict::Inconclusive);
}

#[test]
fn good_requests_are_counted_over_all_attempts_and_from_due_in_an_open_loop() {
    let records = [
        with_ttft(50.0),
        with_ttft(51.0),
        record(0.0, 980.0, 990.0),
        Record { streamed: false, ..with_ttft(1.0) },
        failed(FailureKind::Server, with_ttft(1.0)),
    ];
    let good_ratio_and_goodput = |pace, slo| {
        let metrics = summarize(pace, slo, &records).pooled.metrics;
        metrics.good_ratio.zip(metrics.goodput_per_s)
    };
    let ttft_slo = Some(Slo { ttft_ms: Some(50.0), ..Slo::default() });
    assert_eq!(good_ratio_and_goodput(ONE_STREAM, ttft_slo), Some((0.6, 3.0)));
    assert_eq!(good_ratio_and_goodput(constant_rate(1.0), ttft_slo), Some((0.4, 0.4)));
    assert_eq!(good_ratio_and_goodput(ONE_STREAM, None), None);
    // The reply that was not streamed has no TPOT, and it is a fifth of the requests.
    assert_eq!(good_ratio_and_goodput(ONE_STREAM, Some(Slo { tpot_ms: Some(9.9), ..Slo::default() })), None);
}

fn trial(rate: f64, verdict: Verdict) -> Trial {
    Trial { level: rate, verdict, is_server_lost: false }
}

/// Searches a server that serves one request at a time, `capacity` a second. Also returns the rates that were tried.
fn run_search(capacity: f64, settings: serde_json::Value) -> (SearchResult, Vec<f64>) {
    let search: Search = serde_json::from_value(settings).unwrap();
    let service_ms = 1000.0 / capacity;
    let mut trials = Vec::new();
    while let Some(rate) = next_level(&search, &trials) {
        let mut server_free_ms = 0.0;
        let mut records = Vec::new();
        for index in 0..100 {
            let due_ms = f64::from(index) * 1000.0 / rate;
            server_free_ms = due_ms.max(server_free_ms) + service_ms;
            records.push(record(due_ms, due_ms, server_free_ms));
        }
        let case = summarize(constant_rate(rate), None, &records);
        trials.push(trial(rate, judge_at_most(&case, "ttft_from_due_ms.max", 1.01 * service_ms)));
    }
    (summarize_search(&search, None, &trials), trials.iter().map(|trial| trial.level).collect())
}

#[test]
fn a_search_finds_a_known_capacity_within_its_resolution() {
    for (capacity, resolution) in [(0.3, 0.1), (13.0, 0.1), (37.5, 0.01), (900.0, 0.05)] {
        let (result, rates) = run_search(capacity, json!({"max_steps": 24, "resolution": resolution}));
        let low = result.highest_passing_rate.unwrap();
        let high = result.lowest_failing_rate.unwrap();
        assert!(result.found_limit && rates.contains(&low) && rates.contains(&high), "{result:?}");
        assert!(low <= capacity * 1.0002 && capacity < high && high <= low * (1.0 + resolution), "{result:?}");
    }
    let (_, rates) = run_search(13.0, json!({}));
    assert_eq!(rates, [1.0, 2.0, 4.0, 8.0, 16.0, 12.0, 14.0, 13.0]);
}

#[test]
fn a_search_that_runs_out_of_steps_says_that_it_found_no_limit() {
    for (capacity, highest_passing_rate, verdict) in
        [(1e4, Some(4.0), Verdict::Pass), (1.5, Some(1.5), Verdict::Pass), (0.01, None, Verdict::Fail)]
    {
        let (result, rates) = run_search(capacity, json!({"max_steps": 3}));
        assert!(!result.found_limit);
        assert_eq!(result.highest_passing_rate, highest_passing_rate);
        assert_eq!(result.verdict, verdict);
        assert_eq!(rates.len(), 3);
    }
    let trials = [trial(1.0, Verdict::Pass), trial(1.05, Verdict::Inconclusive)];
    let result = summarize_search(&Search::default(), None, &trials);
    assert!(!result.found_limit && result.reason.contains("inconclusive at 1.05"));
}

#[test]
fn too_few_samples_cannot_pass_a_percentile_but_can_fail_it() {
    let verdict_with_slow = |slow: usize| {
        let records: Vec<_> = (0..30).map(|index| with_ttft(if index < slow { 400.0 } else { 50.0 })).collect();
        judge_at_most(&summarize(ONE_STREAM, None, &records), "ttft_ms.p99", 100.0)
    };
    assert_eq!([0, 1, 30].map(verdict_with_slow), [Verdict::Inconclusive, Verdict::Inconclusive, Verdict::Fail]);
}

#[test]
fn a_lagging_client_excuses_only_the_failures_that_its_lag_can_explain() {
    let verdicts_with_ttft = |ttft_ms: f64| {
        let client = Some(ClientLoad { seconds: 5.0, cpu_share: None, max_lag_ms: 105.0, stalled_ms: 105.0 });
        let plan = CasePlan { client, ..plan(ONE_STREAM, 1) };
        let slo = Some(Slo { ttft_ms: Some(100.0), ..Slo::default() });
        let ttfts_ms = (0..100).map(|index| if index < 18 { 50.0 } else { ttft_ms });
        let records: Vec<_> = ttfts_ms.map(|ttft_ms| Record { in_flight: 90, ..with_ttft(ttft_ms) }).collect();
        let case = summarize_case(&plan, &accumulate(&plan, slo, &records));
        [judge_at_least(&case, "good_ratio", 0.95), judge_at_most(&case, "ttft_ms.p50", 100.0)]
    };
    assert_eq!(verdicts_with_ttft(2000.0), [Verdict::Fail; 2]);
    assert_eq!(verdicts_with_ttft(150.0), [Verdict::Inconclusive; 2]);
    assert_eq!(verdicts_with_ttft(60.0), [Verdict::Inconclusive; 2]);
}

#[test]
fn a_client_has_an_issue_for_stalls_or_a_full_core_and_not_for_a_brief_delay() {
    let issues_of = |seconds, cpu_share, stalled_ms| {
        let client = Some(ClientLoad { seconds, cpu_share: Some(cpu_share), max_lag_ms: stalled_ms, stalled_ms });
        let plan = CasePlan { client, ..plan(ONE_STREAM, 1) };
        summarize_case(&plan, &accumulate(&plan, None, &[])).validity_issues
    };
    assert_eq!(issues_of(60.0, 0.5, 200.0), []);
    assert!(matches!(&issues_of(10.0, 0.5, 200.0)[..], [issue] if issue.reason.contains("lagged")));
    assert!(matches!(&issues_of(10.0, 0.97, 0.0)[..], [issue] if issue.reason.contains("short of CPU")));
}

#[test]
fn a_metric_that_most_requests_lack_is_inconclusive() {
    let without_text = Record { chunks_ns: Vec::new(), ..with_ttft(300.0) };
    let case = summarize(ONE_STREAM, None, &[with_ttft(1.0), without_text.clone(), without_text]);
    assert_eq!(judge_at_most(&case, "ttft_ms.p50", 100.0), Verdict::Inconclusive);
    assert_eq!(judge_at_most(&case, "latency_ms.p50", 100.0), Verdict::Fail);
}

#[test]
fn a_reference_in_which_many_requests_failed_passes_nothing() {
    let reference = summarize(ONE_STREAM, None, &[with_ttft(50.0), failed(FailureKind::Server, with_ttft(500.0))]);
    let result = judge_regression("requests_per_s", &reference, &case_with_repeats(ONE_STREAM, &[100.0]));
    assert!(result.verdict == Verdict::Inconclusive && result.reason.contains("1 of 2 requests failed"), "{result:?}");
}

/// Returns the backlog of 30 seconds at `rate`. `ttft_ms` gets each request's index and due time.
fn backlog_at(rate: f64, mut ttft_ms: impl FnMut(u32, f64) -> f64) -> Backlog {
    let mut records = Vec::new();
    for index in 0..(30.0 * rate) as u32 {
        let due_ms = f64::from(index) * 1e3 / rate;
        records.push(record(due_ms, due_ms, due_ms + ttft_ms(index, due_ms)));
    }
    accumulate(&plan(constant_rate(rate), 1), None, &records).pooled.backlog().unwrap()
}

#[test]
fn a_backlog_on_one_of_two_replicas_is_seen() {
    let mut slow_replica_free_ms = 0.0;
    let backlog = backlog_at(16.0, |index, due_ms| {
        if index % 2 == 0 {
            return 20.0;
        }
        slow_replica_free_ms = due_ms.max(slow_replica_free_ms) + 200.0;
        slow_replica_free_ms - due_ms
    });
    assert!(matches!(backlog, Backlog::Growing { .. }), "{backlog:?}");
}

#[test]
fn latencies_that_vary_are_not_a_backlog() {
    for seed in 0..40 {
        let mut random = RandomStream::new(seed, "latencies", &[]);
        assert_eq!(backlog_at(1.0, |_, _| 100.0 + 1150.0 * random.unit_interval()), Backlog::Stable, "{seed}");
    }
}
