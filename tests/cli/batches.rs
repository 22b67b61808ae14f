//! Tests embeddings and rerank: their batches, their rule for success, and the metrics that they have and lack.

use std::collections::HashSet;

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Request, Response},
    support::{
        Sandbox, assert_contains, assert_not_contains,
        exit_code::{BAD_INPUT, FAILED, INCONCLUSIVE, SUCCESS},
        sandbox_targeting,
    },
};

const RERANK: &str = "target.api=rerank";

/// Returns the inputs or the documents of a request.
fn inputs(request: &Request) -> Vec<String> {
    let body = request.json();
    serde_json::from_value(body.get("input").unwrap_or(&body["documents"]).clone()).unwrap()
}

/// Answers with `count` results. A byte counts as a token, and each input gets two special tokens.
fn reply(request: &Request, count: usize) -> Response {
    let query_tokens = request.json()["query"].as_str().map_or(0, str::len);
    let tokens: usize = inputs(request).iter().map(|text| query_tokens + text.len() + 2).sum();
    let results: Vec<Value> =
        (0..count).map(|index| json!({"index": index, "embedding": [0.5, 1], "relevance_score": 0.5})).collect();
    let key = if request.path == "/v1/rerank" { "results" } else { "data" };
    Response::json(200, &json!({key: results, "usage": {"prompt_tokens": tokens}}))
}

/// Starts a server whose context of 40 tokens holds one input, and not a whole batch.
fn server() -> MockServer {
    MockServer::start(|request| match &*request.path {
        "/v1/models" => Response::json(200, &json!({"data": [{"id": "m", "max_model_len": 40}]})),
        "/v1/embeddings" | "/v1/rerank" => reply(request, inputs(request).len()),
        _ => Response::text(404, "not found"),
    })
}

/// Creates a sandbox whose spec sends 4 embeddings requests, each of 5 inputs of 12 tokens.
fn sandbox(server: &MockServer) -> Sandbox {
    let sandbox = Sandbox::new();
    let spec = json!({
        "tokenizer": "bytes",
        "target": {"kind": "openai", "url": server.url, "api": "embeddings"},
        "source": {"kind": "random", "input_tokens": 12},
        "request": {"batch_size": 5},
        "load": {"requests": 4, "warmup": 0},
    });
    sandbox.write("spec.yaml", spec.to_string());
    sandbox
}

#[test]
fn a_run_sends_distinct_inputs_and_has_only_the_metrics_of_its_api() {
    for (api, keys, request_tokens) in [
        ("target.api=embeddings", &["model", "input"][..], 5 * (12 + 2)),
        (RERANK, &["model", "query", "documents"], 5 * (16 + 12 + 2)),
    ] {
        let server = server();
        let sandbox = sandbox(&server);
        let output = sandbox.run_spec("first", &[api]).assert_exit_code(SUCCESS);
        assert_not_contains(&output.stderr, "ignore_eos");
        assert_eq!(server.posts()[0].json().as_object().unwrap().keys().collect::<Vec<_>>(), keys);

        let summary = sandbox.summary("first");
        let case = &summary["cases"][0];
        let metrics = &case["metrics"];
        assert_eq!(case["requests"]["ok"], 4);
        assert_eq!(metrics["input_tokens"]["mean"], f64::from(request_tokens));
        assert_eq!(metrics["inputs_per_s"], 20.0 / case["duration_s"].as_f64().unwrap());
        for metric in ["ttft_ms", "tpot_ms", "itl_ms", "output_tokens", "output_tokens_per_s", "output_length_ratio"] {
            assert_eq!(metrics[metric], Value::Null, "{metric}");
        }
        // Only a busy test machine may give a warning.
        let warnings = case["warnings"].as_array().unwrap();
        assert!(warnings.iter().all(|warning| warning.as_str().unwrap().starts_with("the client")), "{warnings:?}");
        for report in [&output.stdout, &sandbox.read("first/report.md")] {
            assert_contains(report, "inputs/s");
            for word in ["TTFT", "TPOT", "output tok"] {
                assert_not_contains(report, word);
            }
        }

        // The second run has the same population, and its salt makes every input new.
        sandbox.run(&["run", "first/spec.yaml", "--out", "second"]).assert_exit_code(SUCCESS);
        assert_eq!(sandbox.summary("second")["population"]["sha256"], summary["population"]["sha256"]);
        let texts: HashSet<String> = server.posts().iter().flat_map(inputs).collect();
        assert_eq!(texts.len(), 2 * 4 * 5);
        assert!(texts.iter().all(|text| text.len() == 12));
    }
}

