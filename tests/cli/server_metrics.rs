//! Tests the reading of a server's own metrics during a run, and the figures and findings that come of it.

use std::{
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde_json::{Value, json};

use crate::{
    mock_server::{Chunk, MockServer, Request, Response, completion_response},
    support::{
        Sandbox, assert_contains, assert_matches_schema, assert_not_contains,
        exit_code::{BAD_INPUT, CANNOT_RUN, SUCCESS},
        pluck, sandbox_targeting,
    },
};

const SAMPLES_FILE: &str = "out/server_metrics.jsonl";
const DCGM_PAGE: &str =
    "DCGM_FI_DEV_POWER_USAGE{gpu=\"0\"} 250\nDCGM_FI_DEV_TOTAL_ENERGY_CONSUMPTION{gpu=\"0\"} 9000\n";

/// Returns vLLM's page after this many requests, each of which was preempted once and found a quarter of its prompt.
fn vllm_page(requests: u64) -> String {
    let metrics = [
        ("num_requests_waiting", 0),
        ("num_requests_running", 1),
        ("request_success_total", requests),
        ("num_preemptions_total", requests),
        ("prefix_cache_queries_total", 12 * requests),
        ("prefix_cache_hits_total", 3 * requests),
    ];
    metrics.map(|(name, value)| format!("vllm:{name}{{engine=\"0\"}} {value}.0\n")).concat()
}

/// Starts a server that answers `/metrics` with `metrics`, which gets the number of completions so far.
fn server_with(
    metrics: impl Fn(u64) -> Response + Send + Sync + 'static,
    complete: impl Fn(&Request) -> Response + Send + Sync + 'static,
) -> MockServer {
    let completions = AtomicU64::new(0);
    MockServer::start(move |request| match request.path.split('?').next().unwrap() {
        "/v1/models" => Response::model_list("someone"),
        "/metrics" => metrics(completions.load(SeqCst)),
        "/v1/completions" => {
            let response = complete(request);
            completions.fetch_add(1, SeqCst);
            response
        }
        _ => Response::text(404, "not found"),
    })
}

/// Starts a server that has already served 1,000 requests.
fn vllm_server() -> MockServer {
    server_with(|completions| Response::text(200, vllm_page(1000 + completions)), completion_response)
}

fn metrics_requests(server: &MockServer) -> Vec<Request> {
    server.requests().into_iter().filter(|request| request.path.contains("/metrics")).collect()
}

fn server_figures(sandbox: &Sandbox, results: &str) -> Value {
    sandbox.summary(results)["cases"][0]["server"].clone()
}

#[test]
fn counters_cover_the_measured_requests_of_each_case_and_report_gives_the_same() {
    let server = vllm_server();
    let sandbox = sandbox_targeting(&server.url);
    sandbox
        .run_spec("out", &["load={concurrency: [1, 2], requests: 4, warmup: 3, repeats: 2}"])
        .assert_exit_code(SUCCESS);

    let summary = sandbox.summary("out");
    assert_eq!(pluck(&summary["cases"], "/server/preemptions"), json!([8.0, 8.0]));
    assert_eq!(pluck(&summary["cases"], "/server/prefix_hit_ratio"), json!([0.25, 0.25]));
    assert_eq!(pluck(&summary["cases"], "/server/energy_j"), json!([null, null]));

    let samples = sandbox.read_json_lines(SAMPLES_FILE);
    samples.iter().for_each(|sample| assert_matches_schema("server_metrics", sample));
    assert_eq!(samples[0]["url"], format!("{}/metrics", server.url));
    let first_measured = sandbox.records("out").into_iter().find(|record| record["phase"] == "measured").unwrap();
    assert!(samples[0]["time_ns"].as_u64() < first_measured["due_ns"].as_u64());

    sandbox.run(&["report", "out"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("out"), summary);
}

#[test]
fn a_server_whose_counters_lag_is_waited_for() {
    // Each reading shows one more of the completions.
    let counted = AtomicU64::new(0);
    let lagging = move |completions: u64| {
        let shown = completions.min(counted.load(SeqCst) + 1);
        counted.store(shown, SeqCst);
        Response::text(200, vllm_page(shown))
    };
    let server = server_with(lagging, completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &["load={requests: 3, warmup: 3}"]).assert_exit_code(SUCCESS);
    assert_eq!(server_figures(&sandbox, "out")["preemptions"], 3.0);
}

#[test]
fn gauges_are_read_during_the_run_and_summed_over_replicas() {
    let start_replica = || {
        let readings = Arc::new(AtomicU64::new(0));
        let seen = readings.clone();
        let metrics = move |completions| {
            readings.fetch_add(1, SeqCst);
            Response::text(200, vllm_page(completions))
        };
        // A reply waits for two more readings, so that at least one falls within the run.
        server_with(metrics, move |request| {
            let awaited = seen.load(SeqCst) + 2;
            while seen.load(SeqCst) < awaited {
                thread::sleep(Duration::from_millis(5));
            }
            thread::sleep(Duration::from_millis(200));
            completion_response(request)
        })
    };
    let replicas = [start_replica(), start_replica()];
    let sandbox = sandbox_targeting(&replicas[0].url);
    let urls = format!("target.url=['{}', '{}']", replicas[0].url, replicas[1].url);
    sandbox.run_spec("out", &[&urls, "load={concurrency: 2, requests: 2, warmup: 0}"]).assert_exit_code(SUCCESS);
    assert_eq!(server_figures(&sandbox, "out")["running"], json!({"mean": 2.0, "max": 2.0}));
    assert_eq!(server_figures(&sandbox, "out")["preemptions"], 2.0);
}

#[test]
fn a_route_that_hangs_or_fails_costs_only_the_servers_figures() {
    let hanging = || Response { chunks: vec![Chunk::pause(Duration::from_secs(3600))], ..Response::text(200, "") };
    let failures: [fn() -> Response; 3] = [hanging, || Response::text(500, "no"), || Response::text(200, "<html>")];
    for failure in failures {
        let readings = AtomicU64::new(0);
        let metrics =
            move |_| if readings.fetch_add(1, SeqCst) == 0 { Response::text(200, vllm_page(0)) } else { failure() };
        let server = server_with(metrics, completion_response);
        let sandbox = sandbox_targeting(&server.url);
        let output = sandbox.run_spec("out", &["load.warmup=0"]).assert_exit_code(SUCCESS);
        output.assert_stderr_contains("readings of the server's metrics failed");
        assert_eq!(sandbox.summary("out")["cases"][0]["requests"]["ok"], 4);
        assert_eq!(server_figures(&sandbox, "out"), Value::Null);
    }
}

#[test]
fn nothing_is_read_if_it_is_turned_off_or_the_api_is_hosted_or_a_replica_has_no_route() {
    for setting in ["target.metrics=false", "target.server=openai"] {
        let server = vllm_server();
        let sandbox = sandbox_targeting(&server.url);
        sandbox.run_spec("out", &[setting, "target.api=completions"]).assert_exit_code(SUCCESS);
        assert!(metrics_requests(&server).is_empty(), "{setting}");
        assert!(!sandbox.path(SAMPLES_FILE).exists());
    }

    let plain = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&plain.url);
    assert_not_contains(&sandbox.run_spec("quiet", &[]).assert_exit_code(SUCCESS).stderr, "metrics");
    let urls = format!("target.url=['{}', '{}']", vllm_server().url, plain.url);
    sandbox.run_spec("out", &[&urls]).assert_exit_code(SUCCESS).assert_stderr_contains("publishes no metrics");
    assert_eq!(server_figures(&sandbox, "out"), Value::Null);
}

#[test]
fn the_key_goes_only_to_the_target_and_no_secret_of_an_address_is_stored() {
    let server = vllm_server();
    let exporter = MockServer::start(|_| Response::text(200, DCGM_PAGE));
    let mut sandbox = sandbox_targeting(&server.url);
    sandbox.set_env("KEY", "the-api-key");
    sandbox.set_env("PATH_PART", "Hidden9Path");
    let pages = format!("['{}/metrics?key=query-secret', '{}/${{PATH_PART}}/metrics']", server.url, exporter.url);
    let spec = sandbox.read("spec.yaml").replace("kind: openai", &format!("kind: openai, metrics: {pages}"));
    sandbox.write("spec.yaml", spec);
    let output = sandbox.run_spec("out", &["target.api_key_env=KEY"]).assert_exit_code(SUCCESS);
    assert_contains(&output.stderr, "too few new values to tell the energy");

    for request in metrics_requests(&server) {
        assert_eq!(request.path, "/metrics?key=query-secret");
        assert_eq!(request.headers["authorization"], "Bearer the-api-key");
    }
    assert!(exporter.requests().iter().all(|request| !request.headers.contains_key("authorization")));
    assert_eq!(exporter.requests()[0].path, "/Hidden9Path/metrics");
    assert_contains(&sandbox.read(SAMPLES_FILE), r#""power_w":250.0"#);
    assert_eq!(server_figures(&sandbox, "out")["preemptions"], 4.0);
    for file in ["spec.yaml", "server_metrics.jsonl", "run.json", "summary.json", "report.html"] {
        for secret in ["query-secret", "Hidden9Path", "the-api-key"] {
            assert_not_contains(&sandbox.read(&format!("out/{file}")), secret);
        }
    }
}

#[test]
fn a_named_address_that_does_not_work_stops_the_run_before_it_starts() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let run =
        |pages: &str| sandbox.run_spec("out", &[&format!("target.metrics={}", pages.replace("URL", &server.url))]);
    run("['URL/metrics']").assert_error(CANNOT_RUN, &["target.metrics: cannot read", "404"]);
    run("['URL/v1/models']").assert_error(BAD_INPUT, &["no metric that inferlab knows"]);
    run("['http://127.0.0.1:{port}/metrics']").assert_error(BAD_INPUT, &["has no `launch`"]);
    run("[]").assert_error(BAD_INPUT, &["lists no address"]);
    run("[metrics]").assert_error(BAD_INPUT, &["not an HTTP address"]);
    run("['URL/a', 'URL/a']").assert_error(BAD_INPUT, &["twice"]);
    run("'URL/metrics'").assert_error(BAD_INPUT, &["target.metrics"]);
    assert!(server.posts().is_empty());
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_damaged_or_missing_file_of_samples_costs_only_the_servers_figures() {
    let server = vllm_server();
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    let metrics = sandbox.summary("out")["cases"][0]["metrics"].clone();

    sandbox.write(SAMPLES_FILE, sandbox.read(SAMPLES_FILE).replacen("\"time_ns\"", "oops", 1));
    sandbox.run(&["report", "out"]).assert_exit_code(SUCCESS).assert_stderr_contains("server_metrics.jsonl is damaged");
    assert_eq!(server_figures(&sandbox, "out")["preemptions"], Value::Null);

    std::fs::remove_file(sandbox.path(SAMPLES_FILE)).unwrap();
    sandbox.run(&["report", "out"]).assert_exit_code(SUCCESS);
    assert_eq!(server_figures(&sandbox, "out"), Value::Null);
    assert_eq!(sandbox.summary("out")["cases"][0]["metrics"], metrics);
}

#[test]
fn only_the_first_shard_reads_the_metrics_and_merge_keeps_its_samples() {
    let server = vllm_server();
    let sandbox = sandbox_targeting(&server.url);
    let start_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().to_string();
    let run_shard = |shard: &str| {
        let flags = ["--out", "s{shard}", "--shard", shard, "--start-at", &start_at, "--shard-gap", "300ms"];
        sandbox.run_spec_with_flags(&flags, &["load={rate: 100, requests: 4, warmup: 0}"]).assert_exit_code(SUCCESS);
    };
    run_shard("1/2");
    assert!(metrics_requests(&server).is_empty());
    run_shard("0/2");
    sandbox.run(&["merge", "s1", "s0", "--out", "out"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.read(SAMPLES_FILE), sandbox.read("s0/server_metrics.jsonl"));
}

#[test]
fn a_finding_reaches_the_summary_unless_the_server_had_other_clients() {
    let counted_per_request = Arc::new(Mutex::new(1));
    let factor = counted_per_request.clone();
    let metrics = move |completions| Response::text(200, vllm_page(completions * *factor.lock().unwrap()));
    let server = server_with(metrics, completion_response);
    let sandbox = sandbox_targeting(&server.url);

    sandbox.run_spec("alone", &["load.requests=12"]).assert_exit_code(SUCCESS);
    let findings = &sandbox.summary("alone")["cases"][0]["findings"];
    assert_eq!(pluck(findings, "/kind"), json!(["kv_cache_full"]));
    assert_contains(findings[0]["message"].as_str().unwrap(), "12 preemptions in 12 requests");

    *counted_per_request.lock().unwrap() = 3;
    let output = sandbox.run_spec("shared", &["load.requests=12"]).assert_exit_code(SUCCESS);
    output.assert_stderr_contains("the server counted 36 requests while this run sent 12");
    assert_eq!(sandbox.summary("shared")["cases"][0]["findings"], json!([]));
}

#[test]
fn each_point_of_a_sweep_has_its_own_samples_and_a_resume_drops_those_of_an_unfinished_one() {
    let server = vllm_server();
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &["load=null", "sweep={load.requests: [2, 5]}"]).assert_exit_code(SUCCESS);
    assert_eq!(pluck(&sandbox.summary("out")["cases"], "/server/preemptions"), json!([2.0, 5.0]));

    let records = sandbox.read("out/records.jsonl");
    sandbox.write("out/records.jsonl", &records[..records.len() - 40]);
    sandbox.write(SAMPLES_FILE, sandbox.read(SAMPLES_FILE) + "{\"case\":");
    let summary = sandbox.run(&["run", "--resume", "out", "--json"]).assert_exit_code(SUCCESS).json();
    assert_eq!(pluck(&summary["cases"], "/server/preemptions"), json!([2.0, 5.0]));
    let starts: Vec<Value> =
        sandbox.read_json_lines(SAMPLES_FILE).into_iter().filter(|line| line["stage"] == "start").collect();
    assert_eq!(pluck(&json!(starts), "/point/load.requests"), json!([2, 5]));
}
