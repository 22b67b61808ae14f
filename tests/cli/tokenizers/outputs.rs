//! Tests of what a run says about outputs when its tokenizer has no vocabulary to count them with.

use serde_json::{Value, json};

use super::mock::{Route, reply, sandbox_with, server_with, tokenize_calls};
use crate::support::{Sandbox, assert_contains, assert_not_contains};

/// Runs against a server that streams the `chunks` and reports `output_tokens`, and asks for that many tokens.
fn run_with_reply(chunks: Vec<&'static str>, output_tokens: Option<usize>, overrides: &[&str]) -> Sandbox {
    let limit = format!("source.output_tokens={}", output_tokens.unwrap_or(chunks.len()));
    let usage = output_tokens.map_or(Value::Null, |count| json!({"prompt_tokens": 200, "completion_tokens": count}));
    let server = server_with(Some(Route::Vllm), move |_| reply(&chunks, &usage));
    let sandbox = sandbox_with("server", &server);
    sandbox.run_spec("out", &[&[&*limit], overrides].concat());
    assert_eq!(tokenize_calls(&server), 4);
    sandbox
}

fn metrics(sandbox: &Sandbox) -> Value {
    let metrics = sandbox.summary("out")["cases"][0]["metrics"].clone();
    assert!(metrics["ttft_ms"].is_object(), "{metrics}");
    metrics
}

#[test]
fn an_output_that_the_server_does_not_count_has_no_count_and_passes_no_gate_on_one() {
    let overrides = ["slo={tpot_ms: 100000}", "gates=[{metric: output_tokens_per_s, at_least: 0.001}]"];
    let sandbox = run_with_reply(vec![" two words"; 10], None, &overrides);
    let record = &sandbox.records("out")[0];
    assert_eq!(record["outcome"], "ok");
    assert_eq!(record["output_counted_by"], "nobody");
    assert!(record["output_tokens"].is_null());

    let metrics = metrics(&sandbox);
    for name in ["tpot_ms", "output_tokens", "output_tokens_per_s", "output_length_ratio", "good_ratio"] {
        assert!(metrics[name].is_null(), "{name}");
    }
    assert_eq!(sandbox.summary("out")["verdict"], "inconclusive");
    let summary = sandbox.read("out/summary.json");
    assert_contains(&summary, "no output token count for 4 of 4");
    assert_not_contains(&summary, "shorter than asked");
}

#[test]
fn many_chunks_of_several_tokens_have_a_tpot() {
    let sandbox = run_with_reply(vec![" one two three"; 60], Some(180), &[]);
    for record in sandbox.records("out") {
        // The chunks that arrive together with the first are outside the window, with three tokens each.
        let window = &record["decode_window"];
        let untimed_chunks = window["start_chunk"].as_u64().unwrap() + 1;
        let has_right_count = window["tokens"] == 180 - 3 * untimed_chunks;
        assert!(has_right_count || window["tokens"] == 0, "{window}");
    }
    assert!(metrics(&sandbox)["tpot_ms"].is_object());
}

#[test]
fn a_count_that_the_chunks_do_not_explain_gives_no_tpot() {
    // A tokenizer could show whether these chunks hold four tokens each, or three quarters of the tokens were hidden.
    let sandbox = run_with_reply(vec![" international"; 30], Some(120), &[]);
    assert!(metrics(&sandbox)["tpot_ms"].is_null());
    let summary = sandbox.read("out/summary.json");
    assert_contains(&summary, "4 of 4 replies have no TPOT");
    assert_not_contains(&summary, "far more output tokens");
    assert_not_contains(&summary, "all at once");

    // No tokenizer has more tokens than bytes.
    let sandbox = run_with_reply(vec![" a"; 30], Some(120), &[]);
    assert!(metrics(&sandbox)["output_tokens_per_s"].is_null());
    assert_contains(&sandbox.read("out/summary.json"), "far more output tokens");
}
