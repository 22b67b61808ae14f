//! Tests one load that is split over several processes with `--shard`, and the `merge` of their results.

use std::{
    collections::HashSet,
    thread,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use serde_json::{Value, json};

use crate::{
    mock_server::{MockServer, Response, completion_response},
    support::{
        CommandOutput, Sandbox, assert_contains,
        exit_code::{BAD_INPUT, INCONCLUSIVE, INTERRUPTED, SUCCESS},
        sandbox_targeting,
    },
};

const SHARD_GAP_MS: u64 = 300;

/// Runs `count` shards at once, into the results folders `<prefix>0`, `<prefix>1` and so on.
fn run_shards(
    sandbox: &Sandbox,
    prefix: &str,
    count: usize,
    start_at: SystemTime,
    overrides: &[&str],
) -> Vec<CommandOutput> {
    let start_at = start_at.duration_since(UNIX_EPOCH).unwrap().as_secs_f64().to_string();
    let out = format!("{prefix}{{shard}}");
    let gap = format!("{SHARD_GAP_MS}ms");
    let run_shard = |index: usize| {
        let shard = format!("{index}/{count}");
        let flags = ["--out", &out, "--shard", &shard, "--start-at", &start_at, "--shard-gap", &gap];
        sandbox.run_spec_with_flags(&flags, overrides).assert_exit_code(SUCCESS)
    };
    thread::scope(|scope| {
        let threads: Vec<_> = (0..count).map(|index| scope.spawn(move || run_shard(index))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn seconds_ago(seconds: f64) -> SystemTime {
    SystemTime::now() - Duration::from_secs_f64(seconds)
}

fn records_by_entry(sandbox: &Sandbox, results: &str) -> Vec<Value> {
    let mut records = sandbox.records(results);
    records.sort_by_key(|record| record["entry"].as_u64());
    records
}

fn due_ns(record: &Value) -> u64 {
    record["due_ns"].as_u64().unwrap()
}

#[test]
fn shards_send_each_entry_once_on_one_schedule_and_merge_judges_them_together() {
    const SHARD_COUNT: usize = 3;
    const WARMUP: usize = 2;
    const ENTRIES_PER_CASE: usize = WARMUP + 10;
    let server = MockServer::openai(|request| match &*request.path {
        "/reset_prefix_cache" => Response::json(200, &json!({})),
        _ => completion_response(request),
    });
    let sandbox = sandbox_targeting(&server.url);
    let overrides = [
        "target.server=vllm",
        "load={rate: [100, 200], requests: 10, warmup: 2}",
        "gates=[{metric: output_tokens.count, at_least: 10}]",
    ];
    run_shards(&sandbox, "s", SHARD_COUNT, SystemTime::now() + Duration::from_secs(1), &overrides);

    let (resets, completions): (Vec<_>, Vec<_>) =
        server.posts().into_iter().partition(|post| post.path.contains("reset"));
    let count_distinct = |key: &str| {
        let values: HashSet<_> = completions.iter().map(|post| post.json()[key].to_string()).collect();
        values.len()
    };
    assert_eq!(completions.len(), 2 * ENTRIES_PER_CASE);
    assert_eq!(count_distinct("prompt"), 2 * ENTRIES_PER_CASE);
    assert_eq!(count_distinct("cache_salt"), 2);
    // Shard 0 makes a trial reset, and then one before each case.
    assert_eq!(resets.len(), 3);

    let merged = sandbox.run(&["merge", "s2", "s0", "s1", "--out", "all", "--json"]);
    let summary = merged.json();
    // A busy machine may start a shard late, and then the merge says so.
    let started_late = merged.code == INCONCLUSIVE && merged.stderr.contains("late");
    assert!(merged.code == SUCCESS || started_late, "{}", merged.stderr);
    assert_eq!(summary["gates"][0]["value"], json!(10.0));
    assert_eq!(summary["shard"]["count"], SHARD_COUNT);
    assert_eq!(sandbox.run(&["report", "all", "--json"]).json(), summary);

    // Each shard keeps the gaps that its entries have in a run from one machine.
    sandbox.run_spec("whole", &overrides).assert_exit_code(SUCCESS);
    assert_eq!(sandbox.read("whole/population.jsonl"), sandbox.read("all/population.jsonl"));
    let unsharded_records = records_by_entry(&sandbox, "whole");
    let merged_records = records_by_entry(&sandbox, "all");
    for entry in WARMUP..ENTRIES_PER_CASE - SHARD_COUNT {
        let gap_in_shard = |records: &[Value]| due_ns(&records[entry + SHARD_COUNT]) - due_ns(&records[entry]);
        assert_eq!(gap_in_shard(&merged_records), gap_in_shard(&unsharded_records));
        assert_eq!(merged_records[entry]["shard"], (entry - WARMUP) % SHARD_COUNT);
    }

    // The shared schedule puts three gaps and two phases before the second case, which must not start any sooner.
    for record in &merged_records[ENTRIES_PER_CASE + WARMUP..] {
        assert!(Duration::from_nanos(due_ns(record)) >= Duration::from_millis(3 * SHARD_GAP_MS));
    }
}

#[test]
fn a_closed_loop_is_split_by_its_concurrency_and_a_late_shard_says_so() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let overrides = ["load={concurrency: 3, requests: 9}", "gates=[{metric: error_rate, at_most: 0}]"];
    let outputs = run_shards(&sandbox, "s", 2, seconds_ago(5.0), &overrides);
    assert_contains(&outputs[1].stderr, "shard 1 started c3");
    assert_contains(&outputs[1].stderr, " s late");

    for (results, ok_count) in [("s0", 6), ("s1", 3)] {
        let case = &sandbox.summary(results)["cases"][0];
        assert_eq!(case["requests"]["ok"], ok_count);
        assert!(case["metrics"]["peak_concurrency"].as_u64().unwrap() <= 2);
    }
    sandbox
        .run(&["merge", "s0", "s1", "--out", "all"])
        .assert_exit_code(INCONCLUSIVE)
        .assert_stdout_contains("9 of 9 requests");
}

#[test]
fn a_missing_repeated_foreign_or_damaged_shard_is_named() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    run_shards(&sandbox, "s", 3, seconds_ago(1.0), &["load.concurrency=3"]);
    run_shards(&sandbox, "later", 3, seconds_ago(0.5), &["load.concurrency=3"]);
    run_shards(&sandbox, "seeded", 3, seconds_ago(1.0), &["load.concurrency=3", "seed=1"]);
    sandbox.run_spec("whole", &[]).assert_exit_code(SUCCESS);
    for (folders, message) in [
        (&["s0", "s2"][..], "missing: shard 1"),
        (&["s0", "s1", "s1", "s2"], "shard 1 of 3 is repeated"),
        (&["later0", "s1", "s2"], "later0 (shard 0) is from another run than s1: its `--start-at`"),
        (&["s0", "s1", "seeded2"], "seeded2 (shard 2) is from another run than s0: its population"),
        (&["s0", "whole"], "whole is a whole run"),
    ] {
        sandbox.run(&[&["merge", "--out", "all"], folders].concat()).assert_error(BAD_INPUT, &[message]);
        assert!(!sandbox.path("all").exists());
    }
    sandbox.run(&["compare", "whole", "s0"]).assert_error(BAD_INPUT, &["s0 is a single shard"]);

    let merge_all = ["merge", "s0", "s1", "s2", "--out", "all"];
    for (file, message) in [("s0/records.jsonl", "a second record"), ("s0/population.jsonl", "s0/population.jsonl")] {
        let intact = sandbox.read(file);
        let first_line = intact.split_inclusive('\n').next().unwrap();
        sandbox.write(file, first_line.repeat(2));
        sandbox.run(&merge_all).assert_error(BAD_INPUT, &[message]);
        sandbox.write(file, intact);
    }
    sandbox.write("s1/records.jsonl", "{\"case\":\r\n\r\n");
    sandbox.run(&merge_all).assert_exit_code(INTERRUPTED).assert_stderr_contains("shard 1: it did not come to its end");
}

#[test]
fn a_run_that_cannot_be_sharded_is_refused_before_anything_is_sent() {
    let server = MockServer::openai(completion_response);
    let sandbox = sandbox_targeting(&server.url);
    let shard_arguments = ["run", "spec.yaml", "--shard", "0/2", "--start-at", "1"];
    for (flags, message) in [
        (&["--set", "target={kind: embedded, model_path: m}"][..], "embedded engine"),
        (&["--set", "load.search={}", "--set", "gates=[{metric: error_rate, at_most: 0}]"], "a search"),
        (&[], "a concurrency of 1"),
        (&["--set", "load.concurrency=[2,4]"], "`load.duration`"),
        (&["--set", "load.rate=1", "--baseline", "base"], "inferlab merge"),
    ] {
        sandbox.run(&[&shard_arguments, flags].concat()).assert_error(BAD_INPUT, &[message]);
    }
    sandbox.run(&["run", "spec.yaml", "--shard", "0/1"]).assert_error(BAD_INPUT, &["--start-at"]);
    sandbox.run(&["run", "spec.yaml", "--start-at", "1900000000000"]).assert_error(BAD_INPUT, &["too far"]);
    assert!(server.requests().is_empty());
}
