//! Tests of a trace's speeds, window and capped pauses, and of a replay's limit on the input.

use std::time::Duration;

use serde_json::json;

use super::{temp_files::*, *};
use crate::spec::CachePolicy;

const SESSION_COLUMNS: &str = "source.columns={timestamp: at, session: chat, input_tokens: in, output_tokens: out}";

/// Returns a BurstGPT trace with a request at each of these seconds.
fn trace(seconds: impl IntoIterator<Item = u32>) -> String {
    let rows: String = seconds.into_iter().map(|second| format!("{second},4,1\n")).collect();
    format!("Timestamp,Request tokens,Response tokens\n{rows}")
}

fn seconds(population: &Population) -> Vec<f64> {
    population.entries.iter().map(|entry| entry.timestamp_ms().unwrap() / 1e3).collect()
}

/// Returns the input lengths of each session's turns.
fn turn_lengths(population: &Population) -> Vec<Vec<u32>> {
    let sessions = population.entries.iter().map(|entry| entry.details.session.as_ref().unwrap());
    sessions.map(|session| session.turns.iter().map(|turn| turn.input_length).collect()).collect()
}

#[test]
fn all_speeds_play_the_same_rows_and_the_fastest_decides_how_many() {
    let population =
        replay(trace(0..100), &["load={trace: {speed: [1, 4, 2]}, duration: 5s, warmup: 2, repeats: 2}"]).unwrap();
    assert_eq!(population.rounds.len(), 6);
    assert!(population.rounds.iter().all(|round| round.warmup == (0..2) && round.measured == (2..23)));
}

#[test]
fn a_single_speed_keeps_its_name_its_stored_form_and_its_cache_policy() {
    let settings = |load: &str| spec(&["source={kind: replay, path: a}", load]).map(|spec| spec.settings().clone());
    let names = |load: &str| settings(load).unwrap().load.cases().into_iter().map(|case| case.name).collect::<Vec<_>>();
    assert_eq!(names("load={trace: {speed: 2}}"), ["trace"]);
    assert_eq!(names("load={trace: {speed: [0.5, 2]}}"), ["x0.5", "x2"]);

    let single = settings("load={trace: {speed: 2}, requests: 3}").unwrap();
    assert_eq!(json!(single.load.trace), json!({"speed": 2.0}));
    assert_eq!(json!(single.load.cases()[0].pace), json!({"trace": {"speed": 2.0}, "max_concurrency": null}));
    assert_eq!(single.cache, Some(CachePolicy::Fresh));
    assert_eq!(settings("load={trace: {speed: [1, 2]}, requests: 3}").unwrap().cache, None);
}

#[test]
fn settings_that_cannot_be_played_are_refused() {
    for (overrides, expected) in [
        (&["load={trace: {speed: [1, 2]}, requests: 1}", "cache=fresh"][..], "another part of the trace"),
        (&["load.trace={speed: [2, 2]}"], "case x2 is listed twice"),
        (&["load.trace={speed: []}"], "`load.trace.speed` is empty"),
        (&["load.trace={from: 2m, to: 1m}"], "the window from 2m to 1m is empty"),
        (&["load.trace={max_gap: 0s}"], "out of range"),
        (&["load.trace={from: 1h}"], "has no row in the window of `load.trace`, and its rows span 1m 39s"),
    ] {
        assert_rejected(replay(trace(0..100), overrides), expected);
    }
}

#[test]
fn a_window_counts_from_the_earliest_row_and_holds_the_warm_up() {
    let file = trace([103, 101, 102, 100, 104, 105, 106]);
    for kind in ["replay", "dataset"] {
        let window = from_file(kind, &file, &["load.trace={from: 2s, to: 5s}"]).unwrap();
        assert_eq!(seconds(&window), [103.0, 102.0, 104.0]);
        let counted = from_file(kind, &file, &["load={trace: {from: 4s}, requests: 1, warmup: 1}"]).unwrap();
        assert_eq!(seconds(&counted), [104.0, 105.0]);
    }
}

