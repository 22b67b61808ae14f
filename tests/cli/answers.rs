//! Tests what the reports start with, how much the terminal prints, and the progress line.

use crate::{
    mock_server::{MockServer, completion_response},
    support::{
        Sandbox, assert_contains, assert_not_contains,
        exit_code::{BAD_INPUT, FAILED, SUCCESS},
        sandbox_targeting,
    },
};

/// The number of requests is exact, so gates on it set limits that do not depend on the clock.
const LIMITS_OF_TWO_VARIANTS: [&str; 3] = [
    "variants={small: {}, large: {}}",
    "gates=[{metric: input_tokens.count, at_most: 8, where: {variant: small}}, \
            {metric: input_tokens.count, at_most: 24, where: {variant: large}}]",
    "load={concurrency: [4, 1, 8, 2], requests: [16, 4, 32, 8]}",
];

/// Returns the second cell of each line that has a variant's case, which is that case's name.
fn case_names<'a>(table: &'a str, variant: &str) -> Vec<&'a str> {
    let cells = table.lines().filter_map(|line| line.split([' ', '|']).filter(|cell| !cell.is_empty()).nth(1));
    cells.filter_map(|cell| cell.strip_suffix(variant)?.strip_suffix('/')).collect()
}

/// Returns the part of a report between a title and the next blank line that follows a row.
fn table_after<'a>(report: &'a str, title: &str) -> &'a str {
    let (_, rest) = report.split_once(title).unwrap();
    let (_, rows) = rest.split_once("verdict").unwrap();
    rows.split("\n\n").next().unwrap()
}

#[test]
fn the_reports_start_with_each_capacity_and_the_verdict_and_sort_the_cases_by_load() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let terminal = sandbox.run_spec("out", &LIMITS_OF_TWO_VARIANTS).assert_exit_code(FAILED).stdout;
    let markdown = sandbox.read("out/report.md");

    for report in [&terminal, &markdown] {
        let start = Vec::from_iter(report.lines().take(5)).join("\n");
        assert_contains(&start, ": fail\n");
        assert_contains(&start, "large: 4 concurrent requests; small: 2.");
        assert_contains(&start, "3 of 8 gates failed");
        assert_contains(report, "est choice");
        assert_eq!(case_names(table_after(report, "ases, with median and"), "small"), ["c1", "c2", "c4", "c8"]);
    }
    assert_contains(&sandbox.read("out/report.html"), "large: 4 concurrent requests; small: 2.");
    assert_contains(table_after(&terminal, "gates that did not pass"), "at most 24");

    let csv = sandbox.read("out/summary.csv");
    let names: Vec<&str> = csv.lines().skip(1).step_by(2).map(|row| row.split(',').nth(1).unwrap()).collect();
    assert_eq!(names, ["c1", "c2", "c4", "c8"]);
    assert_eq!(sandbox.summary("out")["cases"][0]["name"], "c4");
}

#[test]
fn a_capacity_whose_limit_was_not_found_is_a_lower_bound() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let overrides = ["load.concurrency=[1, 2]", "gates=[{metric: output_tokens.max, at_most: 3}]"];
    let output = sandbox.run_spec("out", &overrides).assert_exit_code(SUCCESS);
    output.assert_stdout_contains("Capacity: at least 2 concurrent requests.");
}

#[test]
fn many_cases_get_one_table_and_verbose_prints_the_rest() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let brief = sandbox.run_spec("out", &LIMITS_OF_TWO_VARIANTS).assert_exit_code(FAILED).stdout;
    assert!(brief.lines().count() < 40, "{brief}");
    assert_not_contains(&brief, "requests by TTFT");

    let verbose = sandbox.run(&["report", "out", "--verbose"]).assert_exit_code(FAILED).stdout;
    assert_eq!(verbose.matches("requests by TTFT").count(), 8);
    assert_contains(&verbose, "changes against small");
    sandbox.run(&["compare", "out", "out", "--verbose"]).assert_stdout_contains("changes against the baseline");
    sandbox.run(&["report", "out", "--verbose", "--json"]).assert_exit_code(BAD_INPUT);
    sandbox.run(&["run", "spec.yaml", "--verbose", "--dry-run"]).assert_exit_code(BAD_INPUT);
}

#[test]
fn the_same_error_in_many_cases_is_printed_once() {
    let server = MockServer::openai_failing_after(0);
    let sandbox = sandbox_targeting(&server.url);
    let output = sandbox.run_spec("out", &["load={concurrency: [1, 2, 3, 4, 5, 6], requests: 6}"]);
    let output = output.assert_exit_code(FAILED).assert_stderr_contains("c1: 6 of 6 in ");
    assert_contains(&output.stderr, " s; 6 failed\n");
    assert_eq!(output.stdout.matches("6 failed (http_status)").count(), 1, "{}", output.stdout);
    assert_contains(&output.stdout, "(likewise in c2, c3, c4 and 2 more)");
}

#[test]
fn the_progress_line_has_the_running_figures() {
    let server = MockServer::openai_failing_after(3);
    let stderr = sandbox_targeting(&server.url).run_spec("out", &[]).assert_exit_code(FAILED).stderr;
    let line = stderr.lines().rfind(|line| line.starts_with("c1: 4 of 4")).unwrap();
    assert_contains(line, " s; TTFT p50 ");
    assert!(line.ends_with(" tok/s, 1 failed"), "{line}");
}

/// Compares two runs whose repeats have these TTFTs, and returns the row of a metric's change.
fn change_row(sandbox: &Sandbox, base_ms: &[u64], new_ms: &[u64], metric: &str) -> String {
    sandbox.overwrite_timings("base", base_ms);
    sandbox.overwrite_timings("new", new_ms);
    let report = sandbox.run(&["compare", "base", "new"]).stdout;
    report.lines().find(|line| line.contains(metric)).unwrap().into()
}

#[test]
fn a_change_is_marked_by_the_direction_of_its_metric_unless_it_is_within_noise() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    for out in ["base", "new"] {
        sandbox.run_spec(out, &["load.repeats=3"]).assert_exit_code(SUCCESS);
    }
    for (new_ms, metric, ending) in [
        ([800, 801, 802], "ttft_ms.p50", "%  worse"),
        ([800, 801, 802], "output_tokens_per_s", "%  worse"),
        ([100, 101, 102], "ttft_ms.p50", "%  better"),
        ([100, 101, 102], "output_tokens_per_s", "%  better"),
        ([300, 500, 700], "ttft_ms.p50", "%  within noise"),
    ] {
        let row = change_row(&sandbox, &[400, 401, 402], &new_ms, metric);
        assert!(row.ends_with(ending), "{row}");
    }
}

#[test]
fn a_change_without_repeats_only_looks_better_or_worse() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    for out in ["base", "new"] {
        sandbox.run_spec(out, &[]).assert_exit_code(SUCCESS);
    }
    for (new_ms, ending) in [(800, "looks worse"), (200, "looks better"), (408, "+2.0%")] {
        let row = change_row(&sandbox, &[400], &[new_ms], "ttft_ms.p50");
        assert!(row.ends_with(ending), "{row}");
    }
}

#[test]
fn the_tail_is_the_highest_percentile_that_the_cases_have_enough_requests_for() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("few", &[]).assert_stdout_contains("with median and max times");
    let output = sandbox.run_spec("more", &["load={concurrency: [2, 4], requests: [4, 12]}"]);
    output.assert_stdout_contains("with median and p90 times").assert_stdout_contains("too few samples for a p90");
}
