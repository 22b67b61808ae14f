//! Baselines, comparisons and searches.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use serde_json::{Value, json};

use crate::{
    remote::against,
    server::{Response, Server, complete},
    support::{Ran, Sandbox, assert_conforms},
};

const GATE: &str = "gates=[{metric: ttft_ms.p50, max_regression: 5%}]";

/// Gives each repeat's requests this time to their first token, in place of what the clock said.
pub fn retime(sandbox: &Sandbox, folder: &str, milliseconds: &[u64]) {
    let (records, run) = (format!("{folder}/records.jsonl"), format!("{folder}/run.json"));
    let retimed = |(index, mut record): (u64, Value)| {
        let (due, wait) =
            (index * 1_000_000_000, milliseconds[record["repeat"].as_u64().unwrap() as usize] * 1_000_000);
        let chunks = [0, 1, 2].map(|chunk| due + wait + chunk * 10_000_000);
        (record["due_ns"], record["sent_ns"]) = (due.into(), due.into());
        (record["chunks_ns"], record["done_ns"]) = (json!(chunks), chunks[2].into());
        format!("{record}\n")
    };
    sandbox.write(&records, (0..).zip(sandbox.lines(&records)).map(retimed).collect::<String>());
    let mut manifest = sandbox.json(&run);
    manifest["cases"].as_array_mut().unwrap().iter_mut().for_each(|case| case["client"] = Value::Null);
    sandbox.write(&run, manifest.to_string());
}

#[test]
fn a_regression_gate_passes_fails_or_asks_for_repeats_alike_in_report_and_compare() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    sandbox.run_spec("none", &[GATE]).refuses(2, &["nothing to compare against", "--baseline"]);
    assert!(server.requests().is_empty());
    sandbox.run_spec("base", &["load.repeats=3"]).exits(0);
    retime(&sandbox, "base", &[100, 101, 99]);
    sandbox.run(&["run", "spec.yaml", "--out", "new", "--baseline", "base", "--set", "load.repeats=3", "--set", GATE]);
    for (times, code, words) in [
        ([100, 102, 101], 0, "within the allowance"),
        ([130, 131, 129], 1, "+30.0%"),
        ([95, 106, 100], 4, "more repeats"),
    ] {
        retime(&sandbox, "new", &times);
        for command in [&["compare", "base", "new"][..], &["report", "new"]] {
            let stdout = sandbox.run(command).exits(code).stdout;
            assert!(stdout.contains(words) && stdout.contains("at most 5% worse"), "{stdout}");
        }
    }
    let summary = sandbox.json("new/summary.json");
    assert!(summary["cases"][0]["metrics"]["output_match"].is_null(), "the two runs had other salts");
    assert!(summary["gates"][0]["interval"][1].as_f64().unwrap() > 0.05);
    for name in ["summary", "run", "baseline"] {
        assert_conforms(name, &sandbox.json(&format!("new/{name}.json")));
    }
    // The folder stands alone.
    std::fs::remove_dir_all(sandbox.path("base")).unwrap();
    sandbox.run(&["report", "new"]).exits(4);
}

#[test]
fn a_baseline_of_other_work_is_inconclusive_and_another_machine_is_a_warning() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    let gate = "gates=[{metric: output_tokens.mean, max_regression: 5%}]";
    sandbox.run_spec("base", &[]).exits(0);
    let run = |out: &str, settings: &[&str]| against_base(&sandbox, out, settings);
    for (out, setting, words) in [
        ("seed", "seed=1", "digest of its slice 0"),
        ("cases", "load.concurrency=[1,2]", "other cases"),
        ("load", "load.warmup=1", "`warmup` differs"),
    ] {
        let stdout = run(out, &[gate, setting]).exits(4).stdout;
        assert!(stdout.contains(words), "{stdout}");
    }
    run("allowed", &[gate, "seed=1", "allow_inconclusive=true"]).exits(0);
    run("longer", &[gate, "load.repeats=2"]).exits(0);
    run("ungated", &["seed=1"]).exits(4);
    assert!(run("unused", &[]).exits(0).stderr.contains("no gate limits a regression"));
    sandbox.run(&["freeze", "spec.yaml", "-o", "base/records.jsonl", "--set", "target.model=m"]).refuses(2, &["never"]);

    let mut manifest = sandbox.json("base/run.json");
    manifest["environment"]["cpu"] = "Another".into();
    sandbox.write("base/run.json", manifest.to_string());
    assert!(run("moved", &[gate]).exits(0).stderr.contains("warning: the baseline ran on a different machine"));
}

