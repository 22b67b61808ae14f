//! Tests traffic classes and groups of prefixes from the spec to the verdict.

use std::{
    collections::HashSet,
    time::{SystemTime, UNIX_EPOCH},
};

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        Sandbox, assert_contains,
        exit_code::{BAD_INPUT, FAILED, INCONCLUSIVE, SUCCESS},
        sandbox_targeting, sha256,
    },
};

const CLASSES: &str = "\
source:
  kind: classes
  classes:
    chat:
      weight: 2
      source: {kind: random, input_tokens: 12, output_tokens: 3, shared_system_content: {tokens: 6, groups: 2}}
      slo: {ttft_ms: 50}
    batch:
      source: {kind: random, input_tokens: 40, output_tokens: 3}
";

fn start_server() -> MockServer {
    MockServer::start(|request| match &*request.method {
        "POST" => completion_response(request),
        _ if request.path.ends_with("/v1/models") => {
            Response::json(200, &json!({"data": [{"id": "m"}, {"id": "lora"}]}))
        }
        _ => Response::text(404, "not found"),
    })
}

fn sandbox_with_classes(url: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write(
        "spec.yaml",
        format!("tokenizer: bytes\ntarget: {{kind: openai, url: '{url}'}}\nload: {{requests: 12}}\n{CLASSES}"),
    );
    sandbox
}

fn group<'a>(summary: &'a Value, dimension: &str, value: &str) -> &'a Value {
    let groups = summary["cases"][0]["breakdowns"][dimension].as_array().unwrap();
    groups.iter().find(|group| group["value"] == value).unwrap()
}

fn bodies(server: &MockServer) -> Vec<Value> {
    server.posts().iter().map(|request| request.json()).collect()
}

#[test]
fn each_request_is_held_to_the_slo_of_its_class_or_else_the_specs() {
    let sandbox = sandbox_with_classes(&start_server().url);
    let gates = "gates=[{metric: good_ratio, at_least: 0.9, where: {class: batch}}]";
    for (out, slo, gates) in [("loose", "slo={ttft_ms: 500}", gates), ("none", "slo=null", "gates=[]")] {
        sandbox.run_spec(out, &[slo, gates]);
        sandbox.overwrite_timings(out, &[100]);
        let summary = sandbox.run(&["report", out, "--json"]).assert_exit_code(SUCCESS).json();
        assert_eq!(group(&summary, "class", "chat")["metrics"]["good_ratio"], 0.0);
        assert_eq!(group(&summary, "class", "batch")["metrics"]["good_ratio"], 1.0);
        let batch_share = group(&summary, "class", "batch")["requests"]["ok"].as_f64().unwrap() / 12.0;
        assert!((summary["cases"][0]["metrics"]["good_ratio"].as_f64().unwrap() - batch_share).abs() < 1e-9);
    }
    sandbox.overwrite_timings("loose", &[600]);
    sandbox.run(&["report", "loose"]).assert_exit_code(FAILED).assert_stdout_contains("class=batch");
}

#[test]
fn good_ratio_is_not_compared_with_a_baseline_whose_class_had_another_slo() {
    let sandbox = sandbox_with_classes(&start_server().url);
    for (out, limit_ms) in [("base", 500), ("new", 900)] {
        sandbox.run_spec(out, &[&format!("source.classes.chat.slo.ttft_ms={limit_ms}")]).assert_exit_code(SUCCESS);
        sandbox.overwrite_timings(out, &[100]);
    }
    let output = sandbox.run(&["compare", "base", "new", "--max-regression", "good_ratio=5%"]);
    output.assert_exit_code(INCONCLUSIVE).assert_stdout_contains("the baseline has another `slo`");
}

