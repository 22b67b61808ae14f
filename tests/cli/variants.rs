//! Tests variants, which send one population to several targets and compare them.

use serde_json::json;

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        Sandbox, assert_contains, assert_matches_schema, assert_not_contains,
        exit_code::{BAD_INPUT, FAILED, SUCCESS},
        pluck, sandbox_targeting,
    },
};

fn post_bodies(server: &MockServer) -> Vec<String> {
    server.posts().into_iter().map(|post| post.body).collect()
}

#[test]
fn variants_alternate_on_the_same_requests_and_a_different_output_is_detected() {
    const REQUESTS_PER_REPEAT: usize = 4;
    let correct_server = MockServer::openai(completion_response);
    let faulty_server = MockServer::openai_indexed(|index, request| match index % REQUESTS_PER_REPEAT {
        0 => Response::events([json!({"choices": [{"text": "yyy", "finish_reason": "length"}]})]),
        _ => completion_response(request),
    });
    let sandbox = sandbox_targeting(&correct_server.url);
    let variants = format!("variants={{old: {{}}, new: {{target.url: '{}'}}}}", faulty_server.url);
    let gates = "gates=[{metric: output_match, at_least: 0.9}, {metric: output_tokens.mean, max_regression: 1%}]";
    let output = sandbox.run_spec("out", &[&variants, gates, "load.repeats=4"]).assert_exit_code(FAILED);
    assert_contains(&output.stdout, "75%");
    assert_not_contains(&output.stderr, "warm it");

    let records = sandbox.records("out");
    let variant_order: Vec<_> = records.chunks(REQUESTS_PER_REPEAT).map(|repeat| &repeat[0]["variant"]).collect();
    assert_eq!(variant_order, ["old", "new", "new", "old", "old", "new", "new", "old"]);
    assert_eq!(post_bodies(&correct_server), post_bodies(&faulty_server));
    assert_eq!(faulty_server.posts().len(), 16);

    let summary = sandbox.summary("out");
    assert_matches_schema("summary", &summary);
    assert_eq!(pluck(&summary["cases"], "/metrics/output_match"), json!([null, 0.75]));
    assert_eq!(pluck(&summary["gates"], "/variant"), json!(["new", "new"]));
    assert_eq!(pluck(&summary["gates"], "/verdict"), json!(["fail", "pass"]));
    assert_eq!(sandbox.run(&["report", "out", "--json"]).assert_exit_code(FAILED).json(), summary);

    let rerun_summary =
        sandbox.run(&["run", "out/spec.yaml", "--out", "again", "--json"]).assert_exit_code(FAILED).json();
    assert_eq!(rerun_summary["population"], summary["population"]);
    assert_eq!(rerun_summary["variants"], summary["variants"]);
}

#[test]
fn variants_on_one_server_get_a_cache_reset_between_them_or_a_warning() {
    let server = MockServer::openai(|request| match &*request.path {
        "/flush_cache" => Response::json(200, &json!({})),
        _ => completion_response(request),
    });
    let sandbox = sandbox_targeting(&server.url);
    let variants = format!("variants={{a: {{}}, b: {{target.url: '{}/v1'}}}}", server.url);
    sandbox.run_spec("shared", &[&variants, "cache=uncontrolled"]).assert_exit_code(SUCCESS);
    let warnings = pluck(&sandbox.summary("shared")["cases"], "/warnings").to_string();
    assert_contains(&warnings, "the same prompts to the same server");

    let output = sandbox.run_spec("reset", &[&variants, "target.server=sglang"]).assert_exit_code(SUCCESS);
    let is_reset: Vec<bool> = server.posts().iter().map(|post| post.path == "/flush_cache").collect();
    let reset_then_four_requests = [true, false, false, false, false];
    assert!(is_reset.ends_with(&reset_then_four_requests.repeat(2)), "{is_reset:?}");
    assert_not_contains(&output.stderr, "warm it");
}

#[test]
fn engines_with_different_settings_are_compared_and_a_bad_one_is_named_before_the_run() {
    let sandbox = Sandbox::new().with_tiny_llama();
    let spec = "target: {kind: embedded, model_path: model, tokenizer_path: bytes, adapter: cpu}\n\
                source: {kind: random, input_tokens: 24, output_tokens: 16}\n\
                load: {requests: 6, repeats: 2}\n\
                variants: {plain: {}, same: {target.max_batch: 2}, nf4: {target.quant: all, target.quant_type: nf4}}";
    sandbox.write("spec.yaml", spec);
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);

    let summary = sandbox.summary("out");
    let output_matches = pluck(&summary["cases"], "/metrics/output_match");
    assert_eq!(output_matches[1], 1.0);
    assert!(output_matches[2].as_f64().unwrap() < 1.0, "{output_matches}");
    let weight_bytes = |variant: usize| summary["variants"][variant]["target"]["loaded"]["weight_bytes"].as_u64();
    assert!(weight_bytes(2) < weight_bytes(0));

    let plan = sandbox.run(&["run", "spec.yaml", "--dry-run", "--json"]).assert_exit_code(SUCCESS).json();
    assert_eq!(plan["variants"][2]["name"], "nf4");
    sandbox.run_spec("short", &["variants.same.target.max_context=32"]).assert_error(BAD_INPUT, &["variant `same`"]);
    assert!(!sandbox.path("short").exists());
}
