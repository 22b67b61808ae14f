//! One population against several targets.

use serde_json::{Value, json};

use crate::{
    remote::against,
    server::{Response, Server, complete},
    support::{Sandbox, assert_conforms},
};

fn column(summary: &Value, pointer: &str) -> Value {
    summary["cases"].as_array().unwrap().iter().map(|case| case.pointer(pointer).unwrap().clone()).collect()
}

#[test]
fn variants_take_turns_on_the_same_requests_and_a_wrong_answer_shows() {
    let count = std::sync::atomic::AtomicUsize::new(0);
    let right = Server::openai(complete);
    let wrong = Server::openai(move |request| match count.fetch_add(1, std::sync::atomic::Ordering::SeqCst) % 4 {
        0 => Response::events([json!({"choices": [{"text": "yyy", "finish_reason": "length"}]})]),
        _ => complete(request),
    });
    let sandbox = against(&right.url);
    let variants = format!("variants={{old: {{}}, new: {{target.url: '{}'}}}}", wrong.url);
    let gates = "gates=[{metric: output_match, at_least: 0.9}, {metric: output_tokens.mean, max_regression: 1%}]";
    let ran = sandbox.run_spec("out", &[&variants, gates, "load.repeats=4"]).exits(1);
    assert!(ran.stdout.contains("75%") && !ran.stderr.contains("warm it"), "{}{}", ran.stdout, ran.stderr);

    let mut turns: Vec<_> = sandbox.lines("out/records.jsonl").iter().map(|record| record["variant"].clone()).collect();
    turns = turns.into_iter().step_by(4).collect();
    assert_eq!(turns, ["old", "new", "new", "old", "old", "new", "new", "old"]);
    let bodies = |server: &Server| server.posts().into_iter().map(|post| post.body).collect::<Vec<_>>();
    assert_eq!((bodies(&right), bodies(&wrong).len()), (bodies(&wrong), 16));
    let summary = sandbox.json("out/summary.json");
    assert_conforms("summary", &summary);
    assert_eq!(column(&summary, "/metrics/output_match"), json!([null, 0.75]));
    let gates: Vec<_> =
        summary["gates"].as_array().unwrap().iter().map(|gate| json!([gate["variant"], gate["verdict"]])).collect();
    assert_eq!(gates, [json!(["new", "fail"]), json!(["new", "pass"])]);
    assert_eq!(sandbox.run(&["report", "out", "--json"]).exits(1).json(), summary);
    let again = sandbox.run(&["run", "out/spec.yaml", "--out", "again", "--json"]).exits(1).json();
    assert_eq!([&again["population"], &again["variants"]], [&summary["population"], &summary["variants"]]);
}

#[test]
fn variants_on_one_server_have_its_cache_reset_between_them_or_are_warned() {
    let server = Server::openai(|request| match &*request.path {
        "/flush_cache" => Response::json(200, &json!({})),
        _ => complete(request),
    });
    let sandbox = against(&server.url);
    let variants = format!("variants={{a: {{}}, b: {{target.url: '{}/v1'}}}}", server.url);
    sandbox.run_spec("shared", &[&variants, "cache=uncontrolled"]).exits(0);
    let warnings = column(&sandbox.json("shared/summary.json"), "/warnings").to_string();
    assert!(warnings.contains("the same prompts to the same server"), "{warnings}");

    let ran = sandbox.run_spec("reset", &[&variants, "target.server=sglang"]).exits(0);
    let is_reset: Vec<bool> = server.posts().iter().map(|post| post.path == "/flush_cache").collect();
    assert!(is_reset.ends_with(&[true, false, false, false, false].repeat(2)) && !ran.stderr.contains("warm it"));
}

#[test]
fn engines_with_other_settings_are_compared_and_a_bad_one_is_named_before_the_run() {
    let sandbox = Sandbox::new().with_model();
    sandbox.write(
        "spec.yaml",
        "target: {kind: embedded, model_path: model, tokenizer_path: bytes, adapter: cpu}
source: {kind: random, input_tokens: 24, output_tokens: 16}
load: {requests: 6, repeats: 2}
variants: {plain: {}, same: {target.max_batch: 2}, nf4: {target.quant: all, target.quant_type: nf4}}",
    );
    sandbox.run_spec("out", &[]).exits(0);
    let summary = sandbox.json("out/summary.json");
    let (matches, bytes) = (column(&summary, "/metrics/output_match"), |at: usize| {
        summary["variants"][at]["target"]["loaded"]["weight_bytes"].as_u64()
    });
    assert!(matches[1] == 1.0 && matches[2].as_f64().unwrap() < 1.0 && bytes(2) < bytes(0), "{matches}");
    assert_eq!(sandbox.run(&["run", "spec.yaml", "--dry-run", "--json"]).exits(0).json()["variants"][2]["name"], "nf4");
    sandbox.run_spec("short", &["variants.same.target.max_context=32"]).refuses(2, &["variant `same`"]);
    assert!(!sandbox.path("short").exists());
}

#[test]
fn each_variants_header_is_hidden_when_quoted_and_gets_a_variable_of_its_own() {
    let server = Server::openai(|_| Response::whole(500, "text/plain", r#"##[error] {"got": "se\"cret\/one"}"#));
    let sandbox = against(&server.url);
    let variants = "variants={a: {}, b-1: {target.headers.x: second}, b.1: {target.headers.x: third}}";
    let ran = sandbox.run_spec("out", &["target.headers.x=se\"cret/one", variants, "name=::error::x"]).exits(1);
    let mut first = sandbox.lines("out/records.jsonl").into_iter().filter(|record| record["variant"] == "a");
    assert!(first.next().unwrap()["error"]["message"].as_str().unwrap().contains("[hidden]"));
    let saved = sandbox.read("out/spec.yaml");
    assert!(saved.contains("${INFERLAB_HEADER_B_1_X}") && saved.contains("${INFERLAB_HEADER_B_1_X_}"), "{saved}");
    assert!(!ran.stdout.contains("##[") && !ran.stdout.lines().any(|line| line.starts_with("::")), "{}", ran.stdout);
}
