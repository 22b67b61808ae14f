//! Tests searches by concurrency and by speed, and those that have only an SLO.

use std::collections::HashSet;

use serde_json::json;

use super::timings::without_client_lag;
use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        assert_contains,
        exit_code::{BAD_INPUT, SUCCESS},
        pluck, sandbox_targeting,
    },
};

const BY_CONCURRENCY: &str = "load={search: {by: concurrency}}";
const LOOSE_SLO: &str = "slo={latency_ms: 600000}";

#[test]
fn a_search_by_concurrency_bisects_whole_numbers_and_sizes_each_step_for_its_streams() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    // A step sends ten requests a stream, so a gate on their number sets a limit that does not depend on the clock.
    let gate = "gates=[{metric: output_tokens.count, at_most: 55}]";
    sandbox.run_spec("out", &[BY_CONCURRENCY, "load.search.max_concurrency=16", gate]).assert_exit_code(SUCCESS);

    let summary = sandbox.summary("out");
    assert_eq!(pluck(&summary["cases"], "/name"), json!(["c1", "c2", "c4", "c8", "c6", "c5"]));
    assert_eq!(pluck(&summary["cases"], "/load/requests"), json!([20, 20, 40, 80, 60, 50]));
    let distinct_bodies: HashSet<_> = server.posts().into_iter().map(|post| post.body).collect();
    assert_eq!(distinct_bodies.len(), 270);
    let search = &summary["search"][0];
    assert_eq!(
        json!([search["by"], search["highest_passing"], search["highest_passing_rate"]]),
        json!(["concurrency", 5.0, null])
    );
    let capacity = &summary["capacity"][0];
    assert_eq!(json!([capacity["load"]["concurrency"], capacity["limit_found"]]), json!([5, true]));
    assert_eq!(sandbox.run(&["report", "out", "--json"]).json(), summary);

    let repeated = sandbox.run(&["run", "out/spec.yaml", "--dry-run", "--json"]).assert_exit_code(SUCCESS).json();
    assert_eq!(repeated["population"]["sha256"], summary["population"]["sha256"]);
}

#[test]
fn a_low_concurrency_gets_the_requests_that_a_percentile_needs() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let overrides = [BY_CONCURRENCY, "load.search.max_steps=5", "gates=[{metric: ttft_ms.p99, at_most: 500}]"];
    let plan = sandbox.run_spec_with_flags(&["--dry-run", "--json"], &overrides).assert_exit_code(SUCCESS).json();
    assert_eq!(pluck(&plan["cases"], "/entries"), json!([100, 100, 100, 100, 160]));
}

#[test]
fn an_slo_alone_is_enough_for_a_search_of_sessions() {
    // The usual mock counts only the first message, which would look like a truncated prompt.
    let server = MockServer::openai(|_| {
        let choice = json!({"delta": {"content": "xxx"}, "finish_reason": "length"});
        Response::events([json!({"choices": [choice], "usage": {"completion_tokens": 3}})])
    });
    let sandbox = sandbox_targeting(&server.url);
    let overrides = ["load={search: {by: concurrency, initial_concurrency: 3, max_concurrency: 3}}", "source.turns=2"];
    sandbox.run_spec("loose", &[overrides[0], overrides[1], LOOSE_SLO]);
    let summary = without_client_lag(&sandbox, "loose");
    assert_eq!(pluck(&summary["cases"], "/sessions/completed"), json!([12]));
    assert_eq!(json!([summary["verdict"], summary["capacity"][0]["case"]]), json!(["pass", "c3"]));
    assert_contains(summary["capacity"][0]["reason"].as_str().unwrap(), "raise its `max_concurrency`");

    sandbox.run_spec("strict", &[overrides[0], overrides[1], "slo={latency_ms: 0.001}"]);
    let summary = without_client_lag(&sandbox, "strict");
    assert_eq!(json!([summary["verdict"], summary["capacity"][0]["case"]]), json!(["fail", null]));
}

#[test]
fn a_search_by_concurrency_makes_do_with_a_small_dataset() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let rows: String = (0..600).map(|row| format!("{}\n", json!({"prompt": format!("question {row}")}))).collect();
    sandbox.write("rows.jsonl", rows);
    let source = "source={kind: dataset, path: rows.jsonl, output_tokens: 3}";
    let plan = sandbox.run_spec_with_flags(&["--dry-run", "--json"], &[source, BY_CONCURRENCY, LOOSE_SLO]);
    let entries = pluck(&plan.assert_exit_code(SUCCESS).json()["cases"], "/entries");
    assert_eq!(entries, json!([20, 20, 40, 52, 52, 52, 52, 52, 52, 52, 52, 52, 52]));
}

#[test]
fn a_search_by_speed_plays_the_same_window_in_each_step() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let row = |index: u64| format!("{}\n", json!({"timestamp": 100 * index, "input_length": 12, "output_length": 3}));
    sandbox.write("trace.jsonl", String::from_iter((0..20).map(row)));
    let source = "source={kind: replay, path: trace.jsonl, timestamp_unit: ms}";
    let load = "load={search: {by: speed, initial_speeds: 2, resolution: 25%}, trace: {to: 500ms}}";
    sandbox
        .run_spec("out", &[source, load, "gates=[{metric: offered_requests_per_s, at_most: 53}]"])
        .assert_exit_code(SUCCESS);

    let summary = sandbox.summary("out");
    assert_eq!(pluck(&summary["cases"], "/name"), json!(["x2", "x4", "x8", "x6", "x5"]));
    assert_eq!(pluck(&summary["cases"], "/requests/ok"), json!([5, 5, 5, 5, 5]));
    assert_eq!(
        json!([summary["capacity"][0]["case"], summary["search"][0]["highest_passing_rate"]]),
        json!(["x5", null])
    );

    let whole_trace = [source, "load={search: {by: speed}}", LOOSE_SLO];
    let plan = sandbox.run_spec_with_flags(&["--dry-run", "--json"], &whole_trace).assert_exit_code(SUCCESS).json();
    assert_eq!(plan["cases"][0]["entries"], 20);
}

#[test]
fn keys_that_a_search_would_ignore_are_refused() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    for (load, words) in [
        ("load={search: {by: concurrency, initial_rates: 2}}", "starts from `initial_concurrency`"),
        ("load={search: {by: concurrency, initial_concurrency: 1.5}}", "initial_concurrency"),
        ("load={search: {by: concurrency, initial_concurrency: 9, max_concurrency: 8}}", "above `max_concurrency`"),
        ("load={search: {by: concurrency}, max_concurrency: 8}", "move it under `search`"),
        ("load={search: {by: concurrency}, arrival: constant}", "belongs to an open loop"),
        ("load={search: {by: concurrency, requests_per_stream: 2}, requests: 8}", "takes the place of"),
        ("load={search: {by: speed}}", "no timestamps"),
    ] {
        sandbox.run_spec("out", &[load, LOOSE_SLO]).assert_error(BAD_INPUT, &[words]);
    }
}

#[test]
fn a_gate_on_failures_does_not_free_a_search_by_rate_from_the_slo() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let load = "load={search: {initial_rates: [50], max_steps: 1}, requests: 20}";
    let gate = "gates=[{metric: error_rate, at_most: 0.01}]";
    sandbox.run_spec("out", &[load, gate, "slo={latency_ms: 0.001}"]);
    let summary = without_client_lag(&sandbox, "out");
    assert_eq!(json!([summary["verdict"], summary["search"][0]["highest_passing"]]), json!(["fail", null]));
}
