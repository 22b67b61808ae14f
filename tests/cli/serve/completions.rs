//! Tests options of the completions route, and the metrics that a completion leaves.

use serde_json::json;

use super::harness::{ServeProcess, read_to_end};

#[test]
fn a_prompt_can_be_scored_without_output() {
    let server = ServeProcess::start("tiny", &[]);
    let scored = server.complete(&json!({"prompt": "abc", "max_tokens": 0, "echo": true, "logprobs": 1})).body;
    assert_eq!(scored["choices"][0]["text"], "abc");
    assert_eq!(scored["choices"][0]["logprobs"]["tokens"], json!(["a", "b", "c"]));
    assert_eq!(scored["usage"]["completion_tokens"], 0);
    assert_eq!(server.complete(&json!({"prompt": "abc", "max_tokens": 0})).status, 400);
}

#[test]
fn a_seed_of_minus_one_differs_in_each_request() {
    let server = ServeProcess::start("tiny", &[]);
    let body = json!({"prompt": "a", "max_tokens": 40, "temperature": 2, "seed": -1, "ignore_eos": true});
    let sample_text = || server.complete(&body).body["choices"][0]["text"].clone();
    assert_ne!(sample_text(), sample_text());
}

#[test]
fn a_prompt_far_over_the_context_is_rejected() {
    let server = ServeProcess::start("tiny", &[]);
    let reply = server.complete(&json!({"prompt": "a ".repeat(1 << 20)}));
    assert_eq!(reply.status, 400);
    assert!(reply.body.to_string().contains("tokens alone"), "{}", reply.body);
}

#[test]
fn a_completion_is_counted_in_openmetrics_text() {
    let server = ServeProcess::start("tiny", &[]);
    assert_eq!(server.complete(&json!({"prompt": "abc", "max_tokens": 7, "ignore_eos": true})).status, 200);
    server.wait_for_metrics(&[
        ("requests_total{outcome=\"finished\"}", 1),
        ("requests_total{outcome=\"cancelled\"}", 0),
        ("requests_total{outcome=\"failed\"}", 0),
        ("prompt_tokens_total", 3),
        ("cached_tokens_total", 0),
        ("generated_tokens_total", 7),
        ("time_to_first_token_seconds_count", 1),
        ("request_latency_seconds_bucket{le=\"+Inf\"}", 1),
    ]);
    let reply = read_to_end(server.send("GET /metrics", &[], ""));
    assert!(reply.contains("content-type: application/openmetrics-text;"), "{reply}");
    assert!(reply.ends_with("# EOF\n"), "{reply}");
}