#[test]
fn compare_takes_gates_of_its_own_and_changes_neither_folder() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    for (out, time) in [("base", 100), ("new", 130)] {
        sandbox.run_spec(out, &[]).exits(0);
        retime(&sandbox, out, &[time]);
    }
    let before = sandbox.read("new/summary.json");
    let ran = sandbox.run(&["compare", "base", "new"]).exits(0);
    assert!(ran.stdout.contains("+30.0%") && ran.stderr.contains("no gate limits a regression"), "{}", ran.stdout);
    sandbox.run(&["compare", "base", "new", "--max-regression", "5%", "--out", "both"]).exits(1);
    sandbox.run(&["compare", "base", "new", "--max-regression", "ttft_ms.mean=31%"]).exits(0);
    sandbox.run(&["compare", "base", "new", "--max-regression", "ttft=5%"]).refuses(2, &["not a metric"]);
    sandbox.run(&["compare", "gone", "new"]).refuses(2, &["gone is not a results folder"]);
    assert_eq!(
        (sandbox.read("new/summary.json"), &sandbox.json("both/summary.json")["verdict"]),
        (before, &json!("fail"))
    );
}

#[test]
fn a_gate_on_good_ratio_says_how_many_requests_may_fail() {
    let count = AtomicUsize::new(0);
    let server = Server::openai(move |request| match count.fetch_add(1, SeqCst) % 4 {
        0 => Response::whole(500, "text/plain", "no"),
        _ => complete(request),
    });
    let sandbox = against(&server.url);
    sandbox.run_spec("out", &["slo.latency_ms=1e6", "gates=[{metric: good_ratio, at_least: 0.75}]"]);
    retime(&sandbox, "out", &[1]);
    let summary = sandbox.run(&["report", "out", "--json"]).exits(0).json();
    assert_eq!(summary["cases"][0]["metrics"]["good_ratio"], 0.75);
}

#[test]
fn a_search_doubles_bisects_and_passes_if_any_rate_does() {
    // A step must last several latencies, and a reply that takes no time leaves the most room for a busy machine.
    let server = Server::openai(|request| {
        let mut response = complete(request);
        response.chunks.iter_mut().for_each(|(pause, _)| *pause = std::time::Duration::ZERO);
        response
    });
    let sandbox = against(&server.url);
    // The offered rate is exact, so it can stand for a limit without a clock.
    let settings = [
        "load={search: {initial_rates: [20], resolution: 25%}, arrival: constant, duration: 1s}",
        "gates=[{metric: offered_requests_per_s, at_most: 53}]",
    ];
    sandbox.run_spec("out", &settings).exits(0);
    let summary = sandbox.json("out/summary.json");
    let names: Vec<_> =
        summary["cases"].as_array().unwrap().iter().map(|case| case["name"].as_str().unwrap()).collect();
    assert_eq!(names, ["r20", "r40", "r80", "r60", "r50"]);
    let found = &summary["search"][0];
    assert_eq!([&found["highest_passing_rate"], &found["found_limit"]], [&json!(50.0), &json!(true)]);
    let prompts: std::collections::HashSet<_> = server.posts().into_iter().map(|post| post.body).collect();
    assert_eq!(prompts.len(), 250);
    assert!(!sandbox.read("out/junit.xml").contains("<failure"));
    assert_eq!(sandbox.run(&["report", "out", "--json"]).exits(0).json(), summary);
    sandbox
        .run_spec("none", &[settings[0], "load.search.max_steps=2", "gates=[{metric: output_tokens.min, at_least: 4}]"])
        .exits(1);
}

fn against_base(sandbox: &Sandbox, out: &str, settings: &[&str]) -> Ran {
    let sets = settings.iter().flat_map(|&setting| ["--set", setting]);
    sandbox.run(&["run", "spec.yaml", "--baseline", "base", "--out", out].into_iter().chain(sets).collect::<Vec<_>>())
}

/// Answers as usual up to so many requests, and fails the rest.
fn dying(after: usize) -> Server {
    let count = AtomicUsize::new(0);
    Server::openai(move |request| match count.fetch_add(1, SeqCst) < after {
        true => complete(request),
        false => Response::whole(500, "text/plain", "no"),
    })
}

#[test]
fn a_regression_gate_allows_no_failures_that_it_did_not_judge() {
    let server = dying(8);
    let (sandbox, gate) = (against(&server.url), "gates=[{metric: error_rate, max_regression: 5%}]");
    sandbox.run_spec("base", &["load.requests=4"]).exits(0);
    against_base(&sandbox, "later", &[gate, "load={requests: 4, repeats: 3}"]).exits(1);
    against_base(&sandbox, "unfit", &[gate, "seed=1", "allow_inconclusive=true"]).exits(1);
    sandbox.run_spec("both", &[gate, "variants={a: {}, b: {}}"]).exits(1);
}

