//! Tests that a run notices when its server, its workload or its own process makes the measurements unreliable.

use serde_json::json;

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        assert_contains,
        exit_code::{INCONCLUSIVE, SUCCESS},
        sandbox_targeting,
    },
};

#[test]
fn inconsistent_token_counts_cause_warnings() {
    let server = MockServer::openai(|_| {
        let usage =
            json!({"prompt_tokens": 200, "completion_tokens": 1, "prompt_tokens_details": {"cached_tokens": 150}});
        Response::events([json!({"choices": [{"text": "x", "finish_reason": "stop"}], "usage": usage})])
    });
    let sandbox = sandbox_targeting(&server.url);
    let output = sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    let stored_warnings = sandbox.summary("out")["cases"][0]["warnings"].to_string();
    for warning in
        ["shorter than asked, with 33%", "such as 200 tokens for 12", "cached tokens exceed the declared sharing"]
    {
        assert_contains(&stored_warnings, warning);
        assert_contains(&output.stderr, warning);
    }
}

#[test]
fn a_reply_without_a_cached_token_count_is_a_cache_miss_if_another_reply_has_one() {
    let server = MockServer::openai_indexed(|index, _| {
        let details = if index == 2 { json!({"cached_tokens": 12}) } else { json!(null) };
        let usage = json!({"prompt_tokens_details": details});
        Response::events([json!({"choices": [{"text": "x", "finish_reason": "stop"}], "usage": usage})])
    });
    let summary = sandbox_targeting(&server.url).run(&["run", "spec.yaml", "--json"]).assert_exit_code(SUCCESS).json();
    let metrics = &summary["cases"][0]["metrics"];
    assert_eq!(metrics["cached_ratio"], 0.25);
    assert_eq!(metrics["cached_tokens"]["mean"], 3.0);
}

#[test]
fn a_buffered_stream_makes_a_gate_on_tpot_inconclusive() {
    let server = MockServer::openai(|request| {
        let body: Vec<u8> = completion_response(request).chunks.into_iter().flat_map(|chunk| chunk.bytes).collect();
        Response::with_body(200, "text/event-stream", body)
    });
    sandbox_targeting(&server.url)
        .run_spec("out", &["gates=[{metric: tpot_ms.mean, at_most: 50}]"])
        .assert_exit_code(INCONCLUSIVE)
        .assert_stderr_contains("4 of 4 replies arrived all at once");
}

#[test]
fn entries_that_run_out_before_the_duration_make_gates_inconclusive() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let gate = "gates=[{metric: output_tokens.mean, at_least: 1}]";
    sandbox.write("few.jsonl", "{\"text\": \"a\", \"output_length\": 2}\n".repeat(3));
    sandbox
        .run_spec("few", &["source={kind: replay, path: few.jsonl}", "load={duration: 1h}", gate])
        .assert_exit_code(INCONCLUSIVE)
        .assert_stderr_contains("3 entries ran out");

    sandbox.run_spec("rate", &["load={rate: 100, arrival: constant, duration: 200ms}", gate]).assert_exit_code(SUCCESS);
    let case = &sandbox.summary("rate")["cases"][0];
    assert_eq!(case["requests"]["ok"], 20);
    assert_eq!(case["metrics"]["offered_requests_per_s"], json!(100.0));
}

#[test]
#[cfg(unix)]
fn a_client_that_was_paused_says_so_and_its_latency_gates_are_inconclusive() {
    use std::{process::Command, thread, time::Duration};

    let server = MockServer::openai(|request| {
        thread::sleep(Duration::from_millis(300));
        completion_response(request)
    });
    let sandbox = sandbox_targeting(&server.url);
    let gates = "gates=[{metric: ttft_ms.mean, at_most: 1e9}, {metric: output_tokens.mean, at_least: 3}]";
    let mut client = sandbox.spawn_spec("out", &[gates]);
    server.wait_for_posts(1, &mut client);
    let pause_client = format!("kill -STOP {0}; sleep 1; kill -CONT {0}", client.id());
    Command::new("sh").args(["-c", &pause_client]).status().unwrap();

    assert_eq!(client.wait().unwrap().code(), Some(INCONCLUSIVE));
    let gate_results = &sandbox.summary("out")["gates"];
    assert_contains(gate_results[0]["reason"].as_str().unwrap(), "the client lagged");
    assert_eq!(gate_results[1]["verdict"], "pass");
}

#[test]
#[cfg(unix)]
fn a_low_soft_limit_on_open_files_is_raised_and_a_low_hard_limit_is_an_error() {
    use crate::support::{assert_not_contains, exit_code::CANNOT_RUN};

    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let arguments = ["run", "spec.yaml", "--set", "load={concurrency: 100, requests: 100}"];
    let message = "needs 132 open files";

    let under_soft_limit = sandbox.run_after_shell_setup("ulimit -Sn 40", &arguments).assert_exit_code(SUCCESS);
    assert_not_contains(&under_soft_limit.stderr, message);
    let under_hard_limit = sandbox.run_after_shell_setup("ulimit -n 40", &arguments).assert_exit_code(CANNOT_RUN);
    assert_contains(&under_hard_limit.stderr, message);
}

#[test]
fn a_wrong_tokenizer_is_not_taken_for_a_chat_template() {
    const WARNING: &str = "which one chat template does not explain";
    for (tokens_per_request, is_warned) in [(0, false), (5, true)] {
        let server = MockServer::openai_indexed(move |index, _| {
            let usage = json!({"prompt_tokens": 12 + 30 + index * tokens_per_request, "completion_tokens": 3});
            let choice = json!({"delta": {"content": "xxx"}, "finish_reason": "length"});
            Response::events([json!({"choices": [choice], "usage": usage})])
        });
        let output = sandbox_targeting(&server.url).run_spec("a", &["prompt=server_chat"]);
        assert_eq!(output.stderr.contains(WARNING), is_warned, "{}", output.stderr);
    }
}
