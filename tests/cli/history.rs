//! Tests `run --tag`, and `inferlab history` on the folders that runs write.

use std::{
    fs,
    time::{SystemTime, UNIX_EPOCH},
};

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, completion_response},
    support::{
        Sandbox, assert_contains, assert_not_contains,
        exit_code::{BAD_INPUT, SUCCESS},
        pluck, sandbox_targeting,
    },
};

/// Runs the spec into `runs/<name>` with the tag `commit=<name>`, and gives it a known time to the first token.
fn add_run(sandbox: &Sandbox, name: &str, ttft_ms: u64, overrides: &[&str]) {
    let out = format!("runs/{name}");
    let flags = ["--out", &out, "--tag", &format!("commit={name}")];
    sandbox.run_spec_with_flags(&flags, overrides).assert_exit_code(SUCCESS);
    sandbox.overwrite_timings(&out, &[ttft_ms; 3]);
    sandbox.run(&["report", &out]).assert_exit_code(SUCCESS);
}

fn history_json(sandbox: &Sandbox, flags: &[&str]) -> Value {
    let history = sandbox.run(&[&["history", "runs", "--json"], flags].concat()).assert_exit_code(SUCCESS).json();
    let schema = sandbox.run(&["schema", "history"]).json();
    jsonschema::validate(&schema, &history).unwrap();
    history
}

#[test]
fn tags_are_kept_without_secrets_and_shown_in_the_reports() {
    let server = MockServer::openai(completion_response);
    let mut sandbox = sandbox_targeting(&server.url);
    sandbox.set_env("MY_KEY", "sk-very-secret-1");
    let tags = ["commit=4f2a", "note=<b>a=b</b> sk-very-secret-1", "hf_token=other-secret", "empty="];
    let expected = json!({"commit": "4f2a", "empty": "", "hf_token": "[hidden]", "note": "<b>a=b</b> [hidden]"});

    for (out, sweep) in [("run", "sweep=null"), ("sweep", "sweep={source.output_tokens: [2, 3]}")] {
        let flags = Vec::from_iter(tags.into_iter().flat_map(|tag| ["--tag", tag]).chain(["--out", out]));
        let output = sandbox.run_spec_with_flags(&flags, &["target.api_key_env=MY_KEY", sweep]);
        output.assert_exit_code(SUCCESS);
        assert_eq!(sandbox.summary(out)["tags"], expected);
        assert_eq!(sandbox.run(&["report", out, "--json"]).json()["tags"], expected);
        assert_not_contains(&sandbox.read(&format!("{out}/run.json")), "-secret");
        let page = sandbox.read(&format!("{out}/report.html"));
        assert_contains(&page, "tag commit");
        assert_not_contains(&page, "<b>a=b");
    }
}

#[test]
fn bad_and_repeated_tags_are_refused() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let run = |flags: &[&str]| sandbox.run_spec_with_flags(flags, &[]);
    run(&["--tag", "commit"]).assert_error(BAD_INPUT, &["has no `=`"]);
    run(&["--tag", "my key=1"]).assert_error(BAD_INPUT, &["`my key` cannot be a key"]);
    run(&["--tag", "=1"]).assert_error(BAD_INPUT, &["cannot be a key"]);
    run(&["--tag", "a=1", "--tag", "a=2"]).assert_error(BAD_INPUT, &["`a` is given twice"]);
    assert!(server.requests().is_empty());
}

#[test]
fn a_resumed_sweep_keeps_its_tags() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let flags = ["--out", "out", "--tag", "commit=4f2a"];
    sandbox.run_spec_with_flags(&flags, &["sweep={source.output_tokens: [2, 3]}"]).assert_exit_code(SUCCESS);
    // Without their records, all points count as unfinished.
    sandbox.write("out/records.jsonl", "");

    sandbox.run(&["run", "--resume", "out", "--tag", "a=1"]).assert_error(BAD_INPUT, &["keeps the tags"]);
    sandbox.run(&["run", "--resume", "out"]).assert_exit_code(SUCCESS).assert_stderr_contains("0 of 2 points");
    assert_eq!(sandbox.summary("out")["tags"], json!({"commit": "4f2a"}));
}

