//! Tests a baseline of several runs: which of them count, and that the gates allow for the noise between them.

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        Sandbox, assert_contains, assert_matches_schema,
        exit_code::{BAD_INPUT, FAILED, INCONCLUSIVE, SUCCESS},
        sandbox_targeting,
    },
};

const COMPARE: [&str; 3] = ["compare", "--max-regression", "ttft_ms.p50=5%"];

/// Makes a run of three repeats whose time to first token is about `ttft_ms`.
fn make_run(sandbox: &Sandbox, out: &str, ttft_ms: u64, overrides: &[&str]) {
    sandbox.run_spec(out, &[&["load.repeats=3"], overrides].concat()).assert_exit_code(SUCCESS);
    sandbox.overwrite_timings(out, &[ttft_ms - 1, ttft_ms, ttft_ms + 1]);
}

fn run_names(summary: &Value) -> Vec<&str> {
    let folders = summary["baseline_runs"].as_array().unwrap().iter();
    folders.map(|folder| folder.as_str().unwrap().rsplit(['/', '\\']).next().unwrap()).collect()
}

#[test]
fn a_change_within_the_noise_between_runs_does_not_fail_and_a_larger_one_does() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    for (index, ttft_ms) in [540, 475, 520, 465, 500].into_iter().enumerate() {
        make_run(&sandbox, &format!("runs/{index}"), ttft_ms, &[]);
    }
    make_run(&sandbox, "runs/new", 540, &[]);
    make_run(&sandbox, "slow", 700, &[]);

    sandbox.run(&[&COMPARE[..], &["runs/4", "runs/new"]].concat()).assert_exit_code(FAILED);
    let output = sandbox.run(&[&COMPARE[..], &["runs", "runs/new", "--out", "judged"]].concat());
    let output = output.assert_exit_code(INCONCLUSIVE).assert_stdout_contains("the noise is between runs");
    assert_contains(&output.stdout, "90% interval");
    assert_eq!(run_names(&sandbox.summary("judged")), ["0", "1", "2", "3", "4"]);
    sandbox.run(&[&COMPARE[..], &["runs", "slow"]].concat()).assert_exit_code(FAILED);
    sandbox.run(&["compare", "runs", "runs/0"]).assert_error(BAD_INPUT, &["no run is older"]);
}

#[test]
fn runs_that_are_damaged_unfit_copied_or_of_other_work_are_left_out() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    make_run(&sandbox, "runs/other-load", 100, &["load.duration=1h"]);
    make_run(&sandbox, "runs/z-first", 100, &[]);
    make_run(&sandbox, "runs/damaged", 100, &[]);
    sandbox.write("runs/damaged/run.json", "{");
    make_run(&sandbox, "elsewhere", 100, &[]);
    make_run(&sandbox, "runs/a-last", 100, &[]);
    make_run(&sandbox, "runs/other-spec", 100, &["name=other", "seed=2"]);
    make_run(&sandbox, "runs/other-seed", 100, &["seed=1"]);
    make_run(&sandbox, "runs/other-case", 100, &["load.concurrency=2"]);
    make_run(&sandbox, "runs/other-model", 100, &["target.model=large"]);
    let failing = MockServer::openai_failing_after(1);
    sandbox.run_spec("runs/failed", &[&format!("target.url={}", failing.url)]).assert_exit_code(FAILED);

    let flags = ["--out", "new", "--baseline", "runs", "--baseline", "elsewhere", "--baseline", "runs/a-last"];
    let gate = "gates=[{metric: output_tokens.mean, max_regression: 5%}]";
    let output = sandbox.run_spec_with_flags(&flags, &["load.repeats=3", gate]).assert_exit_code(SUCCESS);
    for reason in ["runs/damaged (", "failed (it is not `fit_for", "a-last (it is a copy", "and 1 more"] {
        assert_contains(&output.stderr, reason);
    }
    let summary = sandbox.summary("new");
    assert_eq!(run_names(&summary), ["z-first", "elsewhere", "a-last"]);
    assert_matches_schema("baseline", &sandbox.read_json("new/baseline.json"));

    // A results folder holds its own copy of all the runs.
    std::fs::remove_dir_all(sandbox.path("runs")).unwrap();
    sandbox.run(&["report", "new"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("new")["comparisons"], summary["comparisons"]);
}

