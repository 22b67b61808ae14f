//! Tests a plain run against a remote server: what it sends, what it stores and how it ends.

use std::net::TcpListener;

use serde_json::json;

use crate::{
    mock_server::{Ending, MockServer, Response, completion_response},
    support::{
        assert_contains, assert_matches_schema, assert_not_contains,
        exit_code::{BAD_INPUT, CANNOT_RUN, FAILED, SUCCESS},
        sandbox_targeting, sha256,
    },
};

/// Strips the salt from each prompt, and sorts the prompts.
fn sorted_without_salt(prompts: impl Iterator<Item = String>) -> Vec<String> {
    // The mock server has no cache reset, so the client salts each prompt: it replaces the first six tokens with random
    // ones, which no prefix cache has seen. A token is one byte.
    const SALT_BYTES: usize = 6;
    let mut unsalted: Vec<String> = prompts.map(|prompt| prompt[SALT_BYTES..].to_owned()).collect();
    unsalted.sort();
    unsalted
}

#[test]
fn a_run_writes_a_results_folder_that_describes_it_and_can_repeat_it() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let output =
        sandbox.run_spec("a", &["load={concurrency: [1, 3], requests: 6, warmup: 2}"]).assert_exit_code(SUCCESS);
    for expected in ["TTFT", "TPOT", "ITL", "latency", "output tok/s", "█", "verdict: no gates"] {
        assert_contains(&output.stdout, expected);
    }
    assert_contains(&output.stderr, "c3: 6 of 6");
    assert_not_contains(&output.stderr, "\u{1b}");

    let summary = sandbox.summary("a");
    let records = sandbox.records("a");
    let population = sandbox.read_json_lines("a/population.jsonl");
    assert_matches_schema("summary", &summary);
    assert_matches_schema("record", &records[0]);
    assert_matches_schema("population", &population[0]);
    assert_eq!(summary["population"]["sha256"], sha256(sandbox.read("a/population.jsonl")));
    assert_eq!(summary["cases"][1]["requests"], json!({"attempted": 6, "ok": 6, "failed": 0}));
    // Each of the six replies has three tokens, and so two gaps.
    assert_eq!(summary["cases"][1]["metrics"]["itl_ms"]["count"], 6 * 2);
    assert_eq!(records.iter().filter(|record| record["phase"] == "warmup").count(), 4);
    assert_contains(&sandbox.read("a/histograms.hlog"), "Tag=c3/ttft_ms,");

    let sent_prompts = server.posts().into_iter().map(|post| post.prompt());
    let stored_prompts = population.iter().map(|entry| entry["text_input"].as_str().unwrap().to_owned());
    assert_eq!(sorted_without_salt(sent_prompts), sorted_without_salt(stored_prompts));

    let rerun = sandbox.run(&["run", "a/spec.yaml", "--json"]).assert_exit_code(SUCCESS);
    assert_eq!(rerun.json()["population"], summary["population"]);
    // The default folder is named after the spec and the time, which starts with the year.
    assert_contains(&rerun.stderr, "results: results/spec-2");
    sandbox.run_spec("a", &[]).assert_error(BAD_INPUT, &["never overwritten"]);
}

#[test]
fn the_request_block_and_the_prompt_kind_decide_the_body_and_the_route() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&format!("{}/api/v1/", server.url));
    // A null in `extra_body` removes a field that would otherwise be sent.
    let request = "request={temperature: 0.5, top_p: 0.9, top_k: 7, stop: end, \
                   extra_body: {ignore_eos: null, stream_options: {x: 1}, n_probs: 2.0}}";
    sandbox
        .run_spec("out", &["prompt=server_chat", "load.requests=1", "cache=uncontrolled", request])
        .assert_exit_code(SUCCESS);

    let post = &server.posts()[0];
    let expected_body = json!({
        "model": "m",
        "messages": sandbox.read_json_lines("out/population.jsonl")[0]["messages"],
        "max_tokens": 3,
        "temperature": 0.5,
        "top_p": 0.9,
        "top_k": 7,
        "stop": ["end"],
        "stream": true,
        "stream_options": {"include_usage": true, "x": 1},
        "n_probs": 2.0,
    });
    assert_eq!(post.path, "/api/v1/chat/completions");
    assert_eq!(post.json(), expected_body);
}

#[test]
fn without_streaming_there_is_a_latency_and_no_ttft() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &["request.stream=false", "load.rate=200"]).assert_exit_code(SUCCESS);
    let case = &sandbox.summary("out")["cases"][0];
    assert_eq!(case["name"], "r200");
    assert!(case["metrics"]["ttft_ms"].is_null());
    assert_eq!(case["metrics"]["latency_ms"]["count"], 4);
}

#[test]
fn one_failed_request_fails_the_run_unless_a_gate_allows_it() {
    let server = MockServer::openai_indexed(|index, request| {
        let mut response = completion_response(request);
        if index % 4 == 1 {
            response.chunks.truncate(2);
            response.ending = Ending::CutOff;
        }
        response
    });
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("strict", &[]).assert_exit_code(FAILED);
    let case = &sandbox.summary("strict")["cases"][0];
    assert_eq!(case["requests"]["failed"], 1);
    assert_eq!(case["metrics"]["ttft_ms"]["count"], 3);
    assert_eq!(sandbox.records("strict")[1]["error"]["kind"], "transport");
    assert_eq!(server.posts().len(), 4);

    sandbox.run_spec("lenient", &["gates=[{metric: error_rate, at_most: 0.25}]"]).assert_exit_code(SUCCESS);
}

#[test]
fn an_unusable_server_gives_an_error_and_no_results_folder() {
    // The listener is dropped at once, which leaves a port that nothing listens on.
    let closed_address = TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().to_string();
    let sandbox = sandbox_targeting(&format!("http://{closed_address}"));
    sandbox.run_spec("out", &[]).assert_error(CANNOT_RUN, &[&closed_address, "cannot be reached"]);

    let server_with_key = MockServer::start(|_| Response::json(401, &json!({"error": "no key"})));
    sandbox
        .run_spec("out", &[&format!("target.url={}", server_with_key.url)])
        .assert_error(CANNOT_RUN, &["no key", "api_key_env"]);
    assert!(!sandbox.path("out").exists());
}

#[test]
fn a_dry_run_sends_nothing_and_gives_the_digest_of_the_real_run() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let plan = sandbox.run(&["run", "spec.yaml", "--dry-run", "--json"]).assert_exit_code(SUCCESS).json();
    assert!(server.requests().is_empty());
    assert!(!sandbox.path("results").exists());

    let summary = sandbox.run(&["run", "spec.yaml", "--json"]).assert_exit_code(SUCCESS).json();
    assert_eq!(plan["population"], summary["population"]);
}

#[cfg(unix)]
#[test]
fn a_signal_ends_the_run_and_keeps_its_results() {
    use std::process::Command;

    use crate::support::exit_code::INTERRUPTED;

    for signal in ["-INT", "-TERM"] {
        let server = MockServer::openai(completion_response);
        let sandbox = sandbox_targeting(&server.url);
        let mut client = sandbox.spawn_spec("out", &["load.requests=20000"]);
        server.wait_for_posts(3, &mut client);
        Command::new("sh").args(["-c", &format!("kill {signal} {}", client.id())]).status().unwrap();

        assert_eq!(client.wait().unwrap().code(), Some(INTERRUPTED));
        let summary = sandbox.summary("out");
        assert_eq!(summary["verdict"], "interrupted");
        // A request that was in flight at the signal is given time to finish.
        assert_eq!(summary["cases"][0]["requests"]["ok"], server.posts().len());
    }
}
