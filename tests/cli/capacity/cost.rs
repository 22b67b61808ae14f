//! Tests `cost` and the metrics that follow from it.

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, completion_response},
    support::{
        exit_code::{BAD_INPUT, FAILED, SUCCESS},
        pluck, sandbox_targeting,
    },
};

const COST: &str = "cost={per_hour: 3.6, devices: 4}";

#[test]
fn each_variant_has_its_own_cost_and_a_part_of_a_case_has_none() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let variants = "variants={base: {}, dearer: {cost.per_hour: 7.2}, unpriced: {cost: null}}";
    let overrides = [COST, variants, "source.turns=2", "load={sessions: 2, repeats: 2}"];
    sandbox.run_spec("out", &overrides).assert_exit_code(SUCCESS);

    let summary = sandbox.summary("out");
    for (index, price) in [(0, 3.6), (1, 7.2)] {
        let case = &summary["cases"][index];
        for metrics in [&case["metrics"], &case["repeats"][1]["metrics"]] {
            let figure = |name: &str| metrics[name].as_f64().unwrap();
            let per_hour = figure("cost_per_million_output_tokens") * figure("output_tokens_per_s") * 3600.0 / 1e6;
            assert!((per_hour - price).abs() < 1e-9, "{per_hour}");
            assert_eq!(4.0 * figure("output_tokens_per_s_per_device"), figure("output_tokens_per_s"));
        }
        assert_eq!(pluck(&case["breakdowns"]["turn"], "/metrics/cost_per_million_output_tokens"), json!([null, null]));
    }
    assert_eq!(summary["cases"][2]["metrics"]["cost_per_million_output_tokens"], Value::Null);
    assert_eq!(sandbox.run(&["report", "out", "--json"]).json(), summary);

    sandbox.run(&["run", "out/spec.yaml", "--out", "again"]).assert_exit_code(SUCCESS);
    let costs = |summary: &Value| Vec::from_iter((0..3).map(|index| summary["variants"][index]["cost"].clone()));
    assert_eq!(costs(&sandbox.summary("again")), costs(&summary));
}

#[test]
fn a_higher_price_is_a_regression_of_the_cost() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    for (out, overrides) in [("cheap", &[COST][..]), ("dear", &[COST, "cost.per_hour=4"]), ("unpriced", &[])] {
        sandbox.run_spec(out, overrides).assert_exit_code(SUCCESS);
        sandbox.overwrite_timings(out, &[50]);
    }
    let compare =
        |base, new| sandbox.run(&["compare", base, new, "--max-regression", "cost_per_million_output_tokens=5%"]);
    compare("cheap", "dear").assert_exit_code(FAILED).assert_stderr_contains("another `cost`");
    compare("dear", "cheap").assert_exit_code(SUCCESS);
    compare("cheap", "unpriced").assert_error(BAD_INPUT, &["the run had no `cost.per_hour`"]);
}

#[test]
fn gates_that_could_not_mean_what_they_say_are_refused() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let gate = "gates=[{metric: cost_per_million_output_tokens, at_most: 1}]";
    for (overrides, words) in [
        (&[gate][..], "needs `cost.per_hour`"),
        (&[gate, "variants={a: {cost.per_hour: 1}, b: {}}"], "needs `cost.per_hour` in variant `b`"),
        (&["gates=[{metric: output_tokens_per_s_per_device, at_least: 1}]"], "needs `cost.devices`"),
        (&[COST, gate, "gates.0.where={turn: 1}"], "describes a whole case"),
        (&["cost.per_hour=0"], "cost.per_hour"),
        (&["gates=[{metric: output_tokens_per_s_per_user.p99, at_least: 20}]"], "gate `tpot_ms.p99`"),
    ] {
        sandbox.run_spec("out", overrides).assert_error(BAD_INPUT, &[words]);
    }
    assert!(server.requests().is_empty());
}