#[test]
fn a_run_that_was_written_over_the_folder_of_runs_hides_none_of_them() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    for out in ["runs/1", "runs/2", "runs"] {
        make_run(&sandbox, out, 100, &[]);
    }
    sandbox.run_spec_with_flags(&["--baseline", "runs", "--out", "new"], &[]).assert_exit_code(SUCCESS);
    assert_eq!(run_names(&sandbox.summary("new")), ["1", "2", "runs"]);
}

#[test]
fn repeats_that_the_baseline_lacks_keep_a_gate_from_passing_if_they_are_worse() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let random_arrivals = "load.rate=500";
    make_run(&sandbox, "base", 100, &[random_arrivals]);
    sandbox.run_spec("new", &[random_arrivals, "load.repeats=6"]).assert_exit_code(SUCCESS);
    for (later_ms, code, words) in [(100, SUCCESS, "only 3 of its 6 repeats"), (300, INCONCLUSIVE, "its last 3 of 6")] {
        sandbox.overwrite_timings("new", &[99, 100, 101, later_ms, later_ms, later_ms]);
        sandbox.run(&[&COMPARE[..], &["base", "new"]].concat()).assert_exit_code(code).assert_stdout_contains(words);
    }
}

#[test]
fn an_earlier_run_with_longer_outputs_does_not_count_for_a_gate_on_latency() {
    let full = MockServer::openai(completion_response);
    let short = MockServer::openai(|_| {
        let token = json!({"choices": [{"text": "x"}]});
        let end =
            json!({"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 12, "completion_tokens": 3}});
        Response::events([token.clone(), token.clone(), token, end])
    });
    let sandbox = sandbox_targeting(&full.url);
    for (out, server) in [("runs/long", &full), ("runs/short", &short), ("new", &short)] {
        let url = format!("target.url={}", server.url);
        make_run(&sandbox, out, 500, &[&url, "source.output_tokens=4", "request.ignore_eos=false"]);
    }
    let compare_with = |base| sandbox.run(&["compare", base, "new", "--max-regression", "latency_ms.p50=5%"]);
    compare_with("runs/long").assert_exit_code(INCONCLUSIVE);
    compare_with("runs").assert_exit_code(SUCCESS).assert_stdout_contains("1 of the baseline's earlier runs");
}

#[test]
fn a_folder_without_a_readable_run_is_an_error_and_one_without_a_like_run_never_passes() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let run_against = |folder: &str| sandbox.run_spec_with_flags(&["--baseline", folder, "--out", "new"], &[]);
    run_against("missing").assert_error(BAD_INPUT, &["it does not exist"]);
    sandbox.write("runs/notes.txt", "");
    run_against("runs").assert_error(BAD_INPUT, &["holds no runs"]);
    sandbox.write("runs/damaged/summary.json", "[");
    run_against("runs").assert_error(BAD_INPUT, &["no run can be read", "damaged"]);
    make_run(&sandbox, "runs/other", 100, &["seed=1"]);
    run_against("runs").assert_exit_code(INCONCLUSIVE);
}

#[test]
fn each_point_of_a_sweep_and_each_selection_is_compared_with_all_the_runs() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let spec =
        ["sweep={seed: [1, 2]}", "target.model=[{name: a, weight: 1}, {name: b, weight: 1}]", "load.requests=20"];
    for out in ["runs/1", "runs/2"] {
        sandbox.run_spec(out, &spec).assert_exit_code(SUCCESS);
    }
    let gate = "gates=[{metric: output_tokens.mean, max_regression: 5%, where: {model: b}}]";
    let flags = ["--baseline", "runs", "--out", "new"];
    sandbox.run_spec_with_flags(&flags, &[&spec[..], &[gate]].concat()).assert_exit_code(SUCCESS);

    // With one repeat, only several runs can give an interval.
    let summary = sandbox.summary("new");
    let gates = summary["gates"].as_array().unwrap();
    assert!(gates.len() == 2 && gates.iter().all(|gate| gate["interval"].is_array()), "{gates:?}");
}