#[test]
fn a_class_sends_its_own_request_and_model_and_its_frozen_file_sends_the_same() {
    let server = start_server();
    let sandbox = sandbox_with_classes(&server.url);
    let own = "      request: {temperature: 0.5, stop: END, extra_body: {priority: 9}}\n      model: lora\n";
    let shared = "request: {temperature: 0.1, top_p: 0.9}\ncache: uncontrolled\n";
    sandbox.write("spec.yaml", sandbox.read("spec.yaml") + own + shared);
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    let sent = bodies(&server);
    for body in &sent {
        let fields = json!([body["model"], body["temperature"], body["top_p"], body["stop"], body["priority"]]);
        let is_batch = body["prompt"].is_string();
        assert_eq!(
            fields,
            if is_batch { json!(["lora", 0.5, 0.9, ["END"], 9]) } else { json!(["m", 0.1, 0.9, null, null]) }
        );
    }
    let summary = sandbox.summary("out");
    assert_eq!(group(&summary, "model", "lora")["requests"], group(&summary, "class", "batch")["requests"]);

    let frozen = sandbox.run(&["freeze", "spec.yaml", "-o", "frozen.jsonl"]).assert_exit_code(SUCCESS);
    assert_eq!(summary["population"]["sha256"], sha256(sandbox.read("frozen.jsonl")));
    let target = format!("tokenizer: bytes\ntarget: {{kind: openai, url: '{}'}}\n", server.url);
    sandbox.write("spec.yaml", target + shared + &frozen.stdout);
    sandbox
        .run_spec("replayed", &["gates=[{metric: error_rate, at_most: 0, where: {class: chat}}]"])
        .assert_exit_code(SUCCESS);
    let replayed = sandbox.summary("replayed");
    assert_eq!(replayed["population"]["sha256"], summary["population"]["sha256"]);
    assert_eq!(replayed["class_slos"], json!({"chat": {"ttft_ms": 50.0}}));
    assert_eq!(group(&replayed, "class", "chat")["requests"], group(&summary, "class", "chat")["requests"]);
    assert_eq!(bodies(&server)[12..], sent);

    let misspelt = sandbox.run_spec("bad", &["gates=[{metric: error_rate, at_most: 0, where: {class: caht}}]"]);
    misspelt.assert_error(BAD_INPUT, &["no measured request has the class `caht`", "chat"]);
    let unknown = sandbox.run_spec("bad", &["source.classes.other.slo.ttft_ms=1"]);
    unknown.assert_error(BAD_INPUT, &["no row that is sent has the class `other`"]);
}

#[test]
fn a_class_of_sessions_runs_beside_single_requests_and_is_frozen_with_them() {
    let server = start_server();
    let sandbox = sandbox_with_classes(&server.url);
    let own = "      slo: {ttft_ms: 50}\n      request: {temperature: 0.5}\n      model: lora\n";
    let spec =
        sandbox.read("spec.yaml").replace("      slo: {ttft_ms: 50}\n", own).replace("requests: 12", "sessions: 9");
    sandbox.write("spec.yaml", spec.replace("input_tokens: 12,", "turns: 3, input_tokens: 12,"));
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);

    let records = sandbox.records("out");
    let turns = records.iter().filter(|record| record["class"] == "chat").count();
    assert!(turns > 0 && records.iter().all(|record| (record["class"] == "chat") == record["turn"].is_u64()));
    assert_eq!(turns / 3 + (records.len() - turns), 9);
    let chats: Vec<Value> = bodies(&server).into_iter().filter(|body| body["messages"].is_array()).collect();
    assert_eq!(chats.len(), turns);
    assert!(chats.iter().all(|body| body["temperature"] == 0.5 && body["model"] == "lora"));

    sandbox.run_spec("replayed", &["source={kind: replay, path: out/population.jsonl}"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.read("replayed/population.jsonl"), sandbox.read("out/population.jsonl"));
}

#[test]
fn the_file_of_a_class_is_found_beside_its_spec_and_pinned() {
    let sandbox = sandbox_with_classes(&start_server().url);
    let rows: String = (0..12).map(|row| format!("{{\"prompt\": \"row {row}\", \"output_tokens\": 2}}\n")).collect();
    sandbox.write("specs/rows.jsonl", &rows);
    let random = "{kind: random, input_tokens: 40, output_tokens: 3}";
    sandbox.write("specs/spec.yaml", sandbox.read("spec.yaml").replace(random, "{kind: replay, path: rows.jsonl}"));
    sandbox.run(&["run", "specs/spec.yaml", "--out", "out"]).assert_exit_code(SUCCESS);
    assert_contains(&sandbox.read("out/spec.yaml"), &sha256(&rows));

    let overwrite = sandbox.run(&["freeze", "specs/spec.yaml", "-o", "specs/rows.jsonl"]);
    overwrite.assert_error(BAD_INPUT, &["would be lost"]);
    sandbox.write("specs/rows.jsonl", rows.replace("row", "line"));
    sandbox.run(&["run", "out/spec.yaml", "--out", "again"]).assert_error(BAD_INPUT, &["class `batch`", "rows.jsonl"]);
}