#[test]
fn a_merge_has_the_tags_of_all_shards_and_only_it_enters_a_history() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let start = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().to_string();
    for (shard, host) in [("0/2", "host=a"), ("1/2", "host=b")] {
        let flags = ["--out", "runs/shard{shard}", "--shard", shard, "--start-at", &start, "--shard-gap", "10ms"];
        let flags = [&flags[..], &["--tag", host, "--tag", "commit=4f2a"]].concat();
        sandbox.run_spec_with_flags(&flags, &["load.concurrency=2"]).assert_exit_code(SUCCESS);
    }
    sandbox.run(&["merge", "runs/shard0", "runs/shard1", "--out", "runs/all"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("runs/all")["tags"], json!({"commit": "4f2a", "host": "a, b"}));

    let reasons = pluck(&history_json(&sandbox, &[])["runs"], "/set_apart");
    assert_eq!(reasons, json!([null, "it is a single shard", "it is a single shard"]));
}

#[test]
fn a_step_is_named_with_the_tags_around_it() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    // The order of the names is not that of the starts, and the number of repeats does not matter.
    for (name, ttft_ms, repeats) in [("z", 100, 1), ("y", 100, 2), ("x", 100, 3), ("w #1", 120, 2), ("v", 120, 1)] {
        add_run(&sandbox, name, ttft_ms, &[&format!("load.repeats={repeats}")]);
    }
    add_run(&sandbox, "other", 900, &["source.input_tokens=20"]);

    let history = history_json(&sandbox, &["--metric", "ttft_ms.p50"]);
    assert_eq!(pluck(&history["runs"], "/tags/commit"), json!(["z", "y", "x", "w #1", "v", "other"]));
    assert_contains(history["runs"][5]["set_apart"].as_str().unwrap(), "it sent other requests");
    assert_eq!(pluck(&history["changes"], "/metric"), json!(["ttft_ms.p50"]));
    let change = &history["changes"][0];
    assert!(change["folder"].as_str().unwrap().ends_with("w #1"));
    assert_eq!(change["case"], "c1");
    assert_eq!(change["effect"], "worse");
    assert!((change["change"].as_f64().unwrap() - 0.2).abs() < 0.005, "{change}");

    let output = sandbox.run(&["history", "runs"]).assert_exit_code(SUCCESS);
    output
        .assert_stdout_contains("commit=x")
        .assert_stdout_contains("commit=w #1")
        .assert_stdout_contains("1 run set apart");
    let page = sandbox.read("runs/history.html").replace("&#x2f;", "/");
    assert_contains(&page, r#"<a href="w%20%231/report.html">w #1</a>"#);
}

#[test]
fn damaged_folders_and_copies_are_named_and_passed_over() {
    let sandbox = Sandbox::new();
    sandbox.copy_fixtures("format-1/results", "runs/a");
    sandbox.copy_fixtures("format-1/results", "runs/copy");
    sandbox.write("runs/damaged/run.json", "{");
    let output = sandbox.run(&["history", "runs"]).assert_exit_code(SUCCESS);
    output.assert_stderr_contains("damaged is passed over").assert_stderr_contains("it is a copy of");

    // The records take the place of a damaged summary.
    sandbox.write("runs/a/summary.json", "{");
    fs::remove_dir_all(sandbox.path("runs/copy")).unwrap();
    let history = history_json(&sandbox, &["--metric", "ttft_ms.p50"]);
    assert_eq!(pluck(&history["runs"], "/tags"), json!([{}]));
    assert_eq!(pluck(&history["series"], "/variant"), json!(["current", "slower"]));
    assert_eq!(history["passed_over"].as_array().unwrap().len(), 1);
}

#[test]
fn each_point_of_a_sweep_is_a_series_and_another_point_may_be_added() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("runs/a", &["sweep={source.output_tokens: [2, 3]}"]).assert_exit_code(SUCCESS);
    sandbox.run_spec("runs/b", &["sweep={source.output_tokens: [2, 3, 4]}"]).assert_exit_code(SUCCESS);

    let history = history_json(&sandbox, &["--metric", "error_rate"]);
    assert_eq!(history["histories"][0]["runs"], json!([0, 1]));
    assert_eq!(pluck(&history["series"], "/point/source.output_tokens"), json!([2, 3, 4]));
}

#[test]
fn a_folder_without_runs_and_an_unknown_metric_are_errors() {
    let sandbox = Sandbox::new();
    sandbox.write("runs/notes.txt", "");
    sandbox.run(&["history", "runs"]).assert_error(BAD_INPUT, &["runs has no runs"]);
    sandbox.run(&["history", "missing"]).assert_error(BAD_INPUT, &["missing: it does not exist"]);
    sandbox.run(&["history", "runs", "--metric", "eror_rate"]).assert_error(BAD_INPUT, &["did you mean `error_rate`"]);
    assert!(!sandbox.path("runs/history.html").exists());
}
