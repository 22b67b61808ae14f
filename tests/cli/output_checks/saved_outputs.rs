//! Tests `run --save-outputs`, in single runs, sweeps and shards.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::{Value, json};

use super::harness::{reply, sandbox_asking, scripted_server};
use crate::{
    mock_server::MockServer,
    support::{
        Sandbox, assert_contains, assert_not_contains,
        exit_code::{BAD_INPUT, SUCCESS},
        pluck,
    },
};

const SAVE_INTO_OUT: [&str; 3] = ["--out", "out", "--save-outputs"];

/// Returns the saved lines, which must fit their schema and be those of the measured records, in order.
fn outputs_of(sandbox: &Sandbox, results: &str) -> Vec<Value> {
    let outputs = sandbox.read_json_lines(&format!("{results}/outputs.jsonl"));
    let schema = sandbox.run(&["schema", "output"]).json();
    outputs.iter().for_each(|line| jsonschema::validate(&schema, line).unwrap());

    let key =
        |line: &Value| ["case", "variant", "point", "repeat", "entry", "turn", "checks"].map(|name| line[name].clone());
    let records = sandbox.records(results);
    let measured = records.iter().filter(|record| record["phase"] == "measured");
    assert_eq!(Vec::from_iter(outputs.iter().map(key)), Vec::from_iter(measured.map(key)));
    outputs
}

#[test]
fn each_measured_reply_is_saved_with_its_parts_and_without_secrets() {
    let server = MockServer::openai(|request| {
        let key = &request.headers["authorization"];
        reply(request, json!({"reasoning_content": "Hm", "content": format!("With {key}, 1,000.")}), "stop")
    });
    let mut sandbox = sandbox_asking(&server.url, &["any"; 2]);
    sandbox.set_env("KEY", "sk-VerySecretWord");
    let overrides = ["target.api_key_env=KEY", "load={requests: 1, warmup: 1}"];
    sandbox.run_spec_with_flags(&SAVE_INTO_OUT, &overrides).assert_exit_code(SUCCESS);

    let [line] = &outputs_of(&sandbox, "out")[..] else { panic!("the warm-up is not saved") };
    assert_contains(line["text"].as_str().unwrap(), ", 1,000.");
    assert_not_contains(&line.to_string(), "VerySecretWord");
    let fields = ["reasoning", "finish_reason", "expected_answer", "extracted_answer"].map(|name| &line[name]);
    assert_eq!(json!(fields), json!(["Hm", "stop", "1000", "1000"]));

    sandbox.write("taken/outputs.jsonl", "mine");
    sandbox
        .run_spec_with_flags(&["--out", "taken", "--save-outputs"], &[])
        .assert_error(BAD_INPUT, &["never overwritten"]);
}

#[test]
fn the_turns_of_sessions_are_saved_without_any_check() {
    let sandbox = sandbox_asking(&scripted_server().url, &[]);
    let source = "source={kind: random, turns: 2, input_tokens: 9, output_tokens: 2}";
    let overrides = ["checks=null", source, "load={sessions: 1, warmup: 0}"];
    sandbox.run_spec_with_flags(&SAVE_INTO_OUT, &overrides).assert_exit_code(SUCCESS);
    assert_eq!(pluck(&outputs_of(&sandbox, "out").into(), "/text"), json!(["It is 7.", "It is 7."]));
}

#[test]
fn a_resumed_sweep_goes_on_saving_and_keeps_nothing_of_an_unfinished_point() {
    let sandbox = sandbox_asking(&scripted_server().url, &["right", "wrong"]);
    let sweep = "sweep={source.output_tokens: [5, 6]}";
    sandbox.run_spec_with_flags(&SAVE_INTO_OUT, &[sweep]).assert_exit_code(SUCCESS);
    for file in ["out/records.jsonl", "out/outputs.jsonl"] {
        let text = sandbox.read(file);
        sandbox.write(file, &text[..text.len() - 20]);
    }
    sandbox.run(&["run", "--resume", "out"]).assert_exit_code(SUCCESS);
    assert_eq!(outputs_of(&sandbox, "out").len(), 4);
    assert_eq!(pluck(&sandbox.summary("out")["cases"], "/metrics/accuracy"), json!([0.5, 0.5]));

    sandbox.run_spec("unsaved", &[sweep]).assert_exit_code(SUCCESS);
    sandbox.run(&["run", "--resume", "unsaved", "--save-outputs"]).assert_error(BAD_INPUT, &["started without"]);
}

#[test]
fn merge_joins_the_outputs_and_the_checks_of_its_shards() {
    let sandbox = sandbox_asking(&scripted_server().url, &["right", "wrong", "right", "right"]);
    let start_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().to_string();
    for shard in ["0/2", "1/2"] {
        let flags =
            ["--out", "s{shard}", "--shard", shard, "--start-at", &start_at, "--shard-gap", "100ms", "--save-outputs"];
        sandbox.run_spec_with_flags(&flags, &["load.concurrency=2"]).assert_exit_code(SUCCESS);
    }
    sandbox.run(&["merge", "s1", "s0", "--out", "all"]).assert_exit_code(SUCCESS);
    assert_eq!(outputs_of(&sandbox, "all").len(), 4);
    assert_eq!(sandbox.summary("all")["cases"][0]["metrics"]["accuracy"], 0.75);

    std::fs::remove_file(sandbox.path("s1/outputs.jsonl")).unwrap();
    let partial = sandbox.run(&["merge", "s0", "s1", "--out", "partial"]);
    assert_contains(&(partial.stdout + &partial.stderr), "shard 1: it saved no outputs");
}
