//! Tests the figures by replica and by model, and the gates that select them with `where`.

use std::{
    fs,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde_json::{Value, json};

use crate::{
    mock_server::{Chunk, MockServer, Response, completion_response},
    support::{
        Sandbox, assert_contains, assert_not_contains,
        exit_code::{BAD_INPUT, FAILED, INCONCLUSIVE, SUCCESS},
        pluck, sandbox_targeting, sorted_paths,
    },
};

const SLOW_REPLY_DELAY: Duration = Duration::from_millis(40);
const MIX: &str = "target.model=[{name: base, weight: 2}, {name: lora-a}]";

/// Starts a server that lists the models of the tests' mixes, whatever the query of a request is.
fn start_replica(delay: Duration) -> MockServer {
    MockServer::start(move |request| match &*request.method {
        "POST" => {
            let mut response = completion_response(request);
            response.chunks.insert(0, Chunk::pause(delay));
            response
        }
        _ if request.path.contains("/v1/models") => {
            let names =
                ["base".into(), "lora-a".into()].into_iter().chain((0..40).map(|index| format!("lora-{index}")));
            Response::json(200, &json!({"data": names.map(|name| json!({"id": name})).collect::<Vec<_>>()}))
        }
        _ => Response::text(404, "not found"),
    })
}

/// A quick and a slow replica, and a sandbox whose spec sends 12 requests to them.
struct Replicas {
    sandbox: Sandbox,
    quick: String,
    slow: String,
}

impl Replicas {
    fn start() -> Self {
        let quick = start_replica(Duration::ZERO).url;
        let slow = start_replica(SLOW_REPLY_DELAY).url;
        Self { sandbox: sandbox_with_replicas(&quick, &slow), quick, slow }
    }

    /// Gives each request of a results folder its replica's TTFT, so that gates do not depend on the real clock.
    fn overwrite_ttfts(&self, results: &str, quick_ms: u64, slow_ms: u64) {
        self.sandbox.overwrite_timings(results, &[0; 3]);
        let mut records = self.sandbox.records(results);
        for record in &mut records {
            let ttft_ms = if record["url"] == self.slow { slow_ms } else { quick_ms };
            let delay = |time: &mut Value| *time = (time.as_u64().unwrap() + ttft_ms * 1_000_000).into();
            record["chunks_ns"].as_array_mut().unwrap().iter_mut().for_each(delay);
            delay(&mut record["done_ns"]);
        }
        self.sandbox.write_records(results, &records);
    }
}

fn sandbox_with_replicas(first: &str, second: &str) -> Sandbox {
    let sandbox = sandbox_targeting(first);
    let spec = sandbox.read("spec.yaml").replace(&format!("'{first}'"), &format!("['{first}', '{second}']"));
    sandbox.write("spec.yaml", spec.replace("requests: 4", "requests: 12"));
    sandbox
}

fn group<'a>(case: &'a Value, dimension: &str, value: &str) -> &'a Value {
    case["breakdowns"][dimension].as_array().unwrap().iter().find(|group| group["value"] == value).unwrap()
}

#[test]
fn breakdowns_add_up_to_their_case_and_are_in_each_report() {
    let Replicas { sandbox, quick, slow } = Replicas::start();
    let output = sandbox.run_spec("out", &[MIX, "load.repeats=2"]).assert_exit_code(SUCCESS);
    let summary = sandbox.summary("out");
    let case = &summary["cases"][0];

    for dimension in ["url", "model"] {
        let groups = case["breakdowns"][dimension].as_array().unwrap();
        assert_eq!(Vec::from_iter(groups[0].as_object().unwrap().keys()), ["value", "requests", "metrics"]);
        for pointer in ["/requests/ok", "/metrics/requests_per_s", "/metrics/output_tokens_per_s"] {
            let number = |figures: &Value| figures.pointer(pointer).unwrap().as_f64().unwrap();
            assert!((groups.iter().map(number).sum::<f64>() - number(case)).abs() < 1e-6, "{pointer}");
        }
    }
    assert_eq!(group(case, "url", &slow)["requests"]["ok"], 12);
    let slowest_ms = group(case, "url", &slow)["metrics"]["ttft_ms"]["min"].as_f64().unwrap();
    assert!(slowest_ms >= SLOW_REPLY_DELAY.as_millis() as f64);

    for report in [output.stdout, sandbox.read("out/report.md"), sandbox.read("out/report.html")] {
        for text in ["y url, with median", "y model, with median", "replica 2", "lora-a (33.3%)"] {
            assert_contains(&report, text);
        }
    }
    assert_eq!(sandbox.read("out/summary.csv").lines().count(), 2);
    assert_contains(&sandbox.read("out/breakdowns.csv"), &format!("\nspec,c1,,url,{quick},12,12,0,0,"));
    assert_eq!(sandbox.run(&["report", "out", "--json"]).json(), summary);
}

