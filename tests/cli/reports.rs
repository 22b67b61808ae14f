//! Tests the report formats and the `report` command.

use std::{collections::HashMap, fs};

use serde_json::json;

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        assert_contains, assert_not_contains,
        exit_code::{FAILED, SUCCESS},
        sandbox_targeting,
    },
};

/// Each value of `--format`, with the file that holds that format in the results folder `out`.
const FORMAT_FILES: [(&str, &str); 8] = [
    ("json", "out/summary.json"),
    ("markdown", "out/report.md"),
    ("junit", "out/junit.xml"),
    ("csv", "out/summary.csv"),
    ("benchmark-smaller", "out/benchmark-smaller.json"),
    ("benchmark-bigger", "out/benchmark-bigger.json"),
    ("vllm", "out/vllm.jsonl"),
    ("html", "out/report.html"),
];

#[test]
fn report_rebuilds_every_file_identically_and_leaves_the_raw_results_alone() {
    let server = MockServer::openai(completion_response);
    let mut sandbox = sandbox_targeting(&server.url);
    sandbox.set_env("GITHUB_STEP_SUMMARY", "step.md");
    sandbox.write("step.md", "before\n");
    let load = "load={rate: [200, 400], requests: 6, repeats: 2, warmup: 1}";
    sandbox.run_spec("out", &[load, "slo.ttft_ms=1e6"]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.read("step.md"), format!("before\n{}", sandbox.read("out/report.md")));

    let read_raw_results =
        || ["out/records.jsonl", "out/run.json", "out/histograms.hlog"].map(|name| sandbox.read(name));
    let raw_results_before = read_raw_results();
    for (format, file) in FORMAT_FILES {
        let original = sandbox.read(file);
        fs::remove_file(sandbox.path(file)).unwrap();
        let printed = sandbox.run(&["report", "out", "--format", format]).assert_exit_code(SUCCESS).stdout;
        assert!(printed == original, "the printed {format} report differs");
        assert!(sandbox.read(file) == original, "the rebuilt {file} differs");
    }
    assert_eq!(read_raw_results(), raw_results_before);
}

#[test]
fn the_exports_hold_the_figures_of_the_summary() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    sandbox.overwrite_timings("out", &[980]);
    sandbox.run(&["report", "out"]).assert_exit_code(SUCCESS);

    let vllm = sandbox.read_json("out/vllm.jsonl");
    for (key, expected) in [
        ("completed", json!(4)),
        ("total_output_tokens", json!(12)),
        ("duration", json!(4.0)),
        ("output_throughput", json!(3.0)),
        ("mean_ttft_ms", json!(980.0)),
        ("median_e2el_ms", json!(1000.0)),
        ("request_rate", json!("inf")),
    ] {
        assert_eq!(vllm[key], expected, "{key}");
    }

    assert_eq!(
        sandbox.read_json("out/benchmark-smaller.json")[0],
        json!({"name": "c1 ttft_ms.p50", "unit": "ms", "value": 980.0})
    );
    assert_eq!(
        sandbox.read_json("out/benchmark-bigger.json")[0],
        json!({"name": "c1 requests_per_s", "unit": "requests/s", "value": 1.0})
    );

    let csv = sandbox.read("out/summary.csv");
    let mut lines = csv.lines();
    let header = lines.next().unwrap().split(',');
    let first_row = lines.next().unwrap().split(',');
    let cells: HashMap<_, _> = header.zip(first_row).collect();
    assert_eq!(cells["case"], "c1");
    assert_eq!(cells["tpot_ms.mean"], "10");
    assert_eq!(cells["good_ratio"], "");
}

#[test]
fn text_from_a_server_or_a_spec_is_escaped_in_every_format() {
    const HOSTILE_TEXT: &str =
        "=cmd|</script><img src=x onerror=alert(1)>[a](http://b) ]]> & \u{1b}[2J\u{202e}\u{ffff}@all `x`";
    let server = MockServer::start(|request| match &*request.method {
        "POST" => Response::json(500, &json!({"error": {"message": HOSTILE_TEXT}})),
        _ => Response::json(200, &json!({"data": [{"id": HOSTILE_TEXT}]})),
    });
    let sandbox = sandbox_targeting(&server.url);
    let terminal = sandbox.run_spec("out", &["name==1+1 <b>"]).assert_exit_code(FAILED).stdout;
    let html = sandbox.read("out/report.html");
    let markdown = sandbox.read("out/report.md");
    let junit = sandbox.read("out/junit.xml");
    let csv = sandbox.read("out/summary.csv");

    for report in [&html, &markdown, &junit, &csv, &terminal] {
        assert_contains(report, "onerror");
        assert_not_contains(report, "\u{1b}");
        assert_not_contains(report, "\u{202e}");
    }
    for report in [&html, &markdown, &junit] {
        assert_not_contains(report, "<img src=x");
        assert_not_contains(report, "1+1 <b>");
    }
    assert_contains(&markdown, r"cmd\|&lt;/script&gt;");
    assert_contains(&markdown, r"\[a\](http\://b)");
    assert_not_contains(&markdown, "@all");
    assert_not_contains(&junit, "\u{ffff}");
    assert_contains(&junit, "<failure");
    assert_contains(&csv, "\n'=1+1 <b>,c1,,'=cmd");
}

#[test]
fn the_html_report_does_not_grow_with_the_number_of_requests() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    let mut manifest = sandbox.read_json("out/run.json");
    let first_record = sandbox.records("out").remove(0);

    let mut report_bytes = |request_count: usize| {
        let mut records = vec![first_record.clone(); request_count];
        for (entry, record) in records.iter_mut().enumerate() {
            record["entry"] = entry.into();
        }
        sandbox.write_records("out", &records);
        manifest["records"] = request_count.into();
        sandbox.write("out/run.json", manifest.to_string());
        sandbox.run(&["report", "out", "--format", "html"]).assert_exit_code(SUCCESS).stdout.len()
    };
    let small_run_bytes = report_bytes(2_000);
    let large_run_bytes = report_bytes(20_000);
    assert!(large_run_bytes < small_run_bytes + small_run_bytes / 10, "{small_run_bytes} and {large_run_bytes}");
    assert!(large_run_bytes < 300_000, "{large_run_bytes}");
}
