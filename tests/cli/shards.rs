//! One load from several machines.

use std::{
    collections::HashSet,
    thread,
    time::{SystemTime, UNIX_EPOCH},
};

use serde_json::{Value, json};

use crate::{
    remote::against,
    server::{Response, Server, complete},
    support::{Ran, Sandbox},
};

/// Runs `count` shards at once, into `PREFIX0` and so on, with a start that is `ahead` seconds from now.
fn run_shards(sandbox: &Sandbox, prefix: &str, count: u32, ahead: f64, settings: &[&str]) -> Vec<Ran> {
    let start = (SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs_f64() + ahead).to_string();
    let out = format!("{prefix}{{shard}}");
    let run = |index: u32| {
        let shard = format!("{index}/{count}");
        let flags =
            ["run", "spec.yaml", "--out", &out, "--shard", &shard, "--start-at", &start, "--shard-gap", "300ms"];
        let sets = settings.iter().flat_map(|&setting| ["--set", setting]);
        sandbox.run(&flags.into_iter().chain(sets).collect::<Vec<_>>()).exits(0)
    };
    thread::scope(|scope| {
        let running: Vec<_> = (0..count).map(|index| scope.spawn(move || run(index))).collect();
        running.into_iter().map(|shard| shard.join().unwrap()).collect()
    })
}

#[test]
fn shards_send_each_entry_once_on_one_schedule_and_merge_judges_them_together() {
    let server = Server::openai(|request| match &*request.path {
        "/reset_prefix_cache" => Response::json(200, &json!({})),
        _ => complete(request),
    });
    let sandbox = against(&server.url);
    let settings = [
        "target.server=vllm",
        "load={rate: [100, 200], requests: 10, warmup: 2}",
        "gates=[{metric: output_tokens.count, at_least: 10}]",
    ];
    run_shards(&sandbox, "s", 3, 1.0, &settings);
    let (resets, posts): (Vec<_>, Vec<_>) = server.posts().into_iter().partition(|post| post.path.contains("reset"));
    let distinct = |key: &str| posts.iter().map(|post| post.json()[key].to_string()).collect::<HashSet<_>>().len();
    // Shard 0 tries a reset, and then makes one before each case.
    assert_eq!((posts.len(), distinct("prompt"), distinct("cache_salt"), resets.len()), (24, 24, 2, 3));

    let merged = sandbox.run(&["merge", "s2", "s0", "s1", "--out", "all", "--json"]);
    let summary = merged.json();
    // A busy machine may start a shard late, and then says so.
    assert!(merged.code == 0 || (merged.code == 4 && merged.stderr.contains("late")), "{}", merged.stderr);
    assert_eq!([&summary["gates"][0]["value"], &summary["shard"]["count"]], [&json!(10.0), &json!(3)]);
    assert_eq!(sandbox.run(&["report", "all", "--json"]).json(), summary);

    // Each shard keeps the gaps that its entries have in a run from one machine.
    sandbox.run_spec("whole", &settings).exits(0);
    assert_eq!(sandbox.read("whole/population.jsonl"), sandbox.read("all/population.jsonl"));
    let [whole, all] = ["whole", "all"].map(|folder| {
        let mut records = sandbox.lines(&format!("{folder}/records.jsonl"));
        records.sort_by_key(|record| record["entry"].as_u64());
        records
    });
    let gap = |records: &[Value], entry: usize| {
        records[entry + 3]["due_ns"].as_u64().unwrap() - records[entry]["due_ns"].as_u64().unwrap()
    };
    assert!((2..9).all(|entry| gap(&whole, entry) == gap(&all, entry) && all[entry]["shard"] == (entry - 2) % 3));
    // The second case starts no sooner than its place in the timetable: three gaps and two phases in.
    assert!(all[14..].iter().all(|record| record["due_ns"].as_u64().unwrap() >= 900_000_000));
}