#[test]
fn the_reports_of_a_large_mix_show_its_worst_models_and_the_files_have_all() {
    let sandbox = sandbox_targeting(&start_replica(Duration::ZERO).url);
    let models: Vec<Value> = (0..40).map(|index| json!({"name": format!("lora-{index}")})).collect();
    let mix = format!("target.model={}", json!(models));
    let output = sandbox.run_spec("out", &[&mix, "load={requests: 100, concurrency: 4}"]).assert_exit_code(SUCCESS);

    let breakdowns = &sandbox.summary("out")["cases"][0]["breakdowns"];
    assert_eq!(breakdowns.get("url"), None);
    let count = breakdowns["model"].as_array().unwrap().len();
    assert_eq!(sandbox.read("out/breakdowns.csv").lines().count(), 1 + count);
    assert_eq!(output.stdout.lines().filter(|line| line.contains("  lora-") && line.contains("c4")).count(), 12);
    output.assert_stdout_contains(&format!("breakdowns.csv has all {count}")).assert_stdout_contains("and 34 more");
}

#[test]
fn a_gate_judges_one_replica_alone_and_against_a_baseline_that_had_no_gates() {
    let replicas = Replicas::start();
    let Replicas { sandbox, quick, slow } = &replicas;
    sandbox.run_spec("base", &[MIX, "load.repeats=3"]).assert_exit_code(SUCCESS);
    replicas.overwrite_ttfts("base", 50, 200);
    let gates = json!([
        {"metric": "ttft_ms.p50", "at_most": 100, "max_regression": "10%", "where": {"url": quick}},
        {"metric": "ttft_ms.p50", "at_most": 100, "max_regression": "10%", "where": {"url": slow}},
        {"metric": "ttft_ms.max", "at_most": 100, "where": {"url": quick, "model": "base"}},
    ]);
    let overrides = [MIX, "load.repeats=3", &format!("gates={gates}")];
    sandbox.run_spec_with_flags(&["--out", "new", "--baseline", "base"], &overrides);
    replicas.overwrite_ttfts("new", 50, 300);

    for arguments in [&["report", "new", "--json"][..], &["compare", "base", "new", "--json"]] {
        let results = &sandbox.run(arguments).assert_exit_code(FAILED).json()["gates"];
        assert_eq!(pluck(results, "/verdict"), json!(["pass", "pass", "fail", "fail", "pass"]), "{results}");
        assert_eq!(results[3]["where"], json!({"url": slow}));
        assert_eq!(results[3]["reference"], 200.0);
    }
    let test_name = format!("name=\"c1 where url={quick}, model=base: ttft_ms.max at most 100\"");
    assert_contains(&sandbox.read("new/junit.xml"), &test_name);
    assert_contains(&sandbox.read("new/benchmark-smaller.json"), &format!("c1 where url={slow} ttft_ms.p50"));
}

#[test]
fn a_baseline_with_other_replicas_or_another_mix_is_named_and_passes_no_gate_on_what_it_lacks() {
    let Replicas { sandbox, quick, slow } = Replicas::start();
    sandbox.run_spec("base", &[&format!("target.url={quick}"), "target.model=base"]).assert_exit_code(SUCCESS);
    let gates = json!([
        {"metric": "output_tokens.mean", "max_regression": "1%", "where": {"url": quick, "model": "base"}},
        {"metric": "output_tokens.mean", "max_regression": "1%", "where": {"url": slow}},
    ]);
    let overrides =
        [MIX, "target.api=completions", "request.cancel={ratio: 0.1, after: 60s}", &format!("gates={gates}")];
    let output = sandbox.run_spec_with_flags(&["--out", "new", "--baseline", "base"], &overrides);
    for text in ["replicas was 1, and is 2", "`target.api` was unset", "`base` in the mix was 100%", "`request.cancel`"]
    {
        assert_contains(&output.stderr, text);
    }
    output.assert_exit_code(INCONCLUSIVE).assert_stdout_contains("the reference's target has no url=");
    assert_eq!(pluck(&sandbox.summary("new")["gates"], "/verdict"), json!(["pass", "inconclusive"]));

    let flags = ["--out", "routed", "--baseline", "new"];
    let output = sandbox.run_spec_with_flags(&flags, &["target.routing=least_in_flight"]);
    output.assert_stderr_contains("`target.routing` was round_robin, and is least_in_flight");
}

