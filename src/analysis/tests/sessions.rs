//! Tests the figures of sessions, and that turns which were never sent flatter no gate.

use super::*;
use crate::{analysis::format::SessionFigures, metric::Dimension};

/// The lines of the population that each session has to itself.
const LINES_PER_SESSION: u64 = 100;

/// Makes a record the turn `turn` of the `turns` that session number `session` has.
pub(super) fn as_turn(session: u64, turn: u32, turns: u32, record: Record) -> Record {
    Record {
        entry: session * LINES_PER_SESSION + u64::from(turn - 1),
        session: Some(format!("s{session}")),
        turn: Some(turn),
        session_turns: Some(turns),
        ..record
    }
}

pub(super) fn session_plan(pace: Pace, repeats: u32) -> CasePlan {
    let mut plan = plan(pace, repeats);
    plan.load.counts_sessions = true;
    plan
}

/// Returns a session whose turns each take 20 ms, and start a second apart.
fn completed(session: u64, turns: u32) -> Vec<Record> {
    let start_ms = |turn: u32| 1000.0 * f64::from(turn - 1);
    let make_turn = |turn| as_turn(session, turn, turns, record(start_ms(turn), start_ms(turn), start_ms(turn) + 10.0));
    (1..=turns).map(make_turn).collect()
}

/// Returns a session whose first turn is replaced, and whose other turns are skipped.
fn ended_at_once(session: u64, turns: u32, end: impl Fn(Record) -> Record) -> Vec<Record> {
    let mut records = completed(session, turns);
    records[0] = end(records[0].clone());
    for record in &mut records[1..] {
        *record = Record { outcome: Outcome::Skipped, sent_ns: None, chunks_ns: Vec::new(), ..record.clone() };
    }
    records
}

fn failed_at_once(session: u64, turns: u32) -> Vec<Record> {
    ended_at_once(session, turns, |record| failed(FailureKind::Server, record))
}

fn summarize_sessions(records: &[Record]) -> CaseSummary {
    let plan = session_plan(ONE_STREAM, 1);
    summarize_case(&plan, &accumulate(&plan, Some(Slo { ttft_ms: Some(50.0), ..Slo::default() }), records))
}

#[test]
fn a_sessions_time_leaves_out_its_pauses_and_counts_overlapping_turns_once() {
    // The parent runs from 5 to 100 ms. Its two sub-agents run from 1000 to 1300 ms together, and end in reverse order.
    let records = [
        as_turn(0, 1, 4, record(0.0, 5.0, 90.0)),
        as_turn(0, 3, 4, record(1100.0, 1100.0, 1190.0)),
        as_turn(0, 2, 4, record(1000.0, 1002.0, 1290.0)),
        as_turn(0, 4, 4, record(1950.0, 1950.0, 1990.0)),
    ];
    let case = summarize_sessions(&records);
    assert_eq!(case.pooled.metrics.session_ms.map(|times| (times.count, times.mean)), Some((1, 95.0 + 300.0 + 50.0)));
    assert_eq!(case.pooled.metrics.sessions_per_s, Some(0.5));
}

#[test]
fn sessions_are_counted_by_their_ending_and_only_unfinished_ones_are_held() {
    let left = |record| Record { outcome: Outcome::Abandoned, abandon_after_ns: Some(1), ..record };
    let records =
        [completed(0, 3), failed_at_once(1, 3), ended_at_once(2, 3, left), completed(3, 3)[..2].into()].concat();
    let plan = session_plan(ONE_STREAM, 1);
    let stats = accumulate(&plan, None, &records);
    assert_eq!(stats.live_session_count(), 1);

    let figures = summarize_case(&plan, &stats).pooled;
    let expected =
        SessionFigures { started: 4, completed: 1, failed: 1, abandoned: 1, cut_off: 1, ..Default::default() };
    assert_eq!(figures.sessions, Some(expected));
    assert_eq!((figures.requests.attempted, figures.requests.skipped), (7, 4));
    // The turns after a client left are no errors, and the sample leaves out the request that it left.
    assert_eq!(figures.metrics.error_rate, Some(3.0 / 8.0));
}

