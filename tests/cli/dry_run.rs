//! Tests the dry run's description of a workload.

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, completion_response},
    support::{Sandbox, exit_code::SUCCESS, pluck, sandbox_targeting},
};

fn plan(sandbox: &Sandbox, overrides: &[&str]) -> Value {
    sandbox.run_spec_with_flags(&["--dry-run", "--json"], overrides).assert_exit_code(SUCCESS).json()
}

#[test]
fn a_session_is_described_with_its_history_and_nothing_is_sent() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let overrides = ["source.turns=3", "source.think_time=2s", "load={sessions: 5}"];
    let plan = plan(&sandbox, &overrides);
    let workload = &plan["workload"];
    assert_eq!(
        json!([workload["requests"], workload["sessions"], workload["assumes_full_replies"]]),
        json!([15, 5, true])
    );
    // The turns have 12, 27 and 42 tokens, of which 0, 15 and 30 are history.
    assert_eq!(
        workload["input_tokens"],
        json!({"mean": 27.0, "min": 12.0, "p50": 27.0, "p90": 42.0, "p99": 42.0, "max": 42.0})
    );
    assert_eq!(json!([workload["turns"]["mean"], workload["think_time_ms"]["min"]]), json!([3.0, 2000.0]));
    assert_eq!(plan["cases"][0]["ideal_cached_ratio"], 45.0 / 81.0);

    let text = sandbox.run_spec_with_flags(&["--dry-run"], &overrides);
    text.assert_stdout_contains("55.6%")
        .assert_stdout_contains("turns a session")
        .assert_stdout_contains("full length");
    assert!(server.requests().is_empty());
}

#[test]
fn the_shares_and_the_ideal_cache_ratio_are_those_of_the_run() {
    let sandbox = sandbox_targeting(&MockServer::openai(completion_response).url);
    let overrides = [
        "source={kind: classes, classes: {a: {source: {kind: random, input_tokens: 10, output_tokens: 1}}}}",
        "source.classes.b.source={kind: random, input_tokens: 40, output_tokens: 2}",
        "source.classes.b.source.prefix_sharing={shared_prefix_tokens: 30, groups: 3}",
        "load.requests=20",
    ];
    let plan = plan(&sandbox, &overrides);
    sandbox.run_spec("out", &overrides).assert_exit_code(SUCCESS);
    let case = &sandbox.summary("out")["cases"][0];
    assert_eq!(pluck(&plan["workload"]["classes"], "/requests"), pluck(&case["breakdowns"]["class"], "/requests/ok"));

    let long_count = plan["workload"]["classes"][1]["requests"].as_f64().unwrap();
    assert_eq!(plan["workload"]["classes"][1]["share"], long_count / 20.0);
    let ideal = 30.0 * (long_count - 3.0) / (40.0 * long_count + 10.0 * (20.0 - long_count));
    for ratio in [&plan["cases"][0]["ideal_cached_ratio"], &case["metrics"]["ideal_cached_ratio"]] {
        assert!((ratio.as_f64().unwrap() - ideal).abs() < 1e-9, "{ratio} is not {ideal}");
    }
}

#[test]
fn a_trace_shows_its_arrivals_at_its_speed_and_within_its_duration() {
    let sandbox = sandbox_targeting(&MockServer::openai(completion_response).url);
    let row =
        |seconds: u32| format!("{}\n", json!({"timestamp": 1000 * seconds, "input_length": 9, "output_length": 1}));
    let seconds = [0, 2, 2, 2, 2, 4, 8, 20, 100];
    sandbox.write("trace.jsonl", seconds.map(row).concat());
    let overrides = ["source={kind: replay, path: trace.jsonl}", "load={trace: {speed: 2}, duration: 30s}"];

    let arrivals = &plan(&sandbox, &overrides)["cases"][0]["arrivals"];
    assert_eq!(json!([arrivals["count"], arrivals["span_s"], arrivals["busiest_second"]]), json!([8, 10.0, 4]));
    assert_eq!(pluck(&arrivals["intervals"], "/count"), json!([1, 4, 1, 0, 1, 0, 0, 0, 0, 1]));
    sandbox
        .run_spec_with_flags(&["--dry-run"], &overrides)
        .assert_stdout_contains("8 in 10 s, and 4 in the busiest second");
}
