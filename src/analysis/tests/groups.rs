//! Tests breakdowns, and gates that select some of a case's requests.

use super::*;
use crate::metric::Dimension;

fn sent_to(url: &str, model: &str, record: Record) -> Record {
    Record { url: Some(url.into()), model: Some(model.into()), ..record }
}

fn parse_gates(gates: serde_json::Value) -> Vec<Gate> {
    serde_json::from_value(gates).unwrap()
}

fn summarize_for(gates: &[Gate], plan: &CasePlan, records: &[Record]) -> CaseSummary {
    let options = StatsOptions { selectors: StatsOptions::selectors_of(gates), ..StatsOptions::default() };
    summarize_case(plan, &accumulate_with(plan, &options, records))
}

fn verdicts(gates: serde_json::Value, records: &[Record]) -> Vec<Verdict> {
    let gates = parse_gates(gates);
    let case = summarize_for(&gates, &plan(ONE_STREAM, 1), records);
    gates::judge(&case, Reference::None, &gates).iter().map(|result| result.verdict).collect()
}

#[test]
fn the_rates_of_a_breakdown_add_up_and_a_dimension_with_one_value_has_none() {
    let records = [
        sent_to("a", "base", record(0.0, 0.0, 10.0)),
        sent_to("b", "base", record(0.0, 0.0, 990.0)),
        sent_to("b", "base", Record { repeat: 1, ..record(5000.0, 5000.0, 5990.0) }),
    ];
    let case = summarize(ONE_STREAM, None, &records);
    assert_eq!(Vec::from_iter(case.breakdowns.keys()), [&Dimension::Url]);
    let rates = case.breakdowns[&Dimension::Url].iter().map(|group| group.metrics.requests_per_s.unwrap());
    assert_eq!(Vec::from_iter(rates), [0.5, 1.0]);
    assert_eq!(case.pooled.metrics.requests_per_s, Some(1.5));
}

#[test]
fn a_gate_judges_the_requests_that_match_every_key_and_never_passes_on_too_few() {
    let records = [
        sent_to("a", "base", with_ttft(10.0)),
        sent_to("a", "lora", with_ttft(500.0)),
        sent_to("b", "base", with_ttft(500.0)),
    ];
    let gates = json!([
        {"metric": "ttft_ms.max", "at_most": 100, "where": {"url": "a", "model": "base"}},
        {"metric": "ttft_ms.max", "at_most": 100, "where": {"url": "a"}},
        {"metric": "ttft_ms.p90", "at_most": 900, "where": {"url": "a"}},
        {"metric": "error_rate", "at_most": 1, "where": {"url": "b", "model": "lora"}},
        {"metric": "requests_per_s", "at_most": 9, "where": {"url": "b", "model": "lora"}},
    ]);
    let undecided = Verdict::Inconclusive;
    assert_eq!(verdicts(gates, &records), [Verdict::Pass, Verdict::Fail, undecided, undecided, undecided]);
}

#[test]
fn a_gate_on_errors_excuses_only_the_failures_that_it_selects() {
    let failure = || failed(FailureKind::Server, with_ttft(1.0));
    let gates = json!([
        {"metric": "error_rate", "at_most": 1, "where": {"url": "a"}},
        {"metric": "error_rate", "at_most": 1, "where": {"model": "lora"}},
    ]);
    // Both gates select the first failure, which must not make up for the second.
    let in_both = sent_to("a", "lora", failure());
    let covered = [in_both.clone(), sent_to("b", "lora", failure())];
    assert_eq!(verdicts(gates.clone(), &covered), [Verdict::Pass; 2]);
    let uncovered = [in_both, sent_to("b", "base", failure())];
    assert_eq!(verdicts(gates, &uncovered), [Verdict::Pass, Verdict::Pass, Verdict::Fail]);
}

#[test]
fn a_doubt_of_the_case_or_of_the_selected_requests_alone_keeps_the_gate_from_passing() {
    let gates = json!([
        {"metric": "ttft_ms.mean", "at_most": 100},
        {"metric": "ttft_ms.mean", "at_most": 100, "where": {"model": "base"}},
        {"metric": "ttft_ms.mean", "at_most": 100, "where": {"model": "lora"}},
    ]);
    let mut truncated = with_ttft(10.0);
    truncated.requested.input_tokens = 800;
    let mut records = vec![sent_to("a", "base", with_ttft(10.0)); 200];
    records.push(sent_to("a", "lora", truncated));
    assert_eq!(verdicts(gates.clone(), &records), [Verdict::Pass, Verdict::Pass, Verdict::Inconclusive]);

    let gates = parse_gates(gates);
    let client = Some(ClientLoad { seconds: 5.0, cpu_share: None, max_lag_ms: 300.0, stalled_ms: 300.0 });
    let case = summarize_for(&gates, &CasePlan { client, ..plan(ONE_STREAM, 1) }, &records);
    assert_eq!(gates::judge(&case, Reference::None, &gates)[1].verdict, Verdict::Inconclusive);
}

#[test]
fn a_regression_gate_compares_the_repeats_of_the_selected_requests() {
    let gates = parse_gates(json!([
        {"metric": "ttft_ms.mean", "max_regression": "10%", "where": {"url": "a"}},
        {"metric": "ttft_ms.mean", "max_regression": "10%", "where": {"url": "b"}},
    ]));
    let case_with = |ttft_of_b_ms: f64| {
        let records = (0..3).flat_map(|repeat| {
            let with_noise = |ttft_ms: f64| Record { repeat, ..with_ttft(ttft_ms + f64::from(repeat)) };
            [sent_to("a", "base", with_noise(100.0)), sent_to("b", "base", with_noise(ttft_of_b_ms))]
        });
        summarize_for(&gates, &plan(ONE_STREAM, 3), &records.collect::<Vec<_>>())
    };
    let before = case_with(100.0);
    let reference = ReferenceCase {
        case: &before,
        cache_policy: crate::spec::CachePolicy::Fresh,
        has_same_slo: true,
        earlier: &[],
        is_in_same_run: false,
        cache_mismatch: None,
    };
    let results = gates::judge(&case_with(130.0), Reference::Case(reference), &gates);
    assert_eq!([results[0].verdict, results[1].verdict], [Verdict::Pass, Verdict::Fail]);
    assert!(results[1].measured.interval.is_some_and(|[low, high]| low < 0.3 && 0.3 < high), "{results:?}");
}
