//! Tests that `load.repeats: {min, max}` stops when the gates are decided.
//!
//! The gates are on the prompt's length as the server counts it, which a test controls exactly, unlike a time.

use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::{
    mock_server::{MockServer, Response},
    support::{
        CommandOutput, Sandbox, assert_contains, assert_matches_schema,
        exit_code::{BAD_INPUT, FAILED, INCONCLUSIVE, SUCCESS},
        pluck,
    },
};

const STEADY: &[u64] = &[1000, 1001, 999];
const NOISY: &[u64] = &[1000, 1030, 970, 985, 1015];
const VERY_NOISY: &[u64] = &[1000, 1150, 870];

/// A spec of one request a repeat, and a server that reports the prompt lengths of a list in turn.
struct Bench {
    sandbox: Sandbox,
    lengths: Arc<Mutex<Vec<u64>>>,
    server: MockServer,
}

impl Bench {
    fn new() -> Self {
        let lengths = Arc::new(Mutex::new(STEADY.to_vec()));
        let served = lengths.clone();
        let server = MockServer::openai(move |_| {
            let mut lengths = served.lock().unwrap();
            let usage = json!({"prompt_tokens": lengths[0], "completion_tokens": 1});
            lengths.rotate_left(1);
            Response::events([json!({"choices": [{"text": "x", "finish_reason": "length"}], "usage": usage})])
        });
        let sandbox = Sandbox::new();
        let spec = format!(
            "tokenizer: bytes\n\
             target: {{kind: openai, url: '{}'}}\n\
             source: {{kind: random, input_tokens: 12, output_tokens: 1}}\n\
             load: {{requests: 1, repeats: {{min: 3, max: 20}}}}\n\
             gates: [{{metric: input_tokens.mean, max_regression: 5%}}]\n",
            server.url
        );
        sandbox.write("spec.yaml", spec);
        Self { sandbox, lengths, server }
    }

    fn run(&self, out: &str, lengths: &[u64], flags: &[&str]) -> CommandOutput {
        *self.lengths.lock().unwrap() = lengths.to_vec();
        self.sandbox.run_spec_with_flags(&[&["--out", out], flags].concat(), &[])
    }

    /// Returns the repeats of a run's first case, after checking that its records agree.
    fn repeats(&self, out: &str) -> usize {
        let case = &self.sandbox.summary(out)["cases"][0];
        assert_eq!(case["load"]["repeats"], case["requests"]["ok"]);
        assert_eq!(case["load"]["repeats"], case["repeats"].as_array().unwrap().len());
        case["repeats"].as_array().unwrap().len()
    }
}

#[test]
fn a_run_stops_once_its_gate_is_decided_and_says_what_it_could_decide_at_the_maximum() {
    let bench = Bench::new();
    bench.run("base", NOISY, &["--as-baseline"]).assert_exit_code(SUCCESS);

    bench.run("same", NOISY, &["--baseline", "base"]).assert_exit_code(SUCCESS);
    assert!((4..10).contains(&bench.repeats("same")), "{}", bench.repeats("same"));
    bench.run("worse", &[1500, 1501, 1499], &["--baseline", "base"]).assert_exit_code(FAILED);
    assert_eq!(bench.repeats("worse"), 3);

    let output = bench.run("noisy", VERY_NOISY, &["--baseline", "base"]).assert_exit_code(INCONCLUSIVE);
    assert_eq!(bench.repeats("noisy"), 20);
    assert_contains(&output.stdout, "this setup can decide an allowance of about");
    let summary = bench.sandbox.summary("noisy");
    let advised = summary["gates"][0]["decidable_allowance"].as_f64().unwrap();
    assert!((0.1..0.2).contains(&advised), "{advised}");
    let wider = format!("gates.0.max_regression={advised}");
    bench.run("wider", VERY_NOISY, &["--baseline", "base", "--set", &wider]).assert_exit_code(SUCCESS);

    bench.sandbox.run(&["report", "noisy"]).assert_exit_code(INCONCLUSIVE);
    assert_eq!(bench.sandbox.summary("noisy")["gates"], summary["gates"]);
    for name in ["summary", "run", "baseline"] {
        assert_matches_schema(name, &bench.sandbox.read_json(&format!("noisy/{name}.json")));
    }
}

#[test]
fn a_baseline_repeats_until_it_is_precise_enough_for_the_gates_of_its_file() {
    let bench = Bench::new();
    bench.run("steady", STEADY, &["--as-baseline"]).assert_stderr_contains("gates that need one were not judged");
    assert_eq!(bench.repeats("steady"), 4);
    bench.run("flag", NOISY, &["--as-baseline"]).assert_exit_code(SUCCESS);
    assert!((10..20).contains(&bench.repeats("flag")), "{}", bench.repeats("flag"));
    bench.run("removed", NOISY, &["--set", "gates=null"]).assert_exit_code(SUCCESS);
    assert_eq!(bench.repeats("removed"), bench.repeats("flag"));

    // This run's own gate is decided after a few repeats, which would be too few for the next run.
    bench.run("next", NOISY, &["--as-baseline", "--baseline", "flag"]).assert_exit_code(SUCCESS);
    assert_eq!(bench.repeats("next"), bench.repeats("flag"));

    bench.run("noisy", VERY_NOISY, &["--as-baseline"]).assert_stderr_contains("later runs can decide an allowance of");
    assert_eq!(bench.repeats("noisy"), 20);
    bench.sandbox.run(&["run", "removed/spec.yaml", "--out", "no-gates"]).assert_exit_code(SUCCESS);
    assert_eq!(bench.repeats("no-gates"), 20);
}