#[test]
fn a_missing_result_or_body_fails_the_request_and_its_inputs_do_not_count() {
    let server = MockServer::openai_indexed(|index, request| match index {
        0 => reply(request, 4),
        1 => Response::text(200, ""),
        _ => reply(request, 5),
    });
    let sandbox = sandbox(&server);
    sandbox.run_spec("out", &[]).assert_exit_code(FAILED).assert_stdout_contains("4 results for 5 inputs");
    let case = &sandbox.summary("out")["cases"][0];
    assert_eq!(case["requests"]["failed"], 2);
    assert_eq!(case["metrics"]["inputs_per_s"], 10.0 / case["duration_s"].as_f64().unwrap());
}

#[test]
fn a_reply_that_held_up_the_load_keeps_a_gate_on_the_rate_from_passing() {
    let server = server();
    let sandbox = sandbox(&server);
    sandbox.run_spec("out", &["gates=[{metric: inputs_per_s, at_least: 0.001}]"]).assert_exit_code(SUCCESS);
    let mut records = sandbox.records("out");
    records[0]["held_up_load"] = true.into();
    sandbox.write_records("out", &records);

    sandbox.run(&["report", "out"]).assert_exit_code(INCONCLUSIVE).assert_stdout_contains("held up the load for 1");
}

#[test]
fn the_context_is_checked_for_each_input_with_its_query() {
    let server = server();
    let output = sandbox(&server).run_spec("out", &[RERANK, "source.query_tokens=29"]);
    output.assert_error(BAD_INPUT, &["an input of 41 tokens", "context of 40"]);
}

#[test]
fn a_frozen_population_is_replayed_as_it_is() {
    for api in ["target.api=embeddings", RERANK] {
        let server = server();
        let sandbox = sandbox(&server);
        sandbox.run_spec("made", &[api, "cache=uncontrolled"]).assert_exit_code(SUCCESS);
        let replay = "source={kind: replay, path: made/population.jsonl}";
        sandbox.run_spec("replayed", &[api, replay]).assert_exit_code(SUCCESS);

        assert_eq!(sandbox.read("replayed/population.jsonl"), sandbox.read("made/population.jsonl"));
        let bodies: Vec<String> = server.posts().into_iter().map(|post| post.body).collect();
        assert_eq!(bodies[..4], bodies[4..]);
        let input_tokens = |run: &str| sandbox.records(run)[0]["asked"]["input_tokens"].clone();
        assert_eq!(input_tokens("replayed"), input_tokens("made"));

        sandbox.run_spec("a", &[api, replay, "request.batch_size=2"]).assert_error(BAD_INPUT, &["a batch of 5"]);
        let as_chat = ["target.api=chat", "request={}", replay];
        sandbox.run_spec("b", &as_chat).assert_error(BAD_INPUT, &["a batch of texts"]);
    }
}

#[test]
fn the_rows_of_a_dataset_are_joined_and_what_they_say_of_output_is_reported() {
    let server = server();
    let sandbox = sandbox(&server);
    let row = |number| json!({"question": format!("q{number}"), "answer": "a", "max_tokens": 9, "temperature": 1});
    sandbox.write("rows.jsonl", (0..25).map(|number| format!("{}\n", row(number))).collect::<String>());
    let dataset = "source={kind: dataset, path: rows.jsonl}";

    sandbox.run_spec("out", &[RERANK, dataset]).assert_exit_code(SUCCESS);
    let mut texts: HashSet<String> = server.posts().iter().flat_map(inputs).collect();
    texts.extend(server.posts().iter().map(|post| post.json()["query"].as_str().unwrap().to_owned()));
    assert_eq!(texts.len(), 4 * 6);
    assert!(texts.iter().all(|text| text.starts_with('q') && text.len() <= 3), "{texts:?}");
    assert_eq!(sandbox.summary("out")["population"]["ignored_fields"], json!(["temperature", "the output length"]));

    sandbox.run_spec("more", &[RERANK, dataset, "load.requests=5"]).assert_error(BAD_INPUT, &["needs 30"]);
}