#[test]
fn a_closed_loop_is_split_by_streams_and_a_late_shard_says_so() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    let ran = run_shards(
        &sandbox,
        "s",
        2,
        -5.0,
        &["load={concurrency: 3, requests: 9}", "gates=[{metric: error_rate, at_most: 0}]"],
    );
    assert!(ran[1].stderr.contains("shard 1 started c3") && ran[1].stderr.contains(" s late"), "{}", ran[1].stderr);
    let own = |folder: &str| {
        let case = sandbox.json(&format!("{folder}/summary.json"))["cases"][0].clone();
        json!([case["requests"]["ok"], case["metrics"]["peak_concurrency"].as_u64().unwrap() <= 2])
    };
    assert_eq!([own("s0"), own("s1")], [json!([6, true]), json!([3, true])]);
    assert!(sandbox.run(&["merge", "s0", "s1", "--out", "all"]).exits(4).stdout.contains("9 of 9 requests"));
}

#[test]
fn a_missing_repeated_or_foreign_shard_is_refused_by_name() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    run_shards(&sandbox, "s", 3, -1.0, &["load.concurrency=3"]);
    run_shards(&sandbox, "later", 3, -0.5, &["load.concurrency=3"]);
    run_shards(&sandbox, "seeded", 3, -1.0, &["load.concurrency=3", "seed=1"]);
    sandbox.run_spec("whole", &[]).exits(0);
    for (folders, words) in [
        (&["s0", "s2"][..], "missing: shard 1"),
        (&["s0", "s1", "s1", "s2"], "shard 1 of 3 is repeated"),
        (&["later0", "s1", "s2"], "later0 (shard 0) is from another run than s1: its `--start-at`"),
        (&["s0", "s1", "seeded2"], "seeded2 (shard 2) is from another run than s0: its population"),
        (&["s0", "whole"], "whole is a whole run"),
    ] {
        sandbox.run(&[&["merge", "--out", "all"], folders].concat()).refuses(2, &[words]);
        assert!(!sandbox.path("all").exists());
    }
    sandbox.run(&["compare", "whole", "s0"]).refuses(2, &["s0 is a single shard"]);
    for (file, words) in [("s0/records.jsonl", "a second record"), ("s0/population.jsonl", "s0/population.jsonl")] {
        let whole = sandbox.read(file);
        sandbox.write(file, whole.split_inclusive('\n').next().unwrap().repeat(2));
        sandbox.run(&["merge", "s0", "s1", "s2", "--out", "all"]).refuses(2, &[words]);
        sandbox.write(file, whole);
    }
    sandbox.write("s1/records.jsonl", "{\"case\":\r\n\r\n");
    let ran = sandbox.run(&["merge", "s0", "s1", "s2", "--out", "all"]).exits(130);
    assert!(ran.stderr.contains("shard 1: it did not come to its end"), "{}", ran.stderr);
}

#[test]
fn what_cannot_be_sharded_is_refused_before_anything_is_sent() {
    let server = Server::openai(complete);
    let sandbox = against(&server.url);
    let search = ["--set", "load.search={}", "--set", "gates=[{metric: error_rate, at_most: 0}]"];
    for (flags, words) in [
        (&["--set", "target={kind: embedded, model_path: m}"][..], "embedded engine"),
        (&search, "a search"),
        (&[], "a concurrency of 1"),
        (&["--set", "load.concurrency=[2,4]"], "`load.duration`"),
        (&["--set", "load.rate=1", "--baseline", "base"], "inferlab merge"),
    ] {
        sandbox.run(&[&["run", "spec.yaml", "--shard", "0/2", "--start-at", "1"], flags].concat()).refuses(2, &[words]);
    }
    sandbox.run(&["run", "spec.yaml", "--shard", "0/1"]).refuses(2, &["--start-at"]);
    sandbox.run(&["run", "spec.yaml", "--start-at", "1900000000000"]).refuses(2, &["too far"]);
    assert!(server.requests().is_empty());
}