#[test]
fn a_server_that_fails_first_turns_passes_no_gate_on_what_is_left() {
    let records: Vec<_> = (0..9).flat_map(|session| completed(session, 10)).chain(failed_at_once(9, 10)).collect();
    let case = summarize_sessions(&records);
    assert_eq!(case.pooled.metrics.error_rate, Some(0.1));
    assert_eq!(case.pooled.metrics.good_ratio, Some(0.9));
    assert_eq!(judge_at_most(&case, "error_rate", 0.05), Verdict::Fail);
    assert_eq!(judge_at_least(&case, "good_ratio", 0.9), Verdict::Pass);
    for metric in ["ttft_ms.p50", "latency_ms.mean", "session_ms.p50"] {
        assert_eq!(judge_at_most(&case, metric, 1e6), Verdict::Inconclusive, "{metric}");
        assert_eq!(judge_at_most(&case, metric, 1.0), Verdict::Fail, "{metric}");
    }
    assert_eq!(judge_at_least(&case, "requests_per_s", 1.0), Verdict::Inconclusive);
}

#[test]
fn a_gate_on_session_time_passes_only_if_few_sessions_were_cut_off() {
    let verdict_with = |cut_off: u64, metric| {
        let turns_of = |session| completed(session, 2).into_iter().take(if session < cut_off { 1 } else { 2 });
        judge_at_most(&summarize_sessions(&Vec::from_iter((0..100).flat_map(turns_of))), metric, 50.0)
    };
    assert_eq!(verdict_with(0, "session_ms.max"), Verdict::Pass);
    assert_eq!(verdict_with(1, "session_ms.max"), Verdict::Inconclusive);
    assert_eq!(verdict_with(4, "session_ms.p50"), Verdict::Pass);
    assert_eq!(verdict_with(4, "session_ms.p90"), Verdict::Inconclusive);
    assert_eq!(verdict_with(20, "session_ms.p50"), Verdict::Inconclusive);
    assert_eq!(verdict_with(20, "ttft_ms.p50"), Verdict::Pass);
}

#[test]
fn a_pause_that_the_duration_ends_counts_in_the_rates() {
    let mut records = completed(0, 3);
    records.truncate(2);
    records[1] = Record { outcome: Outcome::CutOff, sent_ns: None, done_ns: 4_000_000_000, ..records[1].clone() };
    let mut plan = session_plan(ONE_STREAM, 1);
    plan.load.duration_s = Some(4.0);
    let case = summarize_case(&plan, &accumulate(&plan, None, &records));
    assert_eq!(case.pooled.requests.attempted, 1);
    assert_eq!(case.pooled.metrics.requests_per_s, Some(0.25));
    assert!(case.warnings.iter().any(|warning| warning.contains("cut off 1 of 1 sessions")), "{:?}", case.warnings);
}

#[test]
fn a_gate_on_sessions_cannot_pass_without_any() {
    let case = summarize(ONE_STREAM, None, &[with_ttft(1.0)]);
    assert_eq!(judge_at_most(&case, "session_ms.mean", 1e9), Verdict::Inconclusive);
    assert_eq!(judge_at_most(&case, "sessions_per_s", 1e9), Verdict::Inconclusive);
}

#[test]
fn turns_are_grouped_in_numeric_order_and_a_gate_selects_any_range_of_them() {
    let records = [completed(0, 20), failed_at_once(1, 2), vec![Record { entry: 999, ..with_ttft(900.0) }]].concat();
    let gates: Vec<Gate> = serde_json::from_value(json!([
        {"metric": "ttft_ms.max", "at_most": 50, "where": {"turn": 1}},
        {"metric": "error_rate", "at_most": 0, "where": {"turn": 2}},
        {"metric": "ttft_ms.count", "at_least": 18, "at_most": 18, "where": {"turn": "3-99"}},
    ]))
    .unwrap();
    let plan = session_plan(ONE_STREAM, 1);
    let options = StatsOptions { selectors: StatsOptions::selectors_of(&gates), ..StatsOptions::default() };
    let case = summarize_case(&plan, &accumulate_with(&plan, &options, &records));

    let groups = &case.breakdowns[&Dimension::Turn];
    let values = Vec::from_iter(groups.iter().map(|group| &*group.value));
    assert_eq!(values, ["1", "2", "3", "4", "5", "6", "7", "8", "9-16", "17-32"]);
    assert_eq!((groups[1].requests.skipped, groups[8].requests.ok), (1, 8));
    assert!(groups.iter().all(|group| group.metrics.sessions_per_s.is_none()));
    let verdicts = Vec::from_iter(gates::judge(&case, Reference::None, &gates).iter().map(|result| result.verdict));
    assert_eq!(verdicts[..3], [Verdict::Pass, Verdict::Fail, Verdict::Pass]);
}

#[test]
fn a_skipped_turn_counts_against_the_replica_of_its_session() {
    let mut records = [completed(0, 2), failed_at_once(1, 3)].concat();
    for (record, url) in records.iter_mut().zip(["a", "a", "b"]) {
        record.url = Some(url.into());
    }
    let case = summarize_sessions(&records);
    let [a, b] = &case.breakdowns[&Dimension::Url][..] else { panic!("there are two replicas") };
    assert_eq!((a.requests.skipped, b.requests.skipped), (0, 2));
    assert_eq!((a.metrics.session_ms.map(|times| times.mean), b.metrics.sessions_per_s), (Some(40.0), Some(0.0)));
}

