//! Tests how gates judge a run, alone and against a baseline.

use serde_json::json;

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        CommandOutput, Sandbox, assert_contains, assert_matches_schema, assert_not_contains,
        exit_code::{BAD_INPUT, FAILED, INCONCLUSIVE, SUCCESS},
        sandbox_targeting,
    },
};

/// Runs `spec.yaml` into `out`, with the results folder `base` as its baseline.
fn run_with_baseline(sandbox: &Sandbox, out: &str, overrides: &[&str]) -> CommandOutput {
    sandbox.run_spec_with_flags(&["--baseline", "base", "--out", out], overrides)
}

#[test]
fn gates_decide_the_exit_code() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let cases = [
        ("{metric: output_tokens.mean, at_least: 3, at_most: 3}", SUCCESS, "pass"),
        ("{metric: output_tokens.p50, at_most: 2.9}", FAILED, "fail"),
        ("{metric: cached_ratio, at_most: 1}", INCONCLUSIVE, "inconclusive"),
        ("{metric: output_tokens.p99, at_most: 9}", INCONCLUSIVE, "inconclusive"),
        ("{metric: cached_ratio, at_most: 1}, {metric: input_tokens.min, at_least: 13}", FAILED, "fail"),
    ];
    for (index, (gates, code, verdict)) in cases.into_iter().enumerate() {
        let out = index.to_string();
        sandbox.run_spec(&out, &[&format!("gates=[{gates}]")]).assert_exit_code(code);
        assert_eq!(sandbox.summary(&out)["verdict"], verdict);
    }
}

#[test]
fn report_and_compare_agree_on_whether_a_regression_gate_passes_fails_or_is_undecided() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let gate = "gates=[{metric: ttft_ms.p50, max_regression: 5%}]";
    sandbox.run_spec("none", &[gate]).assert_error(BAD_INPUT, &["nothing to compare against", "--baseline"]);
    assert!(server.requests().is_empty());

    sandbox.run_spec("base", &["load.repeats=3"]).assert_exit_code(SUCCESS);
    sandbox.overwrite_timings("base", &[100, 101, 99]);
    run_with_baseline(&sandbox, "new", &["load.repeats=3", gate]);
    for (ttft_ms_by_repeat, code, message) in [
        ([100, 102, 101], SUCCESS, "within the allowance"),
        ([130, 131, 129], FAILED, "+30.0%"),
        ([95, 106, 100], INCONCLUSIVE, "can decide an allowance of about"),
    ] {
        sandbox.overwrite_timings("new", &ttft_ms_by_repeat);
        for arguments in [&["compare", "base", "new"][..], &["report", "new"]] {
            let output = sandbox.run(arguments).assert_exit_code(code);
            assert_contains(&output.stdout, message);
            assert_contains(&output.stdout, "at most 5% worse");
        }
    }

    let summary = sandbox.summary("new");
    assert!(summary["cases"][0]["metrics"]["output_match"].is_null(), "the two runs had different salts");
    assert!(summary["gates"][0]["interval"][1].as_f64().unwrap() > 0.05);
    for name in ["summary", "run", "baseline"] {
        assert_matches_schema(name, &sandbox.read_json(&format!("new/{name}.json")));
    }

    // A results folder holds its own copy of the baseline.
    std::fs::remove_dir_all(sandbox.path("base")).unwrap();
    sandbox.run(&["report", "new"]).assert_exit_code(INCONCLUSIVE);
}

#[test]
fn a_baseline_of_a_different_workload_is_inconclusive_and_one_from_another_machine_is_a_warning() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let gate = "gates=[{metric: output_tokens.mean, max_regression: 5%}]";
    sandbox.run_spec("base", &[]).assert_exit_code(SUCCESS);
    for (out, assignment, reason) in [
        ("seed", "seed=1", "digest of its slice 0"),
        ("cases", "load.concurrency=[1,2]", "other cases"),
        ("load", "load.warmup=1", "`warmup` differs"),
    ] {
        run_with_baseline(&sandbox, out, &[gate, assignment])
            .assert_exit_code(INCONCLUSIVE)
            .assert_stdout_contains(reason);
    }
    run_with_baseline(&sandbox, "allowed", &[gate, "seed=1", "allow_inconclusive=true"]).assert_exit_code(SUCCESS);
    run_with_baseline(&sandbox, "longer", &[gate, "load.repeats=2"]).assert_exit_code(SUCCESS);
    run_with_baseline(&sandbox, "ungated", &["seed=1"]).assert_exit_code(INCONCLUSIVE);
    run_with_baseline(&sandbox, "unused", &[])
        .assert_exit_code(SUCCESS)
        .assert_stderr_contains("no gate limits a regression");

    // The baseline's records cannot be overwritten by mistake.
    let freeze = ["freeze", "spec.yaml", "-o", "base/records.jsonl", "--set", "target.model=m"];
    sandbox.run(&freeze).assert_error(BAD_INPUT, &["never"]);

    let mut manifest = sandbox.read_json("base/run.json");
    manifest["environment"]["cpu"] = "Another".into();
    sandbox.write("base/run.json", manifest.to_string());
    run_with_baseline(&sandbox, "moved", &[gate])
        .assert_exit_code(SUCCESS)
        .assert_stderr_contains("warning: the baseline ran on a different machine");
}

