//! Tests `summary.capacity` and `summary.best` for lists of loads, and the SLO's limit on gaps.

use serde_json::{Value, json};

use super::timings::{Timing, edit_manifest, retime};
use crate::{
    mock_server::{MockServer, completion_response},
    support::{
        Sandbox, assert_contains,
        exit_code::{BAD_INPUT, SUCCESS},
        pluck, sandbox_targeting,
    },
};

const LOADS: &str = "load={concurrency: [4, 1, 2], requests: 4}";
const SLO: &str = "slo={ttft_ms: 100}";

/// Returns the capacity if the requests of these cases miss the SLO, and all others meet it.
fn capacity_with_slow(sandbox: &Sandbox, slow_cases: &[&str]) -> Value {
    let summary = retime(sandbox, "out", |record| {
        let is_slow = slow_cases.contains(&record["case"].as_str().unwrap());
        Timing { ttft_ms: if is_slow { 200 } else { 50 }, gap_ms: 1000 }
    });
    summary["capacity"][0].clone()
}

#[track_caller]
fn assert_capacity(capacity: &Value, case_and_limit_found: Value, words: &str) {
    assert_eq!(json!([capacity["case"], capacity["limit_found"]]), case_and_limit_found, "{capacity}");
    assert_contains(capacity["reason"].as_str().unwrap(), words);
}

#[test]
fn the_capacity_is_the_highest_load_that_met_the_slo() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("plain", &[LOADS]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.summary("plain")["capacity"], json!([]));

    sandbox.run_spec("out", &[LOADS, SLO]).assert_exit_code(SUCCESS);
    assert_capacity(&capacity_with_slow(&sandbox, &["c4"]), json!(["c2", true]), "c4, failed (`good_ratio`: 0% of");
    assert_capacity(&capacity_with_slow(&sandbox, &["c4"]), json!(["c2", true]), "; 4 missed `ttft_ms`)");
    assert_capacity(&capacity_with_slow(&sandbox, &["c2"]), json!(["c4", false]), "but a lower load, c2, failed");
    assert_capacity(&capacity_with_slow(&sandbox, &["c1", "c2", "c4"]), json!([null, false]), "c1, failed");
    assert_capacity(&capacity_with_slow(&sandbox, &[]), json!(["c4", false]), "no higher load was measured");

    let doubted = edit_manifest(&sandbox, "out", |manifest| {
        manifest["allow_inconclusive"] = true.into();
        manifest["cases"][0]["doubts"] = json!([{"scope": "cache", "reason": "warm"}]);
    });
    assert_capacity(&doubted["capacity"][0], json!(["c2", false]), "c4, was inconclusive");
    let interrupted = edit_manifest(&sandbox, "out", |manifest| manifest["records"] = Value::Null);
    assert_capacity(&interrupted["capacity"][0], json!(["c1", false]), "the run ended early");
}

#[test]
fn a_failed_request_or_a_growing_backlog_keeps_a_load_from_counting() {
    let failing = MockServer::openai_failing_after(43);
    let sandbox = sandbox_targeting(&failing.url);
    sandbox.run_spec("out", &["load={concurrency: [1, 2], requests: [4, 40]}", SLO]);
    assert_capacity(&capacity_with_slow(&sandbox, &[]), json!(["c1", true]), "1 of 40 requests failed");

    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    sandbox.run_spec("out", &["load={rate: [100, 200], arrival: constant, requests: 60}", "slo={ttft_ms: 60000}"]);
    let mut records = sandbox.records("out");
    records.sort_by_key(|record| record["entry"].as_u64());
    sandbox.write_records("out", &records);
    let summary = retime(&sandbox, "out", |record| match record["entry"].as_u64().unwrap() {
        ..60 => Timing { ttft_ms: 1, gap_ms: 10 },
        entry => Timing { ttft_ms: 1 + 3 * (entry - 60), gap_ms: 5 },
    });
    assert_capacity(&summary["capacity"][0], json!(["r100", true]), "backlog grew");
}