#[test]
fn a_baseline_in_which_everything_failed_is_unfit() {
    let (dead, server) = (dying(0), Server::openai(complete));
    let sandbox = against(&server.url);
    sandbox.run_spec("base", &[&format!("target.url={}", dead.url)]).exits(1);
    let ran = against_base(&sandbox, "new", &["gates=[{metric: requests_per_s, max_regression: 5%}]"]).exits(4);
    assert!(ran.stdout.contains("no request of the baseline succeeded"), "{}", ran.stdout);
}

#[test]
fn a_warm_cache_or_shorter_outputs_cannot_pass_for_speed() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    for out in ["base", "new"] {
        sandbox.run_spec(out, &["cache=uncontrolled", "request.ignore_eos=false"]).exits(0);
        retime(&sandbox, out, &[100]);
    }
    let compare = ["compare", "base", "new", "--max-regression", "latency_ms.p50=5%"];
    assert!(sandbox.run(&compare).exits(0).stderr.contains("unless the server was restarted"));
    let records = sandbox.lines("new/records.jsonl");
    for (key, value, words) in [
        ("cached_tokens", records[0]["input_tokens"].clone(), "looks better than it is"),
        ("output_tokens", json!(2), "of the reference's tokens"),
    ] {
        let changed = records.iter().cloned().map(|mut record| {
            record[key] = value.clone();
            format!("{record}\n")
        });
        sandbox.write("new/records.jsonl", changed.collect::<String>());
        let stdout = sandbox.run(&compare).exits(4).stdout;
        assert!(stdout.contains(words), "{stdout}");
    }
}

#[test]
fn a_rate_that_was_held_back_does_not_pass_a_search() {
    let server = Server::openai(|request| {
        std::thread::sleep(std::time::Duration::from_millis(60));
        complete(request)
    });
    let sandbox = against(&server.url);
    let load = "load={search: {initial_rates: [500], max_steps: 1}, max_concurrency: 1, requests: 4}";
    let stdout = sandbox.run_spec("out", &[load, "gates=[{metric: error_rate, at_most: 0}]"]).exits(1).stdout;
    assert!(stdout.contains("held them back"), "{stdout}");
    sandbox.run(&["compare", "out", "out"]).refuses(2, &["out is a search"]);
}

#[test]
fn a_searchs_first_steps_get_their_entries_of_a_small_dataset() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    let settings = [
        "source={kind: dataset, dataset: conversations, output_tokens: 3}",
        "load={search: {initial_rates: [100]}, duration: 100ms}",
        "gates=[{metric: offered_requests_per_s, at_most: 1}]",
    ];
    sandbox.run_spec("out", &settings);
    assert_eq!(sandbox.json("out/summary.json")["cases"][0]["requests"]["ok"], 10);
}

#[test]
fn a_server_that_stops_answering_is_not_the_limit_of_a_search() {
    let server = dying(20);
    let sandbox = against(&server.url);
    let load = "load={search: {initial_rates: [20]}, arrival: constant, requests: 20}";
    sandbox.run_spec("out", &[load, "gates=[{metric: output_tokens.min, at_least: 1}]"]).exits(4);
    let found = &sandbox.json("out/summary.json")["search"][0];
    assert!(
        found["found_limit"] == false && found["reason"].as_str().unwrap().contains("stopped answering at 40"),
        "{found}"
    );
    assert!(sandbox.lines("out/records.jsonl").iter().any(|record| record["phase"] == "probe"));
}

#[test]
fn a_run_without_gates_says_so_in_every_report_and_a_baseline_names_its_other_settings() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    let terminal = sandbox.run_spec("base", &["slo.latency_ms=0.001"]).exits(0).stdout;
    assert_eq!(sandbox.json("base/summary.json")["verdict"], "pass");
    for report in
        [terminal, sandbox.read("base/report.md"), sandbox.read("base/report.html"), sandbox.read("base/junit.xml")]
    {
        assert!(report.contains("no gates") && report.contains("0% of the requests met the SLO"), "{report}");
        assert!(!report.contains('✅') && !report.contains("id=\"verdict\" data-verdict=\"pass\""));
    }
    let stderr = against_base(&sandbox, "new", &["request.temperature=0.5"]).stderr;
    assert!(stderr.contains("`request.temperature` was 0.0, and is 0.5"), "{stderr}");
}
