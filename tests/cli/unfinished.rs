//! Tests how runs report the requests that their clients abandoned, and those that were rate limited.

use std::time::Duration;

use serde_json::json;

use crate::{
    mock_server::{Chunk, MockServer, Response, completion_response},
    support::{
        assert_contains, assert_not_contains,
        exit_code::{BAD_INPUT, FAILED, INCONCLUSIVE, SUCCESS},
        pluck, sandbox_targeting,
    },
};

fn start_server_with_delay(delay: Duration) -> MockServer {
    MockServer::openai(move |request| {
        let mut response = completion_response(request);
        response.chunks.insert(0, Chunk::pause(delay));
        response
    })
}

/// Returns a cell of the first case in `out/summary.csv`.
fn summary_cell(sandbox: &crate::support::Sandbox, column: &str) -> String {
    let mut reader = csv::Reader::from_path(sandbox.path("out/summary.csv")).unwrap();
    let index = reader.headers().unwrap().iter().position(|name| name == column).unwrap();
    reader.records().next().unwrap().unwrap()[index].into()
}

#[test]
fn abandoned_requests_are_counted_apart_and_shown() {
    let server = start_server_with_delay(Duration::from_millis(400));
    let sandbox = sandbox_targeting(&server.url);
    let overrides = ["request.cancel={ratio: 0.5, after: 10ms}", "load={requests: 16, concurrency: 16}"];
    let output = sandbox.run_spec("out", &overrides).assert_exit_code(SUCCESS);

    let records = sandbox.records("out");
    let abandoned = records.iter().filter(|record| record["outcome"] == "abandoned").count();
    let chosen = records.iter().filter(|record| record.get("abandon_after_ns").is_some()).count();
    let ok = 16 - abandoned;
    let case = &sandbox.summary("out")["cases"][0];
    let counts = json!({"attempted": 16, "ok": ok, "failed": 0, "abandoned": abandoned, "unsampled": chosen});
    assert_eq!(case["requests"], counts);
    assert_eq!(case["metrics"]["latency_ms"]["count"], 16 - chosen);
    assert_eq!(sandbox.read_json("out/vllm.jsonl")["total_output_tokens"], 3 * ok);

    for report in [output.stdout, sandbox.read("out/junit.xml")] {
        assert_contains(&report, &format!("{abandoned} abandoned"));
    }
    for file in ["out/report.md", "out/report.html"] {
        assert_contains(&sandbox.read(file), &format!("{ok} of 16 requests succeeded. Clients abandoned {abandoned}"));
    }
    assert_eq!(summary_cell(&sandbox, "abandoned"), abandoned.to_string());
}

#[test]
fn a_run_in_which_every_client_left_decides_no_gate() {
    let server = start_server_with_delay(Duration::from_secs(60));
    let sandbox = sandbox_targeting(&server.url);
    let gates = "gates=[{metric: ttft_ms.p50, at_most: 200}, {metric: error_rate, at_most: 0}]";
    let output = sandbox.run_spec("out", &["request.cancel={ratio: 1, after: 10ms}", gates]);
    output.assert_exit_code(INCONCLUSIVE).assert_stdout_contains("lower its `ratio`");
    assert_eq!(pluck(&sandbox.summary("out")["gates"], "/verdict"), json!(["inconclusive", "inconclusive"]));
}

#[test]
fn a_429_has_its_own_kind_and_rate_in_every_report() {
    let server = MockServer::openai_indexed(|index, request| match index % 4 {
        0 => Response::json(429, &json!({"error": {"message": "slow down"}})),
        _ => completion_response(request),
    });
    let sandbox = sandbox_targeting(&server.url);
    let output =
        sandbox.run_spec("out", &[]).assert_exit_code(FAILED).assert_stderr_contains("lower `load.concurrency`");
    let case = &sandbox.summary("out")["cases"][0];
    assert_eq!(pluck(&case["errors"], "/kind"), json!(["rate_limited"]));
    assert_eq!([&case["metrics"]["rate_limited_ratio"], &case["metrics"]["error_rate"]], [0.25, 0.25]);

    output.assert_stdout_contains("rate limited").assert_stdout_contains("25%");
    for file in ["report.md", "report.html", "junit.xml"] {
        assert_contains(&sandbox.read(&format!("out/{file}")), "1 of 4 requests were rate limited");
    }
    assert_eq!(summary_cell(&sandbox, "rate_limited_ratio"), "0.25");
    assert_contains(&sandbox.read("out/benchmark-smaller.json"), "c1 rate_limited_ratio");
    assert_eq!(sandbox.read_json("out/vllm.jsonl")["rate_limited_ratio"], 0.25);

    let gates =
        |bound| format!("gates=[{{metric: error_rate, at_most: 1}}, {{metric: rate_limited_ratio, at_most: {bound}}}]");
    sandbox.run_spec("allowed", &[&gates(0.25)]).assert_exit_code(SUCCESS);
    sandbox.run_spec("refused", &[&gates(0.2)]).assert_exit_code(FAILED);
    sandbox.run_spec("percent", &[&gates(5.0)]).assert_error(BAD_INPUT, &["0.05 for 5%"]);
}

#[test]
fn an_error_inside_a_stream_is_a_rate_limit_only_by_its_code() {
    let server = MockServer::openai_indexed(|index, _| {
        let errors = [
            json!({"message": "wait", "code": "rate_limit_exceeded"}),
            json!({"message": "wait", "type": "rate_limit_error"}),
            json!({"message": "wait", "code": 429}),
            json!({"message": "the rate limit service is down", "code": 500}),
        ];
        Response::events([json!({"error": errors[index]})])
    });
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &[]).assert_exit_code(FAILED);
    let errors = &sandbox.summary("out")["cases"][0]["errors"];
    assert_eq!(pluck(errors, "/kind"), json!(["rate_limited", "server"]));
    assert_eq!(pluck(errors, "/count"), json!([3, 1]));
}

#[test]
fn the_reports_of_a_plain_run_mention_neither() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let output = sandbox.run_spec("out", &[]).assert_exit_code(SUCCESS);
    assert_not_contains(&output.stdout, "rate limited");
    assert_not_contains(&output.stdout, "abandoned");
    assert!(!sandbox.path("out/breakdowns.csv").exists());
}