#[test]
fn a_small_class_that_misses_its_slo_keeps_a_load_from_counting() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let source = "{kind: random, input_tokens: 12, output_tokens: 3}";
    let classes = format!(
        "source={{kind: classes, classes: {{bulk: {{weight: 49, source: {source}}}, chat: {{weight: 1, source: {source}, slo: {{itl_ms: 9}}}}}}}}"
    );
    sandbox.run_spec("out", &[&classes, "load={concurrency: 8, requests: 200}"]).assert_exit_code(SUCCESS);
    assert_capacity(&capacity_with_slow(&sandbox, &[]), json!([null, false]), "0% of class `chat` met the SLO");

    let other_gate = "gates=[{metric: good_ratio, at_least: 0.9, where: {class: bulk}}]";
    let gated = sandbox_targeting(&server.url);
    gated.run_spec("out", &[&classes, "slo={latency_ms: 600000}", "load={concurrency: 8, requests: 200}", other_gate]);
    assert_capacity(&capacity_with_slow(&gated, &[]), json!([null, false]), "0% of class `chat` met the SLO");

    let unstreamed = [&*classes, "request.stream=false"];
    sandbox.run_spec("refused", &unstreamed).assert_error(BAD_INPUT, &["there is no itl_ms without streaming"]);
}

#[test]
fn the_best_choice_is_the_cheapest_or_the_fastest_and_says_when_it_is_not_clear() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let variants = "variants={small: {cost.per_hour: 1}, large: {cost.per_hour: 8}}";
    sandbox.run_spec("out", &["load={concurrency: [1, 2], requests: 4}", SLO, variants]).assert_exit_code(SUCCESS);
    let summary_with = |small_gap_ms: u64, small_slow_case: &str| {
        retime(&sandbox, "out", |record| {
            let is_small = record["variant"] == "small";
            let slow_case = if is_small { small_slow_case } else { "c2" };
            let ttft_ms = if record["case"] == slow_case { 200 } else { 50 };
            Timing { ttft_ms, gap_ms: if is_small { small_gap_ms } else { 1000 } }
        })
    };
    let assert_best = |summary: Value, variant_and_is_clear: Value, words: &str| {
        let best = &summary["best"][0];
        assert_eq!(json!([best["variant"], best["is_clear"]]), variant_and_is_clear, "{best}");
        assert_contains(best["reason"].as_str().unwrap(), words);
    };

    assert_eq!(pluck(&summary_with(2000, "c2")["capacity"], "/variant"), json!(["small", "large"]));
    assert_best(summary_with(2000, "c2"), json!(["small", true]), "lowest cost per token, 75% below `large`");
    assert_best(summary_with(8100, "c2"), json!(["small", false]), "may be noise");
    assert_best(summary_with(20_000, "none"), json!(["large", false]), "the limit of `small` was not found");

    let records = sandbox.records("out");
    let one_entry = &records.iter().find(|record| record["case"] == "c2").unwrap()["entry"];
    let one_miss = retime(&sandbox, "out", |record| match (record["variant"] == "small", record["case"] == "c2") {
        (true, is_higher) => Timing { ttft_ms: if is_higher { 200 } else { 50 }, gap_ms: 2000 },
        (false, false) => Timing { ttft_ms: 50, gap_ms: 1000 },
        (false, true) => Timing { ttft_ms: if record["entry"] == *one_entry { 200 } else { 50 }, gap_ms: 100 },
    });
    assert_best(one_miss, json!(["small", false]), "may have missed the SLO by chance");

    summary_with(2000, "c2");
    let unpriced = edit_manifest(&sandbox, "out", |manifest| {
        manifest["variants"].as_array_mut().unwrap().iter_mut().for_each(|variant| variant["cost"] = Value::Null);
    });
    assert_best(unpriced, json!(["large", true]), "highest throughput");
}
