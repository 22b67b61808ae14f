//! Tests what runs and reports show of sessions and of the prefix cache, against a server that has such a cache.

use std::sync::Mutex;

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Request, Response},
    support::{
        Sandbox, assert_contains,
        exit_code::{BAD_INPUT, FAILED, INCONCLUSIVE, SUCCESS},
        pluck, sandbox_targeting,
    },
};

const SESSIONS: [&str; 2] =
    ["source={kind: random, turns: 3, input_tokens: 200, output_tokens: 4}", "load={concurrency: 2, sessions: 4}"];

/// Returns the text that the model reads, of which a byte is a token.
fn apply_template(body: &Value) -> String {
    let Some(messages) = body["messages"].as_array() else { return body["prompt"].as_str().unwrap().into() };
    let render = |message: &Value| {
        format!("<{:.1}>{}|", message["role"].as_str().unwrap(), message["content"].as_str().unwrap())
    };
    format!("Be brief.{}<a>", messages.iter().map(render).collect::<String>())
}

/// Answers a request. The `cache` has the earlier prompts with their replies, and at most `max_cached` tokens are reused.
fn answer(request: &Request, cache: &Mutex<Vec<String>>, max_cached: usize) -> Response {
    let body = request.json();
    let prompt = apply_template(&body);
    let tokens = body["max_tokens"].as_u64().or(body["max_completion_tokens"].as_u64()).unwrap() as usize;
    let common_bytes = |earlier: &String| earlier.bytes().zip(prompt.bytes()).take_while(|(a, b)| a == b).count();
    let mut cache = cache.lock().unwrap();
    let cached = cache.iter().map(common_bytes).max().unwrap_or(0).min(max_cached);
    cache.push(prompt.clone() + &"x".repeat(tokens));

    let choice = if body["prompt"].is_null() { json!({"delta": {"content": "x"}}) } else { json!({"text": "x"}) };
    let details = json!({"cached_tokens": cached});
    let usage = json!({"prompt_tokens": prompt.len(), "completion_tokens": tokens, "prompt_tokens_details": details});
    let mut events = vec![json!({"choices": [choice]}); tokens];
    events.push(json!({"choices": [{"finish_reason": "length"}], "usage": usage}));
    Response::events(events)
}

fn sandbox_with_cache(max_cached: usize) -> Sandbox {
    let cache = Mutex::default();
    sandbox_targeting(&MockServer::openai(move |request| answer(request, &cache, max_cached)).url)
}

fn reuse_share(case: &Value) -> f64 {
    case["metrics"]["cached_ratio"].as_f64().unwrap() / case["metrics"]["ideal_cached_ratio"].as_f64().unwrap()
}