#[test]
fn a_gate_on_one_replicas_errors_excuses_no_failure_on_another() {
    let working = MockServer::openai(completion_response).url;
    let broken = MockServer::openai_failing_after(0).url;
    let sandbox = sandbox_with_replicas(&working, &broken);
    let gate_on = |url: &str| format!("gates=[{{metric: error_rate, at_most: 1, where: {{url: '{url}'}}}}]");
    sandbox.run_spec("covered", &[&gate_on(&broken)]).assert_exit_code(SUCCESS);
    let output = sandbox.run_spec("uncovered", &[&gate_on(&working)]);
    output.assert_exit_code(FAILED).assert_stdout_contains("6 of 12 requests failed outside the `where`");
}

#[test]
fn a_gate_applies_only_to_the_variants_that_it_selects() {
    let Replicas { sandbox, quick, slow } = Replicas::start();
    let variants = json!({"both": {}, "one": {"target.url": quick, "request.stream": false}});
    let gates = json!([
        {"metric": "ttft_ms.count", "at_least": 12, "where": {"variant": "both"}},
        {"metric": "latency_ms.count", "at_least": 6, "where": {"url": slow}},
        {"metric": "latency_ms.count", "at_least": 7, "where": {"url": quick, "variant": "one"}},
    ]);
    let variants = format!("variants={variants}");
    sandbox.run_spec("out", &[&variants, &format!("gates={gates}")]).assert_exit_code(SUCCESS);
    let results = &sandbox.summary("out")["gates"];
    assert_eq!(pluck(results, "/variant"), json!(["both", "both", "one"]));
    assert_eq!(pluck(results, "/value"), json!([12.0, 6.0, 12.0]));

    for selector in [json!({"variant": "both"}), json!({"url": slow})] {
        let gate = format!("gates=[{{metric: latency_ms.p50, max_regression: 5%, where: {selector}}}]");
        sandbox.run_spec("none", &[&variants, &gate]).assert_error(BAD_INPUT, &["nothing to compare against"]);
    }
    let gate = "gates=[{metric: error_rate, at_most: 0, where: {variant: both}}]";
    let search = "load={search: {}, requests: 10}";
    sandbox.run_spec("none", &[&variants, gate, search]).assert_error(BAD_INPUT, &["no gate selects variant `one`"]);
}

#[test]
fn a_search_ends_at_the_gate_of_one_replica() {
    let Replicas { sandbox, slow, .. } = Replicas::start();
    let gate = format!("gates=[{{metric: output_tokens.count, at_least: 7, where: {{url: '{slow}'}}}}]");
    let search = "load={search: {initial_rates: [200], max_steps: 2}, requests: 12}";
    sandbox.run_spec("out", &[&gate, search]).assert_exit_code(FAILED);
    assert_eq!(pluck(&sandbox.summary("out")["cases"], "/name"), json!(["r200", "r100"]));
}

#[test]
fn a_where_that_can_match_nothing_is_refused_before_any_request() {
    let server = start_replica(Duration::ZERO);
    let sandbox = sandbox_targeting(&server.url);
    let other_path = format!("{{url: '{}/v1'}}", server.url);
    let right_url = format!("did you mean `{}`", server.url);
    for (metric, selector, fragments) in [
        ("error_rate", "{model: lora_a}", ["`lora_a` is not in `target.model`", "did you mean `lora-a`"]),
        ("error_rate", "{model: other}", ["`other`", "use one of base, lora-a"]),
        ("error_rate", &other_path, ["is not in `target.url`", &right_url]),
        ("error_rate", "{variant: int8}", ["no variant `int8`", "add `variants`"]),
        ("error_rate", "{modle: base}", ["unknown key", "did you mean `model`"]),
        ("error_rate", "{}", ["names nothing", "or remove it"]),
        ("peak_concurrency", "{model: base}", ["describes a whole case", "remove this key"]),
    ] {
        let gate = format!("gates=[{{metric: {metric}, at_most: 1, where: {selector}}}]");
        sandbox.run_spec("out", &[MIX, &gate]).assert_error(BAD_INPUT, &fragments);
    }
    assert!(server.requests().is_empty());
}