#[test]
fn merged_repeats_of_sessions_equal_their_records_added_one_by_one() {
    let phase = |repeat| {
        let records = [completed(0, 3), failed_at_once(1, 3), completed(2, 3)[..2].into()].concat();
        Vec::from_iter(records.into_iter().map(|record| Record { repeat, ideal_cached_tokens: Some(2), ..record }))
    };
    let plan = session_plan(constant_rate(1.0), 2);
    let mut merged = accumulate(&plan, None, &phase(0));
    merged.merge(accumulate(&plan, None, &phase(1)));
    let summary = summarize_case(&plan, &merged);
    assert_eq!(json!(summary), json!(summarize_case(&plan, &accumulate(&plan, None, &[phase(0), phase(1)].concat()))));
    assert_eq!(summary.pooled.sessions.map(|sessions| sessions.cut_off), Some(2));
    assert_eq!(summary.repeats[1].sessions.map(|sessions| sessions.completed), Some(1));
}

#[test]
fn a_chat_template_makes_no_perfect_cache_look_imperfect() {
    // The server adds 12 tokens to the prompt's 8, of which 6 can be reused.
    let ratios = |cached_tokens, ideal_cached_tokens| {
        let record =
            Record { input_tokens: 20, cached_tokens: Some(cached_tokens), ideal_cached_tokens, ..with_ttft(1.0) };
        let metrics = summarize(ONE_STREAM, None, &[record]).pooled.metrics;
        (metrics.cached_ratio.unwrap(), metrics.ideal_cached_ratio)
    };
    assert_eq!(ratios(15, Some(6)), (0.75, Some(0.75)));
    assert_eq!(ratios(3, Some(6)), (0.15, Some(0.3)));
    assert_eq!(ratios(20, Some(6)), (1.0, Some(0.9)));
    assert_eq!(ratios(15, None), (0.75, None));
}

#[test]
fn a_case_whose_sessions_got_less_far_than_the_references_does_not_pass() {
    let with_prompts = |input_tokens| {
        let mut records = completed(0, 4);
        for record in &mut records {
            record.input_tokens = input_tokens;
            record.requested.input_tokens = input_tokens;
        }
        summarize_sessions(&records)
    };
    assert_eq!(judge_regression("ttft_ms.p50", &with_prompts(100), &with_prompts(95)).verdict, Verdict::Pass);
    assert_eq!(judge_regression("ttft_ms.p50", &with_prompts(100), &with_prompts(60)).verdict, Verdict::Inconclusive);
}

#[test]
fn no_gate_on_speed_passes_if_the_duration_cut_off_over_a_tenth_of_the_turns() {
    let case_with = |cut_off_sessions: u64| {
        let turns_of = |session| {
            let mut records = completed(session, 4);
            if session < cut_off_sessions {
                records.truncate(3);
                records[2].outcome = Outcome::CutOff;
            }
            records
        };
        summarize_sessions(&Vec::from_iter((0..20).flat_map(turns_of)))
    };
    for (cut_off_sessions, expected) in [(4, Verdict::Pass), (5, Verdict::Inconclusive)] {
        let case = case_with(cut_off_sessions);
        assert_eq!(case.pooled.sessions.unwrap().cut_off_turns, 2 * cut_off_sessions);
        assert_eq!(judge_at_most(&case, "ttft_ms.p50", 50.0), expected);
        assert_eq!(judge_at_least(&case, "good_ratio", 0.9), expected);
    }
}

#[test]
fn good_ratio_does_not_pass_if_clients_that_left_took_the_late_turns_with_them() {
    let left = |record| Record { outcome: Outcome::Abandoned, abandon_after_ns: Some(1), ..record };
    let case = summarize_sessions(&[completed(0, 4), ended_at_once(1, 4, left)].concat());
    assert_eq!(judge_at_least(&case, "good_ratio", 0.5), Verdict::Inconclusive);
}

#[test]
fn a_lone_request_among_sessions_is_a_session_of_one_turn() {
    let lone = Record { entry: LINES_PER_SESSION, ..record(1980.0, 1980.0, 1990.0) };
    let case = summarize_sessions(&[completed(0, 2), vec![lone]].concat());
    assert_eq!(case.pooled.sessions.map(|sessions| sessions.completed), Some(2));
    assert_eq!(case.pooled.metrics.sessions_per_s, Some(1.0));
}
