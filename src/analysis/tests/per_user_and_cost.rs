//! Tests the speed per user, the metrics that follow from `cost`, and the SLO's limit on gaps.

use super::*;
use crate::{
    analysis::{IssueScope, ValidityIssue},
    spec::Cost,
};

const MILLISECOND_NS: u64 = 1_000_000;

/// Returns a successful request whose first token takes 100 ms, and whose others follow after these gaps.
fn with_gaps(gaps_ms: &[u64]) -> Record {
    let mut chunks_ns = vec![100 * MILLISECOND_NS];
    for gap_ms in gaps_ms {
        chunks_ns.push(chunks_ns[chunks_ns.len() - 1] + gap_ms * MILLISECOND_NS);
    }
    let done_ns = chunks_ns[gaps_ms.len()];
    Record { output_tokens: Some(chunks_ns.len() as u64), done_ns, chunks_ns, ..with_ttft(100.0) }
}

#[test]
fn the_speed_per_user_is_the_inverse_of_tpot_and_regresses_when_it_falls() {
    let case_with_gaps = |gaps_ms: [u64; 3]| summarize(ONE_STREAM, None, &gaps_ms.map(|gap_ms| with_gaps(&[gap_ms])));
    let quick = case_with_gaps([10, 20, 40]);
    let speed = quick.pooled.metrics.output_tokens_per_s_per_user.unwrap();
    assert_eq!([speed.min, speed.p50.round(), speed.max], [25.0, 50.0, 100.0]);

    let slow = case_with_gaps([20, 40, 80]);
    assert_eq!(judge_regression("output_tokens_per_s_per_user.p50", &quick, &slow).verdict, Verdict::Fail);
    assert_eq!(judge_regression("output_tokens_per_s_per_user.p50", &slow, &quick).verdict, Verdict::Pass);
}

#[test]
fn a_request_that_timed_out_is_among_the_slowest_speeds() {
    let stalled = failed(FailureKind::Timeout, Record { done_ns: 2100 * MILLISECOND_NS, ..with_gaps(&[10]) });
    let case = summarize(ONE_STREAM, None, &[with_gaps(&[10]), with_gaps(&[10]), with_gaps(&[10]), stalled]);
    assert_eq!(case.pooled.metrics.output_tokens_per_s_per_user.unwrap().min, 1.0);

    let verdict = |statistic, bound| judge_at_least(&case, &format!("output_tokens_per_s_per_user.{statistic}"), bound);
    assert_eq!(verdict("p50", 90.0), Verdict::Pass);
    assert_eq!([verdict("min", 0.5), verdict("mean", 50.0)], [Verdict::Inconclusive; 2]);
    assert_eq!(verdict("min", 2.0), Verdict::Fail);
}

#[test]
fn a_lagging_client_excuses_a_low_speed_only_as_far_as_it_lagged() {
    let verdict_with_gap = |gap_ms| {
        let client = Some(ClientLoad { seconds: 5.0, cpu_share: Some(1.0), max_lag_ms: 10.0, stalled_ms: 0.0 });
        let plan = CasePlan { client, ..plan(ONE_STREAM, 1) };
        let case = summarize_case(&plan, &accumulate(&plan, None, &vec![with_gaps(&[gap_ms]); 10]));
        judge_at_least(&case, "output_tokens_per_s_per_user.p50", 20.0)
    };
    assert_eq!([10, 60, 100].map(verdict_with_gap), [Verdict::Inconclusive, Verdict::Inconclusive, Verdict::Fail]);
}

#[test]
fn a_doubt_about_throughput_is_one_about_cost() {
    // Two tokens in 0.2 s are 36,000 an hour.
    let mut case = summarize(ONE_STREAM, None, &[with_gaps(&[100])]);
    let cost: Cost = serde_json::from_value(json!({"per_hour": 3.6, "devices": 2})).unwrap();
    case.pooled.apply_cost(cost);
    assert_eq!(case.pooled.metrics.output_tokens_per_s_per_device, Some(5.0));
    let verdicts = |case: &CaseSummary| {
        [101.0, 99.0, 49.0].map(|bound| judge_at_most(case, "cost_per_million_output_tokens", bound))
    };
    assert_eq!(verdicts(&case), [Verdict::Pass, Verdict::Fail, Verdict::Fail]);

    case.pooled.metrics.output_length_ratio = Some(0.5);
    for (scope, expected) in [
        (IssueScope::Cache, [Verdict::Inconclusive, Verdict::Fail, Verdict::Fail]),
        (IssueScope::Work, [Verdict::Inconclusive, Verdict::Inconclusive, Verdict::Fail]),
        (IssueScope::Load, [Verdict::Inconclusive; 3]),
        (IssueScope::TokenCounts, [Verdict::Inconclusive; 3]),
    ] {
        case.validity_issues = vec![ValidityIssue::new(scope, "doubt")];
        assert_eq!(verdicts(&case), expected, "{scope:?}");
    }
}

#[test]
fn the_limit_on_gaps_is_on_the_longest_and_needs_a_reply_that_shows_them() {
    let good_ratio_of = |record: Record| {
        let slo = Slo { itl_ms: Some(50.0), ..Slo::default() };
        summarize(ONE_STREAM, Some(slo), &[record]).pooled.metrics.good_ratio
    };
    assert_eq!(good_ratio_of(with_gaps(&[50, 50, 50])), Some(1.0));
    assert_eq!(good_ratio_of(with_gaps(&[1, 51, 1])), Some(0.0));
    assert_eq!(good_ratio_of(with_gaps(&[])), Some(1.0));
    assert_eq!(good_ratio_of(with_gaps(&[0, 0, 0])), None);
    assert_eq!(good_ratio_of(Record { streamed: false, output_tokens: Some(9), ..with_gaps(&[]) }), None);
}