#[test]
fn replicas_that_differ_only_in_a_secret_stay_apart_and_the_secret_stays_out_of_the_results() {
    let server = start_replica(Duration::ZERO);
    let with_key = |key: &str| format!("{}/v1?key=made-up-{key}", server.url);
    let mut sandbox = sandbox_with_replicas(&with_key("first"), &with_key("second"));
    sandbox.set_env("REPLICA", &format!("{}/made-up-route/v1", server.url));
    let gate_on = |url: &str| format!("gates=[{{metric: latency_ms.count, at_most: 6, where: {{url: '{url}'}}}}]");

    sandbox.run_spec("query", &[&gate_on(&with_key("second"))]).assert_exit_code(SUCCESS);
    let label = |number| format!("{}/v1?*** (replica {number})", server.url);
    let summary = sandbox.summary("query");
    assert_eq!(pluck(&summary["cases"][0]["breakdowns"]["url"], "/value"), json!([label(1), label(2)]));
    assert_eq!(pluck(&summary["gates"], "/where/url"), json!([label(2)]));

    let spec = sandbox.read("spec.yaml").replace(&with_key("second"), "${REPLICA}");
    sandbox
        .write("variable.yaml", spec + "gates: [{metric: latency_ms.count, at_most: 6, where: {url: '${REPLICA}'}}]");
    sandbox.run(&["run", "variable.yaml", "--out", "variable"]).assert_exit_code(SUCCESS);
    assert_eq!(pluck(&sandbox.summary("variable")["gates"], "/where/url"), json!(["${REPLICA}"]));

    // An override has no variables, so it spells the address out. The saved spec hides it and still selects it.
    let spelled_out = gate_on(&format!("{}/made-up-route/v1", server.url));
    sandbox.run(&["run", "variable.yaml", "--out", "spelled", "--set", &spelled_out]).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.read("spelled/spec.yaml"), sandbox.read("variable/spec.yaml"));

    for results in ["query", "variable", "spelled"] {
        assert_eq!(sandbox.run(&["report", results, "--json"]).json()["gates"][0]["value"], 6.0);
        for path in sorted_paths(&sandbox.path(results)) {
            assert_not_contains(&fs::read_to_string(path).unwrap(), "made-up-");
        }
    }
    let output = sandbox.run_spec("wrong", &[&gate_on(&with_key("third"))]);
    assert_not_contains(&output.stderr, "made-up-");
    output.assert_error(BAD_INPUT, &["with the same query"]);

    let variants = format!("variants={{a: {{}}, b: {{target.url: '{}'}}}}", with_key("second"));
    let output = sandbox.run_spec("ambiguous", &[&variants, &gate_on(&with_key("second"))]);
    output.assert_error(BAD_INPUT, &["add `variant`"]);
}

#[test]
fn merged_shards_have_the_breakdowns_and_the_gates_of_all_their_records() {
    let Replicas { sandbox, slow, .. } = Replicas::start();
    let gate = format!("gates=[{{metric: output_tokens.count, at_most: 5, where: {{url: '{slow}'}}}}]");
    let start_at = SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs().to_string();
    for shard in ["0/2", "1/2"] {
        let flags = ["--out", "shard{shard}", "--shard", shard, "--start-at", &start_at];
        sandbox.run_spec_with_flags(&flags, &[&gate, "load.concurrency=2"]).assert_exit_code(SUCCESS);
    }
    sandbox.run(&["merge", "shard0", "shard1", "--out", "merged"]);
    let summary = sandbox.summary("merged");
    assert_eq!(group(&summary["cases"][0], "url", &slow)["requests"]["ok"], 6);
    assert_eq!(summary["gates"][0]["value"], 6.0);
    assert_ne!(summary["verdict"], "pass");
}
