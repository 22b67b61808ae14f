//! Tests the `accuracy` check: its counts, its gates, and where its answers come from.

use serde_json::{Value, json};

use super::harness::{sandbox_asking, scripted_server, write_rows};
use crate::support::{
    assert_contains, assert_not_contains,
    exit_code::{BAD_INPUT, FAILED, INCONCLUSIVE, SUCCESS},
    pluck,
};

#[test]
fn replies_that_were_cut_off_or_failed_count_against_the_share_in_every_report() {
    let server = scripted_server();
    let sandbox = sandbox_asking(&server.url, &["right", "cut", "muse", "fail", "right"]);
    for (out, stream) in [("streamed", "request.stream=true"), ("whole", "request.stream=false")] {
        let output = sandbox.run_spec(out, &[stream]).assert_exit_code(FAILED);
        assert_contains(&output.stdout, "40% (1 cut off)");
        let summary = sandbox.summary(out);
        let case = &summary["cases"][0];
        assert_eq!(case["metrics"]["accuracy"], 0.4);
        let counts = json!({"checked": 5, "passed": 2, "wrong": 1, "cut_off": 1, "no_reply": 1});
        assert_eq!(case["checks"], json!({"accuracy": counts}));
        assert_eq!(sandbox.run(&["report", out, "--json"]).json(), summary);
    }
    for file in ["streamed/report.html", "streamed/report.md"] {
        assert_contains(&sandbox.read(file).replace('\\', ""), "40% (1 cut off)");
    }
    assert_contains(&sandbox.read("streamed/summary.csv"), ",5,1,,,0.4,\n");
    assert!(!sandbox.path("streamed/outputs.jsonl").exists());
    assert_not_contains(&sandbox.read("streamed/records.jsonl"), "It is");

    for body in server.posts().iter().map(|request| request.json()) {
        assert_eq!(body["ignore_eos"], Value::Null);
        assert_eq!(body["max_completion_tokens"].as_u64().or(body["max_tokens"].as_u64()), Some(1024));
    }
}

#[test]
fn short_replies_raise_no_doubt_and_a_wrong_variant_fails_its_gates() {
    let sandbox = sandbox_asking(&scripted_server().url, &["right", "right", "right", "wrong"]);
    let gates = "gates=[{metric: accuracy, at_least: 0.75, max_regression: 5%}]";
    let variants = "variants={a: {}, b: {}, c: {request.extra_body: {broken: true}}}";
    let output = sandbox.run_spec("out", &[gates, variants, "load.repeats=2"]).assert_exit_code(FAILED);
    assert_not_contains(&(output.stdout + &output.stderr), "shorter than asked");

    let summary = sandbox.summary("out");
    // Eight equal answers are too few to show that under 5% of them would differ.
    assert_eq!(pluck(&summary["gates"], "/verdict"), json!(["pass", "pass", "inconclusive", "fail", "fail"]));
    assert_eq!(pluck(&summary["cases"][0]["repeats"], "/metrics/accuracy"), json!([0.75, 0.75]));
    let comparisons = summary["comparisons"].as_array().unwrap();
    assert!(comparisons.iter().any(|comparison| comparison["metric"] == "accuracy" && comparison["change"] == -1.0));
}

#[test]
fn a_reference_whose_share_failures_lowered_passes_no_regression_gate() {
    let mut words = vec!["right"; 24];
    words.push("fail");
    let sandbox = sandbox_asking(&scripted_server().url, &words);
    let gates = "gates=[{metric: accuracy, max_regression: 1%}, {metric: error_rate, at_most: 0.1}]";
    let output = sandbox.run_spec("out", &[gates, "variants={a: {}, b: {}}"]).assert_exit_code(INCONCLUSIVE);
    assert_contains(&output.stdout, "1 of 25 checked requests had no reply");
}

#[test]
fn a_reference_without_a_right_answer_passes_no_regression_gate() {
    let sandbox = sandbox_asking(&scripted_server().url, &["wrong", "wrong"]);
    let overrides = ["gates=[{metric: accuracy, max_regression: 5%}]", "variants={a: {}, b: {}}"];
    sandbox.run_spec("out", &overrides).assert_exit_code(INCONCLUSIVE).assert_stdout_contains("none of 2 checked");
}

#[test]
fn repeats_with_other_questions_of_one_length_are_compared_in_pairs() {
    let words = [["right"; 90], ["right"; 90], ["wrong"; 90]].concat();
    let sandbox = sandbox_asking(&scripted_server().url, &words);
    let gate = "gates=[{metric: accuracy, max_regression: 2%}]";
    let overrides = [gate, "variants={a: {}, b: {}}", "cache=fresh", "load={requests: 90, repeats: 3, concurrency: 4}"];
    sandbox.run_spec("out", &overrides).assert_exit_code(SUCCESS);
}

#[test]
fn an_unclear_answer_and_a_misspelt_column_are_named() {
    let sandbox = sandbox_asking(&scripted_server().url, &["right"]);
    sandbox.write("sums.csv", "prompt;label\nright;0,25\n");
    for (column, message) in [("label", "last number is unclear"), ("lable", "has an answer in `lable`")] {
        let answer = format!("expected_answer: {{column: {column}, compare: last_number}}");
        let source = format!("source={{kind: dataset, path: sums.csv, {answer}}}");
        sandbox.run_spec("out", &[&source]).assert_error(BAD_INPUT, &[message]);
    }
}

