//! Tests ramps, and lists that stop at saturation.

use std::{
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, completion_response},
    support::{
        assert_contains,
        exit_code::{BAD_INPUT, INCONCLUSIVE, SUCCESS},
        pluck, sandbox_targeting,
    },
};

const RAMP: &str = "load={ramp: {from: 20, to: 101}, arrival: constant, duration: 1s, warmup: 2}";
const UNTIL_SATURATED: &str = "load={concurrency: [1, 2, 3], requests: 3, stop_when_saturated: true}";

/// Starts a server whose first three replies are quick, and whose later ones are far slower.
fn slowing_server() -> MockServer {
    MockServer::openai_indexed(|index, request| {
        thread::sleep(Duration::from_millis(if index < 3 { 0 } else { 700 }));
        completion_response(request)
    })
}

#[test]
fn a_ramp_says_where_the_slo_broke_and_claims_no_capacity() {
    let server = MockServer::openai_failing_after(2 + 40);
    let sandbox = sandbox_targeting(&server.url);
    let output = sandbox.run_spec("out", &[RAMP, "slo={latency_ms: 600000}"]);
    assert_contains(&output.stderr, "the SLO first broke between");

    let summary = sandbox.summary("out");
    assert_eq!(summary["capacity"], json!([]));
    assert_eq!(json!([summary["cases"][0]["name"], summary["cases"][0]["requests"]["attempted"]]), json!(["ramp", 61]));
    assert_eq!(pluck(&summary["cases"][0]["ramp"]["parts"], "/requests"), json!([20, 20, 21]));
    assert_eq!(sandbox.run(&["report", "out", "--json"]).json(), summary);
}

#[test]
fn shards_divide_a_ramp_and_only_their_merged_results_have_a_cost() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let start_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().to_string();
    for shard in ["0/2", "1/2"] {
        let flags = ["--out", "shard{shard}", "--shard", shard, "--start-at", &start_at, "--shard-gap", "1ms"];
        sandbox.run_spec_with_flags(&flags, &[RAMP, "cost.per_hour=2"]).assert_exit_code(SUCCESS);
    }
    let merged = sandbox.run(&["merge", "shard0", "shard1", "--out", "whole", "--json"]).json();
    assert_eq!(merged["cases"][0]["requests"]["ok"], 61);
    assert!(merged["cases"][0]["metrics"]["cost_per_million_output_tokens"].is_number());
    assert_eq!(sandbox.summary("shard0")["cases"][0]["metrics"]["cost_per_million_output_tokens"], Value::Null);

    let flags = ["--shard", "0/2", "--start-at", &start_at];
    sandbox.run_spec_with_flags(&flags, &[UNTIL_SATURATED]).assert_error(BAD_INPUT, &["`load.stop_when_saturated`"]);
}

#[test]
fn skipped_loads_are_named_and_pass_no_gate() {
    let gate = "gates=[{metric: error_rate, at_most: 0}]";
    for (overrides, exit_code) in [
        (&[UNTIL_SATURATED][..], SUCCESS),
        (&[UNTIL_SATURATED, gate, "gates.0.case=c2"], SUCCESS),
        (&[UNTIL_SATURATED, gate, "gates.0.case=c3"], INCONCLUSIVE),
        (&[UNTIL_SATURATED, gate], INCONCLUSIVE),
    ] {
        let server = slowing_server();
        let sandbox = sandbox_targeting(&server.url);
        sandbox
            .run_spec("out", overrides)
            .assert_exit_code(exit_code)
            .assert_stderr_contains("skipped c3, as throughput");
        let summary = sandbox.summary("out");
        assert_eq!(pluck(&summary["cases"], "/name"), json!(["c1", "c2"]));
        assert_eq!(sandbox.run(&["report", "out", "--json"]).json(), summary);
    }
}

#[test]
fn a_load_that_the_first_variant_skipped_is_no_reference() {
    let slowing = slowing_server();
    let quickening = MockServer::openai_indexed(|index, request| {
        thread::sleep(Duration::from_millis(if index < 3 { 400 } else { 0 }));
        completion_response(request)
    });
    let sandbox = sandbox_targeting(&slowing.url);
    let variants = format!("variants={{old: {{}}, new: {{target.url: '{}'}}}}", quickening.url);
    let gate = "gates=[{metric: output_tokens.mean, max_regression: 5%, case: c3}]";
    sandbox.run_spec("out", &[UNTIL_SATURATED, &variants, gate]).assert_exit_code(INCONCLUSIVE);

    let summary = sandbox.summary("out");
    assert_eq!(pluck(&summary["cases"], "/variant"), json!(["old", "new", "old", "new", "new"]));
    assert_contains(summary["gates"][0]["reason"].as_str().unwrap(), "the first variant was saturated");
}

#[test]
fn ramps_and_stops_that_cannot_work_are_refused() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    for (load, words) in [
        ("load={ramp: {from: 1, to: 2}}", "needs `load.duration`"),
        ("load={ramp: {from: 2, to: 2}, duration: 1s}", "a ramp rises"),
        ("load={ramp: {from: 1, to: 2}, duration: 1s, requests: 5}", "would end the ramp"),
        ("load={ramp: {from: 1, to: 2}, duration: 1s, rate: 5}", "different load models"),
        ("load={concurrency: 4, stop_when_saturated: true}", "higher loads of a list"),
        ("load={concurrency: [4, 2], stop_when_saturated: true}", "rising order"),
    ] {
        sandbox.run_spec("out", &[load]).assert_error(BAD_INPUT, &[words]);
    }
}