#[test]
fn a_gate_that_no_repeat_can_decide_stops_at_the_minimum() {
    let bench = Bench::new();
    bench.run("base", STEADY, &["--as-baseline"]).assert_exit_code(SUCCESS);
    bench.run("other", STEADY, &["--baseline", "base", "--set", "seed=1"]).assert_exit_code(INCONCLUSIVE);
    assert_eq!(bench.repeats("other"), 3);
}

#[test]
fn paired_repeats_stop_where_the_baselines_end() {
    let bench = Bench::new();
    let random_arrivals = ["--set", "load.rate=500"];
    bench.run("base", STEADY, &[&random_arrivals[..], &["--as-baseline", "--set", "load.repeats=5"]].concat());
    bench
        .run("new", VERY_NOISY, &[&random_arrivals[..], &["--baseline", "base"]].concat())
        .assert_exit_code(INCONCLUSIVE)
        .assert_stdout_contains("make the reference again with more repeats");
    assert_eq!(bench.repeats("new"), 5);

    // A baseline of as few repeats as always run can still show a large regression.
    bench.run("short", STEADY, &[&random_arrivals[..], &["--as-baseline", "--set", "load.repeats=3"]].concat());
    bench
        .run("worse", &[2000, 2100], &[&random_arrivals[..], &["--baseline", "short"]].concat())
        .assert_exit_code(FAILED);
}

#[test]
fn a_bound_gets_the_repeats_that_its_percentile_or_its_nearness_needs() {
    let bench = Bench::new();
    for (out, gate, repeats) in [
        ("far", "{metric: input_tokens.mean, at_most: 1500}", 4),
        ("near", "{metric: input_tokens.mean, at_most: 1001}", 20),
        ("percentile", "{metric: input_tokens.p90, at_most: 1500}", 10),
    ] {
        bench.run(out, NOISY, &["--set", &format!("gates=[{gate}]")]).assert_exit_code(SUCCESS);
        assert_eq!(bench.repeats(out), repeats, "{out}");
    }
}

#[test]
fn a_share_that_is_the_same_in_a_few_requests_decides_nothing_until_there_are_enough() {
    let bench = Bench::new();
    let gate = ["--set", "slo={latency_ms: 600000}", "--set", "gates=[{metric: good_ratio, max_regression: 40%}]"];
    bench.run("base", STEADY, &[&gate[..], &["--as-baseline"]].concat()).assert_exit_code(SUCCESS);
    assert_eq!(bench.repeats("base"), 6);
    bench.run("new", STEADY, &[&gate[..], &["--baseline", "base"]].concat());
    assert_eq!(bench.repeats("new"), 6);
}

#[test]
fn variants_repeat_together_and_each_point_of_a_sweep_stops_by_itself() {
    let bench = Bench::new();
    bench.run("variants", VERY_NOISY, &["--set", "variants={a: {}, b: {}}"]).assert_exit_code(INCONCLUSIVE);
    assert_eq!(pluck(&bench.sandbox.summary("variants")["cases"], "/load/repeats"), json!([20, 20]));

    let lengths = [STEADY, &[1000], &VERY_NOISY.repeat(7)].concat();
    bench.run("sweep", &lengths, &["--as-baseline", "--set", "sweep={seed: [1, 2]}"]).assert_exit_code(SUCCESS);
    assert_eq!(pluck(&bench.sandbox.summary("sweep")["cases"], "/load/repeats"), json!([4, 20]));
}

#[test]
fn a_range_that_cannot_apply_is_refused_before_anything_is_sent() {
    let bench = Bench::new();
    let now = jiff::Timestamp::now().to_string();
    let start = ["--shard", "0/2", "--start-at", &now];
    for (flags, message) in [
        (&["--set", "load.repeats={max: 2}"][..], "`max` is below `min`, which is 3"),
        (&["--set", "load.repeats={min: 1, max: 5}"], "load.repeats.min"),
        (&["--set", "load.repeats={min: 3}"], "max"),
        (&["--set", "load.concurrency=[1,2]", "--set", "load.stop_when_saturated=true"], "fixed number of repeats"),
        (&start, "adaptive repeats need all the records"),
    ] {
        bench.run("out", STEADY, &[flags, &["--as-baseline"]].concat()).assert_error(BAD_INPUT, &[message]);
    }
    assert!(bench.server.requests().is_empty());
}