#[test]
fn a_frozen_population_keeps_its_answers_only_if_the_check_was_on() {
    let sandbox = sandbox_asking(&scripted_server().url, &["right", "wrong"]);
    sandbox.run_spec("first", &[]).assert_exit_code(SUCCESS);
    let frozen = sandbox.read_json_lines("first/population.jsonl");
    assert_eq!(frozen[0]["expected_answer"], json!({"value": "1000", "compare": "last_number"}));

    let replay = "source={kind: replay, path: first/population.jsonl}";
    for (out, checks, accuracy) in [("on", "checks=[accuracy]", json!(0.5)), ("off", "checks=[]", Value::Null)] {
        let output = sandbox.run_spec(out, &[replay, checks]).assert_exit_code(SUCCESS);
        assert_not_contains(&output.stderr, "fields that are ignored");
        assert_eq!(sandbox.summary(out)["cases"][0]["metrics"]["accuracy"], accuracy);
        assert_eq!(sandbox.summary(out)["population"]["sha256"], sandbox.summary("first")["population"]["sha256"]);
    }

    sandbox.run_spec("unchecked", &["checks=null"]);
    assert_not_contains(&sandbox.read("unchecked/population.jsonl"), "expected_answer");
    assert_not_contains(&sandbox.read("unchecked/records.jsonl"), "checks");
}

#[test]
fn a_named_column_gives_the_answers_and_rows_without_one_are_left_out() {
    let sandbox = sandbox_asking(&scripted_server().url, &["right"; 3]);
    let row = |text: &str, label: Value| json!({"messages": [{"role": "user", "content": text}], "output_length": 9, "label": [label]});
    write_rows(&sandbox, [row("a", json!("it is 7")), row("b", json!("7")), row("c", Value::Null)]);
    let answer = "source.expected_answer={column: label.0, compare: text}";
    let columns = "source.columns={messages: messages, output_tokens: output_length}";
    let replay = "source.kind=replay";
    for (out, overrides) in [("a", &[answer][..]), ("b", &[answer, replay]), ("c", &[answer, replay, columns])] {
        let output = sandbox.run_spec(out, overrides).assert_exit_code(SUCCESS);
        assert_contains(&output.stderr, "1 of 3 measured entries have no expected answer");
        assert_eq!(sandbox.summary(out)["cases"][0]["metrics"]["accuracy"], 0.5);
    }

    write_rows(&sandbox, [row("a", json!(7)), row("b", json!("seven")), row("c", json!(7))]);
    let by_number = "source.expected_answer={column: label.0, compare: last_number}";
    sandbox.run_spec("d", &[by_number]).assert_error(BAD_INPUT, &["rows.jsonl:2", "compare: text"]);
}

#[test]
fn a_class_without_answers_may_keep_its_fixed_lengths_and_cannot_be_gated() {
    let sandbox = sandbox_asking(&scripted_server().url, &["right"; 12]);
    let source = "source={kind: classes, classes: {\
        maths: {weight: 1, source: {kind: dataset, path: rows.jsonl}},\
        noise: {weight: 1, source: {kind: random, input_tokens: 9, output_tokens: 2}, request: {ignore_eos: true}}}}";
    let gate = "gates=[{metric: accuracy, at_least: 1, where: {class: maths}}]";
    sandbox.run_spec("out", &[source, "prompt=server_chat", gate]).assert_exit_code(SUCCESS);
    let groups = &sandbox.summary("out")["cases"][0]["breakdowns"]["class"];
    assert_eq!(pluck(groups, "/metrics/accuracy"), json!([1.0, null]));

    sandbox.run_spec("b", &[source, &gate.replace("maths", "noise")]).assert_error(BAD_INPUT, &["class `noise`"]);
    let forced = "source.classes.maths.request={ignore_eos: true}";
    sandbox.run_spec("b", &[source, forced]).assert_error(BAD_INPUT, &["maths/", "`ignore_eos`"]);
}

#[test]
fn a_check_that_cannot_apply_is_refused_before_any_request() {
    let server = scripted_server();
    let sandbox = sandbox_asking(&server.url, &["right"]);
    let answer = "source.expected_answer={column: solution, compare: text}";
    for (overrides, fragment) in [
        (&["gates=[{metric: valid_json_ratio, at_least: 1}]"][..], "checks: [valid_json]"),
        (&["gates=[{metric: accuracy, at_least: 90}]"], "a share from 0 to 1"),
        (&["request.ignore_eos=true"], "`ignore_eos` keeps replies from ending"),
        (&["variants={a: {}, b: {request.extra_body: {min_tokens: 5}}}"], "`min_tokens` keeps"),
        (&["source={kind: random, input_tokens: 9, output_tokens: 2}"], "needs expected answers"),
        (&["source.turns=all", "load={sessions: 1}"], "needs expected answers"),
        (&["target.api=embeddings"], "no text to check"),
        (&[answer], "has an answer in"),
        (&[answer, "checks=null"], "only the `accuracy` check reads"),
    ] {
        sandbox.run_spec("out", overrides).assert_error(BAD_INPUT, &[fragment]);
    }
    assert!(server.posts().is_empty());
}
