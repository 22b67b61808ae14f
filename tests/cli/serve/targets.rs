//! Runs one spec against the embedded engine, and against the server over both protocols.

use serde_json::{Value, json};

use super::harness::{ServeProcess, sandbox_with_models};
use crate::support::{
    exit_code::{BAD_INPUT, CANNOT_RUN, FAILED, SUCCESS},
    sha256,
};

const SPEC: &str = "\
tokenizer: bytes
source: {kind: random, input_tokens: {min: 40, max: 90}, output_tokens: {min: 1, max: 30}}
";
const EMBEDDED_TARGET: &str = "target={kind: embedded, model_path: models/tiny, tokenizer_path: bytes, adapter: cpu}";

/// Starts a server in a sandbox that has `spec.yaml`, and an API key in the variable `KEY`.
fn start_server(flags: &[&str]) -> ServeProcess {
    let mut sandbox = sandbox_with_models();
    sandbox.set_env("KEY", "secret-key");
    sandbox.write("spec.yaml", SPEC);
    ServeProcess::start_in(sandbox, "tiny", flags)
}

fn http_target(server: &ServeProcess) -> String {
    format!("target={{kind: openai, url: 'http://{}'}}", server.http_address)
}

fn grpc_target(server: &ServeProcess) -> String {
    format!("target={{kind: tgi_grpc, url: 'http://{}'}}", server.grpc_address)
}

#[derive(Debug, PartialEq)]
struct RecordedOutput {
    sha256: Value,
    input_tokens: Value,
    output_tokens: Value,
}

/// Returns the outputs of a run, in the order of their entries.
fn recorded_outputs(server: &ServeProcess, run: &str) -> Vec<RecordedOutput> {
    let mut records = server.sandbox.records(run);
    records.sort_by_key(|record| record["entry"].as_u64());
    records
        .iter()
        .map(|record| RecordedOutput {
            sha256: record["output_sha256"].clone(),
            input_tokens: record["input_tokens"].clone(),
            output_tokens: record["output_tokens"].clone(),
        })
        .collect()
}

#[test]
fn the_servers_tokenize_route_gives_exact_lengths() {
    let server = start_server(&[]);
    server
        .sandbox
        .run_spec("out", &[&http_target(&server), "tokenizer=null", "load.requests=4"])
        .assert_exit_code(SUCCESS);
    assert_eq!(server.sandbox.summary("out")["population"]["tokenizer"], "server");
    for record in server.sandbox.records("out") {
        assert_eq!(record["input_tokens"], record["asked"]["input_tokens"]);
    }

    let reply = server.post("/tokenize", &json!({"prompt": ["ab", ""]}));
    assert_eq!(reply.body, json!({"count": [2, 0], "tokens": [[97, 98], []]}));
    assert_eq!(server.post("/tokenize", &json!({"prompt": 1})).status, 400);
}

#[test]
fn all_three_targets_give_the_same_text_even_when_the_server_has_too_little_room() {
    let server = start_server(&["--max-batch=3", "--cache-tokens=300"]);
    let http = http_target(&server);
    let grpc = grpc_target(&server);
    for (run, target) in [("embedded", EMBEDDED_TARGET), ("http", &http), ("grpc", &grpc)] {
        let settings =
            [target, "load={concurrency: [1, 9], requests: 18}", "cache=cold", "request.repetition_penalty=1.3"];
        server.sandbox.run_spec(run, &settings).assert_exit_code(SUCCESS);
        assert_eq!(recorded_outputs(&server, run), recorded_outputs(&server, "embedded"));
    }
    assert_eq!(server.sandbox.summary("http")["target"]["server"], "inferlab");
    assert!(server.sandbox.summary("grpc")["cases"][1]["metrics"]["itl_ms"]["p50"].is_f64());
    server.wait_until_idle();
}

#[test]
fn a_grammar_is_sent_over_http_and_rejected_over_grpc() {
    let server = start_server(&[]);
    let http = http_target(&server);
    let grpc = grpc_target(&server);
    let grammar = "request.grammar=one.kbnf";
    server.sandbox.write("one.kbnf", "start ::= 'x';");
    server.sandbox.run_spec("out", &[&http, grammar]).assert_exit_code(SUCCESS);
    assert!(recorded_outputs(&server, "out").iter().all(|output| output.sha256 == sha256("x")));
    server.sandbox.run_spec("no", &[&grpc, grammar]).assert_error(BAD_INPUT, &["no such field"]);
    server
        .sandbox
        .run_spec("no", &[&http, "target.server=vllm", grammar])
        .assert_error(BAD_INPUT, &["`request.grammar`"]);
}

#[test]
fn the_router_fails_only_the_requests_at_fault_and_leaves_nothing_behind() {
    let server = start_server(&["--max-context=80"]);
    server
        .sandbox
        .run_spec("long", &[&grpc_target(&server), "load={concurrency: 8, requests: 24}"])
        .assert_exit_code(FAILED);
    for record in server.sandbox.records("long") {
        let input_tokens = record["asked"]["input_tokens"].as_u64().unwrap();
        let output_tokens = record["asked"]["output_tokens"].as_u64().unwrap();
        let fits_context = input_tokens + output_tokens <= 80;
        assert_eq!(record["outcome"] == "ok", fits_context, "{record}");
    }
    server.wait_until_idle();
}

#[test]
fn a_grpc_server_that_needs_a_key_or_is_gone_stops_the_run() {
    let mut server = start_server(&["--api-key-env=KEY"]);
    let grpc = grpc_target(&server);
    server.sandbox.run_spec("out", &[&grpc]).assert_error(CANNOT_RUN, &["Unauthenticated", "api_key_env"]);
    server.sandbox.run_spec("out", &[&grpc, "target.api_key_env=KEY"]).assert_exit_code(SUCCESS);
    server.process.kill().unwrap();
    server.process.wait().unwrap();
    server.sandbox.run_spec("gone", &[&grpc]).assert_error(CANNOT_RUN, &["Health on"]);
}

#[test]
fn the_server_and_the_embedded_engine_publish_their_own_figures() {
    let server = start_server(&["--max-batch=2"]);
    let shared_prefix =
        "source={kind: random, input_tokens: 80, output_tokens: 4, prefix_sharing: {shared_prefix_tokens: 64}}";
    server
        .sandbox
        .run_spec("out", &[&http_target(&server), shared_prefix, "load.requests=6"])
        .assert_exit_code(SUCCESS);
    let case = &server.sandbox.summary("out")["cases"][0];
    assert!(case["metrics"]["cached_ratio"].as_f64() > Some(0.0));
    assert_eq!(case["server"]["prefix_hit_ratio"], case["metrics"]["cached_ratio"]);
    let last_sample = server.sandbox.read_json_lines("out/server_metrics.jsonl").pop().unwrap();
    assert_eq!(last_sample["counters"]["queue_waits"], 6.0);
    for gauge in ["queue_depth", "running", "kv_cache_usage"] {
        assert!(last_sample["gauges"][gauge].is_f64(), "{last_sample}");
    }

    let load = "load={rate: 1, arrival: constant, requests: 3, warmup: 0}";
    server.sandbox.run_spec("embedded", &[EMBEDDED_TARGET, load]).assert_exit_code(SUCCESS);
    assert!(server.sandbox.summary("embedded")["cases"][0]["server"]["kv_cache_usage"]["max"].is_f64());
}