#[test]
fn a_perfect_cache_gets_all_the_possible_reuse_of_sessions_and_every_report_says_so() {
    let sandbox = sandbox_with_cache(usize::MAX);
    let output = sandbox.run_spec("out", &SESSIONS).assert_exit_code(SUCCESS);
    output.assert_stdout_contains("c2: 2 sessions, 12 of 12 requests succeeded").assert_stdout_contains("by turn");

    let summary = sandbox.summary("out");
    let case = &summary["cases"][0];
    assert!((0.999..1.01).contains(&reuse_share(case)), "{case:#}");
    assert_eq!(case["sessions"]["completed"], 4);
    assert_eq!(case["metrics"]["session_ms"]["count"], 4);
    assert_eq!(pluck(&case["breakdowns"]["turn"], "/value"), json!(["1", "2", "3"]));
    for name in ["report.md", "report.html", "junit.xml"] {
        assert_contains(&sandbox.read(&format!("out/{name}")), "the server got 100% of the possible reuse");
    }
    for name in ["summary.csv", "breakdowns.csv", "vllm.jsonl"] {
        assert_contains(&sandbox.read(&format!("out/{name}")), "ideal_cached_ratio");
    }

    sandbox.run(&["report", "out"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("out"), summary);
}

#[test]
fn a_small_cache_gets_a_part_of_the_possible_reuse() {
    let sandbox = sandbox_with_cache(153);
    sandbox.run_spec("out", &SESSIONS).assert_exit_code(SUCCESS);
    // With the template, the later turns could reuse 220 and 432 tokens, and each gets 153.
    let share = reuse_share(&sandbox.summary("out")["cases"][0]);
    assert!((0.46..0.49).contains(&share), "{share}");
}

#[test]
fn the_first_request_with_a_shared_prefix_is_a_miss_unless_the_warm_up_sent_it() {
    let ideal_tokens = |warmup: &str| {
        let sandbox = sandbox_with_cache(usize::MAX);
        let overrides = ["source.input_tokens=100", "source.shared_system_content={tokens: 60}", "cache=fresh", warmup];
        sandbox.run_spec("out", &overrides).assert_exit_code(SUCCESS);
        assert!((0.999..1.03).contains(&reuse_share(&sandbox.summary("out")["cases"][0])));
        let measured = sandbox.records("out").into_iter().filter(|record| record["phase"] == "measured");
        Vec::from_iter(measured.map(|record| record["ideal_cached_tokens"].as_u64().unwrap()))
    };
    assert_eq!(ideal_tokens("load.warmup=0"), [0, 60, 60, 60]);
    assert_eq!(ideal_tokens("load.warmup=1"), [60; 4]);
}

#[test]
fn sessions_that_outgrow_the_context_are_named_and_their_skipped_turns_count_as_errors() {
    let cache = Mutex::default();
    let server = MockServer::openai(move |request| {
        if apply_template(&request.json()).len() < 400 {
            return answer(request, &cache, usize::MAX);
        }
        let message = "This model's maximum context length is 400 tokens.";
        Response::json(400, &json!({"error": {"message": message, "code": "context_length_exceeded"}}))
    });
    let sandbox = sandbox_targeting(&server.url);
    let gates = "gates=[{metric: error_rate, at_most: 0.6}, {metric: latency_ms.mean, at_most: 1e9}]";
    let output = sandbox.run_spec("out", &[SESSIONS[0], SESSIONS[1], gates]).assert_exit_code(FAILED);
    output.assert_stderr_contains("4 of 8 requests did not fit the model's context");

    let summary = sandbox.summary("out");
    assert_eq!(pluck(&summary["gates"], "/verdict"), json!(["fail", "inconclusive"]));
    assert_eq!(summary["cases"][0]["requests"]["skipped"], 4);
    assert_eq!(summary["cases"][0]["sessions"]["failed"], 4);
}

#[test]
fn gates_on_sessions_or_turns_that_the_source_lacks_are_refused() {
    let sandbox = sandbox_with_cache(0);
    sandbox.run_spec("a", &["gates=[{metric: session_ms.p50, at_most: 9}]"]).assert_error(BAD_INPUT, &["has none"]);
    for (gate, message) in [
        ("metric: ttft_ms.p50, where: {turn: 4}", "no session has 4 turns"),
        ("metric: ttft_ms.p50, where: {turn: 3-2}", "neither a turn nor a range"),
        ("metric: session_ms.p50, where: {turn: 1}", "describes whole sessions"),
    ] {
        let gates = format!("gates=[{{at_most: 9, {gate}}}]");
        sandbox.run_spec("b", &[SESSIONS[0], SESSIONS[1], &gates]).assert_error(BAD_INPUT, &[message]);
    }
}

#[test]
fn a_baseline_of_requests_is_unfit_for_a_load_of_sessions() {
    let sandbox = sandbox_with_cache(0);
    sandbox.run_spec("base", &["load.concurrency=2"]).assert_exit_code(SUCCESS);
    let output = sandbox.run_spec_with_flags(&["--out", "new", "--baseline", "base"], &SESSIONS);
    output
        .assert_exit_code(INCONCLUSIVE)
        .assert_stderr_contains("the baseline's load counts requests, and not sessions");
}
