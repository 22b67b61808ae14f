//! Tests that every report tells the points of a sweep apart, and that the page of a large sweep stays small.

use std::collections::HashSet;

use serde_json::json;

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        assert_contains, assert_not_contains,
        exit_code::{FAILED, SUCCESS},
        pluck, sandbox_targeting,
    },
};

/// Returns the cells of one column of a CSV file.
fn column(text: &str, heading: &str) -> Vec<String> {
    let mut reader = csv::Reader::from_reader(text.as_bytes());
    let index = reader.headers().unwrap().iter().position(|name| name == heading).unwrap();
    reader.records().map(|row| row.unwrap()[index].to_owned()).collect()
}

#[test]
fn every_format_tells_the_points_apart() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let overrides = [
        "sweep={source.output_tokens: [3, 5]}",
        "target.model=[{name: a, weight: 1}, {name: b, weight: 1}]",
        "load.requests=12",
        "gates=[{metric: output_tokens.max, at_most: 4}]",
    ];
    let terminal = sandbox.run_spec("out", &overrides).assert_exit_code(FAILED).stdout;

    for report in [terminal, sandbox.read("out/report.md").replace('\\', ""), sandbox.read("out/report.html")] {
        assert_contains(&report, "output_tokens=3: at least 1 concurrent request; output_tokens=5: no load passed.");
        assert_contains(&report, "c1 [output_tokens=5]");
    }
    let summary_csv = sandbox.read("out/summary.csv");
    assert_eq!(column(&summary_csv, "point.source.output_tokens"), ["3", "5"]);
    assert_eq!(column(&summary_csv, "output_tokens.max"), ["3", "5"]);
    assert_eq!(column(&sandbox.read("out/breakdowns.csv"), "point.source.output_tokens"), ["3", "3", "5", "5"]);

    let junit = sandbox.read("out/junit.xml");
    assert_contains(&junit, r#"tests="2" failures="1" errors="0""#);
    assert_contains(&junit, "c1 [output_tokens=5]: output_tokens.max at most 4\">\n      <failure");

    let vllm = json!(sandbox.read_json_lines("out/vllm.jsonl"));
    assert_eq!(pluck(&vllm, "/point/source.output_tokens"), json!([3, 5]));
    let names = pluck(&sandbox.read_json("out/benchmark-bigger.json"), "/name");
    let names = names.as_array().unwrap();
    assert_eq!(HashSet::<String>::from_iter(names.iter().map(ToString::to_string)).len(), names.len());
    let hlog = sandbox.read("out/histograms.hlog");
    assert_contains(&hlog, "\nTag=c1/output_tokens=3/ttft_ms,");
    assert_contains(&hlog, "\nTag=c1/output_tokens=5/ttft_ms,");
}

#[test]
fn a_failed_point_is_named_at_the_start_and_is_an_error_in_junit() {
    let server = MockServer::openai(completion_response);
    let refusing = MockServer::start(|_| Response::text(401, "who are you"));
    let sandbox = sandbox_targeting(&server.url);
    let sweep = format!("sweep={{target.url: ['{}', '{}']}}", server.url, refusing.url);
    let terminal = sandbox.run_spec("out", &[&sweep]).stdout;

    let start = Vec::from_iter(terminal.lines().take(4)).join("\n");
    assert_contains(&start, ": fail\n1 of 2 points could not be measured.");
    assert_contains(&start, &format!("The point url={} failed: ", refusing.url));
    assert_contains(&sandbox.read("out/report.md"), "- **Problem:** The point url=");
    assert_contains(&sandbox.read("out/report.html"), r#"<ul id="problems""#);
    assert_contains(&sandbox.read("out/junit.xml"), "is measured\">\n      <error");
}

#[test]
fn the_values_of_a_point_stay_text() {
    const AWKWARD_TEXT: &str = "=1+1, </script><b>x</b> | [a](b) \u{1b}[2J\u{202e}";
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let sweep = json!({"target.model": ["m", AWKWARD_TEXT]});
    let spec = format!("{}slo: {{latency_ms: 1000000}}\nsweep: {sweep}\n", sandbox.read("spec.yaml"));
    sandbox.write("spec.yaml", spec);
    let output = sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);

    let [html, markdown, junit, csv, hlog, benchmark] =
        ["report.html", "report.md", "junit.xml", "summary.csv", "histograms.hlog", "benchmark-bigger.json"]
            .map(|name| sandbox.read(&format!("out/{name}")));
    for report in [&output.stdout, &output.stderr, &html, &markdown, &junit, &csv, &hlog, &benchmark] {
        assert_not_contains(report, "\u{1b}");
        assert_not_contains(report, "\u{202e}");
    }
    for report in [&html, &markdown, &junit] {
        assert_contains(report, "=1+1, &lt;");
        assert_not_contains(report, "<b>x");
    }
    assert_contains(&markdown, r"\| \[a\](b)");
    assert!(column(&csv, "point.target.model")[1].starts_with("'=1+1, "), "{csv}");
    assert!(column(&csv, "model")[1].starts_with("'=1+1, "), "{csv}");
    assert_contains(&hlog, "\nTag=c1/model=%3D1%2B1%2C%20%3C%2Fscript");
}

#[test]
fn the_page_of_200_cases_is_under_2_mb_even_if_each_has_many_requests() {
    const COPIES: u64 = 60;
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let overrides = [
        "sweep={request.temperature: [0.1, 0.2, 0.3, 0.4, 0.5], source.output_tokens: [2, 3, 4, 5, 6]}",
        "load={concurrency: [1, 2, 3, 4, 5, 6, 7, 8], requests: 2}",
        "slo.ttft_ms=1000000",
        "gates=[{metric: error_rate, at_most: 0}, {metric: output_tokens.max, at_most: 9}]",
    ];
    sandbox.run_spec("out", &overrides);

    // Each request becomes many, with other times and lengths, so that every chart is full.
    let mut records = Vec::new();
    for original in sandbox.records("out") {
        for copy in 0..COPIES {
            let mut record = original.clone();
            let number = original["entry"].as_u64().unwrap() * COPIES + copy;
            let due_ns = original["due_ns"].as_u64().unwrap() + copy * 123_456_789;
            let first_chunk_ns = due_ns + 1_000_000 + number * 7_654_321 % 900_000_000;
            let chunk_count = original["chunks_ns"].as_array().unwrap().len() as u64;
            let chunks_ns = Vec::from_iter((0..chunk_count).map(|chunk| first_chunk_ns + chunk * (copy + 1) * 345_678));
            record["entry"] = number.into();
            record["input_tokens"] = (12 + copy * 10).into();
            record["due_ns"] = due_ns.into();
            record["sent_ns"] = due_ns.into();
            record["done_ns"] = json!(chunks_ns.last());
            record["chunks_ns"] = chunks_ns.into();
            records.push(record);
        }
    }
    sandbox.write_records("out", &records);
    let mut manifest = sandbox.read_json("out/run.json");
    for point in manifest["points"].as_array_mut().unwrap() {
        point["run"]["records"] = (8 * 2 * COPIES).into();
    }
    sandbox.write("out/run.json", manifest.to_string());

    let page = sandbox.run(&["report", "out", "--format", "html"]).stdout;
    assert_eq!(sandbox.summary("out")["cases"][199]["requests"]["ok"], 2 * COPIES);
    assert!(page.len() < 2_000_000, "{}", page.len());
    assert_eq!(page.matches(r#""histograms":"#).count(), 200);
}
