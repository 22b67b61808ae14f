//! Tests `target.profile`, which runs a server's own profiler during the measured requests.

use serde_json::json;

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        exit_code::{BAD_INPUT, CANNOT_RUN, INCONCLUSIVE, SUCCESS},
        pluck, sandbox_targeting,
    },
};

const START: &str = "/start_profile";
const STOP: &str = "/stop_profile";
const COMPLETE: &str = "/v1/completions";
const PROFILE: &str = "target.profile=true";

/// Starts a vLLM whose profiler answers a start and a stop with these statuses.
fn start_vllm(start_status: u16, stop_status: u16) -> MockServer {
    MockServer::start(move |request| match (&*request.method, &*request.path) {
        (_, "/v1/models") => Response::model_list("vllm"),
        (_, COMPLETE) => completion_response(request),
        ("POST", START) => Response::text(start_status, ""),
        ("POST", STOP) => Response::text(stop_status, ""),
        (_, START) if start_status != 404 => Response::text(405, ""),
        _ => Response::text(404, "not found"),
    })
}

/// Returns the paths of the POSTs, without those of the cache resets.
fn posted_paths(server: &MockServer) -> Vec<String> {
    server.posts().into_iter().map(|request| request.path).filter(|path| !path.starts_with("/reset")).collect()
}

#[test]
fn every_replica_is_profiled_around_the_measured_requests_and_speed_is_not_judged() {
    let servers = [start_vllm(200, 200), start_vllm(200, 200)];
    let sandbox = sandbox_targeting(&servers[0].url);
    let urls = format!("target.url={}", json!([servers[0].url, servers[1].url]));
    let gates = "gates=[{metric: latency_ms.mean, at_most: 0.000001}, {metric: latency_ms.mean, at_most: 1000000}, {metric: error_rate, at_most: 0}]";
    sandbox.run_spec("out", &[PROFILE, &urls, gates, "load.warmup=2"]).assert_exit_code(INCONCLUSIVE);
    for server in &servers {
        assert_eq!(posted_paths(server), [COMPLETE, START, COMPLETE, COMPLETE, STOP]);
    }
    let summary = sandbox.summary("out");
    assert_eq!(pluck(&summary["gates"], "/verdict"), json!(["inconclusive", "inconclusive", "pass"]));
    assert_eq!(summary["cases"][0]["doubts"][0]["scope"], "profiled");
    assert_eq!(summary["fit_for_baseline"], false);

    sandbox.run_spec("plain", &[&urls, "load.warmup=2"]).assert_exit_code(SUCCESS);
    let comparison = sandbox.run(&["compare", "out", "plain", "--max-regression", "latency_ms.mean=1000%"]);
    comparison.assert_exit_code(INCONCLUSIVE).assert_stdout_contains("profiler");
}

#[test]
fn a_server_without_a_profiler_and_a_search_are_refused_before_any_request() {
    let server = start_vllm(404, 404);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &[PROFILE]).assert_error(CANNOT_RUN, &["HTTP 404", "--profiler-config"]);
    sandbox.run_spec("out", &[PROFILE, "target.server=llama_cpp"]).assert_error(BAD_INPUT, &["has no profiler"]);
    let search = [PROFILE, "load.search={}", "gates=[{metric: error_rate, at_most: 0}]"];
    sandbox.run_spec("out", &search).assert_error(BAD_INPUT, &["profile one load"]);
    assert!(server.posts().is_empty());
}

#[test]
fn a_profiler_that_does_not_start_or_stop_ends_the_run() {
    let working = start_vllm(200, 200);
    let sandbox = sandbox_targeting(&working.url);
    let urls = format!("target.url={}", json!([working.url, start_vllm(500, 200).url]));
    sandbox.run_spec("start", &[PROFILE, &urls]).assert_error(CANNOT_RUN, &["POST /start_profile", "HTTP 500"]);
    assert_eq!(posted_paths(&working), [START, STOP]);

    let url = format!("target.url={}", start_vllm(200, 500).url);
    sandbox.run_spec("stop", &[PROFILE, &url]).assert_error(CANNOT_RUN, &["may still be running"]);
}

#[cfg(unix)]
#[test]
fn an_interrupt_stops_the_profiler() {
    let server = start_vllm(200, 200);
    let sandbox = sandbox_targeting(&server.url);
    let mut run = sandbox.spawn_spec("out", &[PROFILE, "load={rate: 20, duration: 5m}"]);
    server.wait_for_posts(5, &mut run);
    let interrupt = std::process::Command::new("sh").args(["-c", "kill -s INT $0", &run.id().to_string()]).status();
    assert!(interrupt.unwrap().success());
    assert_eq!(run.wait().unwrap().code(), Some(crate::support::exit_code::INTERRUPTED));
    assert_eq!(posted_paths(&server).last().unwrap(), STOP);
}
