//! Tests what `report.md` shows above its fold, where the reviewer of a pull request looks.

use std::sync::atomic::{AtomicUsize, Ordering};

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{Sandbox, assert_contains, assert_not_contains, exit_code::SUCCESS, sandbox_targeting},
};

const REGRESSION_GATE: &str = "gates=[{metric: ttft_ms.p50, max_regression: 5%}]";
const THREE_REPEATS: &str = "load.repeats=3";
const UNCHANGED_TTFT_MS: [u64; 3] = [100, 101, 99];

/// Gives a run these times to first token, and returns the part of its new report that is above the fold.
fn overview_with_timings(sandbox: &Sandbox, out: &str, ttft_ms_by_repeat: &[u64]) -> String {
    sandbox.overwrite_timings(out, ttft_ms_by_repeat);
    let report = sandbox.run(&["report", out, "--format", "markdown"]).stdout;
    let (overview, _) = report.split_once("<details>").unwrap();
    overview.replace('\\', "").replace('\u{a0}', " ")
}

/// Makes the run `base` with steady times, and then the run `new` against it with these further overrides.
fn run_against_baseline(sandbox: &Sandbox, shared: &[&str], overrides: &[&str]) {
    sandbox.run_spec("base", shared).assert_exit_code(SUCCESS);
    sandbox.overwrite_timings("base", &UNCHANGED_TTFT_MS);
    sandbox.run_spec_with_flags(&["--baseline", "base", "--out", "new"], &[shared, overrides].concat());
}

#[test]
fn the_overview_has_the_verdict_its_cause_and_the_gated_and_the_clear_changes() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    run_against_baseline(&sandbox, &[THREE_REPEATS], &[REGRESSION_GATE]);

    let passed = overview_with_timings(&sandbox, "new", &UNCHANGED_TTFT_MS);
    assert!(passed.starts_with("## ✅ spec: pass\n"), "{passed}");
    assert_contains(&passed, "Measured 3 repeats, and compared with the baseline ");
    assert_contains(
        &passed,
        "| ✅ pass | c1 | ttft_ms.p50 | 100.0 | 100.0 | +0.0% | -2.2% to +2.3% | at most 5% worse |",
    );
    assert_not_contains(&passed, "latency_ms");

    let failed = overview_with_timings(&sandbox, "new", &[130, 131, 129]);
    assert!(failed.starts_with("## ❌ spec: fail\n"), "{failed}");
    assert_contains(&failed, "- **Failed:** ttft_ms.p50 in c1: its interval is beyond the allowance");
    assert_contains(&failed, "| 130 | +30.0% | +27.3% to +32.7% | at most 5% worse |\n| worse | c1 | latency_ms.p50 |");
    assert_eq!(failed.matches("| ttft_ms.p50 |").count(), 1);
    assert_not_contains(&failed, "tpot_ms");

    let undecided = overview_with_timings(&sandbox, "new", &[95, 106, 100]);
    assert!(undecided.starts_with("## ⚠️ spec: inconclusive\n"), "{undecided}");
    assert_contains(&undecided, "- **Undecided:** ttft_ms.p50 in c1: its interval spans the allowance");
    assert_contains(&undecided, "this setup can decide an allowance of about ");
}

#[test]
fn an_undecided_gate_that_the_spec_allows_is_not_green() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    run_against_baseline(&sandbox, &[THREE_REPEATS], &[REGRESSION_GATE, "allow_inconclusive=true"]);
    let overview = overview_with_timings(&sandbox, "new", &[95, 106, 100]);
    assert_eq!(sandbox.summary("new")["verdict"], "pass");
    assert!(overview.starts_with("## ⚠️ spec: inconclusive, which the spec allows\n"), "{overview}");
}

#[test]
fn a_pass_against_another_model_or_on_one_repeat_is_not_green() {
    let server = MockServer::openai(completion_response);
    for (repeats, model, warning) in [
        (THREE_REPEATS, "target.model=other", "make sure that this is meant"),
        ("load.repeats=1", "target.model=first", "passed on one repeat"),
    ] {
        let sandbox = sandbox_targeting(&server.url);
        run_against_baseline(&sandbox, &[repeats, "target.model=first"], &[REGRESSION_GATE, model]);
        let overview = overview_with_timings(&sandbox, "new", &UNCHANGED_TTFT_MS);
        assert!(overview.starts_with("## ⚠️ spec: pass, with warnings\n"), "{overview}");
        assert_contains(&overview, warning);
    }
}