#[test]
fn compare_takes_its_own_gates_and_changes_neither_folder() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    for (out, ttft_ms) in [("base", 100), ("new", 130)] {
        sandbox.run_spec(out, &[]).assert_exit_code(SUCCESS);
        sandbox.overwrite_timings(out, &[ttft_ms]);
    }
    let summary_before = sandbox.read("new/summary.json");

    let ungated = sandbox.run(&["compare", "base", "new"]).assert_exit_code(SUCCESS);
    assert_contains(&ungated.stdout, "+30.0%");
    assert_contains(&ungated.stderr, "no gate limits a regression");
    sandbox.run(&["compare", "base", "new", "--max-regression", "5%", "--out", "both"]).assert_exit_code(FAILED);
    sandbox.run(&["compare", "base", "new", "--max-regression", "ttft_ms.mean=31%"]).assert_exit_code(SUCCESS);
    sandbox.run(&["compare", "base", "new", "--max-regression", "ttft=5%"]).assert_error(BAD_INPUT, &["not a metric"]);
    sandbox.run(&["compare", "gone", "new"]).assert_error(BAD_INPUT, &["gone is not a results folder"]);

    assert_eq!(sandbox.read("new/summary.json"), summary_before);
    assert_eq!(sandbox.summary("both")["verdict"], "fail");
}

#[test]
fn a_gate_on_good_ratio_sets_how_many_requests_may_fail() {
    let server = MockServer::openai_indexed(|index, request| match index % 4 {
        0 => Response::text(500, "no"),
        _ => completion_response(request),
    });
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &["slo.latency_ms=1e6", "gates=[{metric: good_ratio, at_least: 0.75}]"]);
    sandbox.overwrite_timings("out", &[1]);
    let summary = sandbox.run(&["report", "out", "--json"]).assert_exit_code(SUCCESS).json();
    assert_eq!(summary["cases"][0]["metrics"]["good_ratio"], 0.75);
}

#[test]
fn a_regression_gate_on_errors_excuses_only_the_failures_that_it_judged() {
    let server = MockServer::openai_failing_after(8);
    let sandbox = sandbox_targeting(&server.url);
    let gate = "gates=[{metric: error_rate, max_regression: 5%}]";
    sandbox.run_spec("base", &["load.requests=4"]).assert_exit_code(SUCCESS);
    run_with_baseline(&sandbox, "later", &[gate, "load={requests: 4, repeats: 3}"]).assert_exit_code(FAILED);
    run_with_baseline(&sandbox, "unfit", &[gate, "seed=1", "allow_inconclusive=true"]).assert_exit_code(FAILED);
    sandbox.run_spec("both", &[gate, "variants={a: {}, b: {}}"]).assert_exit_code(FAILED);
}

#[test]
fn a_baseline_in_which_every_request_failed_is_inconclusive() {
    let failing_server = MockServer::openai_failing_after(0);
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("base", &[&format!("target.url={}", failing_server.url)]).assert_exit_code(FAILED);
    run_with_baseline(&sandbox, "new", &["gates=[{metric: requests_per_s, max_regression: 5%}]"])
        .assert_exit_code(INCONCLUSIVE)
        .assert_stdout_contains("no request of the baseline succeeded");
}

#[test]
fn a_warm_cache_or_shorter_outputs_do_not_count_as_a_speedup() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    for out in ["base", "new"] {
        sandbox.run_spec(out, &["cache=uncontrolled", "request.ignore_eos=false"]).assert_exit_code(SUCCESS);
        sandbox.overwrite_timings(out, &[100]);
    }
    let compare = ["compare", "base", "new", "--max-regression", "latency_ms.p50=5%"];
    sandbox.run(&compare).assert_exit_code(SUCCESS).assert_stderr_contains("unless the server was restarted");

    let original_records = sandbox.records("new");
    for (key, value, reason) in [
        ("cached_tokens", original_records[0]["input_tokens"].clone(), "looks better than it is"),
        ("output_tokens", json!(2), "of the reference's tokens"),
    ] {
        let mut records = original_records.clone();
        for record in &mut records {
            record[key] = value.clone();
        }
        sandbox.write_records("new", &records);
        sandbox.run(&compare).assert_exit_code(INCONCLUSIVE).assert_stdout_contains(reason);
    }
}

#[test]
fn a_run_without_gates_says_so_in_every_report_and_settings_that_differ_from_a_baseline_are_named() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let terminal_report = sandbox.run_spec("base", &["slo.latency_ms=0.001"]).assert_exit_code(SUCCESS).stdout;
    assert_eq!(sandbox.summary("base")["verdict"], "pass");

    let report_files = ["base/report.md", "base/report.html", "base/junit.xml"].map(|name| sandbox.read(name));
    for report in report_files.iter().chain([&terminal_report]) {
        assert_contains(report, "no gates");
        assert_contains(report, "0% of the requests met the SLO");
        assert_not_contains(report, "✅");
        assert_not_contains(report, r#"id="verdict" data-verdict="pass""#);
    }

    run_with_baseline(&sandbox, "new", &["request.temperature=0.5"])
        .assert_stderr_contains("`request.temperature` was 0.0, and is 0.5");
}