#[test]
fn a_mistake_in_a_class_is_named_at_its_place() {
    let server = start_server();
    let sandbox = sandbox_with_classes(&server.url);
    let nested = "{kind: classes, classes: {x: {source: {kind: random, input_tokens: 1, output_tokens: 1}}}}";
    let mistakes = [
        ("source.classes.batch.request.stream=false", "`stream` cannot differ by class"),
        ("source.classes.batch.request.extra_body.max_tokens=3", "`extra_body` cannot set `max_tokens`"),
        ("source.classes.batch.request.extra_body.cache_salt=x", "`cache_salt` cannot differ by class"),
        ("source.classes.batch.source.output_tokens=null", "`output_tokens` is missing"),
        ("source.classes.batch.source.input_tokens={min: 9, max: 2}", "in class `batch`, min is 9"),
        (&format!("source.classes.batch.source={nested}"), "a class cannot have classes of its own"),
        ("source.classes.batch.source.images={width: 8, height: 8}", "a class cannot have `images`"),
        ("source.classes.batch.slo={}", "`slo` has no limit"),
        ("source.classes.batch.model=other", "does not list the model `other`"),
        ("source.classes={}", "there are 0 classes"),
        ("prompt=flat", "`shared_system_content` needs messages"),
        ("load={trace: {}}", "classes are drawn by weight"),
        ("gates=[{metric: error_rate, at_most: 0, where: {class: chats}}]", "did you mean `chat`?"),
        ("gates=[{metric: good_ratio, at_least: 1, where: {class: batch}}]", "class `batch` has none"),
    ];
    for (mistake, expected) in mistakes {
        sandbox.run_spec("out", &[mistake]).assert_error(BAD_INPUT, &[expected]);
    }
    assert!(server.posts().is_empty());
}

#[test]
fn each_group_of_each_class_is_primed_on_the_embedded_engine() {
    let mut sandbox = sandbox_with_classes("unused").with_tiny_llama();
    sandbox.set_env("VK_DRIVER_FILES", "none.json");
    sandbox.set_env("VK_ICD_FILENAMES", "none.json");
    let source = "source={kind: random, input_tokens: 40, output_tokens: 1, prefix_sharing: {shared_prefix_tokens: 32, groups: 2}}";
    let sources = ["chat", "batch"].map(|name| format!("source.classes.{name}.{source}"));
    let target = "target={kind: embedded, model_path: model, tokenizer_path: bytes}";
    let overrides = [target, &sources[0], &sources[1], "source.classes.batch.request.top_k=2", "cache=primed"];
    sandbox.run_spec("out", &overrides).assert_exit_code(SUCCESS);

    let (primers, measured): (Vec<Value>, Vec<Value>) =
        sandbox.records("out").into_iter().partition(|record| record["phase"] == "primer");
    assert_eq!(primers.len(), 4);
    assert!(measured.iter().all(|record| record["cached_tokens"].as_u64() >= Some(16)), "{measured:?}");
}

#[test]
fn a_replay_is_checked_against_its_number_of_groups() {
    let server = start_server();
    let sandbox = sandbox_targeting(&server.url);
    let sharing = |groups: u32| format!("source.prefix_sharing={{shared_prefix_tokens: 8, groups: {groups}}}");
    sandbox.run_spec("out", &[&sharing(3), "load.requests=9"]).assert_exit_code(SUCCESS);
    let prefixes: HashSet<String> =
        bodies(&server).iter().map(|body| body["prompt"].as_str().unwrap()[..8].into()).collect();
    assert_eq!(prefixes.len(), 3);

    let replay = "source={kind: replay, path: out/population.jsonl}";
    sandbox.run_spec("three", &[replay, &sharing(3), "load=null"]).assert_exit_code(SUCCESS);
    let too_few = sandbox.run_spec("two", &[replay, &sharing(2), "load=null"]);
    too_few.assert_error(BAD_INPUT, &["declares 8 in one of 2 `groups`"]);
}

#[test]
fn merged_shards_hold_each_class_to_its_slo_and_must_agree_on_it() {
    let sandbox = sandbox_with_classes(&start_server().url);
    let start_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().to_string();
    for (out, shard, limit_ms) in [("first", "0/2", 50), ("second", "1/2", 50), ("other", "1/2", 500)] {
        let slo = format!("source.classes.chat.slo.ttft_ms={limit_ms}");
        let flags = ["--out", out, "--shard", shard, "--start-at", &start_at];
        sandbox.run_spec_with_flags(&flags, &[&slo, "load.concurrency=2"]).assert_exit_code(SUCCESS);
        sandbox.overwrite_timings(out, &[100]);
    }
    sandbox.run(&["merge", "first", "second", "--out", "merged"]).assert_exit_code(SUCCESS);
    let summary = sandbox.summary("merged");
    assert_eq!(group(&summary, "class", "chat")["metrics"]["good_ratio"], 0.0);
    assert_eq!(group(&summary, "class", "batch")["metrics"]["good_ratio"], 1.0);
    sandbox.run(&["merge", "first", "other", "--out", "mixed"]).assert_error(BAD_INPUT, &["`slo`"]);
}