#[test]
fn a_window_of_a_trace_that_is_too_large_to_hold_is_played() {
    let rows: String =
        (0..200).map(|second| format!("{second},{},1\n", if second == 150 { 4 } else { 16_000_000 })).collect();
    let file = format!("{}{rows}", trace([]));
    assert_rejected(replay(&file, &["load.trace={}"]), "more than a population holds");
    assert_eq!(seconds(&replay(&file, &["load.trace={from: 150s, to: 151s}"]).unwrap()), [150.0]);
}

#[test]
fn a_duration_counts_the_capped_pauses_and_a_failed_request_ends_no_pause() {
    let file = format!("{}50,4,0\n", trace([0, 1, 100, 101, 500, 900, 901]));
    let whole = replay(&file, &["load.trace={max_gap: 2s}"]).unwrap();
    assert_eq!(seconds(&whole), [0.0, 1.0, 3.0, 4.0, 6.0, 8.0, 9.0]);
    let start = dataset(&file, &["load={trace: {max_gap: 2s}, duration: 5s}"]).unwrap();
    assert_eq!(seconds(&start), [0.0, 1.0, 3.0, 4.0, 6.0]);
}

#[test]
fn a_log_is_cut_turn_by_turn_and_its_think_times_are_capped() {
    let file = "at,chat,in,out\n0,a,10,1\n10,a,20,1\n50,a,30,1\n60,b,5,1\n99,a,40,1\n";
    let load = "load.trace={from: 5s, to: 90s, max_gap: 3s, speed: [1, 2]}";
    let population = replay(file, &[SESSION_COLUMNS, "source.timestamp_unit=s", load]).unwrap();
    assert_eq!(turn_lengths(&population), [vec![20, 30], vec![5]]);
    assert_eq!(seconds(&population), [10.0, 13.0]);
    assert_eq!(population.entries[0].details.session.as_ref().unwrap().turns[1].think_time, Duration::from_secs(3));
}

#[test]
fn a_long_row_is_dropped_or_clipped_to_the_start_of_its_prompt() {
    let file = json_lines([
        json!({"input_length": 48, "output_length": 1, "hash_ids": [1, 2, 3]}),
        json!({"text": "x".repeat(41), "output_length": 1}),
        json!({"input_length": 32, "output_length": 1, "hash_ids": [1, 2]}),
    ]);
    let whole = replay(&file, &[]).unwrap();

    let dropped = replay(&file, &["source.max_input_tokens=40", "load.requests=1"]).unwrap();
    assert_eq!(text(&dropped.entries[0]), text(&whole.entries[2]));
    assert_eq!(dropped.provenance.dropped["too_long"], 2);

    let clipped = replay(&file, &["source.max_input_tokens=40", "source.too_long=clip"]).unwrap();
    assert_eq!(text(&clipped.entries[0]), &text(&whole.entries[0])[..40]);
    assert_eq!(clipped.entries[0].metadata.input_length, 40);
    assert_eq!(text(&clipped.entries[1]), text(&whole.entries[2]));
    assert_eq!(clipped.provenance.clipped, 1);
    assert_eq!(clipped.provenance.dropped["too_long"], 1);
}

#[test]
fn a_session_ends_before_the_turn_that_is_too_long_unless_that_is_clipped() {
    let log = "at,chat,in,out\n0,a,20,1\n1,a,50,1\n2,a,30,1\n3,b,60,1\n";
    let limited = [SESSION_COLUMNS, "source.timestamp_unit=s", "source.max_input_tokens=40"];
    let dropped = replay(log, &limited).unwrap();
    assert_eq!(turn_lengths(&dropped), [[20]]);
    assert_eq!(dropped.provenance.dropped["too_long"], 3);

    let clipped = replay(log, &[&limited[..], &["source.too_long=clip"]].concat()).unwrap();
    assert_eq!(turn_lengths(&clipped), [vec![20, 40, 30], vec![40]]);
    assert_eq!(clipped.provenance.clipped, 2);

    // Each of these turns follows the history, so the third has 10 + 5 + 10 + 5 + 10 tokens.
    let deltas = json_lines([1, 2, 3].map(|_| json!({"session_id": "a", "input_length": 10, "output_length": 5})));
    let growing = replay(deltas, &["source.max_input_tokens=39", "source.too_long=clip"]).unwrap();
    assert_eq!(turn_lengths(&growing), [[10, 10]]);
}
