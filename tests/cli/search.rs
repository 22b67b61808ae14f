//! Tests the search for the highest request rate that passes the gates.

use std::{collections::HashSet, thread, time::Duration};

use serde_json::json;

use crate::{
    mock_server::{MockServer, completion_response},
    support::{
        assert_contains, assert_not_contains,
        exit_code::{BAD_INPUT, FAILED, INCONCLUSIVE, SUCCESS},
        pluck, sandbox_targeting,
    },
};

#[test]
fn a_search_doubles_then_bisects_and_passes_if_any_rate_does() {
    // A step must last several latencies, and a reply that takes no time leaves the most room for a busy machine.
    let server = MockServer::openai(|request| {
        let mut response = completion_response(request);
        for chunk in &mut response.chunks {
            chunk.delay = Duration::ZERO;
        }
        response
    });
    let sandbox = sandbox_targeting(&server.url);
    let load = "load={search: {initial_rates: [20], resolution: 25%}, arrival: constant, duration: 1s}";
    // The offered rate is exact, so a gate on it sets a limit that does not depend on the clock.
    let rate_gate = "gates=[{metric: offered_requests_per_s, at_most: 53}]";
    sandbox.run_spec("out", &[load, rate_gate]).assert_exit_code(SUCCESS);

    let summary = sandbox.summary("out");
    assert_eq!(pluck(&summary["cases"], "/name"), json!(["r20", "r40", "r80", "r60", "r50"]));
    assert_eq!(summary["search"][0]["highest_passing_rate"], json!(50.0));
    assert_eq!(summary["search"][0]["found_limit"], true);
    let distinct_bodies: HashSet<_> = server.posts().into_iter().map(|post| post.body).collect();
    assert_eq!(distinct_bodies.len(), 20 + 40 + 80 + 60 + 50);
    assert_not_contains(&sandbox.read("out/junit.xml"), "<failure");
    assert_eq!(sandbox.run(&["report", "out", "--json"]).assert_exit_code(SUCCESS).json(), summary);

    let impossible_gate = "gates=[{metric: output_tokens.min, at_least: 4}]";
    sandbox.run_spec("none", &[load, "load.search.max_steps=2", impossible_gate]).assert_exit_code(FAILED);
}

#[test]
fn a_rate_that_max_concurrency_throttled_does_not_pass() {
    let server = MockServer::openai(|request| {
        thread::sleep(Duration::from_millis(60));
        completion_response(request)
    });
    let sandbox = sandbox_targeting(&server.url);
    let load = "load={search: {initial_rates: [500], max_steps: 1}, max_concurrency: 1, requests: 4}";
    let gate = "gates=[{metric: error_rate, at_most: 0}]";
    sandbox.run_spec("out", &[load, gate]).assert_exit_code(FAILED).assert_stdout_contains("held them back");
    sandbox.run(&["compare", "out", "out"]).assert_error(BAD_INPUT, &["out is a search"]);
}

#[test]
fn the_first_steps_get_all_their_entries_from_a_small_dataset() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let overrides = [
        "source={kind: dataset, dataset: conversations, output_tokens: 3}",
        "load={search: {initial_rates: [100]}, duration: 100ms}",
        "gates=[{metric: offered_requests_per_s, at_most: 1}]",
    ];
    sandbox.run_spec("out", &overrides);
    assert_eq!(sandbox.summary("out")["cases"][0]["requests"]["ok"], 10);
}

#[test]
fn a_server_that_stops_answering_is_not_reported_as_the_limit() {
    let server = MockServer::openai_failing_after(20);
    let sandbox = sandbox_targeting(&server.url);
    let load = "load={search: {initial_rates: [20]}, arrival: constant, requests: 20}";
    sandbox.run_spec("out", &[load, "gates=[{metric: output_tokens.min, at_least: 1}]"]).assert_exit_code(INCONCLUSIVE);

    let search = &sandbox.summary("out")["search"][0];
    assert_eq!(search["found_limit"], false, "{search}");
    assert_contains(search["reason"].as_str().unwrap(), "stopped answering at 40");
    assert!(sandbox.records("out").iter().any(|record| record["phase"] == "probe"));
}