#[test]
fn keys_and_gates_of_another_api_are_spec_errors() {
    let server = server();
    let sandbox = sandbox(&server);
    for (setting, words) in [
        ("request.temperature=0", "`request.temperature` would do nothing"),
        ("request.stream=true", "`request.stream` would do nothing"),
        ("request.ignore_eos=true", "`request.ignore_eos` would do nothing"),
        ("request.extra_body={input: a}", "cannot set `input`"),
        ("source.output_tokens=3", "`source.output_tokens` would do nothing"),
        ("source.query_tokens=3", "only `api: rerank`"),
        ("source.prefix_sharing={shared_prefix_tokens: 4}", "share no prefix"),
        ("prompt=server_chat", "takes text"),
        ("slo={ttft_ms: 5}", "no ttft_ms"),
        ("gates=[{metric: tpot_ms.p50, at_most: 1}]", "no `tpot_ms.p50`"),
        ("gates=[{metric: output_tokens_per_s, at_least: 1}]", "no `output_tokens_per_s`"),
        ("gates=[{metric: output_match, at_least: 1}]", "no `output_match`"),
        ("variants={a: {}, b: {request.batch_size: 2}}", "same population"),
        ("variants={a: {}, b: {request.top_p: 0.5}}", "in variant `b`"),
    ] {
        sandbox.run_spec("out", &[setting]).assert_error(BAD_INPUT, &[words]);
    }
    let of_text = sandbox_targeting(&server.url);
    for (setting, words) in [
        ("request.batch_size=2", "take a batch"),
        ("source.output_tokens=null", "`output_tokens` is missing"),
        ("gates=[{metric: inputs_per_s, at_least: 1}]", "only embeddings and rerank"),
    ] {
        of_text.run_spec("out", &[setting]).assert_error(BAD_INPUT, &[words]);
    }
    assert!(server.requests().is_empty());
}

#[test]
fn a_comparison_has_the_input_rate_and_refuses_a_metric_of_text() {
    let server = server();
    let sandbox = sandbox(&server);
    for out in ["old", "new"] {
        sandbox.run_spec(out, &[]).assert_exit_code(SUCCESS);
    }
    sandbox.run(&["compare", "old", "new", "--max-regression", "5%", "--out", "both"]);
    let summary = sandbox.summary("both");
    let gated: Vec<&Value> = summary["gates"].as_array().unwrap().iter().map(|gate| &gate["metric"]).collect();
    assert_eq!(gated[..2], ["inputs_per_s", "latency_ms.p50"]);
    assert_eq!(summary["cases"][0]["metrics"]["output_match"], Value::Null);

    let output = sandbox.run(&["compare", "old", "new", "--max-regression", "ttft_ms.p50=5%"]);
    output.assert_error(BAD_INPUT, &["no `ttft_ms.p50`"]);
}

#[test]
fn vectors_of_another_length_than_was_asked_for_are_a_failure() {
    let sandbox = sandbox(&server());
    sandbox.run_spec("a", &["request.extra_body={dimensions: 2}"]).assert_exit_code(SUCCESS);
    let output = sandbox.run_spec("b", &["request.extra_body={dimensions: 64}"]).assert_exit_code(FAILED);
    assert_contains(&output.stdout, "the vectors have 2 numbers, and `dimensions` asked for 64");
}

#[test]
fn a_large_batch_does_not_hide_one_truncated_input() {
    let server = MockServer::openai(|request| {
        let results: Vec<Value> = (0..20).map(|index| json!({"index": index, "embedding": [0.5]})).collect();
        let tokens = inputs(request).concat().len() - 10;
        Response::json(200, &json!({"data": results, "usage": {"prompt_tokens": tokens}}))
    });
    let overrides = ["request.batch_size=20", "gates=[{metric: inputs_per_s, at_least: 0.001}]"];
    sandbox(&server)
        .run_spec("a", &overrides)
        .assert_exit_code(INCONCLUSIVE)
        .assert_stdout_contains("230 tokens for 240");
}