#[test]
fn a_run_whose_regression_gates_were_not_judged_is_not_green() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let both = "gates=[{metric: ttft_ms.p50, max_regression: 5%, at_most: 500}]";
    for (out, gates) in [("relative", REGRESSION_GATE), ("both", both)] {
        sandbox.run_spec_with_flags(&["--as-baseline", "--out", out], &[THREE_REPEATS, gates]);
        let overview = overview_with_timings(&sandbox, out, &UNCHANGED_TTFT_MS);
        assert!(overview.starts_with("## ➖ spec: no regression was checked\n"), "{overview}");
    }
}

#[test]
fn a_baseline_of_several_runs_is_counted_and_a_run_that_it_passes_over_leaves_a_pass_green() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    for (out, load) in [("runs/old", "load.duration=1h"), ("runs/a", "load.warmup=0"), ("runs/b", "load.warmup=0")] {
        sandbox
            .run_spec_with_flags(&["--out", out, "--tag", "commit=main"], &[THREE_REPEATS, load])
            .assert_exit_code(SUCCESS);
        sandbox.overwrite_timings(out, &UNCHANGED_TTFT_MS);
    }
    let gate = "gates=[{metric: ttft_ms.p50, max_regression: 50%}]";
    let flags = ["--baseline", "runs", "--out", "new", "--tag", "commit=abc"];
    sandbox.run_spec_with_flags(&flags, &[THREE_REPEATS, gate]);
    let overview = overview_with_timings(&sandbox, "new", &UNCHANGED_TTFT_MS);
    assert!(overview.starts_with("## ✅ spec: pass\n"), "{overview}");
    assert_contains(&overview, "Measured 3 repeats (commit abc), and compared with a baseline of 2 runs");
    assert_contains(&overview, "the latest is b (commit main).");
    assert_contains(&overview, "leaves out 1 of the runs");
}

#[test]
fn a_baseline_of_other_work_is_not_said_to_be_compared_with() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    run_against_baseline(&sandbox, &[THREE_REPEATS], &[REGRESSION_GATE, "seed=1"]);
    let overview = overview_with_timings(&sandbox, "new", &UNCHANGED_TTFT_MS);
    assert_contains(&overview, "but could not compare with the baseline ");
    assert_eq!(overview.matches("sent other requests").count(), 1, "{overview}");
}

#[test]
fn failed_requests_that_a_gate_allows_and_doubts_are_not_green() {
    let count = AtomicUsize::new(0);
    let flaky = MockServer::openai(move |request| match count.fetch_add(1, Ordering::Relaxed) {
        2 => Response::text(500, "out of memory"),
        _ => completion_response(request),
    });
    let healthy = MockServer::openai(completion_response);
    for (server, overrides, caveat) in [
        (
            &flaky,
            ["load.requests=6", "gates=[{metric: error_rate, at_most: 0.5}]"],
            "**Failed requests:** c1: 1 failed",
        ),
        (&healthy, ["load.concurrency=10", "gates=[{metric: peak_concurrency, at_most: 10}]"], "**Doubt:** c10: "),
    ] {
        let sandbox = sandbox_targeting(&server.url);
        sandbox.run_spec("out", &overrides);
        let overview = overview_with_timings(&sandbox, "out", &[100]);
        assert!(overview.starts_with("## ⚠️ spec: pass, with warnings\n"), "{overview}");
        assert_contains(&overview, caveat);
    }
}

#[test]
fn a_run_without_gates_or_a_reference_shows_its_figures() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    let overview = overview_with_timings(&sandbox, "out", &[980]);
    assert!(overview.starts_with("## ➖ spec: no gates\n"), "{overview}");
    assert_contains(&overview, "Measured 1 repeat, with nothing to compare against.");
    assert_contains(&overview, "| c1 | 1.00 | 3.00 | 980 | 980 | 10.0 | 10.0 | 1000 | 1000 | 0 |");
}

#[test]
fn of_many_gates_the_worst_come_first_and_the_others_are_counted() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let sweep = format!("sweep={{source.output_tokens: {:?}}}", Vec::from_iter(3..15));
    sandbox.run_spec("out", &[&sweep, "gates=[{metric: output_tokens.max, at_most: 4}]"]);
    let report = sandbox.read("out/report.md").replace('\\', "");
    let (overview, details) = report.split_once("<details>").unwrap();

    let first_row = overview.lines().find(|line| line.starts_with("| ❌")).unwrap();
    assert_contains(first_row, "output_tokens=14");
    assert_eq!(overview.matches("| ❌").count(), 8);
    assert_contains(overview, "And 4 more: 2 fail, 2 pass.");
    assert_eq!(overview.matches("**Failed:**").count(), 1);
    assert_eq!(details.matches("| output_tokens.max |").count(), 12);
}
